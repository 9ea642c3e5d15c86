"""Changes that a caller makes to a thread without running it: `update` and `revoke`."""

import time
from collections.abc import Mapping

from stepgraph.archive.results import Run
from stepgraph.data.comparing import same
from stepgraph.errors import StateError, ThreadError, did_you_mean
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import GrantChanged, RequesterAdded, StateUpdated
from stepgraph.runtime.calls.call import Call
from stepgraph.runtime.calls.finishing import finish
from stepgraph.runtime.frames import Frame
from stepgraph.runtime.instructions import Steps
from stepgraph.runtime.session import Session
from stepgraph.runtime.steps.opening import items_due
from stepgraph.state.schema import CALLER


def update(call: Call, changes: Mapping[str, object], by: str | None) -> Steps[Run]:
    session = call.session

    def body() -> Steps[Run]:
        head = yield from session.read(session.open)
        write_update(session, changes, by)
        return (yield from finish(call, head.status, head.error))

    return (yield from session.hold(body()))


def write_update(session: Session, given: Mapping[str, object], by: str | None) -> None:
    """Record a caller's update. If this raises, the session must not commit."""
    if not isinstance(given, Mapping):
        raise StateError(f"An update is a dict of changes, not a {type(given).__name__}.")
    root = Frame.root_of(session)
    schema, step, before = root.graph.schema, root.state.open_step, root.view()
    has_fixed_items = bool(step and step.failures and step.has_begun)
    items = items_due(root) if has_fixed_items else None
    changes = schema.changes(root.state.values.get(), [(CALLER, schema.from_input(dict(given), first=False))])
    if by:
        session.record(RequesterAdded(by))
    session.record(StateUpdated(session.state.checkpoint + 1, time.time(), Payload(changes)))
    if items and not same(items, now := items_due(root)) and items != now:
        raise StateError("The failed step has its items already, and this would change them. Use fork(update=...).")
    for node in root.graph.builder.nodes.values():
        if node.overrides("check_update"):
            node.check_update(before, root.view())


def revoke(call: Call, key: str, *, wait: bool) -> Steps[Run]:
    session = call.session

    def body() -> Steps[Run]:
        head = session.head
        assert head
        yield from session.read(session.load)
        if key not in session.state.grants:
            hint = did_you_mean(key, session.state.grants) if isinstance(key, str) else " Pass the tool's name as text."
            raise ThreadError(f"Thread {session.thread!r} has no grant {key!r}.{hint}", thread=session.thread)
        session.record(GrantChanged(key, time.time()))
        return (yield from finish(call, head.status, head.error))

    return (yield from session.hold(body(), wait=wait))
