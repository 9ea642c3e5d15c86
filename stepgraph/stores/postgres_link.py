"""The way to the database: one statement at a time, sent again if the connection is lost.

Every statement is its own transaction, so a process that freezes holds no lock, and none is prepared, so any server
connection of a pooler can take it. The caller sees to it that a statement is safe to send twice.
"""

import os
import queue
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row
from psycopg_pool import ConnectionPool, PoolClosed

from stepgraph.errors import StoreError
from stepgraph.stores.postgres_url import Address

Connection = psycopg.Connection[Any]
Rows = list[tuple[Any, ...]]
MAX_CONNECTIONS = 8
PASSING = ("08", "40", "57P")
"""The SQLSTATE classes of a lost connection, a deadlock or a serialization failure, and a server that is stopping."""


def _close_all(idle: list[Connection], process: int) -> None:
    # The connections of a parent process are still in use there.
    with suppress(IndexError):
        while process == os.getpid():
            idle.pop().close()


class Connections:
    """The store's own connections, opened on the caller's thread as they are needed.

    A ConnectionPool connects in the background, where it hides why it cannot, and waits ever longer between tries.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self.reset()

    def reset(self) -> None:
        self._idle: list[Connection] = []
        weakref.finalize(self, _close_all, self._idle, os.getpid()).atexit = False
        # Unlike a semaphore, this queue may be used by a finalizer that interrupts its own thread's use of it.
        self._turns: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(MAX_CONNECTIONS):
            self._turns.put(None)

    def _take(self) -> Connection:
        with suppress(IndexError):
            return self._idle.pop()
        return psycopg.connect(autocommit=True, **self._address.parameters)

    @contextmanager
    def lend(self) -> Iterator[Connection]:
        connection = None
        self._turns.get()
        try:
            yield (connection := self._take())
        finally:
            if connection and connection.pgconn.transaction_status == TransactionStatus.IDLE:
                self._idle.append(connection)
            elif connection:
                # What broke this one has most likely broken the others.
                connection.close()
                self.close()
            self._turns.put(None)

    def close(self) -> None:
        _close_all(self._idle, os.getpid())


class Borrowed:
    """The user's pool. Each connection goes back as it came."""

    def __init__(self, pool: ConnectionPool[Any]) -> None:
        self._pool = pool

    @contextmanager
    def lend(self) -> Iterator[Connection]:
        with self._pool.connection() as connection:
            before, connection.autocommit = connection.autocommit, True
            try:
                yield connection
            finally:
                if connection.pgconn.transaction_status == TransactionStatus.IDLE:
                    connection.autocommit = before
                else:
                    connection.close()

    def reset(self) -> None:
        """The pool is its owner's to renew."""

    def close(self) -> None:
        """The pool is its owner's to close."""


class Link:
    def __init__(self, source: Address | ConnectionPool[Any], retry_seconds: float) -> None:
        self.connections = Connections(source) if isinstance(source, Address) else Borrowed(source)
        self.name = repr(source) if isinstance(source, Address) else f"pool {source.name!r}"
        self._retry_seconds = retry_seconds
        self._has_connected = False
        self._down_since: float | None = None
        self._failed_at = 0.0

    def run(self, statement: str, values: Sequence[Any] | None = None) -> Rows:
        return self.settle(statement, lambda again: values)

    def settle(self, statement: str, values: Callable[[bool], Sequence[Any] | None]) -> Rows:
        """Run a statement whose values depend on whether it may have been run already."""
        again, pause = False, 0.005
        # Nobody has looked for a while, so the database may have come back and gone again.
        if self._down_since and time.monotonic() - self._failed_at > self._retry_seconds:
            self._down_since = None
        while True:
            try:
                with self.connections.lend() as connection:
                    self._has_connected = True
                    cursor = psycopg.Cursor(connection, row_factory=tuple_row)
                    given = values(again)
                    cursor.execute(statement.encode(), given, prepare=False, binary=given is not None)
                    self._down_since = None
                    return cursor.fetchall() if cursor.rownumber is not None else []
            except psycopg.Error as error:
                if not self._may_pass(error):
                    reason = error.diag.message_primary or " ".join(str(error).split())
                    raise StoreError(f"The store {self.name} failed: {reason.rstrip('.')}.") from error
            again = True
            time.sleep(pause := min(0.5, pause * 2))

    def _may_pass(self, error: psycopg.Error) -> bool:
        """A database that was never reached is a wrong address. All calls share the time allowed for one outage."""
        if not self._has_connected or not isinstance(error, psycopg.OperationalError) or isinstance(error, PoolClosed):
            return False
        if error.sqlstate and not error.sqlstate.startswith(PASSING):
            return False
        now = self._failed_at = time.monotonic()
        since = self._down_since = self._down_since or now
        return now - since < self._retry_seconds
