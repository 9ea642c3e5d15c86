"""What became of a request: whether the server can have acted on it.

The SDK's errors cannot say that. It reports a failure to connect in the same way whether the request was never sent
or its reply was being resumed, and it turns a gateway's timeout into an ordinary error. So the HTTP client itself
keeps the record, and a request counts as undelivered only on proof.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import anyio
import httpx2
from mcp.client.oauth import OAuthError

from stepgraph.tools.json_types import Json

# These come before any byte of the request is written, or after the server has turned it away.
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError, OAuthError)
# Gateways also use these two statuses when they give up waiting for a server that is at work.
_TIMEOUT_STATUSES = (408, 499)
_REPLY_TYPES = ("application/json", "text/event-stream")


@dataclass
class Delivery:
    """The record of one operation's HTTP requests.

    Attributes:
        unrefused: How many of its POSTs were begun and not provably turned away.
        response: The response to the latest POST. Its body has been read only if it is an error.
        error: What the latest POST raised instead.
        withdrawn: Whether the operation has been reported as undelivered, so that nothing more may be sent for it.
    """

    unrefused: int = 0
    response: httpx2.Response | None = None
    error: Exception | None = None
    withdrawn: bool = False
    _wait: anyio.CancelScope | None = None

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Wait for the operation's reply inside this block. It raises ConnectionError after `give_up`."""
        with anyio.CancelScope() as self._wait:
            yield
        if self._wait.cancelled_caught:
            raise ConnectionError("The request could not be sent.")

    def give_up(self) -> None:
        """Stop waiting for a reply that can no longer come."""
        if self._wait:
            self._wait.cancel()

    @property
    def status(self) -> int | None:
        """The HTTP status of the latest POST."""
        return self.response.status_code if self.response else None

    @property
    def has_reply(self) -> bool:
        """Whether the latest POST got a response that can carry the server's answer."""
        if self.response is None or self.response.status_code != 200:
            return False
        kind: str = self.response.headers.get("content-type", "")
        return kind.lower().startswith(_REPLY_TYPES)


current_delivery: ContextVar[Delivery | None] = ContextVar("current_delivery", default=None)
"""The SDK sends each message in the context of the task that asked for it, which is how a POST finds its record."""


class RecordingClient(httpx2.AsyncClient):
    """An HTTP client that enters each POST in the current `Delivery`.

    Attributes:
        on_failed_post: Called after a POST has raised, or got any status but a success or a redirect.
    """

    on_failed_post: Callable[[Delivery], object] | None = None

    async def send(self, request: httpx2.Request, **options: Json) -> httpx2.Response:
        """Send a request as usual, and record what became of it."""
        if request.method != "POST":
            return await super().send(request, **options)
        delivery = current_delivery.get() or Delivery()
        if delivery.withdrawn:
            raise httpx2.ConnectError("The request was withdrawn.")
        delivery.unrefused += 1
        delivery.response = delivery.error = None
        try:
            response = await super().send(request, **options)
            if response.is_error:
                await response.aread()
        except Exception as error:
            delivery.error = error
            if isinstance(error, _NEVER_SENT):
                delivery.unrefused -= 1
            self._failed(delivery)
            raise
        delivery.response = response
        if 300 <= response.status_code < 500 and response.status_code not in _TIMEOUT_STATUSES:
            delivery.unrefused -= 1
        if response.is_error:
            self._failed(delivery)
        return response

    def _failed(self, delivery: Delivery) -> None:
        if self.on_failed_post:
            self.on_failed_post(delivery)
