"""The storable form of a validated argument. It is what gates judge, so it shows what the function will get."""

import dataclasses
import inspect
import math
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime, time, timezone
from decimal import Decimal
from enum import Enum

from stepgraph.data.copying import MAX_DEPTH
from stepgraph.data.kinds import ATOMS, Immutable, Value
from stepgraph.data.structures import attributes
from stepgraph.errors import ArgumentError
from stepgraph.pydantic_internals import field_infos, hidden_of, is_model, is_root_model

ABSENT: Value = type("Absent", (), {"__repr__": lambda _: "ABSENT"})()
"""Stands for an argument that was not sent, or a value that cannot be shown."""
MASK = "**********"
_LEAVES = {kind for kind in ATOMS if not issubclass(kind, Immutable | complex | range | timezone)}
_DEPTH = MAX_DEPTH - 20  # The state holds the arguments some levels down.
Path = tuple[Value, ...]


def _fault(path: Path, message: str) -> ArgumentError:
    return ArgumentError(f"{'.'.join(map(str, path))}: {message}")


def _part(sent: Value, key: Value) -> Value:
    if isinstance(sent, dict):
        return sent.get(key, ABSENT)
    return sent[key] if isinstance(sent, list) and isinstance(key, int) and key < len(sent) else ABSENT


def admits_infinity(field: Value) -> bool:
    """Whether a pydantic field says `allow_inf_nan=True`."""
    return any(getattr(mark, "allow_inf_nan", None) is True for mark in field.metadata)


def storable(value: Value, sent: Value, path: Path, finite: bool = True) -> Value:
    """`value` in storable types. `sent` is the input that it was validated from, or ABSENT for a default.

    An object with no storable form is shown as it was sent, and left out if it was not sent.
    Raises ArgumentError for a NaN or an infinity, if `finite`.
    """
    if type(value) in _LEAVES:
        return _leaf(value, path, finite)
    if len(path) > _DEPTH:
        raise _fault(path[:1], f"Input is nested more than {_DEPTH} levels deep")
    if isinstance(value, Enum):
        return storable(value.value, sent, path, finite)
    if isinstance(value, Mapping):
        return _mapping(value, sent, path, finite)
    if isinstance(value, list | tuple | set | frozenset | deque):
        return _collection(value, sent, path, finite)
    if is_model(type(value)) or dataclasses.is_dataclass(type(value)):
        return _record(value, sent, path, finite)
    if hasattr(type(value), "get_secret_value"):
        return _masked(value, sent, path)
    return _other(value, sent, path, finite)


def _masked(secret: Value, sent: Value, path: Path) -> Value:
    if secret.get_secret_value() in (MASK, MASK.encode()):
        raise _fault(path, "Input is the mask of a secret. Give the secret itself")
    return ABSENT if sent is ABSENT else MASK


def _mapping(value: Mapping[Value, Value], sent: Value, path: Path, finite: bool) -> dict[Value, Value]:
    entries = {}
    for original_key, item in value.items():
        key = storable(original_key, str(original_key), path, finite)
        entries[key] = storable(item, _part(sent, key), (*path, key), finite)
    return _present(entries)


def _present(fields: dict[Value, Value]) -> dict[Value, Value]:
    return {key: item for key, item in fields.items() if item is not ABSENT}


def _leaf(value: Value, path: Path, finite: bool) -> Value:
    kind = type(value)
    if finite and ((kind is float and not math.isfinite(value)) or (kind is Decimal and not value.is_finite())):
        raise _fault(path, "Input should be a finite number")
    if (kind is datetime or kind is time) and type(value.tzinfo).__module__.startswith("pydantic_core"):
        return value.replace(tzinfo=timezone(value.utcoffset()))
    return value


def _collection(value: Value, sent: Value, path: Path, finite: bool) -> Value:
    items = [storable(item, _part(sent, index), (*path, index), finite) for index, item in enumerate(value)]
    if any(item is ABSENT for item in items):
        return _as_sent(sent, path, finite)
    if isinstance(value, set | frozenset):
        try:
            return set(items)
        except TypeError:  # Its members became dicts.
            return sorted(items, key=repr)
    return tuple(items) if isinstance(value, tuple) else items


def _record(record: Value, sent: Value, path: Path, finite: bool) -> Value:
    kind = type(record)
    if is_root_model(kind):
        return storable(record.root, sent, path, finite)
    declared = field_infos(kind) if is_model(kind) else kind.__dataclass_fields__
    fields = {}
    extra = hidden_of(record).extra if is_model(kind) else None
    # An extra key can have the name of an aliased field, and must not be shown in its place.
    for name, item in ((extra or {}) | attributes(record)).items():
        field = declared.get(name)
        part = _part_for_field(sent, name, field)
        if field is None:
            fields[name] = storable(item, part, (*path, name), finite)
        elif field.init is not False:
            exempt = admits_infinity(field) or (type(item) is float and item == field.default)
            fields[name] = storable(item, part, (*path, name), finite and not exempt)
    return _present(fields | _init_vars(kind, sent, path, finite))


def _part_for_field(sent: Value, name: str, field: object) -> Value:
    """What was sent for a field, under its name or its alias."""
    part = _part(sent, name)
    alias = getattr(field, "validation_alias", None)
    return _part(sent, alias) if part is ABSENT and isinstance(alias, str) else part


def _init_vars(kind: type, sent: object, path: Path, finite: bool) -> dict[str, object]:
    """A dataclass's `InitVar`s. The object does not keep them, so they are shown as they were sent, or as defaults."""
    if not dataclasses.is_dataclass(kind) or sent is ABSENT:
        return {}
    shown = {}
    for name in kind.__dataclass_fields__.keys() - {field.name for field in dataclasses.fields(kind)}:
        if name in inspect.unwrap(kind.__init__).__code__.co_varnames or name in field_infos(kind):
            value = _part(sent, name)
            default = kind.__dataclass_fields__[name].default
            if value is ABSENT and default is not dataclasses.MISSING:
                value = default
            shown[name] = storable(value, ABSENT, (*path, name), finite) if value is not ABSENT else ABSENT
    return dict(sorted(shown.items()))


def _other(value: Value, sent: Value, path: Path, finite: bool) -> Value:
    """Paths, URLs, addresses and the like, as their text."""
    from pydantic_core import to_jsonable_python

    if isinstance(value, Iterator):  # Reading it would use it up.
        return _as_sent(sent, path, finite)
    try:
        plain = to_jsonable_python(value)
    except ValueError:
        return _as_sent(sent, path, finite)
    return _leaf(plain, path, finite) if type(plain) in _LEAVES else _as_sent(sent, path, finite)


def _as_sent(sent: Value, path: Path, finite: bool) -> Value:
    return ABSENT if sent is ABSENT else storable(sent, ABSENT, path, finite)


def patched(sent: Value, before: Value, after: Value) -> Value:
    """`sent`, whose storable form is `before`, with the parts in which `after` differs taken from `after`."""
    if before == after:
        return sent
    if all(isinstance(each, dict) for each in (sent, before, after)):
        return _patched_dict(sent, before, after)
    if all(isinstance(each, list) for each in (sent, before, after)) and len(sent) == len(before) == len(after):
        return list(map(patched, sent, before, after))
    return after


def _patched_dict(sent: Value, before: Value, after: Value) -> dict[Value, Value]:
    result = {key: item for key, item in sent.items() if key in after or key not in before}
    for key, item in after.items():
        if _part(before, key) != item:
            result[key] = patched(_part(sent, key), _part(before, key), item)
    return result


def means(seen: Value, result: Value) -> bool:
    """Whether validating `seen` into `result` did no more than change types and fill in defaults."""
    from pydantic_core import to_jsonable_python

    if isinstance(seen, dict) and isinstance(result, dict):
        named = {str(key): item for key, item in result.items()}
        return all(str(key) in named and means(item, named[str(key)]) for key, item in seen.items())
    if isinstance(seen, list | tuple | set) and isinstance(result, list | tuple | set):
        return _items_mean(seen, result)
    return bool(seen == result) or str(to_jsonable_python(seen)) == str(to_jsonable_python(result))


def _items_mean(seen: Value, result: Value) -> bool:
    if isinstance(seen, set) or isinstance(result, set):
        seen, result = sorted(seen, key=str), sorted(result, key=str)
    return len(seen) == len(result) and all(map(means, seen, result))
