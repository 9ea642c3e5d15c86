"""Merging the fragments of a reply, in either dialect, into one message.

A call is keyed by its `index`, or else by its id; a fragment with neither continues the last call. A call keeps its
first id and name, and only its arguments are joined. They are parsed at the end, and never repaired.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from stepgraph.errors import ModelError
from stepgraph.models.convert import arguments_text, parse_call
from stepgraph.models.messages import AssistantMessage, ToolCall, Usage
from stepgraph.models.streams import Delta

REASONING_FIELD = "reasoning_field"
"""The key in a message's `extra` that says where its reasoning came, unless that was `reasoning_content`."""

_OPAQUE = ("extra_content", "thought_signature")
_REASONS = {"max_tokens": "length", "model_length": "length", "end_turn": "stop", "eos": "stop", "tool_calls": "stop"}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)

    def is_whole(self) -> bool:
        text = "".join(self.arguments).rstrip()
        return text.endswith("}") and not parse_call(self.name, text).error


class Merger:
    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self.has_reply = False
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[_Call] = []
        self._keyed: dict[int | str, _Call] = {}
        self._usage: dict[str, Any] = {}
        self._extra: dict[str, Any] = {}

    def add(self, frame: dict[str, Any], *, whole: bool) -> Delta | None:
        """Take in a frame, or a `whole` response, and return the text and reasoning that it adds."""
        # Counts are cumulative, so the last ones stand.
        self._usage = frame.get("usage") or self._usage
        for choice in (frame.get("output") or frame).get("choices") or ():
            if choice.get("index"):
                continue
            self.has_reply = True
            if (reason := choice.get("finish_reason")) and reason != "null":
                self.finish_reason = self.finish_reason if self.finish_reason == "length" else str(reason)
            if part := choice.get("delta" if "delta" in choice and not whole else "message"):
                return self._add_part(part, whole)
        return None

    def _add_part(self, part: dict[str, Any], whole: bool) -> Delta | None:
        text: Any = part.get("content") or part.get("refusal") or ""
        reasoning = part.get("reasoning_content") or ""
        if not reasoning and (reasoning := part.get("reasoning") or ""):
            self._extra[REASONING_FIELD] = "reasoning"
        if isinstance(text, list):
            if thinking := "".join(_text_of(each["thinking"]) for each in text if "thinking" in each):
                self._extra[REASONING_FIELD] = "content"
                reasoning += thinking
            text = _text_of(text)
        for fragment in part.get("tool_calls") or ():
            self._add_fragment(fragment, whole)
        for detail in part.get("reasoning_details") or ():
            self._add_detail(detail)
        _keep_opaque(part, self._extra)
        if text:
            self._text.append(text)
        if reasoning:
            self._reasoning.append(reasoning)
        return Delta(text, reasoning) if text or reasoning else None

    def _add_fragment(self, fragment: dict[str, Any], whole: bool) -> None:
        function = fragment.get("function") or {}
        call_id, name = str(fragment.get("id") or ""), str(function.get("name") or "")
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else arguments_text(arguments)
        index = fragment.get("index")
        key = call_id if index is None else index
        call = None if whole else self._keyed.get(key)
        if call and name and call.name not in ("", name) and not "".join(call.arguments).strip():
            call = None  # The one before took no arguments.
        if call and name and call.is_whole():
            # Some servers give every call the index 0, or one id and no index. A mere repeat is not a second call.
            differs = bool(arguments.strip()) and (name, [arguments]) != (call.name, call.arguments)
            if (call_id and call_id != call.id) or (index is None and differs):
                call = None
        if call is None:
            if not (call_id or name or arguments):
                return
            call = self._keyed[key] = self._keyed[""] = _Call()
            self._calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        call.arguments.append(arguments)
        _keep_opaque(fragment, call.extra)

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter streams each signed block of reasoning in pieces, and wants it back whole."""
        blocks = self._extra.setdefault("reasoning_details", [])
        same = blocks and all(blocks[-1].get(key) == detail.get(key) for key in ("type", "index"))
        if not same or "data" in detail:
            blocks.append(detail)
            return
        for key, value in detail.items():
            if value:
                blocks[-1][key] = (blocks[-1].get(key) or "") + value if key in ("text", "summary") else value

    def message(self, own_name: Callable[[str], str]) -> AssistantMessage:
        """The merged reply. `own_name` gives the user's name for a tool's name on the wire."""
        reason = _REASONS.get(self.finish_reason or "stop", self.finish_reason or "stop")
        if reason in _BROKEN_OFF:
            raise ModelError("The provider broke off its reply.", code=reason, retryable=True)
        calls = [self._finished(call, own_name(call.name), reason) for call in self._calls]
        return AssistantMessage(
            "".join(self._text),
            tool_calls=calls,
            reasoning="".join(self._reasoning),
            finish_reason="tool_calls" if calls and reason == "stop" else reason,
            usage=_usage(self._usage) if self._usage else None,
            extra=self._extra,
        )

    def _finished(self, call: _Call, name: str, reason: str) -> ToolCall:
        # The last call is suspect even if it parses: some servers close the JSON of a call that they cut short.
        if reason in ("length", "content_filter") and (call is self._calls[-1] or not call.is_whole()):
            error = f"The arguments were cut off (finish reason: {reason})."
        elif not name:
            error = "The call names no tool."
        else:
            return parse_call(name, "".join(call.arguments), provider_id=call.id, extra=call.extra)
        return ToolCall(name, provider_id=call.id, error=error, extra=call.extra)


def _text_of(parts: str | list[dict[str, Any]]) -> str:
    return parts if isinstance(parts, str) else "".join(part.get("text") or "" for part in parts)


def _keep_opaque(source: dict[str, Any], kept: dict[str, Any]) -> None:
    for key in _OPAQUE:
        if source.get(key):
            kept[key] = source[key]


def _usage(usage: dict[str, Any]) -> Usage:
    given, written = _count(usage, "prompt", "input"), _count(usage, "completion", "output")
    return Usage(given, written, max(0, int(usage.get("total_tokens") or 0) - given - written))


def _count(usage: dict[str, Any], openai: str, dashscope: str) -> int:
    return int(usage.get(f"{openai}_tokens") or usage.get(f"{dashscope}_tokens") or 0)
