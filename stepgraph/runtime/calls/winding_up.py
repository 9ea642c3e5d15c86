"""Closing a turn's open steps without routing. What has finished is kept, and each node may then tidy up."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from stepgraph.errors import NodeError, StateError
from stepgraph.journal.tasks import PENDING
from stepgraph.runtime.frames import Frame, Task
from stepgraph.runtime.routing import call_hook
from stepgraph.runtime.steps.actions import chosen_action
from stepgraph.runtime.steps.input_and_output import Wrote, handed_back, wrote_in_step
from stepgraph.runtime.steps.merging import updates_of
from stepgraph.state.changes import Changes, apply_changes
from stepgraph.state.fields import MISSING
from stepgraph.state.schema import Update


class WoundUp(NamedTuple):
    changes: Changes
    took: tuple[str, ...]
    """The inbox keys of the steering input that the kept results contain."""


def wind_up(root: Frame, shown: Mapping[str, Update]) -> WoundUp:
    """What ending the turn now does to the root's state. `shown` holds partial results, by the address of each task."""
    before = root.state.values.get()
    ending = _Ending(root, shown)
    fields = root.graph.schema.fields
    changed = {name: value for name, value in ending.values.items() if before.get(name, MISSING) is not value}
    changes: Changes = {name: fields[name].difference(before.get(name, MISSING), new) for name, new in changed.items()}
    return WoundUp(changes, tuple(ending.took))


class _Ending:
    """The state that one graph ends with."""

    def __init__(self, frame: Frame, shown: Mapping[str, Update]) -> None:
        self._frame, self._shown = frame, shown
        self.values = frame.state.values.get()
        self.wrote: list[Wrote] = [each.value for each in frame.state.wrote]
        self.took = list(frame.state.took)
        self._unfinished: dict[str, list[object]] = {}
        finished = [task for task in frame.load_tasks() if task.result]
        self._updates = {task: update for task, (_, update) in zip(finished, updates_of(finished), strict=True)}
        for task in frame.tasks:
            # A result that does not fit must not make the thread impossible to cancel.
            with suppress(StateError):
                self._keep(task)
        self._let_nodes_tidy_up()

    def _keep(self, task: Task) -> None:
        child = task.child
        if task.result:
            self._write(task.node.name, self._updates[task])
            self.took += task.result.took
        elif child and child.state.entered and child.state.entered.share and child.state.first_values:
            inner = _Ending(child, self._shown)
            first = child.state.first_values.get()
            self._write(task.node.name, handed_back(self._frame.graph.schema, first, inner.values, inner.wrote))
            self.took += inner.took
        else:
            if task.state.item and _may_have_run(task):
                self._unfinished.setdefault(task.node.name, []).append(task.item())
            stored = task.state.partial.value if task.state.partial else None
            if partial := self._shown.get(task.address, stored):
                self._write(task.node.name, partial)

    def _let_nodes_tidy_up(self) -> None:
        nodes = self._frame.graph.builder.nodes
        for name in sorted(nodes, key=lambda name: name not in self._unfinished):
            if nodes[name].overrides("on_cancel"):
                state = self._frame.copies.view(self.values)
                update = call_hook(name, "on_cancel", nodes[name].on_cancel, state, self._unfinished.get(name, []))
                self._write(name, update or {})

    def _write(self, node: str, update: Update) -> None:
        frame, updates = self._frame, [(node, update)]
        changes = frame.graph.schema.changes(self.values, updates)
        if frame.parent:
            self.wrote.append(wrote_in_step(frame.parent.frame.graph.schema, frame.graph.schema, updates, changes))
        self.values = apply_changes(self.values, [changes])


def _may_have_run(task: Task) -> bool:
    """A task that must not be repeated has a start record if it began. Any other leaves no trace."""
    if task.state.status is not PENDING or task.state.was_started:
        return task.state.was_started or not (task.state.pause and task.state.pause.earlier_run is not None)
    with suppress(NodeError):
        action = chosen_action(task)
        return action.repeatable and not action.pure
    return True
