"""What a worker does with a thread that is due, whatever woke it.

A try needs nothing from the one before it, so any worker can take over at any point. Two may even overlap: the store's
lease lets one of them write.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from operator import attrgetter
from typing import NamedTuple

from stepgraph.background import in_thread
from stepgraph.errors import StepgraphError, ThreadBusyError, UnknownThreadError
from stepgraph.redaction import describe_error
from stepgraph.runtime.runtime import Runtime
from stepgraph.stores.base import Head
from stepgraph.workers.due import SET_ASIDE, is_set_aside, set_aside
from stepgraph.workers.suspects import DEATHS_TO_SUSPECT, POLL_SECONDS, Suspects

logger = logging.getLogger("stepgraph.workers")

BUSY_SECONDS = 0.02
OUTAGE_SECONDS = 2.0
LONGEST_BACKOFF = 60.0

RunDue = Callable[[str], Awaitable[object]]
"""Does what is due on a thread, as `Runtime.arun_due` does."""


class Setback(NamedTuple):
    """A try that got nowhere. `error` is None if that was no fault of the thread's."""

    retry_in: float
    error: Exception | None = None


class Runner:
    """Runs due threads, and sets aside those that get nowhere.

    Attributes:
        active: The task of each try that is under way, by its thread's name.
        is_stopping: Whether no further step is to begin.
    """

    def __init__(self, runtime: Runtime, run_due: RunDue, max_attempts: int) -> None:
        self._runtime, self._run_due, self._max_attempts = runtime, run_due, max_attempts
        self._suspects = Suspects(lambda: len(self.active))
        self._errors: dict[str, tuple[float, int]] = {}
        """For each thread whose last try raised: when its head was last written, and how many tries have since."""
        self.active: dict[str, asyncio.Task[Setback | None]] = {}
        self.is_stopping = False

    def start(self, head: Head) -> "asyncio.Task[Setback | None]":
        """Begin a try at a thread, unless one is under way here. The task raises no `Exception`."""
        if head.thread not in self.active:
            self.active[head.thread] = asyncio.create_task(self._try_and_tidy_up(head))
        return self.active[head.thread]

    async def stop(self) -> None:
        """End each run after its current step, and wait for that."""
        self.is_stopping = True
        while self.active:
            # A run that has not claimed its thread yet does not hear this, so it is said again.
            for thread in self.active:
                self._runtime.stop(thread)
            await asyncio.wait(self.active.values(), timeout=POLL_SECONDS)

    async def _try_and_tidy_up(self, head: Head) -> Setback | None:
        try:
            return await self._try(head)
        except Exception as error:
            logger.warning("Thread %r waits for the store. %s", head.thread, describe_error(error))
            return Setback(OUTAGE_SECONDS)
        finally:
            del self.active[head.thread]

    async def _try(self, head: Head) -> Setback | None:
        errors = self._errors.pop(head.thread, None)
        try:
            await self._run(head)
        except UnknownThreadError:
            return None
        except ThreadBusyError:
            return Setback(BUSY_SECONDS)
        except Exception as error:
            return await self._after_error(head, error, errors)
        return None

    def _read(self, thread: str) -> tuple[Head, int]:
        """The thread's head, and how many workers have died in its current step. This also caches it for the run."""
        run, tries = self._runtime.reader.inspect(thread, attrgetter("worker_tries"))
        return run.head, tries if run.status == "stalled" else 0

    async def _run(self, head: Head) -> None:
        thread, deaths = head.thread, 0
        # Each try changes the head. So a thread that has not changed since it was made has no deaths to look up.
        if head.updated != head.created or head.error:
            head, deaths = await in_thread(self._read, thread)
        if head.error and is_set_aside(head):
            # Input or a signal has made it due again.
            await in_thread(set_aside, self._runtime.store, head, head.error)
        elif deaths >= self._max_attempts:
            await self._give_up(head, "Its worker died or fell silent each time.")
        elif deaths and deaths >= min(DEATHS_TO_SUSPECT, self._max_attempts - 1):
            await self._run_suspect(head, deaths)
        elif not self.is_stopping:
            await self._run_due(thread)

    async def _run_suspect(self, head: Head, deaths: int) -> None:
        async with self._suspects.trial(alone=deaths == self._max_attempts - 1, is_called_off=lambda: self.is_stopping):
            # Another worker may have tried it meanwhile.
            if self.is_stopping or (await in_thread(self._read, head.thread))[1] != deaths:
                return
            run = asyncio.ensure_future(self._run_due(head.thread))
            try:
                while not run.done() and await in_thread(self._is_still_suspect, head.thread):
                    await asyncio.wait([run], timeout=POLL_SECONDS * 4)
            except BaseException:
                run.cancel()
                raise
        await run

    def _is_still_suspect(self, thread: str) -> bool:
        """Whether the thread is still in the step in which its workers died."""
        try:
            return bool(self._runtime.reader.inspect(thread, attrgetter("worker_tries"))[1])
        except StepgraphError:
            return True

    async def _after_error(self, before: Head, error: Exception, errors: tuple[float, int] | None) -> Setback | None:
        # If the store is down this raises, and the try does not count. A damaged thread still has a head.
        head = await in_thread(self._runtime.store.head, before.thread)
        if head is None:
            return None
        if head.status == "failed" and head.updated != before.updated:
            # A failure that the thread has recorded is its result. It waits for a person, like a pause.
            logger.warning("Thread %r failed. %s", head.thread, describe_error(error))
            return None
        count = errors[1] + 1 if errors and errors[0] == head.updated else 1
        if count >= self._max_attempts:
            await self._give_up(head, describe_error(error))
            return None
        self._errors[head.thread] = head.updated, count
        logger.warning("Thread %r will be tried again. %s", head.thread, describe_error(error))
        return Setback(min(LONGEST_BACKOFF, 2.0 ** (count - 1)), error)

    async def _give_up(self, head: Head, reason: str) -> None:
        logger.error("Gave up on thread %r after %d attempts. %s", head.thread, self._max_attempts, reason)
        error = f"{SET_ASIDE}It got no further in {self._max_attempts} attempts. {reason}"
        await in_thread(set_aside, self._runtime.store, head, error)


def seconds_until(due: float) -> float:
    return max(0.0, due - time.time())
