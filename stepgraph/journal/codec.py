"""Values and records to JSON and back, exactly.

JSON's own values stand for themselves. Anything else is an object with a "$" key: a tag from `tags.py`, or the name of
a class. Only classes that the graph declares are written or built, and building one sets its fields and calls nothing:
no name in stored data is ever imported. A stored class that the graph lacks, or that has changed, loads as an `Unfit`.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cached_property, partial
from typing import Any

import orjson

from stepgraph.errors import StateError, StoreError
from stepgraph.frozen import ATOMS, BUILT_IN, FrozenDict, FrozenList, FrozenSet, attributes, freeze
from stepgraph.hints import assembler, field_defaults, field_types, is_model, is_typed_dict
from stepgraph.journal.tags import BIG_INT, ODD_DICT, ODD_FLOAT, ODD_TEXT, READERS, TAGS, Tag, UnstorableError
from stepgraph.stores.base import Blob

Record = dict[str, Any]

MAX_BYTES = 256 * 2**20
VALUE_KEYS = frozenset({"next", "wait", "items", "update", "goto", "pause", "ask", "answer", "wrote", "errors"})
"""The keys of a record that hold values. So does "changes". The others are plain JSON."""
_new = object.__new__
_AS_IS = frozenset({type(None), bool})
_SCALARS = frozenset({type(None), bool, int, float, str})


class Unfit(dict[str, Any]):
    """The stored fields of an object whose class is unknown or no longer fits them."""

    problem = ""

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)


def _unfit(fields: dict[str, Any], problem: str) -> Unfit:
    value = Unfit({name: item for name, item in fields.items() if not name.startswith("$")})
    value.problem = problem
    return value


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


class LiveCodec:
    """The codec of a store that holds objects: it changes nothing."""

    def pack(self, record: Record) -> Blob:
        return record

    def join(self, packed: list[Blob]) -> Blob:
        return packed

    def records(self, entry: Blob) -> list[Record]:
        return entry  # type: ignore[no-any-return]

    def entry(self, records: list[Record]) -> Blob:
        """The reverse of `records`."""
        return records

    def value(self, data: Any) -> Any:
        return data

    def dumps(self, value: Any, name: str) -> Blob:
        return (freeze(value),)

    def loads(self, blob: Blob) -> Any:
        return blob[0]


class Codec(LiveCodec):
    """The codec of a store that holds bytes, for a graph that declares these classes."""

    def __init__(self, classes: Iterable[type] = ()) -> None:
        declared = [kind for kind in classes if not is_typed_dict(kind) and kind not in BUILT_IN.values()]
        # A bare name stays the same when a class moves, or when its module is run as a script.
        uses = Counter([*READERS, *(kind.__name__ for kind in declared)])
        self.classes = {
            kind.__name__ if uses[kind.__name__] == 1 else f"{kind.__module__}.{kind.__qualname__}": kind
            for kind in declared
        }
        self._writers: dict[type, Callable[[Any], Any]] = {
            **{kind: partial(self._tagged, tag) for kind, tag in TAGS.items()},
            **{
                kind: partial(self._write_immutable if kind in ATOMS else self._write_built_in, name)
                for name, kind in BUILT_IN.items()
            },
            **{kind: partial(self._write_class, name) for name, kind in self.classes.items()},
            **dict.fromkeys((list, FrozenList), self._write_list),
            **dict.fromkeys((dict, FrozenDict), self._write_dict),
            FrozenSet: partial(self._tagged, TAGS[set]),
            int: lambda number: number if -(2**63) <= number < 2**63 else self._tagged(BIG_INT, number),
            float: lambda number: number if math.isfinite(number) else self._tagged(ODD_FLOAT, number),
        }
        self._builders: dict[str, Callable[[dict[str, Any]], Any]] = {}

    def encode(self, value: Any) -> Any:
        """The JSON form of a value. Raises UnstorableError."""
        kind = type(value)
        if kind is str:
            return value if value.isascii() or _is_utf8(value) else self._tagged(ODD_TEXT, value)
        if kind in _AS_IS:
            return value
        if (write := self._writers.get(kind)) is None:
            raise UnstorableError(f"a {kind.__name__}")
        return write(value)

    def _tagged(self, tag: Tag, value: Any) -> dict[str, Any]:
        return {"$": tag.name, "v": self.encode(tag.write(value))}

    def _write_list(self, items: Iterable[Any]) -> list[Any]:
        written: list[Any] = []
        try:
            for item in items:
                written.append(item if type(item) is str and item.isascii() else self.encode(item))
        except UnstorableError as error:
            error.path = f"[{len(written)}]{error.path}"
            raise
        return written

    def _write_dict(self, mapping: dict[Any, Any]) -> dict[str, Any]:
        for key in mapping:
            if type(key) is not str or key == "$" or not (key.isascii() or _is_utf8(key)):
                return self._tagged(ODD_DICT, mapping)
        return self._write_fields(mapping, {}, "[{!r}]")

    def _write_fields(self, fields: dict[str, Any], written: dict[str, Any], step: str = ".{}") -> dict[str, Any]:
        try:
            for name, item in fields.items():
                written[name] = item if type(item) is str and item.isascii() else self.encode(item)
        except UnstorableError as error:
            error.path = step.format(name) + error.path
            raise
        return written

    def _write_built_in(self, name: str, value: Any) -> dict[str, Any]:
        return self._write_fields(value.__dict__, {"$": name})

    def _write_immutable(self, name: str, value: Any) -> dict[str, Any]:
        """These hold no lists, so a list stands for a tuple. Their keys with an underscore are memos."""
        written: dict[str, Any] = {"$": name}
        # Another thread may add a memo meanwhile.
        for key, item in value.__dict__.copy().items():
            kind = type(item)
            if key[0] != "_":
                as_is = (kind is str and item.isascii()) or kind in _AS_IS
                written[key] = item if as_is else self._write_list(item) if kind is tuple else self.encode(item)
        return written

    def _write_class(self, name: str, value: Any) -> dict[str, Any]:
        if isinstance(value, Enum):
            return {"$": name, "value": self.encode(value.value)}
        fields, kind = attributes(value), type(value)
        if is_model(kind):
            unset = [field for field in fields if field not in value.model_fields_set]
            more = {"$unset": unset, "$extra": value.__pydantic_extra__, "$private": value.__pydantic_private__}
        else:
            others = {key: item for key, item in getattr(value, "__dict__", {}).items() if key not in fields}
            more = {
                "$more": {k: v for k, v in others.items() if not isinstance(getattr(kind, k, None), cached_property)}
            }
            more["$more"].pop("__orig_class__", None)
        return self._write_fields(fields | {key: item for key, item in more.items() if item}, {"$": name})

    def decode(self, data: Any) -> Any:
        """The value of a JSON form, in plain containers."""
        kind = type(data)
        if kind is list:
            return [item if type(item) in _SCALARS else self.decode(item) for item in data]
        if kind is not dict:
            return data
        name = data.get("$")
        if (built_in := BUILT_IN.get(name)) is not None:
            value: Any = _new(built_in)
            fields = value.__dict__
            for key, item in data.items():
                if (kind := type(item)) is list and built_in in ATOMS:
                    fields[key] = tuple(map(self.decode, item))
                elif kind is dict or kind is list:
                    fields[key] = self.value(item) if built_in in ATOMS else self.decode(item)
                elif key != "$":
                    fields[key] = item
            return value
        fields = data.copy()
        for key, item in data.items():
            if type(item) not in _SCALARS:
                fields[key] = self.decode(item)
        fields.pop("$", None)
        if name is None:
            return fields
        if name in READERS:
            return READERS[name](fields["v"])
        if name not in self._builders:
            self._builders[name] = _builder(name, self.classes.get(name))
        return self._builders[name](fields)

    def value(self, data: Any) -> Any:
        """The value of a JSON form, frozen."""
        kind = type(data)
        if kind is dict and "$" not in data and _SCALARS.issuperset(map(type, data.values())):
            return FrozenDict(data)
        return data if kind in _SCALARS else freeze(self.decode(data), 0, True)

    def pack(self, record: Record) -> bytes:
        """One record as JSON. Raises StateError, with the path, for a value that cannot be stored."""
        written, field, name = record.copy(), None, ""
        try:
            if "changes" in record:
                changes = written["changes"] = {}
                for field, (op, argument) in record["changes"].items():
                    name = field
                    changes[field] = op, self.encode(argument)
                field = None
            for name in record:
                if name in VALUE_KEYS:
                    written[name] = self.encode(record[name])
            return _within_limit(orjson.dumps(written))
        except (UnstorableError, RecursionError, orjson.JSONEncodeError) as error:
            raise _refusal(error, name, field) from None

    def join(self, packed: list[bytes]) -> bytes:
        return b"[%b]" % b",".join(packed)

    def records(self, entry: bytes) -> list[Record]:
        if type(records := _parsed(entry)) is not list:
            raise StoreError("The store is damaged: an entry is not a list of records.")
        return records

    def entry(self, records: list[Record]) -> bytes:
        return orjson.dumps(records)

    def dumps(self, value: Any, name: str) -> bytes:
        """One value as JSON. `name` starts its path in an error."""
        try:
            return _within_limit(orjson.dumps(self.encode(value)))
        except (UnstorableError, RecursionError, orjson.JSONEncodeError) as error:
            raise _refusal(error, name, None) from None

    def loads(self, blob: bytes) -> Any:
        return self.value(_parsed(blob))

    def unpacked(self, record: Record) -> Record:
        """A parsed record with its values decoded, as a store of objects holds it."""
        live = record | {key: self.value(record[key]) for key in VALUE_KEYS.intersection(record)}
        if "changes" in record:
            live["changes"] = {name: (op, self.value(data)) for name, (op, data) in record["changes"].items()}
        return live


def _parsed(blob: bytes) -> Any:
    try:
        return orjson.loads(blob)
    except orjson.JSONDecodeError as error:
        raise StoreError(f"The store is damaged: an entry is not JSON ({error}).") from None


def _within_limit(data: bytes) -> bytes:
    if len(data) > MAX_BYTES:
        raise UnstorableError(f"{len(data) >> 20} MB in one step, over the limit of {MAX_BYTES >> 20} MB")
    return data


def _refusal(error: Exception, name: str, field: str | None) -> StateError:
    if not isinstance(error, UnstorableError):
        return StateError(f"A value in {name} is nested too deeply to store, or contains itself.", field=field)
    if "limit" in error.what:
        return StateError(f"Cannot store {error.what}. Keep large data elsewhere, and its address in the state.")
    return StateError(
        f"Cannot store {name}{error.path}: it is {error.what}. Use JSON's or the standard library's types, or an enum, "
        "dataclass or pydantic model that the state's fields or a return annotation declare. "
        "Pass live objects in deps.",
        field=field,
    )


def _builder(name: str, kind: Any) -> Callable[[dict[str, Any]], Any]:
    """A function from stored fields to an object of this class, or to an Unfit."""
    if kind is None:
        return partial(_unfit, problem=f"the graph declares no class {name}")
    if issubclass(kind, Enum):
        return partial(_member, kind)
    names, defaults, assemble = list(field_types(kind)), field_defaults(kind), assembler(kind)

    def build(stored: dict[str, Any]) -> Any:
        if gone := [key for key in stored if key not in names and not key.startswith("$")]:
            return _unfit(stored, f"{name} no longer has the field {gone[0]!r}")
        if new := [key for key in names if key not in stored and key not in defaults]:
            return _unfit(stored, f"{name} has a new field {new[0]!r} with no default")
        value = assemble({key: stored[key] if key in stored else defaults[key]() for key in names})
        if is_model(kind):
            value.model_fields_set.intersection_update(stored.keys() - stored.get("$unset", ()))
            value.model_fields_set.update(stored.get("$extra", ()))
        more = {f"__pydantic_{key}__": stored[f"${key}"] for key in ("extra", "private") if f"${key}" in stored}
        for key, item in (more | stored.get("$more", {})).items():
            if key in more or not hasattr(getattr(kind, key, None), "__set__"):
                object.__setattr__(value, key, item)
        return value

    return build


def _member(kind: type[Enum], stored: dict[str, Any]) -> Any:
    try:
        return kind(stored["value"])
    except (KeyError, ValueError):
        return _unfit(stored, f"{kind.__name__} has no member with the value {stored.get('value')!r}")
