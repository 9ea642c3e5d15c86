"""What callers get back: a run, and a thread's line in a listing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, Protocol

from typing_extensions import TypeVar

from stepgraph.archive.bookmarks import Bookmarks
from stepgraph.archive.history import Checkpoint, HistorySource, Tail
from stepgraph.archive.steps import StepInfo
from stepgraph.data.copying import thaw
from stepgraph.graphs.topology import Drawable, Topology
from stepgraph.journal.entries import Packed
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import GraphChosen, NextTasks, node_names
from stepgraph.journal.state import ThreadState
from stepgraph.journal.values import StateValues
from stepgraph.keywords import suggests_keywords
from stepgraph.state.schema import Values
from stepgraph.stores.base import Head, Status
from stepgraph.usage import Usage

if TYPE_CHECKING:
    from stepgraph.pause_types import AnyPause

S = TypeVar("S", default=Any, covariant=True)
"""A graph's state class."""
Out = TypeVar("Out", default=Any, covariant=True)
"""The type of a run's output."""

FINISHED = ("completed", "cancelled")
"""The statuses of a thread whose latest turn has ended."""


@dataclass(frozen=True)
class InboxItem:
    """Input or a signal that is stored for a thread and has not been used yet.

    Attributes:
        kind: "steer" or "queue" for input, or "signal".
        value: The input as a dict of changes, or the signal's value.
        at: When it was stored, in Unix seconds.
        request_id: The id that its sender gave it, or None.
        name: The signal's name, or None.
        not_before: When delayed input is due, or None.
    """

    kind: Literal["steer", "queue", "signal"]
    value: Any
    at: float
    request_id: str | None = None
    name: str | None = None
    not_before: float | None = None


class RunSnapshot(NamedTuple):
    """What a `Run` keeps of a thread's state, which itself goes on changing. `length` counts the thread's entries."""

    length: int
    bookmarks: Bookmarks
    values: StateValues
    graph: GraphChosen
    path: list[str]
    next: NextTasks
    turn: int
    checkpoint: int
    failed_at: list[tuple[str, ...]]
    tokens: tuple[int, ...]
    cost: float | None
    started_by: str | None
    requesters: tuple[str, ...]
    forked_from: tuple[str, int] | None
    grants: Mapping[str, Payload[object]]
    attachments: Mapping[str, Payload[object] | None]

    @classmethod
    def of(cls, thread: ThreadState, length: int, bookmarks: Bookmarks) -> "RunSnapshot":
        root = thread.root
        return cls(
            length,
            bookmarks,
            root.values,
            thread.graph,
            root.path.copy(),
            root.next,
            thread.turn,
            thread.checkpoint,
            thread.failed_at,
            thread.tokens,
            thread.cost,
            thread.started_by,
            thread.requesters,
            thread.forked_from,
            thread.grants,
            thread.attachments,
        )


class RunSource(HistorySource, Protocol):
    """Where a run reads what it does not hold."""

    def current_values(self, thread: str, graph: GraphChosen, values: Values) -> Values: ...
    def output_field(self, digest: str) -> str | None: ...
    def inbox(self, known: Head) -> list[InboxItem]: ...
    def entries(self, known: Head, start: int, limit: int) -> Sequence[Packed]: ...


class ThreadInfo:
    """How a thread stands, without its state.

    Attributes:
        thread: Its name.
        status: "running", "paused", "completed", "failed", "cancelled", or "stalled" if it has work to do and nobody
            runs it.
        created: When it was made, in Unix seconds.
        updated: When its status last changed.
        metadata: What its callers gave as `metadata`.
        error: Why it failed, or None.
        queue: The workers' queue that it was handed to, or None.
        due: When it next has something to do without anybody's answer, or None.
        head: The stored form of all this.
    """

    def __init__(self, head: Head, source: RunSource) -> None:
        self.thread: str = head.thread
        self.status: Status = head.status
        self.created: float = head.created
        self.updated: float = head.updated
        self.metadata: Mapping[str, Any] = thaw(head.metadata) if head.metadata else {}
        self.error: str | None = head.error
        self.queue: str | None = head.queue
        self.due: float | None = head.due
        self.head = head
        self._source = source

    @cached_property
    def pauses(self) -> "list[AnyPause]":
        """What it waits for."""
        if self.head.pauses is None:
            return []
        pauses: list[AnyPause] = thaw(self._source.format.loads(self.head.pauses))
        return pauses

    @cached_property
    def title(self) -> str:
        """The start of its first input's text, or ""."""
        return "" if self.head.title is None else str(self._source.format.loads(self.head.title))

    @cached_property
    def inbox(self) -> list[InboxItem]:
        """The input and the signals that wait for it, oldest first. They are read when you first ask."""
        return self._source.inbox(self.head) if self.head.waiting else []

    def __repr__(self) -> str:
        return f"{type(self).__name__}(thread={self.thread!r}, status={self.status!r})"


class Run(ThreadInfo, Drawable, Generic[S, Out]):
    """A thread as it stood when a call returned. It has all that a `ThreadInfo` has.

    Attributes:
        entries: The thread's journal, if the store has not kept it. That is so for an unnamed thread in memory.
    """

    def __init__(
        self, head: Head, source: RunSource, snapshot: RunSnapshot, entries: Sequence[Packed] | None = None
    ) -> None:
        super().__init__(head, source)
        self.entries = entries
        self._snapshot = snapshot

    @cached_property
    def _values(self) -> Values:
        return self._source.current_values(self.thread, self._snapshot.graph, self._snapshot.values.get())

    @cached_property
    def state(self) -> S:
        """A copy of the state, which you may change.

        Raises:
            GraphChangedError: If the stored state does not fit this Runtime's graph.
        """
        state: S = self._source.public_state(self._values)
        return state

    @cached_property
    def output(self) -> Out:
        """The value of the graph's `output` field, or None if it has none.

        In a tool loop it is the turn's answer, as the `output_type`. It is None until the turn has an answer, so look
        at `status` first if the run can pause.
        """
        field = self._source.output_field(self.head.graph)
        output: Out = thaw(self._values.get(field) if field else None)
        return output

    @property
    def path(self) -> list[str]:
        """The nodes that finished in this turn, in order. A node with several tasks in one step counts once."""
        return self._snapshot.path

    @property
    def next(self) -> list[str]:
        """The nodes of the step that has not finished."""
        return node_names(self._snapshot.next.ready)

    @property
    def failed_at(self) -> list[tuple[str, ...]]:
        """Where a failed run failed: the child graphs, then the node, or "" if no one node is to blame."""
        return list(self._snapshot.failed_at) if self.status == "failed" else []

    @property
    def turn(self) -> int:
        """The id of the checkpoint at which this turn began."""
        return self._snapshot.turn

    @property
    def checkpoint(self) -> int:
        """The id of the latest checkpoint, which may be a child graph's."""
        return self._snapshot.checkpoint

    @property
    def usage(self) -> Usage:
        """The tokens of all the thread's model calls, in every turn and every child graph."""
        return Usage(*self._snapshot.tokens)

    @property
    def cost(self) -> float | None:
        """What those calls cost, or None if the price of any is unknown."""
        return self._snapshot.cost

    @property
    def started_by(self) -> str | None:
        """Who started this turn, if its caller gave `by`."""
        return self._snapshot.started_by

    @property
    def requesters(self) -> tuple[str, ...]:
        """Whoever started this turn, steered it or changed its state, as far as callers gave `by`."""
        return self._snapshot.requesters

    @property
    def forked_from(self) -> tuple[str, int] | None:
        """The thread and the checkpoint that it was forked from, or None."""
        return self._snapshot.forked_from

    @property
    def grants(self) -> dict[str, Any]:
        """What has been granted for the whole thread, such as "always allow", by key."""
        return {key: thaw(payload.value) for key, payload in self._snapshot.grants.items()}

    @property
    def topology(self) -> Topology:
        """The shape of the graph that last ran the thread."""
        return self._source.topology(self.head.graph)

    def attachment(self, key: str) -> Any:
        """A value that a task stored with `ctx.attach`, such as what a model was told.

        Args:
            key: The key that `ctx.attach` returned.

        Raises:
            KeyError: If the thread has no such attachment.
        """
        payload = self._snapshot.attachments[key]
        return thaw(self._source.shared_attachment(key) if payload is None else payload.value)

    if not TYPE_CHECKING:

        def __getitem__(self, field):
            raise TypeError(f"A Run is not the state. Use run.state[{field!r}], or run.output.")

    @suggests_keywords
    def history(self, *, after: int = -1, children: bool = False) -> Iterator[Checkpoint]:
        """The thread's checkpoints up to this moment, earlier turns included.

        Args:
            after: Only those with a higher id. With `run.turn - 1`, it gives the latest turn.
            children: Whether to include those of child graphs.

        Raises:
            UnknownThreadError: If the thread has been deleted since.
        """
        for checkpoint in self._tail(children, after):
            if checkpoint.id > self.checkpoint:
                return
            yield checkpoint

    @cached_property
    def open_steps(self) -> list[StepInfo]:
        """The steps that have not finished, with their tasks: the outermost graph's, then its children's."""
        if not self._snapshot.next.ready:
            return []
        tail = self._tail(children=False, after=self.checkpoint)
        tail.read()
        return tail.open_steps()

    def _tail(self, children: bool, after: int) -> Tail:
        tail = Tail(self.thread, self._read_entries, self._source, children, after)
        if after >= 0:
            tail.use_bookmarks(self._snapshot.bookmarks, self._snapshot.length)
        return tail

    def _read_entries(self, start: int, limit: int) -> Sequence[Packed]:
        limit = min(limit, self._snapshot.length - start)
        if self.entries is not None:
            return self.entries[start : start + limit]
        return self._source.entries(self.head, start, limit) if limit > 0 else []
