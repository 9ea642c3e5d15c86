"""The contract between the runtime and a store.

A thread has a *head*, which says how it stands, and an append-only list of *entries*, which the store does not look
into. To write to a thread, a caller makes a *claim* and gets a *lease*. The store remembers the token of the last claim
that it granted, and refuses a commit from any other lease. That is the whole of the single-writer rule.

Each thread also has an *inbox*, to which anybody may post without a lease. Values that belong to no thread, such as
long-term memory, are kept by key in named *spaces*.

`stepgraph.testing.StoreContract` tests a store against everything that is said here.
"""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from stepgraph.errors import StoreError, ThreadBusyError, ThreadError, ThreadLostError, UnknownThreadError
from stepgraph.stores.encryption.keys import Key
from stepgraph.stores.values import (
    Blob,
    Claim,
    Commit,
    Durability,
    Head,
    InboxItem,
    Lease,
    Loaded,
    Metadata,
    Position,
    Query,
    Status,
)

__all__ = [
    "FORMAT_VERSION",
    "Blob",
    "Claim",
    "Commit",
    "Durability",
    "Head",
    "InboxItem",
    "Lease",
    "Loaded",
    "Metadata",
    "Position",
    "Query",
    "Status",
    "Store",
    "busy",
    "lost",
    "unknown",
]

FORMAT_VERSION = 2
"""The version of the stored format that this release writes."""


class Store(ABC):
    """Where threads are kept. To keep them somewhere else, subclass this or the simpler `KeyValueStore`.

    Every method blocks, may be called from any OS thread, and raises `StoreError` if the medium fails. A write that
    raised, or was interrupted, was made whole or not at all, and the caller cannot tell which. The only thing left to
    do with its lease is to release it.

    Attributes:
        encoded: Whether it holds bytes. If not, it holds objects, and its methods are quick enough for an event loop.
        encryption_keys: The keys that it was opened with, which also seal its exports. They do not show in print.
    """

    encoded = True
    encryption_keys: tuple[Key, ...] = ()

    @abstractmethod
    def claim(self, claims: Sequence[Claim]) -> list[Lease | ThreadError]:
        """Ask to be the writer of some threads.

        Args:
            claims: The requests, which are decided in order.

        Returns:
            For each claim a lease, an `UnknownThreadError` or a `ThreadBusyError`.
        """

    @abstractmethod
    def release(self, claim: Claim) -> None:
        """Withdraw a claim, and end its lease if it has one. It is safe to call at any time, and more than once.

        Args:
            claim: The claim, whether it was granted, refused, released already or is still on its way.
        """

    @abstractmethod
    def commit(self, commits: Sequence[Commit]) -> list[ThreadError | None]:
        """Make commits durable, and refresh their leases. Releasing a thread that has no entries removes it.

        Args:
            commits: At most one for each thread.

        Returns:
            For each commit None, or a `ThreadLostError` if its lease is no longer good.
        """

    def append(self, lease: Lease, entry: Blob) -> None:
        """Commit one entry and nothing else. Every step calls this, so a store may have a faster way.

        Args:
            lease: The writer's lease.
            entry: The entry.

        Raises:
            ThreadLostError: The lease is no longer good.
        """
        (refusal,) = self.commit([Commit(lease, (entry,))])
        if refusal:
            raise refusal

    @abstractmethod
    def holds(self, lease: Lease) -> bool:
        """Tell whether a lease is still good. Event loops call this, so it must be quick, and may be a moment late.

        Args:
            lease: A lease that this store granted.
        """

    @abstractmethod
    def load(self, thread: str, after: Position | None = None) -> Loaded | None:
        """Read what is needed to go on with a thread.

        Args:
            thread: The thread's name.
            after: How much of the thread the caller has already.

        Returns:
            Only the entries after `after`, if that has the thread's identity and is not past its end. Otherwise the
            latest snapshot and the entries after that. None if there is no such thread.
        """

    @abstractmethod
    def read(self, thread: str, start: int, limit: int) -> list[Blob]:
        """Read a page of a thread's entries. An unknown thread has none.

        Args:
            thread: The thread's name.
            start: The number of the first entry, counted from 0.
            limit: The most entries to return.
        """

    @abstractmethod
    def head(self, thread: str) -> Head | None:
        """Read how a thread stands, or None if nothing has been committed to it.

        Args:
            thread: The thread's name.
        """

    @abstractmethod
    def heads(self, query: Query) -> list[Head]:
        """List threads.

        Args:
            query: Which threads, and in which order.
        """

    def count(self, query: Query) -> int:
        """Count the threads that `heads` would list.

        Args:
            query: Which threads.
        """
        return len(self.heads(query))

    @abstractmethod
    def delete(self, leases: Sequence[Lease]) -> None:
        """Remove threads with their entries, snapshots and inboxes.

        Args:
            leases: The threads' leases. One that is no longer good removes nothing.
        """

    @abstractmethod
    def post(self, thread: str, key: str, value: Blob, due: float | None = None) -> bool:
        """Add an item to a thread's inbox, durably. This needs no lease.

        Args:
            thread: The thread's name.
            key: The item's key.
            value: The item's value.
            due: Bring the thread's `due` forward to this time.

        Returns:
            False if the inbox holds that key already. Nothing is changed then.

        Raises:
            UnknownThreadError: The thread has no head.
        """

    @abstractmethod
    def inbox(self, thread: str) -> list[InboxItem]:
        """Read a thread's inbox, in order of arrival. An unknown thread has no items.

        Args:
            thread: The thread's name.
        """

    @abstractmethod
    def assign(self, thread: str, queue: str, due: float | None) -> None:
        """Hand a thread to a worker queue, durably. This needs no lease.

        Args:
            thread: The thread's name.
            queue: The queue's name.
            due: Bring the thread's `due` forward to this time.

        Raises:
            UnknownThreadError: The thread has no head.
        """

    @abstractmethod
    def put(self, space: str, key: str, value: Blob | None, ttl: float | None = None) -> None:
        """Keep a value outside any thread, durably.

        Args:
            space: The name of a group of values. It may be of any length.
            key: The value's key in that space.
            value: The value. None removes it.
            ttl: For how many seconds to keep it. None is for good.
        """

    @abstractmethod
    def swap(self, space: str, key: str, expected: Blob | None, value: Blob | None) -> bool:
        """Replace a value only if it is still the expected one. The new value expires when the old one would have.

        Args:
            space: The value's space.
            key: The value's key.
            expected: What must be there. None means that nothing may be.
            value: The new value. None removes it.

        Returns:
            Whether it was replaced.
        """

    @abstractmethod
    def get(self, space: str, key: str) -> Blob | None:
        """Read a value, or None if it is missing or has expired.

        Args:
            space: The value's space.
            key: The value's key.
        """

    @abstractmethod
    def time_left(self, space: str, key: str) -> float | None:
        """Tell in how many seconds a value expires: None if it never does, and 0 or less if it is gone.

        Args:
            space: The value's space.
            key: The value's key.
        """

    @abstractmethod
    def scan(self, space: str, prefix: str, limit: int | None) -> list[tuple[str, Blob]]:
        """List the keys and values of a space, in order of the keys' code points.

        Args:
            space: The space's name.
            prefix: Only keys that start with this.
            limit: The most pairs to return, or None for all.
        """

    @abstractmethod
    def scan_spaces(self, prefix: str) -> list[str]:
        """List the names of the spaces that hold a value, in order of code points.

        Args:
            prefix: Only names that start with this.
        """

    def clear(self, spaces: Sequence[str]) -> None:
        """Remove every value of some spaces.

        Args:
            spaces: The spaces' names.
        """
        for space in spaces:
            for key, _ in self.scan(space, "", None):
                self.put(space, key, None)

    def version(self) -> object:
        """Give a cheap token that changes whenever any process writes to the store. It may change at other times too.

        A writer's death and the passing of a `due` time do not change it. The default changes ten times a second,
        which is correct for any store.
        """
        return int(time.monotonic() * 10)

    def wait_for_change(self, token: object, seconds: float) -> object:
        """Block until `version()` differs from a token. Take the token before reading what you then wait on.

        Args:
            token: An earlier result of `version` or of this method.
            seconds: The longest time to wait.

        Returns:
            The current token, which equals `token` if the time ran out or the store was closed.
        """
        deadline = time.monotonic() + seconds
        while (current := self.version()) == token and time.monotonic() < deadline:
            time.sleep(0.02)
        return current

    def scrub(self) -> None:  # noqa: B027 - a store need not leave traces, or be able to remove them
        """Overwrite what is left on the medium of deleted threads and values. It may read the whole store."""

    def compact(self) -> None:  # noqa: B027 - a store need not have anything to tidy
        """Drop expired values, give free space back, and scrub."""

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Write a copy of the whole store as of one moment, while it is in use.

        Args:
            path: The file to write. One that exists is replaced.

        Raises:
            StoreError: This kind of store is not one file.
        """
        raise StoreError(
            f"Only a SQLite store can be backed up to {os.fspath(path)}. "
            "Use the database's own tool, such as pg_dump, or export the threads."
        )

    def without_encryption(self) -> "Store":
        """Give the store that holds the bytes as they are stored. It is this one, unless this one is encrypted."""
        return self

    def close(self) -> None:  # noqa: B027 - a store need not hold anything
        """Close connections. Leases stay good, and a later call opens new connections."""


def unknown(thread: str, store: Store | None = None) -> UnknownThreadError:
    """The error for a thread that the store does not have.

    Args:
        thread: The thread's name.
        store: The store. If it is in memory, the error says how to keep threads.
    """
    message = f"There is no thread {thread!r} in this store."
    if store and not store.encoded:
        message += " It is in memory: to find a thread again later, give the Runtime a store=."
    return UnknownThreadError(message, thread=thread)


def busy(thread: str) -> ThreadBusyError:
    """The error for a claim on a thread that has a live writer.

    Args:
        thread: The thread's name.
    """
    return ThreadBusyError(
        f"Thread {thread!r} is being run by another caller. Try again when that ends, or pass if_busy='wait'.",
        thread=thread,
    )


def lost(thread: str) -> ThreadLostError:
    """The error for a commit whose lease is no longer good.

    Args:
        thread: The thread's name.
    """
    return ThreadLostError(f"Thread {thread!r} was taken over by another caller, so this run stopped.", thread=thread)
