"""Ending a turn early. What has finished is kept, and each node may then tidy up after itself."""

from contextlib import suppress
from typing import Any

from stepgraph.errors import NodeError, StateError
from stepgraph.runtime.children import handed_back, note_written, updates_to_keep
from stepgraph.runtime.frame import Frame, Task
from stepgraph.runtime.planner import action_of, consult
from stepgraph.state.fields import MISSING
from stepgraph.state.schema import CALLER, Changes, Update
from stepgraph.state.updates import Overwrite


def _apply(frame: Frame, node: str, update: Update) -> None:
    values, changes = frame.plan.schema.merge(frame.values, node, update)
    if frame.written is not None:
        note_written(frame, changes, updates_to_keep(frame, [update], changes))
    frame.values = values


def _may_have_run(task: Task) -> bool:
    """A task that must not be repeated has a start record if it began. Any other leaves no trace."""
    with suppress(NodeError):
        action = action_of(task)
        return bool(task.started or task.pause or task.child) or (action.repeatable and not action.pure)
    return True


def wind_up(frame: Frame) -> Changes:
    """Close a frame's open step, and those of its children, without routing. Returns what that changed."""
    before = frame.values
    unfinished: dict[str, list[Any]] = {}
    updates = []
    for task in frame.tasks:
        if task.update is None and task.child and task.child.written is not None:
            wind_up(task.child)
            with suppress(StateError):
                updates.append((task.node.name, handed_back(task.child)))
        elif task.update is not None:
            updates.append((task.node.name, task.update))
        elif task.item is not MISSING and _may_have_run(task):
            unfinished.setdefault(task.node.name, []).append(task.item)
    for name, update in updates:
        # A result that does not fit must not make the thread impossible to cancel.
        with suppress(StateError):
            _apply(frame, name, update)
    for name, node in sorted(frame.plan.table.nodes.items(), key=lambda pair: pair[0] not in unfinished):
        if node.overrides("on_cancel"):
            state = frame.plan.view(frame.values)
            _apply(frame, name, consult(name, "on_cancel", node.on_cancel, state, unfinished.get(name, [])) or {})
    frame.clear()
    changed = {name: Overwrite(value) for name, value in frame.values.items() if before.get(name, MISSING) is not value}
    frame.values, changes = frame.plan.schema.merge(before, CALLER, changed)
    return changes
