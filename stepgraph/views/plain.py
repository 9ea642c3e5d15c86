"""Runs, events and values as plain JSON, for people and scripts: the same in the report, the server and the terminal.

Unlike the stored form, it is not meant to be read back exactly.
"""

import base64
import dataclasses
import math
from collections import deque
from collections.abc import Callable, Mapping
from datetime import date, time
from enum import Enum
from typing import TypeAlias

from stepgraph.archive.history import Checkpoint
from stepgraph.archive.results import Run, ThreadInfo
from stepgraph.frozen import attributes
from stepgraph.hints import is_model
from stepgraph.models.files import File
from stepgraph.models.messages import Json

JsonObject: TypeAlias = dict[str, Json]

_ATOMS = (str, int, float)
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_CLASS_KEYS = ("type", "role", "decision")
"""What an event, a message and an answer say of themselves through their class."""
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


def plain(value: object, *, file: Callable[[File], Json] | None = None) -> Json:
    """Turn any value of a state, and any event, pause, run, checkpoint or thread, into JSON.

    Args:
        value: The value. A run or a checkpoint comes without its state.
        file: What to make of each `File` or `Image`. By default it becomes an object with its bytes in base64.

    Returns:
        Dicts, lists, text, numbers, booleans and None. A number that JSON cannot hold becomes text.
    """
    if value is None or isinstance(value, _ATOMS):
        return _plain_atom(value.value if isinstance(value, Enum) else value)
    if isinstance(value, _COLLECTIONS):
        return [plain(item, file=file) for item in value]
    if isinstance(value, Mapping):
        return {_plain_atom(str(key)): plain(item, file=file) for key, item in value.items()}
    if file and isinstance(value, File):
        return file(value)
    return plain(_simpler(value), file=file)


def _plain_atom(value: str | int | float | None) -> Json:
    if isinstance(value, str):
        return str(value) if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, int) and value.bit_length() >= 64:
        # Python refuses to write a very long integer in decimal.
        return str(value) if value.bit_length() < 10_000 else hex(value)
    return value


def _simpler(value: object) -> object:
    """An object as a dict of its parts, or else as text."""
    if isinstance(value, Enum):
        return value.value
    for known, names in ((Run, _RUN), (ThreadInfo, _THREAD), (Checkpoint, _CHECKPOINT)):
        if isinstance(value, known):
            return {name: getattr(value, name) for name in names}
    kind = type(value)
    if is_model(kind) or dataclasses.is_dataclass(kind):
        of_class = {key: text for key in _CLASS_KEYS if isinstance(text := getattr(kind, key, None), str)}
        return of_class | attributes(value)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, date | time) else str(value)
