"""What each provider refuses, as its documents and public reports have it. Each function gives the faults it finds.

A chat completions server is strict in the way of the provider that the model's name belongs to.
"""

import json
import re
from itertools import pairwise

from tests.support.block_protocols import signature

SAFE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
FIELDS = {"role", "content", "tool_calls", "tool_call_id", "name"}
OWN_FIELDS = {
    "deepseek": {"reasoning_content"},
    "qwen": {"reasoning_content", "encrypted_content"},
    "gemini": {"extra_content"},
}


def chat_faults(request):
    messages, model = request.messages, request.body["model"]
    roles = [message["role"] for message in messages]
    if "system" in roles[1:]:
        yield "a system message must come first, and only one"
    if roles[roles[0] == "system" :][:1] != ["user"] or roles[-1] == "assistant":
        yield "the user must speak first, and the assistant not last"
    if any(first == second != "tool" for first, second in pairwise(roles)):
        yield "roles must alternate"
    if "tool" in roles and not request.tool_names:
        yield "a history with calls needs tools"
    own = next((fields for name, fields in OWN_FIELDS.items() if name in model), set())
    for message in messages:
        yield from _message_faults(message, own, model)
    if "mistral" in model and ("tool", "user") in pairwise(roles):
        yield "the user may not speak straight after a result"


def _message_faults(message, own_fields, model):
    calls, content = message.get("tool_calls", ()), message["content"]
    if message["role"] == "tool":
        if content == [] or (isinstance(content, list) and not all("text" in part for part in content)):
            yield "a result is text"
    elif not calls and not (content.strip() if isinstance(content, str) else content):
        yield "a message is empty"
    unknown = set(message).union(*(call.keys() - {"id", "type", "function"} for call in calls)) - FIELDS - own_fields
    if unknown:
        yield f"unknown fields: {unknown}"
    pattern = r"[A-Za-z0-9]{9}" if "mistral" in model else r".{1,40}" if "gpt" in model else r".+"
    if not all(re.fullmatch(pattern, call["id"]) for call in calls):
        yield "a call id has the wrong form"
    if calls and "deepseek" in model and "reasoning_content" not in message:
        yield "reasoning_content must be passed back"
    if calls and "gemini-3" in model and "extra_content" not in calls[0]:
        yield "a call lacks its thought signature"


def anthropic_faults(request):
    body, messages = request.body, request.messages
    roles = [message["role"] for message in messages]
    is_paused = messages[-1]["content"][-1:] and messages[-1]["content"][-1]["type"] == "server_tool_use"
    if roles != ["user", "assistant"] * (len(roles) // 2) + ["user"] * (not is_paused):
        yield "roles must alternate, from user to user"
    if not body.get("max_tokens") or request.headers.get("anthropic-version") != "2023-06-01":
        yield "max_tokens and anthropic-version are required"
    if json.dumps(body).count('"cache_control"') > 4:
        yield "at most four cache marks"
    seen, waiting = set(), []
    for place, message in enumerate(messages):
        blocks = message["content"]
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            yield "content and text blocks must not be empty"
        results = [block.get("tool_use_id") for block in blocks if block["type"] == "tool_result"]
        if results != waiting or any(block["type"] != "tool_result" for block in blocks[: len(waiting)]):
            yield "each tool_use needs its tool_result at the start of the next message"
        calls = [block for block in blocks if block["type"] == "tool_use"]
        waiting = [call["id"] for call in calls]
        for call in calls:
            if call["id"] in seen or not re.fullmatch(r"[A-Za-z0-9_-]+", call["id"]):
                yield "tool_use ids must be plain and unique"
            if not SAFE_NAME.fullmatch(call["name"]) or not body.get("tools") or not isinstance(call["input"], dict):
                yield "a tool_use needs a plain name, an object as its input, and tools"
            seen.add(call["id"])
        yield from _thinking_faults(request, place)
    yield from _turn_faults(body, messages)


def _thinking_faults(request, place):
    binding = request.body.get("thinking", {}).get("block_binding")
    if binding and "thinking-binding-controls" not in request.headers.get("anthropic-beta", ""):
        yield "block_binding needs its beta header"
    for block in request.messages[place]["content"]:
        if block["type"] == "thinking" and block["signature"] != signature(request.body, request.messages[:place]):
            is_own = block["signature"].startswith(f"{request.body['model']}:")
            if not (is_own and binding):
                yield "Invalid `signature` in `thinking` block"


def _turn_faults(body, messages):
    """With a thinking budget, the tool rounds that are under way must have begun with thinking."""
    rounds = []
    for reply, answer in zip(messages[-2::-2], messages[::-2], strict=False):
        if answer["content"][0]["type"] != "tool_result" or (rounds and answer["content"][-1]["type"] != "tool_result"):
            break
        rounds.append(reply["content"][0]["type"])
    if rounds and body.get("thinking", {}).get("type") == "enabled" and "thinking" not in rounds:
        yield "expected thinking, but found tool_use"


def responses_faults(request):
    items = request.messages
    if request.body.get("store") is not False:
        yield "nothing is to be stored"
    seen, waiting, item_ids = set(), set(), set()
    for item, following in pairwise([*items, {}]):
        kind = item.get("type", "message")
        if item.get("id") in item_ids:
            yield "an item comes twice"
        item_ids.update(filter(None, [item.get("id")]))
        if kind == "function_call":
            if item["call_id"] in seen or not 0 < len(item["call_id"]) <= 64 or not SAFE_NAME.fullmatch(item["name"]):
                yield "a call needs a plain name and an id of its own"
            if not isinstance(json.loads(item["arguments"]), dict) or not item.get("id", "fc_").startswith("fc_"):
                yield "a call has bad arguments or a foreign item id"
            seen.add(item["call_id"])
            waiting.add(item["call_id"])
        elif kind == "function_call_output":
            if item["call_id"] not in waiting:
                yield "an output answers no open call"
            waiting.discard(item["call_id"])
        elif kind == "reasoning":
            if item.get("encrypted_content") != f"sealed for {request.body['model']}":
                yield "the encrypted content could not be verified"
            if following.get("role", "assistant") != "assistant" or not following:
                yield "reasoning lacks the item that follows it"
        elif kind == "message" and (not item["content"] or (item["role"] == "user" and waiting)):
            yield "a message is empty, or comes before a call's output"
    if waiting:
        yield "a call has no output"
