"""The stand-ins of a replay. Each task either runs its real code, gives its recorded result, or parks.

A task parks by asking a question that nobody answers. Unlike an error, that reaches no error edge and stops no other
branch, so the replay goes exactly as far as the recording can take it.
"""

import operator
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from stepgraph.errors import GraphError, did_you_mean
from stepgraph.frozen import same
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.checks import Checked, checked
from stepgraph.graphs.control import Ask, Command, Send
from stepgraph.graphs.node import Action, Node
from stepgraph.journal.outcomes import Failure
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import Sent, StepFinished, TaskResult, node_names
from stepgraph.models.messages import ToolMessage
from stepgraph.nodes.agents import sub_agent_of
from stepgraph.nodes.gates import Guard
from stepgraph.nodes.tools import RunTools
from stepgraph.runtime.context import Context
from stepgraph.runtime.frames import Frame, Task
from stepgraph.state.changes import Change
from stepgraph.state.fields import Merge
from stepgraph.state.schema import Changes, Schema, Values
from stepgraph.state.updates import Overwrite, Writes
from stepgraph.testing.replay_recording import Step, Visit

PARKED = "stepgraph.testing.replay parked here"


def as_update(schema: Schema, changes: Changes, after: Values, wrote: Mapping[str, Any] | None = None) -> Values:
    """An update with the effect of these changes. Where the original update can be told, it meets the reducer again."""
    update: Values = {}
    for name, own in changes.items():
        if name not in schema.fields or name not in after:
            continue
        field, kinds = schema.fields[name], {(change.op, change.path) for change in own}
        merges = field.reducer is operator.or_ or type(field.reducer) is Merge
        if field.reducer and wrote and wrote.get(name):
            update[name] = Writes(wrote[name])
        elif field.appends and kinds <= {("append", ())}:
            update[name] = [item for change in own for item in change.value]
        elif merges and isinstance(after[name], dict) and all(map(_adds_to_dict, own)):
            keys = [key for change in own for key in (change.path[:1] or change.value)]
            update[name] = {key: after[name][key] for key in keys}
        else:
            update[name] = Overwrite(after[name])
    return update


def _adds_to_dict(change: Change) -> bool:
    """Whether a reducer that merges dicts could have made this change."""
    if not change.path:
        return change.op == "merge"
    return len(change.path) > 1 or change.op != "delete"


def _giving(value: Any) -> Action:
    return Action(call=lambda *_: value, pure=True)


def _parked(reason: str) -> Action:
    return _giving(Ask((PARKED, reason)))


def _place(task: Task) -> int:
    return sum(other.node is task.node for other in task.frame.tasks[: task.state.index])


class StandIn:
    """A bound node in all but how its tasks run."""

    cache = None

    def __init__(self, node: Node, path: str, cast: "Cast", graphs: Mapping[str, GraphBuilder]) -> None:
        self.real, self.path, self.graphs, self._cast = node, path, graphs, cast

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def __copy__(self) -> "StandIn":
        return StandIn(self.real, self.path, self._cast, self.graphs)

    def overrides(self, hook: str) -> bool:
        return hook in ("choose", "on_answer") or self.real.overrides(hook)

    def bind(self, name: str, graph: GraphBuilder) -> "StandIn":
        return self

    def choose(self, item: Any, usual: Action, ctx: Context) -> Action:
        return self._cast.action(self, item, usual, ctx)


class Cast:
    """`graph` is a copy of the given one that follows the visit `root`. `played` lists the nodes that did not run."""

    root: Visit

    def __init__(self, graph: GraphBuilder, live: Collection[str], recorded: Collection[str]) -> None:
        self.played: dict[str, None] = {}
        self._is_live: dict[str, bool] = {}
        self.graph = self._copy(checked(graph), "")
        for name in (*live, *recorded):
            if name not in self._is_live:
                raise GraphError(f"The replay names the unknown node {name!r}.{did_you_mean(name, self._is_live)}")
        self._is_live |= dict.fromkeys(live, True) | dict.fromkeys(recorded, False)

    def _copy(self, graph: Checked, prefix: str) -> GraphBuilder:
        table: Any = graph.builder.copy()
        for name, node in graph.builder.nodes.items():
            children = graph.children.get(name, {})
            graphs = {key: self._copy(child, f"{prefix}{key or name}/") for key, child in children.items()}
            table.nodes[name] = StandIn(node, prefix + name, self, graphs)
            self._is_live[prefix + name] = node.pure or isinstance(node, Guard)
        return table  # type: ignore[no-any-return]

    def plays_whole(self, table: GraphBuilder, nodes: Collection[str]) -> bool:
        """A step is stored as one change, so it cannot be taken from the recording for only some of its nodes."""
        held: list[Any] = [table.nodes[name] for name in nodes if name in table.nodes]
        held = [node for node in held if not self._is_live[node.path]]
        return bool(held) and not (len(nodes) == 1 and isinstance(held[0].real, RunTools))

    def _step(self, task: Task) -> Step | None:
        visit = self._visit(task.frame)
        return visit.step_of(task.node.name, task.frame.state.path.count(task.node.name)) if visit else None

    def _visit(self, frame: Frame) -> Visit | None:
        if not (task := frame.parent):
            return self.root
        step = self._step(task)
        return step.children.get((task.node.name, _place(task))) if step else None

    def action(self, node: StandIn, item: Any, usual: Action, ctx: Context) -> Action:
        task = ctx.task
        step = self._step(task)
        if step and self.plays_whole(task.frame.graph.builder, step.nodes):
            self.played[node.path] = None
            return _from_step(task, step)
        if self._is_live[node.path]:
            return node.real.choose(item, usual, ctx)
        if not isinstance(node.real, RunTools):
            advice = "" if node.kind == "model" else f" If it is safe to run, pass live=[{node.path!r}]."
            return _parked(f"The replay came to {node.path!r}, for which nothing was recorded here.{advice}")
        if (real := node.real.choose(item, usual, ctx)).pure:
            return real
        if not (step and (task.node.name, _place(task)) in step.children):
            self.played[node.path] = None
        return _from_round(node.real, task, step, ctx)


def _from_step(task: Task, step: Step) -> Action:
    """The first task to come gives all of the step's changes, and each node leaves the way that it did."""
    is_first, step.played = not step.played, True
    record = step.record
    if record is None:
        return _parked(f"Node {task.node.name!r} did not finish in the recording.")
    update = _update_of(task, step, record.changes.value) if is_first else {}
    if failure := _failure(task, step, record):
        # The failure is handed on as it was stored, which no exception raised here could do.
        return _giving(TaskResult(Payload(update), failure=failure))
    return _giving(Command(update, _goto(task, step, record)))


def _update_of(task: Task, step: Step, changes: Changes) -> Values:
    wrote = step.record.wrote.value if step.record and step.record.wrote else None
    return as_update(task.frame.graph.schema, changes, step.after, wrote)


def _failure(task: Task, step: Step, record: StepFinished) -> Failure | None:
    name = task.node.name
    if name not in step.failed_nodes or not task.node.error_target:
        return None
    went_on = name in step.routes or not set(task.node.plain_targets).isdisjoint(node_names(record.next.ready))
    if went_on and _place(task):
        return None
    failures = list(record.next.errors.values())
    return next((each for each in failures if each.node == name), failures[0])


def _goto(task: Task, step: Step, record: StepFinished) -> list[Any] | None:
    name = task.node.name
    edges = {edge.label: edge for edge in task.frame.graph.builder.edges_from(name) if edge.kind == "goto"}
    labels = [label for label in step.routes.get(name, ()) if label in edges]
    sends = [entry for entry in (*record.next.ready, *record.next.waiting) if isinstance(entry, Sent)]
    goto: list[Any] = []
    for label in labels:
        sent = [Send(label, entry.payload.value) for entry in sends if entry.node == edges[label].target]
        if not sent:
            goto.append(label)
        elif not _place(task):
            goto += sent
    return goto if labels else None


def _from_round(tools: RunTools, task: Task, step: Step | None, ctx: Context) -> Action:
    """The recorded result of one call that the gates have let through. An agent's graph is entered."""
    each = ctx.state["calls"][key := task.item()]
    tool, then = tools.tools[each.call.name], step.after["calls"].get(key) if step else None
    wanted = f"The replay would call {each.call.name}({dict(each.call.arguments)!r:.200})"
    if not step or not then or then.closing:
        return _parked(f"{wanted}, which did not run in the recording.")
    if not same([then.call.name, then.call.arguments], [each.call.name, each.call.arguments]):
        return _parked(f"{wanted}, but the recording called {then.call.name}({dict(then.call.arguments)!r:.200}).")
    if sub_agent_of(tool) and (task.node.name, _place(task)) in step.children:
        return _giving(tool.invoke(each.call.arguments, ctx, each.given))
    if not step.record:
        for question in step.questions.values():
            question.repeated = True
        return _parked(f"{wanted}, which did not finish in the recording.")
    messages = list(_messages_of(key, step))
    outcome = ("direct" if tool.return_direct else "ok") if then.outcome in ("ok", "direct") else then.outcome
    update = {"messages": messages, "calls": {key: replace(each, outcome=outcome, failure=then.failure)}}
    if outcome == "direct":
        update["direct"] = {key: step.after["direct"].get(key, messages[0].content)}
    return _giving(update | _tools_own_changes(task, step, step.record))


def _messages_of(key: str, step: Step) -> Iterator[Any]:
    """A call's result, and the messages that its tool added after that."""
    owner = None
    for message in step.after["messages"][len(step.before["messages"]) :]:
        owner = message.call_id if type(message) is ToolMessage else owner
        if owner == key:
            yield message


def _tools_own_changes(task: Task, step: Step, record: StepFinished) -> Values:
    """What the round's tools wrote through `ToolResult`, once. An agent that is entered adds its usage by itself."""
    if (task.frame, task.step) in task.frame.scratch:
        return {}
    task.frame.scratch[task.frame, task.step] = True
    for question in step.questions.values():
        question.repeated = True
    apart = {"messages", "calls", "direct", *(["usage", "usage_cost"] if step.children else [])}
    changes = {name: effect for name, effect in record.changes.value.items() if name not in apart}
    return _update_of(task, step, changes)
