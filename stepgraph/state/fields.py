"""One field of the state: what its annotation declares, and the changes that a step's updates make to it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Annotated, Protocol, TypeAlias, get_origin

from stepgraph.frozen import ATOMS, Immutable, Value, detach, plain_type, same, scalar_base, thaw
from stepgraph.hints import Hint, named_classes
from stepgraph.keywords import suggests_keywords
from stepgraph.state.changes import Change, diff
from stepgraph.state.field_types import FieldType, is_anything, options, unwrap
from stepgraph.state.item_keys import held_keys
from stepgraph.state.updates import Entries, Overwrite, Writes

MISSING: Value = object()
"""Stands for the value of a field that has none."""

Reducer: TypeAlias = Callable[[Value, Value], Value]
_WRAPPERS = frozenset({Overwrite, Writes, Entries})


@suggests_keywords
@dataclass(frozen=True)
class PerTurn:
    """In `Annotated`: the field holds `start` again at the start of each turn, and of each visit to a child graph.

    Attributes:
        start: The value with which the field begins.
    """

    start: object = None


@dataclass(frozen=True)
class Private:
    """In `Annotated`: the field is not shared between a graph and its child graphs."""


@dataclass(frozen=True)
class Append:
    """A reducer that appends to a list.

    Attributes:
        items: Makes the list of new items from an update.
        kinds: The classes of which a list is its own list of new items, so that `items` need not be called.
        key: Gives an item's id, or None. An item whose id the list already holds is not added.
    """

    items: Callable[[Value], list[Value]]
    kinds: frozenset[type] = frozenset()
    key: Callable[[Value], object] | None = None

    def __call__(self, old: list[Value], update: Value) -> list[Value]:
        return old + self.unseen(old, self.items(update))

    def unseen(self, old: list[Value], items: list[Value]) -> list[Value]:
        """The items that are to be added to `old`. That is searched only if one of them has an id."""
        if self.key is None or not any(map(self.key, items)):
            return items
        seen, new = held_keys(old, self.key, map(self.key, items)), []
        for item in items:
            key = self.key(item)
            if key is None or key not in seen:
                seen.add(key)
                new.append(item)
        return new


@dataclass(frozen=True)
class Merge:
    """A reducer that adds entries to a dict.

    Attributes:
        combine: Makes an entry from the one that is there and the new one. It must alter neither.
    """

    combine: Reducer

    def __call__(self, old: dict[Value, Value], update: dict[Value, Value]) -> dict[Value, Value]:
        return old | {key: self.combine(old[key], new) if key in old else new for key, new in update.items()}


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
        if type(update) not in _WRAPPERS:
            return self._changes(old, (update,))
        if type(update) is Overwrite:
            return self._overwrite(old, update.value, ())
        overwrites, others = [], []
        for each in _flattened([update]):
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
        new = self.type.fit(self._first_value(value))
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
        path = change.path and tuple(map(self.detach, change.path))
        value: Value = change.value
        if change.op == "splice":
            return Change("splice", path, (*value[:2], self.detach(value[2], len(path))))
        return Change(change.op, path, self.detach(value, len(path)))

    def _replace(self, old: Value, updates: Sequence[Value]) -> list[Change]:
        new = updates[-1]
        kind = type(new)
        if kind in self.type.atoms and kind is not str:  # Text that grows is stored as its new part.
            return [] if new is old else [Change("set", (), new)]
        return self.difference(old, self.type.fit_changed(new, old))

    def _append(self, old: Value, updates: Sequence[Value]) -> list[Change]:
        if not isinstance(old, list):
            return self._reduce(old, updates)
        items: list[Value] = []
        reducer = self.reducer
        for update in updates:
            if type(reducer) is Append and not (type(update) is list and reducer.kinds.issuperset(map(type, update))):
                items += reducer.items(update)
            elif isinstance(update, list):
                items += update
            else:
                return self._reduce(old, updates)
        if type(reducer) is Append:
            items = reducer.unseen(old, items)
        return [Change("append", (), items if self.type.holds_fitting_atoms(items) else self.check(items))]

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

    def _first_value(self, update: Value) -> Value:
        return self.reducer.items(update) if type(self.reducer) is Append else update

    def reduced(self, old: Value, updates: Sequence[Value]) -> Value:
        """What the reducer makes of `old` and the updates. It gets copies, since many change their arguments."""
        reducer = self.reducer or operator.or_
        value = old if old is MISSING else thaw(old)
        updates = [update if type(update) in ATOMS else thaw(_unwrapped(update)) for update in updates]
        if value is MISSING or (value is None and reducer in (operator.add, operator.or_)):
            value, updates = self._first_value(updates[0]), updates[1:]
        if len(updates) > 1 and set(map(type, updates)) == {type(value)}:
            updates = _joined(reducer, updates)
        return reduce(reducer, updates, value)


def _unwrapped(update: Value) -> Value:
    return dict(update.value) if type(update) is Entries else update


def _flattened(updates: Sequence[Value]) -> list[Value]:
    flat = []
    for update in updates:
        if type(update) is Writes:
            flat += _flattened(update.values)
        else:
            flat.append(update)
    return flat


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


def _entry_changes(old: Value, new: Value, key: object) -> list[Change] | None:
    if isinstance(new, Immutable) and type(new) is type(old):
        return [Change("set", (key, name), item) for name, item in new.changed_from(old).items()]
    if type(new) in ATOMS and type(new) is not str:
        return None
    changes = diff(old, new, (key,))
    if changes and changes[0].op == "set" and changes[0].path == (key,):
        return None
    return changes


def added_part(old: Value, new: Value) -> Change | None:
    """The append or merge that turns `old` into `new`, or None if `new` does more than add to it."""
    kind = plain_type(old)
    if kind is not plain_type(new) or kind not in (list, str, dict, set) or len(new) < len(old):
        return None
    if kind is list or kind is str:
        return Change("append", (), new[len(old) :]) if same(old, new[: len(old)]) else None
    if kind is set:
        return Change("merge", (), new - old) if same(old, new - (new - old)) else None
    return _added_entries(old, new)


def _added_entries(old: dict[Value, Value], new: dict[Value, Value]) -> Change | None:
    if not same(list(old), list(new)[: len(old)]):
        return None
    return Change("merge", (), {key: item for key, item in new.items() if not same(old.get(key, MISSING), item)})
