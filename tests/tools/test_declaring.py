import asyncio
import functools
import math
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import date, timedelta
from enum import Enum
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from stepgraph.errors import ArgumentError, ToolError
from stepgraph.graphs.policies import Retry
from stepgraph.runtime.context import Context
from stepgraph.tools.tool import Tool, ToolResult, collect_tools, tool


def call(made, **arguments):
    return made.invoke(made.check(arguments), "ctx", arguments)


class Shelf:
    def __init__(self, label):
        self.label = label

    @tool
    def add(self, title: str, copies: int = 1) -> str:
        """Add a book: any kind will do.

        Note: titles are kept as typed.

        Args:
            title: The title, such as "Dune: Messiah".
                It may be long.
            copies (int): How many.

        Returns:
            Where it went: shelf and title.

        Never add a book twice.
        """
        return f"{self.label}: {title} x{copies}"

    @tool(name="清空", idempotent=True)
    async def clear(self):
        return self.label

    def helper(self, text: str):
        return text

    @property
    def trap(self):
        raise AssertionError("a property ran")


def test_a_method_with_a_title_a_default_and_a_long_docstring():
    left, right = Shelf("left").add, Shelf("right").add
    assert left.parameters == {
        "type": "object",
        "properties": {
            "title": {"type": "string", "description": 'The title, such as "Dune: Messiah". It may be long.'},
            "copies": {"type": "integer", "description": "How many.", "default": 1},
        },
        "required": ["title"],
    }
    assert left.description == (
        "Add a book: any kind will do.\n\nNote: titles are kept as typed.\n\n"
        "Returns:\n    Where it went: shelf and title.\n\nNever add a book twice."
    )
    assert (call(left, title="A"), call(right, title="B"), left("C", 2)) == ("left: A x1", "right: B x1", "left: C x2")


@pytest.mark.parametrize(
    ("docstring", "description"),
    [
        ("Do it.\n\nParameters\n----------\na : int\n    First: one.\nb\n    Second.\n", "Do it."),
        (
            "Do it.\n\nParameters\n----------\na : int\n    First: one.\n\nb : int\n    Second.\n\nNotes\n-----\nSlow.",
            "Do it.\n\nNotes\n-----\nSlow.",
        ),
        (
            "Do it.\n\n:param a: First:\n    one.\n:type a: int\n:param int b: Second.\n:returns: A sum.",
            "Do it.\n\n:returns: A sum.",
        ),
        ("Do it.\nArgs:\n    a: First: one.\n\n    b:\n        Second.", "Do it."),
        ("Args:\n        a: First: one.\n        b: Second.\n    ", ""),
    ],
)
def test_docstring_styles(docstring, description):
    def work(a: int, b: int): ...

    work.__doc__ = docstring.replace("\n", "\n    ")
    made = tool(work)
    assert made.description == description
    assert [each["description"] for each in made.parameters["properties"].values()] == ["First: one.", "Second."]


def test_a_list_of_parameters_that_cannot_be_parsed_stays_in_the_description():
    @tool
    def work(a: int):
        """Do it.

        Args:
            a is the count
        """

    assert "a is the count" in work.description


def test_descriptions_and_limits_from_annotations():
    @tool
    def work(a: Annotated[int, "One."], b: Annotated[int, Field(description="Two.", le=5)], c: int = Field(3, gt=0)):
        """Work.

        Args:
            a: Loses.
            c: Three.
        """
        return a, b, c

    assert work.parameters["properties"] == {
        "a": {"type": "integer", "description": "One."},
        "b": {"type": "integer", "description": "Two.", "maximum": 5},
        "c": {"type": "integer", "description": "Three.", "exclusiveMinimum": 0, "default": 3},
    }
    assert call(work, a=1, b=2) == (1, 2, 3)
    with pytest.raises(ArgumentError, match="b: Input should be less than or equal to 5"):
        work.check({"a": 1, "b": 6})


class Size(Enum):
    SMALL = "s"


@dataclass
class Box:
    size: Size


class Label(TypedDict):
    title: str


class Book(BaseModel):
    title: str
    box: Box
    labels: list[Label]
    extra: dict[str, str] = {"title": "kept"}


def test_nested_schemas_are_inlined_and_lose_only_their_own_titles():
    @tool
    def work(book: Book, mode: Literal["a", "b"], day: date | None = None): ...

    shown = work.parameters["properties"]
    book = shown["book"]["properties"]
    assert "title" not in shown["book"] and "$defs" not in shown["book"]
    assert book["title"] == {"type": "string"}
    assert book["box"]["properties"] == {"size": {"enum": ["s"], "type": "string"}}
    assert book["labels"]["items"]["properties"] == {"title": {"type": "string"}}
    assert book["extra"]["default"] == {"title": "kept"}
    assert shown["mode"] == {"enum": ["a", "b"], "type": "string"}
    assert shown["day"] == {"anyOf": [{"format": "date", "type": "string"}, {"type": "null"}]}


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


def test_a_recursive_type_is_outlined_and_validated_at_every_depth():
    @tool
    def plant(tree: Tree):
        return tree.children[0].children[0].name

    assert plant.parameters["properties"]["tree"]["properties"]["children"]["items"] == {
        "type": "object",
        "description": "Same shape as the enclosing object with name, children.",
    }
    assert call(plant, tree={"name": "a", "children": [{"name": "b", "children": [{"name": "c"}]}]}) == "c"
    with pytest.raises(ArgumentError, match=r"tree\.children\.0\.name"):
        plant.check({"tree": {"name": "a", "children": [{}]}})


def test_options_and_copies():
    @tool(name="math.add", description="Adds.", return_direct=True, timeout=2, retry=2)
    def add(a: int) -> ToolResult[Book]: ...

    copy = tool(add, name="plus", idempotent=True)
    assert (add.name, add.idempotent, add.retry, add.returns) == ("math.add", False, Retry(3), ToolResult[Book])
    assert (copy.name, copy.description, copy.return_direct, copy.timeout, copy.idempotent) == (
        "plus",
        "Adds.",
        True,
        2,
        True,
    )
    assert tool(math.factorial).returns is Any
    assert tool(add, timeout=timedelta(minutes=1)).timeout == 60


@pytest.mark.parametrize("hint", [Context, Context | None, "Context", "Context | None", Annotated[Context, "x"]])
def test_the_context_is_hidden_from_the_model(hint):
    @tool
    def work(ctx: hint, a: int):
        return ctx, a

    assert list(work.parameters["properties"]) == ["a"]
    assert call(work, a=1) == ("ctx", 1)
    with pytest.raises(ArgumentError, match="ctx: Unknown argument"):
        work.check({"ctx": "mine", "a": 1})


def test_postponed_annotations_find_local_classes():
    def declare():
        class Point(BaseModel):
            x: int

        @tool
        def move(to: "Point", via: list["Point"]) -> "Point":
            return to.x + via[0].x

        return move, Point

    move, point = declare()
    del declare
    assert move.returns is point
    assert call(move, to={"x": 1}, via=[{"x": 2}]) == 3


def test_an_object_gives_its_tool_methods_only():
    class Special(Shelf):
        def clear(self): ...

        @staticmethod
        @tool
        def first(a: int):
            return a

        @tool
        @classmethod
        def second(cls, a: int):
            return cls, a

        @classmethod
        @tool
        def third(cls, a: int):
            return cls, a

    tools = collect_tools(Shelf("x"))
    assert list(tools) == ["add", "清空"]
    assert tools["清空"].is_async and asyncio.run(call(tools["清空"])) == "x"
    tools = collect_tools([Special("y")])
    assert list(tools) == ["add", "first", "second", "third"]
    assert [call(tools[name], a=1) for name in ("first", "second", "third")] == [1, (Special, 1), (Special, 1)]


def test_every_kind_of_callable():
    async def send(user: str, text: str):
        """Send it."""
        return user, text

    class Greeter:
        async def __call__(self, name: str):
            """Greet."""

    @functools.cache
    def square(n: int):
        return n * n

    tools = collect_tools([functools.partial(send, user="ada"), Shelf("x").helper, [math.factorial, Greeter()], square])
    assert {name: each.is_async for name, each in tools.items()} == {
        "send": True,
        "helper": False,
        "factorial": False,
        "Greeter": True,
        "square": False,
    }
    assert (tools["send"].description, tools["Greeter"].description) == ("Send it.", "Greet.")
    assert asyncio.run(call(tools["send"], text="hi")) == ("ada", "hi")
    assert (call(tools["factorial"], n=4), call(tools["square"], n="3")) == (24, 9)
    with pytest.raises(ArgumentError, match="user: Unknown argument"):
        tools["send"].check({"user": "eve", "text": "hi"})


@pytest.mark.parametrize("handle", [lambda coroutine: coroutine, asyncio.run])
def test_a_plain_wrapper_round_an_async_function(handle):
    async def double(n: int):
        return 2 * n

    @tool
    @functools.wraps(double)
    def wrapper(*args, **keywords):
        return handle(double(*args, **keywords))

    assert wrapper.is_async and asyncio.run(call(wrapper, n="2")) == 4


def test_a_parameter_that_no_model_can_fill_is_hidden_if_it_has_a_default():
    shared = threading.Event()

    @tool
    def work(a: int, event: threading.Event = shared):
        return event

    assert list(work.parameters["properties"]) == ["a"]
    assert call(work, a=1) is shared


def generator(a: int):
    yield a


def variadic(*numbers: int): ...


def opaque(event: threading.Event): ...


def undefined(a: "Nowhere"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([Shelf("a"), Shelf("b")], "Two tools are named 'add'"),
        ([lambda: 1], "Give it one"),
        ([Shelf], "method with no instance"),
        ([Book], "The class Book is not a tool"),
        (["search"], "This str is not a tool"),
        ([{"type": "function"}], "Tool.from_schema"),
        ([generator], "it is a generator"),
        ([variadic], r"cannot fill \*args"),
        ([opaque], "'event' of tool 'opaque'.*no JSON form"),
        ([undefined], "'Nowhere' names something that is not defined"),
    ],
)
def test_faulty_declarations(items, message):
    with pytest.raises(ToolError, match=message):
        collect_tools(items)


def test_faulty_options():
    with pytest.raises(ToolError, match=r"@tool\(name="):
        tool("search")
    with pytest.raises(ToolError, match="more than 0 seconds"):
        Tool(opaque, timeout=0)


def test_plain_tools_import_no_slow_package():
    script = """
import sys
from stepgraph.tools.tool import collect_tools
import stepgraph.tools.mcp
def pay(order: str, amount: float, note: str | None = None): return order
made = collect_tools([pay])["pay"]
made.render(made.invoke(made.check({"order": "a", "amount": 1})))
print(sorted({"pydantic", "jsonschema", "docstring_parser", "mcp", "asyncio"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_a_tool_loop_runs_without_importing_what_it_does_not_use():
    code = """
import sys
from stepgraph import Runtime, tool_loop
from stepgraph.testing import ScriptedModel
print(Runtime(tool_loop(ScriptedModel(["Hello."]))).run("Hi").output)
print(sorted({"networkx", "sqlite3", "stepgraph.views", "stepgraph.tools.mcp"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["Hello.", "[]"]
