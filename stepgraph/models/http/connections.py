"""The process's HTTP connections, kept open between calls and shared by all models.

httpx's own pool looks at every connection on every request, which dominates once hundreds of calls are in flight,
and its async connections work only on the loop that opened them. So each request borrows a *lane*, a transport with
a single connection, from a stack that belongs to its origin and its loop.
"""

import asyncio
import functools
import os
import threading
import time
import urllib.request
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any, TypeAlias

import httpx

from stepgraph.errors import ModelError

IDLE_SECONDS = 30.0
KEPT_ORIGINS = 16

Origin = tuple[str, str, int | None]
Lane: TypeAlias = Any
"""A blocking or an async transport. Which one it is follows from the stack that it belongs to."""

_tls = functools.cache(httpx.create_ssl_context)


class _Lanes:
    """Idle lanes by origin, the most recently used last."""

    def __init__(self, kind: type[httpx.HTTPTransport] | type[httpx.AsyncHTTPTransport]) -> None:
        self.kind = kind
        self.idle: dict[Origin, deque[tuple[float, Lane]]] = {}
        # Re-entrant, since the garbage collector may close an abandoned stream at any moment.
        self.lock = threading.RLock()

    def take(self, origin: Origin) -> Lane:
        with self.lock:
            if idle := self.idle.get(origin):
                return idle.pop()[1]
        limits = httpx.Limits(max_connections=None, keepalive_expiry=IDLE_SECONDS)
        try:
            return self.kind(verify=_tls(), proxy=_proxy(origin), limits=limits)
        except ImportError as error:
            advice = "Install it with pip install 'httpx[socks]', or name this host in NO_PROXY."
            raise ModelError(f"The SOCKS proxy needs a package. {advice}", code="proxy_error") from error
        except (ValueError, httpx.InvalidURL):
            advice = "HTTPS_PROXY, HTTP_PROXY and ALL_PROXY take a URL that starts with http://, https:// or socks5://."
            raise ModelError(f"The proxy's address cannot be used. {advice}", code="proxy_error") from None

    def put(self, origin: Origin, lane: Lane) -> list[Lane]:
        """Take `lane` back, and give up the lanes that are no longer worth keeping, for the caller to close."""
        now, expired = time.monotonic(), []
        with self.lock:
            self.idle[origin] = self.idle.pop(origin, deque())
            self.idle[origin].append((now, lane))
            for other, idle in list(self.idle.items()):
                while idle and (idle[0][0] < now - IDLE_SECONDS or len(self.idle) > KEPT_ORIGINS):
                    expired.append(idle.popleft()[1])
                if not idle:
                    self.idle.pop(other, None)
        return expired


def _proxy(origin: Origin) -> str | None:
    scheme, host, port = origin
    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{host}:{port}" if port else host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class _Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    """A response body that returns its lane when it is closed."""

    def __init__(self, body: Any, lanes: _Lanes, origin: Origin, lane: Lane) -> None:
        self.body = body
        self.give_back = functools.partial(lanes.put, origin, lane)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.body)  # type: ignore[no-any-return]

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self.body)  # type: ignore[no-any-return]

    def close(self) -> None:
        self.body.close()
        for lane in self.give_back():
            lane.close()

    async def aclose(self) -> None:
        await self.body.aclose()
        for lane in self.give_back():
            await lane.aclose()


class Connections(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """A transport for blocking and async clients alike. It has no limit on requests in flight."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._blocking = _Lanes(httpx.HTTPTransport)
        self._by_loop: dict[asyncio.AbstractEventLoop, tuple[_Lanes, object]] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        origin = request.url.scheme, request.url.host, request.url.port
        lane = self._blocking.take(origin)
        response: httpx.Response = lane.handle_request(request)
        response.stream = _Body(response.stream, self._blocking, origin, lane)
        return response

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        origin = request.url.scheme, request.url.host, request.url.port
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            keeper = self._keep_lanes(loop)
            self._by_loop[loop] = await anext(keeper), keeper
        lanes = self._by_loop[loop][0]
        lane = lanes.take(origin)
        response: httpx.Response = await lane.handle_async_request(request)
        response.stream = _Body(response.stream, lanes, origin, lane)
        return response

    async def _keep_lanes(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[_Lanes, None]:
        """Hold a loop's lanes. A loop closes its async generators as it shuts down, and so these connections."""
        for other in list(self._by_loop):
            if other.is_closed():
                self._by_loop.pop(other, None)
        lanes = _Lanes(httpx.AsyncHTTPTransport)
        try:
            yield lanes
        finally:
            if self._by_loop.pop(loop, None) is not None:
                for _, lane in [entry for idle in lanes.idle.values() for entry in idle]:
                    await lane.aclose()


connections = Connections()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=connections.reset)
