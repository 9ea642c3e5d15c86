"""What a task of a replay gives in place of running: its step's recorded changes, or nothing, by parking.

A task parks by asking a question that nobody answers. Unlike an error, that reaches no error edge and stops no other
branch, so the replay goes exactly as far as the recording can take it.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence

from stepgraph.graphs.control import Ask, Command, Send
from stepgraph.graphs.node import Action
from stepgraph.journal.outcomes import Failure, Pause
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import Sent, StepFinished, TaskResult, node_names
from stepgraph.runtime.frames import Task
from stepgraph.state.annotations import Merge
from stepgraph.state.changes import Change
from stepgraph.state.fields import Field
from stepgraph.state.schema import Changes, Schema, Values
from stepgraph.state.updates import Overwrite, Writes
from stepgraph.testing.replaying.recording import Step, TaskPlaces

_PARKED = "parked by the replay"


def giving(value: object) -> Action:
    """An action that runs nothing, and returns this."""
    return Action(call=lambda *_: value, pure=True)


def parked(reason: str) -> Action:
    """An action that stops its branch for good."""
    return giving(Ask(reason, details={_PARKED: True}))


def is_parked(pause: Pause) -> bool:
    """Whether the pause comes from `parked`. Its value is then the reason."""
    return _PARKED in pause.details


def task_key(task: Task) -> tuple[str, int]:
    """The task's node, and its place among the tasks of that node."""
    places: TaskPlaces = task.frame.scratch.setdefault(TaskPlaces, TaskPlaces())
    return task.node.name, places.of(task.frame.state, task.state.index)


def as_update(
    schema: Schema, changes: Changes, after: Values, wrote: Mapping[str, Sequence[object]] | None = None
) -> Values:
    """An update with the effect of these changes. Where the original update can be told, it meets the reducer again."""
    update: Values = {}
    for name, own in changes.items():
        if name not in schema.fields or name not in after:
            continue
        field = schema.fields[name]
        if field.reducer and wrote and wrote.get(name):
            update[name] = Writes(list(wrote[name]))
        else:
            update[name] = _as_write(field, own, after[name])
    return update


def _as_write(field: Field, changes: Sequence[Change], after: object) -> object:
    if field.appends and all(change.op == "append" and not change.path for change in changes):
        return [item for change in changes for item in change.value]
    merges = field.reducer is operator.or_ or type(field.reducer) is Merge
    if merges and isinstance(after, dict) and all(map(_adds_to_dict, changes)):
        return {key: after[key] for change in changes for key in _keys_of(change)}
    return Overwrite(after)


def _keys_of(change: Change) -> Iterable[object]:
    """The keys of a dict that a change has added or altered."""
    return change.path[:1] or list(change.value)


def _adds_to_dict(change: Change) -> bool:
    """Whether a reducer that merges dicts could have made this change."""
    if not change.path:
        return change.op == "merge"
    return len(change.path) > 1 or change.op != "delete"


def from_step(task: Task, step: Step) -> Action:
    """The first task to come gives all of the step's changes, and each node leaves the way that it did."""
    is_first, step.played = not step.played, True
    record = step.record
    if record is None:
        return parked(f"Node {task.node.name!r} did not finish in the recording.")
    update = update_of(task, step, record.changes.value) if is_first else {}
    if failure := _failure(task, step, record):
        # The failure is handed on as it was stored, which no exception raised here could do.
        return giving(TaskResult(Payload(update), failure=failure))
    return giving(Command(update, _goto(task, step, record)))


def update_of(task: Task, step: Step, changes: Changes) -> Values:
    """An update with the effect of these changes, which are some or all of the step's."""
    wrote = step.record.wrote.value if step.record and step.record.wrote else None
    return as_update(task.frame.graph.schema, changes, step.after, wrote)


def _failure(task: Task, step: Step, record: StepFinished) -> Failure | None:
    name, place = task_key(task)
    if name not in step.failed_nodes or not task.node.error_target:
        return None
    went_on = name in step.routes or not set(task.node.plain_targets).isdisjoint(node_names(record.next.ready))
    if went_on and place:
        return None
    failures = list(record.next.errors.values())
    return next((each for each in failures if each.node == name), failures[0])


def _goto(task: Task, step: Step, record: StepFinished) -> list[str | Send] | None:
    name, place = task_key(task)
    edges = {edge.label: edge for edge in task.frame.graph.builder.edges_from(name) if edge.kind == "goto"}
    labels = [label for label in step.routes.get(name, ()) if label in edges]
    if not labels:
        return None
    sends = [entry for entry in (*record.next.ready, *record.next.waiting) if isinstance(entry, Sent)]
    goto: list[str | Send] = []
    for label in labels:
        sent = [Send(label, entry.payload.value) for entry in sends if entry.node == edges[label].target]
        if not sent:
            goto.append(label)
        elif not place:
            goto += sent
    return goto
