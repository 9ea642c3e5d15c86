"""Questions about the paths through a graph, over all of its edges.

Every graph is checked with plain searches. networkx takes longer to import than the rest of stepgraph, so it is loaded
only for the joins of branches that run side by side.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.control import END, START


def _search(neighbours: Mapping[str, list[str]], start: str, without: Collection[str] = ()) -> dict[str, str]:
    """The other nodes that can be reached from `start`, nearest first, each with the node before it on the way."""
    came_from = {start: start}
    reached = [start]
    for node in reached:
        for neighbour in neighbours.get(node, ()):
            if neighbour not in came_from and neighbour not in without:
                came_from[neighbour] = node
                reached.append(neighbour)
    del came_from[start]
    return came_from


def _nearest_dominators(edges: Iterable[tuple[str, str]], start: str) -> dict[str, str]:
    import networkx

    graph: networkx.DiGraph[str] = networkx.DiGraph()
    graph.add_node(start)
    graph.add_edges_from(edges)
    return dict(networkx.immediate_dominators(graph, start))


class Paths:
    """The paths of one graph as it is now."""

    def __init__(self, table: GraphBuilder) -> None:
        self._edges = list(table.edges)
        self._targets: dict[str, list[str]] = defaultdict(list)
        self._sources: dict[str, list[str]] = defaultdict(list)
        for source, target in dict.fromkeys(edge[:2] for edge in self._edges):
            self._targets[source].append(target)
            self._sources[target].append(source)
        self._feeders: dict[str, set[str]] = {}

    def after(self, node: str, without: Collection[str] = ()) -> set[str]:
        """The other nodes that `node` leads to, on paths that pass none of `without`."""
        return set(_search(self._targets, node, without))

    def before(self, node: str) -> set[str]:
        """The other nodes that lead to `node`."""
        return set(_search(self._sources, node))

    def just_before(self, node: str) -> list[str]:
        """The nodes with an edge to `node`."""
        return list(self._sources.get(node, ()))

    def around(self, gate: str, sources: Iterable[str], target: str) -> list[str] | None:
        """A shortest path from one of `sources` to `target` that does not pass `gate`, if there is one."""
        onward = _search(self._sources, target, [gate])
        paths = [[source] for source in sources if source in onward or source == target]
        for path in paths:
            while path[-1] != target:
                path.append(onward[path[-1]])
        return min(paths, key=len, default=None)

    def bypass(self, gate: str, target: str) -> list[str] | None:
        """A path to `target`, from START or from `target` itself, that does not pass `gate`."""
        if path := self.around(gate, [START], target):
            return path
        path = self.around(gate, self._targets.get(target, ()), target)
        return [target, *path] if path else None

    @cached_property
    def _dominators(self) -> dict[str, str]:
        return _nearest_dominators((edge[:2] for edge in self._edges), START)

    @cached_property
    def _post_dominators(self) -> dict[str, str]:
        return _nearest_dominators(((edge.target, edge.source) for edge in self._edges if edge.kind != "error"), END)

    def feeders(self, node: str) -> set[str]:
        """The nodes that can still reach `node` without passing one that is on every path to it, or from it to END.

        A branch that has to pass the first kind starts a new round. One that has to pass the second meets it there.
        """
        if node not in self._feeders:
            # Any path from outside has to come through the nearest dominator, so hiding that one is enough.
            hidden, later = [self._dominators[node]], node
            while (later := self._post_dominators.get(later, END)) != END:
                hidden.append(later)
            self._feeders[node] = set(_search(self._sources, node, set(hidden)))
        return self._feeders[node]

    def ready(self, live: Iterable[str]) -> set[str]:
        """Which of the live nodes may run now: those that wait for no other, or only for those that wait for them."""
        import networkx

        live = set(live)
        waits: networkx.DiGraph[str] = networkx.DiGraph()
        waits.add_edges_from((other, node) for node in live for other in self.feeders(node) & live)
        groups = networkx.condensation(waits)
        return live.difference(*(groups.nodes[group]["members"] for group in groups if groups.in_degree(group)))
