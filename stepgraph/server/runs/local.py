"""The runs in this process. Each is a task of its own, so a caller who hangs up does not stop it."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator
from contextlib import aclosing, contextmanager
from weakref import WeakValueDictionary

from stepgraph.runtime.events import Event, Finished, Paused
from stepgraph.server.problems import log
from stepgraph.server.runs.live import Listener, LiveRun
from stepgraph.stores.base import Store
from stepgraph.workers.watcher import Changes, changes_of

AfterRun = Callable[[LiveRun], Awaitable[None]]


class LocalRuns:
    """Carries runs out, and tells the followers of their threads.

    Attributes:
        live: The runs under way, by thread.
        held: The threads for which a request or a run is at work here.
        tasks: The tasks that a server which stops waits for.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._followers: dict[str, set[Changes]] = {}
        self._storing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.live: dict[str, LiveRun] = {}
        self.held: Counter[str] = Counter()
        self.tasks: set[asyncio.Task[None]] = set()

    @contextmanager
    def changes(self, thread: str) -> Iterator[Changes]:
        """Subscribe to whatever may move a thread on, in this process or another."""
        with changes_of(self._store) as changes:
            followers = self._followers.setdefault(thread, set())
            followers.add(changes)
            try:
                yield changes
            finally:
                followers.remove(changes)
                if not followers:
                    del self._followers[thread]

    def tell_all_followers(self) -> None:
        for thread in self._followers:
            self._tell_followers(thread)

    def _tell_followers(self, thread: str) -> None:
        for changes in self._followers.get(thread, ()):
            changes.hurry()

    @contextmanager
    def holding(self, thread: str) -> Iterator[None]:
        """Between two turns a thread is stalled. Streams must not take that for its end while the next is started."""
        self.held[thread] += 1
        try:
            yield
        finally:
            self.held[thread] -= 1
            if not self.held[thread]:
                del self.held[thread]
                self._tell_followers(thread)

    def storing_lock(self, thread: str) -> asyncio.Lock:
        """Calls store their input one at a time, so a repeat finds its first try, and none collides with the worker."""
        return self._storing.setdefault(thread, asyncio.Lock())

    async def launch(self, thread: str, events: AsyncGenerator[Event, None], after_run: AfterRun) -> Listener:
        """Start a run, and return once it has stored something. An error before that is raised here."""
        live = LiveRun()
        listener = live.listen()
        stored = asyncio.get_running_loop().create_future()

        async def carry_out() -> None:
            with self.holding(thread):
                await self._publish(thread, events, live, stored)
                try:
                    await after_run(live)
                except Exception:
                    log.exception("The next turn of thread %r could not be started.", thread)

        async with self.storing_lock(thread):
            live.task = self.spawn(carry_out())
            await asyncio.shield(stored)
        return listener

    def spawn(self, work: Coroutine[object, object, None]) -> "asyncio.Task[None]":
        """Start a task that outlives its request. A server that stops waits for it."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    async def _publish(
        self, thread: str, events: AsyncGenerator[Event, None], live: LiveRun, stored: "asyncio.Future[None]"
    ) -> None:
        try:
            async with aclosing(events):
                async for event in events:
                    if not live.has_begun:
                        self._note_first_event(thread, event, live, stored)
                    live.publish(event)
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
            self._tell_followers(thread)
