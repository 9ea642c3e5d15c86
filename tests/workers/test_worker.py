"""Workers that are few, stopped, killed, frozen, or unable to go on."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from stepgraph.workers.activities import Activities
from temporalio.service import RPCError, RPCStatusCode
from temporalio.testing import ActivityEnvironment

from benchmarks import takeover
from stepgraph import Runtime
from stepgraph.background import wait_for
from stepgraph.workers import Client, WorkerError, run_worker
from stepgraph.workers.workflow import wake
from tests.support.servers import Postgres, free_port, until
from tests.workers import app
from tests.workers.fleet import PATIENCE, Fleet


def test_threads_that_wait_take_up_no_room_on_a_worker(idle):
    paused = [idle.client.submit("pay") for _ in range(3)]
    idle.client.submit("a", thread=paused[0])
    idle.client.submit("a", delay=3600)
    idle.start_small()
    assert [idle.wait(thread).status for thread in paused] == ["paused"] * 3
    assert idle.wait(idle.client.submit("a")).status == "completed"


def test_sigterm_stops_at_the_end_of_the_step_and_another_worker_goes_on(idle):
    first = idle.start()
    thread = idle.held("hold a")
    first.process.terminate()
    until(lambda: "Stopping" in first.log)
    idle.let_go(thread)
    assert first.process.wait(PATIENCE) == 0
    run = idle.runtime.get(thread)
    assert (run.status, run.path[-1], run.pauses, idle.did(thread)) == ("stalled", "tools", [], ["hold"])
    second = idle.start()
    assert idle.wait(thread).output == "Did hold a."
    assert idle.doers(thread) == [first.process.pid, second.process.pid]


def test_a_second_signal_ends_a_worker_at_once(idle):
    worker = idle.start()
    idle.held("hold")
    worker.process.send_signal(signal.SIGINT)
    until(lambda: "Stopping" in worker.log)
    worker.process.send_signal(signal.SIGINT)
    assert worker.process.wait(PATIENCE) == -signal.SIGINT


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_a_lost_worker_s_threads_are_taken_over_and_no_effect_is_repeated(postgres, temporal, fate):
    tally, seconds = takeover.trial(fate, 12, postgres.new_store(), temporal)
    assert [tally[name] for name in takeover.FAULTS] == [0, 0, 0]
    assert tally["threads completed in the end"] == 12
    assert seconds


def test_the_workers_give_up_on_a_thread_that_their_graph_cannot_resume(idle):
    newer = app.graph.copy()
    newer.insert_before("model", "secret", lambda state: None)
    runtime = Runtime(newer, idle.runtime.store, pause_before="secret")
    client = Client(runtime, idle.sdk, queue=idle.queue)
    thread = runtime.run("a").thread
    client.answer(thread)
    worker = idle.start_small()
    with pytest.raises(WorkerError, match=r"gave up on thread.*GraphChangedError.*secret"):
        client.wait(thread, PATIENCE)
    history = b"".join(event.SerializeToString() for event in idle.ended(thread).events)
    assert b"GraphChangedError" in history
    assert b"secret" not in history
    assert "Gave up on thread" in worker.log
    assert client.cancel(thread).status == client.wait(thread).status == "cancelled"


@pytest.mark.parametrize("gets_on", [False, True])
def test_a_thread_whose_workers_keep_dying_is_given_up_only_if_it_gets_nowhere(tmp_path, gets_on):
    def attempt(number, *, is_cut_short):
        activities, setting = Activities(runtime, tmp_path, max_attempts=2), ActivityEnvironment()
        setting.info = replace(setting.info, attempt=number)
        if is_cut_short:
            activities.stop()
        asyncio.run(setting.run(activities.advance, "t"))

    with Runtime(app.graph, tmp_path / "runs.db") as runtime:
        runtime.accept("a", thread="t")
        attempt(2, is_cut_short=True)
        if gets_on:
            runtime.resume("t", steps=1)
            runtime.answer("t", None)
        attempt(3, is_cut_short=False)
        client = Client(runtime, "127.0.0.1:9")
        if gets_on:
            assert client.wait("t", 0).output == "Did a."
        else:
            with pytest.raises(WorkerError, match="Its worker died or fell silent"):
                client.wait("t", 0)


def test_a_worker_outlasts_an_outage_of_the_database(temporal, tmp_path):
    with Postgres() as database, Fleet(database.new_store(retry_seconds=0.2), temporal, tmp_path) as fleet:
        worker = fleet.start_small()
        thread = fleet.runtime.accept("a").thread
        database.stop()
        wait_for(wake(fleet.sdk, fleet.queue, thread))
        until(lambda: "waits for the store" in worker.log)
        database.start()
        assert (fleet.wait(thread).status, fleet.did(thread)) == ("completed", ["a"])


def test_a_turn_that_temporal_did_not_hear_of_is_kept_and_can_be_handed_over_again(fleet, monkeypatch):
    async def refuse(*_, **__):
        raise RPCError("It is down.", RPCStatusCode.UNAVAILABLE, b"")

    with monkeypatch.context() as patch, pytest.raises(WorkerError, match=r"is stored.*call wake") as caught:
        patch.setattr(fleet.sdk, "start_workflow", refuse)
        Client(fleet.runtime, fleet.sdk, queue=fleet.queue).submit("a")
    fleet.client.wake(caught.value.thread)
    assert fleet.wait(caught.value.thread).output == "Did a."


def test_nothing_is_stored_if_temporal_cannot_be_reached(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with Runtime(app.graph, tmp_path / "runs.db") as runtime:
        for call in (lambda: Client(runtime, address).submit("a"), lambda: run_worker(runtime, address)):
            with pytest.raises(WorkerError, match=f"Cannot reach Temporal at '{address}'"):
                call()
        assert runtime.threads() == []


@pytest.mark.parametrize("make", [Client, run_worker])
def test_a_store_in_memory_is_refused(make):
    with pytest.raises(WorkerError, match="cannot share a store in memory"):
        make(Runtime(app.graph), "127.0.0.1:9")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"concurrency": 0}, "1 or more"), ({"max_attempts": 0}, "1 or more"), ({"deps": {}}, "deps is a function")],
)
def test_wrong_options_are_named(tmp_path, options, complaint):
    with Runtime(app.graph, tmp_path / "runs.db") as runtime, pytest.raises(WorkerError, match=complaint):
        run_worker(runtime, "127.0.0.1:9", **options)


def test_a_worker_needs_the_main_thread(tmp_path):
    with Runtime(app.graph, tmp_path / "runs.db") as runtime, ThreadPoolExecutor(1) as pool:
        assert "main thread" in str(pool.submit(run_worker, runtime, "127.0.0.1:9").exception())


def test_a_namespace_that_does_not_exist_is_named(idle):
    with pytest.raises(WorkerError, match="absent"):
        Client(idle.runtime, idle.temporal.address, namespace="absent").submit("a")
    with pytest.raises(WorkerError, match="absent"):
        run_worker(idle.runtime, idle.temporal.address, namespace="absent")
    assert idle.runtime.threads() == []


@pytest.mark.parametrize("queue", ["", "q" * 300])
def test_a_wrong_queue_is_refused(idle, queue):
    for make in (Client, run_worker):
        with pytest.raises(WorkerError, match="queue"):
            make(idle.runtime, idle.temporal.address, queue=queue)
