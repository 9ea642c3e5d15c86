"""Tool calls, from the text of a provider or from a stored history."""

import json
from collections.abc import Mapping

import orjson

from stepgraph.errors import StateError
from stepgraph.models.messages import Json, ToolCall

arguments_text = json.JSONEncoder(ensure_ascii=False, default=str).encode
"""Writes the arguments of a call as JSON text."""

_OWN_KEYS = ("id", "call_id", "type", "function", "custom", "index", "name", "args", "arguments", "input", "status")
_SHAPE = "'tool_calls' is a list of {'id': ..., 'function': {'name': ..., 'arguments': ...}}."


def parse_call(name: str, arguments: object, **fields: Json) -> ToolCall:
    """Make a call from arguments as a provider sends them.

    Args:
        name: The tool's name.
        arguments: JSON text or a dict. Anything that is no JSON object sets the call's `error`, and is never repaired.
        **fields: Further arguments of `ToolCall`, such as `provider_id`.
    """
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


def read_calls(calls: object) -> list[ToolCall]:
    """Read a stored list of calls. Raises ValueError if it has any other shape."""
    if not isinstance(calls, list | tuple):
        raise ValueError(_SHAPE)
    return [read_call(call) for call in calls]


def read_call(call: object) -> ToolCall:
    """Read one stored call, nested under `function` as OpenAI and Ollama have it, or flat as the others do."""
    if isinstance(call, ToolCall):
        return call
    if not isinstance(call, Mapping):
        raise ValueError(_SHAPE)
    name, arguments = _name_and_arguments(call)
    if call.get("type") == "invalid_tool_call":
        return ToolCall(
            name or "", error=call.get("error") or "The arguments are not valid JSON.", **_ids_and_extra(call)
        )
    if not name or not isinstance(name, str):
        raise ValueError(_SHAPE)
    return parse_call(name, arguments, **_ids_and_extra(call))


def _ids_and_extra(call: Mapping[str, Json]) -> dict[str, Json]:
    call_id = str(call.get("call_id") or call.get("id") or "")
    extra = {key: value for key, value in call.items() if key not in (*_OWN_KEYS, "error") and value is not None}
    return {"id": call_id, "provider_id": call_id, "extra": extra}


def _name_and_arguments(call: Mapping[str, Json]) -> tuple[Json, Json]:
    if isinstance(function := call.get("function"), Mapping):
        return function.get("name"), function.get("arguments")
    if isinstance(custom := call.get("custom"), Mapping):
        return custom.get("name"), {"input": custom.get("input")}  # Such a tool takes one free text.
    for key in ("args", "arguments", "input"):
        if key in call:
            return call.get("name"), call[key]
    raise ValueError(_SHAPE)
