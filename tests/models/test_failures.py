"""Retries, timeouts and fallbacks."""

import socket
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from stepgraph.errors import ModelError
from stepgraph.models.fallback import Fallback
from stepgraph.models.named import model_named
from stepgraph.testing import ScriptedModel
from tests.support.provider import KEY, Fail, Raw, Reply


def error_of(model):
    with pytest.raises(ModelError) as caught:
        model.call("Hi")
    return caught.value


@pytest.mark.parametrize(
    ("status", "codes", "retryable"),
    [
        (429, "Throttling Throttling.RateQuota limit_requests limit_burst_rate Throttling.AllocationQuota", True),
        (429, "CommodityNotPurchased PrepaidBillOverdue PostpaidBillOverdue", False),
        (500, "InternalError.Algo SystemError ModelServiceFailed RequestTimeOut Unheard", True),
        (400, "Throttling ModelUnavailable", True),
        (500, "InternalError.Algo.InvalidParameter", False),
        (400, "InvalidParameter Arrearage DataInspectionFailed Unheard", False),
        (403, "Model.AccessDenied AllocationQuota.FreeTierOnly InvalidApiKey ModelNotFound", False),
    ],
)
def test_the_code_decides_before_the_status(provider, dialect, status, codes, retryable):
    model = provider.model(dialect, max_retries=0)
    for code in codes.split():
        provider.add(Fail(status, code))
        error = error_of(model)
        assert (error.code, error.status, error.request_id, error.retryable) == (code, status, "req-1", retryable)
    assert len(provider.requests) == len(codes.split())


def test_a_quota_is_a_rate_at_dashscope_and_a_bill_at_openai(provider):
    compatible = b'{"error": {"code": "insufficient_quota", "message": "%b"}, "request_id": "r"}'
    provider.add(Fail(429, "insufficient_quota"), Raw(compatible % b"Too many tokens", 429))
    provider.add(Raw(compatible % b"Free allocated quota exceeded", 429))
    assert [error_of(provider.model(max_retries=0)).retryable for _ in range(3)] == [False, True, False]


def test_a_page_is_retried_by_its_status(provider, dialect):
    provider.add(Raw(b"<h1>Busy</h1>", 503), Raw(b"<h1>Not here</h1>", 404), "never")
    assert "Not here</h1> Check the model's name" in str(error_of(provider.model(dialect)))


def test_failures_before_any_output_are_retried(provider, dialect, ask):
    provider.add(Fail(503), Fail(429, "Throttling", in_stream=True), Reply("lost", after=0, ends="drop"), "Hello.")
    assert ask(provider.model(dialect, max_retries=3), "Hi").content == "Hello."


def test_retries_run_out(provider, dialect):
    provider.add(*[Fail(500)] * 4)
    assert error_of(provider.model(dialect)).status == 500
    assert len(provider.requests) == 3


def test_retry_after_is_honoured_unless_it_is_too_long(provider, dialect, monkeypatch):
    waits = []
    monkeypatch.setattr("stepgraph.models.chat.time", SimpleNamespace(sleep=waits.append))
    provider.add(Fail(429, retry_after=20), Raw(b"", 429, headers={"retry-after-ms": 250}))
    provider.add(Fail(429, retry_after=formatdate(0, usegmt=True)), Fail(429, retry_after=3600), "never")
    assert error_of(provider.model(dialect, max_retries=9)).retry_after == 3600
    assert waits == [20, 0.25, 0]


@pytest.mark.parametrize("ends", ["drop", "close", Fail(500, "InternalError")], ids=["drop", "close", "error"])
def test_nothing_is_retried_once_output_has_reached_the_caller(provider, dialect, listen, ends):
    provider.add(Reply("One two", ends=ends), "never")
    heard = []
    with pytest.raises(ModelError):
        listen(Fallback(provider.model(dialect), ScriptedModel(["never"])), heard)
    assert (heard, len(provider.requests)) == (["One "], 1)


def test_output_that_nobody_saw_is_discarded_for_the_retry(provider):
    provider.add(Reply("One two", ends="drop"), "Hello.")
    assert provider.model("dashscope", thinking=True).call("Hi").content == "Hello."


@pytest.mark.parametrize("protocol", ["openai", "anthropic", "responses"])
def test_a_stream_that_breaks_after_its_end_marker_is_whole(provider, protocol):
    provider.add(Reply("Hello.", after=99, ends="drop"))
    assert list(provider.model(protocol).stream("Hi"))[-1].message.content == "Hello."


def test_a_silent_server_times_out(provider, dialect, ask):
    provider.add(Reply("late", delay=60))
    with pytest.raises(ModelError, match="timeout=") as caught:
        ask(provider.model(dialect, timeout=0.03, max_retries=0), "Hi")
    assert (caught.value.code, caught.value.retryable) == ("timeout", True)


def test_a_server_that_is_not_there(dialect, ask):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        model = model_named(f"{dialect}:m", f"http://127.0.0.1:{unused.getsockname()[1]}", api_key=KEY, max_retries=0)
        with pytest.raises(ModelError, match=r"m at 127\.0\.0\.1 failed \(connection_error\)"):
            ask(model, "Hi")


def test_each_fallback_keeps_its_own_name_and_defaults(provider, ask):
    provider.add(Fail(401), "Hello.")
    model = Fallback(provider.model("dashscope", top_k=3), provider.model("openai", "spare", seed=7))
    assert ask(model, "Hi", temperature=0, model="qwen-max").content == "Hello."
    first, second = provider.requests
    assert (first.body["model"], first.parameters["top_k"]) == ("qwen-max", 3)
    assert (second.body["model"], second.body["seed"], second.body["temperature"]) == ("spare", 7, 0)
    with pytest.raises(ModelError, match="OpenAIChat has no option 'top_k'"):
        model.check_options({"top_k": 1})


def test_a_fallback_stops_at_the_last_model_or_when_told(ask):
    def models():
        return ScriptedModel([ModelError("first")]), ScriptedModel([ModelError("second")])

    with pytest.raises(ModelError, match="second"):
        ask(Fallback(*models()), "Hi")
    with pytest.raises(ModelError, match="first"):
        ask(Fallback(*models(), when=lambda error: error.retryable), "Hi")


def test_an_unpaid_bill_is_not_retried_whatever_its_code(provider):
    provider.add(Raw(b'{"error": {"code": "anything_new", "type": "insufficient_quota", "message": "Pay."}}', 429))
    provider.add(Fail(429, "credit_balance_exhausted"))
    assert [error_of(provider.model()).retryable for _ in range(2)] == [False, False]


def test_the_server_may_say_whether_to_retry(provider, protocol):
    provider.add(
        Raw(b"{}", 400, headers={"x-should-retry": "true"}), Raw(b"{}", 500, headers={"x-should-retry": "false"})
    )
    assert (error_of(provider.model(protocol)).status, len(provider.requests)) == (500, 2)
