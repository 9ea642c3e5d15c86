import pytest

from tests.support.provider import DIALECTS, Provider
from tests.support.ways import fewer_ways  # noqa: F401


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider
        assert provider.refused == []


@pytest.fixture(params=DIALECTS)
def model(request, provider):
    """A real client of a loopback server that refuses invalid histories."""
    return provider.model(request.param, max_retries=0)
