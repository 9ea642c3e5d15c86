"""A valid conversation and its tools as JSON.

A conversation is sent whole every round, so the bytes of each exchange are kept on its first message and made once.
"""

import json
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from stepgraph.errors import ModelError
from stepgraph.models.chat import Request, ToolSpec
from stepgraph.models.messages import Json, Message, SystemMessage
from stepgraph.models.options import bad_option
from stepgraph.models.wire.attachments import has_files
from stepgraph.models.wire.conversation import Rules, split, take_ids, valid_exchange

KEPT_TOOL_LISTS = 64
CACHE_MARK: dict[str, Json] = {"cache_control": {"type": "ephemeral"}}
"""The fields that make a part of a message the end of a prefix to cache."""

_ALIAS_END = re.compile(r"_[0-9a-f]{8}$")
_NO_PARAMETERS: dict[str, Json] = {"type": "object", "properties": {}}


def dumps(value: object) -> bytes:
    """Encode a value as JSON. Raises ModelError for one that JSON cannot hold."""
    try:
        return orjson.dumps(value, default=_plain)
    except TypeError:  # orjson refuses very long integers, keys that are not text, and lone surrogates.
        return json.dumps(value, ensure_ascii=False, default=_plain).encode(errors="replace")


def _plain(value: object) -> dict[object, object]:
    if not isinstance(value, Mapping):
        raise bad_option(f"A {type(value).__name__} in an option or a tool's schema cannot be sent as JSON.")
    return dict(value)


def json_object(fields: Mapping[str, Json], **arrays: Sequence[bytes]) -> bytes:
    """Encode the `fields` that are not `None`, and after them each array of encoded members that is not empty."""
    pieces = [dumps({name: value for name, value in fields.items() if value is not None})[:-1]]
    for name, members in arrays.items():
        if members:
            pieces += (b',"', name.encode(), b'":[', b",".join(members), b"]")
    pieces.append(b"}")
    return b"".join(pieces)


class EncodedExchange(NamedTuple):
    """The JSON of an exchange, with its checksum, the ids of its calls, and its messages but the first."""

    data: bytes
    checksum: int
    ids: list[str]
    rest: list[Message]


@dataclass(slots=True)
class Conversation:
    """A request's messages and tools, valid and encoded.

    Attributes:
        system: The one system message, if there is any.
        stored: The messages of each exchange as they were given.
        exchanges: The same exchanges, encoded.
        tools: The encoded tools.
        tool_choice: The request's choice, with a tool's name as it travels.
    """

    system: SystemMessage | None
    stored: list[list[Message]]
    exchanges: list[EncodedExchange]
    tools: list[bytes]
    tool_choice: str | None

    @property
    def messages(self) -> list[bytes]:
        """The members of the JSON array of messages, without the system message."""
        return [exchange.data for exchange in self.exchanges]


class Encoder(ABC):
    """Writes the messages and tools of one model in its provider's shapes.

    Args:
        rules: What the provider asks of a conversation.
        settings: Whatever else the encoding depends on. Encoders with equal rules and settings share their work.
    """

    def __init__(self, rules: Rules, *settings: object) -> None:
        self.rules = rules
        self._memo_key = f"_{type(self).__name__}{rules, settings}"
        self._tool_lists: dict[int, tuple[object, bytes]] = {}

    @abstractmethod
    def write_messages(self, messages: list[Message], *, mark_end: bool) -> list[Json]:
        """Write one valid exchange. With `mark_end`, its end is marked as the end of a prefix to cache."""

    @abstractmethod
    def write_tool(self, name: str, description: str, parameters: Mapping[str, Json]) -> Json:
        """Write the definition of a tool."""

    def conversation(self, request: Request, *, mark_end: bool = False) -> Conversation:
        """Make a request's messages valid, and encode them and its tools."""
        system, stored = split(request.messages)
        taken: set[str] = set()
        exchanges = [self._kept(exchange, taken, is_last=False) for exchange in stored[:-1]]
        last = stored[-1]
        if mark_end or any(map(_depends_on_its_place, last)):
            # These are written otherwise once the conversation has moved on, so the result is not kept.
            exchanges.append(self._encoded(last, taken, is_last=True, mark_end=mark_end))
        else:
            exchanges.append(self._kept(last, taken, is_last=True))
        return Conversation(system, stored, exchanges, *self._tools_and_choice(request, has_calls=bool(taken)))

    def _tools_and_choice(self, request: Request, *, has_calls: bool) -> tuple[list[bytes], str | None]:
        tools = [self._offered(request.tools)] if request.tools else []
        tools += map(dumps, request.options.get("extra", {}).get("tools") or ())
        choice = request.options.get("tool_choice")
        if has_calls and not tools:
            # Several providers refuse calls in a history unless the request defines tools.
            names = _called_names(request.messages)
            tools = [dumps(self._tool(name, "This tool is not available now.", _NO_PARAMETERS)) for name in names]
            choice = "none"
        return tools, choice and self.rules.alias(choice)

    def own_name(self, request: Request, alias: str) -> str:
        """Return the user's name for a tool that the model called, which may be one that is no longer offered."""
        if not _ALIAS_END.search(alias):
            return alias
        names = [*(tool.name for tool in request.tools), *_called_names(request.messages)]
        return next((name for name in names if self.rules.alias(name) == alias), alias)

    def _kept(self, exchange: list[Message], taken: set[str], *, is_last: bool) -> EncodedExchange:
        memos = exchange[0].__dict__ if exchange else {}
        kept: EncodedExchange | None = memos.get(self._memo_key)
        if kept is not None and kept.rest == exchange[1:] and taken.isdisjoint(kept.ids):
            taken.update(kept.ids)
            return kept
        kept = memos[self._memo_key] = self._encoded(exchange, taken, is_last=is_last, mark_end=False)
        return kept

    def _encoded(self, exchange: list[Message], taken: set[str], *, is_last: bool, mark_end: bool) -> EncodedExchange:
        ids = take_ids(exchange, taken, self.rules)
        valid = valid_exchange(exchange, ids, self.rules, is_last=is_last)
        data = dumps(self.write_messages(valid, mark_end=mark_end))[1:-1]
        return EncodedExchange(data, zlib.crc32(data), ids, exchange[1:])

    def _offered(self, tools: Sequence[ToolSpec]) -> bytes:
        if known := self._tool_lists.get(id(tools)):
            return known[1]
        for tool in tools:
            if not hasattr(tool, "parameters"):
                raise ModelError(
                    f"A tool has a name, a description and parameters, which a {type(tool).__name__} lacks. "
                    "Wrap a function with @tool, or a schema with Tool.from_schema. "
                    "A provider's own tools go in extra={'tools': [...]}.",
                    code="invalid_tool",
                )
        encoded = dumps([self._tool(tool.name, tool.description, tool.parameters) for tool in tools])[1:-1]
        if isinstance(tools, tuple):
            if len(self._tool_lists) >= KEPT_TOOL_LISTS:
                self._tool_lists.clear()
            # Holding the tuple keeps its id from being used again.
            self._tool_lists[id(tools)] = tools, encoded
        return encoded

    def _tool(self, name: str, description: str, parameters: Mapping[str, Json]) -> Json:
        if not name.isascii():
            # An alias keeps nothing of a name in another script, so the description has to carry it.
            description = f"{name}: {description}"
        if "type" not in parameters:
            parameters = {**_NO_PARAMETERS, **parameters}
        return self.write_tool(self.rules.alias(name), description, parameters)


def _depends_on_its_place(message: Message) -> bool:
    return has_files(message) or getattr(message, "cache", False)


def _called_names(messages: Sequence[Message]) -> list[str]:
    return list(dict.fromkeys(call.name for message in messages for call in getattr(message, "tool_calls", ())))
