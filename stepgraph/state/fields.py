"""One field of the state: what its annotation declares, and the changes that a step's updates make to it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import chain
from typing import Annotated, Protocol, get_origin

from stepgraph.data.copying import detach, scalar_base, thaw
from stepgraph.data.frozen import plain_type
from stepgraph.data.kinds import ATOMS, Immutable, Value
from stepgraph.hints import Hint, named_classes
from stepgraph.state.annotations import Append, Merge, PerTurn, Private, Reducer
from stepgraph.state.changes import Change
from stepgraph.state.diffing import added_part, diff
from stepgraph.state.field_types import FieldType, is_anything, options, unwrap
from stepgraph.state.updates import WRAPPERS, Entries, Overwrite, flattened

MISSING: Value = object()
"""Stands for the value of a field that has none."""


class Detach(Protocol):
    def __call__(self, value: Value, depth: int = 0) -> Value: ...


def _thaw_at_any_depth(value: Value, depth: int = 0) -> Value:
    return thaw(value)


def _is_reducer(note: object) -> bool:
    return callable(note) and not isinstance(note, type)


def _may_be_mapping(kind: Hint) -> bool:
    return is_anything(kind) or (isinstance(kind, type) and issubclass(kind, Mapping))


class Field:
    """The rules of one field. It holds no value.

    Attributes:
        name: The field's name.
        hint: Its annotation, without the reducer and our own notes.
        type: Checks values against `hint`.
        reducer: Joins an update to the value, or None if an update replaces it.
        default: Gives the value with which it starts, or None if it starts without one.
        private: Whether it is kept from child graphs.
        per_turn: Whether it starts afresh with each turn.
        appends: Whether its reducer appends to a list.
        takes_entries: Whether it can take `Entries`.
        detach: Makes a private copy of a value for this field, or of a part of one that lies `depth` levels in.
    """

    def __init__(self, name: str, hint: Hint, default: Callable[[], Value] | None) -> None:
        bare, notes = unwrap(hint)
        self.name = name
        self.default = default
        self.reducer: Reducer | None = None
        self.private = self.per_turn = False
        limits = self._take_notes(notes)
        self.hint: Hint = Annotated[bare, *limits] if limits else bare
        self.type = FieldType(name, self.hint)
        kinds = [get_origin(option) or option for option in options(bare) if option is not type(None)]
        self.default = self.default or self._empty(get_origin(bare) or bare)
        self.appends = isinstance(self.reducer, Append) or (self.reducer is operator.add and kinds == [list])
        self.takes_entries = self.reducer is not None or any(map(_may_be_mapping, kinds))
        # A subclass of float, int or str is kept as it is only where the annotation asks for it.
        keeps_subclasses = any(map(scalar_base, named_classes([bare])))
        self.detach: Detach = _thaw_at_any_depth if keeps_subclasses else detach
        self._changes = self._choose_changes()
        # A value of these types needs no check and has no parts. Text that grows is stored as its new part.
        self._set_whole = frozenset() if self.reducer else self.type.atoms - {str}
        # Items of these types can be appended as they are.
        self._ready_items = self.type.part_atoms[0] if self.type.container is list else frozenset()
        if isinstance(self.reducer, Append):
            self._ready_items &= self.reducer.kinds

    def _take_notes(self, notes: Sequence[Value]) -> list[object]:
        """Take what is ours from the notes of `Annotated`, and return those that are for pydantic."""
        limits = []
        for note in notes:
            if isinstance(note, PerTurn):
                self.per_turn, self.default = True, lambda start=note.start: start
            elif isinstance(note, Private):
                self.private = True
            elif _is_reducer(note):
                self.reducer = note
            elif not isinstance(note, str):
                limits.append(note)
        return limits

    def _empty(self, kind: Value) -> Callable[[], Value] | None:
        """A field with a reducer starts empty, unless zero would distort the result."""
        if self.reducer in (None, min, max, operator.mul) or kind not in (list, dict, set, tuple, str, int, float):
            return None
        empty: Callable[[], Value] = kind
        return empty

    def _choose_changes(self) -> Callable[[Value, Sequence[Value]], list[Change]]:
        """For the common reducers the updates are the change, so the old value need not be copied or searched."""
        if self.reducer is None:
            return self._replace
        if self.type.checks_parts and (self.reducer is operator.add or type(self.reducer) is Append):
            return self._append
        if self.type.checks_parts and (self.reducer is operator.or_ or type(self.reducer) is Merge):
            return self._merge
        return self._reduce

    def check(self, value: Value) -> Value:
        """A private copy of `value` as the field stores it. Raises StateError if it does not fit."""
        if self.type.holds_fitting_atoms(value):
            return value.copy()
        return self.detach(self.type.fit(value))

    def changes(self, old: Value, update: Value) -> list[Change]:
        """The changes that an update makes to `old`, which may be MISSING. They hold private copies.

        In a `Writes`, an Overwrite goes first, so that none of the others is lost.

        Raises:
            StateError: The result does not fit. Whatever the reducer raises passes through.
        """
        if type(update) in self._set_whole:
            return [] if update is old else [Change("set", (), update)]
        if type(update) not in WRAPPERS:
            return self._changes(old, (update,))
        if type(update) is Overwrite:
            return self._overwrite(old, update.value, ())
        overwrites, others = [], []
        for each in flattened([update]):
            if type(each) is Overwrite:
                overwrites.append(each.value)
            else:
                others.append(each)
        if overwrites:
            return self._overwrite(old, overwrites[-1], others)
        if Entries in map(type, others):
            return self._add_entries(old, others)
        return self._changes(old, others) if others else []

    def _overwrite(self, old: Value, value: Value, others: Sequence[Value]) -> list[Change]:
        new = self.type.fit(self._as_value(value))
        if others:
            new = self.type.fit(self.reduced(new, others))
        return self.difference(old, new)

    def _add_entries(self, old: Value, updates: Sequence[Value]) -> list[Change]:
        if self.reducer in (None, operator.or_) and self.type.checks_parts and plain_type(old) is dict:
            return self._merge(old, [_unwrapped(update) for update in updates])
        return self._reduce(old, updates)

    def difference(self, old: Value, new: Value) -> list[Change]:
        """`diff`, with private copies of the parts of `new`."""
        return list(map(self._detached, diff(old, new)))

    def _detached(self, change: Change) -> Change:
        if not change.path and type(change.value) in ATOMS:
            return change
        path = change.path and tuple(map(self.detach, change.path))
        value: Value = change.value
        if change.op == "splice":
            return Change("splice", path, (*value[:2], self.detach(value[2], len(path))))
        return Change(change.op, path, self.detach(value, len(path)))

    def _replace(self, old: Value, updates: Sequence[Value]) -> list[Change]:
        return self.difference(old, self.type.fit_changed(updates[-1], old))

    def _append(self, old: Value, updates: Sequence[Value]) -> list[Change]:
        if not isinstance(old, list):
            return self._reduce(old, updates)
        items: list[Value] = []
        reducer, all_fit = self.reducer, True
        for update in updates:
            if type(update) is list and self._ready_items.issuperset(map(type, update)):
                items += update
            elif type(reducer) is Append or isinstance(update, list):
                items += self._as_value(update)
                all_fit = False
            else:
                return self._reduce(old, updates)
        if type(reducer) is Append:
            items = reducer.unseen(old, items)
        return [Change("append", (), items if all_fit else self.check(items))]

    def _merge(self, old: Value, updates: Sequence[Value]) -> list[Change]:
        kind = plain_type(old)
        for update in updates:
            if type(update) is not kind:
                return self._reduce(old, updates)
        if kind is set:
            return [Change("merge", (), self.check(set().union(*updates)))]
        if kind is not dict:
            return self._reduce(old, updates)
        entries: dict[Value, Value] = {}
        for update in updates:
            for key, new in self.check(update).items():
                before = entries[key] if key in entries else old.get(key, MISSING)
                combines = type(self.reducer) is Merge and before is not MISSING
                entries[key] = self.reducer.combine(before, new) if combines else new  # type: ignore[union-attr]
        return _merge_changes(old, entries)

    def _reduce(self, old: Value, updates: Sequence[Value]) -> list[Change]:
        new = self.type.fit(self.reduced(old, updates))
        if type(new) in ATOMS and type(new) is not str:
            return [] if new is old else [Change("set", (), new)]
        addition = added_part(old, new)
        if addition is None:
            return self.difference(old, new)
        part = self.detach(addition.value)
        return _merge_changes(old, part) if type(part) is dict else [Change(addition.op, (), part)]

    def _as_value(self, update: Value) -> Value:
        """An update in the form of the field's value, such as a list of messages for one text."""
        return self.reducer.items(update) if type(self.reducer) is Append else update

    def reduced(self, old: Value, updates: Sequence[Value]) -> Value:
        """What the reducer makes of `old` and the updates. It gets copies, since many change their arguments."""
        reducer = self.reducer or operator.or_
        value = old if old is MISSING else thaw(old)
        updates = [update if type(update) in ATOMS else thaw(_unwrapped(update)) for update in updates]
        if value is MISSING or (value is None and reducer in (operator.add, operator.or_)):
            value, updates = self._as_value(updates[0]), updates[1:]
        if len(updates) > 1 and set(map(type, updates)) == {type(value)}:
            updates = _joined(reducer, updates)
        return reduce(reducer, updates, value)


def _unwrapped(update: Value) -> Value:
    return dict(update.value) if type(update) is Entries else update


def _joined(reducer: Reducer, updates: list[Value]) -> list[Value]:
    """Many updates of one class as one, where reducing them in turn would copy the growing value each time."""
    kind = type(updates[0])
    if (reducer is operator.add or type(reducer) is Append) and kind is list:
        return [list(chain.from_iterable(updates))]
    if reducer is operator.add and kind in (str, tuple):
        return ["".join(updates) if kind is str else tuple(chain.from_iterable(updates))]
    if reducer is operator.or_ and kind in (dict, set):
        return [reduce(operator.ior, updates)]
    return updates


def _merge_changes(old: dict[Value, Value], entries: dict[Value, Value]) -> list[Change]:
    """A merge of `entries`, in which one that is there already is stored as its changes if those are smaller."""
    whole: dict[Value, Value] = {}
    inner: list[Change] = []
    only_amends = True
    for key, new in entries.items():
        changes = _entry_changes(old[key], new, key) if key in old and type(key) in (str, int) else None
        if changes is None:
            whole[key] = new
        else:
            inner += changes
        if changes is None or not isinstance(new, Immutable):
            only_amends = False
    return inner if inner and only_amends else [Change("merge", (), whole), *inner]


def _attribute_changes(old: Immutable, new: Immutable, key: object) -> list[Change]:
    """The fields that are not the same object in both. An attribute with an underscore is a cache."""
    changes = []
    for name in old.__dict__ | new.__dict__:
        if name[0] != "_" and (item := getattr(new, name)) is not getattr(old, name):
            changes.append(Change("set", (key, name), item))
    return changes


def _entry_changes(old: Value, new: Value, key: object) -> list[Change] | None:
    if isinstance(new, Immutable) and type(new) is type(old):
        return _attribute_changes(old, new, key)
    if type(new) in ATOMS and type(new) is not str:
        return None
    changes = diff(old, new, (key,))
    if changes and changes[0].op == "set" and changes[0].path == (key,):
        return None
    return changes
