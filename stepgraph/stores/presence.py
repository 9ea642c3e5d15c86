"""Telling whether the process that holds a SQLite thread is alive.

Each writer keeps an operating-system lock on an empty file beside the database. The system drops the lock the moment
the process ends, however it ends, and every process that shares the file sees that, which no process id can promise.
The lock is taken through SQLite, which knows how to lock on each system.
"""

import contextlib
import os
import sqlite3
import time
import weakref
from pathlib import Path


def _lock_file(database: Path, owner: str) -> Path:
    return database.with_name(f"{database.name}-writer-{owner}")


def _leave(lock: sqlite3.Connection, path: Path, process: int) -> None:
    if process == os.getpid():
        lock.close()
        path.unlink(missing_ok=True)


class Presence:
    """This writer's lock, held until `leave()`, garbage collection or the end of the process."""

    def __init__(self, database: Path) -> None:
        self.owner = os.urandom(8).hex()
        path = _lock_file(database, self.owner)
        # Whoever may open the database may test the lock.
        path.touch(database.stat().st_mode & 0o777)
        lock = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        self.leave = weakref.finalize(self, _leave, lock, path, os.getpid())


def is_present(database: Path, owner: str) -> bool:
    """Whether that writer still holds its lock. The file of one that does not is removed."""
    path = _lock_file(database, owner)
    if not path.exists():
        return False
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0)) as probe:
            probe.execute("PRAGMA schema_version")
    except sqlite3.OperationalError:
        # Locked, or out of our reach. Either way it is not ours to declare dead.
        return path.exists()
    with contextlib.suppress(OSError):
        path.unlink()
    return False


def sweep(database: Path) -> None:
    """Remove the files of dead writers. A new file is spared, since its writer may be about to lock it."""
    prefix = _lock_file(database, "").name
    for path in database.parent.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if path.name.startswith(prefix) and path.stat().st_mtime < time.time() - 60:
                is_present(database, path.name.removeprefix(prefix))
