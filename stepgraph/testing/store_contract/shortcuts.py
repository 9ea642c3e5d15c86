"""Short ways to write to a store and to read it, for tests."""

import time
from collections.abc import Callable, Iterable, Sequence

from stepgraph.stores.base import Blob, Claim, Commit, Head, Lease, Query, Status, Store

PATIENCE_SECONDS = 60
"""This only keeps a failing test from hanging."""


def head(thread: str = "t", status: Status = "completed", **fields: Blob) -> Head:
    """A head with these fields, and plain values for the others."""
    return Head(thread, status, 1.25, 2.5, {}, "digest", None, None)._replace(**fields)


def claim(store: Store, thread: str = "t", *, create: bool = True, steal: bool = False) -> Lease:
    """Make a claim that must be granted."""
    (lease,) = store.claim([Claim(thread, create, steal)])
    assert isinstance(lease, Lease), lease
    return lease


def started(store: Store, thread: str = "t") -> Lease:
    """The lease of a running thread that has one entry."""
    lease = claim(store, thread)
    assert store.commit([Commit(lease, [b"first"], head(thread, "running"))]) == [None]
    return lease


def written(store: Store, thread: str = "t", entries: Sequence[bytes] = (b"first",), **fields: Blob) -> None:
    """Add entries and a head to a thread, and release it."""
    assert store.commit([Commit(claim(store, thread), entries, head(thread, **fields), release=True)]) == [None]


def stored_head(store: Store, thread: str = "t") -> Head:
    """The head of a thread that must exist."""
    found = store.head(thread)
    assert found
    return found


def loaded(store: Store, thread: str = "t") -> tuple[Head, list[Blob]]:
    """The head of a thread that must exist, and its snapshot followed by the entries after that."""
    found = store.load(thread)
    assert found
    if found.snapshot is None:
        return found.head, found.entries
    return found.head, [found.snapshot, *found.entries]


def blobs(store: Store, thread: str = "t") -> list[Blob]:
    """The snapshot, if there is one, followed by the entries after it."""
    return loaded(store, thread)[1]


def listed(store: Store, **fields: Blob) -> list[str]:
    """The names of the threads that match a query, which `count` must agree with."""
    names = [each.thread for each in store.heads(Query(**fields))]
    assert store.count(Query(**fields)) == len(names)
    return names


def kinds(outcomes: Iterable[object]) -> list[type]:
    """The class of each outcome of a batch."""
    return [type(outcome) for outcome in outcomes]


def until(condition: Callable[[], object]) -> None:
    """Wait for a condition to come true."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"Waited {PATIENCE_SECONDS} s in vain."
        time.sleep(0.01)
