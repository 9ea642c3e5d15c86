"""Following a thread: the one event stream, which `/events`, the inspector and the chat protocols each translate.

Checkpoints come from the store and carry their ids, so a client that comes back with its last id loses none, whichever
process runs the thread. A run in this process adds its live events between them. Those have no ids.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import orjson
from fastapi.responses import Response
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event

from stepgraph.archive.history import PAGE, Checkpoint, Tail
from stepgraph.archive.results import Run
from stepgraph.background import in_thread
from stepgraph.errors import UnknownThreadError
from stepgraph.runtime.events import Event, Finished
from stepgraph.server.runs import Runs
from stepgraph.server.runs.live import Boundary, Listener, checkpoint_before
from stepgraph.workers.watcher import Changes

T = TypeVar("T")
PING_SECONDS = 15.0


class ReadCheckpoint(NamedTuple, Generic[T]):
    """A checkpoint that has been read, and what the stream made of it."""

    id: int
    is_step: bool
    value: T


class Follower(Generic[T]):
    """A thread's checkpoints and live events, in order.

    `convert` is applied to each checkpoint on a worker thread, since reading one may take long.
    """

    def __init__(self, runs: Runs, thread: str, tail: Tail, convert: Callable[[Checkpoint], T]):
        self._runs, self.thread = runs, thread
        self._tail, self._convert = tail, convert
        self._unsent: deque[ReadCheckpoint[T]] = deque()

    async def batches(self, listener: Listener | None = None) -> AsyncIterator[list[T | Event]]:
        """Yield all that is ready at once, or an empty list when only time has passed.

        The last item is `Finished`, once the thread is at rest. There is none if the thread is deleted or the server
        stops. `listener` belongs to a run that the same request started.
        """
        with suppress(UnknownThreadError):
            if listener:
                async for batch in self._along(listener):
                    yield batch
            with self._runs.changes(self.thread) as changes:
                async for batch in self._until_at_rest(changes):
                    yield batch

    async def _until_at_rest(self, changes: Changes) -> AsyncIterator[list[T | Event]]:
        while not self._runs.closing:
            if self.thread in self._runs.live:
                async for batch in self._along(self._runs.live[self.thread].listen()):
                    yield batch
                continue
            # The status is read first, so that all that led to it is sent before it.
            run = await self._runs.at_rest(self.thread)
            async for batch in self._stored(partial(self._is_due_elsewhere, run)):
                yield batch
            if run:
                yield [Finished(run)]
                return
            yield []
            while not await changes.wait(PING_SECONDS):
                yield []

    def _is_due_elsewhere(self, run: Run | None, stored: ReadCheckpoint[T]) -> bool:
        """A run that has begun here in the meantime will announce its own checkpoints."""
        return stored.id <= run.checkpoint if run else self.thread not in self._runs.live

    async def _along(self, listener: Listener) -> AsyncIterator[list[T | Event]]:
        is_due = partial(_is_announced, listener)
        loop = asyncio.get_running_loop()
        async for batch in self._stored(is_due):
            yield batch
        ping = loop.call_later(PING_SECONDS, listener.wake)
        try:
            while listener.events or not listener.live.is_over:
                if not listener.events:
                    await listener.wait()
                if loop.time() >= ping.when():
                    ping = loop.call_later(PING_SECONDS, listener.wake)
                plain_events, boundary = _up_to_boundary(listener)
                yield list(plain_events)
                if boundary:
                    async for batch in self._stored_before(boundary, listener):
                        yield batch
                    yield [boundary]
        finally:
            ping.cancel()

    async def _stored_before(self, event: Boundary, listener: Listener) -> AsyncIterator[list[T | Event]]:
        listener.settled = max(listener.settled, checkpoint_before(event))
        async for batch in self._stored(partial(_is_announced, listener)):
            yield batch

    async def _stored(self, is_due: Callable[[ReadCheckpoint[T]], bool]) -> AsyncIterator[list[T | Event]]:
        """The store's checkpoints, in order, up to the first that is not due."""
        unsent = self._unsent
        while await self._has_unsent():
            due: list[T | Event] = []
            while unsent and is_due(unsent[0]):
                due.append(unsent.popleft().value)
            yield due
            if unsent:
                return

    async def _has_unsent(self) -> bool:
        if not self._unsent:
            await in_thread(self._read)
        return bool(self._unsent)

    def _read(self) -> None:
        for each in self._tail.read(PAGE):
            self._unsent.append(ReadCheckpoint(each.id, each.kind == "step", self._convert(each)))


def _is_announced(listener: Listener, stored: ReadCheckpoint[T]) -> bool:
    """A step of the live run waits for its `NodeFinished`, so that it comes after the step's own events."""
    return stored.id <= listener.settled or not stored.is_step


def _up_to_boundary(listener: Listener) -> tuple[list[Event], Boundary | None]:
    """Take the waiting events up to the next start or end of a node, and that event itself."""
    taken: list[Event] = []
    while listener.events:
        event = listener.events.popleft()
        if isinstance(event, Boundary):
            return taken, event
        taken.append(event)
    return taken, None


class EventFormat(NamedTuple):
    """How each thing in a stream becomes JSON. An event that becomes None is left out."""

    checkpoint: Callable[[Checkpoint], object]
    event: Callable[[Event], object]
    ending: Callable[[Run], object]

    def stored_frame(self, checkpoint: Checkpoint) -> bytes:
        """A checkpoint as a server-sent event."""
        return _frame("checkpoint", self.checkpoint(checkpoint), str(checkpoint.id))

    async def frames(self, follower: Follower[bytes]) -> AsyncIterator[bytes]:
        """The thread as server-sent events, which end with `finished` once it is at rest."""
        yield format_sse_event(retry=1000)
        async for batch in follower.batches():
            frames = []
            for item in batch:
                if isinstance(item, bytes):
                    frames.append(item)
                elif isinstance(item, Finished):
                    frames.append(_frame("finished", await in_thread(self.ending, item.run)))
                else:
                    frames.append(_frame(item.type, self.event(item)))
            yield b"".join(frames)


def _frame(kind: str, data: object, id: str | None = None) -> bytes:
    return b"" if data is None else format_sse_event(event=kind, data_str=orjson.dumps(data).decode(), id=id)


def event_response(frames: AsyncIterator[bytes], headers: dict[str, str] | None = None) -> Response:
    """A response of server-sent events. An empty frame says that time has passed, and may become a keep-alive."""
    return EventSourceResponse(_kept_alive(frames), headers={"x-accel-buffering": "no", **(headers or {})})


async def _kept_alive(frames: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    sent_at = time.monotonic()
    async for frame in frames:
        now = time.monotonic()
        if frame or now - sent_at > PING_SECONDS / 2:
            sent_at = now
            yield frame or KEEPALIVE_COMMENT
