"""Threads in memory that nobody named. One that completes leaves the store, and lives on only in its `Run`."""

import os
from weakref import WeakValueDictionary

from stepgraph.archive.results import Run
from stepgraph.errors import UnknownThreadError
from stepgraph.journal.entries import Packed
from stepgraph.stores.base import Claim, Commit, Lease, Store

RANDOM_LETTERS = 12


class EphemeralThreads:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._prefix = os.urandom(4).hex()
        self._runs: WeakValueDictionary[str, Run] = WeakValueDictionary()

    def new_name(self) -> str:
        # A counter would give the same names in two processes after os.fork().
        return self._prefix + os.urandom(RANDOM_LETTERS // 2).hex()

    def take_out(self, thread: str, length: int) -> list[Packed]:
        """Remove a thread from the store, and give its entries."""
        entries = self._store.read(thread, 0, length)
        self._store.delete([lease for lease in self._store.claim([Claim(thread)]) if isinstance(lease, Lease)])
        return entries

    def remember(self, run: Run) -> None:
        self._runs[run.thread] = run

    def put_back(self, thread: str) -> None:
        """Before a new turn, which must not silently start the conversation afresh."""
        if thread[:-RANDOM_LETTERS] != self._prefix or self._store.head(thread):
            return
        run = self._runs.get(thread)
        if run is None:
            raise UnknownThreadError(
                f"Thread {thread!r} is gone. In memory, one that completes unnamed lasts only as long as its Run. "
                "Pass thread= to the first run, or give the Runtime a store.",
                thread=thread,
            )
        (lease,) = self._store.claim([Claim(thread, create=True)])
        if isinstance(lease, Lease):
            whole = Commit(lease, run.entries or (), run.head, release=True)
            self._store.commit([Commit(lease, release=True) if lease.head else whole])
            self._runs.pop(thread, None)
