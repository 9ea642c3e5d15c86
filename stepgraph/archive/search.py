"""Exact search of the memory by meaning.

The first search of a namespace loads its vectors into one matrix. Later ones read the namespace's change log, and
load only the entries that it names. Each hit is read from the store before it is returned, which is how entries that
have expired are noticed.
"""

from collections.abc import Callable, Iterable

import numpy as np

from stepgraph.archive.embedding import BATCH_SIZE, FLOAT, Embedder, Vectors, text_of
from stepgraph.archive.memory_entries import ChangeLog, EntryId, LogPosition, StoredEntry
from stepgraph.locks import Lock
from stepgraph.stores.base import Blob, Store

KEPT_ROWS = 500_000
"""When more vectors than this are loaded, those of the namespaces that were searched longest ago are let go."""

_ROWS_FOR_AN_INDEX = 50
_STALE_HITS_BEFORE_RELOAD = 200

Match = tuple[EntryId, Blob, float]
"""An entry, its stored value, and its score."""


class Searcher:
    """Searches one store with one embedding function. It may be used from any OS thread."""

    def __init__(self, store: Store, embed: Callable[[list[str]], object], decode: Callable[[Blob], object]) -> None:
        self.store = store
        self._embedder = Embedder(embed, store)
        self._decode = decode
        self._indexes: dict[str, _Index] = {}
        self._lock = Lock()

    @property
    def model(self) -> bytes:
        """The name of the embedding function in the store."""
        return self._embedder.model()

    def embedded(self, values: list[Blob]) -> list[StoredEntry]:
        """Entries of these stored values, with their vectors."""
        texts = [text_of(self._decode(value)) for value in values]
        vectors = iter(self._embedder.embed([text for text in texts if text]) if any(texts) else ())
        return [
            StoredEntry(value, self.model, next(vectors).tobytes()) if text else StoredEntry(value)
            for value, text in zip(values, texts, strict=True)
        ]

    def search(self, space: str, below: str, query: str, limit: int) -> list[Match]:
        """The best entries of `space`, and of the spaces whose names start with `below`."""
        vector = self._embedder.embed([query])[0]
        with self._lock:
            index = self._indexes.pop(space, None) or _Index(self, space, below, len(vector))
            self._indexes[space] = index
        with index.lock:
            matches = index.search(vector, limit)
        self._let_go_of_old_indexes()
        return matches

    def _let_go_of_old_indexes(self) -> None:
        with self._lock:
            rows = sum(len(index.matrix) + _ROWS_FOR_AN_INDEX for index in self._indexes.values())
            while rows > KEPT_ROWS and len(self._indexes) > 1:
                oldest = self._indexes.pop(next(iter(self._indexes)))
                rows -= len(oldest.matrix) + _ROWS_FOR_AN_INDEX


class _Matrix:
    """Vectors by entry, packed so that one product scores them all."""

    def __init__(self, size: int) -> None:
        self._vectors = np.empty((0, size), FLOAT)
        self._entries: list[EntryId] = []
        self._rows: dict[EntryId, int] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def holds(self, entry: EntryId, vector: bytes) -> bool:
        return entry in self._rows and self._vectors[self._rows[entry]].tobytes() == vector

    def reserve(self, more: int) -> None:
        needed = len(self) + more
        if needed > len(self._vectors):
            # Rows that are never written take no memory.
            larger = np.empty((2 * needed, self._vectors.shape[1]), FLOAT)
            larger[: len(self)] = self._vectors[: len(self)]
            self._vectors = larger

    def set(self, entry: EntryId, vector: bytes) -> None:
        """Give an entry its vector, or remove the entry if the vector is empty."""
        if not vector:
            self._remove(entry)
            return
        if entry not in self._rows:
            self.reserve(1)
            self._rows[entry] = len(self)
            self._entries.append(entry)
        self._vectors[self._rows[entry]] = np.frombuffer(vector, FLOAT)

    def _remove(self, entry: EntryId) -> None:
        row = self._rows.pop(entry, None)
        if row is None:
            return
        last = self._entries.pop()
        if last != entry:
            self._entries[row], self._rows[last] = last, row
            self._vectors[row] = self._vectors[len(self)]

    def best(self, vector: Vectors, limit: int) -> list[tuple[EntryId, float]]:
        """The entries with the highest scores, best first."""
        # A matrix product would start threads, which only slow each other down on a busy machine.
        scores = np.vecdot(self._vectors[: len(self)], vector)
        rows = np.argpartition(-scores, limit)[:limit] if limit < len(self) else range(len(self))
        found = [(self._entries[row], float(scores[row])) for row in rows]
        return sorted(found, key=lambda each: (-each[1], each[0]))


class _Index:
    """The vectors of one namespace and those below it, kept in step with the store."""

    def __init__(self, searcher: Searcher, space: str, below: str, size: int) -> None:
        self.lock = Lock()
        self.matrix = _Matrix(size)
        self._searcher = searcher
        self._store = searcher.store
        self._space, self._below, self._size = space, below, size
        self._log = ChangeLog(searcher.store, space)
        self._position = LogPosition()

    def search(self, vector: Vectors, limit: int) -> list[Match]:
        self._catch_up()
        # Each entry is read once in a search, so that the search ends however busy the writers are.
        values: dict[EntryId, Blob] = {}
        candidates, stale, reloaded = limit, 0, False
        while True:
            best = self.matrix.best(vector, candidates)
            changed = self._refresh([entry for entry, _ in best if entry not in values], values)
            if not changed:
                return [(entry, values[entry], score) for entry, score in best[:limit]]
            # Entries tend to expire together, so the next round looks further.
            candidates = limit + 8 * changed
            stale += changed
            if stale > _STALE_HITS_BEFORE_RELOAD and not reloaded:
                self._load_all()
                reloaded, values = True, {}

    def _catch_up(self) -> None:
        position, changed = self._log.since(self._position)
        if changed is None:
            self._load_all()
        else:
            self._refresh(changed, {})
        self._position = position

    def _load_all(self) -> None:
        matrix = _Matrix(self._size)
        for space in dict.fromkeys([self._space, *self._store.scan_spaces(self._below)]):
            blobs = {(space, key): blob for key, blob in self._store.scan(space, "", None)}
            matrix.reserve(len(blobs))
            for entry, stored in self._with_vectors(blobs).items():
                matrix.set(entry, stored.vector)
        self.matrix = matrix

    def _refresh(self, entries: Iterable[EntryId], values: dict[EntryId, Blob]) -> int:
        """Read some entries again, and add their values to `values`. Returns how many rows that has changed."""
        blobs = {entry: self._store.get(*entry) for entry in entries}
        found = self._with_vectors({entry: blob for entry, blob in blobs.items() if blob is not None})
        changed = 0
        for entry in blobs:
            stored = found.get(entry, StoredEntry(None))
            values[entry] = stored.value
            if not self.matrix.holds(entry, stored.vector):
                self.matrix.set(entry, stored.vector)
                changed += 1
        return changed

    def _with_vectors(self, blobs: dict[EntryId, Blob]) -> dict[EntryId, StoredEntry]:
        """The entries. Those that this function has not embedded yet get their vectors, which are stored too."""
        model = self._searcher.model
        found = {entry: StoredEntry.read(blob) for entry, blob in blobs.items()}
        missing = [entry for entry, stored in found.items() if stored.model != model]
        for start in range(0, len(missing), BATCH_SIZE):
            batch = missing[start : start + BATCH_SIZE]
            embedded = self._searcher.embedded([found[entry].value for entry in batch])
            for entry, stored in zip(batch, embedded, strict=True):
                found[entry] = stored
                if stored.vector:
                    # A newer value, or a deletion, wins.
                    self._store.swap(*entry, blobs[entry], stored.blob())
        return found
