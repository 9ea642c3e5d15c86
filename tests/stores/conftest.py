import pytest

from stepgraph.stores import open_store
from stepgraph.stores.memory import MemoryStore
from tests.support.servers import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def opened():
    """Opens stores, and closes them after the test."""
    stores = []

    def open_one(place, **options):
        stores.append(open_store(place, **options))
        return stores[-1]

    yield open_one
    for store in stores:
        # A lease that the test has left would be renewed until the end of the whole run.
        if keeper := getattr(store.without_encryption(), "_keeper", None):
            keeper.forget(list(keeper._leases))
        store.close()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def place(request, tmp_path):
    if request.param == "postgres":
        # No test that uses this waits for a lease to lapse, and none may lapse by accident on a busy machine.
        return request.getfixturevalue("postgres").new_store(lease_seconds=100)
    return MemoryStore() if request.param == "memory" else tmp_path / "runs.db"


@pytest.fixture
def store(place, opened):
    return opened(place)


@pytest.fixture
def other(store, place, opened):
    """The same store, as another process would have it."""
    return opened(place)
