"""The inspector page, and the two routes that give it threads in the report's form."""

from functools import lru_cache
from importlib.resources import files
from typing import Any

import orjson
from fastapi import APIRouter
from fastapi.responses import HTMLResponse, JSONResponse, Response

from stepgraph.graphs.topology import Topology
from stepgraph.runtime.events import Event
from stepgraph.server.dependencies import Position, Served, Thread
from stepgraph.server.following import Forms
from stepgraph.server.routes import stream
from stepgraph.views import report_data
from stepgraph.views.page import page
from stepgraph.views.plain import plain
from stepgraph.views.run_overlay import Trail, around
from stepgraph.views.scene import key_of

_OWN = [
    files(__package__) / "static" / name
    for name in ("inspector.css", "client.js", "inbox.js", "chat.js", "sidebar.js", "inspector.js")
]
inspector = APIRouter(include_in_schema=False)


@lru_cache(maxsize=16)
def _pictures(shape: bytes) -> dict[str, Any]:
    return report_data.pictures(Topology.from_json(orjson.loads(shape)))


def _live(event: Event) -> dict[str, Any]:
    """The page needs to know only what to light and what to type out. The rest comes with the checkpoint."""
    keys = [key_of(event.where, event.node), *around(event.where)]
    return {"node": event.node, "where": event.where, "keys": keys, "text": plain(getattr(event, "text", ""))}


@inspector.get("/")
def show(service: Served) -> Response:
    runtime = service.runtime
    data = {
        "pictures": _pictures(orjson.dumps(runtime.topology.json)),
        "input": service.input,
        "fields": service.fields,
    }
    return HTMLResponse(page("stepgraph inspector", _OWN, data, connect="'self'"))


@inspector.get("/inspector/view/{thread:path}")
def view(thread: Thread, service: Served) -> Response:
    run = service.runtime.get(thread)
    return JSONResponse({"pictures": _pictures(orjson.dumps(run.topology.json)), "run": report_data.standing(run)})


@inspector.get("/inspector/events/{thread:path}")
async def events(thread: Thread, after: Position, service: Served) -> Response:
    run = await service.runtime.aget(thread)
    trail = Trail(run.topology)
    return await stream(
        service, thread, after, Forms(lambda each: report_data.step(each, trail), _live, report_data.standing)
    )
