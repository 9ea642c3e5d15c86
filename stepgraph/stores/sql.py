"""What the SQL stores have in common: how a head is a row, and how a query is a statement."""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from stepgraph.stores.base import Head, Query

HEAD_COLUMNS = "created, updated, metadata, graph, error, pauses"
NO_LIMIT = 2**62
LAST_CHARACTER = "\U0010ffff"


def _pair(key: str, value: Any) -> str:
    return f"\n{orjson.dumps(key).decode()}:{orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()}\n"


def metadata_text(metadata: Mapping[str, Any]) -> str:
    """A JSON object with each pair on a line of its own, so that any database can find a pair as a substring."""
    return "{" + ",".join(_pair(key, value) for key, value in metadata.items()) + "}"


def head_values(head: Head) -> tuple[Any, ...]:
    """The status, then HEAD_COLUMNS."""
    return head.status, head.created, head.updated, metadata_text(head.metadata), head.graph, head.error, head.pauses


def head_of(row: Sequence[Any]) -> Head:
    """From the thread, the status, then HEAD_COLUMNS."""
    return Head(row[0], row[1], row[2], row[3], orjson.loads(row[4]), row[5], row[6], row[7])


def heads_statement(query: Query, *, table: str, status: str, find: str, mark: str) -> tuple[str, list[Any]]:
    """`status` is the dialect's expression for the reported status, `find` its substring function, `mark` its `?`."""
    tests, values = ["status IS NOT NULL"], []
    if query.statuses:
        marks = ", ".join([mark] * len(query.statuses))
        # The first test can use the index; the second tells running from stalled.
        tests += [f"status IN ({marks})", f"{status} IN ({marks})"]
        values += ["running" if each == "stalled" else each for each in query.statuses] + list(query.statuses)
    if query.with_pauses:
        tests.append("pauses IS NOT NULL")
    bounds = [(f"updated < {mark}", query.before), (f"updated > {mark}", query.after)]
    pairs = [(f"{find}(metadata, {mark}) > 0", _pair(*pair)) for pair in query.metadata.items()]
    given: list[tuple[str, Any]] = [each for each in (*bounds, *pairs) if each[1] is not None]
    where = " AND ".join([*tests, *(test for test, _ in given)])
    return (
        f"SELECT thread, {status}, {HEAD_COLUMNS} FROM {table} WHERE {where} "
        f"ORDER BY updated DESC, key DESC LIMIT {mark} OFFSET {mark}",
        [*values, *(value for _, value in given), NO_LIMIT if query.limit is None else query.limit, query.offset],
    )
