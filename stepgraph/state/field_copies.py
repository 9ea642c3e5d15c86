"""The copy of one field's value that user code gets, and the test of whether that code has changed it."""

import operator
from collections import deque
from collections.abc import Callable, Collection, Iterable
from enum import Enum
from functools import partial
from itertools import chain
from pathlib import PurePath
from typing import TypeAlias

from stepgraph.data.comparing import same
from stepgraph.data.copying import thaw
from stepgraph.data.kinds import ATOMS, MAPPINGS, Immutable, Value
from stepgraph.data.structures import attributes, is_frozen_structure, is_structure
from stepgraph.pydantic_internals import hidden_of, is_model
from stepgraph.state.field_types import holds_only_atoms, options
from stepgraph.state.fields import Field
from stepgraph.state.twins import Twinning

LARGE = 8
"""With up to this many containers, a copy is quicker to copy again than to search for what it shares."""


class FieldCopy:
    """A copy of a container whose items are all immutable.

    Attributes:
        name: The field's name.
        original: The run's own value.
        value: The copy.
        is_shareable: Whether tasks that run side by side may hold it together.
        holders: How often it has been handed out since it was last seen to be unchanged.
    """

    __slots__ = ("_equal", "holders", "name", "original", "value")
    is_shareable = True

    def __init__(self, name: str, original: Value, equal: Callable[[Value, Value], bool]) -> None:
        self.name = name
        self.original = original
        self.value = original.copy()
        self.holders = 0
        self._equal = equal

    def is_reusable(self) -> bool:
        """Whether the copy is surely unchanged."""
        return self._equal(self.value, self.original)

    def changed_type(self) -> type | None:
        """`list`, `dict` or `set` if one of the state's own containers was changed in place, and otherwise None."""
        return None if self.is_reusable() else type(self.value)


class _Snapshot:
    """The objects that some containers held, so that a change to any of them can be seen at C speed."""

    def __init__(self, containers: list[Collection[Value]]) -> None:
        self.containers = containers
        # Iterating over a dict gives only its keys. A view of its values follows later changes.
        self._watched = containers + [each.values() for each in containers if isinstance(each, dict)]
        self._sizes = list(map(len, containers))
        self._held = list(chain.from_iterable(self._watched))

    def is_unchanged(self) -> bool:
        has_its_sizes = self._sizes == list(map(len, self.containers))
        return has_its_sizes and all(map(operator.is_, chain.from_iterable(self._watched), self._held))


class _Contents:
    """The containers inside some values.

    Attributes:
        outer: The lists, dicts and sets that are not inside a mutable object. User code must not change these.
        inner: The containers that make up mutable objects, such as the `__dict__` of a model.
        has_opaque: Whether there is an object in which a change cannot be seen.
    """

    def __init__(self, values: Iterable[Value]) -> None:
        self.outer: list[Collection[Value]] = []
        self.inner: list[Collection[Value]] = []
        self.has_opaque = False
        objects = self._walk(list(values), self.outer)
        seen: set[int] = set()
        while objects:
            mutable = objects.pop()
            if id(mutable) not in seen:  # Objects may refer to each other.
                seen.add(id(mutable))
                objects += self._walk(self._open(mutable), self.inner)

    def _walk(self, waiting: list[Value], found: list[Collection[Value]]) -> list[Value]:
        """Add the lists, dicts and sets in `waiting` to `found`, and return the mutable objects where that stops."""
        objects = []
        while waiting:
            value = waiting.pop()
            kind = type(value)
            if kind in ATOMS:
                continue
            if kind in (dict, list, set):
                found.append(value)
                parts = value.values() if kind is dict else value
            elif kind in (tuple, frozenset):
                parts = value
            elif _holds_only_frozen_fields(value):
                parts = attributes(value).values()
            else:
                objects.append(value)
                continue
            if not ATOMS.issuperset(map(type, parts)):
                waiting += parts
        return objects

    def _open(self, mutable: Value) -> list[Value]:
        """The parts of a mutable object."""
        kind = type(mutable)
        if kind is deque or kind in MAPPINGS:
            self.inner.append(mutable)
            return list(mutable if kind is deque else mutable.values())
        if is_model(kind):
            return [mutable.__dict__, *hidden_of(mutable)]
        if is_structure(kind) and not hasattr(kind, "__slots__"):
            return [mutable.__dict__]
        self.has_opaque |= not isinstance(mutable, Enum | PurePath)
        return []


def _holds_only_frozen_fields(value: object) -> bool:
    """The extra fields and private attributes of a frozen model can still be changed."""
    kind = type(value)
    return is_frozen_structure(kind) and not (is_model(kind) and any(hidden_of(value)[1:]))


class _Watch:
    """Some of the containers inside a copy, and what they held when the copy was handed out."""

    def __init__(self, contents: _Contents) -> None:
        self.outer, self.inner = _Snapshot(contents.outer), _Snapshot(contents.inner)
        self.has_opaque = contents.has_opaque
        self.size = len(contents.outer) + len(contents.inner)

    def after(self, twinning: Twinning) -> tuple["_Watch", int]:
        """A watch on these containers and the new ones, and how many containers the twinning has left behind."""
        contents, dropped = _Contents(twinning.converted), _Contents(twinning.dropped)
        gone = set(map(id, chain(twinning.replaced, dropped.outer, dropped.inner)))
        kept = [each for each in self.outer.containers if id(each) not in gone]
        contents.outer = twinning.built + contents.outer + kept
        contents.inner += [each for each in self.inner.containers if id(each) not in gone]
        contents.has_opaque |= self.has_opaque
        return _Watch(contents), len(gone)


_NO_WATCH = _Watch(_Contents([]))


class NestedCopy(FieldCopy):
    """A deep copy of any value.

    A change inside a mutable object, such as a model, is no error: it counts if it is returned, and is otherwise
    forgotten. So a copy that holds such objects is given to one task at a time.

    The copy of a field's next value reuses the unchanged parts of this one, and the watch on them too. That watch
    then covers some containers that are no longer in the value, so it is made anew once those may be many.
    """

    __slots__ = ("_left_behind", "_watches", "is_shareable")
    _watches: tuple[_Watch, ...]
    """One on all containers of an earlier copy, and perhaps one on those that have come since."""

    def __init__(self, name: str, original: Value, previous: FieldCopy | None) -> None:
        self.name = name
        self.original = original
        self.holders = 0
        self._watches, self._left_behind = (), 0
        if isinstance(previous, NestedCopy):
            self._take_over_from(previous)
        else:
            self.value = thaw(original)
        self._watches = self._watches or (_Watch(_Contents([self.value])),)
        self.is_shareable = not any(watch.inner.containers or watch.has_opaque for watch in self._watches)

    def _take_over_from(self, previous: "NestedCopy") -> None:
        twinning = Twinning(lambda part, _: thaw(part))
        self.value = twinning.twin(self.original, previous.original, previous.value)
        earlier, recent, *_ = *previous._watches, _NO_WATCH
        recent, left_behind = recent.after(twinning)
        left_behind += previous._left_behind
        if 4 * (recent.size + left_behind) < earlier.size:
            self._watches, self._left_behind = (earlier, recent), left_behind

    @property
    def is_large(self) -> bool:
        """Whether it is worth looking for its parts in another value."""
        return self._watches[0].size > LARGE

    def changed_type(self) -> type | None:
        changed = [watch.outer for watch in self._watches if not watch.outer.is_unchanged()]
        if not changed or same(self.value, self.original):
            return None
        return type(changed[0].containers[0])

    def is_reusable(self) -> bool:
        for watch in self._watches:
            if watch.has_opaque or not watch.outer.is_unchanged():
                return False
            if watch.inner.containers and not watch.inner.is_unchanged():
                return False
        return True


def _is_same_dict(copy: dict[Value, Value], original: dict[Value, Value]) -> bool:
    """`same`, with a shortcut for a shallow copy, which holds the very objects of its original."""
    if len(copy) != len(original):
        return False
    holds_them = all(map(operator.is_, copy, original)) and all(map(operator.is_, copy.values(), original.values()))
    return holds_them or same(copy, original)


Copier: TypeAlias = Callable[[Value, FieldCopy | None], FieldCopy]
"""Makes the copy of a field's value. It is given the unchanged copy of the field's previous value, if there is one."""


def copier_for(field: Field) -> Copier:
    """The quickest way to copy and compare the values that the field's annotation allows."""
    container, parameters = field.type.container, field.type.parameters
    if container is None or not all(map(holds_only_atoms, parameters)):
        return partial(NestedCopy, field.name)
    # `==` is many times as fast as `same`, but it takes 1 for True and ignores the order of keys.
    is_exact = container is not dict and all(
        kind is str or issubclass(kind, Immutable) for kind in options(parameters[0])
    )
    equal: Callable[[Value, Value], bool] = operator.eq if is_exact else same
    if container is dict:
        equal = _is_same_dict

    def copy(original: Value, previous: FieldCopy | None) -> FieldCopy:
        if type(original) is container:
            return FieldCopy(field.name, original, equal)
        return NestedCopy(field.name, original, previous)  # A default is not checked, and may be of another type.

    return copy
