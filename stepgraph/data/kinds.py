"""The kinds of value that need no copy, and the bases of stepgraph's own stored classes."""

from collections import Counter, OrderedDict, deque
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

Value: TypeAlias = Any
"""Whatever a user may put into the state."""

ATOMS: set[type] = {type(None), bool, int, float, complex, str, bytes, range}
ATOMS |= {Decimal, UUID, date, datetime, time, timedelta, timezone}
"""Types whose instances cannot change at any depth."""

BUILT_IN: dict[str, type] = {}
"""Our own dataclasses, which every store can hold, by the name under which they are stored."""

MAPPINGS = (dict, OrderedDict, Counter)
SEQUENCES = (list, tuple, deque)


class Storable:
    """Base of our own frozen dataclasses."""

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("stepgraph."):
            BUILT_IN["." + cls.__name__] = cls


class Immutable(Storable):
    """A Storable that freezes whatever it is given, and so is shared without a look inside.

    An attribute whose name starts with an underscore is a cache, and is neither stored nor compared.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("stepgraph."):
            ATOMS.add(cls)
