"""Finding the one thread that kills its worker, among those that were in the worker when it died.

A death counts against every thread that was under way. So the threads that have been through several are tried apart:
half of them at a time, and on its last attempt each alone. An innocent one gets a step further and is cleared, so only
the guilty one runs out of attempts. Threads that are not suspected never wait for any of this.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

DEATHS_TO_SUSPECT = 2
"""One death is an ordinary crash, after which all threads go on at once."""
POLL_SECONDS = 0.05
DRAIN_SECONDS = 3.0
"""How long a suspect waits for the other runs to end, so as not to cut off their tool calls."""


class Suspects:
    """The suspected threads of one worker. `count_runs` counts its active threads, these included."""

    def __init__(self, count_runs: Callable[[], int]) -> None:
        self._count_runs = count_runs
        self._present = 0
        self._on_trial = 0
        self._is_exclusive = False

    @asynccontextmanager
    async def trial(self, *, alone: bool, is_called_off: Callable[[], bool]) -> AsyncIterator[None]:
        """Wait for a suspect's turn. The block lasts until it is cleared."""
        self._present += 1
        try:
            drain_ends = time.monotonic() + DRAIN_SECONDS
            await asyncio.sleep(POLL_SECONDS)
            while not (is_called_off() or self._admits(alone, drain_ends)):
                await asyncio.sleep(POLL_SECONDS)
            self._on_trial += 1
            self._is_exclusive = alone
            try:
                yield
            finally:
                self._on_trial -= 1
                self._is_exclusive = False
        finally:
            self._present -= 1

    def _admits(self, alone: bool, drain_ends: float) -> bool:
        has_other_runs = self._count_runs() > self._present
        if self._is_exclusive or (has_other_runs and time.monotonic() < drain_ends):
            return False
        return self._on_trial < (1 if alone else max(1, self._present // 2))
