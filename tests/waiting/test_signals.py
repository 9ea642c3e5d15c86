"""`WaitFor` and `Sleep`: a thread waits in the store, and goes on when its signal or its time has come."""

from datetime import UTC, datetime, timedelta

import pytest

from stepgraph import Archive, PauseError, Runtime, Sleep, StateError, UnknownThreadError, WaitFor
from tests.graphs.kit import wired

DAY = 86_400


def waiting(**options):
    return wired("START a wait z END", wait=lambda _: WaitFor("paid", into="n", **options))


def test_a_signal_is_stored_and_the_next_resume_takes_it(way):
    (pause,) = way.runtime(waiting()).run(thread="t").pauses
    assert (pause.kind, pause.value, pause.deadline) == ("signal", "paid", None)
    assert way.runtime(waiting()).resume("t").pauses == [pause]
    stored = way.runtime(waiting()).signal("t", "paid", 80)
    assert (stored.status, stored.path) == ("paused", ["a"])
    assert [(item.kind, item.name, item.value) for item in stored.inbox] == [("signal", "paid", 80)]
    run = way.runtime(waiting()).resume("t")
    assert (run.state, run.inbox, run.due) == ({"log": ["a", "z"], "n": 80}, [], None)
    assert [(each.answer, each.by) for step in run.history() for each in step.answers] == [(80, "signal")]


def test_a_signal_that_comes_while_an_earlier_node_runs_is_taken_without_a_pause(way):
    graph = waiting().replace_node("a", lambda _: way.runtime(graph).signal("t", "paid", 5) and None)
    assert way.runtime(graph).run(thread="t").state["n"] == 5


def test_early_signals_are_used_once_each_and_in_order(way):
    graph = wired("START a b c END", **{name: lambda _: WaitFor("note", into="log") for name in "abc"})
    runtime = way.runtime(graph)
    runtime.accept(thread="t")
    for name, value, request in [("note", "1", "r"), ("other", "x", None), ("note", "again", "r"), ("note", "2", None)]:
        runtime.signal("t", name, [value], request_id=request)
    run = way.runtime(graph).resume("t")
    assert (run.status, run.state["log"]) == ("paused", ["1", "2"])
    runtime.signal("t", "note", ["late again"], request_id="r")
    assert [item.name for item in way.runtime(graph).resume("t").inbox] == ["other"]
    assert runtime.get("t").state["log"] == ["1", "2"]


def test_a_wrong_value_fails_its_sender_if_the_thread_waits_and_is_set_aside_if_it_came_early(stored):
    runtime = stored.runtime(waiting())
    runtime.accept(thread="t")
    runtime.signal("t", "paid", "eighty")
    assert (runtime.resume("t").status, runtime.get("t").inbox) == ("paused", [])
    with pytest.raises(PauseError, match=r"signal 'paid' was refused.*int"):
        runtime.signal("t", "paid", "eighty")
    runtime.signal("t", "paid", 80)
    assert runtime.resume("t").state["n"] == 80


def test_a_signal_needs_a_thread_and_its_pause_takes_no_answer(stored):
    runtime = stored.runtime(waiting())
    with pytest.raises(UnknownThreadError):
        runtime.signal("nobody", "paid", 1)
    with pytest.raises(PauseError, match="Send it with signal"):
        runtime.answer(runtime.run(thread="t"), 80)


@pytest.mark.parametrize(("sent_after", "value"), [(DAY, 80), (4 * DAY, -1), (None, -1)])
def test_a_signal_counts_only_if_it_was_sent_before_the_deadline(stored, clock, sent_after, value):
    runtime = stored.runtime(waiting(timeout=timedelta(days=3), default=-1))
    run = runtime.run(thread="t")
    assert run.due == run.pauses[0].deadline == pytest.approx(run.pauses[0].created + 3 * DAY)
    if sent_after:
        clock(sent_after)
        runtime.signal("t", "paid", 80)
    clock(5 * DAY)
    assert runtime.run_due("t").state["n"] == value


def test_tasks_in_child_graphs_each_take_one_signal(way):
    child = wired("START wait END", wait=lambda _: WaitFor("note", into="log"))
    graph = wired("START child END", child=(child, {"each": lambda _: [{}, {}]}))
    assert [pause.where for pause in way.runtime(graph).run(thread="t").pauses] == [("child",)] * 2
    way.runtime(graph).signal("t", "note", ["1"])
    assert len(way.runtime(graph).resume("t").pauses) == 1
    way.runtime(graph).signal("t", "note", ["2"])
    assert way.runtime(graph).resume("t").state["log"] == ["1", "2"]


@pytest.mark.parametrize("until", [lambda: DAY, lambda: timedelta(days=1), lambda: datetime.now(UTC) + timedelta(1)])
def test_a_sleep_stays_paused_until_it_is_due(way, clock, until):
    naps = []
    graph = wired("START nap z END", nap=lambda _: naps.append(1) or Sleep(until()))
    (pause,) = way.runtime(graph).run(thread="t").pauses
    assert (pause.kind, pause.deadline) == ("timer", pytest.approx(pause.created + DAY, abs=60))
    assert way.runtime(graph).resume("t").pauses == [pause]
    clock(DAY + 100)
    assert (way.runtime(graph).resume("t").state["log"], naps) == (["z"], [1])


@pytest.mark.parametrize("until", [0, datetime(2001, 1, 1, tzinfo=UTC)])
def test_a_sleep_that_is_already_over_does_not_pause(until):
    assert Runtime(wired("START nap END", nap=lambda _: Sleep(until))).run().status == "completed"


@pytest.mark.parametrize(
    ("wait", "words"),
    [
        (Sleep(datetime(2099, 1, 1)), "no time zone"),
        (Sleep(-1), "of 0 or more; got -1"),
        (Sleep(float("inf")), "for ever"),
        (WaitFor("paid", into="nn"), "Did you mean 'n'"),
        (WaitFor("paid", into="n", timeout=1, default="none"), "wrong value to the field 'n'"),
        (WaitFor(""), "A signal is printable text"),
    ],
)
def test_a_wait_that_could_never_end_well_is_refused(wait, words):
    with pytest.raises(StateError, match=words):
        Runtime(wired("START a END", a=lambda _: wait)).run()


def test_a_waiting_signal_goes_with_its_thread_into_an_export_and_out_of_the_store(db, tmp_path):
    runtime = Runtime(waiting(), db)
    runtime.accept(thread="t")
    runtime.signal("t", "paid", 80)
    Archive(db).export_threads(tmp_path / "export")
    runtime.delete("t")
    assert runtime.run(thread="t").status == "paused"
    elsewhere = Runtime(waiting())
    elsewhere.import_threads(tmp_path / "export")
    assert elsewhere.resume("t").state["n"] == 80


def test_run_due_leaves_alone_what_is_for_a_person(stored):
    runtime = stored.runtime(wired("START a b END", b=lambda state: {"n": 1 // state["n"]}))
    runtime.run({"n": 0}, thread="stepping", steps=1)
    runtime.fork("stepping", to="fork")
    with pytest.raises(Exception, match="ZeroDivisionError"):
        runtime.run({"n": 0}, thread="failed")
    for before in runtime.threads():
        runtime.signal(before.thread, "unwanted")
        after = runtime.run_due(before.thread)
        assert (after.status, after.updated, after.path, after.due) == (before.status, before.updated, ["a"], None)
