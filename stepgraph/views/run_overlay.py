"""The way that a run took through its graph, as keys of the picture."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from stepgraph.archive.history import Checkpoint
from stepgraph.archive.results import Run
from stepgraph.graphs.control import END, START
from stepgraph.graphs.topology import EdgeShape, Topology
from stepgraph.views.scene import Mark, Marks, Where, children_of, key_of

_WAITING = {"approval": "awaits approval", "question": "awaits an answer", "in_doubt": "in doubt"}


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def around(where: Where) -> list[str]:
    """The keys of the boxes that stand for the child graphs `where`, as nodes or as agents, outermost first."""
    return [key for at, name in enumerate(where) for key in (key_of(where[:at], name), key_of(where[: at + 1]))]


class Trail:
    """Reads checkpoints against a graph. What an older version of the graph did elsewhere is passed over."""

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
            exits = self._exits[where] = defaultdict(list)
            for edge in graph.edges if (graph := self._graph(where)) else ():
                exits[edge.source].append(edge)
        return self._exits[where][node]

    def kind(self, where: Where, node: str) -> str:
        graph = self._graph(where)
        return graph.nodes[node].kind if graph and node in graph.nodes else "node"

    def edges(self, checkpoint: Checkpoint) -> Iterator[EdgeShape]:
        """The edges by which the run left the checkpoint's nodes."""
        routes, failed = checkpoint.routes, checkpoint.failed_nodes
        for node in [START] if checkpoint.kind in ("turn", "enter") else checkpoint.nodes:
            for edge in self._edges_from(checkpoint.where, node):
                if edge.kind == "plain":
                    # Of a node's several tasks, some may have been steered and others not.
                    taken = not (node in routes or node in failed) or edge.target in checkpoint.next
                else:
                    taken = node in failed if edge.kind == "error" else edge.label in routes.get(node, ())
                if taken:
                    yield edge

    def passed(self, checkpoint: Checkpoint) -> list[str]:
        """The keys of the edges that it took, and of the starts and ends that it touched."""
        where, edges = checkpoint.where, list(self.edges(checkpoint))
        keys = [key_of(where, edge) for edge in edges]
        if checkpoint.kind in ("turn", "enter"):
            keys.append(key_of(where, START))
        if checkpoint.kind == "enter":
            keys += key_of(where), f"{key_of(where)}-call"
        return [*keys, key_of(where, END)] if any(edge.target == END for edge in edges) else keys


def stops(run: Run) -> dict[str, Mark]:
    """Where an unfinished run stands. A child graph has the mark of the node inside it, so that folding hides none."""
    places: list[tuple[Where, Mark]]
    if run.status == "failed":
        places = [(place, Mark("failed", "failed")) for place in run.failed_at]
    elif run.pauses:
        places = [((*p.where, p.node), Mark("paused", _WAITING.get(p.kind, p.kind))) for p in run.pauses]
    else:
        places = [((node,), Mark("next", "running" if run.status == "running" else "next")) for node in run.next]
    return {key: mark for place, mark in places for key in around(place)[:-1]}


def run_marks(run: Run) -> Marks:
    """The latest turn: how often each node ran and for how long, the edges taken, and where it stopped."""
    trail = Trail(run.topology)
    passes: Counter[str] = Counter()
    times: dict[str, list[float]] = defaultdict(list)
    handled: set[str] = set()
    for checkpoint in (each for each in run.history(children=True) if each.id >= run.turn):
        passes.update(trail.passed(checkpoint))
        handled.update(key_of(checkpoint.where, node) for node in checkpoint.failed_nodes)
        for node, seconds in checkpoint.node_seconds.items():
            times[key_of(checkpoint.where, node)].append(seconds)
    marks = {key: Mark("taken", f"{count}×" if count > 1 else "") for key, count in passes.items()}
    for key, spent in times.items():
        note = f"{len(spent)}× · {duration(sum(spent))}"
        marks[key] = Mark("failed", f"{note}\nraised") if key in handled else Mark("taken", note)
    for key, stop in stops(run).items():
        marks[key] = stop._replace(note=f"{marks[key].note}\n{stop.note}") if key in times else stop
    return Marks(marks, "unused", (f"{run.thread} · {run.status}", *(run.error or "").splitlines()[:1]))
