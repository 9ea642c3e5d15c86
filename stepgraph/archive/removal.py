"""Removing threads."""

from collections.abc import Callable, Sequence

from stepgraph.archive.memory import Memory, Namespace
from stepgraph.archive.reader import ThreadReader
from stepgraph.archive.schedules import remove_with_metadata
from stepgraph.errors import ThreadBusyError, ThreadError
from stepgraph.journal.inbox import QueuedInput
from stepgraph.stores.base import Claim, Commit, Head, Lease, Query

PRUNED_AT_ONCE = 500


def delete(reader: ThreadReader, thread: str) -> None:
    claim = Claim(thread)
    try:
        (lease,) = reader.store.claim([claim])
        if isinstance(lease, ThreadError):
            raise lease
        reader.store.delete([lease])
    except BaseException:
        reader.store.release(claim)
        raise
    reader.cache.take(thread)
    reader.store.scrub()


def erase(reader: ThreadReader, query: Query | None, memory: Memory, namespace: Namespace | None) -> list[str]:
    """Remove the threads that match and the memory below a namespace, unless one of the threads is running."""
    store = reader.store
    # The heads of the store as it is, so that a damaged thread can be removed too.
    heads = store.without_encryption().heads(query) if query else []
    claims = [Claim(head.thread) for head in heads]
    try:
        outcomes = store.claim(claims)
        for claim, outcome in zip(claims, outcomes, strict=True):
            if isinstance(outcome, ThreadBusyError):
                message = f"Thread {claim.thread!r} is running, so nothing was erased. Cancel it, or try again later."
                raise ThreadBusyError(message, thread=claim.thread)
        if query:
            remove_with_metadata(store, query.metadata)
        if namespace is not None:
            memory.clear(namespace)
        leases = [outcome for outcome in outcomes if isinstance(outcome, Lease)]
        store.delete(leases)
    except BaseException:
        for claim in claims:
            store.release(claim)
        raise
    for lease in leases:
        reader.cache.take(lease.thread)
    store.scrub()
    return [lease.thread for lease in leases]


def has_waiting_input(reader: ThreadReader, head: Head) -> bool:
    entries = reader.inbox_entries(head.thread).values() if head.waiting else ()
    return any(isinstance(entry, QueuedInput) for entry in entries)


def prune(reader: ThreadReader, heads: Sequence[Head], progress: Callable[[int, int], object] | None) -> list[str]:
    gone = []
    for start in range(0, len(heads), PRUNED_AT_ONCE):
        gone += delete_unchanged(reader, heads[start : start + PRUNED_AT_ONCE])
        if progress:
            progress(min(start + PRUNED_AT_ONCE, len(heads)), len(heads))
    reader.store.compact()
    return gone


def delete_unchanged(reader: ThreadReader, heads: Sequence[Head]) -> list[str]:
    """Remove those of these threads that nobody has written or posted to since the heads were read."""
    store, claims = reader.store, [Claim(head.thread) for head in heads]
    doomed, spared = [], []
    try:
        for head, lease in zip(heads, store.claim(claims), strict=True):
            if not isinstance(lease, Lease):
                continue
            if lease.head and lease.head.updated == head.updated and lease.waiting <= head.waiting:
                doomed.append(lease)
            else:
                spared.append(Commit(lease, release=True))
        if spared:
            store.commit(spared)
        store.delete(doomed)
    except BaseException:
        for claim in claims:
            store.release(claim)
        raise
    for lease in doomed:
        reader.cache.take(lease.thread)
    return [lease.thread for lease in doomed]
