"""A worker process: polling Temporal until a signal says to stop."""

import asyncio
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from stepgraph.background import call_on
from stepgraph.errors import WorkerError
from stepgraph.runtime.runtime import Runtime
from stepgraph.workers.activities import BEAT_SECONDS, Activities, logger
from stepgraph.workers.connection import Temporal, check_setting, connect
from stepgraph.workers.workflow import ThreadWorkflow


@contextmanager
def _on_signal(stop: Callable[[], None]) -> Iterator[None]:
    """The first SIGTERM or SIGINT calls `stop`. A second ends the process there and then."""

    def handle(*_: object) -> None:
        for number in before:
            signal.signal(number, signal.SIG_DFL)
        stop()

    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    for number in before:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _audible() -> Iterator[None]:
    """No caller sees a worker's errors, so its log goes to standard error unless the program has set logging up."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    if not (logging.root.handlers or logger.handlers or logger.isEnabledFor(logging.INFO)):
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


async def _serve(worker: Worker, activities: Activities, on_ready: Callable[[], object] | None) -> None:
    loop, stopped = asyncio.get_running_loop(), asyncio.Event()

    def stop() -> None:
        activities.stop()
        call_on(loop, stopped.set)

    with _audible(), _on_signal(stop):
        async with worker:
            if on_ready:
                on_ready()
            await stopped.wait()
            logger.warning("Stopping once the steps under way have ended. A second signal ends the worker at once.")


def run_worker(
    runtime: Runtime[Any],
    temporal: Temporal,
    *,
    queue: str = "stepgraph",
    namespace: str = "default",
    deps: Callable[[], Any] | None = None,
    on_ready: Callable[[], object] | None = None,
    concurrency: int = 500,
    max_attempts: int = 8,
) -> None:
    """Run the threads that are submitted to `queue`, up to `concurrency` at once, until SIGTERM or Ctrl-C.

    Each run then stops after its current step, and another worker goes on with it. `deps` is called once, on the
    worker's event loop, and every run gets its result as `ctx.deps`. A node's failure is never retried here. A thread
    whose worker dies, or that this graph cannot resume, gets `max_attempts` tries at a step, then is left as it is.
    """
    check_setting(runtime, queue)
    if threading.current_thread() is not threading.main_thread():
        raise WorkerError("Call run_worker on the main thread, which is where Python delivers the signal to stop.")
    if concurrency < 1 or max_attempts < 1:
        raise WorkerError("concurrency and max_attempts are 1 or more.")
    if deps is not None and not callable(deps):
        raise WorkerError("deps is a function with no arguments that makes the dependencies: deps=lambda: value.")

    async def main() -> None:
        client = await connect(temporal, namespace)
        activities = Activities(runtime, deps() if deps else None, max_attempts)
        worker = Worker(
            client,
            task_queue=queue,
            workflows=[ThreadWorkflow],
            activities=[activities.advance, activities.cancel],
            max_concurrent_activities=concurrency,
            # A cached workflow would wait for its dead worker.
            max_cached_workflows=0,
            # Each poll that a frozen worker has left open swallows a task until that times out.
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            max_heartbeat_throttle_interval=timedelta(seconds=BEAT_SECONDS),
            graceful_shutdown_timeout=timedelta(days=1),
        )
        await _serve(worker, activities, on_ready)

    asyncio.run(main())
