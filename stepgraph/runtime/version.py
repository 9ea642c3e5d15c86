"""A graph as threads know it: its plan, the classes that it stores, and a digest that tells versions apart."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import Any

import orjson

from stepgraph.errors import GraphError, did_you_mean
from stepgraph.frozen import BUILT_IN
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.checks import checked
from stepgraph.graphs.topology import Topology
from stepgraph.hints import declared_classes, field_types, type_text
from stepgraph.journal.codec import Codec
from stepgraph.runtime.plan import Plan

GRAPHS = "graphs"
"""The space in which a store keeps each version's description, under its digest."""


@dataclass(frozen=True)
class Migration:
    """Carries stored threads over a change of the graph. Each thread goes through it once, known by `name`.

    `nodes` and `fields` map old names to new ones. `state` then gets the values as a dict and returns the new dict; an
    object that no longer fits its class arrives as a dict. `restart_at` sends an unfinished thread to that node, and
    its open pauses lapse. `inside` names the child graph that all this applies to, outermost first.
    """

    name: str
    _: KW_ONLY
    nodes: Mapping[str, str] = field(default_factory=dict)
    fields: Mapping[str, str] = field(default_factory=dict)
    state: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None
    restart_at: str | None = None
    inside: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "inside", (self.inside,) if isinstance(self.inside, str) else tuple(self.inside))
        if not isinstance(self.name, str) or not self.name:
            raise GraphError(f"A Migration's first argument is its name, not {self.name!r:.60}.")
        for what, names in (("nodes", self.nodes), ("fields", self.fields)):
            if not (isinstance(names, Mapping) and all(isinstance(name, str) for name in (*names, *names.values()))):
                raise GraphError(f"In the migration {self.name!r}, {what} is a dict of old names to new ones.")
        if self.state is not None and not callable(self.state):
            raise GraphError(f"In the migration {self.name!r}, state is a function from the old values to the new.")


def digest_of(description: bytes) -> str:
    return hashlib.sha256(description).hexdigest()[:16]


def _signature(kind: type) -> Any:
    if issubclass(kind, Enum):
        return [repr(member.value) for member in kind]
    return {name: type_text(hint) for name, hint in field_types(kind).items()}


def _check_inside(migration: Migration, plan: Plan) -> None:
    """A misspelt path would match no child, and the migration would count as done."""
    for name in migration.inside:
        children = {key or node: it for node in plan.table.nodes for key, it in plan.stations[node].graphs.items()}
        if name not in children:
            raise GraphError(
                f"The migration {migration.name!r} is inside {name!r}, which is no child graph."
                f"{did_you_mean(name, children)}"
            )
        plan = children[name]


class Version:
    def __init__(self, graph: GraphBuilder, migrations: Sequence[Migration]) -> None:
        if not isinstance(graph, GraphBuilder):
            raise GraphError(f"A Runtime runs a StateGraph, not a {type(graph).__name__}.")
        self.migrations = [migrations] if isinstance(migrations, Migration) else list(migrations)
        if not all(isinstance(migration, Migration) for migration in self.migrations):
            raise GraphError("migrations is a list of Migration objects.")
        self.migration_names = [migration.name for migration in self.migrations]
        if len(set(self.migration_names)) < len(self.migrations):
            raise GraphError("Two migrations have the same name.")
        plans: dict[int, Plan] = {}
        self.plan = Plan(checked(graph), plans)
        for migration in self.migrations:
            _check_inside(migration, self.plan)
        try:
            classes = declared_classes(hint for plan in plans.values() for hint in plan.types())
        except NameError as error:
            raise GraphError(f"An annotation cannot be resolved: {error}.") from error
        classes = [
            kind for kind in classes if not kind.__module__.startswith("stepgraph.") or kind in BUILT_IN.values()
        ]
        self.codec = Codec(classes)
        self.topology = Topology.of(self.plan.table)
        names = {kind: name for name, kind in self.codec.classes.items()}
        own = [kind for kind in classes if kind not in BUILT_IN.values()]
        self.signatures = {names.get(kind, kind.__name__): _signature(kind) for kind in own}
        self.description = orjson.dumps(
            {"topology": self.topology.json, "classes": self.signatures, "migrations": self.migration_names}
        )
        self.digest = digest_of(self.description)
