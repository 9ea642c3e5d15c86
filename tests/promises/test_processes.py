"""Ctrl-C at any instant, `os.fork()`, a warm process beside other writers, and results that are too large."""

import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

import stepgraph
from stepgraph import Archive, Ask, Respond, RunAgain, Runtime, StateError, UnknownThreadError
from tests.durability.support import PATIENCE, line, output_of
from tests.graphs.kit import wired

LIBRARY = str(Path(stepgraph.__file__).parent)


def interrupted(call, count):
    """Raise KeyboardInterrupt as the library's `count`-th function returns. False if there were fewer."""
    returns = itertools.count(1)

    def profile(frame, event, _):
        code = frame.f_code
        is_generator = code.co_flags & 0x20
        # Python delivers no Ctrl-C between the return of a lock's `__enter__` and its block.
        is_ours = code.co_filename.startswith(LIBRARY) and code.co_qualname != "Lock.__enter__"
        if event == "return" and is_ours and not is_generator and next(returns) == count:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return next(returns) > count


def test_ctrl_c_at_any_instant_of_a_run_or_a_resume_leaves_a_thread_that_ends_the_same(stored):
    def pay(_, ctx):
        paid.append(ctx.thread)
        return {"log": ["paid"]}

    def start_and_answer():
        run = runtime.run(thread=thread)
        runtime.resume(thread, {run.pauses[0].id: "yes"})

    paid = []
    nodes = {"ask": lambda _: Ask("?", into="answer"), "pay": (pay, {"repeatable": False})}
    runtime = stored.runtime(wired("START a ask pay z END", **nodes))
    # Otherwise an interrupt may land in the finalizer of an earlier test's store.
    gc.collect()
    for count in itertools.count(1):
        thread = f"t{count}"
        if not interrupted(start_and_answer, count):
            break
        try:
            run = runtime.resume(thread)
        except UnknownThreadError:
            run = runtime.run(thread=thread)
        while run.pauses:
            settled = Respond({"log": ["paid"]}) if thread in paid else RunAgain()
            run = runtime.answer(run, "yes" if run.pauses[0].kind == "question" else settled)
        assert (run.state["log"], paid.count(thread)) == (["a", "paid", "z"], 1), count
    assert count > 200


def test_a_real_ctrl_c_never_leaves_a_lock_taken():
    program = """
import signal
from stepgraph.locks import Lock

def take_and_release(lock):
    while True:
        with lock:
            pass

signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(300):
    lock = Lock()
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.0005)
        take_and_release(lock)
    except KeyboardInterrupt:
        print(lock._is_owned())
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert ended.stdout.split() == ["False"] * 300


def test_a_forked_process_gives_out_its_own_thread_names():
    runtime = Runtime(line(("ask", lambda _: Ask("?", into="value"))))
    reader, writer = os.pipe()
    if not (child := os.fork()):
        os.write(writer, runtime.run().thread.encode())
        os._exit(0)
    os.waitpid(child, 0)
    assert os.read(reader, 99).decode() not in ("", runtime.run().thread)


def test_a_child_that_is_forked_during_its_parents_commit_can_run(db):
    def commit_slowly(commits):
        if os.getpid() == parent and not reached.is_set():
            reached.set()
            assert forked.wait(PATIENCE)
        return commit(commits)

    parent, reached, forked = os.getpid(), threading.Event(), threading.Event()
    store = Archive(db, create=True).store
    commit, store.commit = store.commit, commit_slowly
    runtime = Runtime(line("a"), store)
    (busy := threading.Thread(target=runtime.run)).start()
    assert reached.wait(PATIENCE)
    if not (child := os.fork()):
        signal.alarm(PATIENCE)
        with suppress(BaseException):
            os._exit(runtime.run().status != "completed")
        os._exit(2)
    forked.set()
    busy.join()
    assert os.waitpid(child, 0)[1] == 0


def test_a_warm_process_sees_what_others_wrote_deleted_and_imported(stored, tmp_path):
    warm, other = stored.runtime(line("a")), stored.runtime(line("a"))
    warm.run({"log": ["1"]}, thread="t")
    other.export_threads(tmp_path / "export")
    other.run({"log": ["2"]}, thread="t")
    assert warm.run({"log": ["3"]}, thread="t").state["log"] == [*"1a2a3a"]
    other.delete("t")
    for text in "456":
        other.run({"log": [text]}, thread="t")
    assert warm.get("t").state["log"] == [*"4a5a6a"]
    other.delete("t")
    other.import_threads(tmp_path / "export")
    assert warm.run({"log": ["7"]}, thread="t").state["log"] == [*"1a7a"]


def test_a_warm_process_reads_nothing_for_a_new_turn_and_is_not_misled_by_a_refused_call(db, monkeypatch):
    runtime = Runtime(line("a"), db)
    first = runtime.run(thread="t")
    with monkeypatch.context() as patch:
        patch.setattr(runtime.store, "load", None)
        assert runtime.run(thread="t").state["log"] == ["a", "a"]
    with pytest.raises(StateError):
        runtime.run({"log": 5}, thread="t")
    assert (runtime.run(thread="t").state["log"], first.state["log"], first.path) == (["a"] * 3, ["a"], ["a"])


def test_large_bytes_are_stored_once_however_often_they_are_written(db, tmp_path):
    image = os.urandom(300_000)
    child = line(("make", lambda _: {"value": [image]}), ("again", lambda _: {"value": {"twice": image}}))
    Runtime(line(("child", child)), db).run(thread="t")
    Runtime(line(("child", child)), db).run(thread="t")
    archive = Archive(db)
    archive.export_threads(tmp_path / "export")
    assert sum(map(len, archive.store.read("t", 0, 99))) < (tmp_path / "export").stat().st_size < 420_000
    elsewhere = Runtime(line(("child", child)))
    elsewhere.import_threads(tmp_path / "export")
    assert archive.get("t").state["value"] == elsewhere.get("t").state["value"] == {"twice": image}


def test_a_result_past_the_limit_is_refused_before_it_is_encoded(db, spawn):
    code = """
        import resource
        text = "x" * (257 << 20)
        runtime = Runtime(line(("a", lambda _: {"value": [text]})), sys.argv[1])
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        try:
            runtime.run()
        except StateError as error:
            print("over the limit" in str(error), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 99_000)
    """
    assert output_of(spawn(code, db)) == ["True", "True"]
