"""One OS thread for each store notices when it changes, and tells all the workers and followers of this process.

While nothing happens, they therefore read nothing. The thread runs only as long as somebody is subscribed.
"""

import asyncio
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from stepgraph.background import in_background, wake
from stepgraph.locks import Lock
from stepgraph.stores.base import Query, Store

LIVENESS_SECONDS = 1.0
"""How often it looks whether a writer has died, which is no change that a store can announce."""
LONGEST_REST = 0.02
"""In a store that changes all the time, it rests for up to this long between two announcements. A worker then starts
its threads in groups, which share their commits."""
FOLLOWER_SECONDS, LONGEST_GAP = 0.002, 0.5
"""Each follower adds this much to the gap between any one's reads, so that many of them cannot swamp a busy store."""

Listener = Callable[[], object]


class _Watcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.listeners: set[Listener] = set()
        self._token = object()
        """It starts as no version of the store, so nothing is missed between a subscription and the first look."""
        self._census: tuple[object, int] | None = None
        """A version of the store, and how many threads were running then. The count alone would not show a writer
        that both started and died between two counts."""
        self._census_at = -math.inf

    def run(self) -> None:
        busy_since = time.monotonic()
        while self._is_wanted():
            began = time.monotonic()
            if self._wait_for_change():
                self._announce()
            now = time.monotonic()
            if now - began > 2 * LONGEST_REST:
                busy_since = now
            time.sleep(min(LONGEST_REST, (now - busy_since) / 20))

    def _wait_for_change(self) -> bool:
        """Wait for up to a second, and tell whether the store may have changed."""
        before = self._token, self._census
        try:
            self._token = self._store.wait_for_change(self._token, LIVENESS_SECONDS)
            if time.monotonic() - self._census_at >= LIVENESS_SECONDS and self.listeners:
                self._census = self._token, self._store.count(Query(["running"]))
                self._census_at = time.monotonic()
        except Exception:
            # The listeners meet the error in their own reads. If this thread ended, they would wait for ever.
            self._token = object()
            time.sleep(LIVENESS_SECONDS)
        return (self._token, self._census) != before

    def _announce(self) -> None:
        for listener in self.listeners.copy():
            listener()

    def _is_wanted(self) -> bool:
        with _registry.lock:
            if not self.listeners:
                del _registry.watchers[self._store]
            return bool(self.listeners)


class _Registry:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = Lock()
        self.watchers: dict[Store, _Watcher] = {}


_registry = _Registry()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_registry.reset)


@contextmanager
def watching(store: Store, listener: Listener) -> Iterator[set[Listener]]:
    """Have `listener` called, on another OS thread, whenever the store may have changed. Yields all the listeners."""
    with _registry.lock:
        is_first = store not in _registry.watchers
        watcher = _registry.watchers.setdefault(store, _Watcher(store))
        watcher.listeners.add(listener)
    try:
        if is_first:
            in_background(watcher.run)
        yield watcher.listeners
    finally:
        watcher.listeners.discard(listener)


def gap_between_reads(listeners: set[Listener]) -> float:
    """For how long a follower lets changes gather."""
    return min(LONGEST_GAP, FOLLOWER_SECONDS * (len(listeners) - 1))


class Changes:
    """A subscription for async code. Take it before the first read of what you then wait on."""

    def __init__(self, listeners: set[Listener], changed: asyncio.Event) -> None:
        self._listeners, self._changed = listeners, changed
        self._not_before = 0.0
        self._hurried = asyncio.Event()

    def hurry(self) -> None:
        """End the wait at once, for something that has happened in this process."""
        self._changed.set()
        self._hurried.set()

    async def wait(self, seconds: float | None = None) -> bool:
        """Wait until the store has changed since the last wait. Returns False if `seconds` passed first."""
        if not await is_set_within(self._changed, seconds):
            return False
        if self._not_before > time.monotonic():
            await is_set_within(self._hurried, self._not_before - time.monotonic())
        self._not_before = time.monotonic() + gap_between_reads(self._listeners)
        self._changed.clear()
        self._hurried.clear()
        return True


async def is_set_within(event: asyncio.Event, seconds: float | None) -> bool:
    """Wait for an event, and tell whether it came in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def setting(event: asyncio.Event) -> Listener:
    """A listener that sets an event of the running loop."""
    return partial(wake, asyncio.get_running_loop(), event.set)


@contextmanager
def changes_of(store: Store) -> Iterator[Changes]:
    """Subscribe to a store from async code."""
    changed = asyncio.Event()
    with watching(store, setting(changed)) as listeners:
        yield Changes(listeners, changed)
