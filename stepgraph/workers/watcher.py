"""One OS thread for each store notices when it changes, and tells all the workers and followers of this process.

While nothing happens, they therefore read nothing. The thread runs only as long as somebody is subscribed.
"""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from stepgraph.background import in_background, wake
from stepgraph.errors import StoreError
from stepgraph.stores.base import Query, Store

LIVENESS_SECONDS = 1.0
"""How often it looks whether a writer has died, which is no change that a store can announce."""
LONGEST_REST = 0.005
"""In a store that changes all the time, it rests for up to this long between two announcements."""
FOLLOWER_SECONDS, LONGEST_GAP = 0.002, 0.5
"""Each follower adds this much to the gap between any one's reads, so that many of them cannot swamp a busy store."""

Listener = Callable[[], object]


class _Watcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.listeners: set[Listener] = set()

    def run(self) -> None:
        """The first look counts as a change, so nothing is missed between a subscription and that look."""
        token: object = object()
        running, counted_at = -1, 0.0
        busy_since = time.monotonic()
        while self._is_wanted():
            began, before = time.monotonic(), (token, running)
            try:
                token = self._store.wait_for_change(token, LIVENESS_SECONDS)
                if time.monotonic() - counted_at >= LIVENESS_SECONDS and self.listeners:
                    running, counted_at = self._store.count(Query(["running"])), time.monotonic()
            except StoreError:
                # The listeners meet the error in their own reads.
                token = object()
                time.sleep(LIVENESS_SECONDS)
            if (token, running) != before:
                self._announce()
            now = time.monotonic()
            if now - began > 2 * LONGEST_REST:
                busy_since = now
            time.sleep(min(LONGEST_REST, (now - busy_since) / 20))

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
        self.lock = threading.Lock()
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
