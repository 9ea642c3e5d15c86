"""Where the server's runs are carried out: in this process, or by workers. Nothing else starts one or waits for one.

A run in this process is a task of its own, so a caller who hangs up does not stop it.
"""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Protocol

from stepgraph.archive.results import Run
from stepgraph.background import in_thread
from stepgraph.graphs.callbacks import signature_of
from stepgraph.runtime.events import Event, Finished, Paused
from stepgraph.runtime.options import IfBusy
from stepgraph.runtime.runtime import Runtime
from stepgraph.server.callers import Caller
from stepgraph.server.live import Listener, LiveRun
from stepgraph.server.problems import log

POLL_SECONDS = 0.2
"""How often a stream looks at a thread that another process runs."""

MakeDeps = Callable[[], object] | Callable[[Caller], object]


class Workers(Protocol):
    """Where background runs go, if not to this process. `stepgraph.workers.Client` is one."""

    async def asubmit(
        self,
        input: object,
        *,
        thread: str | None = None,
        metadata: Mapping[str, object] | None = None,
        request_id: str | None = None,
    ) -> str:
        """Store a turn for a worker to run, and return its thread."""

    async def aanswer(
        self, thread: str, answers: Mapping[str, object] | None = None, *, by: str | None = None
    ) -> object:
        """Store answers, for a worker to go on from."""

    async def acancel(self, thread: str) -> Run:
        """End the thread's unfinished turn."""

    async def awake(self, thread: str) -> None:
        """Tell the workers that another process has moved the thread on."""


@dataclass(frozen=True)
class Turn:
    """A caller's input for a thread. The attributes are those of `Runtime.run`."""

    thread: str
    input: object
    request_id: str | None = None
    if_busy: IfBusy = "reject"


def wants_caller(make_deps: Callable[..., object]) -> bool:
    """Whether a `deps` function takes the caller: its first parameter has no default, or is named `caller`.

    Raises:
        TypeError: If it is no function, or needs more than the caller.
    """
    if not callable(make_deps):
        raise TypeError(f"deps is a function that makes a run's deps, not a {type(make_deps).__name__}.")
    signature = signature_of(make_deps)
    if signature is None:
        return False
    with suppress(TypeError):
        signature.bind()
        return next(iter(signature.parameters), None) == "caller"
    try:
        signature.bind(None)
    except TypeError:
        raise TypeError(f"deps must take () or (caller), but takes {signature}.") from None
    return True


class Runs:
    """Starts, resumes and stops runs for the server.

    `start` and `resume` return once the input or the answers are stored, or raise the error that refused them. They
    give a listener that has every event of the run, or None if the run went to the workers.

    Attributes:
        live: The runs under way in this process, by thread.
        closing: Whether the server is stopping.
    """

    def __init__(self, runtime: Runtime, deps: Callable[..., object] | None, workers: Workers | None) -> None:
        self._runtime, self._workers = runtime, workers
        self._make_deps = deps
        self._deps_wants_caller = deps is not None and wants_caller(deps)
        self._tasks: set[asyncio.Task[None]] = set()
        self.live: dict[str, LiveRun] = {}
        self.closing = False

    async def start(self, caller: Caller, turn: Turn, *, background: bool = False) -> Listener | None:
        """Add a turn to a thread, or start one. A run in the `background` goes to the workers, if there are any."""
        if self._workers and background:
            await self._workers.asubmit(
                turn.input, thread=turn.thread, metadata=caller.scope, request_id=turn.request_id
            )
            return None
        events = self._runtime.astream(
            turn.input,
            thread=turn.thread,
            metadata=caller.scope,
            request_id=turn.request_id,
            if_busy=turn.if_busy,
            deps=await self._deps(caller),
        )
        return await self._launch(turn.thread, events)

    async def resume(
        self, caller: Caller, thread: str, answers: Mapping[str, object], *, background: bool = False
    ) -> Listener | None:
        """Store the caller's answers, if there are any, and go on."""
        if self._workers and background:
            await self._workers.aanswer(thread, answers, by=caller.name)
            return None
        events = self._runtime.astream_resume(thread, answers, by=caller.name, deps=await self._deps(caller))
        return await self._launch(thread, events)

    async def cancel(self, thread: str) -> Run:
        """End the thread's unfinished turn, wherever it runs."""
        return await (self._workers or self._runtime).acancel(thread)

    def will_go_on(self, status: str) -> bool:
        """Whether a thread with this status moves on by itself. One that waits for a worker is stalled."""
        return status == "running" or (status == "stalled" and self._workers is not None)

    async def wait_for_change(self, thread: str) -> None:
        """Return when a thread that another process runs may have changed. Returning early does no harm."""
        await asyncio.sleep(POLL_SECONDS)

    async def close(self, patience: float) -> None:
        """Stop each run after its step, or in mid-step once `patience` is spent. Their threads can be resumed."""
        self.closing = True
        for thread in self.live:
            self._runtime.stop(thread)
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._tasks), patience)

    async def _deps(self, caller: Caller) -> object:
        if self._make_deps is None:
            return None
        arguments = [caller] if self._deps_wants_caller else []
        deps = await in_thread(self._make_deps, *arguments)
        return await deps if inspect.iscoroutine(deps) else deps

    async def _launch(self, thread: str, events: AsyncGenerator[Event, None]) -> Listener:
        live = LiveRun()
        listener = live.listen()
        stored = asyncio.get_running_loop().create_future()
        live.task = self.spawn(self._carry_out(thread, events, live, stored))
        await asyncio.shield(stored)
        return listener

    def spawn(self, work: Coroutine[object, object, None]) -> "asyncio.Task[None]":
        """Start a task that outlives its request. A server that stops waits for it."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _carry_out(
        self, thread: str, events: AsyncGenerator[Event, None], live: LiveRun, stored: "asyncio.Future[None]"
    ) -> None:
        try:
            async with aclosing(events):
                async for event in events:
                    if not live.has_begun:
                        self._note_first_event(thread, event, live, stored)
                    live.publish(event)
            if self._workers:
                self.spawn(self._tell_workers(thread, self._workers))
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

    def _note_first_event(self, thread: str, event: Event, live: LiveRun, stored: "asyncio.Future[None]") -> None:
        # A run's first event follows its first commit.
        if not stored.done():
            stored.set_result(None)
        # A repeated request only reports on a run, which may be under way here.
        if not isinstance(event, Finished | Paused):
            live.has_begun = True
            self.live[thread] = live

    async def _tell_workers(self, thread: str, workers: Workers) -> None:
        """The workers keep the thread's deadlines and the inputs that wait behind it, and did not see it move."""
        try:
            await workers.awake(thread)
        except Exception:
            log.exception("The workers could not be told of thread %r.", thread)
