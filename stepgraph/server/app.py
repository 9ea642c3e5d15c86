"""`create_app`: the API, the chat protocols and the inspector as one application, closed to all but its callers."""

import secrets
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Literal

from fastapi import Depends, FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp, Receive, Scope, Send

from stepgraph.durations import Duration
from stepgraph.keywords import suggests_keywords
from stepgraph.runtime.runtime import Runtime
from stepgraph.server.access import LOOPBACK, AuthMiddleware
from stepgraph.server.callers import Caller
from stepgraph.server.chat import ag_ui, ai_sdk
from stepgraph.server.chat.chats import Chats, WhenBusy
from stepgraph.server.dependencies import identify, sees_everything
from stepgraph.server.inputs import InputRules
from stepgraph.server.inspector import InspectorState, inspector
from stepgraph.server.problems import explain_errors
from stepgraph.server.routes import api
from stepgraph.server.runs import Runs, Workers
from stepgraph.server.runs.deps import MakeDeps
from stepgraph.server.service import Service
from stepgraph.server.visibility import Show, ShowOption, Visibility, check_fields
from stepgraph.workers.settings import DEFAULT_QUEUE

MAX_BODY = 2**20
MAX_CHAT_BODY = 32 * 2**20
MIN_TOKEN = 16
PATIENCE = 5.0
"""How many seconds a server that is stopping gives its runs to finish their steps."""


async def _token_holder(_: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> Caller:
    """The middleware has checked the token. It is named here for the OpenAPI description."""
    return Caller(None, scope={})


@asynccontextmanager
async def _lifespan(runs: Runs, _: FastAPI) -> AsyncIterator[None]:
    """It takes nothing from its application, so that one that mounts this can use it as its own."""
    runs.closing = False
    runs.open()
    yield
    await runs.close(PATIENCE)


def _starting_the_worker(app: ASGIApp, runs: Runs) -> ASGIApp:
    """An application that is mounted in another hears of no start-up, so there its first request starts the worker."""

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            runs.open()
        await app(scope, receive, send)

    return middleware


def _names(given: Collection[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


@suggests_keywords
def create_app(
    runtime: Runtime,
    *,
    deps: MakeDeps | None = None,
    workers: Workers | Literal[False] | None = None,
    queue: str = DEFAULT_QUEUE,
    auth: Callable[..., object] | None = None,
    token: str | None = None,
    hosts: Collection[str] | None = None,
    origins: Collection[str] = (),
    fields: Collection[str] = (),
    show: ShowOption | None = None,
    if_busy: WhenBusy = "steer",
    client_tools: bool = True,
    stop_on_disconnect: Duration | None = None,
    max_body: int = MAX_BODY,
    max_chat_body: int = MAX_CHAT_BODY,
) -> FastAPI:
    """Make an application that serves a runtime, to run by itself or to mount in your own.

    Args:
        runtime: The graph and its store.
        deps: A function that makes the `deps` of each run or resume in this process. It may take the `Caller`, and
            may be async.
        workers: A `stepgraph.workers.Client` that takes the runs that nobody waits for. By default the application
            runs an embedded worker, which goes on after a crash and keeps deadlines, timers and schedules. With False
            there is no worker at all.
        queue: The embedded worker's queue. Give each graph in a store its own.
        auth: A FastAPI dependency that returns a `Caller` or raises. It takes the place of the token, and leaves the
            check of the Host to your application.
        token: What every request must send as a Bearer. Without `auth` one is generated, and is in `app.state.token`.
        hosts: The Host names that are answered. Without `auth`, the default is the loopback names.
        origins: Other sites whose pages may call, each in full, such as "https://shop.example".
        fields: The fields of the state that callers may set, besides the graph's input.
        show: What callers with a scope see besides their conversation and its output. It is a `Show`, or a function
            of the `Caller` that returns one.
        if_busy: What becomes of a chat message that arrives during a turn, unless its request says otherwise.
        client_tools: Whether the model is offered the tools that an AG-UI client declares and runs itself.
        stop_on_disconnect: For chat front ends whose Stop only hangs up: cancel the turn if no client has come back
            to it after this long. By default a turn goes on.
        max_body: The size of the largest request, in bytes.
        max_chat_body: The same for the chat protocols, whose clients post the whole history with its files.

    Returns:
        A FastAPI application.

    Raises:
        GraphError: If `fields` or `show` names a field that the state lacks.
        TypeError: If `deps` or `show` is of the wrong kind.
        ValueError: If the token is too short, `origins` has "*", or `if_busy` is unknown.
    """
    if token is not None and len(token) < MIN_TOKEN:
        raise ValueError(f"A token has at least {MIN_TOKEN} characters. Leave it out to have one generated.")
    if auth is None:
        token = token or secrets.token_urlsafe(24)
        hosts = LOOPBACK if hosts is None else hosts
    check_fields("fields", _names(fields), runtime.topology)
    rules = InputRules(runtime.graph, _names(fields), trusts_callers=auth is None)
    visibility = Visibility(runtime.topology, rules.field, show or Show())
    service = Service(runtime, Runs(runtime, deps, workers, queue), rules, visibility)
    app = FastAPI(
        title="stepgraph",
        summary="Start, follow, answer, cancel and fork the runs of one graph.",
        dependencies=[Depends(identify(auth or _token_holder))],
        # FastAPI's own would pass by `auth`, and its documentation pages load scripts from another host.
        openapi_url=None,
        lifespan=partial(_lifespan, service.runs),
        # A request's span would hold its query, and so the token.
        telemetry={"auto_configure": False, "tracing": token is None},
    )
    app.state.token = token
    app.state.service = service
    app.state.chats = Chats(service, if_busy, client_tools, stop_on_disconnect)
    app.state.inspector = InspectorState(service)
    app.add_middleware(
        AuthMiddleware,
        token=token,
        hosts=None if hosts is None else [host.lower() for host in _names(hosts)],
        origins=_names(origins),
        max_body=max_body,
        max_chat_body=max_chat_body,
    )
    _allow_origins(app, _names(origins))
    app.add_middleware(_starting_the_worker, runs=service.runs)
    explain_errors(app)
    app.include_router(inspector, dependencies=[Depends(sees_everything)])
    for router in api, ai_sdk.router, ag_ui.router:
        app.include_router(router)
    return app


def _allow_origins(app: FastAPI, origins: list[str]) -> None:
    if "*" in origins:
        raise ValueError("origins lists each site in full, such as 'https://shop.example'. It takes no '*'.")
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            allow_credentials=True,
            expose_headers=["x-total-count", "x-stepgraph-thread"],
        )
