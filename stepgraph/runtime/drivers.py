"""The blocking and the async driver. They carry out the instructions of a call, and differ only in how."""

import contextvars
import queue
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from typing import TYPE_CHECKING, TypeVar, cast

from stepgraph.background import background_loop, call_on, in_background, in_thread, wake
from stepgraph.runtime.attempts import Outcome, run_blocking, start
from stepgraph.runtime.batcher import Write
from stepgraph.runtime.events import Event
from stepgraph.runtime.frames import Task
from stepgraph.runtime.instructions import POLL_SECONDS, Read, Steps, Wait

if TYPE_CHECKING:
    import asyncio

    from stepgraph.event_types import AnyEvent

T = TypeVar("T")

WRITE_GRACE_SECONDS = 1.0
"""How long a cancelled async call waits for the store before it leaves that to a background thread."""


class StreamClosed(BaseException):
    """The caller closed the stream."""


def _own_failure(error: BaseException) -> Exception | None:
    """A CancelledError in a task that nobody cancelled comes from something that it awaited."""
    import asyncio

    current = asyncio.current_task()
    if not isinstance(error, asyncio.CancelledError) or current is None or current.cancelling():
        return None
    failure = RuntimeError("Something that it awaited was cancelled.")
    failure.__cause__ = error
    return failure


class Driver:
    """Drives a call on the caller's OS thread. Async tasks run on a background event loop."""

    is_async = False
    _is_closed = False
    loop: "asyncio.AbstractEventLoop | None" = None
    still_wanted: Callable[[], object] | None = None
    """Raises if the call has lost its thread."""

    def __init__(self) -> None:
        self._reports: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._coroutines: dict[Task, asyncio.Task[None]] = {}

    def needs_thread(self, task: Task) -> bool:
        """Whether the task's blocking form runs, on a background thread, when it is started beside the caller."""
        prefers_async = task.action.streams_async and task.frame.session.stream is not None
        return task.action.call is not None and not prefers_async

    def post(self, report: object) -> None:
        """Report a task's outcome or event, from any OS thread."""
        self._reports.put(report)

    def clean_up(self, function: Callable[[], object]) -> None:
        """Call a function that may block, for a call that is ending with an error and can no longer yield."""
        function()

    def _take_reports(self) -> list[object]:
        return [self._reports.get_nowait() for _ in range(self._reports.qsize())]

    def _start(self, tasks: list[Task]) -> None:
        coroutines = []
        for task in tasks:
            task.is_running = True
            if self.needs_thread(task):
                in_background(partial(contextvars.copy_context().run, self._run_on_thread, task, task.attempts))
            else:
                coroutines.append(task)
        if coroutines:
            self._on_loop(partial(self._spawn, coroutines))

    def _on_loop(self, function: Callable[[], None]) -> None:
        call_on(background_loop(), function)

    def _spawn(self, tasks: list[Task]) -> None:
        import asyncio

        create_task = asyncio.get_running_loop().create_task
        for task in tasks:
            self._coroutines[task] = create_task(self._run_as_coroutine(task, task.attempts))

    def cancel(self, task: Task) -> None:
        """Stop a task if it is async. An OS thread cannot be stopped."""
        if not self.needs_thread(task):
            self._on_loop(partial(self._cancel, task))

    def _cancel(self, task: Task) -> None:
        if coroutine := self._coroutines.get(task):
            coroutine.cancel()

    def _run_on_thread(self, task: Task, attempt: int) -> None:
        try:
            self.post(run_blocking(task, attempt))
        except BaseException as error:
            self.post(Outcome(task, attempt, None, error))

    async def _run_as_coroutine(self, task: Task, attempt: int) -> None:
        try:
            outcome = Outcome(task, attempt, await start(task, task.action.acall), None)
        except BaseException as error:
            outcome = Outcome(task, attempt, None, _own_failure(error) or error)
        if task.attempts == attempt:
            del self._coroutines[task]
        self._post_from_loop(outcome)

    def _post_from_loop(self, report: object) -> None:
        self.post(report)

    def _wait(self, seconds: float) -> list[object]:
        try:
            return [self._reports.get(timeout=seconds), *self._take_reports()]
        except queue.Empty:
            return []

    def _carry_out(self, instruction: object) -> object:
        if isinstance(instruction, Write):
            return instruction.batcher.wait(instruction)
        if isinstance(instruction, Wait):
            return self._wait(instruction.seconds)
        if isinstance(instruction, Read):
            return instruction.function()
        assert isinstance(instruction, list)
        self._start(instruction)
        return None

    def _as_thrown(self, error: BaseException) -> BaseException:
        """A call tidies up through more instructions, which it could not yield after a GeneratorExit."""
        if type(error) is not GeneratorExit:
            return error
        self._is_closed = True
        return StreamClosed()

    def _check_open(self) -> None:
        """A call that finds its turn cancelled while it tidies up still has events, which nobody can be given."""
        if self._is_closed:
            raise StreamClosed

    def events(self, steps: Steps[T]) -> "Generator[AnyEvent, None, T | None]":
        """Drive a call, and yield its events."""
        try:
            instruction = next(steps)
            while True:
                try:
                    if isinstance(instruction, Event):
                        self._check_open()
                        reply: object = yield cast("AnyEvent", instruction)
                    else:
                        reply = self._carry_out(instruction)
                except BaseException as error:
                    instruction = steps.throw(self._as_thrown(error))
                else:
                    instruction = steps.send(reply)
        except StopIteration as stop:
            return cast(T, stop.value)
        except StreamClosed:
            return None
        finally:
            steps.close()

    def result(self, steps: Steps[T]) -> T:
        """Drive a call that yields no events."""
        try:
            next(self.events(steps))
        except StopIteration as stop:
            return cast(T, stop.value)
        raise AssertionError("Only a streamed call yields events.")


class AsyncDriver(Driver):
    """Drives a call on the caller's event loop. Plain functions run on background threads."""

    is_async = True
    loop: "asyncio.AbstractEventLoop"
    _value: object = None
    _waiter: "asyncio.Future[None] | None" = None
    _lease_timer: "asyncio.TimerHandle | None" = None
    _next_lease_check = 0.0
    _awaiting: "asyncio.Task[object] | None" = None
    _lost: Exception | None = None
    _cancellation: BaseException | None = None
    """A cancellation that came during a write. The call hears how the write ended before it hears of this."""
    _is_cancelled = False

    def __init__(self) -> None:
        super().__init__()
        self._clean_ups: list[Callable[[], object]] = []

    def needs_thread(self, task: Task) -> bool:
        return task.action.acall is None

    def post(self, report: object) -> None:
        self._reports.put(report)
        if self._waiter:
            wake(self.loop, self._wake)

    def clean_up(self, function: Callable[[], object]) -> None:
        self._clean_ups.append(function)

    def _post_from_loop(self, report: object) -> None:
        self._reports.put(report)
        if self._waiter:
            self._wake()

    def _on_loop(self, function: Callable[[], None]) -> None:
        function()

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    async def _await_reports(self, seconds: float) -> list[object]:
        # The waiter is set before the look, so that a thread that posts in between wakes it.
        waiter = self._waiter = self.loop.create_future()
        if self._reports.empty():
            timer = self.loop.call_later(seconds, self._wake)
            try:
                await waiter
            finally:
                timer.cancel()
        self._waiter = None
        return self._take_reports()

    def _check_lease(self) -> None:
        """While a task is awaited in place, nothing else would notice that the thread has been cancelled."""
        self._lease_timer = None
        if self._awaiting and self.still_wanted:
            try:
                if self.loop.time() >= self._next_lease_check:
                    self.still_wanted()
                    self._next_lease_check = self.loop.time() + POLL_SECONDS
                self._lease_timer = self.loop.call_at(self._next_lease_check, self._check_lease)
            except Exception as error:
                self._lost = error
                self._awaiting.cancel()

    async def _await_in_place(self, task: Task) -> Outcome:
        import asyncio

        current = self._awaiting = asyncio.current_task(self.loop)
        assert current
        # The commit before this task has just shown that the thread is ours.
        self._next_lease_check = self.loop.time() + POLL_SECONDS
        self._lease_timer = self._lease_timer or self.loop.call_at(self._next_lease_check, self._check_lease)
        task.is_running = True
        try:
            return Outcome(task, task.attempts, await start(task, task.action.acall), None)
        except Exception as error:
            return Outcome(task, task.attempts, None, error)
        except BaseException as error:
            if failure := _own_failure(error):
                return Outcome(task, task.attempts, None, failure)
            raise
        finally:
            self._awaiting = None
            if self._lost and not current.uncancel():
                raise self._lost from None

    async def _write(self, write: Write) -> object:
        """A write cannot be called back, so a cancelled call still waits a little to hear how it ended."""
        import asyncio

        done = write.batcher.submit(write, self.loop)
        if not self._is_cancelled:
            try:
                await done
            except asyncio.CancelledError as cancellation:
                self._cancellation, self._is_cancelled = cancellation, True
                done = write.future = self.loop.create_future()
        if not write.is_done:
            await asyncio.wait([done], timeout=WRITE_GRACE_SECONDS)
        if not write.is_done:
            raise asyncio.CancelledError
        return write.result()

    async def _acarry_out(self, instruction: object) -> object:
        if isinstance(instruction, Task):
            return await self._await_in_place(instruction)
        if isinstance(instruction, Wait):
            return await self._await_reports(instruction.seconds)
        if isinstance(instruction, Read):
            return await in_thread(instruction.function)
        assert isinstance(instruction, list)
        self._start(instruction)
        return None

    async def aevents(self, steps: Steps[object]) -> "AsyncGenerator[AnyEvent, None]":
        """Drive a call, and yield its events."""
        import asyncio

        self.loop = asyncio.get_running_loop()
        try:
            instruction = next(steps)
            while True:
                try:
                    if isinstance(instruction, Write):
                        reply = await self._write(instruction)
                    elif self._cancellation:
                        raise self._cancellation
                    elif isinstance(instruction, Event):
                        self._check_open()
                        reply = yield cast("AnyEvent", instruction)
                    else:
                        reply = await self._acarry_out(instruction)
                except BaseException as error:
                    if isinstance(error, asyncio.CancelledError):
                        self._cancellation, self._is_cancelled = None, True
                    instruction = steps.throw(self._as_thrown(error))
                else:
                    instruction = steps.send(reply)
        except StopIteration as stop:
            self._value = stop.value
        except StreamClosed:
            pass
        finally:
            steps.close()
            await self._end()

    async def _end(self) -> None:
        import asyncio

        if self._lease_timer:
            self._lease_timer.cancel()
        for function in self._clean_ups:
            done = self.loop.create_future()
            in_background(partial(self._clean_up_and_tell, function, done))
            await asyncio.wait([done], timeout=WRITE_GRACE_SECONDS if self._is_cancelled else None)
        if self._cancellation:
            raise self._cancellation

    def _clean_up_and_tell(self, function: Callable[[], object], done: "asyncio.Future[None]") -> None:
        try:
            function()
        finally:
            call_on(self.loop, done.set_result, None)

    async def aresult(self, steps: Steps[T]) -> T:
        """Drive a call that yields no events."""
        async for _ in self.aevents(steps):
            raise AssertionError("Only a streamed call yields events.")
        return cast(T, self._value)
