"""Short ways to write to a store directly."""

from stepgraph.stores.base import Claim, Commit, Head, Lease


def head(thread="t", status="completed", updated=2.5, metadata=None, error=None, pauses=None):
    return Head(thread, status, 1.25, updated, metadata or {}, "digest", error, pauses)


def claim(store, thread="t", *, create=True, steal=False):
    (lease,) = store.claim([Claim(thread, create, steal)])
    assert isinstance(lease, Lease), lease
    return lease


def started(store, thread="t"):
    """The lease of a running thread that has one entry."""
    lease = claim(store, thread)
    assert store.commit([Commit(lease, [b"first"], head(thread, "running"))]) == [None]
    return lease


def written(store, thread="t", entries=(b"first",), **fields):
    assert store.commit([Commit(claim(store, thread), entries, head(thread, **fields), release=True)]) == [None]


def loaded(store, thread="t"):
    """The head, and the snapshot followed by the entries after it."""
    if found := store.load(thread):
        return found.head, found.entries if found.snapshot is None else [found.snapshot, *found.entries]
    return None
