"""A store in this process's memory. It keeps records as objects, so nothing is encoded.

Each write first works out what changes, and then makes all of its assignments with no call between them. Python
handles Ctrl-C only at calls and in loops, so a write is made whole or not at all.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from stepgraph.errors import ThreadError
from stepgraph.locks import Lock
from stepgraph.stores.base import Store, busy, lost, unknown
from stepgraph.stores.forking import ForkAware, watch_forks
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
    without_writer,
)
from stepgraph.stores.watching import Watchers


@dataclass(slots=True)
class _Thread:
    key: int
    token: int | None = None
    head: Head | None = None
    entries: list[Blob] = field(default_factory=list)
    snapshot: Blob | None = None
    snapshot_length: int = 0
    inbox: dict[str, Blob] = field(default_factory=dict)
    posted: int = 0

    def reported_head(self, is_held: bool) -> Head | None:
        head = self.head
        if head and head.waiting != len(self.inbox):
            head = head._replace(waiting=len(self.inbox))
        if head and not is_held:
            head = without_writer(head)
        return head

    def inbox_after(self, commit: Commit) -> tuple[dict[str, Blob], int]:
        """The inbox, and the number of items ever posted."""
        if not commit.taken and not commit.inbox:
            return self.inbox, self.posted
        inbox = self.inbox.copy()
        for key in commit.taken:
            inbox.pop(key, None)
        kept = len(inbox)
        inbox.update(commit.inbox)
        return inbox, self.posted + len(inbox) - kept

    def entries_before(self, commit: Commit) -> list[Blob]:
        if not commit.rewritten:
            return self.entries
        entries = self.entries.copy()
        for number, entry in commit.rewritten:
            entries[number] = entry
        return entries


class _Value(NamedTuple):
    value: Blob | None
    expires: float


MISSING = _Value(None, -math.inf)


class MemoryStore(Store, ForkAware):
    """A store whose threads last as long as this object. Several runtimes may share one."""

    encoded = False

    def __init__(self) -> None:
        self._threads: dict[str, _Thread] = {}
        self._spaces: dict[str, dict[str, _Value]] = {}
        self._changes = Watchers()
        self._lock = Lock()
        watch_forks(self)

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork(self, is_child: bool) -> None:
        self._lock.release()

    def claim(self, claims: Sequence[Claim]) -> list[Lease | ThreadError]:
        with self._lock:
            return [self._claim(claim) for claim in claims]

    def _claim(self, claim: Claim) -> Lease | ThreadError:
        # A new thread's key is the token that made it, so a later thread of the same name has another.
        thread = self._threads.get(claim.thread) or _Thread(claim.token)
        if claim.is_withdrawn or (thread.token is not None and not claim.steal):
            return busy(claim.thread)
        if not claim.create and not thread.head:
            return unknown(claim.thread, self)
        thread.token = claim.token
        self._threads[claim.thread] = thread
        head, length, waiting = thread.reported_head(is_held=False), len(thread.entries), len(thread.inbox)
        return Lease(claim.thread, thread.key, claim.token, length, head, waiting, thread.posted, thread.key)

    def release(self, claim: Claim) -> None:
        claim.is_withdrawn = True
        self.commit([Commit(Lease(claim.thread, 0, claim.token, 0, None), release=True)])

    def _held_by(self, lease: Lease) -> _Thread | None:
        thread = self._threads.get(lease.thread)
        if thread and thread.token == lease.fence:
            return thread
        return None

    def commit(self, commits: Sequence[Commit]) -> list[ThreadError | None]:
        with self._lock:
            return [self._commit(commit) for commit in commits]

    def _commit(self, commit: Commit) -> ThreadError | None:
        lease = commit.lease
        thread = self._held_by(lease)
        if not thread:
            return lost(lease.thread)
        head, entries = commit.head_over(thread.head, thread.posted), thread.entries_before(commit)
        inbox, posted = thread.inbox_after(commit)
        length, waiting = len(entries) + len(commit.entries), len(inbox)
        # Waiters cannot look until the lock is free, so they may be told first.
        self._changes.wake()

        entries += commit.entries
        thread.head, thread.entries, thread.inbox, thread.posted = head, entries, inbox, posted
        lease.length, lease.waiting, lease.posted = length, waiting, posted
        if commit.rewritten:
            thread.snapshot, thread.snapshot_length = None, 0
        if commit.snapshot is not None:
            thread.snapshot, thread.snapshot_length = commit.snapshot, length
        if commit.release:
            thread.token = None
            if not length:
                del self._threads[lease.thread]
        return None

    def append(self, lease: Lease, entry: Blob) -> None:
        with self._lock:
            thread = self._threads.get(lease.thread)
            if thread is None or thread.token != lease.fence:
                raise lost(lease.thread)
            self._changes.wake()
            if lease.posted != thread.posted:
                lease.waiting, lease.posted = len(thread.inbox), thread.posted
            lease.length += 1
            thread.entries.append(entry)

    def holds(self, lease: Lease) -> bool:
        return self._held_by(lease) is not None

    def load(self, thread: str, after: Position | None = None) -> Loaded | None:
        with self._lock:
            head = self.head(thread)
            if not head:
                return None
            kept = self._threads[thread]
            position = Position(kept.key, len(kept.entries))
            if after and position.continues(after):
                return Loaded(head, None, kept.entries[after.length :], position, is_continuation=True)
            return Loaded(head, kept.snapshot, kept.entries[kept.snapshot_length :], position)

    def read(self, thread: str, start: int, limit: int) -> list[Blob]:
        kept = self._threads.get(thread)
        return kept.entries[start : start + limit] if kept else []

    def head(self, thread: str) -> Head | None:
        with self._lock:
            kept = self._threads.get(thread)
            return kept.reported_head(kept.token is not None) if kept else None

    def heads(self, query: Query) -> list[Head]:
        threads = []
        with self._lock:
            for thread in list(self._threads.values()):
                is_held = thread.token is not None
                if head := thread.reported_head(is_held):
                    threads.append((head, is_held))
        return query.select(threads)

    def delete(self, leases: Sequence[Lease]) -> None:
        with self._lock:
            self._changes.wake()
            for lease in filter(self.holds, leases):
                del self._threads[lease.thread]

    def _existing(self, thread: str) -> tuple[_Thread, Head]:
        kept = self._threads.get(thread)
        if not kept or not kept.head:
            raise unknown(thread, self)
        return kept, kept.head

    def post(self, thread: str, key: str, value: Blob, due: float | None = None) -> bool:
        with self._lock:
            kept, head = self._existing(thread)
            if key in kept.inbox:
                return False
            self._changes.wake()
            kept.head = head._replace(due=earliest(head.due, due))
            kept.inbox[key] = value
            kept.posted += 1
            return True

    def inbox(self, thread: str) -> list[InboxItem]:
        with self._lock:
            kept = self._threads.get(thread)
            return [InboxItem(*item) for item in kept.inbox.items()] if kept else []

    def assign(self, thread: str, queue: str, due: float | None) -> None:
        with self._lock:
            kept, head = self._existing(thread)
            self._changes.wake()
            kept.head = head._replace(queue=queue, due=earliest(head.due, due))

    def _unexpired(self, space: str, key: str) -> _Value:
        found = self._spaces.get(space, {}).get(key, MISSING)
        return found if found.expires > time.time() else MISSING

    def _keep(self, space: str, key: str, value: Blob | None, expires: float) -> None:
        values = self._spaces.setdefault(space, {})
        self._changes.wake()
        if value is None:
            values.pop(key, None)
        else:
            kept = _Value(value, expires)
            if key in values:
                del values[key]
            values[key] = kept
        # The oldest values are the likeliest to have expired. Dropping two for each write keeps up with them.
        for oldest in list(islice(values, 2)):
            if values[oldest].expires <= time.time():
                del values[oldest]
        if not values:
            del self._spaces[space]

    def put(self, space: str, key: str, value: Blob | None, ttl: float | None = None) -> None:
        with self._lock:
            self._keep(space, key, value, math.inf if ttl is None else time.time() + ttl)

    def swap(self, space: str, key: str, expected: Blob | None, value: Blob | None) -> bool:
        with self._lock:
            found = self._unexpired(space, key)
            if found.value != expected:
                return False
            self._keep(space, key, value, math.inf if found is MISSING else found.expires)
            return True

    def get(self, space: str, key: str) -> Blob | None:
        return self._unexpired(space, key).value

    def time_left(self, space: str, key: str) -> float | None:
        expires = self._unexpired(space, key).expires
        return None if expires == math.inf else max(0.0, expires - time.time())

    def scan(self, space: str, prefix: str, limit: int | None) -> list[tuple[str, Blob]]:
        with self._lock:
            now, values = time.time(), self._spaces.get(space, {})
            keys = sorted(key for key, kept in values.items() if key.startswith(prefix) and kept.expires > now)
            return [(key, values[key].value) for key in keys[:limit]]

    def scan_spaces(self, prefix: str) -> list[str]:
        with self._lock:
            now = time.time()
            spaces = sorted(space for space in self._spaces if space.startswith(prefix))
            return [space for space in spaces if any(kept.expires > now for kept in self._spaces[space].values())]

    def version(self) -> object:
        with self._lock:
            return self._changes.count

    def wait_for_change(self, token: object, seconds: float) -> object:
        return self._changes.wait(self.version, token, seconds)

    def compact(self) -> None:
        with self._lock:
            now = time.time()
            for space, values in self._spaces.items():
                self._spaces[space] = {key: kept for key, kept in values.items() if kept.expires > now}
