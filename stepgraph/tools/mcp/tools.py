"""`MCPTools`: its options, and opening and closing its connections from blocking or async code."""

import inspect
import os
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Never, Self, TypeAlias

from stepgraph.durations import Duration, to_timeout
from stepgraph.errors import ToolError, did_you_mean
from stepgraph.tools.json_types import Json
from stepgraph.tools.mcp.catalog import Catalog, CatalogOptions
from stepgraph.tools.mcp.config import read_config, read_entry
from stepgraph.tools.mcp.elicitation import Elicit
from stepgraph.tools.mcp.servers import HttpServer, Server, StdioServer
from stepgraph.tools.tool import Tool
from stepgraph.tools.toolset import ToolList, ToolSource

if TYPE_CHECKING:
    from httpx2 import Auth

Target: TypeAlias = str | Sequence[str | os.PathLike[str]] | Mapping[str, Json]


class MCPTools(ToolSource):
    """A context manager, blocking or async, that connects to an MCP server and gives its tools as a list.

    The tools work in blocking and in async runs until the block ends. If the session expires or the server restarts,
    the next call opens a new session. The list follows the changes that the server makes to its tools. Entering
    raises `ToolError` if the server cannot be reached.

    Args:
        target: The server's URL, its command as a list, or its entry from an `mcpServers` file.
        names: The tools to take, by the server's names. By default, all of them.
        prefix: Text to put before each tool's name.
        trust_hints: Treat a tool as `idempotent` if the server calls it read-only or idempotent.
        timeout: How long each call may take. By default there is no limit.
        connect_timeout: How long connecting and listing the tools may take.
        elicit: A function, plain or async, that answers the server's questions. It gets an `Elicitation`, and returns a
            dict of the form's fields, True to agree, False to decline, or None if the user did not choose.
        headers: HTTP headers, for a URL.
        auth: An `httpx2.Auth`, such as one from `mcp.client.oauth`, for a URL.
        env: Environment variables, for a command. It inherits only a few basic ones, such as `PATH` and `HOME`.
        cwd: The working directory, for a command.
        **unknown: Any other keyword is refused, with the nearest one that exists.

    Raises:
        ToolError: The extra `mcp` is not installed, or the target or an option is wrong.
    """

    def __init__(
        self,
        target: Target | None = None,
        *,
        names: Collection[str] | None = None,
        prefix: str = "",
        trust_hints: bool = False,
        timeout: Duration | None = None,
        connect_timeout: Duration = 30.0,
        elicit: Elicit | None = None,
        headers: Mapping[str, str] | None = None,
        auth: "Auth | None" = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        **unknown: Never,
    ) -> None:
        _require_sdk()
        _refuse_unknown(unknown)
        if elicit is not None and not callable(elicit):
            raise ToolError(f"elicit must be a function of an Elicitation, or None; got {elicit!r}.")
        self._servers = [_with_settings(server, headers, auth, env, cwd) for server in _servers_of(target)]
        self._options = CatalogOptions(
            names=_as_names(names),
            prefix=prefix,
            trust_hints=trust_hints,
            timeout=None if timeout is None else to_timeout(timeout, "timeout", ToolError),
        )
        self._connect_timeout = to_timeout(connect_timeout, "connect_timeout", ToolError)
        self._elicit = elicit
        self._catalog: Catalog | None = None

    @classmethod
    def from_config(
        cls,
        path: str | os.PathLike[str],
        *,
        servers: Collection[str] | None = None,
        auth: "Mapping[str, Auth] | None" = None,
        **options: Json,
    ) -> Self:
        """The servers of an `mcpServers` file. Entering the result starts them all, and gives all their tools.

        A tool keeps its name. Where two servers use the same name, each gets its server's name and `_` in front.

        Args:
            path: The file, in JSON. Comments and trailing commas are allowed.
            servers: The servers to use, by name. By default, all that are not `disabled`.
            auth: An `httpx2.Auth` for each server that needs one, by the server's name.
            **options: `names`, `prefix`, `trust_hints`, `timeout`, `connect_timeout` and `elicit`, as for `MCPTools`.
                In `prefix`, `{server}` stands for the server's name.

        Returns:
            An `MCPTools` that has not connected yet.

        Raises:
            ToolError: The file cannot be read, or one of the entries in use is wrong.
        """
        _require_sdk()
        if misplaced := options.keys() & {"headers", "env", "cwd"}:
            raise ToolError(f"from_config has no option {min(misplaced)!r}. Put it in the server's entry in the file.")
        if not isinstance(auth, Mapping | None):
            raise ToolError("auth must say which server it is for, as in auth={'shop': ...}.")
        found = {server.name: server for server in read_config(path, _as_names(servers))}
        for name, credentials in (auth or {}).items():
            if name not in found:
                raise ToolError(f"auth names the server {name!r}, which is not in use.{did_you_mean(name, found)}")
            found[name] = _with_settings(found[name], auth=credentials)
        return cls(_ServerList(found.values()), **options)

    @property
    def tools(self) -> ToolList[Tool]:
        """The list that entering it gave.

        Raises:
            ToolError: It is not connected.
        """
        if self._catalog is None:
            raise ToolError("This MCPTools is not connected. Build the graph inside its `with` block.")
        return self._catalog.tools

    def __repr__(self) -> str:
        return f"<MCPTools: {', '.join(server.label for server in self._servers)}>"

    def __enter__(self) -> list[Tool]:
        catalog = self._new_catalog()
        try:
            for opening in [connection.open() for connection in catalog.connections]:
                opening.result()
            return catalog.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        for closing in self._close():
            closing.result()

    async def __aenter__(self) -> list[Tool]:
        import asyncio

        catalog = self._new_catalog()
        try:
            for opening in [connection.open() for connection in catalog.connections]:
                await asyncio.wrap_future(opening)
            return catalog.start()
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        import asyncio

        for closing in self._close():
            await asyncio.shield(asyncio.wrap_future(closing))

    def _new_catalog(self) -> Catalog:
        from stepgraph.tools.mcp.connection import Connection

        if self._catalog:
            raise ToolError("This MCP connection is already open. Share its tools, or make another MCPTools.")
        catalog = self._catalog = Catalog(self._options)
        for server in self._servers:
            catalog.connections.append(Connection(server, self._connect_timeout, self._elicit, catalog.update))
        return catalog

    def _close(self) -> list[Future[None]]:
        catalog, self._catalog = self._catalog, None
        return [connection.close() for connection in catalog.connections] if catalog else []


class _ServerList(list[Json]):
    """The servers that `from_config` has read, as a target."""


def _require_sdk() -> None:
    if find_spec("mcp") is None:
        raise ToolError("MCP tools need the extra: pip install 'stepgraph[mcp]'.")


def _refuse_unknown(options: Collection[str]) -> None:
    for option in options:
        if option in ("command", "args", "url", "type", "transport"):
            raise ToolError(f"MCPTools has no option {option!r}. Pass a server's entry as one dict: MCPTools(entry).")
        known = [name for name in inspect.signature(MCPTools).parameters if name != "unknown"]
        raise ToolError(f"MCPTools has no option {option!r}.{did_you_mean(option, known)}")


def _as_names(names: Collection[str] | None) -> Collection[str] | None:
    return [names] if isinstance(names, str) else names


def _servers_of(target: Target | None) -> list[Server]:
    if isinstance(target, _ServerList):
        return target
    if isinstance(target, Mapping):
        return [read_entry(target)]
    if isinstance(target, str) and target.startswith(("http://", "https://")):
        return [HttpServer(url=target)]
    if isinstance(target, list | tuple) and target and all(isinstance(word, str | os.PathLike) for word in target):
        return [StdioServer(command=tuple(map(os.fspath, target)))]
    raise ToolError(
        "An MCP server is an http(s) URL, a command as a list, such as ['python', 'server.py'], or an entry of an "
        "mcpServers file. For a whole file, use MCPTools.from_config(path)."
    )


def _with_settings(
    server: Server,
    headers: Mapping[str, str] | None = None,
    auth: "Auth | None" = None,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
) -> Server:
    """The server with these settings added to those of its entry."""
    if isinstance(server, StdioServer) and not (headers or auth):
        return replace(server, env={**server.env, **(env or {})}, cwd=cwd or server.cwd)
    if isinstance(server, HttpServer) and not (env or cwd):
        _check_auth(auth)
        return replace(server, headers={**server.headers, **(headers or {})}, auth=auth or server.auth)
    raise ToolError(f"For the {server.label}, auth and headers go with a URL, and env and cwd go with a command.")


def _check_auth(auth: object) -> None:
    if auth is None:
        return
    from httpx2 import Auth

    if not isinstance(auth, Auth):
        raise ToolError(
            f"auth must be an httpx2.Auth, such as mcp.client.oauth.BearerAuth(token); got a {type(auth).__name__}."
        )
