"""The two drivers. A call is one generator that yields what it needs done; they differ only in how they do it.

    Task        await it here and now, and send back its outcome (a blocking call just calls it)
    list[Task]  start these beside the caller
    Wait        send back the outcomes and events that have arrived, after waiting for one
    Request     carry out a write to the store
    Read        call a function that may block
    Event       hand it to the caller

Whatever goes wrong on the way is thrown into the generator, which then tidies up through the same yields.
"""

import contextvars
import queue
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from stepgraph.background import background_loop, call_on, in_background, in_thread, wake
from stepgraph.runtime.batcher import Request
from stepgraph.runtime.events import Event
from stepgraph.runtime.frame import Outcome, Task

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
Steps = Generator[Any, Any, T]
Arrival = Event | tuple[Task, int, Any, BaseException | None]
"""An event, or a task with the number and the outcome of its attempt."""

POLL_SECONDS = 0.25
"""How often a waiting run looks whether it still has its thread."""


class Wait(NamedTuple):
    seconds: float


class Read(NamedTuple):
    function: Callable[[], Any]


class Dropped(BaseException):
    """The caller closed the stream."""


def _own_failure(error: BaseException) -> Exception | None:
    """A CancelledError in a task that nobody cancelled comes from something that it awaited."""
    import asyncio

    if not isinstance(error, asyncio.CancelledError) or not (task := asyncio.current_task()) or task.cancelling():
        return None
    failure = RuntimeError("Something that it awaited was cancelled.")
    failure.__cause__ = error
    return failure


class Driver:
    """Drives a call on the caller's thread. Async tasks run on the background loop."""

    awaits = False
    loop: "asyncio.AbstractEventLoop | None" = None
    still_wanted: Callable[[], object] | None = None
    """Raises if the call has lost its thread."""

    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[Arrival] = queue.SimpleQueue()
        self._coroutines: dict[Task, asyncio.Task[None]] = {}

    def needs_thread(self, task: Task) -> bool:
        return task.action.call is not None and not (task.action.streams_async and task.frame.call.streaming)

    def post(self, arrival: Arrival) -> None:
        """Callable from any thread."""
        self._inbox.put(arrival)

    def _arrivals(self) -> list[Arrival]:
        return [self._inbox.get_nowait() for _ in range(self._inbox.qsize())]

    def _start(self, tasks: list[Task]) -> None:
        coroutines = []
        for task in tasks:
            task.running = True
            if self.needs_thread(task):
                in_background(partial(contextvars.copy_context().run, self._on_thread, task, task.attempts))
            else:
                coroutines.append(task)
        if coroutines:
            self._on_loop(self._spawn, coroutines)

    def _on_loop(self, function: Callable[[Any], None], argument: Any) -> None:
        call_on(background_loop(), function, argument)

    def _spawn(self, tasks: list[Task]) -> None:
        import asyncio

        create = asyncio.get_running_loop().create_task
        for task in tasks:
            self._coroutines[task] = create(self._as_coroutine(task, task.attempts))

    def cancel(self, task: Task) -> None:
        """Stop a task if it is async. A thread cannot be stopped."""
        if not self.needs_thread(task):
            self._on_loop(self._cancel, task)

    def _cancel(self, task: Task) -> None:
        if coroutine := self._coroutines.get(task):
            coroutine.cancel()

    def _on_thread(self, task: Task, attempt: int) -> None:
        try:
            self.post((task, attempt, *task.attempt()))
        except BaseException as error:
            self.post((task, attempt, None, error))

    async def _as_coroutine(self, task: Task, attempt: int) -> None:
        try:
            arrival: Arrival = task, attempt, await task.awaitable(), None
        except BaseException as error:
            arrival = task, attempt, None, _own_failure(error) or error
        if task.attempts == attempt:
            del self._coroutines[task]
        self._post_from_loop(arrival)

    def _post_from_loop(self, arrival: Arrival) -> None:
        self.post(arrival)

    def _wait(self, seconds: float) -> list[Arrival]:
        try:
            return [self._inbox.get(timeout=seconds), *self._arrivals()]
        except queue.Empty:
            return []

    def events(self, steps: Steps[T]) -> Generator[Event, None, T | None]:
        resume: Callable[[Any], Any]
        reply: Any
        send = resume = steps.send
        reply = None
        try:
            while True:
                try:
                    op = resume(reply)
                except StopIteration as stop:
                    return stop.value  # type: ignore[no-any-return]
                try:
                    resume, kind = send, type(op)
                    if kind is Request:
                        reply = op.batcher.wait(op)
                    elif kind is Wait:
                        reply = self._wait(op.seconds)
                    elif kind is list:
                        self._start(op)
                    elif kind is Read:
                        reply = op.function()
                    else:
                        yield op
                except BaseException as error:
                    resume, reply = steps.throw, Dropped() if type(error) is GeneratorExit else error
        except Dropped:
            return None
        finally:
            steps.close()

    def result(self, steps: Steps[T]) -> T:
        """Drive a call that yields no events."""
        try:
            next(self.events(steps))
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        raise AssertionError("Only a streamed call yields events.")


class AsyncDriver(Driver):
    """Drives a call on the caller's event loop. Plain functions run on worker threads."""

    awaits = True
    loop: "asyncio.AbstractEventLoop"
    value: Any = None

    def __init__(self) -> None:
        super().__init__()
        self._waiter: asyncio.Future[None] | None = None
        self._watch: asyncio.TimerHandle | None = None
        self._awaiting: asyncio.Task[Any] | None = None
        self._lost: Exception | None = None

    def needs_thread(self, task: Task) -> bool:
        return task.action.acall is None

    def post(self, arrival: Arrival) -> None:
        self._inbox.put(arrival)
        if self._waiter:
            wake(self.loop, self._wake)

    def _post_from_loop(self, arrival: Arrival) -> None:
        self._inbox.put(arrival)
        if self._waiter:
            self._wake()

    def _on_loop(self, function: Callable[[Any], None], argument: Any) -> None:
        function(argument)

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    async def _await(self, seconds: float) -> list[Arrival]:
        # The waiter is set before the look, so that a thread that posts in between wakes it.
        waiter = self._waiter = self.loop.create_future()
        if self._inbox.empty():
            timer = self.loop.call_later(seconds, self._wake)
            try:
                await waiter
            finally:
                timer.cancel()
        self._waiter = None
        return self._arrivals()

    def _look(self) -> None:
        """While a task is awaited directly, nothing else would notice that the thread has been cancelled."""
        self._watch = None
        if self._awaiting and self.still_wanted:
            try:
                self.still_wanted()
                self._watch = self.loop.call_later(POLL_SECONDS, self._look)
            except Exception as error:
                self._lost = error
                self._awaiting.cancel()

    async def _attempt(self, task: Task, current: "asyncio.Task[Any]") -> Outcome:
        self._watch = self._watch or self.loop.call_later(POLL_SECONDS, self._look)
        task.running, self._awaiting = True, current
        try:
            return await task.awaitable(), None
        except Exception as error:
            return None, error
        except BaseException as error:
            if failure := _own_failure(error):
                return None, failure
            raise
        finally:
            self._awaiting = None
            if self._lost and not current.uncancel():
                raise self._lost from None

    async def aevents(self, steps: Steps[Any]) -> AsyncGenerator[Event, None]:
        """The call's return value is left in `value`."""
        import asyncio

        self.loop = asyncio.get_running_loop()
        resume: Callable[[Any], Any]
        reply: Any
        send = resume = steps.send
        reply = None
        cancelled: BaseException | None = None
        try:
            while True:
                try:
                    op = resume(reply)
                except StopIteration as stop:
                    self.value = stop.value
                    return
                try:
                    resume, kind = send, type(op)
                    if kind is Request:
                        try:
                            await op.batcher.submit(op, self.loop)
                        except asyncio.CancelledError as error:
                            # The write went through, and the call must hear how before it stops.
                            cancelled = error
                        reply = op.result()
                    elif cancelled:
                        resume, reply, cancelled = steps.throw, cancelled, None
                    elif kind is Task:
                        reply = await self._attempt(op, asyncio.current_task(self.loop))  # type: ignore[arg-type]
                    elif kind is Wait:
                        reply = await self._await(op.seconds)
                    elif kind is list:
                        self._start(op)
                    elif kind is Read:
                        reply = await in_thread(op.function)
                    else:
                        yield op
                except BaseException as error:
                    resume, reply = steps.throw, Dropped() if type(error) is GeneratorExit else error
        except Dropped:
            return
        finally:
            steps.close()
            if self._watch:
                self._watch.cancel()
            if cancelled:
                raise cancelled

    async def aresult(self, steps: Steps[T]) -> T:
        async for _ in self.aevents(steps):
            raise AssertionError("Only a streamed call yields events.")
        return self.value  # type: ignore[no-any-return]
