"""The content blocks of Anthropic's Messages protocol: writing messages as blocks, and reading a reply's blocks."""

from collections.abc import Mapping, Sequence

import orjson

from stepgraph.models.chat import Request
from stepgraph.models.convert import parse_call, text_part
from stepgraph.models.messages import AssistantMessage, File, Json, Message, SystemMessage, ToolCall, ToolMessage, Usage
from stepgraph.models.streams import Delta
from stepgraph.models.wire.conversation import ORIGIN, Rules
from stepgraph.models.wire.encoding import CACHE_MARK, Encoder, dumps
from stepgraph.models.wire.format import Post, ReplyParser, cut_short, no_reply
from stepgraph.models.wire.results import (
    CALL_PLACE,
    LAYOUT,
    TEXT_SPAN,
    distinct_calls,
    finished_call,
    other_fields,
    read_finish_reason,
    texts_in_layout,
)

PATH = "/v1/messages"
PREFIX = "prefix"
"""The key in a reply's `extra` for the checksum of what its thinking is bound to."""
CONTAINER = "container"
MAX_CONTINUATIONS = 20

_THINKING = ("thinking", "redacted_thinking")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_GROWING_FIELD = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class BlockEncoder(Encoder):
    """Writes messages as turns of blocks. Tools' results and what the user says after them share one turn."""

    def __init__(self, rules: Rules, *, sends_thinking: bool) -> None:
        super().__init__(rules, sends_thinking)
        self._sends_thinking = sends_thinking

    def write_tool(self, name: str, description: str, parameters: Mapping[str, Json]) -> Json:
        return {"name": name, "description": description, "input_schema": parameters}

    def write_system(self, system: SystemMessage | None) -> Json:
        """Write the request's `system` field."""
        if system and system.cache and self.rules.cache_marks:
            return [text_part(system.content) | CACHE_MARK]
        return system and system.content

    def write_messages(self, messages: list[Message], *, mark_end: bool) -> list[Json]:
        turns, blocks = [], []
        for message in messages:
            if isinstance(message, AssistantMessage):
                turns.append({"role": "assistant", "content": self._reply_blocks(message)})
            elif isinstance(message, ToolMessage):
                blocks.append(_result_block(message))
            else:
                blocks += _content_blocks(message)
                if message.cache:
                    blocks[-1] |= CACHE_MARK
        return [*turns, {"role": "user", "content": blocks}]

    def _reply_blocks(self, reply: AssistantMessage) -> list[Json]:
        layout = _with_place_for_text((reply.extra or {}).get(LAYOUT, ()))
        texts = texts_in_layout(reply, [block[TEXT_SPAN] for block in layout if TEXT_SPAN in block])
        calls = map(_call_block, reply.tool_calls)
        blocks = []
        for block in layout:
            if TEXT_SPAN in block:
                blocks.append(other_fields(block, TEXT_SPAN) | {"text": next(texts)})
            elif block == CALL_PLACE:
                blocks.append(next(calls, {}))
            elif self._sends_thinking or block["type"] not in _THINKING:
                blocks.append(block)
        return list(filter(_is_sendable, (*blocks, *calls)))


def _with_place_for_text(layout: Sequence[Json]) -> Sequence[Json]:
    """Give a layout that has no text a place for some, before its calls, in case the reply has gained any."""
    if any(TEXT_SPAN in block for block in layout):
        return layout
    place = layout.index(CALL_PLACE) if CALL_PLACE in layout else len(layout)
    return [*layout[:place], {"type": "text", TEXT_SPAN: [0, 0]}, *layout[place:]]


def _is_sendable(block: Mapping[str, Json]) -> bool:
    return bool(block) and (block["type"] != "text" or bool(block["text"].strip()))


def _call_block(call: ToolCall) -> dict[str, Json]:
    kept = (call.extra or {}).get("block", {})
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments, **kept}


def _file_block(file: File) -> dict[str, Json]:
    source = {"type": "url", "url": file.url}
    if file.url is None:
        source = {"type": "base64", "media_type": file.media_type, "data": file.as_base64()}
    if file.is_image:
        return {"type": "image", "source": source}
    return {"type": "document", "source": source} | ({"title": file.name} if file.name else {})


def _content_blocks(message: Message) -> list[dict[str, Json]]:
    blocks = [*map(_file_block, getattr(message, "files", ())), text_part(message.content)]
    return list(filter(_is_sendable, blocks))


def _result_block(result: ToolMessage) -> dict[str, Json]:
    content = _content_blocks(result) if result.files else result.content
    if result.is_error and not content:
        content = "The tool failed."  # Anthropic refuses an error that has no content.
    return {"type": "tool_result", "tool_use_id": result.call_id, "content": content, "is_error": result.is_error}


class BlockParser(ReplyParser):
    """Collects the blocks of a reply. When the server pauses a long turn, it sends them back and collects the rest.

    Args:
        request: What the reply answers.
        encoder: What encoded the request.
        prefix: The checksum of the request.
        body: The encoded request, which ends with its messages.
        headers: The request's own headers.
    """

    def __init__(
        self, request: Request, encoder: Encoder, prefix: int, body: bytes, headers: Mapping[str, str]
    ) -> None:
        self._request = request
        self._encoder = encoder
        self._prefix = prefix
        self._body = body
        self._headers = headers
        self._blocks: list[dict[str, Json]] = []
        self._open: dict[int, tuple[dict[str, Json], list[str]]] = {}
        self._envelope: dict[str, Json] = {}
        self._counts: dict[str, Json] = {}
        self._earlier_usages: list[Usage] = []

    def add_document(self, document: dict[str, Json]) -> None:
        if not isinstance(document.get("content"), list):
            raise no_reply(document)
        self._blocks += document["content"]
        self._add_envelope(document, document.get("usage"))

    def add_event(self, event: dict[str, Json]) -> Delta | None:
        kind = event.get("type")
        if kind == "content_block_delta":
            return self._add_delta(event["delta"], *self._open[event["index"]])
        # A start ends the block before it too, since some servers give every block the same index.
        if kind in ("content_block_start", "content_block_stop") and event["index"] in self._open:
            _close(*self._open.pop(event["index"]))
        if kind == "content_block_start":
            return self._start_block(event["index"], event["content_block"])
        if kind == "message_start":
            self._blocks += event["message"].get("content") or ()
            self._add_envelope(event["message"], event["message"].get("usage"))
        elif kind == "message_delta":
            self._add_envelope(event["delta"], event.get("usage"))
        return None

    def _start_block(self, index: int, block: dict[str, Json]) -> Delta | None:
        self._blocks.append(block)
        self._open[index] = block, []
        if block["type"] in ("text", "thinking") and block.get(block["type"]):
            return Delta(block.get("text", ""), block.get("thinking", ""))
        return None

    def has_ended(self) -> bool:
        return "stop_reason" in self._envelope

    def finish(self) -> Delta | Post:
        stop_reason = self._envelope.pop("stop_reason", None)
        if stop_reason is None:
            raise cut_short()
        reason = read_finish_reason(str(stop_reason))
        calls = self._calls(reason)
        if reason == "pause_turn" and len(self._earlier_usages) < MAX_CONTINUATIONS:
            return self._continuation()
        message = AssistantMessage(
            self._joined("text"),
            tool_calls=calls,
            reasoning=self._joined("thinking"),
            finish_reason="tool_calls" if calls and reason == "stop" else reason,
            usage=sum(self._earlier_usages, _usage(self._counts)) if self._counts else None,
            extra=self._opaque_fields(has_calls=bool(calls)),
            model=self._envelope.get("model"),
        )
        return Delta(message=message)

    def _add_envelope(self, fields: dict[str, Json], counts: dict[str, Json] | None) -> None:
        self._envelope |= {key: fields[key] for key in ("model", "stop_reason", CONTAINER) if fields.get(key)}
        self._counts |= {key: count for key, count in (counts or {}).items() if count is not None}

    def _add_delta(self, delta: dict[str, Json], block: dict[str, Json], pieces: list[str]) -> Delta | None:
        kind = delta["type"]
        if field := _GROWING_FIELD.get(kind):
            pieces.append(piece := delta[field])
            if field == "text":
                return Delta(piece)
            return Delta(reasoning=piece) if field == "thinking" else None
        if kind == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        elif kind == "signature_delta":
            block["signature"] = (block.get("signature") or "") + delta["signature"]
        else:
            block |= {key: value for key, value in delta.items() if key != "type"}
        return None

    def _continuation(self) -> Post:
        self._earlier_usages.append(_usage(self._counts))
        self._counts = {}
        reply = {
            "role": "assistant",
            "content": [other_fields(block) for block in self._blocks if _is_sendable(block)],
        }
        body = self._body[:-2] + b"," + dumps(reply) + b"]}"
        if container := self._envelope.get(CONTAINER):
            body = dumps(orjson.loads(body) | {CONTAINER: container["id"]})
        return Post(PATH, body, self, self._headers)

    def _joined(self, kind: str) -> str:
        return "".join(block.get(kind) or "" for block in self._blocks if block["type"] == kind)

    def _calls(self, reason: str) -> list[ToolCall]:
        """Close the blocks that are still open, and return the calls. One whose block never ended does not run."""
        cut = [block for block, _ in self._open.values()]
        while self._open:
            _close(*self._open.popitem()[1])
        if reason == "length":
            cut += self._blocks[-1:]
        elif reason not in ("stop", "tool_calls"):
            cut = self._blocks
        cut_ids = set(map(id, cut))
        blocks = [block for block in self._blocks if block["type"] == "tool_use"]
        return distinct_calls(self._call(block, reason if id(block) in cut_ids else None) for block in blocks)

    def _call(self, block: dict[str, Json], cut_by: str | None) -> ToolCall:
        kept = other_fields(block, "type", "id", "name", "input")
        return finished_call(
            self._encoder.own_name(self._request, block.get("name") or ""),
            block.get("input"),
            provider_id=block.get("id") or "",
            extra={"block": kept} if kept else {},
            cut_by=cut_by,
        )

    def _opaque_fields(self, *, has_calls: bool) -> dict[str, Json]:
        layout = _layout(self._blocks, has_calls)
        extra: dict[str, Json] = {}
        texts = [block for block in layout[:1] if block.keys() == {"type", TEXT_SPAN}]
        if any(block != CALL_PLACE for block in layout[len(texts) :]):
            extra[LAYOUT] = layout
        if any(block["type"] in _THINKING for block in layout):
            extra[PREFIX] = self._prefix
        if CONTAINER in self._envelope:
            extra[CONTAINER] = self._envelope[CONTAINER]["id"]
        if extra or has_calls:
            extra[ORIGIN] = self._encoder.rules.origin
        return extra


def _close(block: dict[str, Json], pieces: list[str]) -> None:
    """Put the streamed pieces of a block into it. Input that is no JSON object stays text, and so becomes an error."""
    text = "".join(pieces)
    if block["type"] in ("text", "thinking"):
        block[block["type"]] = (block.get(block["type"]) or "") + text
    elif text.strip():
        parsed = parse_call("", text)
        block["input"] = text if parsed.error else parsed.arguments


def _layout(blocks: list[dict[str, Json]], has_calls: bool) -> list[dict[str, Json]]:
    answered = {block.get("tool_use_id") for block in blocks}
    layout, start = [], 0
    for block in map(other_fields, blocks):
        if block["type"] == "text":
            end = start + len(block.pop("text", ""))
            layout.append(block | {TEXT_SPAN: [start, end]})
            start = end
        elif block["type"] == "tool_use":
            layout.append(CALL_PLACE)
        elif block["type"] in _SERVER_CALLS and block["id"] not in answered and not has_calls:
            continue  # It was cut off, and Anthropic refuses a server call that will never get its result.
        elif block["type"] != "thinking" or block.get("signature"):
            layout.append(block)
    return layout


def _usage(counts: dict[str, Json]) -> Usage:
    """Read token counts. Anthropic's `input_tokens` leaves out what was read from the cache or written to it."""
    cached, written = counts.get("cache_read_input_tokens", 0), counts.get("cache_creation_input_tokens", 0)
    return Usage(
        counts.get("input_tokens", 0) + cached + written,
        counts.get("output_tokens", 0),
        cached_tokens=cached,
        reasoning_tokens=counts.get("output_tokens_details", {}).get("thinking_tokens") or 0,
        cache_write_tokens=written,
    )
