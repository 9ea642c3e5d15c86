"""Values as the pages get them: JSON in which images are ready to draw and very long texts are cut."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeGuard

from stepgraph.archive.history import Checkpoint
from stepgraph.models.files import UNKNOWN_TYPE, File
from stepgraph.models.messages import AssistantMessage, Json, SystemMessage, ToolMessage, UserMessage
from stepgraph.nodes.state import OpenCall
from stepgraph.state.changes import Change, Changes
from stepgraph.views.plain import JsonConverter, JsonObject, plain

MAX_CHARS = 20_000
MAX_IMAGE_BYTES = 5 * 2**20
MAX_WHOLE_INPUT = 2000
"""A field of a caller's input is shown whole up to this many characters, and otherwise by what it changed."""

_CALLS = "calls"
"""The field in which a tool loop keeps the calls of its current round."""
_MESSAGES = (SystemMessage, UserMessage, AssistantMessage, ToolMessage)


def are_messages(value: object) -> TypeGuard[list[object]]:
    """Whether it is a list of one or more messages, and of nothing else."""
    return isinstance(value, list) and bool(value) and all(isinstance(item, _MESSAGES) for item in value)


def _are_open_calls(value: object) -> TypeGuard[dict[str, OpenCall]]:
    return isinstance(value, dict) and bool(value) and all(isinstance(item, OpenCall) for item in value.values())


def _stored_changes(checkpoint: Checkpoint) -> Changes:
    """As `Checkpoint.diff`, but without copying the values, which a page only reads."""
    return checkpoint.record.changes.value


def replies_in(checkpoint: Checkpoint) -> Iterator[AssistantMessage]:
    """The model's replies that a checkpoint added to the state."""
    for changes in _stored_changes(checkpoint).values():
        for change in changes:
            value: Json = change.value
            written = value[2] if change.op == "splice" else value
            if isinstance(written, list):
                yield from (item for item in written if isinstance(item, AssistantMessage))


def without_empty(shown: Mapping[str, Json]) -> JsonObject:
    """The entries that hold something. A page has thousands of steps, and most of each step's are empty."""
    return {name: value for name, value in shown.items() if value or value == 0}


class PageValues(JsonConverter):
    """Cuts each text that is longer than `max_chars`, and says by how much. No list or dict is ever shortened."""

    def __init__(self, max_chars: int | None) -> None:
        self._max_chars = math.inf if max_chars is None else max_chars

    def text(self, text: str) -> str:
        if len(text) > self._max_chars:
            kept = int(self._max_chars)
            text = f"{text[:kept]}… ({len(text) - kept:,} more characters)"
        return super().text(text)

    def file(self, file: File) -> Json:
        """A file's description, and for an image that is not too large, the address from which it is drawn."""
        size = file.url or f"{len(file.data or b''):,} bytes"
        kind = "" if file.media_type == UNKNOWN_TYPE else file.media_type
        is_drawn = file.is_image and file.data is not None and len(file.data) <= MAX_IMAGE_BYTES
        return {
            "$file": self.text(" · ".join(filter(None, (file.name, kind, size)))),
            "image": file.as_url() if is_drawn else None,
        }

    def _image_at(self, url: str) -> Json:
        try:
            return self.file(File.from_url(url))
        except ValueError:
            return self.text(url)

    def messages(self, messages: Iterable[object]) -> list[Json]:
        """Messages, with the parts that a page shows."""
        return [self._message(message) for message in messages]

    def _message(self, message: object) -> JsonObject:
        names = ("role", "name", "tool_calls", "call_id", "is_error", "reasoning", "usage", "finish_reason")
        shown = {name: self.value(part) for name in names if (part := getattr(message, name, None))}
        files = [*map(self.file, getattr(message, "files", ())), *map(self._image_at, getattr(message, "images", ()))]
        return without_empty(shown | {"files": files}) | {"content": self.value(getattr(message, "content", ""))}

    def writes(self, checkpoint: Checkpoint) -> JsonObject:
        """Changes sorted into the `messages` that were added, the `calls` that were judged, and any other `diff`."""
        messages: list[Json] = []
        others: list[Json] = []
        calls = _changed_calls(checkpoint)
        for field, changes in _stored_changes(checkpoint).items():
            if field == _CALLS and calls:
                continue
            for change in _as_given(checkpoint, field, changes):
                if _is_addition(change, checkpoint) and are_messages(change.value):
                    messages += self.messages(change.value)
                else:
                    others.append(self._change(field, change, checkpoint))
        return without_empty({"messages": messages, "calls": self.value(calls), "diff": others})

    def returned(self, update: Mapping[str, Json]) -> JsonObject:
        """What a task returned, before any reducer had it, in the form of `writes`."""
        shown: dict[str, list[Json]] = {"messages": [], "calls": [], "diff": []}
        for field, value in update.items():
            if are_messages(value):
                shown["messages"] += self.messages(value)
            elif _are_open_calls(value):
                shown["calls"] += map(self.value, value.values())
            else:
                shown["diff"].append({"op": "returned", "path": plain([field]), "value": self.value(value)})
        return without_empty(shown)

    def _change(self, field: str, change: Change, checkpoint: Checkpoint) -> JsonObject:
        shown: JsonObject = {"op": change.op, "path": plain([field, *change.path])}
        value: Json = change.value
        if change.op == "splice":
            shown["start"], shown["stop"], value = value
        elif message := _edited_message(field, change, checkpoint):
            shown["path"], value = plain([field, change.path[0]]), [message]
        if are_messages(value):
            shown["messages"] = self.messages(value)
        elif change.op != "delete":
            shown["value"] = self.value(value)
        return shown


def _edited_message(field: str, change: Change, checkpoint: Checkpoint) -> object:
    """The message that a change has replaced or given another text, as it is now. None for any other change."""
    if len(change.path) == 1 and isinstance(change.value, _MESSAGES):
        return change.value
    if change.path[1:] != ("content",) or not isinstance(change.path[0], int):
        return None
    items = checkpoint.changes[field]
    return items[change.path[0]] if are_messages(items) else None


def _is_addition(change: Change, checkpoint: Checkpoint) -> bool:
    """Whether a change adds to a field and replaces nothing. A graph's first input finds no value to replace."""
    is_first = checkpoint.id == 0 or checkpoint.kind == "enter"
    return not change.path and (change.op == "append" or (change.op == "set" and is_first))


def _changed_calls(checkpoint: Checkpoint) -> list[OpenCall]:
    """The calls that a checkpoint opened, judged or ended, each as a whole."""
    changes = _stored_changes(checkpoint).get(_CALLS)
    if not changes:
        return []
    calls = checkpoint.changes[_CALLS]
    if not _are_open_calls(calls):
        return []
    if any(not change.path for change in changes):
        return list(calls.values())
    changed = {change.path[0] for change in changes}
    return [call for key, call in calls.items() if key in changed]


def _as_given(checkpoint: Checkpoint, field: str, changes: Sequence[Change]) -> Sequence[Change]:
    """A caller's small input reads better as it was given than by how it differs from the turn before."""
    if checkpoint.kind != "turn" or not any(change.path for change in changes):
        return changes
    whole = checkpoint.changes[field]
    return [Change("set", (), whole)] if len(str(plain(whole))) <= MAX_WHOLE_INPUT else changes
