"""What is wrong with a call's arguments: saying so to the model, and undoing the one slip that is unambiguous."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from stepgraph.errors import ArgumentError, did_you_mean

MAX_FAULTS = 8
MAX_FAULT_LENGTH = 400


def _shortened(fault: str) -> str:
    half = MAX_FAULT_LENGTH // 2
    return fault if len(fault) <= MAX_FAULT_LENGTH else f"{fault[:half]} ... {fault[-half:]}"


def invalid(tool: str, faults: Sequence[str]) -> ArgumentError:
    """One error for all the faults of a call. Each fault starts with the path of its field."""
    listed = "; ".join(_shortened(fault).removesuffix(".") for fault in faults[:MAX_FAULTS])
    more = f"; and {len(faults) - MAX_FAULTS} more" if len(faults) > MAX_FAULTS else ""
    text = f"Invalid arguments for {tool}: {listed}{more}"
    return ArgumentError(text if text.endswith("?") else f"{text}.")


def unknown(names: Iterable[str], known: Collection[str]) -> list[str]:
    """A fault for each of these names, which the tool does not take."""
    return [
        f"{name}: Unknown argument.{did_you_mean(name, known) if count < MAX_FAULTS else ''}"
        for count, name in enumerate(names)
    ]


def decode_at(holder: Any, path: Iterable[str | int], kinds: tuple[type, ...]) -> bool:
    """Where `path` leads to a string that is the JSON of one of `kinds`, put that value in its place.

    Returns whether it did. Steps that name no key, such as the labels of a union's members, are passed over.
    """
    parent, key, value = None, None, holder
    for step in path:
        if step in (value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()):
            parent, key, value = value, step, value[step]
    if parent is None or not isinstance(value, str):
        return False
    try:
        decoded = json.loads(value)
    except (ValueError, RecursionError):
        return False
    if isinstance(decoded, kinds):
        parent[key] = decoded
    return isinstance(decoded, kinds)
