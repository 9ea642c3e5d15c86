"""The `@tool` decorator, and gathering tools from whatever a user hands over."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import (
    TYPE_CHECKING,
    ParamSpec,
    Protocol,
    TypeVar,
    Unpack,
    overload,
)

from stepgraph.data.kinds import Value
from stepgraph.errors import ToolError, class_names, did_you_mean, way_over
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.tools.definition import Tool, ToolOptions
from stepgraph.tools.json_types import AnyFunction
from stepgraph.tools.results import ToolResult
from stepgraph.tools.toolset import ToolList, ToolSet, ToolSource

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

__all__ = ["Tool", "ToolOptions", "ToolResult", "collect_tools", "tool"]

LANGCHAIN_TOOL = "langchain_core.tools.base.BaseTool"
LANGCHAIN_TOOLKIT = "langchain_core.tools.base.BaseToolkit"

Q = ParamSpec("Q")
T = TypeVar("T")


class _Decorator(Protocol):
    def __call__(self, fn: Callable[Q, T], /) -> "Tool[Q, T]": ...


@overload
def tool(
    fn: Callable[Q, T], /, *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Tool[Q, T]: ...
@overload
def tool(*, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]) -> _Decorator: ...
def tool(fn: AnyFunction | None = None, /, **options: Value) -> Value:
    """Make a tool of a function or a method. Given a tool, make a copy with these options changed.

    Use it as `@tool`, as `@tool(timeout=5)`, or as `tool(fn, timeout=5)`.

    Args:
        fn: A function, plain or async, a method, a `Tool` or a LangChain tool.
        **options: Any of these.

            - `name`: The name that the model calls it by. By default, the function's.
            - `description`: What the model is told about it. By default, the docstring.
            - `return_direct`: End the turn with the tool's value as its output.
            - `idempotent`: Running a call twice is harmless, so one that was cut off is repeated without asking.
            - `timeout`: How long a call may take, in seconds or as a `timedelta`.
            - `retry`: A number of further tries, or a `Retry`.
            - `convert`: A function from the result to the text for the model.
            - `undo`: Takes a call back. It may take any of the tool's parameters, `result` and `ctx`.

    Returns:
        The tool, or a decorator if `fn` is left out.

    Raises:
        ToolError: `fn` is not callable, or an option is unknown or wrong.
    """
    known = ["name", "description", *ToolOptions.__annotations__]
    if unknown := options.keys() - known:
        raise ToolError(f"A tool has no option {min(unknown)!r}.{did_you_mean(min(unknown), known)}")
    if fn is None:
        return partial(tool, **options)
    existing = _as_tool(fn)
    return existing.copy_with(existing.fn, **options) if existing else Tool(fn, **options)


def _as_tool(item: Value) -> Tool | None:
    """A Tool, a LangChain tool, or a function that another decorator made of a Tool, with that tool's options."""
    if LANGCHAIN_TOOL in class_names(item):
        return _from_langchain(item)
    if isinstance(item, Tool):
        return item
    if not inspect.isroutine(item):
        return None
    inner = inspect.unwrap(item, stop=lambda each: isinstance(each, Tool))
    return inner.copy_with(item) if isinstance(inner, Tool) else None


def _from_langchain(item: "BaseTool") -> Tool:
    from stepgraph.tools.langchain import LangChainFunction

    adapted = LangChainFunction(item)
    made = Tool.from_schema(
        item.name, item.description, adapted.parameters, adapted.function, return_direct=item.return_direct
    )
    made.parse = adapted.parse
    return made


def _tool_methods(owner: object) -> list[Tool]:
    """Reads the classes rather than the object, so that no property runs."""
    kind = owner if isinstance(owner, type) else type(owner)
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    found = []
    for member in members.values():
        if type(member) in (staticmethod, classmethod) and isinstance(member.__func__, Tool):
            member = member.__func__.copy_with(type(member)(member.__func__.fn))
        elif type(member) is FunctionType:
            member = _as_tool(member)
        if issubclass(type(member), Tool):
            found.append(member.__get__(None if owner is kind else owner, kind))
    return found


def _tools_of(item: object) -> Sequence[Tool | ToolList[Tool]]:
    if isinstance(item, Tool | ToolList):
        return [item]
    if isinstance(item, ToolSet):
        return item.sources
    if isinstance(item, ToolSource):
        return [item.tools]
    if adapted := _as_tool(item):
        return [adapted]
    if inspect.isroutine(item):
        return [Tool(item)]
    if LANGCHAIN_TOOLKIT in class_names(item):
        return _tools_of(item.get_tools())  # type: ignore[attr-defined]
    return _tools_of_object(item)


def _tools_of_object(item: object) -> Sequence[Tool | ToolList[Tool]]:
    if methods := _tool_methods(item):
        return methods
    if callable(item) and not isinstance(item, type):
        return [Tool(item)]
    if isinstance(item, Iterable) and not isinstance(item, str | bytes | Mapping):
        return [found for each in item for found in _tools_of(each)]
    if isinstance(item, GraphBuilder):
        raise ToolError("A graph is not a tool. To make it one, use agent_tool(graph, name, description).")
    what = f"The class {item.__name__}" if isinstance(item, type) else f"This {type(item).__name__}"
    raise ToolError(
        f"{what} is not a tool and has no @tool methods. Pass a list of functions, Tools, or objects with @tool "
        "methods. For a JSON Schema, use Tool.from_schema." + way_over(item)
    )


def collect_tools(items: object) -> ToolSet[Tool]:
    """Gather tools from whatever a user hands over.

    Args:
        items: Tools, functions, objects with `@tool` methods, LangChain tools and toolkits, and lists of these.

    Returns:
        The tools by name. The mapping follows the changes that MCP servers make to theirs.

    Raises:
        ToolError: A name is used twice, or a tool is declared wrongly.
    """
    if isinstance(items, ToolSet):
        return items
    sources = _tools_of(items)
    names = set()
    for source in sources:
        for found in source if isinstance(source, ToolList) else [source]:
            if found.name in names:
                raise ToolError(f"Two tools are named {found.name!r}. Rename one with tool(fn, name='...').")
            found.check_declaration()
            names.add(found.name)
    return ToolSet(sources)
