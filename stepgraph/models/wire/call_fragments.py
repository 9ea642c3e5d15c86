"""Joining the fragments of streamed tool calls, as the chat completions format and DashScope send them.

A call should be keyed by its `index`. Servers also give every call one index, leave out indexes or ids, repeat ids and
names, and send a call twice. So a fragment continues the call with its id, or else the latest with its index, unless
it plainly opens another. Arguments are parsed at the end, and never repaired.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from stepgraph.models.convert import arguments_text, parse_call
from stepgraph.models.messages import Json

OPAQUE_FIELDS = ("extra_content", "thought_signature")
"""The fields of a call or a message that the provider wants back, and that mean nothing to us."""


@dataclass(slots=True)
class PartialCall:
    """A call as far as it has arrived. `repeats` is the call that it seems to send again, without naming it."""

    index: object
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: dict[str, Json] = field(default_factory=dict)
    repeats: "PartialCall | None" = None

    @property
    def arguments(self) -> str:
        """The text of the arguments. A server may end by sending them whole, or send all so far in each fragment."""
        joined = "".join(self.pieces)
        if len(self.pieces) < 2 or not self.pieces[-1].startswith(self.pieces[0]):
            return joined
        return self.pieces[-1] if _is_object(self.pieces[-1]) and not _is_object(joined) else joined

    def is_whole(self) -> bool:
        """Whether its arguments are a complete JSON object."""
        last = next((piece.rstrip() for piece in reversed(self.pieces) if not piece.isspace()), "")
        return last.endswith("}") and _is_object(self.arguments)

    def is_same_as(self, other: "PartialCall") -> bool:
        """Whether the two are one call that was sent twice."""
        if self.name != other.name or self.id != other.id or not (self.id or self.index == other.index):
            return False
        return _same_arguments(self, other)


class _Fragment(NamedTuple):
    id: str
    name: str
    arguments: str


def _read(fragment: dict[str, Json]) -> _Fragment:
    function = fragment.get("function") or {}
    arguments = _as_text(function.get("arguments"))
    return _Fragment(str(fragment.get("id") or ""), str(function.get("name") or ""), arguments)


class CallFragments:
    """The calls of one reply."""

    def __init__(self) -> None:
        self._calls: list[PartialCall] = []
        self._by_index: dict[object, PartialCall] = {}
        self._by_id: dict[tuple[object, str], PartialCall] = {}

    def add(self, fields: dict[str, Json], *, is_whole: bool) -> None:
        """Take in a fragment, or a whole call of a response that was not streamed."""
        fragment = _read(fields)
        index = len(self._calls) if is_whole else fields.get("index")
        call = self._by_id.get((index, fragment.id)) or self._by_index.get(index)
        if call is None and not any(fragment):
            return
        if call is not None and _replaces_placeholder(call, fragment):
            call.pieces.clear()
        elif call is None or _opens_another(call, fragment):
            call = self._open(PartialCall(index, repeats=None if fragment.name else call))
        self._extend(call, fragment, fields)

    def calls(self) -> list[PartialCall]:
        """Return the calls in order, each of them once."""
        distinct: list[PartialCall] = []
        for call in self._calls:
            if call.repeats is not None:
                if not _same_arguments(call, call.repeats):
                    call.repeats.pieces += [" ", *call.pieces]  # Two objects are no valid arguments, so neither runs.
            elif not any(map(call.is_same_as, distinct)):
                distinct.append(call)
        return distinct

    def _open(self, call: PartialCall) -> PartialCall:
        self._calls.append(call)
        # A fragment without an index continues the latest call of all.
        self._by_index[call.index] = self._by_index[None] = call
        return call

    def _extend(self, call: PartialCall, fragment: _Fragment, fields: dict[str, Json]) -> None:
        call.name = call.name or fragment.name
        if fragment.id and not call.id:
            call.id = fragment.id
            self._by_id[call.index, fragment.id] = call
        if fragment.arguments:
            call.pieces.append(fragment.arguments)
        call.extra.update({key: fields[key] for key in OPAQUE_FIELDS if fields.get(key)})


def _replaces_placeholder(call: PartialCall, fragment: _Fragment) -> bool:
    """Whether a call was opened with "{}" for its arguments, and the real ones begin now."""
    if call.pieces != ["{}"] or not fragment.arguments.startswith("{"):
        return False
    return not fragment.name or (fragment.name == call.name and fragment.id == call.id != "")


def _opens_another(call: PartialCall, fragment: _Fragment) -> bool:
    if _differ(fragment.name, call.name):
        return True
    if fragment.arguments.startswith("{") and call.is_whole():
        return True
    if not fragment.name:
        return False
    if call.is_whole():
        return _differ(fragment.id, call.id) or not (fragment.arguments or fragment.id)
    return _differ(fragment.id, call.id) and _is_fresh_start(call, fragment.arguments)


def _differ(one: str, other: str) -> bool:
    """Whether both are known, and they are not the same."""
    return bool(one and other) and one != other


def _is_fresh_start(call: PartialCall, arguments: str) -> bool:
    """Tell a second call of one tool from a server that puts a new id on each fragment."""
    if not call.pieces or not arguments:
        return not arguments
    return arguments.startswith("{") and not call.pieces[-1].rstrip().endswith((":", ",", "["))


def _as_text(arguments: object) -> str:
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else arguments_text(arguments)


def _is_object(text: str) -> bool:
    return text.rstrip().endswith("}") and not parse_call("", text).error


def _same_arguments(one: PartialCall, other: PartialCall) -> bool:
    if one.arguments == other.arguments or not one.pieces:
        return True
    first, second = parse_call("", one.arguments), parse_call("", other.arguments)
    return not first.error and not second.error and first.arguments == second.arguments
