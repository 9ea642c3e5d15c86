"""Waiting for the workers to be done with a thread, and following them. Nothing is read while nothing changes."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from stepgraph.archive.history import PAGE, Tail
from stepgraph.archive.results import Run, ThreadInfo
from stepgraph.errors import WorkerError
from stepgraph.runtime.drivers import Driver
from stepgraph.runtime.events import Event, Finished, NodeFinished, Paused
from stepgraph.runtime.instructions import Read, Steps, Wait
from stepgraph.runtime.runtime import Runtime
from stepgraph.workers.due import SET_ASIDE, has_work_ahead, is_set_aside, run_unless
from stepgraph.workers.watcher import gap_between_reads, watching

LONGEST_WAIT = 3600.0


def _is_with_the_workers(info: ThreadInfo) -> bool:
    is_due = has_work_ahead(info)
    if is_due and info.error and is_set_aside(info.head):
        raise WorkerError(
            f"The workers gave up on thread {info.thread!r}. {info.error.removeprefix(SET_ASIDE)} "
            f"Once that is mended, call wake({info.thread!r}); or cancel the thread."
        )
    return is_due


def _at_rest(runtime: Runtime, thread: str) -> Run | None:
    """The thread, if the workers have nothing left to do for it."""
    return run_unless(runtime, thread, _is_with_the_workers)


@contextmanager
def _changes(runtime: Runtime, driver: Driver) -> Iterator[Callable[[float], Steps[None]]]:
    """Yields a function that waits for the store to change, until a time by the monotonic clock at the latest."""
    is_told = False

    def tell() -> None:
        nonlocal is_told
        if not is_told:
            is_told = True
            driver.post(None)

    def wait(deadline: float) -> Steps[None]:
        nonlocal is_told
        not_before = min(deadline, time.monotonic() + gap_between_reads(listeners))
        yield Wait(max(0.0, min(LONGEST_WAIT, deadline - time.monotonic())))
        if not_before > time.monotonic():
            yield Wait(max(0.0, not_before - time.monotonic()))
        is_told = False

    with watching(runtime.store, tell) as listeners:
        yield wait


def wait(runtime: Runtime, driver: Driver, thread: str, seconds: float) -> Steps[Run]:
    """Do what `Client.wait` says. A thread that is at rest already needs no watcher."""
    deadline = time.monotonic() + seconds
    look = Read(partial(_at_rest, runtime, thread))
    run: Run | None = yield look
    if run:
        return run
    with _changes(runtime, driver) as next_change:
        while True:
            later: Run | None = yield look
            if later:
                return later
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Thread {thread!r} is still under way after {seconds:g} seconds.")
            yield from next_change(deadline)


def events(runtime: Runtime, driver: Driver, thread: str, after: int) -> Steps[None]:
    """Do what `Client.events` says."""
    tail: Tail = yield Read(partial(runtime.tail, thread, after=after, children=True))
    with _changes(runtime, driver) as next_change:
        while True:
            run: Run | None = yield Read(partial(_at_rest, runtime, thread))
            while page := (yield Read(partial(_new_events, tail))):
                for event in page:
                    if not run or event.checkpoint <= run.checkpoint:
                        yield event
            if run:
                break
            yield from next_change(math.inf)
    if run.status == "paused":
        yield Paused(run.pauses)
    yield Finished(run)


def _new_events(tail: Tail) -> list[Event]:
    found: list[Event] = []
    while not found and (page := tail.read(PAGE)):
        for checkpoint in page:
            for node in checkpoint.nodes:
                found.append(NodeFinished(checkpoint.id, checkpoint.changes, node=node, where=checkpoint.where))
    return found
