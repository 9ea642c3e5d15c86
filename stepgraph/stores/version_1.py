"""Upgrading a store of format version 1. Nothing else knows that version's tables.

Both upgrades run within one transaction of their caller. They rename a column that each write of version 1 names, so a
process of that version that is still running fails at its next write.
"""

import sqlite3
from typing import Protocol

from stepgraph.stores.sql import Row
from stepgraph.stores.sqlite.schema import SCHEMA, run_script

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

POSTGRES_ROWS = """
DELETE FROM {s}.snapshots;
DELETE FROM {s}.threads WHERE status IS NULL;
UPDATE {s}.threads SET token = NULL, expires = NULL WHERE token IS NOT NULL;
UPDATE {s}.stepgraph_format SET version = 2;
"""


class RunStatement(Protocol):
    """Runs a statement in the upgrade's transaction, and returns its rows."""

    def __call__(self, statement: str, /, *values: object) -> list[Row]: ...


def upgrade_sqlite(db: sqlite3.Connection) -> None:
    """Upgrade a SQLite file."""
    run_script(db, SQLITE_TABLES)


def upgrade_postgres(run: RunStatement, schema: str) -> None:
    """Upgrade the PostgreSQL schema with this quoted name."""
    from stepgraph.stores.postgres.functions import function_definitions
    from stepgraph.stores.postgres.schema import INBOX, INDEXES

    run((POSTGRES_TABLES + INBOX + INDEXES + POSTGRES_ROWS).format(s=schema) + function_definitions(schema))
