import pytest

from tests.support.servers import Postgres, Temporal
from tests.workers.fleet import Fleet


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def temporal():
    with Temporal(exact_timers=True) as server:
        yield server


def new_fleet(request, folder):
    engine, kind = request.param.split("-")
    store = folder / "runs.db"
    if kind == "postgres":
        # No lease may lapse by accident on a busy machine.
        store = request.getfixturevalue("postgres").new_store(lease_seconds=100)
    return Fleet(store, request.getfixturevalue("temporal") if engine == "temporal" else None, folder)


@pytest.fixture(scope="session", params=["embedded-sqlite", "embedded-postgres", "temporal-postgres"])
def fleet(request, tmp_path_factory):
    """With one worker, which the tests share."""
    with new_fleet(request, tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.start()
        yield fleet


@pytest.fixture(params=["embedded-sqlite", "temporal-sqlite"])
def idle(request, tmp_path):
    """With no worker yet."""
    with new_fleet(request, tmp_path) as fleet:
        yield fleet
