"""Joining the fragments of streamed tool calls, as the chat completions format and DashScope send them.

A call should be keyed by its `index`. Servers also give every call one index, leave out indexes or ids, repeat ids and
names, and send a call twice. So a fragment continues the call with its id, or else the latest with its index, unless
it plainly opens another. Arguments are parsed at the end, and never repaired.
"""

from dataclasses import dataclass, field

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


class CallFragments:
    """The calls of one reply."""

    def __init__(self) -> None:
        self._calls: list[PartialCall] = []
        self._by_index: dict[object, PartialCall] = {}
        self._by_id: dict[tuple[object, str], PartialCall] = {}

    def add(self, fragment: dict[str, Json], *, is_whole: bool) -> None:
        """Take in a fragment, or a whole call of a response that was not streamed."""
        function = fragment.get("function") or {}
        call_id, name = str(fragment.get("id") or ""), str(function.get("name") or "")
        arguments = _as_text(function.get("arguments"))
        index = len(self._calls) if is_whole else fragment.get("index")
        call = self._by_id.get((index, call_id)) or self._by_index.get(index)
        if call is None and not (call_id or name or arguments):
            return
        if call is None or _opens_another(call, call_id, name, arguments):
            call = self._open(PartialCall(index, repeats=None if name else call))
        elif arguments.startswith("{") and call.pieces == ["{}"]:
            call.pieces.clear()  # That was a placeholder.
        self._extend(call, call_id, name, arguments)
        call.extra.update({key: fragment[key] for key in OPAQUE_FIELDS if fragment.get(key)})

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

    def _extend(self, call: PartialCall, call_id: str, name: str, arguments: str) -> None:
        call.name = call.name or name
        if call_id and not call.id:
            call.id = call_id
            self._by_id[call.index, call_id] = call
        if arguments:
            call.pieces.append(arguments)


def _opens_another(call: PartialCall, call_id: str, name: str, arguments: str) -> bool:
    has_new_id = bool(call_id and call.id and call_id != call.id)
    starts_object = arguments.startswith("{")
    if name and call.name and name != call.name:
        return True
    if call.pieces == ["{}"] and starts_object and (not name or (call_id and not has_new_id)):
        return False
    if (name or starts_object) and call.is_whole():
        return True if starts_object or has_new_id else not arguments and not call_id
    return bool(name) and has_new_id and _is_fresh_start(call, arguments)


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
