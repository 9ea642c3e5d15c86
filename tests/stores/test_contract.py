"""Each of our stores keeps the contract, with and without encryption."""

import threading

import pytest

from stepgraph import StoreError
from stepgraph.stores import open_store
from stepgraph.stores.encryption.keys import generate_key
from stepgraph.stores.key_value import KeyValueStore
from stepgraph.stores.memory import MemoryStore
from stepgraph.testing import StoreContract
from tests.support.servers import until
from tests.support.stored import claim, started


@pytest.fixture(scope="module")
def shared_schema(postgres):
    """Emptying a schema is much quicker than making one."""
    url = postgres.url(schema="contract", lease_seconds=100)
    open_store(url).close()
    return url


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def place(request, tmp_path):
    if request.param != "postgres":
        return MemoryStore() if request.param == "memory" else tmp_path / "runs.db"
    url = request.getfixturevalue("shared_schema")
    deletes = (f"DELETE FROM contract.{table}" for table in ("threads", "entries", "snapshots", "inbox", "items"))
    request.getfixturevalue("postgres").sql("; ".join(deletes))
    return url


class TestPlainStore(StoreContract):
    @pytest.fixture
    def other(self, store, place, opened):
        return opened(place)


class TestEncryptedStore(StoreContract):
    KEY = generate_key()

    @pytest.fixture
    def store(self, place, opened):
        return opened(place, key=self.KEY)

    @pytest.fixture
    def other(self, store, place, opened):
        return opened(place, key=self.KEY)


class DictStore(KeyValueStore):
    lock = threading.Lock()

    def __init__(self, rows, **options):
        super().__init__(**options)
        self.rows = rows

    def get_row(self, key):
        with self.lock:
            return self.rows.get(key)

    def scan_rows(self, start, stop):
        with self.lock:
            return sorted(row for row in self.rows.items() if start <= row[0] < stop)

    def write_rows(self, key, expected, changes):
        with self.lock:
            if self.rows.get(key) != expected:
                return False
            self.rows.update(changes)
            for removed in [name for name, value in changes.items() if value is None]:
                del self.rows[removed]
            return True


class TestKeyValueStore(StoreContract):
    @pytest.fixture
    def store(self):
        return DictStore({}, lease_seconds=100)

    @pytest.fixture
    def other(self, store):
        return DictStore(store.rows, lease_seconds=100)

    def test_a_lease_of_no_time_is_refused(self):
        with pytest.raises(StoreError, match="lease_seconds must be more than 0"):
            DictStore({}, lease_seconds=0)

    def test_a_lease_is_renewed_while_its_writer_lives_and_lapses_when_it_dies(self, other):
        writer = DictStore(other.rows, lease_seconds=0.2)
        lease = started(writer)
        granted = other.rows["thread/t"]
        until(lambda: other.rows["thread/t"] != granted)
        writer._keeper.forget([lease.fence])
        until(lambda: other.head("t").status == "stalled")
        other.delete([claim(other)])
        assert other.rows == {}
