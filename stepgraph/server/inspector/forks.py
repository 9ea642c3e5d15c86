"""Forking a thread with another message or other values in its state."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from stepgraph.archive.history import Checkpoint
from stepgraph.archive.results import Run
from stepgraph.errors import StateError
from stepgraph.models.messages import UserMessage
from stepgraph.runtime.runtime import Runtime
from stepgraph.state.updates import Overwrite
from stepgraph.views.plain import JsonObject, plain


class ForkPoint:
    """A checkpoint of the root graph, and the one at which its turn began."""

    def __init__(self, runtime: Runtime, thread: str, at: int, input_field: str | None) -> None:
        self._runtime, self._thread, self._input_field = runtime, thread, input_field
        for checkpoint in runtime.history(thread):
            if checkpoint.kind == "turn":
                self._turn = checkpoint
            if checkpoint.id == at:
                self._checkpoint = checkpoint
                return
        raise StateError(f"Thread {thread!r} has no checkpoint {at} outside its child graphs.")

    def editable(self, fields: Collection[str]) -> JsonObject:
        """The message that began the turn, if there is one, and the values of `fields` at the checkpoint."""
        state = plain(self._checkpoint.state)
        return {"message": plain(self._message()), "values": {name: state[name] for name in fields if name in state}}

    def fork(self, message: str | None, values: Mapping[str, object], by: str | None) -> Run:
        """Fork with `values` in place of those fields' own. With a `message`, the fork starts at the turn's input."""
        update: dict[str, object] = {name: Overwrite(value) for name, value in values.items()}
        if message is None:
            return self._runtime.fork(self._thread, self._checkpoint.id, update or None, by=by)
        if self._input_field is None or self._message() is None:
            raise StateError("This turn did not begin with a message, so there is none to change.")
        if self._turn.routes:
            raise StateError("This graph chose its first node by the message. Send the other one in a new thread.")
        given = self._input(self._turn)
        changed = [*given[:-1], replace(given[-1], content=message)] if isinstance(given, list) else message
        return self._runtime.fork(self._thread, self._turn.id, update | {self._input_field: Overwrite(changed)}, by=by)

    def _input(self, checkpoint: Checkpoint) -> object:
        state, name = checkpoint.state, self._input_field or ""
        return state.get(name) if isinstance(state, Mapping) else getattr(state, name, None)

    def _message(self) -> str | None:
        given = self._input(self._turn)
        if isinstance(given, list) and given and isinstance(given[-1], UserMessage):
            return given[-1].content
        return given if isinstance(given, str) else None
