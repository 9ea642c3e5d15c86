"""Two versions of a graph as one, with what was added, removed and changed marked."""

from dataclasses import replace

from stepgraph.graphs.control import START
from stepgraph.graphs.topology import GraphDiff, NodeShape, Topology
from stepgraph.views.scene import Mark, Marks, Where, key_of

_ADDED, _REMOVED, _CHANGED = Mark("added", "added"), Mark("removed", "removed"), Mark("changed", "changed")


def overlaid(diff: GraphDiff) -> tuple[Topology, Marks]:
    """A graph with the parts of both versions, and their marks. What has no box or arrow goes into the caption."""
    marks: dict[str, Mark] = {}
    both = _overlay(diff, (), marks)
    undrawn = [line for line in diff.lines() if line.startswith(("field ", "require ", "router "), 2)]
    return both, Marks(marks, "plain", tuple(undrawn) if diff else (str(diff),))


def _overlay(diff: GraphDiff, where: Where, marks: dict[str, Mark]) -> Topology:
    marks |= {key_of(where, name): _ADDED for name in diff.added_nodes}
    marks |= {key_of(where, name): _REMOVED for name in diff.removed_nodes}
    marks |= {key_of(where, edge): Mark("added", "+") for edge in diff.added_edges}
    marks |= {key_of(where, edge): Mark("removed", "−") for edge in diff.removed_edges}
    if (START,) in diff.edited:
        marks[key_of(where, START)] = _CHANGED
    nodes = {**diff.new.nodes, **{name: diff.old.nodes[name] for name in diff.removed_nodes}}
    for name in diff.changed_nodes:
        nodes[name] = _overlay_node(diff, name, where, marks)
    return replace(diff.new, nodes=nodes, edges=(*diff.new.edges, *diff.removed_edges))


def _overlay_node(diff: GraphDiff, name: str, where: Where, marks: dict[str, Mark]) -> NodeShape:
    options = ", ".join(diff.edited.get((name,), ()))
    marks[key_of(where, name)] = Mark("changed", f"changed\n{options}".strip())
    before, after = diff.old.nodes[name].graphs, diff.new.nodes[name].graphs
    marks |= {key_of((*where, key or name)): _ADDED for key in after.keys() - before.keys()}
    marks |= {key_of((*where, key or name)): _REMOVED for key in before.keys() - after.keys()}
    graphs = {**before, **after}
    for key, child in diff.children(name).items():
        if child:
            inside = (*where, key or name)
            marks[key_of(inside)] = _CHANGED
            graphs[key] = _overlay(child, inside, marks)
    return diff.new.nodes[name]._replace(graphs=graphs)
