"""A store in one SQLite file."""

from stepgraph.stores.sqlite.store import SQLiteStore

__all__ = ["SQLiteStore"]
