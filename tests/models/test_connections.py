"""Connections are reused, and closed when a stream is left."""

import asyncio
import gc
import math
import select
import socket
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import aiohttp
import pytest

from stepgraph.errors import ModelError
from stepgraph.models.fallback import Fallback
from stepgraph.models.http import async_connections
from stepgraph.models.openai import OpenAIChat
from tests.support.provider import KEY, Fail, Provider, Raw, Reply


def connections_to(provider):
    return len({request.connection for request in provider.requests})


def test_one_connection_serves_calls_streams_and_retries(provider, dialect):
    provider.add("a", Fail(500), "b", "c")
    provider.model(dialect).call("Hi")
    list(provider.model(dialect).stream("Hi"))
    provider.model(dialect).call("Hi")
    assert connections_to(provider) == 1


def test_each_event_loop_has_its_own_connection_until_it_ends(provider, dialect):
    model = provider.model(dialect, max_retries=0)

    async def twice():
        provider.add("a", "b")
        assert [delta.text async for delta in model.astream("Hi")] == ["a", ""]
        await model.acall("Hi")
        return asyncio.get_running_loop()

    loops = {asyncio.run(twice()), asyncio.run(twice())}
    assert connections_to(provider) == 2
    assert not loops & {loop for loop, _ in async_connections._pools}


def test_a_burst_is_not_queued_and_its_connections_are_kept():
    together = threading.Barrier(120)

    def echo(request):
        together.wait(30)
        return request.messages[0]["content"]

    async def bursts(model):
        for _ in range(2):
            replies = await asyncio.gather(*(model.acall(str(n)) for n in range(120)))
            assert [int(reply.content) for reply in replies] == list(range(120))

    with Provider(echo) as provider:
        asyncio.run(bursts(provider.model()))
    assert connections_to(provider) == 120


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
    assert connections_to(provider) == 3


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


def test_connections_are_kept_for_only_so_many_servers(provider, monkeypatch):
    monkeypatch.setattr("stepgraph.models.http.connections.KEPT_ORIGINS", 1)
    provider.add("a", "b")
    with Provider(["c"]) as other:
        for each in (provider, other, provider):
            each.model().call("Hi")
    assert connections_to(provider) == 2


def test_a_loop_that_is_never_shut_down_ends_in_silence(provider):
    provider.add("a", "b", "c")
    program = f"""
import asyncio, gc
from stepgraph import OpenAIChat, Runtime, tool_loop
model = OpenAIChat("m", base_url={provider.url()!r}, api_key="none")
loop = asyncio.new_event_loop()
print(loop.run_until_complete(model.acall("Hi")).content)
loop.close()
print(asyncio.new_event_loop().run_until_complete(model.acall("Hi")).content)
gc.collect()
print(list(Runtime(tool_loop(model)).stream("Hi"))[-1].run.output)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ended.stdout.split(), ended.stderr) == (["a", "b", "c"], "")


def test_a_loop_that_was_closed_is_let_go(provider):
    provider.add("a", "b")
    loop = asyncio.new_event_loop()
    loop.run_until_complete(provider.model().acall("Hi"))
    loop.close()
    loop = weakref.ref(loop)
    asyncio.run(provider.model().acall("Hi"))
    gc.collect()
    assert loop() is None


def test_a_connection_that_was_closed_while_the_loop_was_blocked_costs_no_retry(provider, monkeypatch):
    monkeypatch.setattr(async_connections, "POLL_SECONDS", 0)
    provider.add("a", "b")
    model = provider.model(max_retries=0)

    async def twice():
        await model.acall("Hi")
        (connection,) = (await async_connections._pool_for(None)).session.connector._conns.values()
        provider.close_connections()
        select.select([connection[0][0].transport.get_extra_info("socket")], [], [], 30)
        return await model.acall("Hi")

    assert asyncio.run(twice()).content == "b"


def test_a_slow_reader_gets_all_that_came_before_the_connection_broke():
    async def read():
        content = aiohttp.StreamReader(mock.Mock(), 2**16)
        content.feed_data(b"the whole reply")
        content.set_exception(aiohttp.ClientPayloadError("It broke."))
        assert await async_connections._read(content, 60) == b"the whole reply"
        with pytest.raises(aiohttp.ClientPayloadError):
            await async_connections._read(content, 60)

    asyncio.run(read())


@pytest.mark.parametrize("is_waiting", [False, True], ids=["busy", "waiting"])
def test_a_body_whose_framing_breaks_is_a_model_error(provider, is_waiting):
    provider.add(Reply("One two", ends="stall"))

    async def read():
        stream = provider.model().astream("Hi")
        await anext(stream)
        provider.requests[0].connection.sendall(b"not a chunk\r\n")
        while not is_waiting and not provider.requests[0].hung_up.is_set():
            await asyncio.sleep(0.001)
        # Only this read has a short timeout, so that a slow machine gets this far.
        with mock.patch.object(asyncio, "timeout", lambda seconds: asyncio.timeout_at(time.monotonic() + 0.05)):
            await anext(stream)

    with pytest.raises(ModelError, match=r"timeout|connection_error"):
        asyncio.run(read())


def test_a_stream_that_is_still_open_when_its_loop_ends_is_closed_in_silence(provider, caplog):
    provider.add(*[Reply("One two", ends="stall")] * 8)
    streams = [Fallback(provider.model()).astream("Hi") for _ in range(8)]

    async def begin():
        for stream in streams:
            await anext(stream)

    asyncio.run(begin())
    assert all(request.hung_up.wait(30) for request in provider.requests)
    assert [record for record in caplog.records if record.name == "asyncio"] == []


def test_a_server_that_reads_nothing_times_out(ask):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ModelError, match="silent for too long"):
            ask(OpenAIChat("m", base_url=url, api_key=KEY, timeout=0.03, max_retries=0), "x" * 12_000_000)


def test_a_request_is_the_same_blocking_and_async(provider):
    provider.add(Raw(b"{}", 500, headers={"Set-Cookie": "seen=1"}), "a", "b")
    url = provider.url().replace("127.0.0.1", "localhost") + "/a%20b?version=1%2F2"
    model = OpenAIChat("m", base_url=url, api_key=KEY, headers={"user-agent": "mine"}, timeout=math.inf)
    asyncio.run(model.acall("Hi"))
    model.call("Hi")
    _, awaited, blocking = provider.requests
    assert (awaited.path, awaited.headers, awaited.body) == (blocking.path, blocking.headers, blocking.body)
    assert (awaited.path, awaited.headers["user-agent"]) == ("/v1/a%20b/chat/completions?version=1%2F2", "mine")


def test_a_redirect_is_not_followed(provider, ask):
    with Provider(["never"]) as other:
        provider.add(Raw(b"Moved", 307, headers={"Location": f"{other.url()}/chat/completions"}))
        with pytest.raises(ModelError, match="HTTP 307"):
            ask(provider.model(), "Hi")
    assert other.requests == []


def test_a_header_with_a_bad_name_is_refused(provider):
    with pytest.raises(ModelError, match="name of a header"):
        provider.model(headers={"X-Team: sales": ""})
