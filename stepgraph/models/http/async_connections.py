"""Async requests, through aiohttp, which takes a fraction of httpx's CPU time for each request and each token.

A connection works only on the event loop that opened it. So each loop has its own, which all models share, and which
are closed when the loop shuts down.
"""

import asyncio
import functools
import io
import os
import socket
import time
import weakref
from collections.abc import AsyncGenerator
from contextlib import suppress

import aiohttp
import aiohttp_socks
from yarl import URL

from stepgraph.models.http.endpoints import CONNECT_SECONDS, IDLE_SECONDS, Endpoint, OnResponse, tls_context
from stepgraph.models.http.errors import connection_failed, timed_out

LONGEST_HEADER = 2**16
LARGEST_SINGLE_WRITE = 2**19
"""A larger body is written in pieces, so that encrypting it does not hold up the loop."""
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
        response = await _send(endpoint, body)
        try:
            on_response(response.status, response.headers)
            while chunk := await _read(response.content, endpoint.timeout):
                yield chunk
        finally:
            _release(response)
    except _TIMEOUTS as error:
        raise timed_out(error) from None
    except aiohttp.ClientResponseError as error:
        raise connection_failed(f"{error.status} {error.message}") from error.__cause__
    except _FAILURES as error:
        raise connection_failed(str(error) or type(error).__name__) from error.__cause__


async def _send(endpoint: Endpoint, body: bytes) -> aiohttp.ClientResponse:
    pool = await _pool_for(endpoint.proxy)
    await pool.notice_closed_connections()
    # aiohttp's own limit on silence covers neither the writing of a request nor a body whose framing is broken.
    async with asyncio.timeout(endpoint.timeout):
        return await pool.session.post(
            _as_yarl(str(endpoint.url)),
            data=io.BytesIO(body) if len(body) > LARGEST_SINGLE_WRITE else body,
            headers=endpoint.headers,
            ssl=tls_context() if endpoint.url.scheme == "https" or endpoint.proxy else True,
            allow_redirects=False,
        )


@functools.lru_cache(maxsize=64)
def _as_yarl(url: str) -> URL:
    return URL(url, encoded=True)


async def _read(content: aiohttp.StreamReader, timeout: float) -> bytes:
    """Return all that has arrived, and wait if nothing has. At the end of the body, return no bytes."""
    arrived = _read_arrived(content)
    if arrived or content.at_eof():
        return arrived
    try:
        async with asyncio.timeout(timeout):
            return await content.readany()
    except RuntimeError as error:  # aiohttp has closed the connection over bytes that it could not parse.
        raise aiohttp.ClientPayloadError("The response is not valid HTTP") from error


def _read_arrived(content: aiohttp.StreamReader) -> bytes:
    error = content.exception()
    if error is None:
        return content.read_nowait()
    # aiohttp reports a broken connection ahead of the bytes that came before it broke, which may be the whole reply.
    content.set_exception(None)  # type: ignore[arg-type]
    arrived = content.read_nowait()
    content.set_exception(error)
    return arrived


def _release(response: aiohttp.ClientResponse) -> None:
    """Give back the connection. If the body is unfinished, hang up now, since aiohttp does so in the next pass."""
    transport = response.connection and response.connection.transport
    if transport and not response.content.is_eof() and (sock := transport.get_extra_info("socket")):
        with suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)
    response.release()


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
        timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding"),  # A server that compresses a stream holds its tokens back.
        max_field_size=LONGEST_HEADER,
    )
