"""The whole store contract on top of three operations, for a database that we have no store for.

Each thread has one row with its head and its lease. Every write to a thread replaces that row, on condition that it has
not changed since it was read, and writes the thread's other rows with it.
"""

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import TypeVar

import msgspec
import orjson

from stepgraph.durations import to_timeout
from stepgraph.errors import StoreError, ThreadError
from stepgraph.keywords import suggests_keywords
from stepgraph.stores.base import Store, busy, lost, unknown
from stepgraph.stores.leases import LeaseKeeper
from stepgraph.stores.values import (
    Blob,
    Claim,
    Commit,
    Head,
    InboxItem,
    Lease,
    Loaded,
    Position,
    Query,
    earliest,
    new_token,
    without_writer,
)

__all__ = ["KeyValueStore"]

T = TypeVar("T")
Changes = dict[str, bytes | None]


class _Thread(msgspec.Struct):
    """A thread's own row. `key` is random, and names its other rows."""

    key: int
    token: int | None = None
    expires: float = 0
    head: Head | None = None
    length: int = 0
    snapshot_length: int | None = None
    inbox: list[str] = []
    posted: int = 0

    @property
    def is_held(self) -> bool:
        return self.token is not None and self.expires > time.time()

    def reported_head(self, is_held: bool) -> Head | None:
        if not self.head:
            return None
        head = self.head._replace(waiting=len(self.inbox))
        return head if is_held else without_writer(head)

    def row(self, kind: str, name: object = "") -> str:
        return f"part/{self.key}/{kind}/{name}"

    def entry_row(self, number: int) -> str:
        return self.row("entry", f"{number:010}")


class _Value(msgspec.Struct):
    value: bytes
    expires: float


def _value_row(space: str, key: str) -> str:
    # JSON has no raw line break, so the first one ends the space's name.
    return f"value/{orjson.dumps(space).decode()}\n{key}"


def _unexpired(row: bytes | None) -> _Value | None:
    if row is None:
        return None
    found = msgspec.msgpack.decode(row, type=_Value)
    return found if found.expires > time.time() else None


def _apply(commit: Commit, thread: _Thread, changes: Changes) -> None:
    if commit.rewritten:
        thread.snapshot_length, changes[thread.row("snapshot")] = None, None
    for number, entry in [*commit.rewritten, *enumerate(commit.entries, thread.length)]:
        changes[thread.entry_row(number)] = entry
    thread.length += len(commit.entries)
    thread.head = commit.head_over(thread.head, thread.posted)
    if commit.snapshot is not None:
        thread.snapshot_length, changes[thread.row("snapshot")] = thread.length, commit.snapshot
    for key in set(commit.taken).intersection(thread.inbox):
        thread.inbox.remove(key)
        changes[thread.row("inbox", key)] = None
    for key, value in commit.inbox:
        _add_item(thread, changes, key, value)
    if commit.release:
        thread.token = None


def _add_item(thread: _Thread, changes: Changes, key: str, value: bytes) -> None:
    changes[thread.row("inbox", key)] = value
    if key not in thread.inbox:
        thread.inbox.append(key)
        thread.posted += 1


class KeyValueStore(Store):
    """A base for your own store, on any database that has ordered keys and a conditional write.

    Implement `get_row`, `scan_rows` and `write_rows`. They may be called from any OS thread, and should raise
    `StoreError` if the database fails. Listing threads reads every thread's row, so override `heads` if yours are many.

    Args:
        lease_seconds: How long the thread of a writer that died stays busy. The machines' clocks must agree to well
            within this time, or a live writer may lose its thread.

    Raises:
        StoreError: `lease_seconds` is not above 0.
    """

    @suggests_keywords
    def __init__(self, *, lease_seconds: float | timedelta = 5) -> None:
        self._lease_seconds = to_timeout(lease_seconds, "lease_seconds", StoreError)
        self._keeper = LeaseKeeper(self._renew, self._lease_seconds)

    @abstractmethod
    def get_row(self, key: str) -> bytes | None:
        """Read the latest value of a row, or None if there is none.

        Args:
            key: The row's key.
        """

    @abstractmethod
    def scan_rows(self, start: str, stop: str) -> list[tuple[str, bytes]]:
        """List keys and values, in order of the keys' code points, which is also the order of their UTF-8 bytes.

        Args:
            start: The lowest key to include.
            stop: The lowest key to leave out.
        """

    @abstractmethod
    def write_rows(self, key: str, expected: bytes | None, changes: Mapping[str, bytes | None]) -> bool:
        """Make all the changes at once and durably, but only if one row still has the expected value.

        Args:
            key: The row to check.
            expected: What it must hold. None means that it must be missing.
            changes: The new value for each key. None removes a row.

        Returns:
            Whether the changes were made.
        """

    def _starting_with(self, prefix: str) -> list[tuple[str, bytes]]:
        return self.scan_rows(prefix, f"{prefix}\U0010ffff")

    def _thread(self, name: str) -> _Thread | None:
        row = self.get_row(f"thread/{name}")
        return None if row is None else msgspec.msgpack.decode(row, type=_Thread)

    def _update(self, name: str, change: Callable[[_Thread, Changes], T]) -> T:
        """Let `change` alter a thread's row and name other rows to write. Try again if another wrote first."""
        key = f"thread/{name}"
        while True:
            before = self.get_row(key)
            thread = _Thread(new_token()) if before is None else msgspec.msgpack.decode(before, type=_Thread)
            changes: Changes = {}
            result = change(thread, changes)
            # A thread with neither a head nor a lease does not exist.
            changes[key] = msgspec.msgpack.encode(thread) if thread.head or thread.token is not None else None
            if changes == {key: before} or self.write_rows(key, before, changes):
                return result

    def _renew(self, leases: list[Lease]) -> list[int]:
        def renew(lease: Lease) -> bool:
            def extend(thread: _Thread, _: Changes) -> bool:
                if thread.token == lease.fence and thread.expires < time.time() + self._lease_seconds * 0.8:
                    thread.expires = time.time() + self._lease_seconds
                return thread.token == lease.fence

            return self._update(lease.thread, extend)

        return [lease.fence for lease in leases if not renew(lease)]

    def claim(self, claims: Sequence[Claim]) -> list[Lease | ThreadError]:
        return [self._claim(claim) for claim in claims]

    def _claim(self, claim: Claim) -> Lease | ThreadError:
        def grant(thread: _Thread, _: Changes) -> tuple[Lease | ThreadError, int | None]:
            if thread.is_held and not claim.steal:
                return busy(claim.thread), None
            if not thread.head and not claim.create:
                return unknown(claim.thread), None
            ousted, thread.token, thread.expires = thread.token, claim.token, time.time() + self._lease_seconds
            head, counts = thread.reported_head(is_held=False), (len(thread.inbox), thread.posted)
            return Lease(claim.thread, thread.key, claim.token, thread.length, head, *counts, thread.key), ousted

        outcome, ousted = self._update(claim.thread, grant)
        if ousted is not None:
            self._keeper.forget([ousted])
        if isinstance(outcome, Lease):
            self._keeper.keep(outcome)
        if claim.is_withdrawn:
            self.release(claim)
            return busy(claim.thread)
        return outcome

    def release(self, claim: Claim) -> None:
        claim.is_withdrawn = True
        self._commit(Commit(Lease(claim.thread, 0, claim.token, 0, None), release=True))

    def commit(self, commits: Sequence[Commit]) -> list[ThreadError | None]:
        return [self._commit(commit) for commit in commits]

    def _commit(self, commit: Commit) -> ThreadError | None:
        lease = commit.lease

        def write(thread: _Thread, changes: Changes) -> _Thread | None:
            if thread.token != lease.fence:
                return None
            _apply(commit, thread, changes)
            return thread

        if commit.release:
            self._keeper.forget([lease.fence])
        written = self._update(lease.thread, write)
        if not written:
            self._keeper.forget([lease.fence])
            return lost(lease.thread)
        lease.length, lease.waiting, lease.posted = written.length, len(written.inbox), written.posted
        return None

    def holds(self, lease: Lease) -> bool:
        return self._keeper.holds(lease.fence)

    def _entries(self, thread: _Thread, start: int, stop: int) -> list[Blob]:
        return [entry for _, entry in self.scan_rows(thread.entry_row(start), thread.entry_row(stop))]

    def load(self, thread: str, after: Position | None = None) -> Loaded | None:
        while (found := self._thread(thread)) and (head := found.reported_head(found.is_held)):
            position = Position(found.key, found.length)
            if after and position.continues(after):
                loaded = Loaded(head, None, self._entries(found, after.length, found.length), position, True)
            else:
                entries = self._entries(found, found.snapshot_length or 0, found.length)
                loaded = Loaded(head, self.get_row(found.row("snapshot")), entries, position)
            # Entries only grow. So these rows belong together, unless the thread or its snapshot was replaced.
            now = self._thread(thread)
            if now and (now.key, now.snapshot_length) == (found.key, found.snapshot_length):
                return loaded
        return None

    def read(self, thread: str, start: int, limit: int) -> list[Blob]:
        found = self._thread(thread)
        if not found or start >= found.length:
            return []
        return self._entries(found, start, min(start + limit, found.length))

    def head(self, thread: str) -> Head | None:
        found = self._thread(thread)
        return found.reported_head(found.is_held) if found else None

    def heads(self, query: Query) -> list[Head]:
        threads = []
        for _, row in self._starting_with("thread/"):
            thread = msgspec.msgpack.decode(row, type=_Thread)
            if head := thread.reported_head(thread.is_held):
                threads.append((head, thread.is_held))
        return query.select(threads)

    def delete(self, leases: Sequence[Lease]) -> None:
        self._keeper.forget(lease.fence for lease in leases)
        for lease in leases:
            self._delete(lease)

    def _delete(self, lease: Lease) -> None:
        def remove(thread: _Thread, changes: Changes) -> None:
            if thread.token == lease.fence:
                changes.update((key, None) for key, _ in self._starting_with(f"part/{thread.key}/"))
                thread.head = thread.token = None

        self._update(lease.thread, remove)

    def post(self, thread: str, key: str, value: Blob, due: float | None = None) -> bool:
        def add(found: _Thread, changes: Changes) -> bool:
            if not found.head:
                raise unknown(thread)
            if key in found.inbox:
                return False
            found.head = found.head._replace(due=earliest(found.head.due, due))
            _add_item(found, changes, key, value)
            return True

        return self._update(thread, add)

    def inbox(self, thread: str) -> list[InboxItem]:
        found = self._thread(thread)
        if not found:
            return []
        items = [InboxItem(key, self.get_row(found.row("inbox", key))) for key in found.inbox]
        return [item for item in items if item.value is not None]

    def assign(self, thread: str, queue: str, due: float | None) -> None:
        def hand_over(found: _Thread, _: Changes) -> None:
            if not found.head:
                raise unknown(thread)
            found.head = found.head._replace(queue=queue, due=earliest(found.head.due, due))

        self._update(thread, hand_over)

    def _replace_value(self, key: str, before: bytes | None, value: Blob | None, expires: float) -> bool:
        after = None if value is None else msgspec.msgpack.encode(_Value(value, expires))
        return self.write_rows(key, before, {key: after})

    def put(self, space: str, key: str, value: Blob | None, ttl: float | None = None) -> None:
        row, expires = _value_row(space, key), math.inf if ttl is None else time.time() + ttl
        while not self._replace_value(row, self.get_row(row), value, expires):
            pass

    def swap(self, space: str, key: str, expected: Blob | None, value: Blob | None) -> bool:
        before = self.get_row(_value_row(space, key))
        found = _unexpired(before)
        if (found.value if found else None) != expected:
            return False
        return self._replace_value(_value_row(space, key), before, value, found.expires if found else math.inf)

    def get(self, space: str, key: str) -> Blob | None:
        found = _unexpired(self.get_row(_value_row(space, key)))
        return found.value if found else None

    def time_left(self, space: str, key: str) -> float | None:
        found = _unexpired(self.get_row(_value_row(space, key)))
        if not found:
            return 0.0
        return None if found.expires == math.inf else found.expires - time.time()

    def scan(self, space: str, prefix: str, limit: int | None) -> list[tuple[str, Blob]]:
        rows = [
            (key.partition("\n")[2], _unexpired(row)) for key, row in self._starting_with(_value_row(space, prefix))
        ]
        return [(key, found.value) for key, found in rows if found][:limit]

    def scan_spaces(self, prefix: str) -> list[str]:
        rows = self._starting_with(_value_row(prefix, "").removesuffix('"\n'))
        names = {key.removeprefix("value/").partition("\n")[0] for key, row in rows if _unexpired(row)}
        return sorted(map(orjson.loads, names))

    def compact(self) -> None:
        for key, row in self._starting_with("value/"):
            if not _unexpired(row):
                self.write_rows(key, row, {key: None})
