"""A thread's inbox, as its writer knows it."""

from collections.abc import Callable, Container, Sequence
from itertools import takewhile
from typing import TypeVar

from stepgraph.archive.reader import ThreadReader
from stepgraph.archive.thread_cache import LoadedThread
from stepgraph.journal.inbox import InboxEntry, QueuedInput
from stepgraph.locks import Lock
from stepgraph.state.schema import Update
from stepgraph.stores.base import Lease

E = TypeVar("E", bound=InboxEntry)


class Inbox:
    """The engine and the tasks use it from several OS threads."""

    def __init__(self, reader: ThreadReader, thread: str) -> None:
        self._reader, self._thread = reader, thread
        self._lock = Lock()
        self._entries: dict[str, InboxEntry] = {}
        self._used: set[str] = set()
        self._lent: set[str] = set()
        self.seen = 0
        """How many entries had ever been posted when it was last read."""
        self.taken: list[str] = []
        """The keys that the next commit removes."""

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def of_kind(self, kind: type[E]) -> dict[str, E]:
        """The entries of one kind that wait, by key, in order of arrival."""
        return {key: entry for key, entry in self._entries.items() if isinstance(entry, kind)}

    def keep_in(self, loaded: LoadedThread) -> None:
        """Leave what waits with the cached thread, once the last commit has removed what was taken."""
        loaded.inbox, loaded.inbox_seen = self._entries, self.seen

    def start_from(self, loaded: LoadedThread, lease: Lease) -> None:
        """Take over the cached thread's inbox, if nothing has come or gone since. A long queue is then read once."""
        if self.seen == 0 and (loaded.inbox_seen, len(loaded.inbox)) == (lease.posted, lease.waiting):
            self._entries, self.seen = loaded.inbox, loaded.inbox_seen

    def refresh(self, lease: Lease, requests: Container[str]) -> None:
        """Read it again if the lease shows something new. A request that the thread has already used is dropped."""
        posted = lease.posted
        if posted == self.seen:
            return
        with self._lock:
            if lease.waiting:
                stored = self._reader.inbox_entries(self._thread)
                self._entries = {key: entry for key, entry in stored.items() if key not in self._used}
                self.take([key for key in stored if key in requests])
            self.seen = posted

    def take(self, keys: Sequence[str]) -> None:
        """Remove these entries with the next commit."""
        with self._lock:
            self._used.update(keys)
            self.taken = [*self.taken, *keys]
            self._entries = {key: entry for key, entry in self._entries.items() if key not in self._used}

    def pop_taken(self) -> Sequence[str]:
        if not self.taken:
            return ()
        with self._lock:
            taken, self.taken = self.taken, []
        return taken

    def lend_steering(
        self, but: Container[str], fits: Callable[[Update], bool] | None = None
    ) -> dict[str, QueuedInput]:
        """The steering input that no other task has. It stays in the inbox until the task's step is recorded."""
        with self._lock:
            inputs = self.of_kind(QueuedInput).items()
            free = {key: entry for key, entry in inputs if entry.steers and key not in self._lent and key not in but}
            if fits:
                free = dict(takewhile(lambda pair: fits(pair[1].update.value), free.items()))
            self._lent.update(free)
            return free

    def give_back(self, keys: Sequence[str]) -> None:
        """Let another task have the steering input of one that failed."""
        with self._lock:
            self._lent.difference_update(keys)
