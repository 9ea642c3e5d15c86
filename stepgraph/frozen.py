"""Copying and comparing values, so that a run and user code never hold the same mutable object.

`detach` copies a value on its way into the state, and `thaw` copies one on its way out. Both give plain lists, dicts
and sets. `freeze` gives read-only ones, for the inside of messages and of our other immutable classes, which are shared
rather than copied. A *structure* here is an instance of a dataclass or of a pydantic model.
"""

import copy
import dataclasses
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from operator import is_
from pathlib import PurePath
from typing import Any, NoReturn, TypeAlias, TypeVar
from uuid import UUID

from stepgraph.errors import ReadOnlyError, StateError
from stepgraph.pydantic_internals import Hidden, build_model, config_of, field_infos, hidden_of, is_model

T = TypeVar("T")
Value: TypeAlias = Any
"""Whatever a user may put into the state."""
Convert: TypeAlias = Callable[[Value], Value]

MAX_DEPTH = 90

ATOMS: set[type] = {type(None), bool, int, float, complex, str, bytes, range}
ATOMS |= {Decimal, UUID, date, datetime, time, timedelta, timezone}
"""Types whose instances cannot change at any depth."""

BUILT_IN: dict[str, type] = {}
"""Our own dataclasses, which every store can hold, by the name under which they are stored."""

MAPPINGS = (dict, OrderedDict, Counter)
SEQUENCES = (list, tuple, deque)

_only_atoms = ATOMS.issuperset


def _per_class(function: Callable[[Value], T]) -> Callable[[Value], T]:
    return lru_cache(maxsize=1024)(function)


class Storable:
    """Base of our own frozen dataclasses."""

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("stepgraph."):
            BUILT_IN["." + cls.__name__] = cls


class Immutable(Storable):
    """A Storable that freezes whatever it is given, and so is shared without a look inside.

    An attribute whose name starts with an underscore is a cache, and is neither stored nor compared.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("stepgraph."):
            ATOMS.add(cls)

    def changed_from(self, other: "Immutable") -> dict[str, Value]:
        """The fields in which it may differ from another of its class.

        Args:
            other: The object to compare it with.
        """
        ours, theirs = self.__dict__, other.__dict__
        changed = {}
        for name in theirs | ours:
            if (name not in ours or ours[name] is not theirs.get(name, self)) and name[0] != "_":
                changed[name] = getattr(self, name)
        return changed


class PassesForBase(type):
    """The metaclass of a subclass of list, dict or set that other libraries should write as the plain type.

    PyYAML picks a representation by the first entry of `__mro__`, and writes Python tags for a class that it does not
    know. Python itself looks methods up in the real order, which this does not change.
    """

    __mro__ = property(lambda cls: cls.__bases__[0].__mro__)  # type: ignore[misc]


def read_only_advice(kind: type) -> str:
    """The words that tell a user not to change a list, dict or set in place, and what to do instead."""
    fix = {"dict": "{**old, key: value}", "set": "old | {item}"}.get(kind.__name__, "[*old, item]")
    return (
        "belongs to the state and cannot be changed in place. Return the change instead: "
        f"{{'field': {fix}}}, or only the new part if the field has a reducer. To work on it, take a .copy()."
    )


def _refuse(self: object, *_: object, **__: object) -> NoReturn:
    kind = plain_type(self)
    raise ReadOnlyError(f"This {kind.__name__} {read_only_advice(kind)}")


class FrozenList(list[Value], metaclass=PassesForBase):
    """A list that refuses changes. Its copies are plain lists."""

    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce_ex__(self, _: object) -> tuple[object, ...]:
        return list, (list(self),)


class FrozenDict(dict[Value, Value], metaclass=PassesForBase):
    """A dict that refuses changes. Its copies are plain dicts."""

    update = setdefault = pop = popitem = clear = _refuse
    __setitem__ = __delitem__ = __ior__ = _refuse

    def __reduce_ex__(self, _: object) -> tuple[object, ...]:
        return dict, (dict(self),)


class FrozenSet(set[Value], metaclass=PassesForBase):
    """A set that refuses changes. Its copies are plain sets."""

    add = discard = remove = pop = clear = update = _refuse
    difference_update = intersection_update = symmetric_difference_update = _refuse
    __ior__ = __iand__ = __isub__ = __ixor__ = _refuse

    def __reduce_ex__(self, _: object) -> tuple[object, ...]:
        return set, (set(self),)

    def __repr__(self) -> str:
        return repr(set(self))


_PLAIN: dict[type, type] = {FrozenList: list, FrozenDict: dict, FrozenSet: set}
_FROZEN: dict[type, type] = {list: FrozenList, dict: FrozenDict, set: FrozenSet, tuple: tuple}


def plain_type(value: object) -> type:
    """The class of a value, where a read-only list counts as a list, and so for dicts and sets."""
    return _PLAIN.get(type(value), type(value))


@_per_class
def is_structure(kind: type) -> bool:
    """Whether `kind` is a dataclass or a pydantic model."""
    return dataclasses.is_dataclass(kind) or is_model(kind)


@_per_class
def is_frozen_structure(kind: Value) -> bool:
    """Whether `kind` is a dataclass or a pydantic model whose fields cannot be assigned."""
    if dataclasses.is_dataclass(kind):
        return bool(kind.__dataclass_params__.frozen)  # type: ignore[union-attr]
    return is_model(kind) and bool(config_of(kind).get("frozen"))


@_per_class
def _field_names(kind: type) -> tuple[str, ...]:
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return tuple(field_infos(kind))


def attributes(value: Value) -> dict[str, Value]:
    """The fields of a dataclass instance or a pydantic model."""
    if dataclasses.is_dataclass(value):
        return {name: getattr(value, name) for name in _field_names(type(value))}
    return {name: value.__dict__[name] for name in _field_names(type(value))}


def extra_attributes(structure: object) -> dict[str, Value]:
    """The attributes of a dataclass instance that are no fields or caches, such as those that `__post_init__` sets."""
    kind, own = type(structure), getattr(structure, "__dict__", {})
    known = {*_field_names(kind), "__orig_class__"}
    return {
        name: item
        for name, item in own.items()
        if name not in known and not isinstance(getattr(kind, name, None), cached_property)
    }


def other_contents(structure: object) -> list[object]:
    """What a structure holds besides its fields, in a form that can be compared."""
    if isinstance(structure, Immutable):
        return []
    if is_model(type(structure)):
        return list(hidden_of(structure))
    return [*sorted(extra_attributes(structure).items())]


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


@_per_class
def _rebuilder(kind: type) -> Rebuild:
    """The function that copies an instance of `kind`, passing each part that is not an atom through `convert`."""
    if _PLAIN.get(kind, kind) in _CONTAINERS:
        return _CONTAINERS[_PLAIN.get(kind, kind)]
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


@_per_class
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
        return self.copy(copied) if type(copied) is not kind and kind not in _PLAIN else copied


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
    if kind in ATOMS or kind in _PLAIN:
        return value
    if depth >= MAX_DEPTH and not loaded:
        raise _too_deep()
    if kind in _FROZEN or is_frozen_structure(kind):
        rebuilt = _rebuilder(kind)(value, lambda part: freeze(part, depth + 1, loaded))
        return _FROZEN[kind](rebuilt) if kind in _FROZEN else rebuilt
    copied = value if loaded else detach(value, depth)
    return freeze(copied, depth) if type(copied) is dict else copied


def _same_items(a: Collection[Value], b: Collection[Value]) -> bool:
    return len(a) == len(b) and (all(map(is_, a, b)) or all(map(same, a, b)))


def _same_entries(a: dict[Value, Value], b: dict[Value, Value]) -> bool:
    return _same_items(a, b) and _same_items(a.values(), b.values())


def _same_members(a: set[Value], b: set[Value]) -> bool:
    if {*map(type, a), *map(type, b)} <= {str, int}:
        return a == b
    return _same_items(sorted(a, key=repr), sorted(b, key=repr))


def _same_structure(a: object, b: object) -> bool:
    try:
        return _same_entries(attributes(a), attributes(b)) and _same_items(other_contents(a), other_contents(b))
    except RecursionError:
        return False


_COMPARISONS: dict[type, Callable[[Value, Value], bool]] = {
    **dict.fromkeys((str, int, bytes, bytearray), lambda a, b: bool(a == b)),
    **dict.fromkeys((list, tuple), _same_items),
    **dict.fromkeys(MAPPINGS, _same_entries),
    **dict.fromkeys((set, frozenset), _same_members),
    deque: lambda a, b: a.maxlen == b.maxlen and _same_items(a, b),
}


def same(a: Value, b: Value) -> bool:
    """Whether two values are surely alike. Unlike `==`, it tells 1 from 1.0 and True, and minds the order of keys."""
    if a is b:
        return True
    kind = _PLAIN.get(type(a), type(a))
    if kind is not _PLAIN.get(type(b), type(b)):
        return False
    if kind in _COMPARISONS:
        return _COMPARISONS[kind](a, b)
    if is_structure(kind):
        return _same_structure(a, b)
    return (kind in ATOMS or isinstance(a, PurePath)) and repr(a) == repr(b)
