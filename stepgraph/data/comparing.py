"""Telling whether two values are surely alike, more strictly than `==` does."""

from collections import deque
from collections.abc import Callable, Collection
from operator import is_
from pathlib import PurePath

from stepgraph.data.frozen import PLAIN_TYPES
from stepgraph.data.kinds import ATOMS, MAPPINGS, Value
from stepgraph.data.structures import attributes, is_structure, other_contents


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
    kind = PLAIN_TYPES.get(type(a), type(a))
    if kind is not PLAIN_TYPES.get(type(b), type(b)):
        return False
    if kind in _COMPARISONS:
        return _COMPARISONS[kind](a, b)
    if is_structure(kind):
        return _same_structure(a, b)
    return (kind in ATOMS or isinstance(a, PurePath)) and repr(a) == repr(b)
