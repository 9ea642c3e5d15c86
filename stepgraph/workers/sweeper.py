"""Going through the store's index of due threads, and keeping the schedules.

This is all the waking that the embedded worker has, so it sweeps whenever the store changes. A worker on Temporal
sweeps once a second, for the threads that are late: their waker or their worker has died.
"""

import asyncio
import time
from functools import partial

from stepgraph.background import in_thread
from stepgraph.redaction import describe_error
from stepgraph.runtime.runtime import Runtime
from stepgraph.stores.base import Head, Query
from stepgraph.workers.runner import OUTAGE_SECONDS, Runner, Setback, logger, seconds_until
from stepgraph.workers.scheduler import Scheduler
from stepgraph.workers.settings import WorkerOptions
from stepgraph.workers.watcher import is_set_within

SWEEP_SECONDS = 1.0
"""The longest time between two sweeps. A dead writer's threads become due without any write to the store."""


class Sweeper:
    """Gives a `Runner` the threads of one queue that have been due for `lag` seconds, as far as it has room.

    Attributes:
        alarm: Set it to have the next sweep at once.
    """

    def __init__(self, runtime: Runtime, runner: Runner, options: WorkerOptions, lag: float = 0.0) -> None:
        self._store, self._runner = runtime.store, runner
        self._queue, self._concurrency, self._lag = options.queue, options.concurrency, lag
        self._scheduler = Scheduler(runtime, options.queue)
        self._resting: dict[str, float] = {}
        """When to try again, for each thread whose last try got nowhere."""
        self._is_behind = False
        """Whether the last sweep had to leave something until a try ends."""
        self.alarm = asyncio.Event()

    async def run(self) -> None:
        """Sweep until this is cancelled."""
        while True:
            self.alarm.clear()
            try:
                next_time = await self._sweep()
            except Exception as error:
                # Nobody would hear of it if this ended, and nothing would run any more.
                logger.warning("The worker waits for the store. %s", describe_error(error))
                await asyncio.sleep(OUTAGE_SECONDS)
            else:
                await is_set_within(self.alarm, seconds_until(next_time))

    async def _sweep(self) -> float:
        """Start what is due, and return when something next will be."""
        now = time.time()
        self._resting = {thread: until for thread, until in self._resting.items() if until > now}
        # A head that is read while its thread is active here may be out of date by the time that try has ended.
        passed_over = {*self._resting, *self._runner.active}
        heads, next_tick = await in_thread(self._read, now + SWEEP_SECONDS, self._concurrency + len(self._resting))
        times = [now + SWEEP_SECONDS, next_tick, *self._resting.values()]
        active, left = self._runner.active, set[str]()
        for head in heads:
            assert head.due is not None
            if len(active) >= self._concurrency or self._runner.is_stopping:
                break
            if head.due + self._lag > time.time():
                times.append(head.due + self._lag)
                break
            if head.thread not in passed_over:
                self._runner.start(head).add_done_callback(partial(self._ended, head))
            elif head.thread not in self._resting:
                left.add(head.thread)
        self._is_behind = bool(left) or len(active) >= self._concurrency
        if left - active.keys():
            self.alarm.set()
        return min(times)

    def _read(self, horizon: float, limit: int) -> tuple[list[Head], float]:
        next_tick = self._scheduler.start_due()
        if len(self._runner.active) >= self._concurrency:
            return [], next_tick
        return self._store.heads(Query(queue=self._queue, due_before=horizon, limit=limit)), next_tick

    def _ended(self, head: Head, task: "asyncio.Task[Setback | None]") -> None:
        setback = None if task.cancelled() else task.result()
        if setback:
            self._resting[head.thread] = time.time() + setback.retry_in
        # A thread with more in its inbox may be due again at once. Other threads can wait for the watcher, so that a
        # stream of submissions is taken in groups.
        if setback or self._is_behind or head.waiting:
            self.alarm.set()
