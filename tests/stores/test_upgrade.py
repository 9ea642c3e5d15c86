"""Stores that version 1 wrote are upgraded whole, once, and in one transaction."""

import shutil
import signal
import sqlite3
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from stepgraph import Approve, Archive, Respond, Runtime, StoreError, generate_key, rekey
from stepgraph.stores.base import Query
from tests.durability.support import answer_all, results
from tests.durability.values import exactly
from tests.durability.version_1.make import MIGRATION, VALUES, counter, shop, work

SAMPLES = Path(__file__).parents[1] / "durability" / "version_1"


@pytest.fixture(params=["sqlite", "postgres"])
def old_store(request, tmp_path):
    """Makes a store of version 1. PostgreSQL's one sample has the contents of both SQLite files."""

    def restore(sample="threads.sqlite"):
        name = f"old_{uuid.uuid4().hex}"
        if request.param == "sqlite":
            return shutil.copyfile(SAMPLES / sample, tmp_path / f"{name}.db")
        postgres = request.getfixturevalue("postgres")
        postgres.sql((SAMPLES / "postgres.sql").read_text().replace("version_1", name))
        return postgres.url(schema=name)

    return restore


def sql(place, statement):
    if isinstance(place, Path):
        with closing(sqlite3.connect(place, isolation_level=None)) as db:
            return db.execute(statement.replace("{s}", "")).fetchall()
    url, _, schema = place.partition("?schema=")
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement.replace("{s}", f"{schema}."))
        return cursor.description and cursor.fetchall()


def contents(store):
    """All that does not depend on the time of the upgrade, as a thread that is made for delayed input does."""
    heads = sorted(store.heads(Query()))
    return [(head, store.read(head.thread, 0, 999)) if head.graph else head.waiting for head in heads]


@pytest.mark.parametrize("key", [None, generate_key()], ids=["plain", "encrypted"])
def test_its_threads_resume_and_its_memory_is_kept(old_store, opened, key):
    place = old_store()
    if key:
        rekey(place, key)
    store = opened(place, key=key)
    runtime = Runtime(shop(paid := []), store)
    assert [pause.kind for pause in runtime.get("in-doubt").pauses] == ["in_doubt"]
    assert results(answer_all(runtime, runtime.resume("in-doubt"), Respond("Paid.")))[1].endswith("Paid.")
    assert (answer_all(runtime, runtime.resume("paused"), Approve()).output, sorted(paid)) == ("Done.", [1, 2])
    assert Runtime(counter(), store).run(thread="snapshot").state["answer"] == 400
    parent = Runtime(work(), store, migrations=[MIGRATION])
    state = answer_all(parent, parent.get("child"), 7).state
    assert (state["answer"], state["log"][-1], exactly(state["value"])) == (7, "last", exactly(VALUES))
    runtime.memory.put("users", "u3", "new")
    assert runtime.memory.list("users") == {"u1": {"likes": ("tea",)}, "u3": "new"}
    runtime.erase(namespace="users")
    assert runtime.memory.list("users") == {}


def test_its_pauses_can_be_paged_by_age(old_store, opened):
    heads = opened(old_store()).heads(Query(with_pauses=True, oldest_pause_first=True))
    assert [head.thread for head in heads][:3] == ["paused", "in-doubt", "child"]


def test_what_its_workers_had_waiting_is_in_the_inboxes(old_store, opened, caplog, monkeypatch):
    place = old_store("workers.sqlite")
    store = opened(place)
    waiting = {head.thread: head for head in store.heads(Query(due_before=float("inf"))) if head.waiting}
    assert [waiting.pop(thread).waiting for thread in ("queued", "delayed")] == [2, 1]
    (unseen,) = waiting
    assert unseen == "unseen" if isinstance(place, Path) else unseen in caplog.text
    assert store.scan('inbox["queued"]', "", None) == []
    runtime = Runtime(shop([]), store)
    monkeypatch.setattr(time, "time", lambda: waiting[unseen].due + 1)
    for thread, said in {"queued": ["Pay", "Tip", "Pay"], "delayed": ["Tip"], unseen: ["Pay"]}.items():
        while (run := runtime.resume(thread)).pauses or run.inbox:
            answer_all(runtime, run, Approve())
        assert [message.content for message in run.state["messages"] if message.role == "user"] == said
    assert runtime.get("delayed").metadata == {"shop": 3}


def test_a_damaged_thread_does_not_keep_the_others_shut(old_store, opened, caplog):
    place = old_store()
    first = "(SELECT min(id) FROM entries)"
    sql(
        place,
        f"UPDATE entries SET data = x'5b7b' WHERE id = {first}"
        if isinstance(place, Path)
        else "UPDATE {s}entries SET data = '[{' WHERE key = 1 AND number = 0",
    )
    archive = Archive(opened(place))
    assert "'completed' is damaged" in caplog.text
    with pytest.raises(StoreError):
        _ = archive.get("completed").state
    archive.delete("completed")
    assert archive.get("rejected").output == "Done."


KILLED = """
import os, signal, sys
from stepgraph.stores import open_store, version_1

upgrade, calls = version_1.upgraded_thread, []
def die_midway(*arguments):
    calls.append(arguments)
    if len(calls) == 8:
        os.kill(os.getpid(), signal.SIGKILL)
    return upgrade(*arguments)
version_1.upgraded_thread = die_midway
open_store(sys.argv[1])
"""


def test_a_kill_in_the_middle_leaves_the_old_store_and_the_next_opening_upgrades_it(old_store, opened, pytestconfig):
    place = old_store()
    before = sql(place, "SELECT * FROM {s}entries"), sql(place, "SELECT * FROM {s}threads")
    killed = subprocess.run([sys.executable, "-c", KILLED, place], cwd=pytestconfig.rootpath)
    assert killed.returncode == -signal.SIGKILL
    assert (sql(place, "SELECT * FROM {s}entries"), sql(place, "SELECT * FROM {s}threads")) == before
    assert contents(opened(place)) == contents(opened(old_store()))


def test_many_that_open_it_at_once_upgrade_it_once(old_store, opened):
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(opened, [old_store()] * 4))
    assert [contents(store) for store in stores] == [contents(opened(old_store()))] * 4


OLD_SQLITE_WRITES = [
    "INSERT INTO threads (thread, fence, owner) VALUES ('new', 1, 'us')",
    "INSERT INTO entries SELECT 1, x'' WHERE EXISTS (SELECT 1 FROM threads WHERE key = 1 AND fence = 1)",
    "INSERT INTO items VALUES ('s', 'k', NULL, x'') ON CONFLICT (space, key) DO NOTHING",
    "DELETE FROM items WHERE space = 's' AND key = 'k'",
]
OLD_POSTGRES_WRITES = [
    "SELECT {s}claim('[]'::jsonb, '5 seconds', true)",
    "SELECT {s}commit('[]'::jsonb, '{}'::bytea[], '5 seconds', true, false)",
    "SELECT {s}append(1::int2, 1::int8, 0::int2, ''::bytea, '5 seconds', true, false)",
    "SELECT {s}put(''::bytea, 'k', ''::bytea, NULL, true)",
    "SELECT {s}remove('{}'::bigint[], '{}'::bigint[], true)",
]


def test_a_process_of_version_1_can_write_no_more(old_store, opened):
    place = old_store()
    writes = OLD_SQLITE_WRITES if isinstance(place, Path) else OLD_POSTGRES_WRITES
    for write in writes:
        sql(place, write)
    opened(place)
    for write in writes:
        with pytest.raises((sqlite3.OperationalError, psycopg.errors.UndefinedFunction)):
            sql(place, write)
