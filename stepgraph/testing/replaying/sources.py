"""Where a replay reads its recording, and where it writes. Nothing here writes to the source."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeAlias

from stepgraph.archive.archive import Archive
from stepgraph.archive.memory import SPACE_PREFIX, namespace_of
from stepgraph.data.kinds import Value
from stepgraph.graphs.graph import StateGraph
from stepgraph.runtime.runtime import Runtime
from stepgraph.stores.base import Blob, Store
from stepgraph.stores.encryption.keys import KeysLike
from stepgraph.stores.memory import MemoryStore

Source: TypeAlias = Archive[Value] | Store | str | os.PathLike[str]


def open_source(graph: StateGraph[Value], source: Source, key: KeysLike | None) -> Archive[object]:
    """The source's threads, read with the graph's classes. An export is loaded into memory."""
    if isinstance(source, Archive):
        source = source.store
    if not isinstance(source, Store) and _is_export(source):
        runtime = Runtime[object](graph, key=key)
        runtime.import_threads(source)
        return runtime
    return Archive(source, key=key, version=Runtime(graph).reader.version)


def _is_export(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        with suppress(OSError, ValueError), open(source, "rb") as file:
            return file.read(16).removeprefix(b"\xef\xbb\xbf").startswith(b"{")
    return False


class ScratchStore(MemoryStore):
    """The store of one replay. A namespace of the source's memory is copied into it when it is first used.

    A prompt that is written from `ctx.memory` thus finds what it would find in production, and changes only the copy.
    """

    def __init__(self, source: Archive[object]) -> None:
        super().__init__()
        self._source = source
        self._copied: set[str] = set()
        self._memory = Archive[object](self).memory

    def _copy(self, space: str) -> None:
        if not space.startswith(f"{SPACE_PREFIX}["):
            return
        with self._lock:
            if space in self._copied:
                return
            self._copied.add(space)
            namespace = namespace_of(space)
            for key, value in self._source.memory.list(namespace).items():
                self._memory.put(namespace, key, value)

    def get(self, space: str, key: str) -> Blob | None:
        self._copy(space)
        return super().get(space, key)

    def put(self, space: str, key: str, value: Blob | None, ttl: float | None = None) -> None:
        self._copy(space)
        super().put(space, key, value, ttl)

    def scan(self, space: str, prefix: str, limit: int | None) -> list[tuple[str, Blob]]:
        self._copy(space)
        return super().scan(space, prefix, limit)

    def scan_spaces(self, prefix: str) -> list[str]:
        for space in self._source.store.scan_spaces(prefix):
            self._copy(space)
        return super().scan_spaces(prefix)

    def clear(self, spaces: Sequence[str]) -> None:
        self._copied.update(spaces)
        super().clear(spaces)
