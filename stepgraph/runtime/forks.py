"""Forking: a new thread that holds its own copy of another's records up to a checkpoint."""

import os
from collections.abc import Mapping
from typing import Any

from stepgraph.archive.history import pages, stored_records
from stepgraph.archive.reader import Reader
from stepgraph.archive.results import Run
from stepgraph.errors import ThreadError
from stepgraph.graphs.control import END
from stepgraph.journal.codec import Record
from stepgraph.runtime.calls import as_run, write_update
from stepgraph.runtime.drivers import Steps
from stepgraph.runtime.journal import OPEN_STEP
from stepgraph.runtime.planner import consult
from stepgraph.runtime.session import Session
from stepgraph.state.schema import Changes
from stepgraph.stores.base import Blob, unknown


def _records_up_to(session: Session, source: str, at: int | None) -> list[Record]:
    records: list[Record] = []
    end, last = 0, -1
    for record in stored_records(session.store, session.setup.codec, source):
        records.append(record)
        if at is not None and record.get("id") == at and ("in" in record or "scope" in record):
            raise ThreadError(
                f"Checkpoint {at} of thread {source!r} is inside a child graph. Fork at {last}, the one before it.",
                thread=source,
            )
        if record["type"] not in OPEN_STEP and "in" not in record and "scope" not in record:
            end, last = len(records), record["id"]
            if last == at:
                break
    if at is not None and last != at:
        raise ThreadError(f"Thread {source!r} has no checkpoint {at!r}. history() lists their ids.", thread=source)
    return records[:end]


def _start_afresh(session: Session, records: list[Record], source: str) -> None:
    """Drop the open step and take a new identity. This record needs no code, so it comes before any migration."""
    journal, codec = session.journal, session.setup.codec
    for record in records:
        journal.apply(record)
    session.checkpoint = journal.checkpoint
    due: Record = {
        key: codec.value(journal.root.last[key]) for key in ("next", "wait", "errors") if key in journal.root.last
    }
    session.add_checkpoint(
        {"type": "fork", "uid": os.urandom(8).hex(), "from": [source, journal.checkpoint], **due}, {}
    )
    journal.apply(codec.records(codec.join(session.pending[-1:]))[0])


def _withdraw_approvals(session: Session) -> None:
    root = session.root
    for name, node in root.plan.table.nodes.items() if root.move.next else ():
        if command := consult(name, "on_fork", node.on_fork, root.plan.view(root.values)):
            changes: Changes
            root.values, changes = root.plan.schema.merge(root.values, name, command.update or {})
            # A node that was inserted after the gate has taken over its router.
            station = root.plan.stations[name]
            while command.goto and not station.router and len(station.plain) == 1 and station.plain != [END]:
                station = root.plan.stations[station.plain[0]]
            due = [entry for _, entry in station.follow("route", command.goto or [])]
            move = root.plan.arrange([*(due or root.move.next), *root.move.wait], {})
            session.add_checkpoint({"type": "fork", **move.keys()}, changes)
            root.clear(move)


def fork(session: Session, reader: Reader, source: str, at: int | None, update: Mapping[str, Any] | None) -> Steps[Run]:
    def prepare() -> list[Blob]:
        if not (head := session.store.head(source)):
            raise unknown(source)
        records, session.metadata = _records_up_to(session, source, at), head.metadata
        # Its records come in pages, so they are whole only if it was there all the while.
        if not (after := session.store.head(source)) or after.created != head.created:
            raise unknown(source)
        _start_afresh(session, records, source)
        session.restore()
        _withdraw_approvals(session)
        if update is not None:
            write_update(session, update)
        return list(map(session.setup.codec.entry, pages(records)))

    def body() -> Steps[Run]:
        if session.head:
            raise ThreadError(f"There is already a thread {session.thread!r}.", thread=session.thread)
        copied = yield from session.read(prepare)
        head = yield from session.finish("paused" if session.root.move.next else "completed", earlier=copied)
        return as_run(session, reader, head)

    return (yield from session.hold(body(), create=True))
