"""Effects: what a step did to one field, in a form that can be applied again without any reducer.

An effect is an operation and its argument:

    set     value                   the field is now this
    drop    None                    the field is gone
    append  list or text            a reducer added this at the end
    merge   dict or set             a reducer added these entries
    amend   {key: attributes}       these attributes changed, of entries that are our own frozen dataclasses
    splice  [start, stop, part]     this stretch of a list or text was replaced
    patch   [entries, removed]      these entries of a dict or set changed, and these keys went
    edit    [edit, ...]             changes further in, as `edits.py` makes and applies them

The last four keep a small change to a large value small. But for `set`, `drop` and `edit`, the field is a container.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress, count
from operator import is_not
from typing import Any

from stepgraph.frozen import FrozenDict, FrozenList, FrozenSet, Immutable, same

Effect = tuple[str, Any]
Splice = tuple[int, int, Any]

SMALL = 8
_extend, _update = list.extend, dict.update
SHORT_TEXT = 256


def applied(value: Any, effects: Iterable[Effect]) -> Any:
    """A copy of the frozen container `value`, changed by these effects, whose arguments are frozen too."""
    if type(value) is str:
        for op, argument in effects:
            value += argument if op == "append" else argument[2]
        return value
    new = type(value)(value)
    loose = value.loose
    for op, part in effects:
        if op == "append":
            list.extend(new, part)
        elif op == "amend":
            dict.update(new, {key: replace(new[key], **attributes) for key, attributes in part.items()})
            continue
        elif op == "splice":
            start, stop, part = part
            list.__setitem__(new, slice(start, stop), part)
        else:
            kind: Any = dict if type(new) is FrozenDict else set
            if op == "patch":
                part, removed = part
                for key in removed:
                    (dict.pop if kind is dict else set.remove)(new, key)
            kind.update(new, part)
        loose = loose or part.loose
    if loose:
        new.loose = True
    return new


def appended(old: FrozenList, part: FrozenList) -> tuple[FrozenList, Effect]:
    new = FrozenList(old)
    _extend(new, part)
    if old.loose or part.loose:
        new.loose = True
    return new, ("append", part)


def merged(old: FrozenDict, part: Any) -> tuple[FrozenDict, Effect]:
    new = FrozenDict(old)
    _update(new, part)
    if old.loose or part.loose:
        new.loose = True
    amended = {}
    entry: Any
    for key, entry in part.items():
        if not (type(before := old.get(key)) is type(entry) and isinstance(entry, Immutable)):
            return new, ("merge", part)
        amended[key] = entry.changed_from(before)
    return new, ("amend", amended) if amended else ("merge", part)


def _shared_start(a: Iterable[Any], b: Iterable[Any], most: int) -> int:
    """How many leading items two lists share. Items that are the same object are passed at C speed."""
    first, second = list(a), list(b)
    for at in compress(count(), map(is_not, first, second)):
        if at >= most or not same(first[at], second[at]):
            return min(at, most)
    return most


def shared_ends(old: Sequence[Any], new: Sequence[Any]) -> tuple[int, int]:
    """How many items two sequences share at their start, and how many more at their end."""
    most = min(len(old), len(new))
    start = _shared_start(old, new, most)
    return start, _shared_start(reversed(old), reversed(new), most - start) if start < most else 0


def _overlap(first: Sequence[Any], second: Sequence[Any]) -> int:
    """How many items at the end of `first` also open `second`, or 0 if they are few."""
    at = -1
    # `index` searches at C speed. It raises if there is no such item, and so may an item's own `==`.
    with suppress(Exception):
        # Items may repeat, and trying each place would take quadratic time.
        for _ in range(SMALL):
            at = first.index(second[0], at + 1, len(first) - SMALL)
            if (kept := len(first) - at) <= len(second) and _shared_start(first[at:], second, kept) == kept:
                return kept
    return 0


def slide(old: Sequence[Any], start: int, stop: int, part: Sequence[Any]) -> list[Splice] | None:
    """A splice as two short ones, if it moves a window: items left at one end, and others came at the other."""
    if stop - start <= SMALL or len(part) <= SMALL:
        return None
    stretch = old[start:stop]
    if kept := _overlap(stretch, part):
        return [(stop, stop, part[kept:]), (start, stop - kept, part[:0])]
    if kept := _overlap(part, stretch):
        return [(start + kept, stop, part[:0]), (start, start, part[:-kept])]
    return None


def _list_difference(old: FrozenList, new: list[Any]) -> Effect | None:
    start, end = shared_ends(old, new)
    if start < len(old) and not start + end:
        return None
    return "splice", (start, len(old) - end, new[start : len(new) - end])


def _dict_difference(old: FrozenDict, new: dict[Any, Any]) -> Effect | None:
    removed = [key for key in old if key not in new] if not old.keys() <= new.keys() else []
    kept = [key for key in old if key in new] if removed else list(old)
    # A patch cannot reorder keys.
    if _shared_start(kept, new, len(kept)) < len(kept):
        return None
    changed = {key: item for key, item in new.items() if key not in old or not same(old[key], item)}
    return "patch", (changed, FrozenList(removed))


def difference(old: Any, new: Any) -> Effect | None:
    """A splice or patch that turns `old` into `new`, or None if they have too little in common."""
    kind, other = type(old), type(new)
    if kind is FrozenList and other in (list, FrozenList):
        return _list_difference(old, new)
    if kind is FrozenDict and other in (dict, FrozenDict):
        return _dict_difference(old, new)
    if kind is FrozenSet and other in (set, FrozenSet) and {*map(type, old), *map(type, new)} <= {str, int}:
        return "patch", (new - old, FrozenList(old - new))
    if kind is str and other is str and new.startswith(old):
        return "splice", (len(old), len(old), new[len(old) :])
    return None


def worth_a_difference(old: Any) -> bool:
    """Whether a value is large enough to store a change to it, rather than the new value."""
    kind = type(old)
    if kind is str:
        return len(old) > SHORT_TEXT
    return (kind is FrozenList or kind is FrozenDict or kind is FrozenSet) and len(old) > SMALL


def as_addition(effect: Effect, old: Any) -> Effect:
    """`effect` as an append or a merge, if it only adds."""
    op, argument = effect
    if op == "splice" and argument[0] == len(old):
        return "append", argument[2]
    if op == "patch" and not argument[1]:
        return "merge", argument[0]
    return effect
