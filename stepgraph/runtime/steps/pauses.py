"""Opening pauses. A pause is a value that a task returned, and a record, so no code runs twice for it."""

import math
import os
import time
from collections.abc import Mapping
from datetime import datetime
from typing import assert_never

from msgspec.structs import replace

from stepgraph.archive.memory import check_name
from stepgraph.data.copying import detach
from stepgraph.durations import to_seconds
from stepgraph.errors import GraphError, StateError, did_you_mean
from stepgraph.graphs.control import Ask, PauseKind, Sleep, WaitFor
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import BreakpointReached, EarlierRun, PauseOpened
from stepgraph.journal.state import copy_of
from stepgraph.runtime.context import Context
from stepgraph.runtime.frames import Frame, Task
from stepgraph.runtime.routing import call_hook
from stepgraph.state.schema import Update
from stepgraph.state.updates import Entries

Waiting = Ask | WaitFor | Sleep


def new_id() -> str:
    return os.urandom(8).hex()


def _payload(value: object) -> Payload[object] | None:
    return None if value is None else Payload(detach(value))


def _details(details: Mapping[str, object] | None) -> Payload[dict[str, object]] | None:
    return Payload(detach(dict(details))) if details else None


def answer_as_update(into: str, key: object, answer: object) -> Update:
    return {into: answer if key is None else Entries({key: answer})}


def open_pause(task: Task, waiting: Waiting) -> None:
    """Record that a task waits for what it returned. Raises StateError or GraphError if it never could go on."""
    if isinstance(waiting, Ask):
        record = _question(task, waiting)
    elif isinstance(waiting, WaitFor):
        record = _waiting_for_value(task, waiting, "signal", check_name(waiting.signal, "signal"))
    elif isinstance(waiting, Sleep):
        record = _timer(task, waiting)
    else:
        assert_never(waiting)
    node_takes_answer = record.into is None and task.node.node.overrides("on_answer")
    if task.node.needs_goto and not node_takes_answer:
        raise GraphError(
            f"Node {task.node.name!r} asked, but has no edge to follow after the answer. Add one, or a router."
        )
    task.frame.session.record(record)


def _opened(task: Task, kind: PauseKind, value: object) -> PauseOpened:
    scope = task.frame.state.scope
    return PauseOpened(task.state.index, new_id(), time.time(), kind, Payload(detach(value)), scope=scope)


def _question(task: Task, ask: Ask) -> PauseOpened:
    name = task.node.name
    if ask.kind not in ("question", "approval"):
        raise StateError(f"Node {name!r} asked with kind={ask.kind!r}. It is 'question' or 'approval'.", node=name)
    if ask.then is not None:
        raise StateError(
            f"Node {name!r} asked with then=, which is for tools. Use into=, and go on in the next node.",
            node=name,
        )
    if ask.into is None and not task.node.node.overrides("on_answer"):
        raise _no_field(task, None)
    record = _waiting_for_value(task, ask, ask.kind, ask.question)
    return replace(record, details=_details(ask.details), memo=_payload(ask.memo))


def _no_field(task: Task, into: str | None) -> StateError:
    name, hint = task.node.name, did_you_mean(into, task.frame.graph.schema.fields)
    return StateError(
        f"Node {name!r} asked with into={into!r}, which is no field for the answer.{hint}", node=name, field=into
    )


def _waiting_for_value(task: Task, waiting: Ask | WaitFor, kind: PauseKind, shown: object) -> PauseOpened:
    name, into, schema = task.node.name, waiting.into, task.frame.graph.schema
    record = _opened(task, kind, shown)
    seconds = math.inf if waiting.timeout is None else to_seconds(waiting.timeout, "timeout", StateError)
    deadline = None if seconds == math.inf else record.at + seconds
    if into is not None and into not in schema.fields:
        raise _no_field(task, into)
    if into is not None and waiting.key is not None and not schema.fields[into].takes_entries:
        raise StateError(
            f"Node {name!r} asked with a key, but the field {into!r} is no dict. Leave out key.", node=name, field=into
        )
    if into is not None and deadline is not None:
        # A default that does not fit must fail now, not when nobody is there to see it.
        try:
            schema.changes(task.values, [(name, answer_as_update(into, waiting.key, waiting.default))])
        except StateError as error:
            advice = "That value is the default, which is written after the timeout. Give a default= that fits"
            lacks_key = waiting.key is None and schema.fields[into].takes_entries
            advice += ", or key= to write one entry of the dict." if lacks_key else "."
            raise StateError(f"{str(error).removesuffix('.')}. {advice}", node=error.node, field=error.field) from error
    return replace(record, deadline=deadline, into=into, key=_payload(waiting.key), default=_payload(waiting.default))


def _timer(task: Task, sleep: Sleep) -> PauseOpened:
    name, record = task.node.name, _opened(task, "timer", None)
    if not isinstance(sleep.until, datetime):
        deadline = record.at + to_seconds(sleep.until, "The duration of a Sleep", StateError)
    elif sleep.until.utcoffset() is not None:
        deadline = sleep.until.timestamp()
    else:
        raise StateError(
            f"Node {name!r} sleeps until {sleep.until}, which has no time zone. Give it a tzinfo, such as "
            "datetime.UTC or a ZoneInfo.",
            node=name,
        )
    if deadline == math.inf:
        raise StateError(f"Node {name!r} would sleep for ever. Use WaitFor to wait without an end.", node=name)
    return replace(record, deadline=deadline)


def _in_doubt(task: Task) -> PauseOpened:
    shown = call_hook(task.node.name, "doubt", task.node.node.doubt, task.item(), Context(task))
    return _opened(task, "in_doubt", shown)


def ask_what_happened(task: Task) -> None:
    """Ask what became of a task that started and left no result."""
    task.frame.session.record(_in_doubt(task))


def ask_before_repeating(task: Task, place: int, earlier: EarlierRun) -> None:
    """Ask whether to do again what has been done, and offer the result that it had."""
    details: dict[str, object] = {"source": earlier.source or task.frame.session.thread}
    if earlier.result:
        details["result"] = copy_of(earlier.result)
    task.frame.session.record(replace(_in_doubt(task), details=_details(details), earlier_run=place))


def stop_at(frame: Frame, node: str, when: str) -> None:
    frame.session.record(BreakpointReached(new_id(), time.time(), node, when, scope=frame.state.scope))
