"""The embedded worker, for a program that has an event loop of its own."""

from collections.abc import Callable
from functools import partial
from typing import Self

from stepgraph.errors import WorkerError
from stepgraph.keywords import suggests_keywords
from stepgraph.runtime.runtime import Runtime
from stepgraph.workers.lifecycle import WorkerTask
from stepgraph.workers.settings import CONCURRENCY, DEFAULT_QUEUE, MAX_ATTEMPTS, WorkerOptions


class Worker:
    """The embedded worker, for a program that has an event loop of its own. It works within `async with`.

    It runs the threads that were handed to its queue as they become due, and keeps that queue's schedules. On the way
    out of the block, each run ends after its current step.

    Args:
        runtime: The graph and its store.
        queue: The name of its queue. Give each graph in a store its own.
        deps: A function with no arguments. It is called once, on the event loop, and every run gets its result as
            `ctx.deps`.
        concurrency: The most threads that it runs at once. A thread that waits takes no room.
        max_attempts: How many tries a thread gets at one step if its worker dies, or this graph cannot resume it. It
            is then set aside. A node's failure is never retried here.

    Raises:
        WorkerError: If an option is wrong.
    """

    @suggests_keywords
    def __init__(
        self,
        runtime: Runtime,
        *,
        queue: str = DEFAULT_QUEUE,
        deps: Callable[[], object] | None = None,
        concurrency: int = CONCURRENCY,
        max_attempts: int = MAX_ATTEMPTS,
    ) -> None:
        self._runtime, self._options = runtime, WorkerOptions(queue, concurrency, max_attempts, deps)
        self._work: WorkerTask | None = None

    async def __aenter__(self) -> Self:
        if self._work and self._work.is_working:
            raise WorkerError("This Worker is working already. Make another one, or leave its block first.")
        run_due = partial(self._runtime.arun_due, deps=self._options.make_deps())
        self._work = WorkerTask(self._runtime, self._options, run_due)
        return self

    async def __aexit__(self, *_: object) -> None:
        assert self._work
        await self._work.stop()
