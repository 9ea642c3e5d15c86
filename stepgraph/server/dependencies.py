"""What routes ask FastAPI for: the caller, their view, the service, and a thread that is within their reach."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Header, HTTPException, Request

from stepgraph.errors import MissingRoleError
from stepgraph.server.callers import OPERATOR, Caller
from stepgraph.server.service import Service
from stepgraph.server.visibility import View


def identify(auth: Callable[..., object]) -> Callable[..., Awaitable[None]]:
    """The dependency that every route has. Anything but a Caller from `auth` stops the request."""

    async def identified(request: Request, caller: Annotated[object, Depends(auth)]) -> None:
        if not isinstance(caller, Caller):
            raise TypeError(f"auth must return a Caller or raise HTTPException, but it gave a {type(caller).__name__}.")
        service = await _service(request)
        request.state.stepgraph_view = service.visibility.view(caller)

    return identified


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _view(request: Request) -> View:
    view: View = request.state.stepgraph_view
    return view


async def _caller(request: Request) -> Caller:
    return (await _view(request)).caller


CurrentService = Annotated[Service, Depends(_service)]
CurrentView = Annotated[View, Depends(_view)]
CurrentCaller = Annotated[Caller, Depends(_caller)]


async def _reached(thread: str, caller: CurrentCaller, service: CurrentService) -> str:
    await service.reach(caller, thread)
    return thread


async def _position(after: int = -1, last_event_id: Annotated[int | None, Header()] = None) -> int:
    """A browser that reconnects asks for the same address, so the header outranks the query."""
    return after if last_event_id is None else last_event_id


Thread = Annotated[str, Depends(_reached)]
Position = Annotated[int, Depends(_position)]


async def _operated(thread: Thread, caller: CurrentCaller) -> str:
    """A customer who could send "paid", or undo the charge, would speak for the application."""
    if caller.scope and OPERATOR not in caller.roles:
        raise MissingRoleError(f"It takes the role {OPERATOR!r} to send a signal or to undo, and the caller lacks it.")
    return thread


OperatedThread = Annotated[str, Depends(_operated)]


async def sees_everything(request: Request, view: CurrentView, service: CurrentService) -> None:
    """The dependency of routes that filter nothing, such as the inspector's."""
    if view.show.everything:
        return
    if "thread" in request.path_params:
        await service.reach(view.caller, request.path_params["thread"])
    raise HTTPException(403, "The inspector shows all of a thread. It takes an empty scope, or Show(everything=True).")
