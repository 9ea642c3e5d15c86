"""The SQLite file: its locks, its fsyncs, its backups, and what is left in it after a delete."""

import random
import sqlite3
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from stepgraph import Approve, Runtime, StoreError, ToolCall, tool_loop
from stepgraph.stores.base import Commit, Query
from stepgraph.stores.sqlite import file as sqlite_file
from stepgraph.testing import ScriptedModel
from tests.support.stored import claim, head, started, written

linux_only = pytest.mark.skipif(
    sys.platform != "linux", reason="Only Linux has locks that SQLite respects and we keep."
)


@pytest.fixture
def place(tmp_path):
    (tmp_path / "store").mkdir()
    return tmp_path / "store" / "runs.db"


def read_own_files(place):
    """What a naive backup, or a tool that searches the folder, does. It drops all of this process's POSIX locks."""
    return b"".join(path.read_bytes() for path in place.parent.iterdir())


def plain_client(place, statement):
    """Run a statement in another process that knows nothing of our locks, and give its rows as text."""
    code = (
        "import sqlite3, sys; db = sqlite3.connect(sys.argv[1], timeout=0); print(db.execute(sys.argv[2]).fetchall())"
    )
    command = [sys.executable, "-S", "-c", f"{code}; db.close()", place, statement]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@linux_only
def test_commits_are_not_lost_after_the_application_reads_its_own_files(place, store, other):
    lease = started(store)
    for count in (2, 3):
        read_own_files(place)
        plain_client(place, "SELECT count(*) FROM entries")
        store.append(lease, b"more")
        assert plain_client(place, "SELECT count(*) FROM entries") == f"[({count},)]"
    assert other.head("t").status == "running"


def test_no_other_process_writes_or_checkpoints_during_a_commit_whose_files_were_read(place, store, pytestconfig):
    code = """
import sys
from stepgraph.stores import open_store
from stepgraph.stores.sqlite import locks
store = open_store(sys.argv[1])
locks.BUSY_SECONDS = 0.05
for work in (lambda: store.put("s", "k", b"theirs"), store.scrub):
    try:
        work()
    except Exception as error:
        print("kept it locked" in str(error))
print(store.head("t").status)
"""
    lease, said = started(store), []

    class ReadsFilesMidway(list):
        def __iter__(self):
            yield b"a"
            read_own_files(place)
            command = [sys.executable, "-c", code, place]
            said.append(subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath).stdout)
            yield b"b"

    assert store.commit([Commit(lease, ReadsFilesMidway([b"a", b"b"]))]) == [None]
    assert said == ["True\nTrue\nrunning\n"]
    assert store.read("t", 0, 9) == [b"first", b"a", b"b"]


@linux_only
def test_no_checkpoint_changes_the_pages_under_a_read_whose_files_were_read(place, store, other):
    store.put("s", "k", b"old")
    store.scrub()

    def slow_read(db):
        db.execute("SELECT count(*) FROM threads").fetchall()
        other.put("s", "k", b"new")
        read_own_files(place)
        plain_client(place, "PRAGMA wal_checkpoint(TRUNCATE)")
        return db.execute("SELECT value FROM items").fetchall()

    assert store._file.read(slow_read) == [(b"old",)]


@linux_only
def test_processes_that_read_their_files_all_the_time_lose_nothing(place, opened, pytestconfig):
    code = """
import pathlib, sys, threading
from contextlib import suppress
from stepgraph.stores import open_store
from tests.support.stored import claim, started, written

path, thread = pathlib.Path(sys.argv[1]), sys.argv[2]
store, done = open_store(path, durability="process"), threading.Event()
lease = started(store, thread)

def touch_files():
    for file in path.parent.iterdir():
        with suppress(FileNotFoundError):
            file.open("rb").close()

def read():
    assert set(store.read(thread, 1, 999)) <= {b"x" * 3000} and store.head(thread).status == "running"

def repeat(work):
    while not done.wait(0.0005):
        work()

for work in (touch_files, read, read):
    threading.Thread(target=repeat, args=[work]).start()
try:
    for _ in range(40):
        store.append(lease, b"x" * 3000)
        store.scrub()
finally:
    done.set()
"""
    options = {"stderr": subprocess.PIPE, "text": True, "cwd": pytestconfig.rootpath}
    processes = [subprocess.Popen([sys.executable, "-c", code, place, thread], **options) for thread in "ab"]
    assert [process.communicate()[1] for process in processes] == ["", ""]
    assert [len(opened(place).read(thread, 0, 999)) for thread in "ab"] == [41, 41]
    assert plain_client(place, "PRAGMA integrity_check") == "[('ok',)]"


def test_the_last_to_close_leaves_one_whole_file(place, store, other):
    written(store)
    other.head("t")
    store.close()
    other.close()
    assert list(place.parent.iterdir()) == [place]


def test_a_store_that_is_called_in_the_middle_of_its_own_write_refuses_and_finishes_that_write(store):
    lease = started(store)

    class CallsBack(list):
        def __iter__(self):
            yield b"a"
            with pytest.raises(StoreError, match="in the middle of a transaction"):
                store.put("s", "k", b"v")
            yield b"b"

    assert store.commit([Commit(lease, CallsBack([b"a", b"b"]))]) == [None]
    assert store.read("t", 0, 9) == [b"first", b"a", b"b"]


def test_an_old_sqlite_is_refused_before_a_file_is_made(place, opened, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StoreError, match=r"needs SQLite 3\.35 or later"):
        opened(place)
    assert not place.exists()


@pytest.mark.parametrize(("durability", "level"), [("disk", 2), ("process", 1)])
def test_every_write_of_data_is_synced_as_durability_says(place, monkeypatch, durability, level):
    """SQLite's levels are 0 for never, 1 for an fsync at checkpoints, and 2 for one at each commit."""
    levels, connect = {}, sqlite3.connect

    class Watched(sqlite3.Connection):
        def _watch(self, run, statement, values):
            before = self.total_changes
            cursor = run(statement, values)
            is_lease = statement.startswith(("UPDATE threads SET owner", "INSERT INTO threads (thread, owner"))
            if self.total_changes > before and not is_lease:
                table = next(
                    word for word in statement.split() if word in ("entries", "threads", "items", "inbox", "snapshots")
                )
                levels.setdefault(table, set()).add(super().execute("PRAGMA synchronous").fetchone()[0])
            return cursor

        def execute(self, statement, values=()):
            return self._watch(super().execute, statement, values)

        def executemany(self, statement, values):
            return self._watch(super().executemany, statement, values)

    def pay() -> str:
        return "Paid."

    monkeypatch.setattr(sqlite3, "connect", lambda *given, **options: connect(*given, factory=Watched, **options))
    graph = tool_loop(ScriptedModel([ToolCall("pay"), "Done."]), [pay], approve=["pay"])
    with Runtime(graph, place, durability=durability) as runtime:
        (pause,) = runtime.run("Pay", thread="t").pauses
        runtime.resume("t", {pause.id: Approve()})
        runtime.memory.put("users", "ann", 1)
        runtime.store.post("t", "k", b"v")
        runtime.store.assign("t", "queue", 1)
        runtime.store.commit([Commit(claim(runtime.store), taken=["k"], release=True)])
        runtime.store.commit([Commit(claim(runtime.store), head=head(), release=True)])
        runtime.store.delete([claim(runtime.store)])
    assert levels == {table: {level} for table in ("entries", "threads", "items", "inbox")}


@pytest.mark.parametrize(
    "query",
    [
        Query(due_before=5, limit=1),
        Query(due_before=5, queue="q", limit=1),
        Query(with_pauses=True, oldest_pause_first=True, limit=1),
    ],
)
def test_due_and_paused_threads_are_paged_from_an_index(store, query):
    statement, values = store._dialect().heads(query)
    plan = [step for *_, step in store._file.rows(f"EXPLAIN QUERY PLAN {statement}", values)]
    assert len(plan) == 1 and "USING INDEX" in plan[0], plan


def test_a_wait_on_a_quiet_store_ends_with_the_same_token(store):
    written(store)
    token = store.version()
    assert store.wait_for_change(token, 0.02) == token


def test_no_byte_of_a_deleted_thread_is_left_though_its_rows_were_moved_between_pages(place, opened):
    chance, store, other = random.Random(1), *(opened(place, durability="process") for _ in range(2))
    leases = {f"t{number:03}": started(store, f"t{number:03}") for number in range(100)}

    def text_of(thread):
        return f"<{thread}>".encode() * chance.choice([2, 5, 20, 60, 200, 900])

    def write_some(count):
        for thread in chance.choices(list(leases), k=count):
            paused = head(thread, pauses=text_of(thread)) if chance.random() < 0.3 else None
            store.commit([Commit(leases[thread], [text_of(thread)], paused)])

    write_some(1500)
    for thread in chance.sample(list(leases), 50):
        assert f"<{thread}>".encode() in read_own_files(place)
        store.delete([leases.pop(thread)])
        chance.choice([store, other]).scrub()
        write_some(10)
        assert f"<{thread}>".encode() not in read_own_files(place)
    assert plain_client(place, "PRAGMA integrity_check") == "[('ok',)]"
    assert all(len(other.read(thread, 0, 999)) == lease.length for thread, lease in leases.items())


def test_a_scrub_says_so_if_a_reader_keeps_the_old_pages_and_the_next_one_works(place, store, monkeypatch):
    written(store, entries=[b"4111 1111"])
    monkeypatch.setattr(sqlite_file, "BUSY_SECONDS", 0)
    with closing(sqlite3.connect(place, isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM entries")
        store.delete([claim(store)])
        with pytest.raises(StoreError, match="traces of it are still in the files"):
            store.scrub()
    store.scrub()
    assert b"4111" not in read_own_files(place)


def test_a_backup_of_a_store_in_use_is_one_private_file_of_whole_commits(place, store, opened, tmp_path):
    lease, stop = started(store), threading.Event()

    def write_pairs():
        while not stop.is_set():
            store.commit([Commit(lease, [b"a" * 500, b"b" * 500])])

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write_pairs)
        try:
            for _ in range(3):
                store.backup(tmp_path / "copy.db")
        finally:
            stop.set()
        writing.result()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy.db", "store"]
    assert stat.S_IMODE((tmp_path / "copy.db").stat().st_mode) == 0o600
    copy = opened(tmp_path / "copy.db")
    assert (copy.head("t").status, claim(copy).length % 2) == ("stalled", 1)


def test_a_backup_overwrites_neither_the_store_nor_a_database_in_use(place, store, opened, tmp_path):
    written(store)
    written(opened(tmp_path / "live.db"), "theirs")
    for target, complaint in [
        (place, "a file of the store itself"),
        (f"{place}-wal", "a file of the store itself"),
        (tmp_path / "live.db", "in use"),
        (tmp_path / "absent" / "copy.db", "No such file or directory"),
        (place.parent, "Is a directory"),
    ]:
        with pytest.raises(StoreError, match=complaint):
            store.backup(target)
    assert (store.head("t"), list(tmp_path.glob("*.partial"))) == (head(), [])
    with pytest.raises(StoreError, match="Only a SQLite store"):
        opened(None).backup(tmp_path / "memory.db")
