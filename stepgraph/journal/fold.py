"""The fold: `apply(thread, record)` is the only thing that moves a thread.

A run that is live applies each record as it writes it. A run that resumes, a fork, a migration and a reader of history
apply the same records again, and so come to the same state. None of this needs the user's graph.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from msgspec.structs import replace

from stepgraph.errors import StoreError
from stepgraph.journal import records
from stepgraph.journal.inbox import is_remembered
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import NOTHING_NEXT, NextTasks, Record
from stepgraph.journal.state import GraphState, OpenStep, ThreadState, tasks_with_items
from stepgraph.journal.tasks import TaskState
from stepgraph.journal.values import StateValues

R = TypeVar("R", bound=Record)
Handler = Callable[[ThreadState, GraphState, R], None]

_HANDLERS: dict[type[Record], Handler[Any]] = {}


def apply(thread: ThreadState, record: Record) -> None:
    """Move the thread on by one record. Raises StoreError if the record cannot follow those before it."""
    try:
        _HANDLERS[type(record)](thread, thread.graphs[record.scope], record)
    except LookupError as error:
        raise StoreError(f"The store is damaged: a record is not whole ({error!r}).") from error


def begins_step(record: Record) -> bool:
    """Whether the record ends its graph's open step. A caller's update, and most migrations, leave that as it is."""
    if isinstance(record, records.Migrated):
        return record.restart
    is_checkpoint = isinstance(record, records.CheckpointRecord)
    return is_checkpoint and not isinstance(record, records.StateUpdated | records.ChildEntered)


def _applies(kind: type[R]) -> Callable[[Handler[R]], Handler[R]]:
    def register(handler: Handler[R]) -> Handler[R]:
        _HANDLERS[kind] = handler
        return handler

    return register


# Checkpoint records


def _change_state(thread: ThreadState, graph: GraphState, record: records.CheckpointRecord) -> None:
    thread.checkpoint, thread.worker_tries = record.id, 0
    graph.values = graph.values.after(record.changes)


def _begin_step(thread: ThreadState, graph: GraphState, record: records.CheckpointRecord, due: NextTasks) -> None:
    """Take the record's changes to the state, and open the step in which `due` runs."""
    thread.checkpoint, thread.worker_tries = record.id, 0
    graph.values = graph.values.after(record.changes)
    graph.next = due
    graph.step += 1
    graph.open_step = None
    graph.last_nodes = ()


def _use_inbox_keys(thread: ThreadState, keys: Iterable[str | None]) -> None:
    for key in keys:
        if key and is_remembered(key):
            thread.requests[key] = thread.turn


@_applies(records.TurnStarted)
def _turn_started(thread: ThreadState, root: GraphState, record: records.TurnStarted) -> None:
    _begin_step(thread, root, record, record.next)
    root.path, root.steps_taken = [], 0
    thread.graphs = {"": root}
    thread.turn, thread.started_by = record.id, record.by
    thread.requesters = (record.by,) if record.by else ()
    thread.cancelled = thread.is_streamed = False
    thread.failed_at, thread.undo_work = [], None
    if thread.earlier_runs:
        # What a restart went back over belongs to one turn. What a fork's source did stays done.
        thread.earlier_runs = [run if run and run.source else None for run in thread.earlier_runs]
    _use_inbox_keys(thread, [record.request])


@_applies(records.StepFinished)
def _step_finished(thread: ThreadState, graph: GraphState, record: records.StepFinished) -> None:
    nodes, step = graph.next.nodes, graph.open_step
    if step and step.children:
        for child in step.children.values():
            del thread.graphs[child.scope]
    if graph.entered:
        _keep_for_parent(graph, record)
    if record.took and not graph.hands_back:
        _use_inbox_keys(thread, record.took)
    _begin_step(thread, graph, record, record.next)
    graph.last_nodes = nodes
    graph.path.extend(nodes)
    graph.steps_taken += 1


def _keep_for_parent(child: GraphState, record: records.StepFinished) -> None:
    """Note what a child's parent will need to know of the step that is ending."""
    child.has_effects = child.may_have_had_effects()
    if record.wrote:
        child.wrote.append(record.wrote)
    if record.took and child.hands_back:
        child.took += record.took


@_applies(records.ChildEntered)
def _child_entered(thread: ThreadState, parent: GraphState, record: records.ChildEntered) -> None:
    task = _move_task(parent, record.task, record)
    child = GraphState(f"{parent.address(task.index)}/", (*parent.where, record.graph or task.node))
    if record.inherit:
        inherited = parent.values.get()
        child.values = StateValues({name: inherited[name] for name in record.inherit})
    _begin_step(thread, child, record, record.next)
    child.entered, child.first_values = record, child.values
    parent.current_step().children[task.index] = thread.graphs[child.scope] = child


_applies(records.StateUpdated)(_change_state)


@_applies(records.TurnCancelled)
def _turn_cancelled(thread: ThreadState, root: GraphState, record: records.TurnCancelled) -> None:
    _begin_step(thread, root, record, NOTHING_NEXT)
    _use_inbox_keys(thread, record.took)
    thread.cancelled, thread.wants_undo, thread.failed_at = True, False, []


@_applies(records.UndoStarted)
def _undo_started(thread: ThreadState, root: GraphState, record: records.UndoStarted) -> None:
    _begin_step(thread, root, record, record.next)
    _use_inbox_keys(thread, record.took)
    root.steps_taken = 0
    thread.cancelled, thread.wants_undo, thread.failed_at = True, False, []
    thread.undo_work = record.work


@_applies(records.Forked)
def _forked(thread: ThreadState, root: GraphState, record: records.Forked) -> None:
    _begin_step(thread, root, record, record.next)
    thread.uid, thread.forked_from = record.uid, (record.source, record.source_checkpoint)
    thread.requests, thread.grants, thread.failed_at = {}, {}, []
    thread.wants_undo = False
    # A fork that is taken in the middle of an undo goes on with it, and still ends as cancelled.
    thread.cancelled = thread.cancelled and bool(record.next.ready)


@_applies(records.Rewound)
def _rewound(thread: ThreadState, root: GraphState, record: records.Rewound) -> None:
    _begin_step(thread, root, record, record.next)


@_applies(records.Migrated)
def _migrated(thread: ThreadState, graph: GraphState, record: records.Migrated) -> None:
    nodes, fields = record.nodes, record.fields
    graph.path = [nodes.get(name, name) for name in graph.path]
    graph.last_nodes = [nodes.get(name, name) for name in graph.last_nodes]
    graph.wrote = [_with_renamed_keys(wrote, fields) for wrote in graph.wrote]
    if graph.first_values and fields:
        graph.first_values = StateValues(_with_renamed_keys(Payload(graph.first_values.get()), fields).value)
    if record.restart:
        _begin_step(thread, graph, record, record.next)
        return
    _change_state(thread, graph, record)
    graph.next = record.next
    if graph.open_step:
        _rename_in_step(graph, graph.open_step, record)


def _with_renamed_keys(payload: Payload[Any], names: dict[str, str]) -> Payload[Any]:
    if not names:
        return payload
    return Payload({names.get(name, name): value for name, value in payload.value.items()})


def _rename_in_step(graph: GraphState, step: OpenStep, record: records.Migrated) -> None:
    nodes, fields = record.nodes, record.fields
    step.failures = tuple(nodes.get(name, name) for name in step.failures)
    for task in step.tasks:
        task.node = nodes.get(task.node, task.node)
        if task.pause and task.pause.into in fields:
            task.pause = replace(task.pause, into=fields[task.pause.into])
        if task.finished:
            result = replace(task.finished.result, update=_with_renamed_keys(task.finished.result.update, fields))
            task.finished = replace(task.finished, result=result)
    for index, child in step.children.items():
        assert child.entered
        child.where = (*graph.where, child.entered.graph or step.tasks[index].node)


# Task records


def _move_task(graph: GraphState, index: int, record: Record) -> TaskState:
    step = graph.current_step()
    task = step.tasks[index]
    task.move(record)
    step.has_begun = True
    return task


@_applies(records.TaskStarted)
def _task_started(thread: ThreadState, graph: GraphState, record: records.TaskStarted) -> None:
    _move_task(graph, record.task, record).was_started = True


@_applies(records.TaskReset)
def _task_reset(thread: ThreadState, graph: GraphState, record: records.TaskReset) -> None:
    task = _move_task(graph, record.task, record)
    task.was_started = task.was_answered = False
    task.finished = None
    graph.current_step().children.pop(task.index, None)


@_applies(records.TaskFailed)
def _task_failed(thread: ThreadState, graph: GraphState, record: records.TaskFailed) -> None:
    # It leaves nothing behind, so by itself it does not fix the step's tasks.
    task = graph.current_step().tasks[record.task]
    task.move(record)
    task.was_started = False


@_applies(records.TaskFinished)
def _task_finished(thread: ThreadState, graph: GraphState, record: records.TaskFinished) -> None:
    _move_task(graph, record.task, record).finished = record
    thread.worker_tries = 0


@_applies(records.TaskGivenUp)
def _task_given_up(thread: ThreadState, graph: GraphState, record: records.TaskGivenUp) -> None:
    _move_task(graph, record.task, record)


@_applies(records.TaskDoubted)
def _task_doubted(thread: ThreadState, graph: GraphState, record: records.TaskDoubted) -> None:
    task = _move_task(graph, record.task, record)
    task.was_started, task.finished = True, None


@_applies(records.TaskInterrupted)
def _task_interrupted(thread: ThreadState, graph: GraphState, record: records.TaskInterrupted) -> None:
    graph.current_step().tasks[record.task].partial = record.update


@_applies(records.PauseOpened)
def _pause_opened(thread: ThreadState, graph: GraphState, record: records.PauseOpened) -> None:
    task = _move_task(graph, record.task, record)
    task.pause, task.answers = record, ()
    thread.worker_tries = 0


@_applies(records.AnswerStored)
def _answer_stored(thread: ThreadState, graph: GraphState, record: records.AnswerStored) -> None:
    task = _move_task(graph, record.task, record)
    task.answers = (*task.answers, record)
    _use_inbox_keys(thread, [record.took])


@_applies(records.PauseAnswered)
def _pause_answered(thread: ThreadState, graph: GraphState, record: records.PauseAnswered) -> None:
    task = _move_task(graph, record.task, record)
    assert task.pause
    if task.pause.earlier_run is not None:
        thread.earlier_runs[task.pause.earlier_run] = None
    task.pause, task.answers = None, ()
    task.was_answered = task.may_run_again = True
    task.continuation = record.continuation or task.continuation
    _use_inbox_keys(thread, [record.took])


@_applies(records.UsageRecorded)
def _usage_recorded(thread: ThreadState, graph: GraphState, record: records.UsageRecorded) -> None:
    thread.tokens = tuple(map(operator.add, thread.tokens, record.tokens))
    if thread.cost is None or record.cost is None:
        thread.cost = None
    else:
        thread.cost += record.cost


@_applies(records.NoteAdded)
def _note_added(thread: ThreadState, graph: GraphState, record: records.NoteAdded) -> None:
    """Only history shows a note."""


# Records of a graph or of the whole thread


@_applies(records.GraphChosen)
def _graph_chosen(thread: ThreadState, root: GraphState, record: records.GraphChosen) -> None:
    thread.graph = record
    thread.uid = record.uid or thread.uid


@_applies(records.NodesRenamed)
def _nodes_renamed(thread: ThreadState, root: GraphState, record: records.NodesRenamed) -> None:
    for place, run in enumerate(thread.earlier_runs):
        if run:
            where, node = record.path_of(run.where, run.node)
            thread.earlier_runs[place] = replace(run, where=where, node=node)


@_applies(records.ItemsPlanned)
def _items_planned(thread: ThreadState, graph: GraphState, record: records.ItemsPlanned) -> None:
    tasks = tasks_with_items(graph, record.items.value)
    step = graph.open_step = graph.open_step or OpenStep(tasks)
    step.tasks, step.has_begun = tasks, True


@_applies(records.BreakpointReached)
def _breakpoint_reached(thread: ThreadState, graph: GraphState, record: records.BreakpointReached) -> None:
    graph.current_step().breakpoint = record


@_applies(records.BreakpointPassed)
def _breakpoint_passed(thread: ThreadState, graph: GraphState, record: records.BreakpointPassed) -> None:
    step = graph.current_step()
    step.breakpoint, step.passed_breakpoint = None, True


@_applies(records.RunFailed)
def _run_failed(thread: ThreadState, graph: GraphState, record: records.RunFailed) -> None:
    step = graph.current_step()
    step.failures = (*step.failures, record.node)
    step.merge_failed = record.in_merge
    thread.failed_at = [*thread.failed_at, (*graph.where, record.node)]


@_applies(records.RunResumed)
def _run_resumed(thread: ThreadState, root: GraphState, record: records.RunResumed) -> None:
    thread.failed_at, thread.is_streamed = [], False
    thread.worker_tries = thread.worker_tries + 1 if record.by_worker else 0


@_applies(records.StreamOpened)
def _stream_opened(thread: ThreadState, root: GraphState, record: records.StreamOpened) -> None:
    thread.is_streamed = True


@_applies(records.UndoRequested)
def _undo_requested(thread: ThreadState, root: GraphState, record: records.UndoRequested) -> None:
    thread.wants_undo = True


@_applies(records.RequesterAdded)
def _requester_added(thread: ThreadState, root: GraphState, record: records.RequesterAdded) -> None:
    if record.by not in thread.requesters:
        thread.requesters = (*thread.requesters, record.by)


@_applies(records.EarlierRunsFound)
def _earlier_runs_found(thread: ThreadState, root: GraphState, record: records.EarlierRunsFound) -> None:
    thread.earlier_runs = [*thread.earlier_runs, *record.runs]


@_applies(records.GrantChanged)
def _grant_changed(thread: ThreadState, root: GraphState, record: records.GrantChanged) -> None:
    grants = {key: value for key, value in thread.grants.items() if key != record.key}
    if record.value is not None:
        grants[record.key] = record.value
    thread.grants = grants


@_applies(records.ValueAttached)
def _value_attached(thread: ThreadState, root: GraphState, record: records.ValueAttached) -> None:
    thread.attachments[record.key] = record.value


@_applies(records.EntryRefused)
def _entry_refused(thread: ThreadState, root: GraphState, record: records.EntryRefused) -> None:
    _use_inbox_keys(thread, [record.key])


@_applies(records.Snapshot)
def _snapshot(thread: ThreadState, root: GraphState, record: records.Snapshot) -> None:
    root.values = StateValues({}).after(record.changes)
    root.step, root.path = record.step, list(record.path)
    _graph_chosen(thread, root, record.graph)
    thread.checkpoint, thread.turn, thread.cancelled = record.checkpoint, record.turn, record.cancelled
    thread.requests, thread.tokens, thread.cost = dict(record.requests), record.tokens, record.cost
    thread.started_by, thread.requesters, thread.forked_from = record.started_by, record.requesters, record.forked_from
    thread.earlier_runs = list(record.earlier_runs)
    thread.grants, thread.attachments = dict(record.grants), dict(record.attachments)
