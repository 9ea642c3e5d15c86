"""One writer for a thread."""

import os
import signal
import threading
import time

import pytest

from stepgraph import Approve, NodeError, PauseClosedError, Retry, Runtime, ThreadBusyError, ThreadError
from tests.durability.support import PATIENCE, Bank, Mortal, answer_all, line, output_of


def held(hold):
    """A graph that hangs in the turn whose input is "slow"."""
    return line(("wait", lambda state: hold() if state["log"][-1] == "slow" else None), "done")


@pytest.fixture
def busy(way, hold, aside):
    """The future of a run that has the thread "t"."""
    first = aside(way.runtime(held(hold)).run, {"log": ["slow"]}, thread="t", request_id="first")
    hold.reached()
    return first


def test_a_second_writer_is_refused_while_readers_go_on(way, hold, busy):
    other = way.runtime(held(hold))
    for write in (
        lambda: other.run({"log": ["second"]}, thread="t"),
        lambda: other.resume("t"),
        lambda: other.update("t", {"value": 1}),
        lambda: other.delete("t"),
    ):
        with pytest.raises(ThreadBusyError, match="'t' is being run by another caller"):
            write()
    assert (other.get("t").status, other.prune(keep=0, unfinished=True)) == ("running", [])
    assert other.fork("t").state == {"log": ["slow"]}
    hold.release()
    assert busy.result().state == other.get("t").state == {"log": ["slow", "done"]}


def test_wait_adds_the_turn_after_the_one_that_runs(way, hold, aside, busy):
    life, refused = Mortal(way), threading.Event()
    life.after = lambda number: number > 1 and refused.set()
    second = aside(Runtime(held(hold), life.store).run, {"log": ["second"]}, thread="t", if_busy="wait")
    assert refused.wait(PATIENCE)
    hold.release()
    assert (busy.result().status, second.result().state["log"]) == ("completed", ["slow", "done", "second", "done"])


def test_cancel_ends_the_earlier_run_and_takes_its_place(way, hold, busy):
    second = way.runtime(held(hold)).run({"log": ["second"]}, thread="t", if_busy="cancel")
    hold.release()
    assert (busy.result().status, busy.result().state["log"]) == ("cancelled", ["slow"])
    assert second.state == way.runtime(held(hold)).get("t").state == {"log": ["slow", "second", "done"]}


@pytest.mark.parametrize("if_busy", ["reject", "cancel"])
def test_a_retry_of_a_running_request_neither_fails_nor_cancels_it(way, hold, busy, if_busy):
    retry = way.runtime(held(hold)).run({"log": ["slow"]}, thread="t", request_id="first", if_busy=if_busy)
    hold.release()
    assert (retry.status, busy.result().state["log"]) == ("running", ["slow", "done"])


def test_a_retried_request_returns_its_own_turn_and_adds_nothing(way):
    runtime = way.runtime(line("a"))
    runs = [runtime.run({"log": [name]}, thread="t", request_id=name) for name in ("one", "two")]
    for name, run in zip(("one", "two"), runs, strict=True):
        again = way.runtime(line("a")).run({"log": ["other"]}, thread="t", request_id=name)
        assert (again.status, again.state, again.turn, again.path) == ("completed", run.state, run.turn, ["a"])
    assert runtime.get("t").state["log"] == ["one", "a", "two", "a"]


def test_a_retried_request_with_no_thread_finds_its_pause(stored):
    runtime = stored.runtime(Bank().loop(1, approve=["pay"]))
    first, again = (runtime.run("Pay", request_id="r") for _ in range(2))
    assert (again.thread, again.pauses, len(runtime.threads())) == (first.thread, first.pauses, 1)


def test_a_retried_request_that_failed_runs_nothing(stored):
    runtime = stored.runtime(line(("bad", lambda _: 1 / 0)))
    with pytest.raises(NodeError):
        runtime.run(request_id="r")
    assert runtime.run(request_id="r").status == "failed"


def test_an_unknown_if_busy_is_refused():
    with pytest.raises(ThreadError, match="'reject', 'wait' or 'cancel'"):
        Runtime(line("a")).run(if_busy="queue")


def test_many_threads_of_one_process_lose_no_message(stored, aside):
    runtime, names = stored.runtime(line("a")), [str(number) for number in range(8)]
    for future in [aside(runtime.run, {"log": [name]}, thread="t", if_busy="wait") for name in names]:
        future.result()
    log = runtime.get("t").state["log"]
    assert (sorted(log[::2]), log[1::2]) == (names, ["a"] * 8)


def test_an_approval_from_two_processes_pays_once(db, spawn):
    runtime = Runtime((bank := Bank()).loop(80, approve=["pay"]), db)
    run = runtime.run("Pay", thread="t")
    code = """
        runtime = Runtime(Bank(lambda _: (print("paid"), input())).loop(80, approve=["pay"]), sys.argv[1])
        print(answer_all(runtime, runtime.get("t"), Approve()).status)
    """
    winner = spawn(code, db)
    assert winner.stdout.readline() == "paid\n"
    with pytest.raises(ThreadBusyError):
        answer_all(runtime, run, Approve())
    print(file=winner.stdin, flush=True)
    assert output_of(winner) == ["completed"]
    with pytest.raises(PauseClosedError):
        answer_all(runtime, run, Approve())
    assert bank.paid == []


def test_a_frozen_writer_that_lost_its_thread_commits_and_starts_nothing(db, spawn):
    code = """
        import signal
        graph = line(("a", lambda _: os.kill(os.getpid(), signal.SIGSTOP)), ("b", lambda _: print("started")))
        print(Runtime(graph, sys.argv[1]).run({"log": ["old"]}, thread="t").status)
    """
    frozen, runtime = spawn(code, db), Runtime(line("a", "b"), db)
    assert os.WIFSTOPPED(os.waitpid(frozen.pid, os.WUNTRACED)[1])
    run = runtime.run({"log": ["new"]}, thread="t", if_busy="cancel")
    frozen.send_signal(signal.SIGCONT)
    assert output_of(frozen) == ["cancelled"]
    assert (runtime.get("t").checkpoint, run.state["log"]) == (run.checkpoint, ["old", "new", "a", "b"])


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("taken", [True, False])
def test_a_writer_held_up_after_committing_a_start_begins_only_if_the_thread_is_still_its_own(
    way, monkeypatch, taken, is_async
):
    async def pay(_):
        paid.append(1)

    def clock():
        """Read just before the task would begin. The first time, an hour has passed."""
        readings.append(taken and not readings and way.runtime(graph).cancel("t"))
        return time.monotonic() + 3600 * (len(readings) == 1)

    readings, paid = [], []
    graph = line(("pay", pay if is_async else lambda _: paid.append(1)), pay={"repeatable": False})
    monkeypatch.setattr("stepgraph.runtime.attempts.monotonic", clock)
    assert (way.runtime(graph).run(thread="t").status, paid) == (("cancelled", []) if taken else ("completed", [1]))


@pytest.mark.parametrize("options", [{"each": lambda _: [1, 2], "concurrency": 1}, {"retry": Retry(delay=0)}])
def test_a_writer_that_lost_its_thread_starts_no_queued_task_and_no_retry(way, options):
    started = []

    def node(_):
        started.append(way.runtime(graph).cancel("t").status)
        return {"value": 1 / ("each" in options)}

    graph = line(("node", node), node=options)
    assert (way.runtime(graph).run(thread="t").status, started) == ("cancelled", ["cancelled"])


def test_a_writer_cannot_write_into_a_new_thread_of_the_same_name(way, hold, busy):
    other = way.runtime(held(hold))
    other.cancel("t")
    other.delete("t")
    other.run({"log": ["new"]}, thread="t")
    hold.release()
    with pytest.raises(ThreadBusyError, match="taken over"):
        busy.result()
    assert other.get("t").state["log"] == ["new", "done"]
