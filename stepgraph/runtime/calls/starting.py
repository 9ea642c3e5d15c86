"""`run` and `accept`: giving a thread input."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from stepgraph.archive.results import FINISHED, Run
from stepgraph.errors import ThreadBusyError, ThreadLostError, UnfinishedTurnError, UnknownThreadError
from stepgraph.journal.inbox import anonymous_key, input_key
from stepgraph.runtime.calls.advancing import Ending, advance, reported
from stepgraph.runtime.calls.call import Call
from stepgraph.runtime.calls.cancellation import cancel
from stepgraph.runtime.calls.finishing import current_run, finish
from stepgraph.runtime.calls.new_turns import begin_queued_turn, begin_turn, create_thread
from stepgraph.runtime.calls.posting import post_input
from stepgraph.runtime.instructions import Steps, Wait
from stepgraph.runtime.session import Session
from stepgraph.runtime.steps.input_and_output import input_update, opening_changes
from stepgraph.stores.base import Head


@dataclass(frozen=True)
class NewInput:
    """What a caller gave to `run` or `accept`."""

    value: object
    metadata: Mapping[str, object]
    request_id: str | None
    by: str | None

    @property
    def key(self) -> str | None:
        return None if self.request_id is None else input_key(self.request_id)


def run(call: Call, given: NewInput, if_busy: str) -> Steps[Run]:
    return (yield from reported(call, _take_turn(call, given, if_busy)))


def _take_turn(call: Call, given: NewInput, if_busy: str) -> Steps[Ending]:
    waits = if_busy == "wait"
    while True:
        session = call.session
        try:
            return (yield from session.hold(_turn(call, given), create=True, wait=waits))
        except ThreadLostError:
            raise
        except (ThreadBusyError, UnfinishedTurnError):
            if first_try := (yield from session.read(partial(_first_try, session, given))):
                return Ending(first_try)
            if if_busy != "cancel":
                raise
        with suppress(UnknownThreadError, ThreadLostError):
            yield from cancel(call.another())
        session.start_over()
        waits = True


def _first_try(session: Session, given: NewInput) -> Run | None:
    """The thread as an earlier request with the same id left it, if there was one."""
    key, reader = given.key, session.config.reader
    if key is None:
        return None
    try:
        latest, turn = reader.inspect(session.thread, lambda state: state.requests.get(key))
    except UnknownThreadError:
        return None
    if turn is not None:
        return reader.run_of_turn(latest, turn)
    return latest if latest.head.waiting and key in reader.inbox_entries(session.thread) else None


def _turn(call: Call, given: NewInput) -> Steps[Ending]:
    session = call.session
    if head := session.head:
        yield from session.read(session.load)
        if given.key in session.state.requests:
            latest, turn = current_run(session, head), session.state.requests[given.key]
            return Ending((yield from session.read(partial(session.config.reader.run_of_turn, latest, turn))))
        if not session.state.is_finished:
            raise _unfinished(session, head)
        yield from session.read(session.migrate)
        if session.inbox and begin_queued_turn(session):
            # Input that was stored first goes first.
            raise _unfinished(session, (yield from finish(call, "stalled")).head)
    else:
        create_thread(session)
    session.metadata = {**session.metadata, **given.metadata}
    update = input_update(session.config.version.graph, given.value, first=session.state.turn < 0)
    begin_turn(session, update, given.key, given.by)
    return (yield from advance(call))


def _unfinished(session: Session, head: Head) -> UnfinishedTurnError:
    way_on = f"resume({head.thread!r})"
    what = {"failed": f"has failed ({head.error})", "stalled": "was interrupted"}.get(head.status, "is paused")
    if pauses := session.state.pauses(head.thread):
        what += f", and waits for {', '.join(f'{pause.kind} {pause.id!r} at {pause.node!r}' for pause in pauses[:5])}"
        way_on = f"resume({head.thread!r}, {{pause.id: answer}})"
    return UnfinishedTurnError(
        f"Thread {head.thread!r} {what}, so it takes no new input. Go on with {way_on}, or end the turn with cancel. "
        "To keep the input for later, use accept(if_busy='queue'), or 'steer' to add it to this turn.",
        thread=head.thread,
    )


def accept_in_line(call: Call, given: NewInput, *, steers: bool, delay: float) -> Steps[Run]:
    """Make the input a turn at once if the thread is free and nothing is ahead of it. Else leave it in the inbox."""
    session, is_first_try = call.session, True
    while True:
        head = yield from session.read(partial(session.store.head, session.thread))
        is_free = head is None or (head.status in FINISHED and not head.waiting)
        try:
            if is_free and not delay:
                may_defer = head is None and is_first_try
                return (yield from session.hold(_turn(call, given), create=True, may_defer=may_defer)).run
            if head is None:
                yield from session.hold(_create_without_a_turn(call, given), create=True)
        except (ThreadBusyError, UnfinishedTurnError):
            pass
        # A thread that another caller is just creating has no inbox yet.
        with suppress(UnknownThreadError):
            return (
                yield from post_input(
                    call,
                    given.value,
                    given.key or anonymous_key(),
                    steers=steers,
                    not_before=time.time() + delay if delay else None,
                    metadata=given.metadata,
                    by=given.by,
                )
            )
        session.start_over()
        is_first_try = False
        yield Wait(0.005)


def _create_without_a_turn(call: Call, given: NewInput) -> Steps[None]:
    session = call.session
    if session.head is None:
        graph = session.config.version.graph
        opening_changes(graph.schema, {}, input_update(graph, given.value, first=False), first=True)
        create_thread(session)
        session.metadata = given.metadata
        yield from finish(call, "stalled")
