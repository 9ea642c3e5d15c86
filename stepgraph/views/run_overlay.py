"""The way that a run took, as keys of the picture. Each step is read against the version of the graph that ran it."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from stepgraph.archive.history import Checkpoint
from stepgraph.archive.results import Run
from stepgraph.archive.steps import StepInfo, TaskInfo
from stepgraph.graphs.control import END, START, UNDO
from stepgraph.graphs.topology import EdgeShape, GraphDiff, Topology
from stepgraph.journal.outcomes import Pause
from stepgraph.views.diff_overlay import overlaid
from stepgraph.views.scene import Mark, Marks, Where, children_of, key_of

_WAITING = {"approval": "awaits approval", "question": "awaits an answer", "in_doubt": "in doubt", "timer": "sleeps"}


def duration(seconds: float) -> str:
    """A span of time in a few characters."""
    if seconds < 0.001:
        return "<1 ms"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def around(where: Where) -> list[str]:
    """The keys of the boxes that stand for the child graphs `where`, as nodes or as agents, outermost first."""
    return [key for at, name in enumerate(where) for key in (key_of(where[:at], name), key_of(where[: at + 1]))]


class Footprint(NamedTuple):
    """What one step lights.

    Attributes:
        ran: The nodes that ran to their end, with the seconds that each took.
        passed: The edges that it took, and the starts and ends that it touched.
        failed: The nodes of which a task raised, unless the task then ran again and finished.
        undone: The nodes whose work it took back.
    """

    ran: dict[str, float]
    passed: list[str]
    failed: list[str]
    undone: list[str]


class GraphIndex:
    """Looks up nodes and edges in one version of a graph and in its child graphs."""

    def __init__(self, topology: Topology) -> None:
        self._graphs: dict[Where, Topology | None] = {(): topology}
        self._exits: dict[Where, dict[str, list[EdgeShape]]] = {}

    def _graph(self, where: Where) -> Topology | None:
        if where not in self._graphs:
            outer = self._graph(where[:-1])
            self._graphs[where] = dict(children_of(outer)).get(where[-1]) if outer else None
        return self._graphs[where]

    def _edges_from(self, where: Where, node: str) -> list[EdgeShape]:
        if where not in self._exits:
            graph = self._graph(where)
            self._exits[where] = defaultdict(list)
            for edge in graph.edges if graph else ():
                self._exits[where][edge.source].append(edge)
        return self._exits[where][node]

    def kind(self, where: Where, node: str) -> str:
        """The kind of a node."""
        graph = self._graph(where)
        return graph.nodes[node].kind if graph and node in graph.nodes else "node"

    def footprint(self, checkpoint: Checkpoint) -> Footprint:
        """What a checkpoint lights. One that cut a step short lights as much of the step as had been done."""
        where = checkpoint.where
        if checkpoint.step and checkpoint.kind != "step":
            return unfinished_footprint(checkpoint.step)._replace(passed=self._ways_to_undo(checkpoint))
        if checkpoint.nodes == [UNDO]:
            return Footprint({}, [], [], [key for task in checkpoint.tasks for key in self._undone(task.item["undo"])])
        ran = {key_of(where, node): seconds for node, seconds in checkpoint.node_seconds.items()}
        return Footprint(ran, self._passed(checkpoint), _failed(where, checkpoint.tasks), [])

    def _ways_to_undo(self, checkpoint: Checkpoint) -> list[str]:
        """The `on_error=UNDO` edges that began an undo, which may lie in child graphs."""
        keys: list[str] = []
        if checkpoint.kind != "undo" or checkpoint.step is None:
            return keys
        for step in checkpoint.step, *abandoned_steps(checkpoint.tasks):
            for node in {task.node for task in step.tasks if _has_failure(task)}:
                for edge in self._edges_from(step.where, node):
                    if edge.target == UNDO:
                        keys += key_of(step.where, edge), key_of(step.where, UNDO)
        return keys

    def _undone(self, path: str, where: Where = ()) -> Iterator[str]:
        """The key of the node that is written "outer/inner", and those of the child graphs around it."""
        graph = self._graph(where)
        if graph and path in graph.nodes:
            yield from around((*where, path))[:-1]
            return
        for name, _ in children_of(graph) if graph else ():
            if path.startswith(f"{name}/"):
                yield from self._undone(path.removeprefix(f"{name}/"), (*where, name))

    def _passed(self, checkpoint: Checkpoint) -> list[str]:
        where, is_start = checkpoint.where, checkpoint.kind in ("turn", "enter")
        sources = [START] if is_start else checkpoint.nodes
        edges = [edge for node in sources for edge in self._edges_from(where, node) if _is_taken(edge, checkpoint)]
        keys = [key_of(where, edge) for edge in edges]
        keys += dict.fromkeys(key_of(where, edge.target) for edge in edges if edge.target in (END, UNDO))
        if is_start:
            keys.append(key_of(where, START))
        if checkpoint.kind == "enter":
            keys += key_of(where), f"{key_of(where)}-call"
        return keys


def _is_taken(edge: EdgeShape, checkpoint: Checkpoint) -> bool:
    if edge.kind == "error":
        return edge.source in checkpoint.failed_nodes
    labels = checkpoint.routes.get(edge.source, ())
    if edge.kind != "plain":
        return edge.label in labels
    tasks = [task for task in checkpoint.tasks if task.node == edge.source]
    unharmed = sum(not task.took_error_edge for task in tasks) if tasks else 1
    if labels:
        # A goto replaces the plain edges, but of a node's several tasks, some may have returned none.
        return unharmed > 1 and edge.target in (*checkpoint.next, *checkpoint.waiting)
    return unharmed > 0


def _has_failure(task: TaskInfo) -> bool:
    """Whether the task failed, or one in the child graph that it entered."""
    inside = task.open_child.tasks if task.open_child else ()
    return task.status in ("failed", "given_up") or any(map(_has_failure, inside))


def _failed(where: Where, tasks: Iterable[TaskInfo]) -> list[str]:
    return list(dict.fromkeys(key_of(where, task.node) for task in tasks if task.status in ("failed", "given_up")))


def unfinished_footprint(step: StepInfo) -> Footprint:
    """What a step that has not finished lights: the nodes of its finished tasks and of its failed ones, and no edge."""
    ran = {key_of(step.where, node): 0.0 for node in step.passed_without_items}
    for task in step.tasks:
        if task.status == "finished":
            key = key_of(step.where, task.node)
            seconds = task.ended - task.began if task.began and task.ended else 0.0
            ran[key] = max(ran.get(key, 0.0), seconds)
    return Footprint(ran, [], _failed(step.where, step.tasks), [])


def abandoned_steps(tasks: Iterable[TaskInfo]) -> Iterator[StepInfo]:
    """The steps in which the child graphs of these tasks were left unfinished, innermost first."""
    for task in tasks:
        if task.open_child:
            yield from abandoned_steps(task.open_child.tasks)
            yield task.open_child


def _waiting(pause: Pause) -> str:
    words = f"awaits the signal {pause.value}" if pause.kind == "signal" else _WAITING.get(pause.kind, pause.kind)
    if pause.deadline is None:
        return words
    return f"{words}\nuntil {time.strftime('%Y-%m-%d %H:%M %Z', time.localtime(pause.deadline))}"


def stops(run: Run) -> dict[str, Mark]:
    """Where an unfinished run stands. A child graph has the mark of the node inside it, so that folding hides none."""
    places = [((*pause.where, pause.node), Mark("paused", _waiting(pause))) for pause in run.pauses]
    places += [(place, Mark("failed", "failed")) for place in run.failed_at]
    if not places:
        due = Mark("next", "running" if run.status == "running" else "next")
        places = [((*step.where, node), due) for step in run.open_steps for node in _unfinished_nodes(step)]
    return {key: mark for place, mark in places for key in around(place)[:-1]}


def _unfinished_nodes(step: StepInfo) -> set[str]:
    return {task.node for task in step.tasks if task.status != "finished"} or set(step.nodes)


def _footprints(run: Run, checkpoints: Sequence[Checkpoint]) -> Iterator[Footprint]:
    indexes: dict[str, GraphIndex] = {}
    for checkpoint in checkpoints:
        if checkpoint.graph not in indexes:
            indexes[checkpoint.graph] = GraphIndex(checkpoint.topology)
        # A turn's first checkpoint may end a step of the turn before.
        if checkpoint.kind != "turn":
            yield from map(unfinished_footprint, abandoned_steps(checkpoint.tasks))
        yield indexes[checkpoint.graph].footprint(checkpoint)
    yield from map(unfinished_footprint, run.open_steps)


def _marks_of(footprints: Iterable[Footprint]) -> dict[str, Mark]:
    passes: Counter[str] = Counter()
    times: dict[str, list[float]] = defaultdict(list)
    remarks: dict[str, Mark] = {}
    for footprint in footprints:
        passes.update(footprint.passed)
        remarks |= dict.fromkeys(footprint.failed, Mark("failed", "raised"))
        remarks |= dict.fromkeys(footprint.undone, Mark("changed", "undone"))
        for key, seconds in footprint.ran.items():
            times[key].append(seconds)
    marks = {key: Mark("taken", f"{count}×" if count > 1 else "") for key, count in passes.items()}
    marks |= {key: Mark("taken", f"{len(spent)}× · {duration(sum(spent))}") for key, spent in times.items()}
    return marks | {key: _after_visits(marks.get(key), remark) for key, remark in remarks.items()}


def _after_visits(earlier: Mark | None, mark: Mark) -> Mark:
    """`mark`, below the line of the earlier mark that counts the node's visits."""
    visits = earlier.note.splitlines()[0] if earlier and " · " in earlier.note else ""
    return mark._replace(note=f"{visits}\n{mark.note}".strip())


def _with_earlier_versions(run: Run, checkpoints: Sequence[Checkpoint], marks: dict[str, Mark]) -> Topology:
    """The run's graph, with the nodes and edges that only the earlier versions of this turn had. It notes them."""
    topology = run.topology
    earlier = {each.graph: each for each in checkpoints if each.graph != run.head.graph}
    for checkpoint in earlier.values():
        topology, changes = overlaid(GraphDiff(checkpoint.topology, topology))
        for key in (key for key, change in changes.by_key.items() if change.tone == "removed"):
            mark = marks.get(key, Mark("unused"))
            marks[key] = mark._replace(note=f"{mark.note}\n(earlier version)".strip())
    return topology


def _caption(run: Run, checkpoints: Sequence[Checkpoint]) -> Iterator[str]:
    yield f"{run.thread} · {run.status}"
    if run.forked_from:
        yield "forked from {} at checkpoint {}".format(*run.forked_from)
    if migrations := dict.fromkeys(name for checkpoint in checkpoints for name in checkpoint.migrations):
        yield f"migrated by {', '.join(migrations)}"
    yield from (run.error or "").splitlines()[:1]


def run_overlay(run: Run) -> tuple[Topology, Marks]:
    """The latest turn: how often each node ran and for how long, the edges taken, and where it stopped."""
    checkpoints = list(run.history(after=run.turn - 1, children=True))
    marks = _marks_of(_footprints(run, checkpoints))
    marks |= {key: _after_visits(marks.get(key), stop) for key, stop in stops(run).items()}
    topology = _with_earlier_versions(run, checkpoints, marks)
    return topology, Marks(marks, "unused", tuple(_caption(run, checkpoints)))
