"""`stepgraph mcp`: the agent as a tool for MCP clients."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from typer import Option

from stepgraph.cli import options as opt
from stepgraph.cli.answers import signer
from stepgraph.cli.exits import CommandError, needs_extra
from stepgraph.cli.targets import Target
from stepgraph.cli.terminal.screen import Screen

TOKEN_VARIABLE = "STEPGRAPH_TOKEN"


def mcp(
    app: opt.App,
    name: Annotated[str, Option("--name", metavar="NAME", help="The tool's name.")] = "agent",
    description: Annotated[
        str | None, Option("--description", metavar="TEXT", help="What the client's model is told about the tool.")
    ] = None,
    field: Annotated[
        list[str] | None,
        Option("--field", metavar="NAME", help="A field of the state that a call may set. Repeatable."),
    ] = None,
    http: Annotated[bool, Option("--http", help="Serve over HTTP, in place of standard input and output.")] = False,
    port: Annotated[
        int | None, Option("--port", min=0, max=65535, metavar="PORT", help="By default 8643. 0 takes a free one.")
    ] = None,
    host: Annotated[
        str | None, Option("--host", metavar="ADDRESS", help="The address to listen on. By default 127.0.0.1.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option("--allow-host", metavar="NAME", help="A name by which clients call it. Repeatable.")
    ] = None,
    store: opt.Store = None,
    deps: opt.Deps = None,
    by: opt.By = None,
    role: opt.Role = None,
    debug: opt.Debug = False,
) -> None:
    """Offer the agent as a tool to MCP clients."""
    with needs_extra("mcp"):
        from stepgraph.server.mcp import serve_mcp_http, serve_mcp_stdio
    serve: Callable[..., None] = serve_mcp_stdio
    if http:
        serve = partial(
            serve_mcp_http, token=_token(), on_ready=_announce, **_given(port=port, host=host, hosts=allow_host)
        )
    elif _given(port=port, host=host, hosts=allow_host):
        raise CommandError("--port, --host and --allow-host go with --http.")
    target = Target(app)
    options = _given(
        name=name, description=description, fields=field, deps=target.deps(deps), by=signer(by, {}), roles=role
    )
    with target.runtime(store, create=True) as runtime:
        serve(runtime, **options)


def _given(**options: object) -> dict[str, Any]:
    """The options that were given. The others keep the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}


def _token() -> str | None:
    from stepgraph.server.app import MIN_TOKEN

    token = os.environ.get(TOKEN_VARIABLE)
    if token and len(token) < MIN_TOKEN:
        raise CommandError(f"{TOKEN_VARIABLE} must have at least {MIN_TOKEN} characters; it has {len(token)}.")
    return token


def _announce(url: str, token: str) -> None:
    screen = Screen(sys.stdout)
    screen.line("The MCP server is at ", (url, "bold"))
    shown = f"${TOKEN_VARIABLE}" if os.environ.get(TOKEN_VARIABLE) else token
    screen.line(f"Clients send the header Authorization: Bearer {shown}")
    screen.line(("Whoever has the token can approve calls. Ctrl-C stops the server.", "dim"))
