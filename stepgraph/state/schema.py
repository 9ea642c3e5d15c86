"""The state as a whole: its fields, the view of it that a node gets, and the merging of a step's updates.

The values of a state are a plain dict of frozen values. A merge makes a new dict and leaves the old one as it was.
"""

import dataclasses
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, NoReturn

from stepgraph.errors import GraphError, StateError, did_you_mean
from stepgraph.frozen import attributes, freeze, is_loose, lend, same, thaw
from stepgraph.hints import assembler, field_defaults, field_types, is_model, is_typed_dict
from stepgraph.state.effects import Effect
from stepgraph.state.fields import MISSING, Field
from stepgraph.state.updates import Entries, Overwrite
from stepgraph.state.validators import Rules

Values = dict[str, Any]
Changes = dict[str, Effect]
Update = Mapping[str, Any]

_SCALARS = (int, float, str, bytes, Decimal, timedelta, tuple, type(None))
"""Values that a node may have made itself even if they are the very object that the state holds."""

CALLER = ""
"""Stands for the node's name where the caller wrote the update."""


def writer(node: str) -> str:
    return f"Node {node!r}" if node else "The caller"


class _LendingState(dict[str, Any]):
    """A state whose mutable values are copied when first read, so that a node pays only for those it uses."""

    unread: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if self.unread.pop(name, MISSING) is value:
            value = self[name] = lend(value)
        return value

    def __iter__(self) -> Iterator[str]:
        # Having one of its own makes dict(state) and {**state} read through __getitem__.
        return super().__iter__()

    def _read_all(self) -> dict[str, Any]:
        return {name: self[name] for name in self}

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 - this is `get`

    def items(self) -> Any:
        return self._read_all().items()

    def values(self) -> Any:
        return self._read_all().values()

    def pop(self, name: str, *default: Any) -> Any:
        self.get(name)
        return super().pop(name, *default)

    def setdefault(self, name: str, default: Any = None) -> Any:
        super().setdefault(name, default)
        return self[name]


class Schema:
    """What a state class declares."""

    def __init__(self, kind: Any) -> None:
        self.is_dict = is_typed_dict(kind)
        if not (self.is_dict or is_model(kind) or (isinstance(kind, type) and dataclasses.is_dataclass(kind))):
            raise GraphError(f"The state must be a TypedDict, a dataclass or a pydantic model, not {kind!r}.")
        try:
            hints = field_types(kind)
        except NameError as error:
            raise GraphError(f"An annotation of {kind.__name__} cannot be resolved: {error}.") from error
        defaults = field_defaults(kind)
        self.kind = kind
        self.fields = {name: Field(name, hint, defaults.get(name)) for name, hint in hints.items()}
        self.per_turn = [name for name, field in self.fields.items() if field.per_turn]
        self.reduced = [name for name, field in self.fields.items() if field.reducer]
        self.suspects = frozenset(name for name, field in self.fields.items() if field.may_be_loose)
        """The fields whose type allows a value that must be copied to be handed out."""
        self._assemble: Callable[[Values], Any] = dict if self.is_dict else assembler(kind)
        self._rules = Rules(kind, self.fields)
        self._watched = self._rules.watched
        assemble = self._assemble
        self._sharing_view: Callable[[Values], Any] = dict.copy if self.is_dict else lambda it: assemble(it.copy())

    def _loose(self, values: Values) -> Values:
        return {name: values[name] for name in self.suspects if is_loose(values.get(name))}

    def viewer(self, values: Values) -> Callable[[Values], Any]:
        """`view`, or a quicker function that does the same for as long as none of the `suspects` is written."""
        return self.view if self.suspects and self._loose(values) else self._sharing_view

    def view(self, values: Values) -> Any:
        """The state as user code gets it: an object of its own, whose changes reach nothing else."""
        if not (self.suspects and (loose := self._loose(values))):
            return self._sharing_view(values)
        if not self.is_dict:
            return self._assemble(values | {name: lend(value) for name, value in loose.items()})
        state = _LendingState(values)
        state.unread = loose
        return state

    def public(self, values: Values) -> Any:
        """A copy of the state in plain containers. Values that another version of the class wrote stay a dict."""
        copy = {name: thaw(value) for name, value in values.items()}
        return self._assemble(copy) if copy.keys() == self.fields.keys() else copy

    def defaults(self, names: Sequence[str] | None = None) -> Values:
        fields = self.fields.values() if names is None else map(self.fields.__getitem__, names)
        return {field.name: freeze(field.default()) for field in fields if field.default}

    def lacking(self, values: Values) -> list[str]:
        """The fields that a dataclass or model needs and `values` does not have."""
        return [] if self.is_dict else [name for name in self.fields if name not in values]

    def assigned(self, values: Values, state: Any, node: str) -> Update:
        """The update that a node means by returning the state itself: the keys that it assigned."""
        now = dict(dict.items(state)) if self.is_dict else attributes(state) | getattr(state, "__dict__", {})
        if gone := [name for name in values if name not in now]:
            raise StateError(f"{writer(node)} deleted the field {gone[0]!r}. Set it to None instead.", node=node)
        return {name: Overwrite(value) for name, value in now.items() if not same(values.get(name, MISSING), value)}

    def without_echoes(self, view: Any, update: Values, node: str) -> Update:
        """A copy of the whole state, such as `{**state, "n": 1}`, without what would meet its reducer again."""
        if not (isinstance(view, dict) and view.keys() <= update.keys()):
            return update
        echoes = [name for name in self.reduced if name in view and update[name] is dict.get(view, name)]
        # Only the state holds that very container, so one shows the update to be a copy.
        if not any(isinstance(update[name], list | dict | set) for name in echoes):
            return update
        unclear = [name for name in echoes if isinstance(update[name], _SCALARS)]
        for name in unclear:
            if update[name] and self.fields[name].reducer is operator.add:
                raise StateError(
                    f"{writer(node)} returned a copy of the whole state, which would add {name!r} to itself. "
                    "Return only the keys that it changes.",
                    node=node,
                    field=name,
                )
        return {name: value for name, value in update.items() if name not in echoes or name in unclear}

    def merge(self, values: Values, node: str, update: Update) -> tuple[Values, Changes]:
        """The values after one node's update, and what changed. Raises StateError naming the node and the field."""
        new = values.copy()
        changes: Changes = {}
        name = ""
        try:
            for name, value in update.items():
                field = self.fields[name]
                if type(value) in field.set_as_is:
                    new[name] = value
                    changes[name] = "set", value
                else:
                    new[name], changes[name] = field.write(values.get(name, MISSING), value)
        except Exception as error:
            self._refuse(node, name, error)
        if self._watched and not self._watched.isdisjoint(changes):
            self._run_validators(new, changes, node)
        return new, changes

    def merge_all(self, values: Values, updates: Sequence[tuple[str, Update]]) -> tuple[Values, Changes]:
        """The same for all of a step's updates, in the order given."""
        writes: dict[str, list[Any]] = {}
        for _, update in updates:
            for name, value in update.items():
                writes.setdefault(name, []).append(value)
        new = values.copy()
        changes: Changes = {}
        for name, written in writes.items():
            try:
                field, old = self.fields[name], values.get(name, MISSING)
                if len(written) == 1:
                    new[name], changes[name] = field.write(old, written[0])
                    continue
                kinds = list(map(type, written))
                if kinds.count(Overwrite) < 2 if field.reducer else set(kinds) == {Entries}:
                    new[name], changes[name] = field.write_all(old, written)
                    continue
            except Exception as error:
                self._blame(values, updates, name, error)
            self._conflict(updates, name)
        if self._watched and not self._watched.isdisjoint(changes):
            self._run_validators(new, changes, updates[-1][0])
        return new, changes

    def _blame(self, values: Values, updates: Sequence[tuple[str, Update]], name: str, error: Exception) -> NoReturn:
        """Find the update that a field refused, by trying them one at a time."""
        value, node = values.get(name, MISSING), CALLER
        try:
            for node, update in updates:  # noqa: B007 - the handler reads `node`
                if name in update:
                    value, _ = self.fields[name].write(value, update[name])
        except Exception as own:
            error = own
        self._refuse(node, name, error)

    def _conflict(self, updates: Sequence[tuple[str, Update]], name: str) -> NoReturn:
        reducer = self.fields[name].reducer
        first, second, *_ = (n for n, u in updates if name in u and (not reducer or type(u[name]) is Overwrite))
        who = f"Two tasks of node {first!r}" if first == second else f"Nodes {first!r} and {second!r}"
        fix = "Only one may overwrite it." if reducer else "Give it a reducer, such as Annotated[list, operator.add]."
        raise StateError(f"{who} both wrote the field {name!r} in one step. {fix}", field=name)

    def _refuse(self, node: str, name: str, error: Exception) -> NoReturn:
        if name not in self.fields:
            hint = did_you_mean(name, self.fields)
            message = f"{writer(node)} wrote {name!r}, which is no field of {self.kind.__name__}.{hint}"
            raise StateError(message, node=node or None, field=name) from None
        cause = error if isinstance(error, StateError) else f"Its reducer raised {type(error).__name__}: {error}"
        message = f"{writer(node)} wrote a wrong value to the field {name!r}. {cause}"
        raise StateError(message, node=node or None, field=name) from error

    def _run_validators(self, values: Values, changes: Changes, node: str) -> None:
        """Let the state class's own rules refuse or amend what was written."""
        if self.lacking(values):
            return
        try:
            amended = self._rules.amendments(values, changes)
        except StateError as error:
            raise StateError(f"{writer(node)} wrote a wrong value. {error}", node=node or None) from error
        for name, value in amended.items():
            values[name] = freeze(value)
            changes[name] = "set", values[name]


@lru_cache(maxsize=256)
def schema_of(kind: Any) -> Schema:
    return Schema(kind)
