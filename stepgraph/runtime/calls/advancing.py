"""Running a thread as far as it goes, and reporting how that ended."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from stepgraph.archive.results import Run
from stepgraph.errors import StoreError, ThreadLostError, UnknownThreadError
from stepgraph.journal.outcomes import storable_text
from stepgraph.journal.records import StreamOpened
from stepgraph.runtime.calls import partial_results
from stepgraph.runtime.calls.call import Call
from stepgraph.runtime.calls.finishing import finish, status_after_input, status_between_turns
from stepgraph.runtime.calls.undo import begin_undo
from stepgraph.runtime.engine import Engine
from stepgraph.runtime.events import Finished, Paused
from stepgraph.runtime.frames import Frame
from stepgraph.runtime.instructions import Steps, Wait
from stepgraph.runtime.observer import Watch
from stepgraph.runtime.session import Session
from stepgraph.runtime.steps.answers import close_due_pauses
from stepgraph.runtime.steps.opening import StepOpener
from stepgraph.runtime.steps.stepper import Stepper
from stepgraph.stores.base import Status


class Ending(NamedTuple):
    """How a call left its thread, and the error to raise if the run failed."""

    run: Run
    failure: Exception | None = None


class Progress(NamedTuple):
    """How far the engine got. An `interrupt` is raised again once the thread has been let go."""

    status: Status
    failure: Exception | None = None
    interrupt: BaseException | None = None


def advance(call: Call) -> Steps[Ending]:
    """Run the thread, which the call holds, and release it with an honest status."""
    session = call.session
    if call.only_store:
        return Ending((yield from finish(call, status_after_input(session.state))))
    watch = call.observer.begin(session.thread) if call.observer else None
    status: Status | None = None
    error: BaseException | None = None
    try:
        call.active.add(session)
        progress = yield from _run_engines(call, watch)
        session.has_ended, error = True, progress.failure
        run = yield from finish(call, progress.status, storable_text(str(error)) if error else None)
        status = progress.status
        if progress.interrupt:
            raise progress.interrupt
    except BaseException as raised:
        error = raised
        raise
    finally:
        call.active.discard(session)
        if watch:
            watch.end(status, error)
    return Ending(run, progress.failure)


def _run_engines(call: Call, watch: Watch | None) -> Steps[Progress]:
    """An engine runs until nothing can. A signal that has come meanwhile, or an undo, then gives work to another."""
    session, state = call.session, call.session.state
    root, opener = Frame.root_of(session), StepOpener(session, call.steps)
    if session.stream:
        session.record(StreamOpened())
        partial_results.register(session)
    while True:
        if state.wants_undo and not (yield from session.read(partial(begin_undo, root))):
            return Progress("paused")
        _mark_running(session)
        stepper = Stepper(session, opener, watch)
        interrupt = yield from _run_engine(session, Engine(session, call.driver, stepper), root)
        if not (stepper.failure or interrupt):
            stepper.check_open_steps(root)
        if stepper.failure:
            return Progress("failed", stepper.failure, interrupt)
        if state.is_finished:
            return Progress(status_between_turns(state), None, interrupt)
        if interrupt or (session.stopping and (stepper.was_stopped or state.wants_undo)):
            return Progress("stalled", None, interrupt)
        if session.has_mail:
            yield from session.read(session.refresh_inbox)
        if not (state.wants_undo or close_due_pauses(session, just_opened=True)):
            return Progress("paused")


def _mark_running(session: Session) -> None:
    """Have the next commit store a running head, unless a worker has just stored one and nothing else is pending.

    In that case the commit has nothing to write, and so needs no fsync.
    """
    if session.has_pending or not (session.head and session.head.status == "running"):
        session.mark_running()


def _run_engine(session: Session, engine: Engine, root: Frame) -> Steps[BaseException | None]:
    """Returns what interrupted the engine, if it could then be wound down in good order."""
    try:
        yield from engine.run(root)
    except BaseException as error:
        engine.abandon()
        is_fatal = isinstance(error, GeneratorExit | ThreadLostError | StoreError)
        if is_fatal or engine.is_deciding or not session.is_sound:
            raise
        yield from engine.wind_down()
        partial_results.record(session)
        return error
    return None


def reported(call: Call, held: Steps[Ending]) -> Steps[Run]:
    """Carry out a call that may run nodes, and end its stream."""
    session, stream = call.session, call.session.stream
    try:
        run, failure = yield from held
    except ThreadLostError:
        yield from partial_results.post(session)
        cancelled = yield from _cancelled_turn(session)
        if cancelled is None:
            raise
        run, failure = cancelled, None
    finally:
        partial_results.unregister(session)
    if stream:
        yield from _each(list(stream.drain()))
    if failure:
        raise failure
    if stream:
        yield from _each([Paused(run.pauses), Finished(run)] if run.status == "paused" else [Finished(run)])
    return run


def _each(events: Sequence[object]) -> Steps[None]:
    for event in events:  # noqa: UP028 - `yield from` would pass the driver's replies to the list
        yield event


def _cancelled_turn(session: Session) -> Steps[Run | None]:
    """The turn that this call lost, if it lost it to `cancel`, which may still be writing."""
    reader, turn = session.config.reader, session.state.turn
    created = session.head.created if session.head else None
    for _ in range(20):
        with suppress(UnknownThreadError):
            run = yield from session.read(lambda: reader.run_of_turn(reader.run(session.thread), turn))
            if run.status != "running":
                return run if run.status == "cancelled" and (run.created, run.turn) == (created, turn) else None
        yield Wait(0.1)
    return None
