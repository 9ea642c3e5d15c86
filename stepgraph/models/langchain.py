"""Between LangChain's message objects and ours. Import it only once a LangChain object is at hand.

A reply's provider fields (signed thinking, encrypted reasoning, server tools) are kept in its `extra`, as LangChain
had them, so that the same LangChain model gets them back intact.
"""

import binascii
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from langchain_core import messages as lc
from pydantic_core import to_jsonable_python

from stepgraph.data.copying import thaw
from stepgraph.models.convert import arguments_text, parse_call
from stepgraph.models.files import UNKNOWN_TYPE, File, Image
from stepgraph.models.histories.entries import read_langchain_usage
from stepgraph.models.messages import (
    AssistantMessage,
    Json,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from stepgraph.models.wire.attachments import media_kind
from stepgraph.models.wire.conversation import ORIGIN
from stepgraph.models.wire.results import read_finish_reason

EXTRA_KEY = "langchain"
"""Where a reply's `extra` has LangChain's fields. As its origin too, it keeps them from every other kind of model."""
MEDIA_BLOCKS = ("image", "audio", "video", "file")

HTTP_DETAILS = ("headers", "ResponseMetadata")
"""Where some models put the headers of a response. They are not stored, since they may hold cookies."""

FINISH_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason")


def from_langchain(messages: Iterable[lc.BaseMessage] | lc.BaseMessage) -> list[Message]:
    """Turn LangChain messages into stepgraph messages.

    Text, files, tool calls, reasoning, usage, artifacts, ids and provider fields are kept.

    Args:
        messages: One message, or a whole conversation.

    Returns:
        A message for each one given, in order.

    Raises:
        ValueError: A message is of a kind that has no counterpart, such as `RemoveMessage`, or holds a part that
            would be lost, such as a file known only by a provider's id.
    """
    if isinstance(messages, lc.BaseMessage):
        messages = [messages]
    converted: list[Message] = []
    call_ids = _CallIds()
    for message in messages:
        if isinstance(message, lc.AIMessage):
            converted.append(call_ids.assign(read_reply(message)))
        elif isinstance(message, lc.ToolMessage):
            converted.append(read_result(message, call_ids.answer(message.tool_call_id)))
        else:
            converted.append(_read_prompt(message))
    return converted


class _CallIds:
    """Keeps a provider's id as the call's own unless it is empty or repeated, as ids key results and approvals."""

    def __init__(self) -> None:
        self._used = {""}
        self._open: list[ToolCall] = []

    def assign(self, reply: AssistantMessage) -> AssistantMessage:
        self._open = []
        for call in reply.tool_calls:
            self._open.append(call if call.provider_id in self._used else replace(call, id=call.provider_id))
            self._used.add(call.provider_id)
        return replace(reply, tool_calls=tuple(self._open))

    def answer(self, provider_id: str) -> str:
        for call in self._open:
            if call.provider_id == provider_id:
                self._open.remove(call)
                return call.id
        return provider_id


def _read_prompt(message: lc.BaseMessage) -> Message:
    if not isinstance(message, lc.BaseMessage):
        raise ValueError(f"from_langchain takes LangChain messages; got {type(message).__name__}.")
    role = message.role if isinstance(message, lc.ChatMessage) else message.type
    text, files = _read_content(message)
    if isinstance(message, lc.HumanMessage) or role in ("user", "human"):
        return UserMessage(text, files=files, name=message.name or "", id=message.id)
    if role in ("system", "developer") and not files:
        return SystemMessage(text, id=message.id)
    if role == "assistant" and not files:
        return AssistantMessage(text, id=message.id)
    raise ValueError(f"A LangChain {type(message).__name__} with the role {role!r} has no counterpart in stepgraph.")


def read_result(message: lc.ToolMessage, call_id: str) -> ToolMessage:
    """Our form of a tool's result."""
    text, files = _read_content(message)
    return ToolMessage(
        text,
        call_id=call_id,
        name=message.name or "",
        is_error=message.status == "error",
        files=files,
        artifact=_storable(message.artifact),
        id=message.id,
    )


def _read_content(message: lc.BaseMessage) -> tuple[str, list[File]]:
    """The text and the files. A block that is neither, such as a search result, is kept as JSON text."""
    if isinstance(message.content, str):
        return message.content, []
    texts: list[str] = []
    files: list[File] = []
    blocks: Sequence[Mapping[str, Json]] = message.content_blocks
    for block in blocks:
        if block["type"] in MEDIA_BLOCKS:
            files.append(_read_file(block))
        elif isinstance(block.get("text"), str):
            texts.append(block["text"])
        else:
            texts.append(arguments_text(block.get("value", block)))
    return "\n".join(texts), files


def _read_file(block: Mapping[str, Json]) -> File:
    kind = Image if block["type"] == "image" else File
    name = block.get("filename") or block.get("extras", {}).get("filename") or ""
    if block.get("base64"):
        return kind(binascii.a2b_base64(block["base64"]), block.get("mime_type"), name=name)
    if block.get("url"):
        return kind.from_url(block["url"], block.get("mime_type"), name=name)
    raise ValueError(f"A message has a {block['type']} block with neither data nor a URL, only a provider's file id.")


def read_reply(message: lc.AIMessage) -> AssistantMessage:
    """Our form of a model's reply, or of the sum of its chunks."""
    whole = lc.message_chunk_to_message(message)
    metadata = whole.response_metadata
    calls = _read_calls(message)
    finish_reason = _finish_reason(metadata, has_calls=bool(calls))
    if calls and finish_reason in ("length", "content_filter"):
        # It is suspect even if it parses, since providers close the JSON of a call that they cut short.
        error = f"The arguments were cut off (finish reason: {finish_reason})."
        calls[-1] = replace(calls[-1], arguments={}, error=error)
    refusal = whole.additional_kwargs.get("refusal")
    kept = _provider_fields(whole)
    if kept:
        kept["call_ids"] = [call.provider_id for call in calls]
    return AssistantMessage(
        str(whole.text) or refusal or "",
        tool_calls=calls,
        reasoning=reasoning_of(whole),
        finish_reason="refusal" if refusal else finish_reason,
        usage=read_langchain_usage(message.usage_metadata),
        extra={ORIGIN: EXTRA_KEY, EXTRA_KEY: kept} if kept else None,
        name=whole.name or "",
        id=whole.id,
        model=metadata.get("model_name") or metadata.get("model"),
    )


def _provider_fields(reply: lc.BaseMessage) -> dict[str, Json]:
    metadata = {name: value for name, value in reply.response_metadata.items() if name not in HTTP_DETAILS}
    fields = {"additional_kwargs": reply.additional_kwargs, "response_metadata": metadata}
    blocks = {} if isinstance(reply.content, str) else {"content": reply.content}
    return {name: _storable(value) for name, value in (fields | blocks).items() if value}


def _storable(value: object) -> Json:
    """As JSON data and bytes, because a store takes only the classes that its graph declares."""
    if isinstance(value, dict):
        return {_storable(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    if value is None or type(value) in (str, int, float, bool, bytes):
        return value
    return to_jsonable_python(value, bytes_mode="base64", fallback=repr)


def reasoning_of(message: lc.BaseMessage) -> str:
    """The reasoning in a reply or in a chunk of one, whichever way its provider sends it."""
    return "".join(block.get("reasoning") or "" for block in message.content_blocks if block["type"] == "reasoning")


def _read_calls(message: lc.AIMessage) -> list[ToolCall]:
    # LangChain completes streamed JSON that was cut off, so a call is read from the text that really came.
    calls: Sequence[Mapping[str, Json]] = [*message.tool_calls, *message.invalid_tool_calls]
    if isinstance(message, lc.AIMessageChunk) and message.tool_call_chunks:
        calls = message.tool_call_chunks
    return [_read_call(call) for call in calls]


def _read_call(call: Mapping[str, Json]) -> ToolCall:
    parsed = parse_call(call["name"] or "", call["args"], provider_id=call["id"] or "")
    if call.get("type") == "invalid_tool_call" and not parsed.error:
        return replace(parsed, arguments={}, error=call.get("error") or "The provider marked this call as invalid.")
    return parsed


def _finish_reason(metadata: Mapping[str, Json], *, has_calls: bool) -> str:
    stated = [metadata.get(name) for name in FINISH_FIELDS]
    stated.append((metadata.get("incomplete_details") or {}).get("reason"))
    reason = read_finish_reason(str(next(filter(None, stated), "stop")))
    return "tool_calls" if has_calls and reason == "stop" else reason


def to_langchain(messages: Iterable[Message]) -> list[lc.BaseMessage]:
    """Turn stepgraph messages into LangChain messages.

    Args:
        messages: A conversation. A tool call has the id that its provider gave it, unless that is empty or repeated.

    Returns:
        A message for each one given, in order.
    """
    converted: list[lc.BaseMessage] = []
    call_ids: dict[str, str] = {}
    names: dict[str, str] = {}
    used = {""}
    for message in messages:
        if isinstance(message, AssistantMessage):
            for call in message.tool_calls:
                call_ids[call.id] = call.id if call.provider_id in used else call.provider_id
                used.add(call_ids[call.id])
                names[call.id] = call.name
            converted.append(_write_reply(message, [call_ids[call.id] for call in message.tool_calls]))
        elif isinstance(message, ToolMessage):
            call_id = call_ids.get(message.call_id, message.call_id)
            converted.append(_write_result(message, call_id, message.name or names.get(message.call_id)))
        elif isinstance(message, UserMessage):
            content = _write_content(message.content, [*map(Image.from_url, message.images), *message.files])
            converted.append(lc.HumanMessage(content, name=message.name or None, id=message.id))
        else:
            converted.append(lc.SystemMessage(message.content, id=message.id))
    return converted


def _write_reply(reply: AssistantMessage, call_ids: list[str]) -> lc.AIMessage:
    calls = [
        lc.ToolCall(name=call.name, args=thaw(call.arguments), id=call_id)
        for call, call_id in zip(reply.tool_calls, call_ids, strict=True)
    ]
    fields: dict[str, Json] = {
        "content": reply.content,
        "tool_calls": calls,
        "name": reply.name or None,
        "id": reply.id,
    }
    kept = thaw((reply.extra or {}).get(EXTRA_KEY, {}))
    # The provider's blocks repeat the text and the calls, so they are of no use once either has been changed.
    if kept.pop("call_ids", None) in (call_ids, [""] * len(calls)):
        original = lc.AIMessage(**(fields | kept))
        if original.text == reply.content:
            return original
    return lc.AIMessage(**fields)


def _write_result(result: ToolMessage, call_id: str, name: str | None) -> lc.ToolMessage:
    return lc.ToolMessage(
        _write_content(result.content, result.files),
        tool_call_id=call_id,
        name=name,
        status="error" if result.is_error else "success",
        artifact=thaw(result.artifact),
        id=result.id,
    )


def _write_content(text: str, files: Sequence[File]) -> str | list[str | dict[str, Json]]:
    if not files:
        return text
    blocks: list[str | dict[str, Json]] = [{"type": "text", "text": text}] if text else []
    return blocks + [_write_file(file) for file in files]


def _write_file(file: File) -> dict[str, Json]:
    kind = media_kind(file)
    block: dict[str, Json] = {"type": kind if kind in MEDIA_BLOCKS else "file"}
    if file.url:
        block["url"] = file.url
    else:
        block["base64"] = file.as_base64()
    if file.media_type != UNKNOWN_TYPE or not file.url:
        block["mime_type"] = file.media_type
    if file.name and block["type"] == "file":
        block["extras"] = {"filename": file.name}
    return block
