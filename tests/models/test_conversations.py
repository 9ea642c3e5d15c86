"""Replies and histories, in both dialects, against a server that refuses invalid requests."""

import json

import pytest

from stepgraph.errors import ModelError
from stepgraph.models.convert import as_dict, as_messages
from stepgraph.models.messages import AssistantMessage, ToolCall, ToolMessage, Usage, UserMessage
from stepgraph.models.wire import encoding
from stepgraph.testing import ChatModelSuite
from tests.models.kit import answered, tools
from tests.support.provider import PROTOCOLS, Call, Fail, Provider, Received, Reply
from tests.support.refusals import refusal


@pytest.mark.parametrize("model", [*((each,) for each in PROTOCOLS), ("dashscope", "qwen3.8-max")], ids=":".join)
class TestProviders(ChatModelSuite):
    @pytest.fixture(autouse=True)
    def settings(self, model, request):
        self.model, self.at_the_end = model, request.addfinalizer

    def model_that_gives(self, replies):
        provider = Provider([Fail(r.status, r.code) if isinstance(r, ModelError) else r for r in replies])
        self.at_the_end(provider.close)
        return provider.model(*self.model)


def test_text_reasoning_and_every_call_make_the_round_trip(provider, dialect, ask):
    provider.add(
        Reply("One moment.", [Call("f", {"城": "杭州"}, "a"), Call("f", {}, "b")], "Two calls.", "stop", (7, 18)), ""
    )
    model = provider.model(dialect)
    reply = ask(model, "Hi", tools("f"))
    assert (reply.finish_reason, reply.usage) == ("tool_calls", Usage(7, 18))
    ask(model, answered(reply), tools("f"))
    _, assistant, *results = provider.requests[1].messages
    assert assistant == {
        "role": "assistant",
        "content": "One moment.",
        "reasoning_content": "Two calls.",
        "tool_calls": [
            {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"城": "杭州"}'}},
            {"id": "b", "type": "function", "function": {"name": "f", "arguments": "{}"}},
        ],
    }
    assert [result["tool_call_id"] for result in results] == ["a", "b"]
    assert provider.requests[1].tool_names == ["f"]


def test_bad_arguments_are_errors_and_leave_a_valid_history(provider, dialect, ask):
    bad = ['{"x": ', "[1]", "null", '{"x": NaN}', '{"x": "\\ud800"}', '{"x":' * 200 + "1" + "}" * 200, "{} {}"]
    provider.add([*(Call("f", text) for text in bad), Call("no such tool"), Call("f", {"x": 1})], "Done.")
    model = provider.model(dialect)
    reply = ask(model, "Hi", tools("f"))
    *broken, unknown, good = reply.tool_calls
    assert [(bool(call.error), call.arguments) for call in broken] == [(True, {})] * len(bad)
    assert (unknown.name, good.arguments, good.error) == ("no such tool", {"x": 1}, None)
    assert ask(model, answered(reply), tools("f")).content == "Done."


@pytest.mark.parametrize("arguments", ["", '{"amount": 10', '{"amount": 10}'])
def test_the_call_that_the_length_limit_hit_is_an_error(provider, dialect, arguments):
    provider.add(*[Reply(calls=[Call("f", {"x": 1}), Call("pay", arguments)], finish_reason="length")] * 2)
    model = provider.model(dialect)
    for reply in (model.call("Hi"), list(model.stream("Hi"))[-1].message):
        first, last = reply.tool_calls
        assert (first.error, last.arguments, reply.finish_reason) == (None, {}, "length")
        assert "cut off" in last.error


@pytest.mark.parametrize(("ends", "code"), [("close", "incomplete_stream"), ("drop", "connection_error")])
def test_a_stream_that_stops_inside_a_call_gives_no_message(provider, dialect, listen, ends, code):
    provider.add(Reply(calls=[Call("pay", {"amount": 1000})], after=2, ends=ends))
    with pytest.raises(ModelError) as caught:
        listen(provider.model(dialect, max_retries=0), [])
    assert (caught.value.code, caught.value.retryable) == (code, True)


@pytest.mark.parametrize("wire_id", ["same", ""])
def test_repeated_or_missing_ids_are_told_apart(provider, dialect, ask, wire_id):
    provider.add(*[[Call("f", {"n": 1}, wire_id), Call("f", {"n": 2}, wire_id)]] * 2, "Done.", "Trimmed.")
    model = provider.model(dialect)
    first = ask(model, "Hi")
    second = ask(model, answered(first))
    ask(model, answered(first, second))
    ids = [call.id for call in first.tool_calls + second.tool_calls]
    results = [message for message in provider.requests[2].messages if message["role"] == "tool"]
    assert [result["tool_call_id"] for result in results] == [wire_id or ids[0], *ids[1:]]
    assert [result["content"] for result in results] == [f"for {each}" for each in ids]
    assert ask(model, answered(second)).content == "Trimmed."


def test_any_name_travels_under_a_stable_alias(dialect):
    names = ["获取当前天气", "获取当前时间", "math.factorial", "math_factorial", "search", "x" * 70]
    with Provider(lambda request: [Call(name) for name in provider.requests[0].tool_names]) as provider:
        reply = provider.model(dialect).call("Hi", tools(*names), tool_choice=names[0])
        unoffered = provider.model(dialect).call(answered(reply))
    first, second = provider.requests
    assert [call.name for call in reply.tool_calls] == [call.name for call in unoffered.tool_calls] == names
    assert [call["function"]["name"] for call in second.messages[1]["tool_calls"]] == first.tool_names
    assert first.parameters["tool_choice"]["function"]["name"] == first.tool_names[0]
    assert names[0] in first.parameters["tools"][0]["function"]["description"]
    assert ("search" in first.tool_names) == (dialect == "openai")


def test_old_messages_and_tools_are_not_encoded_again(provider, dialect, monkeypatch):
    provider.add(Call("f"), Call("f"))
    model, offered, history = (
        provider.model(dialect),
        tools("f"),
        answered(AssistantMessage(tool_calls=[ToolCall("f")])),
    )
    history += answered(model.call(history, offered))[1:]
    encoded, dumps = [], encoding.dumps
    monkeypatch.setattr(encoding, "dumps", lambda value: encoded.append(value) or dumps(value))
    model.call(history, offered)
    assert [each.get("role") for value in encoded if isinstance(value, list) for each in value] == ["assistant", "tool"]
    assert len(provider.requests[1].messages) == 5


def test_text_that_is_not_valid_unicode_is_still_sent(provider, dialect):
    provider.add("Done.")
    provider.model(dialect).call("file \udcff.txt")
    assert provider.requests[0].messages[0]["content"] == "file ?.txt"


def test_images(provider, dialect):
    provider.add("A cat.")
    provider.model(dialect).call([UserMessage("What?", images=["data:image/png;base64,AA=="])])
    assert (
        json.dumps(provider.requests[0].messages[0]["content"])
        == {
            "openai": '[{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}, '
            '{"type": "text", "text": "What?"}]',
            "dashscope": '[{"image": "data:image/png;base64,AA=="}, {"text": "What?"}]',
        }[dialect]
    )


@pytest.mark.parametrize(
    "history",
    [
        ["Hi", AssistantMessage(tool_calls=[ToolCall("f")])],
        ["Hi", AssistantMessage(tool_calls=[ToolCall("f")]), "Well?"],
        ["Hi", ToolMessage("ok", call_id="a")],
    ],
)
def test_an_unpaired_history_is_mended_where_the_server_would_refuse_it(provider, dialect, history):
    as_it_is = Received("/v1/chat/completions", {}, {"messages": [*map(as_dict, as_messages(history))]}, 0)
    assert "call" in refusal(as_it_is)
    provider.add("Fine.")
    assert provider.model(dialect).call(history).content == "Fine."
