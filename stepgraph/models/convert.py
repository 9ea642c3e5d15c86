"""Between our messages and the OpenAI-style dicts that users and providers write."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import orjson

from stepgraph.errors import StateError, did_you_mean, way_over
from stepgraph.models.messages import AssistantMessage, Message, SystemMessage, ToolCall, ToolMessage, UserMessage

Prompt = str | Message | Sequence[Message | Mapping[str, Any] | tuple[str, str] | str]

KINDS = frozenset({SystemMessage, UserMessage, AssistantMessage, ToolMessage})
_ROLES = ("system", "developer", "user", "assistant", "tool")
_ALIASES = {"human": "user", "ai": "assistant"}


def parse_call(name: str, arguments: object, **fields: Any) -> ToolCall:
    """A call from arguments as a provider sends them. What is no JSON object sets `error`, and is never repaired."""
    try:
        if isinstance(arguments, str) and arguments.strip():
            orjson.loads(arguments)  # Refuses NaN and lone surrogates, but would round long integers.
            arguments = json.loads(arguments)
        elif arguments is None or isinstance(arguments, str):
            arguments = {}
        if isinstance(arguments, dict):
            return ToolCall(name, arguments, **fields)
        error = f"The arguments must be a JSON object, not {arguments_text(arguments)[:80]}."
    except orjson.JSONDecodeError as fault:
        error = f"The arguments are not valid JSON: {fault}."
    except (StateError, RecursionError):
        error = "The arguments are nested too deeply."
    return ToolCall(name, error=error, **fields)


arguments_text = json.JSONEncoder(ensure_ascii=False, default=str).encode


def as_messages(prompt: Prompt) -> Sequence[Message]:
    """A prompt as a sequence of our messages. One that already is such a sequence is not copied."""
    if not isinstance(prompt, (list, tuple)) or _is_pair(prompt):
        if isinstance(prompt, str | tuple) or not isinstance(prompt, Sequence):
            return (as_message(prompt),)
    elif KINDS.issuperset(map(type, prompt)):
        return prompt
    return tuple(map(as_message, prompt))


def _is_pair(value: object) -> bool:
    return type(value) is tuple and len(value) == 2 and value[0] in (*_ROLES, *_ALIASES)


def as_message(value: Any) -> Message:
    """Our message, a string as a `UserMessage`, a (role, text) pair or an OpenAI-style dict. Raises ValueError."""
    if isinstance(value, Message):
        return value
    if isinstance(value, str):
        return UserMessage(value)
    if _is_pair(value):
        value = {"role": _ALIASES.get(value[0], value[0]), "content": value[1]}
    if not isinstance(value, Mapping):
        raise ValueError(
            f"A message is a string, a stepgraph message or a dict, not {type(value).__name__}.{way_over(value)}"
        )
    role = value.get("role")
    if role not in _ROLES:
        raise ValueError(f"A message has the unknown role {role!r}.{did_you_mean(role, _ROLES)}")
    if value.get("content") is None and not (role == "assistant" and ("content" in value or "tool_calls" in value)):
        raise ValueError(f"A {role} message needs a 'content'.")
    message = _from_dict(value, role)
    return replace(message, id=value["id"]) if isinstance(value.get("id"), str) else message


def _from_dict(value: Mapping[str, Any], role: str) -> Message:
    text, images = _content("" if value.get("content") is None else value["content"], role)
    if role == "user":
        return UserMessage(text, images=images)
    if role == "assistant":
        reasoning = _text(value, "reasoning_content") or _text(value, "reasoning")
        return AssistantMessage(text, tool_calls=_calls(value.get("tool_calls") or ()), reasoning=reasoning)
    if role != "tool":
        return SystemMessage(text)
    if not (call_id := _text(value, "tool_call_id")):
        raise ValueError("A tool message needs a 'tool_call_id', the id of the call that it answers.")
    return ToolMessage(text, call_id=call_id, name=_text(value, "name"))


def _text(owner: Mapping[str, Any], key: str) -> str:
    value = owner.get(key) or ""
    if not isinstance(value, str):
        raise ValueError(f"The {key!r} in a message is text, not {type(value).__name__}.")
    return value


def _content(content: object, role: str) -> tuple[str, list[str]]:
    if isinstance(content, str):
        return content, []
    if not isinstance(content, list | tuple):
        raise ValueError(f"The content of a message is text or a list of parts, not {type(content).__name__}.")
    texts, images = [], []
    for part in content:
        part = part if isinstance(part, Mapping) else {"text": part}
        image = part.get("image_url") or part.get("image")
        url = image.get("url") if isinstance(image, Mapping) else image
        if "text" in part:
            texts.append(_text(part, "text"))
        elif role == "user" and isinstance(url, str):
            images.append(url)
        else:
            raise ValueError(
                f"A {role} message cannot hold the part {part.get('type', list(part))!r}. "
                "A part is text or, in a user message, an image with a URL."
            )
    return "\n".join(texts), images


def _calls(calls: object) -> Iterable[ToolCall]:
    for call in calls if isinstance(calls, list | tuple) else [None]:
        if isinstance(call, ToolCall):
            yield call
            continue
        function = call.get("function") if isinstance(call, Mapping) else None
        if not isinstance(call, Mapping) or not isinstance(function, Mapping) or not _text(function, "name"):
            raise ValueError("'tool_calls' is a list of {'id': ..., 'function': {'name': ..., 'arguments': ...}}.")
        call_id = _text(call, "id")
        extra = {key: item for key, item in call.items() if key not in ("id", "type", "function", "index")}
        yield parse_call(function["name"], function.get("arguments"), id=call_id, provider_id=call_id, extra=extra)


def call_dict(call: ToolCall, call_id: str, name: str) -> dict[str, Any]:
    """A call in OpenAI's shape. Its arguments are always a JSON object, since providers refuse anything else."""
    function = {"name": name, "arguments": arguments_text(call.arguments)}
    return {"id": call_id, "type": "function", "function": function}


def as_dict(message: Message) -> dict[str, Any]:
    """The OpenAI-style dict of a message, with our own call ids and tool names."""
    result: dict[str, Any] = {"role": message.role, "content": message.content}
    if isinstance(message, ToolMessage):
        result["tool_call_id"] = message.call_id
    elif isinstance(message, AssistantMessage):
        if message.reasoning:
            result["reasoning_content"] = message.reasoning
        if message.tool_calls:
            result["tool_calls"] = [
                {**call_dict(call, call.id, call.name), **(call.extra or {})} for call in message.tool_calls
            ]
    elif isinstance(message, UserMessage) and message.images:
        result["content"] = [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
        if message.content:
            result["content"].append({"type": "text", "text": message.content})
    return result
