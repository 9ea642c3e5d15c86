"""The statements that read and write threads. Each function runs within its caller's transaction."""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple, cast

import orjson

from stepgraph.stores.base import unknown
from stepgraph.stores.sql import HEAD_COLUMNS, NO_LIMIT, head_of, metadata_text
from stepgraph.stores.sqlite.schema import entry_id, entry_ids
from stepgraph.stores.values import NO_KEY, Blob, Claim, Commit, Head, Lease, Loaded, Position, earliest, without_writer

FIND = f"SELECT key, owner, token, posted, thread, status, {HEAD_COLUMNS} FROM threads WHERE thread = ?"
HEAD_VALUES = """(status, created, updated, metadata, graph, error, pauses, queue, due, paused_since, title)
= (?, ?, ?, ?, ?, ?, ?, coalesce(?, queue), ?, ?, ?)"""
SET_HEAD = f"UPDATE threads SET {HEAD_VALUES} WHERE key = ?"
SET_HEAD_AND_RELEASE = f"UPDATE threads SET {HEAD_VALUES}, owner = NULL, token = NULL WHERE key = ?"
APPEND = """
INSERT INTO entries SELECT ?, ? WHERE EXISTS (SELECT 1 FROM threads WHERE key = ? AND token = ? AND posted = ?)
"""
# The first value is all the entries joined, and the second says where each lies. A lease that is out of date gives its
# row no data, which fails the whole statement.
APPEND_ALL = """
INSERT INTO entries SELECT json_extract(value, '$.id'), (
    SELECT substr(?, json_extract(value, '$.start'), json_extract(value, '$.size')) FROM threads
    WHERE threads.key = json_extract(value, '$.key')
        AND token = json_extract(value, '$.token') AND posted = json_extract(value, '$.posted')
) FROM json_each(?)
"""


class ThreadRow(NamedTuple):
    """A thread's row. It has no head before its first commit, and no owner or token while it has no lease."""

    key: int
    owner: str | None
    token: int | None
    posted: int
    head: Head | None


class InboxCounts(NamedTuple):
    """As on a lease."""

    waiting: int
    posted: int


def find(db: sqlite3.Connection, thread: str) -> ThreadRow | None:
    """Read a thread's row."""
    row = db.execute(FIND, (thread,)).fetchone()
    if not row:
        return None
    key, owner, token, posted, _, status, *_ = row
    return ThreadRow(key, owner, token, posted, head_of(row[4:]) if status else None)


def length_of(db: sqlite3.Connection, key: int) -> int:
    """Count a thread's entries."""
    (last,) = db.execute("SELECT max(id) FROM entries WHERE id BETWEEN ? AND ?", entry_ids(key)).fetchone()
    return 0 if last is None else int(last) - entry_id(key, 0) + 1


def entries(db: sqlite3.Connection, key: int, start: int, limit: int = NO_LIMIT) -> list[Blob]:
    """Read a page of a thread's entries."""
    statement = "SELECT data FROM entries WHERE id BETWEEN ? AND ? ORDER BY id LIMIT ?"
    return [data for (data,) in db.execute(statement, (*entry_ids(key, start), limit)).fetchall()]


def load(db: sqlite3.Connection, key: int, head: Head, after: Position | None) -> Loaded:
    """Do what `Store.load` says, for a thread that was found."""
    position = Position(key, length_of(db, key))
    if after and position.continues(after):
        return Loaded(head, None, entries(db, key, after.length), position, is_continuation=True)
    start, snapshot = db.execute("SELECT length, data FROM snapshots WHERE key = ?", (key,)).fetchone() or (0, None)
    return Loaded(head, snapshot, entries(db, key, start), position)


def grant(db: sqlite3.Connection, claim: Claim, owner: str, row: ThreadRow | None) -> Lease:
    """Give a thread to a claim, making the thread if it has no row."""
    if row:
        key = row.key
        db.execute("UPDATE threads SET owner = ?, token = ? WHERE key = ?", (owner, claim.token, key))
    else:
        statement = "INSERT INTO threads (thread, owner, token) VALUES (?, ?, ?)"
        key = cast(int, db.execute(statement, (claim.thread, owner, claim.token)).lastrowid)
    if not row or not row.head:
        return Lease(claim.thread, key, claim.token, 0, None, identity=key)
    head = without_writer(row.head)
    return Lease(claim.thread, key, claim.token, length_of(db, key), head, head.waiting, row.posted, key)


def release(db: sqlite3.Connection, thread: str, token: int) -> None:
    """End a lease if it is still good. A thread to which nothing was committed goes with it."""
    db.execute("DELETE FROM threads WHERE thread = ? AND token = ? AND status IS NULL", (thread, token))
    db.execute("UPDATE threads SET owner = NULL, token = NULL WHERE thread = ? AND token = ?", (thread, token))


def commit(db: sqlite3.Connection, commit: Commit) -> InboxCounts | None:
    """Make a commit, or return None if its lease is no longer good."""
    lease = commit.lease
    if lease.key == NO_KEY:
        _make_deferred_thread(db, lease)
    key = lease.key
    statement = "SELECT waiting, posted, due FROM threads WHERE key = ? AND token = ?"
    row = db.execute(statement, (key, lease.fence)).fetchone()
    if not row:
        return None
    waiting, posted, due = row
    counts = InboxCounts(waiting, posted)
    db.executemany("INSERT INTO entries VALUES (?, ?)", enumerate(commit.entries, entry_id(key, lease.length)))
    if commit.rewritten:
        rewritten = [(entry, entry_id(key, number)) for number, entry in commit.rewritten]
        db.executemany("UPDATE entries SET data = ? WHERE id = ?", rewritten)
        db.execute("DELETE FROM snapshots WHERE key = ?", (key,))
    if commit.head:
        new_due = commit.head.due if commit.seen in (None, posted) else earliest(due, commit.head.due)
        db.execute(SET_HEAD_AND_RELEASE if commit.release else SET_HEAD, (*_head_values(commit.head, new_due), key))
    elif commit.release:
        release(db, lease.thread, lease.fence)
    if commit.snapshot is not None:
        db.execute(
            "REPLACE INTO snapshots VALUES (?, ?, ?)", (key, lease.length + len(commit.entries), commit.snapshot)
        )
    if commit.taken or commit.inbox:
        counts = _change_inbox(db, commit, counts)
    return counts


def append_all(db: sqlite3.Connection, commits: Sequence[Commit]) -> bool:
    """Make commits of one entry each, in one statement.

    Returns False and makes none of them if a lease was lost, or if something new was posted to a thread's inbox.
    """
    rows, start = [], 1
    for commit in commits:
        lease, size = commit.lease, len(commit.entries[0])
        place = {"id": entry_id(lease.key, lease.length), "start": start, "size": size}
        rows.append(place | {"key": lease.key, "token": lease.fence, "posted": lease.posted})
        start += size
    try:
        db.execute(APPEND_ALL, (b"".join(commit.entries[0] for commit in commits), orjson.dumps(rows).decode()))
    except sqlite3.IntegrityError:
        return False
    return True


def _make_deferred_thread(db: sqlite3.Connection, lease: Lease) -> None:
    """Give a deferred lease its row, unless the name is taken."""
    statement = "INSERT INTO threads (thread, token) VALUES (?, ?) ON CONFLICT DO NOTHING"
    added = db.execute(statement, (lease.thread, lease.fence))
    if added.rowcount:
        lease.key = lease.identity = cast(int, added.lastrowid)


def _head_values(head: Head, due: float | None) -> tuple[object, ...]:
    first_six = head.status, head.created, head.updated, metadata_text(head.metadata), head.graph, head.error
    return (*first_six, head.pauses, head.queue, due, head.paused_since, head.title)


def _add_item(db: sqlite3.Connection, key: int, name: str, value: Blob) -> bool:
    statement = "INSERT INTO inbox (key, name, value) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    return db.execute(statement, (key, name, value)).rowcount > 0


def _change_inbox(db: sqlite3.Connection, commit: Commit, before: InboxCounts) -> InboxCounts:
    key, removed, added = commit.lease.key, 0, 0
    for name in commit.taken:
        removed += db.execute("DELETE FROM inbox WHERE key = ? AND name = ?", (key, name)).rowcount
    for name, value in commit.inbox:
        if _add_item(db, key, name, value):
            added += 1
        else:
            db.execute("UPDATE inbox SET value = ? WHERE key = ? AND name = ?", (value, key, name))
    after = InboxCounts(before.waiting - removed + added, before.posted + added)
    db.execute("UPDATE threads SET waiting = ?, posted = ? WHERE key = ?", (*after, key))
    return after


def _key_and_due(db: sqlite3.Connection, thread: str) -> tuple[int, float | None]:
    row = db.execute("SELECT key, due FROM threads WHERE thread = ? AND status IS NOT NULL", (thread,)).fetchone()
    if not row:
        raise unknown(thread)
    return row[0], row[1]


def post(db: sqlite3.Connection, thread: str, name: str, value: Blob, due: float | None) -> bool:
    """Do what `Store.post` says."""
    key, stored_due = _key_and_due(db, thread)
    if not _add_item(db, key, name, value):
        return False
    statement = "UPDATE threads SET waiting = waiting + 1, posted = posted + 1, due = ? WHERE key = ?"
    db.execute(statement, (earliest(stored_due, due), key))
    return True


def assign(db: sqlite3.Connection, thread: str, queue: str, due: float | None) -> None:
    """Do what `Store.assign` says."""
    key, stored_due = _key_and_due(db, thread)
    db.execute("UPDATE threads SET queue = ?, due = ? WHERE key = ?", (queue, earliest(stored_due, due), key))


def delete(db: sqlite3.Connection, lease: Lease) -> None:
    """Remove a thread if the lease is still good."""
    if db.execute("DELETE FROM threads WHERE key = ? AND token = ?", (lease.key, lease.fence)).rowcount:
        db.execute("DELETE FROM entries WHERE id BETWEEN ? AND ?", entry_ids(lease.key))
        db.execute("DELETE FROM snapshots WHERE key = ?", (lease.key,))
        db.execute("DELETE FROM inbox WHERE key = ?", (lease.key,))
