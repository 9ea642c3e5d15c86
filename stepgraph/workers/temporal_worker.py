"""The worker on Temporal: the same runner as the embedded one, woken by each thread's workflow.

The store's lease tells whether a thread's worker is alive, and each worker sweeps for threads that are late. So nothing
depends on a wake-up arriving, and Temporal needs only a rare heartbeat.
"""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial

import temporalio.client
import temporalio.worker
from temporalio import activity
from temporalio.exceptions import ApplicationError

from stepgraph.background import in_thread
from stepgraph.errors import StoreError, UnknownThreadError
from stepgraph.runtime.runtime import Runtime
from stepgraph.stores.base import Head
from stepgraph.workers.runner import OUTAGE_SECONDS, Runner, Setback, logger, seconds_until
from stepgraph.workers.settings import WorkerOptions
from stepgraph.workers.sweeper import Sweeper
from stepgraph.workers.workflow import ADVANCE, CANCEL, ThreadWorkflow

LATE_SECONDS = 1.0
"""A thread that has been due for this long is taken by the sweep."""
BEAT_SECONDS = 1.0
"""How often an activity tells the SDK that it is alive. The SDK passes that on only as often as the timeout needs."""


class Activities:
    """What the workflow of a thread asks of a worker."""

    def __init__(self, runtime: Runtime, runner: Runner, options: WorkerOptions) -> None:
        self._runtime, self._runner = runtime, runner
        self._queue, self._concurrency = options.queue, options.concurrency

    @activity.defn(name=ADVANCE)
    async def advance(self, thread: str) -> float | None:
        """Do what is due. Returns the seconds until something more is, or None if nothing is."""
        while True:
            try:
                head = await in_thread(self._own_head, thread)
            except StoreError as error:
                logger.warning("Thread %r waits for the store. %s", thread, error)
                return OUTAGE_SECONDS
            if head is None or head.due is None:
                return None
            if head.status == "running" and thread not in self._runner.active:
                # Its writer sets the next due time, and the sweep keeps that.
                return None
            if head.due > time.time() or not self._has_room_for(thread):
                return seconds_until(head.due) or LATE_SECONDS
            setback = await self._with_heartbeats(self._runner.start(head))
            if setback and setback.error:
                raise _without_data(setback.error, setback.retry_in)
            if setback:
                return setback.retry_in

    @activity.defn(name=CANCEL)
    async def cancel(self, thread: str) -> None:
        """End the thread's turn, because its workflow was cancelled."""
        try:
            with suppress(UnknownThreadError):
                await in_thread(partial(self._runtime.cancel, thread, drop_queued=True))
        except Exception as error:
            logger.warning("Thread %r could not be cancelled yet. %s", thread, type(error).__name__)
            failure = _without_data(error, OUTAGE_SECONDS)
        else:
            return
        raise failure

    def _has_room_for(self, thread: str) -> bool:
        active = self._runner.active
        return not self._runner.is_stopping and (thread in active or len(active) < self._concurrency)

    def _own_head(self, thread: str) -> Head | None:
        """A thread from a store of format 1 has no queue. That a workflow wakes it shows that it is ours."""
        store = self._runtime.store
        head = store.head(thread)
        if head and head.queue is None:
            with suppress(UnknownThreadError):
                store.assign(thread, self._queue, time.time())
            head = store.head(thread)
        return head if head and head.queue == self._queue else None

    async def _with_heartbeats(self, work: "asyncio.Task[Setback | None]") -> Setback | None:
        """If Temporal calls the activity off, the run goes on: cutting it short would leave its tool calls in doubt."""
        while not work.done():
            await asyncio.wait([work], timeout=BEAT_SECONDS)
            if not work.done():
                activity.heartbeat()
        return work.result()


def _without_data(error: Exception, retry_in: float) -> ApplicationError:
    """For Temporal's history, which is not to hold any of a thread's data."""
    delay = timedelta(seconds=retry_in)
    return ApplicationError("See the worker's log.", type=type(error).__name__, next_retry_delay=delay)


async def wake_threads(
    client: temporalio.client.Client, runtime: Runtime, runner: Runner, options: WorkerOptions
) -> None:
    """Give the runner what Temporal wakes and what is late, until this is cancelled."""
    activities = Activities(runtime, runner, options)
    # Each poll that a frozen worker has left open swallows a task until that times out.
    one_poll = temporalio.worker.PollerBehaviorSimpleMaximum(1)
    worker = temporalio.worker.Worker(
        client,
        task_queue=options.queue,
        workflows=[ThreadWorkflow],
        activities=[activities.advance, activities.cancel],
        max_concurrent_activities=options.concurrency,
        # A cached workflow would wait for its dead worker.
        max_cached_workflows=0,
        workflow_task_poller_behavior=one_poll,
        activity_task_poller_behavior=one_poll,
        graceful_shutdown_timeout=timedelta(seconds=5),
    )
    async with worker:
        await Sweeper(runtime, runner, options, LATE_SECONDS).run()
