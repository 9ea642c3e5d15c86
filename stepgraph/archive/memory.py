"""Values that outlive a thread, kept in the same store."""

import builtins
from collections.abc import Sequence
from typing import Any

import orjson

from stepgraph.background import in_thread
from stepgraph.errors import StateError
from stepgraph.frozen import thaw
from stepgraph.journal.entries import ObjectFormat
from stepgraph.stores.base import Store

Namespace = str | Sequence[str]
MAX_NAME = 256


def check_name(name: object, what: str, *, may_be_empty: bool = False) -> str:
    """Every store can index such a name, and no terminal is upset by it."""
    if isinstance(name, str) and (name or may_be_empty) and len(name) <= MAX_NAME and name.isprintable():
        return name
    advice = " Pass its .thread." if what == "thread" and hasattr(name, "thread") else ""
    raise StateError(
        f"A {what} is printable text of 1 to {MAX_NAME} characters, not {str(name)[:40]!r} ({type(name).__name__})."
        + advice
    )


class Memory:
    """A namespace is a name or a tuple of names, such as `("users", user_id)`. Values are whatever state may hold.

    A write is durable when it returns, and is not undone if its node then fails.
    """

    def __init__(self, store: Store, codec: ObjectFormat, purpose: str = "memory") -> None:
        self._store, self._codec, self._purpose = store, codec, purpose

    def _space(self, namespace: Namespace) -> str:
        parts = namespace if isinstance(namespace, tuple | builtins.list) else [namespace]
        return self._purpose + orjson.dumps([check_name(part, "namespace") for part in parts]).decode()

    def put(self, namespace: Namespace, key: str, value: Any, *, ttl: float | None = None) -> None:
        """Keep `value`, for `ttl` seconds or for good."""
        self._store.put(self._space(namespace), check_name(key, "key"), self._codec.dumps(value, "value"), ttl)

    def get(self, namespace: Namespace, key: str, default: Any = None) -> Any:
        blob = self._store.get(self._space(namespace), check_name(key, "key"))
        return default if blob is None else thaw(self._codec.loads(blob))

    def delete(self, namespace: Namespace, key: str) -> None:
        self._store.put(self._space(namespace), check_name(key, "key"), None)

    def list(self, namespace: Namespace, prefix: str = "", *, limit: int | None = None) -> dict[str, Any]:
        """The values whose keys start with `prefix`, in order of key."""
        found = self._store.scan(self._space(namespace), check_name(prefix, "prefix", may_be_empty=True), limit)
        return {key: thaw(self._codec.loads(blob)) for key, blob in found}

    async def aput(self, namespace: Namespace, key: str, value: Any, *, ttl: float | None = None) -> None:
        await in_thread(self.put, namespace, key, value, ttl=ttl)

    async def aget(self, namespace: Namespace, key: str, default: Any = None) -> Any:
        return await in_thread(self.get, namespace, key, default)

    async def adelete(self, namespace: Namespace, key: str) -> None:
        await in_thread(self.delete, namespace, key)

    async def alist(self, namespace: Namespace, prefix: str = "", *, limit: int | None = None) -> dict[str, Any]:
        return await in_thread(self.list, namespace, prefix, limit=limit)
