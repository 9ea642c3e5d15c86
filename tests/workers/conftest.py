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


def new_fleet(request, folder):
    engine, kind = request.param.split("-")
    store = request.getfixturevalue("postgres").new_store() if kind == "postgres" else folder / "runs.db"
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
