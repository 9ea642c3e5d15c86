"""Removing the last traces of deleted rows from the files.

With `secure_delete`, SQLite overwrites a row when it is deleted. That leaves two kinds of copy: old pages in the log,
and rows that were moved to another page earlier, whose old bytes stay in the unused part of the page that they left.

VACUUM removes the second kind, but it rewrites the whole store and needs twice its size in free space. So on Linux the
unused parts are overwritten in place, which only reads the store. SQLite never looks at those bytes, so neither a
reader nor a crash can notice. The layout of a page is from https://sqlite.org/fileformat2.html#b_tree_pages.
"""

import os
import sqlite3
import struct
from collections.abc import Iterator
from io import FileIO
from pathlib import Path

from stepgraph.stores.sqlite.connection import HAS_RANGE_LOCKS
from stepgraph.stores.sqlite.locks import BUSY_SECONDS

INTERIOR_PAGES, LEAF_PAGES = (2, 5), (10, 13)
LEAF_HEADER, INTERIOR_HEADER = 8, 12
FREE_BLOCK_HEADER = 4
READER_WAIT_MILLISECONDS = 200


def try_scrub(path: Path, db: sqlite3.Connection) -> bool:
    """Scrub the files, as their only writer. Return False if a reader still needs the old pages."""
    if not _try_empty_log(db):
        return False
    if not HAS_RANGE_LOCKS:
        # Closing a descriptor of our own would cost this process its SQLite locks.
        db.execute("VACUUM")
        return _try_empty_log(db)
    with FileIO(path, "r+") as file:
        db.execute("BEGIN IMMEDIATE")
        # While the log is empty and nobody else may write, the file has every page, and none of them changes.
        if os.path.getsize(f"{path}-wal"):
            db.rollback()
            return False
        _clear_unused_parts(db, file.fileno())
        # No connection may write an old page back from its cache. A commit empties the caches of the others.
        ((version,),) = db.execute("PRAGMA user_version").fetchall()
        db.execute(f"PRAGMA user_version = {version}")
        db.execute("COMMIT")
    db.execute("PRAGMA shrink_memory")
    return True


def _try_empty_log(db: sqlite3.Connection) -> bool:
    """Other writers wait meanwhile, so this gives up on a reader soon."""
    try:
        db.execute(f"PRAGMA busy_timeout = {READER_WAIT_MILLISECONDS}")
        ((is_blocked, _, _),) = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    finally:
        db.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")
    return not is_blocked


def _clear_unused_parts(db: sqlite3.Connection, descriptor: int) -> None:
    ((size,),) = db.execute("PRAGMA page_size").fetchall()
    pages = [root for (root,) in db.execute("SELECT rootpage FROM sqlite_master WHERE rootpage > 1").fetchall()]
    visited = set()
    while pages:
        number = pages.pop()
        offset = (number - 1) * size
        page = os.pread(descriptor, size, max(offset, 0))
        if number < 2 or number in visited or len(page) < size or page[0] not in (*INTERIOR_PAGES, *LEAF_PAGES):
            raise sqlite3.DatabaseError("database disk image is malformed")
        visited.add(number)
        pages += _children(page)
        for start, stop in _unused_parts(page):
            zeros = bytes(stop - start)
            if page[start:stop] != zeros:
                os.pwrite(descriptor, zeros, offset + start)
    os.fsync(descriptor)


def _children(page: bytes) -> list[int]:
    if page[0] not in INTERIOR_PAGES:
        return []
    cell_count, last_child = struct.unpack_from(">3xH3xI", page)
    cells = struct.unpack_from(f">{cell_count}H", page, INTERIOR_HEADER)
    return [last_child, *(int.from_bytes(page[cell : cell + 4]) for cell in reversed(cells))]


def _unused_parts(page: bytes) -> Iterator[tuple[int, int]]:
    """The gap between the cell pointers and the cells, and then each free block among the cells."""
    kind, free_block, cell_count, cells_start = struct.unpack_from(">BHHH", page)
    header = INTERIOR_HEADER if kind in INTERIOR_PAGES else LEAF_HEADER
    start, stop = header + 2 * cell_count, cells_start or 65536
    while True:
        if not start <= stop <= len(page) or (free_block and not stop <= free_block <= len(page) - FREE_BLOCK_HEADER):
            raise sqlite3.DatabaseError("database disk image is malformed")
        yield start, stop
        if not free_block:
            return
        next_block, length = struct.unpack_from(">HH", page, free_block)
        start, stop, free_block = free_block + FREE_BLOCK_HEADER, free_block + length, next_block
