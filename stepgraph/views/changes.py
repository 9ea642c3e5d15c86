"""Two versions of a graph as one, with what was added, removed and changed marked."""

from dataclasses import replace

from stepgraph.graphs.topology import GraphDiff, Topology
from stepgraph.views.scene import Mark, Marks, Where, key_of


def overlaid(diff: GraphDiff) -> tuple[Topology, Marks]:
    marks: dict[str, Mark] = {}
    both = _overlay(diff, (), marks)
    undrawn = [line for line in diff.lines() if line.startswith(("field ", "require "), 2)]
    return both, Marks(marks, "plain", tuple(undrawn) if diff else (str(diff),))


def _overlay(diff: GraphDiff, where: Where, marks: dict[str, Mark]) -> Topology:
    old, new = diff.old, diff.new
    marks |= {key_of(where, name): Mark("added", "added") for name in diff.added_nodes}
    marks |= {key_of(where, name): Mark("removed", "removed") for name in diff.removed_nodes}
    marks |= {key_of(where, edge): Mark("added", "+") for edge in diff.added_edges}
    marks |= {key_of(where, edge): Mark("removed", "−") for edge in diff.removed_edges}
    nodes = {**new.nodes, **{name: old.nodes[name] for name in diff.removed_nodes}}
    for name in diff.changed_nodes:
        marks[key_of(where, name)] = Mark("changed", "changed")
        before, after = old.nodes[name].graphs, new.nodes[name].graphs
        graphs = {**before, **after}
        for key in graphs:
            inside = (*where, key or name)
            if key not in before or key not in after:
                marks[key_of(inside)] = Mark("added", "added") if key in after else Mark("removed", "removed")
            elif before[key] != after[key]:
                marks[key_of(inside)] = Mark("changed", "changed")
                graphs[key] = _overlay(GraphDiff(before[key], after[key]), inside, marks)
        nodes[name] = nodes[name]._replace(graphs=graphs)
    return replace(new, nodes=nodes, edges=(*new.edges, *diff.removed_edges))
