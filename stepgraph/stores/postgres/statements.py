"""Running one statement on a connection, with a limit on how long the server may stay silent.

A cursor waits for ever on a backend that is frozen but still connected, and after Ctrl-C it waits again. So this
drives libpq itself, and leaves the conversion of values to psycopg. Parameters are written `$1`, `$2` and so on.
"""

import selectors
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import psycopg
from psycopg import abc
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import Diagnostic, error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGconn, PGresult

from stepgraph.stores.sql import Row
from stepgraph.stores.values import new_token

Connection = psycopg.Connection[object]
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class SilentServerError(psycopg.OperationalError):
    """The server did not answer in time. It may still carry out the statement."""


class UnreplicatedError(psycopg.OperationalError):
    """The server committed, but was told to stop waiting for its synchronous standby."""


class OwnConnection(Connection):
    """A connection that the store has opened for itself, and so may prepare statements on."""

    def __init__(self, pgconn: PGconn) -> None:
        super().__init__(pgconn)
        self._backend_pid: int | None = None
        self._statement_names: dict[tuple[str, tuple[int, ...] | None], bytes] = {}

    def is_behind_a_pooler(self, seconds: float | None) -> bool:
        """A pooler greets its client with a process id of its own making, since it has not chosen a backend yet."""
        if self._backend_pid is None:
            ((self._backend_pid,),) = execute(self, "SELECT pg_backend_pid()", (), seconds)
        return self._backend_pid != self.pgconn.backend_pid

    def prepared(self, statement: str, types: tuple[int, ...] | None, seconds: float | None) -> bytes:
        """The name under which the server keeps this statement for parameters of these types."""
        name = self._statement_names.get((statement, types))
        if name is None:
            name = b"stepgraph_%x" % new_token()
            self.pgconn.send_prepare(name, statement.encode(), types)
            _results(self.pgconn, seconds)
            self._statement_names[statement, types] = name
        return name


@lru_cache(maxsize=32)
def _adapter_of(connection: Connection) -> abc.Transformer:
    """A connection's converter of values. It is kept, since finding how to convert a type is slower than doing it."""
    return Transformer(connection)


def execute(
    connection: Connection,
    statement: str,
    values: Sequence[object] | None,
    seconds: float | None,
    *,
    prepare: bool = False,
) -> list[Row]:
    """Run a statement and return its rows. With `values=None` it may be a script, whose last statement counts.

    With `prepare`, the server keeps the statement's plan, unless others use the same server connection.
    """
    pgconn, adapter = connection.pgconn, _adapter_of(connection)
    sources: list[str | None] = []

    def note(notice: Diagnostic) -> None:
        sources.append(notice.source_function)

    connection.add_notice_handler(note)
    try:
        if values is None:
            pgconn.send_query(statement.encode())
        else:
            formats = [PyFormat.TEXT if isinstance(value, str) else PyFormat.BINARY for value in values]
            dumped = adapter.dump_sequence(values, formats)
            types, wire_formats = adapter.types, adapter.formats
            if prepare and isinstance(connection, OwnConnection) and not connection.is_behind_a_pooler(seconds):
                name = connection.prepared(statement, types, seconds)
                pgconn.send_query_prepared(name, dumped, wire_formats, Format.BINARY)
            else:
                pgconn.send_query_params(statement.encode(), dumped, types, wire_formats, Format.BINARY)
        results = _results(pgconn, seconds)
    finally:
        connection.remove_notice_handler(note)
    # The server reports this as a success with a warning, whose text depends on its language.
    if "SyncRepWaitForLSN" in sources:
        raise UnreplicatedError("the commit has not reached the synchronous standby")
    adapter.set_pgresult(results[-1])
    rows: list[Row] = list(adapter.load_rows(0, results[-1].ntuples, tuple))
    adapter.set_pgresult(None)
    return rows


def notifications(connection: Connection, seconds: float) -> list[str]:
    """Wait for notifications, and return their payloads. There are none if the time runs out."""
    with suppress(SilentServerError):
        _wait(connection.pgconn, selectors.EVENT_READ, seconds)
    return [notification.extra.decode() for notification in iter(connection.pgconn.notifies, None)]


def _results(pgconn: PGconn, seconds: float | None) -> list[PGresult]:
    while pgconn.flush():
        _wait(pgconn, selectors.EVENT_READ | selectors.EVENT_WRITE, seconds)
    results: list[PGresult] = []
    while True:
        while pgconn.is_busy():
            _wait(pgconn, selectors.EVENT_READ, seconds)
        result = pgconn.get_result()
        if result is None:
            break
        results.append(result)
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise error_from_result(result)
    return results


def _wait(pgconn: PGconn, events: int, seconds: float | None) -> None:
    selector = Selector()
    selector.register(pgconn.socket, events)
    if not selector.select(seconds):
        raise SilentServerError(f"the server did not answer for {seconds:g} seconds")
    pgconn.consume_input()
