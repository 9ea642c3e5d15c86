"""Runs, events and values as plain JSON, for people and scripts: the same in the report, the server and the terminal.

Unlike the stored form, it is not meant to be read back exactly.
"""

import base64
import dataclasses
import math
from collections import deque
from collections.abc import Mapping
from datetime import date, time
from enum import Enum
from typing import Any

from stepgraph.archive.history import Checkpoint
from stepgraph.archive.results import Run, ThreadInfo
from stepgraph.frozen import attributes
from stepgraph.hints import is_model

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


def plain(value: Any) -> Any:
    """Any value of a state, and any event, pause, run, checkpoint or thread, as JSON. States are left out of those."""
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, str):
        return str(value) if value.isascii() else value.encode(errors="replace").decode()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return value if value.bit_length() < 64 else str(value) if value.bit_length() < 10_000 else hex(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [plain(item) for item in value]
    if isinstance(value, ThreadInfo | Checkpoint):
        names = _RUN if isinstance(value, Run) else _THREAD if isinstance(value, ThreadInfo) else _CHECKPOINT
        return {name: plain(getattr(value, name)) for name in names}
    if is_model(kind := type(value)) or dataclasses.is_dataclass(kind):
        said = {key: text for key in _CLASS_KEYS if isinstance(text := getattr(kind, key, None), str)}
        return plain(said | attributes(value))
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, date | time) else plain(str(value))
