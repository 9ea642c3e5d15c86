"""Runs, events and values as plain JSON, for people and scripts: the same in the report, the server and the terminal.

Unlike the stored form, it is not meant to be read back exactly.
"""

import base64
import math
from collections import deque
from collections.abc import Mapping
from datetime import date, time
from enum import Enum
from functools import lru_cache
from typing import TypeAlias

from stepgraph.archive.history import Checkpoint
from stepgraph.archive.results import Run, ThreadInfo
from stepgraph.data.structures import attributes, is_structure
from stepgraph.models.files import File
from stepgraph.models.messages import Json

JsonObject: TypeAlias = dict[str, Json]

_ATOMS = (str, int, float)
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_MAPPINGS = (dict, Mapping)
_THREAD = ("thread", "status", "created", "updated", "metadata", "error", "pauses")
_RUN = (*_THREAD, "output", "path", "next", "turn", "checkpoint")
_CHECKPOINT = (
    "id",
    "kind",
    "nodes",
    "where",
    "scope",
    "at",
    "seconds",
    "routes",
    "next",
    "changes",
    "answers",
    "errors",
)


class JsonConverter:
    """Turns values into JSON. A subclass may show texts and files in its own way."""

    def value(self, value: object) -> Json:
        """Any value."""
        # A page has hundreds of thousands of values, so the commonest kinds come first.
        if type(value) is str:
            return self.text(value)
        if value is None:
            return None
        if isinstance(value, _ATOMS):
            return self._atom(value)
        if isinstance(value, _COLLECTIONS):
            return list(map(self.value, value))
        if isinstance(value, _MAPPINGS):
            return {_encodable(str(key)): self.value(item) for key, item in value.items()}
        if isinstance(value, File):
            return self.file(value)
        return self.value(_simpler(value))

    def text(self, text: str) -> str:
        """A text that is no key of a dict."""
        return text if text.isascii() else _encodable(text)

    def file(self, file: File) -> Json:
        """A `File` or an `Image`, as an object with its bytes in base64."""
        return self.value(_simpler(file))

    def _atom(self, value: str | int | float) -> Json:
        if isinstance(value, Enum):
            return self.value(value.value)
        if isinstance(value, int):
            if value.bit_length() < 64:
                return value
            # Python refuses to write a very long integer in decimal.
            return self.text(str(value) if value.bit_length() < 10_000 else hex(value))
        if isinstance(value, float) and math.isfinite(value):
            return value
        return self.text(str(value))


_CONVERTER = JsonConverter()


def plain(value: object) -> Json:
    """Turn any value of a state, and any event, pause, run, checkpoint or thread, into JSON.

    Args:
        value: The value. A run or a checkpoint comes without its state.

    Returns:
        Dicts, lists, text, numbers, booleans and None. A number that JSON cannot hold becomes text.
    """
    return _CONVERTER.value(value)


def _encodable(text: str) -> str:
    """The text with a question mark for each lone surrogate, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()


@lru_cache(maxsize=1024)
def _class_labels(kind: type) -> dict[str, str]:
    """What an event, a message or an answer says of itself through its class."""
    labels = {key: getattr(kind, key, None) for key in ("type", "role", "decision")}
    return {key: text for key, text in labels.items() if isinstance(text, str)}


def _simpler(value: object) -> object:
    """An object as a dict of its parts, or else as text."""
    if isinstance(value, Enum):
        return value.value
    kind: type = type(value)
    if is_structure(kind):
        return _class_labels(kind) | attributes(value)
    for known, names in ((Run, _RUN), (ThreadInfo, _THREAD), (Checkpoint, _CHECKPOINT)):
        if isinstance(value, known):
            return {name: getattr(value, name) for name in names}
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, date | time) else str(value)
