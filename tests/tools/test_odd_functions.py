"""Decorated functions, callable objects, loose docstrings and lazy results."""

import functools
from dataclasses import dataclass
from typing import Annotated

import pytest

from stepgraph import Fallback, Runtime, Summarize, Tool, ToolCall, tool, tool_loop
from stepgraph.errors import ArgumentError
from stepgraph.testing import ScriptedModel


def listed(function):
    @functools.wraps(function)
    def wrapper(*given, **named):
        return list(function(*given, **named))

    return wrapper


def run(tools, name, **arguments):
    return Runtime(tool_loop(ScriptedModel([ToolCall(name, arguments), "Done."]), tools)).run("Go")


def test_a_dataclass_without_a_docstring_does_not_show_its_defaults():
    @dataclass
    class Search:
        key: str = "made-up secret"

        def __call__(self, query: str): ...

    assert tool(Search()).description == ""


def test_a_decorator_above_tool_keeps_its_options_and_may_drain_a_generator():
    class Shelf:
        @listed
        @tool(return_direct=True, name="count")
        def numbers(self, up_to: int):
            yield from range(up_to)

    assert [run(tools, "count", up_to=2).output for tools in (Shelf(), [Shelf().numbers])] == [[0, 1]] * 2


def test_an_iterator_that_raises_is_an_error_result():
    def parse():
        return {"rows": map(int, ["1", "x"])}

    result = run([parse], "parse").state["messages"][2]
    assert (result.is_error, "invalid literal" in result.content) == (True, True)


@pytest.mark.parametrize(("pattern", "good"), [(r"^\p{L}+$", "杭州"), (r"^(?<year>\d{4})$", "2027")])
def test_a_pattern_that_python_lacks_is_enforced(pattern, good):
    named = Tool.from_schema("f", "", {"properties": {"a": {"type": "string", "pattern": pattern}}}, lambda a: a)
    assert named.check({"a": good}) == {"a": good}
    with pytest.raises(ArgumentError, match="does not match"):
        named.check({"a": "a-1"})


def test_no_part_of_a_docstring_or_a_note_is_lost():
    def pay(card: str, city: Annotated[str, "The city."] | None = None):
        """Pay.

        Args:
            - card: The card.
            Warning: this charges it.
        """

    described = [each["description"] for each in tool(pay).parameters["properties"].values()]
    assert ("this charges it" in tool(pay).description, described) == (True, ["The card.", "The city."])


def test_a_fallbacks_forced_call_holds_for_the_first_reply_only():
    spare = ScriptedModel([ToolCall("look"), "Done."], tool_choice="required")
    Runtime(tool_loop(Fallback(ScriptedModel([]), spare), [tool(lambda: "x", name="look")])).run("Go")
    assert [request.options["tool_choice"] for request in spare.requests] == ["required", "auto"]


def test_a_result_that_is_no_unicode_can_be_summarised():
    model = ScriptedModel([ToolCall("look")] * 3 + ["Done."])
    graph = tool_loop(model, [tool(lambda: "caf\udce9.txt", name="look")])
    graph.insert_before("model", "brief", Summarize(ScriptedModel(lambda _: "Looked."), above=4, keep=2))
    assert Runtime(graph).run("Go").state["summary"].text == "Looked."
