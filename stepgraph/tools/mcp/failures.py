"""Turning what the SDK raises into one sentence, and into the right kind of error."""

import json
import os
import re
from typing import Literal

import httpx2
from mcp import types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from stepgraph.errors import OutcomeUnknownError, StepgraphError, ToolError
from stepgraph.redaction import describe_error, redact
from stepgraph.tools.mcp.delivery import Delivery
from stepgraph.tools.mcp.results import reported_error
from stepgraph.tools.mcp.servers import Server, StdioServer

Transport = Literal["stdio", "http", "sse"]
_ABOUT_THE_SESSION = re.compile("session|not initiali[sz]ed|protocol version", re.IGNORECASE)


class SessionExpiredError(ToolError):
    """A call was not delivered because its session is over. It is safe to send it again in a new one."""


def _root_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _reason(error: BaseException, delivery: Delivery) -> str:
    """Why a request failed, as a clause."""
    error = delivery.error or _root_cause(error)
    response = error.response if isinstance(error, httpx2.HTTPStatusError) else delivery.response
    if response is not None and not response.is_success:
        reason = f"it answered HTTP {response.status_code} {response.reason_phrase}".rstrip()
        if response.status_code in (401, 403):
            return f"{reason}; check the credentials in headers= or auth="
        explanation = _explanation(error, response)
        return f"{reason} ({_one_line(redact(explanation))[:300]})" if explanation else reason
    if isinstance(error, OAuthError):
        return f"authorization failed ({_one_line(describe_error(error))})"
    return _one_line(describe_error(error))


def _explanation(error: BaseException, response: httpx2.Response) -> str:
    """What the server said with its status, unless that is a web page."""
    if response.request.method != "POST":
        return ""
    if response.is_redirect:
        return f"to {response.headers.get('location')}"
    if isinstance(error, MCPError) and error.message in response.text and "jsonrpc" in response.text:
        return error.message
    return "" if "html" in response.headers.get("content-type", "") else response.text[:2000]


def _one_line(text: str) -> str:
    return " ".join(text.split()).removesuffix(".")


def _reason_for_process(server: StdioServer, error: BaseException) -> str | None:
    if isinstance(error, ConnectionClosedError):
        return "its process ended before it answered (Connection closed); see what it wrote to standard error"
    if not isinstance(error, OSError):
        return None
    if server.cwd and not os.path.isdir(server.cwd):
        return f"its cwd {os.fspath(server.cwd)!r} is not a folder"
    program, *rest = server.command[0].split(maxsplit=1) or [""]
    if rest and not os.path.exists(server.command[0]):
        # The rest of the line is left out, since it may hold a key.
        return f"no program has the name '{program} ...'; give the program and each argument separately"
    return f"the program {server.command[0]!r} cannot be started ({type(error).__name__}: {error.strerror})"


def cannot_connect(server: Server, error: BaseException, delivery: Delivery, timeout: float) -> ToolError:
    """The error for a session that could not be opened. It has no cause, which would print as nested groups."""
    error = _root_cause(error)
    reason = None
    if isinstance(error, TimeoutError) or (isinstance(error, MCPError) and error.code == types.REQUEST_TIMEOUT):
        reason = f"no answer within {timeout:g} seconds (connect_timeout)"
    elif isinstance(server, StdioServer):
        reason = _reason_for_process(server, error)
    return ToolError(f"Cannot get the tools of the {server.label}: {reason or _reason(error, delivery)}.")


def call_failure(
    server: Server, transport: Transport, tool: str, error: BaseException, delivery: Delivery
) -> StepgraphError:
    """The error for a call that gave no result. It is in doubt, unless it was not delivered or the server answered."""
    error = _root_cause(error)
    if transport != "stdio" and not delivery.unrefused:
        delivery.withdrawn = True
        return _undelivered(server, transport, tool, error, delivery)
    if isinstance(error, MCPError) and _is_an_answer(error) and (transport != "http" or delivery.has_reply):
        return _answered(error)
    return OutcomeUnknownError(
        f"The reply of the {server.label} to {tool} was lost: {_reason(error, delivery)}. "
        "The call may have had its effect."
    )


def _is_an_answer(error: MCPError) -> bool:
    """Whether the server itself said this, rather than the SDK or a proxy that lost the reply."""
    if isinstance(error, ConnectionClosedError) or error.code in (types.PARSE_ERROR, types.REQUEST_TIMEOUT):
        return False
    # Servers also use this code for errors of their own.
    return not (error.code == types.CONNECTION_CLOSED and "connection closed" in error.message.lower())


def _answered(error: MCPError) -> ToolError:
    details = "" if error.data is None else f"\n{json.dumps(error.data, ensure_ascii=False)}"
    return reported_error(f"{error.message} (MCP error {error.code}){details}")


def _undelivered(
    server: Server, transport: Transport, tool: str, error: BaseException, delivery: Delivery
) -> ToolError:
    message = f"The tool {tool} was not called, since the {server.label} did not take it: {_reason(error, delivery)}."
    if transport == "sse" or _session_was_refused(delivery):
        return SessionExpiredError(message)
    if isinstance(error, MCPError) and error.data is not None:
        return _answered(error)
    return ToolError(message)


def _session_was_refused(delivery: Delivery) -> bool:
    response = delivery.response
    if response is None:
        return delivery.error is None  # The session closed before the request could be sent.
    if response.status_code == 404:
        return "mcp-session-id" in response.request.headers
    # The specification says 404 for an unknown session. Many servers say 400, as does one that has come back with
    # another version of the protocol.
    return response.status_code == 400 and bool(_ABOUT_THE_SESSION.search(response.text))
