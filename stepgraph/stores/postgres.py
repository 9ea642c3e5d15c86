"""A store in PostgreSQL, which any number of processes on any number of machines may share."""

import hashlib
import math
import os
import re
import secrets
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import orjson

from stepgraph.errors import StoreError, ThreadError, ThreadLostError
from stepgraph.stores.base import Blob, Claim, Commit, Durability, Head, Lease, Query, Store, busy, lost, unknown
from stepgraph.stores.sql import HEAD_COLUMNS, LAST_CHARACTER, head_of, heads_statement, metadata_text

try:
    from psycopg_pool import ConnectionPool
except ImportError as error:
    raise ImportError("A PostgreSQL store needs the 'postgres' extra: pip install 'stepgraph[postgres]'.") from error

from stepgraph.stores.postgres_leases import Keeper
from stepgraph.stores.postgres_link import Link, Rows
from stepgraph.stores.postgres_schema import adopt
from stepgraph.stores.postgres_url import Address, parse

STATUS = "CASE WHEN status <> 'running' OR expires >= now() THEN status ELSE 'stalled' END"
UNEXPIRED = "(expires IS NULL OR expires > now())"
LONGEST_TTL = 1e11
"""Three thousand years. A timestamp has no room for much more."""


def _seconds(value: float | str, name: str) -> float:
    with suppress(TypeError, ValueError):
        if 0 < float(value) < math.inf:
            return float(value)
    raise StoreError(f"{name} is a number of seconds above 0, not {value!r}.")


def _head(row: Sequence[Any]) -> Head:
    """An error is kept as bytes, since a text column has no room for NUL."""
    head = head_of(row)
    return head if row[6] is None else head._replace(error=row[6].decode(errors="surrogatepass"))


def _space(name: str) -> bytes:
    """A space's name has no limit, and an index entry has."""
    return hashlib.sha256(name.encode()).digest()[:16]


def _by_thread(threads: Sequence[str]) -> list[int]:
    """The order in which a batch locks its rows. It is the same in every process, so batches cannot deadlock."""
    return sorted(range(len(threads)), key=threads.__getitem__)


def _described(commit: Commit, blobs: list[bytes]) -> dict[str, Any]:
    """A commit as the database's function takes it. Its bytes are added to `blobs`."""
    lease, entries, head, snapshot, release = commit
    fields = {"key": lease.key, "fence": lease.fence, "length": lease.length, "release": release}
    fields |= {"first": len(blobs) + 1, "count": len(entries)}
    blobs += entries
    others = {"snapshot": snapshot}
    if head:
        fields |= {"status": head.status, "created": head.created, "updated": head.updated, "graph": head.graph}
        fields["metadata"] = metadata_text(head.metadata)
        others["error"] = None if head.error is None else head.error.encode(errors="surrogatepass")
        others["pauses"] = head.pauses
    for name, blob in others.items():
        if blob is not None:
            blobs.append(blob)
            fields[name] = len(blobs)
    return fields


def _astray(thread: str) -> ThreadLostError:
    return ThreadLostError(
        f"The database does not have thread {thread!r} as this run left it, so the run stopped. "
        "It may have lost commits in a failover or a crash. Check the thread's history, then resume it.",
        thread=thread,
    )


class PostgresStore(Store):
    """Threads in one `schema` of a database, given as a postgresql:// URL or as your own psycopg ConnectionPool.

    The thread of a writer that died is free after `lease_seconds`. While the database is out of reach, calls wait for
    up to `retry_seconds`. A URL may set these three too, as in `?schema=agents`, and then outranks the arguments.
    With `create=False`, a schema that holds no store is an error.
    """

    def __init__(
        self,
        database: str | ConnectionPool[Any],
        *,
        schema: str = "stepgraph",
        durability: Durability = "disk",
        create: bool = True,
        lease_seconds: float = 5,
        retry_seconds: float = 60,
    ) -> None:
        if not isinstance(database, str | ConnectionPool):
            raise StoreError(
                f"PostgresStore takes a URL or a psycopg_pool.ConnectionPool, not {type(database).__name__}. "
                "A blocking pool serves async runs too."
            )
        source = parse(database) if isinstance(database, str) else database
        options = source.options if isinstance(source, Address) else {}
        self.schema = options.get("schema", schema)
        if not re.fullmatch(r"[\w-]{1,63}", self.schema, re.ASCII):
            raise StoreError(f"A schema's name is 1 to 63 letters, digits, _ or -, not {self.schema!r}.")
        self._lease_seconds = _seconds(options.get("lease_seconds", lease_seconds), "lease_seconds")
        self._link = Link(source, _seconds(options.get("retry_seconds", retry_seconds), "retry_seconds"))
        self._s, self._lease = f'"{self.schema}"', f"'{self._lease_seconds:f} seconds'"
        self._durable = durability == "disk"
        self._keeper = Keeper(self._renew, self._lease_seconds)
        try:
            adopt(self._link, self.schema, create)
        except BaseException:
            self.close()
            raise
        _stores.add(self)

    def __repr__(self) -> str:
        return f"PostgresStore({self._link.name}, schema={self.schema!r})"

    def _renew(self, keys: list[int], fences: list[int]) -> list[int]:
        statement = f"SELECT {self._s}.renew(%b::bigint[], %b::bigint[], {self._lease})"
        return [fence for (fence,) in self._link.run(statement, (keys, fences))]

    def claim(self, claims: Sequence[Claim]) -> list[Lease | ThreadError]:
        order = _by_thread([claim.thread for claim in claims])
        asked = [
            {"thread": thread, "make": create, "steal": steal, "fence": secrets.randbits(63)}
            for thread, create, steal in map(claims.__getitem__, order)
        ]
        rows = self._link.run(
            f"SELECT busy, key, fence, length, ousted, thread, status, {HEAD_COLUMNS} "
            f"FROM (SELECT busy, (granted).* FROM {self._s}.claim(%s::jsonb, {self._lease}, %s)) AS claimed",
            (orjson.dumps(asked).decode(), self._durable),
        )
        outcomes = {at: self._claimed(claims[at].thread, row) for at, row in zip(order, rows, strict=True)}
        return [outcomes[at] for at in range(len(claims))]

    def _claimed(self, thread: str, row: Sequence[Any]) -> Lease | ThreadError:
        is_busy, key, fence, length, ousted, _, status, *_ = row
        if key is None:
            return busy(thread) if is_busy else unknown(thread)
        head = _head((thread, "stalled" if status == "running" else status, *row[7:])) if status else None
        self._keeper.forget(ousted)
        self._keeper.keep(lease := Lease(thread, key, fence, length, head))
        return lease

    def commit(self, commits: Sequence[Commit]) -> list[ThreadError | None]:
        order = _by_thread([commit.lease.thread for commit in commits])
        blobs: list[bytes] = []
        described = orjson.dumps([_described(commits[at], blobs) for at in order]).decode()
        durable = self._durable and any(commit.entries or commit.head for commit in commits)
        statement = f"SELECT {self._s}.commit(%s::jsonb, %b::bytea[], {self._lease}, %s, %s)"
        try:
            rows = self._write(statement, described, blobs, durable)
        finally:
            # If a release failed, its lease runs out.
            self._keeper.forget(commit.lease.fence for commit in commits if commit.release)
        outcomes = dict(zip(order, rows, strict=True))
        return [self._committed(commit, *outcomes[at]) for at, commit in enumerate(commits)]

    def append(self, lease: Lease, entry: Blob) -> None:
        statement = f"SELECT {self._s}.append(%b, %b, %b, %b, {self._lease}, %b, %b)"
        ((outcome,),) = self._write(statement, lease.key, lease.fence, lease.length, entry, self._durable)
        if refusal := self._committed(Commit(lease, (entry,)), outcome):
            raise refusal

    def _write(self, statement: str, *values: Any) -> Rows:
        """The statement's last parameter is whether it may have been run already."""
        began = time.monotonic()
        rows = self._link.settle(statement, lambda again: (*values, again))
        # A process that was frozen while it waited for the reply must not start a task on the strength of it.
        if time.monotonic() - began > self._lease_seconds / 2:
            self._keeper.renew()
        return rows

    def _committed(self, commit: Commit, outcome: str) -> ThreadError | None:
        lease = commit.lease
        if outcome == "made" and (commit.release or self.holds(lease)):
            lease.length += len(commit.entries)
            return None
        self._keeper.forget([lease.fence])
        return _astray(lease.thread) if outcome == "astray" else lost(lease.thread)

    def holds(self, lease: Lease) -> bool:
        """As of the last renewal, so another process's cancel shows a moment late. Commits always know."""
        return self._keeper.holds(lease)

    def load(self, thread: str) -> tuple[Head, list[Blob]] | None:
        rows = self._link.run(
            f"SELECT thread, {STATUS}, {HEAD_COLUMNS}, s.data, ARRAY("
            f"SELECT data FROM {self._s}.entries WHERE key = t.key AND number >= coalesce(s.length, 0) ORDER BY number"
            f") FROM {self._s}.threads t LEFT JOIN {self._s}.snapshots s USING (key) "
            "WHERE thread = %s AND status IS NOT NULL",
            (thread,),
        )
        if not rows:
            return None
        *head, snapshot, entries = rows[0]
        return _head(head), entries if snapshot is None else [snapshot, *entries]

    def read(self, thread: str, start: int, limit: int) -> list[Blob]:
        rows = self._link.run(
            f"SELECT data FROM {self._s}.entries WHERE key = (SELECT key FROM {self._s}.threads WHERE thread = %s) "
            "AND number >= %s ORDER BY number LIMIT %s",
            (thread, start, limit),
        )
        return [data for (data,) in rows]

    def head(self, thread: str) -> Head | None:
        rows = self._link.run(
            f"SELECT thread, {STATUS}, {HEAD_COLUMNS} FROM {self._s}.threads WHERE thread = %s AND status IS NOT NULL",
            (thread,),
        )
        return _head(rows[0]) if rows else None

    def heads(self, query: Query) -> list[Head]:
        statement = heads_statement(query, table=f"{self._s}.threads", status=STATUS, find="strpos", mark="%s")
        return list(map(_head, self._link.run(*statement)))

    def delete(self, leases: Sequence[Lease]) -> None:
        keys, fences = [lease.key for lease in leases], [lease.fence for lease in leases]
        try:
            self._link.run(f"SELECT {self._s}.remove(%b::bigint[], %b::bigint[], %s)", (keys, fences, self._durable))
        finally:
            self._keeper.forget(fences)

    def put(self, space: str, key: str, value: Blob | None, ttl: float | None = None) -> None:
        ttl = None if ttl is None or ttl > LONGEST_TTL else max(0.0, ttl)
        self._link.run(f"SELECT {self._s}.put(%b, %s, %b, %s, %s)", (_space(space), key, value, ttl, self._durable))

    def get(self, space: str, key: str) -> Blob | None:
        statement = f"SELECT value FROM {self._s}.items WHERE space = %b AND key = %s AND {UNEXPIRED}"
        rows = self._link.run(statement, (_space(space), key))
        return rows[0][0] if rows else None

    def scan(self, space: str, prefix: str, limit: int | None) -> list[tuple[str, Blob]]:
        return self._link.run(
            f"SELECT key, value FROM {self._s}.items WHERE space = %b AND key BETWEEN %s AND %s AND {UNEXPIRED} "
            "ORDER BY key LIMIT %s",
            (_space(space), prefix, prefix + LAST_CHARACTER, limit),
        )

    def compact(self) -> None:
        s = self._s
        self._link.run(f"DELETE FROM {s}.items WHERE expires <= now()")
        # These were claimed by a writer that died before its first commit.
        self._link.run(
            f"DELETE FROM {s}.threads WHERE status IS NULL AND length = 0 AND expires < now() - '1 day'::interval"
        )
        self._link.run(f"VACUUM {s}.threads, {s}.entries, {s}.snapshots, {s}.items")

    def close(self) -> None:
        self._link.connections.close()


_stores: "weakref.WeakSet[PostgresStore]" = weakref.WeakSet()


def _after_fork() -> None:
    """The connections and the leases stay with the parent."""
    for store in _stores:
        store._link.connections.reset()
        store._keeper.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
