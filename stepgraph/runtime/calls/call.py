"""One call of a Runtime, and the checks of what its caller gave."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import orjson

from stepgraph.archive.memory import check_name
from stepgraph.data.comparing import same
from stepgraph.errors import StateError, ThreadError
from stepgraph.runtime.calls.ephemeral import EphemeralThreads
from stepgraph.runtime.drivers import Driver
from stepgraph.runtime.observer import Observer
from stepgraph.runtime.session import Session

MAX_METADATA = 64 * 1024


@dataclass
class Call:
    session: Session
    driver: Driver
    active: set[Session]
    """The sessions of this Runtime that are running nodes, so that `stop` can reach them."""
    observer: Observer | None = None
    steps: int | None = None
    only_store: bool = False
    """Whether it stops short of running any node."""
    ephemeral: EphemeralThreads | None = None
    """Set if the thread is to leave the store when this call completes it."""

    def another(self) -> "Call":
        """A call that stores something else on the same thread, by the same driver."""
        session = Session(self.session.config, self.driver, self.session.thread)
        return Call(session, self.driver, self.active, only_store=True)


def thread_name(thread: str | None, request_id: str | None = None) -> str:
    """A retried request that names no thread must find the thread of its first try."""
    if thread is not None:
        return check_name(thread, "thread")
    if request_id is None:
        return os.urandom(8).hex()
    return hashlib.sha256(check_name(request_id, "request_id").encode()).hexdigest()[:24]


def checked_metadata(metadata: Mapping[str, object] | None) -> dict[str, object]:
    if not metadata:
        return {}
    with suppress(TypeError, ValueError):
        given = dict(metadata)
        text = orjson.dumps(given)
        stored: dict[str, object] = orjson.loads(text)
        if len(text) <= MAX_METADATA and same(stored, given):
            return stored
    raise StateError(f"metadata is a dict of JSON values, of at most {MAX_METADATA // 1024} kB.")


def check_if_busy(if_busy: str, allowed: tuple[str, ...]) -> None:
    if if_busy in allowed:
        return
    choices = f"{', '.join(map(repr, allowed[:-1]))} or {allowed[-1]!r}"
    advice = " To store input for a busy thread, use accept." if if_busy in ("steer", "queue") else ""
    raise ThreadError(f"if_busy is {choices}, not {if_busy!r}.{advice}")


def check_steps(steps: int | None) -> None:
    if steps is not None and (not isinstance(steps, int) or steps < 0):
        raise ThreadError(f"steps is a whole number of 0 or more, not {steps!r}.")


def optional_name(name: str | None, what: str) -> str | None:
    return None if name is None else check_name(name, what)
