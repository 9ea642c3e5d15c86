"""The requests that real providers answer with a 400."""

import json
import re

from tests.support.strict_rules import anthropic_faults, chat_faults, responses_faults


def refusal(request, *, strict=False):
    """Why `request` is invalid, or None."""
    if request.protocol == "anthropic":
        return next(anthropic_faults(request), None)
    if request.protocol == "responses":
        return next(responses_faults(request), None)
    return next(_faults(request), None) or (next(chat_faults(request), None) if strict else None)


def _faults(request):
    parameters = request.parameters
    names = request.tool_names
    if not request.messages:
        yield "messages is empty"
    if parameters.get("tools") == []:
        yield "tools is empty"
    if not names and parameters.keys() & {"tool_choice", "parallel_tool_calls"}:
        yield "tool options need tools"
    if len(set(names)) < len(names):
        yield "two tools have one name"
    if isinstance(choice := parameters.get("tool_choice"), dict) and choice["function"]["name"] not in names:
        yield "tool_choice names no tool"
    if request.native and parameters.get("result_format") != "message":
        yield "result_format must be message"
    if request.native and request.stream and not parameters.get("incremental_output"):
        yield "incremental_output must be true"
    shaped = [message for message in request.messages if (message["role"], message["content"]) != ("tool", "")]
    if request.native and any(_has_native_parts(message["content"]) != request.multimodal for message in shaped):
        yield "content has the other endpoint's shape"
    names += [call["function"]["name"] for message in request.messages for call in message.get("tool_calls", ())]
    yield from (f"bad tool name {name!r}" for name in names if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name))
    yield from _history_faults(request.messages)


def _has_native_parts(content):
    return isinstance(content, list) and not any("type" in part for part in content)


def _history_faults(messages):
    unanswered, seen = set(), set()
    for message in messages:
        if message["role"] == "tool":
            if message.get("tool_call_id") not in unanswered:
                yield "a tool message answers no open call"
            unanswered.discard(message.get("tool_call_id"))
            continue
        if unanswered:
            break
        if message.get("tool_calls") == []:
            yield "tool_calls is empty"
        for call in message.get("tool_calls", ()):
            if not call["id"] or call["id"] in seen:
                yield "a call id is empty or repeated"
            if call["type"] != "function" or not _is_object(call["function"]["arguments"]):
                yield "a call must be a function whose arguments are a JSON object"
            unanswered.add(call["id"])
            seen.add(call["id"])
    if unanswered:
        yield "a call has no result"


def _is_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except (TypeError, ValueError):
        return False
