"""Where a graph goes after a step. It does no I/O and changes nothing. Its only calls into user code are routers."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, ParamSpec, TypeVar

from stepgraph.data.copying import detach
from stepgraph.errors import GraphChangedError, GraphError, NodeError
from stepgraph.graphs.builder import shown
from stepgraph.graphs.compiled import CompiledGraph, CompiledNode
from stepgraph.graphs.control import END, START, UNDO, Send
from stepgraph.journal.outcomes import Failure
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import Due, NextTasks, Sent, TaskResult, node_names, node_of
from stepgraph.journal.tasks import TaskState
from stepgraph.redaction import describe_error
from stepgraph.state.copies import Copies
from stepgraph.state.schema import Values

P = ParamSpec("P")
T = TypeVar("T")


class Ended(NamedTuple):
    """A task and its result."""

    task: TaskState
    result: TaskResult


def node_error(node: str, error: BaseException, part: str = "") -> NodeError:
    """The error of a run in which this node raised, or the named part of it."""
    who = f"The {part} of {shown(node)}" if part else f"Node {node!r}"
    failure = NodeError(f"{who} raised {describe_error(error)}", node=node)
    failure.__cause__ = error
    return failure


def call_hook(node: str, part: str, hook: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> T:
    """Call a node's hook, and blame the node if it raises."""
    try:
        return hook(*arguments, **keywords)
    except Exception as error:
        raise node_error(node, error, part) from error


def follow(node: CompiledNode, kind: str, answer: object, routes: dict[str, list[str]]) -> list[Due]:
    """Where a router's answer or a `goto` leads. The labels that it chose are added to `routes`."""
    picked = node.follow(kind, answer)
    routes[node.name] = list(dict.fromkeys([*routes.get(node.name, ()), *(label for label, _ in picked)]))
    return [Sent(to.node, Payload(detach(to.payload))) if isinstance(to, Send) else to for _, to in picked]


def _ask_router(node: CompiledNode, copies: Copies, values: Values) -> object:
    assert node.router
    try:
        return node.router(values if node.router_only_reads else copies.view(values))
    except Exception as error:
        raise node_error(node.name, error, "router") from error


class Router:
    """Routes one graph."""

    def __init__(self, graph: CompiledGraph) -> None:
        self._graph = graph
        self._known: dict[str, dict[object, NextTasks]] = {}
        """Where each answer of each router has led when nothing else was going on."""

    def at_start(self, copies: Copies, values: Values) -> NextTasks:
        return self.after_only(self._graph.nodes[START], copies, values)

    def after_only(self, node: CompiledNode, copies: Copies, values: Values) -> NextTasks:
        """Where a node's edges lead when nothing else is due. Most steps are like that, so the result is kept."""
        answer = _ask_router(node, copies, values) if node.router else None
        try:
            return self._known[node.name][answer]
        except (KeyError, TypeError):
            pass
        routes: dict[str, list[str]] = {}
        due = self.arranged(self._by_edges(node, answer, routes), routes, {}, node.name)
        if not isinstance(answer, Send | list | tuple | set | frozenset):
            self._known.setdefault(node.name, {})[answer] = due
        return due

    def after_step(self, before: NextTasks, ended: Sequence[Ended], copies: Copies, values: Values) -> NextTasks:
        """Where the tasks of a step lead, together with what was already waiting."""
        by_node: dict[str, list[Ended]] = {}
        for each in ended:
            by_node.setdefault(each.task.node, []).append(each)
        due = list(before.waiting)
        routes: dict[str, list[str]] = {}
        errors: dict[str, Failure] = {}
        for name, own in by_node.items():
            due += self._after_node(self._graph.nodes[name], own, copies, values, routes, errors)
        return self.arranged(due, routes, self._carried_errors(before) | errors, ended[0].task.node)

    def _after_node(
        self,
        node: CompiledNode,
        ended: list[Ended],
        copies: Copies,
        values: Values,
        routes: dict[str, list[str]],
        errors: dict[str, Failure],
    ) -> list[Due]:
        due: list[Due] = []
        take_the_edges = []
        for task, result in ended:
            if result.failure:
                handler = _handler_of(node, result.failure)
                due.append(handler)
                errors.setdefault(handler, result.failure)
            elif result.goto:
                due += _forwarded(node, [task], follow(node, "goto", result.goto.value, routes))
            else:
                take_the_edges.append(task)
        if take_the_edges:
            answer = _ask_router(node, copies, values) if node.router else None
            due += _forwarded(node, take_the_edges, self._by_edges(node, answer, routes))
        return due

    def _by_edges(self, node: CompiledNode, answer: object, routes: dict[str, list[str]]) -> list[Due]:
        return follow(node, "route", answer, routes) if node.router else list(node.plain_targets)

    def _carried_errors(self, before: NextTasks) -> dict[str, Failure]:
        """A failure stays with a handler that still waits, and passes through a node inserted before a handler."""
        carried: dict[str, Failure] = {}
        for name, failure in before.errors.items():
            if name in node_names(before.waiting):
                carried[name] = failure
            elif name != END:
                carried |= dict.fromkeys(self._graph.nodes[name].forwards_to, failure)
        return carried

    def arranged(
        self, due: Sequence[Due], routes: dict[str, list[str]], errors: dict[str, Failure], after: str
    ) -> NextTasks:
        """Put what is due in running order, and hold back the nodes that a live branch can still reach."""
        if not due:
            raise GraphError(
                f"The run is stuck: {shown(after)} chose no way on. Return END to stop there. To fan out over a list "
                "that may be empty, use add_node(each=...)."
            )
        names = sorted({entry for entry in due if isinstance(entry, str)} - {END})
        entries: tuple[Due, ...] = (*names, *(entry for entry in due if isinstance(entry, Sent)))
        nodes = frozenset(map(node_of, entries))
        if len(nodes) < 2:
            return NextTasks(entries, (), routes, errors)
        may_run = self._graph.ready_among(nodes)
        ready = tuple(entry for entry in entries if node_of(entry) in may_run)
        waiting = tuple(entry for entry in entries if node_of(entry) not in may_run)
        return NextTasks(ready, waiting, routes, errors)


def _handler_of(node: CompiledNode, failure: Failure) -> str:
    """Where a stored failure leads. It must not pass for a success if a deploy has taken that edge away."""
    if node.error_target is None or node.error_target == UNDO:
        raise GraphChangedError(
            f"Node {node.name!r} has failed ({failure}) after it had an effect, and its on_error edge is gone. "
            "Put the edge back, or undo or cancel the turn."
        )
    return node.error_target


def _forwarded(node: CompiledNode, tasks: list[TaskState], chosen: list[Due]) -> Iterator[Due]:
    """A node that was inserted on the way of a `Send` hands the payload on."""
    forwards_to = node.forwards_to
    for entry in chosen:
        if not (isinstance(entry, str) and entry in forwards_to):
            yield entry
            continue
        for task in tasks:
            yield Sent(entry, task.item) if task.is_sent and task.item else entry
