"""The audit: what it says of each gated call, and its two file formats."""

import csv
import io
import json

import pytest

from stepgraph import (
    Approval,
    Approve,
    Archive,
    Edit,
    GiveUp,
    Guard,
    OutcomeUnknownError,
    Reject,
    Respond,
    RunAgain,
    Runtime,
    ToolCall,
    UnknownThreadError,
    audit,
    tool,
    tool_loop,
    write_audit,
)
from stepgraph.testing import ScriptedModel
from tests.gates.desk import Desk, inside, over_500, pay, read, say


def amount(arguments):
    return arguments and arguments["amount"]


def endings(source, thread=None):
    return [(amount(call.requested), call.outcome, amount(call.ran_with)) for call in audit(source, thread)]


def answers(call):
    return [(each.by, each.answer["decision"]) for review in call.reviews for each in review.answers]


def test_it_tells_a_calls_whole_story_without_the_graph(tmp_path):
    desk = Desk([pay(900), read()])
    with Runtime(desk.loop(approve=Approval(["pay"], role="manager", quorum=2)), tmp_path / "runs.db") as runtime:
        runtime.run("Go", thread="t", by="clerk")
        say(runtime, Approve(), "one", "manager")
        (waiting,) = audit(runtime)
        assert (waiting.outcome, waiting.ran_with, answers(waiting)) == ("unfinished", None, [("one", "approve")])
        say(runtime, Edit({"amount": 800}), "two", "manager")
        say(runtime, {"decision": "approve"}, "one", "manager")
    with Archive(tmp_path / "runs.db") as archive:
        (call,) = audit(archive, "t")
    assert (call.thread, call.started_by, call.tool, call.outcome) == ("t", "clerk", "pay", "ok")
    assert (call.requested, call.ran_with) == ({"amount": 900, "currency": "CNY"}, {"amount": 800, "currency": "CNY"})
    assert [(amount(each.shown), each.role, each.quorum) for each in call.reviews] == [
        (900, "manager", 2),
        (800, "manager", 2),
    ]
    given = [each for review in call.reviews for each in review.answers]
    assert [(each.by, each.roles, each.answer) for each in given] == [
        ("one", ("manager",), {"decision": "approve"}),
        ("two", ("manager",), {"decision": "edit", "arguments": {"amount": 800}}),
        ("one", ("manager",), {"decision": "approve"}),
    ]
    times = [call.at, *(each.at for each in given), call.ended_at]
    assert times == sorted(times)
    assert [(each.gate, each.decision, each.by) for each in call.rulings] == [("approval", "allow", ("two", "one"))]
    assert call.result.endswith("paid 800")


def test_each_way_in_which_a_call_ends():
    desk = Desk(pay(900), ToolCall("nothing"), pay(1), pay(2), pay(3), pay(4))
    runtime = Runtime(desk.loop({"limit": Guard(over_500), "approval": Approval()}))
    runtime.run("Go", thread="t")
    for answer in (Reject("No.", note="fraud"), Respond("cash"), Approve(remember=True)):
        say(runtime, answer, "one")
    assert endings(runtime) == [
        (900, "refused", None),
        (1, "refused", None),
        (2, "responded", None),
        (3, "ok", 3),
        (4, "ok", 4),
    ]
    guarded, rejected, responded, _, remembered = audit(runtime)
    assert (guarded.reviews, guarded.rulings[0].gate, guarded.result) == ([], "limit", "Over 500.")
    assert rejected.reviews[0].answers[0].answer == {"decision": "reject", "reason": "No.", "note": "fraud"}
    assert responded.result == "cash"
    assert (remembered.reviews, remembered.rulings[-1].by, remembered.rulings[-1].remembered) == ([], ("one",), True)


def gated(function, *replies):
    runtime = Runtime(tool_loop(ScriptedModel([*replies, "Done."]), [function], approve=["pay"]))
    runtime.run("Go", thread="t")
    return runtime


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [(lambda runtime: say(runtime, GiveUp(), "two"), "unknown"), (lambda runtime: runtime.cancel("t"), "unknown")],
)
def test_a_call_in_doubt_has_run_with_an_unknown_outcome(ending, outcome):
    def pay(amount: int) -> str:
        raise OutcomeUnknownError("The line dropped.")

    runtime = gated(pay, ToolCall("pay", {"amount": 5}))
    say(runtime, Approve(), "one")
    assert endings(runtime) == [(5, "unfinished", 5)]
    ending(runtime)
    assert endings(runtime) == [(5, outcome, 5)]
    assert [review.kind for review in next(audit(runtime)).reviews] == ["approval", "in_doubt"]


def test_a_failure_and_an_undo():
    @tool(name="pay", undo=lambda amount: None)
    def paying(amount: int) -> float:
        return 1 / amount

    runtime = gated(paying, pay(0), pay(5))
    say(runtime, Approve(remember=True), "one")
    runtime.undo("t")
    assert endings(runtime) == [(0, "error", 0), (5, "ok", 5)]
    assert [call.undone_at is not None for call in audit(runtime)] == [False, True]


def test_calls_in_a_sub_agent_are_listed_also_when_the_turn_is_cancelled_there():
    runtime = Runtime(inside(Desk(pay(1), pay(2)), [], Approval(quorum=2), ToolCall("helper", {"request": "Pay."})))
    runtime.run("Go", thread="t")
    for by in ("one", "two", "one"):
        say(runtime, Approve(), by)
    assert endings(runtime) == [(1, "ok", 1), (2, "unfinished", None)]
    runtime.cancel("t")
    assert endings(runtime) == [(1, "ok", 1), (2, "cancelled", None)]
    assert [(call.where, len(answers(call))) for call in audit(runtime)] == [(("helper",), 2), (("helper",), 1)]


@pytest.mark.parametrize(("answer", "last"), [(RunAgain(), (2, "ok", 2)), (Respond("paid"), (2, "responded", None))])
def test_a_fork_does_not_list_its_sources_calls_as_its_own(answer, last):
    runtime = Runtime(Desk(pay(1), pay(2), "Done.").loop(approve=["pay"]))
    runtime.run("Go", thread="t")
    at = say(runtime, Approve(), "one").checkpoint
    say(runtime, Approve(), "one")
    runtime.resume(runtime.fork("t", at, to="copy").thread)
    say(runtime, Approve(), "one", thread="copy")
    say(runtime, answer, "one", thread="copy")
    assert endings(runtime) == [(1, "ok", 1), (2, "ok", 2), last]


def test_an_id_that_a_model_uses_again_is_another_call():
    calls = [ToolCall("pay", {"amount": 5}, id="same") for _ in range(3)]
    runtime = Runtime(Desk(calls[0], calls[1], "Done.", calls[2]).loop(approve=["pay"]))
    runtime.run("Go", thread="t", by="first")
    say(runtime, Approve(), "one")
    say(runtime, Reject(), "one")
    runtime.run("Again", thread="t", by="second")
    runtime.cancel("t")
    assert [(call.started_by, call.outcome, call.result[:10]) for call in audit(runtime)] == [
        ("first", "ok", "paid 5"),
        ("first", "refused", "A reviewer"),
        ("second", "cancelled", "This call "),
    ]


def test_it_picks_threads_by_name_and_metadata():
    runtime = Runtime(Desk(pay(1), pay(2)).loop(approve=["pay"]))
    for thread in ("a", "b"):
        runtime.run("Go", thread=thread, metadata={"user": thread})
    assert [call.thread for call in audit(runtime, metadata={"user": "b"})] == ["b"]
    assert list(audit(runtime, "a", metadata={"user": "b"})) == []
    with pytest.raises(UnknownThreadError):
        audit(runtime, "c")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\n=1", "\t=1", "\r=1", "\uff1d1", '",=1'])
def test_no_cell_of_the_csv_is_a_formula_and_the_json_is_exact(text):
    runtime = Runtime(Desk(ToolCall("pay", {"amount": 1, "currency": text})).loop(approve=["pay"]))
    runtime.run("Go", thread="=thread", by="=clerk")
    say(runtime, Respond(text), "=one", thread="=thread")
    table, lines = io.StringIO(newline=""), io.StringIO()
    write_audit(audit(runtime), table, "csv")
    write_audit(audit(runtime), lines)
    (row,) = csv.DictReader(io.StringIO(table.getvalue(), newline=""))
    assert [cell for cell in row.values() if cell.lstrip().startswith(tuple("=+-@\uff1d"))] == []
    assert (row["thread"], json.loads(row["requested"])["currency"]) == ("'=thread", text)
    assert row["answered"].endswith('+00:00 respond by "=one" at approval')
    assert json.loads(lines.getvalue())["result"] == text
