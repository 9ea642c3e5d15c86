"""One entry of a stored history as one of our messages."""

from collections.abc import Mapping

from stepgraph.errors import did_you_mean, way_over
from stepgraph.models.histories.calls import read_call, read_calls
from stepgraph.models.histories.content import Content, read_content, read_ollama_image, reasoning_in, text_of
from stepgraph.models.messages import (
    AssistantMessage,
    Json,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
)

Entry = Mapping[str, Json]

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "human": "user",
    "ai": "assistant",
    "function": "tool",
}
_CALL_KEYS = ("tool_calls", "function_call")
_MISPLACED = {"system": (*_CALL_KEYS, "images"), "user": _CALL_KEYS, "assistant": ("images",), "tool": _CALL_KEYS}
_KEPT_ON_REPLIES = ("extra_content", "reasoning_details", "encrypted_content", "annotations")


def is_pair(value: object) -> bool:
    """Whether a value is a role and a content, as a tuple or as the list that JSON makes of one."""
    return isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[0], str) and value[0] in _ROLES


def is_piece_of_reply(value: object) -> bool:
    """Whether an entry is a call that continues the reply before it, as Qwen-Agent and OpenAI's Responses store it."""
    return isinstance(value, Mapping) and bool(value.get("function_call") or value.get("type") == "function_call")


def read_entry(value: object) -> Message:
    """Read an entry. A tool's result that names no call gets an empty `call_id`. Raises ValueError."""
    if isinstance(value, Message):
        return value
    if isinstance(value, str):
        return UserMessage(value)
    entry = _as_chat_message(value)
    role = _ROLES.get(str(entry.get("role")))
    if role is None:
        hint = did_you_mean(entry.get("role"), _ROLES)
        raise ValueError(f"A message has the unknown role {entry.get('role')!r}.{hint}")
    _check_nothing_is_lost(entry, role)
    content = read_content(entry.get("content"), role)
    content.files += map(read_ollama_image, entry.get("images") or ())
    message_id = None if entry.get("id") in (None, "") else str(entry["id"])
    if role == "assistant":
        return _reply(entry, content, message_id)
    if role == "tool":
        return _result(entry, content, message_id)
    return _instruction_or_question(entry, role, content, message_id)


def _instruction_or_question(entry: Entry, role: str, content: Content, message_id: str | None) -> Message:
    name, is_marked = text_of(entry, "name"), content.cache or bool(entry.get("cache_control"))
    if role == "system":
        return SystemMessage(f"{name}: {content.text}" if name else content.text, id=message_id, cache=is_marked)
    images, files = content.image_urls, content.files
    return UserMessage(content.text, images=images, files=files, name=name, id=message_id, cache=is_marked)


def _as_chat_message(value: object) -> Entry:
    """Bring a pair, a LangChain record or an item of OpenAI's Responses into the shape of a chat message."""
    if isinstance(value, tuple | list) and is_pair(value):
        return {"role": value[0], "content": value[1]}
    if not isinstance(value, Mapping):
        kind = type(value).__name__
        raise ValueError(f"A message is a string, a stepgraph message or a dict, not {kind}.{way_over(value)}")
    if "type" not in value or ("role" in value and value["type"] != "chat"):
        return value
    return _from_item(value) or _from_langchain(_unwrapped(value))


def _unwrapped(record: Entry) -> Entry:
    """Return the fields of a LangChain message that `dumpd` or `messages_to_dict` has wrapped."""
    if record["type"] == "constructor" and isinstance(record.get("kwargs"), Mapping):
        return {"type": (record.get("id") or [""])[-1], **record["kwargs"]}
    if isinstance(record.get("data"), Mapping):
        return {**record["data"], "type": record["type"]}
    return record


def _from_item(item: Entry) -> Entry | None:
    if item["type"] == "function_call":
        return {"role": "assistant", "tool_calls": [item]}
    if item["type"] == "function_call_output":
        return {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output") or ""}
    if item["type"] == "reasoning":
        return {"role": "assistant", "content": "", "reasoning": reasoning_in(item)}
    return None


def _from_langchain(record: Entry) -> Entry:
    kind = str(record["type"]).removesuffix("Chunk").removesuffix("Message").lower()
    role = record.get("role") if kind == "chat" else kind
    if role not in _ROLES:
        raise ValueError(f"An entry of the type {record['type']!r} is no message that a conversation here can hold.")
    stated = {key: value for key, value in record.items() if value or key in ("content", "artifact")}
    entry = {**(record.get("additional_kwargs") or {}), **stated, "role": role}
    if "invalid_tool_calls" in stated:
        invalid = [{**call, "type": "invalid_tool_call"} for call in stated["invalid_tool_calls"]]
        entry["tool_calls"] = [*stated.get("tool_calls", ()), *invalid]
    if "tool_calls" in stated:
        entry.pop("function_call", None)  # Some integrations keep a call in both forms.
    return entry


def _check_nothing_is_lost(entry: Entry, role: str) -> None:
    has_other_content = any(entry.get(key) for key in ("images", "tool_calls", "function_call", "refusal", "thinking"))
    may_be_null = role in ("assistant", "tool") and ("content" in entry or "tool_calls" in entry)
    if entry.get("content") is None and not has_other_content and not may_be_null:
        raise ValueError(f"A {role} message needs a 'content'.")
    for key in (*_MISPLACED[role], "files", "attachments"):
        if entry.get(key):
            raise ValueError(f"A {role} message cannot hold {key!r}. Files go in the parts of a user's 'content'.")


def _reply(entry: Entry, content: Content, message_id: str | None) -> AssistantMessage:
    refusal = text_of(entry, "refusal")
    text = "\n".join(filter(None, (content.text, refusal, _transcript(entry))))
    metadata = entry.get("response_metadata") or {}
    return AssistantMessage(
        text,
        tool_calls=_calls(entry, content),
        reasoning=_reasoning(entry) or "\n\n".join(filter(None, content.reasoning)),
        finish_reason="refusal" if refusal or content.is_refusal else None,
        usage=read_langchain_usage(entry.get("usage_metadata")),
        extra={key: entry[key] for key in _KEPT_ON_REPLIES if entry.get(key)},
        name=text_of(entry, "name"),
        id=message_id,
        model=metadata.get("model_name") or metadata.get("model"),
    )


def _transcript(entry: Entry) -> str:
    audio = entry.get("audio")
    if audio and not (isinstance(audio, Mapping) and audio.get("transcript")):
        raise ValueError("An assistant message has 'audio' without a transcript, and only text can be carried over.")
    return text_of(audio, "transcript") if audio else ""


def _reasoning(entry: Entry) -> str:
    return reasoning_in({key: entry.get(key) for key in ("reasoning_content", "reasoning", "thinking")})


def _calls(entry: Entry, content: Content) -> list[ToolCall]:
    calls = read_calls(entry.get("tool_calls") or ())
    if entry.get("function_call"):
        calls.append(read_call({"function": entry["function_call"], "id": _qwen_agent_id(entry)}))
    # LangChain lists a call among the content's blocks too.
    listed = {call.provider_id for call in calls}
    return calls + [call for call in content.calls if call.provider_id not in listed]


def _qwen_agent_id(entry: Entry) -> str:
    extra = entry.get("extra")
    return str(extra.get("function_id") or "") if isinstance(extra, Mapping) else ""


def read_langchain_usage(counts: object) -> Usage | None:
    """Read the `usage_metadata` of a LangChain message."""
    if not isinstance(counts, Mapping) or not counts:
        return None
    input_tokens, output_tokens = counts.get("input_tokens") or 0, counts.get("output_tokens") or 0
    read, written = counts.get("input_token_details") or {}, counts.get("output_token_details") or {}
    return Usage(
        input_tokens,
        output_tokens,
        other_tokens=max(0, (counts.get("total_tokens") or 0) - input_tokens - output_tokens),
        cached_tokens=read.get("cache_read") or 0,
        reasoning_tokens=written.get("reasoning") or 0,
        cache_write_tokens=read.get("cache_creation") or 0,
    )


def _result(entry: Entry, content: Content, message_id: str | None) -> ToolMessage:
    return ToolMessage(
        content.text,
        call_id=str(entry.get("tool_call_id") or _qwen_agent_id(entry)),
        name=text_of(entry, "name") or text_of(entry, "tool_name"),
        is_error=entry.get("status") == "error" or entry.get("is_error") is True,
        files=content.files,
        artifact=entry.get("artifact"),
        id=message_id,
    )
