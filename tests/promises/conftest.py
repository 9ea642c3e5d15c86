from tests.durability.conftest import aside, db, hold, spawn, stored  # noqa: F401
