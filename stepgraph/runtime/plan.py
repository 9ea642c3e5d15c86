"""A checked graph, laid out for running: each node with its action and its ways out. A plan never changes."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from stepgraph.errors import GraphError, did_you_mean
from stepgraph.frozen import freeze
from stepgraph.graphs.builder import GraphBuilder, label_text, shown
from stepgraph.graphs.checks import Checked
from stepgraph.graphs.control import END, START, Send
from stepgraph.graphs.identity import identity
from stepgraph.graphs.node import Action, Node

Entry = str | Send
"""A node that is due, with its payload if it was sent one."""


@dataclass(frozen=True, slots=True)
class Move:
    """What is due: `next` runs now, and `wait` when the branches that can still reach it have ended.

    These lists end up in records and are shared between steps, so nothing changes them.
    """

    next: list[Entry]
    wait: list[Entry]
    routes: dict[str, list[str]]
    """The labels that led here."""
    lone: "Station | None" = None
    """Set if all that is due is one node, with no payload."""

    def keys(self) -> dict[str, Any]:
        """How a record says it."""
        return {"next": self.next} | {key: value for key in ("wait", "routes") if (value := getattr(self, key))}


NOWHERE = Move([], [], {})


class Station:
    """One node, or START, with the edges that leave it."""

    def __init__(self, name: str, table: GraphBuilder, graphs: dict[str, "Plan"]) -> None:
        self.name = name
        self.alone = [name]
        self.node: Node = table.nodes.get(name) or Node()
        self.action: Action = self.node.action()
        self.chooses = callable(self.node.repeatable) or self.node.overrides("choose")
        self.is_special = self.chooses or self.node.cache is not None
        self.each = self.node.each
        self.graphs = graphs
        self.router = table.routers.get(name)
        self._edges = edges = table.edges_from(name)
        self.plain = [edge.target for edge in edges if edge.kind == "plain"]
        defaults = [label for label, fixed in self.node.routes.items() if fixed is None]
        usual = [edge.target for edge in edges if edge.kind == "route" and edge.label in defaults]
        self.onward = [target for target in (*self.plain, *usual) if self.node.forwards and target != END]
        """Where it hands on a `Send`'s payload or a failure, if it was inserted on their way."""
        self.identity = identity(self.node) if self.node.cache else ""
        self.on_error = next((edge.target for edge in edges if edge.kind == "error"), None)
        self.needs_goto = not (self.plain or self.router)
        self.moves: dict[Hashable, Move] = {}
        """Where each of the router's answers has led when this node ran alone."""

    def follow(self, kind: str, answer: Any) -> Iterator[tuple[str, Entry]]:
        """The label and the destination of each edge that a router's answer, or a `goto`, picks."""
        edges = {edge.label: edge for edge in self._edges if edge.kind == kind}
        sendable = edges | {edge.declared: edge for edge in reversed(edges.values())}
        several = isinstance(answer, list | set | frozenset) or (isinstance(answer, tuple) and not _has(edges, answer))
        for choice in answer if several else (answer,):
            label, known = (choice.node, sendable) if type(choice) is Send else (choice, edges)
            if not _has(known, label):
                raise GraphError(self._unknown(kind, label, known))
            edge = known[label]
            sent = type(choice) is Send and edge.target != END
            yield label_text(edge.label), Send(edge.target, freeze(choice.payload)) if sent else edge.target

    def _unknown(self, kind: str, label: Any, known: dict[Any, Any]) -> str:
        hint = did_you_mean(label, map(label_text, known))
        if kind == "route":
            return f"The router of {shown(self.name)} returned {label!r:.80}, which is none of its labels.{hint}"
        return (
            f"Node {self.name!r} returned goto={label!r:.80}, which it does not declare.{hint} "
            "Targets are declared by -> Command[Literal[...]] or add_node(goto=[...])."
        )


def _has(edges: dict[Any, Any], label: Any) -> bool:
    try:
        return label in edges
    except TypeError:
        return False


class Plan:
    """`plans` collects the plans made so far, so that a child graph that is used many times is laid out once."""

    def __init__(self, checked: Checked, plans: dict[int, "Plan"]) -> None:
        plans[id(checked)] = self
        self.table = table = checked.table
        self.paths = checked.paths
        self.schema = table.schema
        self.view = table.schema.view
        self.stations = {
            name: Station(
                name,
                table,
                {key: plans.get(id(g)) or Plan(g, plans) for key, g in checked.children.get(name, {}).items()},
            )
            for name in (START, *table.nodes)
        }
        self.has_limits = any(node.concurrency for node in table.nodes.values())
        self._ready = lru_cache(maxsize=4096)(self.paths.ready)

    def types(self) -> Iterator[Any]:
        """The annotations whose classes a run of this graph may store."""
        yield from (field.hint for field in self.schema.fields.values())
        for node in self.table.nodes.values():
            yield from node.types()

    def arrange(self, due: list[Entry], routes: dict[str, list[str]]) -> Move:
        """Put what is due in running order, and hold back the nodes that a live branch can still reach."""
        entries: list[Entry] = [*sorted({entry for entry in due if type(entry) is str} - {END})]
        names = frozenset([*entries, *(entry.node for entry in due if type(entry) is Send)])
        entries += (entry for entry in due if type(entry) is Send)
        if len(names) < 2:
            lone = self.stations[entries[0]] if len(entries) == 1 and isinstance(entries[0], str) else None
            return Move(entries, [], routes, lone)
        ready = self._ready(names)
        move = Move([], [], routes)
        for entry in entries:
            (move.next if (entry if isinstance(entry, str) else entry.node) in ready else move.wait).append(entry)
        return move
