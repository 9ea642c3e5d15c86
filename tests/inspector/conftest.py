"""The inspector's tests run on PostgreSQL behind `auth=`, with the embedded worker that `create_app` starts.

Those marked `also_with_the_token` run a second time, in memory behind the token.
"""

from contextlib import ExitStack

import pytest

from tests.inspector.kit import Site
from tests.support.servers import Postgres
from tests.views.browser import browser, page  # noqa: F401


@pytest.fixture(scope="package")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def site(request, page):  # noqa: F811
    on_postgres = getattr(request, "param", "postgres-auth") == "postgres-auth"
    store = request.getfixturevalue("postgres").new_store() if on_postgres else None
    with ExitStack() as stack:
        yield Site(page, stack, store, signs_in=on_postgres)
        page.goto("about:blank")


@pytest.fixture
def paid():
    return []
