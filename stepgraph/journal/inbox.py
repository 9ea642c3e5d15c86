"""The entries of a thread's inbox: what callers leave for a thread without holding it.

An entry leaves the inbox in the same commit as the record that uses it, so it is used exactly once.
"""

import os

from msgspec import Struct

from stepgraph.journal.payload import Payload
from stepgraph.state.schema import Update

_ANONYMOUS = "~"


class InboxEntry(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    at: float


class QueuedInput(InboxEntry, frozen=True, tag="input"):
    """Input for a later turn. If it `steers`, a task of the current turn may take it first."""

    update: Payload[Update]
    steers: bool = False
    not_before: float | None = None
    metadata: Payload[dict[str, object]] | None = None
    by: str | None = None


class SentSignal(InboxEntry, frozen=True, tag="signal"):
    name: str
    value: Payload[object]


class PauseAnnounced(InboxEntry, frozen=True, tag="announced"):
    """The application's `on_pause` has been told of this pause."""

    pause: str


class PartialResults(InboxEntry, frozen=True, tag="partial"):
    """What a streamed run had shown when a cancel took its thread, by the address of each task."""

    updates: dict[str, Payload[Update]]


AnyEntry = QueuedInput | SentSignal | PauseAnnounced | PartialResults


def input_key(request_id: str | None) -> str:
    return anonymous_key() if request_id is None else f"input:{request_id}"


def signal_key(name: str, request_id: str | None) -> str:
    # A name is printable, so it cannot contain the line break.
    return anonymous_key() if request_id is None else f"signal:{name}\n{request_id}"


def anonymous_key() -> str:
    """The key of an entry whose sender cannot repeat it."""
    return _ANONYMOUS + os.urandom(8).hex()


def is_remembered(key: str) -> bool:
    """Whether a thread has to remember that it has used this key, in case the request comes again."""
    return not key.startswith(_ANONYMOUS)


def request_id_of(key: str) -> str | None:
    """The request id that a key was made of."""
    if not is_remembered(key):
        return None
    return key.partition(":")[2].rpartition("\n")[2]
