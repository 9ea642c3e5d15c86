"""Undoing a turn: its finished work is undone newest first, each piece as a step of a built-in node.

Those steps are ordinary ones. Each has a start record and is not repeated after a crash, and a failed one is resumed.
"""

import time
from typing import TypedDict

from stepgraph.graphs.answers import Decision, Respond
from stepgraph.graphs.builder import Edge
from stepgraph.graphs.compiled import CompiledGraph, CompiledNode
from stepgraph.graphs.control import END, UNDO, Command, Send
from stepgraph.graphs.node import Node
from stepgraph.journal.earlier_runs import earlier_runs, values_after
from stepgraph.journal.past_tasks import PastTask, PastTasks
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import EarlierRunsFound, NextTasks, Sent, UndoStarted, UndoWork
from stepgraph.journal.state import copy_of
from stepgraph.journal.tasks import STARTED
from stepgraph.runtime.calls.winding_up import wind_up
from stepgraph.runtime.context import Context
from stepgraph.runtime.frames import Frame
from stepgraph.runtime.session import Session
from stepgraph.runtime.steps.input_and_output import shared_fields
from stepgraph.runtime.steps.pauses import ask_what_happened
from stepgraph.state.copies import Copies


class UndoItem(TypedDict):
    """What a task of the undo node is sent, and what its pause shows if it is in doubt."""

    undo: str
    """The node whose work it undoes, after the child graphs around it: "outer/inner"."""
    task: str
    """The address of the task that did that work."""
    position: int


def _item(work: tuple[UndoWork, ...], position: int) -> UndoItem:
    piece = work[position]
    return UndoItem(undo="/".join((*piece.where, piece.node)), task=piece.address, position=position)


def ask_about_tasks_in_doubt(root: Frame) -> bool:
    """Open a pause for each task that started and left no result. Returns whether any task is in doubt."""
    tasks = [task for frame in root.load_all() for task in frame.tasks]
    for task in tasks:
        if task.state.status is STARTED:
            ask_what_happened(task)
    return any(task.state.waits_in_doubt for task in tasks)


def work_to_undo(session: Session) -> tuple[UndoWork, ...]:
    """The turn's finished tasks that have an undo and have not been undone, newest first. It reads the store."""
    done = session.recent_tasks().done_in_this_turn()
    items = [copy_of(task.item) for task in done if task.node == UNDO]
    undone = {item["task"] for item in items if isinstance(item, dict)}
    root, work = session.config.version.graph, []
    for task in done:
        graph = root.find(task.where)
        if graph is None or task.node not in graph.nodes or task.address in undone:
            continue
        node = graph.nodes[task.node].node
        if node.can_undo() and node.undoer(copy_of(task.item), Copies(graph.schema).view(values_after(task, graph))):
            work.append(UndoWork(task.address, task.where, task.node))
    return tuple(work)


def begin_undo(root: Frame) -> bool:
    """End the turn's open steps and make the first undo due. Returns False if a task in doubt must be settled first."""
    session = root.session
    if ask_about_tasks_in_doubt(root):
        return False
    work, was_undone_before = work_to_undo(session), session.state.cancelled
    changes, took = wind_up(root, {}) if root.state.next.ready else ({}, ())
    due = NextTasks((Sent(UNDO, Payload(_item(work, 0))),) if work else ())
    session.record(UndoStarted(session.state.checkpoint + 1, time.time(), Payload(changes), due, work, took))
    session.inbox.take(took)
    if was_undone_before:
        _remember_unfinished_undos(session)
    return True


def _remember_unfinished_undos(session: Session) -> None:
    """An undo that was cancelled while it was in doubt may have had its effect, so it asks before it runs again."""
    past = session.recent_tasks()
    tasks = [task for task in past.started_since(past.turn_began) if task.node == UNDO and task.returned_at is None]
    if runs := earlier_runs(session.config.version, tasks, source=None):
        session.record(EarlierRunsFound(runs))


class UndoNode(Node):
    """Undoes one piece of work, and sends itself the next."""

    repeatable = False

    def call(self, item: UndoItem, ctx: Context[object]) -> Command[str]:
        session = ctx.task.frame.session
        if PastTasks not in ctx.scratch:
            ctx.scratch[PastTasks] = session.recent_tasks()
        update = _undo(ctx.scratch[PastTasks].tasks[item["task"]], session.config.version.graph, ctx)
        return Command(update, self._onward(item, ctx))

    def settle(self, item: UndoItem, answer: Decision, ctx: Context[object]) -> Command[str]:
        """The other work is undone all the same if this piece is given up."""
        result = answer.result if isinstance(answer, Respond) else None
        return Command(result if isinstance(result, dict) else None, self._onward(item, ctx))

    def identify(self, item: UndoItem, state: object) -> object:
        return item["task"]

    def _onward(self, item: UndoItem, ctx: Context[object]) -> str | Send:
        work, position = ctx.task.frame.session.state.undo_work or (), item["position"] + 1
        return Send(UNDO, _item(work, position)) if position < len(work) else END


def _undo(task: PastTask, root: CompiledGraph, ctx: Context[object]) -> dict[str, object]:
    """Call the task's undo with the state that the task left. Returns what that writes to the root's state."""
    graph = root.find(task.where)
    if graph is None or task.node not in graph.nodes:
        raise LookupError(f"The node {task.node!r}, whose work is to be undone, is no longer in the graph.")
    copies, values = Copies(graph.schema), values_after(task, graph)
    state = copies.view(values)
    undo = graph.nodes[task.node].node.undoer(copy_of(task.item), state)
    if undo is None:
        return {}
    subject = copy_of(task.item) if task.item else state
    returned = ctx.wait(undo(subject, Context[object](ctx.task, state=state)))
    update = copies.update_of(returned, values, [state], task.node, explicit=False)
    kept = root.schema.fields if graph is root else shared_fields(root.schema, graph.schema)
    return {name: value for name, value in update.items() if name in kept}


def add_undo_node(root: CompiledGraph) -> None:
    """Every root graph can run it. It is in no picture of the graph, since no edge but `on_error=UNDO` leads there."""
    edges = [Edge(UNDO, target, "goto", target, target) for target in (UNDO, END)]
    root.nodes[UNDO] = CompiledNode(UNDO, UndoNode(), edges)
