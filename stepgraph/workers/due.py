"""What a thread's head says to workers and to those who wait for them, and setting a thread aside.

A thread that is set aside keeps its status. Its head has the reason as its `error`, and no `due` time. Any call that
moves the thread writes a new head, and so takes it back.
"""

import time
from collections.abc import Callable
from contextlib import suppress

from stepgraph.archive.results import FINISHED, Run, ThreadInfo
from stepgraph.errors import GraphChangedError, ThreadError
from stepgraph.runtime.runtime import Runtime
from stepgraph.stores.base import Claim, Commit, Head, Lease, Store
from stepgraph.stores.values import as_stored

SET_ASIDE = "Set aside by the workers. "


def is_set_aside(head: Head) -> bool:
    return head.status != "failed" and head.error is not None


def has_work(info: ThreadInfo) -> bool:
    """Whether a worker would go on with the thread now, or is at it. It may read the thread's inbox."""
    now = time.time()
    if info.status in FINISHED:
        inputs = [item for item in info.inbox if item.kind != "signal"]
        return bool(inputs) and (inputs[0].not_before or now) <= now
    if info.status != "paused":
        return info.status != "failed"
    if any(pause.deadline is not None and pause.deadline <= now for pause in info.pauses):
        return True
    awaited = [pause.value for pause in info.pauses if pause.kind == "signal"]
    return bool(awaited) and any(item.name in awaited for item in info.inbox)


def has_work_ahead(info: ThreadInfo) -> bool:
    """Like `has_work`, but input that is delayed counts too."""
    if info.status in FINISHED:
        return any(item.kind != "signal" for item in info.inbox)
    return has_work(info)


def run_unless(runtime: Runtime, thread: str, is_going_on: Callable[[ThreadInfo], bool]) -> Run | None:
    """The thread as it stands, or None if it is going on. Raises UnknownThreadError."""
    while True:
        info = runtime.info(thread)
        if info and is_going_on(info):
            return None
        run = runtime.get(thread)
        # The inbox is read after the head, so a worker may have taken something from it in between.
        if info and run.head == info.head:
            return run


def set_aside(store: Store, head: Head, error: str) -> None:
    """Have the workers leave a thread alone, unless it has moved on since `head` was read."""
    # A thread that has failed keeps its own error. It is due only because something was posted to it.
    _replace_head(store, head, head.error if head.status == "failed" else error, due=None)


def take_back(runtime: Runtime, head: Head) -> None:
    """Give a thread that was set aside all its attempts again."""
    if head.status == "stalled":
        with suppress(GraphChangedError, ThreadError):
            # Workers count their tries from the last time that a caller went on.
            runtime.answer(head.thread, None)
    _replace_head(runtime.store, head, None, due=time.time())


def hand_over(runtime: Runtime, head: Head, queue: str) -> None:
    """Give a thread to a queue. Its `due` time is kept up whether or not it has one."""
    if head.queue != queue:
        runtime.store.assign(head.thread, queue, None)


def _replace_head(store: Store, expected: Head, error: str | None, due: float | None) -> None:
    claim = Claim(expected.thread)
    try:
        (lease,) = store.claim([claim])
        if not (isinstance(lease, Lease) and lease.head and lease.head.updated == expected.updated):
            return
        store.commit([Commit(lease, head=as_stored(lease.head)._replace(error=error, due=due), release=True)])
    finally:
        store.release(claim)
