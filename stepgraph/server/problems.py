"""Errors as responses. Each has the body {"error": {"type": ..., "message": ...}}."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from stepgraph.errors import (
    GraphChangedError,
    PauseClosedError,
    PauseError,
    StateError,
    StepgraphError,
    StoreError,
    ThreadError,
    UnknownThreadError,
    WorkerError,
)
from stepgraph.server.callers import MissingRoleError
from stepgraph.views.plain import plain

log = logging.getLogger("stepgraph.server")

_STATUSES: dict[type, int] = {
    MissingRoleError: 403,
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
    kind = kind or HTTPStatus(status).phrase.replace(" ", "")
    return JSONResponse({"error": {"type": kind, "message": plain(message)}}, status, headers)


def _ours(_: Request, error: StepgraphError) -> JSONResponse:
    status = next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 500)
    if status < 500:
        return problem(status, str(error), type(error).__name__)
    log.error("A request failed.", exc_info=error)
    # The error of a store or of the workers may name files and hosts.
    about = f" with thread {error.thread!r}" if error.thread else ""
    return problem(status, f"The server could not go on{about}. Its log says why.", type(error).__name__)


def _invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    if isinstance(error.body, bytes):
        return problem(422, "Send the body as JSON, with Content-Type: application/json.", "InvalidRequest")
    faults = (f"{'.'.join(map(str, fault['loc']))[:100]}: {fault['msg']}." for fault in error.errors()[:5])
    return problem(422, " ".join(faults), "InvalidRequest")


def _refused(_: Request, error: HTTPException) -> JSONResponse:
    return problem(error.status_code, str(error.detail), headers=error.headers)


def explain_errors(app: FastAPI) -> None:
    app.exception_handler(StepgraphError)(_ours)
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(HTTPException)(_refused)
