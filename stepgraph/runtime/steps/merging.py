"""The end of a step: its results are merged, the graph is routed, and one record says so."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from time import time

from msgspec.structs import replace

from stepgraph.errors import ReadOnlyError, StateError, StepgraphError
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import NOTHING_NEXT, NextTasks, StepFinished, TaskResult
from stepgraph.runtime.events import NodeFinished
from stepgraph.runtime.frames import Frame, Task
from stepgraph.runtime.routing import Ended, node_error
from stepgraph.runtime.steps.input_and_output import Wrote, wrote_in_step
from stepgraph.state.changes import Changes, Values, apply_changes, shown_change
from stepgraph.state.schema import Update, Updates


class MergeError(Exception):
    """The results of a step do not fit its state, each alone or together. `error` says why."""

    def __init__(self, error: StepgraphError) -> None:
        self.error = error


def _result(task: Task) -> TaskResult:
    assert task.result
    return task.result


def _ended(task: Task) -> Ended:
    return Ended(task.state, _result(task))


def updates_of(tasks: Sequence[Task]) -> Updates:
    """The updates of these finished tasks, each with its node's name, once their nodes have combined them."""
    if len(tasks) == 1:
        task = tasks[0]
        assert task.result
        return [(task.node.name, task.result.update.value)]
    updates: list[tuple[str, Update]] = []
    for node, own in groupby(tasks, attrgetter("node")):
        combined = node.node.combine([_result(task).update.value for task in own])
        updates += [(node.name, update) for update in combined]
    return updates


def values_after_earlier_tasks(task: Task) -> Values:
    """The state with the results of the tasks of the same node that come before this one. Raises StateError."""
    frame = task.frame
    earlier = [each for each in frame.tasks[: task.state.index] if each.node is task.node and each.result]
    values = frame.state.values.get()
    task.results_seen = len(earlier)
    if not earlier:
        return values
    previous = earlier[-1]
    if previous.results_seen == len(earlier) - 1:
        # It saw all the others, so only its own result is still to be added.
        values, earlier = previous.values, [previous]
    return apply_changes(values, [frame.graph.schema.changes(values, updates_of(earlier))])


def _for_parent(frame: Frame, updates: Updates, changes: Changes) -> Payload[Wrote] | None:
    """What a child graph's step wrote to the fields that it shares. Raises StateError."""
    if not (frame.parent and frame.state.hands_back):
        return None
    wrote = wrote_in_step(frame.parent.frame.graph.schema, frame.graph.schema, updates, changes)
    return Payload(wrote) if wrote else None


def check_copies(frame: Frame, updates: Updates, node: str, part: str = "") -> None:
    """Raise NodeError if user code has changed the state in place, and not returned that change."""
    try:
        frame.copies.check(updates, node)
    except ReadOnlyError as error:
        if not part:
            readers = [task.node.name for task in frame.tasks if frame.copies.was_read(error.field, task.views)]
            _blame(error, list(dict.fromkeys(readers)))
        raise node_error(error.node or node, error, part) from error


def check_tasks_copies(frame: Frame) -> None:
    """`check_copies` for the tasks of the frame's step, with what they have returned so far."""
    if frame.tasks:
        returned = [(task.node.name, task.result.update.value) for task in frame.tasks if task.result]
        check_copies(frame, returned, frame.tasks[0].node.name)


def _blame(error: ReadOnlyError, readers: list[str]) -> None:
    """The tasks of a step share a copy, so all that is known is which of its nodes read the field."""
    if readers:
        error.node = readers[0]
    if len(readers) > 1:
        error.args = (f"{error} It may have been any of the nodes that read it: {', '.join(map(repr, readers))}.",)


def step_record(frame: Frame) -> StepFinished:
    """The record that ends the frame's open step. Raises MergeError, or what routing raises."""
    tasks, state, copies = frame.tasks, frame.state, frame.copies
    try:
        if copies.lent:
            check_tasks_copies(frame)
        updates = updates_of(tasks)
        changes = frame.graph.schema.changes(frame.values, updates)
        wrote = _for_parent(frame, updates, changes) if frame.parent else None
    except StepgraphError as error:
        raise MergeError(error) from None
    payload = Payload(changes)
    values = state.values.propose(payload)
    is_simple = len(tasks) == 1 and _simply_goes_on(tasks[0], state.next)
    if is_simple:
        due = frame.router.after_only(tasks[0].node, copies, values)
    else:
        due = frame.router.after_step(state.next, list(map(_ended, tasks)), copies, values)
    if copies.lent:
        check_copies(frame, (), tasks[0].node.name, "router")
    record = StepFinished(frame.session.state.checkpoint + 1, time(), payload, due, wrote=wrote, scope=state.scope)
    return record if is_simple else _with_details(record, tasks)


def _simply_goes_on(task: Task, before: NextTasks) -> bool:
    """Whether the task leaves by its node's own edges, with nothing to carry along."""
    result = task.result
    assert result
    return not (result.goto or result.failure or result.took or task.state.is_sent or before.waiting or before.errors)


def _with_details(record: StepFinished, tasks: Sequence[Task]) -> StepFinished:
    """The record with what it says of each task. One task's times are those of its step."""
    now, results = record.at, list(map(_result, tasks))
    moments = [moment or now for task in tasks for moment in (task.began, task.ended)] if len(tasks) > 1 else []
    return replace(
        record,
        times=tuple([int((now - moment) * 1e6) for moment in moments]),
        failed=tuple([index for index, result in enumerate(results) if result.failure]),
        took=tuple([key for result in results for key in result.took]),
    )


def own_error(task: Task) -> StateError | None:
    """Why a task's result does not fit the state or the store, whatever the other results are."""
    frame = task.frame
    try:
        updates = updates_of([task])
        changes = frame.graph.schema.changes(frame.values, updates)
        _for_parent(frame, updates, changes)
        frame.session.check_storable(StepFinished(0, 0.0, Payload(changes), NOTHING_NEXT))
    except StateError as error:
        if error.node is not None:
            return error
        return StateError(f"Node {task.node.name!r}: {error}", node=task.node.name, field=error.field)
    return None


def finished_events(frame: Frame, tasks: Sequence[Task], record: StepFinished) -> list[NodeFinished]:
    """An event for each node of a step that has just been recorded, with the fields that this node wrote."""
    written: dict[str, dict[str, None]] = {}
    for task in tasks:
        written.setdefault(task.node.name, {}).update(dict.fromkeys(_result(task).update.value))
    changes, values, state = record.changes.value, frame.state.values.get(), frame.state
    return [
        NodeFinished(
            record.id,
            {name: shown_change(changes[name], partial(values.get, name)) for name in fields if name in changes},
            node=node,
            where=state.where,
            scope=state.scope,
        )
        for node, fields in written.items()
    ]
