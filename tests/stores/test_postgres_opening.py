"""Opening a PostgreSQL store: setting up, refusing, the user's own pool, and keeping the password secret."""

import logging
import os
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from stepgraph import Archive, StoreError
from stepgraph.stores import open_store
from stepgraph.stores.base import Commit
from stepgraph.stores.postgres import PostgresStore
from tests.support.servers import PASSWORD, free_port
from tests.support.stored import started, written


def tables(postgres, schema):
    return [name for (name,) in postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = %s", [schema])]


def test_both_schemes_open_the_default_schema(postgres, opened):
    written(opened(postgres.url()))
    assert opened(postgres.url().replace("postgresql:", "postgres:"), create=False).head("t")
    assert "threads" in tables(postgres, "stepgraph")


@pytest.mark.parametrize("isolation", ["read%5C%20committed", "serializable"])
def test_many_may_set_it_up_and_write_at_once(postgres, opened, isolation):
    url, barrier = postgres.new_store(options=f"-cdefault_transaction_isolation%3D{isolation}"), threading.Barrier(8)

    def start(number):
        barrier.wait()
        written(opened(url), f"t{number}")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(start, range(8)))
    assert len(Archive(opened(url)).threads()) == 8


def test_without_create_nothing_is_made(postgres):
    with pytest.raises(StoreError, match="There is no store in the schema 'absent'"):
        Archive(postgres.url(schema="absent"))
    assert postgres.sql("SELECT FROM pg_namespace WHERE nspname = 'absent'") == []


def test_a_newer_format_is_refused_untouched(postgres, opened):
    opened(postgres.url(schema="newer"))
    postgres.sql("UPDATE newer.stepgraph_format SET version = 3; DROP TABLE newer.items")
    with pytest.raises(StoreError, match=r"format version 3.*Upgrade stepgraph"):
        opened(postgres.url(schema="newer"))
    assert postgres.sql("SELECT version FROM newer.stepgraph_format") == [(3,)]
    assert "items" not in tables(postgres, "newer")


def test_another_program_s_tables_are_left_alone(postgres):
    postgres.sql("CREATE SCHEMA shop; CREATE TABLE shop.items (name text)")
    with pytest.raises(StoreError, match=r"in use by another program.*Name another schema"):
        open_store(postgres.url(schema="shop"))
    assert tables(postgres, "shop") == ["items"]


def test_a_role_needs_only_a_schema_of_its_own(postgres, opened):
    postgres.sql(f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA \"My-App\" AUTHORIZATION app")
    written(opened(postgres.url(schema="My-App").replace("tester", "app")))
    with pytest.raises(StoreError, match="permission denied"):
        opened(postgres.new_store().replace("tester", "app"))


def test_a_database_that_cannot_hold_all_text_is_refused(postgres):
    postgres.sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(StoreError, match="has the encoding LATIN1"):
        open_store(postgres.url("latin"))


def test_keys_sort_by_code_point_whatever_the_database_s_locale(postgres, opened):
    postgres.sql("CREATE DATABASE english LOCALE_PROVIDER icu ICU_LOCALE 'en' TEMPLATE template0")
    store = opened(postgres.url("english"))
    for key in "aéBf":
        store.put("s", key, b"")
    assert [key for key, _ in store.scan("s", "", None)] == ["B", "a", "f", "é"]


def test_the_user_s_pool_gets_its_connection_back_as_it_was(postgres):
    with ConnectionPool(postgres.url(), min_size=1, kwargs={"row_factory": dict_row, "prepare_threshold": 0}) as pool:
        store = PostgresStore(pool, schema="pooled")
        lease = started(store)
        postgres.drop_connections()
        store.append(lease, b"second")
        store.compact()
        store.delete([lease])
        store.close()
        with pool.connection() as connection:
            assert not connection.autocommit
            assert connection.execute("SELECT name FROM pg_prepared_statements", prepare=False).fetchall() == []
    with pytest.raises(StoreError, match="closed"):
        store.head("t")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"schema": 'a"b'}, "A schema's name is"),
        ({"lease_seconds": 0}, "lease_seconds is a number"),
        ({"retry_seconds": "soon"}, "retry_seconds is a number"),
        ({"database": AsyncConnectionPool(open=False)}, "A blocking pool serves async runs too"),
    ],
)
def test_wrong_options_are_named(options, complaint):
    with pytest.raises(StoreError, match=complaint):
        PostgresStore(**{"database": f"postgresql://127.0.0.1:{free_port()}"} | options)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("tester:sesame@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("tester@127.0.0.1:{port}/postgres?password=sesame", "password authentication failed"),
        ("tester:sesame@127.0.0.1:{closed}/postgres", "Connection refused"),
        ("tester:sesame%zz@127.0.0.1:{port}/postgres", "cannot be read"),
        ("tester:a@sesame@127.0.0.1:{port}/postgres", "cannot be read"),
        ("tester:12/sesame@127.0.0.1:{port}/postgres", "cannot be read"),
        ("tester:sesame@[::1/postgres", "cannot be read"),
        ("tester:sesame@127.0.0.1:{port}/postgres?colour=red", "cannot be read"),
    ],
)
def test_a_failure_to_open_says_why_without_the_password(postgres, caplog, url, complaint):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(StoreError, match=complaint) as caught:
        open_store("postgresql://" + url.format(port=postgres.port, closed=free_port()))
    assert "sesame" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_the_repr_has_no_password(postgres, opened):
    expected = f"PostgresStore(postgresql://127.0.0.1:{postgres.port}/postgres, schema='shown')"
    assert repr(opened(postgres.url(schema="shown"))) == expected


@pytest.mark.parametrize(
    ("durability", "default", "used"),
    [("disk", "off", "on"), ("disk", "remote_apply", "remote_apply"), ("process", "on", "off")],
)
def test_durability_decides_whether_a_commit_waits_for_the_disk(postgres, opened, durability, default, used):
    store = opened(postgres.new_store(options=f"-csynchronous_commit%3D{default}"), durability=durability)
    postgres.sql(f"ALTER TABLE {store.schema}.entries ADD sync text")
    # This trigger runs as the transaction commits, when the settings of each function have been undone.
    postgres.sql(
        f"CREATE FUNCTION {store.schema}.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        f"UPDATE {store.schema}.entries SET sync = current_setting('synchronous_commit') WHERE number = new.number; "
        f"RETURN NULL; END $$; CREATE CONSTRAINT TRIGGER note AFTER INSERT ON {store.schema}.entries "
        f"INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION {store.schema}.note()"
    )
    store.append(lease := started(store), b"second")
    store.commit([Commit(lease, [b"third"])])
    assert postgres.sql(f"SELECT sync FROM {store.schema}.entries") == [(used,)] * 3


FORKING = """
import os, sys
from stepgraph.stores import open_store
from tests.support.stored import started, written

store = open_store(sys.argv[1])
lease = started(store)
if not (child := os.fork()):
    written(store, "child")
    store.close()
    sys.exit(store.holds(lease))
store.append(lease, b"second")
print(os.waitpid(child, 0)[1], store.head("child").status, store.holds(lease))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork on this system.")
def test_a_forked_process_has_its_own_connections_and_both_exit_without_closing(postgres, pytestconfig):
    command = [sys.executable, "-Wignore::DeprecationWarning", "-c", FORKING, postgres.new_store()]
    done = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert (done.stdout, done.stderr) == ("0 completed True\n", "")


@pytest.mark.parametrize(
    ("package", "code", "extra"),
    [
        ("psycopg", "import stepgraph; stepgraph.Archive('postgresql://127.0.0.1:9')", "postgres"),
        ("temporalio", "from stepgraph.workers import Client; Client(None, '127.0.0.1:9')", "temporal"),
    ],
)
def test_a_missing_package_names_its_extra(package, code, extra):
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.modules['{package}'] = None; {code}"], capture_output=True, text=True
    )
    assert f"pip install 'stepgraph[{extra}]'" in done.stderr.splitlines()[-1]
