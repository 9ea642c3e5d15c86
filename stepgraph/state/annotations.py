"""What stepgraph offers for a field's `Annotated`: two marks, and the reducers that its own state uses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from stepgraph.data.kinds import Value
from stepgraph.keywords import suggests_keywords
from stepgraph.state.item_keys import held_keys

Reducer: TypeAlias = Callable[[Value, Value], Value]


@suggests_keywords
@dataclass(frozen=True)
class PerTurn:
    """In `Annotated`: the field holds `start` again at the start of each turn, and of each visit to a child graph.

    Attributes:
        start: The value with which the field begins.
    """

    start: object = None


@dataclass(frozen=True)
class Private:
    """In `Annotated`: the field is not shared between a graph and its child graphs."""


@dataclass(frozen=True)
class Append:
    """A reducer that appends to a list.

    Attributes:
        items: Makes the list of new items from an update.
        kinds: The classes of which a list is its own list of new items, so that `items` need not be called.
        key: Gives an item's id, or None. An item whose id the list already holds is not added.
    """

    items: Callable[[Value], list[Value]]
    kinds: frozenset[type] = frozenset()
    key: Callable[[Value], object] | None = None

    def __call__(self, old: list[Value], update: Value) -> list[Value]:
        return old + self.unseen(old, self.items(update))

    def unseen(self, old: list[Value], items: list[Value]) -> list[Value]:
        """The items that are to be added to `old`. That is searched only if one of them has an id."""
        if self.key is None or not any(map(self.key, items)):
            return items
        seen, new = held_keys(old, self.key, map(self.key, items)), []
        for item in items:
            key = self.key(item)
            if key is None or key not in seen:
                seen.add(key)
                new.append(item)
        return new


@dataclass(frozen=True)
class Merge:
    """A reducer that adds entries to a dict.

    Attributes:
        combine: Makes an entry from the one that is there and the new one. It must alter neither.
    """

    combine: Reducer

    def __call__(self, old: dict[Value, Value], update: dict[Value, Value]) -> dict[Value, Value]:
        return old | {key: self.combine(old[key], new) if key in old else new for key, new in update.items()}
