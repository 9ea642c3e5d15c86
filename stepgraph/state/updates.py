"""Wrappers that say how a value of an update meets its field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stepgraph.frozen import Storable


@dataclass(frozen=True)
class Overwrite(Storable):
    """Set a field without its reducer."""

    value: Any


@dataclass(frozen=True)
class Writes(Storable):
    """Several updates to one field, which go through its reducer in order."""

    values: Sequence[Any]


@dataclass(frozen=True)
class Entries(Storable):
    """Entries for a dict field, which join those that it has even if it has no reducer."""

    value: Mapping[Any, Any]
