"""PostgreSQL when things go wrong: lost messages, lapsed leases, a pooler, restarts and kills."""

import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from stepgraph import Context, Runtime, StoreError, ThreadBusyError, ThreadLostError, ToolCall, tool_loop
from stepgraph.stores.base import Claim, Commit
from stepgraph.testing import ScriptedModel
from tests.support.relay import Relay
from tests.support.servers import PgBouncer, Postgres, until
from tests.support.stored import claim, head, loaded, started, written

either = pytest.mark.parametrize("lose", ["request", "reply"])


@pytest.fixture
def place(postgres):
    return postgres.new_store(lease_seconds=100)


@pytest.fixture
def relay(postgres):
    relay = Relay(postgres.port)
    yield relay
    relay.close()
    assert relay.is_spent


@pytest.fixture
def remote(place, opened, postgres, relay):
    """Opens the store through the relay."""
    return lambda options="": opened(place.replace(f":{postgres.port}/", f":{relay.port}/") + options)


def lapse(postgres, store):
    """As if the store's process had been frozen for longer than its leases last."""
    postgres.sql(f"UPDATE {store.schema}.threads SET expires = now() - interval '1 second'")


def test_a_batch_is_one_round_trip(remote, relay):
    store = remote()
    relay.requests.clear()
    leases = store.claim([Claim(f"t{number}", create=True) for number in range(10)])
    store.commit([Commit(lease, [b"a", b"b"], head(lease.thread), b"s", True) for lease in leases])
    calls = [data for data in relay.requests if b".claim(" in data or b".commit(" in data]
    assert [data.endswith(b"S\0\0\0\4") for data in calls] == [True, True]
    assert not any(b"BEGIN" in data for data in relay.requests)


def test_a_write_is_prepared_once_for_each_connection(remote, relay, other):
    store = remote()
    lease = started(store)
    for entry in (b"a", b"b", b"c"):
        store.append(lease, entry)
    assert sum(b".append(" in text for text in relay.prepared.values()) == 1
    relay.intercept(b".append(", "reply")
    store.append(lease, b"d")
    assert sum(b".append(" in text for text in relay.prepared.values()) == 2
    assert other.read("t", 1, 9) == [b"a", b"b", b"c", b"d"]


def test_nothing_is_prepared_behind_a_pooler(postgres, opened):
    with PgBouncer(postgres) as pooler, closing(Relay(pooler.port)) as relay:
        store = opened(pooler.new_store().replace(f":{pooler.port}/", f":{relay.port}/"))
        store.append(started(store), b"second")
        assert any(b".append(" in request for request in relay.requests)
        assert relay.prepared == {}


def test_writes_go_on_after_the_schema_was_made_anew(postgres, place, store, opened):
    written(store)
    postgres.sql(f"DROP SCHEMA {store.schema} CASCADE")
    other = opened(place)
    written(store, entries=[b"again"])
    assert other.read("t", 0, 9) == [b"again"]


@either
def test_a_claim_of_unknown_outcome_is_granted(remote, relay, lose):
    store = remote()
    relay.intercept(b".claim(", lose)
    lease = claim(store)
    assert store.commit([Commit(lease, [b"first"], head())]) == [None]


@either
@pytest.mark.parametrize("release", [False, True])
@pytest.mark.parametrize("entries", [[], [b"a", b"b"]], ids=len)
def test_a_commit_of_unknown_outcome_is_made_once(remote, relay, other, lose, release, entries):
    store = remote()
    lease = started(store)
    relay.intercept(b".commit(", lose)
    assert store.commit([Commit(lease, entries, head(), release=release)]) == [None]
    assert (lease.length, store.holds(lease)) == (1 + len(entries), not release)
    assert loaded(other, "t") == (head(), [b"first", *entries])


@either
def test_a_new_thread_of_unknown_outcome_is_made_once(remote, relay, other, lose):
    store = remote()
    (lease,) = store.claim([Claim("t", create=True, may_defer=True)])
    relay.intercept(b".commit(", lose)
    assert store.commit([Commit(lease, [b"first"], head(), release=True)]) == [None]
    assert (loaded(other, "t"), other.load("t").position) == ((head(), [b"first"]), lease.position)


def test_another_caller_s_new_thread_is_not_mistaken_for_ours(remote, relay, other):
    store = remote()
    (lease,) = store.claim([Claim("t", create=True, may_defer=True)])
    relay.intercept(b".commit(", "request", lambda: written(other, entries=[b"theirs"]))
    assert isinstance(store.commit([Commit(lease, [b"ours"], head(), release=True)])[0], ThreadLostError)
    assert other.read("t", 0, 9) == [b"theirs"]


@either
def test_a_step_of_unknown_outcome_is_appended_once(remote, relay, other, lose):
    store = remote()
    lease = started(store)
    relay.intercept(b".append(", lose)
    store.append(lease, b"second")
    assert (lease.length, other.read("t", 0, 9)) == (2, [b"first", b"second"])


@pytest.mark.parametrize("lose", [None, "request", "reply"])
def test_the_steps_of_a_batch_are_appended_once_each_unless_the_thread_was_taken(remote, relay, other, lose):
    store = remote()
    leases = [started(store, thread) for thread in "cab"]
    claim(other, "a", steal=True)
    other.post("c", "k", b"v")
    relay.intercept(b".append_all(", lose)
    refusals = store.commit([Commit(lease, [lease.thread.encode()]) for lease in leases])
    assert [type(refusal) for refusal in refusals] == [type(None), ThreadLostError, type(None)]
    assert [(lease.length, lease.waiting) for lease in leases] == [(2, 1), (1, 0), (2, 0)]
    assert [other.read(thread, 1, 9) for thread in "cab"] == [[b"c"], [], [b"b"]]


@either
def test_a_post_of_unknown_outcome_is_added_once_even_if_it_was_taken_meanwhile(remote, relay, other, lose):
    store, lease = remote(), started(other)
    relay.intercept(b".post(", lose, lambda: other.commit([Commit(lease, taken=["k"])]))
    assert store.post("t", "k", b"v")
    assert claim(other, steal=True).posted == 1


def test_a_repeated_commit_does_not_take_a_later_item_of_the_same_key(remote, relay, other):
    store = remote()
    lease = started(store)
    other.post("t", "k", b"first")
    relay.intercept(b".commit(", "reply", lambda: other.post("t", "k", b"second"))
    assert store.commit([Commit(lease, taken=["k"])]) == [None]
    assert (other.inbox("t"), lease.waiting) == ([("k", b"second")], 1)


@either
def test_a_swap_of_unknown_outcome_is_known_to_be_ours(remote, relay, lose):
    store = remote()
    relay.intercept(b".swap(", lose)
    assert (store.swap("s", "k", None, b"v"), store.swap("s", "k", None, b"v")) == (True, False)


def test_a_claim_that_is_released_on_its_way_leaves_no_lease(remote, relay, other):
    store, asked = remote(), Claim("t", create=True)
    written(other)
    relay.intercept(b".claim(", "request", lambda: store.release(asked))
    assert isinstance(store.claim([asked])[0], ThreadBusyError)
    assert claim(other).length == 1


def test_an_outage_long_past_does_not_use_up_the_time_for_the_next(remote, relay):
    store = remote()
    store._link._down_since = store._link._failed_at = time.monotonic() - 3600
    relay.intercept(b".claim(", "request")
    assert claim(store).length == 0


@pytest.mark.parametrize("entries", [[], [b"last"]], ids=len)
def test_a_release_is_known_to_be_made_though_others_have_written_since(remote, relay, other, entries):
    store = remote()
    lease = started(store)
    relay.intercept(b".commit(", "reply", lambda: written(other, entries=[b"next"], updated=9))
    assert store.commit([Commit(lease, entries, head(), release=True)]) == [None]
    assert loaded(other, "t") == (head(updated=9), [b"first", *entries, b"next"])


@pytest.mark.parametrize("release", [False, True])
def test_a_lost_commit_is_not_mistaken_for_a_successor_s(remote, relay, other, release):
    def take_over():
        other.commit([Commit(claim(other, steal=True), [b"theirs"], head(), release=True)])

    store = remote()
    lease = started(store)
    relay.intercept(b".commit(", "request", take_over)
    assert isinstance(store.commit([Commit(lease, [b"ours"], head(), release=release)])[0], ThreadLostError)
    assert other.read("t", 0, 9) == [b"first", b"theirs"]


def test_a_reply_that_comes_after_the_thread_was_taken_is_no_leave_to_go_on(remote, relay, other):
    store = remote("&lease_seconds=0.000001")
    lease = started(store)
    relay.intercept(b".append(", None, lambda: claim(other, steal=True))
    with pytest.raises(ThreadLostError):
        store.append(lease, b"start")


def test_a_database_that_has_lost_commits_stops_the_writer(postgres, store):
    lease = started(store)
    store.append(lease, b"second")
    postgres.sql(f"UPDATE {store.schema}.threads SET length = 1; DELETE FROM {store.schema}.entries WHERE number = 1")
    with pytest.raises(ThreadLostError, match="lost commits in a failover"):
        store.append(lease, b"third")
    assert store.commit([Commit(lease, release=True)]) == [None]
    assert loaded(store, "t") == (head(status="stalled"), [b"first"])


def test_a_lease_is_renewed_in_the_background(postgres, store):
    started(store)
    lapse(postgres, store)
    until(lambda: store.head("t").status == "running")


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_lapsed_lease_is_good_until_it_is_taken(postgres, store, other, monkeypatch, is_taken):
    monkeypatch.setattr(store._keeper, "renew", lambda: None)
    lease = started(store)
    lapse(postgres, store)
    assert other.head("t").status == "stalled"
    if is_taken:
        assert claim(other).head.status == "stalled"
        assert isinstance(store.commit([Commit(lease)])[0], ThreadLostError)
    else:
        store.append(lease, b"second")
        assert other.head("t").status == "running"
        assert isinstance(other.claim([Claim("t")])[0], ThreadBusyError)


def test_a_refused_batch_is_an_error_at_once_and_leaves_nothing(postgres, store):
    first, second = started(store, "a"), started(store, "b")
    postgres.sql(f"ALTER TABLE {store.schema}.entries ADD CONSTRAINT room CHECK (data <> 'too much')")
    with pytest.raises(StoreError, match='violates check constraint "room"'):
        store.commit([Commit(first, [b"fine"]), Commit(second, [b"too much"])])
    assert (first.length, store.read("a", 0, 9)) == (1, [b"first"])
    assert store.commit([Commit(first, release=True), Commit(second, release=True)]) == [None, None]


ROUNDS, THREADS = 4, 12


def run_all(url, trouble):
    """Run threads side by side. In each round, `trouble` comes once while all of them are in a model call."""
    calls, effects = [], []
    barrier = threading.Barrier(THREADS, trouble, timeout=90)

    def pay(number: int, ctx: Context) -> str:
        effects.append((ctx.thread, number))
        return "paid"

    class Blocking(ScriptedModel):
        def call(self, messages, tools=()):
            calls.append((messages[0].content, number := len(messages) // 2))
            barrier.wait()
            return super().call(messages, tools) if number < ROUNDS else ScriptedModel(["Done."]).call(messages)

    model = Blocking(lambda messages: ToolCall("pay", {"number": len(messages) // 2}))
    names = [f"t{number:02}" for number in range(THREADS)]
    with Runtime(tool_loop(model, [pay]), url) as runtime, ThreadPoolExecutor(THREADS) as pool:
        assert [run.output for run in pool.map(lambda name: runtime.run(name, thread=name), names)] == [
            "Done."
        ] * THREADS
        assert {tuple(runtime.get(name).path) for name in names} == {
            ("model", "eligibility", "tools") * ROUNDS + ("model", "eligibility")
        }
    assert sorted(effects) == [(name, number) for name in names for number in range(ROUNDS)]
    assert sorted(calls) == [(name, number) for name in names for number in range(ROUNDS + 1)]


def test_runs_finish_behind_pgbouncer_while_connections_are_dropped(postgres):
    def drop_server_side():
        assert postgres.drop_connections()

    with PgBouncer(postgres) as pooler:

        def drop_client_side():
            pooler.stop()
            pooler.start()

        troubles = iter([drop_server_side, drop_client_side, int, drop_server_side, drop_client_side])
        run_all(pooler.new_store(), lambda: next(troubles)())


@pytest.fixture(scope="module")
def own_postgres():
    with Postgres() as server:
        yield server


def test_runs_outlast_a_restart_and_a_crash_of_the_database(own_postgres):
    ways, starts = iter([None, signal.SIGINT, None, signal.SIGQUIT, None]), []

    def restart():
        for start in starts:
            start.result()
        if how := next(ways):
            own_postgres.stop(how)
            # The runs go on to their next commit while the database is down.
            starts.append(pool.submit(own_postgres.start))

    with ThreadPoolExecutor(1) as pool:
        run_all(own_postgres.new_store(), restart)


def test_an_outage_that_lasts_stops_the_run_and_leaves_it_resumable(own_postgres):
    replies = iter([own_postgres.stop, int])
    graph = tool_loop(ScriptedModel(lambda messages: next(replies)() or "Done."))
    with Runtime(graph, own_postgres.new_store(retry_seconds=0.2, lease_seconds=0.5)) as runtime:
        try:
            with pytest.raises(StoreError, match="Connection refused"):
                runtime.run("Hello", thread="t")
        finally:
            own_postgres.start()
        until(lambda: runtime.get("t").status == "stalled")
        assert runtime.resume("t").output == "Done."


def test_real_kills_and_races_repeat_and_lose_nothing(postgres, pytestconfig):
    options = ["--kills", "8", "--races", "8", "--seed", "7", "--store", postgres.new_store(lease_seconds=2)]
    script = pytestconfig.rootpath / "benchmarks" / "crashes.py"
    done = subprocess.run([sys.executable, script, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "0  repeated effects" in done.stdout
