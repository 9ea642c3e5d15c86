"""Removing threads, with the cached results that they made."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from stepgraph.archive.cached_results import remove_results_of
from stepgraph.archive.exports import Progress
from stepgraph.archive.memory import Memory, Namespace
from stepgraph.archive.reader import ThreadReader
from stepgraph.archive.schedules import remove_with_metadata
from stepgraph.errors import ThreadBusyError, ThreadError
from stepgraph.journal.inbox import QueuedInput
from stepgraph.stores.base import Claim, Commit, Head, Lease, Query, Store

PRUNED_AT_ONCE = 500


@contextmanager
def _claimed(store: Store, threads: Sequence[str]) -> Iterator[Sequence[Lease | ThreadError]]:
    """For each thread its lease, or why it was refused. If the block raises, all of them are released."""
    claims = [Claim(thread) for thread in threads]
    try:
        yield store.claim(claims)
    except BaseException:
        for claim in claims:
            store.release(claim)
        raise


def _remove(reader: ThreadReader, leases: Sequence[Lease]) -> list[str]:
    """The threads go last, so that a removal which was killed can be done again."""
    threads = [lease.thread for lease in leases]
    for thread in threads:
        remove_results_of(reader.store, thread)
        reader.cache.take(thread)
    reader.store.delete(leases)
    return threads


def delete(reader: ThreadReader, thread: str) -> None:
    """Remove one thread, unless it is running."""
    with _claimed(reader.store, [thread]) as (outcome,):
        if isinstance(outcome, ThreadError):
            raise outcome
        _remove(reader, [outcome])
    reader.store.scrub()


def erase(reader: ThreadReader, query: Query | None, memory: Memory, namespace: Namespace | None) -> list[str]:
    """Remove the threads that match and the memory below a namespace, unless one of the threads is running."""
    store = reader.store
    # The heads are not decrypted, so that a damaged thread can be removed too.
    heads = store.without_encryption().heads(query) if query else []
    with _claimed(store, [head.thread for head in heads]) as outcomes:
        for head, outcome in zip(heads, outcomes, strict=True):
            if isinstance(outcome, ThreadBusyError):
                message = f"Thread {head.thread!r} is running, so nothing was erased. Cancel it, or try again later."
                raise ThreadBusyError(message, thread=head.thread)
        if query:
            remove_with_metadata(store, query.metadata)
        if namespace is not None:
            memory.clear(namespace)
        erased = _remove(reader, [outcome for outcome in outcomes if isinstance(outcome, Lease)])
    # A namespace whose values have all expired is in no listing, so only this removes them.
    store.compact()
    return erased


def has_waiting_input(reader: ThreadReader, head: Head) -> bool:
    """Whether the thread's inbox holds queued input."""
    entries = reader.inbox_entries(head.thread).values() if head.waiting else ()
    return any(isinstance(entry, QueuedInput) for entry in entries)


def prune(reader: ThreadReader, heads: Sequence[Head], progress: Progress | None) -> list[str]:
    """Do as `delete_unchanged` does, in batches, and give the free space back."""
    gone = []
    for start in range(0, len(heads), PRUNED_AT_ONCE):
        gone += delete_unchanged(reader, heads[start : start + PRUNED_AT_ONCE])
        if progress:
            progress(min(start + PRUNED_AT_ONCE, len(heads)), len(heads))
    reader.store.compact()
    return gone


def delete_unchanged(reader: ThreadReader, heads: Sequence[Head]) -> list[str]:
    """Remove those of these threads that nobody has written or posted to since the heads were read."""
    unchanged, spared = [], []
    with _claimed(reader.store, [head.thread for head in heads]) as outcomes:
        for head, lease in zip(heads, outcomes, strict=True):
            if not isinstance(lease, Lease):
                continue
            if lease.head and lease.head.updated == head.updated and lease.waiting <= head.waiting:
                unchanged.append(lease)
            else:
                spared.append(Commit(lease, release=True))
        if spared:
            reader.store.commit(spared)
        return _remove(reader, unchanged)
