"""Handing threads to the workers, and following them. Each call writes to the store first, and then wakes a worker."""

import math
import time
from collections.abc import AsyncGenerator, Generator, Mapping
from datetime import timedelta
from functools import partial
from typing import Any, Generic

from temporalio.service import RPCError

from stepgraph.archive.archive import Age, async_form
from stepgraph.archive.history import PAGE, Tail
from stepgraph.archive.results import FINISHED, Run, S
from stepgraph.background import wait_for
from stepgraph.errors import PauseClosedError, ThreadBusyError, WorkerError
from stepgraph.runtime.calls.call import thread_name
from stepgraph.runtime.drivers import AsyncDriver, Driver
from stepgraph.runtime.events import Event, Finished, NodeFinished, Paused
from stepgraph.runtime.instructions import Read, Steps, Wait
from stepgraph.runtime.options import Answers
from stepgraph.runtime.runtime import Runtime
from stepgraph.stores.base import unknown
from stepgraph.workers.connection import Temporal, check_setting, connect
from stepgraph.workers.inbox import Inbox, deadline_of
from stepgraph.workers.workflow import wake

POLL_SECONDS = 0.25
LONGEST_DELAY = 100 * 365 * 86_400


def _seconds(span: Age, name: str, most: float = math.inf) -> float:
    seconds = span.total_seconds() if isinstance(span, timedelta) else span
    if not isinstance(seconds, int | float) or not 0 <= seconds <= most:
        raise WorkerError(f"{name} is a timedelta or a number of seconds from now, not {span!r}.")
    return seconds


def _new_events(tail: Tail) -> list[Event]:
    events: list[Event] = []
    while not events and (page := tail.read(PAGE)):
        events += (
            NodeFinished(checkpoint.id, checkpoint.changes, node=node, where=checkpoint.where)
            for checkpoint in page
            for node in checkpoint.nodes
        )
    return events


class Client(Generic[S]):
    """`runtime` has the workers' graph and store. It checks inputs and answers here, and runs no node.

    `temporal` is a server's host:port, which is reached on first use, or a client of the SDK.
    """

    def __init__(
        self, runtime: Runtime[S], temporal: Temporal, *, queue: str = "stepgraph", namespace: str = "default"
    ) -> None:
        check_setting(runtime, queue)
        self.runtime, self.queue = runtime, queue
        self._temporal, self._namespace = temporal, namespace

    def submit(
        self,
        input: Any = None,
        *,
        thread: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        request_id: str | None = None,
        delay: Age | None = None,
    ) -> str:
        """Have a worker run a turn, after `delay` and after the thread's earlier turns have ended. Returns the thread.

        A wrong input raises StateError here. A repeated `request_id` adds no turn.
        """
        inbox = Inbox(self.runtime, thread_name(thread, request_id))
        seconds = 0 if delay is None else _seconds(delay, "delay", LONGEST_DELAY)
        self._connect()
        inbox.submit(input, metadata, request_id, seconds)
        self.wake(inbox.thread)
        return inbox.thread

    def answer(self, thread: str, answers: Answers = None, *, by: str | None = None) -> None:
        """Store the answers, and have a worker go on. With none, it goes on after a failure or a breakpoint.

        Raises PauseError, and changes nothing, unless every answer is good.
        """
        inbox = Inbox(self.runtime, thread)
        self._connect()
        while not self._answered(inbox, answers, by):
            time.sleep(POLL_SECONDS / 5)
        self.wake(inbox.thread)

    def wake(self, thread: str) -> None:
        """Have a worker do whatever is due: go on with a stalled thread, keep a deadline, or begin a waiting input.

        It answers nothing, so it is safe at any time. Use it for a thread that was run or changed without this class.
        """
        Inbox(self.runtime, thread).clear_notice()
        try:
            wait_for(wake(self._connect(), self.queue, thread))
        except RPCError as cause:
            error = WorkerError(
                f"Thread {thread!r} is stored, but Temporal did not take the call ({cause}). "
                f"When it is back, call wake({thread!r}) to have a worker go on."
            )
            error.thread = thread
            raise error from cause

    def cancel(self, thread: str) -> Run[S]:
        """End the thread's unfinished turn, wherever it runs, and drop the submissions that wait behind it.

        If no turn is unfinished, the first of those is recorded as a cancelled turn. It needs only the store.
        """
        return Inbox(self.runtime, thread).cancel()

    def wait(self, thread: str, timeout: Age | None = None) -> Run[S]:
        """The thread once it is paused or has failed, or all its submissions have ended.

        Raises TimeoutError, which leaves the run going, or WorkerError if the workers have given up on it.
        """
        return Driver().result(self._wait(thread, timeout))

    async def await_(self, thread: str, timeout: Age | None = None) -> Run[S]:
        """`wait` for async code."""
        return await AsyncDriver().aresult(self._wait(thread, timeout))

    def events(self, thread: str, after: int = -1) -> Generator[Event, None, object]:
        """A `NodeFinished` for each node of each checkpoint above `after`, then `Paused` if so, then `Finished`.

        They are read from the store until `wait` would return, so there are no tokens, and `changes` is the whole
        checkpoint's.
        """
        return Driver().events(self._events(thread, after))

    def aevents(self, thread: str, after: int = -1) -> AsyncGenerator[Event, None]:
        """`events` for `async for`."""
        return AsyncDriver().aevents(self._events(thread, after))

    asubmit = async_form(submit)
    aanswer = async_form(answer)
    awake = async_form(wake)
    acancel = async_form(cancel)

    def _connect(self) -> Any:
        if isinstance(self._temporal, str):
            self._temporal = wait_for(connect(self._temporal, self._namespace))
        return self._temporal

    def _answered(self, inbox: Inbox, answers: Answers, by: str | None) -> bool:
        """False if a writer has the thread and the pauses are still open, as when two people answer one each."""
        if not answers and ((info := inbox.info()) is None or info.status in FINISHED) and inbox.waiting(1):
            return True
        try:
            self.runtime.answer(inbox.thread, answers, by=by)
        except ThreadBusyError:
            still_open = [pause.id for pause in info.pauses] if (info := inbox.info()) else []
            for name in (name for name in answers or () if name not in still_open):
                raise PauseClosedError(
                    f"Thread {inbox.thread!r} has no open pause {name!r:.60}: it is unknown or already answered."
                ) from None
            # A failed thread that someone merely looks at is busy too, and that caller will not go on with it.
            return not answers and not (info and info.status in ("failed", "paused"))
        return True

    def _at_rest(self, inbox: Inbox) -> Run[S] | None:
        """The thread, if the workers have nothing left to do for it."""
        # The inbox is read first, since an input leaves it only after it has become a turn.
        waiting, info = inbox.waiting(1), inbox.info()
        if info is None or info.status in FINISHED:
            is_due = bool(waiting)
        else:
            is_due = info.status in ("running", "stalled") or (deadline_of(info) or math.inf) <= time.time()
        if is_due and (reason := inbox.notice(info)):
            raise WorkerError(
                f"The workers gave up on thread {inbox.thread!r}. {reason} "
                f"Once that is mended, call wake({inbox.thread!r}); or cancel the thread."
            )
        if is_due:
            return None
        if info is None:
            raise unknown(inbox.thread)
        run = self.runtime.get(inbox.thread)
        return run if run.updated == info.updated else None

    def _wait(self, thread: str, timeout: Age | None) -> Steps[Run[S]]:
        inbox, pause = Inbox(self.runtime, thread), 0.01
        seconds = math.inf if timeout is None else _seconds(timeout, "timeout")
        deadline = time.monotonic() + seconds
        while not (run := (yield Read(partial(self._at_rest, inbox)))):
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"Thread {thread!r} is still under way after {seconds:g} seconds.")
            yield Wait(pause := min(POLL_SECONDS, pause * 1.5, left))
        return run  # type: ignore[no-any-return]

    def _events(self, thread: str, after: int) -> Steps[None]:
        inbox, tail, run = Inbox(self.runtime, thread), None, None
        while not run:
            run = yield Read(partial(self._at_rest, inbox))
            if not tail and (yield Read(inbox.info)):
                tail = yield Read(partial(self.runtime.tail, thread, after=after, children=True))
            while tail and (events := (yield Read(partial(_new_events, tail)))):
                for event in events:
                    if not run or event.checkpoint <= run.checkpoint:
                        yield event
            if not run:
                yield Wait(POLL_SECONDS / 2)
        if run.status == "paused":
            yield Paused(run.pauses)
        yield Finished(run)
