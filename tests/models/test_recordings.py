"""Responses recorded from real providers, through the real clients."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from stepgraph.errors import ModelError
from stepgraph.models.messages import SystemMessage, ToolMessage, Usage
from tests.support.provider import KEY, Raw
from tests.support.sdk_types import sdk_faults

FOLDER = os.environ.get("STEPGRAPH_RECORDINGS")
NAMES = sorted(path.name.split(".")[0] for path in Path(FOLDER).glob("*.expected.json")) if FOLDER else ["any"]

pytestmark = pytest.mark.skipif(not FOLDER, reason="STEPGRAPH_RECORDINGS names no folder of recorded responses")


def test_the_folder_holds_recordings():
    assert NAMES


@pytest.mark.parametrize("pieces", [(), (1, 2, 3, 4, 5, 6, 7)], ids=["whole", "pieces"])
@pytest.mark.parametrize("name", NAMES)
def test_recording(provider, name, pieces):
    expected = json.loads(Path(FOLDER, f"{name}.expected.json").read_bytes())
    if expected["text"].startswith("<think>"):
        thought, _, text = expected["text"].removeprefix("<think>").partition("</think>")
        expected |= {"text": text.strip(), "reasoning": thought.strip()}
    suffix, kind = ("sse", "text/event-stream") if expected["stream"] else ("json", "application/json")
    provider.add(Raw(Path(FOLDER, f"{name}.{suffix}").read_bytes(), expected["status"], kind, pieces))
    endpoint = {"endpoint": "text"} if expected["dialect"] == "dashscope" else {}
    model = provider.model(expected["dialect"], max_retries=0, **endpoint)

    def ask():
        if not expected["stream"]:
            return model.call("Hi")
        *deltas, last = model.stream("Hi")
        assert "".join(delta.text for delta in deltas) == expected["text"]
        return last.message

    if expected.get("error_code"):
        with pytest.raises(ModelError) as caught:
            ask()
        assert caught.value.code == expected["error_code"]
        assert not caught.value.retryable
        return
    reply = ask()
    calls = [{"id": call.provider_id, "name": call.name, "arguments": call.arguments} for call in reply.tool_calls]
    assert (reply.content, reply.reasoning, calls) == (expected["text"], expected["reasoning"], expected["tool_calls"])
    assert not any(call.error for call in reply.tool_calls)
    assert reply.finish_reason == ("tool_calls" if calls else expected["finish_reason"])
    counts = (reply.usage.input_tokens, reply.usage.output_tokens) if reply.usage else (None, None)
    assert counts == (expected["input_tokens"], expected["output_tokens"])


CONVERSATIONS = sorted(Path(FOLDER, "conversations").glob("*.json")) if FOLDER else [Path("any")]
# These are the recording client's own choices, or say only what the server assumes anyway.
INCIDENTAL = {("tool_choice", "auto"), ("tool_choice", '{"type": "auto"}'), ("strict", "true")}


def missing(recorded, sent, path="request"):
    """What the recorded request carries and ours does not."""
    if isinstance(recorded, dict) and isinstance(sent, dict):
        wanted = {key: value for key, value in recorded.items() if value and not is_incidental(path, key, value)}
        return [gap for key, value in wanted.items() for gap in missing(value, sent.get(key), f"{path}.{key}")]
    if isinstance(recorded, list) and isinstance(sent, list):
        recorded = [item for item in recorded if item != {"content": "", "role": "assistant"}]
        return [gap for pair in zip(recorded, sent, strict=True) for gap in missing(*pair, f"{path}[]")]
    return [] if recorded == sent else [f"{path}: {recorded!r:.60} is not {sent!r:.60}"]


def is_incidental(path, key, value):
    if key == "call_id" and value.startswith("fc_"):
        return True  # One recording's client mistook the item's id for the call's.
    is_about_tools = key == "tool_choice" or path == "request.tools[]"
    return is_about_tools and (key, value if isinstance(value, str) else json.dumps(value)) in INCIDENTAL


def arguments_of(body):
    """The tools and options with which a user would make the recorded request."""
    functions = [each for each in body.get("tools", ()) if "parameters" in each or "input_schema" in each]
    tools = [
        SimpleNamespace(
            name=each["name"],
            description=each["description"] or "",
            parameters=each.get("parameters") or each["input_schema"],
        )
        for each in functions
    ]
    effort = (body.get("reasoning") or body.get("output_config") or {}).get("effort")
    extra = {"tools": [each for each in body.get("tools", ()) if each not in functions]}
    extra |= {"reasoning": {"summary": body["reasoning"]["summary"]}} if "reasoning" in body else {}
    options = {name: body.get(name) for name in ("max_tokens", "temperature")}
    options |= {"thinking": body.get("thinking", {}).get("budget_tokens") or effort, "extra": extra}
    if described := body.get("text", {}).get("format"):
        options["output_schema"] = {**described["schema"], "title": described["name"]}
    return tools, options


def new_input(body, reply):
    """The messages that the recorded client added since `reply`."""
    last = body["messages"][-1]["content"] if "messages" in body else body["input"][-1:]
    texts = [part.get("text") or part.get("output") or part["content"] for part in last]
    if reply and reply.tool_calls:
        return [ToolMessage(text, call_id=call.id) for text, call in zip(texts, reply.tool_calls, strict=True)]
    return texts


def as_the_sdk_reads(protocol, provider, raw, body):
    """The text, reasoning, calls, model and tokens of a reply, according to the official SDK."""
    import anthropic
    import openai

    provider.add(raw)
    if protocol == "responses":
        client = openai.OpenAI(base_url=provider.url(), api_key=KEY)
        reply = client.responses.create(
            model="m", input=[{"role": "user", "content": "Hi"}], store=False, stream=body["stream"]
        )
        reply = list(reply)[-1].response if body["stream"] else reply
        calls = [
            (item.call_id, item.name, json.loads(item.arguments)) for item in reply.output if hasattr(item, "call_id")
        ]
        thoughts = "\n\n".join(part.text for item in reply.output for part in getattr(item, "summary", ()))
        counts = reply.usage.input_tokens_details.cached_tokens, reply.usage.output_tokens_details.reasoning_tokens
        usage = Usage(reply.usage.input_tokens, reply.usage.output_tokens, 0, *counts)
        return reply.output_text, thoughts, calls, reply.model, usage
    messages = anthropic.Anthropic(base_url=provider.url(protocol), api_key=KEY).messages
    question = {
        "model": "m",
        "max_tokens": 9,
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}],
    }
    if body["stream"]:
        with messages.stream(**question) as stream:
            reply = stream.get_final_message()
    else:
        reply = messages.create(**question)
    text, thoughts = ("".join(getattr(block, kind, "") for block in reply.content) for kind in ("text", "thinking"))
    calls = [(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"]
    cached, written = reply.usage.cache_read_input_tokens, reply.usage.cache_creation_input_tokens
    usage = Usage(reply.usage.input_tokens + cached + written, reply.usage.output_tokens, 0, cached, 0, written)
    return text, thoughts, calls, reply.model, usage


@pytest.mark.parametrize("path", CONVERSATIONS, ids=lambda path: path.stem)
def test_conversation(provider, path, monkeypatch):
    monkeypatch.setattr("tests.support.provider.refusal", lambda request, strict: None)  # The signatures are real ones.
    protocol, exchanges = path.stem.partition("-")[0], json.loads(path.read_bytes())
    first = exchanges[0]["request"]
    model, reply = provider.model(protocol, first["model"]), None
    history = [SystemMessage(first.get("system") or first.get("instructions") or "")]
    for exchange in exchanges:
        body, response = exchange["request"], exchange["response"]
        raw = Raw((response if isinstance(response, str) else json.dumps(response)).encode(), exchange["status"])
        raw.content_type = "text/event-stream" if isinstance(response, str) else "application/json"
        provider.add(raw)
        tools, options = arguments_of(body)
        history += new_input(body, reply)
        try:
            reply = (
                list(model.stream(history, tools, **options))[-1].message
                if body["stream"]
                else model.call(history, tools, **options)
            )
        except ModelError as error:
            assert (error.status, error.retryable) == (exchange["status"], False)
            assert response["error"]["message"] in str(error)
            reply = None
        assert missing(body, provider.requests[-1].body) == []
        assert sdk_faults(provider.requests[-1]) == []
        if exchange["status"] == 200:
            calls = [(call.provider_id, call.name, call.arguments) for call in reply.tool_calls]
            ours = reply.content, reply.reasoning, calls, reply.model, reply.usage
            assert ours == as_the_sdk_reads(protocol, provider, raw, body)
            assert reply.finish_reason == ("tool_calls" if calls else "stop")
            history.append(reply)
    if reply:
        provider.add("Bye.")
        model.call([*history, "Thanks"], tools, **options)
        assert sdk_faults(provider.requests[-1]) == []
