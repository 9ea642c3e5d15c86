"""One session with a server, from the handshake until it expires or is closed. All of it runs on one event loop.

The SDK wants a client to be opened and closed by one task, so each session has a task that holds it open. A session
that has expired takes no new calls, and closes once those under way have ended.
"""

import asyncio
import contextvars
import logging
import math
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import TextIO, cast

import anyio
import httpx2
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client import NotificationFilter
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from stepgraph.errors import ToolError
from stepgraph.tools.json_types import Json, JsonObject
from stepgraph.tools.mcp import verbatim
from stepgraph.tools.mcp.delivery import Delivery, RecordingClient, current_delivery
from stepgraph.tools.mcp.failures import SessionExpiredError, Transport, call_failure, cannot_connect
from stepgraph.tools.mcp.servers import HttpServer, Server, StdioServer

log = logging.getLogger("stepgraph.tools")
PING_SECONDS = 1.0
CLOSE_SECONDS = 5.0
LISTEN_AGAIN_SECONDS = 5.0

# Loading the certificates holds up the event loop, so all sessions share one context.
_tls = cache(httpx2.create_ssl_context)


@dataclass(frozen=True)
class SessionOptions:
    """What all the sessions with one server share.

    Attributes:
        server: The server.
        connect_timeout: Seconds to connect and list the tools.
        on_elicit: Answers the server's questions, or None to say that this client cannot.
        on_change: Called when the server says that its tools have changed.
    """

    server: Server
    connect_timeout: float
    on_elicit: Callable[[types.ElicitRequestParams], Awaitable[types.ElicitResult | types.ErrorData]] | None
    on_change: Callable[[], object]


class Session:
    """A session, which begins to connect as soon as it is made.

    Attributes:
        opened: Gives the server's tools once the session can be used, or raises ToolError.
        task: Ends when the session has closed, and a server's process with it.
        expired: Whether it is known to be over, so that calls need a new one.
    """

    def __init__(self, options: SessionOptions) -> None:
        self.options = options
        self.expired = False
        self.opened: asyncio.Future[list[JsonObject]] = asyncio.get_running_loop().create_future()
        self._transport: Transport = "stdio"
        self._client: Client | None = None
        self._requests = 0
        self._finished = asyncio.Event()
        self._scope = anyio.CancelScope()
        # In a context of its own, since the session outlives the call that caused it.
        self.task = asyncio.create_task(self._hold(), context=contextvars.Context())

    def expire(self) -> None:
        """Take no more calls, and close when those under way have ended."""
        self.expired = True
        if not self._requests:
            self._finished.set()

    def close(self) -> None:
        """Close now. Calls under way are left in doubt."""
        self.expired = True
        self._finished.set()
        if not self.opened.done():
            self._scope.cancel()

    async def _hold(self) -> None:
        server, timeout = self.options.server, self.options.connect_timeout
        failure: ToolError | None = None
        with self._scope:
            # A login may wait for a person. The SDK then times each request, and leaves that wait out.
            if not (isinstance(server, HttpServer) and server.auth):
                self._scope.deadline = anyio.current_time() + timeout
            failure = await self._serve_on_any_transport()
        self.expired = True
        if not self.opened.done():
            self.opened.set_exception(failure or cannot_connect(server, TimeoutError(), Delivery(), timeout))
            self.opened.exception()  # Whoever waited for it may have gone.

    async def _serve_on_any_transport(self) -> ToolError | None:
        server = self.options.server
        if not isinstance(server, HttpServer):
            return await self._serve("stdio", Delivery())
        if server.transport == "sse":
            return await self._serve("sse", Delivery())
        delivery = Delivery()
        failure = await self._serve("http", delivery)
        # This is how the specification tells a server of the older transport.
        if not self.opened.done() and delivery.status in (400, 404, 405):
            await self._serve("sse", Delivery())
        return failure

    async def _serve(self, transport: Transport, delivery: Delivery) -> ToolError | None:
        """Connect, and stay connected until the session is finished. Returns the error if that fails."""
        self._transport = transport
        try:
            async with AsyncExitStack() as stack:
                stack.enter_context(delivery.waiting())
                current_delivery.set(delivery)
                client = await stack.enter_async_context(self._new_client(stack))
                tools = await verbatim.list_tools(client)
                current_delivery.set(None)
                self._scope.deadline = math.inf
                self._client = client
                self.opened.set_result(tools)
                async with anyio.create_task_group() as group:
                    group.start_soon(self._listen, client)
                    await self._finished.wait()
                    group.cancel_scope.cancel()
                self._scope.deadline = anyio.current_time() + CLOSE_SECONDS
        except Exception as error:
            log.debug("The session with the %s failed.", self.options.server.label, exc_info=True)
            return cannot_connect(self.options.server, error, delivery, self.options.connect_timeout)
        return None

    def _new_client(self, stack: AsyncExitStack) -> Client:
        on_elicit = self.options.on_elicit

        async def elicit(context: object, params: types.ElicitRequestParams) -> types.ElicitResult | types.ErrorData:
            assert on_elicit
            return await on_elicit(params)

        return Client(
            self._watched(self._streams(stack)),
            read_timeout_seconds=self.options.connect_timeout,
            elicitation_callback=elicit if on_elicit else None,
            middleware=[verbatim.middleware, NotificationFilter(self._on_notification)],
            validate_tool_results=False,
            # The SSE transport is older than the probe for a newer protocol, which some of its servers cannot bear.
            mode="legacy" if self._transport == "sse" else "auto",
        )

    def _streams(self, stack: AsyncExitStack) -> AbstractAsyncContextManager[Json]:
        server = self.options.server
        if isinstance(server, StdioServer):
            program, *args = server.command
            cwd = os.fspath(server.cwd) if server.cwd else None
            process = StdioServerParameters(command=program, args=args, env=dict(server.env), cwd=cwd)
            # In a notebook, sys.stderr is no file that a process can inherit.
            return stdio_client(process, errlog=cast(TextIO, sys.__stderr__))
        assert isinstance(server, HttpServer)
        timeout = httpx2.Timeout(self.options.connect_timeout, read=None)
        http = RecordingClient(headers=server.headers, auth=server.auth, timeout=timeout, verify=_tls())
        # A result may be of any size on the other transports, and losing one for its size would put the call in doubt.
        if self._transport == "sse":
            http.on_failed_post = self._on_failed_sse_post
            return sse_client(server.url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=None)
        stack.push_async_callback(http.aclose)
        return streamable_http_client(
            server.url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=None
        )

    @asynccontextmanager
    async def _watched(self, streams: AbstractAsyncContextManager[Json]) -> AsyncIterator[Json]:
        """The transport's streams, with the session expiring as soon as the server's side of them ends."""
        async with streams as (incoming, outgoing):
            yield _EndingStream(incoming, self._on_end_of_stream), outgoing

    def _on_end_of_stream(self) -> None:
        if self.opened.done():
            self.expire()

    def _on_failed_sse_post(self, delivery: Delivery) -> None:
        """The SDK sends nothing more after such a failure, and would wait for the reply for ever."""
        delivery.give_up()
        self._on_end_of_stream()

    def _on_notification(self, message: Json) -> Json:
        if message.method == "notifications/tools/list_changed":
            self.options.on_change()
        return message

    async def _listen(self, client: Client) -> None:
        """From protocol 2026-07-28 on, a server tells of changes only on a stream that the client asks for."""
        tools = client.server_capabilities.tools
        if client.session.discover_result is None or not (tools and tools.list_changed):
            return
        while True:
            with suppress(Exception):
                async with client.listen(tools_list_changed=True) as changes:
                    self.options.on_change()  # Something may have changed while nobody listened.
                    async for _ in changes:
                        self.options.on_change()
            self.options.on_change()
            await anyio.sleep(LISTEN_AGAIN_SECONDS)

    @contextmanager
    def _request(self, delivery: Delivery) -> Iterator[Client]:
        """Keep the session open for one operation, and record its delivery."""
        assert self._client
        self._requests += 1
        token = current_delivery.set(delivery)
        try:
            with delivery.waiting():
                yield self._client
        finally:
            current_delivery.reset(token)
            self._requests -= 1
            if self.expired:
                self.expire()

    async def list_tools(self) -> list[JsonObject]:
        """The server's tools, as it describes them now."""
        with self._request(Delivery()) as client:
            return await verbatim.list_tools(client)

    async def check_process(self) -> None:
        """Expire if the server's process has just ended. A call written to its pipe would be left in doubt."""
        if self._transport != "stdio" or self.expired:
            return
        with self._request(Delivery()) as client, anyio.move_on_after(PING_SECONDS):
            try:
                await client.session.send_ping()
            except ConnectionClosedError:
                self.expire()
            except (MCPError, ValueError):
                pass  # Any answer shows that it is alive.

    async def call(self, tool: str, arguments: JsonObject) -> JsonObject:
        """Call a tool once, and return the result as the server sent it.

        Raises:
            SessionExpiredError: The call was not delivered, and may be sent in a new session.
            ToolError: The call was not delivered, or the server answered with an error.
            OutcomeUnknownError: The call may have been delivered, and its reply is lost.
        """
        server = self.options.server
        if self.expired:
            raise SessionExpiredError(
                f"The tool {tool} was not called, since the {server.label} has ended the session."
            )
        delivery = Delivery()
        try:
            with self._request(delivery) as client:
                return await verbatim.call_tool(client, tool, arguments)
        except Exception as error:
            log.debug("The call of %s on the %s failed.", tool, server.label, exc_info=True)
            failure = call_failure(server, self._transport, tool, error, delivery)
        if isinstance(failure, SessionExpiredError):
            self.expire()
        raise failure


class _EndingStream:
    """A transport's stream of incoming messages, which says when the SDK has read it to its end."""

    def __init__(self, stream: Json, on_end: Callable[[], object]) -> None:
        self._stream = stream
        self._on_end = on_end

    def __getattr__(self, name: str) -> Json:
        return getattr(self._stream, name)

    def __aiter__(self) -> Json:
        return self._stream.__aiter__()

    async def __aenter__(self) -> "_EndingStream":
        await self._stream.__aenter__()
        return self

    async def __aexit__(self, *error: object) -> None:
        self._on_end()
        await self._stream.__aexit__(*error)
