"""What a reply or an error amounts to: a cost, a non-answer, an overflow or refused input."""

import json

import genai_prices
import pytest

from stepgraph import AssistantMessage, Fallback, ModelError, Prices, ToolCall, Usage
from stepgraph.models.failures import is_overflow, is_refused_input
from stepgraph.models.replies import non_answer
from stepgraph.testing import ScriptedModel
from tests.support.provider import Fail, Raw

TEXT = [{"finish_reason": "stop", "message": {"content": "Hi"}}]
CHAT_COUNTS = {"prompt_tokens": 100, "completion_tokens": 20, "completion_tokens_details": {"reasoning_tokens": 5}}
COUNTS = {"input_tokens": 100, "output_tokens": 20, "output_tokens_details": {"reasoning_tokens": 5}}
CACHED = {"cached_tokens": 60, "cache_write_tokens": 30}
CLAUDES = {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": 20}
BODIES = {
    "openai": {"choices": TEXT, "usage": {**CHAT_COUNTS, "prompt_tokens_details": CACHED}},
    "dashscope": {"output": {"choices": TEXT}, "usage": {**COUNTS, "prompt_tokens_details": CACHED}},
    "responses": {"output": [], "usage": {**COUNTS, "input_tokens_details": CACHED}},
    "anthropic": {
        "content": [],
        "stop_reason": "end_turn",
        "usage": {**CLAUDES, "output_tokens_details": {"thinking_tokens": 5}},
    },
}


def test_cached_and_reasoning_tokens_are_parts_of_the_counts(provider, protocol):
    provider.add(Raw(json.dumps({**BODIES[protocol], "model": "m-2027-01"}).encode()))
    model = provider.model(protocol, "m", prices=Prices(10, 50, cached=1, cache_write=20))
    reply = model.call("Hi")
    assert reply.usage == Usage(100, 20, cached_tokens=60, reasoning_tokens=5, cache_write_tokens=30)
    assert (reply.model, (reply.usage + reply.usage).cached_tokens) == ("m-2027-01", 120)
    assert model.cost(reply) == pytest.approx((10 * 10 + 60 * 1 + 30 * 20 + 20 * 50) / 1e6)


@pytest.mark.parametrize("tokens", [1000, 900_000])
@pytest.mark.parametrize(
    ("protocol", "name"), [("openai", "gpt-4o"), ("responses", "gpt-5.4"), ("anthropic", "claude-sonnet-4-5")]
)
def test_listed_prices_agree_with_the_library(provider, protocol, name, tokens):
    model = provider.model(protocol, name)
    reply = AssistantMessage(usage=Usage(tokens, 70, cached_tokens=300, cache_write_tokens=200))
    counts = genai_prices.Usage(input_tokens=tokens, output_tokens=70, cache_read_tokens=300, cache_write_tokens=200)
    listed = genai_prices.calc_price(counts, name, provider_id=model.provider)
    assert model.cost(reply) == pytest.approx(float(listed.total_price))
    assert model.context_window == listed.model.context_window


def test_what_is_unknown_is_none(provider):
    reply = AssistantMessage(usage=Usage(1, 1))
    unlisted = [provider.model("dashscope"), provider.model("openai", "deepseek-r1:8b"), ScriptedModel([])]
    assert [(model.cost(reply), model.context_window) for model in unlisted] == [(None, None)] * 3
    assert provider.model("openai", "gpt-4o").cost(AssistantMessage("No counts.")) is None
    with pytest.raises(ModelError, match=r"'output' .*got -1"):
        Prices(1, -1)


def test_a_fallback_prices_a_reply_by_the_member_that_gave_it(provider, ask):
    provider.add(Fail(401), "Hello.")
    dear = provider.model(prices=Prices(1e6, 1e6), context_window=900)
    cheap = provider.model("anthropic", prices=Prices(1e5, 1e5), context_window=500)
    model = Fallback(dear, cheap)
    reply = ask(model, "Hi")
    assert (model.answered_by(reply), model.cost(reply), model.context_window) == (cheap, 1.5, 500)


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (AssistantMessage(" \n"), "empty_reply"),
        (AssistantMessage(reasoning="Hm.", finish_reason="stop"), "reasoning_only"),
        (AssistantMessage("Let me look.", finish_reason="tool_calls"), "missing_tool_calls"),
        (AssistantMessage(reasoning="Hm.", finish_reason="length"), None),
        (AssistantMessage(tool_calls=[ToolCall("weather")]), None),
        (AssistantMessage('Looking.\n<tool_call>\n{"name": "weather"}'), "tool_call_in_text"),
        (AssistantMessage("<tool_call>weather\n<arg_key>city</arg_key>"), "tool_call_in_text"),
        (AssistantMessage("<function=weather><parameter=city>Oslo"), "tool_call_in_text"),
        (AssistantMessage('[TOOL_CALLS]weather{"city": "Oslo"}'), "tool_call_in_text"),
        (AssistantMessage("<｜tool▁calls▁begin｜>"), "tool_call_in_text"),
        (AssistantMessage('```json\n{"name": "weather", "parameters": {}}\n```'), "tool_call_in_text"),
        (AssistantMessage('[weather(city="Oslo")]'), "tool_call_in_text"),
        (AssistantMessage('Qwen writes `<tool_call>{"name": "f"}`, and servers parse it.'), None),
        (AssistantMessage('{"name": "Ann", "arguments": ["It is cheap."]}'), None),
        (AssistantMessage("I called weather(city='Oslo'), and it is cold."), None),
    ],
)
def test_non_answers(reply, verdict):
    assert non_answer(reply, ["weather"]) == verdict


@pytest.mark.parametrize(
    ("status", "code", "message", "kind"),
    [
        (400, "context_length_exceeded", "No.", "overflow"),
        (400, "invalid_request_error", "prompt is too long: 210000 tokens > 200000 maximum", "overflow"),
        (400, "InvalidParameter", "Range of input length should be [1, 30720]", "overflow"),
        (400, "400", "The input token count (2000000) exceeds the maximum", "overflow"),
        (413, "", "<html>Too big</html>", "overflow"),
        (429, "rate_limit_exceeded", "Request too large for gpt-4o on tokens per min", "overflow"),
        (400, "DataInspectionFailed", "No.", "refused"),
        (400, "content_filter", "No.", "refused"),
        (400, "invalid_request_error", "Content Exists Risk", "refused"),
        (400, "invalid_request_error", "Could not process image", "refused"),
        (429, "Throttling", "Too many tokens, please wait", None),
        (400, "invalid_request_error", "Model names are case-sensitive.", None),
        (401, "InvalidApiKey", "No.", None),
    ],
)
def test_errors_about_the_input(provider, status, code, message, kind):
    provider.add(Fail(status, code, message))
    with pytest.raises(ModelError) as caught:
        provider.model(max_retries=0).call("Hi")
    assert (is_overflow(caught.value), is_refused_input(caught.value)) == (kind == "overflow", kind == "refused")
    assert not (kind and caught.value.retryable)
