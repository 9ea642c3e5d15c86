"""One connection to the file, with the locks that keep it safe when SQLite's own are lost (see `locks.py`).

- Each write holds a lock on the log file. So writers take turns, and no write runs at the same moment as a checkpoint,
  which can corrupt the file in SQLite before 3.51.3.
- On Linux, an open connection repeats SQLite's two "in use" locks, so that no other process deletes the log or resets
  its index. A read also holds the locks that keep the pages of its moment from being overwritten.

Ctrl-C may come at any instant. So each lock is taken inside a `try`, and its `finally` calls only C functions.
"""

import sqlite3
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import TypeVar

from stepgraph.background import in_background
from stepgraph.locks import Lock
from stepgraph.stores.forking import ForkAware, watch_forks
from stepgraph.stores.sqlite.locks import BUSY_SECONDS, RangeLock, file_unlocker, try_file_lock, wait_for
from stepgraph.stores.values import new_token

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

HAS_RANGE_LOCKS = sys.platform == "linux"

# The first and last bytes of SQLite's locks, from https://sqlite.org/walformat.html. A checkpoint needs the first of
# the five readers' locks to itself, and starting the log afresh needs all the other four.
DATABASE_IN_USE = 0x40000002, 0x400001FF
INDEX_IN_USE = 128, 128
NO_CHECKPOINT = 123, 123
NO_LOG_RESET = 127, 127

# A short log is reused sooner, and overwriting a file syncs faster than growing it.
SETTINGS = """
PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 128; PRAGMA journal_size_limit = 4194304
"""

_this_thread = threading.local()


class _Handles:
    """A SQLite connection and the open files that carry its locks."""

    def __init__(self, path: Path) -> None:
        self.name = new_token()
        self.synchronous: str | None = None
        self.read_lock: RangeLock | None = None
        self._path = path
        self._files = ExitStack()
        self._database: FileIO | None = None
        self._in_use: RangeLock | None = None

    def open(self, prepare: Work[None]) -> None:
        if HAS_RANGE_LOCKS:
            self._database = FileIO(self._path)
        self._in_turn(lambda: self._connect(prepare))

    def _connect(self, prepare: Work[None]) -> None:
        uri = f"{self._path.as_uri()}?mode=rw"
        self.db = sqlite3.connect(uri, timeout=BUSY_SECONDS, uri=True, isolation_level=None, check_same_thread=False)
        self._files.enter_context(closing(self.db))
        prepare(self.db)
        self.db.executescript(SETTINGS)
        log = self._files.enter_context(FileIO(f"{self._path}-wal"))
        self.try_write_lock = partial(try_file_lock, log)
        self.end_write_lock = file_unlocker(log)
        if self._database:
            self._in_use = RangeLock(self._database, DATABASE_IN_USE)
            wait_for(self._in_use.try_lock)
            index = self._files.enter_context(FileIO(f"{self._path}-shm"))
            wait_for(RangeLock(index, INDEX_IN_USE).try_lock)
            self.read_lock = RangeLock(index, NO_CHECKPOINT, NO_LOG_RESET)

    def close(self) -> None:
        try:
            self._in_turn(self._disconnect)
        finally:
            self._files.close()
            if self._database:
                self._database.close()

    def _disconnect(self) -> None:
        # The last connection folds the log into the database, which our own lock would prevent.
        if self._in_use:
            self._in_use.unlock()
        self._files.close()

    def _in_turn(self, action: Callable[[], None]) -> None:
        """Connections open and close one at a time, since only SQLite's own locks protect them meanwhile."""
        database = self._database
        if not database:
            action()
            return
        unlock = file_unlocker(database)
        try:
            _this_thread.has_turn = True
            wait_for(lambda: try_file_lock(database))
            action()
        finally:
            _this_thread.has_turn = False
            unlock()


class Connection(ForkAware):
    """A connection that opens when it is needed, and serves one OS thread at a time.

    Args:
        path: The database file.
        prepare: Checks the file each time that it is opened, and leaves it in WAL mode.
    """

    def __init__(self, path: Path, prepare: Work[None]) -> None:
        self.lock = Lock()
        self.is_busy = False
        self._path, self._prepare = path, prepare
        self._handles: _Handles | None = None
        watch_forks(self)

    def _opened(self) -> _Handles:
        if self.is_busy:
            # A finalizer or a signal handler has called the store in the middle of another call.
            raise sqlite3.OperationalError("it was called again in the middle of a transaction")
        if self._handles:
            return self._handles
        handles = _Handles(self._path)
        try:
            self.is_busy = True
            handles.open(self._prepare)
            self._handles = handles
        except BaseException:
            handles.close()
            raise
        finally:
            self.is_busy = False
        return handles

    def read(self, work: Work[T]) -> T:
        """Call `work` as a reader. A transaction that it leaves open is ended."""
        with self.lock:
            handles = self._opened()
            db, read_lock = handles.db, handles.read_lock
            try:
                self.is_busy = True
                if read_lock:
                    wait_for(read_lock.try_lock)
                return work(db)
            finally:
                self.is_busy = False
                try:
                    db.rollback()
                finally:
                    if read_lock:
                        read_lock.unlock()

    def write(self, work: Work[T], synchronous: str) -> T:
        """Call `work` as the file's only writer. A transaction that it leaves open is rolled back."""
        with self.lock:
            handles = self._opened()
            db = handles.db
            try:
                self.is_busy = True
                if handles.synchronous != synchronous:
                    handles.synchronous = None
                    db.execute(f"PRAGMA synchronous = {synchronous}")
                    handles.synchronous = synchronous
                wait_for(handles.try_write_lock)
                return work(db)
            finally:
                self.is_busy = False
                try:
                    db.rollback()
                finally:
                    handles.end_write_lock()

    def version(self) -> tuple[int, int]:
        """A value that changes when any other connection commits."""
        with self.lock:
            handles = self._opened()
            return handles.name, handles.db.execute("PRAGMA data_version").fetchall()[0][0]

    def close(self) -> None:
        """Close the connection until it is next needed."""
        with self.lock:
            if self._handles and not self.is_busy:
                handles, self._handles = self._handles, None
                handles.close()

    def abandon(self) -> None:
        """Close from a finalizer, which must not wait for its own OS thread, for a fork, or for a daemon at exit."""
        if getattr(_this_thread, "has_turn", False):
            in_background(self.abandon)
        elif self.lock.acquire(blocking=False):
            try:
                with suppress(OSError, sqlite3.Error):
                    self.close()
            finally:
                self.lock.release()

    def before_fork(self) -> None:
        # No connection may cross a fork. Both sides open new ones when they next need them.
        self.lock.acquire()
        with suppress(OSError, sqlite3.Error):
            self.close()

    def after_fork(self, is_child: bool) -> None:
        self.lock.release()
