from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.durability.support import Hold, output_of, python
from tests.support.ways import Way


@pytest.fixture(params=["memory", "sqlite"])
def stored(request, tmp_path):
    """A blocking Way on each store, for what does not depend on the driver."""
    way = Way("blocking", request.param, tmp_path)
    yield way
    way.close()


@pytest.fixture
def db(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def hold():
    hold = Hold()
    yield hold
    hold.release()


@pytest.fixture
def aside(hold):
    """Starts a call on another thread, and gives its future."""
    with ThreadPoolExecutor(8) as pool:
        yield pool.submit
        hold.release()


@pytest.fixture
def spawn():
    """`python`, for a script that must not outlive a failed test."""
    started = []
    yield lambda *arguments: started.append(python(*arguments)) or started[-1]
    for process in started:
        if process.poll() is None:
            process.kill()
            output_of(process, process.wait())
