"""`Approve(remember=True)`: what it opens, what it does not, and taking it back."""

import pytest

from stepgraph import Approval, Approve, Guard, PauseError, Runtime, ToolCall
from tests.gates.desk import Desk, asked, inside, over_500, pay, read, results, say

ALWAYS = Approve(remember=True)
HELP = ToolCall("helper", {"request": "Pay."})


def test_it_approves_that_tools_later_calls_in_the_thread_until_it_is_revoked(way):
    desk = Desk(pay(1), pay(2), read(), "Done.", pay(3), "Done.", pay(4), pay(5))
    graph = desk.loop(approve=["pay", "read"])
    way.runtime(graph).run("Go", thread="t")
    run = say(way.runtime(graph), {"decision": "approve", "remember": True}, "one", "manager")
    assert (asked(run), desk.done) == ([("approval", "read")], [1, 2])
    ((key, (grant,)),) = run.grants.items()
    assert (key, grant["by"], grant["roles"], grant["gate"]) == ("pay", "one", ["manager"], "approval")
    say(way.runtime(graph), Approve(), "one")
    assert way.runtime(graph).run("More", thread="t").status == "completed"
    assert asked(way.runtime(graph).run("Go", thread="other")) == [("approval", 4)]
    assert way.runtime(graph).revoke("t", "pay").grants == {}
    assert asked(way.runtime(graph).run("More", thread="t")) == [("approval", 5)]


def test_a_fork_does_not_inherit_it_even_for_a_call_that_it_has_let_through():
    desk = Desk(pay(1), pay(2))
    runtime = Runtime(desk.loop(approve=["pay"]))
    runtime.run("Go", thread="t")
    passed = [each.id for each in say(runtime, ALWAYS, "one").history() if each.nodes == ["approval"]][-1]
    assert runtime.fork("t", passed, to="copy").grants == {}
    assert (asked(runtime.resume("copy")), desk.done) == ([("approval", 2)], [1, 2])


def test_it_reaches_a_sub_agent_and_comes_back_from_one():
    desk = Desk(pay(2))
    runtime = Runtime(inside(desk, ["pay"], ["pay"], pay(1), HELP))
    runtime.run("Go", thread="t")
    assert (say(runtime, ALWAYS, "one").status, desk.done) == ("completed", [1, 2])

    desk = Desk(pay(1))
    runtime = Runtime(inside(desk, ["pay"], ["pay"], HELP, pay(2)))
    runtime.run("Go", thread="t")
    assert (say(runtime, ALWAYS, "one").status, desk.done) == ("completed", [1, 2])


@pytest.mark.parametrize(
    ("inner", "roles", "done"),
    [
        (Approval(role="manager"), [], [1]),
        (Approval(role="manager"), ["manager"], [1, 2]),
        (Approval(quorum=2), ["manager"], [1]),
        (Approval(remember=False), [], [1]),
    ],
)
def test_it_opens_only_a_gate_that_its_giver_could_pass_alone(inner, roles, done):
    desk = Desk(pay(2))
    runtime = Runtime(inside(desk, ["pay"], inner, pay(1), HELP))
    runtime.run("Go", thread="t")
    say(runtime, ALWAYS, "one", *roles)
    assert desk.done == done


def test_it_does_not_cover_a_later_call_that_takes_more_nor_a_turn_that_its_giver_starts():
    desk = Desk(pay(1), pay(2), "Done.", pay(3), pay(900))
    runtime = Runtime(desk.loop(approve=Approval(role="manager", quorum=lambda call: 2 if over_500(call) else 1)))
    runtime.run("Go", thread="t", by="clerk")
    assert say(runtime, ALWAYS, "one", "manager").status == "completed"
    assert asked(runtime.run("More", thread="t", by="one")) == [("approval", 3)]
    run = say(runtime, ALWAYS, "two", "manager")
    assert (asked(run), run.pauses[0].details["missing"]) == ([("approval", 900)], 2)
    assert [grant["by"] for grant in run.grants["pay"]] == ["one", "two"]


def test_it_passes_one_gate_and_no_guard():
    desk = Desk(pay(1), pay(900), pay(2))
    runtime = Runtime(desk.loop({"limit": Guard(over_500), "second": Approval()}, approve=["pay"]))
    runtime.run("Go", thread="t")
    assert asked(say(runtime, ALWAYS, "one")) == [("second", 1)]
    run = say(runtime, Approve(), "two")
    assert (asked(run), results(run)) == ([("second", 2)], ["paid 1", "!Over 500."])


def test_manual_mode_asks_about_every_call():
    desk = Desk(pay(1))
    runtime = Runtime(desk.loop(approve=["pay"], execute_tools=False))
    runtime.run("Go", thread="t")
    assert asked(say(runtime, ALWAYS, "one")) == [("manual", 1)]
    with pytest.raises(PauseError, match="asks about every call"):
        say(runtime, ALWAYS, "one")
