"""The replies of the loopback provider in Anthropic's Messages protocol and in OpenAI's Responses protocol."""

import hashlib
import json
import re

STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}


def signature(body, messages):
    """Binds thinking to the model, the system prompt, the tools and the messages before it, as Anthropic does."""
    bound = json.dumps([body.get("system"), body.get("tools"), messages], sort_keys=True)
    return f"{body['model']}:{hashlib.sha256(bound.encode()).hexdigest()[:16]}"


def events(*bodies):
    return [f"event: {body['type']}\ndata: {json.dumps(body)}\n\n".encode() for body in bodies]


def words(text):
    return re.findall(r"\s*\S+\s*", text)


def anthropic_frames(request, reply, calls, finish_reason):
    blocks = []
    if reply.reasoning:
        signed = signature(request.body, request.messages)
        blocks.append({"type": "thinking", "thinking": reply.reasoning, "signature": signed})
    blocks += reply.blocks
    blocks += [{"type": "text", "text": reply.text}] * bool(reply.text)
    for call in calls:
        function = call["function"]
        blocks.append({"type": "tool_use", "id": call["id"], "name": function["name"], "input": function["arguments"]})
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": request.body["model"]}
    stop = {"stop_reason": STOP_REASONS.get(finish_reason, finish_reason)}
    usage = {"input_tokens": reply.usage[0], "output_tokens": reply.usage[1]}
    if not request.stream:
        content = [block | {"input": _object(block["input"])} if "input" in block else block for block in blocks]
        return [json.dumps({**message, **stop, "content": content, "usage": usage}).encode()]
    start = {"type": "message_start", "message": {**message, "content": [], "usage": usage | {"output_tokens": 1}}}
    end = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": reply.usage[1]}}
    middle = [event for index, block in enumerate(blocks) for event in _block_events(index, block)]
    return events(start, *middle, end, {"type": "message_stop"})


def _object(arguments):
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return {}


def _block_events(index, block):
    opening, deltas = block, []
    if block["type"] == "text":
        opening = {"type": "text", "text": ""}
        deltas = [{"type": "citations_delta", "citation": citation} for citation in block.get("citations", ())]
        deltas += [{"type": "text_delta", "text": word} for word in words(block["text"])]
    elif block["type"] == "thinking":
        opening = {"type": "thinking", "thinking": "", "signature": ""}
        deltas = [{"type": "thinking_delta", "thinking": word} for word in words(block["thinking"])]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    elif "input" in block:
        opening = block | {"input": {}}
        text = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in (text[:3], text[3:])]
    yield {"type": "content_block_start", "index": index, "content_block": opening}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": index}


def responses_frames(request, reply, calls, finish_reason, serial):
    items = []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        items.append({"type": "reasoning", "id": f"rs_{serial}", "summary": summary})
        if "reasoning.encrypted_content" in request.body.get("include", ()):
            items[0]["encrypted_content"] = f"sealed for {request.body['model']}"
    items += reply.blocks
    if reply.text:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        part = {"type": "refusal", "refusal": reply.text} if finish_reason == "refusal" else part
        message = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "status": "completed"}
        items.append({**message, "content": [part], "phase": "commentary" if calls else "final_answer"})
    for number, call in enumerate(calls):
        named = {"type": "function_call", "id": f"fc_{serial}_{number}", "call_id": call["id"]}
        items.append({**named, **call["function"], "status": "completed"})
    usage = {"input_tokens": reply.usage[0], "output_tokens": reply.usage[1]}
    response = {"id": "resp_1", "model": request.body["model"], "status": "completed", "output": items, "usage": usage}
    if finish_reason in ("length", "content_filter"):
        reason = finish_reason.replace("length", "max_output_tokens")
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    if not request.stream:
        return [json.dumps(response).encode()]
    middle = [event for index, item in enumerate(items) for event in _item_events(index, item)]
    created = {"type": "response.created", "response": response | {"status": "in_progress", "output": []}}
    return events(created, *middle, {"type": f"response.{response['status']}", "response": response})


def _item_events(index, item):
    unfinished = item | {"encrypted_content": "sea"} if "encrypted_content" in item else item
    yield {"type": "response.output_item.added", "output_index": index, "item": unfinished}
    for part in item.get("summary") or item.get("content") or ():
        kind = {"summary_text": "reasoning_summary_text"}.get(part["type"], part["type"])
        for word in words(part.get("text") or part["refusal"]):
            yield {"type": f"response.{kind}.delta", "output_index": index, "delta": word}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}
