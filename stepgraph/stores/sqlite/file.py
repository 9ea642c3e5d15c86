"""The SQLite file: creating it, recognising it, and running transactions on it."""

import os
import sqlite3
import time
import weakref
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from stepgraph.errors import StoreError
from stepgraph.stores.base import FORMAT_VERSION
from stepgraph.stores.sql import Row
from stepgraph.stores.sqlite.connection import Connection, Work
from stepgraph.stores.sqlite.locks import BUSY_SECONDS, wait_for
from stepgraph.stores.sqlite.schema import APPLICATION_ID, SCHEMA, run_script
from stepgraph.stores.sqlite.scrubbing import try_scrub
from stepgraph.stores.values import Durability
from stepgraph.stores.watching import POLL_SECONDS, Watchers

T = TypeVar("T")

OLDEST_SQLITE = (3, 35)
READERS = 4
WITH_FSYNC, WITHOUT_FSYNC = "FULL", "NORMAL"


def _not_a_store(path: Path) -> StoreError:
    return StoreError(f"{path} is not a stepgraph store. It was left as it is.")


def _format_of(path: Path, db: sqlite3.Connection) -> int:
    """The file's format version, which is 0 if it is blank. Raises if it is not a store that we can read."""
    ((application, version, tables),) = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchall()
    if application != APPLICATION_ID and (application or version or tables):
        raise StoreError(f"{path} is a SQLite file of another program. It was left as it is.")
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format version {version}, and this stepgraph reads up to {FORMAT_VERSION}. "
            "Upgrade stepgraph. The file was left as it is."
        )
    return int(version)


def _try_wal_mode(db: sqlite3.Connection) -> bool:
    try:
        db.executescript("PRAGMA journal_mode = WAL; SELECT count(*) FROM sqlite_master")
    except sqlite3.OperationalError as error:
        # Changing the journal mode does not wait for other processes that are doing the same.
        if error.sqlite_errorname == "SQLITE_BUSY":
            return False
        raise
    return True


def _prepare(path: Path, create: bool, db: sqlite3.Connection) -> None:
    """Refuse a file that is not ours before anything is written to it, and put ours in WAL mode."""
    is_blank = _format_of(path, db) == 0
    if is_blank and not create:
        raise StoreError(f"{path} is empty: no run has been stored in it.")
    if is_blank and db.execute("PRAGMA page_count").fetchall() == [(0,)]:
        # Space goes back with each delete. One vacuum at the end of a long prune would take quadratic time.
        db.execute("PRAGMA auto_vacuum = FULL")
    wait_for(lambda: _try_wal_mode(db))


def _check_place(path: Path, create: bool) -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise StoreError(
            f"A SQLite store needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}. "
            "Use a newer build of Python, or a PostgreSQL store."
        )
    if not create and not path.exists():
        raise StoreError(f"There is no store at {path}.")
    if path.is_dir() or not path.parent.is_dir():
        raise StoreError(f"The store {path} cannot be opened. Name a file in a folder that exists.")


def _check_backup_target(path: Path, target: Path) -> None:
    if target == path or (target.parent == path.parent and target.name in (f"{path.name}-wal", f"{path.name}-shm")):
        raise StoreError(f"{target} is a file of the store itself. Choose another name for the backup.")
    if os.path.exists(f"{target}-wal"):
        # SQLite would apply that log to the new file.
        raise StoreError(
            f"{target} is a database that is in use, or was not closed. Choose another name for the backup."
        )


def _copy(target: Path, db: sqlite3.Connection) -> None:
    with closing(sqlite3.connect(target)) as copy:
        db.backup(copy)


def _reason(error: Exception) -> object:
    return getattr(error, "strerror", None) or error


def _abandon(connections: list[Connection]) -> None:
    for connection in connections:
        connection.abandon()


class SQLiteFile:
    """Runs transactions, and reports their failures as `StoreError`. Writers take turns, and readers go alongside."""

    def __init__(self, path: Path, durability: Durability, create: bool) -> None:
        _check_place(path, create)
        self.path = path
        self.watchers = Watchers(POLL_SECONDS)
        self._synchronous = WITH_FSYNC if durability == "disk" else WITHOUT_FSYNC
        self._connections = [Connection(path, partial(_prepare, path, create)) for _ in range(READERS + 2)]
        self._writer, self._poller, *self._readers = self._connections
        self.write_lock = self._writer.lock
        weakref.finalize(self, _abandon, self._connections)
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def _open(self) -> None:
        try:
            with suppress(FileExistsError):
                self.path.touch(0o600, exist_ok=False)
            size = self.path.stat().st_size
        except OSError as error:
            raise self._failure(error) from error
        # SQLite takes a file of one byte for an empty one, and would write over it.
        if size == 1:
            raise _not_a_store(self.path)
        if self.read(partial(_format_of, self.path)) < FORMAT_VERSION:
            self.write(self._set_up)

    def _set_up(self, db: sqlite3.Connection) -> None:
        # Another process may have done it since we looked.
        version = _format_of(self.path, db)
        if version == 0:
            run_script(db, SCHEMA)
        elif version == 1:
            from stepgraph.stores.version_1 import upgrade_sqlite

            upgrade_sqlite(db)

    def _failure(self, error: Exception) -> StoreError:
        if getattr(error, "sqlite_errorname", None) == "SQLITE_NOTADB":
            return _not_a_store(self.path)
        return StoreError(f"The store {self.path} failed: {_reason(error)}.")

    def _any_reader(self) -> Connection:
        return next((reader for reader in self._readers if not reader.is_busy), self._readers[-1])

    def read(self, work: Work[T]) -> T:
        """Call `work` in a transaction in which all statements see the same moment."""

        def transaction(db: sqlite3.Connection) -> T:
            db.execute("BEGIN")
            return work(db)

        return self._read_on(self._any_reader(), transaction)

    def rows(self, statement: str, values: Sequence[object] = (), *, is_poll: bool = False) -> list[Row]:
        """Run one query. A poll has a connection of its own, so no long read holds it up."""
        connection = self._poller if is_poll else self._any_reader()
        return self._read_on(connection, lambda db: db.execute(statement, values).fetchall())

    def _read_on(self, connection: Connection, work: Work[T]) -> T:
        try:
            return connection.read(work)
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def write(self, work: Work[T], *, durable: bool = True) -> T:
        """Call `work` in a write transaction. One that is not `durable` skips the fsync."""

        def transaction(db: sqlite3.Connection) -> T:
            db.execute("BEGIN IMMEDIATE")
            result = work(db)
            db.execute("COMMIT")
            return result

        return self.write_alone(transaction, durable=durable)

    def write_alone(self, work: Work[T], *, durable: bool = True) -> T:
        """Call `work` as the only writer, with each of its statements as a transaction of its own."""
        try:
            result = self._writer.write(work, self._synchronous if durable else WITHOUT_FSYNC)
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error
        self.watchers.wake()
        return result

    def version(self) -> object:
        """A token that changes with each commit of any process."""
        try:
            return self._poller.version()
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def scrub(self) -> None:
        """Remove what is left of deleted rows. Other writers get their turns while this waits for a reader."""
        deadline = time.monotonic() + BUSY_SECONDS
        while not self.write_alone(partial(try_scrub, self.path)):
            if time.monotonic() > deadline:
                raise StoreError(
                    f"The data was removed from {self.path}, but traces of it are still in the files, because another "
                    f"program has been reading them for {BUSY_SECONDS} seconds. The next delete or prune removes them."
                )
            time.sleep(0.05)

    def backup(self, target: Path) -> None:
        """Copy the store as of one moment. The copy gets its name only when it is whole and on the disk."""
        _check_backup_target(self.path, target)
        partial_copy = target.with_name(f"{target.name}.{os.urandom(4).hex()}.partial")
        try:
            partial_copy.touch(0o600, exist_ok=False)
            self._any_reader().read(partial(_copy, partial_copy))
            partial_copy.replace(target)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"The backup {target} cannot be written: {_reason(error)}.") from error
        finally:
            with suppress(OSError):
                partial_copy.unlink()

    def close(self) -> None:
        """Close the connections until they are next needed."""
        self.watchers.dismiss()
        for connection in self._connections:
            connection.close()
