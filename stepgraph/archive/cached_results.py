"""The results of nodes that have a `cache`.

Any thread may reuse a result, but it was made from one thread's data. So the store also lists the results that each
thread has made, and they are deleted with that thread.
"""

import orjson

from stepgraph.data.copying import thaw
from stepgraph.data.kinds import Value
from stepgraph.journal.entries import ObjectFormat
from stepgraph.stores.base import Store


def _space_of_version(digest: str) -> str:
    return "cache" + orjson.dumps([digest]).decode()


def _space_of_thread(thread: str) -> str:
    """Its keys name the results that the thread has made, as "digest/key"."""
    return "cached-by" + orjson.dumps([thread]).decode()


class CachedResults:
    """The results of one version of a graph, by key."""

    def __init__(self, store: Store, format: ObjectFormat, digest: str) -> None:
        self._store, self._format, self._digest = store, format, digest
        self._space = _space_of_version(digest)

    def get(self, key: str) -> Value:
        """A copy of the result, or None."""
        stored = self._store.get(self._space, key)
        return None if stored is None else thaw(self._format.loads(stored))

    def put(self, key: str, result: object, *, thread: str, seconds: float | None) -> None:
        """Keep a result that `thread` has made, for so many seconds or for good."""
        stored = self._format.dumps(result, "value")
        # In memory, a result that expires leaves no trace, and a list for each unnamed thread would pile up.
        if self._store.encoded or seconds is None:
            # This comes first, so that a crash cannot leave a result that no list names.
            self._store.put(_space_of_thread(thread), f"{self._digest}/{key}", b"")
        self._store.put(self._space, key, stored, seconds)


def remove_results_of(store: Store, thread: str) -> None:
    """Remove the results that a thread has made."""
    space = _space_of_thread(thread)
    listed = store.scan(space, "", None)
    for name, _ in listed:
        digest, _, key = name.partition("/")
        store.put(_space_of_version(digest), key, None)
    if listed:
        store.clear([space])
