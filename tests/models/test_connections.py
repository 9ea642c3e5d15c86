"""Connections are reused, and closed when a stream is left."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepgraph.errors import ModelError
from stepgraph.models.fallback import Fallback
from stepgraph.models.http.connections import connections
from stepgraph.models.openai import OpenAIChat
from tests.support.provider import Fail, Provider, Reply


def ports(provider):
    return len({request.port for request in provider.requests})


def test_one_connection_serves_calls_streams_and_retries(provider, dialect):
    provider.add("a", Fail(500), "b", "c")
    provider.model(dialect).call("Hi")
    list(provider.model(dialect).stream("Hi"))
    provider.model(dialect).call("Hi")
    assert ports(provider) == 1


def test_each_event_loop_has_its_own_connection_until_it_ends(provider, dialect):
    model = provider.model(dialect, max_retries=0)

    async def twice():
        provider.add("a", "b")
        assert [delta.text async for delta in model.astream("Hi")] == ["a", ""]
        await model.acall("Hi")
        return asyncio.get_running_loop()

    loops = {asyncio.run(twice()), asyncio.run(twice())}
    assert ports(provider) == 2
    assert not loops & connections._by_loop.keys()


def test_a_burst_is_not_queued_and_its_connections_are_kept(dialect):
    together = threading.Barrier(120)

    def echo(request):
        together.wait(30)
        return request.messages[0]["content"]

    async def bursts(model):
        for _ in range(2):
            replies = await asyncio.gather(*(model.acall(str(n)) for n in range(120)))
            assert [int(reply.content) for reply in replies] == list(range(120))

    with Provider(echo) as provider:
        asyncio.run(bursts(provider.model(dialect)))
    assert ports(provider) == 120


def test_threads_share_a_model(dialect):
    with Provider(lambda request: request.messages[0]["content"]) as provider, ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(provider.model(dialect).call, map(str, range(60))))
    assert [int(reply.content) for reply in replies] == list(range(60))


def test_a_connection_that_was_idle_too_long_is_closed(provider, monkeypatch):
    provider.add("a", "b", "c", "d")
    model = provider.model()
    with model.stream("Hi") as first:
        next(first)
        model.call("Hi")
        monkeypatch.setattr("stepgraph.models.http.connections.IDLE_SECONDS", 0)
        list(first)
    with model.stream("Hi") as third:
        next(third)
        model.call("Hi")
    assert ports(provider) == 3


@pytest.mark.parametrize("how", ["close", "aclose", "cancel"])
def test_leaving_a_stream_closes_the_request(provider, dialect, how):
    provider.add(Reply("One two", ends="stall"))
    model = Fallback(provider.model(dialect))

    async def leave():
        stream = model.astream("Hi")
        await anext(stream)
        if how == "aclose":
            await stream.aclose()
        else:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(stream), 0.01)
        return provider.requests[0].hung_up.wait(10)

    if how == "close":
        with model.stream("Hi") as stream:
            next(stream)
        assert provider.requests[0].hung_up.wait(10)
    else:
        assert asyncio.run(leave())


def test_the_usual_proxy_variables_are_followed(provider, monkeypatch):
    provider.add("Hello.")
    monkeypatch.setenv("http_proxy", provider.url().removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "other.invalid")
    with Provider() as target:
        url = target.url().replace("127.0.0.1", "localhost")
        OpenAIChat("m", base_url=url).call("Hi")
    assert provider.requests[0].path == f"{url}/chat/completions"


def test_connections_are_kept_for_only_so_many_servers(provider, monkeypatch):
    monkeypatch.setattr("stepgraph.models.http.connections.KEPT_ORIGINS", 1)
    provider.add("a", "b")
    with Provider(["c"]) as other:
        for each in (provider, other, provider):
            each.model().call("Hi")
    assert ports(provider) == 2


@pytest.mark.parametrize(("scheme", "words"), [("socks5", r"httpx\[socks\]"), ("gopher", "socks5://")])
def test_a_proxy_that_cannot_be_used_names_the_fix(provider, monkeypatch, scheme, words):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("http_proxy", provider.url().replace("http", scheme).removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "other.invalid")
    with pytest.raises(ModelError, match=words):
        provider.model().call("Hi")
