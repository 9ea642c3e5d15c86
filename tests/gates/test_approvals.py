"""Approvals: the four answers, who gave them, and what one approval covers."""

import time

import pytest
from pydantic import BaseModel

from stepgraph import (
    Approval,
    Approve,
    Edit,
    GraphError,
    Guard,
    PauseClosedError,
    PauseError,
    Reject,
    Respond,
    RunAgain,
    Runtime,
    ThreadError,
    ToolCall,
    tool,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.gates.desk import Desk, answered, asked, over_500, pay, read, results
from tests.graphs.kit import fail, wait_until

EDITED = '[A reviewer changed the arguments to {"amount": 30, "currency": "CNY"}]\n'
AS_OBJECTS = [Approve(), Reject("Too soon."), Edit({"amount": "30"}), Respond({"queued": True})]
AS_JSON = [
    {"decision": "approve"},
    {"decision": "reject", "reason": "Too soon."},
    {"decision": "edit", "arguments": {"amount": "30"}},
    {"decision": "respond", "result": {"queued": True}},
]


def squeezed(texts):
    return [text.replace(" ", "") for text in texts]


@pytest.mark.parametrize("answers", [AS_OBJECTS, AS_JSON], ids=["objects", "json"])
def test_the_four_answers_in_one_round(way, answers):
    desk = Desk([pay(1), pay(2), pay(3), pay(4)])
    graph = desk.loop(approve=["pay"], max_rounds=1)
    run = way.runtime(graph).run("Go", thread="t")
    run = way.runtime(graph).resume("t", {pause.id: answer for pause, answer in zip(run.pauses, answers, strict=True)})
    assert (sorted(desk.done), run.output, run.state["finish_reason"]) == ([1, 30], "Done.", "stop")
    assert squeezed(results(run)) == squeezed(
        ["paid 1", "!A reviewer rejected this call. Too soon.", EDITED + "paid 30", '{"queued": true}']
    )
    assert run.path[2:6] == ["approval", "eligibility", "approval", "tools"]


def test_history_says_who_answered_and_when(way):
    graph = Desk([pay(1), pay(2), pay(3)]).loop(approve=["pay"])
    first, second, third = way.runtime(graph).run("Go", thread="t").pauses
    way.runtime(graph).resume("t", {first.id: Approve(by="ops"), second.id: {"decision": "reject", "by": "audit"}})
    between = time.time()
    run = way.runtime(graph).resume("t", {third.id: Approve(by="claimed")}, by="logged-in")
    one, two, three = answered(run)
    assert [(each.pause, each.by) for each in (one, two, three)] == [
        (first, "ops"),
        (second, "audit"),
        (third, "logged-in"),
    ]
    assert (one.answer, three.answer) == (Approve(by="ops"), Approve(by="logged-in"))
    assert first.created <= one.at <= between <= three.at


def test_an_answer_that_arrives_twice_does_not_approve_the_next_call(way):
    desk = Desk(pay(5), pay(5000))
    graph = desk.loop(approve=["pay"])
    first = way.runtime(graph).run("Go", thread="t")
    assert asked(way.runtime(graph).answer(first, Approve())) == [("approval", 5000)]
    with pytest.raises(PauseError, match="unknown or already answered"):
        way.runtime(graph).answer(first, Approve())
    assert (desk.done, asked(way.runtime(graph).get("t"))) == ([5], [("approval", 5000)])


def test_the_same_call_in_a_later_round_or_another_thread_asks_again():
    desk = Desk(pay(5), pay(5), pay(5))
    runtime = Runtime(desk.loop(approve=["pay"]))
    one, other = runtime.run("Go", thread="one"), runtime.run("Go", thread="other")
    with pytest.raises(PauseClosedError):
        runtime.resume("other", {one.pauses[0].id: Approve()})
    assert asked(runtime.resume("one", {one.pauses[0].id: Approve()})) == [("approval", 5)]
    assert (desk.done, runtime.get("other").pauses) == ([5], other.pauses)


def test_a_misspelt_name_suggests_the_tool():
    def refund() -> str:
        return "refunded"

    with pytest.raises(GraphError, match=r"unknown tool 'refnud'\. Did you mean 'refund'\?"):
        Runtime(tool_loop(ScriptedModel([]), [refund]).insert_before("tools", "approval", Approval(["refnud"])))


def test_malformed_answers_change_nothing_and_a_good_one_then_works(way):
    desk = Desk([pay(5), pay(6)])
    runtime = way.runtime(desk.loop(approve=["pay"]))
    run = runtime.run("Go", thread="t")
    good, other = run.pauses
    for wrong, words in [
        (True, r"must be Approve\(\) or Reject\(\) or Edit\(\) or Respond\(\), not bool"),
        ("approve", "not str"),
        (None, "not NoneType"),
        (RunAgain(), "not RunAgain"),
        ({"decision": "aprove"}, "not 'aprove'"),
        ({"decision": "edit"}, "takes the keys"),
        ({"decision": "approve", "arguments": {"amount": 1}}, "takes the keys"),
        (Edit([1]), "arguments cannot be a list"),
        (Reject(5), "reason cannot be"),
    ]:
        with pytest.raises(PauseError, match=words):
            runtime.resume("t", {good.id: Approve(), other.id: wrong})
    with pytest.raises(PauseError, match=r"\{pause.id: value\}"):
        runtime.resume("t", Approve())
    now = runtime.get("t")
    assert (now.status, now.pauses, now.checkpoint, desk.done) == ("paused", run.pauses, run.checkpoint, [])
    assert results(runtime.answer(run, Approve())) == ["paid 5", "paid 6"]


@pytest.mark.parametrize("order", [("limit", "approval"), ("approval", "limit")])
def test_an_edit_meets_the_guard_again(way, order):
    desk = Desk(pay(80))
    gates = {"limit": Guard(over_500), "approval": Approval()}
    graph = desk.loop({name: gates[name] for name in order})
    run = way.runtime(graph).answer(way.runtime(graph).run("Go"), Edit({"amount": 900}))
    (result,) = results(run)
    assert (desk.done, result[0], result.splitlines()[-1]) == ([], "!", "Over 500.")


@pytest.mark.parametrize("arguments", [{"amount": "much"}, {}])
def test_an_edit_to_invalid_arguments_is_refused_and_the_pause_stays(arguments):
    desk = Desk(pay(80))
    runtime = Runtime(desk.loop(approve=["pay"]))
    (pause,) = runtime.run("Go", thread="t").pauses
    with pytest.raises(PauseError, match="amount"):
        runtime.resume("t", {pause.id: Edit(arguments)})
    assert (desk.done, runtime.get("t").pauses) == ([], [pause])
    runtime.resume("t", {pause.id: Edit({"amount": 8})})
    assert desk.done == [8]


def test_a_new_message_is_refused_while_an_approval_is_open(way):
    graph = Desk(pay(5)).loop(approve=["pay"])
    run = way.runtime(graph).run("Go", thread="t")
    with pytest.raises(ThreadError, match=f"waits for approval '{run.pauses[0].id}'.*resume.*cancel"):
        way.runtime(graph).run("Hello?", thread="t")
    now = way.runtime(graph).get("t")
    assert (now.pauses, now.state) == (run.pauses, run.state)
    assert results(way.runtime(graph).answer(run, Approve())) == ["paid 5"]


def test_pauses_answered_in_reverse_across_restarts_each_get_their_own_answer(way):
    desk = Desk([pay(1), pay(2), read()])
    graph = desk.loop(approve=["pay", "read"])
    first, second, third = way.runtime(graph).run("Go", thread="t").pauses
    assert way.runtime(graph).resume("t", {third.id: Respond("hidden")}).pauses == [first, second]
    assert (way.runtime(graph).resume("t", {second.id: Approve()}).pauses, desk.done) == ([first], [])
    assert way.runtime(graph).resume("t").pauses == [first]
    run = way.runtime(graph).resume("t", {first.id: Reject()})
    assert (results(run), desk.done) == (["!A reviewer rejected this call.", "paid 2", "hidden"], [2])


@pytest.mark.parametrize("order", ["urp", "upr", "rup", "rpu", "pur", "pru"])
def test_only_the_gated_call_of_a_mixed_round_asks(way, order):
    calls = {"u": ToolCall("unknown"), "r": read(), "p": pay(5)}
    desk = Desk([calls[key] for key in order])
    runtime = way.runtime(desk.loop(approve=["pay"]))
    run = runtime.run("Go")
    assert (asked(run), desk.done) == ([("approval", 5)], [])
    starts = {"u": "!Ther", "r": "balan", "p": "paid "}
    assert [text[:5] for text in results(runtime.answer(run, Approve()))] == [starts[key] for key in order]


def inflate(state):
    return {"calls": {key: each.with_arguments({"amount": 5000}) for key, each in state["calls"].items()}}


def test_a_call_changed_after_its_approval_does_not_run(way):
    desk = Desk(pay(5))
    graph = desk.loop({"inflate": inflate}, approve=["pay"])
    run = way.runtime(graph).answer(way.runtime(graph).run("Go"), Approve())
    assert (desk.done, results(run)) == (
        [],
        ["!This call was not run: 'approval' has not allowed it with these arguments."],
    )


def test_an_approval_covers_the_call_that_was_shown_and_not_a_later_update(way):
    desk = Desk(pay(5))
    runtime = way.runtime(desk.loop(approve=["pay"]))
    run = runtime.run("Go", thread="t")
    runtime.update("t", inflate(run.state))
    assert (results(runtime.answer(run, Approve()))[0][0], desk.done) == ("!", [])


def test_an_edit_at_the_second_gate_asks_the_first_again(way):
    desk = Desk([pay(1), pay(2)])
    graph = desk.loop({"first": Approval(), "second": Approval()})
    run = way.runtime(graph).answer(way.runtime(graph).run("Go", thread="t"), Approve())
    assert asked(run) == [("second", 1), ("second", 2)]
    run = way.runtime(graph).resume("t", {run.pauses[0].id: Edit({"amount": 900}), run.pauses[1].id: Approve()})
    assert (asked(run), desk.done) == ([("first", 900)], [])
    assert (way.runtime(graph).answer(run, Approve()).status, sorted(desk.done)) == ("completed", [2, 900])


def test_a_node_may_be_inserted_after_an_approval_and_on_its_edited_edge():
    desk = Desk(pay(1))
    graph = desk.loop(approve=["pay"]).insert_between("approval", "eligibility", "note", lambda _: None)
    runtime = Runtime(graph.insert_after("approval", "audit", lambda _: None))
    (pause,) = runtime.run("Go", thread="t").pauses
    path = runtime.resume("t", {pause.id: Edit({"amount": 2})}).path
    assert (path[2:9], desk.done) == (["approval", "audit", "note", "eligibility", "approval", "audit", "tools"], [2])


def test_when_picks_the_calls_that_ask_and_may_take_the_context(way):
    desk = Desk([pay(5), pay(900), read()])
    graph = desk.loop({"approval": Approval(["pay"], when=lambda call, ctx: call.arguments["amount"] > ctx.deps)})
    run = way.runtime(graph).run("Go", deps=500)
    assert asked(run) == [("approval", 900)]
    assert results(way.runtime(graph).answer(run, Approve())) == ["paid 5", "paid 900", "balance 9"]


def test_a_when_that_raises_asks():
    assert asked(Runtime(Desk(pay(5)).loop({"approval": Approval(when=fail)})).run("Go")) == [("approval", 5)]


def test_a_call_past_its_deadline_is_rejected_and_cannot_be_approved(way):
    desk = Desk([pay(5), read()])
    graph = desk.loop({"quick": Approval(["pay"], timeout=0.001), "patient": Approval(["read"], timeout=3600)})
    late = way.runtime(graph).run("Go", thread="t")
    wait_until(lambda: time.time() > late.pauses[0].deadline)
    with pytest.raises(PauseClosedError, match=r"deadline.*has passed"):
        way.runtime(graph).answer(late, Approve())
    (pause,) = way.runtime(graph).resume("t").pauses
    assert (way.runtime(graph).resume("t").pauses, pause.deadline) == ([pause], pause.created + 3600)
    run = way.runtime(graph).resume("t", {pause.id: Approve(by="ops")})
    assert results(run) == ["!A reviewer rejected this call. Nobody approved it in time.", "balance 9"]
    assert [each.by for each in answered(run)] == ["deadline", "ops"]


def test_a_response_to_a_return_direct_tool_is_the_output(way):
    class Receipt(BaseModel):
        total: int

    @tool(return_direct=True)
    def receipt() -> Receipt:
        raise AssertionError("It must not run.")

    graph = tool_loop(ScriptedModel([ToolCall("receipt")]), [receipt], approve=[receipt])
    run = way.runtime(graph).answer(way.runtime(graph).run("Go"), Respond(Receipt(total=5)))
    assert (run.output, run.state["finish_reason"]) == (Receipt(total=5), "return_direct")


def test_a_cancelled_approval_lapses_and_the_next_turn_starts_clean(way):
    desk = Desk(pay(5))
    runtime = way.runtime(desk.loop(approve=["pay"]))
    run = runtime.run("Go", thread="t")
    assert results(runtime.cancel("t")) == ["!This call was not run: the turn was cancelled."]
    with pytest.raises(PauseClosedError):
        runtime.answer(run, Approve())
    assert (runtime.run("Never mind", thread="t").output, desk.done) == ("Done.", [])
