"""Async requests, through aiohttp, which takes a fraction of httpx's CPU time for each request and each token.

A connection works only on the event loop that opened it. So each loop has its own, which all models share, and which
are closed when the loop shuts down.
"""

import asyncio
import functools
import io
import os
import time
import weakref
from collections.abc import AsyncGenerator

import aiohttp
import aiohttp_socks
from yarl import URL

from stepgraph.models.http.endpoints import IDLE_SECONDS, Endpoint, OnResponse, tls_context
from stepgraph.models.http.errors import connection_failed, timed_out

LONGEST_HEADER = 2**16
LARGEST_BUFFERED_BODY = 2**15
"""A body of this size fits into the loop's buffer, so that writing it never waits for the server."""
POLL_SECONDS = 1.0

_TIMEOUTS = (TimeoutError, aiohttp_socks.ProxyTimeoutError)
_FAILURES = (aiohttp.ClientError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyError, OSError, EOFError)


async def post(endpoint: Endpoint, body: bytes, on_response: OnResponse) -> AsyncGenerator[bytes, None]:
    """Send a request, and yield the body of its response as it arrives. Closing the generator ends the request.

    Raises:
        ModelError: The connection failed, or the server was silent for too long.
    """
    # aiohttp's errors hold the request's address and headers, and so the key. Only their causes are passed on.
    try:
        async with await _send(endpoint, body) as response:
            on_response(response.status, response.headers)
            while chunk := await _read(response.content):
                yield chunk
    except GeneratorExit:
        await asyncio.sleep(0)  # The loop closes the socket in its next pass.
        raise
    except _TIMEOUTS as error:
        raise timed_out(error) from None
    except aiohttp.ClientResponseError as error:
        raise connection_failed(f"{error.status} {error.message}") from error.__cause__
    except _FAILURES as error:
        raise connection_failed(str(error) or type(error).__name__) from error.__cause__


async def _send(endpoint: Endpoint, body: bytes) -> aiohttp.ClientResponse:
    pool = await _pool_for(endpoint.proxy)
    await pool.notice_closed_connections()
    is_large = len(body) > LARGEST_BUFFERED_BODY
    sending = pool.session.post(
        _as_yarl(str(endpoint.url)),
        data=io.BytesIO(body) if is_large else body,
        headers=endpoint.headers,
        timeout=_as_timeout(endpoint.connect_timeout, endpoint.timeout),
        ssl=tls_context() if endpoint.url.scheme == "https" or endpoint.proxy else True,
        allow_redirects=False,
    )
    if not is_large:
        return await sending
    # aiohttp has no limit on the time for writing, which a server that has stopped reading would make endless.
    async with asyncio.timeout(endpoint.connect_timeout + endpoint.timeout):
        return await sending


@functools.lru_cache(maxsize=64)
def _as_yarl(url: str) -> URL:
    return URL(url, encoded=True)


@functools.lru_cache(maxsize=64)
def _as_timeout(connect: float, silence: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=connect, sock_read=silence)


async def _read(content: aiohttp.StreamReader) -> bytes:
    """Return all that has arrived, and wait if nothing has. At the end of the body, return no bytes."""
    error = content.exception()
    if error is None:
        return await content.readany()
    # aiohttp reports a broken connection ahead of the bytes that came before it broke, which may be the whole reply.
    content.set_exception(None)  # type: ignore[arg-type]
    arrived = content.read_nowait()
    content.set_exception(error)
    return arrived or await content.readany()


class _Connector(aiohttp.TCPConnector):
    def __del__(self, *_: object) -> None:
        """Say nothing. A loop that is never shut down, such as a notebook's, rightly keeps connections to the end."""


class _SocksConnector(aiohttp_socks.ProxyConnector, _Connector):
    pass


class _Pool:
    """The connections of one loop through one proxy."""

    def __init__(self, loop: asyncio.AbstractEventLoop, proxy: str | None) -> None:
        self.session = _new_session(proxy)
        self.closer = _close_at_shutdown(loop, proxy)
        self._polled_at = time.monotonic()
        weakref.finalize(self, self.session.detach)  # A detached session does not complain that it was left open.

    async def notice_closed_connections(self) -> None:
        """Let the loop look at its sockets. If it was blocked, servers may have closed some of them meanwhile."""
        if time.monotonic() - self._polled_at >= POLL_SECONDS:
            await asyncio.sleep(0)  # The next pass polls the sockets, but runs this task before their handlers.
            await asyncio.sleep(0)
            self._polled_at = time.monotonic()


_pools: dict[tuple[asyncio.AbstractEventLoop, str | None], _Pool] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)


async def _pool_for(proxy: str | None) -> _Pool:
    loop = asyncio.get_running_loop()
    if (loop, proxy) not in _pools:
        for key in list(_pools):
            if key[0].is_closed():
                _pools.pop(key, None)
        pool = _pools[loop, proxy] = _Pool(loop, proxy)
        await anext(pool.closer)
    return _pools[loop, proxy]


async def _close_at_shutdown(loop: asyncio.AbstractEventLoop, proxy: str | None) -> AsyncGenerator[None, None]:
    """A loop has no hook for its shutdown, but it then closes every async generator that has been started."""
    try:
        yield
    finally:
        if pool := _pools.pop((loop, proxy), None):
            await pool.session.close()


def _new_session(proxy: str | None) -> aiohttp.ClientSession:
    connector: aiohttp.TCPConnector
    if proxy and URL(proxy).scheme.startswith("socks"):
        url, proxy = URL(proxy), None
        address = str(url.with_scheme("socks5").with_port(url.port or 1080))
        connector = _SocksConnector.from_url(address, limit=0, keepalive_timeout=IDLE_SECONDS)
    else:
        connector = _Connector(limit=0, keepalive_timeout=IDLE_SECONDS)
    return aiohttp.ClientSession(
        connector=connector,
        proxy=proxy,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding"),  # A server that compresses a stream holds its tokens back.
        max_field_size=LONGEST_HEADER,
    )
