"""Questions about the paths through a graph, answered by networkx over all of its edges."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.control import END, START

if TYPE_CHECKING:
    import networkx


class Paths:
    """The paths of one graph as it is now."""

    def __init__(self, table: GraphBuilder) -> None:
        import networkx

        self._nx = networkx
        self._graph: networkx.DiGraph[str] = networkx.DiGraph()
        self._graph.add_nodes_from((START, *table.nodes, END))
        self._graph.add_edges_from(edge[:2] for edge in table.edges)
        self._usual = [edge[:2] for edge in table.edges if edge.kind != "error"]
        self._feeders: dict[str, set[str]] = {}

    def after(self, node: str, without: Sequence[str] = ()) -> set[str]:
        graph = self._nx.restricted_view(self._graph, without, []) if without else self._graph
        return self._nx.descendants(graph, node)

    def before(self, node: str) -> set[str]:
        return self._nx.ancestors(self._graph, node)

    def just_before(self, node: str) -> list[str]:
        """The nodes with an edge to `node`."""
        return list(self._graph.predecessors(node))

    def around(self, gate: str, sources: Iterable[str], target: str) -> list[str] | None:
        """A shortest path from one of `sources` to `target` that does not pass `gate`, if there is one."""
        rest = self._nx.restricted_view(self._graph, [gate], [])
        paths = self._nx.single_target_shortest_path(rest, target)
        return min((paths[source] for source in sources if source in paths), key=len, default=None)

    def bypass(self, gate: str, target: str) -> list[str] | None:
        """A path to `target`, from START or from `target` itself, that does not pass `gate`."""
        if path := self.around(gate, [START], target):
            return path
        path = self.around(gate, self._graph.successors(target), target)
        return [target, *path] if path else None

    @cached_property
    def _dominators(self) -> dict[str, str]:
        return dict(self._nx.immediate_dominators(self._graph, START))

    @cached_property
    def _post_dominators(self) -> dict[str, str]:
        backwards: networkx.DiGraph[str] = self._nx.DiGraph([(after, before) for before, after in self._usual])
        backwards.add_node(END)
        return dict(self._nx.immediate_dominators(backwards, END))

    def feeders(self, node: str) -> set[str]:
        """The nodes that can still reach `node` without passing one that is on every path to it, or from it to END.

        A branch that has to pass the first kind starts a new round. One that has to pass the second meets it there.
        """
        if node not in self._feeders:
            # Any path from outside has to come through the nearest dominator, so hiding that one is enough.
            hidden, later = [self._dominators[node]], node
            while (later := self._post_dominators.get(later, END)) != END:
                hidden.append(later)
            self._feeders[node] = self._nx.ancestors(self._nx.restricted_view(self._graph, hidden, []), node)
        return self._feeders[node]

    def ready(self, live: Iterable[str]) -> set[str]:
        """Which of the live nodes may run now: those that wait for no other, or only for those that wait for them."""
        live = set(live)
        waits: networkx.DiGraph[str] = self._nx.DiGraph()
        waits.add_edges_from((other, node) for node in live for other in self.feeders(node) & live)
        groups = self._nx.condensation(waits)
        return live.difference(*(groups.nodes[group]["members"] for group in groups if groups.in_degree(group)))
