"""Against a real OpenAI-compatible server, when one is named."""

import os
from types import SimpleNamespace

import pytest

from stepgraph.models.messages import ToolMessage, UserMessage
from stepgraph.models.openai import OpenAIChat

URL = os.environ.get("STEPGRAPH_LIVE_URL")
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = (SimpleNamespace(name="get_weather", description="Get the current weather in a city.", parameters=SCHEMA),)


@pytest.mark.skipif(not URL, reason="STEPGRAPH_LIVE_URL names no server")
@pytest.mark.timeout(600)
def test_a_streamed_call_and_an_answer_from_its_result():
    model = OpenAIChat(os.environ["STEPGRAPH_LIVE_MODEL"], base_url=URL, temperature=0, max_tokens=150)
    question = UserMessage("What is the weather in Paris?")
    reply = list(model.stream([question], TOOLS))[-1].message
    (call,) = reply.tool_calls
    assert (call.name, call.arguments) == ("get_weather", {"city": "Paris"})
    assert "23" in model.call([question, reply, ToolMessage("Sunny, 23 degrees", call_id=call.id)], TOOLS).content
