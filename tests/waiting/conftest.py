import time

import pytest

from tests.durability.conftest import aside, db, hold, spawn, stored  # noqa: F401


@pytest.fixture
def clock(monkeypatch):
    """`clock(seconds)` moves the time of day forward."""
    real, ahead = time.time, []
    monkeypatch.setattr(time, "time", lambda: real() + sum(ahead))
    return ahead.append
