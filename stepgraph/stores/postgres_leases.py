"""Keeping this process's leases alive, and hearing when one has been taken.

A lease ends by the database's clock unless it is renewed, so whatever a process forgets, by dying or by failing to
release, comes free by itself. Safety does not rest on that clock: each commit checks its fence.
"""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from stepgraph.background import in_background
from stepgraph.errors import StoreError
from stepgraph.stores.base import Lease

LOOK_SECONDS = 0.25
"""How soon a run hears that another process has cancelled it."""


class Keeper:
    """`renew(keys, fences)` extends those leases, and gives the fences that are no longer good."""

    def __init__(self, renew: Callable[[list[int], list[int]], Iterable[int]], lease_seconds: float) -> None:
        self._renew = renew
        self._pause = min(LOOK_SECONDS, lease_seconds / 5)
        self.reset()

    def reset(self) -> None:
        self._keys: dict[int, int] = {}
        self._lock = threading.RLock()
        self._watching = False

    def keep(self, lease: Lease) -> None:
        with self._lock:
            self._keys[lease.fence] = lease.key
            if not self._watching:
                self._watching = True
                in_background(self._watch)

    def holds(self, lease: Lease) -> bool:
        return lease.fence in self._keys

    def forget(self, fences: Iterable[int]) -> None:
        for fence in fences:
            self._keys.pop(fence, None)

    def renew(self) -> None:
        if keys := self._keys.copy():
            self.forget(self._renew(list(keys.values()), list(keys)))

    def _watch(self) -> None:
        while self._is_needed():
            time.sleep(self._pause)
            # The runs hear of an outage from their own commits.
            with suppress(StoreError):
                self.renew()

    def _is_needed(self) -> bool:
        with self._lock:
            self._watching = bool(self._keys)
            return self._watching
