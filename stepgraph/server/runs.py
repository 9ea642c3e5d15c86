"""The runs that this process carries out. Each is a task of its own, so a caller who hangs up does not stop it."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Coroutine, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from typing import Any, Protocol

from stepgraph.archive.results import Run
from stepgraph.runtime.events import Event, Finished, NodeFinished, Paused
from stepgraph.runtime.runtime import Runtime
from stepgraph.server.problems import log

BACKLOG = 10_000
"""How many live events wait for a slow listener. It loses the oldest, and never a checkpoint."""


class Workers(Protocol):
    """Where background runs go, if not to this process. `stepgraph.workers.Client` is one."""

    async def asubmit(
        self,
        input: Any,
        *,
        thread: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        request_id: str | None = None,
    ) -> str: ...

    async def aanswer(self, thread: str, answers: Mapping[str, Any] | None = None, *, by: str | None = None) -> Any: ...

    async def acancel(self, thread: str) -> Run: ...

    async def awake(self, thread: str) -> None: ...


class Listener:
    def __init__(self, events: deque[Event]) -> None:
        self.events = events
        self.woken = asyncio.Event()


class LiveRun:
    """A run under way, and those who listen. `settled` is the latest checkpoint that it has announced."""

    task: "asyncio.Task[None]"

    def __init__(self) -> None:
        self.began = time.time()
        self.settled = -1
        self.has_begun = self.over = False
        self.result: Run | None = None
        """Stays None if the run fails."""
        self._open_step: deque[Event] = deque(maxlen=BACKLOG)
        self._listeners: set[Listener] = set()

    @contextmanager
    def listen(self) -> Iterator[Listener]:
        """A listener starts with the events since the last checkpoint, so that it gets a reply from its first word."""
        self._listeners.add(listener := Listener(self._open_step.copy()))
        try:
            yield listener
        finally:
            self._listeners.remove(listener)

    def publish(self, event: Event) -> None:
        if isinstance(event, Finished):
            self.result = event.run
        if isinstance(event, Finished | Paused):
            return
        self._open_step.append(event)
        if isinstance(event, NodeFinished):
            self.settled = event.checkpoint
            self._open_step.clear()
        for listener in self._listeners:
            listener.events.append(event)
            listener.woken.set()

    def end(self) -> None:
        self.over = True
        for listener in self._listeners:
            listener.woken.set()


class Runs:
    def __init__(self, runtime: Runtime, workers: Workers | None) -> None:
        self._runtime, self._workers = runtime, workers
        self._tasks: set[asyncio.Task[None]] = set()
        self.live: dict[str, LiveRun] = {}
        self.closing = False

    async def launch(self, thread: str, events: AsyncGenerator[Event, None]) -> LiveRun:
        """Return once the input or the answers are stored, or raise the error that refused them."""
        live, stored = LiveRun(), asyncio.get_running_loop().create_future()
        live.task = self._start(self._carry(thread, events, live, stored))
        await asyncio.shield(stored)
        return live

    def _start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _hand_back(self, thread: str, workers: Workers) -> None:
        """The workers keep the thread's deadlines and the inputs that wait behind it, and did not see it move."""
        try:
            await workers.awake(thread)
        except Exception:
            log.exception("The workers could not be told of thread %r.", thread)

    async def _carry(
        self, thread: str, events: AsyncGenerator[Event, None], live: LiveRun, stored: "asyncio.Future[None]"
    ) -> None:
        try:
            async with aclosing(events):
                async for event in events:
                    # A run's first event follows its first commit.
                    if not stored.done():
                        stored.set_result(None)
                    # A repeated request only reports on a run, which may be under way here.
                    if not (live.has_begun or isinstance(event, Finished | Paused)):
                        self.live[thread], live.has_begun = live, True
                    live.publish(event)
            if self._workers:
                self._start(self._hand_back(thread, self._workers))
        except Exception as error:
            if stored.done():
                log.error("The run of thread %r failed.", thread, exc_info=error)
            else:
                stored.set_exception(error)
        finally:
            stored.cancel()
            live.end()
            if self.live.get(thread) is live:
                del self.live[thread]

    async def close(self, patience: float) -> None:
        """Stop each run after its step, or in mid-step once `patience` is spent. Their threads can be resumed."""
        self.closing = True
        for thread in self.live:
            self._runtime.stop(thread)
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._tasks), patience)
