"""Blocking requests, through httpx. Connections are kept open between calls, and shared by all models.

httpx's own pool looks at every connection on every request, which dominates once hundreds of calls are in flight. So
each request borrows a transport that has a single connection.
"""

import os
import time
from collections import deque
from collections.abc import Generator
from contextlib import closing

import httpx

from stepgraph.errors import ModelError
from stepgraph.locks import Lock
from stepgraph.models.http.endpoints import CONNECT_SECONDS, IDLE_SECONDS, Endpoint, OnResponse, tls_context
from stepgraph.models.http.errors import connection_failed, timed_out

KEPT_ORIGINS = 16

Origin = tuple[str, bytes, str | None]
"""The scheme, the host with its port, and the proxy. Requests that agree in these can share a connection."""


def post(endpoint: Endpoint, body: bytes, on_response: OnResponse) -> Generator[bytes, None, None]:
    """Send a request, and yield the body of its response as it arrives. Closing the generator ends the request.

    Raises:
        ModelError: The connection failed, or the server was silent for too long.
    """
    timeout = httpx.Timeout(endpoint.timeout, connect=min(endpoint.timeout, CONNECT_SECONDS))
    headers = [*endpoint.headers.items(), ("Content-Length", str(len(body)))]
    request = httpx.Request(
        "POST", endpoint.url, headers=headers, stream=httpx.ByteStream(body), extensions={"timeout": timeout.as_dict()}
    )
    origin = endpoint.url.scheme, endpoint.url.netloc, endpoint.proxy
    transport = _idle.take(origin) or _new_transport(endpoint.proxy)
    try:
        with closing(transport.handle_request(request)) as response:
            on_response(response.status_code, response.headers)
            yield from response.iter_bytes()
    except httpx.TimeoutException as error:
        raise timed_out(error) from error
    except httpx.RequestError as error:
        raise connection_failed(str(error) or type(error).__name__) from error
    finally:
        _idle.give_back(origin, transport)


def _new_transport(proxy: str | None) -> httpx.HTTPTransport:
    limits = httpx.Limits(max_connections=None, keepalive_expiry=IDLE_SECONDS)
    try:
        return httpx.HTTPTransport(verify=tls_context(), proxy=proxy, limits=limits)
    except ImportError as error:
        advice = "Install it with pip install 'httpx[socks]', or name this host in NO_PROXY."
        raise ModelError(f"The SOCKS proxy needs a package. {advice}", code="proxy_error") from error


class _IdleTransports:
    """The transports that no request is using, by origin, with the most recently used last."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._by_origin: dict[Origin, deque[tuple[float, httpx.HTTPTransport]]] = {}
        # Re-entrant, since the garbage collector may close an abandoned stream at any moment.
        self._lock = Lock()

    def take(self, origin: Origin) -> httpx.HTTPTransport | None:
        with self._lock:
            waiting = self._by_origin.get(origin)
            return waiting.pop()[1] if waiting else None

    def give_back(self, origin: Origin, transport: httpx.HTTPTransport) -> None:
        """Keep `transport`, and close those that are no longer worth keeping."""
        now, expired = time.monotonic(), []
        with self._lock:
            self._by_origin[origin] = self._by_origin.pop(origin, deque())
            self._by_origin[origin].append((now, transport))
            for other, waiting in list(self._by_origin.items()):
                while waiting and (waiting[0][0] < now - IDLE_SECONDS or len(self._by_origin) > KEPT_ORIGINS):
                    expired.append(waiting.popleft()[1])
                if not waiting:
                    self._by_origin.pop(other, None)
        for each in expired:
            each.close()


_idle = _IdleTransports()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.reset)
