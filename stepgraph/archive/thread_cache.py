"""Threads that this process has read or written lately, so that a new turn reads only the records it has not seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from stepgraph.archive.bookmarks import Bookmarks
from stepgraph.journal.entries import ObjectFormat, Packed, SeenBytes
from stepgraph.journal.fold import apply
from stepgraph.journal.inbox import InboxEntry
from stepgraph.journal.state import ThreadState
from stepgraph.stores.base import Loaded, Position

MAX_THREADS = 256
MAX_BYTES = 128 * 2**20

# So many bytes, items of a list or dict, or request ids take about as long to read as one record.
BYTES_PER_RECORD = 4096
ITEMS_PER_RECORD = 3
REQUESTS_PER_RECORD = 50


def reading_cost(entry: Packed) -> float:
    """What an entry's bytes cost to read, counted in records."""
    return _size_of(entry) / BYTES_PER_RECORD


def snapshot_cost(state: ThreadState) -> float:
    """What a snapshot of this state costs to read besides its bytes, counted in records."""
    items = sum(len(value) for value in state.root.values.get().values() if isinstance(value, list | dict | set))
    return 1 + (items + len(state.attachments)) / ITEMS_PER_RECORD + len(state.requests) / REQUESTS_PER_RECORD


def _size_of(entry: Packed) -> int:
    return len(entry) if isinstance(entry, bytes) else 0


@dataclass
class LoadedThread:
    """A thread's state as of `position`, with what is needed to read or write the entries after that."""

    state: ThreadState = field(default_factory=ThreadState)
    seen_bytes: SeenBytes = field(default_factory=SeenBytes)
    bookmarks: Bookmarks = field(default_factory=Bookmarks)
    scratch: dict[object, object] = field(default_factory=dict)
    """What the nodes of the outermost graph keep from one turn to the next."""
    inbox: dict[str, InboxEntry] = field(default_factory=dict)
    """What waited when this process last wrote to the thread, at which time `inbox_seen` entries had been posted."""
    inbox_seen: int = 0
    position: Position | None = None
    length: int = 0
    """How many entries the state stands for."""
    size: int = 0
    """The bytes that a new process would read."""
    cost: float = 0
    """What reading those would cost, counted in records. It leaves out the items of a snapshot."""
    cost_at_last_try: float = 0
    """The cost when a snapshot was last tried."""

    def catch_up(self, stored: Loaded, format: ObjectFormat, read: Callable[[int, int], Sequence[Packed]]) -> None:
        """Apply what a store has loaded. `read` gives so many of the thread's entries, from this one on."""
        if stored.snapshot is not None:
            self.length = stored.position.length - len(stored.entries)
            self._read_snapshot(stored.snapshot, format, read)
        for entry in stored.entries:
            self.mark_turn_end()
            records = format.records(entry, self.seen_bytes, self.length)
            for record in records:
                apply(self.state, record)
            self.count(entry, len(records))
        self.position = stored.position

    def _read_snapshot(
        self, packed: Packed, format: ObjectFormat, read: Callable[[int, int], Sequence[Packed]]
    ) -> None:
        entry, holders = format.unpack_snapshot(packed)
        for number in holders:
            for holder in read(number, 1):
                self.seen_bytes.restore(holder, number)
        for record in format.records(entry, self.seen_bytes):
            apply(self.state, record)
        self.count_snapshot(entry)

    def mark_turn_end(self) -> None:
        """Leave a bookmark here, if the thread is between turns."""
        self.bookmarks.add_turn_end(self.length, self.state, self.seen_bytes)

    def count(self, entry: Packed, records: int) -> None:
        """Count one more entry, whose records have been applied."""
        self.length += 1
        self.size += _size_of(entry)
        self.cost += records + reading_cost(entry)

    def count_snapshot(self, entry: Packed) -> None:
        """Count this snapshot in place of all the entries so far."""
        self.size = _size_of(entry) + self.seen_bytes.size
        self.cost = self.cost_at_last_try = reading_cost(entry)


class ThreadCache:
    """Whoever uses a thread takes it out, so no two callers ever share one. It needs no lock, and so survives a fork.

    An entry may be out of date. The store tells that from its position.
    """

    def __init__(self) -> None:
        self._threads: dict[str, LoadedThread] = {}

    def take(self, thread: str) -> LoadedThread | None:
        return self._threads.pop(thread, None)

    def put(self, thread: str, loaded: LoadedThread) -> None:
        self._threads.pop(thread, None)
        self._threads[thread] = loaded
        if len(self._threads) > MAX_THREADS:
            self._drop_oldest()
        # Only a large thread can tip the total over the limit.
        if loaded.size > MAX_BYTES // MAX_THREADS:
            while len(self._threads) > 1 and sum(each.size for each in self._threads.copy().values()) > MAX_BYTES:
                self._drop_oldest()

    def _drop_oldest(self) -> None:
        for oldest in list(self._threads)[:1]:
            self._threads.pop(oldest, None)
