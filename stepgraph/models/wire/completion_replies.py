"""Reading a reply in the chat completions format, or in DashScope's, which differs only in its envelope."""

import re

from stepgraph.errors import ModelError
from stepgraph.models.chat import Request
from stepgraph.models.messages import AssistantMessage, Json, ToolCall
from stepgraph.models.streams import Delta
from stepgraph.models.wire.call_fragments import OPAQUE_FIELDS, CallFragments, PartialCall
from stepgraph.models.wire.conversation import ORIGIN, PLAIN_ID
from stepgraph.models.wire.encoding import Encoder
from stepgraph.models.wire.format import ReplyParser, cut_short, no_reply
from stepgraph.models.wire.results import REASONING_FIELD, finished_call, read_finish_reason, read_usage

_BROKEN_OFF = ("error", "abort", "insufficient_system_resource", "network_error", "cancelled", "timeout")
_PLAIN_FIELDS = frozenset({"content", "role"})
_PLAIN_ID = re.compile(f"({PLAIN_ID})?")


class CompletionParser(ReplyParser):
    """Merges the choices of a response into one message."""

    def __init__(self, request: Request, encoder: Encoder) -> None:
        self._request = request
        self._encoder = encoder
        self._text: list[str] = []
        self._fragments = CallFragments()
        self._reasoning: list[str] = []
        self._extra: dict[str, Json] = {}
        self._usage: Json = None
        self._model: Json = None
        self._reason: str | None = None
        self._came_in_deltas = False
        self._is_refusal = False

    def add_event(self, event: dict[str, Json]) -> Delta | None:
        choice = self._first_choice(event)
        if part := choice.get("delta"):
            self._came_in_deltas = True
        elif (part := choice.get("message")) and self._came_in_deltas:
            part = {"tool_calls": part.get("tool_calls")}  # Some servers close a stream with the whole reply again.
        return self._add_part(part, is_whole=False) if part else None

    def add_document(self, document: dict[str, Json]) -> None:
        choice = self._first_choice(document)
        if not choice:
            raise no_reply(document)
        if self._reason is None and "output" in document:
            raise cut_short("incomplete_reply")  # DashScope always gives a reason, unless it ran out of time.
        if self._reason is None:
            self._reason = "incomplete" if "finish_reason" in choice else "unstated"
        self._add_part(choice.get("message") or {}, is_whole=True)

    def finish(self) -> Delta:
        if self._reason is None:
            raise cut_short()
        if self._reason in _BROKEN_OFF:
            raise ModelError("The provider broke off its reply.", code=self._reason, retryable=True)
        partial_calls = self._fragments.calls()
        calls = [self._finished(call, is_last=call is partial_calls[-1]) for call in partial_calls]
        reasoning = "".join(self._reasoning)
        message = AssistantMessage(
            "".join(self._text),
            tool_calls=calls,
            reasoning=reasoning,
            finish_reason=self._finish_reason(calls),
            usage=read_usage(self._usage),
            extra=self._opaque_fields(reasoning, calls),
            model=self._model if isinstance(self._model, str) else None,
        )
        return Delta(message=message)

    def _first_choice(self, frame: dict[str, Json]) -> dict[str, Json]:
        self._usage = frame.get("usage") or self._usage  # Counts are cumulative, so the last ones stand.
        self._model = self._model or frame.get("model")
        choices: list[dict[str, Json]] = (frame.get("output") or frame).get("choices") or []
        for choice in choices:
            if not choice.get("index"):
                reason = choice.get("finish_reason")
                if reason and reason != "null" and self._reason != "length":
                    self._reason = read_finish_reason(reason)
                return choice
        return {}

    def _add_part(self, part: dict[str, Json], *, is_whole: bool) -> Delta | None:
        text, reasoning = part.get("content"), ""
        if type(text) is not str or not _PLAIN_FIELDS.issuperset(part):
            reasoning = self._take_reasoning(part)
            self._take_calls(part, is_whole)
            self._take_opaque_fields(part)
            self._is_refusal = self._is_refusal or bool(part.get("refusal"))
            text = _text_of(text or part.get("refusal") or "")
        self._text.append(text)
        return Delta(text, reasoning) if text or reasoning else None

    def _take_reasoning(self, part: dict[str, Json]) -> str:
        place, reasoning = _find_reasoning(part)
        if reasoning:
            self._extra[REASONING_FIELD] = place
            self._reasoning.append(reasoning)
        elif reasoning == "":
            self._extra.setdefault(REASONING_FIELD, place)  # DeepSeek wants even an empty field back.
        return reasoning or ""

    def _take_calls(self, part: dict[str, Json], is_whole: bool) -> None:
        for fragment in part.get("tool_calls") or ():
            self._fragments.add(fragment, is_whole=is_whole)
        if part.get("function_call") and not part.get("tool_calls"):
            self._fragments.add({"function": part["function_call"]}, is_whole=is_whole)

    def _take_opaque_fields(self, part: dict[str, Json]) -> None:
        for detail in part.get("reasoning_details") or ():
            _add_detail(self._extra.setdefault("reasoning_details", []), detail)
        for key in OPAQUE_FIELDS:
            if part.get(key):
                self._extra[key] = part[key]
        if (sealed := part.get("encrypted_content")) and sealed != self._extra.get("encrypted_content"):
            self._extra["encrypted_content"] = self._extra.get("encrypted_content", "") + sealed

    def _finished(self, call: PartialCall, *, is_last: bool) -> ToolCall:
        if self._reason in ("length", "content_filter"):
            # The last call is suspect even if it parses: some servers close the JSON of a call that they cut short.
            is_cut = is_last or not call.is_whole()
        else:
            is_cut = self._reason not in ("stop", "tool_calls") and is_last and not call.is_whole()
        name = self._encoder.own_name(self._request, call.name)
        cut_by = self._reason if is_cut else None
        return finished_call(name, call.arguments, provider_id=call.id, extra=call.extra, cut_by=cut_by)

    def _finish_reason(self, calls: list[ToolCall]) -> str | None:
        if self._reason not in ("stop", "unstated"):
            return self._reason
        if calls:
            return "tool_calls"
        return "refusal" if self._is_refusal else "stop"

    def _opaque_fields(self, reasoning: str, calls: list[ToolCall]) -> dict[str, Json]:
        extra = self._extra
        if not reasoning and not calls:
            extra.pop(REASONING_FIELD, None)
        if extra or any(call.extra or not _PLAIN_ID.fullmatch(call.provider_id) for call in calls):
            extra[ORIGIN] = self._encoder.rules.origin
        return extra


def _find_reasoning(part: dict[str, Json]) -> tuple[str, str | None]:
    """Return the field in which a part has its reasoning, and that reasoning."""
    for place in ("reasoning_content", "reasoning"):
        if part.get(place):
            return place, part[place]
    if type(content := part.get("content")) is list:
        thinking = "".join(_text_of(each["thinking"]) for each in content if "thinking" in each)
        if thinking:
            return "content", thinking
    return "reasoning_content", part.get("reasoning_content")


def _text_of(parts: str | list[dict[str, Json]]) -> str:
    return parts if isinstance(parts, str) else "".join([part.get("text") or "" for part in parts])


def _add_detail(blocks: list[dict[str, Json]], detail: dict[str, Json]) -> None:
    """OpenRouter streams each signed block of reasoning in pieces, and wants it back whole."""
    continues = blocks and all(blocks[-1].get(key) == detail.get(key) for key in ("type", "index"))
    if not continues or "data" in detail:
        blocks.append(detail)
        return
    for key, value in detail.items():
        if value and key in ("text", "summary"):
            blocks[-1][key] = (blocks[-1].get(key) or "") + value
        elif value:
            blocks[-1][key] = value
