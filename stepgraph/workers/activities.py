"""What a worker does with a thread: whatever the store says is due, until nothing is.

An attempt needs nothing from the one before it, so any worker can take over at any point. Two may even overlap, when
one was only frozen: the store's lease lets one of them write.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError

from stepgraph.archive.results import FINISHED
from stepgraph.background import in_thread
from stepgraph.errors import StepgraphError, StoreError, ThreadError, UnknownThreadError
from stepgraph.redaction import describe_error
from stepgraph.runtime.runtime import Runtime
from stepgraph.workers.inbox import Inbox, deadline_of
from stepgraph.workers.workflow import ADVANCE, CANCEL

T = TypeVar("T")
logger = logging.getLogger("stepgraph.workers")

BEAT_SECONDS = 1.0
BUSY_SECONDS = 0.25
OUTAGE_SECONDS = 5.0
BLOCKED_SECONDS = 60.0
"""How often to look at a thread that holds up inputs, in case it is answered without the workers being told."""


class StoreDownError(Exception):
    """The store cannot even be read. That is no fault of the thread's, so it does not use up an attempt."""


async def _ask(function: Callable[..., T], *arguments: Any) -> T:
    try:
        return await in_thread(function, *arguments)
    except StoreError as error:
        raise StoreDownError(error) from error


def _concealed(error: Exception, attempt: int) -> ApplicationError:
    """For Temporal's history, which is not to hold any of a thread's data."""
    pause = timedelta(seconds=min(60, 2 ** (attempt - 1)))
    return ApplicationError("See the worker's log.", type=type(error).__name__, next_retry_delay=pause)


class Activities:
    def __init__(self, runtime: Runtime[Any], deps: Any, max_attempts: int) -> None:
        self._runtime, self._deps, self._max_attempts = runtime, deps, max_attempts
        self._stopping = False

    def stop(self) -> None:
        """Have every run end after its current step, for another worker to go on with."""
        self._stopping = True
        self._runtime.stop()

    @activity.defn(name=ADVANCE)
    async def advance(self, thread: str) -> float | None:
        """Returns the seconds until something more is due, or None if nothing is."""
        unwanted = asyncio.Event()
        return await self._attended(thread, self._attempt(Inbox(self._runtime, thread), unwanted), unwanted)

    @activity.defn(name=CANCEL)
    async def cancel(self, thread: str) -> None:
        async def job() -> None:
            with suppress(UnknownThreadError):
                await in_thread(Inbox(self._runtime, thread).cancel)

        await self._attended(thread, job(), asyncio.Event())

    async def _attended(self, thread: str, job: Coroutine[Any, Any, T], unwanted: asyncio.Event) -> T:
        """Await a job, with heartbeats.

        When Temporal calls it off, because it took this worker for dead, the step is finished all the same: cutting it
        short would leave its tool calls in doubt.
        """
        work = asyncio.create_task(job)
        while not work.done():
            try:
                await asyncio.wait([work], timeout=BEAT_SECONDS)
            except asyncio.CancelledError:
                if not activity.is_cancelled():
                    raise
                unwanted.set()
            activity.heartbeat()
            if self._stopping or unwanted.is_set():
                self._runtime.stop(thread)
        try:
            return work.result()
        except Exception as error:
            logger.warning("Thread %r will be tried again. %s", thread, describe_error(error))
            concealed = _concealed(error, activity.info().attempt)
        raise concealed

    async def _attempt(self, inbox: Inbox, unwanted: asyncio.Event) -> float | None:
        info, tries = activity.info(), 1
        reason = "Its worker died or fell silent."
        try:
            if info.attempt > 1:
                tries = await _ask(inbox.tries, f"{info.workflow_run_id}/{info.activity_id}", info.attempt)
            if tries <= self._max_attempts:
                return await self._work(inbox, unwanted)
        except StoreDownError as error:
            logger.warning("Thread %r waits for the store. %s", inbox.thread, error)
            return OUTAGE_SECONDS
        except Exception as error:
            if tries < self._max_attempts:
                raise
            reason = describe_error(error)
        logger.error("Gave up on thread %r after %d attempts. %s", inbox.thread, self._max_attempts, reason)
        await in_thread(inbox.give_up, reason)
        return None

    async def _work(self, inbox: Inbox, unwanted: asyncio.Event) -> float | None:
        while True:
            info = await _ask(inbox.info)
            if self._stopping or unwanted.is_set():
                return 0
            try:
                if info is None or info.status in FINISHED:
                    if not (waiting := await in_thread(inbox.waiting, 1)):
                        return None
                    if (seconds := waiting[0].due - time.time()) > 0:
                        return seconds
                    await in_thread(inbox.begin, waiting[0])
                elif info.status == "running":
                    await asyncio.sleep(BUSY_SECONDS)
                elif info.status == "stalled" or ((due := deadline_of(info)) is not None and due <= time.time()):
                    await self._resume(inbox)
                else:
                    return await self._rest(inbox, due)
            except ThreadError:
                # Another caller came between the look and the deed.
                await asyncio.sleep(BUSY_SECONDS)

    async def _resume(self, inbox: Inbox) -> None:
        try:
            await self._runtime.aresume(inbox.thread, deps=self._deps)
        except StepgraphError as error:
            # A failure that the thread has recorded is its result. It waits for a person, like a pause.
            if not ((info := await _ask(inbox.info)) and info.status == "failed"):
                raise
            logger.warning("Thread %r failed. %s", inbox.thread, describe_error(error))

    async def _rest(self, inbox: Inbox, deadline: float | None) -> float | None:
        """How long a thread that waits for a person may be left alone."""
        limits = [] if deadline is None else [max(0.0, deadline - time.time())]
        if await in_thread(inbox.waiting, 1):
            limits.append(BLOCKED_SECONDS)
        return min(limits, default=None)
