"""The ids of a long list's items, kept so that adding an item does not search the whole list."""

from collections.abc import Callable, Iterable

from stepgraph.data.kinds import Immutable, Value

LONG = 128
"""A list up to this length is simply searched."""
_CACHE = "_item_keys"


class _Index:
    """Some items, and their ids."""

    def __init__(self, key: Callable[[Value], object] | None = None) -> None:
        self.key = key
        self.items: list[Value] = []
        self.keys: set[object] = set()

    def follow(self, items: list[Value], key: Callable[[Value], object]) -> bool:
        """Take in the items that were appended since. False if the list has changed in any other way."""
        added = items[len(self.items) :]
        self.items += added
        self.keys.update(map(key, added))
        return key is self.key and self.items == items

    def __reduce__(self) -> tuple[object, ...]:
        """A copy or a pickle of the item that holds it must not take the whole list along."""
        return _Index, ()


def held_keys(items: list[Value], key: Callable[[Value], object], wanted: Iterable[object]) -> set[object]:
    """Those of the `wanted` ids that one of the items has."""
    if len(items) <= LONG or not isinstance(items[LONG], Immutable):
        return set(wanted).intersection(map(key, items))
    # The index is a cache on one of the items, so it goes when they do. The first ones would not serve, since many
    # lists may open with the same objects. It is taken out while in use, so no two OS threads ever share it.
    caches = items[LONG].__dict__
    index = caches.pop(_CACHE, None)
    if index is None or not index.follow(items, key):
        index = _Index(key)
        index.follow(items, key)
    held: set[object] = index.keys.intersection(wanted)
    caches[_CACHE] = index
    return held
