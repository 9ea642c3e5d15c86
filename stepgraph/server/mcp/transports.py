"""Serving the agent's tool. Both transports use the HTTP server's own rules for callers, input and visibility."""

import asyncio
import secrets
import sys
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, redirect_stdout, suppress
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from mcp import types
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.lowlevel import Server as SDKServer
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from stepgraph.keywords import suggests_keywords
from stepgraph.runtime.runtime import Runtime
from stepgraph.server.access import LOOPBACK
from stepgraph.server.app import PATIENCE, create_app
from stepgraph.server.callers import Caller
from stepgraph.server.dependencies import CurrentView
from stepgraph.server.mcp.agent import DEFAULT_DESCRIPTION, DEFAULT_NAME, AgentTool, RequestContext
from stepgraph.server.runs.deps import MakeDeps
from stepgraph.server.service import Service, within_scope
from stepgraph.server.serving import Server, listen
from stepgraph.server.visibility import View

PATH = "/mcp"
DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8643


def _sdk_server(tool: AgentTool, view_of: Callable[[RequestContext], View]) -> SDKServer[object]:
    async def list_tools(ctx: RequestContext, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool.definition])

    async def call_tool(
        ctx: RequestContext, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        return await tool.call(ctx, params, view_of(ctx))

    return SDKServer(
        tool.definition.name, version=version("stepgraph"), on_list_tools=list_tools, on_call_tool=call_tool
    )


class _HandOver(Response):
    """Lets the SDK answer a request that has passed the application's middleware and `auth`."""

    def __init__(self, sessions: StreamableHTTPSessionManager) -> None:
        super().__init__()
        self._sessions = sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._sessions.handle_request(scope, receive, send)


def _view_of_request(ctx: RequestContext) -> View:
    assert ctx.request is not None
    view: View = ctx.request.state.stepgraph_view
    return view


@suggests_keywords
def add_mcp(app: FastAPI, *, name: str = DEFAULT_NAME, description: str = DEFAULT_DESCRIPTION) -> FastAPI:
    """Offer the agent of an application as an MCP tool at `/mcp`, under the same auth as its other routes.

    Args:
        app: What `create_app` returned. If you mount it, use its lifespan, taken after this call, as your own.
        name: The tool's name.
        description: What the client's model is told about the tool. Say what the agent is good for.

    Returns:
        The same application.

    Raises:
        GraphError: The name is not one that MCP allows.
    """
    server = _sdk_server(AgentTool(app.state.service, name, description), _view_of_request)
    own_lifespan = app.router.lifespan_context

    @asynccontextmanager
    async def lifespan(outer: FastAPI) -> AsyncIterator[None]:
        app.state.mcp_sessions = StreamableHTTPSessionManager(server)
        async with app.state.mcp_sessions.run(), own_lifespan(outer):
            yield

    async def endpoint(request: Request, view: CurrentView) -> Response:
        if not hasattr(app.state, "mcp_sessions"):
            raise RuntimeError("The MCP route has not been started. Give your application this one's lifespan.")
        # The SDK keeps a session to the user who opened it, so that nobody else can answer its forms.
        identity = within_scope(view.caller, repr(view.caller.name))
        request.scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=identity, scopes=[]))
        return _HandOver(app.state.mcp_sessions)

    app.router.lifespan_context = lifespan
    app.add_api_route(PATH, endpoint, methods=["GET", "POST", "DELETE"], include_in_schema=False)
    return app


@suggests_keywords
def serve_mcp_http(
    runtime: Runtime,
    *,
    name: str = DEFAULT_NAME,
    description: str = DEFAULT_DESCRIPTION,
    deps: MakeDeps | None = None,
    fields: Collection[str] = (),
    by: str | None = None,
    roles: Collection[str] = (),
    port: int = DEFAULT_PORT,
    host: str = DEFAULT_HOST,
    hosts: Collection[str] = (),
    token: str | None = None,
    on_ready: Callable[[str, str], object],
) -> None:
    """Serve the tool, and no other route, over HTTP until Ctrl-C or SIGTERM.

    Args:
        runtime: The graph and its store.
        name: The tool's name.
        description: What the client's model is told about the tool.
        deps: A function that makes the `deps` of each run.
        fields: The fields of the state that a call may set, besides the graph's input.
        by: Who answers the forms, for the record.
        roles: That person's roles, for approvals that need one.
        port: The port. 0 takes any free one.
        host: The address to listen on.
        hosts: The names by which clients call the server, besides `host` and the loopback names.
        token: What every request must send as a Bearer. By default one is generated.
        on_ready: Called with the URL and the token once the server listens.

    Raises:
        GraphError: The name is not one that MCP allows, or `fields` names a field that the state lacks.
        StepgraphError: The address cannot be listened on.
        ValueError: The token is too short.
    """
    url_host = f"[{host}]" if ":" in host else host
    token = token or secrets.token_urlsafe(24)
    app = create_app(
        runtime,
        deps=deps,
        fields=fields,
        token=token,
        auth=lambda: Caller(by, scope={}, roles=roles),  # It is asked only after the token has been checked.
        hosts=[*LOOPBACK, url_host, *hosts],
    )
    # With the rest of the API, whatever holds the client's token could approve a call without any form.
    app.router.routes.clear()
    add_mcp(app, name=name, description=description)
    with listen(port, host) as listener, suppress(KeyboardInterrupt):
        url = f"http://{url_host}:{listener.getsockname()[1]}{PATH}"
        Server(app, lambda: on_ready(url, app.state.token)).run([listener])


@suggests_keywords
def serve_mcp_stdio(
    runtime: Runtime,
    *,
    name: str = DEFAULT_NAME,
    description: str = DEFAULT_DESCRIPTION,
    deps: MakeDeps | None = None,
    fields: Collection[str] = (),
    by: str | None = None,
    roles: Collection[str] = (),
) -> None:
    """Serve the tool over standard input and output, until the client closes them.

    Whoever started the process reaches every thread of the store. What nodes and tools print goes to standard error.

    Args:
        runtime: The graph and its store.
        name: The tool's name.
        description: What the client's model is told about the tool.
        deps: A function that makes the `deps` of each run.
        fields: The fields of the state that a call may set, besides the graph's input.
        by: Who answers the forms, for the record.
        roles: That person's roles, for approvals that need one.

    Raises:
        GraphError: The name is not one that MCP allows, or `fields` names a field that the state lacks.
    """
    # A client starts and kills this process as it likes, so it should not take on other threads' work.
    service: Service = create_app(runtime, deps=deps, fields=fields, workers=False).state.service
    view = service.visibility.view(Caller(by, scope={}, roles=roles))
    server = _sdk_server(AgentTool(service, name, description), lambda ctx: view)

    async def serve() -> None:
        async with stdio_server() as (reading, writing):
            try:
                with redirect_stdout(sys.stderr):
                    await server.run(reading, writing, server.create_initialization_options())
            finally:
                await service.runs.close(PATIENCE)

    with suppress(KeyboardInterrupt):
        asyncio.run(serve())
