"""Upgrading a store of format version 1. Nothing else knows that version's tables.

Each upgrade runs within one transaction of its caller. It renames a column that every write of version 1 names, so a
process of that version that is still running fails at its next write. `journal.upgrade` rewrites the records.
"""

import logging
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

import orjson

from stepgraph.errors import StepgraphError
from stepgraph.journal.upgrade import thread_for_submission, upgraded_submission, upgraded_thread
from stepgraph.stores.sql import Row, metadata_text
from stepgraph.stores.sqlite import threads as sqlite_threads
from stepgraph.stores.sqlite.schema import SCHEMA, entry_id, entry_ids, run_script
from stepgraph.stores.values import UNNAMED_SPACE, Head, earliest, space_digest

log = logging.getLogger("stepgraph")

OLD_HEAD = "key, thread, status, created, updated, metadata, graph, error, pauses"

SQLITE_TABLES = f"""
DROP INDEX threads_by_time; DROP INDEX threads_by_status; DROP INDEX threads_with_pauses; DROP INDEX items_by_expiry;
DROP TABLE snapshots;
ALTER TABLE threads RENAME TO old_threads;
ALTER TABLE items RENAME TO old_items;
{SCHEMA};
INSERT INTO threads ({OLD_HEAD}) SELECT {OLD_HEAD} FROM old_threads WHERE status IS NOT NULL;
INSERT INTO items SELECT * FROM old_items;
DROP TABLE old_threads;
DROP TABLE old_items
"""

POSTGRES_TABLES = """
LOCK TABLE {s}.threads, {s}.entries, {s}.snapshots, {s}.items;
DROP FUNCTION {s}.claim, {s}.commit, {s}.append, {s}.renew, {s}.remove, {s}.put;
DROP INDEX {s}.threads_by_time, {s}.threads_by_status, {s}.threads_with_pauses;
ALTER TABLE {s}.threads RENAME fence TO token;
ALTER TABLE {s}.threads ADD queue text, ADD due float8, ADD paused_since float8, ADD title bytea,
    ADD waiting integer NOT NULL DEFAULT 0, ADD posted bigint NOT NULL DEFAULT 0,
    ADD posts bigint[] NOT NULL DEFAULT '{{}}';
ALTER TABLE {s}.items RENAME key TO name;
ALTER TABLE {s}.items ADD space_name text COLLATE "C", ADD token bigint;
ALTER TABLE {s}.stepgraph_format ADD PRIMARY KEY (version);
"""

POSTGRES_ROWS = f"""
DELETE FROM {{s}}.snapshots;
DELETE FROM {{s}}.threads WHERE status IS NULL;
UPDATE {{s}}.threads SET token = NULL, expires = NULL WHERE token IS NOT NULL;
UPDATE {{s}}.items SET space_name = '{UNNAMED_SPACE}' || encode(space, 'hex');
UPDATE {{s}}.stepgraph_format SET version = 2;
"""

# Version 1's workers kept a thread's waiting input in the space inbox["<thread>"], under keys of this form.
SUBMISSION_KEY = "^[0-9]{20}-[0-9a-f]{8}$"
SUBMISSION_START = b'{"$":"tuple","v":['


class RunStatement(Protocol):
    """Runs a statement in the upgrade's transaction, and returns its rows."""

    def __call__(self, statement: str, /, *values: object) -> list[Row]: ...


class _Tables(ABC):
    """The new tables, with version 1's records still in them."""

    @abstractmethod
    def run(self, statement: str, *values: object) -> list[Row]:
        """Run a statement in which `{s}` stands before a table, and `$1` is the first value."""

    @abstractmethod
    def entries(self, key: int) -> list[bytes]: ...

    @abstractmethod
    def replace_entries(self, key: int, entries: Sequence[bytes]) -> None: ...

    @abstractmethod
    def inbox_spaces(self) -> list[tuple[object, str]]:
        """Each space of submissions as the table of items has it, with the name of its thread."""


class _SQLiteTables(_Tables):
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def run(self, statement: str, *values: object) -> list[Row]:
        return self._db.execute(statement.replace("{s}", "").replace("$", "?"), values).fetchall()

    def entries(self, key: int) -> list[bytes]:
        return sqlite_threads.entries(self._db, key, 0)

    def replace_entries(self, key: int, entries: Sequence[bytes]) -> None:
        self._db.execute("DELETE FROM entries WHERE id BETWEEN ? AND ?", entry_ids(key))
        self._db.executemany("INSERT INTO entries VALUES (?, ?)", enumerate(entries, entry_id(key, 0)))

    def inbox_spaces(self) -> list[tuple[object, str]]:
        rows = self.run("SELECT DISTINCT space FROM items WHERE space GLOB 'inbox[[]*'")
        return [(space, orjson.loads(space.removeprefix("inbox"))[0]) for (space,) in rows]


class _PostgresTables(_Tables):
    def __init__(self, run: RunStatement, schema: str) -> None:
        self._run, self._schema = run, schema

    def run(self, statement: str, *values: object) -> list[Row]:
        return self._run(statement.replace("{s}", f"{self._schema}."), *values)

    def entries(self, key: int) -> list[bytes]:
        return [data for (data,) in self.run("SELECT data FROM {s}entries WHERE key = $1 ORDER BY number", key)]

    def replace_entries(self, key: int, entries: Sequence[bytes]) -> None:
        self.run("DELETE FROM {s}entries WHERE key = $1", key)
        numbered = "unnest($2::bytea[]) WITH ORDINALITY AS added (data, place)"
        self.run("INSERT INTO {s}entries SELECT $1, place - 1, data FROM " + numbered, key, list(entries))
        self.run("UPDATE {s}threads SET length = $1 WHERE key = $2", len(entries), key)

    def inbox_spaces(self) -> list[tuple[object, str]]:
        # Version 1 kept only a digest of each space's name, so the name is found by trying all that the store knows.
        # A thread that has not begun is known only if a worker has looked at it, which left an item under its name.
        names = self.run("SELECT thread FROM {s}threads UNION SELECT name FROM {s}items")
        known = {space_digest(f"inbox{orjson.dumps([name]).decode()}"): name for (name,) in names}
        statement = "SELECT DISTINCT space FROM {s}items WHERE name ~ $1 AND position($2 IN value) = 1"
        spaces = [space for (space,) in self.run(statement, SUBMISSION_KEY, SUBMISSION_START)]
        return [(space, known.get(space) or _new_name(space)) for space in spaces]


def _new_name(space: bytes) -> str:
    name = f"unnamed-{space.hex()[:12]}"
    log.warning("Input was waiting for a thread whose name the old format did not keep. The thread is now %r.", name)
    return name


def upgrade_sqlite(db: sqlite3.Connection) -> None:
    """Upgrade a SQLite file."""
    run_script(db, SQLITE_TABLES)
    _upgrade_rows(_SQLiteTables(db))


def upgrade_postgres(run: RunStatement, schema: str) -> None:
    """Upgrade the PostgreSQL schema with this quoted name."""
    from stepgraph.stores.postgres.functions import function_definitions
    from stepgraph.stores.postgres.schema import INBOX, INDEXES

    run((POSTGRES_TABLES + INBOX + INDEXES + POSTGRES_ROWS).format(s=schema) + function_definitions(schema))
    _upgrade_rows(_PostgresTables(run, schema))


def _upgrade_rows(tables: _Tables) -> None:
    for key, thread in tables.run("SELECT key, thread FROM {s}threads"):
        _upgrade_thread(tables, key, thread)
    for space, thread in tables.inbox_spaces():
        for name, value in tables.run("SELECT name, value FROM {s}items WHERE space = $1 ORDER BY name", space):
            _post_submission(tables, thread, name, value)
        tables.run("DELETE FROM {s}items WHERE space = $1", space)


def _upgrade_thread(tables: _Tables, key: int, thread: str) -> None:
    ((pauses,),) = tables.run("SELECT pauses FROM {s}threads WHERE key = $1", key)
    try:
        upgraded = upgraded_thread(tables.entries(key), pauses)
    except StepgraphError as error:
        # Version 1 could not read it either. It must not keep the other threads shut.
        log.warning("Thread %r is damaged, so its records were left as they are. %s", thread, error)
        tables.run("UPDATE {s}threads SET pauses = NULL WHERE key = $1", key)
        return
    tables.replace_entries(key, upgraded.entries)
    statement = "UPDATE {s}threads SET pauses = $1, paused_since = $2, due = $3, title = $4 WHERE key = $5"
    tables.run(statement, upgraded.pauses, upgraded.paused_since, upgraded.due, upgraded.title, key)


def _post_submission(tables: _Tables, thread: str, name: str, value: bytes) -> None:
    find = "SELECT key, due FROM {s}threads WHERE thread = $1"
    if not tables.run(find, thread):
        _make_thread(tables, thread, value)
    ((key, thread_due),) = tables.run(find, thread)
    inbox_key, inbox_value, due = upgraded_submission(name, value)
    add = "INSERT INTO {s}inbox (key, name, value) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING key"
    if tables.run(add, key, inbox_key, inbox_value):
        count = "UPDATE {s}threads SET waiting = waiting + 1, posted = posted + 1, due = $1 WHERE key = $2"
        tables.run(count, earliest(thread_due, due), key)


def _make_thread(tables: _Tables, thread: str, submission: bytes) -> None:
    fields, entries = thread_for_submission(thread, submission)
    head = Head(**fields)  # type: ignore[arg-type]
    ((key,),) = tables.run(
        "INSERT INTO {s}threads (thread, status, created, updated, metadata, graph, title) "
        "VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING key",
        *(thread, head.status, head.created, head.updated, metadata_text(head.metadata), head.graph, head.title),
    )
    tables.replace_entries(key, entries)
