"""Options, endpoints, hosts and keys."""

import logging
import traceback
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest

from stepgraph.errors import ModelError
from stepgraph.models.dashscope import DashScopeChat
from stepgraph.models.http import connections
from stepgraph.models.messages import AssistantMessage, UserMessage
from stepgraph.models.named import model_named
from stepgraph.models.openai import OpenAIChat
from tests.support.provider import KEY, Fail

TOOLS = (SimpleNamespace(name="f", description="Does it.", parameters={"type": "object"}),)
COMPATIBLE = "https://dashscope-intl.aliyuncs.com/compatible-mode/v1"
WRONG_ENDPOINT = "url error, please check url"


@pytest.fixture
def anywhere(provider, monkeypatch):
    """Diverts requests for any host to the loopback provider, which sees the host in the Host header."""
    post = connections.post

    def divert(endpoint, *arguments):
        url = httpx.URL(provider.url()).copy_with(raw_path=endpoint.url.raw_path)
        return post(replace(endpoint, url=url, proxy=None), *arguments)

    monkeypatch.setattr(connections, "post", divert)
    for name in ("OPENAI_BASE_URL", "DASHSCOPE_BASE_URL", "DASHSCOPE_HTTP_BASE_URL"):
        monkeypatch.delenv(name)

    def sent_by(model, messages="Hi", **options):
        provider.add("Hello.")
        model.call(messages, **options)
        return provider.requests[-1]

    return sent_by


def test_a_plain_request_holds_nothing_else(provider):
    provider.add("a", "b")
    messages = [{"role": "user", "content": "Hi"}]
    provider.model("openai", tool_choice="required", parallel_tool_calls=True).call("Hi")
    provider.model("dashscope").call("Hi")
    openai, dashscope = provider.requests
    assert (openai.path, openai.body) == ("/v1/chat/completions", {"model": "qwen-plus", "messages": messages})
    assert dashscope.path == "/api/v1/services/aigc/text-generation/generation"
    assert dashscope.body == {
        "model": "qwen-plus",
        "input": {"messages": messages},
        "parameters": {"result_format": "message"},
    }
    assert openai.headers["authorization"] == dashscope.headers["authorization"] == f"Bearer {KEY}"


def test_a_call_overrides_the_defaults(provider, dialect):
    provider.add("a")
    model = provider.model(dialect, temperature=0.5, seed=1, top_p=0.9, extra={"a": 1, "b": 1})
    options = {"temperature": 0, "stop": ["x"], "max_tokens": 9, "tool_choice": "none", "parallel_tool_calls": False}
    model.call("Hi", TOOLS, model="qwen-max", seed=None, extra={"b": 2}, **options)
    sent = provider.requests[0]
    assert sent.body["model"] == "qwen-max"
    assert sent.parameters.items() >= {**options, "top_p": 0.9, "a": 1, "b": 2}.items()
    assert "seed" not in sent.parameters
    assert model.defaults["temperature"] == 0.5


@pytest.mark.parametrize(
    ("dialect", "name", "options", "fields"),
    [
        ("openai", "m", {"thinking": "low"}, {"reasoning_effort": "low"}),
        ("openai", "m", {"thinking": False}, {"reasoning_effort": "none"}),
        ("openai", "o3", {"max_tokens": 5}, {"max_completion_tokens": 5, "max_tokens": None}),
        ("openai", "m", {"frequency_penalty": 0}, {"frequency_penalty": 0, "repetition_penalty": None}),
        ("dashscope", "m", {"top_k": 3, "repetition_penalty": 1.1}, {"top_k": 3, "repetition_penalty": 1.1}),
        ("dashscope", "m", {"thinking": False}, {"enable_thinking": False, "incremental_output": None}),
        (
            "dashscope",
            "m",
            {"thinking": 50},
            {"enable_thinking": True, "thinking_budget": 50, "incremental_output": True},
        ),
        ("dashscope", "qwen3-32b", {}, {"enable_thinking": None, "incremental_output": True}),
    ],
)
def test_options_get_the_providers_names(provider, dialect, name, options, fields):
    provider.add("Hello.")
    assert provider.model(dialect, name).call("Hi", **options).content == "Hello."
    assert {key: provider.requests[0].parameters.get(key) for key in fields} == fields


def test_extra_can_take_a_field_away(provider):
    provider.add("Hello.")
    list(provider.model(extra={"stream_options": None}).stream("Hi"))
    assert "stream_options" not in provider.requests[0].body


@pytest.mark.parametrize(
    ("dialect", "options", "words"),
    [
        ("openai", {"top_k": 3}, "no option 'top_k'.*extra="),
        ("openai", {"temprature": 1}, "Did you mean 'temperature'"),
        ("openai", {"temperature": "hot"}, "a number, not str"),
        ("openai", {"seed": True}, "an integer, not bool"),
        ("openai", {"thinking": 100}, "not a budget"),
        ("openai", {"tool_choice": "g"}, "'g', which is not offered"),
        ("openai", {"extra": {"stream": True}}, "cannot set 'stream'"),
        ("openai", {"extra": {"x": object()}}, "cannot be sent as JSON"),
        ("dashscope", {"frequency_penalty": 0}, "no option 'frequency_penalty'"),
        ("dashscope", {"temperature": 2}, "below 2"),
        ("dashscope", {"repetition_penalty": 0}, "above 0"),
        ("dashscope", {"thinking": "low"}, "budget"),
        ("dashscope", {"thinking": True, "tool_choice": "f"}, "cannot be forced"),
        ("dashscope", {"extra": {"incremental_output": False}}, "cannot set"),
        ("dashscope", {"timeout": 0}, "timeout must be more than 0 seconds; got 0"),
        ("dashscope", {"max_retries": -1}, "max_retries is"),
        ("dashscope", {"endpoint": "vision"}, "endpoint is"),
    ],
)
def test_a_bad_option_is_refused_before_any_request(provider, dialect, options, words):
    with pytest.raises(ModelError, match=words):
        provider.model(dialect, **options).call("Hi", TOOLS)
    assert not provider.requests


def test_a_bare_function_is_no_tool(provider):
    with pytest.raises(ModelError, match="@tool"):
        provider.model().call("Hi", [print])


def test_the_endpoint_is_guessed_from_the_name(provider):
    text = "qwen-plus qwen-max qwen-turbo qwen3-max qwen3.6-max-preview qwen3.7-max qwen3.8-2.4t-a95b deepseek-v3"
    multimodal = "qwen3.6-plus qwen-vl-plus qwen3.5-plus qwen3.8-max qwen3-vl-plus qwen3.8-flash qwen3.8-27b qvq-max"
    model = provider.model("dashscope")
    for name in f"{text} {multimodal}".split():
        provider.add("Hello.")
        assert model.call("Hi", model=name).content == "Hello."
    assert [sent.body["model"] for sent in provider.requests if sent.multimodal] == multimodal.split()


@pytest.mark.parametrize("in_stream", [False, True])
def test_a_wrong_guess_is_corrected_and_remembered(provider, ask, in_stream):
    provider.add(Fail(400, "InvalidParameter", WRONG_ENDPOINT, in_stream=in_stream), "a", "b")
    model = provider.model("dashscope", "new-model", max_retries=0)
    assert [ask(model, "Hi").content, ask(model, "Hi").content] == ["a", "b"]
    assert [sent.multimodal for sent in provider.requests] == [False, True, True]


@pytest.mark.parametrize(("endpoint", "tried"), [(None, [False, True]), ("multimodal", [True])])
def test_the_other_endpoint_is_tried_once_and_only_after_a_guess(provider, endpoint, tried):
    provider.add(*[Fail(400, "InvalidParameter", WRONG_ENDPOINT)] * 3)
    with pytest.raises(ModelError, match="url error"):
        provider.model("dashscope", endpoint=endpoint).call("Hi")
    assert [sent.multimodal for sent in provider.requests] == tried


def test_images_are_not_dropped_for_the_text_endpoint(provider):
    with pytest.raises(ModelError, match="takes no images"):
        provider.model("dashscope", endpoint="text").call([UserMessage("What?", images=["data:,"])])


@pytest.mark.parametrize(("name", "sent"), [("qwen-plus", None), ("qwen3.8-max", "Hm.")])
def test_dashscope_gets_the_reasoning_of_an_answer_only_where_it_is_used(provider, name, sent):
    provider.add("Hello.")
    provider.model("dashscope", name).call(["Hi", AssistantMessage("Yes?", reasoning="Hm."), "Well"])
    assert provider.requests[0].messages[1].get("reasoning_content") == sent


@pytest.mark.filterwarnings("ignore:no workspace")
def test_regions_and_workspaces(anywhere, monkeypatch):
    monkeypatch.setenv("DASHSCOPE_API_KEY", KEY)
    assert anywhere(DashScopeChat("m")).headers["host"] == "dashscope.aliyuncs.com"
    assert anywhere(DashScopeChat("m", region="ap-southeast-1")).headers["host"] == "dashscope-intl.aliyuncs.com"
    monkeypatch.setenv("DASHSCOPE_WORKSPACE_ID", "ws-1")
    headers = anywhere(DashScopeChat("m", region="eu-central-1")).headers
    assert (headers["host"], headers["x-dashscope-workspace"]) == ("ws-1.eu-central-1.maas.aliyuncs.com", "ws-1")
    for settings in ({"workspace": "a.example/"}, {"region": "a/b"}):
        with pytest.raises(ModelError, match="DNS label"):
            DashScopeChat("m", **settings)


def test_openai_itself_gets_neither_max_tokens_nor_reasoning(anywhere):
    sent = anywhere(OpenAIChat("m", api_key=KEY, max_tokens=5), ["Hi", AssistantMessage("Yes?", reasoning="Hm."), "So"])
    assert (sent.headers["host"], sent.body["max_completion_tokens"]) == ("api.openai.com", 5)
    assert sent.messages[1] == {"role": "assistant", "content": "Yes?"}


def test_compatible_mode_takes_dashscopes_options(anywhere):
    model = OpenAIChat("qwen-plus", base_url=COMPATIBLE, api_key=KEY, top_k=3, thinking=True)
    assert anywhere(model).body.items() >= {"top_k": 3, "enable_thinking": True, "stream": True}.items()
    with pytest.raises(ModelError, match="Use OpenAIChat"):
        DashScopeChat("qwen-plus", base_url=COMPATIBLE, api_key=KEY)


@pytest.mark.parametrize(
    ("base_url", "configured", "sent"),
    [
        (None, None, "Bearer for-openai"),
        ("http://localhost:8000/v1", None, "Bearer for-openai"),
        (None, "https://llm.example/v1", "Bearer for-openai"),
        ("https://llm.example/v2", "https://llm.example/v1", "Bearer for-openai"),
        (COMPATIBLE, None, "Bearer for-dashscope"),
        ("https://llm.example/v1", None, None),
        ("https://api.openai.com.example/v1", None, None),
    ],
)
def test_a_key_from_the_environment_goes_only_where_it_belongs(anywhere, monkeypatch, base_url, configured, sent):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai\n")
    monkeypatch.setenv("DASHSCOPE_API_KEY", "for-dashscope")
    monkeypatch.setenv("OPENAI_BASE_URL", configured or "")
    assert anywhere(OpenAIChat("m", base_url=base_url)).headers.get("authorization") == sent


def test_dashscopes_key_does_not_go_to_another_host(monkeypatch):
    monkeypatch.setenv("DASHSCOPE_API_KEY", KEY)
    with pytest.raises(ModelError, match=r"not sent to llm\.example"):
        DashScopeChat("m", base_url="https://llm.example/api/v1")


def test_a_missing_key_names_its_variable(provider):
    with pytest.raises(ModelError, match="Set OPENAI_API_KEY"):
        OpenAIChat("m", base_url="https://api.openai.com/v1")
    with pytest.raises(ModelError, match="Set DASHSCOPE_API_KEY"):
        DashScopeChat("m")
    provider.add(Fail(401))
    with pytest.raises(ModelError, match=r"No key was sent.*OPENAI_API_KEY"):
        provider.model(api_key=None).call("Hi")


def test_headers_and_a_query_are_passed_on(provider):
    provider.add("Hello.")
    OpenAIChat("m", base_url=provider.url() + "/?api-version=1", headers={"api-key": "abc"}).call("Hi")
    assert (provider.requests[0].path, provider.requests[0].headers["api-key"]) == (
        "/v1/chat/completions?api-version=1",
        "abc",
    )


@pytest.mark.parametrize("base_url", ["localhost:8000", "ftp://localhost", "http://localhost:port"])
def test_a_bad_base_url_is_refused(dialect, base_url):
    with pytest.raises(ModelError, match="must look like"):
        model_named(f"{dialect}:m", base_url, api_key=KEY)


def test_the_key_is_in_no_repr_log_or_error(provider, dialect, caplog):
    caplog.set_level(logging.DEBUG)
    provider.add(*[Fail(500, message=f"Bad key {KEY}")] * 2)
    model = provider.model(dialect, log_bodies=True, max_retries=1)
    with pytest.raises(ModelError, match="Bad key") as echoed:
        model.call("Hi")
    with pytest.raises(ModelError, match="printable") as malformed:
        provider.model(dialect, api_key=f"{KEY}\nmore")
    errors = traceback.format_exception(echoed.value) + traceback.format_exception(malformed.value)
    assert KEY not in "".join([*errors, repr(model), repr(vars(model)), caplog.text])


@pytest.mark.parametrize("log_bodies", [False, True])
def test_bodies_are_logged_only_on_request(provider, dialect, caplog, log_bodies):
    caplog.set_level(logging.DEBUG, "stepgraph.models")
    provider.add("the answer")
    provider.model(dialect, log_bodies=log_bodies).call("the question")
    assert "qwen-plus replied" in caplog.text
    assert ("the question" in caplog.text, "the answer" in caplog.text) == (log_bodies, log_bodies)


def test_models_by_name():
    model = model_named("openai:qwen3:8b")
    assert (type(model), model.name, model.provider) == (OpenAIChat, "qwen3:8b", "openai")
    for name in ("qwen-plus", "dashscope:", "acme:one"):
        with pytest.raises(ModelError, match="dashscope:qwen"):
            model_named(name)


@pytest.mark.parametrize(
    ("name", "thinking", "effort"),
    [("gpt-5.6", None, "none"), ("gpt-6-sol", False, "none"), ("gpt-5.4", None, None), ("gpt-5", "low", "low")],
)
def test_new_openai_models_get_tools_without_thinking(provider, name, thinking, effort):
    provider.add("a", "b")
    provider.model("openai", name, thinking=thinking).call("Hi", TOOLS)
    provider.model("openai", name, thinking="high").call("Hi")
    assert [request.body.get("reasoning_effort") for request in provider.requests] == [effort, "high"]


@pytest.mark.parametrize(("name", "thinking"), [("gpt-5.4", True), ("gpt-6-sol", "low"), ("gpt-6-astra", None)])
def test_a_model_that_needs_responses_says_so_before_any_request(provider, name, thinking):
    with pytest.raises(ModelError, match=rf"Use OpenAIResponses\('{name}'\)"):
        provider.model("openai", name, thinking=thinking).call("Hi", TOOLS)
    assert not provider.requests


@pytest.mark.parametrize("protocol", ["openai", "responses"])
def test_the_organization_and_the_project_are_sent(provider, protocol, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    provider.add("Hello.")
    provider.model(protocol).call("Hi")
    assert provider.requests[0].headers.items() >= {"openai-organization": "org-1", "openai-project": "proj-1"}.items()


def test_a_qwen_that_thinks_by_default_is_streamed_and_takes_an_effort(provider):
    provider.add("a", "b", "c")
    model = provider.model("dashscope", "qwen3.8-max")
    with pytest.raises(ModelError, match="cannot be forced"):
        model.call("Hi", TOOLS, tool_choice="f")
    for options in ({}, {"thinking": "low"}, {"thinking": False, "tool_choice": "f"}):
        model.call("Hi", TOOLS, **options)
    sent = [(request.stream, request.parameters.get("reasoning_effort")) for request in provider.requests]
    assert sent == [(True, None), (True, "low"), (False, None)]


@pytest.mark.parametrize("name", ["qwen3-max", "qwen3.8-max"])
def test_dashscope_gets_cache_marks(provider, name):
    provider.add("a", "b")
    mark = {"cache_control": {"type": "ephemeral"}}
    model = provider.model("dashscope", name)
    model.call([{"role": "system", "content": [{"type": "text", "text": "Long.", **mark}]}, "Hi"])
    model.call(["Hi", AssistantMessage("Yes?"), "So"], cache=True)
    marks = [["cache_control" in message["content"][0] for message in each.messages] for each in provider.requests]
    assert marks == [[True, False], [False, False, True]]


def test_the_sdks_workspace_setting_outranks_the_environment(provider, monkeypatch):
    import dashscope

    provider.add("Hello.")
    monkeypatch.setenv("DASHSCOPE_WORKSPACE", "from-env")
    dashscope.settings.workspace = "from-code"
    try:
        provider.model("dashscope").call("Hi")
    finally:
        dashscope.settings.clear()
    assert provider.requests[0].headers["x-dashscope-workspace"] == "from-code"
