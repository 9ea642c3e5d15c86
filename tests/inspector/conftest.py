"""Each test of the inspector runs twice: in memory behind the token, and on PostgreSQL behind `auth=`."""

from contextlib import ExitStack

import pytest

from tests.inspector.kit import Site
from tests.support.servers import Postgres
from tests.views.browser import browser, page  # noqa: F401


@pytest.fixture(scope="package")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["memory-token", "postgres-auth"])
def site(request, page):  # noqa: F811
    on_postgres = request.param == "postgres-auth"
    store = request.getfixturevalue("postgres").new_store() if on_postgres else None
    with ExitStack() as stack:
        yield Site(page, stack, store, signs_in=on_postgres)
        page.goto("about:blank")


@pytest.fixture
def paid():
    return []
