"""Entering a child graph, and leaving it with its result."""

import time

from stepgraph.errors import GraphError, StateError, StepgraphError, did_you_mean
from stepgraph.graphs.control import Command, Enter
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import ChildEntered
from stepgraph.runtime.context import Context
from stepgraph.runtime.frames import Frame, Task
from stepgraph.runtime.routing import call_hook
from stepgraph.runtime.steps.input_and_output import child_opening, handed_back
from stepgraph.state.changes import apply_changes
from stepgraph.state.copies import Copies


def enter_child(task: Task, enter: Enter) -> Frame:
    """Record that a task begins a child graph, and return the child's frame."""
    frame, name = task.frame, task.node.name
    session = frame.session
    graph = task.node.graphs.get(enter.graph)
    if graph is None:
        hint = did_you_mean(enter.graph, task.node.graphs)
        raise GraphError(f"Node {name!r} entered {enter.graph!r}, which is none of its graphs.{hint}")
    try:
        inherit, changes = child_opening(frame.graph.schema, task.values, graph, enter.input, enter.share)
    except StateError as error:
        raise StateError(f"Node {name!r} cannot start its graph. {error}", node=name, field=error.field) from error
    first_values = apply_changes({field: task.values[field] for field in inherit}, [changes])
    try:
        due = session.config.router(graph).at_start(Copies(graph.schema), first_values)
    except StepgraphError as error:
        error.where = (*frame.state.where, enter.graph or name)
        raise
    entered = ChildEntered(
        id=session.state.checkpoint + 1,
        at=time.time(),
        changes=Payload(changes),
        next=due,
        task=task.state.index,
        graph=enter.graph,
        share=enter.share,
        inherit=inherit,
        scope=frame.state.scope,
    )
    session.record(entered)
    return task.load_child()


def result_of_child(task: Task, child: Frame) -> object:
    """What a task returns once its child graph has ended."""
    state = child.state
    assert state.entered and state.first_values
    if not state.entered.share:
        return call_hook(
            task.node.name, "on_leave", task.node.node.on_leave, task.subject(), child.view(), Context(task)
        )
    wrote = [each.value for each in state.wrote]
    return Command(handed_back(task.frame.graph.schema, state.first_values.get(), state.values.get(), wrote))
