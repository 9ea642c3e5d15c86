"""Leaving input or a signal in a thread's inbox. That needs no lease, so it works whatever the thread is doing."""

import time
from collections.abc import Mapping
from functools import partial

from stepgraph.archive.results import FINISHED, Run
from stepgraph.data.copying import detach
from stepgraph.errors import PauseError, StateError
from stepgraph.journal.inbox import QueuedInput, SentSignal, signal_key
from stepgraph.journal.payload import Payload
from stepgraph.journal.state import ThreadState, copy_of
from stepgraph.runtime.calls.call import Call
from stepgraph.runtime.calls.finishing import take_up_input
from stepgraph.runtime.config import RuntimeConfig
from stepgraph.runtime.instructions import Steps
from stepgraph.runtime.session import Session
from stepgraph.runtime.steps.input_and_output import input_update, opening_changes
from stepgraph.runtime.steps.pauses import answer_as_update


def post_input(
    call: Call,
    given: object,
    key: str,
    *,
    steers: bool,
    not_before: float | None,
    metadata: Mapping[str, object],
    by: str | None,
) -> Steps[Run]:
    """Store input for an existing thread. It is tried on the state as it is now, so a wrong one fails its sender."""
    session = call.session
    reader, graph, thread = session.config.reader, session.config.version.graph, session.thread

    def check_and_post() -> Run:
        run, (used_in, state) = reader.inspect(thread, lambda it: (it.requests.get(key), (it.graph, it.root.values)))
        if used_in is not None:
            return reader.run_of_turn(run, used_in)
        is_first = run.turn < 0
        update = input_update(graph, given, first=False)
        values = reader.current_values(thread, state[0], state[1].get())
        if is_first and run.head.waiting:
            graph.schema.changes(graph.schema.defaults(), [("", update)])
        else:
            opening_changes(graph.schema, values, update, first=is_first)
        labels = Payload(dict(metadata)) if metadata else None
        entry = QueuedInput(time.time(), Payload(detach(dict(update))), steers, not_before, labels, by)
        packed = reader.format.pack_inbox_entry(entry)
        if session.queue:
            session.store.assign(thread, session.queue, None)
        session.store.post(thread, key, packed, not_before or entry.at)
        return reader.run(thread)

    run = yield from session.read(check_and_post)
    if run.status in FINISHED and run.head.waiting and not_before is None:
        yield from take_up_input(call.another())
        run = yield from session.read(partial(reader.run, thread))
    return run


def post_signal(session: Session, name: str, value: object, request_id: str | None) -> Run:
    """Store a signal. If a pause waits for it, the value is first checked against that pause's field."""
    reader, thread, key = session.config.reader, session.thread, signal_key(name, request_id)

    def is_new(state: ThreadState) -> bool:
        if key in state.requests:
            return False
        _check_signal(session.config, state, name, value)
        return True

    run, is_wanted = reader.inspect(thread, is_new)
    if not is_wanted:
        return run
    entry = SentSignal(time.time(), name, Payload(detach(value)))
    session.store.post(thread, key, reader.format.pack_inbox_entry(entry), entry.at)
    return reader.run(thread)


def _check_signal(config: RuntimeConfig, state: ThreadState, name: str, value: object) -> None:
    if state.graph.digest != config.version.digest:
        # Its names may be of another version. The value is checked when the thread takes it.
        return
    for graph_state, task in state.root.open_tasks():
        pause, graph = task.pause, config.version.graph.find(graph_state.where)
        if not (graph and pause and pause.kind == "signal" and pause.value.value == name and pause.into):
            continue
        update = answer_as_update(pause.into, copy_of(pause.key), value)
        try:
            graph.schema.changes(graph_state.values.get(), [(task.node, update)])
        except StateError as error:
            reason = error.__cause__ if isinstance(error.__cause__, StateError) else error
            raise PauseError(f"The value of the signal {name!r} was refused. {reason}", pause=pause.id) from error
        return
