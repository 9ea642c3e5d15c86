"""The two protocols whose replies are ordered blocks that must go back as they came."""

import json
import re
from dataclasses import replace

import pytest
from pydantic import BaseModel, Field

from stepgraph import (
    AnthropicChat,
    Approve,
    AssistantMessage,
    File,
    Image,
    ModelError,
    OpenAIChat,
    OpenAIResponses,
    Runtime,
    SystemMessage,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
    model_named,
    tool_loop,
)
from tests.loop.kit import add
from tests.models.kit import PDF, PNG, answered, tools
from tests.support.provider import KEY, Call, Fail, Raw, Reply, _chunk
from tests.support.sdk_types import sdk_faults

NAMES = {"openai": "gpt-4o", "anthropic": "claude-sonnet-5-6", "responses": "gpt-6-sol"}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
TOOLS = tools("f")


class Stop(BaseModel):
    city: str = Field(min_length=1)


class Trip(BaseModel):
    stops: list[Stop]
    note: str | None = None


class Tree(BaseModel):
    children: list["Tree"]


@pytest.fixture(params=["anthropic", "responses"])
def blocks(request):
    return request.param


@pytest.fixture
def claude(strict):
    return strict.model("anthropic", NAMES["anthropic"], thinking=True)


def kinds(message):
    return [block["type"] for block in message["content"]]


@pytest.mark.parametrize("protocol", NAMES)
def test_requests_fit_the_types_of_the_official_sdks(strict, protocol, get):
    model = strict.model(protocol, NAMES[protocol], max_tokens=9000)
    reasoning = "" if protocol == "openai" else "Hm."
    strict.add(Reply("Looking.", [Call("f", {"x": 1}), Call("f", {"x": 2})], reasoning), *["Done."] * 4)
    files = [Image(PNG), Image("https://example.com/a.png"), File(PDF), File(b"a,b", "text/csv")]
    history = [SystemMessage("Be brief.", cache=True), UserMessage("Look.", files=files, name="ann")]
    history.append(reply := get(model, history, TOOLS, thinking="low", parallel_tool_calls=False))
    history += [
        ToolMessage("", call_id=reply.tool_calls[0].id, files=[Image(PNG), File(PDF)]),
        ToolMessage("", call_id=reply.tool_calls[1].id, is_error=True),
    ]
    get(model, history, TOOLS, thinking=True, output_schema=Trip.model_json_schema())
    get(model, history, TOOLS, thinking=False, tool_choice="f")
    get(model, [*history, AssistantMessage("By hand.")], TOOLS, thinking=False, tool_choice="required")
    get(model, history[1:])
    assert [sdk_faults(request) for request in strict.requests] == [[]] * 5

    strict.requests[0].body["surprise"] = 1
    assert sdk_faults(strict.requests[0]) == ["body.surprise is unknown"]


def test_signed_thinking_goes_back_intact_after_a_restart(strict, blocks, way):
    strict.add(Reply("Adding.", [Call("add", {"a": 1}, "one"), Call("add", {"a": 2}, "two")], "Two sums."), "Done.")

    def runtime():
        return way.runtime(tool_loop(strict.model(blocks, NAMES[blocks], thinking=True), [add], approve=[add]))

    paused = runtime().run("Go", thread="t")
    assert runtime().resume("t", {pause.id: Approve() for pause in paused.pauses}).output == "Done."
    sent = strict.requests[1]
    if blocks == "anthropic":
        assert kinds(sent.messages[1]) == ["thinking", "text", "tool_use", "tool_use"]
        assert "block_binding" not in sent.body["thinking"]
    else:
        assert [item["type"] for item in sent.messages[1:5]] == ["reasoning", "message", *["function_call"] * 2]
        assert (sent.messages[2]["phase"], sent.messages[3]["arguments"]) == ("commentary", '{"a": 1}')
        assert (sent.messages[3]["id"][:3], sent.messages[5]["call_id"]) == ("fc_", "one")


def test_what_was_edited_goes_back_as_edited(strict, blocks, get):
    strict.add(Reply("The code is 1234.", [Call("f", {"x": 1234}), Call("f", {"x": 1234})], "Hm."), "Done.")
    model = strict.model(blocks, NAMES[blocks])
    reply = get(model, "Hi", TOOLS)
    edited = replace(reply, content="Hidden.", tool_calls=[replace(reply.tool_calls[0], arguments={"x": 7})])
    model.call(answered(edited), TOOLS)
    sent = json.dumps(strict.requests[1].messages)
    assert ("1234" in sent, "Hidden." in sent, "Hm." in sent) == (False, True, True)


def test_server_tools_and_citations_pass_through(strict, claude, get):
    cited = {"type": "text", "text": "High. ", "citations": [{"type": "web_search_result_location", "url": "u"}]}
    redacted = {"type": "redacted_thinking", "data": "sealed"}
    search = {"type": "web_search_20250305", "name": "web_search"}
    strict.add(Reply("At noon.", blocks=[redacted, SEARCH, FOUND, cited]), "Bye.")
    reply = get(claude, "Hi", extra={"tools": [search]})
    assert (reply.content, reply.tool_calls, reply.finish_reason) == ("High. At noon.", (), "stop")
    claude.call(["Hi", reply, "Thanks"], extra={"tools": [search]})
    assert strict.requests[1].body["tools"] == [search]
    last = {"type": "text", "text": "At noon."}
    assert strict.requests[1].messages[1]["content"] == [redacted, SEARCH, FOUND, cited, last]


def test_an_unknown_item_passes_through(strict, get):
    item = {"type": "future_call", "id": "fu_1", "payload": {"a": [1]}}
    strict.add(Reply("Yes.", blocks=[item]), "Bye.")
    model = strict.model("responses", "gpt-6-sol")
    model.call(["Hi", get(model, "Hi"), "Thanks"])
    assert strict.requests[1].messages[1] == item


def test_a_paused_turn_is_sent_back_and_becomes_one_reply(strict, claude, get):
    strict.add(Reply(reasoning="Hm.", blocks=[SEARCH], finish_reason="pause_turn"), Reply("Noon.", blocks=[FOUND]), "!")
    reply = get(claude, "Hi")
    assert (reply.content, reply.finish_reason, reply.usage) == ("Noon.", "stop", Usage(20, 10))
    assert kinds(strict.requests[1].messages[-1]) == ["thinking", "server_tool_use"]
    claude.call(["Hi", reply, "Thanks"])
    assert kinds(strict.requests[2].messages[1]) == ["thinking", "server_tool_use", "web_search_tool_result", "text"]


@pytest.mark.parametrize(
    ("protocol", "sent", "reason", "runs"),
    [
        ("anthropic", "length", "length", [True, False]),
        ("anthropic", "model_context_window_exceeded", "length", [True, False]),
        ("anthropic", "schema_enforcement_failed", "schema_enforcement_failed", [False, False]),
        ("anthropic", "refusal", "refusal", [False, False]),
        ("responses", "length", "length", [True, False]),
        ("responses", "content_filter", "content_filter", [True, False]),
    ],
)
def test_calls_of_a_reply_that_broke_off_do_not_run(provider, get, protocol, sent, reason, runs):
    provider.add(Reply(calls=[Call("f", {"x": 1}), Call("f", "")], finish_reason=sent))
    reply = get(provider.model(protocol), "Hi", TOOLS)
    assert (reply.finish_reason, [not call.error for call in reply.tool_calls]) == (reason, runs)


CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": ""}}
UNFINISHED = {"choices": [{"finish_reason": "null", "message": {"content": "Step 1", "tool_calls": [CALL]}}]}
WHOLE = {"choices": [{"finish_reason": "stop", "message": {"content": "Step 1"}}]}


@pytest.mark.parametrize(
    ("protocol", "body", "headers"),
    [
        ("dashscope", {"output": UNFINISHED}, {}),
        ("dashscope", {"output": WHOLE}, {"x-dashscope-partialresponse": "true"}),
        ("openai", WHOLE, {"x-dashscope-partialresponse": "true"}),
        ("anthropic", {"content": [{"type": "text", "text": "Step 1"}], "stop_reason": None}, {}),
        ("responses", {"output": [], "status": "in_progress"}, {}),
        ("responses", {"output": [], "status": "cancelled"}, {}),
    ],
)
def test_a_reply_that_its_server_cut_off_is_asked_for_again(provider, protocol, body, headers):
    provider.add(Raw(json.dumps(body).encode(), headers=headers), "Whole.")
    assert provider.model(protocol).call("Hi", TOOLS).content == "Whole."
    assert provider.requests[1].stream == (protocol == "dashscope")


def test_a_reply_without_a_finish_reason_does_not_count_as_finished(provider):
    provider.add(Raw(json.dumps(UNFINISHED).replace('"null"', "null").encode()))
    reply = provider.model().call("Hi", TOOLS)
    assert (reply.finish_reason, "cut off" in reply.tool_calls[0].error) == ("incomplete", True)


@pytest.mark.parametrize("ends", ["close", "drop", Fail(500, "server_error")], ids=["close", "drop", "error"])
def test_a_stream_that_stops_early_gives_no_message(provider, blocks, ends):
    provider.add(Reply(calls=[Call("f", {"x": 1})], after=3, ends=ends))
    with pytest.raises(ModelError) as caught:
        list(provider.model(blocks, max_retries=0).stream("Hi", TOOLS))
    assert caught.value.retryable


@pytest.mark.parametrize(
    ("fail", "retried"),
    [
        (Fail(529, "overloaded_error"), True),
        (Fail(200, "overloaded_error", in_stream=True), True),
        (Fail(200, "api_error", in_stream=True), True),
        (Fail(429, "rate_limit_error"), True),
        (Fail(400, "invalid_request_error"), False),
        (Fail(402, "billing_error"), False),
    ],
)
def test_errors_are_retried_by_their_kind(provider, blocks, fail, retried):
    provider.add(fail)
    with pytest.raises(ModelError, match="It went wrong") as caught:
        list(provider.model(blocks, max_retries=0).stream("Hi"))
    assert (caught.value.code, caught.value.retryable, caught.value.request_id) == (fail.code, retried, "req-1")


@pytest.mark.parametrize("thinking", [True, None])
def test_thinking_is_released_from_a_prompt_that_has_changed(strict, thinking):
    strict.add(Reply(calls=[Call("f")], reasoning="Hm."), "Done.")
    model = strict.model("anthropic", NAMES["anthropic"], thinking=thinking, headers={"anthropic-beta": "mine"})
    model.call([SystemMessage("New."), *answered(model.call("Hi", TOOLS))], TOOLS)
    sent = strict.requests[1]
    assert sent.body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert sent.headers["anthropic-beta"].startswith("mine,thinking-binding")
    assert sdk_faults(sent) == []


def test_a_budget_is_left_off_until_another_models_turn_is_over(strict):
    strict.add("Done.", "Bye.")
    model, history = strict.model("anthropic", thinking=2000), answered(AssistantMessage(tool_calls=[ToolCall("f")]))
    model.call([*history, model.call(history, TOOLS), "Thanks"], TOOLS)
    assert [request.body.get("thinking") for request in strict.requests] == [
        None,
        {"type": "enabled", "budget_tokens": 2000},
    ]


def test_a_signature_that_the_server_no_longer_takes_is_left_out(provider, blocks):
    refusal = {"anthropic": "Invalid `signature` in `thinking` block", "responses": "Bad encrypted content."}[blocks]
    provider.add(Reply("Yes.", reasoning="Hm."), Fail(400, "invalid_request_error", refusal), "Bye.")
    model = provider.model(blocks, NAMES[blocks], max_retries=0)
    assert model.call(["Hi", model.call("Hi"), "Thanks"]).content == "Bye."
    assert ["Hm." in json.dumps(request.body) for request in provider.requests[1:]] == [True, False]


def test_reasoning_that_is_not_encrypted_takes_the_ids_after_it_away(strict):
    strict.add(Reply("Looking.", [Call("f")], "Hm."), "Done.")
    model = strict.model("responses", "gpt-4o")
    model.call(answered(model.call("Hi", TOOLS)), TOOLS)
    assert [item.get("id") for item in strict.requests[1].messages] == [None] * 4


@pytest.mark.parametrize(
    ("name", "options", "fields"),
    [
        ("claude-opus-4-6", {}, {"cache_control": {"type": "ephemeral", "ttl": "5m"}, "max_tokens": 16384}),
        ("claude-opus-4-6", {"cache": False, "stop": "x"}, {"cache_control": None, "stop_sequences": ["x"]}),
        ("claude-opus-5", {"thinking": "max"}, {"output_config": {"effort": "max"}}),
        ("claude-sonnet-4-20250514", {"thinking": "low"}, {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
        ("claude-haiku-4-5", {"thinking": 30_000}, {"max_tokens": 34_096}),
        ("claude-opus-5", {"tool_choice": "required"}, {"tool_choice": {"type": "any"}}),
    ],
)
def test_anthropics_options(strict, name, options, fields):
    strict.add("Hello.")
    strict.model("anthropic", name).call("Hi", TOOLS, **options)
    assert {key: strict.requests[0].body.get(key) for key in fields} == fields


@pytest.mark.parametrize(
    ("protocol", "options", "words"),
    [
        ("anthropic", {"thinking": 10}, "1024 or more.*got 10"),
        ("anthropic", {"thinking": 2000, "max_tokens": 2000}, "below max_tokens"),
        ("anthropic", {"thinking": True, "tool_choice": "f"}, "cannot be forced"),
        ("anthropic", {"cache": "2d"}, "got '2d'"),
        ("anthropic", {"timout": 5}, "Did you mean 'timeout'"),
        ("responses", {"thinking": 2000}, "not a budget"),
        ("responses", {"seed": 1}, "no option 'seed'"),
    ],
)
def test_bad_options(provider, protocol, options, words):
    with pytest.raises(ModelError, match=words):
        provider.model(protocol, **options)


def schema_sent(request):
    body = request.body
    described = body.get("output_config") or body.get("text") or {"format": body.get("response_format") or {}}
    return described["format"].get("json_schema", described["format"])


@pytest.mark.parametrize("protocol", NAMES)
def test_a_schema_is_sent_in_the_form_that_the_provider_enforces(provider, protocol):
    provider.add(*["{}"] * 3)
    model = provider.model(protocol, NAMES[protocol])
    loose = {"type": "object", "properties": {"counts": {"type": "object", "additionalProperties": True}}}
    for schema in (Trip.model_json_schema(), loose, Tree.model_json_schema()):
        model.call("Hi", TOOLS, output_schema=schema)
    trip, counts, tree = map(schema_sent, provider.requests)
    stop = trip["schema"]["$defs"]["Stop"]
    assert (stop["additionalProperties"], stop["properties"]["city"]["description"]) == (False, "(minLength: 1)")
    assert trip["schema"]["required"] == (["stops"] if protocol == "anthropic" else ["stops", "note"])
    assert (counts, tree) == ({} if protocol == "anthropic" else {"name": "answer", **counts, "strict": False}, {})


def test_another_server_gets_a_schema_only_without_tools_and_until_it_refuses(provider):
    provider.add("a", Fail(400, "invalid_request_error", "This response_format type is unavailable."), "b", "c")
    model = provider.model(output_schema=Trip.model_json_schema(), max_retries=0)
    assert [model.call("Hi", offered).content for offered in (TOOLS, (), ())] == ["a", "b", "c"]
    assert ["response_format" in request.body for request in provider.requests] == [False, True, False, False]


def test_a_key_may_be_a_function(provider, protocol, ask):
    async def awaited():
        return "second-key-0123"

    provider.add("a", Fail(401, message="Bad key second-key-0123"))
    ask(provider.model(protocol, api_key=lambda: KEY), "Hi")
    with pytest.raises(ModelError, match=r"Bad key \[key\]"):
        ask(provider.model(protocol, api_key=awaited), "Hi")
    headers = provider.requests[0].headers
    assert headers.get("x-api-key") == KEY if protocol == "anthropic" else headers["authorization"] == f"Bearer {KEY}"


def test_anthropics_settings_come_from_the_environment(provider, monkeypatch):
    provider.add("a", "b")
    with pytest.raises(ModelError, match="Set ANTHROPIC_API_KEY"):
        AnthropicChat("m", base_url="https://api.anthropic.com")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url("anthropic") + "/")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "a-token")
    model_named("anthropic:m").call("Hi")
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    AnthropicChat("m", base_url=provider.url("openai")).call("Hi")
    first, second = provider.requests
    assert (first.headers["authorization"], second.headers["x-api-key"]) == ("Bearer a-token", KEY)
    assert first.path == second.path == "/v1/messages"


def test_openais_own_host_means_responses():
    assert type(model_named("openai:m", "https://api.openai.com/v1", api_key=KEY)) is OpenAIResponses
    assert type(model_named("openai-chat:m", "https://api.openai.com/v1", api_key=KEY)) is OpenAIChat
    with pytest.raises(ModelError, match="Did you mean 'anthropic'"):
        model_named("antropic:m")


def test_a_run_reads_a_refusal_as_no_answer(provider):
    provider.add(Reply("I will not.", finish_reason="refusal"))
    run = Runtime(tool_loop(provider.model("responses"))).run("Go")
    assert run.state["finish_reason"] == "refusal"


def test_think_tags_of_a_self_hosted_model_are_reasoning(strict, blocks, get):
    strict.add("<think> Hm, so. </think> Yes.", "Bye.")
    model = strict.model(blocks, "qwen3-8b")
    reply = get(model, "Hi")
    assert (reply.reasoning, reply.content) == ("Hm, so.", "Yes.")
    model.call(["Hi", reply, "Thanks"])
    assert strict.requests[1].messages[1]["content"][0]["text"] == "Yes."


def test_calls_that_share_an_index_or_come_twice(provider, blocks):
    provider.add(Reply(calls=[Call("f", {"x": 1}, "a"), Call("f", {"x": 2}, "b"), Call("f", {"x": 1}, "a")]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.support.provider._chunk", lambda data: _chunk(re.sub(rb'index": \d', b'index": 0', data)))
        reply = list(provider.model(blocks).stream("Hi", TOOLS))[-1].message
    assert [call.arguments for call in reply.tool_calls] == [{"x": 1}, {"x": 2}]


def test_an_account_that_gets_no_summaries_still_gets_answers(provider):
    provider.add(Fail(400, "unsupported_value", "You must be verified to generate reasoning summaries."), "a", "b")
    model = provider.model("responses", thinking="low", max_retries=0)
    assert [model.call("Hi").content for _ in range(2)] == ["a", "b"]
    assert [request.body["reasoning"].get("summary") for request in provider.requests] == ["auto", None, None]


def test_thinking_is_bound_to_what_was_sent_and_not_to_what_is_stored(strict):
    strict.add(Reply("One.", reasoning="Hm."), Reply("Two.", reasoning="So."), "Three.")
    model = strict.model("anthropic", thinking=True)
    history = ["Hi", model.call("Hi"), "More"]
    history += [model.call(history, thinking=False), "Again"]
    assert model.call(history).content == "Three."
