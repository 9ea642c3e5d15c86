"""Read-only values, so that state can be shared between steps instead of copied.

`freeze` makes a private version of a value that nobody else can change. Lists, dicts and sets become read-only
subclasses. Frozen dataclasses and models are shared. Any other object is kept as a deep copy, and a container that
holds one is marked `loose`: it has to be copied again each time it is handed out.
"""

import copy
import dataclasses
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from typing import Any, NoReturn, TypeVar
from uuid import UUID

from stepgraph.errors import ReadOnlyError, StateError

T = TypeVar("T")
MAX_DEPTH = 90

ATOMS: set[type] = {type(None), bool, int, float, complex, str, bytes, range}
ATOMS |= {Decimal, UUID, date, datetime, time, timedelta, timezone}
"""Types whose instances cannot change at any depth."""

BUILT_IN: dict[str, type] = {}
"""Our own dataclasses, which every store can hold, by the name under which they are stored."""


class Storable:
    """Base of our own frozen dataclasses."""

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("stepgraph."):
            BUILT_IN["." + cls.__name__] = cls


class Immutable(Storable):
    """One that freezes whatever it is given, and so is shared without a look inside."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("stepgraph."):
            ATOMS.add(cls)

    def changed_from(self, other: Any) -> dict[str, Any]:
        """The fields in which it may differ from another of its class."""
        ours, theirs = self.__dict__, other.__dict__
        changed = {}
        for name in theirs | ours:
            if (name not in ours or ours[name] is not theirs.get(name, self)) and name[0] != "_":
                changed[name] = getattr(self, name)
        return changed


def _refuse(self: Any, *_: Any, **__: Any) -> NoReturn:
    kind = _PLAIN[type(self)].__name__
    fix = {"list": "[*old, item]", "dict": "{**old, key: value}", "set": "old | {item}"}[kind]
    raise ReadOnlyError(
        f"This {kind} belongs to the state and cannot be changed in place. Return the change instead: "
        f"{{'field': {fix}}}, or only the new part if the field has a reducer. To work on it, take a .copy()."
    )


class FrozenList(list[Any]):
    """A list that refuses changes. Its copies are plain lists."""

    loose = False
    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce_ex__(self, _: Any) -> Any:
        return list, (list(self),)


class FrozenDict(dict[Any, Any]):
    """A dict that refuses changes. Its copies are plain dicts."""

    loose = False
    update = setdefault = pop = popitem = clear = _refuse
    __setitem__ = __delitem__ = __ior__ = _refuse

    def __reduce_ex__(self, _: Any) -> Any:
        return dict, (dict(self),)


class FrozenSet(set[Any]):
    """A set that refuses changes. Its copies are plain sets."""

    loose = False
    add = discard = remove = pop = clear = update = _refuse
    difference_update = intersection_update = symmetric_difference_update = _refuse
    __ior__ = __iand__ = __isub__ = __ixor__ = _refuse

    def __reduce_ex__(self, _: Any) -> Any:
        return set, (set(self),)

    def __repr__(self) -> str:
        return repr(set(self))


_PLAIN: dict[type, type] = {FrozenList: list, FrozenDict: dict, FrozenSet: set}
_only_atoms = ATOMS.issuperset
_new, _put = object.__new__, object.__setattr__


def plain_type(value: Any) -> type:
    """Its class, as a message names it: a read-only list is a list."""
    return _PLAIN.get(type(value), type(value))


def attributes(value: Any) -> dict[str, Any]:
    """The fields of a dataclass instance or a pydantic model."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {name: value.__dict__[name] for name in type(value).model_fields}


def _per_class(function: Callable[[Any], T]) -> Callable[[Any], T]:
    return lru_cache(maxsize=1024)(function)


@_per_class
def _is_frozen_class(kind: Any) -> bool:
    if hasattr(kind, "__dataclass_params__"):
        return bool(kind.__dataclass_params__.frozen)
    return hasattr(kind, "__pydantic_fields__") and bool(kind.model_config.get("frozen"))


def _is_frozen_record(value: Any) -> bool:
    return _is_frozen_class(type(value)) and not (
        getattr(value, "__pydantic_private__", None) or getattr(value, "__pydantic_extra__", None)
    )


def _rebuilt(record: Any, fields: dict[str, Any]) -> Any:
    record = copy.copy(record)
    for name, item in fields.items():
        object.__setattr__(record, name, item)
    return record


def is_loose(value: Any) -> bool:
    """Whether a result of `freeze` still holds something that can be changed."""
    kind = type(value)
    if kind in ATOMS:
        return False
    if kind in _PLAIN:
        return bool(value.loose)
    if kind is tuple or kind is frozenset:
        return any(map(is_loose, value))
    if _is_frozen_record(value):
        return any(map(is_loose, attributes(value).values()))
    return not isinstance(value, (Enum, PurePath))


def _frozen_set(members: set[Any]) -> FrozenSet:
    if not any(map(is_loose, members)):
        return FrozenSet(members)
    frozen = FrozenSet(map(thaw, members))
    frozen.loose = True
    return frozen


def freeze(value: Any, depth: int = 0, loaded: bool = False) -> Any:
    """A version of `value` that its giver can no longer change. Raises StateError past MAX_DEPTH levels.

    A value that was just `loaded` has no other holder and was accepted once, so it is neither copied nor measured.
    """
    kind = type(value)
    if kind in ATOMS or kind in _PLAIN:
        return value
    if depth >= MAX_DEPTH and not loaded:
        raise StateError(f"A value is nested more than {MAX_DEPTH} levels deep, or contains itself.")
    depth += 1
    frozen: FrozenList | FrozenDict
    if kind is dict:
        if _only_atoms(map(type, value.values())):
            return FrozenDict(value)
        frozen = FrozenDict({key: freeze(item, depth, loaded) for key, item in value.items()})
        frozen.loose = any(map(is_loose, frozen.values()))
        return frozen
    if kind is list:
        if _only_atoms(map(type, value)):
            return FrozenList(value)
        frozen = FrozenList([freeze(item, depth, loaded) for item in value])
        frozen.loose = any(map(is_loose, frozen))
        return frozen
    if kind is set:
        return FrozenSet(value) if _only_atoms(map(type, value)) else _frozen_set(value)
    if kind is tuple:
        return tuple([freeze(item, depth, loaded) for item in value])
    if _is_frozen_record(value):
        return _rebuilt(value, {name: freeze(item, depth, loaded) for name, item in attributes(value).items()})
    try:
        return value if loaded else thaw(value)
    except Exception as error:
        raise StateError(f"A {kind.__name__} cannot be copied, so it cannot be state. Pass it in deps.") from error


def thaw(value: Any) -> Any:
    """A copy of a frozen value in plain containers, which its holder may change."""
    if type(value) in ATOMS:
        return value
    try:
        return _copier(type(value))(value)
    except RecursionError:  # Objects in memory may refer to each other.
        return copy.deepcopy(value)


def _copy_list(items: list[Any]) -> list[Any]:
    if _only_atoms(map(type, items)):
        return list(items)
    return [item if type(item) in ATOMS else _copier(type(item))(item) for item in items]


def _copy_dict(entries: dict[Any, Any]) -> dict[Any, Any]:
    twin = entries.copy()
    for key, item in entries.items():
        if type(item) not in ATOMS:
            twin[key] = _copier(type(item))(item)
    return twin


def _copy_record(record: Any) -> Any:
    twin = _new(type(record))
    _put(twin, "__dict__", _copy_dict(record.__dict__))
    return twin


def _copy_model(model: Any) -> Any:
    twin, extra, private = _copy_record(model), model.__pydantic_extra__, model.__pydantic_private__
    _put(twin, "__pydantic_fields_set__", model.__pydantic_fields_set__.copy())
    if model.__pydantic_root_model__ and extra is private is None:
        return twin
    _put(twin, "__pydantic_extra__", extra if extra is None else _copy_dict(extra))
    _put(twin, "__pydantic_private__", private if private is None else _copy_dict(private))
    return twin


@_per_class
def _copier(kind: Any) -> Callable[[Any], Any]:
    """What `deepcopy` does, several times as fast, for the classes that leave their copying to it."""
    plain = _PLAIN.get(kind, kind)
    if plain is list or plain is dict:
        return _copy_list if plain is list else _copy_dict
    if kind is tuple:
        return lambda items: tuple(_copy_list(items))
    names = {name for base in kind.__mro__[:-1] if not base.__module__.startswith("pydantic.") for name in vars(base)}
    if names.isdisjoint(("__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__new__")):
        if hasattr(kind, "__pydantic_fields_set__"):
            return _copy_model
        if hasattr(kind, "__dataclass_fields__") and not any(getattr(base, "__slots__", ()) for base in kind.__mro__):
            return _copy_record
    return copy.deepcopy


def lend(value: Any) -> Any:
    """A frozen value as user code may see it: itself, or a copy if it is loose. Its containers stay read-only."""
    kind = type(value)
    if kind is not FrozenList and kind is not FrozenDict:
        if not is_loose(value):
            return value
        return tuple(map(lend, value)) if kind is tuple else _frozen_set(value) if kind is FrozenSet else thaw(value)
    if not value.loose:
        return value
    lent = (
        FrozenList(map(lend, value))
        if kind is FrozenList
        else FrozenDict(zip(value, map(lend, value.values()), strict=True))
    )
    lent.loose = True
    return lent


def same(a: Any, b: Any) -> bool:
    """Whether two values are surely alike in type and meaning. Unlike `==`, it tells 1 from 1.0 and from True."""
    if a is b:
        return True
    kind = _PLAIN.get(type(a), type(a))
    if kind is not _PLAIN.get(type(b), type(b)):
        return False
    if kind is list or kind is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    if kind is dict:
        return len(a) == len(b) and all(map(same, a, b)) and all(map(same, a.values(), b.values()))
    if kind is set or kind is frozenset:
        return bool(a == b) and set(map(repr, a)) == set(map(repr, b))
    if kind is str or kind is int or kind is bytes:
        return bool(a == b)
    if hasattr(kind, "__dataclass_fields__"):
        return same(attributes(a), attributes(b))
    if hasattr(kind, "__pydantic_fields__"):
        return same(attributes(a), attributes(b)) and bool(a == b)
    return (kind in ATOMS or isinstance(a, PurePath)) and repr(a) == repr(b)
