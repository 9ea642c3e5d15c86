"""Guards, the ready-made ones, and gates of one's own."""

import asyncio
import logging

import pytest

from stepgraph import (
    AgentState,
    Approval,
    Approve,
    Context,
    Edit,
    GraphError,
    Guard,
    NodeError,
    Runtime,
    ToolCall,
    allow_only,
    limit_calls,
)
from tests.gates.desk import Desk, asked, over_500, pay, read, results
from tests.graphs.kit import fail, wired


async def async_over_500(call):
    await asyncio.sleep(0)
    return over_500(call)


@pytest.mark.parametrize("check", [over_500, async_over_500, lambda call: async_over_500(call)])
def test_a_refused_call_gets_an_error_and_the_others_go_on_in_order(way, check):
    desk = Desk([pay(900), read(), pay(5)])
    run = way.runtime(desk.loop({"limit": Guard(check)})).run("Go")
    assert (results(run), set(desk.done)) == (["!Over 500.", "balance 9", "paid 5"], {"read", 5})


def test_a_guard_sees_only_valid_calls_to_its_tools_with_their_final_arguments():
    seen = []
    desk = Desk([pay("900"), read(), pay("much"), ToolCall("steal")])
    Runtime(desk.loop({"look": Guard(lambda call: seen.append(call.arguments), names=[desk.pay])})).run("Go")
    assert seen == [{"amount": 900, "currency": "CNY"}]


def test_a_guard_may_take_the_state_or_a_context(way):
    class Budget(AgentState):
        budget: int

    def by_state(call, state):
        return "Over budget." if call.arguments["amount"] > state["budget"] else None

    async def by_context(call, run: Context):
        return f"Not for {run.deps} in {run.thread}." if call.arguments["amount"] == 13 else None

    desk = Desk([pay(99), pay(13), pay(5)])
    graph = desk.loop({"state": Guard(by_state), "context": Guard(by_context)}, state=Budget)
    run = way.runtime(graph).run({"messages": "Go", "budget": 50}, thread="t", deps="guests")
    assert results(run) == ["!Over budget.", "!Not for guests in t.", "paid 5"]


@pytest.mark.parametrize("check", [fail, lambda _: True, lambda _: False, lambda _: 0])
def test_a_guard_that_raises_or_returns_something_else_refuses_and_is_logged(check, caplog):
    desk = Desk(pay(5))
    with caplog.at_level(logging.ERROR, "stepgraph"):
        (result,) = results(Runtime(desk.loop({"broken": Guard(check)})).run("Go"))
    assert (desk.done, result.startswith("!This call was not run: its check")) == ([], True)
    assert "The guard 'broken'" in caplog.text


def test_an_empty_reason_still_refuses():
    assert results(Runtime(Desk(pay(5)).loop({"no": Guard(lambda _: "")})).run("Go")) == ["!This call is not allowed."]


def test_a_guard_that_times_out_refuses_and_one_that_is_retried_may_allow(way):
    tries = []

    async def check(call):
        tries.append(call.name)
        if call.name == "pay":
            await asyncio.Event().wait()
        if tries.count("read") == 1:
            raise ConnectionError

    desk = Desk([pay(5), read()])
    graph = desk.loop().insert_before("tools", "slow", Guard(check, ["pay"]), timeout=0.01)
    run = way.runtime(graph.insert_before("tools", "flaky", Guard(check, ["read"]), retry=1)).run("Go")
    assert results(run) == ["!This call was not run: its check failed with TimeoutError.", "balance 9"]


def test_one_guard_object_serves_two_places_and_graphs():
    guard, desk = Guard(over_500), Desk([pay(900), pay(5)])
    runtime = Runtime(desk.loop({"first": guard, "second": guard}))
    Runtime(desk.loop({"other": guard}))
    assert results(runtime.run("Go")) == ["!Over 500.", "paid 5"]


def test_gates_side_by_side_must_all_allow(way):
    desk = Desk([pay(900), pay(13), pay(5)])
    graph = desk.loop({"split": lambda _: None, "limit": Guard(over_500)})
    graph.add_node("luck", Guard(lambda call: "Unlucky." if call.arguments["amount"] == 13 else None))
    graph.add_edge("split", "luck").add_edge("luck", "tools")
    assert results(way.runtime(graph).run("Go")) == ["!Over 500.", "!Unlucky.", "paid 5"]


def test_allow_only_refuses_every_other_tool():
    run = Runtime(Desk([pay(5), read()]).loop({"allowed": allow_only(["read"])})).run("Go")
    assert results(run) == ["!The tool 'pay' is not allowed here.", "balance 9"]


def test_limit_calls_counts_within_and_across_rounds_and_starts_afresh_each_turn(way):
    desk = Desk([pay(1), read()], [pay("bad"), pay(2), pay(3), read()], [pay(4), read()], "Done.", pay(5))
    graph = desk.loop({"quota": limit_calls({"pay": 2})}, parallel=False)
    run = way.runtime(graph).run("Go", thread="t")
    assert results(run).count("!The tool 'pay' has reached its limit of 2 for this turn.") == 2
    way.runtime(graph).run("Again", thread="t")
    assert desk.done == [1, "read", 2, "read", "read", 5]


def test_limit_calls_with_one_number_holds_for_each_tool_and_through_an_edit():
    desk = Desk([pay(1), pay(2), read(), read()])
    runtime = Runtime(desk.loop({"quota": limit_calls(1), "approval": Approval(["pay"])}, parallel=False))
    (pause,) = runtime.run("Go", thread="t").pauses
    runtime.resume("t", {pause.id: Edit({"amount": 7})})
    assert desk.done == [7, "read"]


@pytest.mark.parametrize(
    "gate", [Guard(over_500, ["raed"]), allow_only(["raed"]), limit_calls({"raed": 1}), Approval(["raed"])]
)
def test_a_misspelt_tool_name_is_refused_before_anything_runs(gate):
    with pytest.raises(GraphError, match=r"Node 'gate' names the unknown tool 'raed'\. Did you mean 'read'\?"):
        Runtime(Desk().loop({"gate": gate}))


def test_a_gate_needs_the_loops_state_and_a_function():
    with pytest.raises(GraphError, match="Node 'gate' needs AgentState"):
        Runtime(wired("START gate END", gate=Guard(over_500)))
    with pytest.raises(GraphError, match="check must be a function"):
        Guard(["pay"])


def test_a_guard_placed_after_the_tools_is_refused():
    with pytest.raises(GraphError, match="'limit'"):
        Runtime(Desk().loop().insert_after("tools", "limit", Guard(over_500)))


def test_a_plain_node_can_judge_and_amend_calls(way):
    def policy(state):
        judged = {}
        for key, each in state["calls"].items():
            amount = each.call.arguments["amount"]
            judged[key] = each.refuse("policy", "Odd.") if amount % 2 else each.with_arguments({"amount": amount // 2})
        return {"calls": judged}

    desk = Desk([pay(3), pay(8)])
    graph = desk.loop({"policy": policy, "approval": Approval()})
    run = way.runtime(graph).run("Go")
    assert asked(run) == [("approval", 4)]
    assert results(way.runtime(graph).answer(run, Approve())) == ["!Odd.", "paid 4"]


def test_arguments_that_a_node_made_invalid_do_not_reach_the_tool():
    def spoil(state):
        return {"calls": {key: each.with_arguments({"amount": "much"}) for key, each in state["calls"].items()}}

    desk = Desk(pay(5))
    (result,) = results(Runtime(desk.loop({"spoil": spoil})).run("Go"))
    assert (desk.done, result[0], "amount" in result) == ([], "!", True)


def test_a_plain_gate_that_raises_fails_the_run_and_no_call_runs():
    desk = Desk(pay(5))
    with pytest.raises(NodeError, match="Node 'policy' raised"):
        Runtime(desk.loop({"policy": fail})).run("Go")
    assert desk.done == []
