"""The tests that every store must pass."""

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{part}" for part in ("shortcuts", "spaces", "threads", "waiting")))

from stepgraph.stores.base import Store  # noqa: E402 - pytest can only explain the asserts of modules imported later
from stepgraph.testing.store_contract.spaces import SpaceTests  # noqa: E402
from stepgraph.testing.store_contract.threads import ThreadTests  # noqa: E402
from stepgraph.testing.store_contract.waiting import WaitingTests  # noqa: E402


class StoreContract(ThreadTests, WaitingTests, SpaceTests):
    """The pytest suite for a `Store`.

    Subclass it under a name that starts with `Test`, and define a fixture `store` that gives a new, empty store. If
    several processes can share your store, also define a fixture `other` that opens the same one a second time.
    """

    @pytest.fixture
    def other(self, store: Store) -> Store:
        """The same store as another process would have it. By default it is the same object.

        Args:
            store: The store that the `store` fixture gave.
        """
        return store
