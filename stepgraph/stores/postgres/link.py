"""The way to the database: one statement at a time, sent again if the connection is lost.

Every statement is its own transaction, so a process that freezes holds no lock. Behind a pooler none is
prepared, so any server connection can take it. The caller sees to it that a statement is safe to send twice.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import psycopg
from psycopg.errors import ReadOnlySqlTransaction
from psycopg_pool import PoolClosed

from stepgraph.errors import StoreError
from stepgraph.stores.forking import ForkAware, watch_forks
from stepgraph.stores.postgres.connections import BorrowedConnections, OwnConnections, Pool
from stepgraph.stores.postgres.statements import Connection, SilentServerError, execute
from stepgraph.stores.postgres.url import Address
from stepgraph.stores.sql import Row

T = TypeVar("T")

PASSING_ERRORS = ("08", "40", "57P")
"""The SQLSTATE classes of a lost connection, a deadlock or a serialization failure, and a server that is stopping."""
SHORTEST_SILENCE = 2.0
"""However short `retry_seconds` is, a statement has this long to be answered."""


class Link(ForkAware):
    """Runs statements, and reports their failures as `StoreError`."""

    def __init__(self, source: Address | Pool, retry_seconds: float) -> None:
        self.connections: OwnConnections | BorrowedConnections
        if isinstance(source, Address):
            self.connections, self.name = OwnConnections(source.connect), repr(source)
        else:
            self.connections, self.name = BorrowedConnections(source), f"pool {source.name!r}"
        self._retry_seconds = retry_seconds
        self._silence_seconds = max(retry_seconds, SHORTEST_SILENCE)
        self._has_connected = self._has_written = False
        self._down_since: float | None = None
        self._failed_at = 0.0
        watch_forks(self)

    def after_fork(self, is_child: bool) -> None:
        if is_child:
            self.connections = self.connections.for_child()

    def run(self, statement: str, *values: object, seconds: float | None = None) -> list[Row]:
        """Run a statement that may simply be repeated. `seconds` replaces the usual time to wait for an answer."""
        return self.call(partial(execute, statement=statement, values=values, seconds=seconds or self._silence_seconds))

    def try_once(self, statement: str, *values: object) -> None:
        """Run a statement that nothing depends on. If it fails, it is neither repeated nor reported."""
        with suppress(psycopg.Error):
            self.connections.use(partial(execute, statement=statement, values=values, seconds=SHORTEST_SILENCE))

    def write(self, statement: str, *values: object) -> list[Row]:
        """Run a statement that takes one more parameter: whether it may have been run already."""
        is_repeat = False

        def send(connection: Connection) -> list[Row]:
            nonlocal is_repeat
            parameters: Sequence[object] = (*values, is_repeat)
            is_repeat = True
            return execute(connection, statement, parameters, self._silence_seconds, prepare=True)

        rows = self.call(send)
        self._has_written = True
        return rows

    def call(self, work: Callable[[Connection], T]) -> T:
        """Call `work` with a connection, and again with another for as long as the failure may pass."""
        # Nobody has looked for a while, so the database may have come back and gone again.
        if self._down_since and time.monotonic() - self._failed_at > self._retry_seconds:
            self._down_since = None
        pause = 0.01
        while True:
            try:
                return self.connections.use(partial(self._attempt, work))
            except psycopg.Error as error:
                if not self._may_pass(error) or not self._has_time():
                    reason = error.diag.message_primary or " ".join(str(error).split())
                    raise StoreError(f"The store {self.name} failed: {reason.rstrip('.')}.") from error
            time.sleep(pause)
            pause = min(0.5, pause * 2)

    def _attempt(self, work: Callable[[Connection], T], connection: Connection) -> T:
        self._has_connected = True
        try:
            result = work(connection)
        except ReadOnlySqlTransaction:
            # This server is a standby now. A new connection may find the primary.
            connection.close()
            raise
        self._down_since = None
        return result

    def _may_pass(self, error: psycopg.Error) -> bool:
        # A database that was never reached, or never took a write, is a wrong address.
        if isinstance(error, ReadOnlySqlTransaction):
            return self._has_written
        # A silent server may wake and run the statement late, so it must not be overtaken by a repeat that succeeds.
        if not self._has_connected or isinstance(error, PoolClosed | SilentServerError):
            return False
        if not isinstance(error, psycopg.OperationalError):
            return False
        return not error.sqlstate or error.sqlstate.startswith(PASSING_ERRORS)

    def _has_time(self) -> bool:
        """All calls share the time that is allowed for one outage."""
        now = self._failed_at = time.monotonic()
        since = self._down_since = self._down_since or now
        return now - since < self._retry_seconds
