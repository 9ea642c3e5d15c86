"""What callers get back: a run, its pauses, and a thread's line in a listing."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Protocol

from typing_extensions import TypeVar

from stepgraph.frozen import Immutable, Storable, thaw
from stepgraph.graphs.control import PauseKind
from stepgraph.graphs.topology import Drawable, Topology
from stepgraph.journal.codec import LiveCodec
from stepgraph.redaction import describe_error
from stepgraph.state.schema import Values
from stepgraph.stores.base import Blob, Head, Status

if TYPE_CHECKING:
    from stepgraph.archive.history import Checkpoint

S = TypeVar("S", default=Any, covariant=True)


@dataclass(frozen=True)
class Pause(Storable):
    """An open question. `where` names the child graphs around `node`, outermost first. Times are Unix seconds."""

    id: str
    node: str
    value: Any
    kind: PauseKind
    thread: str
    where: tuple[str, ...]
    created: float
    deadline: float | None = None

    def __hash__(self) -> int:
        return hash(self.id)


@dataclass(frozen=True)
class Failure(Immutable):
    """An exception as it is stored. `types` names its class and that class's bases, nearest first."""

    node: str
    types: tuple[str, ...]
    text: str

    @classmethod
    def of(cls, node: str, error: BaseException) -> "Failure":
        return cls(node, tuple(map(cls.name_of, type(error).__mro__[:-1])), describe_error(error))

    def __str__(self) -> str:
        return self.text

    @staticmethod
    def name_of(kind: type) -> str:
        return (
            kind.__qualname__
            if kind.__module__ in ("builtins", "__main__")
            else f"{kind.__module__}.{kind.__qualname__}"
        )

    def is_a(self, kind: type[BaseException]) -> bool:
        return self.name_of(kind) in self.types


class ThreadInfo:
    """How a thread stands, without its state. `error` says why a failed one failed. Times are Unix seconds."""

    def __init__(self, head: Head, codec: LiveCodec) -> None:
        self.thread: str = head.thread
        self.status: Status = head.status
        self.created: float = head.created
        self.updated: float = head.updated
        self.metadata: Mapping[str, Any] = thaw(head.metadata) if head.metadata else {}
        self.error: str | None = head.error
        self._head = head
        self._codec = codec

    @cached_property
    def pauses(self) -> list[Pause]:
        stored = () if self._head.pauses is None else self._codec.loads(self._head.pauses)
        return [replace(pause, value=thaw(pause.value)) for pause in stored]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(thread={self.thread!r}, status={self.status!r})"


@dataclass(frozen=True)
class Standing:
    """What a thread's records add up to. `turn` and `checkpoint` are the ids of the turn's first and last."""

    values: Callable[[], Values]
    path: list[str]
    turn: int
    checkpoint: int
    next: Callable[[], list[str]]
    failed_at: list[tuple[str, ...]]


class Source(Protocol):
    """Where a run reads what it does not hold."""

    _codec: LiveCodec

    def _state(self, values: Values) -> Any: ...
    def _output_field(self, graph: str) -> str | None: ...
    def _topology(self, graph: str) -> Topology: ...
    def _history(self, thread: str, entries: list[Blob] | None, children: bool) -> Iterator["Checkpoint"]: ...


class Run(ThreadInfo, Drawable, Generic[S]):
    """A thread as it stood when a call returned. Its state is a copy, which the caller may change."""

    def __init__(
        self, head: Head, source: Source, standing: Callable[[], Standing], entries: list[Blob] | None = None
    ) -> None:
        super().__init__(head, source._codec)
        self._source = source
        self._entries = entries
        self._find_standing = standing

    @cached_property
    def _standing(self) -> Standing:
        return self._find_standing()

    @cached_property
    def _values(self) -> Values:
        return self._standing.values()

    @cached_property
    def state(self) -> S:
        return self._source._state(self._values)  # type: ignore[no-any-return]

    @cached_property
    def output(self) -> Any:
        """The value of the graph's `output` field, or None."""
        return thaw(self._values.get(self._source._output_field(self._head.graph) or ""))

    @property
    def path(self) -> list[str]:
        """The nodes that finished in this turn, in order. A node with several tasks in one step counts once."""
        return self._standing.path

    @property
    def next(self) -> list[str]:
        """The nodes of the step that has not finished."""
        return self._standing.next()

    @property
    def failed_at(self) -> list[tuple[str, ...]]:
        """Where a failed run failed: the child graphs, then the node, or "" if no one node is to blame."""
        return self._standing.failed_at if self.status == "failed" else []

    @property
    def turn(self) -> int:
        """The id of the checkpoint at which this turn began."""
        return self._standing.turn

    @property
    def checkpoint(self) -> int:
        """The id of the latest checkpoint, which may be a child graph's."""
        return self._standing.checkpoint

    @property
    def topology(self) -> Topology:
        """The shape of the graph that last ran the thread."""
        return self._source._topology(self._head.graph)

    if not TYPE_CHECKING:

        def __getitem__(self, field):
            raise TypeError(f"A Run is not the state. Use run.state[{field!r}], or run.output.")

    def history(self, *, children: bool = False) -> Iterator["Checkpoint"]:
        """The thread's checkpoints up to this moment, earlier turns included."""
        for checkpoint in self._source._history(self.thread, self._entries, children):
            if checkpoint.id > self.checkpoint:
                return
            yield checkpoint
