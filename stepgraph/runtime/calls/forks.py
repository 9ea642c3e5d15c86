"""Forking: a new thread that holds its own copy of another's records up to a checkpoint.

A fork gets nothing for free. It asks again for an approval that has not been used, and it asks before it repeats
unrepeatable work that its source has done.
"""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stepgraph.archive.results import Run
from stepgraph.errors import ThreadError
from stepgraph.graphs.compiled import CompiledGraph
from stepgraph.graphs.control import END
from stepgraph.journal import records
from stepgraph.journal.earlier_runs import earlier_runs
from stepgraph.journal.fold import apply, begins_step
from stepgraph.journal.migrating.migrator import renamings
from stepgraph.journal.past_tasks import PastTasks
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import NextTasks, Record, node_names
from stepgraph.journal.state import ThreadState
from stepgraph.runtime.calls.call import Call
from stepgraph.runtime.calls.finishing import finish
from stepgraph.runtime.calls.updates import write_update
from stepgraph.runtime.frames import Frame
from stepgraph.runtime.instructions import Steps
from stepgraph.runtime.routing import call_hook, follow
from stepgraph.runtime.session import Session
from stepgraph.stores.base import unknown


def fork(call: Call, source: str, at: int | None, update: Mapping[str, object] | None, by: str | None) -> Steps[Run]:
    session = call.session

    def body() -> Steps[Run]:
        if session.head:
            message = f"There is already a thread {session.thread!r}. Give the fork another name."
            raise ThreadError(message, thread=session.thread)
        yield from session.read(lambda: _copy(session, source, at))
        if update is not None:
            write_update(session, update, by)
        return (yield from finish(call, "completed" if session.state.is_finished else "paused"))

    return (yield from session.hold(body(), create=True))


def _copy(session: Session, source: str, at: int | None) -> None:
    history = _read_source(session, source)
    end = _end_of_copy(history, source, at)
    end = _before_unused_approvals(history[:end], session.config.version.graph)
    session.start_from(history[:end])
    state = session.state
    due = state.root.next
    # This record needs no code, so it comes before any migration.
    session.record(
        records.Forked(
            id=state.checkpoint + 1,
            at=time.time(),
            changes=Payload({}),
            next=NextTasks(due.ready, due.waiting, errors=due.errors),
            uid=os.urandom(8).hex(),
            source=source,
            source_checkpoint=state.checkpoint,
        )
    )
    session.migrate()
    _remember_later_work(session, source, history, end)
    if not state.is_finished:
        _let_nodes_withdraw(Frame.root_of(session))


def _read_source(session: Session, source: str) -> list[Record]:
    head = session.store.head(source)
    if head is None:
        raise unknown(source)
    session.metadata, session.title = head.metadata, head.title
    return list(session.config.reader.records_of(head))


def _is_root_checkpoint(record: Record) -> bool:
    is_checkpoint = isinstance(record, records.CheckpointRecord) and not isinstance(record, records.ChildEntered)
    return is_checkpoint and not record.scope


def _end_of_copy(history: Sequence[Record], source: str, at: int | None) -> int:
    """How many records lead up to the checkpoint `at`, or to the last."""
    end, last = 0, -1
    for position, record in enumerate(history):
        if not isinstance(record, records.CheckpointRecord):
            continue
        if _is_root_checkpoint(record):
            end, last = position + 1, record.id
            if last == at:
                return end
        elif record.id == at:
            raise ThreadError(
                f"Checkpoint {at} of thread {source!r} is inside a child graph. Fork at {last}, the one before it.",
                thread=source,
            )
    if at is not None or not end:
        advice = "history() lists their ids." if isinstance(at, int | None) else "Pass the id of one from history()."
        raise ThreadError(f"Thread {source!r} has no checkpoint {at!r}. {advice}", thread=source)
    return end


@dataclass
class _Approval:
    """An `Ask(kind="approval")` that was answered in the root's step at the node `node`."""

    node: str
    step_began: int
    """How many records came before that step."""
    path_length: int
    led_to_an_effect: bool = False


def _before_unused_approvals(history: Sequence[Record], graph: CompiledGraph) -> int:
    """How many of these records to copy. The copy ends before any approval that still stands for work to come."""
    state, step_began = ThreadState(), 0
    approvals: list[_Approval] = []
    for position, record in enumerate(history):
        if isinstance(record, records.PauseAnswered) and (node := _approving_node(state, record, graph)):
            approvals.append(_Approval(node, step_began, len(state.root.path)))
        elif isinstance(record, records.TaskStarted):
            for approval in approvals:
                approval.led_to_an_effect = True
        elif isinstance(record, records.TurnStarted | records.UndoStarted | records.Forked):
            approvals = []
        apply(state, record)
        if _is_root_checkpoint(record):
            step_began = position + 1
    unused = [each.step_began for each in approvals if _is_unused(each, state, graph)]
    return min(unused, default=len(history))


def _approving_node(state: ThreadState, answer: records.PauseAnswered, root: CompiledGraph) -> str | None:
    """The root's node within which this approval was given. None if it is no approval, or its node sees to forks."""
    inner = state.graphs[answer.scope]
    task = inner.current_step().tasks[answer.task]
    if task.pause is None or task.pause.kind != "approval":
        return None
    graph = root.find(inner.where)
    if graph and task.node in graph.nodes and graph.nodes[task.node].node.overrides("on_fork"):
        return None
    return inner.where[0] if inner.where else task.node


def _is_unused(approval: _Approval, state: ThreadState, graph: CompiledGraph) -> bool:
    if state.is_finished:
        return False
    if not approval.led_to_an_effect:
        return True
    since = state.root.path[approval.path_length :]
    due = node_names((*state.root.next.ready, *state.root.next.waiting))
    guarded = [target for gate, target in graph.builder.requirements if gate == approval.node and target != END]
    return any(target not in since and graph.paths.around(approval.node, due, target) for target in guarded)


def _start_of_open_step(history: Sequence[Record]) -> int:
    """The position of the record that began the root's open step. A fork begins that step afresh."""
    for position in reversed(range(len(history))):
        record = history[position]
        if _is_root_checkpoint(record) and begins_step(record):
            return position
    return 0


def _remember_later_work(session: Session, source: str, history: Sequence[Record], end: int) -> None:
    """Record the unrepeatable work that the source did and the copy lacks, or knew that its own source had done."""
    version, past = session.config.version, PastTasks(history)
    for renamed in renamings([each for each in version.migrations if each.name not in past.thread.graph.migrations]):
        past.add(renamed)
    copied = sum(len(record.runs) for record in history[:end] if isinstance(record, records.EarlierRunsFound))
    runs = [run for run in past.thread.earlier_runs[copied:] if run and run.source]
    runs += earlier_runs(version, past.started_since(_start_of_open_step(history[:end])), source)
    if runs:
        session.record(records.EarlierRunsFound(tuple(runs)))


def _let_nodes_withdraw(root: Frame) -> None:
    """Apply each node's `on_fork`, by which a gate takes its verdicts back."""
    session, graph = root.session, root.graph
    for name, node in graph.builder.nodes.items():
        command = call_hook(name, "on_fork", node.on_fork, root.view()) if node.overrides("on_fork") else None
        if command is None:
            continue
        changes = graph.schema.changes(root.state.values.get(), [(name, command.update or {})])
        # A node that was inserted after the gate has taken over its router.
        router = graph.nodes[name]
        while command.goto and not router.router and len(router.plain_targets) == 1 and router.plain_targets != [END]:
            router = graph.nodes[router.plain_targets[0]]
        due = root.state.next
        ready = follow(router, "route", command.goto or [], {}) or due.ready
        arranged = root.router.arranged([*ready, *due.waiting], {}, {}, name)
        session.record(records.Rewound(session.state.checkpoint + 1, time.time(), Payload(changes), arranged))
