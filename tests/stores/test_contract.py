"""What every store must do, method by method."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepgraph import ThreadBusyError, ThreadLostError, UnknownThreadError
from stepgraph.stores.base import Claim, Commit, Lease, Query
from tests.support.servers import until
from tests.support.stored import claim, head, loaded, started, written


def kinds(outcomes):
    return [type(outcome) for outcome in outcomes]


def listed(store, **query):
    return [each.thread for each in store.heads(Query(**query))]


def test_an_unknown_thread_has_nothing_and_is_not_made_by_asking(store):
    assert kinds(store.claim([Claim("t"), Claim("t", steal=True)])) == [UnknownThreadError] * 2
    assert (store.head("t"), loaded(store, "t"), store.read("t", 0, 9), listed(store)) == (None, None, [], [])


def test_a_thread_shows_from_its_first_commit_and_is_busy_before(store, other):
    lease = claim(store)
    assert (lease.length, lease.head) == (0, None)
    assert (other.head("t"), loaded(other, "t"), listed(other)) == (None, None, [])
    assert kinds(other.claim([Claim("t"), Claim("t", create=True)])) == [ThreadBusyError] * 2
    assert kinds(other.claim([Claim("t", steal=True)])) == [UnknownThreadError]


def test_releasing_a_thread_with_no_entries_removes_it(store, other):
    assert store.commit([Commit(claim(store), release=True)]) == [None]
    assert kinds(other.claim([Claim("t")])) == [UnknownThreadError]
    assert claim(other).length == 0


def test_entries_and_heads_come_back_exactly(store, other):
    name = "订单 '%s' \\ \"😀" + "长" * 240
    entries = [b"", b"\0\xff'", bytes(range(256)) * 4096]
    metadata = {"user": "a\0b", "n": 2**60, "deep": {"x": [1.5, None]}}
    fields = {"status": "failed", "updated": 1798914000.1234567, "metadata": metadata, "error": "bad\0 字"}
    written(store, name, entries, pauses=b"\0", **fields)
    assert loaded(other, name) == (head(name, pauses=b"\0", **fields), entries)
    lease = claim(other, name, create=False)
    assert (lease.length, lease.head) == (3, other.head(name))


def test_entries_are_appended_in_order_and_read_by_the_page(store, other):
    lease = started(store)
    for number in range(5):
        store.append(lease, b"%d" % number)
    assert store.commit([Commit(lease, [b"5", b"6"]), Commit(claim(store, "u"), [b"u"], head("u"))]) == [None, None]
    assert lease.length == 8
    assert other.read("t", 0, 2) == [b"first", b"0"]
    assert other.read("t", 6, 99) == [b"5", b"6"]
    assert other.read("t", 8, 99) == []


def test_a_later_head_replaces_every_part_of_the_earlier(store):
    written(store, status="failed", error="no", pauses=b"p", metadata={"a": 1})
    written(store, entries=[], updated=3)
    assert loaded(store, "t") == (head(updated=3), [b"first"])


def test_a_snapshot_stands_for_the_entries_before_it(store, other):
    lease = started(store)
    store.commit([Commit(lease, [b"a"], snapshot=b"one")])
    store.append(lease, b"b")
    assert loaded(other, "t")[1] == [b"one", b"b"]
    store.commit([Commit(lease, [b"c"], snapshot=b"two")])
    assert loaded(other, "t")[1] == [b"two"]
    assert other.read("t", 0, 9) == [b"first", b"a", b"b", b"c"]


def test_a_thread_has_one_writer_until_it_is_released(store, other):
    lease = started(store)
    assert kinds(store.claim([Claim("t")]) + other.claim([Claim("t", create=True)])) == [ThreadBusyError] * 2
    assert store.holds(lease)
    store.commit([Commit(lease, release=True)])
    assert not store.holds(lease)
    assert kinds(store.commit([Commit(lease, [b"late"]), Commit(lease, release=True)])) == [ThreadLostError] * 2
    assert claim(other).length == 1


def test_a_running_thread_without_a_writer_is_stalled(store, other):
    lease = started(store)
    assert (other.head("t").status, listed(other, statuses=["running"]), listed(other, statuses=["stalled"])) == (
        "running",
        ["t"],
        [],
    )
    store.commit([Commit(lease, release=True)])
    assert (other.head("t").status, loaded(other, "t")[0].status) == ("stalled", "stalled")
    assert (listed(other, statuses=["running"]), listed(other, statuses=["stalled"])) == ([], ["t"])
    assert claim(other).head.status == "stalled"


@pytest.mark.parametrize(
    "parts", [{}, {"entries": [b"x"]}, {"head": head()}, {"snapshot": b"x"}, {"release": True}], ids=str
)
def test_a_writer_that_lost_its_thread_changes_nothing(store, other, parts):
    stale = started(store)
    fresh = claim(other, steal=True)
    assert kinds(store.commit([Commit(stale, **parts)])) == [ThreadLostError]
    with pytest.raises(ThreadLostError):
        store.append(stale, b"x")
    store.delete([stale])
    assert (stale.length, store.holds(stale), other.holds(fresh)) == (1, False, True)
    assert loaded(other, "t") == (head(status="running"), [b"first"])
    other.append(fresh, b"second")


def test_a_writer_hears_of_its_loss_without_writing(store, other):
    far, near = started(store, "far"), started(store, "near")
    claim(store, "near", steal=True)
    assert not store.holds(near)
    claim(other, "far", steal=True)
    until(lambda: not store.holds(far))


def test_each_of_a_batch_has_its_own_outcome_in_the_order_given(store, other):
    started(other, "m")
    claims = [Claim("z", True), Claim("m", True), Claim("b"), Claim("z", True), Claim("a", True)]
    z, *refused, a = store.claim(claims)
    assert kinds(refused) == [ThreadBusyError, UnknownThreadError, ThreadBusyError]
    assert [each.thread for each in (z, *refused, a)] == ["z", "m", "b", "z", "a"]
    stale = started(store, "n")
    claim(other, "n", steal=True)
    commits = [Commit(z, [b"z1", b"z2"], head("z", pauses=b"p")), Commit(stale, [b"n"]), Commit(a, [b"a"], head("a"))]
    assert kinds(store.commit(commits)) == [type(None), ThreadLostError, type(None)]
    assert [loaded(other, name) for name in "za"] == [(head("z", pauses=b"p"), [b"z1", b"z2"]), (head("a"), [b"a"])]


def test_empty_batches_do_nothing(store):
    assert (store.claim([]), store.commit([]), store.delete([])) == ([], [], None)


def test_racing_batches_grant_each_thread_once(store, other):
    names, barrier = [f"t{number}" for number in range(40)], threading.Barrier(4)

    def race(who, order):
        barrier.wait()
        return who.claim([Claim(name, create=True) for name in order])

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(race, [store, store, other, other], [names, names[::-1]] * 2))
    assert sorted(each.thread for batch in outcomes for each in batch if isinstance(each, Lease)) == sorted(names)


def test_a_deleted_thread_is_gone_and_its_lease_cannot_touch_a_namesake(store, other):
    lease = started(store)
    store.commit([Commit(lease, [b"a"], snapshot=b"old")])
    store.delete([lease])
    assert (loaded(other, "t"), other.read("t", 0, 9), store.holds(lease)) == (None, [], False)
    started(other)
    assert kinds(store.commit([Commit(lease, [b"late"])])) == [ThreadLostError]
    assert loaded(other, "t")[1] == [b"first"]


def test_threads_are_listed_newest_first_and_filtered(store):
    written(store, "a", updated=1, metadata={"user": "ann", "n": 1})
    written(store, "c", updated=3, status="paused", pauses=b"p", metadata={"user": "ann", "n": 10})
    written(store, "b", updated=2, status="failed", metadata={"inner": {"user": "ann"}, "n": True, "%_": "%"})
    assert listed(store) == ["c", "b", "a"]
    assert (listed(store, limit=1, offset=1), listed(store, offset=2), listed(store, limit=0)) == (["b"], ["a"], [])
    assert listed(store, statuses=["failed", "completed"]) == ["b", "a"]
    assert (listed(store, before=2), listed(store, after=2)) == (["a"], ["c"])
    assert listed(store, with_pauses=True) == ["c"]
    assert listed(store, metadata={"user": "ann"}) == ["c", "a"]
    assert listed(store, metadata={"n": 1}) == ["a"]
    assert listed(store, metadata={"%_": "%"}) == ["b"]
    assert listed(store, metadata={"user": "ann", "n": 10}, statuses=["paused"], after=0) == ["c"]


def test_values_are_kept_replaced_and_removed_by_space_and_key(store, other):
    long_space = "".join(map(chr, range(0x4E00, 0x5E00)))
    store.put("s", "k", b"one")
    store.put(long_space, "k", b"")
    store.put("s", "k", b"two")
    assert (other.get("s", "k"), other.get(long_space, "k"), other.get("s", "K")) == (b"two", b"", None)
    store.put("s", "k", None)
    store.put("s", "never", None)
    assert (other.get("s", "k"), other.get(long_space, "k")) == (None, b"")


def test_scan_takes_its_prefix_literally_and_sorts_by_code_point(store):
    keys = ["a", "a b", "a%", "aB", "a_", "aa", "aé", "aｚ", "a😀"]
    for key in [*reversed(keys), "A", "b"]:
        store.put("s", key, key.encode())
    assert store.scan("s", "a", None) == [(key, key.encode()) for key in keys]
    assert [key for key, _ in store.scan("s", "", 2)] == ["A", "a"]
    assert (store.scan("s", "a%", None), store.scan("t", "", None)) == ([("a%", b"a%")], [])


def test_values_expire_and_compacting_keeps_the_rest(store):
    written(store)
    for key, ttl in {"brief": 0.01, "renewed": 0.01, "long": 1e6, "endless": float("inf"), "past": -1}.items():
        store.put("s", key, b"v", ttl)
    store.put("s", "renewed", b"v")
    until(lambda: store.get("s", "brief") is None)
    assert [key for key, _ in store.scan("s", "", None)] == ["endless", "long", "renewed"]
    store.compact()
    assert (len(store.scan("s", "", None)), loaded(store, "t")[1]) == (3, [b"first"])


def test_a_closed_store_can_be_used_again_and_keeps_its_leases(store, other):
    lease = started(store)
    store.close()
    assert kinds(other.claim([Claim("t")])) == [ThreadBusyError]
    store.append(lease, b"second")
    assert store.read("t", 0, 9) == [b"first", b"second"]
