"""Values of every storable kind, and a comparison that shares no code with the library's."""

import enum
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import timedelta, timezone
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


class Colour(enum.Enum):
    RED = "red"
    PAIR = (1, 2)


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Point:
    x: Any
    y: Any = 0


@dataclass(slots=True)
class Box:
    item: Any
    seen: int = field(default=0, init=False)


class Order(BaseModel):
    model_config = ConfigDict(extra="allow")
    item: Any
    count: int = Field(1, alias="n")
    _note: Any = PrivateAttr(None)


class Rush(Order):
    pass


class Span(NamedTuple):
    start: int
    stop: int


CLASSES = [Colour, Access, Point, Box, Order]


def exactly(value):
    """A form that is equal for two values only if they are alike in type and meaning at every depth."""
    kind = type(value)
    if isinstance(value, dict):
        return kind, [(exactly(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return kind, sorted(map(exactly, value), key=repr)
    if isinstance(value, list | tuple | deque):
        return kind, list(map(exactly, value)), getattr(value, "maxlen", None)
    if isinstance(value, BaseModel):
        parts = value.__dict__, value.model_fields_set, value.__pydantic_extra__, value.__pydantic_private__
        return kind, exactly(parts)
    if is_dataclass(value):
        return kind, [exactly(getattr(value, each.name)) for each in fields(value)]
    return kind, repr(value)


def _order(item, count, note, extra):
    order = Order(item=item, **count, **extra)
    order._note = note
    return order


def _box(item, seen):
    box = Box(item)
    box.seen = seen
    return box


_tags = st.sampled_from(
    ["$", "v", "$unset", "tuple", "Point", ".UserMessage", "", "\0", "\ud800", "\udc00\ud800", "退"]
)
texts = _tags | st.text(max_size=8)
_offsets = st.timedeltas(timedelta(hours=-23), timedelta(hours=23))
_zones = (
    st.none()
    | st.sampled_from(["UTC", "Asia/Shanghai", "America/New_York"]).map(ZoneInfo)
    | st.builds(timezone, _offsets)
    | st.builds(timezone, _offsets, st.just("Local"))
)
atoms = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.sampled_from([2**53 + 1, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 2**64, 2**70, -0.0, 1.0, 1e22, 5e-324]),
    st.floats(),
    texts,
    st.binary(max_size=8),
    st.complex_numbers(),
    st.decimals().filter(lambda number: not number.is_snan()),
    st.uuids(),
    st.dates(),
    st.datetimes(timezones=_zones),
    st.times(timezones=_zones),
    st.timedeltas(),
    st.builds(range, st.integers(), st.integers(), st.integers(1)),
    st.sampled_from([Path("a/b"), PurePosixPath("/a"), PureWindowsPath("C:/a"), *Colour, *map(Access, range(4))]),
)
_hashable = st.recursive(
    atoms,
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=2) | st.builds(Point, inner),
    max_leaves=3,
)


def _opaque(strategy):
    """The same values. Hypothesis does not look inside, which for nested strategies takes it seconds."""

    @st.composite
    def drawn(draw):
        return draw(strategy)

    return drawn()


def _around(inner):
    inner = _opaque(inner)
    items, entries = st.lists(inner, max_size=3), st.dictionaries(texts | _opaque(_hashable), inner, max_size=3)
    return st.one_of(
        items,
        entries,
        items.map(tuple),
        entries.map(OrderedDict),
        st.dictionaries(_tags, inner, max_size=3),
        st.builds(deque, items, st.none() | st.just(3)),
        st.builds(Point, inner, inner),
        st.builds(_box, inner, st.integers()),
        st.builds(_order, inner, st.sampled_from([{}, {"n": 1}]), inner, st.dictionaries(st.just("more"), inner)),
    )


values = st.recursive(
    atoms
    | st.sets(_hashable, max_size=3)
    | st.lists(_hashable, max_size=3).map(Counter)
    | st.binary(max_size=8).map(bytearray),
    _around,
    max_leaves=8,
)
