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
_CHAT_PATHS = ("/ai-sdk", "/ag-ui")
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
    """Checks a request's Host, Origin, token and size.

    Args:
        app: The application behind it.
        token: What requests must send as a Bearer. None leaves that to the application.
        hosts: The Host names that are answered. None leaves that to the application.
        origins: Other sites whose pages may call.
        max_body: The size of the largest request, in bytes.
        max_chat_body: The same for the chat protocols, if it differs.
    """

    def __init__(
        self,
        app: ASGIApp,
        token: str | None,
        hosts: Collection[str] | None,
        origins: Collection[str],
        max_body: int,
        max_chat_body: int | None = None,
    ) -> None:
        self._app, self._token, self._hosts, self._origins = app, token, hosts, origins
        self._limits = {"max_body": max_body, "max_chat_body": max_chat_body or max_body}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        is_chat = scope["path"].removeprefix(scope.get("root_path", "")) in _CHAT_PATHS
        option = "max_chat_body" if is_chat else "max_body"
        refusal = self._refusal(request) or _too_large(request, option, self._limits[option])
        # A body need not declare its length.
        app = refusal or RequestBodyLimitMiddleware(self._app, self._limits[option])
        await app(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if self._hosts is not None and _host_name(host) not in self._hosts:
            return problem(403, "This server does not answer to that Host. To allow it, list it in hosts=.")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}", *self._origins):
            return problem(403, "Requests from another origin are refused. To allow it, list it in origins=.")
        if self._token is not None and not secrets.compare_digest(_token_of(request).encode(), self._token.encode()):
            message = "The token is missing or wrong. Open the address that the server gave, or send it as a Bearer."
            return problem(401, message, headers={"www-authenticate": "Bearer"})
        return None


def _too_large(request: Request, option: str, limit: int) -> Response | None:
    length = request.headers.get("content-length", "")
    if length.isdecimal() and int(length) > limit:
        return problem(413, f"The request is larger than {limit:,} bytes, the server's {option}=.")
    return None


def _token_of(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token
    # Links and EventSource cannot set a header. Neither can change anything.
    return request.query_params.get("token", "") if request.method == "GET" else ""
