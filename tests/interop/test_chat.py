"""`LangChainChat` round LangChain's real clients, against providers on loopback."""

import asyncio
import json

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core import messages as lc
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_openai import ChatOpenAI
from pydantic import Field

from stepgraph import (
    Approve,
    AssistantMessage,
    Image,
    ModelError,
    Runtime,
    SystemMessage,
    Token,
    ToolCall,
    Usage,
    UserMessage,
    tool,
    tool_loop,
)
from stepgraph.interop import LangChainChat, from_langchain, to_langchain
from stepgraph.models.failures import is_overflow
from stepgraph.tools.tool import collect_tools
from tests.interop.shop import Clerk
from tests.support.provider import KEY, Call, Fail, Provider, Raw, Reply

PNG = b"\x89PNG\r\n\x1a\n picture"


def weather(city: str) -> str:
    """Look up the weather."""
    return f"Sun in {city}."


TOOLS = list(collect_tools([weather]).values())


def openai(provider):
    return ChatOpenAI(model="gpt-4.1", base_url=provider.url(), api_key=KEY, max_retries=0)


def test_a_tool_round_with_its_usage_in_every_way(way):
    with Provider([Reply(calls=[Call("weather", {"city": "Oslo"}, id="theirs")]), Reply("It is sunny.")]) as provider:
        runtime = way.runtime(
            tool_loop(LangChainChat(openai(provider), temperature=0.5), [weather], system="Be brief.")
        )
        run = runtime.run("Weather?")
        last = provider.requests[-1]
    assert (run.output, run.state["usage"]) == ("It is sunny.", Usage(20, 10))
    assert (last.messages[-1]["content"], last.messages[-1]["tool_call_id"]) == ("Sun in Oslo.", "theirs")
    assert (last.body["temperature"], last.tool_names, last.stream) == (0.5, ["weather"], "stream" in way.mode)
    if last.stream:
        assert "".join(event.text for event in runtime.events if isinstance(event, Token)) == "It is sunny."


def test_what_was_bound_stays_and_the_tool_choice_is_translated():
    own = {"type": "function", "function": {"name": "clock", "description": "", "parameters": {"type": "object"}}}
    with Provider([Reply("Fine.")]) as provider:
        model = LangChainChat(openai(provider).bind_tools([own], seed=7))
        model.call("Hi", TOOLS, tool_choice="required", stop=".")
        [request] = provider.requests
    assert (model.name, request.tool_names) == ("gpt-4.1", ["clock", "weather"])
    assert [request.body[name] for name in ("seed", "tool_choice", "stop")] == [7, "required", ["."]]


def test_an_option_reaches_a_field_that_knows_it_only_as_an_alias():
    class Limited(Clerk):
        max_output_tokens: int = Field(1, alias="max_tokens")

        def _generate(self, messages, stop=None, run_manager=None):
            return super()._generate([lc.HumanMessage(str(self.max_output_tokens))])

    model = LangChainChat(Limited())
    assert [model.call("Hi", max_tokens=77).content, model.call("Hi").content] == ["Said: 77", "Said: 1"]


@pytest.mark.parametrize("finish_reason", ["length", "tool_calls"])
def test_a_call_that_was_cut_off_is_not_completed(finish_reason):
    cut = Reply(calls=[Call("weather", '{"city": "Os')], finish_reason=finish_reason)
    with Provider([cut]) as provider, LangChainChat(openai(provider)).stream("Hi", TOOLS) as stream:
        list(stream)
    [call] = stream.message.tool_calls
    assert call.error and call.arguments == {}


def test_failures_are_model_errors_that_say_whether_to_try_again():
    overflow = Fail(400, "context_length_exceeded", "This model's maximum context length is 8 tokens.")
    with Provider([Fail(503), Fail(401), overflow]) as provider:
        errors = []
        for _ in range(3):
            with pytest.raises(ModelError) as caught:
                LangChainChat(openai(provider)).call("Hi")
            errors.append((caught.value.status, caught.value.retryable, is_overflow(caught.value)))
    assert errors == [(503, True, False), (401, False, False), (400, False, True)]
    with pytest.raises(ModelError, match="got str"):
        LangChainChat("openai:gpt-4.1")


def anthropic_stream(*blocks, stop):
    usage = {"input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 5}
    message = {"id": f"msg_{stop}", "type": "message", "role": "assistant", "model": "claude-x", "content": []}
    events = [{"type": "message_start", "message": message | {"usage": usage}}]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}, {"type": "message_stop"}]
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Raw(body.encode(), content_type="text/event-stream")


def test_signed_thinking_goes_back_intact_after_a_restart(tmp_path, monkeypatch):
    # The provider's own checks know only the signatures that it made, so the request is checked below instead.
    monkeypatch.setattr("tests.support.provider.refusal", lambda request, **options: None)
    thinking = (
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": "Look it up."},
        {"type": "signature_delta", "signature": "c2ln"},
    )
    call = (
        {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {}},
        {"type": "input_json_delta", "partial_json": '{"city": "Oslo"}'},
    )
    text = ({"type": "text", "text": ""}, {"type": "text_delta", "text": "Sunny."})
    replies = [anthropic_stream(thinking, call, stop="tool_use"), anthropic_stream(text, stop="end_turn")]
    with Provider(replies) as provider:
        claude = ChatAnthropic(
            model="claude-x", base_url=provider.url("anthropic"), api_key=KEY, max_retries=0, max_tokens=99
        )
        graph = tool_loop(LangChainChat(claude), [weather], approve=[weather])
        with Runtime(graph, tmp_path / "runs.db") as runtime:
            *events, paused = runtime.stream("Weather?", thread="t")
        with Runtime(graph, tmp_path / "runs.db") as runtime:
            *_, finished = runtime.stream_resume("t", {paused.run.pauses[0].id: Approve()})
            reply = finished.run.state["messages"][1]
        _, assistant, result = provider.requests[1].body["messages"]
    assert "".join(event.reasoning for event in events if isinstance(event, Token)) == reply.reasoning == "Look it up."
    assert (reply.finish_reason, reply.model, reply.usage) == ("tool_calls", "claude-x", Usage(10, 5, cached_tokens=6))
    assert assistant["content"] == [
        {"type": "thinking", "thinking": "Look it up.", "signature": "c2ln"},
        {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}},
    ]
    assert result["content"][0]["tool_use_id"] == "toolu_1"


def test_any_history_is_made_valid_and_an_odd_tool_name_travels():
    other = {"origin": "langchain", "langchain_client": "ChatAnthropic"}
    signed = {"call_ids": [], "additional_kwargs": {"audio": {"id": "not ours"}}}
    history = [
        UserMessage("Hi"),
        AssistantMessage("Hello.", extra=other | {"langchain": signed}),
        AssistantMessage(),
        AssistantMessage(tool_calls=[ToolCall("sky.weather", id="lost")]),
        SystemMessage("Be brief."),
        UserMessage("Again"),
    ]
    offered = [tool(weather, name="sky.weather")]
    with Provider(lambda request: Reply(calls=[Call(request.tool_names[0], {"city": "Oslo"})])) as provider:
        reply = LangChainChat(openai(provider)).call(history, offered, tool_choice="sky.weather")
    assert reply.tool_calls[0].name == "sky.weather" and provider.refused == []
    assert "not ours" not in json.dumps(provider.requests[0].body)


def test_a_model_that_cannot_stream_or_call_tools():
    with LangChainChat(Clerk()).stream("Hi") as stream:
        assert "".join(delta.text for delta in stream) == "Said: Hi"
    plain = LangChainChat(GenericFakeChatModel(messages=iter(["Hello."])))
    assert asyncio.run(plain.acall("Hi")).content == "Hello."
    with pytest.raises(ModelError, match="call tools"):
        plain.call("Hi", TOOLS)


def test_a_conversation_survives_both_conversions():
    picture = {"type": "image_url", "image_url": {"url": Image(PNG).as_url()}}
    call = {"name": "weather", "args": {"city": "Oslo"}, "id": "same"}
    theirs = [
        lc.SystemMessage("Be brief."),
        lc.HumanMessage([{"type": "text", "text": "Where is this?"}, picture], id="m1", name="customer"),
        lc.AIMessage("", tool_calls=[call], additional_kwargs={"reasoning_content": "Hm.", "signature": "s"}),
        lc.ToolMessage("Down.", tool_call_id="same", name="weather", status="error", artifact={"code": 503}),
        lc.AIMessage("", tool_calls=[call]),
        lc.ToolMessage("Sun.", tool_call_id="same"),
    ]
    ours = from_langchain(theirs)
    assert ours[1] == UserMessage("Where is this?", files=[Image(PNG)], name="customer", id="m1")
    assert (ours[2].reasoning, ours[3].is_error, ours[3].artifact) == ("Hm.", True, {"code": 503})
    assert ours[2].tool_calls[0].id == ours[3].call_id != ours[4].tool_calls[0].id == ours[5].call_id
    back = to_langchain(ours)
    assert back[2:4] == theirs[2:4] and from_langchain(back[:2]) == ours[:2]
    assert back[4].tool_calls[0]["id"] == back[5].tool_call_id != "same" and back[5].name == "weather"


@pytest.mark.parametrize(
    "message", [lc.RemoveMessage(id="m1"), lc.HumanMessage([{"type": "file", "file_id": "file-1"}]), {"role": "user"}]
)
def test_what_would_be_lost_is_refused(message):
    with pytest.raises(ValueError):
        from_langchain([message])
