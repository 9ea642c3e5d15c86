"""Wrappers that say how a value of an update meets its field."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from stepgraph.data.kinds import Storable, Value


@dataclass(frozen=True)
class Overwrite(Storable):
    """In an update: set a field without its reducer. The step's other updates to that field are applied on top.

    Attributes:
        value: The field's new value.
    """

    value: Value


@dataclass(frozen=True)
class Writes(Storable):
    """Several updates to one field, which go through its reducer in order."""

    values: Sequence[Value]


@dataclass(frozen=True)
class Entries(Storable):
    """Entries for a dict field, which join those that it has even if it has no reducer."""

    value: Mapping[Value, Value]


WRAPPERS = frozenset({Overwrite, Writes, Entries})
"""The classes that hold an update's value and say how it is to be applied."""


def flattened(updates: Iterable[Value]) -> list[Value]:
    """These updates to one field, with those inside a `Writes` in its place."""
    flat = []
    for update in updates:
        if type(update) is Writes:
            flat += flattened(update.values)
        else:
            flat.append(update)
    return flat
