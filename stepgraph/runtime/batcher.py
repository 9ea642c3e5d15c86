"""Group commit: requests that arrive while the store is busy go to it together, and share one fsync."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from stepgraph.background import call_on, in_background
from stepgraph.errors import StoreError

if TYPE_CHECKING:
    import asyncio


@cache
def _steadfast_future() -> Any:
    import asyncio

    class Steadfast(asyncio.Future[None]):
        """A write cannot be called back. A task that is cancelled while it waits for one hears of it afterwards."""

        def cancel(self, msg: Any = None) -> bool:
            return False

    return Steadfast


class Request:
    """Something for the store to do. Its `outcome` is the result, or the exception."""

    __slots__ = ("batcher", "done", "future", "outcome", "subject")

    def __init__(self, batcher: "Batcher", subject: Any) -> None:
        self.batcher = batcher
        self.subject = subject
        self.done = False
        self.outcome: Any = None
        self.future: asyncio.Future[None] | None = None

    def result(self) -> Any:
        if isinstance(self.outcome, BaseException):
            raise self.outcome
        return self.outcome


def _wake(futures: "list[asyncio.Future[None]]") -> None:
    for future in futures:
        future.set_result(None)


class Batcher:
    """`perform` takes a list of subjects, and gives a result or an exception for each."""

    def __init__(self, perform: Callable[[Sequence[Any]], Sequence[Any]]) -> None:
        self._perform = perform
        self._waiting: deque[Request] = deque()
        self._lock = threading.Lock()
        self._called_for: set[asyncio.AbstractEventLoop] = set()

    def wait(self, request: Request) -> Any:
        """Carry out a request on this thread, with any others that are waiting, unless another thread does first."""
        self._waiting.append(request)
        try:
            with self._lock:
                if not request.done:
                    self._drain()
        finally:
            request.done = True
        return request.result()

    def submit(self, request: Request, loop: "asyncio.AbstractEventLoop") -> "asyncio.Future[None]":
        """Have a worker thread carry it out, with whatever else this pass of the loop brings."""
        future: asyncio.Future[None] = _steadfast_future()(loop=loop)
        request.future = future
        self._waiting.append(request)
        if loop not in self._called_for:
            self._called_for.add(loop)
            loop.call_soon(in_background, lambda: self._serve(loop))
        return future

    def _serve(self, loop: "asyncio.AbstractEventLoop") -> None:
        with self._lock:
            self._called_for.discard(loop)
            self._drain()

    def _drain(self) -> None:
        batch = [request for _ in range(len(self._waiting)) if not (request := self._waiting.popleft()).done]
        outcomes: Sequence[Any] = ()
        try:
            outcomes = self._perform([request.subject for request in batch]) if batch else ()
        except StoreError as error:
            outcomes = [error] + [StoreError(*error.args) for _ in batch[1:]]
        except BaseException as error:
            outcomes = [StoreError(f"A write to the store was cut short by {error!r}.") for _ in batch]
            for outcome in outcomes:
                outcome.__cause__ = error
            # A blocking caller gets its own Ctrl-C. A worker has nobody to raise it to.
            if not isinstance(error, Exception) and threading.current_thread().name != "stepgraph-worker":
                raise
        finally:
            sleepers: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
            for request, outcome in zip(batch, outcomes, strict=False):
                request.outcome, request.done = outcome, True
                if request.future:
                    sleepers.setdefault(request.future.get_loop(), []).append(request.future)
            for loop, futures in sleepers.items():
                call_on(loop, _wake, futures)
