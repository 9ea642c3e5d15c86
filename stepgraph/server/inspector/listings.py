"""The list of threads and the inbox, with their search."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import orjson

from stepgraph.archive.results import Run, ThreadInfo
from stepgraph.journal.outcomes import Answered, Pause
from stepgraph.models.messages import Json, ToolCall
from stepgraph.runtime.runtime import Runtime
from stepgraph.server.inspector.forms import FormSchemas
from stepgraph.server.service import MAX_COUNTED
from stepgraph.stores.base import Head, Query, Status
from stepgraph.views.plain import JsonObject, plain
from stepgraph.views.run_overlay import abandoned_steps

FOR_PEOPLE = ("approval", "question", "in_doubt", "breakpoint")
"""The kinds of pause that the inbox lists unless another is asked for."""

_PAGE = 1000


class Search:
    """What was typed into a search box. Every word must match: `key=value` the metadata, and any other the text."""

    def __init__(self, typed: str) -> None:
        self._words = typed.casefold().split()

    def matches(self, thread: ThreadInfo, *more: object) -> bool:
        """Whether it finds the thread by its name, first message or metadata, or by the values `more`."""
        if not self._words:
            return True
        pairs = {f"{key}={_as_typed(value)}".casefold() for key, value in thread.metadata.items()}
        text = _text_of(plain([thread.thread, thread.title, *more])).casefold()
        return all(word in text or _in_metadata(word, pairs) for word in self._words)


def _text_of(value: Json) -> str:
    """The texts and numbers in a value, a line for each, without its keys."""
    if isinstance(value, dict):
        return _text_of(list(value.values()))
    if isinstance(value, list):
        return "\n".join(map(_text_of, value))
    return "" if value is None else str(value)


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _in_metadata(word: str, pairs: Collection[str]) -> bool:
    """A whole pair must match exactly, so that user=1 does not find user=12."""
    return word in pairs if "=" in word else any(word in pair for pair in pairs)


def thread_row(thread: ThreadInfo) -> JsonObject:
    """A thread as the sidebar lists it."""
    return {name: plain(getattr(thread, name)) for name in ("thread", "title", "status", "updated", "metadata", "due")}


def version_of(head: Head) -> JsonObject:
    """What tells a tab that a thread has changed."""
    return {"updated": head.updated, "status": head.status, "waiting": head.waiting}


def find_threads(
    runtime: Runtime, scope: Mapping[str, object], status: Status | None, search: Search, limit: int
) -> list[ThreadInfo]:
    """The first `limit` threads that match. Titles may be encrypted in the store, so they are searched here."""
    found: dict[str, ThreadInfo] = {}
    offset, size = 0, limit
    while len(found) < limit:
        page = runtime.threads(status, metadata=scope, limit=size, offset=offset)
        found |= {thread.thread: thread for thread in page if search.matches(thread)}
        if len(page) < size:
            break
        offset, size = offset + size, _PAGE
    return list(found.values())[:limit]


def _longest_waiting(runtime: Runtime, scope: Mapping[str, object], count: int) -> list[ThreadInfo]:
    """So many of the threads that have open pauses, in the order of their oldest pause."""
    query = Query(metadata=scope, with_pauses=True, oldest_pause_first=True, limit=count)
    return [ThreadInfo(head, runtime.reader) for head in runtime.store.heads(query)]


def count_waiting(runtime: Runtime, scope: Mapping[str, object]) -> JsonObject:
    """How many pauses wait for a person, and whether there may be more than were counted."""
    threads = _longest_waiting(runtime, scope, MAX_COUNTED)
    count = sum(pause.kind in FOR_PEOPLE for thread in threads for pause in thread.pauses)
    return {"waiting": count, "more_waiting": len(threads) == MAX_COUNTED}


class FoundPauses(NamedTuple):
    """Open pauses, oldest first, each with its thread, and whether threads were left unread."""

    pauses: list[tuple[Pause, ThreadInfo]]
    may_be_more: bool


def find_pauses(
    runtime: Runtime, scope: Mapping[str, object], kinds: Collection[str], search: Search, limit: int
) -> FoundPauses:
    """The open pauses that match. It reads no further once it is sure that it has the oldest `limit`."""
    count = max(MAX_COUNTED, limit + 1)
    while True:
        threads = _longest_waiting(runtime, scope, count)
        found: list[tuple[Pause, ThreadInfo]] = [
            (pause, thread)
            for thread in threads
            for pause in thread.pauses
            if pause.kind in kinds and search.matches(thread, pause.node, _shown_part(pause.value))
        ]
        found.sort(key=lambda pair: pair[0].created)
        if len(threads) < count:
            return FoundPauses(found, may_be_more=False)
        # No thread that is still unread has a pause older than this.
        unread_since = threads[-1].head.paused_since or 0
        if len(found) >= limit and found[limit - 1][0].created <= unread_since:
            return FoundPauses(found, may_be_more=True)
        count *= 10


def _shown_part(value: object) -> object:
    return [value.name, value.arguments] if isinstance(value, ToolCall) else value


def inbox_row(pause: Pause, thread: ThreadInfo, forms: FormSchemas) -> JsonObject:
    """A pause as the inbox lists it."""
    return forms.pause(pause) | {"title": plain(thread.title), "metadata": plain(thread.metadata)}


def answers_to(run: Run, pause: str) -> list[Answered]:
    """The answers that the pause with this id was given, in order. Nearly always it is one of the latest turn."""
    for after in (run.turn - 1, -1):
        steps = list(run.open_steps)
        for checkpoint in run.history(after=after, children=True):
            if checkpoint.step:
                steps += checkpoint.step, *abandoned_steps(checkpoint.tasks)
        answers = [answered for step in steps for answered in step.answers if answered.pause.id == pause]
        if answers:
            break
    return answers
