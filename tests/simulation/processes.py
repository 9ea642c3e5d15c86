"""The stores that a simulation runs on, and processes that can die at any write."""

import asyncio
import itertools
import threading
from contextlib import ExitStack, aclosing, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from stepgraph import Finished, MemoryStore, Store, StoreError
from stepgraph.stores import open_without_key
from tests.support.servers import Postgres

FORMS = {
    "run": ("run", "arun", "stream", "astream"),
    "resume": ("resume", "aresume", "stream_resume", "astream_resume"),
    "run_due": ("run_due", "arun_due", None, "astream_due"),
}
MODES = ("blocking", "async", "stream", "astream")


class Machine(ExitStack):
    """What simulations share: a folder, an event loop, and a PostgreSQL server that starts when it is first needed."""

    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(TemporaryDirectory()))
        self.runner = self.enter_context(asyncio.Runner())
        self._numbers = itertools.count()
        self._postgres = None

    def new_file(self, suffix):
        return self.folder / f"{next(self._numbers)}{suffix}"

    def new_place(self, kind):
        if kind == "memory":
            return MemoryStore()
        if kind == "sqlite":
            return self.new_file(".db")
        self._postgres = self._postgres or self.enter_context(Postgres())
        return self._postgres.new_store(lease_seconds=100)

    def call(self, runtime, method, mode, *arguments, close_after=None, **options):
        """Make a call in the given mode, or blocking if it has no such form. A stream that is closed gives None."""
        name = FORMS.get(method, (method, f"a{method}", None, None))[MODES.index(mode)]
        result = getattr(runtime, name or method)(*arguments, **options)
        if name is None or mode == "blocking":
            return result
        if mode == "async":
            return self.runner.run(result)
        if mode == "stream":
            with closing(result):
                events = list(itertools.islice(result, close_after))
        else:
            events = self.runner.run(_first_events(result, close_after))
        if isinstance(events[-1], Finished):
            return events[-1].run
        assert len(events) == close_after, f"The stream ended with {events[-1]}"
        return None


async def _first_events(stream, limit):
    events = []
    async with aclosing(stream):
        async for event in stream:
            events.append(event)
            if len(events) == limit:
                break
    return events


@Store.register
class MortalStore:
    """One process's view of a store. After `die()`, none of its writes arrive and its threads are free."""

    WRITES = ("claim", "commit", "append", "put", "swap", "post", "assign", "delete")

    def __init__(self, place, lock=None):
        self._store = open_without_key(place, durability="process")
        self._lock = lock or threading.RLock()
        self._claims = []
        self._accident = self._moments_left = None
        self.is_dead = False
        for name in self.WRITES:
            setattr(self, name, self._watched(name))

    def __getattr__(self, name):
        return getattr(self._store, name)

    def without_encryption(self):
        return self

    def plan(self, accident, moment=0):
        """Call `accident` at a moment: 0 is before the next write, 1 is after it, 2 is before the second, and so on."""
        self._accident, self._moments_left = accident, moment

    def _watched(self, name):
        def watched(*arguments, **options):
            with self._lock:
                self._pass_moment()
                if name == "claim":
                    self._claims += arguments[0]
                result = getattr(self._store, name)(*arguments, **options)
                self._pass_moment()
                return result

        return watched

    def _pass_moment(self):
        if self._accident:
            self._moments_left -= 1
            if self._moments_left < 0:
                accident, self._accident = self._accident, None
                accident()
        if self.is_dead:
            raise StoreError("The process is dead.")

    def forget_claims(self):
        self._claims = []

    def die(self):
        with self._lock:
            self.is_dead = True
            for claim in self._claims:
                self._store.release(claim)
