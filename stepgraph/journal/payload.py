"""Users' values inside records. They are decoded only when somebody reads them."""

from collections.abc import Callable
from functools import cached_property
from typing import Generic, TypeVar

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
