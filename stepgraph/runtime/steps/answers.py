"""Closing pauses. An answer, a signal or a deadline becomes the result of the task that waited."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from stepgraph.data.copying import detach
from stepgraph.errors import ApproverError, PauseClosedError, PauseError, StateError, StepgraphError
from stepgraph.graphs.answers import TO_DOUBT, Decision, GiveUp, RunAgain, as_decision
from stepgraph.graphs.control import Continue, StillOpen
from stepgraph.journal import records
from stepgraph.journal.inbox import SentSignal
from stepgraph.journal.outcomes import Pause
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import PauseOpened, Record
from stepgraph.journal.state import answer_of, copy_of, pause_of
from stepgraph.redaction import describe_error
from stepgraph.runtime.context import Answering, Context
from stepgraph.runtime.frames import Frame, Task
from stepgraph.runtime.session import Session
from stepgraph.runtime.steps.pauses import answer_as_update


class Author(NamedTuple):
    """Who gives an answer."""

    by: str | None = None
    roles: tuple[str, ...] = ()


def _paused_tasks(frames: Sequence[Frame]) -> Iterator[tuple[Task, PauseOpened]]:
    for frame in frames:
        for task in frame.tasks:
            if task.state.pause:
                yield task, task.state.pause


def take_answers(session: Session, answers: Mapping[str, object], author: Author) -> None:
    """Close the pauses that these answer. Raises PauseError unless every answer is good."""
    frames = list(Frame.root_of(session).load_all())
    tasks = {pause.id: task for task, pause in _paused_tasks(frames)}
    open_ids = [pause.id for pause in session.state.pauses(session.thread)]
    for name in answers:
        _check_open(session.thread, name, open_ids, tasks.get(name))
    for name, task in tasks.items():
        if name in answers:
            _answer(task, answers[name], author)


def _check_open(thread: str, name: object, open_ids: list[str], task: Task | None) -> None:
    if not isinstance(name, str):
        raise PauseError(f"Answers are given as {{pause.id: value}}, but a key is a {type(name).__name__}.")
    pause = task.state.pause if task else None
    if pause is None and name not in open_ids:
        still = f"Open: {', '.join(map(repr, open_ids))}." if open_ids else "None is open."
        raise PauseClosedError(
            f"Thread {thread!r} has no open pause {name!r:.60}: it is unknown or already answered. {still}", pause=name
        )
    if pause is None:
        return
    if pause.kind == "signal":
        raise PauseError(f"Pause {name!r} waits for a signal. Send it with signal({thread!r}, ...).", pause=name)
    if pause.kind == "timer":
        raise PauseError(f"Pause {name!r} waits for a time, and takes no answer.", pause=name)
    if pause.deadline is not None and pause.deadline <= time.time():
        raise PauseClosedError(
            f"The deadline of pause {name!r} has passed. Resume without an answer to go on.", pause=name
        )


def pass_breakpoints(session: Session, by: str | None) -> None:
    for graph in list(session.state.root.walk()):
        if graph.open_step and graph.open_step.breakpoint:
            session.record(records.BreakpointPassed(time.time(), by, scope=graph.scope))


def due_times(session: Session, now: float) -> Iterator[float]:
    """When each open pause can close without an answer: `now` if its signal has come, or else at its deadline."""
    for _, task in session.state.root.open_tasks():
        pause = task.pause
        if pause and pause.kind == "signal" and _signals_for(session, pause):
            yield now
        elif pause and pause.deadline is not None:
            yield pause.deadline


def close_due_pauses(session: Session, *, just_opened: bool = False) -> bool:
    """Close the pauses whose signal or deadline has come, and return whether there were any.

    Of the pauses that were `just_opened`, a deadline counts only if it had passed from the start. What a run returns
    then does not depend on how long its other tasks took.
    """
    now, closed_any = time.time(), False
    if not any(due <= now for due in due_times(session, now)):
        return False
    for task, pause in _paused_tasks(list(Frame.root_of(session).load_all())):
        if pause.kind == "signal" and _deliver_signal(task, pause):
            closed_any = True
        elif _is_overdue(pause, now, just_opened):
            _take_default(task, pause)
            closed_any = True
    return closed_any


def _take_default(task: Task, pause: PauseOpened) -> None:
    try:
        _answer(task, copy_of(pause.default), Author("deadline"))
    except PauseError as error:
        raise PauseError(
            f"{error} That answer is the pause's default, since its deadline has passed. Change the node so that it "
            "takes its own default and resume, or cancel the turn.",
            pause=pause.id,
        ) from error


def _is_overdue(pause: PauseOpened, now: float, just_opened: bool) -> bool:
    if pause.deadline is None:
        return False
    if just_opened:
        return pause.kind in ("signal", "timer") and pause.deadline <= pause.at
    return pause.deadline <= now


def _signals_for(session: Session, pause: PauseOpened) -> dict[str, SentSignal]:
    """The signals in the inbox that this pause could take, oldest first. One that came after its deadline cannot."""
    return {
        key: signal
        for key, signal in session.inbox.of_kind(SentSignal).items()
        if signal.name == pause.value.value and (pause.deadline is None or signal.at <= pause.deadline)
    }


def _deliver_signal(task: Task, pause: PauseOpened) -> bool:
    session = task.frame.session
    for key, signal in _signals_for(session, pause).items():
        session.inbox.take([key])
        try:
            _answer(task, copy_of(signal.value), Author("signal"), took=key)
        except PauseError as error:
            # It came before there was a field to check it against. The thread waits on for a good one.
            session.record(records.EntryRefused(key, time.time(), str(error), signal.value))
        else:
            return True
    return False


def _signed(answer: object, author: Author, pause: Pause) -> tuple[object, str | None]:
    """The caller's `by` outranks the answer's own, since a server knows who is logged in."""
    if isinstance(answer, Decision):
        by = author.by or answer.by
        return replace(answer, by=by), by
    if pause.kind in ("approval", "in_doubt") and isinstance(answer, dict) and "decision" in answer:
        if author.by:
            return answer | {"by": author.by}, author.by
        return answer, answer.get("by") if isinstance(answer.get("by"), str) else None
    return answer, author.by


def _answer(task: Task, answer: object, author: Author, took: str | None = None) -> None:
    """Record an answer and what follows from it. Raises PauseError, and records nothing, if it is refused."""
    session, opened = task.frame.session, task.state.pause
    assert opened
    pause = pause_of(session.thread, task.frame.state.where, task.state)
    answer, by = _signed(answer, author, pause)
    earlier = [answer_of(pause, each) for each in task.state.answers]
    ctx = Context[object](task, Answering(pause, by, author.roles, earlier, copy_of(opened.memo)))
    try:
        if pause.kind == "in_doubt":
            answer = as_decision(answer, TO_DOUBT)
        outcome = _outcome(task, opened, answer, ctx)
        answered = records.PauseAnswered(
            task.state.index, pause.id, time.time(), _if_storable(session, answer), by, author.roles, took=took
        )
        following = _records_for(task, answered, outcome)
        for record in following:
            session.check_storable(record)
    except Exception as error:
        task.remarks = ()
        cause = error.__cause__ if isinstance(error.__cause__, StateError) else error
        reason = cause if isinstance(cause, StepgraphError) else describe_error(cause)
        kind = type(error) if isinstance(error, ApproverError) else PauseError
        raise kind(
            f"The answer to pause {pause.id!r} of node {pause.node!r} was refused. {reason}", pause=pause.id
        ) from error
    task.write_remarks()
    for record in following:
        session.record(record)


def _outcome(task: Task, pause: PauseOpened, answer: object, ctx: Context[object]) -> object:
    """What the task's node makes of the answer."""
    node = task.node.node
    if isinstance(answer, RunAgain) and pause.kind == "in_doubt":
        return answer
    if isinstance(answer, Decision) and pause.kind == "in_doubt":
        return node.settle(task.item(), answer, ctx)
    if pause.into is not None:
        update = answer_as_update(pause.into, copy_of(pause.key), answer)
        if not (node.takes_every_answer and ctx.answering):
            return update
        task.frame.graph.schema.changes(task.values, [(task.node.name, update)])
        ctx.answering = replace(ctx.answering, update=update)
    if node.overrides("on_answer"):
        return node.on_answer(task.item(), copy_of(pause.value), answer, ctx)
    return None


def _records_for(task: Task, answered: records.PauseAnswered, outcome: object) -> list[Record]:
    scope, index = task.frame.state.scope, task.state.index
    answered = structs.replace(answered, scope=scope)
    if isinstance(outcome, StillOpen):
        details = Payload(detach(dict(outcome.details)))
        fields = structs.asdict(answered)
        del fields["continuation"]
        return [records.AnswerStored(**fields, details=details)]
    if isinstance(outcome, Continue):
        return [structs.replace(answered, continuation=Payload(detach(outcome.value)))]
    if isinstance(outcome, RunAgain):
        return [answered, records.TaskReset(index, scope=scope)]
    if isinstance(outcome, GiveUp):
        return [answered, records.TaskGivenUp(index, scope=scope)]
    result = task.result_of(outcome)
    task.frame.graph.schema.changes(task.values, [(task.node.name, result.update.value)])
    return [answered, records.TaskFinished(index, result, scope=scope)]


def _if_storable(session: Session, answer: object) -> Payload[object] | None:
    """The answer itself is kept for the record. The run needs only what the node made of it."""
    try:
        kept = detach(answer)
        session.config.reader.format.dumps(kept, "answer")
    except StateError:
        return None
    return Payload(kept)
