"""A graph's shape as plain data, without its code. It is stored with each run, drawn, and compared."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from stepgraph.errors import GraphError
from stepgraph.graphs.builder import Edge, EdgeKind, GraphBuilder, label_text, shown
from stepgraph.graphs.control import START
from stepgraph.graphs.node import NodeKind
from stepgraph.hints import type_text


class NodeShape(NamedTuple):
    """A node without its code.

    Attributes:
        kind: What it is, which decides its shape in a picture.
        each: Whether it runs one task for each of a list of items.
        graphs: Its child graphs: one under "" for a graph as a node, or one for each agent among its tools.
    """

    kind: NodeKind
    each: bool
    graphs: Mapping[str, "Topology"]


class EdgeShape(NamedTuple):
    """An edge without its router.

    Attributes:
        source: The node that it leaves, or START.
        target: The node that it leads to, or END.
        kind: "plain", "route" for a router's, "goto" for a `Command`'s, or "error" for `on_error`.
        label: What the router or the `goto` says to take it, as text.
    """

    source: str
    target: str
    kind: EdgeKind
    label: str | None

    def __str__(self) -> str:
        arrow = f"{shown(self.source)} -> {shown(self.target)}"
        note = self.label if self.kind == "route" else self.kind
        return arrow if self.kind == "plain" or not note else f"{arrow} ({note})"


def _shape_of(edge: Edge) -> EdgeShape:
    has_label = edge.declared is not None
    return EdgeShape(edge.source, edge.target, edge.kind, label_text(edge.label) if has_label else None)


class Drawable:
    """Something that shows itself in a notebook. The package root supplies the painter, so imports run one way."""

    painter: ClassVar[Callable[[Any], str]]
    """The function that draws such an object as SVG."""

    def _repr_svg_(self) -> str:
        return Drawable.painter(self)


@dataclass(frozen=True)
class Topology(Drawable):
    """A graph's shape as plain data.

    Attributes:
        nodes: The nodes by name, without START and END.
        edges: Every edge.
        fields: The type of each field of the state, as text.
        requirements: The pairs (gate, target) that were given to `require`.
        output: The field behind `Run.output`.
    """

    nodes: Mapping[str, NodeShape]
    edges: tuple[EdgeShape, ...]
    fields: Mapping[str, str]
    requirements: tuple[tuple[str, str], ...]
    output: str | None

    @classmethod
    def of(cls, table: GraphBuilder, _seen: "dict[int, Topology | None] | None" = None) -> "Topology":
        """Take the shape of a graph and of its child graphs.

        Args:
            table: The graph.

        Returns:
            Its shape.

        Raises:
            GraphError: If the graph contains itself.
        """
        seen = {} if _seen is None else _seen
        if id(table) in seen:
            known = seen[id(table)]
            if known is None:
                raise GraphError("The graph contains itself.")
            return known
        seen[id(table)] = None
        nodes = {}
        for name, node in table.nodes.items():
            children = {key: cls.of(child, seen) for key, child in node.graphs.items()}
            nodes[name] = NodeShape(node.kind, bool(node.each), children)
        edges = tuple(map(_shape_of, table.edges))
        fields = {name: type_text(each.hint) for name, each in table.schema.fields.items()}
        shape = seen[id(table)] = cls(nodes, edges, fields, tuple(table.requirements), table.output)
        return shape

    @cached_property
    def json(self) -> dict[str, Any]:
        """The form in which it is stored."""
        return {
            "nodes": {
                name: [node.kind, node.each, {key: child.json for key, child in node.graphs.items()}]
                for name, node in self.nodes.items()
            },
            "edges": [list(edge) for edge in self.edges],
            "fields": self.fields,
            "requirements": self.requirements,
            "output": self.output,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Topology":
        """Read a stored shape.

        Args:
            data: What `json` gave.

        Returns:
            The shape.
        """
        return cls(
            {
                name: NodeShape(kind, each, {key: cls.from_json(child) for key, child in graphs.items()})
                for name, (kind, each, graphs) in data["nodes"].items()
            },
            tuple(EdgeShape(*edge) for edge in data["edges"]),
            data["fields"],
            tuple((gate, target) for gate, target in data["requirements"]),
            data["output"],
        )


@dataclass(frozen=True, repr=False)
class GraphDiff(Drawable):
    """What differs between two graphs. It is false if nothing does, and prints a line for each change.

    Attributes:
        old: The shape of the earlier graph.
        new: The shape of the later graph.
        edited: The nodes that run other code or have other options, each with the names of those options. A key is the
            child graphs around the node, outermost first, and then its name. Shapes alone cannot tell this, so it is
            empty unless the diff came from `StateGraph.diff`.
    """

    old: Topology
    new: Topology
    edited: Mapping[tuple[str, ...], tuple[str, ...]] = field(default_factory=dict)

    @property
    def added_nodes(self) -> list[str]:
        """The nodes that only the new graph has."""
        return [name for name in self.new.nodes if name not in self.old.nodes]

    @property
    def removed_nodes(self) -> list[str]:
        """The nodes that only the old graph has."""
        return GraphDiff(self.new, self.old).added_nodes

    @property
    def changed_nodes(self) -> list[str]:
        """The nodes that run other code now, have other options, or hold a child graph that differs."""
        kept = (name for name in self.new.nodes if name in self.old.nodes)
        return [name for name in kept if self._is_edited(name) or any(self.children(name).values())]

    @property
    def added_edges(self) -> list[EdgeShape]:
        """The edges that only the new graph has."""
        known = set(self.old.edges)
        return [edge for edge in self.new.edges if edge not in known]

    @property
    def removed_edges(self) -> list[EdgeShape]:
        """The edges that only the old graph has."""
        return GraphDiff(self.new, self.old).added_edges

    def children(self, node: str) -> dict[str, "GraphDiff"]:
        """Compare the child graphs that a node has in both graphs.

        Args:
            node: The name of a node that both graphs have.

        Returns:
            A diff for each child graph, under its key in `NodeShape.graphs`.
        """
        before, after = self.old.nodes[node].graphs, self.new.nodes[node].graphs
        return {key: GraphDiff(before[key], after[key], self._edited_in(key or node)) for key in after if key in before}

    def lines(self) -> Iterator[str]:
        """Describe the changes.

        Returns:
            A line for each, which starts with "+" for added, "-" for removed or "~" for changed.
        """
        yield from (f"- {part}" for part in _only_in(self.old, self.new))
        yield from (f"+ {part}" for part in _only_in(self.new, self.old))
        if (START,) in self.edited:
            yield "~ router of START"
        for name in self.changed_nodes:
            if self._is_edited(name):
                options = ", ".join(self.edited.get((name,), ()))
                yield f"~ node {name!r} ({options})" if options else f"~ node {name!r}"
            for key, child in self.children(name).items():
                yield from (f"{line} in {key or name!r}" for line in child.lines())

    def _is_edited(self, name: str) -> bool:
        old, new = self.old.nodes[name], self.new.nodes[name]
        same_shape = (old.kind, old.each, old.graphs.keys()) == (new.kind, new.each, new.graphs.keys())
        return (name,) in self.edited or not same_shape

    def _edited_in(self, child: str) -> dict[tuple[str, ...], tuple[str, ...]]:
        return {path[1:]: options for path, options in self.edited.items() if len(path) > 1 and path[0] == child}

    def __bool__(self) -> bool:
        return any(self.lines())

    def __repr__(self) -> str:
        return "\n".join(self.lines()) or "No changes."


def _only_in(this: Topology, other: Topology) -> Iterator[str]:
    """The parts of a graph that another lacks."""
    only = GraphDiff(other, this)
    yield from (f"node {name!r}" for name in only.added_nodes)
    yield from (f"edge {edge}" for edge in only.added_edges)
    yield from (f"field {name}: {hint}" for name, hint in this.fields.items() if other.fields.get(name) != hint)
    for gate, target in this.requirements:
        if (gate, target) not in other.requirements:
            yield f"require {gate!r} before {shown(target)}"
