"""Writing messages in the chat completions format, or in DashScope's, which differs only in its content parts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from stepgraph.models.convert import call_dict, file_part, text_part, tool_dict, with_text
from stepgraph.models.messages import AssistantMessage, File, Json, Message, ToolMessage
from stepgraph.models.options import TOOL_MODES
from stepgraph.models.wire.attachments import media_kind
from stepgraph.models.wire.call_fragments import OPAQUE_FIELDS
from stepgraph.models.wire.conversation import Rules
from stepgraph.models.wire.encoding import CACHE_MARK, Conversation, Encoder, dumps
from stepgraph.models.wire.results import REASONING_FIELD
from stepgraph.models.wire.think_tags import CLOSE, OPEN

SentReasoning = Literal["all", "in_fields", "with_calls", "none"]
"""Which reasoning goes back. "in_fields" is all but that which came between tags in the text."""


@dataclass(frozen=True)
class Dialect:
    """How one server's messages differ from another's.

    Attributes:
        parts: Whose content parts it takes: OpenAI's, or those of DashScope's "multimodal" endpoint.
        reasoning: Which reasoning goes back.
        opaque_fields: The opaque fields that it may be sent.
        least_reasoning: The `reasoning_content` that a reply with calls must have, even if it had none.
        unsigned_call: The fields that stand in for a signature on a call that another model made.
    """

    parts: Literal["openai", "multimodal"] = "openai"
    reasoning: SentReasoning = "in_fields"
    opaque_fields: tuple[str, ...] = (*OPAQUE_FIELDS, "reasoning_details", "encrypted_content")
    least_reasoning: str | None = None
    unsigned_call: Mapping[str, Json] | None = None


def sent_reasoning(setting: bool | None, usual: SentReasoning) -> SentReasoning:
    """Apply a model's `send_reasoning` setting to what its provider usually gets."""
    if setting is None:
        return usual
    return "all" if setting else "none"


def tool_choice(conversation: Conversation) -> Json:
    """Write the request's `tool_choice`."""
    choice = conversation.tool_choice
    return choice if choice is None or choice in TOOL_MODES else {"type": "function", "function": {"name": choice}}


class CompletionEncoder(Encoder):
    """Writes messages as dicts with a role and a content."""

    def __init__(self, rules: Rules, dialect: Dialect) -> None:
        super().__init__(rules, dialect)
        self._dialect = dialect

    def write_tool(self, name: str, description: str, parameters: Mapping[str, Json]) -> Json:
        return tool_dict(name, description, parameters)

    def write_messages(self, messages: list[Message], *, mark_end: bool) -> list[Json]:
        return [self._message(message, is_marked=mark_end and message is messages[-1]) for message in messages]

    def with_system(self, conversation: Conversation, *, is_marked: bool) -> list[bytes]:
        """Return the members of the array of messages, the system message first."""
        if conversation.system is None:
            return conversation.messages
        return [dumps(self._message(conversation.system, is_marked=is_marked)), *conversation.messages]

    def _message(self, message: Message, *, is_marked: bool) -> dict[str, Json]:
        is_marked = is_marked or (self.rules.cache_marks and getattr(message, "cache", False))
        written = {"role": message.role, "content": self._content(message, is_marked)}
        if isinstance(message, ToolMessage):
            written["tool_call_id"] = message.call_id
        elif name := getattr(message, "name", ""):
            written["name"] = name
        if isinstance(message, AssistantMessage):
            self._add_calls(message, written)
            self._add_reasoning(message, written)
        return written

    def _content(self, message: Message, is_marked: bool) -> Json:
        files: tuple[File, ...] = getattr(message, "files", ())
        text = message.content
        parts: list[dict[str, Json]]
        if self._dialect.parts == "multimodal":
            parts = [{media_kind(file): file.as_url()} for file in files]
            if text:
                parts.append({"text": text})
        elif files or is_marked:
            parts = with_text(list(map(file_part, files)), text)
        else:
            return text
        if not parts:
            return "" if isinstance(message, ToolMessage) else []
        if is_marked:
            parts[-1] |= CACHE_MARK
        return parts

    def _add_calls(self, reply: AssistantMessage, written: dict[str, Json]) -> None:
        calls = [call_dict(call) | self._opaque(call.extra) for call in reply.tool_calls]
        if calls:
            written["tool_calls"] = calls
            if self._dialect.unsigned_call and not reply.tool_calls[0].extra:
                calls[0] |= self._dialect.unsigned_call
        written |= self._opaque(reply.extra)

    def _add_reasoning(self, reply: AssistantMessage, written: dict[str, Json]) -> None:
        wanted = self._dialect.reasoning
        if wanted == "none" or (wanted == "with_calls" and not reply.tool_calls):
            written.pop("reasoning_details", None)
        elif "reasoning_details" not in written:
            written |= _reasoning_fields(reply, with_tags=wanted == "all" and self._dialect.parts == "openai")
            self._add_least_reasoning(written)

    def _add_least_reasoning(self, written: dict[str, Json]) -> None:
        least = self._dialect.least_reasoning
        if least is not None and "tool_calls" in written and "reasoning" not in written:
            written["reasoning_content"] = written.get("reasoning_content") or least

    def _opaque(self, extra: Mapping[str, Json] | None) -> dict[str, Json]:
        return {key: extra[key] for key in self._dialect.opaque_fields if key in extra} if extra else {}


def _reasoning_fields(reply: AssistantMessage, *, with_tags: bool) -> dict[str, Json]:
    """Write a reply's reasoning in the place where it came."""
    place = (reply.extra or {}).get(REASONING_FIELD)
    if place == "tags":
        return {"content": f"{OPEN}\n{reply.reasoning}\n{CLOSE}\n\n{reply.content}"} if with_tags else {}
    if place == "content":
        thinking = {"type": "thinking", "thinking": [text_part(reply.reasoning)]}
        return {"content": with_text([thinking], reply.content)}
    return {place or "reasoning_content": reply.reasoning} if reply.reasoning or place else {}
