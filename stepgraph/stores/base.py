"""What the runtime needs of a store.

A thread is a *head*, which says how it stands, and an append-only sequence of *entries*, which the store does not
look into. To write, one claims the thread and gets a lease. Each claim and each release raises the thread's *fence*,
and a commit is refused unless its lease has the current one: that is the whole of the single-writer rule.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from stepgraph.errors import ThreadBusyError, ThreadError, ThreadLostError, UnknownThreadError

FORMAT_VERSION = 1

Durability = Literal["disk", "process"]
Status = Literal["running", "paused", "completed", "failed", "cancelled", "stalled"]
Blob = Any
"""Bytes, or a live object in a store that is not `encoded`."""


class Head(NamedTuple):
    """How a thread stands. A store reports a `running` thread that has no live writer as `stalled`."""

    thread: str
    status: Status
    created: float
    updated: float
    metadata: Mapping[str, Any]
    graph: str
    error: str | None
    pauses: Blob | None


class Claim(NamedTuple):
    """`create` makes the thread if it is missing; `steal` takes it from a live writer."""

    thread: str
    create: bool = False
    steal: bool = False


@dataclass(slots=True)
class Lease:
    """The right to write one thread. `length` counts its entries; `head` is None until it has any."""

    thread: str
    key: Any
    fence: int
    length: int
    head: Head | None


class Commit(NamedTuple):
    """Entries to append, and what else changes with them. A `snapshot` stands for all entries up to these."""

    lease: Lease
    entries: Sequence[Blob] = ()
    head: Head | None = None
    snapshot: Blob | None = None
    release: bool = False


@dataclass(frozen=True)
class Query:
    """Which threads to list. `before` and `after` bound the time of the last change."""

    statuses: Sequence[str] = ()
    before: float | None = None
    after: float | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    with_pauses: bool = False
    limit: int | None = None
    offset: int = 0


class Store(ABC):
    """Every method blocks, may be called from any thread, and raises StoreError if the medium fails."""

    encoded = True
    """Whether it holds bytes. If not, it holds objects, and its methods are quick enough for an event loop."""

    @abstractmethod
    def claim(self, claims: Sequence[Claim]) -> list[Lease | ThreadError]:
        """For each claim a lease, an UnknownThreadError or a ThreadBusyError."""

    @abstractmethod
    def commit(self, commits: Sequence[Commit]) -> list[ThreadError | None]:
        """Make the commits durable, each whole or not at all, and advance their leases' `length`.

        A commit whose lease is stale gets a ThreadLostError. Releasing a thread that has no entries removes it.
        """

    def append(self, lease: Lease, entry: Blob) -> None:
        """Commit one entry and nothing else. This is the call of every step, so a store may have a shorter way."""
        if refusal := self.commit([Commit(lease, (entry,))])[0]:
            raise refusal

    @abstractmethod
    def holds(self, lease: Lease) -> bool:
        """Whether the lease is still good. It is polled from event loops, so it must not wait."""

    @abstractmethod
    def load(self, thread: str) -> tuple[Head, list[Blob]] | None:
        """The head, and the latest snapshot, if any, followed by the entries after it, all as of one moment."""

    @abstractmethod
    def read(self, thread: str, start: int, limit: int) -> list[Blob]:
        """Up to `limit` entries, from number `start` on, counted from 0."""

    @abstractmethod
    def head(self, thread: str) -> Head | None: ...

    @abstractmethod
    def heads(self, query: Query) -> list[Head]:
        """The threads that match, most recently changed first."""

    @abstractmethod
    def delete(self, leases: Sequence[Lease]) -> None:
        """Remove these threads, each if its lease is still good."""

    @abstractmethod
    def put(self, space: str, key: str, value: Blob | None, ttl: float | None = None) -> None:
        """Keep a value outside any thread, for `ttl` seconds or for good. None removes it."""

    @abstractmethod
    def get(self, space: str, key: str) -> Blob | None: ...

    @abstractmethod
    def scan(self, space: str, prefix: str, limit: int | None) -> list[tuple[str, Blob]]:
        """The values of a space whose keys start with `prefix`, in order of key."""

    @abstractmethod
    def compact(self) -> None:
        """Drop expired values and give free space back."""

    def close(self) -> None:  # noqa: B027 - a store need not hold anything
        """Let go of connections. A later call opens them again."""


def unknown(thread: str, store: Store | None = None) -> UnknownThreadError:
    advice = (
        " It is in memory: to find a thread again later, give the Runtime a store=."
        if store and not store.encoded
        else ""
    )
    return UnknownThreadError(f"There is no thread {thread!r} in this store.{advice}", thread=thread)


def busy(thread: str) -> ThreadBusyError:
    return ThreadBusyError(
        f"Thread {thread!r} is being run by another caller. Try again when that ends, or pass if_busy='wait'.",
        thread=thread,
    )


def lost(thread: str) -> ThreadLostError:
    return ThreadLostError(f"Thread {thread!r} was taken over by another caller, so this run stopped.", thread=thread)
