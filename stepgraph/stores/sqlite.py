"""A store in one SQLite file, which any number of processes on one machine may share."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Sequence
from pathlib import Path

from stepgraph.errors import StoreError, ThreadError
from stepgraph.stores.base import Blob, Claim, Commit, Durability, Head, Lease, Query, Store, busy, lost, unknown
from stepgraph.stores.presence import Presence, is_present, sweep
from stepgraph.stores.sql import HEAD_COLUMNS, LAST_CHARACTER, NO_LIMIT, head_of, head_values, heads_statement
from stepgraph.stores.sqlite_file import SQLiteFile

STATUS = "CASE WHEN status != 'running' THEN status WHEN is_held(owner, key, fence) THEN status ELSE 'stalled' END"
FENCE = "SELECT 1 FROM threads WHERE key = ? AND fence = ?"
RELEASE = "UPDATE threads SET owner = NULL, fence = fence + 1 WHERE key = ? AND fence = ?"
SET_HEAD = f"UPDATE threads SET (status, {HEAD_COLUMNS}) = (?, ?, ?, ?, ?, ?, ?) WHERE key = ?"
UNEXPIRED = "(expires IS NULL OR expires > ?)"


def _ids(key: int, start: int = 0) -> tuple[int, int]:
    """The first and last possible entry ids of a thread, from entry number `start`."""
    return key << 32 | start, key << 32 | 0xFFFFFFFF


class SQLiteStore(Store):
    """The file is created readable by its owner only. With `create=False`, a missing one is an error."""

    def __init__(self, path: str | os.PathLike[str], *, durability: Durability = "disk", create: bool = True) -> None:
        self.path = Path(path).expanduser().resolve()
        self._presence: Presence | None = None
        self._held: set[tuple[int, int]] = set()
        self._unreleased: list[tuple[int, int]] = []
        is_held = weakref.WeakMethod(self._was_held)

        def setup(db: sqlite3.Connection) -> None:
            db.create_function("is_held", 3, lambda *lease: (test := is_held()) and test(*lease))

        self._file = SQLiteFile(self.path, durability, create, setup)
        _stores.add(self)

    def _is_held(self, owner: str | None, key: int, fence: int) -> bool:
        if self._presence and owner == self._presence.owner:
            return (key, fence) in self._held
        return owner is not None and is_present(self.path, owner)

    def _was_held(self, owner: str | None, key: int, fence: int) -> bool:
        """The same for a reader, whose row may be from just before the writer finished and let go."""
        return self._is_held(owner, key, fence) or (owner is not None and not self._has_fence(key, fence))

    def _has_fence(self, key: int, fence: int) -> bool:
        with self._file.reading() as db:
            return db.execute(FENCE, (key, fence)).fetchone() is not None

    def claim(self, claims: Sequence[Claim]) -> list[Lease | ThreadError]:
        # A claim means nothing after a power cut, so it needs no fsync.
        with self._file.write_lock:
            with self._file.writing(durable=False) as db:
                self._presence = self._presence or Presence(self.path)
                granted: set[tuple[int, int]] = set()
                leases = [self._claim(db, claim, self._presence.owner, granted) for claim in claims]
            self._held |= granted
            return leases

    def _claim(
        self, db: sqlite3.Connection, claim: Claim, us: str, granted: set[tuple[int, int]]
    ) -> Lease | ThreadError:
        row = db.execute(
            f"SELECT owner, key, fence, thread, status, {HEAD_COLUMNS} FROM threads WHERE thread = ?", (claim.thread,)
        ).fetchone()
        if row and not claim.steal and (row[1:3] in granted or self._is_held(*row[:3])):
            return busy(claim.thread)
        head = head_of(row[3:]) if row and row[4] else None
        if not head and not claim.create:
            return unknown(claim.thread)
        key, fence = db.execute(
            "INSERT INTO threads (thread, fence, owner) VALUES (?1, 1, ?2) "
            "ON CONFLICT (thread) DO UPDATE SET fence = fence + 1, owner = ?2 RETURNING key, fence",
            (claim.thread, us),
        ).fetchall()[0]
        granted.add((key, fence))
        if not head:
            return Lease(claim.thread, key, fence, 0, None)
        (last,) = db.execute("SELECT max(id) FROM entries WHERE id BETWEEN ? AND ?", _ids(key)).fetchone()
        head = head._replace(status="stalled") if head.status == "running" else head
        return Lease(claim.thread, key, fence, (last & 0xFFFFFFFF) + 1, head)

    def commit(self, commits: Sequence[Commit]) -> list[ThreadError | None]:
        ending = [(commit.lease.key, commit.lease.fence) for commit in commits if commit.release]
        with self._file.write_lock:
            try:
                with self._file.writing(durable=any(commit.entries or commit.head for commit in commits)) as db:
                    if self._unreleased:
                        db.executemany(RELEASE, self._unreleased)
                    refusals = [self._commit(db, commit) for commit in commits]
            except StoreError:
                # Other processes see these threads as busy until a write succeeds, or this process ends.
                self._unreleased += ending
                raise
            finally:
                self._held.difference_update(ending)
            self._unreleased.clear()
        for commit, refusal in zip(commits, refusals, strict=True):
            commit.lease.length += 0 if refusal else len(commit.entries)
        return refusals

    def _commit(self, db: sqlite3.Connection, commit: Commit) -> ThreadError | None:
        lease, entries, head, snapshot, release = commit
        if not db.execute(FENCE, (lease.key, lease.fence)).fetchone():
            return lost(lease.thread)
        db.executemany("INSERT INTO entries VALUES (?, ?)", enumerate(entries, lease.key << 32 | lease.length))
        length = lease.length + len(entries)
        if head:
            db.execute(SET_HEAD, (*head_values(head), lease.key))
        if snapshot is not None:
            db.execute("REPLACE INTO snapshots VALUES (?, ?, ?)", (lease.key, length, snapshot))
        if release:
            db.execute(RELEASE, (lease.key, lease.fence))
            db.execute("DELETE FROM threads WHERE key = ? AND status IS NULL", (lease.key,))
        return None

    def append(self, lease: Lease, entry: Blob) -> None:
        values = lease.key << 32 | lease.length, entry, lease.key, lease.fence
        with self._file.write_lock:
            try:
                added = self._file.writer().execute(f"INSERT INTO entries SELECT ?, ? WHERE EXISTS ({FENCE})", values)
            except sqlite3.Error as error:
                raise self._file.failure(error) from error
        if not added.rowcount:
            raise lost(lease.thread)
        lease.length += 1

    def holds(self, lease: Lease) -> bool:
        return self._has_fence(lease.key, lease.fence)

    def _find(self, db: sqlite3.Connection, thread: str) -> tuple[Head, int] | None:
        statement = f"SELECT thread, {STATUS}, {HEAD_COLUMNS}, key FROM threads WHERE thread = ? AND status IS NOT NULL"
        row = db.execute(statement, (thread,)).fetchone()
        return (head_of(row), row[-1]) if row else None

    def _entries(self, db: sqlite3.Connection, key: int, start: int, limit: int = NO_LIMIT) -> list[Blob]:
        statement = "SELECT data FROM entries WHERE id BETWEEN ? AND ? ORDER BY id LIMIT ?"
        return [data for (data,) in db.execute(statement, (*_ids(key, start), limit))]

    def load(self, thread: str) -> tuple[Head, list[Blob]] | None:
        with self._file.reading() as db:
            if not (found := self._find(db, thread)):
                return None
            head, key = found
            start, *snapshot = db.execute("SELECT length, data FROM snapshots WHERE key = ?", (key,)).fetchone() or (0,)
            return head, snapshot + self._entries(db, key, start)

    def read(self, thread: str, start: int, limit: int) -> list[Blob]:
        with self._file.reading() as db:
            row = db.execute("SELECT key FROM threads WHERE thread = ?", (thread,)).fetchone()
            return self._entries(db, row[0], start, limit) if row else []

    def head(self, thread: str) -> Head | None:
        with self._file.reading() as db:
            found = self._find(db, thread)
            return found[0] if found else None

    def heads(self, query: Query) -> list[Head]:
        with self._file.reading() as db:
            rows = db.execute(*heads_statement(query, table="threads", status=STATUS, find="instr", mark="?"))
            return [head_of(row) for row in rows]

    def delete(self, leases: Sequence[Lease]) -> None:
        try:
            with self._file.writing() as db:
                for lease in leases:
                    if db.execute("DELETE FROM threads WHERE key = ? AND fence = ?", (lease.key, lease.fence)).rowcount:
                        db.execute("DELETE FROM entries WHERE id BETWEEN ? AND ?", _ids(lease.key))
                        db.execute("DELETE FROM snapshots WHERE key = ?", (lease.key,))
        finally:
            self._held.difference_update((lease.key, lease.fence) for lease in leases)

    def put(self, space: str, key: str, value: Blob | None, ttl: float | None = None) -> None:
        now = time.time()
        with self._file.writing() as db:
            db.execute("DELETE FROM items WHERE expires <= ?", (now,))
            db.execute("DELETE FROM items WHERE space = ? AND key = ?", (space, key))
            if value is not None:
                db.execute(
                    "INSERT INTO items VALUES (?, ?, ?, ?)", (space, key, None if ttl is None else now + ttl, value)
                )

    def get(self, space: str, key: str) -> Blob | None:
        with self._file.reading() as db:
            statement = f"SELECT value FROM items WHERE space = ? AND key = ? AND {UNEXPIRED}"
            row = db.execute(statement, (space, key, time.time())).fetchone()
            return row[0] if row else None

    def scan(self, space: str, prefix: str, limit: int | None) -> list[tuple[str, Blob]]:
        with self._file.reading() as db:
            return db.execute(
                f"SELECT key, value FROM items WHERE space = ? AND key BETWEEN ? AND ? AND {UNEXPIRED} "
                "ORDER BY key LIMIT ?",
                (space, prefix, prefix + LAST_CHARACTER, time.time(), NO_LIMIT if limit is None else limit),
            ).fetchall()

    def compact(self) -> None:
        with self._file.writing() as db:
            db.execute("DELETE FROM items WHERE expires <= ?", (time.time(),))
        with self._file.write_lock:
            try:
                self._file.writer().executescript("PRAGMA wal_checkpoint(TRUNCATE)")
            except sqlite3.Error as error:
                raise self._file.failure(error) from error
        sweep(self.path)

    def close(self) -> None:
        with self._file.write_lock:
            self._file.close()
            # A run that is still going keeps its thread.
            if self._presence and not self._held:
                self._presence.leave()
                self._presence = None


_stores: "weakref.WeakSet[SQLiteStore]" = weakref.WeakSet()
_forking: list[SQLiteStore] = []


def _before_fork() -> None:
    """No connection may cross a fork. Both sides open new ones when they next need them."""
    _forking[:] = _stores
    for store in _forking:
        store._file.write_lock.acquire()
        store._file.close()


def _after_fork(child: bool) -> None:
    while _forking:
        store = _forking.pop()
        if child:
            store._held, store._presence, store._file.write_lock = set(), None, threading.RLock()
        else:
            store._file.write_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
    )
