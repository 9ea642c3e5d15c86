"""Ctrl-C at each instant of a store's work, and a fork in the middle of it."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import stepgraph.stores
from stepgraph.stores.base import Claim, Commit, Query
from tests.support.stored import claim, head, written

STORES = str(Path(stepgraph.stores.__file__).parent)


def interrupted(work, instant):
    """Call `work`, with Ctrl-C where Python can deliver it: as a function starts, and after a call. Tell if it came."""
    instants = itertools.count()

    def interrupt(frame, event, _):
        is_generator = frame.f_code.co_flags & 0x20
        if event != "c_call" and not is_generator and frame.f_code.co_filename.startswith(STORES):  # noqa: SIM102
            if next(instants) == instant:
                raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def test_ctrl_c_leaves_no_lock_no_lease_and_no_half_commit(place, opened):
    store, other = opened(place, durability="process"), opened(place, durability="process")
    # A step in PostgreSQL costs a new connection.
    instants = itertools.count(step=5 if isinstance(place, str) else 1)

    def work(asked):
        (lease,) = store.claim([asked])
        store.append(lease, b"step")
        store.load(asked.thread)
        store.commit([Commit(lease, [b"a", b"b"], head(asked.thread, "paused"), release=True, taken=["k"])])

    def outcome(thread):
        lease = claim(other, thread)
        other.commit([Commit(lease, release=True)])
        store.put("s", "k", b"v")
        return lease.length, lease.head.status, lease.waiting

    outcomes = set()
    with ThreadPoolExecutor(1) as elsewhere:
        for instant in instants:
            asked = Claim(f"t{instant}")
            written(other, asked.thread)
            other.post(asked.thread, "k", b"v")
            was_interrupted = interrupted(lambda: work(asked), instant)  # noqa: B023
            if isinstance(place, str):
                finish_abandoned_statements(store)
            store.release(asked)
            outcomes.add(elsewhere.submit(outcome, asked.thread).result())
            if not was_interrupted:
                break
    assert outcomes == {(1, "completed", 1), (2, "completed", 1), (4, "paused", 0)}
    store.scrub()


def finish_abandoned_statements(store):
    """A claim that reaches the server after its release lapses by itself, which this test has no time to wait for."""
    statement = "SELECT 1 FROM pg_stat_activity WHERE state = 'active' AND query LIKE '%.cl' || 'aim(%'"
    while store._link.run(statement):
        pass


def test_ctrl_c_while_a_sqlite_store_opens_or_closes_leaves_no_lock(tmp_path, opened):
    path = tmp_path / "runs.db"
    store = opened(path, durability="process")
    written(store)
    for instant in itertools.count():
        store.close()
        was_interrupted = interrupted(lambda: (store.put("s", "k", b"v"), store.close()), instant)
        other = opened(path, durability="process")
        written(other)
        other.close()
        if not was_interrupted:
            break
    assert instant > 50
    assert store.count(Query()) == 1


FORKING = """
import os, signal, sys, threading
from stepgraph.stores import open_store
from stepgraph.stores.base import Query
from tests.support.stored import started, written

if sys.argv[2] == "pool":
    from psycopg_pool import ConnectionPool
    from stepgraph.stores.postgres import PostgresStore
    store = PostgresStore(pool := ConnectionPool(sys.argv[1], open=True), schema="forked")
else:
    store = open_store(sys.argv[1] or None, durability="process")
lease, stop = started(store), threading.Event()
works = [
    lambda: store.append(lease, b"step"),
    lambda: store.heads(Query()),
    lambda: store.load("t"),
    lambda: sys.argv[2] == "sqlite" and written(open_store(sys.argv[1] + "2", durability="process")),
    lambda: store.wait_for_change(store.version(), 0.01),
]
def repeat(work):
    while not stop.is_set():
        work()
threads = [threading.Thread(target=repeat, args=[work]) for work in works]
for thread in threads:
    thread.start()
failures = 0
for number in range(8):
    if not (child := os.fork()):
        signal.alarm(60)
        written(store, f"child {number}")
        os._exit(store.head(f"child {number}").status != "completed")
    failures += os.waitpid(child, 0)[1] != 0
stop.set()
for thread in threads:
    thread.join()
print(failures, len(store.read("t", 0, 10**9)) == lease.length, store.head("t").status, flush=True)
os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork on this system.")
@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres", "pool"])
def test_the_children_of_a_busy_process_use_its_store_and_leave_its_work_alone(kind, request, tmp_path, pytestconfig):
    address = {"memory": "", "sqlite": tmp_path / "runs.db"}.get(kind)
    if address is None:
        postgres = request.getfixturevalue("postgres")
        address = postgres.url() if kind == "pool" else postgres.new_store()
    command = [sys.executable, "-Wignore::DeprecationWarning", "-c", FORKING, address, kind]
    done = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert (done.stdout, done.stderr) == ("0 True running\n", "")
