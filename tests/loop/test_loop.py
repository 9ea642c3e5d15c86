"""The standard loop, end to end."""

import pytest
from pydantic import BaseModel

from stepgraph import (
    END,
    START,
    AgentState,
    Approval,
    Approve,
    AssistantMessage,
    CallModel,
    Eligibility,
    Guard,
    NodeError,
    Reject,
    Runtime,
    RunTools,
    StateGraph,
    ToolCall,
    Usage,
    tool,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.loop.kit import add, boom, results
from tests.support.ways import MODES, Driven


class Receipt(BaseModel):
    order: str
    lines: list[float]


@tool(return_direct=True)
def receipt(order: str) -> Receipt:
    return Receipt(order=order, lines=[1.5])


def test_a_round_of_calls_then_an_answer(way):
    model = ScriptedModel([[ToolCall("add", {"a": 1, "b": 2}), ToolCall("add", {"a": "4"})], "3 and 5"])
    run = way.runtime(tool_loop(model, [add], system="Count.")).run("Add them", thread="t")
    assert (run.status, run.output, run.state["finish_reason"]) == ("completed", "3 and 5", "stop")
    assert run.path == ["model", "eligibility", "tools", "model", "eligibility"]
    assert results(run) == [("3", False), ("5", False)]
    assert [message.role for message in model.requests[1].messages] == ["system", "user", "assistant", "tool", "tool"]
    assert way.runtime(tool_loop(model, [add])).get("t").state == run.state


def test_a_guard_and_an_approval_across_a_restart(way):
    paid = []

    def refund(order: str, amount: float) -> str:
        paid.append((order, amount))
        return "refunded"

    def restart():
        graph = tool_loop(model, [refund])
        graph.insert_before("tools", "limit", Guard(lambda c: "Over 500." if c.arguments["amount"] > 500 else None))
        graph.insert_before("tools", "approval", Approval(["refund"])).require("approval", before="tools")
        return way.runtime(graph)

    calls = [ToolCall("refund", {"order": "A-17", "amount": amount}) for amount in (900, 80, 70)]
    model = ScriptedModel([calls, "Done."])
    run = restart().run("Refund", thread="t")
    assert (run.status, paid) == ("paused", [])
    assert [(pause.kind, pause.value.arguments["amount"]) for pause in run.pauses] == [
        ("approval", 80),
        ("approval", 70),
    ]
    run = restart().resume("t", {run.pauses[0].id: Approve(), run.pauses[1].id: Reject("Twice.")})
    assert (run.output, paid) == ("Done.", [("A-17", 80.0)])
    assert results(run) == [("Over 500.", True), ("refunded", False), ("A reviewer rejected this call. Twice.", True)]


def test_a_tool_that_raises_is_reported_to_the_model(way):
    run = way.runtime(tool_loop(ScriptedModel([ToolCall("boom"), "Sorry."]), [boom])).run("Go")
    assert (run.output, results(run)) == ("Sorry.", [("ValueError: no disk", True)])
    assert run.path[2:5] == ["tools", "handle_error", "model"]


def test_raise_fails_the_run_once_and_resume_reports(way):
    graph = tool_loop(ScriptedModel([ToolCall("boom"), "Sorry."]), [boom], on_tool_error="raise")
    with pytest.raises(NodeError, match="ValueError: no disk") as raised:
        way.runtime(graph).run("Go", thread="t")
    assert (raised.value.node, raised.value.thread, type(raised.value.__cause__)) == ("handle_error", "t", ValueError)
    assert way.runtime(graph).get("t").status == "failed"
    run = way.runtime(graph).resume("t")
    assert (run.output, results(run)) == ("Sorry.", [("ValueError: no disk", True)])


def test_a_return_direct_tool_ends_the_run_with_its_own_value(way):
    graph = tool_loop(ScriptedModel([ToolCall("receipt", {"order": "A"})]), [receipt])
    run = way.runtime(graph).run("Go", thread="t")
    assert run.path == ["model", "eligibility", "tools", "return_direct"]
    assert run.output == way.runtime(graph).get("t").output == Receipt(order="A", lines=[1.5])


@pytest.mark.parametrize(("last", "output"), [("Enough.", "Enough."), (ToolCall("add", {"a": 1}), "max_rounds")])
def test_a_model_that_never_stops_ends_at_max_rounds_with_an_answer(way, last, output):
    model = ScriptedModel([*[ToolCall("add", {"a": 1})] * 4, last])
    run = way.runtime(tool_loop(model, [add], max_rounds=3)).run("Go")
    assert (run.status, run.state["finish_reason"]) == ("completed", "max_rounds")
    assert output in run.output
    assert [is_error for _, is_error in results(run)][:4] == [False, False, False, True]
    assert [len(request.tools) for request in model.requests] == [1, 1, 1, 1, 0]


def test_each_turn_starts_its_budget_usage_and_path_afresh(way):
    call = AssistantMessage(tool_calls=[ToolCall("add", {"a": 1})], usage=Usage(10, 1))
    graph = tool_loop(ScriptedModel([call, AssistantMessage("2", usage=Usage(20, 2))] * 2), [add], max_rounds=1)
    way.runtime(graph).run("One", thread="t")
    run = way.runtime(graph).run({"messages": [{"role": "user", "content": "Two"}]}, thread="t")
    assert (run.state["usage"], run.state["finish_reason"], len(run.path)) == (Usage(30, 3), "stop", 5)
    assert len(run.state["messages"]) == 8


def test_the_nodes_can_be_wired_by_hand(way):
    eligibility = Eligibility([add])
    graph = StateGraph(AgentState, input="messages", output="output")
    graph.add_node("think", CallModel(ScriptedModel([ToolCall("add", {"a": 1}), "2"]), [add]))
    graph.add_node("check", eligibility).add_node("ask", Approval(recheck="check")).add_node("act", RunTools([add]))
    graph.add_edge(START, "think").add_edge("think", "check").add_edge("ask", "act").add_edge("act", "think")
    graph.add_conditional_edges("check", eligibility.route, {"tool_calls": "ask", "answer": END, "limit": "think"})
    runtime = way.runtime(graph)
    assert runtime.answer(runtime.run("Go"), Approve()).path == ["think", "check", "ask", "act", "think", "check"]


def test_events_tell_the_run_in_order():
    runtime = Runtime(tool_loop(ScriptedModel([ToolCall("add", {"a": 1}), "It is 2"]), [add], approve=["add"]))
    *before, paused, _ = runtime.stream("Go", thread="t")
    after = list(runtime.stream_resume("t", {paused.pauses[0].id: Approve()}))
    assert [f"{event.type} {event.node}" for event in [*before, *after]] == [
        *("node_started model", "node_finished model", "node_started eligibility", "node_finished eligibility"),
        *("node_started approval", "node_finished approval"),
        *("node_started tools", "tool_started tools", "tool_finished tools", "node_finished tools"),
        *("node_started model", "token model", "token model", "token model", "node_finished model"),
        *("node_started eligibility", "node_finished eligibility", "finished "),
    ]
    assert "".join(event.text for event in after if event.type == "token") == after[-1].run.output == "It is 2"


def test_every_way_of_calling_stores_the_same_history(tmp_path):
    script = [["Adding.", ToolCall("add", {"a": 1}), ToolCall("boom")], "Done."]
    histories = []
    for mode in MODES:
        for store in (None, tmp_path / f"{mode}.db"):
            runtime = Driven(Runtime(tool_loop(ScriptedModel(script), [add, boom], approve=["add"]), store), mode)
            runtime.answer(runtime.run("Go", thread="t"), Approve())
            histories.append([(c.id, c.nodes, c.routes, c.changes, c.state) for c in runtime.history("t")])
    assert len(histories[0]) == 8
    assert all(history == histories[0] for history in histories)
