"""`cancel`: ending a thread's unfinished turn, whoever has it."""

import time
from functools import partial

from stepgraph.archive.results import FINISHED, Run
from stepgraph.errors import GraphChangedError
from stepgraph.journal.inbox import QueuedInput
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import TurnCancelled
from stepgraph.runtime.calls import partial_results
from stepgraph.runtime.calls.call import Call
from stepgraph.runtime.calls.finishing import current_run, finish
from stepgraph.runtime.calls.winding_up import WoundUp, wind_up
from stepgraph.runtime.frames import Frame
from stepgraph.runtime.instructions import Steps


def cancel(call: Call, *, drop_queued: bool = False) -> Steps[Run]:
    session = call.session
    found = yield from session.read(partial(session.store.head, session.thread))
    was_running = found is not None and found.status == "running"

    def body() -> Steps[Run]:
        head = session.head
        assert head
        yield from session.read(session.load)
        queued = list(session.inbox.of_kind(QueuedInput)) if drop_queued else []
        if head.status in FINISHED and not queued:
            return current_run(session, head)
        if head.status not in FINISHED:
            changes, took = yield from _wound_up(call, was_running)
            session.record(TurnCancelled(session.state.checkpoint + 1, time.time(), Payload(changes), took))
            queued += took
        session.inbox.take(queued)
        return (yield from finish(call, head.status if head.status in FINISHED else "cancelled"))

    return (yield from session.hold(body(), steal=True))


def _wound_up(call: Call, was_running: bool) -> Steps[WoundUp]:
    session = call.session
    try:
        yield from session.read(session.migrate)
    except GraphChangedError:
        # A thread that this graph cannot run can still be ended, with its state as it is.
        yield from session.read(session.load_again)
        return WoundUp({}, ())
    if session.state.turn < 0:
        return WoundUp({}, ())
    shown = yield from partial_results.collect(session, was_running)
    return wind_up(Frame.root_of(session), shown)
