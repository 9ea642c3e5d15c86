"""What a Runtime does, on every store."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal
from typing import Any, TypedDict
from zoneinfo import ZoneInfo

import pytest

from stepgraph import (
    END,
    START,
    Approve,
    NodeError,
    NodeStarted,
    PauseError,
    Runtime,
    StateGraph,
    ThreadBusyError,
    ToolCall,
    tool_loop,
)
from stepgraph.testing import ScriptedModel


class Box(TypedDict, total=False):
    value: Any


def one_node(function):
    return StateGraph(Box).add_node("work", function).add_edge(START, "work").add_edge("work", END)


def shop(paid):
    def pay(order: str) -> str:
        paid.append(order)
        return "paid"

    def reply(messages):
        return ToolCall("pay", {"order": messages[-1].content}) if messages[-1].role == "user" else "Done."

    return tool_loop(ScriptedModel(reply), [pay], approve=["pay"])


def test_a_pause_is_answered_once_from_elsewhere(store, other):
    paid = []
    (pause,) = Runtime(shop(paid), store).run("A-1", thread="t", metadata={"user": "ann"}).pauses
    runtime = Runtime(shop(paid), other)
    assert runtime.pauses(metadata={"user": "ann"}) == [pause]
    assert runtime.resume("t", {pause.id: Approve()}).output == "Done."
    with pytest.raises(PauseError):
        runtime.resume("t", {pause.id: Approve()})
    assert paid == ["A-1"]


def test_input_for_a_thread_that_another_caller_makes_meanwhile_waits_its_turn(store, other, monkeypatch):
    def miss_the_thread(thread):
        monkeypatch.undo()
        Runtime(shop([]), other).accept("A-1", thread=thread)

    runtime = Runtime(shop([]), store)
    monkeypatch.setattr(store, "head", miss_the_thread)
    run = runtime.accept("A-2", thread="t", if_busy="queue")
    assert [message.content for message in run.state["messages"]] == ["A-1"]
    assert [item.kind for item in runtime.info("t").inbox] == ["queue"]


def test_values_keep_their_types(store, other):
    when = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    value = {1: ("a\0", b"\0"), "n": 2**70, "when": when, "price": Decimal("1.10"), "big": "x" * 10_000_000}
    runtime = Runtime(one_node(lambda state: {"value": value}), store)
    runtime.run({}, thread="t")
    runtime.memory.put(("users", "ann"), "k", value)
    again = Runtime(one_node(lambda state: None), other)
    assert repr(again.get("t").state["value"]) == repr(again.memory.get(("users", "ann"), "k")) == repr(value)


def test_many_threads_run_at_once(store):
    paid = []
    runtime = Runtime(shop(paid), store)

    async def order(name):
        (pause,) = (await runtime.arun(name, thread=name)).pauses
        return (await runtime.aresume(name, {pause.id: Approve()})).status

    async def main():
        return await asyncio.gather(*(order(f"A-{number:02}") for number in range(60)))

    assert asyncio.run(main()) == ["completed"] * 60
    assert sorted(paid) == sorted(info.thread for info in runtime.threads("completed"))


def test_a_running_thread_is_busy_and_can_be_cancelled_from_elsewhere(store, other):
    began = threading.Event()

    async def hang(state):
        began.set()
        await asyncio.Event().wait()

    runtime, elsewhere = Runtime(one_node(hang), store), Runtime(one_node(hang), other)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(asyncio.run, runtime.arun({}, thread="t"))
        began.wait()
        try:
            with pytest.raises(ThreadBusyError):
                elsewhere.run({}, thread="t")
        finally:
            elsewhere.cancel("t")
        assert running.result().status == "cancelled"


def test_a_node_does_not_start_after_a_cancel_that_came_while_its_event_was_held(store, other):
    ran = []
    graph = one_node(ran.append)
    for event in Runtime(graph, store).stream({}, thread="t"):
        if isinstance(event, NodeStarted):
            Runtime(graph, other).cancel("t")
    assert (event.run.status, ran) == ("cancelled", [])


def test_a_failure_is_listed_and_resumed(store, other):
    with pytest.raises(NodeError):
        Runtime(one_node(lambda state: 1 / 0), store).run({}, thread="t")
    mended = Runtime(one_node(lambda state: {"value": 1}), other)
    assert "ZeroDivisionError" in mended.threads("failed")[0].error
    assert mended.resume("t").state == {"value": 1}


def test_a_fork_outlives_its_pruned_parent(store):
    runtime = Runtime(shop(paid := []), store)
    runtime.run("A-1", thread="parent")
    runtime.fork("parent", to="fork")
    runtime.cancel("parent")
    assert runtime.prune(keep=0) == ["parent"]
    (pause,) = runtime.resume("fork").pauses
    assert (runtime.resume("fork", {pause.id: Approve()}).status, paid) == ("completed", ["A-1"])


def test_threads_move_in_from_a_file_and_out_again(store, tmp_path):
    with Runtime(shop([]), tmp_path / "source.db") as source:
        (pause,) = source.run("A-1", thread="t").pauses
        source.export_threads(tmp_path / "in.jsonl")
    runtime = Runtime(shop([]), store)
    assert runtime.import_threads(tmp_path / "in.jsonl") == ["t"]
    runtime.export_threads(tmp_path / "out.jsonl")
    assert (tmp_path / "out.jsonl").read_text() == (tmp_path / "in.jsonl").read_text()
    assert runtime.resume("t", {pause.id: Approve()}).output == "Done."
