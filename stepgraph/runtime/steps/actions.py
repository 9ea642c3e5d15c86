"""How each task runs: its node's choice, its cache, its observer, and whether it must ask before it runs."""

from stepgraph.graphs.node import Action
from stepgraph.journal.earlier_runs import identity_of
from stepgraph.runtime.context import Context
from stepgraph.runtime.frames import Task
from stepgraph.runtime.observer import Watch, observed
from stepgraph.runtime.routing import call_hook
from stepgraph.runtime.steps.cache import cached

IDLE = Action(call=lambda _: None, takes_context=False, pure=True)
"""What a node with no items runs, so that its edges are still followed."""


def chosen_action(task: Task) -> Action:
    """The action that the task's node gives it. Raises NodeError if the node's `choose` raises."""
    node = task.node
    if task.state.is_idle:
        return IDLE
    if node.chooses_action:
        return call_hook(node.name, "choose", node.node.choose, task.subject(), node.action, Context(task))
    return node.action


def wrapped_action(task: Task, action: Action, watch: Watch | None) -> Action:
    """The action with its node's cache and the run's observer around it."""
    node = task.node.node
    if action is IDLE:
        return action
    if node.cache:
        action = cached(task, action, node.cache)
    if watch:
        action = observed(action, node, watch)
    return action


def earlier_run_of(task: Task) -> int | None:
    """The place of an earlier run that this unrepeatable task would repeat, if no other pause asks about that one."""
    session, where = task.frame.session, task.frame.state.where
    candidates = [
        (place, run)
        for place, run in enumerate(session.state.earlier_runs)
        if run and run.node == task.node.name and run.where == where
    ]
    if not candidates or task.state.may_run_again:
        return None
    asked = {other.pause.earlier_run for _, other in session.state.root.open_tasks() if other.pause}
    identity = identity_of(task.node.node, task.item(), task.view(), session.config.version.codec)
    for place, run in candidates:
        if place not in asked and (run.identity == identity or None in (run.identity, identity)):
            return place
    return None
