"""Values that outlive a thread, kept in the same store."""

import builtins
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING

import orjson

from stepgraph.archive.async_forms import async_form
from stepgraph.archive.memory_entries import ChangeLog, StoredEntry
from stepgraph.data.copying import thaw
from stepgraph.data.kinds import Value
from stepgraph.durations import Duration, to_seconds
from stepgraph.errors import StateError
from stepgraph.journal.entries import ObjectFormat
from stepgraph.keywords import suggests_keywords
from stepgraph.stores.base import Blob, Store

if TYPE_CHECKING:
    from stepgraph.archive.search import Searcher

log = logging.getLogger("stepgraph")
MAX_NAME = 256
SPACE_PREFIX = "memory"
"""A namespace is stored in a space that has this name, followed by the namespace as a JSON list."""

Namespace = str | Sequence[str]
Embed = Callable[[list[str]], object]
"""A function, plain or async, from a list of texts to one vector for each."""


def check_name(name: object, what: str, *, may_be_empty: bool = False) -> str:
    """Return the name if it is short, printable text, which every store can index and every terminal can show."""
    if isinstance(name, str) and (name or may_be_empty) and len(name) <= MAX_NAME and name.isprintable():
        return name
    advice = " Pass its .thread." if what == "thread" and hasattr(name, "thread") else ""
    raise StateError(
        f"A {what} is printable text of 1 to {MAX_NAME} characters, not {str(name)[:40]!r} ({type(name).__name__})."
        + advice
    )


def namespace_of(space: str) -> tuple[str, ...]:
    """The namespace that is stored in this space."""
    return tuple(orjson.loads(space.removeprefix(SPACE_PREFIX)))


@dataclass(frozen=True)
class MemoryHit:
    """An entry that `Memory.search` has found.

    Attributes:
        namespace: The namespace that the entry is in.
        key: Its key.
        value: A copy of its value.
        score: The cosine of the angle between its vector and the query's, from -1 to 1. Higher is closer.
    """

    namespace: tuple[str, ...]
    key: str
    value: Value
    score: float


@suggests_keywords
class Memory:
    """Values by namespace and key, which belong to no thread. Get it as `ctx.memory` or `runtime.memory`.

    A namespace is a name or a tuple of names, such as `("users", user_id)`. Names and keys are printable text of up
    to 256 characters, and every method raises `StateError` for any other. A write is durable when it returns, and is
    not undone if its node then fails.
    """

    def __init__(self, store: Store, format: ObjectFormat, *, embed: Embed | None = None) -> None:
        self._store, self._format = store, format
        self._searcher = None if embed is None else self._new_searcher(embed)

    def _new_searcher(self, embed: Embed) -> "Searcher":
        if not callable(embed):
            advice = " Pass its embed_documents method." if hasattr(embed, "embed_documents") else ""
            raise StateError(
                f"embed must be a function from a list of texts to their vectors; got a {type(embed).__name__}.{advice}"
            )
        if find_spec("numpy") is None:
            raise StateError("embed needs the extra: pip install 'stepgraph[search]'.")
        from stepgraph.archive.search import Searcher

        return Searcher(self._store, embed, self._format.loads)

    @property
    def is_searchable(self) -> bool:
        """Whether there is an embedding function, which `search` needs."""
        return self._searcher is not None

    def _space(self, namespace: Namespace) -> str:
        return SPACE_PREFIX + orjson.dumps(_names(namespace)).decode()

    def _below(self, namespace: Namespace) -> str:
        """What the space of each namespace below this one starts with."""
        return self._space(namespace).removesuffix("]") + ("," if _names(namespace) else "")

    def _enclosing(self, namespace: Namespace) -> builtins.list[str]:
        """The spaces of this namespace and of each above it."""
        names = _names(namespace)
        return [self._space(names[:depth]) for depth in range(len(names) + 1)]

    def _decoded(self, blob: Blob) -> Value:
        return thaw(self._format.loads(StoredEntry.read(blob).value))

    def _write(self, namespace: Namespace, key: str, blob: Blob | None, seconds: float | None) -> None:
        space = self._space(namespace)
        self._store.put(space, key, blob, seconds)
        # Another process may be searching, even if this one has no embedding function.
        for enclosing in self._enclosing(namespace):
            ChangeLog(self._store, enclosing).add((space, key))

    def _with_vector(self, blob: Blob) -> Blob:
        if self._searcher is None:
            return blob
        try:
            return self._searcher.embedded([blob])[0].blob()
        except Exception:
            log.warning("embed failed on a memory entry. It is kept, and the next search embeds it.", exc_info=True)
            return blob

    def put(self, namespace: Namespace, key: str, value: Value, *, ttl: Duration | None = None) -> None:
        """Keep a value, in place of any that the key has.

        Args:
            namespace: Where to keep it.
            key: Its key in that namespace.
            value: Whatever state may hold.
            ttl: For how long to keep it, in seconds or as a `timedelta`. By default it is kept for good.

        Raises:
            StateError: The value cannot be stored, or `ttl` is no duration.
        """
        check_name(key, "key")
        seconds = None if ttl is None else to_seconds(ttl, "ttl", StateError)
        self._write(namespace, key, self._with_vector(self._format.dumps(value, "value")), seconds)

    def get(self, namespace: Namespace, key: str, default: Value = None) -> Value:
        """Read a value.

        Args:
            namespace: Where it is kept.
            key: Its key.
            default: What to return if there is no such value, or if it has expired.

        Returns:
            A copy of the value, or `default`.
        """
        blob = self._store.get(self._space(namespace), check_name(key, "key"))
        return default if blob is None else self._decoded(blob)

    def delete(self, namespace: Namespace, key: str) -> None:
        """Remove a value and its vector, if there is one.

        Args:
            namespace: Where it is kept.
            key: Its key.
        """
        self._write(namespace, check_name(key, "key"), None, None)

    def clear(self, namespace: Namespace) -> None:
        """Remove all values of a namespace and of those below it, with their vectors.

        Args:
            namespace: The namespace. `()` is the whole memory.
        """
        below = self._below(namespace)
        self._store.clear([self._space(namespace), *self._store.scan_spaces(below)])
        # The change logs hold the names of entries. A searcher that finds its log gone reads everything again.
        ChangeLog.drop(self._store, self._enclosing(namespace), below)

    def list(self, namespace: Namespace, prefix: str = "", *, limit: int | None = None) -> dict[str, Value]:
        """Read the values of one namespace, without those below it.

        Args:
            namespace: The namespace.
            prefix: Only keys that start with this.
            limit: The most values to return. By default, all.

        Returns:
            Copies of the values by key, in order of key.
        """
        found = self._store.scan(self._space(namespace), check_name(prefix, "prefix", may_be_empty=True), limit)
        return {key: self._decoded(blob) for key, blob in found}

    def namespaces(self, namespace: Namespace = ()) -> builtins.list[tuple[str, ...]]:
        """List the namespaces that hold values.

        Args:
            namespace: List only this namespace and those below it.

        Returns:
            Each as a tuple of names, in order.
        """
        # A name ends with its closing quote, so this prefix matches no longer name.
        spaces = self._store.scan_spaces(self._space(namespace).removesuffix("]"))
        return sorted(namespace_of(space) for space in spaces)

    def search(self, namespace: Namespace, query: str, limit: int = 10) -> builtins.list[MemoryHit]:
        """Find the entries that are closest in meaning to a query. Every entry is compared, so none is missed.

        Args:
            namespace: Search this namespace and all those below it. `()` is the whole memory.
            query: What to look for.
            limit: The most hits to return.

        Returns:
            The hits, best first.

        Raises:
            StateError: There is no embedding function, it returned no proper vectors, or an argument is wrong.
        """
        if self._searcher is None:
            raise StateError("memory.search needs an embedding function. Give one with Runtime(embed=fn).")
        if not isinstance(query, str) or not query.strip():
            raise StateError(f"query must be text that is not empty; got {query!r:.80}.")
        if not isinstance(limit, int) or limit < 0:
            raise StateError(f"limit must be a whole number of 0 or more; got {limit!r}.")
        space, below = self._space(namespace), self._below(namespace)
        return [
            MemoryHit(namespace_of(found), key, self._decoded(value), score)
            for (found, key), value, score in self._searcher.search(space, below, query, limit)
        ]

    aput = async_form(put)
    aget = async_form(get)
    adelete = async_form(delete)
    aclear = async_form(clear)
    alist = async_form(list)
    anamespaces = async_form(namespaces)
    asearch = async_form(search)


def _names(namespace: Namespace) -> list[str]:
    parts = namespace if isinstance(namespace, tuple | list) else [namespace]
    return [check_name(part, "namespace") for part in parts]
