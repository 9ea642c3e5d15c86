"""The graph that a replay runs: a copy in which each task runs its real code, gives its recorded result, or parks."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import cast

from stepgraph.archive.memory import Embed
from stepgraph.data.kinds import Value
from stepgraph.errors import GraphError, did_you_mean
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.checks import Checked, checked
from stepgraph.graphs.node import Action, Node
from stepgraph.nodes.gates import Gate
from stepgraph.nodes.model import CallModel
from stepgraph.nodes.tools import RunTools
from stepgraph.runtime.context import Context
from stepgraph.runtime.frames import Frame, Task
from stepgraph.testing.replaying.calls import RecordedCalls, unrecorded
from stepgraph.testing.replaying.recording import Step, Visit
from stepgraph.testing.replaying.steps import from_step, giving, parked, task_key
from stepgraph.testing.replaying.values import StateComparer, compared_fields
from stepgraph.testing.replaying.waits import RecordedWaits


def nodes_by_path(graph: GraphBuilder, prefix: str = "") -> Iterator[tuple[str, Node]]:
    """Every node of a checked graph. One in a child graph has the path "outer/inner"."""
    for name, node in graph.nodes.items():
        yield prefix + name, node
        for key, child in node.graphs.items():
            yield from nodes_by_path(child, f"{prefix}{key or name}/")


def has_effects(node: Node) -> bool:
    """Whether the node runs tools, or declares that it must not be repeated or that it can be undone."""
    return node.kind == "tools" or node.repeatable is not True or node.can_undo()


class ReplayPlan:
    """Which nodes of a graph run in a replay. Raises GraphError if the graph is faulty or a name is unknown.

    Attributes:
        graph: The checked graph.
        live: The paths of the nodes that run.
        recorded: The paths of the nodes that the caller has held back.
        has_live_model: Whether a model is among those that run.
        deps: What those nodes find as `ctx.deps`.
        embed: What their `ctx.memory.search` embeds with.
    """

    def __init__(
        self, graph: GraphBuilder, live: Collection[str], recorded: Collection[str], deps: object, embed: Embed | None
    ) -> None:
        self.deps, self.embed = deps, embed
        self.graph = checked(graph)
        nodes = dict(nodes_by_path(self.graph.builder))
        for name in (*live, *recorded):
            if name not in nodes:
                raise GraphError(f"The replay names the unknown node {name!r}.{did_you_mean(name, nodes)}")
        harmless = {path for path, node in nodes.items() if _runs_unasked(node)}
        self.recorded = frozenset(recorded)
        self.live = harmless.union(live) - self.recorded
        self._models = [path for path in self.live if nodes[path].kind == "model"]
        self.has_live_model = bool(self._models)

    def leads_to_live_model(self, path: str) -> bool:
        """Whether this node is a live model, or a child graph with one inside."""
        return any(model == path or model.startswith(f"{path}/") for model in self._models)


def _runs_unasked(node: Node) -> bool:
    return (node.pure or isinstance(node, Gate)) and not has_effects(node)


class StandIn:
    """A bound node in all but how its tasks run. It has no cache and nothing to undo."""

    cache = None

    def __init__(self, node: Node, path: str, player: "Player", graphs: Mapping[str, GraphBuilder]) -> None:
        self.real, self.path, self.graphs, self._player = node, path, graphs, player

    def __getattr__(self, name: str) -> Value:
        return getattr(self.real, name)

    def __copy__(self) -> "StandIn":
        return StandIn(self.real, self.path, self._player, self.graphs)

    def overrides(self, hook: str) -> bool:
        # A task can park only if its node takes answers.
        return hook in ("choose", "on_answer") or self.real.overrides(hook)

    def bind(self, name: str, graph: GraphBuilder) -> "StandIn":
        return self

    def can_undo(self) -> bool:
        return False

    def choose(self, item: object, usual: Action, ctx: Context) -> Action:
        return self._player.action(self, item, usual, ctx)

    def on_answer(self, item: object, question: object, answer: object, ctx: Context) -> object:
        if self.real.overrides("on_answer"):
            return self.real.on_answer(item, question, answer, ctx)
        return None


class Player:
    """Decides how each task of one thread's replay runs.

    Args:
        plan: Which nodes run.
        steer: Is called before a live model runs, with its recorded step, if that step took steering input.

    Attributes:
        graph: The copy of the graph that is to be run.
        root: The recorded turn that is being followed.
        played: The paths of the nodes that gave recorded results, as keys.
        waits: The recorded answers for the pauses that are open.
    """

    root: Visit

    def __init__(self, plan: ReplayPlan, steer: Callable[[Step], None]) -> None:
        self._plan, self._steer = plan, steer
        self._calls = RecordedCalls(whole_rounds=plan.has_live_model)
        self._states = StateComparer()
        self._sub_agents: dict[str, Visit | None] = {}
        self.played: dict[str, None] = {}
        self.waits = RecordedWaits()
        self.graph = self._copy(plan.graph, "")

    def _copy(self, graph: Checked, prefix: str) -> GraphBuilder:
        copy = graph.builder.copy()
        for name, node in graph.builder.nodes.items():
            children = graph.children.get(name, {})
            graphs = {key: self._copy(child, f"{prefix}{key or name}/") for key, child in children.items()}
            copy.nodes[name] = cast("Node", StandIn(node, prefix + name, self, graphs))
        return copy

    def plays_whole(self, graph: GraphBuilder, names: Collection[str]) -> bool:
        """A step is stored as one change, so it cannot be taken from the recording for only some of its nodes."""
        nodes = _stand_ins(graph, names)
        held = [node for node in nodes if node.path not in self._plan.live]
        return bool(held) and not (len(names) == 1 and isinstance(held[0].real, RunTools))

    def _step(self, task: Task) -> Step | None:
        visit = self._visit(task.frame)
        return visit.step_of(task.node.name, task.frame.state.path.count(task.node.name)) if visit else None

    def _visit(self, frame: Frame) -> Visit | None:
        task = frame.parent
        if task is None:
            return self.root
        if task.address in self._sub_agents:
            return self._sub_agents[task.address]
        step = self._step(task)
        return step.children.get(task_key(task)) if step else None

    def action(self, node: StandIn, item: object, usual: Action, ctx: Context) -> Action:
        """How one task runs."""
        task, step = ctx.task, self._step(ctx.task)
        if step and self._takes_whole(node, task, step):
            return self._from_step(node, task, step)
        if node.path in self._plan.live:
            return self._run_live(node, node.real.choose(item, usual, ctx), task, step)
        if isinstance(node.real, RunTools):
            is_held_back = node.real.choose(task.item(), usual, ctx) is usual
            return usual if is_held_back else self._from_call(node, task, step)
        if step:
            return self._beside_live_model(node, task, step)
        return parked(f"The replay came to {node.path!r}, for which nothing was recorded here.{_advice(node)}")

    def _takes_whole(self, node: StandIn, task: Task, step: Step) -> bool:
        graph = task.frame.graph.builder
        if any(self._plan.leads_to_live_model(each.path) for each in _stand_ins(graph, step.nodes)):
            return False
        hides_failure = step.has_failed_child and not isinstance(node.real, RunTools)
        return hides_failure or self.plays_whole(graph, step.nodes)

    def _from_step(self, node: StandIn, task: Task, step: Step) -> Action:
        if step.record and step.record.changes.value and self._is_outdated(node, task, step):
            return _outdated(node)
        self.played[node.path] = None
        return from_step(task, step)

    def _is_outdated(self, node: StandIn, task: Task, step: Step) -> bool:
        """What a node made of the old model's reply says nothing about what it would make of the new one."""
        if not self._plan.has_live_model or node.path in self._plan.recorded:
            return False
        fields = compared_fields(task.frame.graph.schema, step.before)
        return any(self._states.mismatches(task.frame.state.where, fields, step.before, task.values))

    def _beside_live_model(self, node: StandIn, task: Task, step: Step) -> Action:
        result = step.results.get(task_key(task))
        if result is None:
            return parked(f"What {node.path!r} wrote was stored as one change with a live model's.{_advice(node)}")
        if result.update.value and self._is_outdated(node, task, step):
            return _outdated(node)
        self.played[node.path] = None
        for question in step.questions.values():
            question.repeated |= question.node == task.node.name
        return giving(result)

    def _run_live(self, node: StandIn, action: Action, task: Task, step: Step | None) -> Action:
        if step and isinstance(node.real, CallModel):
            if not (step.record or step.failures or task.frame.parent):
                return parked(f"The recording ends before {node.path!r} replied.")
            if step.record and step.record.took:
                self._steer(step)
        return self.waits.around(action, task, self._visit(task.frame), step)

    def _from_call(self, node: StandIn, task: Task, step: Step | None) -> Action:
        recorded = self._calls.find(task, self._visit(task.frame), step)
        if recorded is None:
            return unrecorded(task, step)
        if recorded.child is None:
            self.played[node.path] = None
        self._sub_agents[task.address] = recorded.child
        return self._calls.action(task, node.tools.get(recorded.open_call.call.name), recorded)


def _stand_ins(graph: GraphBuilder, names: Collection[str]) -> list[StandIn]:
    return [cast("StandIn", graph.nodes[name]) for name in names if name in graph.nodes]


def _advice(node: StandIn) -> str:
    if node.kind == "model" or has_effects(node.real):
        return ""
    return f" If it is safe to run, pass live=[{node.path!r}]."


def _outdated(node: StandIn) -> Action:
    return parked(
        f"The replay came to {node.path!r} with another state than the recording did. To use its recorded result all "
        f"the same, pass recorded=[{node.path!r}].{_advice(node)}"
    )
