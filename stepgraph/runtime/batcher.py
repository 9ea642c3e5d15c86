"""Group commit: writes that arrive while the store is busy go to it together, and share one fsync."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from stepgraph.background import call_on, in_background, is_background_thread
from stepgraph.errors import StoreError
from stepgraph.locks import Lock

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

FULL_BATCH = 40
"""Once this many writes wait, they are sent right away. The store then works while the loop runs other callers."""


class Write:
    """Something for the store to do. Its `outcome` is the result, or the exception."""

    __slots__ = ("batcher", "future", "is_done", "outcome", "subject")

    def __init__(self, batcher: "Batcher", subject: object) -> None:
        self.batcher = batcher
        self.subject = subject
        self.is_done = False
        self.outcome: object = None
        self.future: Future[None] | None = None

    def result(self) -> object:
        if isinstance(self.outcome, BaseException):
            raise self.outcome
        return self.outcome


class Batcher:
    """`perform` takes a list of subjects, and gives a result or an exception for each."""

    def __init__(self, perform: Callable[[Sequence[Any]], Sequence[object]]) -> None:
        self._perform = perform
        self.reset()
        _batchers.add(self)

    def reset(self) -> None:
        """Start afresh, as a forked process must: the writes and the lock that it inherits are its parent's."""
        self._waiting: deque[Write] = deque()
        self._lock = Lock()
        self._loops_served: set[AbstractEventLoop] = set()

    def wait(self, write: Write) -> object:
        """Carry out a write on this OS thread, with any others that are waiting, unless another does so first."""
        try:
            self._waiting.append(write)
            with self._lock:
                if not write.is_done:
                    self._drain()
        finally:
            # After Ctrl-C, nobody may carry it out later.
            write.is_done = True
        return write.result()

    def submit(self, write: Write, loop: "AbstractEventLoop") -> "Future[None]":
        """Have a background thread carry it out, with the others that this pass of the event loop brings."""
        future = write.future = loop.create_future()
        self._waiting.append(write)
        if loop not in self._loops_served:
            self._loops_served.add(loop)
            loop.call_soon(in_background, partial(self._serve, loop))
        elif len(self._waiting) == FULL_BATCH:
            in_background(partial(self._serve, loop))
        return future

    def _serve(self, loop: "AbstractEventLoop") -> None:
        with self._lock:
            self._loops_served.discard(loop)
            self._drain()

    def _drain(self) -> None:
        batch: list[Write] = []
        outcomes: Sequence[object] = ()
        try:
            while self._waiting:
                if not self._waiting[0].is_done:
                    batch.append(self._waiting[0])
                self._waiting.popleft()
            if batch:
                outcomes = self._perform([write.subject for write in batch])
        except StoreError as error:
            outcomes = [error] + [StoreError(*error.args) for _ in batch[1:]]
        except BaseException as error:
            outcomes = [_cut_short(error) for _ in batch]
            # A blocking caller gets its own Ctrl-C. A background thread has nobody to raise it to.
            if not isinstance(error, Exception) and not is_background_thread():
                raise
        finally:
            _deliver(batch, outcomes)


def _cut_short(cause: BaseException) -> StoreError:
    error = StoreError(f"A write to the store was cut short by {cause!r}.")
    error.__cause__ = cause
    return error


def _deliver(batch: list[Write], outcomes: Sequence[object]) -> None:
    by_loop: dict[AbstractEventLoop, list[Write]] = {}
    for write, outcome in zip(batch, outcomes, strict=False):
        write.outcome, write.is_done = outcome, True
        if write.future:
            by_loop.setdefault(write.future.get_loop(), []).append(write)
    for loop, writes in by_loop.items():
        call_on(loop, _wake, writes)


def _wake(writes: list[Write]) -> None:
    for write in writes:
        if write.future and not write.future.done():
            write.future.set_result(None)


_batchers: WeakSet[Batcher] = WeakSet()


def _reset_all() -> None:
    for batcher in _batchers:
        batcher.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
