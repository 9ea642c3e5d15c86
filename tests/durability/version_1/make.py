"""The graphs behind the sample of format version 1, and the calls that wrote it.

Every later release must open the two files as they are, so they are never made again. A later format gets a folder of
its own: `python -m tests.durability.version_1.make FOLDER`.
"""

import enum
import operator
import sys
from collections import Counter, OrderedDict, deque
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated, Any, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from stepgraph import (
    END,
    START,
    Approve,
    Ask,
    AssistantMessage,
    Edit,
    Migration,
    NodeError,
    OutcomeUnknownError,
    Overwrite,
    Reject,
    Runtime,
    Send,
    StateGraph,
    ToolCall,
    Usage,
    tool_loop,
)
from stepgraph.testing import ScriptedModel


class Size(enum.Enum):
    SMALL = "S"


@dataclass(frozen=True)
class Item:
    size: Size


class Basket(BaseModel):
    items: list[Item]
    note: str = ""


VALUES = [
    *(None, True, 1, 1.0, "退款\0", 2**70, float("inf"), "\ud800", {1: "a", "$": "b"}, (1,), {1}, frozenset({1})),
    *(b"\xff", bytearray(b"a"), 1j, range(3), Decimal("1.10"), UUID(int=7), date(2026, 1, 2), time(3, tzinfo=UTC)),
    *(datetime(2026, 11, 1, 1, 30, tzinfo=ZoneInfo("America/New_York"), fold=1), timedelta(1, 2, 3), deque([1], 2)),
    *(OrderedDict(a=1), Counter("aa"), Path("a"), PurePosixPath("/a"), PureWindowsPath("C:/a")),
    Basket(items=[Item(Size.SMALL)]),
]
MIGRATION = Migration("v2", nodes={"old": "child"}, fields={"before": "value"})


class Work(TypedDict, total=False):
    log: Annotated[list[str], operator.add]
    table: Annotated[dict[str, int], operator.or_]
    answer: int
    basket: Basket


class Old(Work, total=False):
    before: Any


class New(Work, total=False):
    value: Any


def work(state=New, name="child", broken=False):
    """A child that asks, beside two sends and an error edge, and then a node that fails if it is `broken`."""
    child = StateGraph(Work).add_node("in", lambda _: {"log": ["in"]}).add_node("ask", lambda _: Ask("?", "answer"))
    child.add_edge(START, "in").add_edge("in", "ask").add_edge("ask", END)
    graph = StateGraph(state).add_node(name, child).add_node("sent", lambda item: {"table": {item: 1}})
    graph.add_node("bad", lambda _: 1 / 0, on_error="sorry").add_edge("bad", END)
    graph.add_node("sorry", lambda _, ctx: {"log": [str(ctx.error)]})
    graph.add_node("last", lambda _: 1 / 0 if broken else {"log": ["last"]}, repeatable=False)
    routes = [name, "bad", Send("sent", "p"), Send("sent", "q")]
    graph.add_conditional_edges(START, lambda _: routes, [name, "bad", "sent"])
    return graph.add_edge(name, "last").add_edge("sent", "last").add_edge("sorry", "last").add_edge("last", END)


def counter():
    """Enough steps for a snapshot."""
    graph = StateGraph(Work).add_node("n", lambda state: {"answer": state["answer"] + 1}, pure=True)
    return graph.add_edge(START, "n").add_conditional_edges(
        "n", lambda it: "n" if it["answer"] % 200 else END, ["n", END]
    )


def shop(paid):
    def pay(amount: int) -> str:
        paid.append(amount)
        if amount == 13:
            raise OutcomeUnknownError
        return f"paid {amount}"

    def reply(messages):
        amounts = [5] if messages[-1].content == "Tip" else [1, 2]
        calls = [ToolCall("pay", {"amount": amount}) for amount in amounts]
        return AssistantMessage(tool_calls=calls, usage=Usage(5, 2)) if messages[-1].role == "user" else "Done."

    return tool_loop(ScriptedModel(reply), [pay], approve=["pay"])


def make(folder):
    path = Path(folder, "threads.sqlite")
    with Runtime(shop([]), path) as runtime:
        for thread, answers in (("completed", [1, 3]), ("paused", [1]), ("in-doubt", [1, 13]), ("cancelled", [])):
            pauses = runtime.run("Pay", thread=thread, metadata={"shop": 1}, request_id="first").pauses
            edits = [Approve() if amount == 1 else Edit({"amount": amount}) for amount in answers]
            runtime.resume(thread, {pause.id: edit for pause, edit in zip(pauses, edits, strict=False)}, by="desk")
        (pause,) = runtime.run("Tip", thread="rejected").pauses
        runtime.resume("rejected", {pause.id: Reject("No.")})
        runtime.cancel("cancelled")
        runtime.fork("completed", 5, to="fork")
        runtime.memory.put("users", "u1", {"likes": ("tea",)})
    with Runtime(work(Old, "old"), path) as runtime:
        runtime.run({"before": VALUES, "log": [*"0123456789"], "table": dict.fromkeys("abcdefghi", 0)}, thread="child")
    with Runtime(work(broken=True), path, migrations=[MIGRATION]) as runtime:
        runtime.update("child", {"log": Overwrite([*"012345678"]), "table": Overwrite(dict.fromkeys("abcdefgh", 0))})
        runtime.update("child", {"table": {"z": 1}})
        for count in (9, 10):
            runtime.update("child", {"basket": Basket(items=[Item(Size.SMALL)] * count)})
        (pause,) = runtime.run(thread="failed").pauses
        with suppress(NodeError):
            runtime.resume("failed", {pause.id: 7})
    with Runtime(counter(), path) as runtime:
        runtime.run({"answer": 0}, thread="snapshot")
        runtime.export_threads(Path(folder, "threads.jsonl"))


if __name__ == "__main__":
    make(sys.argv[1])
