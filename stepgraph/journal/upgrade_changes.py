"""The effects of format 1 as changes by path. Both are in their stored JSON form, so no class is needed.

Format 1 stored one `[kind, argument]` for each field that a step wrote:

    set, drop, append, merge  as the changes of those names, where `drop` is `delete`
    splice  (start, stop, part)
    patch   (entries, removed), for a dict or a set
    edit    a list of [path, value] and [path, start, stop, part]
    amend   {key: attributes}, for entries that are stepgraph's own objects
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

from stepgraph.errors import StoreError

Json: TypeAlias = Any


def _items(data: Json) -> list[Json]:
    """The items of a stored list, tuple or set."""
    items: list[Json] = data["v"] if isinstance(data, dict) else data
    return items


def _entries(data: Json) -> Iterable[tuple[Json, Json]]:
    """The entries of a stored dict. The members of a stored set come with None."""
    if data.get("$") == "set":
        return [(member, None) for member in data["v"]]
    if data.get("$") == "dict":
        return zip(data["v"][::2], data["v"][1::2], strict=True)
    return list(data.items())


def _edit(path: list[Json], *argument: Json) -> list[Json]:
    if len(argument) == 1:
        return ["set", path, argument[0]]
    return ["splice", path, {"$": "tuple", "v": list(argument)}]


def _patch(entries: Json, removed: Json) -> list[list[Json]]:
    deletions = [["delete", [key], None] for key in _items(removed)]
    return deletions + [["set", [key], value] for key, value in _entries(entries)]


def upgraded_effect(effect: list[Json]) -> list[list[Json]]:
    """One effect of format 1 as a list of `[op, path, value]`.

    Raises:
        StoreError: Format 1 had no such effect.
    """
    kind, argument = effect
    if kind in ("set", "append", "merge", "splice"):
        return [[kind, [], argument]]
    if kind == "drop":
        return [["delete", [], None]]
    if kind == "patch":
        return _patch(*_items(argument))
    if kind == "edit":
        return [_edit(*_items(edit)) for edit in _items(argument)]
    if kind == "amend":
        return [["set", [key, name], value] for key, changed in _entries(argument) for name, value in changed.items()]
    raise StoreError(f"The store is damaged: {kind!r} is not an effect of format 1.")
