"""A graph's shape as plain data, without its code. It is stored with each run, drawn, and compared."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from stepgraph.errors import GraphError
from stepgraph.graphs.builder import EdgeKind, GraphBuilder, label_text, shown
from stepgraph.graphs.node import NodeKind
from stepgraph.hints import type_text


class NodeShape(NamedTuple):
    """`graphs` holds its child graphs: one under "" for a graph as a node, or one for each agent among its tools."""

    kind: NodeKind
    each: bool
    graphs: Mapping[str, "Topology"]


class EdgeShape(NamedTuple):
    source: str
    target: str
    kind: EdgeKind
    label: str | None

    def __str__(self) -> str:
        note = self.label if self.kind == "route" else None if self.kind == "plain" else self.kind
        return f"{shown(self.source)} -> {shown(self.target)}{f' ({note})' if note else ''}"


class Drawable:
    """Something that shows itself in a notebook. The package root supplies the painter, so imports run one way."""

    painter: ClassVar[Callable[[Any], str]]

    def _repr_svg_(self) -> str:
        return Drawable.painter(self)


@dataclass(frozen=True)
class Topology(Drawable):
    """`nodes` leaves out START and END. `fields` gives each field's type as text."""

    nodes: Mapping[str, NodeShape]
    edges: tuple[EdgeShape, ...]
    fields: Mapping[str, str]
    requirements: tuple[tuple[str, str], ...]
    output: str | None

    @classmethod
    def of(cls, table: GraphBuilder, _seen: "dict[int, Topology | None] | None" = None) -> "Topology":
        seen = {} if _seen is None else _seen
        if id(table) not in seen:
            seen[id(table)] = None
            seen[id(table)] = cls(
                {
                    name: NodeShape(node.kind, bool(node.each), {k: cls.of(g, seen) for k, g in node.graphs.items()})
                    for name, node in table.nodes.items()
                },
                tuple(EdgeShape(*e[:3], None if e.declared is None else label_text(e.label)) for e in table.edges),
                {name: type_text(field.hint) for name, field in table.schema.fields.items()},
                tuple(table.requirements),
                table.output,
            )
        if (known := seen[id(table)]) is None:
            raise GraphError("The graph contains itself.")
        return known

    @cached_property
    def json(self) -> dict[str, Any]:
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
    """What differs between the shapes of two graphs. It is false if nothing does, and prints a line per change."""

    old: Topology
    new: Topology
    replaced: tuple[str, ...] = ()

    @property
    def added_nodes(self) -> list[str]:
        return [name for name in self.new.nodes if name not in self.old.nodes]

    @property
    def removed_nodes(self) -> list[str]:
        return GraphDiff(self.new, self.old).added_nodes

    @property
    def changed_nodes(self) -> list[str]:
        """Those that run other code now, or whose child graphs differ."""
        return [
            name
            for name, node in self.new.nodes.items()
            if self.old.nodes.get(name, node) != node or name in self.replaced
        ]

    @property
    def added_edges(self) -> list[EdgeShape]:
        known = set(self.old.edges)
        return [edge for edge in self.new.edges if edge not in known]

    @property
    def removed_edges(self) -> list[EdgeShape]:
        return GraphDiff(self.new, self.old).added_edges

    def lines(self) -> Iterator[str]:
        for sign, this, other in (("-", self.old, self.new), ("+", self.new, self.old)):
            only = GraphDiff(other, this)
            yield from (f"{sign} node {name!r}" for name in only.added_nodes)
            yield from (f"{sign} edge {edge}" for edge in only.added_edges)
            yield from (
                f"{sign} field {name}: {hint}" for name, hint in this.fields.items() if other.fields.get(name) != hint
            )
            for gate, target in this.requirements:
                if (gate, target) not in other.requirements:
                    yield f"{sign} require {gate!r} before {shown(target)}"
        for name in self.changed_nodes:
            old, new = self.old.nodes[name], self.new.nodes[name]
            if name in self.replaced or old[:2] != new[:2] or old.graphs.keys() != new.graphs.keys():
                yield f"~ node {name!r}"
            for key in (key for key in new.graphs if key in old.graphs):
                yield from (
                    f"{line} in {key or name!r}" for line in GraphDiff(old.graphs[key], new.graphs[key]).lines()
                )

    def __bool__(self) -> bool:
        return any(self.lines())

    def __repr__(self) -> str:
        return "\n".join(self.lines()) or "No changes."
