"""Copying values, so that a run and user code never hold the same mutable object.

`detach` copies a value on its way into the state, and `thaw` copies one on its way out. Both give plain lists, dicts
and sets. `freeze` gives read-only ones, for the inside of our immutable classes, which are shared rather than copied.
"""

import copy
import dataclasses
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection
from enum import Enum
from pathlib import PurePath
from typing import TypeAlias

from stepgraph.data.frozen import PLAIN_TYPES, FrozenDict, FrozenList, FrozenSet
from stepgraph.data.kinds import ATOMS, Value
from stepgraph.data.structures import attributes, is_frozen_structure, is_structure, per_class
from stepgraph.errors import StateError
from stepgraph.pydantic_internals import Hidden, build_model, hidden_of, is_model

Convert: TypeAlias = Callable[[Value], Value]

MAX_DEPTH = 90

_only_atoms = ATOMS.issuperset
_FROZEN: dict[type, type] = {list: FrozenList, dict: FrozenDict, set: FrozenSet, tuple: tuple}


def _rebuild_list(items: Collection[Value], convert: Convert) -> list[Value]:
    if _only_atoms(map(type, items)):
        return list(items)
    return [item if type(item) in ATOMS else convert(item) for item in items]


def _rebuild_dict(entries: dict[Value, Value], convert: Convert) -> dict[Value, Value]:
    rebuilt = {}
    for key, item in entries.items():
        rebuilt[key if type(key) in ATOMS else convert(key)] = item if type(item) in ATOMS else convert(item)
    return rebuilt


def _rebuild_dataclass(structure: object, convert: Convert) -> object:
    rebuilt = object.__new__(type(structure))
    object.__setattr__(rebuilt, "__dict__", _rebuild_dict(structure.__dict__, convert))
    return rebuilt


def _rebuild_with_slots(structure: object, convert: Convert) -> object:
    rebuilt = copy.copy(structure)
    for name, item in _rebuild_dict(attributes(structure) | getattr(structure, "__dict__", {}), convert).items():
        object.__setattr__(rebuilt, name, item)
    return rebuilt


def _rebuild_model(model: object, convert: Convert) -> object:
    given, extra, private = hidden_of(model)
    if extra is not None:
        extra = _rebuild_dict(extra, convert)
    if private is not None:
        private = _rebuild_dict(private, convert)
    return build_model(type(model), _rebuild_dict(model.__dict__, convert), Hidden(given.copy(), extra, private))


Rebuild: TypeAlias = Callable[[Value, Convert], Value]
_CONTAINERS: dict[type, Rebuild] = {
    list: _rebuild_list,
    dict: _rebuild_dict,
    set: lambda members, convert: set(_rebuild_list(members, convert)),
    tuple: lambda items, convert: tuple(_rebuild_list(items, convert)),
    frozenset: lambda members, convert: frozenset(_rebuild_list(members, convert)),
    deque: lambda items, convert: deque(_rebuild_list(items, convert), items.maxlen),
    OrderedDict: lambda entries, convert: OrderedDict(_rebuild_dict(entries, convert)),
    Counter: lambda entries, convert: Counter(_rebuild_dict(entries, convert)),
}


def _defines(kind: type, *names: str) -> bool:
    own_bases = [base for base in kind.__mro__[:-1] if not base.__module__.startswith("pydantic.")]
    return any(vars(base).get(name) for base in own_bases for name in names)


@per_class
def _rebuilder(kind: type) -> Rebuild:
    """The function that copies an instance of `kind`, passing each part that is not an atom through `convert`."""
    if PLAIN_TYPES.get(kind, kind) in _CONTAINERS:
        return _CONTAINERS[PLAIN_TYPES.get(kind, kind)]
    if issubclass(kind, Enum | PurePath):
        return lambda value, _: value
    if is_structure(kind) and not _defines(kind, "__deepcopy__", "__reduce__", "__reduce_ex__", "__new__"):
        if dataclasses.is_dataclass(kind) and _defines(kind, "__slots__"):
            return _rebuild_with_slots
        if not _defines(kind, "__getstate__", "__setstate__"):
            return _rebuild_model if is_model(kind) else _rebuild_dataclass
    return lambda value, _: _deep_copy(value)


def _deep_copy(value: Value) -> Value:
    try:
        return copy.deepcopy(value)
    except Exception as error:
        raise StateError(
            f"A {type(value).__name__} cannot be copied, so it cannot be state. Pass it in deps."
        ) from error


def _thaw(value: Value) -> Value:
    return _rebuilder(type(value))(value, _thaw)


def thaw(value: Value) -> Value:
    """A deep copy in plain containers, which its holder may change. Immutable values are shared."""
    if type(value) in ATOMS:
        return value
    try:
        return _thaw(value)
    except RecursionError:  # Objects in memory may refer to each other.
        return copy.deepcopy(value)


_PLAIN_SCALARS: dict[type, Convert] = {float: float.__float__, int: int.__int__, str: str.__str__}


@per_class
def scalar_base(kind: type) -> type | None:
    """`float`, `int` or `str` if `kind` is a subclass of it, as `numpy.float64` is, and is no enum."""
    if kind in ATOMS or issubclass(kind, Enum):
        return None
    return next((base for base in _PLAIN_SCALARS if issubclass(kind, base)), None)


def _too_deep() -> StateError:
    return StateError(f"A value is nested more than {MAX_DEPTH} levels deep, or contains itself.")


class _Detaching:
    """One call of `detach`, which keeps track of the containers that it is inside."""

    def __init__(self, depth: int) -> None:
        self._enclosing: list[object] = [None] * depth

    def copy(self, value: Value) -> Value:
        kind, enclosing = type(value), self._enclosing
        if kind not in _CONTAINERS and (base := scalar_base(kind)) and not getattr(value, "__dict__", None):
            return _PLAIN_SCALARS[base](value)
        if len(enclosing) >= MAX_DEPTH:
            structures = [id(each) for each in enclosing if is_structure(type(each))]
            if len(set(structures)) < len(structures):
                raise RecursionError
            raise _too_deep()
        enclosing.append(value)
        copied = _rebuilder(kind)(value, self.copy)
        enclosing.pop()
        # A node's own state object copies itself into a plain one, whose parts have not been looked at yet.
        return self.copy(copied) if type(copied) is not kind and kind not in PLAIN_TYPES else copied


def detach(value: Value, depth: int = 0) -> Value:
    """A private copy of a value for the state, in plain containers.

    An instance of a subclass of `float`, `int` or `str` becomes the plain value, unless it has attributes to lose.

    Args:
        value: What a node or a caller gave.
        depth: How many containers will enclose it.

    Raises:
        StateError: It cannot be copied, or it is nested more than MAX_DEPTH levels deep.
    """
    kind = type(value)
    if kind in ATOMS:
        return value
    if kind is list and depth < MAX_DEPTH and _only_atoms(map(type, value)):
        return value.copy()
    if kind is dict and depth < MAX_DEPTH and _only_atoms(map(type, [*value, *value.values()])):
        return value.copy()
    try:
        return _Detaching(depth).copy(value)
    except RecursionError:  # Structures in memory may refer to each other.
        return _deep_copy(value)


def freeze(value: Value, depth: int = 0, loaded: bool = False) -> Value:
    """A private copy of a value, whose lists, dicts and sets are read-only.

    Args:
        value: The value. One that is frozen already is returned as it is.
        depth: How many containers will enclose it.
        loaded: It was just read from a store. Nobody else holds it, and its depth was accepted when it was written.

    Raises:
        StateError: It cannot be copied, or it is nested more than MAX_DEPTH levels deep.
    """
    kind = type(value)
    if kind in ATOMS or kind in PLAIN_TYPES:
        return value
    if depth >= MAX_DEPTH and not loaded:
        raise _too_deep()
    if kind in _FROZEN or is_frozen_structure(kind):
        rebuilt = _rebuilder(kind)(value, lambda part: freeze(part, depth + 1, loaded))
        return _FROZEN[kind](rebuilt) if kind in _FROZEN else rebuilt
    copied = value if loaded else detach(value, depth)
    return freeze(copied, depth) if type(copied) is dict else copied
