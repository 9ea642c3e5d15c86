"""When a value of a replay counts as the same as the recorded one.

A model that gives the same reply twice gives it with other ids, token counts and reasoning, so those are left out. So
is the order of a dict's keys.
"""

import operator
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from stepgraph.data.comparing import same
from stepgraph.data.structures import attributes, is_structure
from stepgraph.models.messages import AssistantMessage, ToolCall, ToolMessage
from stepgraph.nodes.state import Summary
from stepgraph.state.fields import MISSING
from stepgraph.state.schema import Schema, Values
from stepgraph.usage import Usage

SPENDING_FIELDS = ("usage", "usage_cost")
"""The fields in which a tool loop adds up a turn's tokens and their cost."""

_LEFT_OUT: dict[type, Container[str]] = {
    AssistantMessage: {"id", "model", "prompt", "usage", "reasoning", "extra", "finish_reason"},
    ToolCall: {"id", "provider_id", "extra"},
    ToolMessage: {"call_id"},
    Summary: {"check"},
    Usage: Usage.__dataclass_fields__,
}


class Mismatch(NamedTuple):
    """The innermost part in which two values differ. A side that lacks the part has MISSING."""

    path: str
    recorded: object
    replayed: object


def _parts(value: object) -> tuple[type, dict[str, object]] | None:
    """What kind of container a value is, and the parts that are compared. None for a value without parts."""
    if isinstance(value, dict):
        return dict, {f"[{key!r}]": item for key, item in value.items()}
    if isinstance(value, list | tuple):
        kind = list if isinstance(value, list) else tuple
        return kind, {f"[{index}]": item for index, item in enumerate(value)}
    if type(value) in _LEFT_OUT or is_structure(type(value)):
        left_out = _LEFT_OUT.get(type(value), ())
        return type(value), {f".{name}": item for name, item in attributes(value).items() if name not in left_out}
    return None


def first_mismatch(recorded: object, replayed: object, path: str = "") -> Mismatch | None:
    """The first part in which two values differ, or None if they count as the same."""
    if same(recorded, replayed):
        return None
    old, new = _parts(recorded), _parts(replayed)
    if old is None or new is None or old[0] is not new[0]:
        return Mismatch(path, recorded, replayed)
    for part in old[1] | new[1]:
        if mismatch := first_mismatch(old[1].get(part, MISSING), new[1].get(part, MISSING), path + part):
            return mismatch
    if is_structure(old[0]) and old[0] not in _LEFT_OUT and not same(_extras(recorded), _extras(replayed)):
        return Mismatch(path, recorded, replayed)
    return None


def _extras(structure: object) -> object:
    """What a pydantic model holds beside its declared fields."""
    return getattr(structure, "model_extra", None)


def alike(recorded: object, replayed: object) -> bool:
    """Whether two values count as the same."""
    return first_mismatch(recorded, replayed) is None


def compared_fields(schema: Schema, recorded: Container[str]) -> list[str]:
    """The fields that both sides have, without the private ones and a tool loop's cost."""
    public = [name for name, field in schema.fields.items() if not field.private]
    return [name for name in public if name in recorded and name != "usage_cost"]


class StateComparer:
    """Compares the states of successive steps. It skips what it has found alike before, such as earlier messages."""

    def __init__(self) -> None:
        self._alike: dict[tuple[str, ...], tuple[object, object]] = {}
        """By graph and field, the last two values that were alike."""

    def mismatches(
        self, where: tuple[str, ...], fields: Iterable[str], recorded: Values, replayed: Values
    ) -> Iterator[Mismatch]:
        """The first mismatch in each of these fields of the graph at `where`."""
        for name in fields:
            key, old, new = (*where, name), recorded.get(name, MISSING), replayed.get(name, MISSING)
            is_known = key in self._alike and _still_alike(old, new, *self._alike[key])
            mismatch = None if is_known else first_mismatch(old, new, name)
            if mismatch:
                yield mismatch
            else:
                self._alike[key] = old, new


def _still_alike(old: object, new: object, old_before: object, new_before: object) -> bool:
    """Whether two values are the ones that were alike before, or are those lists with alike items added."""
    if old is old_before and new is new_before:
        return True
    added_old, added_new = _added_to(old_before, old), _added_to(new_before, new)
    return added_old is not None and added_new is not None and alike(added_old, added_new)


def _added_to(before: object, now: object) -> list[object] | None:
    """The items that a list has gained at its end, or None if it has changed in any other way."""
    if not (isinstance(before, list) and isinstance(now, list)) or len(now) < len(before):
        return None
    return now[len(before) :] if all(map(operator.is_, before, now)) else None
