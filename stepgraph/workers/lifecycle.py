"""Starting and stopping a worker. What wakes its threads, and how one is run, are given to it."""

import asyncio
from collections.abc import Callable, Coroutine

from stepgraph.runtime.runtime import Runtime
from stepgraph.workers.runner import RunDue, Runner, logger
from stepgraph.workers.settings import WorkerOptions
from stepgraph.workers.sweeper import Sweeper
from stepgraph.workers.watcher import setting, watching

WakeThreads = Callable[[Runtime, Runner, WorkerOptions], Coroutine[object, object, None]]
"""Gives a runner the threads that are due, until it is cancelled."""


async def wake_on_changes(runtime: Runtime, runner: Runner, options: WorkerOptions) -> None:
    """The embedded worker's waking: a sweep whenever the store changes."""
    sweeper = Sweeper(runtime, runner, options)
    with watching(runtime.store, setting(sweeper.alarm)):
        await sweeper.run()


class WorkerTask:
    """A worker at work on the running event loop, from when this is made until it is stopped.

    Attributes:
        task: It ends by itself only if the waking fails for good.
    """

    def __init__(
        self, runtime: Runtime, options: WorkerOptions, run_due: RunDue, wake_threads: WakeThreads = wake_on_changes
    ) -> None:
        self._runner = Runner(runtime, run_due, options.max_attempts)
        self.task = asyncio.create_task(self._work(runtime, options, wake_threads))

    @property
    def is_working(self) -> bool:
        return not (self.task.done() or self.task.get_loop().is_closed())

    async def stop(self, grace_seconds: float | None = None) -> None:
        """End each run after its current step, or in mid-step once `grace_seconds` have passed."""
        if not self.is_working:
            return
        try:
            async with asyncio.timeout(grace_seconds):
                await self._runner.stop()
        except TimeoutError:
            logger.warning("Interrupting the steps of %d threads.", len(self._runner.active))
        finally:
            self.task.cancel()
            await asyncio.wait([self.task])

    async def _work(self, runtime: Runtime, options: WorkerOptions, wake_threads: WakeThreads) -> None:
        try:
            await wake_threads(runtime, self._runner, options)
        finally:
            runs = list(self._runner.active.values())
            for run in runs:
                run.cancel()
            await asyncio.gather(*runs, return_exceptions=True)
