"""`Limiter`: one limit on requests, shared by every run and thread that uses a model.

It holds nothing back until the provider throttles. Then it lets requests start in the order of their arrival, at a
rate that it halves when throttles go on and raises with each success. A minute without a throttle lifts the limit.
It only says how long to wait, so it serves blocking and async callers alike.
"""

import math
import os
import time
from collections import deque
from collections.abc import Iterator

from stepgraph.locks import Lock

SLOWEST_RATE = 1.0
GAIN_PER_SUCCESS = 0.2
BURST = 4
SECONDS_TO_LIFT = 60.0
LONGEST_SLEEP = 0.5

_lock: Lock


def _new_lock() -> None:
    global _lock
    _lock = Lock()


_new_lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


class Limiter:
    """Paces the requests of one model.

    Args:
        ceiling: The most requests to start in a second, whatever the provider allows.

    Attributes:
        last_success: When a request last succeeded, by the monotonic clock.
    """

    def __init__(self, ceiling: float = math.inf) -> None:
        self.last_success = -math.inf
        self._ceiling = ceiling
        self._rate = ceiling
        self._burst = BURST if ceiling == math.inf else 1
        self._starts: deque[float] = deque(maxlen=2000)
        self._last_cut = self._last_throttle = self._closed_until = -math.inf
        # Each request takes the next ticket, and may start when `_admitted`, which grows at the rate, has reached it.
        self._tickets = 0
        self._admitted = float(self._burst)
        self._counted_at = time.monotonic()

    def waits(self, *, is_retry: bool) -> Iterator[float]:
        """Give the seconds to sleep, again and again, until it is this request's turn."""
        if not is_retry and (closed_for := self._closed_until - time.monotonic()) > 0:
            yield closed_for  # A retry has already waited for as long as the provider asked.
        if self._rate < math.inf:
            with _lock:
                self._advance()
                self._tickets += 1
                ticket = self._tickets
            while (wait := self._wait_for(ticket)) > 0:
                yield min(wait, LONGEST_SLEEP)  # The rate may change meanwhile.
        self._starts.append(time.monotonic())

    def succeeded(self) -> None:
        """Note that a request succeeded."""
        self.last_success = now = time.monotonic()
        if self._rate < self._ceiling:
            with _lock:
                self._advance()
                is_calm = now - self._last_throttle > SECONDS_TO_LIFT and self._admitted >= self._tickets
                self._rate = self._ceiling if is_calm else min(self._ceiling, self._rate + GAIN_PER_SUCCESS)

    def throttled(self, retry_after: float | None) -> None:
        """Note that a request was throttled, and how long the provider asked everyone to wait."""
        with _lock:
            now = self._last_throttle = time.monotonic()
            if retry_after:
                self._closed_until = max(self._closed_until, now + retry_after)
            if now - self._last_cut < 1:
                return  # The requests of one burst fail together, and count as one throttle.
            self._advance()
            if self._rate == math.inf:
                self._rate = sum(start > now - 1 for start in self._starts.copy())
                self._admitted = self._tickets + self._burst
            self._rate = min(self._ceiling, max(SLOWEST_RATE, self._rate / 2))
            self._last_cut = now

    def _wait_for(self, ticket: int) -> float:
        with _lock:
            self._advance()
            return (ticket - self._admitted) / self._rate

    def _advance(self) -> None:
        now = time.monotonic()
        if self._rate < math.inf:
            self._admitted = min(self._tickets + self._burst, self._admitted + (now - self._counted_at) * self._rate)
        self._counted_at = now
