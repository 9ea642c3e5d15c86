"""The tools of an MCP server, through the official SDK.

The SDK wants its connection opened, used and closed by one task. That task lives on the background loop, so the tools
work from any thread and any event loop, whether the connection was opened with `with` or `async with`.
"""

import math
import os
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TextIO, cast

from stepgraph.background import background_loop
from stepgraph.errors import OutcomeUnknownError, ToolError, did_you_mean
from stepgraph.redaction import describe_error
from stepgraph.tools.tool import Tool

if TYPE_CHECKING:
    from anyio import CancelScope
    from mcp import Client, types

__all__ = ["MCPTools"]


def _block_text(block: "types.ContentBlock") -> str:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[resource {block.name}: {block.uri}]"
    if block.type == "resource":
        return getattr(block.resource, "text", f"[binary resource {block.resource.uri}, not shown]")
    return f"[{block.mime_type} {block.type}, not shown]"


def _value(result: "types.CallToolResult", listed: "types.Tool") -> Any:
    text = "\n".join(map(_block_text, result.content))
    if result.is_error:
        raise ToolError(text or f"The MCP server says that {listed.name} failed.")
    structured = result.structured_content
    if structured is None:
        return text if result.content else None
    # Servers wrap a value that is no object like this.
    wrapped = isinstance(structured, dict) and list(structured) == ["result"]
    return structured["result"] if wrapped else structured


async def _list_tools(client: "Client") -> "list[types.Tool]":
    listed, cursor = [], None
    cursors: set[str] = set()
    while True:
        page = await client.list_tools(cursor=cursor)
        listed += page.tools
        if not (cursor := page.next_cursor):
            return listed
        if cursor in cursors:
            raise ToolError("its list of tools goes round in a circle")
        cursors.add(cursor)


@dataclass(eq=False)
class MCPTools:
    """A context manager, blocking or async, that connects to an MCP server and gives its tools as a list.

    `target` is the URL of a streamable HTTP server, which takes `headers`, or the command of a stdio server as a
    list, which takes `env` and `cwd`. `names` picks some of the tools, and `prefix` goes before each name.
    With `trust_hints`, a tool that the server calls read-only or idempotent is `idempotent`.
    `timeout` is that of each tool. Entering raises ToolError if the server cannot be reached.
    """

    target: str | Sequence[str | os.PathLike[str]] = field(repr=False)
    _: KW_ONLY
    names: Collection[str] | None = None
    prefix: str = ""
    trust_hints: bool = False
    timeout: float | None = None
    connect_timeout: float = 30.0
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    env: Mapping[str, str] | None = field(default=None, repr=False)
    cwd: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if find_spec("mcp") is None:
            raise ToolError("MCP tools need the extra: pip install 'stepgraph[mcp]'.")
        is_url = isinstance(self.target, str)
        if not self.target or (is_url and not str(self.target).startswith(("http://", "https://"))):
            raise ToolError("An MCP server is an http(s) URL, or a command as a list, such as ['python', 'server.py'].")
        if (self.env or self.cwd) if is_url else self.headers:
            raise ToolError("For an MCP server, headers go with a URL, and env and cwd go with a command.")
        if isinstance(self.names, str):
            self.names = [self.names]
        self._connection: _Connection | None = None

    def __enter__(self) -> list[Tool]:
        connection = self._open()
        try:
            return self._tools(connection.listed.result())
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        self._close().closed.result()

    async def __aenter__(self) -> list[Tool]:
        import asyncio

        connection = self._open()
        try:
            return self._tools(await asyncio.wrap_future(connection.listed))
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        import asyncio

        await asyncio.wrap_future(self._close().closed)

    def _open(self) -> "_Connection":
        if self._connection:
            raise ToolError("This MCP connection is already open. Share its tools, or make another MCPTools.")
        self._connection = _Connection(self)
        return self._connection

    def _close(self) -> "_Connection":
        connection, self._connection = self._connection, None
        assert connection
        connection.close()
        return connection

    def _tools(self, listed: "list[types.Tool]") -> list[Tool]:
        offered = [each.name for each in listed]
        for name in self.names or ():
            if name not in offered:
                raise ToolError(f"The MCP server has no tool named {name!r}.{did_you_mean(name, offered)}")
        return [self._tool(each) for each in listed if self.names is None or each.name in self.names]

    def _tool(self, listed: "types.Tool") -> Tool:
        async def call(**arguments: Any) -> Any:
            if self._connection is None:
                raise ToolError(f"The MCP server of {listed.name} is closed. Use its tools inside the `with` block.")
            return _value(await self._connection.call(listed.name, arguments), listed)

        hints = listed.annotations
        harmless = bool(self.trust_hints and hints and (hints.read_only_hint or hints.idempotent_hint))
        name, description = self.prefix + listed.name, listed.description or listed.title or ""
        return Tool.from_schema(name, description, listed.input_schema, call, idempotent=harmless, timeout=self.timeout)


class _Connection:
    """The task that holds a client open. `listed` and `closed` tell other threads how far it is."""

    def __init__(self, server: MCPTools) -> None:
        import asyncio
        from concurrent.futures import Future

        import mcp  # noqa: F401 - The import is slow, and must not hold up the shared loop.

        self.server = server
        self.client: Client | None = None
        self.listed: Future[list[types.Tool]] = Future()
        self.closed: Future[None] = Future()
        for future in (self.listed, self.closed):
            future.set_running_or_notify_cancel()  # A waiter who gives up cannot cancel it now.
        self.loop = background_loop()
        self.stop = asyncio.Event()
        self.holding = asyncio.run_coroutine_threadsafe(self._hold(), self.loop)

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self.stop.set)

    async def _hold(self) -> None:
        import anyio

        failure: BaseException = TimeoutError(f"no answer within {self.server.connect_timeout:g} seconds")
        try:
            async with anyio.create_task_group() as group:
                group.cancel_scope.deadline = anyio.current_time() + self.server.connect_timeout
                group.start_soon(self._serve, group.cancel_scope)
                await self.stop.wait()
                if not self.listed.done():
                    group.cancel_scope.cancel()
        except Exception as error:
            failure = error
        finally:
            self.client = None
            if not self.listed.done():
                refusal = ToolError(f"Cannot get the tools of the MCP server: {describe_error(failure)}")
                refusal.__cause__ = failure
                self.listed.set_exception(refusal)
            self.closed.set_result(None)

    async def _serve(self, connecting: "CancelScope") -> None:
        from mcp import Client

        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(Client(await self._transport(stack)))
            listed = await _list_tools(client)
            connecting.deadline = math.inf
            self.client = client
            self.listed.set_result(listed)
            await self.stop.wait()

    async def _transport(self, stack: AsyncExitStack) -> Any:
        import httpx2
        from mcp import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        server = self.server
        if isinstance(server.target, str):
            timeout = httpx2.Timeout(server.connect_timeout, read=None)
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=server.headers, timeout=timeout))
            return streamable_http_client(server.target, http_client=http, keep_open_on_network_error=True)
        command, *args = [os.fspath(word) for word in server.target]
        cwd = os.fspath(server.cwd) if server.cwd else None
        process = StdioServerParameters(command=command, args=args, env=dict(server.env or {}), cwd=cwd)
        # In a notebook, sys.stderr is no file that a process can inherit.
        return stdio_client(process, errlog=cast(TextIO, sys.__stderr__))

    async def call(self, name: str, arguments: dict[str, Any]) -> "types.CallToolResult":
        import asyncio

        import httpx2
        from mcp.shared.exceptions import ConnectionClosedError

        if self.client is None:
            raise ToolError(f"The connection to the MCP server is lost, so {name} was not called.")
        calling = asyncio.run_coroutine_threadsafe(self.client.call_tool(name, arguments), self.loop)
        try:
            return await asyncio.wrap_future(calling)
        except ConnectionClosedError as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise ToolError(f"The MCP server cannot be reached, so {name} was not called.") from error
            if not isinstance(self.server.target, str):
                self.client = None  # Its process has ended.
            raise OutcomeUnknownError(
                f"The connection to the MCP server closed before {name} answered. The call may have had its effect."
            ) from error
