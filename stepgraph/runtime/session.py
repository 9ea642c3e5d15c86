"""One call's hold on one thread: claiming it, reading it, committing records to it, and letting it go.

Records wait in `pending` until the engine commits them, all in one entry. Whatever way the call ends, the thread is
released. After a commit that failed or was cut short, nothing more is written, since its outcome is not known.
"""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeVar

import orjson

from stepgraph.archive.memory import Memory
from stepgraph.errors import StepgraphError, StoreError, ThreadBusyError
from stepgraph.journal.codec import LiveCodec, Record
from stepgraph.runtime.batcher import Batcher, Request
from stepgraph.runtime.deploys import Deploy
from stepgraph.runtime.drivers import Driver, Read, Steps, Wait
from stepgraph.runtime.events import Event
from stepgraph.runtime.fleeting import Fleeting
from stepgraph.runtime.frame import Frame, Task
from stepgraph.runtime.journal import Journal, blobs_of, cost_of
from stepgraph.runtime.observer import Observer
from stepgraph.runtime.restore import Restorer
from stepgraph.runtime.version import GRAPHS, Version
from stepgraph.state.schema import Changes
from stepgraph.stores.base import Blob, Claim, Commit, Head, Lease, Status, Store, lost, unknown

T = TypeVar("T")
IfBusy = Literal["reject", "wait", "cancel"]


def description(store: Store, digest: str) -> Any:
    """The stored description of a version of a graph."""
    if (stored := store.get(GRAPHS, digest)) is None:
        raise StoreError(f"The store is damaged: it has lost the description of the graph {digest}.")
    return orjson.loads(stored)


def _commit_all(store: Store, commits: Sequence[Commit]) -> Sequence[Exception | None]:
    lease, entries, head, _, release, *_ = commits[0]
    if len(commits) > 1 or len(entries) != 1 or head or release:
        return store.commit(commits)
    try:
        store.append(lease, entries[0])
    except ThreadBusyError as error:
        return [error]
    return [None]


@dataclass
class Setup:
    """What all the calls of one Runtime share."""

    version: Version
    store: Store
    codec: LiveCodec
    max_steps: int
    max_concurrency: int | None
    pause_before: frozenset[tuple[str, ...]]
    pause_after: frozenset[tuple[str, ...]]
    observer: Observer | None
    sessions: set["Session"] = field(default_factory=set)
    described: bool = False

    def __post_init__(self) -> None:
        self.descriptions = Batcher(self._describe)
        self.claims = Batcher(self.store.claim)
        self.commits = Batcher(partial(_commit_all, self.store))
        self.fleeting = Fleeting(self.store)
        self.memory = Memory(self.store, self.codec)
        self.results = Memory(self.store, self.codec, "cache")

    def _describe(self, callers: Sequence[None]) -> Sequence[None]:
        """Store the graph's description, once for all the calls that begin together."""
        if not self.described and self.store.get(GRAPHS, self.version.digest) is None:
            self.store.put(GRAPHS, self.version.digest, self.version.description)
        self.described = True
        return callers

    def deploy(self, journal: Journal, thread: str) -> Deploy | None:
        if journal.graph == self.version.digest:
            return None
        return Deploy(self.version, self.codec, journal, description(self.store, journal.graph), thread)


class Session:
    lease: Lease
    root: Frame

    def __init__(self, setup: Setup, driver: Driver, thread: str, deps: Any = None, streaming: bool = False) -> None:
        self.setup, self.driver, self.thread, self.deps, self.streaming = setup, driver, thread, deps, streaming
        self.store, self.memory, self.journal = setup.store, setup.memory, Journal()
        self.head: Head | None = None
        """As last written, or as found."""
        self.only_store = False
        """Whether the call stops short of running any node."""
        self.fleeting = False
        """Whether the thread is to be forgotten if this call completes it."""
        self.stopping = self.ended = False
        self.uid = ""
        self.metadata: Mapping[str, Any] = {}
        self.pending: list[Blob] = []
        self.events: list[Event] = []
        self.checkpoint = -1
        self._new_head: Head | None = None
        self._encoded = self.store.encoded
        self._length = 0
        self._released = False
        self.add: Callable[[Record], None] = self._add if self.store.encoded else self.pending.append

    @property
    def loop(self) -> Any:
        return self.driver.loop

    def tell(self, event: Event, task: Task) -> None:
        (self.driver.post if task.running else self.events.append)(event)

    def _add(self, record: Record) -> None:
        self.pending.append(self.setup.codec.pack(record))

    def add_checkpoint(self, record: Record, changes: Changes) -> None:
        self.add({**record, "id": self.checkpoint + 1, "at": time.time(), "changes": changes})
        self.checkpoint += 1

    def read(self, function: Callable[[], T]) -> Steps[T]:
        """Call something that reads the store, off the event loop if that may block."""
        return (yield Read(function)) if self.store.encoded else function()

    def _write(self, batcher: Batcher, subject: Any) -> Steps[Any]:
        request = Request(batcher, subject)
        return (yield request) if self.store.encoded else batcher.wait(request)

    def hold(self, body: Steps[T], *, create: bool = False, steal: bool = False, wait: bool = False) -> Steps[T]:
        """Carry out `body` as the thread's one writer."""
        if not self.setup.described:
            yield from self._write(self.setup.descriptions, None)
        yield from self._claim(Claim(self.thread, create, steal), wait)
        try:
            self.setup.sessions.add(self)
            self.driver.still_wanted = self.check_lease
            return (yield from body)
        except StoreError as error:
            own = copy.copy(error)  # The threads of one batch share its error.
            own.thread = self.thread
            raise own.with_traceback(error.__traceback__) from error.__cause__
        except GeneratorExit:
            # Nobody drives this call any more, so it can only let go directly.
            if not self._released:
                self._released = True
                self.store.commit([Commit(self.lease, release=True)])
            raise
        finally:
            self.setup.sessions.discard(self)
            self.driver.still_wanted = None
            if not self._released:
                self._released = True
                with suppress(StepgraphError):
                    yield from self._write(self.setup.commits, Commit(self.lease, release=True))

    def _claim(self, claim: Claim, wait: bool) -> Steps[None]:
        pause = 0.005
        while True:
            try:
                self.lease = yield from self._write(self.setup.claims, claim)
                break
            except ThreadBusyError:
                if not wait:
                    raise
            yield Wait(pause := min(0.1, pause * 2))
        self._length, self.head = self.lease.length, self.lease.head
        self.metadata = self.head.metadata if self.head else {}

    def check_lease(self) -> None:
        if not self.store.holds(self.lease):
            raise lost(self.thread)

    def load(self) -> None:
        """Read the thread's journal."""
        if not (stored := self.store.load(self.thread)):
            raise unknown(self.thread)
        self.journal = Journal.of(blobs_of(stored), self.setup.codec)
        self.uid, self.checkpoint = self.journal.uid, self.journal.checkpoint

    def restore(self) -> None:
        """Carry the journal over to this graph, and make frames of it. Raises GraphChangedError."""
        if deploy := self.setup.deploy(self.journal, self.thread):
            for record in deploy.records():
                self.add(record)
        self.uid, self.checkpoint = self.journal.uid, self.journal.checkpoint
        self.root = Restorer(self, self.journal, self.setup.codec).frame(self.journal.root, self.setup.version.plan)

    def open(self) -> None:
        self.load()
        self.restore()

    def _head(self, status: Status, error: str | None = None, graph: str | None = None) -> Head:
        now, pauses = time.time(), [pause for pause, _, _ in self.root.pauses()]
        return Head(
            self.thread,
            "running" if status == "stalled" else status,
            self.head.created if self.head else now,
            now,
            self.metadata,
            graph or self.setup.version.digest,
            error,
            self.setup.codec.dumps(pauses, "pauses") if pauses else None,
        )

    def begin(self) -> None:
        """From the next commit on, the thread is `running`."""
        self._new_head = self._head("running")

    def commit(self) -> Request | None:
        """Make the pending records durable: at once in memory, or else by yielding the request that this returns.

        With no records it still proves that the thread is ours.
        """
        pending = self.pending
        if pending and not (self._new_head or self._encoded):
            self._length += 1
            self.store.append(self.lease, pending.copy())
            pending.clear()
            return None
        request = Request(self.setup.commits, self._commit(self._new_head))
        if self.store.encoded:
            return request
        request.batcher.wait(request)
        return None

    def _commit(self, head: Head | None, earlier: Sequence[Blob] = (), **more: Any) -> Commit:
        entries = [*earlier, self.setup.codec.join(self.pending.copy())] if self.pending else earlier
        for entry in entries if self.store.encoded else ():
            self.journal.cost += cost_of(entry, 0)
        self.pending.clear()
        self.head, self._new_head = head or self.head, None
        self._length += len(entries)
        return Commit(self.lease, entries, head, **more)

    @property
    def is_sound(self) -> bool:
        """Whether every commit so far is known to have been made."""
        return self.lease.length == self._length

    def finish(
        self, status: Status, error: str | None = None, *, earlier: Sequence[Blob] = (), graph: str | None = None
    ) -> Steps[Head]:
        """Commit what is pending, after any `earlier` entries, with the thread's new status, and let the thread go."""
        head = self._head(status, error, graph)
        commit = self._commit(head, earlier, release=True)
        if status in ("completed", "cancelled") and graph is None:
            commit = commit._replace(snapshot=self._snapshot(status))
        yield from self._write(self.setup.commits, commit)
        self._released = True
        return head._replace(status=status)

    def _snapshot(self, status: Status) -> Blob | None:
        """One record that stands for the whole journal, if that would be clearly quicker to read."""
        journal, root = self.journal, self.root
        cost = journal.cost + self.checkpoint - journal.checkpoint
        sizes = (len(v) for v in root.values.values() if isinstance(v, list | dict | set))
        if cost < 200 or cost < 8 * (weight := sum(sizes) + len(journal.requests)):
            return None
        record = {
            "type": "snapshot",
            "id": self.checkpoint,
            "turn": journal.turn,
            "step": root.step,
            "path": root.path[:],
            "uid": self.uid,
            "graph": self.setup.version.digest,
            "cancelled": status == "cancelled",
            "requests": journal.requests,
            "migrations": journal.migrations,
            "changes": {name: ("set", value) for name, value in root.values.items()},
        }
        with suppress(StepgraphError):  # The state as a whole may be over the size limit of one record.
            entry = self.setup.codec.join([self.setup.codec.pack(record)])
            return entry if 4 * cost_of(entry, weight) < cost else None
        return None
