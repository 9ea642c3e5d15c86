"""The events of a streamed call, on their way to its caller."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from stepgraph.data.copying import detach
from stepgraph.graphs.node import Node
from stepgraph.runtime.events import Event
from stepgraph.state.schema import Update


@dataclass
class ShownEvents:
    """What the caller has been handed of one task's events, for its node's `on_interrupt`."""

    node: Node
    item: object
    events: list[Event] = field(default_factory=list)
    is_finished: bool = False


class Emitted(NamedTuple):
    event: Event
    shown: ShownEvents | None = None


class Stream:
    def __init__(self) -> None:
        self.waiting: list[Emitted] = []
        self.shown: dict[str, ShownEvents] = {}
        """By the address of each task whose result is not yet committed."""
        self.is_silenced = False

    def add(self, event: Event) -> None:
        self.waiting.append(Emitted(event))

    def drain(self) -> Iterator[Event]:
        """Give the events that wait. Call it only after a commit, since they tell of what is stored."""
        for address, task in self.shown.copy().items():
            if task.is_finished:
                del self.shown[address]
        waiting, self.waiting = self.waiting, []
        for event, shown in waiting:
            if shown:
                shown.events.append(event)
            if self.is_silenced:
                if shown:
                    shown.events.pop()
                return
            yield event

    def silence(self) -> dict[str, Update]:
        """Hand on nothing more. Returns what each unfinished task's node makes of the events that were handed on."""
        self.is_silenced = True
        partial = {}
        for address, shown in self.shown.copy().items():
            try:
                update = shown.node.on_interrupt(shown.item, shown.events.copy())
                if update:
                    partial[address] = detach(dict(update))
            except Exception:
                # A node's mistake must not make a turn impossible to cancel.
                continue
        return partial
