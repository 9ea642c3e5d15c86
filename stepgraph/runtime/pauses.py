"""Opening pauses and taking their answers. An answer becomes its task's result, so no node runs twice for it."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stepgraph.archive.results import Pause
from stepgraph.errors import GraphError, PauseClosedError, PauseError, StateError, StepgraphError, did_you_mean
from stepgraph.frozen import freeze, thaw
from stepgraph.graphs.answers import TO_DOUBT, Decision, RunAgain, as_decision
from stepgraph.graphs.control import Ask, PauseKind
from stepgraph.redaction import describe_error
from stepgraph.runtime.context import Context
from stepgraph.runtime.frame import Frame, Task
from stepgraph.runtime.planner import consult
from stepgraph.runtime.session import Session
from stepgraph.state.updates import Entries


def _new(frame: Frame, node: str, value: Any, kind: PauseKind, timeout: float | None = None) -> Pause:
    now = time.time()
    deadline = None if timeout is None else now + timeout
    return Pause(os.urandom(8).hex(), node, freeze(value), kind, frame.call.thread, frame.where, now, deadline)


def ask(session: Session, task: Task, question: Ask) -> None:
    name, into, fields = task.node.name, question.into, task.frame.plan.schema.fields
    if into not in fields and not (into is None and task.node.node.overrides("on_answer")):
        raise StateError(
            f"Node {name!r} asked with into={into!r}, which is no field for the answer.{did_you_mean(into, fields)}",
            node=name,
            field=into,
        )
    if into is not None and question.key is not None and not fields[into].takes_entries:
        raise StateError(
            f"Node {name!r} asked with a key, but the field {into!r} is no dict. Leave out key.", node=name, field=into
        )
    if into is not None and task.node.needs_goto:
        raise GraphError(f"Node {name!r} asked, but has no edge to follow after the answer. Add one, or a router.")
    if question.kind not in ("question", "approval"):
        raise StateError(f"Node {name!r} asked with kind={question.kind!r}. It is 'question' or 'approval'.", node=name)
    pause = _new(task.frame, name, question.question, question.kind, question.timeout)
    details = freeze((question.key, question.default))
    if into is not None and question.timeout is not None:
        task.frame.plan.schema.merge(task.values, name, _written(into, *details))
    session.add(task.record("pause", id=pause.id, node=name, pause=pause, into=into, ask=details))
    task.wait_for(pause, into, details)


def doubt(session: Session, task: Task) -> None:
    """Ask what became of a task that started and left no result."""
    name, ctx = task.node.name, Context(task)
    value = consult(name, "doubt", task.node.node.doubt, task.item if ctx.has_item else None, ctx)
    pause = _new(task.frame, name, value, "in_doubt")
    session.add(task.record("pause", id=pause.id, pause=pause))
    task.wait_for(pause, None, None)


def stop_at(session: Session, frame: Frame, node: str, when: str) -> None:
    pause = _new(frame, node, when, "breakpoint")
    session.add(frame.record("pause", id=pause.id, pause=pause))
    frame.breakpoint = pause


def take_answers(session: Session, answers: Mapping[str, Any], by: str | None) -> None:
    """Close the pauses that are answered, overdue or breakpoints. Raises PauseError unless every answer is good."""
    now = time.time()
    waiting = {pause.id: (pause, frame, task) for pause, frame, task in session.root.pauses()}
    for name in answers:
        if not isinstance(name, str):
            raise PauseError(f"Answers are given as {{pause.id: value}}, but a key is a {type(name).__name__}.")
        if name not in waiting:
            still = f"Open: {', '.join(map(repr, waiting))}." if waiting else "None is open."
            raise PauseClosedError(
                f"Thread {session.thread!r} has no open pause {name!r:.60}: it is unknown or already answered. {still}",
                pause=name,
            )
    for pause, frame, task in waiting.values():
        overdue = pause.deadline is not None and pause.deadline <= now
        if task is None:
            session.add(frame.record("answer", id=pause.id, by=by, at=now))
            frame.breakpoint, frame.passed = None, frame.step
        elif overdue and pause.id in answers:
            raise PauseClosedError(
                f"The deadline of pause {pause.id!r} has passed. Resume without an answer to go on.", pause=pause.id
            )
        elif overdue:
            _take(session, task, pause, thaw(task.default), "deadline")
        elif pause.id in answers:
            _take(session, task, pause, answers[pause.id], by)


def _written(into: str, key: Any, answer: Any) -> dict[str, Any]:
    return {into: answer if key is None else Entries({key: answer})}


def _signed(answer: Any, by: str | None, pause: Pause) -> tuple[Any, str | None]:
    """The caller's `by` outranks the answer's own, since a server knows who is logged in."""
    if isinstance(answer, Decision):
        return (replace(answer, by=by), by) if by else (answer, answer.by)
    if pause.kind != "question" and isinstance(answer, dict) and "decision" in answer:
        return (answer | {"by": by}, by) if by else (answer, answer.get("by"))
    return answer, by


def _take(session: Session, task: Task, pause: Pause, answer: Any, by: str | None) -> None:
    node, ctx = task.node.node, Context(task)
    item = task.item if ctx.has_item else None
    answer, by = _signed(answer, by, pause)
    note = {"id": pause.id, "by": by, "at": time.time()}
    try:
        if pause.kind == "in_doubt":
            answer = as_decision(answer, TO_DOUBT)
            result = answer if isinstance(answer, RunAgain) else node.settle(item, answer, ctx)
        elif task.into is not None:
            result = _written(task.into, task.key, answer)
        else:
            result = node.on_answer(item, pause.value, answer, ctx)
        task.pause = None
        if isinstance(result, RunAgain):
            task.started = False
            session.add(task.record("answer", answer=answer, **note))
            return
        task.finish(*task.read(result))
        task.frame.plan.schema.merge(task.values, task.node.name, task.update or {})
        task.saved = task.answered = True
        session.add(task.result_record("answer", **note, **_if_storable(session, answer)))
    except Exception as error:
        cause = error.__cause__ if isinstance(error.__cause__, StateError) else error
        reason = cause if isinstance(cause, StepgraphError) else describe_error(cause)
        raise PauseError(
            f"The answer to pause {pause.id!r} of node {pause.node!r} was refused. {reason}", pause=pause.id
        ) from error


def _if_storable(session: Session, answer: Any) -> dict[str, Any]:
    """The answer itself is kept for the record. The run needs only what the node made of it."""
    try:
        session.setup.codec.dumps(kept := freeze(answer), "answer")
    except StateError:
        return {}
    return {"answer": kept}
