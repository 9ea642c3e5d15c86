"""The tables of a SQLite store."""

import sqlite3

from stepgraph.stores.base import FORMAT_VERSION
from stepgraph.stores.sql import THREAD_INDEXES

APPLICATION_ID = int.from_bytes(b"stpg")

# `token` and `owner` are those of the lease and of its process. Keys are never used twice, so a key is also the
# thread's identity. An entry's id is its thread's key in the high 32 bits and its number in the low ones, so that
# appending one touches a single tree.
SCHEMA = f"""
CREATE TABLE threads (
    key INTEGER PRIMARY KEY AUTOINCREMENT, thread TEXT NOT NULL UNIQUE, token INTEGER, owner TEXT,
    waiting INTEGER NOT NULL DEFAULT 0, posted INTEGER NOT NULL DEFAULT 0,
    status TEXT, created REAL, updated REAL, queue TEXT, due REAL, paused_since REAL,
    metadata TEXT, graph TEXT, title BLOB, error TEXT, pauses BLOB
);
{THREAD_INDEXES.format(threads="threads")}
CREATE INDEX threads_by_owner ON threads (owner, token) WHERE owner IS NOT NULL;
CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE snapshots (key INTEGER PRIMARY KEY, length INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE inbox (
    arrival INTEGER PRIMARY KEY, key INTEGER NOT NULL, name TEXT NOT NULL, value BLOB NOT NULL, UNIQUE (key, name)
);
CREATE TABLE items (space TEXT, name TEXT, expires REAL, value BLOB NOT NULL, PRIMARY KEY (space, name));
CREATE INDEX items_by_expiry ON items (expires) WHERE expires IS NOT NULL;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION}
"""


def run_script(db: sqlite3.Connection, script: str) -> None:
    """Run statements within the open transaction, which `executescript` would commit."""
    for statement in script.split(";"):
        db.execute(statement)


def entry_id(key: int, number: int) -> int:
    """The id of a thread's entry."""
    return key << 32 | number


def entry_ids(key: int, start: int = 0) -> tuple[int, int]:
    """The first and the last possible id of a thread's entries, from entry number `start`."""
    return entry_id(key, start), entry_id(key, 0xFFFFFFFF)
