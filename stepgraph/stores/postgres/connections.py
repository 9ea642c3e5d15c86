"""Where connections come from: the store's own few, or the application's pool."""

import os
import queue
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool

from stepgraph.stores.postgres.statements import Connection

T = TypeVar("T")
Pool = ConnectionPool[Any]
MAX_CONNECTIONS = 8


def _close_all(idle: list[Connection], process: int) -> None:
    # The connections of a parent process are still in use there.
    with suppress(IndexError):
        while process == os.getpid():
            idle.pop().close()


def _is_idle(connection: Connection) -> bool:
    return connection.pgconn.transaction_status == TransactionStatus.IDLE


class OwnConnections:
    """The store's own connections, opened on the caller's OS thread as they are needed.

    A ConnectionPool connects in the background, where it hides why it cannot, and waits ever longer between tries.
    """

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._idle: list[Connection] = []
        weakref.finalize(self, _close_all, self._idle, os.getpid()).atexit = False
        # Unlike a semaphore, this queue may be used by a finalizer that interrupts its own OS thread's use of it.
        self._turns: queue.SimpleQueue[bool] = queue.SimpleQueue()
        for _ in range(MAX_CONNECTIONS):
            self._turns.put(True)

    def use(self, work: Callable[[Connection], T]) -> T:
        """Call `work` with a connection."""
        turn: list[bool] = []
        try:
            # One C call both takes the turn and notes it, so Ctrl-C cannot come between the two and lose the turn.
            turn.extend(map(self._turns.get, [True]))
            return self._use(work)
        finally:
            if turn:
                self._turns.put(True)

    def _use(self, work: Callable[[Connection], T]) -> T:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect()
        try:
            return work(connection)
        finally:
            if _is_idle(connection):
                self._idle.append(connection)
            else:
                # What broke this one has most likely broken the others.
                connection.close()
                self.close()

    def for_child(self) -> "OwnConnections":
        """What a forked process uses instead."""
        return OwnConnections(self._connect)

    def close(self) -> None:
        """Close the connections that are not in use."""
        _close_all(self._idle, os.getpid())


class BorrowedConnections:
    """The application's pool. Each connection goes back as it came."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def use(self, work: Callable[[Connection], T]) -> T:
        """Call `work` with a connection."""
        with self._pool.connection() as connection:
            try:
                return work(connection)
            finally:
                if not _is_idle(connection):
                    connection.close()

    def for_child(self) -> OwnConnections:
        """A pool cannot cross a fork, so a forked process makes connections of its own with the pool's settings."""
        pool = self._pool

        def connect() -> Connection:
            conninfo = pool.conninfo() if callable(pool.conninfo) else pool.conninfo
            options = pool.kwargs() if callable(pool.kwargs) else pool.kwargs
            connection: psycopg.Connection[object] = pool.connection_class.connect(conninfo, **(options or {}))
            return connection

        return OwnConnections(connect)

    def close(self) -> None:
        """The pool is its owner's to close."""
