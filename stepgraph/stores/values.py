"""The values that a store's methods take and return. `base.py` has the methods, and says how they fit together."""

import os
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import orjson

Durability = Literal["disk", "process"]
"""With "disk" a commit outlasts a power cut, and with "process" only a crash of the process."""
Status = Literal["running", "paused", "completed", "failed", "cancelled", "stalled"]
"""How a thread stands. It is "stalled" if it has work to do and nobody runs it."""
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

    def continues(self, earlier: "Position") -> bool:
        """Tell whether the entries up to here begin with the entries up to another position.

        Args:
            earlier: The other position.
        """
        return self.identity == earlier.identity and self.length >= earlier.length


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


NO_KEY = 0
"""The `key` of a deferred lease."""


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
        may_defer: The caller expects the thread to be missing, and will only make it, in one commit that also
            releases it. The store may then save a write: it grants `deferred_lease()` without looking, and refuses
            that commit if the name is taken. A store is free to ignore this.
    """

    thread: str
    create: bool = False
    steal: bool = False
    token: int = field(default_factory=new_token)
    is_withdrawn: bool = False
    may_defer: bool = False

    def deferred_lease(self) -> "Lease":
        """Make the lease of a thread that the store has yet to make. Its commit fills in `key` and `identity`."""
        return Lease(self.thread, NO_KEY, self.token, 0, None)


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
        rewritten: Other bytes for entries that are there already, by number. It drops the snapshot. Only a change
            of encryption key uses this.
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

    @property
    def is_one_entry(self) -> bool:
        """Whether it appends one entry and does nothing else, as the commit of most steps does."""
        changes_more = self.head or self.release or self.taken or self.inbox or self.rewritten
        return len(self.entries) == 1 and self.snapshot is None and not changes_more

    def head_over(self, stored: Head | None, posted: int) -> Head | None:
        """Work out the head that this commit leaves, by the rules for `queue` and `seen`.

        Args:
            stored: The thread's head before the commit.
            posted: How many items had been posted to the thread before the commit.
        """
        head = self.head
        if not stored or not head:
            return head or stored
        if head.queue is None and stored.queue is not None:
            head = head._replace(queue=stored.queue)
        if self.seen not in (None, posted):
            head = head._replace(due=earliest(stored.due, head.due))
        return head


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


UNNAMED_SPACE = "#["


def unnamed_space(space: str) -> str:
    """The name under which a store lists a space of which it has only the digest, as after an upgrade of PostgreSQL."""
    return UNNAMED_SPACE + space_digest(space).hex()


def space_digest(space: str) -> bytes:
    """Sixteen bytes that stand for a space's name, or for its `unnamed_space`."""
    import hashlib

    if re.fullmatch(r"#\[[0-9a-f]{32}", space):
        return bytes.fromhex(space.removeprefix(UNNAMED_SPACE))
    return hashlib.sha256(space.encode()).digest()[:16]


def earliest(first: float | None, second: float | None) -> float | None:
    """The earlier of two `due` times, where None is never."""
    if first is None:
        return second
    if second is None:
        return first
    return min(first, second)


def as_stored(head: Head) -> Head:
    """The reverse of `without_writer`: a store holds a stalled thread as a running one."""
    if head.status == "stalled":
        return head._replace(status="running")
    return head


def without_writer(head: Head) -> Head:
    """A stored head as it is reported while the thread has no live writer."""
    if head.status == "running":
        return head._replace(status="stalled")
    return head
