"""Where threads are kept: in memory, in a SQLite file, or in PostgreSQL."""

import os

from stepgraph.errors import StoreError
from stepgraph.stores.base import Durability, Store
from stepgraph.stores.memory import MemoryStore

StoreLike = Store | str | os.PathLike[str] | None


def open_store(store: StoreLike, *, durability: Durability = "disk", create: bool = True) -> Store:
    """The store for a SQLite path or a postgresql:// URL. None is memory, and a Store is returned as it is."""
    if durability not in ("disk", "process"):
        raise StoreError(f"durability is 'disk' or 'process', not {durability!r}.")
    if isinstance(store, Store):
        return store
    if store is None or store == ":memory:":
        return MemoryStore()
    if not isinstance(store, str | os.PathLike) or store == "":
        raise StoreError(f"A store is a SQLite path, a postgresql:// URL or a Store, not {store!r}.")
    scheme, is_url, _ = os.fspath(store).partition("://")
    if is_url and scheme in ("postgresql", "postgres"):
        from stepgraph.stores.postgres import PostgresStore

        return PostgresStore(os.fspath(store), durability=durability, create=create)
    if is_url:
        raise StoreError(f"There is no store for {scheme}:// URLs. Give a SQLite path or a postgresql:// URL.")
    from stepgraph.stores.sqlite import SQLiteStore

    return SQLiteStore(store, durability=durability, create=create)
