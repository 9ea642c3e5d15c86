"""Where the server's runs are carried out: in this process, or by workers. Nothing else starts one or waits for one.

A run in this process is a task of its own, so a caller who hangs up does not stop it.
"""

import asyncio
import inspect
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from typing import Literal, Protocol
from weakref import WeakValueDictionary

from stepgraph.archive.results import FINISHED, Run
from stepgraph.background import in_thread
from stepgraph.errors import ThreadBusyError, ThreadError
from stepgraph.graphs.callbacks import signature_of
from stepgraph.runtime.events import Event, Finished, Paused
from stepgraph.runtime.runtime import Runtime
from stepgraph.server.callers import Caller
from stepgraph.server.live import Listener, LiveRun
from stepgraph.server.problems import log
from stepgraph.stores.base import Head

POLL_SECONDS = 0.2
"""How often a stream looks at a thread that another process runs."""
BUSY_TRIES, BUSY_SECONDS = 50, 0.02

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
    """A caller's input for a thread. The attributes are those of `Runtime.accept`."""

    thread: str
    input: object
    request_id: str | None = None
    if_busy: Literal["reject", "steer", "queue", "cancel"] = "reject"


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


def _has_work(head: Head | None) -> bool:
    if head and head.status == "paused":
        return head.due is not None and head.due <= time.time()
    return head is not None and head.status == "stalled"


class Runs:
    """Starts, resumes and stops runs for the server.

    `start` and `resume` return once the input or the answers are stored, or raise the error that refused them. They
    give a listener that has every event of the run, or None if they started none here.

    Attributes:
        live: The runs under way in this process, by thread.
        closing: Whether the server is stopping.
    """

    def __init__(self, runtime: Runtime, deps: Callable[..., object] | None, workers: Workers | None) -> None:
        self._runtime, self._workers = runtime, workers
        self._make_deps = deps
        self._deps_wants_caller = deps is not None and wants_caller(deps)
        self._tasks: set[asyncio.Task[None]] = set()
        self._in_hand: Counter[str] = Counter()
        self._storing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._senders: dict[str, Caller] = {}
        self.live: dict[str, LiveRun] = {}
        self.closing = False

    async def start(self, caller: Caller, turn: Turn, *, background: bool = False) -> Listener | None:
        """Add a turn to a thread, or start one. A run in the `background` goes to the workers, if there are any."""
        if self._workers and background:
            await self._workers.asubmit(
                turn.input, thread=turn.thread, metadata=caller.scope, request_id=turn.request_id
            )
            return None
        if turn.if_busy not in ("steer", "queue"):
            return await self._start_here(caller, turn)
        with self._holding(turn.thread):
            with suppress(ThreadError):
                listener = await self._start_here(caller, turn)
                if listener.live.has_begun:
                    return listener
            self._senders[turn.thread] = caller
            await self.accept(caller, turn)
            await self.go_on(caller, turn.thread)
        return None

    async def accept(self, caller: Caller, turn: Turn) -> Run:
        """Store a turn and run nothing. If the thread has seen its request, this only returns that turn."""
        return await self._runtime.aaccept(
            turn.input,
            thread=turn.thread,
            metadata=caller.scope,
            request_id=turn.request_id,
            if_busy=turn.if_busy,
            by=caller.name,
        )

    async def _start_here(self, caller: Caller, turn: Turn) -> Listener:
        events = self._runtime.astream(
            turn.input,
            thread=turn.thread,
            metadata=caller.scope,
            request_id=turn.request_id,
            if_busy="cancel" if turn.if_busy == "cancel" else "reject",
            by=caller.name,
            deps=await self._deps(caller),
        )
        return await self._launch(caller, turn.thread, events)

    async def resume(
        self, caller: Caller, thread: str, answers: Mapping[str, object], *, background: bool = False
    ) -> Listener | None:
        """Store the caller's answers, if there are any, and go on."""
        if self._workers and background:
            await self._workers.aanswer(thread, answers, by=caller.name)
            return None
        events = self._runtime.astream_resume(
            thread, answers, by=caller.name, roles=caller.roles, deps=await self._deps(caller)
        )
        return await self._launch(caller, thread, events)

    async def signal(self, caller: Caller, thread: str, name: str, value: object, request_id: str | None) -> None:
        """Store a signal, and go on if the thread was waiting for it."""
        with self._holding(thread):
            await self._runtime.asignal(thread, name, value, request_id=request_id)
            await self.go_on(caller, thread)

    async def undo(self, caller: Caller, thread: str) -> None:
        """Begin to undo the thread's latest turn."""
        with self._holding(thread):
            await self._runtime.arequest_undo(thread, by=caller.name, roles=caller.roles)
            await self.go_on(caller, thread)

    async def go_on(self, caller: Caller, thread: str) -> None:
        """Start whatever the thread can do by itself, such as its next queued turn, unless somebody else runs it.

        A queued turn gets the `deps` of the caller who last left input here, or failing that of this caller.
        """
        head = await in_thread(self._runtime.store.head, thread)
        if head is None or not head.waiting:
            caller = self._senders.pop(thread, caller)
        else:
            caller = self._senders.get(thread, caller)
        for _ in range(BUSY_TRIES):
            if self.closing or not _has_work(head):
                return
            with suppress(ThreadBusyError):
                await self._launch(caller, thread, self._runtime.astream_due(thread, deps=await self._deps(caller)))
                return
            # Whoever has the thread may only be storing something, and leave without running it.
            await asyncio.sleep(BUSY_SECONDS)
            head = await in_thread(self._runtime.store.head, thread)

    async def cancel(self, caller: Caller, thread: str) -> Run:
        """End the thread's unfinished turn, wherever it runs. Input that waited becomes the next turn."""
        with self._holding(thread):
            run = await (self._workers or self._runtime).acancel(thread)
            await self.go_on(caller, thread)
        return run

    async def at_rest(self, thread: str) -> Run | None:
        """The thread as it stands, or None if it is about to move on. Raises UnknownThreadError."""
        was_in_hand = thread in self._in_hand
        head = await in_thread(self._runtime.store.head, thread)
        if head and self.will_go_on(head.status):
            return None
        run = await self._runtime.aget(thread)
        has_next_turn = run.status == "stalled" or (run.status in FINISHED and run.head.waiting > 0)
        is_between_turns = has_next_turn and (was_in_hand or thread in self._in_hand)
        return None if is_between_turns or self.will_go_on(run.status) else run

    async def wait_for_rest(self, thread: str) -> Run:
        """The thread once it is at rest, or as it stands when the server stops."""
        while not self.closing:
            if thread in self.live:
                await asyncio.wait([self.live[thread].task])
            elif run := await self.at_rest(thread):
                return run
            else:
                await self.wait_for_change(thread)
        return await self._runtime.aget(thread)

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

    @contextmanager
    def _holding(self, thread: str) -> Iterator[None]:
        """Between two turns a thread is stalled. Streams must not take that for its end while the next is started."""
        self._in_hand[thread] += 1
        try:
            yield
        finally:
            self._in_hand[thread] -= 1
            if not self._in_hand[thread]:
                del self._in_hand[thread]

    async def _launch(self, caller: Caller, thread: str, events: AsyncGenerator[Event, None]) -> Listener:
        live = LiveRun()
        listener = live.listen()
        stored = asyncio.get_running_loop().create_future()
        # One at a time, so that a repeated request finds its first try stored, and does not cancel it.
        async with self._storing.setdefault(thread, asyncio.Lock()):
            live.task = self.spawn(self._carry_out(caller, thread, events, live, stored))
            await asyncio.shield(stored)
        return listener

    def spawn(self, work: Coroutine[object, object, None]) -> "asyncio.Task[None]":
        """Start a task that outlives its request. A server that stops waits for it."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _carry_out(
        self,
        caller: Caller,
        thread: str,
        events: AsyncGenerator[Event, None],
        live: LiveRun,
        stored: "asyncio.Future[None]",
    ) -> None:
        with self._holding(thread):
            await self._publish(thread, events, live, stored)
            if live.has_begun and live.result and live.result.status in FINISHED:
                try:
                    await self.go_on(caller, thread)
                except Exception:
                    log.exception("The next turn of thread %r could not be started.", thread)

    async def _publish(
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
