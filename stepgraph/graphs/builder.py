"""The table of nodes and edges, and the methods that fill it.

The picture, the checks and the runtime all read this one table: no jump exists that is not an edge in it. A router or
a `goto` names a *label*, and the edge with that label says where it leads, which is why edges can be moved freely.
"""

from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, Self, TypeAlias, Union, Unpack, cast

from typing_extensions import TypeVar

from stepgraph.errors import GraphError, did_you_mean, way_over
from stepgraph.graphs.callbacks import check_takes_only, signature_of
from stepgraph.graphs.control import END, START, UNDO, Ask, Command, Enter, Sleep, WaitFor
from stepgraph.graphs.function_node import FunctionNode, GraphNode, literal_values
from stepgraph.graphs.node import Node
from stepgraph.graphs.node_options import NodeOptions
from stepgraph.hints import resolved
from stepgraph.keywords import suggests_keywords
from stepgraph.state.schema import schema_of

if TYPE_CHECKING:
    import networkx

EdgeKind = Literal["plain", "route", "goto", "error"]
Router = Callable[[Any], Any]
S = TypeVar("S", default=Any)
NodeResult: TypeAlias = Mapping[str, object] | S | Command | Ask | WaitFor | Sleep | Enter | None
"""What a node returns: a dict of changes, an object of the state's class, a value that steers the run, or None."""
Runnable: TypeAlias = Union[Callable[..., NodeResult[S] | Awaitable[NodeResult[S]]], Node, "GraphBuilder"]
"""What can be a node: a plain or async function, a node object, or a graph."""


def shown(name: str) -> str:
    """A node's name as messages give it."""
    return {START: "START", END: "END", UNDO: "UNDO"}.get(name) or repr(name)


def label_text(label: Hashable) -> str:
    return str(label.value if isinstance(label, Enum) else label)


class Edge(NamedTuple):
    """A way from one node to another.

    Attributes:
        source: The node that it leaves, or `START`.
        target: The node that it enters, `END` or `UNDO`.
        kind: "plain", "route" for a router's edge, "goto" for a `Command`'s, or "error" for `on_error`.
        label: What the router or the `Command` says to take this edge, or None.
        declared: The target before any rewiring, which is the name that a `Send` still uses.
    """

    source: str
    target: str
    kind: EdgeKind = "plain"
    label: Hashable = None
    declared: str | None = None


class GraphBuilder(Generic[S]):
    """Nodes and edges over one kind of state. The methods return the graph, so calls can be chained.

    Attributes:
        schema: The fields of the state, with their types and reducers.
        input: The field that takes a bare input, or None.
        output: The field behind `run.output`, or None.
        nodes: The nodes by name.
        routers: The router of each node that has one.
        requirements: The pairs of nodes that were given to `require`.
    """

    def __init__(self, state: type[S], input: str | None = None, output: str | None = None) -> None:
        if not isinstance(state, type):
            raise GraphError(f"The state must be a class, not a {type(state).__name__}.")
        self.schema = schema_of(cast(type, state))
        for role, field in (("input", input), ("output", output)):
            if field is not None and field not in self.schema.fields:
                raise GraphError(f"{role}={field!r} is no field of the state.{did_you_mean(field, self.schema.fields)}")
        self.input = input
        self.output = output
        self.nodes: dict[str, Node] = {}
        self.routers: dict[str, Router] = {}
        self.requirements: list[tuple[str, str]] = []
        self._out: dict[str, tuple[Edge, ...]] = {}

    @property
    def edges(self) -> Iterator[Edge]:
        """All edges of the graph."""
        return (edge for edges in self._out.values() for edge in edges)

    def edges_from(self, source: str) -> tuple[Edge, ...]:
        """List the edges that leave a node.

        Args:
            source: The node's name, or `START`.
        """
        return self._out.get(source, ())

    def add_node(self, name: str, fn: Runnable[S], **options: Unpack[NodeOptions]) -> Self:
        """Add a node.

        Args:
            name: Its name, by which edges refer to it.
            fn: A plain or async function of the state, a `Node`, or another graph. A function may also take a
                `Context`. It returns a dict of changes, an object of the state's class, a `Command`, an `Ask`, a
                `WaitFor`, a `Sleep`, or None.
            **options: `retry`, `timeout`, `on_error`, `cache`, `each`, `concurrency`, `repeatable`, `on_doubt`, `undo`,
                `pure` and `goto`. See `NodeOptions`.

        Raises:
            GraphError: If the name is taken, `fn` cannot be a node, or an option is wrong.
        """
        if not isinstance(name, str) or not name or name in (START, END, UNDO):
            raise GraphError(f"A node's name is text other than START and END, not {name!r}: add_node('name', fn).")
        if name in self.nodes:
            raise GraphError(f"There is already a node {name!r}. To swap its function, use replace_node.")
        node = self._as_node(name, fn, options)
        self._add(*self._own_edges(name, node))
        self.nodes[name] = node
        if node.routes and name not in self.routers:
            plain = [edge for edge in self.edges_from(name) if edge.kind == "plain"]
            self._out[name] = tuple(edge for edge in self.edges_from(name) if edge.kind != "plain")
            self.routers[name] = node.route
            self._add(*(Edge(name, target, "route", label, target) for label, target in node.routes.items() if target))
            for edge in plain:
                self.add_edge(name, edge.target)
        return self

    @staticmethod
    def _as_node(name: str, fn: object, options: NodeOptions) -> Node:
        if isinstance(fn, GraphBuilder):
            fn = GraphNode(fn)
        if isinstance(fn, Node):
            return fn.configured(name, options)
        if not callable(fn) or isinstance(fn, type):
            raise GraphError(f"Node {name!r} must be a function, a node object or a graph, not {fn!r}.{way_over(fn)}")
        node = FunctionNode(name, fn)
        return node.configured(name, options) if options else node

    def _own_edges(self, name: str, node: Node) -> list[Edge]:
        self._check_ends(name, *node.goto, node.on_error or END)
        edges = [Edge(name, target, "goto", target, target) for target in node.goto]
        return [*edges, Edge(name, node.on_error, "error")] if node.on_error else edges

    def _add(self, *edges: Edge) -> None:
        for edge in edges:
            if edge not in (known := self._out.get(edge.source, ())):
                self._out[edge.source] = (*known, edge)

    def _check_ends(self, source: object, *targets: object) -> None:
        for end in (source, *targets):
            if not isinstance(end, str):
                raise GraphError(f"An edge joins two nodes by name, but got {end!r}. Add one edge at a time.")
        if source == END or START in targets:
            raise GraphError("No edge can leave END or enter START.")

    @suggests_keywords
    def add_edge(self, source: str, target: str) -> Self:
        """Run one node after another. Several plain edges from one node run in parallel.

        Args:
            source: The name of the first node, or `START`.
            target: The name of the next node, or `END`.

        Raises:
            GraphError: If `source` has a router, or the edge would leave `END` or enter `START`.
        """
        self._check_ends(source, target)
        if source not in self.routers:
            self._add(Edge(source, target))
            return self
        bound = {edge.label for edge in self.edges_from(source) if edge.kind == "route"}
        routes = self.nodes[source].routes if source in self.nodes else {}
        unbound = [label for label, fixed in routes.items() if fixed is None and label not in bound]
        if not unbound:
            raise GraphError(
                f"Node {shown(source)} has a router, so it cannot have plain edges. Use redirect to move a route."
            )
        self._add(Edge(source, target, "route", unbound[0], target))
        return self

    @suggests_keywords
    def add_conditional_edges(
        self, source: str, router: Router, targets: Mapping[Any, str] | Iterable[str] | None = None
    ) -> Self:
        """Let a function choose what runs after a node.

        Args:
            source: The node's name, or `START`.
            router: A plain function of the state. It returns a label, a `Send`, or a list of those.
            targets: A dict from labels to nodes, or a list of nodes whose names are the labels. By default they are
                taken from the router's `Literal` return type.

        Raises:
            GraphError: If no targets are known, or `source` already has plain edges or a router.
        """
        check_takes_only(router, f"The router of {shown(source)}", "state")
        if targets is None:
            signature = signature_of(router)
            targets = literal_values(resolved(signature.return_annotation, router)) if signature else []
        if not targets or isinstance(targets, str):
            raise GraphError(f"List the targets of the router of {shown(source)}, or annotate it -> Literal[...].")
        routes = dict(targets) if isinstance(targets, Mapping) else {target: target for target in targets}
        self._check_ends(source, *routes.values())
        own = source in self.nodes and self.nodes[source].routes
        if any(edge.kind == "plain" for edge in self.edges_from(source)) or (source in self.routers and not own):
            raise GraphError(f"Node {shown(source)} already has plain edges or a router. It can have only one of them.")
        self.routers[source] = router
        self._out[source] = tuple(edge for edge in self.edges_from(source) if edge.kind != "route")
        self._add(*(Edge(source, target, "route", label, target) for label, target in routes.items()))
        return self

    @suggests_keywords
    def require(self, node: str, *, before: str) -> Self:
        """Demand that every path to `before`, from START or from its own last visit, passes `node`.

        It is proved when the graph is checked, so it also holds after any later rewiring.

        Args:
            node: The node that must not be bypassed, such as a gate.
            before: The node that it protects.

        Raises:
            GraphError: If both are the same node.
        """
        if node == before:
            raise GraphError(f"Node {shown(node)} cannot be required before itself.")
        if (node, before) not in self.requirements:
            self.requirements.append((node, before))
        return self

    def copy(self) -> Self:
        """A graph that can be changed without changing this one. Child graphs are shared."""
        twin = object.__new__(type(self))
        for name, value in vars(self).items():
            setattr(twin, name, value.copy() if isinstance(value, dict | list) else value)
        return twin

    def to_networkx(self) -> "networkx.MultiDiGraph[str]":
        """The table as a networkx graph. Nodes have a `kind`; edges have a `kind` and a `label`."""
        import networkx

        graph: networkx.MultiDiGraph[str] = networkx.MultiDiGraph()
        graph.add_node(START, kind="start")
        graph.add_nodes_from((name, {"kind": node.kind}) for name, node in self.nodes.items())
        graph.add_node(END, kind="end")
        for edge in self.edges:
            graph.add_edge(edge.source, edge.target, kind=edge.kind, label=edge.label)
        return graph
