"""Graphs of a given size. Each takes any text, and its output is a count of the work that it really did."""

import asyncio
import operator
import random
import zlib
from collections import Counter, deque
from typing import Annotated, TypedDict

from pydantic import BaseModel

import stepgraph
from benchmarks import shapes
from benchmarks.job import fetch, long_answer
from stepgraph import (
    END,
    START,
    Approval,
    Ask,
    ChatModel,
    Delta,
    Guard,
    Image,
    Message,
    Send,
    Sleep,
    StateGraph,
    Summarize,
    Tool,
    ToolCall,
    UserMessage,
    WaitFor,
    add_messages,
    tool_loop,
)
from stepgraph.testing import ScriptedModel


def counting_loop(calls, tools, measure=lambda message: 1, **options):
    """Makes one round of each list of `calls`, and answers with the sum of `measure` over the good results."""
    turns, length = {}, 1
    for each in calls:
        turns[length] = each
        length += 1 + len(each)

    def reply(messages):
        results = (message for message in messages if message.role == "tool" and not message.is_error)
        return turns.get(len(messages)) or str(sum(map(measure, results)))

    return tool_loop(ScriptedModel(reply), tools, max_rounds=None, **options)


def fetches(count):
    return [ToolCall("fetch", {"page": page}) for page in range(count)]


def rounds(size, tool=fetch, **options):
    return counting_loop([[call] for call in fetches(size)], [tool], **options)


def approved_rounds(size):
    return rounds(size, approve=["fetch"])


def quorum(size):
    return counting_loop([fetches(size)], [fetch], approve=Approval(["fetch"], role="manager", quorum=2))


def questions(size):
    def fetch(page: int) -> Ask:
        return Ask("Go on?", then=lambda answer, ctx: answer)

    return rounds(size, fetch)


def summaries(size):
    """Counts its rounds itself, since the history that it is sent is shortened."""
    pages = iter(fetches(size))
    graph = tool_loop(ScriptedModel(lambda _: next(pages, None) or str(size)), [fetch], max_rounds=None)
    return graph.insert_before("model", "summarize", Summarize(ScriptedModel(lambda _: "Pages were fetched.")))


def gates(size):
    graph = rounds(size)
    graph.insert_before("tools", "limit", Guard(lambda call: "No." if call.arguments["page"] < 0 else None))
    approval = Approval(when=lambda call: call.arguments["page"] >= size)
    return graph.insert_before("tools", "approval", approval).require("approval", before="tools")


def calls(size):
    return counting_loop([fetches(size)], [fetch])


def calls_in_turn(size):
    return counting_loop([fetches(size)], [fetch], parallel=False)


def pauses(size):
    return counting_loop([fetches(size)], [fetch], approve=["fetch"])


def tools(size):
    """Declares that many tools, half from functions and half from JSON Schema, and calls each once."""
    schema = {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]}
    declared = [
        Tool.from_schema(name, "Fetch a page.", schema, fetch) if index % 2 else stepgraph.tool(name=name)(fetch)
        for index, name in enumerate(f"fetch_{index}" for index in range(size))
    ]
    return counting_loop([[ToolCall(tool.name, {"page": 1})] for tool in declared], declared)


def results(size):
    """One result of that many bytes, and ten small rounds that carry it in their history."""

    def download() -> str:
        return "x" * size

    script = [[call] for call in (ToolCall("download"), *fetches(10))]
    return counting_loop(script, [download, fetch], lambda message: len(message.content), max_result_chars=None)


def tokens(size):
    return tool_loop(ScriptedModel(lambda _: long_answer(size)))


class Unending(ChatModel):
    """Streams `size` words, and then never ends its reply."""

    size = 0

    async def areply(self, request):
        for _ in range(self.size):
            await asyncio.sleep(0)
            yield Delta("word ")
        await asyncio.Event().wait()


def unending(size):
    model = Unending("unending")
    model.size = size
    return tool_loop(model)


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
    """Calls the tool that a message names, and otherwise repeats the latest message. It is sent the last 20."""

    def refund() -> str:
        return "1"

    @stepgraph.tool(undo=lambda: None)
    def book() -> str:
        return "1"

    def wait() -> WaitFor:
        return WaitFor("next")

    def reply(messages):
        said = messages[-1].content
        return ToolCall(said) if said in ("refund", "book", "wait") else said

    return tool_loop(ScriptedModel(reply), [refund, book, wait], approve=["refund"], window=20)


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
    return counting_loop(script, [photo], lambda message: len(message.files))


class Collected(TypedDict, total=False):
    prompt: str
    table: Annotated[dict[str, int], operator.or_]
    members: Annotated[set[int], operator.or_]
    messages: Annotated[list[Message], add_messages]
    records: dict[str, dict[str, int]]
    recent: deque[int]
    tally: Counter[str]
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
    """Each turn changes one of that many items in a nested dict, in a deque and in a counter."""

    def change(state):
        table = state.get("records") or {str(key): {"n": 0} for key in range(size)}
        recent = deque(state.get("recent") or range(size), maxlen=size)
        tally = Counter(state.get("tally") or map(str, range(size)))
        recent.append(recent[-1] + 1)
        tally["1"] += 1
        changed = table | {"1": {"n": table["1"]["n"] + 1}}
        return {"records": changed, "recent": recent, "tally": tally, "output": str(len(changed))}

    return _collecting().add_node("change", change).add_edge(START, "change").add_edge("change", END)


def signals(size):
    return _repeated(size, lambda state: WaitFor("next", into="signal"))


def timers(size):
    return _repeated(size, lambda state: Sleep(0.001))


def undoable(size):
    return _repeated(size, lambda state: None, undo=lambda state: {"members": {state.get("count", 0)}})


def chain(size):
    return shapes.chain(stepgraph, size)


def embed(texts):
    """A random vector for each text."""
    import numpy

    return [numpy.random.default_rng(zlib.crc32(text.encode())).standard_normal(384) for text in texts]


def recall(size):
    """Searches the memory for a note, and answers with the key of the best hit."""

    def search(state, ctx):
        return {"output": ctx.memory.search("notes", state["prompt"])[0].key}

    return _collecting().add_node("search", search).add_edge(START, "search").add_edge("search", END)
