"""What each call of a Runtime does to a thread. Each is a generator for a driver, so it is written once."""

import hashlib
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import orjson

from stepgraph.archive.history import node_names
from stepgraph.archive.memory import check_name
from stepgraph.archive.reader import Reader
from stepgraph.archive.results import Run, Standing
from stepgraph.errors import (
    GraphChangedError,
    PauseError,
    StateError,
    StoreError,
    ThreadBusyError,
    ThreadError,
    ThreadLostError,
    UnknownThreadError,
)
from stepgraph.frozen import same
from stepgraph.runtime import planner
from stepgraph.runtime.children import input_update, opening
from stepgraph.runtime.drivers import Steps, Wait
from stepgraph.runtime.endings import wind_up
from stepgraph.runtime.engine import Engine
from stepgraph.runtime.events import Finished, Paused
from stepgraph.runtime.frame import Frame
from stepgraph.runtime.pauses import take_answers
from stepgraph.runtime.session import IfBusy, Session
from stepgraph.runtime.stepper import Stepper
from stepgraph.state.schema import CALLER
from stepgraph.stores.base import Head, Status

FINISHED = ("completed", "cancelled")
MAX_METADATA = 64 * 1024


def thread_name(thread: str | None, request_id: str | None = None) -> str:
    """A retried request that names no thread must find the thread of its first try."""
    if thread is not None:
        return check_name(thread, "thread")
    if request_id is None:
        return os.urandom(8).hex()
    return hashlib.sha256(check_name(request_id, "request_id").encode()).hexdigest()[:24]


def checked_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    if not metadata:
        return {}
    with suppress(TypeError, ValueError):
        text = orjson.dumps(given := dict(metadata))
        if len(text) <= MAX_METADATA and same(stored := orjson.loads(text), given):
            return stored  # type: ignore[no-any-return]
    raise StateError(f"metadata is a dict of JSON values, of at most {MAX_METADATA // 1024} kB.")


def as_run(session: Session, reader: Reader, head: Head) -> Run:
    root, journal = session.root, session.journal
    values, due = root.values, root.move.next
    standing = Standing(
        lambda: values, root.path, journal.turn, session.checkpoint, lambda: node_names(due), journal.failed_at
    )
    if not (session.fleeting and head.status == "completed"):
        return Run(head, reader, lambda: standing)
    # The run takes its records along, so that it can still be drawn.
    fleeting = session.setup.fleeting
    return fleeting.lives_in(Run(head, reader, lambda: standing, fleeting.take_out(head.thread, session.lease.length)))


def _check_options(if_busy: IfBusy, steps: int | None) -> None:
    if if_busy not in ("reject", "wait", "cancel"):
        raise ThreadError(f"if_busy is 'reject', 'wait' or 'cancel', not {if_busy!r}.")
    if steps is not None and (not isinstance(steps, int) or steps < 0):
        raise ThreadError(f"steps is a whole number of 0 or more, not {steps!r}.")


def _refuse_turn(session: Session, reader: Reader, head: Head) -> ThreadError:
    way = f"resume({head.thread!r})"
    what = {"failed": f"has failed ({head.error})", "stalled": "was interrupted"}.get(head.status, "is paused")
    if pauses := reader._info(head).pauses:
        what += f", and waits for {', '.join(f'{pause.kind} {pause.id!r} at {pause.node!r}' for pause in pauses[:5])}"
        way = f"resume({head.thread!r}, {{pause.id: answer}})"
    return ThreadError(
        f"Thread {head.thread!r} {what}, so it takes no new input. Go on with {way}, or end the turn with cancel.",
        thread=session.thread,
    )


def _add_turn(session: Session, given: Any, request_id: str | None) -> None:
    version, journal, first = session.setup.version, session.journal, session.head is None
    plan = version.plan
    record: dict[str, Any] = {"type": "turn", "graph": version.digest}
    if first:
        session.root, session.uid = Frame(session, plan, {}), os.urandom(8).hex()
        journal.migrations = version.migration_names
        record |= {"uid": session.uid, "migrations": journal.migrations}
    root = session.root
    values, changes = opening(plan.schema, root.values, input_update(plan, given, first=first), first=first)
    move = planner.first_move(plan, values)
    session.add_checkpoint(record | move.keys() | ({"request": request_id} if request_id else {}), changes)
    root.clear(move)
    root.values, root.path, root.taken = values, [], 0
    journal.turn = session.checkpoint
    if request_id:
        journal.requests[request_id] = journal.turn


def _advance(session: Session, reader: Reader, steps: int | None) -> Steps[tuple[Run, Exception | None]]:
    """Run the thread as far as it goes, and release it with an honest status."""
    if session.only_store:
        return as_run(
            session, reader, (yield from session.finish("stalled" if session.root.move.next else "completed"))
        ), None
    observer = session.setup.observer
    stepper = Stepper(session, observer.begin(session.thread) if observer else None, steps)
    engine = Engine(session, stepper)
    status: Status | None = None
    stop: BaseException | None = None
    session.begin()
    try:
        try:
            yield from engine.run()
        except BaseException as error:
            engine.abandon()
            if isinstance(error, GeneratorExit | ThreadLostError | StoreError) or not session.is_sound:
                raise
            stop = error
            yield from engine.wind_down()
        session.ended = True
        outcome: Status = "stalled" if stop or stepper.halted else "paused"
        outcome = "failed" if stepper.failure else outcome if session.root.move.next else "completed"
        head = yield from session.finish(outcome, stepper.failure_text)
        status = outcome
        if stop:
            raise stop
    except BaseException as error:
        stop = error
        raise
    finally:
        if stepper.watch:
            stepper.watch.end(status, stop or stepper.failure)
    return as_run(session, reader, head), stepper.failure


def _report(session: Session, reader: Reader, held: Steps[tuple[Run, Exception | None]]) -> Steps[Run]:
    """Carry out a call that runs nodes, and end its stream."""
    try:
        run, failure = yield from held
    except ThreadLostError:
        if not (cancelled := (yield from _cancelled_turn(session, reader))):
            raise
        run, failure, session.events = cancelled, None, []
    for event in session.events:  # noqa: UP028 - `yield from` would pass the driver's replies to the list
        yield event
    if failure:
        raise failure
    if session.streaming:
        if run.status == "paused":
            yield Paused(run.pauses)
        yield Finished(run)
    return run


def _cancelled_turn(session: Session, reader: Reader) -> Steps[Run | None]:
    """The turn that this call lost, if it lost it to `cancel`, which may still be writing."""
    for _ in range(10):
        with suppress(UnknownThreadError):
            run = yield from session.read(lambda: reader._turn(session.thread, session.journal.turn))
            if run.status != "running":
                return run if run.status == "cancelled" and run.checkpoint > session.journal.checkpoint else None
        yield Wait(0.1)
    return None


def run(
    session: Session,
    reader: Reader,
    given: Any,
    *,
    metadata: Mapping[str, Any] | None = None,
    request_id: str | None = None,
    if_busy: IfBusy = "reject",
    steps: int | None = None,
) -> Steps[Run]:
    _check_options(if_busy, steps)
    added = checked_metadata(metadata)
    if request_id is not None:
        check_name(request_id, "request_id")

    def first_try() -> Run | None:
        return reader._request(session.thread, request_id) if request_id else None

    def turn() -> Steps[tuple[Run, Exception | None]]:
        if head := session.head:
            yield from session.read(session.load)
            if request_id in session.journal.requests:
                return (
                    yield from session.read(
                        lambda: reader._turn(head.thread, session.journal.requests[request_id], head)
                    )
                ), None
            if head.status not in FINISHED:
                raise _refuse_turn(session, reader, head)
            yield from session.read(session.restore)
        session.metadata = {**session.metadata, **added}
        _add_turn(session, given, request_id)
        return (yield from _advance(session, reader, steps))

    def held() -> Steps[tuple[Run, Exception | None]]:
        try:
            return (yield from session.hold(turn(), create=True, wait=if_busy == "wait"))
        except ThreadBusyError as error:
            if isinstance(error, ThreadLostError):
                raise
            if known := (yield from session.read(first_try)):
                return known, None
            if if_busy != "cancel":
                raise
        with suppress(UnknownThreadError, ThreadLostError):
            yield from cancel(Session(session.setup, session.driver, session.thread), reader)
        return (yield from session.hold(turn(), create=True, wait=True))

    return (yield from _report(session, reader, held()))


def resume(
    session: Session,
    reader: Reader,
    answers: Mapping[str, Any] | None,
    *,
    by: str | None = None,
    if_busy: IfBusy = "reject",
    steps: int | None = None,
) -> Steps[Run]:
    _check_options(if_busy, steps)
    if if_busy == "cancel":
        raise ThreadError("resume takes if_busy='reject' or 'wait': a cancelled turn leaves nothing to resume.")
    if answers is not None and not isinstance(answers, Mapping):
        raise PauseError(f"Answers are given as {{pause.id: value}}, not as a bare {type(answers).__name__}.")

    def go_on() -> Steps[tuple[Run, Exception | None]]:
        head = session.head
        assert head
        yield from session.read(session.open)
        take_answers(session, answers or {}, by and check_name(by, "by"))
        if head.status == "cancelled":
            raise ThreadError(
                f"The turn of thread {head.thread!r} was cancelled. Start a new one with run.", thread=head.thread
            )
        if head.status == "completed":
            return as_run(session, reader, head), None
        session.add({"type": "resume", "at": time.time()})
        session.journal.failed_at = []
        return (yield from _advance(session, reader, steps))

    return (yield from _report(session, reader, session.hold(go_on(), wait=if_busy == "wait")))


def cancel(session: Session, reader: Reader) -> Steps[Run]:
    def body() -> Steps[Run]:
        head = session.head
        assert head
        if head.status in FINISHED:
            return (yield from session.read(lambda: reader._run(session.thread, head)))
        yield from session.read(session.load)
        checkpoint, graph = session.checkpoint, None
        try:
            yield from session.read(session.restore)
            changes = wind_up(session.root)
        except GraphChangedError:
            # A thread that this graph cannot run can still be ended, with its state as it is.
            session.root, session.checkpoint = Frame(session, session.setup.version.plan, {}), checkpoint
            changes, graph = {}, head.graph
        session.add_checkpoint({"type": "cancel", "next": []}, changes)
        head = yield from session.finish("cancelled", graph=graph)
        return (
            (yield from session.read(lambda: reader._run(session.thread))) if graph else as_run(session, reader, head)
        )

    return (yield from session.hold(body(), steal=True))


def update(session: Session, reader: Reader, changes: Mapping[str, Any]) -> Steps[Run]:
    def body() -> Steps[Run]:
        head = session.head
        assert head
        yield from session.read(session.open)
        write_update(session, changes)
        return as_run(session, reader, (yield from session.finish(head.status, head.error)))

    return (yield from session.hold(body()))


def write_update(session: Session, update: Mapping[str, Any]) -> None:
    if not isinstance(update, Mapping):
        raise StateError(f"An update is a dict of changes, not a {type(update).__name__}.")
    root = session.root
    plan, before = root.plan, root.values
    items = planner.items_due(root) if root.failures and root.tasks else None
    root.values, changes = plan.schema.merge(before, CALLER, update)
    if items and not same(items, now := planner.items_due(root)) and items != now:
        raise StateError("The failed step has its items already, and this would change them. Use fork(update=...).")
    for node in plan.table.nodes.values():
        if node.overrides("check_update"):
            node.check_update(plan.view(before), plan.view(root.values))
    session.add_checkpoint({"type": "update"}, changes)
