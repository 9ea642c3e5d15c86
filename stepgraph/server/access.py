"""`AuthMiddleware`: the checks that turn a request away before its body is read."""

import secrets
from collections.abc import Collection

from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepgraph.server.problems import problem

LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    # In another site's frame, a click could be lured onto Approve.
    "x-frame-options": "DENY",
}


def _host_name(host: str) -> str:
    name, colon, port = host.rpartition(":")
    return name if colon and port.isdigit() else host


class AuthMiddleware:
    """Checks Host, Origin, token and size. None for `hosts` or `token` leaves that to the outer application."""

    def __init__(
        self, app: ASGIApp, token: str | None, hosts: Collection[str] | None, origins: Collection[str], max_body: int
    ) -> None:
        self._token, self._hosts, self._origins, self._max_body = token, hosts, origins, max_body
        # For a body that does not declare its length.
        self._app = RequestBodyLimitMiddleware(app, max_body)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if self._hosts is not None and _host_name(host) not in self._hosts:
            return problem(403, "This server does not answer to that Host. To allow it, list it in hosts=.")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}", *self._origins):
            return problem(403, "Requests from another origin are refused. To allow it, list it in origins=.")
        if self._token is not None and not secrets.compare_digest(_token_of(request).encode(), self._token.encode()):
            message = "The token is missing or wrong. Open the address that the server gave, or send it as a Bearer."
            return problem(401, message, headers={"www-authenticate": "Bearer"})
        if (length := request.headers.get("content-length", "")).isdecimal() and int(length) > self._max_body:
            return problem(413, f"The request is larger than {self._max_body:,} bytes, the server's max_body=.")
        return None


def _token_of(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token
    # Links and EventSource cannot set a header. Neither can change anything.
    return request.query_params.get("token", "") if request.method == "GET" else ""
