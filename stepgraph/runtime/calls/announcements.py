"""Telling the application of each new pause, at least once.

`on_pause` is called after the thread has been released, so that it may answer at once. When it returns, a mark is left
in the inbox. A pause without a mark is announced again by the next call on its thread, and keeps the thread due.
"""

import logging
import time
from collections.abc import Sequence
from functools import partial
from types import CoroutineType

from stepgraph.background import wait_for
from stepgraph.errors import StepgraphError
from stepgraph.journal.inbox import PauseAnnounced
from stepgraph.journal.outcomes import Pause
from stepgraph.runtime.instructions import Read, Steps
from stepgraph.runtime.session import Session

log = logging.getLogger("stepgraph")

RETRY_SECONDS = 5.0
MAX_RETRY_SECONDS = 3600.0


def _key(pause_id: str) -> str:
    return f"announced:{pause_id}"


def retry_times(session: Session) -> list[float]:
    """When to try again for each open pause that has no mark. The wait grows with the pause's age."""
    if session.config.on_pause is None:
        return []
    now = time.time()
    unmarked = [pause for pause in session.state.pauses(session.thread) if _key(pause.id) not in session.inbox]
    return [now + min(MAX_RETRY_SECONDS, max(RETRY_SECONDS, (now - pause.created) / 2)) for pause in unmarked]


def spent_marks(session: Session) -> list[str]:
    """The keys of the marks whose pauses have closed."""
    marks = session.inbox.of_kind(PauseAnnounced)
    still_open = {pause.id for pause in session.state.pauses(session.thread)} if marks else set()
    return [key for key, mark in marks.items() if mark.pause not in still_open]


def announce(session: Session, pauses: Sequence[Pause]) -> Steps[None]:
    for pause in pauses:
        if _key(pause.id) not in session.inbox:
            yield Read(partial(_announce, session, pause))


def _announce(session: Session, pause: Pause) -> None:
    on_pause = session.config.on_pause
    assert on_pause
    try:
        result = on_pause(pause)
        if isinstance(result, CoroutineType):
            wait_for(result, session.host.loop)
    except Exception as error:
        # The exception's text may hold what the pause shows, so only its type is logged.
        name = type(error).__name__
        log.warning("on_pause raised %s for pause %r of thread %r, and will be retried.", name, pause.id, pause.thread)
        return
    mark = session.config.reader.format.pack_inbox_entry(PauseAnnounced(time.time(), pause.id))
    try:
        session.store.post(session.thread, _key(pause.id), mark)
    except StepgraphError:
        log.debug("Pause %r of thread %r was announced, but that could not be stored.", pause.id, pause.thread)
