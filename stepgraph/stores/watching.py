"""Waiting for a store to change. A write of this process wakes the waiters at once, and other writes are polled for."""

import math
import queue
import time
from collections.abc import Callable
from contextlib import suppress

SHORTEST_PAUSE = 0.001
DISMISSAL_SECONDS = 1.0
"""How long a store that closes waits for the polls that are under way."""
POLL_SECONDS = 0.03
"""How often a quiet database is polled. Each poll wakes the process, which is most of what an idle worker costs."""


class Watchers:
    """The OS threads that wait for one store. The pause between polls grows to `longest_pause` as nothing happens."""

    def __init__(self, longest_pause: float = math.inf) -> None:
        self._longest_pause = longest_pause
        self.count = 0
        """How often they have been woken."""
        self._quiet: tuple[object, float] = (object(), SHORTEST_PAUSE)
        """The token with which a wait last ran out, and its pause. The next wait for that token goes on from there."""
        # These queues are written in C, so Ctrl-C or a fork cannot leave one locked, as it can a Condition.
        self._waiting: list[queue.SimpleQueue[bool]] = []
        """A queue for each waiter. It is sent True to look again, and False to stop."""

    def wake(self) -> None:
        """Tell the waiters that this process has written."""
        self.count += 1
        if self._waiting:
            for waiter in self._waiting.copy():
                waiter.put(True)

    def dismiss(self) -> None:
        """End the waits that are under way, before the store closes. Their next poll would open it again."""
        waiters, deadline = self._waiting.copy(), time.monotonic() + DISMISSAL_SECONDS
        for waiter in waiters:
            waiter.put(False)
        while any(waiter in self._waiting for waiter in waiters) and time.monotonic() < deadline:
            time.sleep(SHORTEST_PAUSE)

    def wait(self, version: Callable[[], object], token: object, seconds: float) -> object:
        """Do what `Store.wait_for_change` says."""
        deadline = time.monotonic() + seconds
        quiet_token, pause = self._quiet
        if token != quiet_token:
            pause = SHORTEST_PAUSE
        waiter: queue.SimpleQueue[bool] = queue.SimpleQueue()
        try:
            self._waiting.append(waiter)
            while True:
                current = version()
                time_left = deadline - time.monotonic()
                if current != token:
                    return current
                if time_left <= 0:
                    self._quiet = token, pause
                    return current
                with suppress(queue.Empty):
                    if not waiter.get(timeout=min(pause, time_left)):
                        return token
                pause = min(pause * 1.2, self._longest_pause, 60)
        finally:
            self._waiting.remove(waiter)
