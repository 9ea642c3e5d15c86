"""A run under way in this process, and the streams that listen to it."""

import asyncio
import weakref
from collections import deque

from stepgraph.archive.results import Run
from stepgraph.runtime.events import Event, Finished, NodeFinished, NodeStarted, Paused

BACKLOG = 10_000
"""How many live events wait for a slow listener. It loses the oldest, and never a checkpoint."""

Boundary = NodeStarted | NodeFinished


def checkpoint_before(event: Boundary) -> int:
    """The id of the latest checkpoint that comes before this event, whichever run has stored it."""
    return event.after if isinstance(event, NodeStarted) else event.checkpoint


class Listener:
    """One stream's place in a live run. The run forgets it when the stream lets go of it.

    Attributes:
        live: The run.
        events: The events that the stream has not taken yet.
        settled: The id of the latest checkpoint that the run had announced before those events.
    """

    def __init__(self, live: "LiveRun", events: deque[Event], settled: int) -> None:
        self.live = live
        self.events = events
        self.settled = settled
        self._waiter: asyncio.Future[None] | None = None

    async def wait(self) -> None:
        """Return when `wake` is next called."""
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter

    def wake(self) -> None:
        """End the wait, if there is one."""
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class LiveRun:
    """A run that this process carries out.

    Attributes:
        task: The task that runs it.
        has_begun: Whether it has run anything. A repeated request only reports on its first try.
        is_over: Whether it has stopped.
        is_halted: Whether its caller has given it up, so that no worker is to go on with it.
        result: The run as it stopped. It stays None if the run fails.
    """

    task: "asyncio.Task[None]"

    def __init__(self) -> None:
        self.has_begun = False
        self.is_over = False
        self.is_halted = False
        self.result: Run | None = None
        self._settled = -1
        self._open_step: deque[Event] = deque(maxlen=BACKLOG)
        self._listeners: list[weakref.ref[Listener]] = []

    def listen(self) -> Listener:
        """A listener starts with the events since the last checkpoint, so that it gets a reply from its first word."""
        listener = Listener(self, self._open_step.copy(), self._settled)
        self._listeners = [each for each in self._listeners if each()]
        self._listeners.append(weakref.ref(listener))
        return listener

    def publish(self, event: Event) -> None:
        """Pass an event on. Streams read the end of a run from the store, so its last events stay here."""
        if isinstance(event, Finished):
            self.result = event.run
            return
        if isinstance(event, Paused):
            return
        if isinstance(event, Boundary):
            self._settled = checkpoint_before(event)
        if isinstance(event, NodeFinished):
            self._open_step.clear()
        else:
            self._open_step.append(event)
        for reference in self._listeners:
            listener = reference()
            if listener:
                listener.events.append(event)
                listener.wake()

    def end(self) -> None:
        """Tell the listeners that no more events will come."""
        self.is_over = True
        for reference in self._listeners:
            listener = reference()
            if listener:
                listener.wake()
