"""Users' values inside records. They are decoded only when somebody reads them."""

from collections.abc import Callable
from functools import cached_property
from typing import Generic, TypeVar

from stepgraph.state.changes import Change, Changes

T = TypeVar("T", covariant=True)


class Payload(Generic[T]):
    """A value that belongs to the journal. Nothing may change it, so user code only ever gets a copy."""

    __slots__ = ("value",)

    def __init__(self, value: T) -> None:
        self.value = value


class StoredPayload(Payload[T]):
    """A payload that was read from a store. `data` is its JSON form, which is written again as it is."""

    def __init__(self, data: object, decode: Callable[[object], T]) -> None:
        self.data = data
        self._decode = decode

    @cached_property
    def value(self) -> T:  # type: ignore[override]
        return self._decode(self.data)


class StoredChanges(StoredPayload[Changes]):
    """The changes of a checkpoint that was read from a store. Those of each field are lists of op, path and value."""

    data: dict[str, list[list[object]]]

    def unless_replaced(self, replaced: set[str]) -> Changes:
        """These changes, without decoding those of the fields that a later checkpoint has `replaced` whole.

        The fields that these changes replace are added to that set.
        """
        needed, skipped = {}, {}
        for name, own in self.data.items():
            if name in replaced:
                skipped[name] = _PLACEHOLDER
                continue
            needed[name] = own
            if own and own[0][0] == "set" and not own[0][1]:
                replaced.add(name)
        if not skipped:
            return self.value
        return self.data | skipped | self._decode(needed)  # type: ignore[return-value]


_PLACEHOLDER = (Change("set", (), None),)
"""It gives a field the place among the others that it had in the live run."""
