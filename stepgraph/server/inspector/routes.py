"""The inspector's page and routes. They filter nothing, so the application lets in only callers who see everything."""

from importlib.resources import files
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response

from stepgraph.graphs.control import PauseKind
from stepgraph.runtime.events import Event
from stepgraph.server import schemas
from stepgraph.server.dependencies import CurrentCaller, CurrentService, Position, Thread
from stepgraph.server.following import EventFormat
from stepgraph.server.inspector import listings
from stepgraph.server.inspector.forks import ForkPoint
from stepgraph.server.inspector.state import InspectorState
from stepgraph.server.routes import stream
from stepgraph.stores.base import Status
from stepgraph.views.page import page
from stepgraph.views.plain import JsonObject, plain
from stepgraph.views.report_data import ThreadWriter
from stepgraph.views.run_overlay import around
from stepgraph.views.scene import key_of

_ASSETS = [
    files("stepgraph.server") / "static" / name
    for name in (
        *("inspector.css", "client.js", "aim.js", "forms.js", "choices.js", "cards.js", "sidebar.js", "inbox.js"),
        *("composer.js", "chat.js", "fork.js", "watch.js", "inspector.js"),
    )
]
inspector = APIRouter(include_in_schema=False)


class ChangedFork(schemas.Body):
    """A fork at the checkpoint `at`, with another `message` for its turn, and with `fields` set to these values."""

    at: int
    message: str | None = None
    fields: schemas.Fields = {}  # noqa: RUF012 - pydantic copies a default


async def _state(request: Request) -> InspectorState:
    state: InspectorState = request.app.state.inspector
    return state


State = Annotated[InspectorState, Depends(_state)]
Limit = Annotated[int, Query(ge=1, le=100_000)]
Words = Annotated[str, Query(max_length=1000)]


@inspector.get("/")
def show(state: State) -> Response:
    """The page."""
    return HTMLResponse(page("stepgraph inspector", _ASSETS, state.settings, connect="'self'"))


@inspector.get("/inspector/settings")
def settings(state: State) -> Response:
    """What came with the page, for a tab that has outlived a restart."""
    return JSONResponse(state.settings)


@inspector.get("/inspector/threads")
def threads(
    caller: CurrentCaller,
    service: CurrentService,
    state: State,
    status: Status | None = None,
    search: Words = "",
    limit: Limit = 50,
    watching: Words = "",
) -> Response:
    """All that a tab polls for: the sidebar, how the thread that it is `watching` stands, and which server this is."""
    runtime = service.runtime
    found = listings.find_threads(runtime, caller.scope, status, listings.Search(search), limit + 1)
    head = runtime.store.head(watching) if watching.isprintable() else None
    is_in_reach = head is not None and caller.reaches(head.metadata)
    listing = {
        "threads": [listings.thread_row(thread) for thread in found[:limit]],
        "more": len(found) > limit,
        "watched": listings.version_of(head) if head and is_in_reach else None,
        "newly_stalled": bool(state.doubts.unexamined(caller.scope)),
        "server": state.server,
    }
    return JSONResponse(listing | listings.count_waiting(runtime, caller.scope))


@inspector.get("/inspector/inbox")
def inbox(
    caller: CurrentCaller,
    service: CurrentService,
    state: State,
    kind: PauseKind | None = None,
    search: Words = "",
    limit: Limit = 200,
) -> Response:
    """The oldest pauses that match, and how many do at least."""
    kinds = listings.FOR_PEOPLE if kind is None else [kind]
    found = listings.find_pauses(service.runtime, caller.scope, kinds, listings.Search(search), limit)
    rows = [listings.inbox_row(pause, thread, state.forms) for pause, thread in found.pauses[:limit]]
    return JSONResponse({"pauses": rows, "total": len(found.pauses), "more_waiting": found.may_be_more})


@inspector.post("/inspector/doubts")
def open_doubts(caller: CurrentCaller, state: State) -> Response:
    """Open a pause for each call that a killed process has left in doubt. No node runs."""
    return JSONResponse({"threads": plain(state.doubts.open_pauses(caller.scope))})


@inspector.get("/inspector/view/{thread:path}")
def view(thread: Thread, service: CurrentService, state: State) -> Response:
    """How the thread stands."""
    return JSONResponse({"run": ThreadWriter(pause=state.forms.pause).standing(service.runtime.get(thread))})


@inspector.get("/inspector/events/{thread:path}")
async def events(thread: Thread, after: Position, service: CurrentService, state: State) -> Response:
    """The thread's events, in the report's form."""
    writer = ThreadWriter(pause=state.forms.pause)
    return await stream(service, thread, after, EventFormat(writer.step, _live, writer.standing))


def _live(event: Event) -> JsonObject:
    """The page needs to know only what to light and what to type out. The rest comes with the checkpoint."""
    keys = [key_of(event.where, event.node), *around(event.where)]
    return {"node": event.node, "where": event.where, "keys": keys, "text": plain(getattr(event, "text", ""))}


@inspector.get("/inspector/answers/{thread:path}")
def answers(thread: Thread, pause: str, service: CurrentService) -> Response:
    """The answers that a pause was given."""
    given = listings.answers_to(service.runtime.get(thread), pause)
    return JSONResponse([ThreadWriter().answer(answered) for answered in given])


@inspector.get("/inspector/fork/{thread:path}")
def fork_form(thread: Thread, at: int, service: CurrentService, state: State) -> Response:
    """What a fork at this checkpoint may change, with the values that it would have otherwise."""
    point = ForkPoint(service.runtime, thread, at, service.rules.field)
    return JSONResponse(point.editable(state.fields) | {"form": state.settings["form"]})


@inspector.post("/inspector/fork/{thread:path}", status_code=201)
def fork(thread: Thread, body: ChangedFork, caller: CurrentCaller, service: CurrentService) -> Response:
    """Fork with another message or state. Unlike in the API's fork, a value takes the place of the field's own."""
    values = service.rules.of_input(body.fields)
    made = ForkPoint(service.runtime, thread, body.at, service.rules.field).fork(body.message, values, caller.name)
    return JSONResponse({"thread": made.thread}, 201)
