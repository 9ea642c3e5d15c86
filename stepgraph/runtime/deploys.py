"""Carrying a stored thread over to another version of its graph, or saying exactly why that is not safe.

The outcome is a `migrate` record for each graph of the thread, which the journal applies like any other record.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from itertools import islice
from typing import Any

from stepgraph.archive.history import node_names
from stepgraph.errors import GraphChangedError, StateError, did_you_mean
from stepgraph.frozen import ATOMS, attributes, same, thaw
from stepgraph.graphs.builder import shown
from stepgraph.graphs.control import END, Send
from stepgraph.graphs.topology import GraphDiff, Topology
from stepgraph.hints import field_types
from stepgraph.journal.codec import LiveCodec, Record, Unfit
from stepgraph.redaction import describe_error
from stepgraph.runtime.journal import Journal, Position, values_of
from stepgraph.runtime.plan import Plan
from stepgraph.runtime.version import Migration, Version
from stepgraph.state.fields import MISSING, Field
from stepgraph.state.schema import Changes, Values
from stepgraph.state.updates import Entries, Overwrite, Writes


def _composed(renames: Sequence[Any]) -> dict[str, str]:
    total: dict[str, str] = {}
    for step in renames:
        total = dict(step) | {old: step.get(new, new) for old, new in total.items()}
    return total


def _migrated_values(values: Values, migrations: Sequence[Migration]) -> Values:
    """Raises StateError if a migration fails, or would lose a value."""
    for migration in migrations:
        renamed: Values = {}
        for old, value in values.items():
            if (name := migration.fields.get(old, old)) in renamed:
                raise StateError(f"The migration {migration.name!r} gives two of its fields the name {name!r}.")
            renamed[name] = value
        try:
            values = migration.state(thaw(renamed)) if migration.state else renamed  # type: ignore[assignment]
        except Exception as error:
            raise StateError(f"The migration {migration.name!r} raised {describe_error(error)}.") from error
        if not isinstance(values, Mapping):
            raise StateError(f"The migration {migration.name!r} returned a {type(values).__name__}, not the state.")
    return dict(values)


def _rewritten(values: Values, names: Iterable[str], migrations: Sequence[Migration]) -> list[str]:
    """Those of the named fields whose values the migrations would do more to than rename."""
    fields = _composed([migration.fields for migration in migrations])
    try:
        after = _migrated_values(values, migrations)
    except StateError:
        return list(names)
    return [name for name in names if not same(after.get(fields.get(name, name), MISSING), values[name])]


class Deploy:
    """One thread's move to `version`. `old` is the stored description of the version that it last ran on."""

    def __init__(self, version: Version, codec: LiveCodec, journal: Journal, old: Any, thread: str) -> None:
        self._version, self._codec, self._journal, self._old, self._thread = version, codec, journal, old, thread
        self._due = [each for each in version.migrations if each.name not in journal.migrations]
        self._problems: list[str] = []
        self._changed_classes = {
            kind: {name: Field(name, hint, None) for name, hint in field_types(kind).items()}
            for name, kind in version.codec.classes.items()
            if old["classes"].get(name) != version.signatures[name] and not issubclass(kind, Enum)
        }

    def values(self) -> Values:
        """The thread's state alone, as this version sees it."""
        _, values = self._moved_values(self._journal.root, self._version.plan, self._due_inside(()))
        self._raise_problems()
        return values

    def records(self) -> list[Record]:
        """Move the journal, and return the records that say so. Raises GraphChangedError."""
        # Older code may find the right types in a migrated state, and take them for what they no longer mean.
        for name in (name for name in self._journal.migrations if name not in self._version.migration_names):
            self._problems.append(
                f"It was written after the migration {name!r}, which this Runtime lacks. "
                f"If this is the newer code, keep Migration({name!r}) in its list."
            )
        self._raise_problems()
        records = list(self._move(self._journal.root, self._version.plan, "", ()))
        self._raise_problems()
        return records

    def _raise_problems(self) -> None:
        if not self._problems:
            return
        changes = list(GraphDiff(Topology.from_json(self._old["topology"]), self._version.topology).lines())
        listed = "".join(f"\n  {line}" for line in changes[:20]) + ("\n  ..." if len(changes) > 20 else "")
        error = GraphChangedError(
            f"Thread {self._thread!r} cannot go on with this graph. {' '.join(self._problems)} "
            f"Declare a Migration, or use the graph that it ran on.{' What changed:' if changes else ''}{listed}"
        )
        error.thread = self._thread
        raise error

    def _due_inside(self, where: tuple[str, ...]) -> list[Migration]:
        return [migration for migration in self._due if migration.inside == where]

    def _move(self, position: Position, plan: Plan, scope: str, where: tuple[str, ...]) -> Iterator[Record]:
        known = len(self._problems)
        record = self._record(position, plan, migrations := self._due_inside(where))
        if len(self._problems) == known and any(each.state for each in migrations) and not record.get("restart"):
            self._problems += islice(self._out_of_reach(position, migrations, where), 1)
        record |= {"in": scope} if scope else {"graph": self._version.digest, "migrations": self._migrated()}
        unfinished = record["next"] or record["wait"]
        if len(self._problems) == known and (unfinished or record["changes"] or self._due):
            self._journal.apply(self._codec.records(self._codec.join([self._codec.pack(record)]))[0])
            yield record
            self._problems += self._open_step_problems(position, plan, record) if unfinished else ()
        if where:
            self._problems[known:] = [f"In {'/'.join(where)}: {problem}" for problem in self._problems[known:]]
        for entered in position.open if len(self._problems) == known else ():
            if entered["type"] == "enter":
                child = plan.stations[entered["node"]].graphs[entered["graph"]]
                inner = (*where, entered["graph"] or entered["node"])
                yield from self._move(self._journal.positions[entered["scope"]], child, entered["scope"], inner)

    def _out_of_reach(self, position: Position, migrations: list[Migration], where: tuple[str, ...]) -> Iterator[str]:
        """A `state` function sees only the state. An old value that waits elsewhere would join it unconverted."""
        stored = values_of(position.chains, self._codec)
        for field, part in self._unmerged(position):
            if _rewritten(stored | {field: part}, [field], migrations):
                yield f"A finished task has a value for {field!r} that is not merged yet, and so cannot be migrated."
        nodes = _composed([migration.nodes for migration in migrations])
        for entered in (each for each in position.open if each["type"] == "enter"):
            name: str = entered["node"]
            inner = (*where, entered["graph"] or nodes.get(name, name))
            shared = self._journal.positions[entered["scope"]].chains.keys() & stored.keys()
            if entered["share"] and not any(each.state for each in self._due_inside(inner)):
                for field in _rewritten(stored, sorted(shared), migrations):
                    yield f"It is in a child graph with its own copy of {field!r}, which needs inside={list(inner)!r}."

    def _unmerged(self, position: Position) -> Iterator[tuple[str, Any]]:
        """The results of the open step, and what a child has yet to hand back to its parent's reducers."""
        value = self._codec.value
        waiting = [pair for each in position.open if "update" in each for pair in value(each["update"]).items()]
        for step in position.steps if position.entered and position.entered["share"] else ():
            waiting += [(name, value(part)) for name, (op, part) in step["changes"].items() if op == "append"]
            waiting += [(name, Writes(parts or ())) for name, parts in value(step.get("wrote", {})).items()]
        for name, update in waiting:
            for part in update.values if type(update) is Writes else [update]:
                yield name, part.value if type(part) in (Overwrite, Entries) else part

    def _migrated(self) -> list[str]:
        return [*self._journal.migrations, *(migration.name for migration in self._due)]

    def _record(self, position: Position, plan: Plan, migrations: list[Migration]) -> Record:
        nodes = _composed([migration.nodes for migration in migrations])
        record: Record = {"type": "migrate", "id": self._journal.checkpoint + 1, "at": time.time(), "nodes": nodes}
        record["fields"] = _composed([migration.fields for migration in migrations])
        record["changes"], _ = self._moved_values(position, plan, migrations)
        for key in ("next", "wait"):
            record[key] = [
                Send(nodes.get(entry.node, entry.node), entry.payload)
                if type(entry) is Send
                else nodes.get(entry, entry)
                for entry in self._codec.value(position.last.get(key, []))
            ]
        errors = self._codec.value(position.last.get("errors", {}))
        record["errors"] = {nodes.get(name, name): failure for name, failure in errors.items()}
        for at, migration in enumerate(migrations):
            if migration.restart_at and record["next"]:
                later = _composed([each.nodes for each in migrations[at + 1 :]])
                record |= {"next": [later.get(migration.restart_at, migration.restart_at)], "wait": [], "restart": True}
        if record.get("restart") and any(each["type"] in ("start", "enter") for each in position.open):
            self._problems.append("It cannot be restarted, since its open step may already have had an effect.")
        for name in node_names([*record["next"], *record["wait"]]):
            if name not in plan.stations:
                self._problems.append(
                    f"It waits at the node {name!r}, which is gone.{did_you_mean(name, plan.table.nodes)}"
                )
        self._problems += self._misfits([record["next"], record["wait"]], "A Send's payload")
        return record

    def _moved_values(self, position: Position, plan: Plan, migrations: list[Migration]) -> tuple[Changes, Values]:
        stored = values_of(position.chains, self._codec)
        try:
            values = _migrated_values(stored, migrations)
        except StateError as error:
            self._problems.append(str(error))
            return {}, stored
        schema = plan.schema
        fitted = schema.defaults()
        for name, value in values.items():
            if name not in schema.fields:
                self._problems.append(f"It holds the field {name!r}, which is gone.{did_you_mean(name, schema.fields)}")
            elif misfits := list(self._misfits(value, f"The field {name!r}")):
                self._problems.append(misfits[0])
            else:
                try:
                    fitted[name] = schema.fields[name].check(value)
                except StateError as error:
                    self._problems.append(f"The field {name!r} has changed its type. {error}")
        self._problems += (
            f"It lacks the new field {n!r}, which has no default." for n in schema.lacking(values | fitted)
        )
        changes: Changes = {name: ("drop", None) for name in stored if name not in fitted}
        return changes | {n: ("set", v) for n, v in fitted.items() if not same(stored.get(n, MISSING), v)}, fitted

    def _misfits(self, value: Any, what: str) -> Iterator[str]:
        """pydantic takes an instance on trust, so those whose class has changed are checked here."""
        kind = type(value)
        if kind in ATOMS:
            return
        if kind is Unfit:
            yield f"{what} holds a value that no longer fits: {value.problem}."
            return
        is_record = hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__pydantic_fields__")
        parts = attributes(value) if is_record else value
        for name, field in self._changed_classes.get(kind, {}).items():
            try:
                field.check(parts[name])
            except StateError as error:
                yield f"{what} holds a {kind.__name__} whose field {name!r} has changed its type. {error}"
        if isinstance(parts, dict | list | tuple | set | frozenset):
            for part in [*parts, *parts.values()] if isinstance(parts, dict) else parts:
                yield from self._misfits(part, what)

    def _open_step_problems(self, position: Position, plan: Plan, record: Record) -> Iterator[str]:
        due = node_names([*record["next"], *record["wait"]])
        for gate, target in plan.table.requirements:
            since = position.path[::-1]
            since = since[: since.index(target)] if target in since and target != END else since
            if gate not in since and plan.paths.around(gate, due, target):
                yield f"It waits beyond {gate!r}, which is now required before {shown(target)}, and has not passed it."
        items = next((self._codec.value(each["items"]) for each in position.open if each["type"] == "tasks"), None)
        if items or any("task" in each or "tasks" in each for each in position.open):
            for at, entry in enumerate(record["next"]):
                if type(entry) is str and bool(plan.stations[entry].each) != bool(items and items[at] is not None):
                    yield f"The node {entry!r} is under way, and has gained or lost its `each`."
        yield from self._misfits(items, "An item of the open step")
        answered = {each["id"] for each in position.open if each["type"] == "answer"}
        for each in position.open:
            if each["type"] == "enter" and each["graph"] not in plan.stations[each["node"]].graphs:
                yield f"It is inside the graph {each['graph'] or each['node']!r}, which is gone."
            elif each["type"] == "pause" and "into" in each and each["id"] not in answered:
                if each["into"] is None and not plan.stations[each["node"]].node.overrides("on_answer"):
                    yield f"The node {each['node']!r} has asked a question, and can no longer take the answer."
                elif each["into"] is not None and each["into"] not in plan.schema.fields:
                    yield f"An open question is for the field {each['into']!r}, which is gone."
            elif "update" in each:
                yield from self._misfits(self._codec.value(each["update"]), "A result of the open step")
