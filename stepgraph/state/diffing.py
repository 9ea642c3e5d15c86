"""Finding the changes that turn one value into another. `changes.py` says what a change is."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from itertools import compress, count, repeat
from operator import is_, is_not

from stepgraph.data.comparing import same
from stepgraph.data.frozen import plain_type
from stepgraph.data.kinds import ATOMS, MAPPINGS, SEQUENCES, Value
from stepgraph.data.structures import attributes, is_structure, other_contents
from stepgraph.state.changes import Change, Path

FEW = 8
"""This many changes to one container are always acceptable, and a moving window is sought at this many places."""
SHORT_TEXT = 256
"""Text up to this length is stored whole."""

_ABSENT = object()


def diff(old: Value, new: Value, path: Path = ()) -> list[Change]:
    """The changes that turn `old` into exactly `new`. They hold parts of `new`, not copies.

    Args:
        old: The value before.
        new: The value after.
        path: Where the two lie in their field.
    """
    if old is new:
        return []
    kind = plain_type(old)
    changes = None
    if kind is type(new) or kind is plain_type(new):
        try:
            changes = _changes_within(kind, old, new, path)
        except RecursionError:  # Structures in memory may refer to each other.
            changes = None
    return [Change("set", path, new)] if changes is None else changes


def _changes_within(kind: type, old: Value, new: Value, path: Path) -> list[Change] | None:
    """The changes between two values of one class, or None if it is better to store the new one whole."""
    if kind is str:
        return _text_changes(old, new, path)
    if kind in SEQUENCES:
        return _sequence_changes(old, new, path)
    if kind in MAPPINGS:
        return _mapping_changes(old, new, path)
    if kind is set:
        return _set_changes(old, new, path)
    if kind not in ATOMS and is_structure(kind) and same(other_contents(old), other_contents(new)):
        return _mapping_changes(attributes(old), attributes(new), path)
    return [] if same(old, new) else None


def _text_changes(old: str, new: str, path: Path) -> list[Change] | None:
    if old == new:
        return []
    if len(old) > SHORT_TEXT and new.startswith(old):
        return [Change("splice", path, (len(old), len(old), new[len(old) :]))]
    return None


def _is_path_key(key: object) -> bool:
    """Whether a stored copy of this key will find its entry again. NaN would not, nor would a user's object."""
    if type(key) is tuple:
        return all(map(_is_path_key, key))
    return isinstance(key, Enum) or (type(key) in ATOMS and key == key)


def _unless_most(changes: list[Change], size: int, path: Path) -> list[Change] | None:
    """The changes to a container of `size` parts, or None if they replace most of it or cannot be stored."""
    replaced = sum(len(change.path) == len(path) + 1 and change.op != "splice" for change in changes)
    if changes and (replaced >= size or replaced > max(FEW, size // 2)):
        return None
    return changes if all(_is_path_key(change.path[len(path)]) for change in changes) else None


def keys_that_differ(old: dict[Value, Value], new: dict[Value, Value]) -> list[Value]:
    """The keys of `new` under which `old` does not hold the very same object. They are found at C speed."""
    return list(compress(new, map(is_not, new.values(), map(old.get, new, repeat(_ABSENT)))))


def _mapping_changes(old: dict[Value, Value], new: dict[Value, Value], path: Path) -> list[Change] | None:
    if old.keys().isdisjoint(new):
        return None if old or new else []
    if len(old) == len(new) and all(map(is_, old, new)):
        changes = [each for key in keys_that_differ(old, new) for each in _entry_changes(old[key], new[key], key, path)]
    else:
        changes = _changes_with_other_keys(old, new, path)
    return _unless_most(changes, len(new), path)


def _entry_changes(old: Value, new: Value, key: object, path: Path) -> list[Change]:
    return [] if same(old, new) else diff(old, new, (*path, key))


def _changes_with_other_keys(old: dict[Value, Value], new: dict[Value, Value], path: Path) -> list[Change]:
    """Keys stay for as long as they come in their old order. Any other is deleted, and set again at the end."""
    changes: list[Change] = []
    entries, kept = list(new.items()), 0
    for key, item in old.items():
        if kept < len(entries) and (key is entries[kept][0] or same(key, entries[kept][0])):
            if item is not entries[kept][1]:
                changes += _entry_changes(item, entries[kept][1], key, path)
            kept += 1
        else:
            changes.append(Change("delete", (*path, key), None))
    return changes + [Change("set", (*path, key), item) for key, item in entries[kept:]]


def _set_changes(old: set[Value], new: set[Value], path: Path) -> list[Change] | None:
    removed, added = old - new, new - old
    if not same(old - removed, new - added):  # Such as 1 in place of True.
        return None
    changes = [Change("delete", (*path, member), None) for member in sorted(removed, key=repr)]
    changes += (Change("set", (*path, member), None) for member in sorted(added, key=repr))
    return _unless_most(changes, len(new), path)


def _shared_start(a: Sequence[Value], b: Sequence[Value]) -> int:
    """How many leading items two sequences share. Items that are the same object are passed at C speed."""
    for at in compress(count(), map(is_not, a, b)):
        if not same(a[at], b[at]):
            return at
    return min(len(a), len(b))


def _overlap(first: Sequence[Value], second: Sequence[Value]) -> int:
    """How many items at the end of `first` also open `second`, or 0 if there are fewer than two."""
    at = -1
    # `index` searches at C speed. It raises if there is no such item, and so may an item's own `==`.
    with suppress(Exception):
        # Items may repeat, and trying each place would take quadratic time.
        for _ in range(FEW):
            at = first.index(second[0], at + 1, len(first) - 1)
            if _shared_start(first[at:], second) == len(first) - at:
                return len(first) - at
    return 0


def _window_changes(old: Sequence[Value], new: Sequence[Value], start: int, path: Path) -> list[Change] | None:
    """Two short splices, if items left the stretch at `start` at one end and others came at the other."""
    stop, nothing = start + len(old), new[:0]
    forward, backward = _overlap(old, new), _overlap(new, old)
    if 2 * max(forward, backward) < min(len(old), len(new)) or not (forward or backward):
        return None
    if forward >= backward:
        splices = [(stop, stop, new[forward:]), (start, stop - forward, nothing)]
    else:
        splices = [(start + backward, stop, nothing), (start, start, new[:-backward])]
    return [Change("splice", path, splice) for splice in splices]


def _item_changes(old: Sequence[Value], new: Sequence[Value], start: int, path: Path) -> list[Change]:
    return [change for at, item in enumerate(old) for change in diff(item, new[at], (*path, start + at))]


def _sequence_changes(old: Value, new: Value, path: Path) -> list[Change] | None:
    if type(old) is deque:
        if old.maxlen != new.maxlen:
            return None
        old, new = list(old), list(new)
    start = _shared_start(old, new)
    end = _shared_start(old[start:][::-1], new[start:][::-1])
    before, after = old[start : len(old) - end], new[start : len(new) - end]
    if not before and not after:
        return []
    changes = _window_changes(before, after, start, path)
    if changes is None and len(before) == len(after):
        changes = _unless_most(_item_changes(before, after, start, path), len(new), path)
    if changes is None and start + end:
        changes = [Change("splice", path, (start, len(old) - end, after))]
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
    return Change("merge", (), {key: item for key, item in new.items() if key not in old or not same(old[key], item)})
