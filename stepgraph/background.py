"""The background threads that bridge blocking and async code. All are daemons, so none holds up an exit.

Python cannot stop a thread, so a function that hangs keeps its worker for good. The pool therefore has no size
limit: it always keeps one worker free, and lets the others end when they have been idle for a while.
"""

import contextvars
import os
import queue
import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from stepgraph.locks import Lock

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
IDLE_SECONDS = 10.0


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.jobs: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self.lock = Lock()
        self.free = 0
        self.wakes: dict[asyncio.AbstractEventLoop, list[Callable[[], object]]] = {}
        self.loops: dict[int, asyncio.AbstractEventLoop] = {}

    def keep_one_free(self, taken: int) -> None:
        with self.lock:
            self.free -= taken
            if self.free:
                return
            self.free = 1
        threading.Thread(target=self.work, name="stepgraph-worker", daemon=True).start()

    def work(self) -> None:
        while True:
            try:
                job = self.jobs.get(timeout=IDLE_SECONDS)
            except queue.Empty:
                with self.lock:
                    if self.free > 1:
                        self.free -= 1
                        return
                continue
            self.keep_one_free(taken=1)
            job()
            del job
            with self.lock:
                self.free += 1


_pool = _Pool()
_here = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def is_background_thread() -> bool:
    """Whether the caller runs on one of the pool's OS threads."""
    return threading.current_thread().name == "stepgraph-worker"


def in_background(job: Callable[[], object]) -> None:
    """Start `job` on a worker thread. It must not raise."""
    _pool.jobs.put(job)
    if not _pool.free:
        _pool.keep_one_free(taken=0)


async def in_thread(function: Callable[..., T], /, *args: Any, **keywords: Any) -> T:
    """Await a blocking call on a worker thread, with the caller's context variables."""
    import asyncio

    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()
    context = contextvars.copy_context()

    def settle(setter: Callable[[Any], None], outcome: Any) -> None:
        if not future.done():
            setter(outcome)

    def job() -> None:
        try:
            outcome = future.set_result, context.run(function, *args, **keywords)
        except StopIteration as error:  # A future refuses this one.
            outcome = future.set_exception, RuntimeError(repr(error))  # type: ignore[assignment]
        except BaseException as error:
            outcome = future.set_exception, error  # type: ignore[assignment]
        call_on(loop, settle, *outcome)

    in_background(job)
    return await future


def call_on(loop: "asyncio.AbstractEventLoop", function: Callable[..., object], *args: Any) -> None:
    """Schedule a call on `loop` from any thread. A loop that has closed has nobody left to tell."""
    try:
        loop.call_soon_threadsafe(function, *args)
    except RuntimeError:
        if not loop.is_closed():
            raise


def wake(loop: "asyncio.AbstractEventLoop", function: Callable[[], object]) -> None:
    """`call_on` for a call that needs no context. Those that come before the loop gets to them share one signal."""
    with _pool.lock:
        if is_first := loop not in _pool.wakes:
            _pool.wakes = {each: calls for each, calls in _pool.wakes.items() if not each.is_closed()}
        _pool.wakes.setdefault(loop, []).append(function)
    if is_first:
        call_on(loop, _run_wakes, loop)


def _run_wakes(loop: "asyncio.AbstractEventLoop") -> None:
    with _pool.lock:
        functions = _pool.wakes.pop(loop)
    for function in functions:
        function()


def background_loop() -> "asyncio.AbstractEventLoop":
    """The event loop on which blocking callers run async functions.

    It lasts as long as the process, so async clients stay usable from one call to the next. A function on that loop
    that blocks on another gets a further loop, rather than waiting for itself.
    """
    import asyncio

    level = getattr(_here, "level", 0)
    with _pool.lock:
        if level not in _pool.loops:
            loop = _pool.loops[level] = asyncio.new_event_loop()

            def serve() -> None:
                _here.level = level + 1
                loop.run_forever()

            threading.Thread(target=serve, name="stepgraph-loop", daemon=True).start()
        return _pool.loops[level]


def wait_for(coroutine: Coroutine[Any, Any, T], loop: "asyncio.AbstractEventLoop | None" = None) -> T:
    """Run a coroutine on another thread's loop, by default the background one, and block until it ends."""
    import asyncio

    future = asyncio.run_coroutine_threadsafe(coroutine, loop or background_loop())
    try:
        return future.result()
    finally:
        future.cancel()
