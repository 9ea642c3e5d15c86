"""Threads in memory that nobody named. One that completes leaves the store, and lives on only in its `Run`."""

import itertools
import os
from weakref import WeakValueDictionary

from stepgraph.archive.results import Run
from stepgraph.errors import UnknownThreadError
from stepgraph.stores.base import Blob, Claim, Commit, Lease, Store


class Fleeting:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._prefix, self._count = os.urandom(4).hex(), itertools.count()
        self._runs: WeakValueDictionary[str, Run] = WeakValueDictionary()

    def name(self) -> str:
        return f"{self._prefix}{next(self._count):08x}"

    def take_out(self, thread: str, length: int) -> list[Blob]:
        """Remove a thread from the store, and give its entries."""
        entries = self._store.read(thread, 0, length)
        self._store.delete([lease for lease in self._store.claim([Claim(thread)]) if isinstance(lease, Lease)])
        return entries

    def lives_in(self, run: Run) -> Run:
        self._runs[run.thread] = run
        return run

    def put_back(self, thread: str) -> None:
        """Before a new turn, which must not silently start the conversation afresh."""
        if thread[:-8] != self._prefix or self._store.head(thread):
            return
        if not (run := self._runs.get(thread)):
            raise UnknownThreadError(
                f"Thread {thread!r} is gone. In memory, one that completes unnamed lasts only as long as its Run. "
                "Pass thread= to the first run, or give the Runtime a store.",
                thread=thread,
            )
        (lease,) = self._store.claim([Claim(thread, create=True)])
        if isinstance(lease, Lease):
            whole = Commit(lease, run._entries or (), run._head, release=True)
            self._store.commit([Commit(lease, release=True) if lease.head else whole])
            self._runs.pop(thread, None)
