"""A checked graph, laid out for running: each node with its action and its ways out. It never changes."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import lru_cache

from stepgraph.errors import GraphError, did_you_mean
from stepgraph.graphs.builder import Edge, Router, label_text, shown
from stepgraph.graphs.checks import Checked
from stepgraph.graphs.control import END, START, Send
from stepgraph.graphs.identity import identity
from stepgraph.graphs.node import Action, Node
from stepgraph.state.reading import is_marked


class CompiledNode:
    """One node, or START, with the edges that leave it."""

    def __init__(
        self,
        name: str,
        node: Node,
        edges: Sequence[Edge],
        router: Router | None = None,
        graphs: Mapping[str, "CompiledGraph"] | None = None,
    ) -> None:
        self.name = name
        self.node = node
        self.router = router
        self.router_only_reads = is_marked(router)
        self.each_only_reads = is_marked(node.each)
        self.graphs = graphs or {}
        self.action: Action = node.action()
        self.chooses_action = callable(node.repeatable) or node.overrides("choose")
        needs_a_look = self.chooses_action or node.each or node.cache or node.sees_earlier_results
        self.runs_as_declared = self.action.repeatable and not needs_a_look
        """Whether each of its tasks simply runs `action`, so that there is nothing to decide when one starts."""
        self.keeps_partial_results = node.overrides("on_interrupt")
        self.records_results = not node.overrides("result_in")
        self.code_identity = identity(node) if node.cache else ""
        self.plain_targets = [edge.target for edge in edges if edge.kind == "plain"]
        self.error_target = next((edge.target for edge in edges if edge.kind == "error"), None)
        self.needs_goto = not (self.plain_targets or router)
        self._edges = edges

    @property
    def forwards_to(self) -> list[str]:
        """Where it hands on a `Send`'s payload or a failure, if it was inserted on their way."""
        if not self.node.forwards:
            return []
        usual_labels = [label for label, fixed in self.node.routes.items() if fixed is None]
        routed = [edge.target for edge in self._edges if edge.kind == "route" and edge.label in usual_labels]
        return [target for target in (*self.plain_targets, *routed) if target != END]

    def follow(self, kind: str, answer: object) -> list[tuple[str, str | Send]]:
        """The label and the destination of each edge that a router's answer, or a `goto`, picks.

        Raises:
            GraphError: If the answer names no edge of this kind.
        """
        by_label = {edge.label: edge for edge in self._edges if edge.kind == kind}
        # A Send may also name a target as it was before any rewiring.
        by_target = by_label | {edge.declared: edge for edge in reversed(by_label.values())}
        picked: list[tuple[str, str | Send]] = []
        for choice in _choices(answer, by_label):
            if isinstance(choice, Send):
                edge = self._edge(kind, choice.node, by_target)
                destination = END if edge.target == END else Send(edge.target, choice.payload)
            else:
                edge = self._edge(kind, choice, by_label)
                destination = edge.target
            picked.append((label_text(edge.label), destination))
        return picked

    def _edge(self, kind: str, label: object, edges: Mapping[Hashable, Edge]) -> Edge:
        if _is_label(label, edges):
            return edges[label]
        hint = did_you_mean(label, map(label_text, edges))
        if kind == "route":
            raise GraphError(
                f"The router of {shown(self.name)} returned {label!r:.80}, which is none of its labels.{hint}"
            )
        raise GraphError(
            f"Node {self.name!r} returned goto={label!r:.80}, which it does not declare.{hint} "
            "Targets are declared by -> Command[Literal[...]] or add_node(goto=[...])."
        )


def _choices(answer: object, edges: Mapping[Hashable, Edge]) -> Sequence[object]:
    """An answer is one choice or a collection of them. A tuple may itself be a label."""
    if isinstance(answer, list | set | frozenset | tuple) and not _is_label(answer, edges):
        return list(answer)
    return [answer]


def _is_label(label: object, edges: Mapping[Hashable, Edge]) -> bool:
    try:
        return label in edges
    except TypeError:
        return False


class CompiledGraph:
    """`compiled` collects the graphs made so far, so that a child graph that is used many times is laid out once."""

    def __init__(self, checked: Checked, compiled: dict[int, "CompiledGraph"]) -> None:
        compiled[id(checked)] = self
        self.builder = builder = checked.builder
        self.paths = checked.paths
        self.schema = builder.schema
        self.nodes: dict[str, CompiledNode] = {}
        for name in (START, *builder.nodes):
            children = checked.children.get(name, {})
            graphs = {key: compiled.get(id(child)) or CompiledGraph(child, compiled) for key, child in children.items()}
            node = builder.nodes.get(name) or Node()
            self.nodes[name] = CompiledNode(name, node, builder.edges_from(name), builder.routers.get(name), graphs)
        self.nodes_with_each = frozenset(name for name, node in builder.nodes.items() if node.each)
        self.has_concurrency_limits = any(node.concurrency for node in builder.nodes.values())
        self.ready_among: Callable[[frozenset[str]], set[str]] = lru_cache(maxsize=4096)(self.paths.ready)

    def types(self) -> Iterator[object]:
        """The annotations whose classes a run of this graph may store."""
        for field in self.schema.fields.values():
            yield field.hint
        for node in self.builder.nodes.values():
            yield from node.types()

    def children(self) -> dict[str, "CompiledGraph"]:
        """Its child graphs, by the names that they have in a `where`."""
        return {key or name: child for name, node in self.nodes.items() for key, child in node.graphs.items()}

    def find(self, where: Sequence[str]) -> "CompiledGraph | None":
        """The child graph at this path, or None if there is none."""
        if not where:
            return self
        child = self.children().get(where[0])
        return child.find(where[1:]) if child else None

    def node_paths(self) -> Iterator[tuple[str, ...]]:
        """The path of each node, those in child graphs too."""
        for name in self.builder.nodes:
            yield (name,)
        for name, child in self.children().items():
            for path in child.node_paths():
                yield (name, *path)
