"""A stored state, as another version of its graph sees it."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum

from stepgraph.data.comparing import same
from stepgraph.data.copying import thaw
from stepgraph.data.kinds import ATOMS
from stepgraph.data.structures import attributes, is_structure
from stepgraph.errors import StateError, did_you_mean
from stepgraph.hints import field_types
from stepgraph.journal.codec import Unfit
from stepgraph.journal.version import Description, GraphVersion, Migration
from stepgraph.redaction import describe_error
from stepgraph.state.changes import Change, Changes
from stepgraph.state.fields import MISSING, Field
from stepgraph.state.schema import Schema, Values


def composed(renames: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """One renaming with the effect of these, in order."""
    total: dict[str, str] = {}
    for step in renames:
        total = dict(step) | {old: step.get(new, new) for old, new in total.items()}
    return total


def converted(values: Values, migrations: Sequence[Migration]) -> Values:
    """The values after these migrations. Raises StateError if one fails, or would lose a value."""
    for migration in migrations:
        renamed: Values = {}
        for old, value in values.items():
            name = migration.fields.get(old, old)
            if name in renamed:
                raise StateError(f"The migration {migration.name!r} gives two of its fields the name {name!r}.")
            renamed[name] = value
        values = _call_state_function(migration, renamed)
    return values


def _call_state_function(migration: Migration, values: Values) -> Values:
    if migration.state is None:
        return values
    try:
        result = migration.state(thaw(values))
    except Exception as error:
        raise StateError(f"The migration {migration.name!r} raised {describe_error(error)}.") from error
    if not isinstance(result, Mapping):
        raise StateError(f"The migration {migration.name!r} returned a {type(result).__name__}, not the state.")
    return dict(result)


def is_rewritten(values: Values, name: str, migrations: Sequence[Migration]) -> bool:
    """Whether the migrations would do more to this field than rename it."""
    new_name = composed([migration.fields for migration in migrations]).get(name, name)
    try:
        after = converted(values, migrations)
    except StateError:
        return True
    return not same(after.get(new_name, MISSING), values[name])


class ValueChecker:
    """Fits stored values to `version`, and adds what is in the way to `problems`. `old` describes their version."""

    def __init__(self, version: GraphVersion, old: Description, problems: list[str]) -> None:
        self._problems = problems
        self._changed_classes = {
            kind: {name: Field(name, hint, None) for name, hint in field_types(kind).items()}
            for name, kind in version.codec.classes.items()
            if old["classes"].get(name) != version.signatures[name] and not issubclass(kind, Enum)
        }

    def fitted(self, stored: Values, schema: Schema, migrations: Sequence[Migration]) -> Values:
        """The state after the migrations, with the defaults of new fields."""
        try:
            values = converted(stored, migrations)
        except StateError as error:
            self._problems.append(str(error))
            return stored
        fitted = schema.defaults()
        for name, value in values.items():
            try:
                fitted[name] = self._checked(name, value, schema)
            except StateError as error:
                self._problems.append(str(error))
        for name in schema.lacking(values | fitted):
            self._problems.append(f"It lacks the new field {name!r}, which has no default.")
        return fitted

    def _checked(self, name: str, value: object, schema: Schema) -> object:
        if name not in schema.fields:
            raise StateError(f"It holds the field {name!r}, which is gone.{did_you_mean(name, schema.fields)}")
        misfit = next(self.misfits(value, f"The field {name!r}"), None)
        if misfit:
            raise StateError(misfit)
        try:
            return schema.fields[name].check(value)
        except StateError as error:
            raise StateError(f"The field {name!r} has changed its type. {error}") from error

    def changes(self, stored: Values, fitted: Values) -> Changes:
        """The changes that lead from the one to the other."""
        changes: Changes = {name: [Change("delete", (), None)] for name in stored if name not in fitted}
        for name, value in fitted.items():
            # An object whose class has gained a field got that field's default as it was read. A default may be
            # random, so the object is stored again.
            if not same(stored.get(name, MISSING), value) or self._holds_changed_class(value):
                changes[name] = [Change("set", (), value)]
        return changes

    def _holds_changed_class(self, value: object) -> bool:
        return bool(self._changed_classes) and any(type(part) in self._changed_classes for part in _parts(value))

    def misfits(self, value: object, what: str) -> Iterator[str]:
        """pydantic takes an instance on trust, so the objects whose class has changed are checked here."""
        for part in _parts(value):
            if isinstance(part, Unfit):
                yield f"{what} holds a value that no longer fits: {part.problem}."
            for name, field in self._changed_classes.get(type(part), {}).items():
                try:
                    field.check(getattr(part, name))
                except StateError as error:
                    yield f"{what} holds a {type(part).__name__} whose field {name!r} has changed its type. {error}"


def _parts(value: object) -> Iterator[object]:
    """The value, and the containers and objects inside it at any depth."""
    kind = type(value)
    if kind in ATOMS:
        return
    yield value
    if is_structure(kind):
        value = attributes(value)
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset | deque):
        for part in value:
            yield from _parts(part)
