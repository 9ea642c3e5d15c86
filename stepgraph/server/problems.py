"""Errors as responses. Each has the body {"error": {"type": ..., "message": ...}}."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from stepgraph.errors import (
    AlreadyAnsweredError,
    ApproverError,
    ArgumentError,
    GraphChangedError,
    PauseClosedError,
    PauseError,
    StateError,
    StepgraphError,
    StoreError,
    ThreadBusyError,
    ThreadError,
    UnknownThreadError,
    WorkerError,
)
from stepgraph.server.visibility import View
from stepgraph.views.plain import plain

log = logging.getLogger("stepgraph.server")

_STATUSES: dict[type, int] = {
    ApproverError: 403,
    AlreadyAnsweredError: 409,
    UnknownThreadError: 404,
    ThreadError: 409,
    PauseClosedError: 409,
    GraphChangedError: 409,
    PauseError: 422,
    StateError: 422,
    StoreError: 503,
    WorkerError: 503,
}


def problem(status: int, message: str, kind: str = "", headers: Mapping[str, str] | None = None) -> JSONResponse:
    """A response with an error. `kind` is its type, by default the name of the status."""
    kind = kind or HTTPStatus(status).phrase.replace(" ", "")
    return JSONResponse({"error": {"type": kind, "message": plain(message)}}, status, headers)


def _status_of(error: StepgraphError) -> int:
    return next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 500)


def message_for(error: StepgraphError, view: View | None) -> str:
    """What a caller is told of an error. A fault of the server's own is logged instead."""
    if _status_of(error) >= 500:
        log.error("A request failed.", exc_info=error)
        # The error of a store or of the workers may name files and hosts.
        about = f" with thread {error.thread!r}" if error.thread else ""
        return f"The server could not go on{about}. Its log says why."
    # A refusal may quote why the thread failed, or an exception of the application's own code.
    if view is None or view.show.errors or isinstance(error, UnknownThreadError | ThreadBusyError):
        return str(error)
    if isinstance(error, ThreadError | GraphChangedError):
        return "The thread cannot do that as it stands. If its turn is unfinished, resume it or cancel it."
    if _quotes_an_exception(error):
        return "The application refused this input."
    return str(error)


def _quotes_an_exception(error: BaseException) -> bool:
    """What a validator says is about the caller's own input, so it does not count."""
    cause = error.__cause__
    while isinstance(cause, StateError | PauseError | ArgumentError):
        cause = cause.__cause__
    return cause is not None and not isinstance(cause, ValidationError)


def _ours(request: Request, error: StepgraphError) -> JSONResponse:
    view = getattr(request.state, "stepgraph_view", None)
    return problem(_status_of(error), message_for(error, view), type(error).__name__)


def _invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    if isinstance(error.body, bytes):
        return problem(422, "Send the body as JSON, with Content-Type: application/json.", "InvalidRequest")
    faults = (f"{'.'.join(map(str, fault['loc']))[:100]}: {fault['msg']}." for fault in error.errors()[:5])
    return problem(422, " ".join(faults), "InvalidRequest")


def _refused(_: Request, error: HTTPException) -> JSONResponse:
    return problem(error.status_code, str(error.detail), headers=error.headers)


def explain_errors(app: FastAPI) -> None:
    """Have the application answer our errors, and FastAPI's own, in this form."""
    app.exception_handler(StepgraphError)(_ours)
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(HTTPException)(_refused)
