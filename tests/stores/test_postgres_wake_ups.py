"""LISTEN and NOTIFY: which writes wake a waiting process, and where they are not used."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from stepgraph.stores.base import Commit
from stepgraph.stores.postgres import wake_ups
from tests.support.servers import PgBouncer, until
from tests.support.stored import head, started, written

LISTENERS = "SELECT pid FROM pg_stat_activity WHERE query LIKE 'LISTEN%%' AND state = 'idle' AND application_name = %s"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(wake_ups, "SENDING_GAP_SECONDS", 0)
    monkeypatch.setattr(wake_ups, "CHECK_SECONDS", 0.02)
    monkeypatch.setattr(wake_ups, "RECONNECT_SECONDS", 0.02)


def test_only_a_write_that_makes_a_thread_due_sends_a_wake_up(postgres, opened):
    store = opened(postgres.new_store(lease_seconds=100))
    lease = started(store)

    def wakes(write):
        write()
        listener.execute("NOTIFY stepgraph, 'end'")
        heard = []
        for notification in listener.notifies(timeout=90):
            if notification.payload == "end":
                break
            heard.append(notification.payload)
        return store.schema in heard

    with psycopg.connect(postgres.url(), autocommit=True) as listener:
        listener.execute("LISTEN stepgraph")
        assert not wakes(lambda: store.append(lease, b"step"))
        assert not wakes(lambda: store.commit([Commit(lease, head=head(status="running", queue="q", due=1))]))
        assert not wakes(lambda: written(store, "finished", queue="q"))
        assert not wakes(lambda: written(store, "later", queue="q", due=time.time() + 3600))
        assert not wakes(lambda: written(store, "unqueued", due=1))
        assert wakes(lambda: written(store, "due", queue="q", due=1))
        assert wakes(lambda: store.post("t", "k", b"v", due=1))
        assert wakes(lambda: store.assign("t", "q", 1))


def test_a_waiting_process_is_woken_between_polls_also_after_its_connection_was_dropped(postgres, opened):
    url = postgres.new_store(application_name="waiting")
    store, other = opened(url), opened(url)
    written(other)

    def new_listener(old=None):
        store._wake_ups.listen(600)
        return next((pid for (pid,) in postgres.sql(LISTENERS, ["waiting"]) if pid != old), None)

    first = until(new_listener)
    postgres.sql(f"SELECT pg_terminate_backend({first})")
    until(lambda: new_listener(first))
    # The store has written nothing itself, so only a wake-up can count here.
    assert store._watchers.count == 0
    other.post("t", "k", b"v", due=1)
    until(lambda: store._watchers.count)
    store.close()
    until(lambda: not postgres.sql(LISTENERS, ["waiting"]))


def test_behind_a_pooler_nothing_listens_and_a_wait_still_ends(postgres, opened):
    with PgBouncer(postgres) as pooler, ThreadPoolExecutor(1) as pool:
        url = pooler.new_store()
        store, other = opened(url), opened(url)
        store.wait_for_change(store.version(), 0)
        until(lambda: store._wake_ups._connect is None)
        token = store.version()
        waiting = pool.submit(store.wait_for_change, token, 90)
        written(other, queue="q", due=1)
        assert waiting.result() != token
