"""The state as a whole: its fields, and the changes that a step's updates make to it.

The values of a state are a plain dict that user code never sees. Nothing here alters them: `Schema.changes` only
computes what is to change, and `apply_changes` gives the next values, both in a live run and from a store.
"""

import dataclasses
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NoReturn, TypeAlias

from stepgraph.data.comparing import same
from stepgraph.data.copying import thaw
from stepgraph.data.kinds import Value
from stepgraph.data.structures import attributes
from stepgraph.errors import GraphError, StateError, did_you_mean
from stepgraph.hints import Hint, assembler, field_defaults, field_types, is_typed_dict
from stepgraph.pydantic_internals import field_infos, is_model
from stepgraph.state.changes import Changes as Changes
from stepgraph.state.changes import Values as Values
from stepgraph.state.changes import apply_changes
from stepgraph.state.fields import MISSING, Field
from stepgraph.state.updates import Entries, Overwrite, Writes
from stepgraph.state.validators import Rules

Update: TypeAlias = Mapping[str, Value]
Updates: TypeAlias = Sequence[tuple[str, Update]]
"""The updates of one step in the order in which they are merged, each with the name of its node."""

CALLER = ""
"""Stands for the node's name where the caller wrote the update."""


def writer(node: str) -> str:
    """The subject of a sentence about an update."""
    return f"Node {node!r}" if node else "The caller"


def _two_writers(first: str, second: str) -> str:
    return f"Two tasks of node {first!r}" if first == second else f"Nodes {first!r} and {second!r}"


class Schema:
    """What a state class declares.

    Attributes:
        kind: The class.
        is_dict: Whether it is a TypedDict.
        fields: Its fields by name.
        per_turn: The names of the fields that start afresh with each turn.
        reduced: The names of the fields that have a reducer.
        assemble: Makes an object of the class that holds the given dict's values, running none of its code.
    """

    def __init__(self, kind: Hint) -> None:
        self.is_dict = is_typed_dict(kind)
        if not (self.is_dict or is_model(kind) or (isinstance(kind, type) and dataclasses.is_dataclass(kind))):
            raise GraphError(f"The state must be a TypedDict, a dataclass or a pydantic model, not {kind!r}.")
        try:
            defaults = field_defaults(kind)
            self.fields = {name: Field(name, hint, defaults.get(name)) for name, hint in field_types(kind).items()}
        except NameError as error:
            raise GraphError(
                f"An annotation of {kind.__name__} cannot be resolved: {error}. "
                "Define or import that name at the top level of the module."
            ) from error
        self.kind = kind
        self.per_turn = [name for name, field in self.fields.items() if field.per_turn]
        self.reduced = frozenset(name for name, field in self.fields.items() if field.reducer)
        self.assemble: Callable[[Values], Value] = dict if self.is_dict else assembler(kind)
        self._rules = Rules(kind, self.fields)
        self._aliases = _alias_paths(kind)

    def public(self, values: Values) -> Value:
        """A copy of the state in plain containers. Values that another version of the class wrote stay a dict."""
        copy = {name: thaw(value) for name, value in values.items()}
        return self.assemble(copy) if copy.keys() == self.fields.keys() else copy

    def defaults(self, names: Sequence[str] | None = None) -> Values:
        """The starting values of these fields, or of all fields, for those that have one."""
        fields = self.fields.values() if names is None else map(self.fields.__getitem__, names)
        return {field.name: field.detach(field.default()) for field in fields if field.default}

    def lacking(self, values: Values) -> list[str]:
        """The fields that a dataclass or model needs and `values` does not have."""
        return [] if self.is_dict else [name for name in self.fields if name not in values]

    def from_input(self, given: Value, *, first: bool) -> Update:
        """The update that an input stands for.

        Args:
            given: None, a dict whose keys are field names or their pydantic aliases, or an object of the state class.
            first: Whether the state is new. An object then sets every field, without the reducers.

        Raises:
            StateError: A dict gives one field under two names.
        """
        if given is None:
            return {}
        if isinstance(given, dict):
            return self._by_field_name(given) if self._aliases else given
        if first:
            return {name: Overwrite(value) for name, value in attributes(given).items()}
        return self._given_fields(given)

    def _given_fields(self, given: Value) -> Update:
        fields = attributes(given)
        if is_model(self.kind):
            return {name: value for name, value in fields.items() if name in given.model_fields_set}
        # A dataclass does not know which fields were given, but a default must not meet a reducer again.
        defaults = self.defaults([name for name in fields if self.fields[name].reducer])
        return {name: value for name, value in fields.items() if not same(value, defaults.get(name, MISSING))}

    def _by_field_name(self, given: Values) -> Update:
        update, used = {}, set()
        for name, path in self._aliases:
            value = _at_path(given, path)
            if value is MISSING:
                continue
            if name in update or name in given:
                raise StateError(f"The input gives the field {name!r} twice, once as {path[0]!r}.", field=name)
            update[name] = value
            used.add(path[0])
        return {key: value for key, value in given.items() if key not in used} | update

    def changes(self, values: Values, updates: Updates) -> Changes:
        """Validate and reduce one step's updates, and return what they change. `values` is left as it is.

        Raises:
            StateError: An update is wrong, or two conflict. It names the node and the field.
        """
        written = updates[0][1] if len(updates) == 1 else self._joined(updates)
        changes: Changes = {}
        for name in written:
            try:
                changes[name] = self.fields[name].changes(values.get(name, MISSING), written[name])
            except Exception as error:
                self._blame(values, updates, name, error)
        if self._rules.watched and not self._rules.watched.isdisjoint(changes):
            changes |= self._amendments(values, changes, updates[-1][0])
        return changes

    def _joined(self, updates: Updates) -> Update:
        """One update that makes all these writes, in order. Raises StateError if two of them conflict."""
        written: dict[str, list[Value]] = {}
        for _, update in updates:
            for name, value in update.items():
                written.setdefault(name, []).append(value)
        for name, writes in written.items():
            if len(writes) > 1 and name in self.fields:
                self._check_conflict(updates, name)
        return {name: Writes(writes) for name, writes in written.items()}

    def _check_conflict(self, updates: Updates, name: str) -> None:
        writes = [(node, type(update[name])) for node, update in updates if name in update]
        if self.fields[name].reducer:
            nodes = [node for node, kind in writes if kind is Overwrite]
            fix = "Only one may overwrite it."
        elif all(kind is Entries for _, kind in writes):
            return
        else:
            nodes = [node for node, _ in writes]
            fix = "Give it a reducer, such as Annotated[list, operator.add]."
        if len(nodes) > 1:
            raise StateError(f"{_two_writers(*nodes[:2])} both wrote the field {name!r} in one step. {fix}", field=name)

    def _blame(self, values: Values, updates: Updates, name: str, error: Exception) -> NoReturn:
        """Raise for the first update that the field refuses. It is found by bisection, as there may be very many."""
        nodes = [node for node, update in updates if name in update]
        field_updates = [update[name] for _, update in updates if name in update]
        errors = {len(nodes) - 1: error}

        def fails_by(last: int) -> bool:
            try:
                self.fields[name].changes(values.get(name, MISSING), Writes(field_updates[: last + 1]))
            except Exception as own:
                errors[last] = own
            return last in errors

        first = bisect_left(range(len(nodes) - 1), True, key=fails_by)
        self.refuse(nodes[first], name, errors[first])

    def refuse(self, node: str, name: str, error: Exception) -> NoReturn:
        """Raise the StateError for a write by `node` to the field `name`, which failed with `error`."""
        if name not in self.fields:
            hint = did_you_mean(name, self.fields)
            message = f"{writer(node)} wrote {name!r}, which is no field of {self.kind.__name__}.{hint}"
            raise StateError(message, node=node or None, field=name) from None
        cause = error if isinstance(error, StateError) else f"Its reducer raised {type(error).__name__}: {error}"
        message = f"{writer(node)} wrote a wrong value to the field {name!r}. {cause}"
        raise StateError(message, node=node or None, field=name) from error

    def _amendments(self, values: Values, changes: Changes, node: str) -> Changes:
        """Let the state class's own rules refuse what was written, and return the changes of the fields they amend."""
        after = apply_changes(values, [changes])
        if self.lacking(after):
            return {}
        try:
            amended = self._rules.amendments(after, changes)
        except StateError as error:
            raise StateError(f"{writer(node)} wrote a wrong value. {error}", node=node or None) from error
        return {name: self.fields[name].difference(values.get(name, MISSING), new) for name, new in amended.items()}


def _alias_paths(kind: Hint) -> list[tuple[str, list[Value]]]:
    """Each field with each path under which pydantic would look for it. A field's own name is never an alias."""
    infos = field_infos(kind)
    found = []
    for name, info in infos.items():
        alias = info.validation_alias or info.alias
        for choice in getattr(alias, "choices", [alias] if alias else []):
            path = getattr(choice, "path", [choice])
            if path[0] not in infos:
                found.append((name, path))
    return found


def _at_path(value: Value, path: Sequence[Value]) -> Value:
    for step in path:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return MISSING
    return value


@lru_cache(maxsize=256)
def schema_of(kind: Hint) -> Schema:
    """The schema of a state class, which is built once."""
    return Schema(kind)
