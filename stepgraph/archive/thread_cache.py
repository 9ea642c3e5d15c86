"""Threads that this process has read or written lately, so that a new turn reads only the records it has not seen."""

from dataclasses import dataclass, field

from stepgraph.journal.entries import ObjectFormat, Packed, SeenBytes
from stepgraph.journal.fold import apply
from stepgraph.journal.state import ThreadState
from stepgraph.stores.base import Position

MAX_THREADS = 256
MAX_BYTES = 128 * 2**20


@dataclass
class LoadedThread:
    """A thread's state as of `position`, with what is needed to read or write the entries after that."""

    state: ThreadState = field(default_factory=ThreadState)
    seen_bytes: SeenBytes = field(default_factory=SeenBytes)
    position: Position | None = None
    size: int = 0
    """The bytes of the entries that a new process would read."""
    records: int = 0
    """The records in those entries."""

    def read(self, entry: Packed, format: ObjectFormat) -> None:
        """Apply the records of the next entry."""
        records = format.records(entry, self.seen_bytes)
        for record in records:
            apply(self.state, record)
        self.count(entry, len(records))

    def count(self, entry: Packed, records: int) -> None:
        self.records += records
        if isinstance(entry, bytes):
            self.size += len(entry)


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
