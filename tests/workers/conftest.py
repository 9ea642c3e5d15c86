import pytest

from tests.support.servers import Postgres, Temporal
from tests.workers.fleet import Fleet


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def temporal():
    with Temporal() as server:
        yield server


@pytest.fixture(scope="session", params=["postgres", "sqlite"])
def fleet(request, temporal, tmp_path_factory):
    """With one worker, which the tests share."""
    folder = tmp_path_factory.mktemp("fleet")
    store = request.getfixturevalue("postgres").new_store() if request.param == "postgres" else folder / "runs.db"
    with Fleet(store, temporal, folder) as fleet:
        fleet.start()
        yield fleet


@pytest.fixture
def idle(postgres, temporal, tmp_path):
    """With no worker yet."""
    with Fleet(postgres.new_store(), temporal, tmp_path) as fleet:
        yield fleet
