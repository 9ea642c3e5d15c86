"""The HTTP API. A route parses, calls the service, and gives the JSON of the caller's view.

Routes that only read are plain functions, which FastAPI runs on worker threads.
"""

from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from fastapi.routing import APIRoute
from starlette.routing import Match
from starlette.types import Scope

from stepgraph.archive.results import Run
from stepgraph.background import in_thread
from stepgraph.models.messages import Json
from stepgraph.server import schemas
from stepgraph.server.dependencies import CurrentService, CurrentView, OperatedThread, Position, Thread
from stepgraph.server.following import EventFormat, event_response
from stepgraph.server.service import Service
from stepgraph.server.transcript import transcript
from stepgraph.server.visibility import View
from stepgraph.stores.base import Status
from stepgraph.views.picture import Picture, draw
from stepgraph.views.reports import report

Format = Literal["svg", "png", "dot", "mermaid"]
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, lt=2**53)]
THREAD = "/threads/{thread:path}"
_MEDIA = {"svg": "image/svg+xml", "png": "image/png", "dot": "text/vnd.graphviz", "mermaid": "text/plain"}
_RUN_OR_ACCEPTED: dict[int | str, Json] = {200: {"model": schemas.Run}, 202: {"model": schemas.Accepted}}


class SlashAwareRoute(APIRoute):
    """A name in a path may hold a slash. Paths are matched decoded, where "a%2Fstate" would be the state of "a"."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """Leave a path whose last part has an encoded slash to the route that ends in the name."""
        last_part = (scope.get("raw_path") or b"").rpartition(b"/")[2]
        if b"%2f" in last_part.lower() and not self.path.endswith(":path}"):
            return Match.NONE, {}
        return super().matches(scope)


api = APIRouter(route_class=SlashAwareRoute, responses=schemas.REFUSALS)


async def _outcome(result: Run | str, view: View, status: int = 200) -> Response:
    if isinstance(result, str):
        return JSONResponse({"thread": result}, 202)
    return JSONResponse(await in_thread(view.thread, result), status)


def _picture(picture: Picture, form: Format) -> Response:
    return Response(getattr(picture, form), media_type=_MEDIA[form])


async def stream(service: Service, thread: str, after: int, event_format: EventFormat) -> Response:
    """A thread's events from the checkpoint after `after`, in this format."""
    follower = await service.follow(thread, after, event_format.stored_frame)
    return event_response(event_format.frames(follower))


@api.post("/runs", responses=_RUN_OR_ACCEPTED)
async def start_run(body: schemas.NewRun, view: CurrentView, service: CurrentService) -> Response:
    """Start a thread, or add a turn to one. A run in which a node fails is a reply with the status `failed`."""
    return await _outcome(await service.start(view.caller, body), view)


@api.post(f"{THREAD}/resume", responses=_RUN_OR_ACCEPTED)
async def resume(thread: Thread, body: schemas.Resume, view: CurrentView, service: CurrentService) -> Response:
    """Answer pauses, or go on after a failure, a crash or a fork."""
    return await _outcome(await service.resume(view.caller, thread, body), view)


@api.post(f"{THREAD}/cancel", response_model=schemas.Run)
async def cancel(thread: Thread, view: CurrentView, service: CurrentService) -> Response:
    """End the unfinished turn."""
    return await _outcome(await service.runs.cancel(view.caller, thread), view)


@api.post(f"{THREAD}/signal", responses=_RUN_OR_ACCEPTED)
async def signal(thread: OperatedThread, body: schemas.Signal, view: CurrentView, service: CurrentService) -> Response:
    """Send a signal for a `WaitFor`. One that comes early waits."""
    return await _outcome(await service.signal(view.caller, thread, body), view)


@api.post(f"{THREAD}/undo", responses=_RUN_OR_ACCEPTED)
async def undo(
    thread: OperatedThread, view: CurrentView, service: CurrentService, body: schemas.Undo | None = None
) -> Response:
    """Undo the finished work of the latest turn, newest first."""
    return await _outcome(await service.undo(view.caller, thread, body or schemas.Undo()), view)


@api.get(f"{THREAD}/grants", response_model=dict[str, Json])
def grants(thread: Thread, view: CurrentView, service: CurrentService) -> Response:
    """The approvals that the thread remembers, by the name of their tool."""
    return JSONResponse(view.grants(service.runtime.get(thread).grants))


@api.post(f"{THREAD}/revoke", status_code=204)
def revoke(thread: Thread, body: schemas.Revoke, view: CurrentView, service: CurrentService) -> None:
    """Take back one of the thread's grants, so that its tool is asked about again."""
    if body.key not in view.grants(service.runtime.get(thread).grants):
        raise HTTPException(422, f"The thread has no grant {body.key!r:.100}. Its route /grants lists them.")
    service.runtime.revoke(thread, body.key)


@api.post(f"{THREAD}/fork", response_model=schemas.Run, status_code=201)
async def fork(thread: Thread, body: schemas.Fork, view: CurrentView, service: CurrentService) -> Response:
    """Copy the thread up to a checkpoint into a new one, ready to be resumed."""
    return await _outcome(await service.fork(view.caller, thread, body), view, 201)


@api.get("/threads", response_model=list[schemas.Thread])
def list_threads(
    view: CurrentView,
    service: CurrentService,
    status: Annotated[list[Status] | None, Query()] = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Response:
    """Threads, most recently changed first."""
    threads = service.runtime.threads(status, metadata=view.caller.scope, limit=limit, offset=offset)
    return JSONResponse([view.thread(each) for each in threads])


@api.get("/pauses", response_model=list[schemas.Pause])
def list_pauses(view: CurrentView, service: CurrentService, limit: Limit = 100, offset: Offset = 0) -> Response:
    """Open pauses, oldest first. The header X-Total-Count says how many there are, or at least are."""
    page, total = service.pauses(view.caller, limit, offset)
    return JSONResponse([view.pause(each) for each in page], headers={"x-total-count": str(total)})


@api.get("/graph", response_class=Response)
def draw_graph(service: CurrentService, format: Format = "svg") -> Response:
    """A picture of the graph."""
    return _picture(draw(service.runtime.topology), format)


@api.get(f"{THREAD}/events", response_class=Response, responses=schemas.EVENT_STREAM)
async def follow(thread: Thread, after: Position, view: CurrentView, service: CurrentService) -> Response:
    """Server-sent events: each `checkpoint` above `after` or Last-Event-ID, live events, and at rest `finished`."""
    event_format = EventFormat(
        lambda checkpoint: {"type": "checkpoint", **view.checkpoint(checkpoint)},
        view.event,
        lambda run: {"type": "finished", "node": "", "where": [], "scope": "", "run": view.thread(run)},
    )
    return await stream(service, thread, after, event_format)


@api.get(f"{THREAD}/history", response_model=list[schemas.Checkpoint])
def history(
    thread: Thread,
    view: CurrentView,
    service: CurrentService,
    after: int = -1,
    limit: Limit = 100,
    children: bool = False,
) -> Response:
    """Checkpoints with an id above `after`, oldest first."""
    checkpoints = service.runtime.history(thread, after=after, limit=limit, children=children)
    return JSONResponse([view.checkpoint(each) for each in checkpoints])


@api.get(f"{THREAD}/state", response_model=dict[str, Json])
def state(thread: Thread, view: CurrentView, service: CurrentService) -> Response:
    """The thread's state."""
    return JSONResponse(view.state(service.runtime.get(thread).state))


@api.get(f"{THREAD}/picture", response_class=Response)
def draw_run(thread: Thread, view: CurrentView, service: CurrentService, format: Format = "svg") -> Response:
    """A picture of the latest turn. A caller who does not see everything gets only the graph that ran it."""
    run = service.runtime.get(thread)
    return _picture(draw(run if view.show.everything else run.topology), format)


@api.get(f"{THREAD}/report", response_class=HTMLResponse)
def report_run(thread: Thread, view: CurrentView, service: CurrentService) -> Response:
    """The whole thread as one page. A caller who does not see everything gets a transcript of what they see."""
    run = service.runtime.get(thread)
    if view.show.everything:
        return HTMLResponse(report(run).html)
    return HTMLResponse(transcript(view.thread(run), view.state(run.state)))


@api.get(THREAD, response_model=schemas.Run)
def get_thread(thread: Thread, view: CurrentView, service: CurrentService) -> Response:
    """How the thread stands."""
    return JSONResponse(view.thread(service.runtime.get(thread)))


@api.delete(THREAD, status_code=204)
def delete_thread(thread: Thread, service: CurrentService) -> None:
    """Remove the thread for good. One that is running is refused: cancel it first."""
    service.runtime.delete(thread)


@api.get("/openapi.json", include_in_schema=False)
def describe(request: Request) -> Response:
    """The OpenAPI description, with the address at which the application is mounted."""
    return JSONResponse(request.app.openapi() | {"servers": [{"url": request.scope.get("root_path") or "/"}]})
