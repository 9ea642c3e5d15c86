"""Workers that are few, stopped, killed, frozen, or unable to go on."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import takeover
from stepgraph import Runtime, UnknownThreadError
from stepgraph.workers import Client, Worker, WorkerError, run_worker
from tests.support.servers import Postgres, free_port, until
from tests.workers import app
from tests.workers.fleet import PATIENCE, Fleet

EMBEDDED = pytest.mark.parametrize("idle", ["embedded-sqlite"], indirect=True)


def test_threads_that_wait_take_up_no_room_on_a_worker(idle):
    paused = [idle.client.submit("pay") for _ in range(3)]
    idle.client.submit("a", thread=paused[0])
    idle.client.submit("a", delay=3600)
    idle.start(concurrency=1)
    assert [idle.wait(thread).status for thread in paused] == ["paused"] * 3
    assert idle.wait(idle.client.submit("a")).status == "completed"


def test_sigterm_stops_at_the_end_of_the_step_and_another_worker_goes_on(idle):
    first = idle.start_command()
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


@EMBEDDED
def test_a_second_signal_ends_a_worker_at_once(idle):
    worker = idle.start()
    idle.held("hold")
    worker.send_signal(signal.SIGINT)
    until(lambda: "Stopping" in worker.log)
    worker.send_signal(signal.SIGINT)
    assert worker.exit_code() == -signal.SIGINT


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_a_lost_worker_s_threads_are_taken_over_and_no_effect_is_repeated(postgres, temporal, fate):
    def lapse_early(store, threads):
        postgres.sql(f"UPDATE {store.schema}.threads SET expires = now() WHERE thread = ANY (%s)", [list(threads)])

    tally, seconds = takeover.trial(fate, 12, postgres.new_store(), temporal, work_seconds=0.02, on_strike=lapse_early)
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
    worker = idle.start(max_attempts=2)
    with pytest.raises(WorkerError, match=r"gave up on thread.*GraphChangedError.*secret"):
        client.wait(thread, PATIENCE)
    if idle.temporal:
        assert b"secret" not in b"".join(event.SerializeToString() for event in idle.ended(thread).events)
    assert "Gave up on thread" in worker.log
    assert client.cancel(thread).status == client.wait(thread).status == "cancelled"


def restart_until(fleet, condition, **options):
    """Start a worker whenever the last has died, as a supervisor would, and return the one that is alive."""
    while True:
        worker = fleet.start(**options)
        until(lambda: condition() or not worker.process.is_alive())  # noqa: B023
        if worker.process.is_alive():
            return worker


def test_a_thread_that_keeps_killing_its_worker_is_set_aside_and_the_others_finish(idle):
    innocent = [idle.client.submit("dawdle a") for _ in range(3)]
    guilty = idle.client.submit("die")
    innocent += [idle.client.submit("dawdle a") for _ in range(3)]
    restart_until(idle, lambda: idle.runtime.info(guilty).error, concurrency=20, max_attempts=2)

    assert [idle.wait(thread).output for thread in innocent] == ["Did dawdle a."] * 6
    (info,) = idle.runtime.threads("stalled")
    assert (info.thread, info.due) == (guilty, None)
    assert info.error.startswith("Set aside by the workers. It got no further in 2 attempts. Its worker died")
    with pytest.raises(WorkerError, match="Its worker died or fell silent"):
        idle.wait(guilty)

    # More input does not bring it back, but `wake` does.
    idle.client.submit("b", thread=guilty)
    until(lambda: idle.runtime.info(guilty).due is None)
    # The first try got further, up to this step, so it does not count.
    assert idle.did(guilty) == ["die"] * 3
    idle.let_go("die")
    idle.client.wake(guilty)
    assert (idle.wait(guilty).output, idle.runtime.get(guilty).error) == ("Did b.", None)


def test_a_thread_that_gets_further_between_interruptions_is_not_set_aside(tmp_path):
    async def interrupt_in_each_step(runtime):
        for _ in range(3):
            async for event in (events := runtime.astream_due("t", deps=tmp_path)):
                if event.type == "node_finished":
                    await events.aclose()
        async with Worker(runtime, deps=lambda: tmp_path, max_attempts=1):
            return await Client(runtime).await_("t", PATIENCE)

    with Runtime(app.graph, tmp_path / "runs.db") as runtime:
        Client(runtime).submit("dawdle", thread="t")
        assert asyncio.run(interrupt_in_each_step(runtime)).output == "Did dawdle."


def test_each_queued_turn_has_attempts_of_its_own(tmp_path):
    async def run_all(runtime):
        async with Worker(runtime, max_attempts=1):
            return await Client(runtime).await_("t", PATIENCE)

    with Runtime(app.graph, tmp_path / "runs.db") as runtime:
        for _ in range(3):
            Client(runtime).submit(" ", thread="t")
        assert len(asyncio.run(run_all(runtime)).state["messages"]) == 6


def test_a_worker_touches_only_what_was_handed_to_its_queue(idle):
    unqueued = idle.runtime.accept("a").thread
    others = Client(idle.runtime, queue="other").submit("a")
    # A submitter that dies before it has woken anybody leaves just this.
    unannounced = idle.runtime.accept("a", queue=idle.queue).thread
    deleted = idle.client.submit("a", delay=0.1)
    idle.runtime.delete(deleted)
    idle.start()
    assert idle.wait(unannounced).status == idle.wait(idle.client.submit("a", delay=0.2)).status == "completed"
    assert [idle.runtime.get(thread).path for thread in (unqueued, others)] == [[], []]
    with pytest.raises(UnknownThreadError):
        idle.runtime.get(deleted)


@pytest.mark.parametrize("engine", ["embedded", "temporal"])
def test_a_worker_outlasts_an_outage_of_the_database(request, tmp_path, engine):
    temporal = request.getfixturevalue("temporal") if engine == "temporal" else None
    with Postgres() as database, Fleet(database.new_store(retry_seconds=0.2), temporal, tmp_path) as fleet:
        worker = fleet.start(max_attempts=2)
        # The thread becomes due and the database goes down before the worker can look.
        worker.send_signal(signal.SIGSTOP)
        thread = fleet.client.submit("a")
        database.stop()
        worker.send_signal(signal.SIGCONT)
        until(lambda: "waits for the store" in worker.log)
        database.start()
        assert (fleet.wait(thread).status, fleet.did(thread)) == ("completed", ["a"])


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


@pytest.mark.parametrize("queue", ["", "q" * 300])
def test_a_wrong_queue_is_refused(tmp_path, queue):
    with Runtime(app.graph, tmp_path / "runs.db") as runtime:
        for make in (Client, run_worker, Worker):
            with pytest.raises(WorkerError, match="queue"):
                make(runtime, queue=queue)
