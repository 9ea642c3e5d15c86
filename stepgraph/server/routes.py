"""The HTTP API. A route parses, calls the service and gives JSON. Routes that only read run on worker threads."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from fastapi.routing import APIRoute
from fastapi.sse import EventSourceResponse
from starlette.routing import Match
from starlette.types import Scope

from stepgraph.archive.results import Run
from stepgraph.background import in_thread
from stepgraph.server import schemas
from stepgraph.server.callers import Caller
from stepgraph.server.following import Forms
from stepgraph.server.service import Service
from stepgraph.stores.base import Status
from stepgraph.views.picture import Picture, draw
from stepgraph.views.plain import plain
from stepgraph.views.reports import report

Format = Literal["svg", "png", "dot", "mermaid"]
Limit = Annotated[int, Query(ge=1, le=1000)]
_MEDIA = {"svg": "image/svg+xml", "png": "image/png", "dot": "text/vnd.graphviz", "mermaid": "text/plain"}
_RUN_OR_ACCEPTED: dict[int | str, Any] = {200: {"model": schemas.Run}, 202: {"model": schemas.Accepted}}
THREAD = "/threads/{thread:path}"


class _Route(APIRoute):
    """A thread's name may hold a slash. Paths are matched decoded, where "a%2Fstate" would be the state of "a"."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        last = (scope.get("raw_path") or b"").rpartition(b"/")[2]
        return (Match.NONE, {}) if self.path != THREAD and b"%2f" in last.lower() else super().matches(scope)


def identify(auth: Callable[..., Any]) -> Callable[..., Any]:
    """The dependency that every route has. Anything but a Caller from `auth` stops the request."""

    async def identified(request: Request, caller: Annotated[Any, Depends(auth)]) -> None:
        if not isinstance(caller, Caller):
            raise TypeError(f"auth must return a Caller or raise HTTPException, but it gave a {type(caller).__name__}.")
        request.state.stepgraph_caller = caller

    return identified


async def _caller(request: Request) -> Any:
    return request.state.stepgraph_caller


async def _service(request: Request) -> Any:
    return request.app.state.service


Who = Annotated[Caller, Depends(_caller)]
Served = Annotated[Service, Depends(_service)]


async def _reached(thread: str, caller: Who, service: Served) -> str:
    await service.reach(caller, thread)
    return thread


async def _position(after: int = -1, last_event_id: Annotated[int | None, Header()] = None) -> int:
    """A browser that reconnects asks for the same address, so the header outranks the query."""
    return after if last_event_id is None else last_event_id


Thread = Annotated[str, Depends(_reached)]
Position = Annotated[int, Depends(_position)]
api = APIRouter(
    route_class=_Route, responses={"4XX": {"model": schemas.Problem, "description": "Refused. Nothing was changed."}}
)


def _json(value: Any, status: int = 200) -> Response:
    return JSONResponse(plain(value), status)


async def _outcome(result: Run | str, status: int = 200) -> Response:
    return _json({"thread": result}, 202) if isinstance(result, str) else await in_thread(_json, result, status)


def _picture(picture: Picture, form: Format) -> Response:
    return Response(getattr(picture, form), media_type=_MEDIA[form])


@api.post("/runs", responses=_RUN_OR_ACCEPTED)
async def start_run(body: schemas.NewRun, caller: Who, service: Served) -> Response:
    """Start a thread, or add a turn to one. A run in which a node fails is a reply with the status `failed`."""
    return await _outcome(await service.start(caller, body))


@api.post(f"{THREAD}/resume", responses=_RUN_OR_ACCEPTED)
async def resume(thread: Thread, body: schemas.Resume, caller: Who, service: Served) -> Response:
    """Answer pauses, or go on after a failure, a crash or a fork."""
    return await _outcome(await service.resume(caller, thread, body))


@api.post(f"{THREAD}/cancel", response_model=schemas.Run)
async def cancel(thread: Thread, service: Served) -> Response:
    """End the unfinished turn."""
    return await _outcome(await service.cancel(thread))


@api.post(f"{THREAD}/fork", response_model=schemas.Run, status_code=201)
async def fork(thread: Thread, body: schemas.Fork, service: Served) -> Response:
    """Copy the thread up to a checkpoint into a new one, ready to be resumed."""
    return await _outcome(await service.fork(thread, body), 201)


@api.get("/threads", response_model=list[schemas.Thread])
def list_threads(
    caller: Who,
    service: Served,
    status: Annotated[list[Status] | None, Query()] = None,
    limit: Limit = 100,
    offset: Annotated[int, Query(ge=0, lt=2**53)] = 0,
) -> Response:
    """Threads, most recently changed first."""
    return _json(service.runtime.threads(status, metadata=caller.scope, limit=limit, offset=offset))


@api.get("/pauses", response_model=list[schemas.Pause])
def list_pauses(caller: Who, service: Served, limit: Limit = 100) -> Response:
    """Open pauses, oldest first."""
    return _json(service.runtime.pauses(metadata=caller.scope)[:limit])


@api.get("/graph", response_class=Response)
def draw_graph(service: Served, format: Format = "svg") -> Response:
    """A picture of the graph."""
    return _picture(draw(service.runtime.topology), format)


@api.get(f"{THREAD}/events", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
async def follow(thread: Thread, after: Position, service: Served) -> Response:
    """Server-sent events: each `checkpoint` above `after` or Last-Event-ID, live events, and at rest `finished`."""
    return await stream(service, thread, after, Forms())


async def stream(service: Service, thread: str, after: int, forms: Forms) -> Response:
    follower = await service.follow(thread, after, forms)
    return EventSourceResponse(follower.frames(), headers={"x-accel-buffering": "no"})


@api.get(f"{THREAD}/history", response_model=list[schemas.Checkpoint])
def history(thread: Thread, service: Served, after: int = -1, limit: Limit = 100, children: bool = False) -> Response:
    """Checkpoints with an id above `after`, oldest first."""
    return _json(list(service.runtime.history(thread, after=after, limit=limit, children=children)))


@api.get(f"{THREAD}/state", response_model=dict[str, Any])
def state(thread: Thread, service: Served) -> Response:
    """The thread's state."""
    return _json(service.runtime.get(thread).state)


@api.get(f"{THREAD}/picture", response_class=Response)
def draw_run(thread: Thread, service: Served, format: Format = "svg") -> Response:
    """A picture of the latest turn."""
    return _picture(draw(service.runtime.get(thread)), format)


@api.get(f"{THREAD}/report", response_class=HTMLResponse)
def report_run(thread: Thread, service: Served) -> Response:
    """The whole thread as one page."""
    return HTMLResponse(report(service.runtime.get(thread)).html)


@api.get(THREAD, response_model=schemas.Run)
def get_thread(thread: Thread, service: Served) -> Response:
    """How the thread stands."""
    return _json(service.runtime.get(thread))


@api.get("/openapi.json", include_in_schema=False)
def describe(request: Request) -> Response:
    return JSONResponse(request.app.openapi() | {"servers": [{"url": request.scope.get("root_path") or "/"}]})
