"""A store in one SQLite file, which any number of processes on one machine may share.

A lease is good until it is released or taken, or its process ends. The file says which process owns each lease, and
that process's `WriterLock` says whether it is alive.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from stepgraph.errors import ThreadError
from stepgraph.keywords import suggests_keywords
from stepgraph.stores.base import Store, busy, lost, unknown
from stepgraph.stores.forking import ForkAware, watch_forks
from stepgraph.stores.sql import LAST_CHARACTER, NO_LIMIT, Dialect, head_of
from stepgraph.stores.sqlite import threads
from stepgraph.stores.sqlite.connection import Work
from stepgraph.stores.sqlite.file import SQLiteFile
from stepgraph.stores.sqlite.schema import entry_id
from stepgraph.stores.sqlite.writer_lock import WriterLock, is_alive, remove_dead_locks
from stepgraph.stores.values import (
    Blob,
    Claim,
    Commit,
    Durability,
    Head,
    InboxItem,
    Lease,
    Loaded,
    Position,
    Query,
    without_writer,
)

T = TypeVar("T")

UNEXPIRED = "(expires IS NULL OR expires > ?)"
GET_VALUE = f"SELECT value, expires FROM items WHERE space = ? AND name = ? AND {UNEXPIRED}"
DROP_EXPIRED = "DELETE FROM items WHERE expires <= ?"
MOST_JOINED_BYTES = 2**22
"""The entries of a larger batch are written one by one, so that they need not be copied."""


class _WriterGoneError(Exception):
    """A running thread's writer is no longer there. Only a newer transaction can tell if it died, or just finished."""


def _keep(db: sqlite3.Connection, space: str, key: str, value: Blob | None, expires: float | None) -> None:
    db.execute(DROP_EXPIRED, (time.time(),))
    db.execute("DELETE FROM items WHERE space = ? AND name = ?", (space, key))
    if value is not None:
        db.execute("INSERT INTO items VALUES (?, ?, ?, ?)", (space, key, expires, value))


class SQLiteStore(Store, ForkAware):
    """A store in one SQLite file. A new file is readable by its owner only, and an older format is upgraded.

    Args:
        path: The file. It must be on a local disk.
        durability: With `"disk"` a commit outlasts a power cut. With `"process"` it outlasts only a crash of the
            process, and is faster.
        create: Whether to make the file if it is missing.

    Raises:
        StoreError: The file is missing, is not a store, or has a newer format.

    Attributes:
        path: The file's absolute path.
    """

    @suggests_keywords
    def __init__(self, path: str | os.PathLike[str], *, durability: Durability = "disk", create: bool = True) -> None:
        self.path = Path(path).expanduser().resolve()
        self._writer_lock: WriterLock | None = None
        # The tokens of this object's leases, and the leases that have ended here but perhaps not yet in the file.
        self._held: set[int] = set()
        self._unreleased: set[tuple[str, int]] = set()
        self._file = SQLiteFile(self.path, durability, create)
        watch_forks(self)

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self.path)!r})"

    def before_fork(self) -> None:
        self._file.write_lock.acquire()
        if self._writer_lock:
            self._writer_lock.before_fork()

    def after_fork(self, is_child: bool) -> None:
        try:
            if self._writer_lock:
                self._writer_lock.after_fork(is_child)
            if is_child:
                self._writer_lock, self._held, self._unreleased = None, set(), set()
        finally:
            self._file.write_lock.release()

    def _is_held(self, owner: str | None, token: int | None, is_alive: Callable[[Path, str], bool] = is_alive) -> bool:
        writer_lock = self._writer_lock
        if writer_lock and owner == writer_lock.owner:
            return token in self._held
        return owner is not None and is_alive(self.path, owner)

    def _write(self, work: Work[T], ending: Sequence[tuple[str, int]] = (), *, durable: bool = True) -> T:
        """Run a write transaction. The leases in `ending` end whether it succeeds or not.

        If it fails, other processes see those threads as busy until a later write succeeds, or this process ends.
        """

        def transaction(db: sqlite3.Connection) -> T:
            result = work(db)
            for thread, token in overdue:
                threads.release(db, thread, token)
            return result

        tokens = {token for _, token in ending}
        with self._file.write_lock:
            overdue = self._unreleased.copy()
            try:
                self._unreleased.update(ending)
                result = self._file.write(transaction, durable=durable)
            finally:
                self._held -= tokens
            self._unreleased.difference_update(overdue, ending)
            return result

    def claim(self, claims: Sequence[Claim]) -> list[Lease | ThreadError]:
        if all(claim.may_defer for claim in claims):
            return [claim.deferred_lease() for claim in claims]
        try:
            # A claim means nothing after a power cut, so it needs no fsync.
            return self._write(lambda db: [self._claim(db, claim) for claim in claims], durable=False)
        except BaseException:
            self._held.difference_update(claim.token for claim in claims)
            self._unreleased.update((claim.thread, claim.token) for claim in claims)
            raise

    def _claim(self, db: sqlite3.Connection, claim: Claim) -> Lease | ThreadError:
        row = threads.find(db, claim.thread)
        if claim.is_withdrawn or (row and not claim.steal and self._is_held(row.owner, row.token)):
            return busy(claim.thread)
        if not claim.create and not (row and row.head):
            return unknown(claim.thread)
        if not self._writer_lock:
            self._writer_lock = WriterLock(self.path)
        self._held.add(claim.token)
        return threads.grant(db, claim, self._writer_lock.owner, row)

    def release(self, claim: Claim) -> None:
        claim.is_withdrawn = True
        lease = claim.thread, claim.token
        with self._file.write_lock:
            if claim.token in self._held or lease in self._unreleased:
                self._write(lambda db: threads.release(db, *lease), [lease], durable=False)

    def commit(self, commits: Sequence[Commit]) -> list[ThreadError | None]:
        if self._try_to_append_all(commits):
            return [None] * len(commits)
        ending = [(commit.lease.thread, commit.lease.fence) for commit in commits if commit.release]
        durable = any(commit.has_data for commit in commits)
        outcomes = self._write(lambda db: [threads.commit(db, commit) for commit in commits], ending, durable=durable)
        refusals: list[ThreadError | None] = []
        for commit, counts in zip(commits, outcomes, strict=True):
            lease = commit.lease
            if counts:
                lease.length += len(commit.entries)
                lease.waiting, lease.posted = counts
            refusals.append(None if counts else lost(lease.thread))
        return refusals

    def _try_to_append_all(self, commits: Sequence[Commit]) -> bool:
        """Write a batch of plain steps in one statement. Returns False, having written nothing, if that cannot be done.

        Python releases the GIL for each statement, and may wait milliseconds to get it back from a busy event loop.
        """
        are_steps = len(commits) > 1 and all(commit.is_one_entry for commit in commits)
        if not are_steps or sum(len(commit.entries[0]) for commit in commits) > MOST_JOINED_BYTES:
            return False
        if not self._file.write_alone(partial(threads.append_all, commits=commits)):
            return False
        for commit in commits:
            commit.lease.length += 1
        return True

    def append(self, lease: Lease, entry: Blob) -> None:
        values = entry_id(lease.key, lease.length), entry, lease.key, lease.fence, lease.posted
        if self._file.write_alone(lambda db: db.execute(threads.APPEND, values).rowcount):
            lease.length += 1
        else:
            # The lease was lost, or something has been posted. A full commit finds out which.
            super().append(lease, entry)

    def holds(self, lease: Lease) -> bool:
        statement = "SELECT 1 FROM threads WHERE key = ? AND token = ?"
        return lease.fence in self._held and bool(self._file.rows(statement, (lease.key, lease.fence), is_poll=True))

    def _read_thread(self, thread: str, read: Callable[[sqlite3.Connection, int, Head], T]) -> T | None:
        """Call `read` with a thread's key and reported head, in the transaction that found them."""
        dead_tokens: set[int | None] = {None}

        def attempt(db: sqlite3.Connection) -> T | None:
            row = threads.find(db, thread)
            if not row or not row.head:
                return None
            if row.token in dead_tokens:
                return read(db, row.key, without_writer(row.head))
            if row.head.status != "running" or self._is_held(row.owner, row.token):
                return read(db, row.key, row.head)
            dead_tokens.add(row.token)
            raise _WriterGoneError

        while True:
            with suppress(_WriterGoneError):
                return self._file.read(attempt)

    def load(self, thread: str, after: Position | None = None) -> Loaded | None:
        return self._read_thread(thread, partial(threads.load, after=after))

    def head(self, thread: str) -> Head | None:
        return self._read_thread(thread, lambda db, key, head: head)

    def read(self, thread: str, start: int, limit: int) -> list[Blob]:
        def page(db: sqlite3.Connection) -> list[Blob]:
            row = db.execute("SELECT key FROM threads WHERE thread = ?", (thread,)).fetchone()
            return threads.entries(db, row[0], start, limit) if row else []

        return self._file.read(page)

    def _dialect(self) -> Dialect:
        """Find the leases of dead writers first, so that a writer that finishes meanwhile is not taken for one."""
        leases = self._file.rows("SELECT owner, token FROM threads WHERE owner IS NOT NULL")
        is_alive_once = cache(is_alive)
        dead = ", ".join(f"{token:d}" for owner, token in leases if not self._is_held(owner, token, is_alive_once))
        return Dialect("threads", is_held=f"(token IS NOT NULL AND token NOT IN ({dead}))", find="instr", mark="?")

    def heads(self, query: Query) -> list[Head]:
        return [head_of(row) for row in self._file.rows(*self._dialect().heads(query))]

    def count(self, query: Query) -> int:
        return int(self._file.rows(*self._dialect().count(query))[0][0])

    def delete(self, leases: Sequence[Lease]) -> None:
        def delete_all(db: sqlite3.Connection) -> None:
            for lease in leases:
                threads.delete(db, lease)

        self._write(delete_all, [(lease.thread, lease.fence) for lease in leases])

    def post(self, thread: str, key: str, value: Blob, due: float | None = None) -> bool:
        return self._write(lambda db: threads.post(db, thread, key, value, due))

    def inbox(self, thread: str) -> list[InboxItem]:
        statement = "SELECT name, value FROM inbox JOIN threads USING (key) WHERE thread = ? ORDER BY arrival"
        return [InboxItem(*row) for row in self._file.rows(statement, (thread,))]

    def assign(self, thread: str, queue: str, due: float | None) -> None:
        self._write(lambda db: threads.assign(db, thread, queue, due))

    def put(self, space: str, key: str, value: Blob | None, ttl: float | None = None) -> None:
        expires = None if ttl is None else time.time() + ttl
        self._write(lambda db: _keep(db, space, key, value, expires))

    def swap(self, space: str, key: str, expected: Blob | None, value: Blob | None) -> bool:
        def compare_and_set(db: sqlite3.Connection) -> bool:
            found, expires = db.execute(GET_VALUE, (space, key, time.time())).fetchone() or (None, None)
            if found != expected:
                return False
            _keep(db, space, key, value, expires)
            return True

        return self._write(compare_and_set)

    def get(self, space: str, key: str) -> Blob | None:
        rows = self._file.rows(GET_VALUE, (space, key, time.time()))
        return rows[0][0] if rows else None

    def time_left(self, space: str, key: str) -> float | None:
        rows = self._file.rows("SELECT expires - ? FROM items WHERE space = ? AND name = ?", (time.time(), space, key))
        return rows[0][0] if rows else 0.0

    def scan(self, space: str, prefix: str, limit: int | None) -> list[tuple[str, Blob]]:
        rows = self._file.rows(
            f"SELECT name, value FROM items WHERE space = ? AND name BETWEEN ? AND ? AND {UNEXPIRED} "
            "ORDER BY name LIMIT ?",
            (space, prefix, prefix + LAST_CHARACTER, time.time(), NO_LIMIT if limit is None else limit),
        )
        return [(key, value) for key, value in rows]

    def scan_spaces(self, prefix: str) -> list[str]:
        statement = f"SELECT DISTINCT space FROM items WHERE space BETWEEN ? AND ? AND {UNEXPIRED} ORDER BY space"
        return [space for (space,) in self._file.rows(statement, (prefix, prefix + LAST_CHARACTER, time.time()))]

    def clear(self, spaces: Sequence[str]) -> None:
        self._write(lambda db: db.executemany("DELETE FROM items WHERE space = ?", zip(spaces)).rowcount)

    def version(self) -> object:
        return self._file.version()

    def wait_for_change(self, token: object, seconds: float) -> object:
        return self._file.watchers.wait(self._file.version, token, seconds)

    def scrub(self) -> None:
        self._file.scrub()

    def backup(self, path: str | os.PathLike[str]) -> None:
        self._file.backup(Path(path).expanduser().resolve())

    def compact(self) -> None:
        self._write(lambda db: db.execute(DROP_EXPIRED, (time.time(),)))
        self._file.scrub()
        remove_dead_locks(self.path)

    def close(self) -> None:
        self._file.close()
        with self._file.write_lock:
            # A run that is still going keeps its thread.
            if self._writer_lock and not self._held:
                writer_lock, self._writer_lock = self._writer_lock, None
                writer_lock.close()
