"""Responses recorded from real providers, through the real clients."""

import json
import os
from pathlib import Path

import pytest

from stepgraph.errors import ModelError
from tests.support.provider import Raw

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
