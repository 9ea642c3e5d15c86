"""Changes inside a value, so that a long list in a dict, a tuple or a model is not stored again with each new item.

An edit is `[path, value]`, which puts a value there, or `[path, start, stop, part]`, which replaces a stretch of the
list, tuple or text there. A path holds keys, indexes and attribute names.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any

from stepgraph.frozen import ATOMS, attributes, freeze, plain_type, same, thaw
from stepgraph.state.effects import SHORT_TEXT, SMALL, Effect, applied, shared_ends, slide

Edit = list[Any]


def _fields(record: Any) -> dict[str, Any] | None:
    """The fields of a dataclass or model that holds nothing else."""
    if not (hasattr(record, "__dataclass_fields__") or hasattr(record, "__pydantic_fields__")):
        return None
    hidden = getattr(record, "__pydantic_private__", None) or getattr(record, "__pydantic_extra__", None)
    fields = attributes(record)
    return fields if not hidden and getattr(record, "__dict__", fields).keys() == fields.keys() else None


def _edits(old: Any, new: Any, path: list[Any]) -> Iterator[Edit]:
    kind = plain_type(old)
    if kind is not plain_type(new) or (kind in ATOMS and kind is not str):
        yield [path, new]
    elif kind is str:
        grew = len(old) > SHORT_TEXT and new.startswith(old)
        yield [path, len(old), len(old), new[len(old) :]] if grew else [path, new]
    elif kind is list or kind is tuple:
        yield from _sequence_edits(old, new, path)
    elif kind is dict and len(old) <= len(new) and all(map(same, old, new)):
        yield from _entry_edits(old, new, path)
    elif (ours := _fields(old)) and (theirs := _fields(new)) and _given(old) == _given(new):
        yield from _entry_edits(ours, theirs, path)
    else:
        yield [path, new]


def _sequence_edits(old: Sequence[Any], new: Sequence[Any], path: list[Any]) -> Iterator[Edit]:
    start, end = shared_ends(old, new)
    splice = start, len(old) - end, new[start : len(new) - end]
    if len(old) == len(new) == start + end + 1:
        yield from _edits(old[start], new[start], [*path, start])
    elif splices := slide(old, *splice):
        yield from ([path, *each] for each in splices)
    else:
        yield [path, *splice] if start + end > SMALL else [path, new]


def _given(record: Any) -> Any:
    return getattr(record, "__pydantic_fields_set__", None)


def _entry_edits(old: dict[Any, Any], entries: dict[Any, Any], path: list[Any]) -> Iterator[Edit]:
    for key, item in entries.items():
        if key not in old:
            yield [[*path, key], item]
        elif not same(old[key], item):
            yield from _edits(old[key], item, [*path, key])


def narrowed(old: Any, effect: Effect) -> Effect:
    """`effect` as edits, if that spares storing a long list, tuple or text again."""
    op, argument = effect
    if op == "patch" and not argument[1]:
        op, argument = "merge", argument[0]
    try:
        if op == "set" and type(old) not in ATOMS:
            edits = list(_edits(old, argument, []))
        elif op == "merge" and isinstance(old, dict):
            edits = list(_entry_edits(old, argument, []))
        elif op == "splice" and isinstance(old, list) and argument[1] - argument[0] == len(argument[2]) == 1:
            edits = list(_edits(old[argument[0]], argument[2][0], [argument[0]]))
        else:
            return effect
    except RecursionError:
        return effect
    return ("edit", freeze(edits)) if any(len(edit) == 4 for edit in edits) else effect


def _apply(value: Any, path: Sequence[Any], change: Sequence[Any], own: dict[int, Any]) -> Any:
    """Whatever lies on the path is copied once, and from then on changed in place. `own` holds those copies."""
    if not path and len(change) == 1:
        return change[0]
    if id(value) not in own and type(value) not in (str, tuple):
        value = copy.copy(value)
        own[id(value)] = value
    if not path:
        start, stop, part = change
        if type(value) is not list:
            return value[:start] + part + value[stop:]
        value[start:stop] = part
        return value
    key, *rest = path
    is_container = isinstance(value, dict | list | tuple)
    item = (value[key] if is_container else getattr(value, key)) if rest or len(change) > 1 else None
    item = _apply(item, rest, change, own)
    if type(value) is tuple:
        return (*value[:key], item, *value[key + 1 :])
    if is_container:
        value[key] = item
    else:
        object.__setattr__(value, key, item)
    return value


def after_effects(value: Any, effects: Iterable[Effect]) -> Any:
    """A frozen copy of `value` after effects of any kind but `set` and `drop`."""
    for is_edit, group in groupby(effects, lambda effect: effect[0] == "edit"):
        if not is_edit:
            value = applied(value, group)
            continue
        own: dict[int, Any] = {}
        for path, *change in chain.from_iterable(edits for _, edits in group):
            value = _apply(value, path, thaw(change), own)
        value = freeze(value, 0, True)
    return value
