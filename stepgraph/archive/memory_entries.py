"""How the memory's entries are stored, and how a process learns of those that others have changed.

An entry's vector is stored in one blob with its value. So the two are written, encrypted, expired and deleted
together, and a vector can never belong to an older value.
"""

import os
import struct
from dataclasses import dataclass

import orjson

from stepgraph.stores.base import Blob, Store

EntryId = tuple[str, str]
"""An entry's space and key."""

KEPT_CHANGES = 128
LOG_SECONDS = 3600
_LOG_PREFIX, _LOG_KEY = "changes-", "recent"
# A value alone is JSON, which never starts with a zero byte.
_HEADER = struct.Struct("<xI8s")


@dataclass(frozen=True, slots=True)
class StoredEntry:
    """An entry taken apart.

    Attributes:
        value: The value, as the codec wrote it.
        model: Eight bytes that name the embedding function, or none if the entry has not been embedded.
        vector: Its unit vector as little-endian 32-bit floats. It is empty if there is no `model`.
    """

    value: Blob
    model: bytes = b""
    vector: bytes = b""

    @staticmethod
    def read(blob: Blob) -> "StoredEntry":
        """Take apart what a store holds."""
        if isinstance(blob, StoredEntry):
            return blob
        if not isinstance(blob, bytes) or not blob.startswith(b"\0"):
            return StoredEntry(blob)
        length, model = _HEADER.unpack_from(blob)
        end = _HEADER.size + length
        return StoredEntry(blob[_HEADER.size : end], model, blob[end:])

    def blob(self) -> Blob:
        """What to give a store. One that holds objects gets the entry itself."""
        if not self.model:
            return self.value
        if not isinstance(self.value, bytes):
            return self
        return _HEADER.pack(len(self.value), self.model) + self.value + self.vector


@dataclass(frozen=True)
class LogPosition:
    """How far a `ChangeLog` has been read.

    Attributes:
        log: A random name, which a log that has expired and begun again does not share.
        count: How many changes it had seen.
    """

    log: str = ""
    count: int = 0


class ChangeLog:
    """The latest changes within one namespace and those below it, kept in the store as one small value.

    A log exists only for a namespace that has been searched lately, so other writes cost no more than a read. A
    searcher starts the log before it reads the entries, and a writer looks for the log after it has written. So each
    change is either in what the searcher read, or in the log.
    """

    def __init__(self, store: Store, space: str) -> None:
        self._store = store
        self._space = _LOG_PREFIX + space

    @staticmethod
    def drop(store: Store, spaces: list[str], below: str) -> None:
        """Remove the logs of these spaces, and of those whose names start with `below`."""
        store.clear([*(_LOG_PREFIX + space for space in spaces), *store.scan_spaces(_LOG_PREFIX + below)])

    def add(self, entry: EntryId) -> None:
        """Say that an entry has been written or deleted, if anybody is searching."""
        while (before := self._store.get(self._space, _LOG_KEY)) is not None:
            name, count, changes = orjson.loads(before)
            after = orjson.dumps([name, count + 1, [*changes, entry][-KEPT_CHANGES:]])
            if self._store.swap(self._space, _LOG_KEY, before, after):
                return

    def since(self, position: LogPosition) -> tuple[LogPosition, set[EntryId] | None]:
        """The position now, and the entries that have changed. None means that all of them must be read again."""
        stored = self._store.get(self._space, _LOG_KEY)
        if stored is None:
            stored = orjson.dumps([os.urandom(8).hex(), 0, []])
            self._store.put(self._space, _LOG_KEY, stored, LOG_SECONDS)
        name, count, changes = orjson.loads(stored)
        unseen = count - position.count
        if name != position.log or not 0 <= unseen <= len(changes):
            return LogPosition(name, count), None
        return LogPosition(name, count), {(space, key) for space, key in changes[len(changes) - unseen :]}
