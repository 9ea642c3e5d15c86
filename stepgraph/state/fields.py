"""One field of the state: how a value for it is checked, and how an update joins what it holds.

A value must have the field's type, or be that type's JSON form: a dict for a model, or text for a date. Nothing else
is coerced, so "5" is no int. Only the part of a container that changed is checked.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import ReadOnly

from stepgraph.errors import StateError
from stepgraph.frozen import ATOMS, FrozenDict, FrozenList, freeze, lend, plain_type
from stepgraph.hints import adapter, describe_invalid, type_text
from stepgraph.state.edits import narrowed
from stepgraph.state.effects import (
    Effect,
    appended,
    applied,
    as_addition,
    difference,
    merged,
    slide,
    worth_a_difference,
)
from stepgraph.state.updates import Entries, Overwrite, Writes
from stepgraph.state.validators import check_settled

if TYPE_CHECKING:
    from pydantic import TypeAdapter

MISSING: Any = object()
_MARKERS = frozenset({Overwrite, Writes, Entries})


@dataclass(frozen=True)
class PerTurn:
    """In `Annotated`: the field holds `start` again at the start of each turn, and of each visit to a child graph."""

    start: Any = None


@dataclass(frozen=True)
class Private:
    """In `Annotated`: the field is not shared between a graph and its child graphs."""


@dataclass(frozen=True)
class Append:
    """A reducer that appends the list that `items` makes of each update. A list of `kinds` needs no making."""

    items: Callable[[Any], list[Any]]
    kinds: frozenset[type] = frozenset()

    def __call__(self, old: list[Any], update: Any) -> list[Any]:
        return old + self.items(update)


@dataclass(frozen=True)
class Merge:
    """A reducer for dicts that calls `combine(old, new)` for an entry that is already there."""

    combine: Callable[[Any, Any], Any]

    def __call__(self, old: dict[Any, Any], update: dict[Any, Any]) -> dict[Any, Any]:
        return old | self.entries(old, update)

    def entries(self, old: dict[Any, Any], update: dict[Any, Any]) -> dict[Any, Any]:
        for key, new in update.items():
            if key in old and (combined := self.combine(old[key], new)) is not new:
                update = freeze({**update, key: combined})
        return update


def _unwrap(hint: Any) -> tuple[Any, list[Any]]:
    """An annotation without its wrappers, and what they said about it."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Required, NotRequired, ReadOnly):
        return _unwrap(arguments[0])
    if origin is None and hasattr(hint, "__value__") and (aliased := _unwrap(hint.__value__))[1]:
        return aliased
    if origin is Annotated:
        bare, notes = _unwrap(arguments[0])
        return bare, [*notes, *arguments[1:]]
    if origin in (Union, UnionType) and len(arguments) == 2 and type(None) in arguments:
        bare, notes = _unwrap(arguments[arguments[0] is type(None)])
        if notes:
            return Union[bare, None], notes  # noqa: UP007 - not every annotation has `|`
    return hint, []


def _options(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _atoms(hint: Any) -> frozenset[type]:
    """The types of which every instance fits `hint` and needs no freezing."""
    return frozenset(ATOMS if hint is Any or hint is object else (kind for kind in _options(hint) if kind in ATOMS))


def _only_atoms(hint: Any) -> bool:
    return all(
        kind in ATOMS or (get_origin(kind) in (list, dict, set) and all(map(_only_atoms, get_args(kind))))
        for kind in _options(hint)
    )


def _is_json(value: Any) -> bool:
    if isinstance(value, dict):
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    if isinstance(value, list):
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)


class Field:
    """The rules of one field. It holds no value."""

    def __init__(self, name: str, hint: Any, default: Callable[[], Any] | None) -> None:
        bare, notes = _unwrap(hint)
        reducers = [note for note in notes if callable(note) and not isinstance(note, type)]
        limits = [note for note in notes if note not in reducers and not isinstance(note, PerTurn | Private | str)]
        turn = next((note for note in notes if isinstance(note, PerTurn)), None)
        self.name = name
        self.hint: Any = Annotated[bare, *limits] if limits else bare
        self.reducer: Callable[[Any, Any], Any] | None = reducers[-1] if reducers else None
        self.private = any(isinstance(note, Private) for note in notes)
        self.per_turn = turn is not None
        self.default = (lambda: turn.start) if turn else default or self._empty(get_origin(bare) or bare)
        self.may_be_loose = not _only_atoms(bare)

        self._anything = self.hint is Any or self.hint is object
        self._atoms = _atoms(self.hint)
        # Text is left out: a long text that grows is stored as its new part.
        self.set_as_is = frozenset() if self.reducer else self._atoms - {str}
        containers = [kind for kind in _options(self.hint) if kind is not type(None)]
        origin = (get_origin(containers[0]) or containers[0]) if len(containers) == 1 else None
        self._container = origin if origin in (list, dict, set) else None
        self._inner = [_atoms(each) for each in (get_args(containers[0]) if self._container else ()) or (Any, Any)]
        self._by_parts = self._anything or self._container is not None
        self._nests = self.may_be_loose or any(
            _atoms(each) != {*_options(each)} for each in get_args(containers[0]) if self._container
        )
        """Whether a change to it may lie below its top level."""
        self._amends = "Validator(" in repr(self.hint)
        ready = self.reducer.kinds if type(self.reducer) is Append else ATOMS if self.reducer is operator.add else ()
        self._appended_as_is = self._inner[0].intersection(ready if self._container is list else ())
        keyed = (
            isinstance(kind := get_origin(each) or each, type) and issubclass(kind, Mapping) for each in containers
        )
        self.takes_entries = self._anything or self.reducer is not None or any(keyed)

    def _empty(self, kind: Any) -> Callable[[], Any] | None:
        """A field with a reducer starts empty, unless zero would distort the result."""
        if self.reducer in (None, min, max, operator.mul) or kind not in (list, dict, set, tuple, str, int, float):
            return None
        return kind  # type: ignore[no-any-return]

    @cached_property
    def _adapter(self) -> "TypeAdapter[Any]":
        return adapter(self.hint)

    def check(self, value: Any) -> Any:
        """`value` as the field stores it, frozen. Raises StateError if it does not fit."""
        kind = type(value)
        if kind is list or kind is FrozenList:
            if self._container is list and self._inner[0].issuperset(map(type, value)):
                return FrozenList(value)
        elif kind is dict or kind is FrozenDict:
            if self._container is dict:
                keys, items = self._inner
                for key, item in value.items():
                    if type(key) not in keys or type(item) not in items:
                        break
                else:
                    return FrozenDict(value)
        elif kind in self._atoms:
            return value
        if self._anything:
            return freeze(value)
        checked = self._validated(value)
        if self._amends:
            check_settled(value, checked, self._validated)
        return freeze(checked)

    def _validated(self, value: Any) -> Any:
        from pydantic import ValidationError

        try:
            return self._adapter.validate_python(value, strict=True)
        except ValidationError as error:
            refusal = error
        if _is_json(freeze(value)):
            import json

            try:
                return self._adapter.validate_json(json.dumps(value), strict=True)
            except ValidationError as error:
                refusal = error
        given = "None" if value is None else f"this {plain_type(value).__name__}"
        raise StateError(
            f"It takes {type_text(self.hint)}, and {given} does not fit ({describe_invalid(refusal, self.name)})."
        ) from refusal

    def write(self, old: Any, update: Any) -> tuple[Any, Effect]:
        """The field's new value after one update, and the effect that leads to it."""
        kind, reducer = type(update), self.reducer
        if kind is list and (items := self._appended_as_is) and type(old) is FrozenList:
            for item in update:
                if type(item) not in items:
                    break
            else:
                return appended(old, FrozenList(update))
        elif kind in _MARKERS:
            if kind is not Overwrite:
                return self.write_all(old, [update])
            return self._replace(old, reducer.items(update.value) if type(reducer) is Append else update.value)
        if reducer is None:
            return self._replace(old, update)
        # For these reducers the update is the effect, so the old value need not be looked through.
        if type(old) is FrozenList and self._by_parts:
            if type(reducer) is Append:
                return appended(old, self.check(reducer.items(update)))
            if reducer is operator.add and (kind is list or kind is FrozenList):
                return appended(old, self.check(update))
        elif type(old) is FrozenDict and self._by_parts and (kind is dict or kind is FrozenDict):
            if type(reducer) is Merge:
                return merged(old, reducer.entries(old, self.check(update)))
            if reducer is operator.or_:
                new, effect = merged(old, self.check(update))
                return new, narrowed(old, effect) if self._nests else effect
        return self._replace(old, self._reduced(old, [update]), reduced=True)

    def write_all(self, old: Any, updates: Sequence[Any]) -> tuple[Any, Effect]:
        """The same for several updates of one step. An Overwrite among them goes first, so that none is lost."""
        flat = [each for update in updates for each in (update.values if type(update) is Writes else (update,))]
        kinds = set(map(type, flat))
        if self.reducer is operator.add and kinds <= {list, FrozenList}:
            return self.write(old, [item for update in flat for item in update])
        if Overwrite not in kinds:
            return self._replace(old, self._reduced(old, flat), reduced=True)
        start, _ = self.write(MISSING, next(update for update in flat if type(update) is Overwrite))
        return self._replace(old, self._reduced(start, [each for each in flat if type(each) is not Overwrite]))

    def _reduced(self, old: Any, updates: list[Any]) -> Any:
        # The reducer gets a copy of its own, since many change their first argument.
        value = old if old is MISSING else lend(old)
        value = value.copy() if isinstance(value, list | dict | set) else value
        for update in updates:
            reducer: Any = self.reducer
            if type(update) is Entries:
                update, reducer = dict(update.value), reducer or operator.or_
            if value is MISSING or (value is None and (reducer is operator.add or reducer is operator.or_)):
                value = reducer.items(update) if type(reducer) is Append else update
            else:
                value = reducer(value, update)
        return value

    def _slid(self, old: FrozenList, new: Any, effect: Effect | None) -> tuple[Any, Effect] | None:
        """The value and the effect, if the list is a window that has moved on."""
        if plain_type(new) is not list:
            return None
        start, stop, part = effect[1] if effect else (0, len(old), new)
        if not (splices := slide(old, start, stop, part)):
            return None
        check = self.check if self._by_parts else freeze
        splices = [(start, stop, check(part)) for start, stop, part in splices]
        return applied(old, [("splice", each) for each in splices]), ("edit", freeze([[[], *each] for each in splices]))

    def _replace(self, old: Any, new: Any, *, reduced: bool = False) -> tuple[Any, Effect]:
        if not self._by_parts:
            new = self.check(new)
        effect = difference(old, new) if reduced or worth_a_difference(old) else None
        if type(old) is FrozenList and (slid := self._slid(old, new, effect)):
            return slid
        if effect is None:
            value = self.check(new) if self._by_parts else new
            return value, narrowed(old, ("set", value)) if self._nests else ("set", value)
        op, argument = effect
        check = self.check if self._by_parts else freeze
        effect = op, (*argument[:2], check(argument[2])) if op == "splice" else (check(argument[0]), argument[1])
        if reduced:
            effect = as_addition(effect, old)
        return applied(old, (effect,)), narrowed(old, effect) if self._nests else effect
