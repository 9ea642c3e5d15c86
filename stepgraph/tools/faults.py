"""What is wrong with a call's arguments: where the faults are, and how the model is told of them."""

from collections.abc import Collection, Iterable, Sequence

from stepgraph.errors import ArgumentError, did_you_mean
from stepgraph.tools.json_types import Json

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


def _keys(value: Json) -> Collection[str | int]:
    if isinstance(value, list):
        return range(len(value))
    return value if isinstance(value, dict) else ()


def taken_at(places: Sequence[Sequence[str | int]], source: Json, target: Json) -> Json:
    """`target` with the parts at these places taken from `source`, its mended copy, or dropped if that lacks them.

    A place is a path as pydantic reports it. Its steps that name no key, such as a union's labels, are passed over.
    """
    keys = _keys(target)
    if source is target or not keys:
        return source
    below: dict[str | int, list[Sequence[str | int]]] = {}
    for place in places:
        start = next((at for at, step in enumerate(place) if step in keys), None)
        if start is None:
            return source
        below.setdefault(place[start], []).append(place[start + 1 :])
    result: Json = dict(target) if isinstance(target, dict) else list(target)
    for key, inner in below.items():
        if isinstance(source, dict) and key not in source:
            del result[key]
        else:
            result[key] = taken_at(inner, source[key], target[key])
    return result
