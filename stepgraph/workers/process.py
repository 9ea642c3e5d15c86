"""A worker as a process of its own, which works until a signal says to stop."""

import asyncio
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from stepgraph.background import call_on
from stepgraph.errors import WorkerError
from stepgraph.keywords import suggests_keywords
from stepgraph.runtime.runtime import Runtime
from stepgraph.workers.lifecycle import WakeThreads, WorkerTask, wake_on_changes
from stepgraph.workers.runner import logger
from stepgraph.workers.settings import CONCURRENCY, DEFAULT_QUEUE, MAX_ATTEMPTS, Temporal, WorkerOptions, check_settings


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
def _logging_to_stderr() -> Iterator[None]:
    """No caller sees a worker's errors, so its log goes to standard error unless the program has set logging up."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    if not (logging.root.handlers or logger.handlers or logger.isEnabledFor(logging.INFO)):
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@suggests_keywords
def run_worker(
    runtime: Runtime,
    temporal: "Temporal | None" = None,
    *,
    queue: str = DEFAULT_QUEUE,
    namespace: str | None = None,
    deps: Callable[[], object] | None = None,
    on_ready: Callable[[], object] | None = None,
    concurrency: int = CONCURRENCY,
    max_attempts: int = MAX_ATTEMPTS,
) -> None:
    """Run the threads and keep the schedules of a queue, until SIGTERM or Ctrl-C.

    Each run then stops after its current step, and another worker can go on with it. An embedded worker may also be
    run on a daemon thread, where it works until the process ends.

    Args:
        runtime: The graph and its store.
        temporal: A Temporal server's host:port, or a client of its SDK. Without it, this is the embedded worker.
        queue: The name of its queue. Give each graph in a store its own.
        namespace: Temporal's namespace. By default it is that of the SDK's settings, such as TEMPORAL_NAMESPACE.
        deps: A function with no arguments. It is called once, on the worker's event loop, and every run gets its
            result as `ctx.deps`.
        on_ready: Called once the worker is working.
        concurrency: The most threads that it runs at once. A thread that waits takes no room.
        max_attempts: How many tries a thread gets at one step if its worker dies, or this graph cannot resume it. It
            is then set aside. A node's failure is never retried here.

    Raises:
        WorkerError: If the store is in memory, an option is wrong, or Temporal cannot be reached.
    """
    check_settings(runtime, temporal, queue, namespace)
    has_signals = threading.current_thread() is threading.main_thread()
    if temporal is not None and not has_signals:
        raise WorkerError("Call run_worker on the main thread, which is where Python delivers the signal to stop.")
    options = WorkerOptions(queue, concurrency, max_attempts, deps)

    async def main() -> None:
        wake_threads = await _waking(temporal, namespace)
        stopped = asyncio.Event()
        stop = partial(call_on, asyncio.get_running_loop(), stopped.set)
        with _logging_to_stderr(), _on_signal(stop) if has_signals else nullcontext():
            work = WorkerTask(runtime, options, partial(runtime.arun_due, deps=options.make_deps()), wake_threads)
            work.task.add_done_callback(lambda _: stopped.set())
            if on_ready:
                on_ready()
            await stopped.wait()
            if work.task.done():
                work.task.result()
            logger.warning("Stopping once the steps under way have ended. A second signal ends the worker at once.")
            await work.stop()

    asyncio.run(main())


async def _waking(temporal: "Temporal | None", namespace: str | None) -> WakeThreads:
    if temporal is None:
        return wake_on_changes
    from stepgraph.workers.connection import connect
    from stepgraph.workers.temporal_worker import wake_threads

    return partial(wake_threads, await connect(temporal, namespace))
