"""Beginning a turn, from a caller's input or from input that has waited in the inbox."""

import os
import time

from stepgraph.errors import StepgraphError
from stepgraph.journal.inbox import QueuedInput
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import EntryRefused, GraphChosen, TurnStarted
from stepgraph.journal.titles import title_of
from stepgraph.runtime.session import Session
from stepgraph.runtime.steps.input_and_output import opening_changes
from stepgraph.state.copies import Copies
from stepgraph.state.schema import Update


def create_thread(session: Session) -> None:
    """Record what a new thread begins with."""
    version = session.config.version
    session.record(GraphChosen(version.digest, version.migration_names, uid=os.urandom(8).hex()))


def begin_turn(session: Session, update: Update, key: str | None, by: str | None) -> None:
    """Record a turn that starts with this input. Raises StateError if it does not fit."""
    graph, state = session.config.version.graph, session.state
    values = state.root.values
    changes = Payload(opening_changes(graph.schema, values.get(), update, first=state.turn < 0))
    first_values = values.propose(changes)
    due = session.config.router(graph).at_start(Copies(graph.schema), first_values)
    session.record(TurnStarted(state.checkpoint + 1, time.time(), changes, due, key, by))
    if session.title is None and (title := title_of(first_values[name] for name in update if name in first_values)):
        session.title = session.config.reader.format.dumps(title, "title")


def next_input(session: Session) -> tuple[str, QueuedInput] | None:
    """The input that is first in line, with its key."""
    return next(iter(session.inbox.of_kind(QueuedInput).items()), None)


def begin_queued_turn(session: Session) -> bool:
    """If input waits and is due, make it the next turn. The latest turn must have ended."""
    while first := next_input(session):
        key, entry = first
        if entry.not_before is not None and entry.not_before > time.time():
            break
        session.inbox.take([key])
        try:
            begin_turn(session, entry.update.value, key, entry.by)
        except StepgraphError as error:
            # It was checked when it came, but the state or the graph has changed since.
            session.record(EntryRefused(key, time.time(), str(error), entry.update))
            continue
        if entry.metadata:
            session.metadata = {**session.metadata, **entry.metadata.value}
        return True
    return False
