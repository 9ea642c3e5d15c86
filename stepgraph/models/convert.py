"""Between our messages and the dicts that users, providers and other libraries write."""

from collections.abc import Mapping, Sequence

from stepgraph.models.histories.calls import arguments_text, parse_call
from stepgraph.models.histories.entries import is_pair, read_entry
from stepgraph.models.histories.joining import read_history
from stepgraph.models.messages import (
    AssistantMessage,
    File,
    Json,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)

__all__ = ["KINDS", "Prompt", "arguments_text", "as_dict", "as_message", "as_messages", "parse_call"]

Prompt = str | Message | Mapping[str, Json] | Sequence[Message | Mapping[str, Json] | Sequence[str]]
"""What a model can be asked: a string, a message, or a sequence of the things that `as_message` reads."""

KINDS = frozenset({SystemMessage, UserMessage, AssistantMessage, ToolMessage})
"""The four classes of messages."""

SOUND_TYPES = ("audio/wav", "audio/x-wav", "audio/mpeg", "audio/mp3")
"""The media types that chat completions take as audio."""


def as_messages(prompt: Prompt) -> Sequence[Message]:
    """Read a prompt, or a whole history as OpenAI, Ollama, Qwen-Agent or LangChain stores it.

    A result without an id is paired with its call, and a reply that was stored in several pieces is joined. A sequence
    that already holds only our messages is returned as it is.

    Args:
        prompt: A string, one message, or a sequence of the things that `as_message` reads.

    Raises:
        ValueError: An entry cannot be read without losing part of it. The error says which entry, and why.
    """
    if isinstance(prompt, (list, tuple)) and KINDS.issuperset(map(type, prompt)):
        return prompt
    if isinstance(prompt, str) or not isinstance(prompt, Sequence) or (type(prompt) is tuple and is_pair(prompt)):
        return (as_message(prompt),)
    return read_history(prompt)


def as_message(value: object) -> Message:
    """Read one message: one of ours, a string (the user's), a `(role, text)` pair, or a dict that `as_messages` reads.

    Args:
        value: The message in one of those forms.

    Raises:
        ValueError: It cannot be read without losing part of it, or it is a tool's result that names no call.
    """
    message = read_entry(value)
    if isinstance(message, ToolMessage) and not message.call_id and message is not value:
        raise ValueError("A tool message needs a 'tool_call_id', the id of the call that it answers.")
    return message


def as_dict(message: Message) -> dict[str, Json]:
    """Return a message as a dict in the shape of OpenAI's chat completions, with our own call ids and tool names.

    Args:
        message: One of our messages.
    """
    result: dict[str, Json] = {"role": message.role, "content": message.content}
    if isinstance(message, ToolMessage):
        result["tool_call_id"] = message.call_id
    elif not isinstance(message, SystemMessage) and message.name:
        result["name"] = message.name
    if isinstance(message, AssistantMessage):
        return result | _reply_fields(message)
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in getattr(message, "images", ())]
    parts += map(file_part, getattr(message, "files", ()))
    if parts:
        result["content"] = with_text(parts, message.content)
    return result


def _reply_fields(reply: AssistantMessage) -> dict[str, Json]:
    fields: dict[str, Json] = {"reasoning_content": reply.reasoning} if reply.reasoning else {}
    for call in reply.tool_calls:
        opaque = {key: value for key, value in (call.extra or {}).items() if key not in ("block", "item")}
        fields.setdefault("tool_calls", []).append(call_dict(call) | opaque)
    return fields


def call_dict(call: ToolCall) -> dict[str, Json]:
    """Return a call in OpenAI's shape. Its arguments are always a JSON object, since providers refuse anything else."""
    function = {"name": call.name, "arguments": arguments_text(call.arguments)}
    return {"id": call.id, "type": "function", "function": function}


def tool_dict(name: str, description: str, parameters: Mapping[str, Json]) -> dict[str, Json]:
    """Return the definition of a tool in OpenAI's shape."""
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def text_part(text: str) -> dict[str, Json]:
    """Return text as a content part, as both OpenAI and Anthropic spell it."""
    return {"type": "text", "text": text}


def with_text(parts: list[dict[str, Json]], text: str) -> list[dict[str, Json]]:
    """Return content parts followed by one for `text`, unless that is empty."""
    return [*parts, text_part(text)] if text else parts


def file_part(file: File) -> dict[str, Json]:
    """Return a file as a content part of OpenAI's chat completions."""
    if file.is_image:
        return {"type": "image_url", "image_url": {"url": file.as_url()}}
    if file.data and file.media_type in SOUND_TYPES:
        kind = "wav" if "wav" in file.media_type else "mp3"
        return {"type": "input_audio", "input_audio": {"data": file.as_base64(), "format": kind}}
    return {"type": "file", "file": {"filename": file.filename(), "file_data": file.as_url()}}
