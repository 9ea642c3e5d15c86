"""Submitting, answering, cancelling, waiting and following, with a real worker of each engine."""

import asyncio
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from stepgraph import Approve, Finished, NodeFinished, Paused, PauseError, StateError, UnknownThreadError
from stepgraph.background import wait_for
from stepgraph.errors import PauseClosedError
from stepgraph.stores.base import Claim, Commit
from stepgraph.workers import Client, WorkerError
from tests.support.servers import until
from tests.workers.fleet import ON_TEMPORAL, PATIENCE


def asked(run):
    return [message.content for message in run.state["messages"] if message.role == "user"]


def test_a_worker_runs_what_is_submitted(fleet):
    run = fleet.wait(fleet.client.submit("a b", metadata={"user": "ann"}))
    assert (run.status, run.output, run.metadata) == ("completed", "Did a b.", {"user": "ann"})
    assert fleet.did(run.thread) == ["a", "b"]


def test_a_paused_thread_has_no_workflow_and_its_answer_is_used_once(fleet):
    thread = fleet.client.submit("pay a")
    (pause,) = fleet.wait(thread).pauses
    if fleet.temporal:
        assert fleet.ended(thread).events[-1].HasField("workflow_execution_completed_event_attributes")
    with pytest.raises(PauseError, match="refused"):
        fleet.client.answer(thread, {pause.id: "perhaps"})
    assert fleet.wait(thread).pauses == [pause]
    fleet.client.answer(thread, {pause.id: Approve()}, by="ann")
    with pytest.raises(PauseClosedError):
        fleet.client.answer(thread, {pause.id: Approve()})
    assert (fleet.wait(thread).output, fleet.did(thread)) == ("Did pay a.", ["pay", "a"])


def test_two_people_answer_one_pause_each_at_once(fleet):
    thread = fleet.client.submit("both")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda pause: fleet.client.answer(thread, {pause.id: Approve()}), fleet.wait(thread).pauses))
    assert (fleet.wait(thread).status, sorted(fleet.did(thread))) == ("completed", ["left", "right"])


def test_submissions_run_in_order_and_wait_behind_a_pause(fleet):
    thread, later = fleet.held("hold"), ["a", "pay", "b", "c", "d"]
    for text in later:
        fleet.client.submit(text, thread=thread)
    fleet.let_go(thread)
    (pause,) = fleet.wait(thread).pauses
    assert fleet.did(thread) == ["hold", "a"]
    fleet.client.answer(thread, {pause.id: Approve()})
    assert asked(fleet.wait(thread)) == fleet.did(thread) == ["hold", *later]


def test_submissions_from_many_callers_each_run_once_in_their_caller_s_order(fleet):
    thread = uuid.uuid4().hex

    def submit(caller):
        for number in range(5):
            fleet.client.submit(f"{caller}{number}", thread=thread)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(submit, "xyz"))
    fleet.wait(thread)
    assert sorted(fleet.did(thread), key=lambda word: word[0]) == [f"{c}{n}" for c in "xyz" for n in range(5)]


def test_a_repeated_request_adds_no_turn(fleet):
    thread = fleet.held("hold")
    for _ in range(2):
        fleet.client.submit("a", thread=thread, request_id="one")
    fleet.let_go(thread)
    fleet.wait(thread)
    fleet.client.submit("a", thread=thread, request_id="one")
    assert asked(fleet.wait(thread)) == ["hold", "a"]
    assert fleet.client.submit("b", request_id=thread) == fleet.client.submit("b", request_id=thread)


def test_a_deadline_fires_by_itself(fleet):
    thread = fleet.client.submit("hurry a")
    until(lambda: fleet.runtime.get(thread).status == "completed")
    refusal, _ = (message for message in fleet.runtime.get(thread).state["messages"] if message.role == "tool")
    assert (refusal.is_error, fleet.did(thread)) == (True, ["a"])


def test_waking_keeps_the_deadline_of_a_thread_that_ran_elsewhere(fleet):
    thread = fleet.runtime.run("hurry").thread
    asyncio.run(fleet.client.awake(thread))
    until(lambda: fleet.runtime.get(thread).status == "completed")
    assert fleet.did(thread) == []


def test_a_delayed_run_starts_no_sooner_and_keeps_its_place(fleet):
    due = time.time() + 0.5
    thread = fleet.client.submit("a", delay=timedelta(seconds=0.5))
    fleet.client.submit("b", thread=thread)
    run = fleet.wait(thread)
    assert next(run.history()).at >= due
    assert asked(run) == ["a", "b"]


def test_a_delayed_run_can_be_cancelled_before_it_starts(fleet):
    thread = fleet.client.submit("a", delay=3600)
    with pytest.raises(TimeoutError, match="still under way"):
        fleet.client.wait(thread, 0.05)
    assert fleet.client.cancel(thread).status == fleet.wait(thread).status == "cancelled"
    fleet.client.submit("b", thread=thread)
    assert (fleet.wait(thread).status, fleet.did(thread)) == ("completed", ["b"])


@pytest.mark.parametrize("through", ["client", "temporal"])
def test_cancelling_ends_the_turn_and_drops_what_waits(fleet, through):
    if through == "temporal" and not fleet.temporal:
        pytest.skip("Only Temporal has workflows.")
    thread = fleet.held("hold a")
    fleet.client.submit("b", thread=thread)
    if through == "client":
        assert fleet.client.cancel(thread).status == "cancelled"
    else:
        wait_for(fleet.workflow(thread).cancel())
    assert fleet.wait(thread).status == "cancelled"
    fleet.let_go(thread)
    fleet.left_alone(thread)
    fleet.client.submit("c", thread=thread)
    assert (fleet.wait(thread).status, fleet.did(thread)) == ("completed", ["hold", "c"])


def test_a_node_s_failure_is_not_retried_until_someone_asks(fleet):
    word = f"break-{uuid.uuid4().hex}"
    run = fleet.wait(thread := fleet.client.submit(f"a {word}"))
    fleet.left_alone(thread)
    assert (run.status, fleet.did(word)) == ("failed", ["raise"])
    assert "The secret model broke." in run.error
    fleet.let_go(word)
    fleet.client.answer(thread)
    assert (fleet.wait(thread).status, fleet.did(thread)) == ("completed", ["a", word])


def test_going_on_after_a_failure_is_not_lost_to_a_caller_that_has_the_thread_for_a_moment(fleet, monkeypatch):
    word = f"break-{uuid.uuid4().hex}"
    fleet.left_alone(thread := fleet.client.submit(word))
    fleet.let_go(word)
    store, answer = fleet.runtime.store, fleet.runtime.answer
    (lease,) = store.claim([Claim(thread)])

    def answer_then_release(*arguments, **options):
        monkeypatch.undo()
        try:
            return answer(*arguments, **options)
        finally:
            store.commit([Commit(lease, release=True)])

    monkeypatch.setattr(fleet.runtime, "answer", answer_then_release)
    fleet.client.answer(thread)
    assert fleet.wait(thread).status == "completed"


def test_events_follow_a_run_as_it_goes_and_can_be_taken_up_later(fleet):
    thread, seen = fleet.client.submit("hold pay"), []
    for event in fleet.client.events(thread):
        seen.append(event)
        fleet.let_go(thread)
    *steps, paused, finished = seen
    assert [type(event) for event in seen] == [NodeFinished] * len(steps) + [Paused, Finished]
    assert [step.node for step in steps] == finished.run.path
    fleet.client.answer(thread, {paused.pauses[0].id: Approve()})
    *rest, finished = fleet.client.events(thread, after=steps[-1].checkpoint)
    assert [step.node for step in steps + rest] == finished.run.path
    assert finished.run.status == "completed"


def test_a_signal_is_taken_once_whether_it_comes_early_or_late(fleet):
    thread = fleet.held("hold hook hook nap a")
    for _ in range(2):
        fleet.client.signal(thread, "hook", "early", request_id="one")
    fleet.let_go(thread)
    assert [pause.kind for pause in fleet.wait(thread).pauses] == ["signal"]
    asyncio.run(fleet.client.asignal(thread, "hook", "late"))
    until(lambda: fleet.runtime.info(thread).status == "completed")
    results = [message.content for message in fleet.wait(thread).state["messages"] if message.role == "tool"]
    assert (results[1:3], fleet.did(thread)) == (["early", "late"], ["hold", "a"])


def test_a_signal_hands_over_a_thread_that_ran_elsewhere(fleet):
    thread = fleet.runtime.run("hook").thread
    fleet.client.signal(thread, "hook")
    assert fleet.wait(thread).status == "completed"


def test_a_worker_undoes_a_turn(fleet):
    fleet.wait(thread := fleet.client.submit("book pay"))
    fleet.client.undo(thread)
    assert (fleet.wait(thread).status, fleet.did(thread)) == ("cancelled", ["book", "release"])


def test_steering_joins_the_turn_that_a_worker_is_running(fleet):
    thread = fleet.held("hold a")
    fleet.client.submit("b", thread=thread, if_busy="steer")
    fleet.let_go(thread)
    run = fleet.wait(thread)
    assert (asked(run), fleet.did(thread), run.turn) == (["hold a", "b"], ["hold", "b"], 0)


def test_a_schedule_starts_threads_until_it_is_removed(fleet):
    fleet.client.schedule("often", "* * * * * *", "a", metadata={"user": "ann"})
    thread = until(lambda: fleet.client.schedules()[0].last_thread)
    fleet.client.unschedule("often")
    run = fleet.wait(thread)
    assert (run.output, run.metadata, fleet.client.schedules()) == ("Did a.", {"user": "ann", "schedule": "often"}, [])


def test_every_call_has_an_async_form(fleet):
    client = Client(fleet.runtime, fleet.sdk, queue=fleet.queue)

    async def main():
        thread = await client.asubmit("pay pay", delay=0.01)
        *_, paused, _ = [event async for event in client.aevents(thread)]
        await client.aanswer(thread, {paused.pauses[0].id: Approve()})
        return (await client.await_(thread, PATIENCE)).status, (await client.acancel(thread)).status, fleet.did(thread)

    assert asyncio.run(main()) == ("paused", "cancelled", ["pay"])


@ON_TEMPORAL
def test_only_the_thread_s_name_reaches_temporal(fleet):
    thread = fleet.client.submit("hold secret hurry break-secret", metadata={"secret": "secret"})
    fleet.client.submit("secret", thread=thread)
    fleet.let_go(thread)
    until(lambda: fleet.runtime.get(thread).status == "failed")
    history = b"".join(event.SerializeToString() for event in wait_for(fleet.workflow(thread).fetch_history()).events)
    assert thread.encode() in history
    assert b"secret" not in history


def test_a_long_name_is_a_thread_like_any_other(fleet):
    assert fleet.wait(fleet.client.submit("remember", thread="线" * 256)).status == "completed"


@pytest.mark.parametrize("delay", [None, 60])
def test_a_wrong_input_fails_its_submitter_and_leaves_nothing(fleet, delay):
    with pytest.raises(StateError, match="mesages"):
        fleet.client.submit({"mesages": []}, thread="wrong", delay=delay)
    for call in (fleet.client.wait, fleet.client.cancel, fleet.client.answer):
        with pytest.raises(UnknownThreadError):
            call("wrong")


@pytest.mark.parametrize("delay", [-1, float("nan"), float("inf"), "soon"])
def test_a_wrong_delay_is_refused(fleet, delay):
    with pytest.raises(WorkerError, match="delay is a timedelta or a number of seconds"):
        fleet.client.submit("a", delay=delay)
