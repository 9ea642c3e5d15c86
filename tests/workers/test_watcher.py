"""What the watcher of a store tells its listeners. Each test makes the watcher's turns itself."""

import threading

import pytest

from stepgraph.stores import open_store
from stepgraph.workers import watcher
from tests.support.servers import until
from tests.support.stored import started


@pytest.fixture
def store(tmp_path):
    store = open_store(tmp_path / "runs.db")
    yield store
    store.close()


def test_a_writer_that_starts_and_dies_between_two_counts_is_noticed(store, monkeypatch):
    def has_changed(liveness_seconds):
        monkeypatch.setattr(watcher, "LIVENESS_SECONDS", liveness_seconds)
        return watching._wait_for_change()

    watching = watcher._Watcher(store)
    watching.listeners.add(print)
    assert (has_changed(0), has_changed(0)) == (True, False)
    writer = open_store(store.path)
    started(writer)
    assert has_changed(3600)
    writer._writer_lock.close()
    assert (has_changed(0), has_changed(0)) == (True, False)


def test_any_error_of_a_store_wakes_the_listeners_and_does_not_end_the_watcher(store, monkeypatch):
    monkeypatch.setattr(watcher, "LIVENESS_SECONDS", 0)
    watching = watcher._Watcher(store)
    watching._wait_for_change()
    monkeypatch.setattr(store, "wait_for_change", lambda token, seconds: 1 / 0)
    assert watching._wait_for_change()


def test_a_store_that_is_closed_after_its_last_listener_is_not_opened_again(tmp_path):
    store, heard = open_store(tmp_path / "runs.db"), threading.Event()
    with watcher.watching(store, heard.set):
        assert heard.wait(30)
        until(lambda: store._file.watchers._waiting)
    store.close()
    until(lambda: store not in watcher._registry.watchers)
    assert [path.name for path in tmp_path.iterdir()] == ["runs.db"]
