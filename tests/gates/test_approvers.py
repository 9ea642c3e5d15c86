"""Whose approval counts: roles, quorums, and the people who may not approve."""

from datetime import timedelta

import pytest

from stepgraph import (
    END,
    START,
    AgentState,
    AlreadyAnsweredError,
    Approval,
    Approve,
    ApproverError,
    Ask,
    Edit,
    GraphError,
    MissingRoleError,
    NodeError,
    PauseError,
    Reject,
    Respond,
    Runtime,
    StateGraph,
    ToolCall,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.gates.desk import Desk, answered, asked, inside, pay, results, say
from tests.graphs.kit import fail, wait_until


def waiting(gate, amount=900, gates=None):
    """A desk and a runtime whose thread "t", which the clerk started, waits at the gate."""
    desk = Desk(pay(amount))
    runtime = Runtime(desk.loop(gates, approve=gate))
    runtime.run("Go", thread="t", by="clerk")
    return desk, runtime


def standing(run):
    (pause,) = run.pauses
    return pause.details["approved_by"], pause.details["missing"]


def two_if_large(call):
    return 2 if call.arguments["amount"] > 500 else 1


def test_a_quorum_shows_its_progress_across_restarts_and_then_runs_the_call(way):
    desk = Desk(pay(900))
    graph = desk.loop(approve=Approval(["pay"], role="manager", quorum=3))
    (pause,) = way.runtime(graph).run("Go", thread="t").pauses
    assert pause.details == {"role": "manager", "quorum": 3, "approved_by": [], "missing": 3}
    assert standing(say(way.runtime(graph), Approve(), "one", "manager")) == (["one"], 2)
    say(way.runtime(graph), {"decision": "approve"}, "two", "manager", "other")
    (listed,) = way.runtime(graph).pauses()
    assert (listed.id, listed.details["approved_by"], desk.done) == (pause.id, ["one", "two"], [])
    run = say(way.runtime(graph), Approve(), "three", "manager")
    assert (run.status, desk.done) == ("completed", [900])
    assert [(each.by, each.closed) for each in answered(run)] == [("one", False), ("two", False), ("three", True)]


@pytest.mark.parametrize(
    ("answer", "by", "roles", "error", "words"),
    [
        (Approve(), "two", ["clerk"], MissingRoleError, "role 'manager'"),
        (Reject(), "two", [], MissingRoleError, "role 'manager'"),
        (Reject(), "deadline", [], MissingRoleError, "role 'manager'"),
        (Edit({"amount": 1}), "two", [], MissingRoleError, "role 'manager'"),
        (Approve(), "one", ["manager"], AlreadyAnsweredError, "already"),
        (Approve(by="two"), "one", ["manager"], AlreadyAnsweredError, "already"),
        (Approve(), None, ["manager"], ApproverError, "anonymous"),
        (Approve(by=""), None, ["manager"], ApproverError, "anonymous"),
        (Approve(), "clerk", ["manager"], ApproverError, "started this turn"),
        (Edit({"amount": 1}), "clerk", ["manager"], ApproverError, "started this turn"),
        (Respond("paid"), "two", ["manager"], PauseError, "one cannot give its result"),
        (Approve(remember=True), "two", ["manager"], PauseError, "cannot be remembered"),
    ],
)
def test_an_answer_that_does_not_count_is_refused_and_stores_nothing(answer, by, roles, error, words):
    desk, runtime = waiting(Approval(role="manager", quorum=2, timeout=timedelta(hours=1)))
    before = say(runtime, Approve(), "one", "manager")
    with pytest.raises(error, match=words) as refusal:
        say(runtime, answer, by, *roles)
    assert (type(refusal.value), refusal.value.pause) == (error, before.pauses[0].id)
    assert (runtime.get("t").pauses, runtime.get("t").grants, desk.done) == (before.pauses, {}, [])


def test_a_response_takes_the_role_too():
    desk, runtime = waiting(Approval(role="manager"))
    with pytest.raises(MissingRoleError, match="roles= in Python"):
        say(runtime, Respond("paid"), "one")
    assert (results(say(runtime, Respond("paid in cash"), "one", "manager")), desk.done) == (["paid in cash"], [])


def test_whoever_started_the_turn_may_pass_a_gate_that_asks_for_no_role_or_quorum():
    desk, runtime = waiting(["pay"])
    assert runtime.get("t").pauses[0].details == {}
    assert (say(runtime, Approve(), "clerk").status, desk.done) == ("completed", [900])


@pytest.mark.parametrize("by", ["one", "two"])
def test_one_rejection_decides_and_its_note_stays_from_the_model(by):
    desk, runtime = waiting(Approval(quorum=2))
    say(runtime, Approve(), "one")
    run = say(runtime, Reject("Too much.", note="suspected fraud"), by)
    assert (results(run), desk.done) == (["!A reviewer rejected this call. Too much."], [])
    assert "fraud" not in repr([checkpoint.state for checkpoint in run.history()])
    assert answered(run)[-1].answer.note == "suspected fraud"


@pytest.mark.parametrize(
    "answer", [Reject("No.", note="fraud"), {"decision": "reject", "reason": "No.", "note": "fraud"}]
)
def test_a_tool_that_asks_for_approval_itself_tells_the_model_no_name_or_note(answer):
    def wire() -> Ask:
        return Ask("Send it?", kind="approval")

    runtime = Runtime(tool_loop(ScriptedModel([ToolCall("wire"), "Done."]), [wire]))
    runtime.run("Go", thread="t")
    with pytest.raises(PauseError, match="Only an Approval can remember"):
        say(runtime, Approve(remember=True), "one")
    assert results(say(runtime, answer, "one"))[0].replace(" ", "") == '{"decision":"reject","reason":"No."}'


def test_an_edit_voids_the_approvals_before_it_and_counts_as_its_authors(way):
    desk = Desk(pay(900))
    graph = desk.loop(approve=Approval(role="manager", quorum=2))
    way.runtime(graph).run("Go", thread="t")
    say(way.runtime(graph), Approve(), "one", "manager")
    run = say(way.runtime(graph), Edit({"amount": 9000}), "two", "manager")
    assert (asked(run), standing(run), desk.done) == ([("approval", 9000)], (["two"], 1), [])
    with pytest.raises(AlreadyAnsweredError):
        say(way.runtime(graph), Approve(), "two", "manager")
    assert standing(say(way.runtime(graph), Edit({"amount": 800}), "two", "manager")) == (["two"], 1)
    assert (say(way.runtime(graph), Approve(), "one", "manager").status, desk.done) == ("completed", [800])


def test_an_edit_meets_the_quorum_of_its_new_arguments():
    desk, runtime = waiting(Approval(role="manager", quorum=two_if_large), 80)
    assert standing(say(runtime, Edit({"amount": 9000}), "one", "manager")) == (["one"], 1)
    assert (say(runtime, Edit({"amount": 70}), "one", "manager").status, desk.done) == ("completed", [70])


@pytest.mark.parametrize(("by", "roles"), [("one", []), ("clerk", ["director"]), (None, ["director"])])
def test_an_editor_who_would_not_count_for_the_new_arguments_does_not(by, roles):
    desk, runtime = waiting(Approval(role=lambda call: "director" if call.arguments["amount"] > 500 else None), 80)
    run = say(runtime, Edit({"amount": 9000}), by, *roles)
    assert (run.pauses[0].details["role"], standing(run), desk.done) == ("director", ([], 1), [])


def test_one_person_cannot_pass_two_gates():
    desk, runtime = waiting(Approval(quorum=2), gates={"finance": Approval(role="finance")})
    say(runtime, Approve(), "one", "finance")
    say(runtime, Approve(), "two", "finance")
    for by in ("one", "two"):
        with pytest.raises(ApproverError, match="has approved this call at 'approval'"):
            say(runtime, Approve(), by, "finance")
    assert (say(runtime, Approve(), "three", "finance").status, desk.done) == ("completed", [900])


def test_whoever_edits_at_the_second_gate_cannot_then_pass_the_first():
    desk, runtime = waiting(Approval(role="manager"), gates={"finance": Approval(role="finance")})
    say(runtime, Approve(), "one", "manager")
    assert asked(say(runtime, Edit({"amount": 9000}), "two", "finance")) == [("approval", 9000)]
    with pytest.raises(ApproverError, match="at 'finance'"):
        say(runtime, Approve(), "two", "manager")
    assert (say(runtime, Approve(), "one", "manager").status, desk.done) == ("completed", [9000])


@pytest.mark.parametrize(("second", "done"), [("one", []), ("two", [900])])
def test_one_person_cannot_pass_two_gates_that_ask_side_by_side(second, done):
    desk = Desk(pay(900))
    graph = desk.loop({"split": lambda _: None, "left": Approval(role="manager")})
    graph.add_node("right", Approval(role="manager")).add_edge("split", "right").add_edge("right", "tools")
    runtime = Runtime(graph)
    left, right = runtime.run("Go", thread="t").pauses
    runtime.resume("t", {left.id: Approve()}, by="one", roles=["manager"])
    run = runtime.resume("t", {right.id: Approve()}, by=second, roles=["manager"])
    assert (run.status, desk.done) == ("completed", done)


def test_the_starter_does_not_count_in_a_child_graph_or_a_fork_and_a_fork_counts_afresh():
    desk = Desk(pay(900))
    outer = StateGraph(AgentState, input="messages").add_node("desk", desk.loop(approve=Approval(quorum=2)))
    runtime = Runtime(outer.add_edge(START, "desk").add_edge("desk", END))
    runtime.run("Go", thread="t", by="clerk")
    with pytest.raises(ApproverError, match="started this turn"):
        say(runtime, Approve(), "clerk")

    desk, runtime = waiting(Approval(quorum=2))
    say(runtime, Edit({"amount": 800}), "one")
    runtime.fork("t", to="copy")
    assert standing(runtime.resume("copy")) == ([], 2)
    with pytest.raises(ApproverError, match="started this turn"):
        say(runtime, Approve(), "clerk", thread="copy")


def refuses_and_then_takes_another(runtime, by, thread="t"):
    with pytest.raises(ApproverError, match=f"{by!r} started this turn or gave it input"):
        say(runtime, Approve(), by, "manager", thread=thread)
    return say(runtime, Approve(), "other", "manager", thread=thread)


@pytest.mark.parametrize("in_a_child", [False, True])
def test_whoever_steers_a_turn_cannot_approve_its_calls_but_can_in_the_next_turn(way, in_a_child):
    desk = Desk(pay(900), "Paid.", pay(5))
    graph = desk.loop(approve=Approval(role="manager"))
    if in_a_child:
        graph = StateGraph(AgentState, input="messages").add_node("desk", graph)
        graph.add_edge(START, "desk").add_edge("desk", END)
    way.runtime(graph).accept("Go", thread="t", by="clerk")
    way.runtime(graph).accept("Make it 900", thread="t", if_busy="steer", by="boss")
    assert way.runtime(graph).resume("t").requesters == ("clerk", "boss")
    assert refuses_and_then_takes_another(way.runtime(graph), "boss").status == "completed"
    assert way.runtime(graph).run("Again", thread="t").requesters == ()
    say(way.runtime(graph), Approve(), "boss", "manager")
    assert desk.done == [900, 5]


def test_an_always_allow_does_not_cover_a_call_that_its_giver_has_steered_towards():
    desk = Desk(pay(5), pay(900))
    runtime = Runtime(desk.loop(approve=Approval(role="manager")))
    runtime.run("Go", thread="t", by="clerk")
    runtime.accept("Now pay 900", thread="t", if_busy="steer", by="boss")
    run = say(runtime, Approve(remember=True), "boss", "manager")
    assert (asked(run), desk.done) == ([("approval", 900)], [5])


@pytest.mark.parametrize("thread", ["t", "copy", "copy of the copy"])
def test_whoever_changes_the_state_of_a_turn_or_its_fork_cannot_approve_its_calls(thread):
    desk = Desk(pay(900))
    runtime = Runtime(desk.loop(approve=Approval(role="manager")))
    runtime.accept("Go", thread="t", by="clerk")
    change = {"messages": ["Make it 900"]}
    runtime.fork("t", update=change, to="copy", by="boss")
    runtime.fork("copy", to="copy of the copy", by="other")
    assert runtime.get("t").requesters == ("clerk",)
    runtime.update("t", change, by="boss")
    runtime.resume(thread)
    assert (refuses_and_then_takes_another(runtime, "boss", thread).status, desk.done) == ("completed", [900])


@pytest.mark.parametrize(
    "weaker",
    [
        ["pay"],
        Approval(role="manager"),
        Approval(quorum=2),
        Approval(role="clerk", quorum=2),
        Approval(when=lambda call: False, role="manager", quorum=2),
    ],
)
def test_a_sub_agent_cannot_run_the_tool_behind_a_weaker_gate(weaker):
    desk, gate = Desk(), Approval(["pay"], role="manager", quorum=2)
    with pytest.raises(GraphError, match=r"approve=Approval\(\['pay'\], \.\.\.\) with the same role and quorum"):
        Runtime(inside(desk, gate, weaker))
    Runtime(inside(desk, gate, Approval(role="manager", quorum=3)))


def test_a_quorum_that_is_not_reached_in_time_rejects_the_call():
    desk, runtime = waiting(Approval(role="manager", quorum=2, timeout=0.001))
    wait_until(lambda: runtime.resume("t").status == "completed")
    assert (results(runtime.get("t")), desk.done) == (
        ["!A reviewer rejected this call. Nobody approved it in time."],
        [],
    )


def test_when_role_and_quorum_may_be_async_and_take_the_state_and_the_context(way):
    async def when(call, ctx):
        return call.arguments["amount"] > ctx.deps

    async def role(call, state):
        return state["messages"][0].content

    graph = Desk([pay(5), pay(80), pay(900)]).loop(approve=Approval(when=when, role=role, quorum=two_if_large))
    run = way.runtime(graph).run("manager", deps=10)
    assert [(each.details["role"], each.details["quorum"]) for each in run.pauses] == [("manager", 1), ("manager", 2)]


def test_a_plain_when_may_hand_back_a_coroutine(way):
    async def is_large(amount):
        return amount > 10

    graph = Desk([pay(5), pay(80)]).loop(approve=Approval(when=lambda call: is_large(call.arguments["amount"])))
    assert asked(way.runtime(graph).run("Go")) == [("approval", 80)]


@pytest.mark.parametrize("options", [{"role": fail}, {"quorum": lambda call: None}, {"role": lambda call: ["a"]}])
def test_a_faulty_role_or_quorum_function_fails_the_run_and_no_call_runs(options):
    desk = Desk(pay(5))
    with pytest.raises((NodeError, GraphError)):
        Runtime(desk.loop(approve=Approval(**options))).run("Go")
    assert desk.done == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"quorum": 0}, "quorum .* 1 or more; got 0"),
        ({"quorum": True}, "got True"),
        ({"role": ["a", "b"]}, "role .* one name"),
        ({"role": ""}, "role .* one name"),
        ({"timeout": 0}, "more than 0"),
        ({"quorum": lambda: 2}, r"quorum must take one argument \(call\)"),
    ],
)
def test_a_wrong_option_is_named(options, words):
    with pytest.raises(GraphError, match=words):
        Approval(**options)
