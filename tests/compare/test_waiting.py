"""Replaying what a thread waited for: signals, timers, quorums, undo, and queued and steering input."""

import time

import pytest

from stepgraph import (
    UNDO,
    Approval,
    Approve,
    CallModel,
    Runtime,
    Sleep,
    ToolCall,
    WaitFor,
    agent_tool,
    handoff,
    team,
    tool_loop,
)
from stepgraph.testing import ScriptedModel, replay
from tests.compare.shop import Shop, echo, model, pay, record
from tests.durability.support import line

both_ways = pytest.mark.parametrize("live", [(), ["model"]], ids=["recorded", "live"])


def wait_out(runtime):
    """Resume the thread once the deadline of its pause has passed."""
    (pause,) = runtime.get("t0").pauses
    time.sleep(max(0, pause.deadline - time.time()) + 0.001)
    return runtime.resume("t0")


def waits(seconds, signal="paid"):
    return line(
        ("signal", lambda _: WaitFor(signal, into="value")),
        ("ping", lambda _: WaitFor("ping")),
        ("sleep", lambda _: Sleep(seconds)),
        ("late", lambda _: WaitFor("never", into="log", timeout=seconds, default=["late"])),
    )


@pytest.mark.parametrize("live", [(), ["signal", "ping", "sleep", "late"]], ids=["recorded", "live"])
def test_signals_and_timers_end_as_they_did_with_no_waiting(live):
    runtime = record(waits(0.05), None)
    assert replay(waits(3600), runtime, live=live).difference is None
    runtime.signal("t0", "ping")
    runtime.signal("t0", "paid", 7)
    while (run := runtime.resume("t0")).status != "completed":
        assert replay(waits(3600), runtime, live=live).difference is None
    result = replay(waits(3600), runtime, live=live)
    assert (result.difference, result.run.status, result.run.state) == (None, "completed", run.state)
    assert run.state == {"value": 7, "log": ["late"]}
    assert "for the signal 'other', which did not" in replay(waits(1, "other"), runtime, live="signal").difference.text
    without = waits(1).replace_node("sleep", lambda _: None)
    assert "waited for a timer, and the replay did not" in replay(without, runtime, live="sleep").difference.text


@both_ways
def test_a_tool_that_waited_gives_its_result(live):
    def wait():
        return WaitFor("done")

    graph = tool_loop(model([("wait", {})], echo), [wait])
    runtime = record(graph, "Go")
    assert replay(graph, runtime, live=live).difference is None
    runtime.signal("t0", "done", "At last.")
    runtime.resume("t0")
    result = replay(graph, runtime, live=live)
    assert (result.difference, result.run.output) == (None, "At last.")


@both_ways
def test_a_quorum_gets_each_answer_with_its_roles(live):
    def graph(quorum):
        return Shop().loop([pay(1)], echo, approve=Approval(["pay"], role="finance", quorum=quorum))

    runtime = Runtime(graph(2))
    (pause,) = runtime.run("Pay", thread="t", by="clerk").pauses
    for name in ("first", "second"):
        run = runtime.resume("t", {pause.id: Approve()}, by=name, roles=["finance"])
        result = replay(graph(2), runtime, live=live)
        assert (result.difference, result.run.status, result.run.started_by) == (None, run.status, "clerk")
    assert "it needs more answers than were recorded" in replay(graph(3), runtime, live=live).difference.text


@both_ways
def test_an_approval_that_timed_out_does_so_again(live):
    def graph(seconds):
        return Shop().loop([pay(1)], echo, approve=Approval(["pay"], role="finance", timeout=seconds))

    run = wait_out(runtime := record(graph(0.01), "Pay"))
    result = replay(graph(3600), runtime, live=live)
    assert (result.difference, result.run.output) == (None, run.output)


@both_ways
def test_a_remembered_approval_holds_until_it_was_revoked(live):
    graph = Shop().loop([pay(1)], echo, approve=["pay"])
    runtime = record(graph, "One")
    runtime.resume("t0", {runtime.get("t0").pauses[0].id: Approve(remember=True)})
    runtime.revoke("t0", *runtime.run("Two", thread="t0").grants)
    assert runtime.run("Three", thread="t0").pauses
    assert replay(graph, runtime, live=live).difference is None


@pytest.mark.parametrize("live", [False, True], ids=["recorded", "live"])
@pytest.mark.parametrize("prefix", ["", "desk/"], ids=["root", "team"])
def test_steering_and_queued_input_come_where_they_came(prefix, live):
    def heard(messages):
        return " ".join(message.content for message in messages if message.role == "user")

    shop = Shop()
    graph = shop.loop([pay(1)], heard, approve=["pay"])
    if prefix:
        graph = team({"desk": graph, "front": tool_loop(model("No."), [handoff("desk")])})
    runtime = record(graph, "Pay.")
    runtime.accept("Quickly.", thread="t0", if_busy="steer")
    runtime.accept("Again.", thread="t0", if_busy="queue")
    for _ in range(2):
        runtime.resume("t0", {runtime.get("t0").pauses[0].id: Approve()})
        run = runtime.resume("t0")
    result = replay(graph, runtime, live=[f"{prefix}model"] if live else [])
    assert (result.difference, result.run.output, run.output) == (None, *["Pay. Quickly. Again."] * 2)
    assert shop.ran == [1, 1]


@pytest.mark.parametrize("live", [(), ["book", "fail"]], ids=["recorded", "live"])
def test_an_undo_is_taken_from_the_recording(live):
    undone = []
    book = {"undo": lambda _: undone.append(1) or {"log": ["undone"]}}
    graph = line("book", ("fail", lambda _: 1 / 0), book=book, fail={"on_error": UNDO})
    runtime = record(graph, None)
    run = runtime.run(thread="t0")
    result = replay(graph, runtime, live=live)
    assert (result.difference, result.run.status, result.run.state) == (None, "cancelled", run.state)
    assert undone == [1, 1]


def test_a_child_whose_failure_was_caught_gives_its_recorded_result():
    inner = line(("fail", lambda _: 1 / 0))
    graph = line(("child", inner), "sorry", child={"on_error": "sorry"})
    assert replay(graph, record(graph, None)).difference is None
    broken = agent_tool(tool_loop(ScriptedModel([])), "clerk", "Fails.", catch_errors=True)
    graph = tool_loop(ScriptedModel([ToolCall("clerk", {"request": "Go"}), "Sorry."]), [broken])
    assert replay(graph, record(graph, "Go")).difference is None


def test_a_subclass_of_the_model_node_takes_steering_when_two_replies_cost_the_same():
    class Own(CallModel):
        def call(self, state, ctx):
            return super().call(state, ctx)

    shop = Shop()
    graph = shop.loop(approve=["pay"]).replace_node("model", Own(model([pay(1)], "Done."), [shop.pay]))
    runtime = record(graph, "Pay.")
    runtime.accept("Quickly.", thread="t0", if_busy="steer")
    assert runtime.resume("t0", {runtime.get("t0").pauses[0].id: Approve()}).output == "Done."
    assert replay(graph, runtime, live="model").difference is None
