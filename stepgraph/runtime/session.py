"""One call's hold on one thread: claiming it, reading it, writing records to it, and letting it go.

`record` applies a record to the thread's state at once. The record then waits until the next commit, which stores all
that wait as one entry. Whatever way the call ends, the thread is released. After a commit that failed or was cut short,
nothing more is written, since its outcome is not known.
"""

import copy
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Protocol, TypeVar

from stepgraph.archive.thread_cache import LoadedThread
from stepgraph.errors import PauseError, StepgraphError, StoreError, ThreadBusyError, ThreadError
from stepgraph.journal.entries import Packed, SeenBytes
from stepgraph.journal.fold import apply
from stepgraph.journal.past_tasks import PastTasks
from stepgraph.journal.records import Record
from stepgraph.journal.state import ThreadState
from stepgraph.runtime.batcher import Batcher, Write
from stepgraph.runtime.config import RuntimeConfig
from stepgraph.runtime.inbox import Inbox
from stepgraph.runtime.instructions import Read, Steps, Wait
from stepgraph.runtime.snapshots import is_snapshot_due, snapshot_if_worthwhile
from stepgraph.runtime.stream import Stream
from stepgraph.stores.base import Claim, Commit, Head, Lease, Metadata, Status, lost

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")
RECORDS_IN_A_COPIED_ENTRY = 256


class Host(Protocol):
    """What a session needs of its driver."""

    still_wanted: Callable[[], object] | None

    @property
    def loop(self) -> "AbstractEventLoop | None": ...

    def post(self, report: object) -> None: ...

    def clean_up(self, function: Callable[[], object]) -> None: ...


class Session:
    lease: Lease

    def __init__(
        self, config: RuntimeConfig, host: Host, thread: str, deps: object = None, *, streaming: bool = False
    ) -> None:
        self.config, self.host, self.thread, self.deps = config, host, thread, deps
        self.store = config.store
        self.stream = Stream() if streaming else None
        self.queue: str | None = None
        """The workers' queue that this call hands the thread to."""
        self._encodes = config.store.encoded
        self._pack = config.reader.format.pack
        self.start_over()

    def start_over(self) -> None:
        """Forget all about the thread, before another try at holding it."""
        self._set_thread(LoadedThread())
        self.head: Head | None = None
        """As it was found, or last written."""
        self.metadata: Metadata = {}
        self.title: Packed | None = None
        self.stopping = False
        """Whether no further step is to begin."""
        self.has_ended = False
        """Whether nobody waits for its tasks any more."""
        self.lapsed_pauses: set[str] = set()
        """The ids of the pauses from which a migration has just moved the thread back."""
        self.inbox = Inbox(self.config.reader, self.thread)
        self._pending: list[Packed] = []
        self._copied: list[Packed] = []
        self._needs_running_head = False
        self._expected_length = 0
        self._is_released = False

    def _set_thread(self, loaded: LoadedThread) -> None:
        self.loaded = loaded
        self.state: ThreadState = loaded.state

    # Holding the thread

    def hold(
        self, body: Steps[T], *, create: bool = False, steal: bool = False, wait: bool = False, may_defer: bool = False
    ) -> Steps[T]:
        """Carry out `body` as the thread's one writer. `Claim` explains the options, but for `wait`."""
        claim = Claim(self.thread, create, steal, may_defer=may_defer)
        try:
            yield from self._claim(claim, wait)
            result = yield from body
            if not self._is_released:
                yield from self._release(claim)
                self._cache_if_unchanged()
            self.host.still_wanted = None
            return result
        except BaseException as error:
            # This also ends a lease that was granted an instant before Ctrl-C, and so never arrived here.
            self.host.still_wanted = None
            if not self._is_released:
                self.host.clean_up(partial(self._withdraw, claim))
                if isinstance(error, ThreadError | PauseError):
                    self._cache_if_unchanged()
            if not isinstance(error, StoreError):
                raise
            own = copy.copy(error)  # The calls of one batch share its error.
            own.thread = self.thread
            raise own.with_traceback(error.__traceback__) from error.__cause__

    def _cache_if_unchanged(self) -> None:
        """A call that was refused, or found nothing to do, must not make the next one read the whole thread again."""
        position = self.loaded.position
        if position and position == self.lease.position and self.is_sound and not self._pending:
            self.config.reader.cache.put(self.thread, self.loaded)

    def _withdraw(self, claim: Claim) -> None:
        with suppress(StepgraphError):
            self.store.release(claim)

    def _claim(self, claim: Claim, wait: bool) -> Steps[None]:
        if not self.config.is_described:
            yield from self._write(self.config.descriptions, None)
        delay = 0.005
        while True:
            try:
                self.lease = yield from self._write(self.config.claims, claim)
                break
            except ThreadBusyError:
                if not wait:
                    self._is_released = True
                    raise
            delay = min(0.1, delay * 2)
            yield Wait(delay)
        self._expected_length, self.head = self.lease.length, self.lease.head
        if self.head:
            self.metadata, self.title = self.head.metadata, self.head.title
        self.host.still_wanted = self.check_lease

    def _release(self, claim: Claim) -> Steps[None]:
        try:
            yield from self._write(self.config.commits, Commit(self.lease, release=True))
        except StepgraphError:
            self.host.clean_up(partial(self._withdraw, claim))
        self._is_released = True

    def check_lease(self) -> None:
        """Raise ThreadLostError if another caller has taken the thread."""
        if not self.store.holds(self.lease):
            raise lost(self.thread)

    def read(self, function: Callable[[], T]) -> Steps[T]:
        """Call something that uses the store, off the event loop if that may block."""
        if self._encodes:
            result: T = yield Read(function)
            return result
        return function()

    def _write(self, batcher: Batcher, subject: object) -> Steps[Lease]:
        write = Write(batcher, subject)
        result: Lease = (yield write) if self._encodes else batcher.wait(write)  # type: ignore[assignment]
        return result

    # Reading it

    def load(self) -> None:
        """Read the thread's records and its inbox."""
        self._set_thread(self.config.reader.load(self.thread, self.lease.position)[1])
        self.inbox.start_from(self.loaded, self.lease)
        self.refresh_inbox()

    def refresh_inbox(self) -> None:
        """Read the inbox again, if the last commit showed that something was posted. It may block."""
        self.inbox.refresh(self.lease, self.state.requests)

    @property
    def has_mail(self) -> bool:
        """Whether the last commit showed that something has been posted since the inbox was read."""
        return self.lease.posted != self.inbox.seen

    def migrate(self) -> None:
        """Carry the thread over to this Runtime's graph. Raises GraphChangedError."""
        migrator = self.config.reader.migrator(self.thread, self.state.graph)
        if migrator is None:
            return
        waited_for = {pause.id for pause in self.state.pauses(self.thread)}
        migrator.migrate(self.state, self.record, self.past_tasks)
        self.lapsed_pauses = waited_for - {pause.id for pause in self.state.pauses(self.thread)}
        if self.lapsed_pauses and self.head and self.head.status == "paused":
            self.head = self.head._replace(status="stalled")

    def open(self) -> Head:
        """Read and migrate a thread that exists. Returns its head, which a restart turns from paused to stalled."""
        self.load()
        self.migrate()
        assert self.head
        return self.head

    def load_again(self) -> None:
        """Forget the records that wait for a commit, and read the thread as it is stored."""
        self._pending = []
        self.load()

    def start_from(self, records: Sequence[Record]) -> None:
        """Begin a new thread with another's records."""
        for record in records:
            self.record(record)
            if len(self._pending) >= RECORDS_IN_A_COPIED_ENTRY:
                self._copied.append(self._entry())

    def past_tasks(self) -> PastTasks:
        """The thread's tasks so far, read from all its records, those that wait for a commit included."""
        return PastTasks(self._records_from(0, SeenBytes()))

    def recent_tasks(self) -> PastTasks:
        """Like `past_tasks`, but it may leave out the turns before the latest, and is then quicker."""
        mark = self.loaded.bookmarks.latest(checkpoint=self.state.turn - 1, length=self.lease.length)
        if mark is None:
            return self.past_tasks()
        return PastTasks(self._records_from(mark.length, mark.seen.copy()), after=mark.state.copy_for_history())

    def _records_from(self, start: int, seen: SeenBytes) -> list[Record]:
        format, count = self.config.reader.format, self.lease.length - start
        entries = self.store.read(self.thread, start, count) if count else []
        entries += [*self._copied, format.join(self._pending.copy(), SeenBytes())]
        return [record for entry in entries for record in format.records(entry, seen)]

    # Writing to it

    def record(self, record: Record) -> None:
        """Apply a record, and keep it for the next commit. Raises StateError, and does neither, if it is unstorable."""
        packed = self._pack(record) if self._encodes else record
        apply(self.state, record)
        self._pending.append(packed)

    def check_storable(self, record: Record) -> None:
        """Raise StateError if the store could not take this record."""
        self._pack(record)

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    @property
    def is_sound(self) -> bool:
        """Whether every commit so far is known to have been made."""
        return self.lease.length == self._expected_length

    def new_head(self, status: Status, error: str | None = None, due: float | None = None) -> Head:
        now, pauses = time.time(), self.state.pauses(self.thread)
        return Head(
            thread=self.thread,
            status="running" if status == "stalled" else status,
            created=self.head.created if self.head else now,
            updated=now,
            metadata=self.metadata,
            graph=self.state.graph.digest,
            error=error,
            pauses=self.config.reader.format.dumps(pauses, "pauses") if pauses else None,
            queue=self.queue or (self.head.queue if self.head else None),
            due=due,
            paused_since=min(pause.created for pause in pauses) if pauses else None,
            title=self.title,
        )

    def mark_running(self) -> None:
        """Have the next commit store a `running` head, with the pauses that are open then.

        If this process dies, the thread is due at once. Call it again when a pause closes, so that none stays listed.
        """
        self._needs_running_head = True

    def commit(self) -> Write | None:
        """Make the pending records durable: at once in memory, or else by yielding the write that this returns.

        With no records it still proves that the thread is ours.
        """
        if self._pending and not (self._encodes or self._needs_running_head or self.inbox.taken):
            # In memory, an entry is just the list of its records.
            self._expected_length += 1
            entry, self._pending = self._pending, []
            self.loaded.length += 1
            self.loaded.cost += len(entry)
            self.store.append(self.lease, entry)
            return None
        head = self.new_head("running", due=time.time()) if self._needs_running_head else None
        write = Write(self.config.commits, self._commit(head))
        if self._encodes:
            return write
        write.batcher.wait(write)
        return None

    def _entry(self) -> Packed:
        pending, self._pending = self._pending, []
        entry = self.config.reader.format.join(pending, self.loaded.seen_bytes, self.loaded.length)
        self.loaded.count(entry, len(pending))
        return entry

    def _commit(self, head: Head | None) -> Commit:
        self._expected_length += len(self._copied) + bool(self._pending)
        entries, self._copied = self._copied, []
        if self._pending:
            entries.append(self._entry())
        self.head, self._needs_running_head = head or self.head, False
        return Commit(self.lease, entries, head, taken=self.inbox.pop_taken(), seen=self.inbox.seen)

    def finish(self, head: Head, *, keep_in_cache: bool = True) -> Steps[None]:
        """Commit what is pending with the thread's new head, and let the thread go."""
        commit = self._commit(head)
        snapshot = None
        if keep_in_cache and is_snapshot_due(self.loaded):
            snapshot = yield from self.read(partial(snapshot_if_worthwhile, self.loaded, self.config.reader.format))
        yield from self._write(self.config.commits, commit._replace(snapshot=snapshot, release=True))
        self._is_released = True
        if keep_in_cache:
            self.loaded.position = self.lease.position
            self.inbox.keep_in(self.loaded)
            self.config.reader.cache.put(self.thread, self.loaded)
