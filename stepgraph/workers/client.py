"""Handing threads to the workers, and following them. A call is complete once it has written to the store."""

import math
import time
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Generic, Literal

from stepgraph.archive.async_forms import async_form
from stepgraph.archive.results import Out, Run, S
from stepgraph.archive.schedules import Schedule
from stepgraph.durations import Duration, to_seconds
from stepgraph.errors import PauseClosedError, ThreadBusyError, WorkerError
from stepgraph.event_types import AnyEvent
from stepgraph.keywords import suggests_keywords
from stepgraph.runtime.drivers import AsyncDriver, Driver
from stepgraph.runtime.options import Answers
from stepgraph.runtime.runtime import Runtime
from stepgraph.stores.base import Head
from stepgraph.workers import following
from stepgraph.workers.due import hand_over, is_set_aside, take_back
from stepgraph.workers.scheduler import Scheduler, remove_schedule
from stepgraph.workers.settings import DEFAULT_QUEUE, Temporal, check_settings

if TYPE_CHECKING:
    from stepgraph.workers.connection import Waker

BUSY_SECONDS = 0.01
LONGEST_DELAY = 100 * 365 * 86_400


def _seconds(span: Duration, option: str, most: float = math.inf) -> float:
    refusal = WorkerError(f"{option} is a timedelta or a number of seconds from now, not {span!r}.")
    try:
        seconds = to_seconds(span, option, WorkerError)
    except WorkerError:
        raise refusal from None
    if seconds > most:
        raise refusal
    return seconds


@suggests_keywords
class Client(Generic[S, Out]):
    """Gives work to the workers of one queue, and follows it. It checks inputs and answers, and runs no node.

    Args:
        runtime: The workers' graph and store.
        temporal: For workers on Temporal: the server's host:port, which is reached on first use, or a client of its
            SDK. Without it, the work is for embedded workers.
        queue: The name of the workers' queue.
        namespace: Temporal's namespace. By default it is that of the SDK's settings, such as TEMPORAL_NAMESPACE.

    Attributes:
        runtime: As given.
        queue: As given.

    Raises:
        WorkerError: If the store is in memory, or an option is wrong.
    """

    def __init__(
        self,
        runtime: Runtime[S, Out],
        temporal: "Temporal | None" = None,
        *,
        queue: str = DEFAULT_QUEUE,
        namespace: str | None = None,
    ) -> None:
        check_settings(runtime, temporal, queue, namespace)
        self.runtime, self.queue = runtime, queue
        self._scheduler = Scheduler(runtime, queue)
        self._waker: Waker | None = None
        if temporal is not None:
            from stepgraph.workers import connection

            self._waker = connection.Waker(temporal, namespace, queue)

    def submit(
        self,
        input: object = None,
        *,
        thread: str | None = None,
        metadata: Mapping[str, object] | None = None,
        request_id: str | None = None,
        delay: Duration | None = None,
        if_busy: Literal["queue", "steer", "cancel", "reject"] = "queue",
        by: str | None = None,
    ) -> str:
        """Store a turn for a worker to run.

        Args:
            input: As for `Runtime.run`.
            thread: The thread's name. Without it, a new thread gets a random one.
            metadata: Labels for the thread.
            request_id: Makes the call safe to repeat. A repeated one adds no turn.
            delay: Start no sooner than this from now, in seconds or as a `timedelta`.
            if_busy: What to do if the thread has an unfinished turn. With "queue" the input waits for the turns before
                it. With "steer" it joins that turn before its next model call. "cancel" ends that turn first, and
                "reject" raises ThreadError.
            by: Who starts the turn.

        Returns:
            The thread's name.

        Raises:
            StateError: If the input does not fit the state. Nothing is stored.
            WorkerError: If `delay` is wrong, or Temporal cannot be reached.
        """
        seconds = 0 if delay is None else _seconds(delay, "delay", LONGEST_DELAY)
        self._connect()
        run = self.runtime.accept(
            input,
            thread=thread,
            metadata=metadata,
            request_id=request_id,
            delay=seconds,
            if_busy=if_busy,
            by=by,
            queue=self.queue,
        )
        self._tell_workers(run.head)
        return run.thread

    def answer(self, thread: str, answers: Answers = None, *, by: str | None = None, roles: Iterable[str] = ()) -> None:
        """Store answers, and have a worker go on.

        Args:
            thread: The thread's name.
            answers: A value for each pause id to answer. With none, the thread goes on after a failure or a breakpoint.
            by: Who gives the answers.
            roles: The roles that this person has, for gates that need one.

        Raises:
            PauseError: Unless every answer is good. Nothing is stored.
            UnknownThreadError: If there is no such thread.
        """
        self._connect()
        while True:
            try:
                head = self.runtime.answer(thread, answers, by=by, roles=roles, queue=self.queue).head
            except ThreadBusyError:
                going_on = self._going_on_anyway(thread, answers)
                if going_on is None:
                    time.sleep(BUSY_SECONDS)
                    continue
                head = going_on
            self._tell_workers(head)
            return

    def signal(self, thread: str, name: str, value: object = None, *, request_id: str | None = None) -> None:
        """Store a signal for a `WaitFor`, and have a worker go on if the thread waits for it. An early one is kept.

        Args:
            thread: The thread's name.
            name: The signal's name.
            value: Its value.
            request_id: Makes the call safe to repeat. A second signal with this name and id is ignored.

        Raises:
            PauseError: If the thread waits for this signal, and the value does not fit its field.
            UnknownThreadError: If there is no such thread.
        """
        self._connect()
        # The thread is handed over first, so that a sender who dies in between has stored no signal that nobody takes.
        if info := self.runtime.info(thread):
            hand_over(self.runtime, info.head, self.queue)
        self._tell_workers(self.runtime.signal(thread, name, value, request_id=request_id).head)

    def undo(self, thread: str, *, by: str | None = None) -> None:
        """Have a worker undo the finished work of the thread's latest turn, newest first. It ends `cancelled`.

        If the thread is being run, this first waits until that run ends or pauses.

        Args:
            thread: The thread's name.
            by: Who asks for it.

        Raises:
            UnknownThreadError: If there is no such thread.
        """
        self._connect()
        self._tell_workers(self.runtime.request_undo(thread, by=by, if_busy="wait", queue=self.queue).head)

    def wake(self, thread: str) -> None:
        """Hand over a thread that was run without this class, or try again with one that the workers have set aside.

        It answers nothing, so it is safe at any time.

        Args:
            thread: The thread's name.
        """
        self._connect()
        info = self.runtime.info(thread)
        if info is None:
            return
        if is_set_aside(info.head):
            take_back(self.runtime, info.head)
            info = self.runtime.info(thread) or info
        self._tell_workers(info.head)

    def cancel(self, thread: str) -> Run[S, Out]:
        """End the thread's unfinished turn, wherever it runs, and drop the submissions that wait behind it.

        Args:
            thread: The thread's name.

        Raises:
            UnknownThreadError: If there is no such thread.
        """
        return self.runtime.cancel(thread, drop_queued=True)

    def wait(self, thread: str, timeout: Duration | None = None) -> Run[S, Out]:
        """Wait until the thread is paused or has failed, or all its submissions have ended.

        Args:
            thread: The thread's name.
            timeout: The longest time to wait, in seconds or as a `timedelta`.

        Raises:
            TimeoutError: If the time runs out. The run goes on.
            UnknownThreadError: If there is no such thread.
            WorkerError: If the workers have set the thread aside.
        """
        driver = Driver()
        return driver.result(following.wait(self.runtime, driver, thread, _limit(timeout)))

    async def await_(self, thread: str, timeout: Duration | None = None) -> Run[S, Out]:
        """`wait` for async code.

        Args:
            thread: The thread's name.
            timeout: The longest time to wait, in seconds or as a `timedelta`.

        Raises:
            TimeoutError: If the time runs out. The run goes on.
            UnknownThreadError: If there is no such thread.
            WorkerError: If the workers have set the thread aside.
        """
        driver = AsyncDriver()
        return await driver.aresult(following.wait(self.runtime, driver, thread, _limit(timeout)))

    def events(self, thread: str, after: int = -1) -> Generator[AnyEvent[S, Out], None, object]:
        """Follow a thread until `wait` would return.

        There is a `NodeFinished` for each node, then `Paused` if so, then `Finished`. They are read from the store, so
        there are no tokens, and `changes` is the whole checkpoint's.

        Args:
            thread: The thread's name.
            after: Only the nodes of checkpoints with a higher id.

        Raises:
            UnknownThreadError: If there is no such thread.
            WorkerError: If the workers have set the thread aside.
        """
        driver = Driver()
        return driver.events(following.events(self.runtime, driver, thread, after))

    def aevents(self, thread: str, after: int = -1) -> AsyncGenerator[AnyEvent[S, Out], None]:
        """`events` for `async for`.

        Args:
            thread: The thread's name.
            after: Only the nodes of checkpoints with a higher id.

        Raises:
            UnknownThreadError: If there is no such thread.
            WorkerError: If the workers have set the thread aside.
        """
        driver = AsyncDriver()
        return driver.aevents(following.events(self.runtime, driver, thread, after))

    def schedule(
        self,
        name: str,
        cron: str,
        input: object = None,
        *,
        timezone: str = "UTC",
        metadata: Mapping[str, object] | None = None,
    ) -> Schedule:
        """Have the workers start a thread at each tick of a cron expression. It replaces a schedule of that name.

        After downtime, all the missed ticks together start one thread. Calling this at each start-up is safe.

        Args:
            name: The schedule's name. Its threads have it as the metadata "schedule".
            cron: Minute, hour, day, month and weekday, as in "30 9 * * MON-FRI". A sixth field in front is the second.
            input: What each thread starts with, as for `Runtime.run`.
            timezone: The time zone in which `cron` is read, such as "Europe/Paris".
            metadata: More labels for each thread.

        Raises:
            StateError: If the input does not fit the state.
            WorkerError: If `cron` or `timezone` is wrong, or another queue has a schedule of this name.
        """
        return self._scheduler.set(name, cron, input, timezone, metadata)

    def schedules(self) -> list[Schedule]:
        """List this queue's schedules, by name."""
        return self._scheduler.schedules()

    def unschedule(self, name: str) -> None:
        """Remove a schedule. The threads that it has started go on.

        Args:
            name: The schedule's name.

        Raises:
            WorkerError: If there is no such schedule.
        """
        remove_schedule(self.runtime.store, name)

    asubmit = async_form(submit)
    aanswer = async_form(answer)
    asignal = async_form(signal)
    aundo = async_form(undo)
    awake = async_form(wake)
    acancel = async_form(cancel)
    aschedule = async_form(schedule)
    aschedules = async_form(schedules)
    aunschedule = async_form(unschedule)

    def _connect(self) -> None:
        """A wrong address fails the call before anything is stored."""
        if self._waker:
            self._waker.connect()

    def _tell_workers(self, head: Head) -> None:
        hand_over(self.runtime, head, self.queue)
        # Whoever runs a thread looks at its inbox at the end. Waking it would only fill its workflow's history.
        if self._waker and head.status != "running":
            self._waker.wake(head.thread)

    def _going_on_anyway(self, thread: str, answers: Answers) -> Head | None:
        """The head of a busy thread that needs no answer. It is None if the answer is to be tried again."""
        info = self.runtime.info(thread)
        if info is None:
            return None
        still_open = [pause.id for pause in info.pauses]
        closed = [name for name in answers or () if name not in still_open]
        if closed:
            raise PauseClosedError(
                f"Thread {thread!r} has no open pause {closed[0]!r:.60}: it is unknown or already answered."
            ) from None
        # A failed or paused thread that someone merely looks at is busy too, and that caller will not go on with it.
        return None if answers or info.status in ("failed", "paused") else info.head


def _limit(timeout: Duration | None) -> float:
    return math.inf if timeout is None else _seconds(timeout, "timeout")
