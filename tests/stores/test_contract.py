"""Each of our stores keeps the contract, with and without encryption."""

import pytest

from stepgraph.stores.encryption.keys import generate_key
from stepgraph.testing import StoreContract


class TestPlainStore(StoreContract):
    @pytest.fixture
    def other(self, store, place, opened):
        return opened(place)


class TestEncryptedStore(StoreContract):
    KEY = generate_key()

    @pytest.fixture
    def store(self, place, opened):
        return opened(place, key=self.KEY)

    @pytest.fixture
    def other(self, store, place, opened):
        return opened(place, key=self.KEY)
