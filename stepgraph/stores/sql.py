"""What the SQL stores have in common: how a head is a row, and how a query is a statement."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from stepgraph.stores.values import Head, Metadata, Query, canonical_json

Row = Sequence[Any]

HEAD_COLUMNS = "created, updated, metadata, graph, error, pauses, queue, due, paused_since, title, waiting"
"""The fields of a head after its thread and its status."""
NO_LIMIT = 2**62
LAST_CHARACTER = "\U0010ffff"

THREAD_INDEXES = """
CREATE INDEX threads_by_time ON {threads} (updated);
CREATE INDEX threads_by_status ON {threads} (status, updated);
CREATE INDEX threads_with_pauses ON {threads} (updated) WHERE pauses IS NOT NULL;
CREATE INDEX threads_by_pause ON {threads} (paused_since) WHERE pauses IS NOT NULL;
CREATE INDEX threads_by_due ON {threads} (due) WHERE due IS NOT NULL;
CREATE INDEX threads_by_queue ON {threads} (queue, due) WHERE queue IS NOT NULL;
"""


def _pair(key: str, value: object) -> str:
    return f"\n{canonical_json(key)}:{canonical_json(value)}\n"


def metadata_text(metadata: Metadata) -> str:
    """A JSON object with each pair on a line of its own, so that any database can find a pair as a substring."""
    return "{" + ",".join(_pair(key, value) for key, value in metadata.items()) + "}"


def head_of(row: Row) -> Head:
    """Make a head from the thread, the status and then HEAD_COLUMNS."""
    return Head._make((*row[:4], orjson.loads(row[4]), *row[5:]))


def reported_status(is_held: str) -> str:
    """The expression for a thread's status as it is reported, given the condition that it has a live writer."""
    return f"CASE WHEN status <> 'running' OR {is_held} THEN status ELSE 'stalled' END"


@dataclass(frozen=True)
class Dialect:
    """How one database says what a query needs.

    Attributes:
        table: The table of threads.
        is_held: A condition, never NULL, that the thread has a live writer.
        find: The function that finds a substring.
        mark: What stands before a parameter's number.
    """

    table: str
    is_held: str
    find: str
    mark: str

    @property
    def status(self) -> str:
        """The status as it is reported."""
        return reported_status(self.is_held)

    def heads(self, query: Query) -> tuple[str, list[object]]:
        """A statement that lists heads, and its parameters."""
        return self._select(f"thread, {self.status}, {HEAD_COLUMNS}", query, f"ORDER BY {_order(query)}")

    def count(self, query: Query) -> tuple[str, list[object]]:
        """A statement that counts them, and its parameters."""
        statement, values = self._select("1", query, "")
        return f"SELECT count(*) FROM ({statement}) AS matching", values

    def _select(self, columns: str, query: Query, order: str) -> tuple[str, list[object]]:
        values: list[object] = []

        def parameter(value: object) -> str:
            values.append(value)
            return f"{self.mark}{len(values)}"

        conditions = ["status IS NOT NULL"]
        if query.statuses:
            # The first condition can use the index, and the second tells running from stalled.
            stored = ["running" if status == "stalled" else status for status in query.statuses]
            conditions.append(f"status IN ({', '.join(map(parameter, stored))})")
            conditions.append(f"{self.status} IN ({', '.join(map(parameter, query.statuses))})")
        if query.with_pauses:
            conditions.append("pauses IS NOT NULL")
        if query.due_before is not None:
            conditions.append(f"due <= {parameter(query.due_before)} AND NOT {self.is_held}")
        for comparison, value in (("updated <", query.before), ("updated >", query.after), ("queue =", query.queue)):
            if value is not None:
                conditions.append(f"{comparison} {parameter(value)}")
        for key, wanted in query.metadata.items():
            conditions.append(f"{self.find}(metadata, {parameter(_pair(key, wanted))}) > 0")
        page = f"LIMIT {parameter(NO_LIMIT if query.limit is None else query.limit)} OFFSET {parameter(query.offset)}"
        return f"SELECT {columns} FROM {self.table} WHERE {' AND '.join(conditions)} {order} {page}", values


def _order(query: Query) -> str:
    if query.due_before is not None:
        return "due, key"
    if query.oldest_pause_first:
        return "paused_since, key"
    return "updated DESC, key DESC"
