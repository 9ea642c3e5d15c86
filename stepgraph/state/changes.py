"""A change to a value, by path: the one form in which a step's writes are applied, stored and read back.

    op      value                at the path
    set     the new value        A field, entry, item or attribute is now this. In a set, the path's member is added.
    delete  None                 A field, an entry or a member of a set is gone.
    splice  (start, stop, part)  This stretch of a list, tuple, deque or text is replaced.
    append  items or text        A reducer added this at the end.
    merge   entries or members   A reducer added these to a dict or set.

A path holds keys, indexes and attribute names. Applying a change needs no reducer and none of the user's classes.
Nothing here alters a value that it is given, so the values of successive steps share whatever did not change.
"""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TypeAlias

import msgspec

from stepgraph.data.copying import freeze, thaw
from stepgraph.data.kinds import ATOMS, Immutable, Value
from stepgraph.data.structures import attributes

Path: TypeAlias = tuple[object, ...]
Values: TypeAlias = dict[str, Value]

_INDEXED = (dict, list)
_CHANGEABLE = frozenset({dict, list, set})


class Change(msgspec.Struct, frozen=True, gc=False):
    """One change to a field.

    Attributes:
        op: "set", "delete", "splice", "append" or "merge".
        path: The keys, indexes and attribute names that lead from the field to what changed. Empty for the field.
        value: The argument of `op`.
    """

    op: str
    path: Path
    value: Value


Changes: TypeAlias = dict[str, Sequence[Change]]
"""The changes of one step, by field. A field that was written with an equal value has its key and no changes."""


def apply_changes(values: Values, batches: Iterable[Changes]) -> Values:
    """The values after these changes, as a new dict. Neither `values` nor the changes are altered.

    Each container on a path is copied once, however many changes pass through it. An object whose class is unknown may
    be a dict of its fields.
    """
    after = values.copy()
    drafts = None
    for changes in batches:
        for name in changes:
            for change in changes[name]:
                operation = None if change.path else change.op
                if operation == "set":
                    after[name] = change.value
                elif operation == "append" and type(after[name]) is list and after[name] is values.get(name):
                    after[name] = after[name] + list(change.value)
                else:
                    drafts = drafts or _Drafts()
                    drafts.apply(after, name, change)
    if drafts and drafts.unfinished:
        drafts.finish()
    return after


class _Text(list[str]):
    """The pieces of a text that is growing. Joining them at each change would take quadratic time."""

    def __init__(self, text: str) -> None:
        super().__init__([text])
        self.length = len(text)

    def extend(self, text: Value) -> None:
        self.append(text)
        self.length += len(text)


class _Drafts(msgspec.Struct):
    """The copies that one call of `apply_changes` has made, and so may change in place.

    A tuple, deque or text is a list while it is a draft, and `finish` turns it back.
    """

    _own: dict[int, object] = {}
    unfinished: list[tuple[Value, Callable[[Value], Value], Value]] = []

    def apply(self, parent: Value, key: Value, change: Change) -> None:
        for step in change.path:
            parent = self._draft(parent, key)
            key = step if type(step) in ATOMS else _own_key(parent, step)
        if change.op == "set":
            _put(parent, key, change.value)
        elif change.op == "append":
            self._draft(parent, key).extend(change.value)
        elif change.op == "merge":
            self._draft(parent, key).update(change.value)
        elif change.op == "splice":
            _splice(self._draft(parent, key), change.value)
        else:
            _delete(parent, key)

    def _draft(self, parent: Value, key: Value) -> Value:
        is_container = isinstance(parent, _INDEXED)
        value = parent[key] if is_container else getattr(parent, key)
        if id(value) in self._own:
            return value
        draft = value.copy() if type(value) in _CHANGEABLE else self._other_draft(parent, value)
        self._own[id(draft)] = draft
        if is_container:
            parent[key] = draft
        else:
            object.__setattr__(parent, key, draft)
        return draft

    def _other_draft(self, parent: Value, value: Value) -> Value:
        kind = type(value)
        if kind is str:
            draft: list[Value] = _Text(value)
            self.unfinished.append((parent, "".join, draft))
        elif kind is tuple or kind is deque:
            draft = list(value)
            self.unfinished.append((parent, tuple if kind is tuple else partial(deque, maxlen=value.maxlen), draft))
        else:
            return _without_caches(value)
        return draft

    def finish(self) -> None:
        """Turn the drafts back, innermost first. A later splice may have moved one, so each is looked for."""
        finished: dict[int, Value] = {}
        waiting = {id(parent): parent for parent, _, _ in self.unfinished}
        for _, restore, draft in reversed(self.unfinished):
            if id(draft) in waiting:
                _replace_drafts(waiting.pop(id(draft)), finished)
            finished[id(draft)] = restore(draft)
        for parent in waiting.values():
            _replace_drafts(parent, finished)


def _parts(parent: Value) -> Iterator[tuple[Value, Value]]:
    if isinstance(parent, list):
        return enumerate(parent)
    return iter((parent if isinstance(parent, dict) else attributes(parent)).items())


def _replace_drafts(parent: Value, finished: dict[int, Value]) -> None:
    for key, part in list(_parts(parent)):
        if id(part) in finished:
            _put(parent, key, finished[id(part)])


def _without_caches(value: Value) -> Value:
    """A shallow copy, without what was computed from the fields that are about to change."""
    if isinstance(value, Immutable):
        draft = object.__new__(type(value))
        fields = draft.__dict__
        fields.update(value.__dict__)
        for name in tuple(fields):
            if name[0] == "_":
                del fields[name]
        return draft
    draft = copy.copy(value)
    for name in list(getattr(draft, "__dict__", ())):
        if isinstance(getattr(type(draft), name, None), cached_property):
            del draft.__dict__[name]
    return draft


def _own_key(parent: Value, key: Value) -> Value:
    """An enum member of an unknown class is loaded as a dict, which only a search can find among the keys."""
    if type(key) in ATOMS or not isinstance(key, dict | tuple) or key in parent:
        return key
    return next((each for each in parent if each == key), key)


def _put(parent: Value, key: Value, value: Value) -> None:
    if isinstance(parent, _INDEXED):
        parent[key] = value
    elif isinstance(parent, set):
        parent.add(key)
    else:
        object.__setattr__(parent, key, freeze(value) if isinstance(parent, Immutable) else value)


def _delete(parent: Value, key: Value) -> None:
    if isinstance(parent, set):
        parent.discard(key)
    else:
        parent.pop(key, None)


def _splice(draft: Value, argument: Value) -> None:
    start, stop, part = argument
    if type(draft) is not _Text:
        draft[start:stop] = part
    elif start == draft.length:
        draft.extend(part)
    else:
        text = "".join(draft)
        draft[:] = text[:start], part, text[stop:]
        draft.length += len(part) - (stop - start)


def shown_change(changes: Sequence[Change], whole: Callable[[], Value]) -> Value:
    """One field's changes as users see them: a copy of what a reducer appended or merged, or else of the new value.

    Args:
        changes: The field's changes in one step.
        whole: Gives the field's value after them. It is called only if they do not tell enough.
    """
    if len(changes) == 1 and not changes[0].path and changes[0].op != "splice":
        return thaw(changes[0].value)
    if changes and changes[0].op == "merge":
        # The other changes are inside entries that were there already.
        entries, merged = whole(), thaw(changes[0].value)
        keys = (_own_key(entries, change.path[0]) for change in changes[1:])
        return {key: thaw(entries[key]) for key in keys} | merged
    return thaw(whole())
