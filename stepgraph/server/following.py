"""A thread as a stream of server-sent events.

Checkpoints come from the journal and carry their ids, so a client that comes back with its last id loses none,
whichever process runs the thread. A run in this process adds its live events between them. Those have no ids.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import orjson
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event

from stepgraph.archive.history import PAGE, Checkpoint, Tail
from stepgraph.archive.results import Run
from stepgraph.background import in_thread
from stepgraph.runtime.events import Event, Finished, NodeFinished, NodeStarted
from stepgraph.runtime.runtime import Runtime
from stepgraph.server.runs import LiveRun, Runs
from stepgraph.views.plain import plain

POLL_SECONDS = 0.2
PING_SECONDS = 15.0


class Forms(NamedTuple):
    """How each thing in a stream becomes JSON."""

    checkpoint: Callable[[Checkpoint], Any] = lambda checkpoint: {"type": "checkpoint", **plain(checkpoint)}
    event: Callable[[Event], Any] = plain
    ending: Callable[[Run], Any] = lambda run: plain(Finished(run))


class Stored(NamedTuple):
    id: int
    is_step: bool
    at: float
    frame: bytes


def _frame(kind: str, data: Any, id: int | None = None) -> bytes:
    return format_sse_event(event=kind, data_str=orjson.dumps(data).decode(), id=None if id is None else str(id))


class Follower:
    """`going` names the statuses in which more is to be expected."""

    def __init__(
        self, runtime: Runtime, runs: Runs, thread: str, tail: Tail, forms: Forms, going: tuple[str, ...]
    ) -> None:
        self._runtime, self._runs, self._thread = runtime, runs, thread
        self._tail, self._forms, self._going = tail, forms, going
        self._unsent: deque[Stored] = deque()

    async def frames(self) -> AsyncIterator[bytes]:
        """It ends with the event `finished` once the thread is at rest, and without one if it or the server goes."""
        yield format_sse_event(retry=1000)
        pinged = time.monotonic()
        async for frame in self._follow():
            if frame or time.monotonic() - pinged > PING_SECONDS:
                yield frame or KEEPALIVE_COMMENT
                pinged = time.monotonic()

    async def _follow(self) -> AsyncIterator[bytes]:
        """An empty frame says that time has passed."""
        while not self._runs.closing:
            if live := self._runs.live.get(self._thread):
                async for frame in self._along(live):
                    yield frame
                continue
            # The status is read first, so that all that led to it is sent before it.
            if not (head := await in_thread(self._runtime.store.head, self._thread)):
                return
            run = None if head.status in self._going else await self._runtime.aget(self._thread)
            async for frame in self._stored(partial(self._may_send, run)):
                yield frame
            if run and run.status not in self._going:
                yield _frame("finished", await in_thread(self._forms.ending, run))
                return
            yield b""
            await asyncio.sleep(POLL_SECONDS)

    def _may_send(self, run: Run | None, stored: Stored) -> bool:
        """A run that has begun here in the meantime will announce its own."""
        return stored.id <= run.checkpoint if run else self._thread not in self._runs.live

    async def _along(self, live: LiveRun) -> AsyncIterator[bytes]:
        def is_due(stored: Stored) -> bool:
            return stored.id <= settled or not stored.is_step or stored.at < live.began

        with live.listen() as listener:
            settled = live.settled
            async for frame in self._stored(is_due):
                yield frame
            while listener.events or not live.over:
                if not listener.events:
                    listener.woken.clear()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(listener.woken.wait(), PING_SECONDS)
                    yield b""
                    continue
                event = listener.events.popleft()
                settled = event.checkpoint if isinstance(event, NodeFinished) else settled
                if isinstance(event, NodeStarted | NodeFinished):
                    async for frame in self._stored(is_due):
                        yield frame
                yield _frame(event.type, self._forms.event(event))

    async def _stored(self, is_due: Callable[[Stored], bool]) -> AsyncIterator[bytes]:
        """The journal's checkpoints, in order, up to the first that is not due."""
        unsent = self._unsent
        while unsent or await in_thread(self._read):
            due = []
            while unsent and is_due(unsent[0]):
                due.append(unsent.popleft().frame)
            yield b"".join(due)
            if unsent:
                return

    def _read(self) -> deque[Stored]:
        for each in self._tail.read(PAGE):
            frame = _frame("checkpoint", self._forms.checkpoint(each), each.id)
            self._unsent.append(Stored(each.id, each.kind == "step", each.at, frame))
        return self._unsent
