"""The standard-library types that JSON lacks, and how each is written: `{"$": tag, "v": plain form}`."""

import base64
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo


class UnstorableError(Exception):
    """The value cannot be written. Each container that the error passes adds its step to `path`."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.path = ""


class Tag(NamedTuple):
    """`write` gives a simpler value, which is then encoded in its turn; `read` gets that value back."""

    name: str
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _write_moment(moment: datetime | time) -> list[Any]:
    zone, offset = moment.tzinfo, moment.utcoffset()
    written: Any = None
    if type(zone) is ZoneInfo and zone.key:
        written = zone.key
    # The second is the fixed offset that pydantic gives a parsed time.
    elif offset is not None and (type(zone) is timezone or type(zone).__name__ == "TzInfo"):
        named = type(zone) is timezone and moment.tzname() != timezone(offset).tzname(None)
        written = [offset, moment.tzname()] if named else [offset]
    elif zone is not None:
        raise UnstorableError(f"a time in a zone of type {type(zone).__name__} (use zoneinfo.ZoneInfo)")
    return [moment.replace(tzinfo=None).isoformat(), written, moment.fold]


def _moment_reader(kind: Any) -> Callable[[list[Any]], Any]:
    def read(parts: list[Any]) -> Any:
        text, zone, fold = parts
        zone = ZoneInfo(zone) if isinstance(zone, str) else zone and timezone(*zone)
        return kind.fromisoformat(text).replace(tzinfo=zone, fold=fold)

    return read


def _flat(mapping: dict[Any, Any]) -> list[Any]:
    return [part for pair in mapping.items() for part in pair]


def _paired(parts: list[Any]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _in_order(items: set[Any]) -> list[Any]:
    """So that equal sets have equal bytes in every process."""
    return sorted(items, key=lambda item: hex(item) if type(item) is int else repr(item))


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


# These four serve only the values of their type that JSON cannot hold as they are.
BIG_INT = Tag("int", hex, lambda text: int(text, 16))
ODD_FLOAT = Tag("float", repr, float)
ODD_TEXT = Tag(
    "str",
    lambda text: _base64(text.encode(errors="surrogatepass")),
    lambda text: base64.b64decode(text).decode(errors="surrogatepass"),
)
ODD_DICT = Tag("dict", _flat, _paired)

TAGS: dict[type, Tag] = {
    tuple: Tag("tuple", list, tuple),
    set: Tag("set", _in_order, set),
    frozenset: Tag("frozenset", _in_order, frozenset),
    bytes: Tag("bytes", _base64, base64.b64decode),
    bytearray: Tag("bytearray", _base64, lambda text: bytearray(base64.b64decode(text))),
    complex: Tag("complex", lambda number: [number.real, number.imag], lambda parts: complex(*parts)),
    range: Tag("range", lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts)),
    Decimal: Tag("decimal", str, Decimal),
    UUID: Tag("uuid", str, UUID),
    date: Tag("date", date.isoformat, date.fromisoformat),
    datetime: Tag("datetime", _write_moment, _moment_reader(datetime)),
    time: Tag("time", _write_moment, _moment_reader(time)),
    timedelta: Tag("timedelta", lambda t: [t.days, t.seconds, t.microseconds], lambda parts: timedelta(*parts)),
    deque: Tag("deque", lambda items: [list(items), items.maxlen], lambda parts: deque(*parts)),
    OrderedDict: Tag("ordereddict", _flat, lambda parts: OrderedDict(_paired(parts))),
    Counter: Tag("counter", _flat, lambda parts: Counter(_paired(parts))),
    type(Path()): Tag("path", str, Path),
    PurePosixPath: Tag("posixpath", str, PurePosixPath),
    PureWindowsPath: Tag("windowspath", str, PureWindowsPath),
}
READERS = {tag.name: tag.read for tag in (*TAGS.values(), BIG_INT, ODD_FLOAT, ODD_TEXT, ODD_DICT)}
