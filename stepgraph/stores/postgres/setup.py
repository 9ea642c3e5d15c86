"""Making sure that a schema holds a store of the current format."""

from functools import partial

from stepgraph.errors import StoreError
from stepgraph.stores.base import FORMAT_VERSION
from stepgraph.stores.postgres.functions import function_definitions
from stepgraph.stores.postgres.link import Link
from stepgraph.stores.postgres.schema import TABLES
from stepgraph.stores.postgres.statements import Connection, execute
from stepgraph.stores.sql import Row

IS_SET_UP = "EXISTS (SELECT FROM pg_tables WHERE schemaname = '{name}' AND tablename = 'stepgraph_format')"
TAKE_TURNS = "pg_advisory_xact_lock(hashtext('stepgraph'), hashtext('{name}'))"

# Processes that start together take turns. CREATE SCHEMA IF NOT EXISTS would need a right that its owner may lack.
SET_UP = f"""
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
DO $setup$ BEGIN
    PERFORM {TAKE_TURNS};
    IF {IS_SET_UP} THEN RETURN; END IF;
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{{name}}') THEN CREATE SCHEMA {{s}}; END IF;
    {TABLES}
    {{functions}}
EXCEPTION WHEN duplicate_table THEN
    RAISE 'the schema {{s}} is in use by another program (%). It was left as it is. Name another schema', SQLERRM;
END $setup$
"""


def set_up(link: Link, name: str, create: bool) -> None:
    """Create the store's tables, or upgrade them. `name` must be safe to put between quotes."""
    ((encoding, is_set_up),) = link.run(f"SELECT getdatabaseencoding(), {IS_SET_UP.format(name=name)}")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise StoreError(f"{link.name} has the encoding {encoding}. Use a database created with ENCODING 'UTF8'.")
    if not is_set_up and not create:
        raise StoreError(f"There is no store in the schema {name!r} of {link.name}: no run has been stored there.")
    if not is_set_up:
        script = SET_UP.format(name=name, s=f'"{name}"', functions=function_definitions(f'"{name}"'))
        link.call(lambda connection: execute(connection, script, None, None))
    ((version,),) = link.run(f'SELECT version FROM "{name}".stepgraph_format')
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{link.name} has format version {version}, and this stepgraph reads up to {FORMAT_VERSION}. "
            "Upgrade stepgraph. The store was left as it is."
        )
    if version < FORMAT_VERSION:
        link.call(partial(_upgrade, name))


def _upgrade(name: str, connection: Connection) -> None:
    """Upgrade in one transaction. If this raises, the connection is closed, which rolls the transaction back."""
    from stepgraph.stores.version_1 import upgrade_postgres

    def run(statement: str, *values: object) -> list[Row]:
        return execute(connection, statement, values or None, None)

    run(f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SELECT {TAKE_TURNS.format(name=name)}")
    # Another process may have done it while we waited for our turn.
    if run(f'SELECT version FROM "{name}".stepgraph_format') == [(1,)]:
        upgrade_postgres(run, f'"{name}"')
    run("COMMIT")
