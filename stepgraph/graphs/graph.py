"""`StateGraph`: the table, with the methods that rewire and inspect it.

Each rewiring works on a copy, which replaces the table only if nothing raised. Edges keep their labels when they move.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack

from typing_extensions import TypeVar

from stepgraph.errors import GraphError, did_you_mean, no_attribute
from stepgraph.graphs.builder import Edge, GraphBuilder, Runnable, S, shown
from stepgraph.graphs.checks import checked
from stepgraph.graphs.control import END, START
from stepgraph.graphs.diff import changed_nodes
from stepgraph.graphs.node_options import NodeOptions
from stepgraph.graphs.topology import Drawable, GraphDiff, Topology
from stepgraph.keywords import suggests_keywords

Out = TypeVar("Out", default=Any, covariant=True)

_FROM_LANGGRAPH = {
    "compile": "Runtime(graph)",
    "invoke": "Runtime(graph).run(input)",
    "run": "Runtime(graph).run(input)",
    "stream": "Runtime(graph).stream(input)",
    "set_entry_point": "add_edge(START, node)",
    "set_finish_point": "add_edge(node, END)",
    "get_graph": "draw(graph)",
}


@suggests_keywords
class StateGraph(GraphBuilder[S], Drawable, Generic[S, Out]):
    """Nodes and edges over a state. Give it to a `Runtime` to run it.

    The methods that build or rewire it change it in place and return it, so calls can be chained. A rewiring that
    raises changes nothing.

    Args:
        state: The state's class: a TypedDict, a dataclass or a pydantic model.
        input: The field that takes a bare input, as in `run("Hello")`.
        output: The field behind `run.output`.

    Raises:
        GraphError: If `state` is no such class, or `input` or `output` is none of its fields.
    """

    def __init__(self, state: type[S], input: str | None = None, output: str | None = None) -> None:
        super().__init__(state, input, output)

    def check(self) -> None:
        """Check this graph and its children. Building a `Runtime` does the same.

        Raises:
            GraphError: With every problem that was found.
        """
        checked(self)

    def topology(self) -> Topology:
        """The graph's shape as plain data."""
        return Topology.of(self)

    def diff(self, other: GraphBuilder) -> GraphDiff:
        """Find what changes from this graph to another. `draw` shows the result.

        Args:
            other: The newer graph.
        """
        return GraphDiff(self.topology(), Topology.of(other), changed_nodes(self, other))

    def __repr__(self) -> str:
        return f"StateGraph({self.schema.kind.__name__}, nodes={list(self.nodes)})"

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise no_attribute(self, name, _FROM_LANGGRAPH)

    def insert_before(self, target: str, name: str, fn: Runnable[S], **options: Unpack[NodeOptions]) -> Self:
        """Put a new node on every edge into `target`, so that nothing reaches `target` around it.

        Args:
            target: A node's name, or `END`.
            name: The new node's name.
            fn: What it runs, as for `add_node`.
            **options: Its options, as for `add_node`.

        Raises:
            GraphError: If no edge leads to `target`, or the new node is wrong.
        """
        with self._rewiring(target, also=END):
            self._retarget(lambda edge: edge.target == target, name, f"No edge leads to {shown(target)}.")
            self._insert(name, fn, options, target)
        return self

    def insert_between(
        self, source: str, target: str, name: str, fn: Runnable[S], **options: Unpack[NodeOptions]
    ) -> Self:
        """Put a new node on the edges from `source` to `target`.

        Args:
            source: The node that the edges leave, or `START`.
            target: The node that they enter, or `END`.
            name: The new node's name.
            fn: What it runs, as for `add_node`.
            **options: Its options, as for `add_node`.

        Raises:
            GraphError: If there is no such edge, or the new node is wrong.
        """
        with self._rewiring():
            self._move(source, target, name)
            self._insert(name, fn, options, target)
        return self

    def insert_after(self, source: str, name: str, fn: Runnable[S], **options: Unpack[NodeOptions]) -> Self:
        """Run a new node after `source`, and hand it the plain edges or the router that `source` had.

        Args:
            source: A node's name, or `START`.
            name: The new node's name.
            fn: What it runs, as for `add_node`.
            **options: Its options, as for `add_node`.

        Raises:
            GraphError: If there is no such node, it has `goto` edges, or the new node is wrong.
        """
        with self._rewiring(source, also=START):
            if any(edge.kind == "goto" for edge in self.edges_from(source)):
                raise GraphError(f"Node {shown(source)} has goto edges, which would skip {name!r}. Use insert_between.")
            self.add_node(name, fn, **options)
            self.nodes[name].forwards = source in self.nodes and self.nodes[source].forwards
            if name in self.routers:
                self._insert_routing_after(source, name)
                return self
            self._add(*(edge._replace(source=name) for edge in self.edges_from(source) if edge.kind != "error"))
            if source in self.routers:
                self.routers[name] = self.routers.pop(source)
            self._out[source] = (Edge(source, name), *(e for e in self.edges_from(source) if e.kind == "error"))
        return self

    def _insert_routing_after(self, source: str, name: str) -> None:
        onward = [edge for edge in self.edges_from(source) if edge.kind != "error"]
        if len(onward) != 1 or source in self.routers:
            raise GraphError(
                f"Node {name!r} has a router, so it cannot take the edges of {shown(source)}. "
                "Use insert_between, or insert_before."
            )
        self._retarget(lambda edge: edge == onward[0], name, "")
        self.add_edge(name, onward[0].target)

    def redirect(self, source: str, old: str, new: str) -> Self:
        """Make a node's edges lead somewhere else.

        Args:
            source: The node that the edges leave, or `START`.
            old: The node that they lead to now. If none leads there, it is taken as the label of a route.
            new: The node that they are to lead to, or `END`.

        Raises:
            GraphError: If there is no such edge or node.
        """
        with self._rewiring(new, also=END):
            self._move(source, old, new, by_label=True)
        return self

    def replace_node(self, name: str, fn: Runnable[S], **options: Unpack[NodeOptions]) -> Self:
        """Swap what a node runs. It keeps its edges, and takes its options and `goto` targets from the new one.

        Args:
            name: The node's name.
            fn: What it runs from now on, as for `add_node`.
            **options: Its options, as for `add_node`.

        Raises:
            GraphError: If there is no such node, or the new one is wrong.
        """
        with self._rewiring(name):
            old, node = self.nodes[name], self._as_node(name, fn, options)
            node.forwards = old.forwards
            edges, router = self.edges_from(name), self.routers.get(name)
            if node.routes and router is None:
                del self.nodes[name]
                self.add_node(name, node)
            elif node.routes and old.routes:
                self.routers[name] = node.route
            self.nodes[name] = node
            # A goto that both declare stays where it was moved to.
            moved = {edge.label: edge for edge in edges if edge.kind == "goto"}
            kept = ("plain", "route") if "on_error" in options else ("plain", "route", "error")
            self._out[name] = tuple(edge for edge in self.edges_from(name) if edge.kind in kept)
            self._add(*(moved.get(edge.label, edge) for edge in self._own_edges(name, node)))
        return self

    def remove_node(self, name: str) -> Self:
        """Take a node out. The edges into it go on to the node after it, of which there must be one.

        Args:
            name: The node's name.

        Raises:
            GraphError: If there is no such node, or it does not lead to exactly one other.
        """
        with self._rewiring(name):
            # A requirement of this node stays, so that a gate cannot be dropped unnoticed.
            self.requirements = [pair for pair in self.requirements if pair[1] != name]
            onward = self._onward(name)
            del self.nodes[name]
            self.routers.pop(name, None)
            self._out.pop(name, None)
            if any(edge.target == name for edge in self.edges):
                if len(onward) != 1:
                    raise GraphError(
                        f"Node {name!r} leads to {', '.join(map(shown, onward)) or 'nothing'}, so the edges into it "
                        "have no one place to go. Redirect or remove them first."
                    )
                self._retarget(lambda edge: edge.target == name, onward[0], "")
        return self

    def _onward(self, name: str) -> list[str]:
        """Where a node leads when it has nothing to object: not by its error edge, or its own side routes."""
        aside = {label for label, fixed in self.nodes[name].routes.items() if fixed}
        leaving = [edge for edge in self.edges_from(name) if edge.target != name]
        usual = [edge for edge in leaving if edge.kind != "error" and edge.label not in aside]
        without_gotos = [edge for edge in usual if edge.kind != "goto"]
        return list(dict.fromkeys(edge.target for edge in without_gotos or usual))

    def remove_edge(self, source: str, target: str) -> Self:
        """Remove the edges from `source` to `target`. A router that still returns such a label fails the run.

        Args:
            source: The node that the edges leave, or `START`.
            target: The node that they enter, or `END`.

        Raises:
            GraphError: If there is no such edge.
        """
        with self._rewiring(source, also=START):
            edges = tuple(edge for edge in self.edges_from(source) if edge.target != target)
            if edges == self.edges_from(source):
                raise GraphError(self._no_edge(source, target))
            self._out[source] = edges
            if not any(edge.kind == "route" for edge in edges):
                self.routers.pop(source, None)
        return self

    @contextmanager
    def _rewiring(self, *names: str, also: str | None = None) -> Iterator[None]:
        for name in names:
            if name not in self.nodes and name != also:
                raise GraphError(f"There is no node {shown(name)}.{did_you_mean(name, self.nodes)}")
        before = self.copy()
        try:
            yield
        except BaseException:
            vars(self).update(vars(before))
            raise

    def _insert(self, name: str, fn: Runnable[S], options: NodeOptions, target: str) -> None:
        self.add_node(name, fn, **options).add_edge(name, target)
        self.nodes[name].forwards = True

    def _no_edge(self, source: str, target: str, *, by_label: bool = False) -> str:
        edges = self.edges_from(source)
        known = [*(edge.target for edge in edges), *(edge.label for edge in edges if by_label and edge.label)]
        hint = did_you_mean(target, dict.fromkeys(known)).replace(repr(END), "END")
        return f"There is no edge {shown(source)} -> {shown(target)}.{hint}"

    def _move(self, source: str, old: str, new: str, *, by_label: bool = False) -> None:
        with self._rewiring(source, also=START):
            edges = [edge for edge in self.edges_from(source) if edge.target == old]
            edges = edges or [edge for edge in self.edges_from(source) if by_label and edge.label == old]
            self._retarget(edges.__contains__, new, self._no_edge(source, old, by_label=by_label))

    def _retarget(self, chosen: Callable[[Edge], bool], target: str, if_none: str) -> None:
        sources = {edge.source for edge in self.edges if chosen(edge)}
        if not sources:
            raise GraphError(if_none)
        for source in sources:
            moved = (edge._replace(target=target) if chosen(edge) else edge for edge in self._out[source])
            self._out[source] = tuple(dict.fromkeys(moved))
