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
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import orjson

from stepgraph.errors import StoreError, ThreadBusyError, ThreadError, ThreadLostError, UnknownThreadError

FORMAT_VERSION = 2

Durability = Literal["disk", "process"]
Status = Literal["running", "paused", "completed", "failed", "cancelled", "stalled"]
Blob = Any
"""Bytes, or a live object in a store that is not `encoded`."""
Metadata = Mapping[str, Any]
"""The application's own labels for a thread. The values are JSON."""


class Head(NamedTuple):
    """How a thread stands. All times are Unix seconds.

    Attributes:
        thread: The thread's name.
        status: A store reports a `running` thread that has no live writer as `stalled`.
        created: When the thread began.
        updated: When it last changed.
        metadata: The application's labels, by which threads can be listed.
        graph: The digest of the graph that last ran it.
        error: Why it failed.
        pauses: Its open pauses, or None if it has none.
        queue: The worker queue that it was handed to. Writing None keeps the stored queue.
        due: When a worker should next look at it.
        paused_since: When its oldest open pause was created.
        title: What a list of threads shows for it.
        waiting: How many items its inbox holds. The store fills this in, and ignores it in a commit.
    """

    thread: str
    status: Status
    created: float
    updated: float
    metadata: Metadata
    graph: str
    error: str | None
    pauses: Blob | None
    queue: str | None = None
    due: float | None = None
    paused_since: float | None = None
    title: Blob | None = None
    waiting: int = 0


class Position(NamedTuple):
    """How far a thread's entries go. Two equal positions of one thread in one store stand for the same entries.

    Attributes:
        identity: Differs if the thread was deleted and made again. It may also change when a database restarts.
        length: The number of entries.
    """

    identity: Hashable
    length: int


class Loaded(NamedTuple):
    """A thread as of one moment.

    Attributes:
        head: How the thread stands.
        snapshot: Stands for all the entries before `entries`, unless this is a continuation.
        entries: The entries up to `position`.
        position: Pass it to a later `load` to get only what is new.
        is_continuation: Whether `entries` go on from the position that `load` was given.
    """

    head: Head
    snapshot: Blob | None
    entries: list[Blob]
    position: Position
    is_continuation: bool = False


class InboxItem(NamedTuple):
    """Something that waits for a thread, such as queued input or a signal.

    Attributes:
        key: Unique among the items that the inbox holds.
        value: The store does not look into it.
    """

    key: str
    value: Blob


def new_token() -> int:
    """A random number that fits a signed 64-bit column."""
    return int.from_bytes(os.urandom(8)) >> 1


@dataclass(slots=True)
class Claim:
    """A request to be a thread's writer. Once it has been granted or released, make a new one for the next time.

    Attributes:
        thread: The thread's name.
        create: Make the thread if it is missing.
        steal: Take the thread from a live writer.
        token: Becomes the lease's `fence`. With it, `Store.release` finds a lease that the caller never received.
        is_withdrawn: Set by `Store.release`, so that a claim that is still on its way is refused as busy.
    """

    thread: str
    create: bool = False
    steal: bool = False
    token: int = field(default_factory=new_token)
    is_withdrawn: bool = False


@dataclass(slots=True)
class Lease:
    """The right to write one thread. Each commit refreshes `length`, `waiting` and `posted`.

    Attributes:
        thread: The thread's name.
        key: The store's own number for the thread.
        fence: The token of the claim that was granted.
        length: The number of entries.
        head: The head as the claim found it, or None if the thread is new.
        waiting: How many items the inbox holds.
        posted: How many items were ever put into the inbox.
        identity: As in `Position`.
    """

    thread: str
    key: int
    fence: int
    length: int
    head: Head | None
    waiting: int = 0
    posted: int = 0
    identity: Hashable = None

    @property
    def position(self) -> Position:
        """What `load` would give as the position now."""
        return Position(self.identity, self.length)


class Commit(NamedTuple):
    """Entries to append, and what else changes with them. It is stored whole or not at all.

    Attributes:
        lease: The writer's lease.
        entries: The entries to append. A thread's first entries come with a head.
        head: Replaces the head.
        snapshot: Stands for all entries up to and including these.
        release: End the lease.
        taken: The keys of inbox items to remove.
        inbox: Items to add after that. One whose key is there already replaces that item's value, in its place.
        seen: The lease's `posted` when the writer last read the inbox. If more has been posted since, `head` may
            bring `due` forward but cannot put it off or clear it, so that no wake-up is lost.
        rewritten: Other bytes for entries that are there already, by number. Only a change of key uses this.
    """

    lease: Lease
    entries: Sequence[Blob] = ()
    head: Head | None = None
    snapshot: Blob | None = None
    release: bool = False
    taken: Sequence[str] = ()
    inbox: Sequence[InboxItem] = ()
    seen: int | None = None
    rewritten: Sequence[tuple[int, Blob]] = ()

    @property
    def has_data(self) -> bool:
        """Whether it changes anything that must outlast a power cut. A bare release does not."""
        return bool(self.entries or self.head or self.taken or self.inbox or self.rewritten)


@dataclass(frozen=True)
class Query:
    """Which threads to list. They come most recently changed first, unless an attribute says otherwise.

    Attributes:
        statuses: Only threads with one of these statuses. Empty means any.
        before: Only threads last changed before this time.
        after: Only threads last changed after this time.
        metadata: Only threads whose metadata has all of these pairs.
        with_pauses: Only threads with open pauses.
        limit: At most this many.
        offset: Skip this many first.
        queue: Only threads that were handed to this worker queue.
        due_before: Only threads with no live writer that are due at or before this time, the earliest first.
        oldest_pause_first: Order by `paused_since`. Use it together with `with_pauses`.
    """

    statuses: Sequence[str] = ()
    before: float | None = None
    after: float | None = None
    metadata: Metadata = field(default_factory=dict)
    with_pauses: bool = False
    limit: int | None = None
    offset: int = 0
    queue: str | None = None
    due_before: float | None = None
    oldest_pause_first: bool = False

    def select(self, threads: Iterable[tuple[Head, bool]]) -> list[Head]:
        """Answer the query in Python, for a store that has no query language.

        Args:
            threads: Each thread's head and whether it has a live writer, in order of creation.

        Returns:
            The heads that match, in order.
        """
        heads = [head for head, is_held in threads if self._has_labels(head) and self._has_times(head, is_held)]
        if self.due_before is not None:
            heads.sort(key=lambda head: head.due or 0.0)
        elif self.oldest_pause_first:
            heads.sort(key=lambda head: head.paused_since or 0.0)
        else:
            heads.sort(key=lambda head: head.updated)
            heads.reverse()
        return heads[self.offset :][: self.limit]

    def _has_labels(self, head: Head) -> bool:
        if self.statuses and head.status not in self.statuses:
            return False
        if self.with_pauses and head.pauses is None:
            return False
        if self.queue is not None and head.queue != self.queue:
            return False
        return all(_has_pair(head.metadata, key, value) for key, value in self.metadata.items())

    def _has_times(self, head: Head, is_held: bool) -> bool:
        if self.before is not None and head.updated >= self.before:
            return False
        if self.after is not None and head.updated <= self.after:
            return False
        if self.due_before is None:
            return True
        return not is_held and head.due is not None and head.due <= self.due_before


def canonical_json(value: object) -> str:
    """The text by which all stores compare metadata, so that `1` and `True` differ in each of them."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()


def _has_pair(metadata: Metadata, key: str, value: object) -> bool:
    return key in metadata and canonical_json(metadata[key]) == canonical_json(value)


class Store(ABC):
    """Where threads are kept. Subclass it to keep them somewhere else.

    Every method blocks, may be called from any OS thread, and raises `StoreError` if the medium fails. A write that
    raised, or was interrupted, was made whole or not at all, and the caller cannot tell which. The only thing left to
    do with its lease is to release it.

    Attributes:
        encoded: Whether it holds bytes. If not, it holds objects, and its methods are quick enough for an event loop.
    """

    encoded = True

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
        """Remove every value of some spaces, as thoroughly as `delete` removes a thread.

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
            The current token, which equals `token` if the time ran out.
        """
        deadline = time.monotonic() + seconds
        while (current := self.version()) == token and time.monotonic() < deadline:
            time.sleep(0.02)
        return current

    def compact(self) -> None:  # noqa: B027 - a store need not have anything to tidy
        """Drop expired values and give free space back."""

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Write a copy of the whole store as of one moment, while it is in use.

        Args:
            path: The file to write.

        Raises:
            StoreError: This kind of store is not one file.
        """
        raise StoreError(
            f"Only a SQLite store can be backed up to {os.fspath(path)}. "
            "Use the database's own tool, such as pg_dump, or export the threads."
        )

    def close(self) -> None:  # noqa: B027 - a store need not hold anything
        """Close connections. Leases stay good, and a later call opens new connections."""


def earliest(first: float | None, second: float | None) -> float | None:
    """The earlier of two `due` times, where None is never."""
    if first is None:
        return second
    if second is None:
        return first
    return min(first, second)


def without_writer(head: Head) -> Head:
    """A stored head as it is reported while the thread has no live writer."""
    if head.status == "running":
        return head._replace(status="stalled")
    return head


def unknown(thread: str, store: Store | None = None) -> UnknownThreadError:
    """The error for a thread that the store does not have."""
    message = f"There is no thread {thread!r} in this store."
    if store and not store.encoded:
        message += " It is in memory: to find a thread again later, give the Runtime a store=."
    return UnknownThreadError(message, thread=thread)


def busy(thread: str) -> ThreadBusyError:
    """The error for a claim on a thread that has a live writer."""
    return ThreadBusyError(
        f"Thread {thread!r} is being run by another caller. Try again when that ends, or pass if_busy='wait'.",
        thread=thread,
    )


def lost(thread: str) -> ThreadLostError:
    """The error for a commit whose lease is no longer good."""
    return ThreadLostError(f"Thread {thread!r} was taken over by another caller, so this run stopped.", thread=thread)
