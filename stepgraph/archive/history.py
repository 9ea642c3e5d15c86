"""A thread's checkpoints, read one page of entries at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any, Protocol

from stepgraph.archive.bookmarks import Bookmark, Bookmarks
from stepgraph.archive.steps import StepInfo, StepLog, TaskInfo, VisitLog, label_of
from stepgraph.data.copying import thaw
from stepgraph.errors import StoreError
from stepgraph.graphs.topology import Topology
from stepgraph.journal import records
from stepgraph.journal.entries import ObjectFormat, Packed, SeenBytes
from stepgraph.journal.fold import apply, begins_step
from stepgraph.journal.outcomes import Answered
from stepgraph.journal.records import CHECKPOINT_KINDS, CheckpointKind, CheckpointRecord, NextTasks, Record, node_names
from stepgraph.journal.state import ThreadState
from stepgraph.keywords import suggests_keywords
from stepgraph.state.changes import Change, shown_change
from stepgraph.state.schema import Values
from stepgraph.usage import Usage

PAGE = 256
ReadEntries = Callable[[int, int], Sequence[Packed]]
"""Gives up to so many of a thread's entries, from this one on."""


class HistorySource(Protocol):
    """What checkpoints need of whoever read them."""

    format: ObjectFormat

    def public_state(self, values: Values) -> Any: ...
    def topology(self, digest: str) -> Topology: ...
    def shared_attachment(self, key: str) -> object: ...


def read_records(read: ReadEntries, format: ObjectFormat) -> Iterator[Record]:
    """All of a thread's records. No connection is held between pages, so a reader may stop anywhere."""
    start, seen = 0, SeenBytes()
    while entries := read(start, PAGE):
        start += len(entries)
        for entry in entries:
            yield from format.records(entry, seen)


class Checkpoint:
    """One change of a thread's state. Its values are decoded when they are first read.

    Attributes:
        id: Its number in the thread, from 0.
        kind: "step" if nodes ran, "turn" for a caller's input, "enter" for a child graph's input, or "update",
            "cancel", "undo", "fork" or "migrate".
        nodes: The nodes that ran, if it is a step.
        at: When it was made, in Unix seconds.
        seconds: How long its step took, without the time spent paused.
        where: The child graphs around it, outermost first.
        scope: What tells one visit to a child graph from another. It is "" in the outermost graph.
        labels: The labels of the tasks that entered those child graphs. A task without an item has none.
        step: The step that it finished or cut short, or None.
        migrations: If its kind is "migrate": the names of the migrations that the thread went through.
        graph: The digest of the version of the graph that made it.
        record: The stored record that it shows.
    """

    def __init__(
        self,
        record: CheckpointRecord,
        log: StepLog,
        step: StepInfo | None,
        thread: ThreadState,
        migrations: Sequence[str],
        source: HistorySource,
    ) -> None:
        graph = log.graph
        self.id = record.id
        self.kind: CheckpointKind = CHECKPOINT_KINDS[type(record)]
        self.at = record.at
        self.where, self.scope, self.labels = graph.where, graph.scope, log.labels
        self.step = step
        ran = step if self.kind == "step" else None
        self.nodes: list[str] = list(ran.nodes) if ran else []
        self.seconds: float = max(0.0, self.at - ran.began) if ran else 0.0
        self.migrations = list(migrations)
        self.graph = thread.graph.digest
        self.record = record
        self._values, self._source = graph.values, source
        self._attachments = thread.attachments

    def __repr__(self) -> str:
        return f"Checkpoint(id={self.id}, kind={self.kind!r}, nodes={self.nodes})"

    @cached_property
    def changes(self) -> dict[str, Any]:
        """For each field written: what its reducer appended or merged, or else its new value."""
        changes = self.record.changes.value
        return {name: shown_change(own, partial(self._field, name)) for name, own in changes.items()}

    def _field(self, name: str) -> object:
        return self._values.get().get(name)

    @cached_property
    def diff(self) -> dict[str, list[Change]]:
        """For each field written, exactly what changed: a list of changes, each with an `op`, `path` and `value`."""
        changes = self.record.changes.value
        return {name: [Change(each.op, each.path, thaw(each.value)) for each in own] for name, own in changes.items()}

    @cached_property
    def state(self) -> Any:
        """A copy of the state after it. That of a child graph is a dict."""
        values = self._values.get()
        return thaw(values) if self.scope else self._source.public_state(values)

    @property
    def topology(self) -> Topology:
        """The shape of the outermost graph, in the version that made this checkpoint."""
        return self._source.topology(self.graph)

    @property
    def _next(self) -> NextTasks:
        return getattr(self.record, "next", records.NOTHING_NEXT)

    @property
    def routes(self) -> dict[str, list[str]]:
        """START or a node, and the labels that its router or its `goto` chose. Plain edges need none."""
        return {node: list(labels) for node, labels in self._next.routes.items()}

    @property
    def next(self) -> list[str]:
        """The nodes that were due after it."""
        return node_names(self._next.ready)

    @property
    def waiting(self) -> list[str]:
        """The joins that had been reached after it, and that waited for another branch."""
        return node_names(self._next.waiting)

    @property
    def forked_from(self) -> tuple[str, int] | None:
        """If a fork began here: the thread and the checkpoint that it was copied from."""
        record = self.record
        return (record.source, record.source_checkpoint) if isinstance(record, records.Forked) else None

    def attachment(self, key: str) -> object:
        """A value that a task stored with `ctx.attach`, such as what a model was told.

        Args:
            key: The key that `ctx.attach` returned.

        Raises:
            KeyError: If the thread has no such attachment.
        """
        payload = self._attachments[key]
        return thaw(self._source.shared_attachment(key) if payload is None else payload.value)

    @property
    def tasks(self) -> list[TaskInfo]:
        """The tasks of the step that it finished or cut short."""
        return self.step.tasks if self.step else []

    @property
    def node_seconds(self) -> dict[str, float]:
        """For each node that ran, the time from the start of the step until its last task ended."""
        ended = dict.fromkeys(self.nodes, 0.0)
        for task in self.tasks if ended else ():
            ended[task.node] = max(ended[task.node], task.ended or self.at)
        return {node: max(0.0, self.seconds - (self.at - at)) for node, at in ended.items()}

    @property
    def usage(self) -> Usage:
        """The tokens that its own tasks used. Those of a child graph are in that graph's checkpoints."""
        return self.step.usage if self.step else Usage()

    @property
    def cost(self) -> float | None:
        """The cost of `usage`, or None if a price is unknown."""
        return self.step.cost if self.step else 0.0

    @property
    def answers(self) -> list[Answered]:
        """The answers that were given on the way to it."""
        return self.step.answers if self.step else []

    @property
    def errors(self) -> list[str]:
        """The failures on the way to it: those that were resumed, then those that took an `on_error` edge."""
        handled = [str(failure) for failure in self._next.errors.values() if failure.node in self.nodes]
        return (self.step.errors if self.step else []) + handled

    @property
    def failed_nodes(self) -> list[str]:
        """The nodes that left by their `on_error` edge."""
        if not (self.step and isinstance(self.record, records.StepFinished)):
            return []
        return list(dict.fromkeys(self.step.states[index].node for index in self.record.failed))


@suggests_keywords
class Tail:
    """Reads a thread's checkpoints onward from where it last stopped. `Archive.tail` makes one."""

    def __init__(self, thread: str, read: ReadEntries, source: HistorySource, children: bool, after: int) -> None:
        self._thread, self._read_entries, self._source = thread, read, source
        self._children, self._after = children, after
        self._state = ThreadState()
        self._seen = SeenBytes()
        self._entries_read = 0
        self._entries: deque[Packed] = deque()
        self._records: deque[Record] = deque()
        self._visits = {"": VisitLog(StepLog(self._state.root, 0.0))}
        self._new_migrations: Sequence[str] = ()
        self._bookmarks: Bookmarks | None = None

    def use_bookmarks(self, bookmarks: Bookmarks, length: int) -> None:
        """Skip to the last bookmark before what is wanted. `Archive.tail` calls this, and it is not a stable interface.

        Args:
            bookmarks: The places in the journal from which reading can start. New ones are added on the way.
            length: How many entries the thread has.
        """
        self._bookmarks = bookmarks
        if mark := bookmarks.latest(checkpoint=self._after, length=length):
            self._state, self._seen, self._entries_read = mark.state.copy_for_history(), mark.seen.copy(), mark.length
            self._visits = {"": VisitLog(StepLog(self._state.root, mark.began))}

    def read(self, limit: int | None = None) -> list[Checkpoint]:
        """The checkpoints that were stored since the last call, oldest first.

        Args:
            limit: The most to return. The rest come with the next call.

        Raises:
            UnknownThreadError: If the thread has been deleted.
        """
        return list(islice(self, limit))

    def __iter__(self) -> Iterator[Checkpoint]:
        while self._records or self._fetch():
            checkpoint = self._take(self._records.popleft())
            if checkpoint and checkpoint.id > self._after and (self._children or not checkpoint.scope):
                yield checkpoint

    def open_steps(self) -> list[StepInfo]:
        """The steps that were unfinished at the point read so far: the outermost graph's, then its children's."""
        graphs = [graph for graph in self._state.root.walk() if graph.next.ready]
        return [StepInfo(self._thread, self._visits[graph.scope].step) for graph in graphs]

    def _leave_bookmark(self, bookmarks: Bookmarks) -> None:
        step = self._visits[""].step
        if self._state.checkpoint >= 0 and not step.records and self._state.root.open_step is None:
            length = self._entries_read - len(self._entries)
            bookmarks.last_read = Bookmark(length, self._state.copy_for_history(), self._seen, step.began)

    def _fetch(self) -> bool:
        if self._bookmarks:
            self._leave_bookmark(self._bookmarks)
        if not self._entries:
            self._entries += self._read_entries(self._entries_read, PAGE)
            self._entries_read += len(self._entries)
        if self._entries:
            self._records += self._source.format.records(self._entries.popleft(), self._seen)
        return bool(self._records)

    def _take(self, record: Record) -> Checkpoint | None:
        visit = self._visits.get(record.scope)
        if visit is None:
            raise StoreError("The store is damaged: a record belongs to a child graph that never began.")
        if isinstance(record, CheckpointRecord):
            return self._checkpoint(record, visit)
        if isinstance(record, records.GraphChosen):
            self._new_migrations = [name for name in record.migrations if name not in self._state.graph.migrations]
        elif isinstance(record, records.RunResumed):
            for graph in self._state.root.walk():
                self._visits[graph.scope].step.began = record.at
        visit.step.add(record, self._thread)
        apply(self._state, record)
        return None

    def _checkpoint(self, record: CheckpointRecord, visit: VisitLog) -> Checkpoint:
        graph, step = visit.step.graph, None
        if begins_step(record) and graph.next.ready:
            finished = record if isinstance(record, records.StepFinished) else None
            step = StepInfo(self._thread, visit.step, finished)
        apply(self._state, record)
        if isinstance(record, records.ChildEntered):
            visit = self._enter(visit.step, record)
        elif begins_step(record):
            for child in visit.step.children.values():
                self._visits.pop(child.step.graph.scope, None)
            visit.step = StepLog(graph, record.at, visit.step.labels)
        migrations = self._new_migrations if isinstance(record, records.Migrated) else ()
        return Checkpoint(record, visit.step, step, self._state, migrations, self._source)

    def _enter(self, parent: StepLog, record: records.ChildEntered) -> VisitLog:
        open_step = parent.graph.current_step()
        child, label = open_step.children[record.task], label_of(open_step.tasks[record.task])
        labels = (*parent.labels, label) if label else parent.labels
        visit = parent.children[record.task] = self._visits[child.scope] = VisitLog(StepLog(child, record.at, labels))
        return visit
