"""Agents as tools, as nodes, and in teams."""

import pytest

from stepgraph import (
    END,
    START,
    AgentState,
    Approve,
    AssistantMessage,
    GraphError,
    ModelError,
    NodeError,
    Reject,
    Runtime,
    StateGraph,
    ToolCall,
    Usage,
    agent_tool,
    handoff,
    team,
    tool,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.gates.desk import Desk, pay, results
from tests.graphs.kit import Log, wired


def delegate(name, request="Do it"):
    return ToolCall(name, {"request": request})


def boss(graph, *replies, **options):
    return tool_loop(ScriptedModel(list(replies)), [agent_tool(graph, "clerk", "Pays.", **options)])


def test_an_agents_approval_reaches_the_outer_caller_through_two_levels(way):
    desk = Desk(pay(5))
    middle = boss(desk.loop(approve=["pay"]), delegate("clerk", "Pay 5"), "The clerk paid.")
    graph = tool_loop(ScriptedModel([delegate("manager"), "All done."]), [agent_tool(middle, "manager", "Manages.")])
    run = way.runtime(graph).run("Go")
    assert [(pause.kind, pause.where, pause.value.name) for pause in run.pauses] == [
        ("approval", ("manager", "clerk"), "pay")
    ]
    run = way.runtime(graph).answer(run, Approve())
    assert (run.output, results(run), desk.done) == ("All done.", ["The clerk paid."], [5])
    assert [message.content for message in desk.model.requests[0].messages] == ["Pay 5"]


def test_two_calls_to_one_agent_are_separate_runs_and_each_ends_once(way):
    desk = Desk()
    desk.model = ScriptedModel(lambda sent: sent[-1].content if len(sent) > 1 else pay(int(sent[0].content)))
    graph = boss(desk.loop(approve=["pay"]), [delegate("clerk", "1"), delegate("clerk", "2")], "Done.")
    one, two = way.runtime(graph).run("Go", thread="t").pauses
    first, second = way.runtime(graph), way.runtime(graph)
    assert first.resume("t", {two.id: Approve()}).pauses == [one]
    run = second.resume("t", {one.id: Reject()})
    assert (results(run), desk.done) == (["A reviewer rejected this call.", "paid 2"], [2])
    ended = [
        e.call.arguments["request"] for e in first.events + second.events if e.type == "tool_finished" and not e.where
    ]
    assert ended == (["2", "1"] if "stream" in way.mode else [])


def test_an_agents_usage_is_added_and_its_tokens_are_passed_up():
    clerk = tool_loop(ScriptedModel([AssistantMessage("inner", usage=Usage(5, 1))]))
    *events, last = Runtime(boss(clerk, delegate("clerk"), AssistantMessage("outer", usage=Usage(20, 2)))).stream("Go")
    assert [(event.where, event.text) for event in events if event.type == "token"] == [
        (("clerk",), "inner"),
        ((), "outer"),
    ]
    assert last.run.state["usage"] == Usage(25, 3)


def test_any_graph_with_an_input_is_a_tool_and_may_return_direct(way):
    graph = StateGraph(Log, input="answer", output="log").add_node(
        "split", lambda state: {"log": state["answer"].split()}
    )
    graph.add_edge(START, "split").add_edge("split", END)
    assert way.runtime(boss(graph, delegate("clerk"), return_direct=True)).run("Go").output == ["Do", "it"]
    with pytest.raises(GraphError, match="must be a graph that takes a bare input"):
        agent_tool(wired("START a END"), "clerk", "Pays.")


def test_an_agent_that_fails_fails_the_run_and_resumes_where_it_stopped(way):
    desk = Desk(pay(5), ModelError("Overloaded."))
    graph = boss(desk.loop(), delegate("clerk"), "Paid.")
    with pytest.raises(NodeError, match="Overloaded"):
        way.runtime(graph).run("Go", thread="t")
    assert (way.runtime(graph).resume("t").output, desk.done) == ("Paid.", [5])


def test_a_call_to_an_agent_can_itself_need_approval_and_be_cancelled(way):
    desk = Desk(pay(5))
    clerk = agent_tool(desk.loop(approve=["pay"]), "clerk", "Pays.")
    graph = tool_loop(ScriptedModel([delegate("clerk"), "Fine."]), [clerk], approve=["clerk"])
    run = way.runtime(graph).run("Go", thread="t")
    assert ([pause.where for pause in run.pauses], desk.model.requests) == ([()], [])
    assert [pause.where for pause in way.runtime(graph).answer(run, Approve()).pauses] == [("clerk",)]
    assert [text[0] for text in results(way.runtime(graph).cancel("t"))] == ["!"]
    assert (way.runtime(graph).run("Stop", thread="t").output, desk.done) == ("Fine.", [])


def test_loops_as_nodes_share_the_conversation_and_sum_their_usage(way):
    writer = ScriptedModel([AssistantMessage("draft", usage=Usage(1, 1))])
    editor = ScriptedModel([AssistantMessage("final", usage=Usage(2, 2))])
    graph = StateGraph(AgentState, input="messages", output="output")
    graph.add_node("writer", tool_loop(writer)).add_node("editor", tool_loop(editor))
    run = way.runtime(graph.add_edge(START, "writer").add_edge("writer", "editor").add_edge("editor", END)).run("Go")
    assert [message.content for message in run.state["messages"]] == ["Go", "draft", "final"]
    assert (run.output, run.state["usage"], len(editor.requests[0].messages)) == ("final", Usage(3, 3), 2)


def test_a_handoff_passes_the_conversation_and_its_next_turn(way):
    desk = Desk(pay(5), "Paid.")
    triage = tool_loop(ScriptedModel([ToolCall("transfer_to_billing")]), [handoff("billing")])
    graph = team({"triage": triage, "billing": desk.loop(approve=["pay"])})
    run = way.runtime(graph).run("Pay 5", thread="t")
    assert [pause.where for pause in run.pauses] == [("billing",)]
    run = way.runtime(graph).answer(run, Approve())
    assert (run.output, run.path, run.state["finish_reason"]) == ("Paid.", ["triage", "billing"], "stop")
    assert results(run) == ["The conversation is now with billing.", "paid 5"]
    run = way.runtime(graph).run("Thanks", thread="t")
    assert (run.output, run.path, len(run.state["messages"])) == ("Done.", ["billing"], 8)


def test_a_handoff_beside_another_call_takes_effect_after_that_round():
    desk = Desk([pay(5), ToolCall("transfer_to_b")])
    first = tool_loop(desk.model, [desk.pay, handoff("b")])
    run = Runtime(team({"a": first, "b": tool_loop(ScriptedModel(["From b."]))})).run("Go")
    assert (run.output, run.path, desk.done) == ("From b.", ["a", "b"], [5])


def test_a_rejected_handoff_stays_with_the_agent():
    first = tool_loop(ScriptedModel([ToolCall("transfer_to_b"), "I stay."]), [handoff("b")], approve=["transfer_to_b"])
    runtime = Runtime(team({"a": first, "b": tool_loop(ScriptedModel([]))}))
    (pause,) = runtime.run("Go", thread="t").pauses
    run = runtime.resume("t", {pause.id: Reject()})
    assert (run.output, run.path) == ("I stay.", ["a"])


def test_agents_that_pass_the_conversation_for_ever_are_stopped_each_turn(way):
    def passing(to):
        return tool_loop(ScriptedModel(lambda _: ToolCall(f"transfer_to_{to}")), [handoff(to)])

    runtime = way.runtime(team({"a": passing("b"), "b": passing("a")}, max_handoffs=2))
    for path in (["a", "b", "a"], ["b", "a", "b"]):
        run = runtime.run("Go", thread="t")
        assert (run.path, run.state["finish_reason"]) == ([*path, "handoff_limit"], "max_handoffs")


def test_a_team_is_checked():
    def member(*tools, **options):
        return tool_loop(ScriptedModel([]), tools, **options)

    with pytest.raises(GraphError, match=r"hands over to 'biling'.*Did you mean 'billing'"):
        team({"triage": member(handoff("biling")), "billing": member()})
    with pytest.raises(GraphError, match="its state must be TeamState"):
        team({"triage": member(handoff("billing"), state=AgentState), "billing": member()})


def test_only_the_first_handoff_succeeds_and_the_others_are_told(way):
    def host(*replies, **options):
        first = tool_loop(ScriptedModel(replies), [handoff("b"), handoff("c"), Desk().pay], **options)
        return way.runtime(team({"a": first, **{name: tool_loop(ScriptedModel([name])) for name in "bc"}}))

    both = [ToolCall("transfer_to_b"), ToolCall("transfer_to_c")]
    too_late = "!This handoff did not take place: the conversation has already been handed to b."
    run = host(both).run("Go")
    assert (run.output, results(run)) == ("b", ["The conversation is now with b.", too_late])
    run = host([both[0], pay(1)], both[1], "Bye.").run("Go")
    assert (run.output, results(run)[-1]) == ("b", too_late)
    runtime = host(both, "Bye.", approve=["transfer_to_b"])
    assert runtime.answer(runtime.run("Go"), Reject()).output == "c"


def test_an_agent_stays_one_when_its_tool_is_renamed():
    helper = tool(agent_tool(tool_loop(ScriptedModel(["Bonjour"])), "helper", "Translates."), name="french")
    model = ScriptedModel([ToolCall("french", {"request": "Hello"}), "Done."])
    assert results(Runtime(tool_loop(model, [helper])).run("Go")) == ["Bonjour"]
