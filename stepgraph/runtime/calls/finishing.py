"""The end of a call: the thread gets an honest status and a time when it is next due, and is let go."""

import time
from contextlib import suppress

from stepgraph.archive.results import FINISHED, Run, RunSnapshot
from stepgraph.errors import GraphChangedError, ThreadError
from stepgraph.journal.inbox import PartialResults
from stepgraph.journal.state import ThreadState
from stepgraph.runtime.calls import announcements
from stepgraph.runtime.calls.call import Call
from stepgraph.runtime.calls.new_turns import begin_queued_turn, next_input
from stepgraph.runtime.instructions import Steps
from stepgraph.runtime.session import Session
from stepgraph.runtime.steps.answers import due_times
from stepgraph.stores.base import Head, Status


def status_between_turns(state: ThreadState) -> Status:
    """A thread whose first input is delayed has had no turn, and waits for somebody to run it."""
    if state.cancelled:
        return "cancelled"
    return "completed" if state.turn >= 0 else "stalled"


def current_run(session: Session, head: Head) -> Run:
    return Run(
        head, session.config.reader, RunSnapshot.of(session.state, session.lease.length, session.loaded.bookmarks)
    )


def finish(call: Call, status: Status, error: str | None = None, *, is_change: bool = True) -> Steps[Run]:
    """Commit, release the thread, and return it as this call leaves it.

    If the turn has ended and input waits, the same commit makes that the next turn. The caller still gets its own.
    Unless it `is_change`, the thread keeps its time of last change.
    """
    session = call.session
    if session.has_mail:
        yield from session.read(session.refresh_inbox)
    snapshot = RunSnapshot.of(session.state, 0, session.loaded.bookmarks)
    head = stored_head = _head(session, status, error, is_change)
    if session.inbox:
        stored_head = _head_after_queued_input(session, status, is_change) or head
        _drop_spent_entries(session)
    leaves_store = call.ephemeral is not None and stored_head.status == "completed" and not session.inbox
    yield from session.finish(stored_head, keep_in_cache=not leaves_store)

    length = session.lease.length
    head = head._replace(status=status, waiting=session.lease.waiting)
    entries = call.ephemeral.take_out(session.thread, length) if call.ephemeral and leaves_store else None
    run = Run[object](head, session.config.reader, snapshot._replace(length=length), entries)
    if call.ephemeral and leaves_store:
        call.ephemeral.remember(run)
    elif stored_head.status in FINISHED and session.has_mail:
        # Input came between the last look and the release, and its sender found the thread busy.
        yield from take_up_input(call.another())
    yield from announcements.announce(session, run.pauses if session.config.on_pause else [])
    return run


def _head_after_queued_input(session: Session, status: Status, is_change: bool) -> Head | None:
    """Begin the turn that is next in the inbox, if that is due. None if the thread cannot take a turn here."""
    is_on_our_graph = session.state.graph.digest == session.config.version.digest
    if not (session.state.is_finished and is_on_our_graph):
        return None
    if begin_queued_turn(session):
        return _head(session, status_after_input(session.state), None, True)
    return _head(session, status, None, is_change)


def status_after_input(state: ThreadState) -> Status:
    """The status of a thread that has stored input or answers, and has run nothing."""
    return status_between_turns(state) if state.is_finished else "stalled"


def take_up_input(call: Call) -> Steps[None]:
    """Make waiting input the next turn, unless somebody else has the thread. That caller will then do so."""
    session = call.session

    def body() -> Steps[None]:
        assert session.head
        if session.head.status in FINISHED:
            yield from session.read(session.open)
            yield from finish(call, session.head.status, is_change=False)

    with suppress(ThreadError, GraphChangedError):
        yield from session.hold(body())


def _head(session: Session, status: Status, error: str | None, is_change: bool) -> Head:
    head = session.new_head(status, error, _due_time(session, status))
    if is_change or session.head is None:
        return head
    return head._replace(updated=session.head.updated)


def _due_time(session: Session, status: Status) -> float | None:
    """When the thread next has something to do that needs nobody's answer."""
    now = time.time()
    if session.state.is_finished:
        first = next_input(session) if session.inbox else None
        if first is None:
            return None
        _, queued = first
        return queued.not_before or now
    if status == "stalled":
        return now
    times = announcements.retry_times(session)
    if status == "paused":
        times += due_times(session, now)
    return min(times, default=None)


def _drop_spent_entries(session: Session) -> None:
    session.inbox.take([*session.inbox.of_kind(PartialResults), *announcements.spent_marks(session)])
