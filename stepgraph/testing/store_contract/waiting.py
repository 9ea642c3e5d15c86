"""What a store must do for threads that wait: inboxes, due times, queues, and news of changes."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepgraph.errors import UnknownThreadError
from stepgraph.stores.base import Commit, InboxItem, Store
from stepgraph.testing.store_contract.shortcuts import (
    PATIENCE_SECONDS,
    claim,
    head,
    listed,
    started,
    stored_head,
    written,
)


class WaitingTests:
    """Part of `StoreContract`."""

    def test_anybody_posts_each_key_once_and_the_order_is_that_of_arrival(self, store: Store, other: Store) -> None:
        started(store)
        assert [other.post("t", key, key.encode()) for key in ("z", "请求 '1'", "a")] == [True] * 3
        assert store.post("t", "z", b"again", due=1) is False
        assert store.inbox("t") == [("z", b"z"), ("请求 '1'", "请求 '1'".encode()), ("a", b"a")]
        assert store.head("t") == head(status="running", waiting=3)

    def test_a_thread_with_no_head_takes_no_post_and_no_queue(self, store: Store) -> None:
        claim(store, "claimed")
        for thread in ("absent", "claimed"):
            with pytest.raises(UnknownThreadError):
                store.post(thread, "k", b"v")
            with pytest.raises(UnknownThreadError):
                store.assign(thread, "queue", 1)
            assert store.inbox(thread) == []

    def test_each_write_tells_the_writer_of_its_inbox(self, store: Store, other: Store) -> None:
        lease = started(store)
        other.post("t", "a", b"")
        store.append(lease, b"step")
        assert (lease.waiting, lease.posted, lease.length) == (1, 1, 2)
        other.post("t", "b", b"")
        store.commit([Commit(lease, [b"step"], taken=["a", "absent"])])
        assert (lease.waiting, lease.posted) == (1, 2)
        store.append(lease, b"step")
        assert (lease.waiting, lease.posted) == (1, 2)
        assert other.post("t", "a", b"")
        lease = claim(other, steal=True)
        assert (lease.waiting, lease.posted, lease.head) == (2, 3, head(status="stalled", waiting=2))

    def test_a_writer_that_lost_its_thread_takes_nothing(self, store: Store, other: Store) -> None:
        stale = started(store)
        other.post("t", "k", b"v")
        claim(other, steal=True)
        assert store.commit([Commit(stale, taken=["k"])]) != [None]
        assert other.inbox("t") == [("k", b"v")]

    def test_a_commit_adds_items_and_replaces_them_in_their_place(self, store: Store, other: Store) -> None:
        lease = claim(store)
        store.commit([Commit(lease, [b"first"], head(waiting=9), inbox=[InboxItem("z", b"1"), InboxItem("a", b"2")])])
        store.commit([Commit(lease, inbox=[InboxItem("m", b"3"), InboxItem("z", b"4")])])
        assert other.inbox("t") == [("z", b"4"), ("a", b"2"), ("m", b"3")]
        assert (lease.waiting, lease.posted, stored_head(other).waiting) == (3, 3, 3)

    def test_the_inbox_goes_with_its_thread(self, store: Store, other: Store) -> None:
        lease = started(store)
        store.post("t", "k", b"v")
        store.delete([lease])
        namesake = started(other)
        assert (other.inbox("t"), namesake.waiting, namesake.posted) == ([], 0, 0)

    def test_racing_posts_of_one_key_add_one_item(self, store: Store, other: Store) -> None:
        written(store)
        with ThreadPoolExecutor(4) as pool:
            added = list(pool.map(lambda who, n: who.post("t", str(n // 4), b""), [store, other] * 10, range(20)))
        assert (added.count(True), len(store.inbox("t")), claim(store).posted) == (5, 5, 5)

    def test_posts_and_assignments_only_bring_the_due_time_forward(self, store: Store, other: Store) -> None:
        written(store)
        times = []
        for number, due in enumerate([None, 50.5, 60, None, 40]):
            other.post("t", str(number), b"", due)
            times.append(stored_head(store).due)
        for due in (45, None, 0):
            other.assign("t", "queue", due)
            times.append(stored_head(store).due)
        assert times == [None, 50.5, 50.5, 50.5, 40, 40, 40, 0]

    def test_a_head_with_no_queue_keeps_the_stored_one(self, store: Store, other: Store) -> None:
        lease = started(store)
        other.assign("t", "first", None)
        store.commit([Commit(lease, head=head())])
        assert other.head("t") == head(queue="first")
        whole = head(queue="second", due=7.5, pauses=b"p", paused_since=3.5, title=b"\0title")
        store.commit([Commit(lease, head=whole)])
        assert other.head("t") == whole

    @pytest.mark.parametrize(("wanted", "kept"), [(None, 5), (9, 5), (3, 3)])
    def test_a_writer_cannot_put_off_a_post_that_it_has_not_seen(
        self, store: Store, other: Store, wanted: float | None, kept: float
    ) -> None:
        lease = started(store)
        other.post("t", "k", b"v", due=5)
        store.commit([Commit(lease, head=head(due=wanted), seen=lease.posted)])
        assert stored_head(other).due == kept
        store.commit([Commit(lease, head=head(due=wanted), seen=lease.posted)])
        assert stored_head(other).due == wanted

    def test_due_threads_without_a_writer_are_listed_earliest_first(self, store: Store, other: Store) -> None:
        for thread, queue, due in [("late", "a", 30), ("early", "a", 10), ("apart", "b", 20), ("never", "a", None)]:
            written(store, thread, queue=queue, due=due)
        assert listed(other, due_before=math.inf) == ["early", "apart", "late"]
        assert (listed(other, due_before=20), listed(other, due_before=9)) == (["early", "apart"], [])
        assert (listed(other, due_before=30, queue="a"), listed(other, queue="b")) == (["early", "late"], ["apart"])
        lease = claim(store, "early")
        assert listed(other, due_before=30, limit=1) == listed(store, due_before=30, limit=1) == ["apart"]
        store.commit([Commit(lease, release=True)])
        assert listed(other, due_before=30, limit=1) == ["early"]

    def test_paused_threads_are_paged_oldest_pause_first(self, store: Store) -> None:
        for thread, since, updated in [("b", 2, 9), ("c", 3, 7), ("a", 1, 8)]:
            written(store, thread, status="paused", pauses=b"p", paused_since=since, updated=updated)
        written(store, "finished")
        assert listed(store, with_pauses=True, oldest_pause_first=True) == ["a", "b", "c"]
        assert listed(store, with_pauses=True, oldest_pause_first=True, offset=1, limit=1) == ["b"]

    def test_each_write_changes_the_version_and_ends_a_wait(self, store: Store, other: Store) -> None:
        lease = started(store)
        writes: list[Callable[[], object]] = [
            lambda: store.append(lease, b"step"),
            lambda: store.commit([Commit(lease, head=head())]),
            lambda: store.post("t", "k", b"v"),
            lambda: store.assign("t", "queue", 1),
            lambda: store.put("s", "k", b"v"),
            lambda: store.delete([lease]),
        ]
        with ThreadPoolExecutor(2) as pool:
            for write in writes:
                tokens = [store.version(), other.version()]
                waits = [
                    pool.submit(who.wait_for_change, token, PATIENCE_SECONDS)
                    for who, token in zip([store, other], tokens, strict=True)
                ]
                write()
                assert all(wait.result() != token for wait, token in zip(waits, tokens, strict=True))
