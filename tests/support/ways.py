"""The same test, through each way of calling a Runtime and on each store.

The `way` fixture gives a `Way`. `way.runtime(graph)` returns a Runtime on the test's store whose `run` and `resume` go
through that way. Calling it again is a restart: on SQLite, a new Runtime shares nothing with the last but the file.
"""

import asyncio

import pytest

from stepgraph import Finished, MemoryStore, Runtime

MODES = ("blocking", "async", "stream", "astream")


async def _collected(events):
    return [event async for event in events]


class Driven:
    """A Runtime whose `run` and `resume` use one mode. `events` holds those of the last streamed call."""

    def __init__(self, runtime, mode):
        self.runtime, self.mode, self.events = runtime, mode, []

    def __getattr__(self, name):
        return getattr(self.runtime, name)

    def _call(self, names, args, options):
        result = getattr(self.runtime, names[MODES.index(self.mode)])(*args, **options)
        if self.mode == "blocking":
            return result
        if self.mode == "async":
            return asyncio.run(result)
        self.events = list(result) if self.mode == "stream" else asyncio.run(_collected(result))
        assert isinstance(self.events[-1], Finished)
        return self.events[-1].run

    def run(self, *args, **options):
        return self._call(("run", "arun", "stream", "astream"), args, options)

    def resume(self, *args, **options):
        return self._call(("resume", "aresume", "stream_resume", "astream_resume"), args, options)

    def answer(self, run, answer, **options):
        """Give every open pause this answer."""
        return self.resume(run.thread, {pause.id: answer for pause in run.pauses}, **options)


class Way:
    def __init__(self, mode, kind, folder):
        self.mode, self.kind = mode, kind
        self.store = MemoryStore() if kind == "memory" else folder / "runs.db"
        self._made = []

    def runtime(self, graph, **options):
        # The fsync is tested where it matters, and would only slow these down.
        self._made.append(Runtime(graph, self.store, durability="process", **options))
        return Driven(self._made[-1], self.mode)

    def close(self):
        for runtime in self._made:
            runtime.close()


@pytest.fixture(
    name="way", params=list(zip(MODES, ["sqlite", "memory", "memory", "sqlite"], strict=True)), ids="-".join
)
def fewer_ways(request, tmp_path):
    """`way` with each mode and each store, but not each pair. It is for tests of nodes, which know of neither."""
    way = Way(*request.param, tmp_path)
    yield way
    way.close()
