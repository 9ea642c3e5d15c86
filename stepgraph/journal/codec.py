"""Values to JSON and back, exactly.

JSON's own values stand for themselves. Anything else is an object with a "$" key: a tag from `tags.py`, or the name of
a class. Only classes that the graph declares are written or built, and building one sets its fields and calls nothing:
no name in stored data is ever imported. A stored class that the graph lacks, or that has changed, loads as an `Unfit`.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import partial

import msgspec

from stepgraph.data.copying import freeze
from stepgraph.data.frozen import FrozenDict, FrozenList, FrozenSet
from stepgraph.data.kinds import ATOMS, BUILT_IN, Value
from stepgraph.data.structures import attributes, extra_attributes
from stepgraph.errors import StateError, StoreError
from stepgraph.hints import assembler, field_defaults, field_types, is_typed_dict
from stepgraph.journal.tags import BIG_INT, ODD_DICT, ODD_FLOAT, ODD_TEXT, READERS, TAGS, Tag, UnstorableError
from stepgraph.pydantic_internals import Hidden, build_model, hidden_of, initial_hidden, is_model

Json = Value
"""A value in its stored form: what a JSON parser gives."""

MAX_BYTES = 256 * 2**20
_SHORT_TEXT = 2**16
_SMALLEST_INT, _LARGEST_INT = -(2**63), 2**63 - 1
_AS_IS = frozenset({type(None), bool})
_SCALARS = frozenset({type(None), bool, int, float, str})


class Unfit(dict[str, Value]):
    """The stored fields of an object whose class is unknown or no longer fits them."""

    problem = ""

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)


class TooLargeError(UnstorableError):
    def __init__(self, size: int) -> None:
        super().__init__(f"{size >> 20} MB in one step, over the limit of {MAX_BYTES >> 20} MB")


def _unfit(fields: dict[str, Value], problem: str) -> Unfit:
    value = Unfit({name: item for name, item in fields.items() if not name.startswith("$")})
    value.problem = problem
    return value


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


class Codec:
    """Writes and reads the values of a graph that declares these classes."""

    def __init__(self, classes: Iterable[type] = ()) -> None:
        declared = [kind for kind in classes if not is_typed_dict(kind) and kind not in BUILT_IN.values()]
        # A bare name stays the same when a class moves, or when its module is run as a script.
        uses = Counter([*READERS, *(kind.__name__ for kind in declared)])
        self.classes = {
            kind.__name__ if uses[kind.__name__] == 1 else f"{kind.__module__}.{kind.__qualname__}": kind
            for kind in declared
        }
        self._writers: dict[type, Callable[[Value], Json]] = {
            **{kind: partial(self._tagged, tag) for kind, tag in TAGS.items()},
            **{kind: partial(self._write_class, name) for name, kind in self.classes.items()},
            **dict.fromkeys((list, FrozenList), self._write_list),
            **dict.fromkeys((dict, FrozenDict), self._write_dict),
            **dict.fromkeys((bytes, bytearray), self._write_bytes),
            FrozenSet: partial(self._tagged, TAGS[set]),
            str: self._write_text,
            int: partial(self._tagged, BIG_INT),
            float: self._write_float,
        }
        self._names: dict[type, str] = {}
        """The stored names of our own classes."""
        self._builders: dict[str, Callable[[dict[str, Value]], Value]] = {}

    def dumps(self, value: object, name: str) -> bytes:
        """One value as JSON. Raises StateError if it cannot be stored, with a path that starts with `name`."""
        try:
            return check_size(msgspec.json.encode(self.encode(value)))
        except (UnstorableError, RecursionError) as error:
            raise refusal(error, name, None) from None

    def loads(self, stored: bytes) -> Value:
        try:
            return self.decode(msgspec.json.decode(stored))
        except msgspec.DecodeError as error:
            raise StoreError(f"The store is damaged: an entry is not JSON ({error}).") from None

    # Writing

    def encode(self, value: Value) -> Json:
        """The JSON form of a value. Raises UnstorableError."""
        kind = type(value)
        if kind is str:
            if len(value) < _SHORT_TEXT and value.isascii():
                return value
        elif kind in _AS_IS or (kind is int and _SMALLEST_INT <= value <= _LARGEST_INT):
            return value
        return (self._writers.get(kind) or self._built_in_writer(kind))(value)

    def _built_in_writer(self, kind: type) -> Callable[[Value], Json]:
        """Our own classes are looked up late, since the module that defines one may be imported at any time."""
        name = next((name for name, known in BUILT_IN.items() if known is kind), None)
        if name is None:
            raise UnstorableError(f"a {kind.__name__}")
        self._names[kind] = name
        self._writers[kind] = self._write_immutable if kind in ATOMS else self._write_built_in
        return self._writers[kind]

    def _tagged(self, tag: Tag, value: Value) -> Json:
        return {"$": tag.name, "v": self.encode(tag.write(value))}

    def _write_text(self, text: str) -> Json:
        # The size comes first, since encoding a huge text may take more memory than there is.
        if len(text) > MAX_BYTES:
            raise TooLargeError(len(text))
        return text if text.isascii() or _is_utf8(text) else self._tagged(ODD_TEXT, text)

    def _write_bytes(self, data: bytes) -> Json:
        if len(data) > MAX_BYTES:
            raise TooLargeError(len(data))
        return self._tagged(TAGS[type(data)], data)

    def _write_float(self, number: float) -> Json:
        return number if math.isfinite(number) else self._tagged(ODD_FLOAT, number)

    def _write_list(self, items: Iterable[Value]) -> list[Json]:
        written: list[Json] = []
        try:
            for item in items:
                written.append(self.encode(item))
        except UnstorableError as error:
            error.path = f"[{len(written)}]{error.path}"
            raise
        return written

    def _write_dict(self, mapping: dict[Value, Value]) -> Json:
        for key in mapping:
            if type(key) is not str or key == "$" or not (key.isascii() or _is_utf8(key)):
                return self._tagged(ODD_DICT, mapping)
        return self._write_fields(mapping, {}, "[{!r}]")

    def _write_fields(self, fields: Mapping[str, Value], written: dict[str, Json], step: str = ".{}") -> Json:
        name = ""
        try:
            for name, item in fields.items():
                written[name] = self.encode(item)
        except UnstorableError as error:
            error.path = step.format(name) + error.path
            raise
        return written

    def _write_built_in(self, value: Value) -> Json:
        return self._write_fields(value.__dict__, {"$": self._names[type(value)]})

    def _write_immutable(self, value: Value) -> Json:
        """These hold no lists, so a list stands for a tuple. Their attributes with an underscore are caches."""
        written: dict[str, Json] = {"$": self._names[type(value)]}
        # Another OS thread may add a cache meanwhile.
        for key, item in value.__dict__.copy().items():
            if key[0] != "_":
                written[key] = self._write_list(item) if type(item) is tuple else self.encode(item)
        return written

    def _write_class(self, name: str, value: Value) -> Json:
        if isinstance(value, Enum):
            return {"$": name, "value": self.encode(value.value)}
        fields = attributes(value)
        more = _besides_fields_of_model(value, fields) if is_model(type(value)) else {"$more": extra_attributes(value)}
        return self._write_fields(fields | {key: item for key, item in more.items() if item}, {"$": name})

    # Reading

    def decode(self, data: Json) -> Value:
        """The value of a JSON form."""
        kind = type(data)
        if kind is list:
            return [item if type(item) in _SCALARS else self.decode(item) for item in data]
        if kind is not dict:
            return data
        name = data.get("$")
        if built_in := BUILT_IN.get(name):
            return self._read_built_in(built_in, data)
        fields = {key: item if type(item) in _SCALARS else self.decode(item) for key, item in data.items()}
        if name is None:
            return fields
        del fields["$"]
        if name in READERS:
            return READERS[name](fields["v"])
        if name not in self._builders:
            self._builders[name] = _builder(name, self.classes.get(name))
        return self._builders[name](fields)

    def _read_built_in(self, kind: type, data: dict[str, Json]) -> object:
        value: object = object.__new__(kind)
        fields = value.__dict__
        fields.update(data)
        del fields["$"]
        for key, item in data.items():
            if type(item) in _SCALARS:
                continue
            if kind not in ATOMS:
                fields[key] = self.decode(item)
            elif type(item) is list:
                fields[key] = tuple(map(self._read_frozen, item))
            else:
                fields[key] = self._read_frozen(item)
        return value

    def _read_frozen(self, data: Json) -> Value:
        # The arguments of most calls are a flat dict, which needs no decoding.
        if type(data) is dict and "$" not in data and _SCALARS.issuperset(map(type, data.values())):
            return FrozenDict(data)
        return freeze(self.decode(data), loaded=True)


def _besides_fields_of_model(model: Value, fields: Mapping[str, object]) -> dict[str, object]:
    hidden = hidden_of(model)
    unset = [field for field in fields if field not in hidden.given]
    return {"$unset": unset, "$extra": hidden.extra, "$private": hidden.private}


def check_size(data: bytes) -> bytes:
    if len(data) > MAX_BYTES:
        raise TooLargeError(len(data))
    return data


def refusal(error: Exception, name: str, field: str | None) -> StateError:
    """The error for a value that cannot be stored. `name` starts its path."""
    if isinstance(error, TooLargeError):
        return StateError(f"Cannot store {error.what}. Keep large data elsewhere, and its address in the state.")
    if isinstance(error, UnicodeEncodeError):
        return StateError(f"Cannot store {name}: a name in it is not valid Unicode.")
    if not isinstance(error, UnstorableError):
        return StateError(f"A value in {name} is nested too deeply to store, or contains itself.", field=field)
    return StateError(
        f"Cannot store {name}{error.path}: it is {error.what}. Use JSON's or the standard library's types, or an enum, "
        "dataclass or pydantic model that the state's fields or a return annotation declare. "
        "Pass live objects in deps.",
        field=field,
    )


def _builder(name: str, kind: Value) -> Callable[[dict[str, Value]], Value]:
    """A function from stored fields to an object of this class, or to an Unfit."""
    if kind is None:
        return partial(_unfit, problem=f"the graph declares no class {name}")
    if issubclass(kind, Enum):
        return partial(_member, kind)
    names, defaults = list(field_types(kind)), field_defaults(kind)
    assemble = partial(_assemble_model, kind) if is_model(kind) else partial(_assemble_dataclass, assembler(kind))

    def build(stored: dict[str, Value]) -> Value:
        if gone := [key for key in stored if key not in names and not key.startswith("$")]:
            return _unfit(stored, f"{name} no longer has the field {gone[0]!r}")
        if new := [key for key in names if key not in stored and key not in defaults]:
            return _unfit(stored, f"{name} has a new field {new[0]!r} with no default")
        return assemble({key: stored[key] if key in stored else defaults[key]() for key in names}, stored)

    return build


def _assemble_model(kind: type, fields: dict[str, object], stored: dict[str, Value]) -> object:
    given = (fields.keys() & stored.keys()) - set(stored.get("$unset", ())) | set(stored.get("$extra", ()))
    usual = initial_hidden(kind, given)
    model: object = build_model(
        kind, fields, Hidden(given, stored.get("$extra", usual.extra), stored.get("$private", usual.private))
    )
    return model


def _assemble_dataclass(
    assemble: Callable[[dict[str, object]], object], fields: dict[str, object], stored: dict[str, Value]
) -> object:
    structure = assemble(fields)
    for name, item in stored.get("$more", {}).items():
        # A setter would be the user's code, and loading calls none.
        if not hasattr(getattr(type(structure), name, None), "__set__"):
            object.__setattr__(structure, name, item)
    return structure


def _member(kind: type[Enum], stored: dict[str, Value]) -> object:
    try:
        return kind(stored["value"])
    except (KeyError, ValueError):
        return _unfit(stored, f"{kind.__name__} has no member with the value {stored.get('value')!r}")
