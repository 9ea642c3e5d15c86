"""PostgreSQL with a real synchronous standby, and with a backend that is frozen."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepgraph import Runtime, StoreError, ToolCall, tool_loop
from stepgraph.stores.base import Claim, Commit
from stepgraph.testing import ScriptedModel
from tests.support.servers import Postgres, Standby, until
from tests.support.stored import claim, head, started, written

WAITING_FOR_STANDBY = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture(scope="module")
def servers():
    """The last test of the module promotes the standby."""
    with Postgres() as primary, Standby(primary) as standby:
        primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.sql("ALTER SYSTEM SET synchronous_commit = remote_apply")
        primary.sql("SELECT pg_reload_conf()")
        standby.sql("ALTER SYSTEM SET log_connections = on")
        standby.sql("SELECT pg_reload_conf()")
        until(lambda: primary.sql("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
        yield primary, standby


def both_hosts(url, first, second):
    return url.replace(f"127.0.0.1:{first.port}", f"127.0.0.1:{first.port},127.0.0.1:{second.port}")


def interrupt_the_wait(primary, how, call):
    """End or cancel the backend that waits for the standby. Tell whether `call` then waits again, or returns."""
    ((pid,),) = until(lambda: primary.sql(WAITING_FOR_STANDBY))
    statement = "SELECT pid, query_start FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    first_wait = primary.sql(statement)
    primary.sql(f"SELECT pg_{how}_backend({pid})")
    until(lambda: call.done() or primary.sql(statement) not in ([], first_wait))
    return not call.done()


@pytest.mark.parametrize("how", ["terminate", "cancel"])
def test_no_write_returns_before_the_standby_has_it(servers, opened, how):
    primary, standby = servers
    store = opened(primary.new_store(lease_seconds=100))
    lease, ending = started(store), started(store, "u")
    writes = [
        lambda: store.append(lease, b"second"),
        lambda: store.commit([Commit(ending, [b"last"], head("u"), release=True)]),
        lambda: store.post("t", "k", b"v"),
        lambda: store.swap("s", "k", None, b"v"),
    ]
    results = []
    with ThreadPoolExecutor(1) as pool:
        for write in writes:
            ((receiver,),) = standby.sql("SELECT pid FROM pg_stat_wal_receiver")
            os.kill(receiver, signal.SIGSTOP)
            try:
                call = pool.submit(write)
                assert interrupt_the_wait(primary, how, call)
            finally:
                os.kill(receiver, signal.SIGCONT)
            results.append(call.result())
    assert results == [None, [None], True, True]
    assert (store.read("t", 0, 9), store.inbox("t")) == ([b"first", b"second"], [("k", b"v")])


def test_a_standby_can_be_read_and_refuses_a_write_at_once(servers, opened):
    primary, standby = servers
    written(opened(url := primary.new_store()))
    store = opened(url.replace(str(primary.port), str(standby.port), 1))
    assert store.head("t") == head()
    with pytest.raises(StoreError, match="read-only transaction"):
        store.claim([Claim("t")])


def test_a_url_with_two_hosts_finds_the_primary_again_after_its_restart(servers, opened):
    primary, standby = servers
    store = opened(both_hosts(primary.new_store(application_name="two-hosts"), primary, standby))
    written(store)
    primary.stop(signal.SIGINT)
    with ThreadPoolExecutor(1) as pool:
        read = pool.submit(store.head, "t")
        until(lambda: "application_name=two-hosts" in standby.log)
        primary.start()
        assert read.result() == head()
    assert standby.sql("SELECT 1 FROM pg_stat_activity WHERE application_name = 'two-hosts'") == []
    written(store, "after")
    assert store.head("after") == head("after")


def test_a_failover_does_not_repeat_a_call_whose_start_the_standby_never_got(servers):
    primary, standby = servers
    payments, url = [], primary.new_store(lease_seconds=1)

    def pay() -> str:
        payments.append("paid")
        return "Paid."

    def reply(messages):
        if messages[-1].role == "tool":
            return "Done."
        if not payments and standby.process.poll() is None and primary.process.poll() is None:
            standby.stop(signal.SIGINT)
        return ToolCall("pay")

    runtime = Runtime(tool_loop(ScriptedModel(reply), [pay]), both_hosts(url, primary, standby))
    with runtime, ThreadPoolExecutor(1) as pool:
        call = pool.submit(runtime.run, "Pay", thread="t")
        until(lambda: standby.process.poll() is not None)
        assert interrupt_the_wait(primary, "terminate", call)
        assert payments == []
        primary.stop()
        standby.start()
        standby.promote()
        if call.exception():
            runtime.resume("t", if_busy="wait")
        assert (runtime.get("t").output, payments) == ("Done.", ["paid"])


def test_a_frozen_backend_fails_the_call_and_its_late_write_is_refused(postgres, opened):
    url = postgres.new_store(retry_seconds=0.1, lease_seconds=100, application_name="to-freeze")
    store = opened(url)
    store._keeper.renew = lambda: None
    asked = Claim("t", create=True)
    (lease,) = store.claim([asked])
    store.commit([Commit(lease, [b"first"], head(status="running"))])
    ((pid,),) = postgres.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'to-freeze'")
    os.kill(pid, signal.SIGSTOP)
    try:
        with pytest.raises(StoreError, match="did not answer for 2 seconds"):
            store.append(lease, b"late")
        store.release(asked)
    finally:
        os.kill(pid, signal.SIGCONT)
    until(lambda: not postgres.sql("SELECT 1 FROM pg_stat_activity WHERE pid = %s", [pid]))
    assert claim(store).length == 1


def test_a_run_on_a_frozen_backend_can_be_cancelled_and_goes_on_afterwards(postgres):
    frozen = []

    async def cancel_while_frozen(runtime):
        run = asyncio.ensure_future(runtime.arun("Hello", thread="t"))
        while not frozen:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)
        run.cancel()
        await asyncio.wait([run], timeout=30)
        return run.cancelled()

    def reply(messages):
        if not frozen:
            pids = [pid for (pid,) in postgres.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'run'")]
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            frozen.extend(pids)
        return "Done."

    with Runtime(
        tool_loop(ScriptedModel(reply)),
        postgres.new_store(application_name="run", retry_seconds=999, lease_seconds=999),
    ) as runtime:
        # A renewal could take the frozen connection, and leave a new one for the run.
        runtime.store._keeper.renew = lambda: None
        loop = asyncio.new_event_loop()
        try:
            was_cancelled = loop.run_until_complete(cancel_while_frozen(runtime))
        finally:
            for pid in frozen:
                os.kill(pid, signal.SIGCONT)
            loop.close()
        assert was_cancelled
        assert runtime.resume("t", if_busy="wait").output == "Done."
