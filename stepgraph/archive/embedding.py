"""The user's embedding function: the text that it gets for a value, and checks on what it gives back."""

import dataclasses
import inspect
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from stepgraph.background import wait_for
from stepgraph.data.structures import attributes
from stepgraph.errors import StateError
from stepgraph.pydantic_internals import is_model
from stepgraph.stores.base import Store

Vectors: TypeAlias = NDArray[np.float32]

FLOAT = np.dtype("<f4")
BATCH_SIZE = 64
_MODELS_SPACE = "embedding-models"
_PROBE = "This sentence tells one embedding model from another."
_SAME_MODEL_DISTANCE = 0.02  # Hosted models give slightly different numbers for one text.


def text_of(value: object) -> str:
    """What is embedded for a value: text as it is, and otherwise a line for each text or number inside it."""
    return "\n".join(_lines(value, "")).strip()


def _lines(value: object, label: str) -> Iterator[str]:
    if isinstance(value, Enum):
        value = value.value
    if is_model(type(value)) or dataclasses.is_dataclass(type(value)):
        value = attributes(value)
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _lines(item, f"{name}: ")
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _lines(item, label)
    elif value is not None and not isinstance(value, bytes):
        yield f"{label}{value}"


class Embedder:
    """Turns texts into unit vectors, and knows which stored vectors are from the same function."""

    def __init__(self, function: Callable[[list[str]], object], store: Store) -> None:
        self._function = function
        self._store = store
        self._model = b""
        self._size = 0

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One row for each text. A vector of zeros stays as it is, and so scores 0.

        Raises:
            StateError: The function did not return one finite vector for each text, all of its usual size.
        """
        result = self._function(list(texts))
        if inspect.isawaitable(result):
            result = wait_for(_awaited(result))
        vectors = _as_matrix(result, len(texts))
        if self._size not in (0, vectors.shape[1]):
            raise StateError(f"embed must return vectors of one size; got {self._size} and then {vectors.shape[1]}.")
        self._size = vectors.shape[1]
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return (vectors / np.where(lengths > 0, lengths, 1)).astype(FLOAT)

    def model(self) -> bytes:
        """The name under which the function's vectors are stored. Ask for it after a call of `embed`.

        Vectors of two models cannot be compared, even at one size. So the store keeps each model's vector for one
        fixed sentence, and a function is known by that.
        """
        if not self._model:
            self._model = self._find_model()
        return self._model

    def _find_model(self) -> bytes:
        probe = np.zeros(self._size, FLOAT)
        with suppress(LookupError):  # A table of vectors that were computed beforehand lacks the sentence.
            probe = self.embed([_PROBE])[0]
        if known := self._known_model(probe):
            return known
        name = os.urandom(8)
        self._store.put(_MODELS_SPACE, name.hex(), probe.tobytes())
        # Another process may have added the same model just now. Both then take the first name.
        return self._known_model(probe) or name

    def _known_model(self, probe: Vectors) -> bytes | None:
        for name, stored in self._store.scan(_MODELS_SPACE, "", None):
            known = np.frombuffer(stored, FLOAT)
            if known.shape == probe.shape and np.linalg.norm(known - probe) < _SAME_MODEL_DISTANCE:
                return bytes.fromhex(name)
        return None


async def _awaited(result: Awaitable[object]) -> object:
    return await result


def _as_matrix(result: object, count: int) -> NDArray[np.float64]:
    if isinstance(result, Iterator):
        result = list(result)
    wanted = "embed must return one vector of finite numbers for each text, all of one size"
    try:
        vectors = np.asarray(result, dtype=np.float64)
    except (TypeError, ValueError):
        raise StateError(f"{wanted}; got a {type(result).__name__} of something else.") from None
    if vectors.ndim != 2 or len(vectors) != count or not vectors.size:
        raise StateError(f"{wanted}; for {count} texts, got the shape {vectors.shape}.")
    if not np.isfinite(vectors).all():
        raise StateError(f"{wanted}; got NaN or infinity.")
    return vectors
