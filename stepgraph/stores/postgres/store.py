"""A store in PostgreSQL, which any number of processes on any number of machines may share."""

import math
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

import orjson
from psycopg_pool import ConnectionPool

from stepgraph.errors import StoreError, ThreadError, ThreadLostError
from stepgraph.keywords import suggests_keywords
from stepgraph.stores.base import Store, busy, lost, unknown
from stepgraph.stores.leases import LeaseKeeper
from stepgraph.stores.postgres.connections import Pool
from stepgraph.stores.postgres.functions import IS_HELD
from stepgraph.stores.postgres.link import SHORTEST_SILENCE, Link
from stepgraph.stores.postgres.rows import CommitBatch, read_head
from stepgraph.stores.postgres.schema import INDEXED_CHARACTERS
from stepgraph.stores.postgres.setup import set_up
from stepgraph.stores.postgres.url import Address, parse
from stepgraph.stores.postgres.wake_ups import WakeUps
from stepgraph.stores.sql import HEAD_COLUMNS, LAST_CHARACTER, Dialect, Row
from stepgraph.stores.values import (
    NO_KEY,
    Blob,
    Claim,
    Commit,
    Durability,
    Head,
    InboxItem,
    Lease,
    Loaded,
    Position,
    Query,
    new_token,
    space_digest,
    without_writer,
)
from stepgraph.stores.watching import POLL_SECONDS, Watchers

UNEXPIRED = "(expires IS NULL OR expires > now())"
LONGEST_TTL = 1e11
"""Three thousand years. A timestamp has no room for much more."""
UPKEEP_SECONDS = 86_400


def _seconds(value: float | timedelta | str, name: str) -> float:
    with suppress(TypeError, ValueError):
        seconds = value.total_seconds() if isinstance(value, timedelta) else float(value)
        if 0 < seconds < math.inf:
            return seconds
    raise StoreError(f"{name} is a number of seconds above 0, not {value!r}.")


def _lock_order(threads: Sequence[str]) -> list[int]:
    """The order in which a batch locks its rows. It is the same in every process, so batches cannot deadlock."""
    return sorted(range(len(threads)), key=threads.__getitem__)


def _diverged(thread: str) -> ThreadLostError:
    return ThreadLostError(
        f"The database does not have thread {thread!r} as this run left it, so the run stopped. "
        "It may have lost commits in a failover or a crash. Check the thread's history, then resume it.",
        thread=thread,
    )


class PostgresStore(Store):
    """A store in one schema of a PostgreSQL database. An older format is upgraded.

    A URL may also set `schema`, `lease_seconds` and `retry_seconds`, as in `?schema=agents`, and then outranks the
    arguments.

    Args:
        database: A postgresql:// URL, or your own psycopg `ConnectionPool`.
        schema: The schema that holds the store's tables.
        durability: With `"disk"` a commit waits for the disk, and for a synchronous standby if there is one. With
            `"process"` it does not.
        create: Whether to make the tables if they are missing.
        lease_seconds: How long the thread of a writer that died stays busy.
        retry_seconds: How long a call waits for a database that is out of reach or does not answer.

    Raises:
        StoreError: An option is wrong, the database cannot be reached, or the schema holds something else.

    Attributes:
        schema: The schema's name.
    """

    @suggests_keywords
    def __init__(
        self,
        database: str | Pool,
        *,
        schema: str = "stepgraph",
        durability: Durability = "disk",
        create: bool = True,
        lease_seconds: float | timedelta = 5,
        retry_seconds: float | timedelta = 60,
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
        # These two are written into statements.
        self._s, self._lease = f'"{self.schema}"', f"'{self._lease_seconds:f} seconds'"
        self._dialect = Dialect(f"{self._s}.threads", IS_HELD, find="strpos", mark="$")
        self._durable = durability == "disk"
        self._keeper = LeaseKeeper(self._renew, self._lease_seconds)
        self._watchers = Watchers(POLL_SECONDS)
        # Listening takes up a connection for good, which the application's pool may not have to spare.
        connect = source.connect if isinstance(source, Address) else None
        self._wake_ups = WakeUps(self._link, self.schema, connect, self._watchers.wake)
        try:
            set_up(self._link, self.schema, create)
        except BaseException:
            self.close()
            raise

    def __repr__(self) -> str:
        return f"PostgresStore({self._link.name}, schema={self.schema!r})"

    def _renew(self, leases: list[Lease]) -> list[int]:
        keys, tokens = [lease.key for lease in leases], [lease.fence for lease in leases]
        statement = f"SELECT {self._s}.renew({self._lease}, $1::bigint[], $2::bigint[])"
        # One frozen backend must not let all leases lapse, so the next renewal soon tries another connection.
        seconds = max(SHORTEST_SILENCE, self._lease_seconds / 3)
        return [token for (token,) in self._link.run(statement, keys, tokens, seconds=seconds)]

    def _write(self, function: str, *values: object, durable: bool = True) -> list[Row]:
        """Call one of `functions.py`. Its last two parameters, `durable` and `again`, are added here."""
        rows = self._link.write(f"SELECT * FROM {self._s}.{function}", *values, durable and self._durable)
        self._watchers.wake()
        return rows

    def claim(self, claims: Sequence[Claim]) -> list[Lease | ThreadError]:
        if all(claim.may_defer for claim in claims):
            return [claim.deferred_lease() for claim in claims]
        order = _lock_order([claim.thread for claim in claims])
        asked = [
            {"thread": claim.thread, "make": claim.create, "steal": claim.steal, "token": claim.token}
            for claim in map(claims.__getitem__, order)
        ]
        statement = f"SELECT * FROM {self._s}.claim($1::jsonb, {self._lease}, $2, $3)"
        rows = self._link.write(statement, orjson.dumps(asked).decode(), self._durable)
        row_of = dict(zip(order, rows, strict=True))
        try:
            return [self._claimed(claim, row_of[place]) for place, claim in enumerate(claims)]
        except BaseException:
            self._keeper.forget(claim.token for claim in claims)
            raise

    def _claimed(self, claim: Claim, row: Row) -> Lease | ThreadError:
        is_busy, key, length, posted, identity, ousted, _, status, *_, waiting = row
        if key is None:
            return busy(claim.thread) if is_busy else unknown(claim.thread)
        head = without_writer(read_head(row[6:])) if status else None
        lease = Lease(claim.thread, key, claim.token, length, head, waiting, posted, identity)
        self._keeper.forget(ousted)
        self._keeper.keep(lease)
        if claim.is_withdrawn:
            self.release(claim)
            return busy(claim.thread)
        return lease

    def release(self, claim: Claim) -> None:
        claim.is_withdrawn = True
        # If the database cannot be told, the lease runs out.
        self._keeper.forget([claim.token])
        self._write("release($1, $2, $3, $4)", claim.thread, claim.token, durable=False)

    def commit(self, commits: Sequence[Commit]) -> list[ThreadError | None]:
        order = _lock_order([commit.lease.thread for commit in commits])
        began = time.monotonic()
        try:
            rows = self._write_commits([commits[place] for place in order])
        finally:
            self._keeper.forget(commit.lease.fence for commit in commits if commit.release)
        for commit in commits:
            if commit.release and commit.head and commit.head.queue:
                self._wake_ups.send_if_due(commit.head.due)
        self._renew_if_slow(began)
        row_of = dict(zip(order, rows, strict=True))
        return [self._committed(commit, row_of[place]) for place, commit in enumerate(commits)]

    def _write_commits(self, commits: Sequence[Commit]) -> list[Row]:
        if commits and all(commit.is_one_entry for commit in commits):
            steps = [(each.lease.key, each.lease.fence, each.lease.length, each.entries[0]) for each in commits]
            function = f"append_all({self._lease}, $1::bigint[], $2::bigint[], $3::integer[], $4::bytea[], $5, $6)"
            return self._write(function, *map(list, zip(*steps, strict=True)))
        batch = CommitBatch(commits)
        function = f"commit({self._lease}, $1::jsonb, $2::bytea[], $3, $4)"
        return self._write(function, batch.json, batch.blobs, durable=any(commit.has_data for commit in commits))

    def append(self, lease: Lease, entry: Blob) -> None:
        began = time.monotonic()
        function = f"append({self._lease}, $1, $2, $3, $4, $5, $6)"
        (row,) = self._write(function, lease.key, lease.fence, lease.length, entry)
        self._renew_if_slow(began)
        if refusal := self._committed(Commit(lease, (entry,)), row):
            raise refusal

    def _renew_if_slow(self, began: float) -> None:
        """A process that was frozen while it waited for a reply must not start a task on the strength of it."""
        if time.monotonic() - began > self._lease_seconds / 2:
            self._keeper.renew()

    def _committed(self, commit: Commit, row: Row) -> ThreadError | None:
        lease, (outcome, waiting, posted) = commit.lease, row[:3]
        if outcome == "made" and (commit.release or self.holds(lease)):
            lease.length += len(commit.entries)
            lease.waiting, lease.posted = waiting, posted
            if lease.key == NO_KEY:
                lease.key, lease.identity = row[3:]
            return None
        self._keeper.forget([lease.fence])
        return _diverged(lease.thread) if outcome == "diverged" else lost(lease.thread)

    def holds(self, lease: Lease) -> bool:
        return self._keeper.holds(lease.fence)

    def load(self, thread: str, after: Position | None = None) -> Loaded | None:
        known_identity, known_length = after or (None, 0)
        statement = f"SELECT * FROM {self._s}.load($1, $2, $3)"
        rows = self._link.run(statement, thread, str(known_identity), known_length)
        if not rows:
            return None
        identity, length, is_continuation, snapshot, entries, *head = rows[0]
        return Loaded(read_head(head), snapshot, entries, Position(identity, length), is_continuation)

    def read(self, thread: str, start: int, limit: int) -> list[Blob]:
        statement = (
            f"SELECT data FROM {self._s}.entries WHERE key = (SELECT key FROM {self._s}.threads WHERE thread = $1) "
            "AND number >= $2 ORDER BY number LIMIT $3"
        )
        return [data for (data,) in self._link.run(statement, thread, start, limit)]

    def head(self, thread: str) -> Head | None:
        statement = (
            f"SELECT thread, {self._dialect.status}, {HEAD_COLUMNS} FROM {self._s}.threads "
            "WHERE thread = $1 AND status IS NOT NULL"
        )
        rows = self._link.run(statement, thread)
        return read_head(rows[0]) if rows else None

    def heads(self, query: Query) -> list[Head]:
        statement, values = self._dialect.heads(query)
        return [read_head(row) for row in self._link.run(statement, *values)]

    def count(self, query: Query) -> int:
        statement, values = self._dialect.count(query)
        return int(self._link.run(statement, *values)[0][0])

    def delete(self, leases: Sequence[Lease]) -> None:
        keys, tokens = [lease.key for lease in leases], [lease.fence for lease in leases]
        try:
            self._write("remove($1::bigint[], $2::bigint[], $3, $4)", keys, tokens)
        finally:
            self._keeper.forget(tokens)

    def post(self, thread: str, key: str, value: Blob, due: float | None = None) -> bool:
        ((is_added,),) = self._write("post($1, $2, $3, $4, $5, $6, $7)", thread, key, value, due, new_token())
        if is_added is None:
            raise unknown(thread)
        self._wake_ups.send_if_due(due)
        return bool(is_added)

    def inbox(self, thread: str) -> list[InboxItem]:
        statement = (
            f"SELECT name, value FROM {self._s}.inbox JOIN {self._s}.threads USING (key) "
            "WHERE thread = $1 ORDER BY arrival"
        )
        return [InboxItem(*row) for row in self._link.run(statement, thread)]

    def assign(self, thread: str, queue: str, due: float | None) -> None:
        ((is_known,),) = self._write("assign($1, $2, $3, $4, $5)", thread, queue, due)
        if not is_known:
            raise unknown(thread)
        self._wake_ups.send_if_due(due)

    def put(self, space: str, key: str, value: Blob | None, ttl: float | None = None) -> None:
        ttl = None if ttl is None or ttl > LONGEST_TTL else max(0.0, ttl)
        self._write("put($1, $2, $3, $4, $5, $6, $7)", space_digest(space), space, key, value, ttl)

    def swap(self, space: str, key: str, expected: Blob | None, value: Blob | None) -> bool:
        values = space_digest(space), space, key, expected, value, new_token()
        return bool(self._write("swap($1, $2, $3, $4, $5, $6, $7, $8)", *values)[0][0])

    def get(self, space: str, key: str) -> Blob | None:
        statement = f"SELECT value FROM {self._s}.items WHERE space = $1 AND name = $2 AND {UNEXPIRED}"
        rows = self._link.run(statement, space_digest(space), key)
        return rows[0][0] if rows else None

    def time_left(self, space: str, key: str) -> float | None:
        statement = (
            f"SELECT extract(epoch FROM expires - now())::float8 FROM {self._s}.items WHERE space = $1 AND name = $2"
        )
        rows = self._link.run(statement, space_digest(space), key)
        return rows[0][0] if rows else 0.0

    def scan(self, space: str, prefix: str, limit: int | None) -> list[tuple[str, Blob]]:
        statement = (
            f"SELECT name, value FROM {self._s}.items WHERE space = $1 AND name BETWEEN $2 AND $3 AND {UNEXPIRED} "
            "ORDER BY name LIMIT $4"
        )
        rows = self._link.run(statement, space_digest(space), prefix, prefix + LAST_CHARACTER, limit)
        return [(key, value) for key, value in rows]

    def scan_spaces(self, prefix: str) -> list[str]:
        statement = (
            f"SELECT DISTINCT space_name FROM {self._s}.items WHERE starts_with(space_name, $1) AND {UNEXPIRED} "
            f"AND left(space_name, {INDEXED_CHARACTERS}) BETWEEN $2 AND $3 ORDER BY space_name"
        )
        indexed = prefix[:INDEXED_CHARACTERS]
        return [space for (space,) in self._link.run(statement, prefix, indexed, indexed + LAST_CHARACTER)]

    def clear(self, spaces: Sequence[str]) -> None:
        self._write("clear($1::bytea[], $2, $3)", [space_digest(space) for space in spaces])

    def version(self) -> object:
        # This changes just when a transaction's writes become visible, and costs the writers nothing.
        return self._link.run("SELECT txid_current_snapshot()::text")[0][0]

    def wait_for_change(self, token: object, seconds: float) -> object:
        self._wake_ups.listen(seconds)
        return self._watchers.wait(self.version, token, seconds)

    def compact(self) -> None:
        s = self._s
        for statement in (
            f"DELETE FROM {s}.items WHERE expires <= now()",
            # These were claimed by a writer that died before its first commit.
            f"DELETE FROM {s}.threads WHERE status IS NULL AND length = 0 AND expires < now() - '1 day'::interval",
            f"VACUUM {s}.threads, {s}.entries, {s}.snapshots, {s}.inbox, {s}.items",
        ):
            self._link.run(statement, seconds=UPKEEP_SECONDS)

    def close(self) -> None:
        self._watchers.dismiss()
        self._wake_ups.close()
        self._link.connections.close()
