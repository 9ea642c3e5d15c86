"""The SQLite file: creating it, recognising it, and the connections to it."""

import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stepgraph.errors import StoreError
from stepgraph.stores.base import FORMAT_VERSION, Durability

APPLICATION_ID = int.from_bytes(b"stpg")
BUSY_SECONDS = 60

# An entry's id is its thread's key in the high 32 bits and its number in the low ones, so that appending one touches
# a single tree. Keys are never used twice, so a stale lease cannot meet a new thread.
SCHEMA = f"""
CREATE TABLE threads (
    key INTEGER PRIMARY KEY AUTOINCREMENT, thread TEXT NOT NULL UNIQUE, fence INTEGER NOT NULL, owner TEXT,
    status TEXT, created REAL, updated REAL, metadata TEXT, graph TEXT, error TEXT, pauses BLOB
);
CREATE INDEX threads_by_time ON threads (updated);
CREATE INDEX threads_by_status ON threads (status, updated);
CREATE INDEX threads_with_pauses ON threads (updated) WHERE pauses IS NOT NULL;
CREATE TABLE entries (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE snapshots (key INTEGER PRIMARY KEY, length INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE items (space TEXT, key TEXT, expires REAL, value BLOB NOT NULL, PRIMARY KEY (space, key));
CREATE INDEX items_by_expiry ON items (expires) WHERE expires IS NOT NULL;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION}
"""


def _close_all(idle: list[sqlite3.Connection]) -> None:
    while idle:
        idle.pop().close()


class SQLiteFile:
    """Lends connections. Writers of this process take turns; readers never wait."""

    def __init__(self, path: Path, durability: Durability, create: bool, setup: Callable[[sqlite3.Connection], None]):
        self.path = path
        self.write_lock = threading.RLock()
        self._sync = f"PRAGMA synchronous = {'FULL' if durability == 'disk' else 'NORMAL'}"
        self._setup = setup
        self._idle: list[sqlite3.Connection] = []
        self._writer: list[sqlite3.Connection] = []
        for connections in (self._idle, self._writer):
            weakref.finalize(self, _close_all, connections).atexit = False
        if not create and not path.exists():
            raise StoreError(f"There is no store at {path}.")
        if path.is_dir() or not path.parent.is_dir():
            raise StoreError(f"The store {path} cannot be opened. Name a file in a folder that exists.")
        try:
            with suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
            # SQLite takes a file of one byte for an empty one, and would write over it.
            if path.stat().st_size == 1:
                raise self._foreign()
            self._adopt(create)
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.Error | OSError):
                raise self.failure(error) from error
            raise

    def _foreign(self) -> StoreError:
        return StoreError(f"{self.path} is not a stepgraph store. It was left as it is.")

    def failure(self, error: Exception) -> StoreError:
        if getattr(error, "sqlite_errorname", None) == "SQLITE_NOTADB":
            return self._foreign()
        return StoreError(f"The store {self.path} failed: {getattr(error, 'strerror', None) or error}.")

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            timeout=BUSY_SECONDS,
            uri=True,
            isolation_level=None,
            check_same_thread=False,
        )
        # A short log is reused sooner, and overwriting a file syncs faster than growing it.
        connection.executescript(
            f"{self._sync}; PRAGMA fullfsync = ON; PRAGMA wal_autocheckpoint = 128; PRAGMA journal_size_limit = 4194304"
        )
        self._setup(connection)
        return connection

    def _is_blank(self, db: sqlite3.Connection) -> bool:
        """Whether the file is still to be set up. Raises if it is anything but that or a store we can read."""
        application, version, tables = db.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != APPLICATION_ID and (application or version or tables):
            raise StoreError(f"{self.path} is a SQLite file of another program. It was left as it is.")
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self.path} has format version {version}, and this stepgraph reads up to {FORMAT_VERSION}. "
                "Upgrade stepgraph. The file was left as it is."
            )
        return not application

    def _adopt(self, create: bool) -> None:
        with self.reading() as db:
            if not self._is_blank(db):
                return
        if not create:
            raise StoreError(f"{self.path} is empty: no run has been stored in it.")
        db, deadline = self.writer(), time.monotonic() + BUSY_SECONDS
        while True:
            try:
                # Space goes back with each delete. One vacuum at the end of a long prune would take quadratic time.
                db.executescript("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                # Changing the journal mode does not wait for other processes that are doing the same.
                if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        with self.writing():
            for statement in SCHEMA.split(";") if self._is_blank(db) else ():
                db.execute(statement)

    def writer(self) -> sqlite3.Connection:
        """The one connection that writes. Hold `write_lock` while using it."""
        if not self._writer:
            self._writer.append(self._connect())
        return self._writer[0]

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[sqlite3.Connection]:
        """A write transaction. One that is not `durable` skips the fsync."""
        with self.write_lock:
            try:
                db = self.writer()
                try:
                    if not durable:
                        db.execute("PRAGMA synchronous = NORMAL")
                    db.execute("BEGIN IMMEDIATE")
                    yield db
                    db.execute("COMMIT")
                finally:
                    db.rollback()
                    if not durable:
                        db.execute(self._sync)
            except (sqlite3.Error, OSError) as error:
                raise self.failure(error) from error

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A connection on which all statements see the same moment."""
        try:
            try:
                db = self._idle.pop()
            except IndexError:
                db = self._connect()
            try:
                db.execute("BEGIN")
                yield db
            finally:
                db.rollback()
                self._idle.append(db)
        except sqlite3.Error as error:
            raise self.failure(error) from error

    def close(self) -> None:
        with self.write_lock:
            _close_all(self._idle)
            _close_all(self._writer)
