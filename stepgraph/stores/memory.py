"""A store in this process's memory. It keeps the records as objects, so nothing is encoded."""

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from stepgraph.errors import ThreadError
from stepgraph.stores.base import Blob, Claim, Commit, Head, Lease, Query, Store, busy, lost, unknown
from stepgraph.stores.sql import metadata_text


@dataclass(slots=True)
class _Thread:
    head: Head | None = None
    entries: list[Blob] = field(default_factory=list)
    snapshot: tuple[int, Blob] | None = None
    fence: int = 0
    held: bool = False

    def seen(self) -> Head | None:
        stalled = self.head and self.head.status == "running" and not self.held
        return self.head._replace(status="stalled") if self.head and stalled else self.head


def _matches(head: Head, query: Query) -> bool:
    return (
        (not query.statuses or head.status in query.statuses)
        and (query.before is None or head.updated < query.before)
        and (query.after is None or head.updated > query.after)
        and (not query.with_pauses or head.pauses is not None)
        and (not query.metadata or _has_pairs(head.metadata, query.metadata))
    )


def _has_pairs(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """Values are compared as the SQL stores compare them."""
    return metadata_text({key: metadata[key] for key in wanted if key in metadata}) == metadata_text(wanted)


class MemoryStore(Store):
    """Threads last as long as this object. Several runtimes may share one."""

    encoded = False

    def __init__(self) -> None:
        self._threads: dict[str, _Thread] = {}
        self._values: dict[str, dict[str, tuple[Blob, float]]] = {}
        self._lock = threading.RLock()

    def claim(self, claims: Sequence[Claim]) -> list[Lease | ThreadError]:
        with self._lock:
            return [self._claim(claim) for claim in claims]

    def _claim(self, claim: Claim) -> Lease | ThreadError:
        thread = self._threads.get(claim.thread)
        if thread and thread.held and not claim.steal:
            return busy(claim.thread)
        if not claim.create and not (thread and thread.head):
            return unknown(claim.thread, self)
        thread = self._threads[claim.thread] = thread or _Thread()
        thread.held = False
        head = thread.seen()
        thread.fence += 1
        thread.held = True
        return Lease(claim.thread, thread, thread.fence, len(thread.entries), head)

    def commit(self, commits: Sequence[Commit]) -> list[ThreadError | None]:
        with self._lock:
            return [self._commit(commit) for commit in commits]

    def _commit(self, commit: Commit) -> ThreadError | None:
        lease = commit.lease
        thread: _Thread = lease.key
        if thread.fence != lease.fence:
            return lost(lease.thread)
        thread.entries += commit.entries
        lease.length += len(commit.entries)
        thread.head = commit.head or thread.head
        if commit.snapshot is not None:
            thread.snapshot = lease.length, commit.snapshot
        if commit.release:
            thread.fence += 1
            thread.held = False
            if not thread.entries:
                del self._threads[lease.thread]
        return None

    def append(self, lease: Lease, entry: Blob) -> None:
        with self._lock:
            if lease.key.fence != lease.fence:
                raise lost(lease.thread)
            lease.key.entries.append(entry)
            lease.length += 1

    def holds(self, lease: Lease) -> bool:
        return bool(lease.key.fence == lease.fence)

    def load(self, thread: str) -> tuple[Head, list[Blob]] | None:
        with self._lock:
            if not (head := self.head(thread)):
                return None
            kept = self._threads[thread]
            return head, [kept.snapshot[1], *kept.entries[kept.snapshot[0] :]] if kept.snapshot else kept.entries[:]

    def read(self, thread: str, start: int, limit: int) -> list[Blob]:
        kept = self._threads.get(thread)
        return kept.entries[start : start + limit] if kept else []

    def head(self, thread: str) -> Head | None:
        with self._lock:
            kept = self._threads.get(thread)
            return kept.seen() if kept else None

    def heads(self, query: Query) -> list[Head]:
        with self._lock:
            heads = [head for thread in self._threads.values() if (head := thread.seen()) and _matches(head, query)]
        heads.sort(key=lambda head: head.updated)
        return heads[::-1][query.offset :][: query.limit]

    def delete(self, leases: Sequence[Lease]) -> None:
        with self._lock:
            for lease in filter(self.holds, leases):
                self._threads.pop(lease.thread).fence += 1

    def put(self, space: str, key: str, value: Blob | None, ttl: float | None = None) -> None:
        with self._lock:
            values = self._values.setdefault(space, {})
            values.pop(key, None)
            if value is not None:
                values[key] = value, float("inf") if ttl is None else time.time() + ttl
            # The oldest values are the likeliest to have expired. Dropping two for each put keeps up with them.
            for old in [old for old in islice(values, 2) if values[old][1] <= time.time()]:
                del values[old]

    def get(self, space: str, key: str) -> Blob | None:
        value, expires = self._values.get(space, {}).get(key, (None, 0))
        return value if expires > time.time() else None

    def scan(self, space: str, prefix: str, limit: int | None) -> list[tuple[str, Blob]]:
        with self._lock:
            keys = sorted(key for key in self._values.get(space, ()) if key.startswith(prefix))
            return [(key, value) for key in keys if (value := self.get(space, key)) is not None][:limit]

    def compact(self) -> None:
        with self._lock:
            now = time.time()
            for space, values in self._values.items():
                self._values[space] = {key: kept for key, kept in values.items() if kept[1] > now}
