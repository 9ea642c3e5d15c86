"""The planner: from what is due to tasks, and from their results to changes and what is due next.

It does no I/O and changes no frame. Its only calls into user code are reducers, routers and `each`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from stepgraph.archive.history import node_names
from stepgraph.errors import GraphError, NodeError, StepgraphError
from stepgraph.frozen import freeze
from stepgraph.graphs.builder import shown
from stepgraph.graphs.control import END, START, Send
from stepgraph.graphs.node import Action
from stepgraph.redaction import describe_error
from stepgraph.runtime.context import Context
from stepgraph.runtime.frame import Frame, Task
from stepgraph.runtime.plan import Entry, Move, Plan, Station
from stepgraph.state.schema import Changes, Values

Items = list[list[Any] | None]
"""For each entry that is due, the items that its node's `each` gave, or None."""

IDLE = Action(call=lambda _: None, takes_context=False, pure=True)
"""What a node with no items runs, so that its edges are still followed."""


def node_error(node: str, error: BaseException, part: str = "") -> NodeError:
    who = f"The {part} of {shown(node)}" if part else f"Node {node!r}"
    failure = NodeError(f"{who} raised {describe_error(error)}", node=node)
    failure.__cause__ = error
    return failure


def consult(node: str, part: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a node's hook, blaming the node if it raises."""
    try:
        return function(*arguments)
    except Exception as error:
        raise node_error(node, error, part) from error


def items_due(frame: Frame) -> Items | None:
    """None if no node that is due has an `each`."""
    stations = frame.plan.stations
    items = [items_of(frame, stations[entry]) if type(entry) is str else None for entry in frame.move.next]
    return None if items.count(None) == len(items) else items


def items_of(frame: Frame, node: Station) -> list[Any] | None:
    if not node.each:
        return None
    try:
        found = node.each(frame.viewer(frame.values))
        if type(found) is not list:
            if found is None or type(found) is str:
                raise TypeError(f"it gave {found!r:.40}, not a collection of items")
            found = list(found)
        return freeze(found)  # type: ignore[no-any-return]
    except Exception as error:
        raise node_error(node.name, error, "each") from error


def tasks_due(frame: Frame, items: Items | None) -> list[Task]:
    stations = frame.plan.stations
    tasks: list[Task] = []
    for at, entry in enumerate(frame.move.next):
        if type(entry) is not str:
            tasks.append(Task(frame, stations[entry.node], len(tasks), entry.payload))  # type: ignore[union-attr]
            tasks[-1].sent = True
        elif items and (found := items[at]):
            node = stations[entry]
            for item in found:
                tasks.append(Task(frame, node, len(tasks), item))
        else:
            tasks.append(Task(frame, stations[entry], len(tasks)))
            if items and items[at] is not None:
                tasks[-1].action = IDLE
    return tasks


def action_of(task: Task) -> Action:
    """How a task runs, where its node's tasks differ."""
    node = task.node
    if not node.chooses or task.action is IDLE:
        return task.action
    return consult(node.name, "choose", node.node.choose, task.subject(), node.action, Context(task))  # type: ignore[no-any-return]


def merged(frame: Frame, tasks: Sequence[Task]) -> tuple[Values, Changes]:
    """The values after these tasks' updates, in task order."""
    return frame.plan.schema.merge_all(frame.values, [(task.node.name, task.update or {}) for task in tasks])


def _leave(node: Station, kind: str, answer: Any, due: list[Entry], routes: dict[str, list[str]]) -> None:
    labels = dict.fromkeys(routes.get(node.name, ()))
    for label, entry in node.follow(kind, answer):
        labels[label] = None
        due.append(entry)
    routes[node.name] = list(labels)


def _arranged(plan: Plan, nodes: Sequence[str], due: list[Entry], routes: dict[str, list[str]]) -> Move:
    if not due:
        raise GraphError(
            f"The run is stuck: {shown(nodes[0])} chose no way on. Return END to stop there. To fan out over a list "
            "that may be empty, use add_node(each=...)."
        )
    return plan.arrange(due, routes)


def route_alone(plan: Plan, node: Station, state: Any) -> Move:
    """Where a node leads when nothing else is live. The same answer from its router always gives the same move."""
    try:
        answer = node.router(state) if node.router else None
    except Exception as error:
        raise node_error(node.name, error, "router") from error
    try:
        return node.moves[answer]
    except (KeyError, TypeError):
        pass
    due: list[Entry] = [*node.plain]
    routes: dict[str, list[str]] = {}
    if node.router:
        _leave(node, "route", answer, due, routes)
    move = _arranged(plan, node.alone, due, routes)
    if not isinstance(answer, Send | list | tuple | set | frozenset):
        node.moves[answer] = move
    return move


def route(frame: Frame, values: Values) -> tuple[list[str], Move]:
    """The nodes that ran in the open step, and where they lead together with what was already waiting."""
    plan = frame.plan
    by_node: dict[Station, list[Task]] = {}
    for task in frame.tasks:
        by_node.setdefault(task.node, []).append(task)
    due = frame.move.wait.copy()
    routes: dict[str, list[str]] = {}
    for node, tasks in by_node.items():
        usual = tasks
        if frame.steered:
            usual = [task for task in tasks if task.goto is None and not task.failure]
            _steer(node, tasks, due, routes)
        if not usual:
            continue
        chosen: list[Entry] = [*node.plain]
        if node.router:
            _leave(node, "route", consult(node.name, "router", node.router, plan.view(values)), chosen, routes)
        due += _handed_on(node, usual, chosen)
    names = [node.name for node in by_node]
    return names, _arranged(plan, names, due, routes)


def _steer(node: Station, tasks: list[Task], due: list[Entry], routes: dict[str, list[str]]) -> None:
    for task in tasks:
        if task.failure and node.on_error:
            due.append(node.on_error)
        elif task.goto is not None:
            chosen: list[Entry] = []
            _leave(node, "goto", task.goto, chosen, routes)
            due += _handed_on(node, [task], chosen)


def _handed_on(node: Station, tasks: list[Task], chosen: list[Entry]) -> Iterator[Entry]:
    """A node that was inserted on the way of a `Send` hands the payload on."""
    for entry in chosen:
        if type(entry) is str and entry in node.onward:
            yield from (Send(entry, task.item) if task.sent else entry for task in tasks)
        else:
            yield entry


def carried_errors(frame: Frame) -> dict[str | None, Any]:
    """A failure stays with a handler that is still waiting, and passes through a node inserted before a handler."""
    carried: dict[str | None, Any] = {}
    for name, failure in frame.errors.items():
        if name in node_names(frame.move.wait):
            carried[name] = failure
        elif name != END:
            carried |= dict.fromkeys(frame.plan.stations[name].onward, failure)
    return carried


def first_move(plan: Plan, values: Values) -> Move:
    return route_alone(plan, plan.stations[START], plan.view(values))


def is_sound(task: Task, storable: Callable[[Any], object]) -> bool:
    """Whether a task's result is fine in itself, whatever became of its step."""
    try:
        storable(merged(task.frame, [task])[1])
    except StepgraphError:
        return False
    return True
