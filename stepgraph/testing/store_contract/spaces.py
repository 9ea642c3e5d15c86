"""What a store must do with values that belong to no thread."""

from concurrent.futures import ThreadPoolExecutor

from stepgraph.stores.base import Store
from stepgraph.testing.store_contract.shortcuts import blobs, until, written


class SpaceTests:
    """Part of `StoreContract`."""

    def test_values_are_kept_replaced_and_removed_by_space_and_key(self, store: Store, other: Store) -> None:
        long_space = "".join(map(chr, range(0x4E00, 0x5E00)))
        store.put("s", "k", b"one")
        store.put(long_space, "k", b"")
        store.put("s", "k", b"two")
        assert (other.get("s", "k"), other.get(long_space, "k"), other.get("s", "K")) == (b"two", b"", None)
        store.put("s", "k", None)
        store.put("s", "never", None)
        assert (other.get("s", "k"), other.get(long_space, "k")) == (None, b"")

    def test_scan_takes_its_prefix_literally_and_sorts_by_code_point(self, store: Store) -> None:
        keys = ["a", "a b", "a%", "aB", "a_", "aa", "aé", "aｚ", "a😀"]
        for key in [*reversed(keys), "A", "b"]:
            store.put("s", key, key.encode())
        assert store.scan("s", "a", None) == [(key, key.encode()) for key in keys]
        assert [key for key, _ in store.scan("s", "", 2)] == ["A", "a"]
        assert (store.scan("s", "a%", None), store.scan("t", "", None)) == ([("a%", b"a%")], [])

    def test_values_expire_and_compacting_keeps_the_rest(self, store: Store) -> None:
        written(store)
        for key, ttl in {"brief": 0.01, "renewed": 0.01, "long": 1e6, "endless": float("inf"), "past": -1}.items():
            store.put("s", key, b"v", ttl)
        store.put("s", "renewed", b"v")
        until(lambda: store.get("s", "brief") is None)
        assert [key for key, _ in store.scan("s", "", None)] == ["endless", "long", "renewed"]
        store.compact()
        assert (len(store.scan("s", "", None)), blobs(store, "t")) == (3, [b"first"])

    def test_a_swap_needs_the_expected_value(self, store: Store, other: Store) -> None:
        assert (store.swap("s", "k", b"a", b"b"), store.swap("s", "k", None, None)) == (False, True)
        assert (store.swap("s", "k", None, b"a"), other.swap("s", "k", None, b"b")) == (True, False)
        assert (other.swap("s", "k", b"a", b"c"), store.swap("s", "k", b"a", b"d")) == (True, False)
        assert (store.swap("s", "k", None, None), store.get("s", "k")) == (False, b"c")
        assert (store.swap("s", "k", b"c", None), other.get("s", "k")) == (True, None)

    def test_a_swap_keeps_the_expiry_and_does_not_see_an_expired_value(self, store: Store) -> None:
        store.put("s", "brief", b"a", 1000)
        store.put("s", "expired", b"a", -1)
        assert store.swap("s", "brief", b"a", b"b")
        assert 0 < (store.time_left("s", "brief") or 0) <= 1000
        assert (store.swap("s", "expired", b"a", b"b"), store.swap("s", "expired", None, b"c")) == (False, True)
        assert (store.time_left("s", "expired"), store.time_left("s", "missing")) == (None, 0)

    def test_racing_swaps_lose_no_update(self, store: Store, other: Store) -> None:
        def add_one(who: Store) -> None:
            while True:
                found = who.get("s", "count")
                if who.swap("s", "count", found, (found or b"") + b"+"):
                    return

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add_one, [store, other] * 10))
        assert store.get("s", "count") == b"+" * 20

    def test_spaces_are_found_by_prefix_and_cleared(self, store: Store, other: Store) -> None:
        long = 'm["' + "长" * 1500
        spaces = ['m["a","b"]', 'm["a"]', 'm["a%"]', 'm["ab"]', f'{long}1"]', f'{long}2"]']
        for space in [*reversed(spaces), 'n["a"]']:
            store.put(space, "one", b"1")
            store.put(space, "two", b"2")
        store.put('m["expired"]', "k", b"v", -1)
        assert other.scan_spaces("m") == spaces
        assert other.scan_spaces('m["a"') == spaces[:2]
        assert (other.scan_spaces('m["a",'), other.scan_spaces(f"{long}2")) == (spaces[:1], spaces[-1:])
        store.clear([*spaces[1:], "absent"])
        store.scrub()
        assert (other.scan_spaces("m"), other.get('m["a"]', "one"), other.get('n["a"]', "one")) == (
            spaces[:1],
            None,
            b"1",
        )
