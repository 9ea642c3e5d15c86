"""What a streamed run yields."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal

from stepgraph.archive.results import Out, Run, S

if TYPE_CHECKING:
    from stepgraph.pause_types import AnyPause
else:
    # Libraries that serialise dataclasses, such as pydantic, resolve the annotation.
    from stepgraph.journal.outcomes import Pause as AnyPause


@dataclass(kw_only=True)
class Event:
    """The base of the events. `ctx.emit` passes a subclass of it on as it is, and wraps anything else in `Custom`.

    Attributes:
        type: A short name for the event's class.
        node: The node where it happened, or "".
        where: The child graphs around that node, outermost first.
        scope: What tells one visit to a child graph from another. It is "" in the outermost graph.
    """

    type: ClassVar[str] = "event"
    node: str = ""
    where: tuple[str, ...] = ()
    scope: str = ""


@dataclass
class NodeStarted(Event):
    """A node's tasks are about to run.

    Attributes:
        after: The id of the thread's latest checkpoint at that moment.
    """

    type: ClassVar[Literal["node_started"]] = "node_started"
    after: int = field(default=-1, repr=False, compare=False)


@dataclass
class NodeFinished(Event):
    """A node's step has been stored.

    Attributes:
        checkpoint: The id of the step's checkpoint.
        changes: The part of the checkpoint's changes that this node wrote.
    """

    type: ClassVar[Literal["node_finished"]] = "node_finished"
    checkpoint: int
    changes: dict[str, Any]


@dataclass
class Custom(Event):
    """Something that a node or a tool passed to `ctx.emit`.

    Attributes:
        value: What it passed.
    """

    type: ClassVar[Literal["custom"]] = "custom"
    value: Any


@dataclass
class Paused(Event):
    """The run waits. It comes just before `Finished`.

    Attributes:
        pauses: What it waits for.
    """

    type: ClassVar[Literal["paused"]] = "paused"
    pauses: list[AnyPause]


@dataclass
class Finished(Event, Generic[S, Out]):
    """The last event of every stream that does not raise, whether the run completed or paused.

    Attributes:
        run: What `run` or `resume` would have returned.
    """

    type: ClassVar[Literal["finished"]] = "finished"
    run: Run[S, Out]
