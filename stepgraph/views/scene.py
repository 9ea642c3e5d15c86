"""What a picture shows, whatever its format: boxes, groups of boxes, and the arrows between them.

A box or an arrow has a *key* that depends only on its place in the graph. Marks are filed under those keys, and pages
use them as element ids, so the same key finds a node in any picture of the graph, folded or not.
"""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from stepgraph.errors import GraphError, did_you_mean
from stepgraph.graphs.control import END, START, UNDO
from stepgraph.graphs.topology import EdgeShape, NodeShape, Topology

Where = tuple[str, ...]
Fold = bool | Iterable[str] | None
Tone = Literal["plain", "unused", "taken", "paused", "failed", "next", "added", "removed", "changed"]

COMFORTABLE = 80
"""The most nodes for which child graphs are opened unasked."""


class Mark(NamedTuple):
    tone: Tone
    note: str = ""


@dataclass(frozen=True)
class Marks:
    """What a run or a diff adds to a graph. `rest` is for all that has no mark of its own."""

    by_key: Mapping[str, Mark] = field(default_factory=dict)
    rest: Tone = "plain"
    caption: tuple[str, ...] = ()

    def of(self, key: str) -> Mark:
        return self.by_key.get(key) or Mark(self.rest)


class Box(NamedTuple):
    """`kind` is a node's, or "start" or "end". Those of a child graph have no `text`."""

    name: str
    key: str
    text: str
    kind: str
    each: bool
    mark: Mark


class Arrow(NamedTuple):
    """`kind` is an edge's, or "call" from a node to an agent among its tools.

    `leaves` and `enters` name the groups at whose borders it starts and ends.
    """

    source: str
    target: str
    key: str
    text: str
    kind: str
    mark: Mark
    leaves: str | None = None
    enters: str | None = None


@dataclass
class Group:
    """The whole graph, or an open child graph, for which `box` stands."""

    box: Box | None
    boxes: list[Box] = field(default_factory=list)
    groups: list["Group"] = field(default_factory=list)


class Ports(NamedTuple):
    """The boxes at which arrows arrive and leave: the same one, unless the node is an open group."""

    entry: str
    exit: str
    group: str | None = None


@lru_cache(maxsize=1 << 14)
def key_of(where: Where, part: str | EdgeShape | None = None) -> str:
    """The key of a node or an edge inside the child graphs `where`, or with neither, of that child graph itself."""
    return "k" + hashlib.blake2s(ascii((where, part)).encode(), digest_size=6).hexdigest()


def children_of(topology: Topology) -> Iterator[tuple[str, Topology]]:
    """Each child graph under the name that `where` gives it."""
    return ((key or name, child) for name, node in topology.nodes.items() for key, child in node.graphs.items())


def open_within(topology: Topology, most: int) -> set[Where]:
    """The child graphs of as many whole levels as fit in `most` nodes."""
    opened: set[Where] = set()
    level: list[tuple[Where, Topology]] = [((), topology)]
    count = len(topology.nodes)
    while level := [((*where, name), child) for where, graph in level for name, child in children_of(graph)]:
        count += sum(len(child.nodes) + 2 for _, child in level)
        if count > most:
            break
        opened.update(where for where, _ in level)
    return opened


def open_children(topology: Topology, fold: Fold) -> set[Where]:
    """The child graphs that `fold` leaves open."""
    if fold is None:
        return open_within(topology, COMFORTABLE)
    everything = open_within(topology, 1 << 20)
    if isinstance(fold, bool):
        return set() if fold else everything
    return _all_but([fold] if isinstance(fold, str) else list(fold), everything)


def _all_but(names: list[str], children: set[Where]) -> set[Where]:
    known = {"/".join(where): where for where in children}
    if wrong := [name for name in names if name not in known]:
        raise GraphError(
            *(f"fold names {name!r}, which is no child graph.{did_you_mean(name, known)}" for name in wrong)
        )
    return {where for name, where in known.items() if name not in names}


def _label_of(edge: EdgeShape) -> str:
    if edge.kind == "error":
        return "on error"
    # A label that only repeats its target says nothing.
    if edge.label is None or edge.label == edge.target:
        return ""
    return "END" if edge.label == END else edge.label


class Scene:
    """A graph laid out as boxes and arrows, with the child graphs `opened` as groups and all others as boxes."""

    def __init__(self, topology: Topology, marks: Marks, opened: set[Where]) -> None:
        self.root = Group(None)
        self.arrows: list[Arrow] = []
        self.caption = marks.caption
        self._marks, self._opened = marks, opened
        self._numbers = itertools.count()
        self._fill(self.root, topology, ())

    def _box(self, key: str, text: str, kind: str, each: bool = False) -> Box:
        return Box(f"n{next(self._numbers)}", key, text, kind, each, self._marks.of(key))

    @staticmethod
    def _place(group: Group, box: Box) -> Ports:
        group.boxes.append(box)
        return Ports(box.name, box.name)

    def _fill(self, group: Group, topology: Topology, where: Where) -> Ports:
        ports = {START: self._place(group, self._box(key_of(where, START), "" if where else "START", "start"))}
        for name, node in topology.nodes.items():
            ports[name] = self._node(group, name, node, where)
        ports[END] = self._place(group, self._box(key_of(where, END), "" if where else "END", "end"))
        for edge in topology.edges:
            for name in edge.source, edge.target:
                if name not in ports:
                    ports[name] = self._place(group, self._box_without_node(name, where))
            self._arrow(edge, key_of(where, edge), ports[edge.source], ports[edge.target])
        return Ports(ports[START].entry, ports[END].exit, group.box.name if group.box else None)

    def _box_without_node(self, name: str, where: Where) -> Box:
        if name == UNDO:
            return self._box(key_of(where, UNDO), "UNDO", "end")
        # A graph that is still being built may name nodes that it lacks.
        return self._box(key_of(where, name), name, "node")._replace(mark=Mark("failed", "not defined"))

    def _arrow(self, edge: EdgeShape, key: str, source: Ports, target: Ports) -> None:
        text = _label_of(edge)
        borders = (None, None) if source == target else (source.group, target.group)
        self.arrows.append(Arrow(source.exit, target.entry, key, text, edge.kind, self._marks.of(key), *borders))

    def _node(self, group: Group, name: str, node: NodeShape, where: Where) -> Ports:
        box = self._box(key_of(where, name), name, node.kind, node.each and node.kind in ("node", "graph"))
        ports = self._child(group, box, node.graphs.get(""), (*where, name))
        for agent, graph in ((agent, graph) for agent, graph in node.graphs.items() if agent):
            called = self._box(key_of(inside := (*where, agent)), agent, "graph")
            target = self._child(group, called, graph, inside)
            key, mark = f"{called.key}-call", Mark(called.mark.tone)
            self.arrows.append(Arrow(ports.exit, target.entry, key, "calls", "call", mark, enters=target.group))
        return ports

    def _child(self, group: Group, box: Box, graph: Topology | None, where: Where) -> Ports:
        if graph is None or where not in self._opened:
            return self._place(group, box)
        group.groups.append(inner := Group(box))
        return self._fill(inner, graph, where)
