"""The checks that a graph passes before it runs. All problems are reported together."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

from stepgraph.errors import GraphError, did_you_mean
from stepgraph.graphs.builder import GraphBuilder, shown
from stepgraph.graphs.control import END, START, UNDO
from stepgraph.graphs.paths import Paths


@dataclass(frozen=True)
class Checked:
    """A private copy of a sound graph, with its nodes bound. `children` is keyed by node, then by the graph's name."""

    builder: GraphBuilder
    paths: Paths
    children: dict[str, dict[str, "Checked"]]


def _unknown_names(table: GraphBuilder) -> Iterator[str]:
    known = {START, END, *table.nodes}
    for edge in table.edges:
        if edge.target == UNDO:
            if edge.kind != "error":
                yield f"An edge from {shown(edge.source)} leads to UNDO, which can only be a node's on_error."
            continue
        for name in (name for name in edge[:2] if name not in known):
            hint = did_you_mean(name, table.nodes) if name.upper() not in ("START", "END") else " Import START and END."
            if edge.kind == "error" and name.upper() == "UNDO":
                hint = " To undo the turn, import UNDO and write on_error=UNDO."
            yield f"Edge {shown(edge.source)} -> {shown(edge.target)} names the unknown node {name!r}.{hint}"
    for pair in table.requirements:
        for name in (name for name in pair if name not in known):
            yield f"require({pair[0]!r}, before={pair[1]!r}) names an unknown node.{did_you_mean(name, table.nodes)}"


def _dead_ends(table: GraphBuilder) -> set[str]:
    return {name for name in table.nodes if all(edge.kind == "error" for edge in table.edges_from(name))}


def _unknown_targets(table: GraphBuilder) -> set[str]:
    return {edge.target for edge in table.edges if edge.target not in table.nodes} - {END, UNDO}


def _labels_without_edge(table: GraphBuilder, name: str) -> list[str]:
    """The labels that a node's own router may return, and that lead nowhere."""
    node = table.nodes[name]
    if table.routers.get(name) != node.route:
        return []
    labels = {edge.label for edge in table.edges_from(name)}
    return [label for label, fixed in node.routes.items() if not fixed and label not in labels]


def _broken_paths(table: GraphBuilder, paths: Paths) -> Iterator[str]:
    if not table.edges_from(START):
        yield "Nothing leaves START. Add an edge from START to the first node."
    reached, ending = paths.after(START), paths.before(END)
    # An unknown target or a dead end is the cause; the nodes before it need no blame of their own.
    dead = _dead_ends(table)
    for cause in dead | _unknown_targets(table):
        ending |= paths.before(cause)
    for name in table.nodes:
        if name not in reached and table.edges_from(START):
            yield f"Node {name!r} is unreachable: no path leads to it from START."
        if name in dead:
            yield f"Node {name!r} is a dead end. Add an edge from it, to END if the run stops there."
        elif name not in ending:
            yield f"There is no way to END from node {name!r}."
        for label in _labels_without_edge(table, name):
            yield f"Node {name!r} has no edge for its label {label!r}. Add an edge from it."
    if not dead and table.edges_from(START) and START not in ending:
        yield "There is no way from START to END."


def _bypasses(table: GraphBuilder, paths: Paths) -> Iterator[str]:
    for gate, target in table.requirements:
        if gate in table.nodes and (target in table.nodes or target == END) and (path := paths.bypass(gate, target)):
            way = " -> ".join(shown(name).strip("'") for name in path)
            yield f"Node {gate!r} is required before {shown(target)}, but this path goes round it: {way}."


def checked(graph: GraphBuilder, _seen: dict[int, Checked | None] | None = None) -> Checked:
    """Check a graph and its children, each once. Raises GraphError with every problem."""
    seen = {} if _seen is None else _seen
    if id(graph) in seen:
        if known := seen[id(graph)]:
            return known
        raise GraphError("The graph contains itself.")
    seen[id(graph)] = None
    table, paths = graph.copy(), Paths(graph)
    problems = [*_unknown_names(table), *_broken_paths(table, paths), *_bypasses(table, paths)]
    children: dict[str, dict[str, Checked]] = {}
    for name, node in graph.nodes.items():
        try:
            node = table.nodes[name] = node.bind(name, graph)
        except GraphError as error:
            problems += error.problems
        for key, child in node.graphs.items():
            try:
                children.setdefault(name, {})[key] = checked(child, seen)
            except GraphError as error:
                problems += (f"In {key or name!r}: {problem}" for problem in error.problems)
    if problems:
        del seen[id(graph)]
        raise GraphError(*problems)
    for name, graphs in children.items():
        # So that the copy holds no graph that somebody can still change.
        node = table.nodes[name] = copy.copy(table.nodes[name])
        node.graphs = {key: child.builder for key, child in graphs.items()}
    result = seen[id(graph)] = Checked(table, paths, children)
    return result
