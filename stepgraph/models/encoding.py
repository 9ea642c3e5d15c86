"""Messages and tools as the JSON of a request.

A conversation is sent whole every round, so each message keeps its own bytes and is encoded once. A tool whose name
a provider would refuse travels under an alias that depends on nothing but the name, and so is the same in every
request and every process.
"""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Literal

import orjson

from stepgraph.errors import ModelError
from stepgraph.models.chat import Request, ToolSpec
from stepgraph.models.convert import as_dict, call_dict
from stepgraph.models.merge import REASONING_FIELD
from stepgraph.models.messages import AssistantMessage, Message, ToolMessage, UserMessage
from stepgraph.models.options import TOOL_MODES, bad_option

KEPT_TOOL_LISTS = 64
_SAFE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def dumps(value: object) -> bytes:
    try:
        return orjson.dumps(value, default=_plain)
    except TypeError:  # orjson refuses very long integers, keys that are not text, and lone surrogates.
        return json.dumps(value, ensure_ascii=False, default=_plain).encode(errors="replace")


def _plain(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise bad_option(f"A {type(value).__name__} in an option or a tool's schema cannot be sent as JSON.")
    return dict(value)


@dataclass(frozen=True)
class Encoder:
    """Writes one dialect: OpenAI's, or that of DashScope's text or multimodal endpoint."""

    dialect: Literal["openai", "text", "multimodal"]
    reasoning: Literal["all", "with_calls", "none"]
    reserved_names: tuple[str, ...] = ()
    _tool_lists: dict[int, tuple[object, bytes]] = field(default_factory=dict, repr=False, compare=False)

    def alias(self, name: str) -> str:
        if _SAFE_NAME.fullmatch(name) and name not in self.reserved_names:
            return name
        stem = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:55] or "tool"
        return f"{stem}_{zlib.crc32(name.encode(errors='replace')):08x}"

    def own_name(self, request: Request, alias: str) -> str:
        """The user's name for a tool that the model called, which may be one that is no longer offered."""
        if not re.search(r"_[0-9a-f]{8}$", alias):
            return alias
        names = [tool.name for tool in request.tools]
        names += {call.name for message in request.messages for call in getattr(message, "tool_calls", ())}
        return next((name for name in names if self.alias(name) == alias), alias)

    def parameters(self, request: Request, fields: dict[str, Any], *more: bytes) -> bytes:
        """A JSON object of `fields`, then the request's tools, then `more` members. A field of `None` is left out."""
        if (choice := fields.get("tool_choice")) and isinstance(choice, str) and choice not in TOOL_MODES:
            fields["tool_choice"] = {"type": "function", "function": {"name": self.alias(choice)}}
        head = dumps({key: value for key, value in fields.items() if value is not None})[:-1]
        tools = (b',"tools":', self._tools(request.tools)) if request.tools else ()
        return b"".join((head, *tools, *more, b"}"))

    def _tools(self, tools: Sequence[ToolSpec]) -> bytes:
        if known := self._tool_lists.get(id(tools)):
            return known[1]
        encoded = dumps([{"type": "function", "function": self._function(tool)} for tool in tools])
        if isinstance(tools, tuple):
            if len(self._tool_lists) >= KEPT_TOOL_LISTS:
                self._tool_lists.clear()
            # Holding the tuple keeps its id from being used again.
            self._tool_lists[id(tools)] = tools, encoded
        return encoded

    def _function(self, tool: ToolSpec) -> dict[str, Any]:
        if not hasattr(tool, "parameters"):
            raise ModelError(
                f"A tool has a name, a description and parameters, which a {type(tool).__name__} lacks. "
                "Wrap a function with @tool, or a schema with Tool.from_schema.",
                code="invalid_tool",
            )
        # An alias keeps nothing of a name in another script, so the description has to carry it.
        description = tool.description if tool.name.isascii() else f"{tool.name}: {tool.description}"
        return {"name": self.alias(tool.name), "description": description, "parameters": tool.parameters}

    @cached_property
    def _memo_key(self) -> str:
        return f"_{self!r}"

    def messages(self, messages: Sequence[Message]) -> bytes:
        """The members of the JSON array. A call goes by the provider's id, unless that is empty or already taken."""
        key = self._memo_key
        wire_ids: dict[str, str] = {}
        taken = {""}
        encoded = []
        for message in messages:
            ids: Any = None
            if isinstance(message, ToolMessage):
                ids = wire_ids.get(message.call_id, message.call_id)
            elif isinstance(message, AssistantMessage):
                ids = []
                for call in message.tool_calls:
                    wire_ids[call.id] = chosen = call.id if call.provider_id in taken else call.provider_id
                    taken.add(chosen)
                    ids.append(chosen)
            memo = message.__dict__.get(key)
            if memo is None or memo[0] != ids:
                # orjson's result sits in a buffer several times its size, so what is kept is a copy.
                memo = message.__dict__[key] = ids, bytes(memoryview(dumps(self._message(message, ids))))
            encoded.append(memo[1])
        return b",".join(encoded)

    def _message(self, message: Message, ids: Any) -> dict[str, Any]:
        result = self._assistant(message, ids) if isinstance(message, AssistantMessage) else as_dict(message)
        if isinstance(message, ToolMessage):
            result["tool_call_id"] = ids
        if self.dialect == "multimodal":
            images = message.images if isinstance(message, UserMessage) else ()
            result["content"] = [{"image": url} for url in images] + [{"text": message.content}] * bool(message.content)
        return result

    def _assistant(self, message: AssistantMessage, ids: list[str]) -> dict[str, Any]:
        native = self.dialect != "openai"
        result = {"role": "assistant", "content": message.content, **({} if native else message.extra or {})}
        place = result.pop(REASONING_FIELD, "reasoning_content")
        if ids:
            result["tool_calls"] = [
                call_dict(call, call_id, self.alias(call.name)) | ({} if native else dict(call.extra or {}))
                for call, call_id in zip(message.tool_calls, ids, strict=True)
            ]
        if self.reasoning == "none" or (self.reasoning == "with_calls" and not ids):
            result.pop("reasoning_details", None)
        elif message.reasoning and place == "content":
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": message.reasoning}]}
            result["content"] = [thinking] + [{"type": "text", "text": message.content}] * bool(message.content)
        elif message.reasoning and "reasoning_details" not in result:
            result[place] = message.reasoning
        return result


encoder = cache(Encoder)
"""The process's one encoder with these settings."""
