import pytest

from stepgraph import Runtime
from tests.server.hosting import served
from tests.support.servers import Postgres
from tests.views.samples import desk


@pytest.fixture(scope="package")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_store()
    return tmp_path / "runs.db" if request.param == "sqlite" else None


@pytest.fixture
def paid():
    return []


@pytest.fixture
def runtime(paid):
    with Runtime(desk(paid)) as runtime:
        yield runtime


@pytest.fixture
def client(runtime):
    with served(runtime) as client:
        yield client
