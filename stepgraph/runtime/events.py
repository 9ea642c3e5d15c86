"""What a streamed run yields. `node` is where it happened, and `where` names the child graphs around that node."""

from dataclasses import dataclass
from typing import Any, ClassVar

from stepgraph.archive.results import Pause, Run


@dataclass(kw_only=True)
class Event:
    """Base of the events. `ctx.emit` passes a subclass of it on as it is, and wraps anything else in `Custom`."""

    type: ClassVar[str] = "event"
    node: str = ""
    where: tuple[str, ...] = ()


@dataclass
class NodeStarted(Event):
    type = "node_started"


@dataclass
class NodeFinished(Event):
    """It comes once the checkpoint is stored. `changes` is the part of the checkpoint's that this node wrote."""

    type = "node_finished"
    checkpoint: int
    changes: dict[str, Any]


@dataclass
class Custom(Event):
    type = "custom"
    value: Any


@dataclass
class Paused(Event):
    """It comes just before `Finished`, if the run waits for answers."""

    type = "paused"
    pauses: list[Pause]


@dataclass
class Finished(Event):
    """The last event of every stream that does not raise, whether the run completed or paused."""

    type = "finished"
    run: Run
