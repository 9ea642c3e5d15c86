"""The chat streams of one process: which are open, and which were written to their end."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress

from stepgraph.archive.results import FINISHED, Run
from stepgraph.background import in_thread
from stepgraph.durations import Duration, to_seconds
from stepgraph.errors import UnknownThreadError
from stepgraph.runtime.events import Finished
from stepgraph.server.callers import Caller
from stepgraph.server.chat.pieces import Piece
from stepgraph.server.chat.reply import ConversationChange, Reply
from stepgraph.server.following import Follower
from stepgraph.server.runs.live import Listener, LiveRun
from stepgraph.server.service import Service

REMEMBERED_CHATS = 10_000


class Streams:
    """Feeds replies from their threads. `stop_on_disconnect` is the option of `create_app`."""

    def __init__(self, service: Service, stop_on_disconnect: Duration | None) -> None:
        self._runs = service.runs
        self._grace = None
        if stop_on_disconnect is not None:
            self._grace = to_seconds(stop_on_disconnect, "stop_on_disconnect", ValueError)
        self._open: Counter[str] = Counter()
        self._delivered: dict[str, tuple[float, int]] = {}

    def is_delivered(self, run: Run) -> bool:
        """Whether the thread is finished, and a stream was written to that end."""
        return self._delivered.get(run.thread) == (run.created, run.checkpoint)

    async def pieces(
        self, caller: Caller, follower: Follower[ConversationChange], reply: Reply, listener: Listener | None
    ) -> AsyncIterator[list[Piece]]:
        """Yield a reply's pieces as they come."""
        thread = follower.thread
        self._open[thread] += 1
        try:
            yield reply.take()
            with suppress(UnknownThreadError):
                batches = follower.batches(listener)
                while not reply.has_ended and (batch := await anext(batches, None)) is not None:
                    if batch and isinstance(batch[-1], Finished):
                        # It may read the thread's open steps.
                        await in_thread(reply.add, batch)
                    else:
                        reply.add(batch)
                    yield reply.take()
            if not reply.has_ended:
                reply.break_off()
                yield reply.take()
            elif reply.run and reply.run.status in FINISHED:
                self._note_delivered(reply.run)
        finally:
            self._closed(caller, thread, has_ended=reply.has_ended)

    def _note_delivered(self, run: Run) -> None:
        self._delivered.pop(run.thread, None)
        self._delivered[run.thread] = (run.created, run.checkpoint)
        if len(self._delivered) > REMEMBERED_CHATS:
            del self._delivered[next(iter(self._delivered))]

    def _closed(self, caller: Caller, thread: str, *, has_ended: bool) -> None:
        self._open[thread] -= 1
        if not self._open[thread]:
            del self._open[thread]
        live = self._runs.live.get(thread)
        if live and self._grace is not None and not has_ended:
            self._runs.spawn(self._stop_if_left(caller, thread, live, self._grace))

    async def _stop_if_left(self, caller: Caller, thread: str, live: LiveRun, grace: float) -> None:
        await asyncio.wait([live.task], timeout=grace)
        if not (live.is_over or self._open[thread] or self._runs.closing):
            await self._runs.cancel(caller, thread)
