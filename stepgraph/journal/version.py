"""A graph as threads know it: its compiled form, the classes that it stores, and a digest that tells versions apart."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import Any, TypedDict

import orjson

from stepgraph.data.kinds import BUILT_IN
from stepgraph.errors import GraphError, did_you_mean, way_over
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.checks import checked
from stepgraph.graphs.compiled import CompiledGraph
from stepgraph.graphs.topology import Topology
from stepgraph.hints import declared_classes, field_types, type_text
from stepgraph.journal.codec import Codec
from stepgraph.keywords import suggests_keywords


@suggests_keywords
@dataclass(frozen=True)
class Migration:
    """Carries stored threads over a change of the graph. Each thread goes through it once.

    Attributes:
        name: What a thread remembers it by. It must stay the same from one deploy to the next.
        nodes: Old names of nodes, and their new names.
        fields: Old names of fields, and their new names.
        state: A function from the old values, as a dict with the fields already renamed, to the new ones. An object
            that no longer fits its class arrives as a dict.
        restart_at: Moves an unfinished thread that is beyond this node back to it, and lets its open pauses lapse.
            A thread that has not come that far stays where it is.
        inside: The child graph that all this applies to, by today's names, outermost first.

    Raises:
        GraphError: If an argument has the wrong form.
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
        for option, names in (("nodes", self.nodes), ("fields", self.fields)):
            if not _maps_names(names):
                raise GraphError(
                    f"In the migration {self.name!r}, {option} must be a dict of old names to new ones; "
                    f"got {names!r:.60}."
                )
        if self.state is not None and not callable(self.state):
            raise GraphError(f"In the migration {self.name!r}, state is a function from the old values to the new.")


def _maps_names(names: object) -> bool:
    return isinstance(names, Mapping) and all(isinstance(name, str) for name in (*names, *names.values()))


class Description(TypedDict):
    """What a store keeps of a version, so that its threads can be drawn and migrated without its code."""

    topology: dict[str, object]
    classes: dict[str, object]
    migrations: list[str]


def digest_of(description: bytes) -> str:
    return hashlib.sha256(description).hexdigest()[:16]


class GraphVersion:
    """Checks and compiles a graph. Raises GraphError with every problem that it has."""

    def __init__(self, graph: GraphBuilder, migrations: Sequence[Migration] = ()) -> None:
        if not isinstance(graph, GraphBuilder):
            raise GraphError(f"A Runtime runs a StateGraph, not a {type(graph).__name__}.{way_over(graph)}")
        self.migrations = _listed(migrations)
        self.migration_names = tuple(migration.name for migration in self.migrations)
        compiled: dict[int, CompiledGraph] = {}
        self.graph = CompiledGraph(checked(graph), compiled)
        for migration in self.migrations:
            _check_inside(migration, self.graph)
        classes = _stored_classes(list(compiled.values()))
        self.codec = Codec(classes)
        self.topology = Topology.of(self.graph.builder)
        stored_names = {kind: name for name, kind in self.codec.classes.items()}
        self.signatures = {stored_names.get(kind, kind.__name__): _signature(kind) for kind in classes}
        self.description = orjson.dumps(
            Description(topology=self.topology.json, classes=self.signatures, migrations=list(self.migration_names))
        )
        self.digest = digest_of(self.description)


def _listed(migrations: Sequence[Migration]) -> list[Migration]:
    listed: list[Migration] = [migrations] if isinstance(migrations, Migration) else list(migrations)
    if not all(isinstance(migration, Migration) for migration in listed):
        raise GraphError("migrations is a list of Migration objects.")
    if len({migration.name for migration in listed}) < len(listed):
        raise GraphError("Two migrations have the same name.")
    return listed


def _check_inside(migration: Migration, graph: CompiledGraph) -> None:
    """A misspelt path would match no child, and the migration would count as done."""
    for name in migration.inside:
        children = graph.children()
        if name not in children:
            raise GraphError(
                f"The migration {migration.name!r} is inside {name!r}, which is no child graph."
                f"{did_you_mean(name, children)}"
            )
        graph = children[name]


def _stored_classes(graphs: Sequence[CompiledGraph]) -> list[type]:
    """The user's classes that these graphs declare."""
    try:
        classes = declared_classes(hint for graph in graphs for hint in graph.types())
    except NameError as error:
        raise GraphError(f"An annotation cannot be resolved: {error}.") from error
    return [kind for kind in classes if not kind.__module__.startswith("stepgraph.") and kind not in BUILT_IN.values()]


def _signature(kind: type) -> object:
    if issubclass(kind, Enum):
        return [repr(member.value) for member in kind]
    return {name: type_text(hint) for name, hint in field_types(kind).items()}
