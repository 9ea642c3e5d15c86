"""Input for a busy thread waits in its inbox, and is used exactly once."""

import contextlib

import pytest

from stepgraph import Ask, NodeError, Runtime, StateError, ThreadError
from tests.graphs.kit import fail, wired


def asking():
    return wired("START ask END", ask=lambda _: Ask("?", into="answer"))


def drained(runtime, thread="t"):
    while (run := runtime.get(thread)).status != "completed":
        runtime.answer(run, "yes")
    return run


def test_queued_input_becomes_the_next_turns_in_order(way):
    paused = way.runtime(asking()).run({"log": ["1"]}, thread="t")
    for text in "23":
        run = way.runtime(asking()).accept({"log": [text]}, thread="t", if_busy="queue", metadata={text: True})
    assert (run.pauses, [item.value for item in run.inbox]) == (paused.pauses, [{"log": ["2"]}, {"log": ["3"]}])
    first = way.runtime(asking()).answer(paused, "yes")
    assert (first.status, first.state["log"], first.turn) == ("completed", ["1"], 0)
    now = way.runtime(asking()).get("t")
    assert (now.status, now.state["log"], len(now.inbox)) == ("stalled", ["1", "2"], 1)
    last = drained(way.runtime(asking()))
    assert (last.state["log"], last.inbox, last.metadata) == ([*"123"], [], {"2": True, "3": True})


@pytest.mark.parametrize("if_busy", ["queue", "steer"])
def test_input_for_a_free_thread_is_a_turn_at_once(stored, if_busy):
    runtime = stored.runtime(wired("START a END"))
    for count in (1, 2):
        run = runtime.accept({"n": count}, thread="t", if_busy=if_busy)
        assert (run.status, run.inbox, runtime.resume("t").state["n"]) == ("stalled", [], count)


def test_a_repeated_request_adds_nothing_while_it_waits_or_after(stored):
    runtime = stored.runtime(asking())
    runtime.run(thread="t")
    for _ in range(2):
        runtime.accept({"log": ["x"]}, thread="t", if_busy="queue", request_id="r")
    assert runtime.run({"log": ["x"]}, thread="t", request_id="r").status == "paused"
    drained(runtime)
    assert runtime.accept({"log": ["x"]}, thread="t", if_busy="queue", request_id="r").state["log"] == ["x"]
    assert (runtime.get("t").status, runtime.get("t").inbox) == ("completed", [])


def test_wrong_input_fails_its_sender(stored):
    runtime = stored.runtime(asking())
    runtime.run(thread="t")
    with pytest.raises(StateError, match="Did you mean 'log'"):
        runtime.accept({"lgo": []}, thread="t", if_busy="queue")
    with pytest.raises(ThreadError, match="use accept"):
        runtime.run(thread="t", if_busy="queue")
    assert runtime.get("t").inbox == []


def steerable(before=lambda: None, after=lambda: None):
    def listen(_, ctx):
        taken = ctx.take_input()
        after()
        return {"log": [f"heard {text}" for update in taken for text in update["log"]]}

    return wired("START first listen END", first=lambda _: before() and None, listen=listen)


def test_steering_joins_the_turn_if_it_comes_in_time_and_is_else_the_next(way):
    def send(text):
        return lambda: way.runtime(graph).accept({"log": [text]}, thread="t", if_busy="steer", request_id=text)

    graph = steerable(before=send("early"), after=send("late"))
    assert way.runtime(graph).run(thread="t").state["log"] == ["heard early"]
    assert way.runtime(graph).resume("t").state["log"] == ["heard early", "late"]
    assert way.runtime(graph).get("t").status == "completed"


def test_steering_that_a_failed_task_took_is_there_for_the_next_try(way):
    runtime = way.runtime(steerable(after=lambda: fail(None)))
    runtime.accept(thread="t")
    runtime.accept({"log": ["x"]}, thread="t", if_busy="steer")
    with pytest.raises(NodeError):
        runtime.resume("t")
    run = way.runtime(steerable()).resume("t")
    assert (run.state["log"], run.inbox) == (["heard x"], [])


def test_delayed_input_waits_with_its_thread_and_is_not_pruned(stored, clock):
    runtime = stored.runtime(wired("START a END"))
    runtime.run(thread="old")
    for thread in ("old", "new"):
        run = runtime.accept({"n": 1}, thread=thread, if_busy="queue", delay=100)
        assert run.due == run.inbox[0].not_before
        assert "n" not in runtime.run_due(thread).state
    assert runtime.prune(keep=0) == []
    clock(101)
    assert [runtime.run_due(thread).state["n"] for thread in ("old", "new")] == [1, 1]


@pytest.mark.parametrize(("drop_queued", "status", "log"), [(False, "stalled", ["x"]), (True, "cancelled", [])])
def test_a_cancel_keeps_queued_input_unless_told_to_drop_it(stored, drop_queued, status, log):
    runtime = stored.runtime(asking())
    runtime.run(thread="t")
    runtime.accept({"log": ["x"]}, thread="t", if_busy="queue")
    assert runtime.cancel("t", drop_queued=drop_queued).status == "cancelled"
    assert (runtime.get("t").status, runtime.get("t").state["log"], runtime.get("t").inbox) == (status, log, [])


@pytest.mark.parametrize("status", ["paused", "failed", "stalled"])
def test_if_busy_cancel_ends_any_unfinished_turn(way, status):
    nodes = {"paused": lambda _: Ask("?", into="answer"), "failed": fail, "stalled": fail}
    runtime = way.runtime(wired("START a END", a=nodes[status]))
    with contextlib.suppress(NodeError):
        (runtime.accept if status == "stalled" else runtime.run)({"log": ["1"]}, thread="t")
    assert runtime.get("t").status == status
    run = way.runtime(wired("START a END")).run({"log": ["2"]}, thread="t", if_busy="cancel")
    assert (run.status, run.state["log"]) == ("completed", ["1", "2", "a"])


def test_input_that_comes_between_the_last_look_and_the_release_is_not_left_behind(db):
    runtime, other = Runtime(wired("START a END"), db), Runtime(wired("START a END"), db)
    commit, sent = runtime.store.commit, []

    def commit_after_a_post(commits):
        if commits[0].release and not sent:
            sent.append(other.accept({"log": ["late"]}, thread="t", if_busy="steer"))
        return commit(commits)

    runtime.store.commit = commit_after_a_post
    runtime = Runtime(runtime.graph, runtime.store)
    assert runtime.run(thread="t").state["log"] == ["a"]
    assert (sent[0].status, other.get("t").status, other.get("t").state["log"]) == ("running", "stalled", ["a", "late"])
