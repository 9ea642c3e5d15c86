"""Graphs of a given size. Each takes any text, and its output is a count of the work that it really did."""

import operator
import os
import random
from typing import Annotated, TypedDict

from pydantic import BaseModel

import stepgraph
from benchmarks import shapes
from benchmarks.job import fetch, long_answer
from stepgraph import (
    END,
    START,
    Guard,
    Image,
    Message,
    Runtime,
    Send,
    StateGraph,
    Tool,
    ToolCall,
    UserMessage,
    WaitFor,
    add_messages,
    tool_loop,
)
from stepgraph.testing import ScriptedModel

VARIABLE = "STEPGRAPH_BENCH_APP"
MAX_STEPS = 100_000


def _loop(calls, tools, measure=lambda message: 1, **options):
    """Makes one round of each list of `calls`, and answers with the sum of `measure` over the good results."""
    turns, length = {}, 1
    for each in calls:
        turns[length] = each
        length += 1 + len(each)

    def reply(messages):
        results = (message for message in messages if message.role == "tool" and not message.is_error)
        return turns.get(len(messages)) or str(sum(map(measure, results)))

    return tool_loop(ScriptedModel(reply), tools, max_rounds=None, **options)


def _fetches(count):
    return [ToolCall("fetch", {"page": page}) for page in range(count)]


def rounds(size):
    return _loop([[call] for call in _fetches(size)], [fetch])


def gates(size):
    graph = rounds(size)
    graph.insert_before("tools", "limit", Guard(lambda call: "No." if call.arguments["page"] < 0 else None))
    approval = stepgraph.Approval(when=lambda call: call.arguments["page"] >= size)
    return graph.insert_before("tools", "approval", approval).require("approval", before="tools")


def calls(size):
    return _loop([_fetches(size)], [fetch])


def pauses(size):
    return _loop([_fetches(size)], [fetch], approve=["fetch"])


def tools(size):
    """Declares that many tools, half from functions and half from JSON Schema, and calls each once."""
    schema = {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]}
    declared = [
        Tool.from_schema(name, "Fetch a page.", schema, fetch) if index % 2 else stepgraph.tool(name=name)(fetch)
        for index, name in enumerate(f"fetch_{index}" for index in range(size))
    ]
    return _loop([[ToolCall(tool.name, {"page": 1})] for tool in declared], declared)


def results(size):
    """One result of that many bytes, and ten small rounds that carry it in their history."""

    def download() -> str:
        return "x" * size

    script = [[call] for call in (ToolCall("download"), *_fetches(10))]
    return _loop(script, [download, fetch], lambda message: len(message.content), max_result_chars=None)


def tokens(size):
    return tool_loop(ScriptedModel(lambda _: long_answer(size)))


class Order(BaseModel):
    number: int
    customer: str
    lines: list[float]


class Work(TypedDict, total=False):
    prompt: str
    orders: Annotated[list[Order], operator.add]
    results: Annotated[list[int], operator.add]
    count: int
    output: str


def _work():
    return StateGraph(Work, input="prompt", output="output")


def models(size):
    """Loads that many pydantic models into the state, and then takes 100 steps that each read one and add one."""

    def load(state):
        return {"orders": [Order(number=number, customer="Ada", lines=[1.5, 2.5]) for number in range(size)]}

    def add(state):
        number = state["orders"][-1].number + 1
        return {"orders": [Order(number=number, customer="Bo", lines=[])], "output": str(len(state["orders"]) + 1)}

    graph = _work().add_node("load", load).add_node("add", add).add_edge(START, "load").add_edge("load", "add")
    return graph.add_conditional_edges("add", lambda s: "add" if len(s["orders"]) < size + 100 else END, ["add", END])


def children(size):
    graph = _work().add_node("child", shapes.child(stepgraph))
    graph.add_node("count", lambda state: {"output": str(len(state["results"]))})
    sends = [Send("child", shapes.child_input(item)) for item in range(size)]
    graph.add_conditional_edges(START, lambda _: sends, ["child"])
    return graph.add_edge("child", "count").add_edge("count", END)


def chat(size):
    """Answers with the number in the latest question. It is sent the last 20 messages."""
    return tool_loop(ScriptedModel(lambda messages: messages[-1].content), window=20)


def download(size):
    """A chat whose first turn, if it says "Go.", has a result of that many bytes."""

    def download() -> str:
        return "x" * size

    def reply(messages):
        return ToolCall("download") if messages[-1].content == "Go." else messages[-1].content[:10]

    return tool_loop(ScriptedModel(reply), [download])


def images(size):
    def photo(page: int) -> Image:
        return Image(random.Random(page).randbytes(20_000), media_type="image/png")

    script = [[ToolCall("photo", {"page": page})] for page in range(size)]
    return _loop(script, [photo], lambda message: len(message.files))


class Collected(TypedDict, total=False):
    prompt: str
    table: Annotated[dict[str, int], operator.or_]
    members: Annotated[set[int], operator.or_]
    messages: Annotated[list[Message], add_messages]
    records: dict[str, dict[str, int]]
    count: int
    signal: int
    output: str


def _collecting():
    return StateGraph(Collected, input="prompt", output="output")


def _fan_out(size, field, part):
    graph = _collecting().add_node("work", lambda item: {field: part(item)}, each=lambda _: range(size))
    graph.add_node("count", lambda state: {"output": str(len(state[field]))})
    return graph.add_edge(START, "work").add_edge("work", "count").add_edge("count", END)


def into_dict(size):
    return _fan_out(size, "table", lambda item: {str(item): item})


def into_set(size):
    return _fan_out(size, "members", lambda item: {item})


def into_messages(size):
    return _fan_out(size, "messages", lambda item: [UserMessage("Hello.", id=str(item))])


def _repeated(size, work, **options):
    """Runs `work` that many times, and counts."""

    def count(state):
        return {"count": state.get("count", 0) + 1, "output": str(state.get("count", 0) + 1)}

    graph = _collecting().add_node("work", work, **options).add_node("count", count)
    graph.add_edge(START, "work").add_edge("work", "count")
    return graph.add_conditional_edges("count", lambda state: "work" if state["count"] < size else END, ["work", END])


def keys(size):
    return _repeated(size, lambda state: {"table": {str(state.get("count", 0)): 1}})


def records(size):
    """Takes 20 steps that each change one of that many records."""

    def change(state):
        old = state.get("records") or {str(key): {"n": 0} for key in range(size)}
        return {"records": old | {"1": {"n": old["1"]["n"] + 1}}}

    return _repeated(20, change)


def signals(size):
    return _repeated(size, lambda state: WaitFor("next", into="signal"))


def undoable(size):
    return _repeated(size, lambda state: None, undo=lambda state: {"members": {state.get("count", 0)}})


def chain(size):
    return shapes.chain(stepgraph, size)


def runtime():
    """For the command line: the application that the environment names, as "rounds:100"."""
    name, size = os.environ[VARIABLE].split(":")
    return Runtime(globals()[name](int(size)), max_steps=MAX_STEPS)
