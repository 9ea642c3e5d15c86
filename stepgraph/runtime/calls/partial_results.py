"""What a streamed task has shown when its run is cut off. A cancel keeps that, so Stop loses no text that was seen.

It reaches the cancel in one of three ways: from the stream itself if that is in the same process, through the inbox
from a process that has just lost the thread, or as a record if the stream was closed first.
"""

import time
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from stepgraph.errors import StepgraphError
from stepgraph.journal.inbox import PartialResults
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import TaskInterrupted
from stepgraph.journal.tasks import PENDING, STARTED
from stepgraph.runtime.frames import Frame
from stepgraph.runtime.instructions import Steps, Wait
from stepgraph.runtime.session import Session
from stepgraph.runtime.stream import Stream
from stepgraph.state.schema import Update

PATIENCE_SECONDS = 1.0
"""How long a cancel waits for another process to say what it had shown."""

_streams: WeakValueDictionary[str, Stream] = WeakValueDictionary()
"""This process's streams that are running nodes, by their thread's uid."""


def register(session: Session) -> None:
    assert session.stream
    _streams[session.state.uid] = session.stream


def unregister(session: Session) -> None:
    if session.stream and _streams.get(session.state.uid) is session.stream:
        _streams.pop(session.state.uid, None)


def _key(session: Session) -> str:
    return f"partial:{session.state.uid}:{session.state.turn}"


def record(session: Session) -> None:
    """Record what was shown, for a call that has been interrupted and still has its thread."""
    shown = session.stream.silence() if session.stream else {}
    for graph, task in list(session.state.root.open_tasks()) if shown else ():
        update = shown.get(graph.address(task.index))
        if update and task.status in (PENDING, STARTED):
            with suppress(StepgraphError):
                session.record(TaskInterrupted(task.index, Payload(update), scope=graph.scope))


def post(session: Session) -> Steps[None]:
    """Leave what was shown in the inbox, for a call that has lost its thread to another process."""
    if session.stream is None or session.stream.is_silenced:
        return
    updates = {address: Payload(update) for address, update in session.stream.silence().items()}
    with suppress(StepgraphError):
        entry = session.config.reader.format.pack_inbox_entry(PartialResults(time.time(), updates))
        yield from session.read(partial(session.store.post, session.thread, _key(session), entry))


def collect(session: Session, was_running: bool) -> Steps[dict[str, Update]]:
    """What the thread's last writer had shown, by the address of each task. The caller has just taken the thread."""
    if stream := _streams.get(session.state.uid):
        return stream.silence()
    if not (was_running and session.state.is_streamed and _may_have_shown_something(session)):
        return {}
    until = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < until:
        entries = yield from session.read(partial(session.config.reader.inbox_entries, session.thread))
        entry = entries.get(_key(session))
        if isinstance(entry, PartialResults):
            session.inbox.take([_key(session)])
            return {address: update.value for address, update in entry.updates.items()}
        yield Wait(0.02)
    return {}


def _may_have_shown_something(session: Session) -> bool:
    tasks = [task for frame in Frame.root_of(session).load_all() for task in frame.tasks]
    return any(task.node.keeps_partial_results and task.result is None for task in tasks)
