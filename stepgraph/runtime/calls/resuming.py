"""`resume`, `answer`, `run_due` and `undo`: going on with a thread that has a turn.

`answer` is a `resume` whose call is `only_store`: it records the same answers, and then runs no node.
"""

import time
from collections.abc import Mapping
from functools import partial

from stepgraph.archive.results import Run
from stepgraph.errors import PauseClosedError, PauseError, ThreadError
from stepgraph.journal.records import RunResumed, UndoRequested
from stepgraph.runtime.calls.advancing import Ending, advance, reported
from stepgraph.runtime.calls.call import Call
from stepgraph.runtime.calls.finishing import current_run, finish
from stepgraph.runtime.calls.new_turns import begin_queued_turn
from stepgraph.runtime.calls.undo import ask_about_tasks_in_doubt, work_to_undo
from stepgraph.runtime.frames import Frame
from stepgraph.runtime.instructions import Steps
from stepgraph.runtime.session import Session
from stepgraph.runtime.steps.answers import Author, close_due_pauses, pass_breakpoints, take_answers
from stepgraph.stores.base import Head


def resume(call: Call, answers: Mapping[str, object] | None, author: Author, *, wait: bool) -> Steps[Run]:
    session = call.session
    if answers is not None and not isinstance(answers, Mapping):
        raise PauseError(f"Answers are given as {{pause.id: value}}, not as a bare {type(answers).__name__}.")

    def body() -> Steps[Ending]:
        head = yield from session.read(session.open)
        waited_for = _open_ids(session)
        yield from _refuse_lapsed_answers(call, head, answers or {})
        take_answers(session, answers or {}, author)
        if session.state.is_finished and not begin_queued_turn(session):
            if head.status == "cancelled":
                raise ThreadError(
                    f"The turn of thread {head.thread!r} was cancelled. Start a new one with run.", thread=head.thread
                )
            return (yield from _leave_as_it_is(call, head))
        pass_breakpoints(session, author.by)
        close_due_pauses(session)
        if call.only_store and head.status == "paused" and waited_for and waited_for == _open_ids(session):
            return Ending((yield from finish(call, "paused")))
        if call.only_store and head.status == "stalled":
            ask_about_tasks_in_doubt(Frame.root_of(session))
        return (yield from _go_on(call))

    return (yield from reported(call, session.hold(body(), wait=wait)))


def _open_ids(session: Session) -> list[str]:
    return [pause.id for pause in session.state.pauses(session.thread)]


def _refuse_lapsed_answers(call: Call, head: Head, answers: Mapping[str, object]) -> Steps[None]:
    """The restart is stored first. The thread would otherwise go on listing pauses that nobody can answer."""
    closed = [name for name in answers if name in call.session.lapsed_pauses]
    if closed:
        yield from finish(call, head.status, head.error)
        raise PauseClosedError(
            f"Thread {head.thread!r} has no open pause {closed[0]!r:.60}: a migration has moved the thread back. "
            "Resume it without an answer to go on.",
            pause=closed[0],
        )


def _leave_as_it_is(call: Call, head: Head) -> Steps[Ending]:
    """End a call that found nothing to do. The run that it returns must be stored, so a migration is committed."""
    if call.session.has_pending:
        return Ending((yield from finish(call, head.status, is_change=False)))
    return Ending(current_run(call.session, head))


def _go_on(call: Call) -> Steps[Ending]:
    call.session.record(RunResumed(time.time()))
    return (yield from advance(call))


def run_due(call: Call) -> Steps[Run]:
    """Do what the thread has to do by itself, and nothing that is for a person to ask for."""
    session = call.session

    def body() -> Steps[Ending]:
        head = yield from session.read(session.open)
        if session.state.is_finished:
            has_work = begin_queued_turn(session)
        elif head.status == "failed":
            has_work = False
        else:
            has_work = close_due_pauses(session) or head.status == "stalled"
        if not has_work:
            return Ending((yield from finish(call, head.status, head.error, is_change=False)))
        # The try is stored before any of the graph's code runs, so that it counts even if that ends the process.
        session.record(RunResumed(time.time(), by_worker=True))
        session.mark_running()
        if write := session.commit():
            yield write
        return (yield from advance(call))

    return (yield from reported(call, session.hold(body())))


def undo(call: Call, *, wait: bool) -> Steps[Run]:
    session = call.session

    def body() -> Steps[Ending]:
        head = yield from session.read(session.open)
        state = session.state
        if head.status == "cancelled" and not (yield from session.read(partial(work_to_undo, session))):
            return (yield from _leave_as_it_is(call, head))
        is_under_way = state.wants_undo or (state.undo_work is not None and not state.is_finished)
        if not is_under_way:
            session.record(UndoRequested())
        return (yield from _go_on(call))

    return (yield from reported(call, session.hold(body(), wait=wait)))
