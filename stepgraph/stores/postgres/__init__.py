"""A store in PostgreSQL."""

try:
    import psycopg_pool  # noqa: F401 - it is imported here to name the extra if it is missing
except ImportError as error:
    raise ImportError("A PostgreSQL store needs the 'postgres' extra: pip install 'stepgraph[postgres]'.") from error

from stepgraph.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
