"""Telling whether the process that holds a thread is alive.

Each writer keeps a lock on an empty file beside the database. The system drops the lock the moment the process ends,
however it ends, and every process that shares the file sees that. A process id could not promise as much.
"""

import os
import selectors
import time
import weakref
from contextlib import suppress
from io import FileIO
from pathlib import Path

from stepgraph.stores.sqlite.locks import try_file_lock, wait_for

NEW_FILE_SECONDS = 60
CHILD_START_SECONDS = 1


def _lock_path(database: Path, owner: str) -> Path:
    return database.with_name(f"{database.name}-writer-{owner}")


def _let_go(file: FileIO, path: Path, process: int) -> None:
    # A forked child shares the lock, so it closes its descriptor too, but the file is its parent's.
    file.close()
    if process == os.getpid():
        path.unlink(missing_ok=True)


class WriterLock:
    """This writer's lock, held until `close()`, garbage collection or the end of the process."""

    def __init__(self, database: Path) -> None:
        self.owner = os.urandom(8).hex()
        path = _lock_path(database, self.owner)
        # Whoever may open the database may test the lock.
        path.touch(database.stat().st_mode & 0o777)
        file = FileIO(path)
        self.close = weakref.finalize(self, _let_go, file, path, os.getpid())
        wait_for(lambda: try_file_lock(file))

    def before_fork(self) -> None:
        """Prepare for `after_fork`."""
        self._pipe = os.pipe()

    def after_fork(self, is_child: bool) -> None:
        """Leave the lock to the parent alone."""
        # While the child has its copy of the descriptor, a dead parent would seem alive. So the parent waits until the
        # child has closed that, and then its end of the pipe.
        reading_end, writing_end = self._pipe
        if is_child:
            self.close()
        os.close(writing_end)
        with FileIO(reading_end) as pipe, selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            selector.select(0 if is_child else CHILD_START_SECONDS)


def is_alive(database: Path, owner: str) -> bool:
    """Tell whether a writer still holds its lock. The file of one that does not is removed."""
    path = _lock_path(database, owner)
    try:
        with FileIO(path) as file:
            if not try_file_lock(file, shared=True):
                return True
    except FileNotFoundError:
        return False
    except OSError:
        # A writer whose lock we cannot test is not ours to declare dead.
        return True
    with suppress(OSError):
        path.unlink()
    return False


def remove_dead_locks(database: Path) -> None:
    """Remove the files of dead writers. A new file is spared, since its writer may be about to lock it."""
    prefix = _lock_path(database, "").name
    for path in database.parent.iterdir():
        with suppress(FileNotFoundError):
            if path.name.startswith(prefix) and path.stat().st_mtime < time.time() - NEW_FILE_SECONDS:
                is_alive(database, path.name.removeprefix(prefix))
