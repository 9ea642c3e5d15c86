"""`create_app`: the API and the inspector as one application, closed to all but its callers."""

import secrets
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPBearer

from stepgraph.runtime.runtime import Runtime
from stepgraph.server.access import LOOPBACK, AuthMiddleware
from stepgraph.server.callers import Caller
from stepgraph.server.inspector import inspector
from stepgraph.server.problems import explain_errors
from stepgraph.server.routes import api, identify
from stepgraph.server.runs import Runs, Workers
from stepgraph.server.service import Service

MAX_BODY = 1 << 20
MIN_TOKEN = 16
PATIENCE = 5.0
"""How many seconds a server that is stopping gives its runs to finish their steps."""


async def _holder(_: Annotated[Any, Depends(HTTPBearer(auto_error=False))]) -> Caller:
    """The middleware has checked the token. It is named here for the OpenAPI description."""
    return Caller(None, scope={})


@asynccontextmanager
async def _lifespan(runs: Runs, _: FastAPI) -> AsyncIterator[None]:
    """It takes nothing from its application, so that one that mounts this can use it as its own."""
    runs.closing = False
    yield
    await runs.close(PATIENCE)


def _names(given: Collection[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def create_app(
    runtime: Runtime,
    *,
    deps: Callable[[], Any] | None = None,
    workers: Workers | None = None,
    auth: Callable[..., Any] | None = None,
    token: str | None = None,
    hosts: Collection[str] | None = None,
    origins: Collection[str] = (),
    fields: Collection[str] = (),
    max_body: int = MAX_BODY,
) -> FastAPI:
    """An application to run by itself or to mount in your own.

    `auth` is a FastAPI dependency that returns a `Caller` or raises. Without it, every request needs `token`, which
    is generated if not given and is in `app.state.token`, and the Host must be a loopback name or one of `hosts`.
    Other sites' pages are refused unless among `origins`. Callers may send a user message, and values for `fields`.

    `deps` is called for each run or resume in this process. With `workers`, runs that nobody waits for go to them.
    """
    if token is not None and len(token) < MIN_TOKEN:
        raise ValueError(f"A token has at least {MIN_TOKEN} characters. Leave it out to have one generated.")
    if "*" in _names(origins):
        raise ValueError("origins lists each site in full, such as 'https://shop.example'. It takes no '*'.")
    if auth is None:
        token, hosts = token or secrets.token_urlsafe(24), LOOPBACK if hosts is None else hosts
    service = Service(runtime, deps, workers, _names(fields))
    app = FastAPI(
        title="stepgraph",
        summary="Start, follow, answer, cancel and fork the runs of one graph.",
        dependencies=[Depends(identify(auth or _holder))],
        # FastAPI's own would pass by `auth`, and its documentation pages load scripts from another host.
        openapi_url=None,
        lifespan=partial(_lifespan, service.runs),
        # A request's span would hold its query, and so the token.
        telemetry={"auto_configure": False, "tracing": token is None},
    )
    app.state.token, app.state.service = token, service
    known_hosts = None if hosts is None else [host.lower() for host in _names(hosts)]
    app.add_middleware(AuthMiddleware, token=token, hosts=known_hosts, origins=_names(origins), max_body=max_body)
    if origins:
        allowed: dict[str, Any] = {"allow_methods": ["GET", "POST"], "allow_headers": ["*"], "allow_credentials": True}
        app.add_middleware(CORSMiddleware, allow_origins=_names(origins), **allowed)
    explain_errors(app)
    app.include_router(inspector)
    app.include_router(api)
    return app
