"""Starting, resuming and stopping runs, and waiting for them.

A request's run is carried out in this process, unless nobody waits for it and there are workers elsewhere. Either way
its thread is handed to a queue, so that a worker goes on after a crash and at a deadline. By default that worker is in
this process too.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

from stepgraph.archive.results import FINISHED, Run, ThreadInfo
from stepgraph.background import in_thread
from stepgraph.errors import StepgraphError, ThreadBusyError, ThreadError
from stepgraph.runtime.events import Event
from stepgraph.runtime.runtime import Runtime
from stepgraph.server.callers import Caller
from stepgraph.server.problems import log
from stepgraph.server.runs.deps import DepsMaker
from stepgraph.server.runs.live import Listener, LiveRun
from stepgraph.server.runs.local import LocalRuns
from stepgraph.server.runs.workers import Workers
from stepgraph.stores.base import Head, busy
from stepgraph.workers.client import Client
from stepgraph.workers.due import has_work, is_set_aside, run_unless, set_aside
from stepgraph.workers.lifecycle import WorkerTask
from stepgraph.workers.settings import WorkerOptions

BUSY_TRIES, BUSY_SECONDS = 50, 0.02
HALTED = "Its caller gave it up."


@dataclass(frozen=True)
class Turn:
    """A caller's input for a thread. The attributes are those of `Runtime.accept`."""

    thread: str
    input: object
    request_id: str | None = None
    if_busy: Literal["reject", "steer", "queue", "cancel"] = "reject"


def _is_due(head: Head | None) -> bool:
    if head is None or head.due is None or is_set_aside(head):
        return False
    return head.status in ("stalled", "paused") and head.due <= time.time()


class Runs:
    """Starts, resumes and stops runs for the server.

    `start` and `resume` return once the input or the answers are stored, or raise the error that refused them. They
    give a listener that has every event of the run, or None if they started none here.

    Attributes:
        live: The runs under way in this process, by thread.
        changes: Subscribes to whatever may move a thread on, as `LocalRuns.changes`.
        spawn: Starts a task that outlives its request, as `LocalRuns.spawn`.
        closing: Whether the server is stopping.
    """

    def __init__(
        self, runtime: Runtime, deps: Callable[..., object] | None, workers: Workers | Literal[False] | None, queue: str
    ) -> None:
        self._runtime, self._workers = runtime, workers or None
        self._deps = DepsMaker(deps)
        self._own_worker = WorkerOptions(queue) if workers is None else None
        self._work: WorkerTask | None = None
        self._queue = queue if self._own_worker else None
        if isinstance(workers, Client):
            self._queue = workers.queue
        self._local = LocalRuns(runtime.store)
        self._senders: dict[str, Caller] = {}
        self.live, self.changes, self.spawn = self._local.live, self._local.changes, self._local.spawn
        self.closing = False

    def open(self) -> None:
        """Start the server's own worker on the running event loop, unless it is at work or the server is stopping."""
        if self._own_worker and not self.closing and not (self._work and self._work.is_working):
            self._work = WorkerTask(self._runtime, self._own_worker, self._run_for_worker)

    async def _run_for_worker(self, thread: str) -> None:
        """Do what is due as a live run, so that followers get its tokens. No request asked for it."""
        if thread in self._local.held:
            raise busy(thread)
        caller = self._senders.get(thread) or Caller(None, scope={})
        if self._deps.wants_caller and thread not in self._senders:
            run = await self._runtime.aget(thread)
            caller = Caller(run.started_by, scope=run.metadata)
        events = self._runtime.astream_due(thread, deps=await self._deps.make(caller))
        live = (await self._launch(caller, thread, events)).live
        await asyncio.wait([live.task])

    async def _queue_for(self, thread: str) -> str | None:
        """The queue to hand a thread to. One that has a queue keeps it."""
        head = await in_thread(self._runtime.store.head, thread) if self._queue else None
        return None if head and head.queue else self._queue

    async def start(self, caller: Caller, turn: Turn, *, background: bool = False) -> Listener | None:
        """Add a turn to a thread, or start one. A run in the `background` goes to the workers, if there are any."""
        if self._workers and background:
            await self._workers.asubmit(
                turn.input,
                thread=turn.thread,
                metadata=caller.scope,
                request_id=turn.request_id,
                if_busy="queue" if turn.if_busy == "reject" else turn.if_busy,
                by=caller.name,
            )
            return None
        if turn.if_busy not in ("steer", "queue"):
            return await self._start_here(caller, turn)
        with self._local.holding(turn.thread):
            listener = await self._start_if_free(caller, turn)
            if listener and listener.live.has_begun:
                return listener
            await self._leave_input(caller, turn)
            await self.go_on(caller, turn.thread)
        return None

    async def _start_if_free(self, caller: Caller, turn: Turn) -> Listener | None:
        """The head is asked first, since a start that is refused has read the thread and its inbox for nothing."""
        head = await in_thread(self._runtime.store.head, turn.thread)
        if head is None or head.status in FINISHED:
            with suppress(ThreadError):
                return await self._start_here(caller, turn)
        return None

    async def _leave_input(self, caller: Caller, turn: Turn) -> None:
        """Store input that waits. Its sender is noted first, since its turn may begin as soon as it is stored."""
        earlier = self._senders.get(turn.thread)
        if self._deps.wants_caller:
            self._senders[turn.thread] = caller
        try:
            await self.accept(caller, turn)
        except StepgraphError:
            self._senders.pop(turn.thread, None)
            if earlier:
                self._senders[turn.thread] = earlier
            raise

    async def accept(self, caller: Caller, turn: Turn) -> Run:
        """Store a turn and run nothing. If the thread has seen its request, this only returns that turn."""
        return await self._runtime.aaccept(
            turn.input,
            thread=turn.thread,
            metadata=caller.scope,
            request_id=turn.request_id,
            if_busy=turn.if_busy,
            by=caller.name,
            queue=await self._queue_for(turn.thread),
        )

    async def _start_here(self, caller: Caller, turn: Turn) -> Listener:
        events = self._runtime.astream(
            turn.input,
            thread=turn.thread,
            metadata=caller.scope,
            request_id=turn.request_id,
            if_busy="cancel" if turn.if_busy == "cancel" else "reject",
            by=caller.name,
            deps=await self._deps.make(caller),
            queue=await self._queue_for(turn.thread),
        )
        return await self._launch(caller, turn.thread, events)

    async def resume(
        self, caller: Caller, thread: str, answers: Mapping[str, object], *, background: bool = False
    ) -> Listener | None:
        """Store the caller's answers, if there are any, and go on."""
        if self._workers and background:
            await self._workers.aanswer(thread, answers, by=caller.name, roles=caller.roles)
            return None
        deps, queue = await self._deps.make(caller), await self._queue_for(thread)
        events = self._runtime.astream_resume(
            thread, answers, by=caller.name, roles=caller.roles, deps=deps, queue=queue
        )
        return await self._launch(caller, thread, events)

    async def signal(self, caller: Caller, thread: str, name: str, value: object, request_id: str | None) -> None:
        """Store a signal, and go on if the thread was waiting for it."""
        with self._local.holding(thread):
            if queue := await self._queue_for(thread):
                await in_thread(self._runtime.store.assign, thread, queue, None)
            run = await self._runtime.asignal(thread, name, value, request_id=request_id)
            await self._have_it_go_on(caller, run)

    async def undo(self, caller: Caller, thread: str) -> None:
        """Begin to undo the thread's latest turn."""
        with self._local.holding(thread):
            async with self._local.storing_lock(thread):
                queue = await self._queue_for(thread)
                run = await self._runtime.arequest_undo(thread, by=caller.name, roles=caller.roles, queue=queue)
            await self._have_it_go_on(caller, run)

    async def _have_it_go_on(self, caller: Caller, run: Run) -> None:
        if not self._workers:
            await self.go_on(caller, run.thread)
        elif not is_set_aside(run.head):
            await self._tell_workers(run.thread, self._workers)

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
            if self.closing or not _is_due(head):
                return
            with suppress(ThreadBusyError):
                deps = await self._deps.make(caller)
                await self._launch(caller, thread, self._runtime.astream_due(thread, deps=deps))
                return
            # Whoever has the thread may only be storing something, and leave without running it.
            await asyncio.sleep(BUSY_SECONDS)
            head = await in_thread(self._runtime.store.head, thread)

    async def cancel(self, caller: Caller, thread: str) -> Run:
        """End the thread's unfinished turn, wherever it runs. Input that waited becomes the next turn."""
        with self._local.holding(thread):
            run = await (self._workers or self._runtime).acancel(thread)
            await self.go_on(caller, thread)
        return run

    def halt(self, thread: str) -> None:
        """Stop a live run after its current step, and have it stay there until somebody resumes it."""
        if thread in self.live:
            self.live[thread].is_halted = True
            self._runtime.stop(thread)

    async def at_rest(self, thread: str) -> Run | None:
        """The thread as it stands, or None if it is about to move on. Raises UnknownThreadError."""
        was_held = thread in self._local.held
        run = await in_thread(run_unless, self._runtime, thread, self.will_go_on)
        if run is None:
            return None
        has_next_turn = run.status == "stalled" or (run.status in FINISHED and run.head.waiting > 0)
        is_between_turns = has_next_turn and (was_held or thread in self._local.held)
        return None if is_between_turns else run

    async def wait_for_rest(self, thread: str) -> Run:
        """The thread once it is at rest, or as it stands when the server stops."""
        with self.changes(thread) as changes:
            while not self.closing:
                if thread in self.live:
                    await asyncio.wait([self.live[thread].task])
                elif run := await self.at_rest(thread):
                    return run
                else:
                    await changes.wait()
        return await self._runtime.aget(thread)

    def will_go_on(self, info: ThreadInfo) -> bool:
        """Whether a thread moves on by itself. Unless it is running or stalled, this may read its inbox."""
        if info.status == "running":
            return True
        if self._workers:
            has_worker = info.status == "stalled" or info.queue is not None
        else:
            has_worker = self._own_worker is not None and info.queue == self._queue
        return has_worker and not is_set_aside(info.head) and has_work(info)

    async def close(self, patience: float) -> None:
        """Stop each run after its step, or in mid-step once `patience` is spent. Their threads can be resumed."""
        self.closing = True
        for thread in self.live:
            self._runtime.stop(thread)
        self._local.tell_all_followers()
        worker_stops = [self._work.stop(patience)] if self._work else []
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._local.tasks, *worker_stops), patience)

    async def _launch(self, caller: Caller, thread: str, events: AsyncGenerator[Event, None]) -> Listener:
        return await self._local.launch(thread, events, partial(self._after_run, caller, thread))

    async def _after_run(self, caller: Caller, thread: str, live: LiveRun) -> None:
        run = live.result
        if run is None:
            return
        if live.is_halted and run.status == "stalled":
            await in_thread(set_aside, self._runtime.store, run.head, HALTED)
            return
        if self._workers:
            self.spawn(self._tell_workers(thread, self._workers))
        if live.has_begun and run.status in FINISHED:
            await self.go_on(caller, thread)

    async def _tell_workers(self, thread: str, workers: Workers) -> None:
        """The workers keep the thread's deadlines and the inputs that wait behind it, and did not see it move."""
        try:
            await workers.awake(thread)
        except Exception:
            log.exception("The workers could not be told of thread %r.", thread)
