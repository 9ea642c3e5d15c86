"""What a store must do with leases, entries and heads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepgraph.errors import ThreadBusyError, ThreadError, ThreadLostError, UnknownThreadError
from stepgraph.stores.base import Blob, Claim, Commit, InboxItem, Lease, Position, Store
from stepgraph.testing.store_contract.shortcuts import (
    blobs,
    claim,
    head,
    kinds,
    listed,
    loaded,
    started,
    stored_head,
    until,
    written,
)


class ThreadTests:
    """Part of `StoreContract`."""

    def test_an_unknown_thread_has_nothing_and_is_not_made_by_asking(self, store: Store) -> None:
        assert kinds(store.claim([Claim("t"), Claim("t", steal=True)])) == [UnknownThreadError] * 2
        assert (store.head("t"), store.load("t"), store.read("t", 0, 9), listed(store)) == (None, None, [], [])

    def test_a_thread_shows_from_its_first_commit_and_is_busy_before(self, store: Store, other: Store) -> None:
        lease = claim(store)
        assert (lease.length, lease.head) == (0, None)
        assert (other.head("t"), other.load("t"), listed(other)) == (None, None, [])
        assert kinds(other.claim([Claim("t"), Claim("t", create=True)])) == [ThreadBusyError] * 2
        assert kinds(other.claim([Claim("t", steal=True)])) == [UnknownThreadError]

    def test_releasing_a_thread_with_no_entries_removes_it(self, store: Store, other: Store) -> None:
        assert store.commit([Commit(claim(store), release=True)]) == [None]
        assert kinds(other.claim([Claim("t")])) == [UnknownThreadError]
        assert claim(other).length == 0

    def test_a_claim_that_may_be_deferred_makes_a_thread_and_never_replaces_one(
        self, store: Store, other: Store
    ) -> None:
        def make(thread: str) -> Lease | None:
            (lease,) = store.claim([Claim(thread, create=True, may_defer=True)])
            if not isinstance(lease, Lease) or lease.head:
                return None
            (refusal,) = store.commit([Commit(lease, [b"ours"], head(thread), release=True)])
            return None if refusal else lease

        written(other, "stored")
        claimed = claim(other, "claimed")
        assert (make("stored"), make("claimed")) == (None, None)
        assert other.commit([Commit(claimed, [b"first"], head("claimed"))]) == [None]
        assert blobs(other, "stored") == blobs(other, "claimed") == [b"first"]
        made, found = make("t"), other.load("t")
        assert made and found
        assert (found.head, found.entries, found.position) == (head(), [b"ours"], made.position)
        assert claim(other).length == 1

    def test_entries_and_heads_come_back_exactly(self, store: Store, other: Store) -> None:
        name = "订单 '%s' \\ \"😀" + "长" * 240
        entries = [b"", b"\0\xff'", bytes(range(256)) * 4096]
        metadata = {"user": "a\0b", "n": 2**60, "deep": {"x": [1.5, None]}}
        fields: dict[str, Blob] = {
            "status": "failed",
            "updated": 1798914000.1234567,
            "metadata": metadata,
            "error": "bad\0 字",
        }
        written(store, name, entries, pauses=b"\0", **fields)
        assert loaded(other, name) == (head(name, pauses=b"\0", **fields), entries)
        lease = claim(other, name, create=False)
        assert (lease.length, lease.head) == (3, other.head(name))

    def test_entries_are_appended_in_order_and_read_by_the_page(self, store: Store, other: Store) -> None:
        lease = started(store)
        for number in range(5):
            store.append(lease, b"%d" % number)
        assert store.commit([Commit(lease, [b"5", b"6"]), Commit(claim(store, "u"), [b"u"], head("u"))]) == [None, None]
        assert lease.length == 8
        assert other.read("t", 0, 2) == [b"first", b"0"]
        assert other.read("t", 6, 99) == [b"5", b"6"]
        assert other.read("t", 8, 99) == []

    def test_a_later_head_replaces_every_part_of_the_earlier(self, store: Store) -> None:
        written(store, status="failed", error="no", pauses=b"p", metadata={"a": 1})
        written(store, entries=[], updated=3)
        assert loaded(store, "t") == (head(updated=3), [b"first"])

    def test_a_snapshot_stands_for_the_entries_before_it(self, store: Store, other: Store) -> None:
        lease = started(store)
        store.commit([Commit(lease, [b"a"], snapshot=b"one")])
        store.append(lease, b"b")
        assert blobs(other, "t") == [b"one", b"b"]
        store.commit([Commit(lease, [b"c"], snapshot=b"two")])
        assert blobs(other, "t") == [b"two"]
        assert other.read("t", 0, 9) == [b"first", b"a", b"b", b"c"]

    def test_a_thread_has_one_writer_until_it_is_released(self, store: Store, other: Store) -> None:
        lease = started(store)
        assert kinds(store.claim([Claim("t")]) + other.claim([Claim("t", create=True)])) == [ThreadBusyError] * 2
        assert store.holds(lease)
        store.commit([Commit(lease, release=True)])
        assert not store.holds(lease)
        assert kinds(store.commit([Commit(lease, [b"late"]), Commit(lease, release=True)])) == [ThreadLostError] * 2
        assert claim(other).length == 1

    def test_a_running_thread_without_a_writer_is_stalled(self, store: Store, other: Store) -> None:
        lease = started(store)
        assert (
            stored_head(other).status,
            listed(other, statuses=["running"]),
            listed(other, statuses=["stalled"]),
        ) == (
            "running",
            ["t"],
            [],
        )
        store.commit([Commit(lease, release=True)])
        assert (stored_head(other).status, loaded(other, "t")[0].status) == ("stalled", "stalled")
        assert (listed(other, statuses=["running"]), listed(other, statuses=["stalled"])) == ([], ["t"])
        assert claim(other).head == head(status="stalled")

    @pytest.mark.parametrize(
        "parts",
        [
            {},
            {"entries": [b"x"]},
            {"head": head()},
            {"snapshot": b"x"},
            {"release": True},
            {"inbox": [InboxItem("k", b"x")]},
        ],
        ids=lambda parts: "".join(parts),
    )
    def test_a_writer_that_lost_its_thread_changes_nothing(
        self, store: Store, other: Store, parts: dict[str, Blob]
    ) -> None:
        stale = started(store)
        fresh = claim(other, steal=True)
        assert kinds(store.commit([Commit(stale, **parts)])) == [ThreadLostError]
        with pytest.raises(ThreadLostError):
            store.append(stale, b"x")
        store.delete([stale])
        assert (stale.length, store.holds(stale), other.holds(fresh)) == (1, False, True)
        assert loaded(other, "t") == (head(status="running"), [b"first"])
        assert other.inbox("t") == []
        other.append(fresh, b"second")

    def test_a_writer_hears_of_its_loss_without_writing(self, store: Store, other: Store) -> None:
        far, near = started(store, "far"), started(store, "near")
        claim(store, "near", steal=True)
        assert not store.holds(near)
        claim(other, "far", steal=True)
        until(lambda: not store.holds(far))

    def test_each_of_a_batch_has_its_own_outcome_in_the_order_given(self, store: Store, other: Store) -> None:
        started(other, "m")
        claims = [Claim("z", True), Claim("m", True), Claim("b"), Claim("z", True), Claim("a", True)]
        z, *refused, a = store.claim(claims)
        assert kinds(refused) == [ThreadBusyError, UnknownThreadError, ThreadBusyError]
        assert [each.thread for each in (z, *refused, a)] == ["z", "m", "b", "z", "a"]
        assert isinstance(z, Lease) and isinstance(a, Lease)
        stale = started(store, "n")
        claim(other, "n", steal=True)
        commits = [
            Commit(z, [b"z1", b"z2"], head("z", pauses=b"p")),
            Commit(stale, [b"n"]),
            Commit(a, [b"a"], head("a")),
        ]
        assert kinds(store.commit(commits)) == [type(None), ThreadLostError, type(None)]
        assert [loaded(other, name) for name in "za"] == [(head("z", pauses=b"p"), [b"z1", b"z2"]), (head("a"), [b"a"])]

    @pytest.mark.parametrize("meanwhile", ["nothing", "posted", "taken"])
    def test_a_batch_of_single_entries(self, store: Store, other: Store, meanwhile: str) -> None:
        entries = {"c": b"\0\xff", "a": "é".encode() * 5000, "b": b"b"}
        leases = [started(store, thread) for thread in entries]
        if meanwhile == "posted":
            other.post("a", "key", b"value")
        elif meanwhile == "taken":
            claim(other, "a", steal=True)
        refusals = store.commit([Commit(lease, [entries[lease.thread]]) for lease in leases])
        assert kinds(refusals) == [type(None), ThreadLostError if meanwhile == "taken" else type(None), type(None)]
        for lease, refusal in zip(leases, refusals, strict=True):
            added = [] if refusal else [entries[lease.thread]]
            assert (other.read(lease.thread, 1, 9), lease.length) == (added, 1 + len(added))
        assert [lease.waiting for lease in leases] == [0, meanwhile == "posted", 0]

    def test_empty_batches_do_nothing(self, store: Store) -> None:
        store.delete([])
        assert (store.claim([]), store.commit([])) == ([], [])

    def test_racing_batches_grant_each_thread_once(self, store: Store, other: Store) -> None:
        names, barrier = [f"t{number}" for number in range(40)], threading.Barrier(4)

        def race(who: Store, order: list[str]) -> list[Lease | ThreadError]:
            barrier.wait()
            return who.claim([Claim(name, create=True) for name in order])

        with ThreadPoolExecutor(4) as pool:
            outcomes = list(pool.map(race, [store, store, other, other], [names, names[::-1]] * 2))
        assert sorted(each.thread for batch in outcomes for each in batch if isinstance(each, Lease)) == sorted(names)

    def test_a_deleted_thread_is_gone_and_its_lease_cannot_touch_a_namesake(self, store: Store, other: Store) -> None:
        lease = started(store)
        store.commit([Commit(lease, [b"a"], snapshot=b"old")])
        store.delete([lease])
        assert (other.load("t"), other.read("t", 0, 9), store.holds(lease)) == (None, [], False)
        started(other)
        assert kinds(store.commit([Commit(lease, [b"late"])])) == [ThreadLostError]
        assert blobs(other, "t") == [b"first"]

    def test_threads_are_listed_newest_first_and_filtered(self, store: Store) -> None:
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

    def test_a_closed_store_can_be_used_again_and_keeps_its_leases(self, store: Store, other: Store) -> None:
        lease = started(store)
        store.close()
        assert kinds(other.claim([Claim("t")])) == [ThreadBusyError]
        store.append(lease, b"second")
        assert store.read("t", 0, 9) == [b"first", b"second"]

    def test_a_claim_is_released_without_its_lease(self, store: Store, other: Store) -> None:
        written(store)
        old, new = Claim("t"), Claim("new", create=True)
        assert kinds(store.claim([old, new])) == [Lease, Lease]
        store.release(old)
        store.release(new)
        assert kinds(other.claim([Claim("t"), Claim("new")])) == [Lease, UnknownThreadError]

    def test_releasing_a_claim_never_touches_the_lease_of_another(self, store: Store, other: Store) -> None:
        ousted, refused = Claim("t", create=True), Claim("t", create=True)
        store.claim([ousted])
        lease = claim(other, steal=True)
        assert kinds(store.claim([refused])) == [ThreadBusyError]
        for each in (ousted, refused, ousted, Claim("absent")):
            store.release(each)
        assert other.commit([Commit(lease, [b"first"], head())]) == [None]

    def test_a_claim_that_was_released_before_it_arrived_is_refused(self, store: Store, other: Store) -> None:
        written(store)
        late = Claim("t")
        store.release(late)
        assert kinds(store.claim([late]) + other.claim([Claim("t")])) == [ThreadBusyError, Lease]

    def test_a_load_after_a_position_gives_only_what_is_new(self, store: Store, other: Store) -> None:
        lease = started(store)
        early = lease.position
        store.commit([Commit(lease, [b"a"], snapshot=b"snapshot")])
        store.append(lease, b"b")
        running = head(status="running")
        assert other.load("t") == (running, b"snapshot", [b"b"], lease.position, False)
        assert other.load("t", early) == (running, None, [b"a", b"b"], lease.position, True)
        assert other.load("t", lease.position) == (running, None, [], lease.position, True)
        assert other.load("t", Position(early.identity, 4)) == other.load("t")
        assert claim(other, steal=True).position == lease.position == Position(early.identity, 3)

    def test_a_position_does_not_outlast_its_thread(self, store: Store, other: Store) -> None:
        old = started(store)
        store.delete([old])
        new = started(other)
        assert new.position != old.position
        assert store.load("t", old.position) == (head(status="running"), None, [b"first"], new.position, False)

    def test_entries_are_rewritten_in_place_and_the_snapshot_goes(self, store: Store, other: Store) -> None:
        lease = started(store)
        store.commit([Commit(lease, [b"a", b"b"], snapshot=b"snapshot")])
        assert store.commit([Commit(lease, rewritten=[(0, b"FIRST"), (2, b"B")])]) == [None]
        assert (lease.length, blobs(other, "t")) == (3, [b"FIRST", b"a", b"B"])
