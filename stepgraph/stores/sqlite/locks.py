"""File locks that belong to an open file, and not to the whole process.

SQLite uses POSIX locks, and a process loses all of those on a file when it closes *any* descriptor of that file. So an
application that merely reads its own store's files, say for a backup, takes away SQLite's locks without SQLite knowing.
The locks here are lost only when their own descriptor is closed, or the process ends.
"""

import os
import struct
import sys
import time
from collections.abc import Callable
from functools import partial
from io import FileIO

BUSY_SECONDS = 60
SHORTEST_PAUSE, LONGEST_PAUSE = 0.00005, 0.004

Unlock = Callable[[], object]
"""Ends a lock, held or not. On POSIX it runs no Python code, so Ctrl-C cannot cut it short in a `finally` block."""

if sys.platform == "win32":
    import msvcrt
    from contextlib import suppress

    # A locked byte cannot be read on Windows, so this one lies beyond the data.
    FAR_BYTE = 2**31 - 2

    def _lock_file(file: FileIO, shared: bool) -> None:
        file.seek(FAR_BYTE)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)

    def file_unlocker(file: FileIO) -> Unlock:
        """What ends the lock of `try_file_lock`."""

        def unlock() -> None:
            with suppress(PermissionError):
                msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)

        return unlock

else:
    import fcntl

    def _lock_file(file: FileIO, shared: bool) -> None:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)

    def file_unlocker(file: FileIO) -> Unlock:
        """What ends the lock of `try_file_lock`."""
        return partial(fcntl.flock, file, fcntl.LOCK_UN)


def try_file_lock(file: FileIO, *, shared: bool = False) -> bool:
    """Lock a whole file, unless somebody else has."""
    try:
        _lock_file(file, shared)
    except (BlockingIOError, PermissionError):
        return False
    return True


def wait_for(try_lock: Callable[[], bool]) -> None:
    """Try for a lock until it is free. The system's own wait has no time limit, and the holder may be frozen."""
    if try_lock():
        return
    began = time.monotonic()
    while not try_lock():
        waited = time.monotonic() - began
        if waited > BUSY_SECONDS:
            raise TimeoutError(f"another process has kept it locked for {BUSY_SECONDS} seconds")
        # The pause grows slowly, since a busy writer frees the lock only for moments.
        time.sleep(min(SHORTEST_PAUSE + waited / 8, LONGEST_PAUSE))


class RangeLock:
    """A shared lock on some bytes of a file, which SQLite's own locks on those bytes respect. Only Linux has these.

    Args:
        file: The open file that is to own the lock.
        ranges: The first and the last byte of each range, in ascending order.
    """

    def __init__(self, file: FileIO, *ranges: tuple[int, int]) -> None:
        def request(kind: int, first: int, last: int) -> Callable[[], object]:
            flock = struct.pack("hhqqi4x", kind, os.SEEK_SET, first, last - first + 1, 0)
            return partial(fcntl.fcntl, file, fcntl.F_OFD_SETLK, flock)

        self._requests = [request(fcntl.F_RDLCK, first, last) for first, last in ranges]
        self.unlock: Unlock = request(fcntl.F_UNLCK, ranges[0][0], ranges[-1][1])

    def try_lock(self) -> bool:
        """Take the lock, unless somebody else has one that conflicts."""
        try:
            for request in self._requests:
                request()
        except (BlockingIOError, PermissionError):
            self.unlock()
            return False
        return True
