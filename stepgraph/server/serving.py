"""`serve`: the application on a loopback port, until it is interrupted."""

import os
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Literal
from urllib.parse import urlencode

import uvicorn
from fastapi import FastAPI

from stepgraph.errors import StepgraphError
from stepgraph.keywords import suggests_keywords
from stepgraph.runtime.runtime import Runtime
from stepgraph.server.app import PATIENCE, create_app
from stepgraph.server.runs import Workers
from stepgraph.server.runs.deps import MakeDeps
from stepgraph.server.tokens import lasting_token
from stepgraph.workers.settings import DEFAULT_QUEUE


class Server(uvicorn.Server):
    """Uvicorn's server, which says when it listens and lets steps finish when it stops."""

    def __init__(self, app: FastAPI, on_ready: Callable[[], object]) -> None:
        # An access log would hold the token.
        super().__init__(uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=2))
        self._runs, self._on_ready = app.state.service.runs, on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Uvicorn waits for open requests, and those wait for their runs.
        await self._runs.close(PATIENCE)
        await super().shutdown(sockets)


def listen(port: int, host: str = "127.0.0.1") -> socket.socket:
    """A socket that listens on this loopback port. Raises StepgraphError."""
    if not 0 <= port <= 65535:
        raise StepgraphError(f"A port is a number from 0 to 65535, not {port}.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise StepgraphError(f"Cannot listen on port {port}: {reason}. Choose another, or 0 for any.") from error
    # asyncio sets this only on sockets that name their protocol. Without it, each reply's body waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _announce(url: str) -> None:
    print(f"The inspector is at {url}", flush=True)


@suggests_keywords
def serve(
    runtime: Runtime,
    *,
    port: int = 8642,
    deps: MakeDeps | None = None,
    workers: Workers | Literal[False] | None = None,
    queue: str = DEFAULT_QUEUE,
    on_ready: Callable[[str], object] | None = None,
    fields: Collection[str] = (),
    token: str | None = None,
    origins: Collection[str] = (),
) -> None:
    """Serve a runtime on 127.0.0.1, until Ctrl-C or SIGTERM. Runs then stop after their steps.

    Args:
        runtime: The graph and its store.
        port: The port to listen on. 0 takes any free one.
        deps: A function that makes the `deps` of each run or resume.
        workers: A `stepgraph.workers.Client` that takes the runs that nobody waits for. By default the server runs an
            embedded worker. With False there is no worker at all.
        queue: The embedded worker's queue.
        on_ready: Is given the inspector's address, with the token in it, once the server listens. By default that
            address is printed.
        fields: The fields of the state that requests may set with `fields`.
        token: What requests must send as a Bearer. By default one is generated, and kept for this port.
        origins: Other sites whose pages may call, such as a front end at "http://localhost:3000".

    Raises:
        StepgraphError: If it cannot listen on the port.
    """
    with listen(port) as listener, suppress(KeyboardInterrupt):
        port = listener.getsockname()[1]
        token = lasting_token(port) if token is None else token
        app = create_app(runtime, deps=deps, workers=workers, queue=queue, fields=fields, token=token, origins=origins)
        url = f"http://127.0.0.1:{port}/?{urlencode({'token': app.state.token})}"
        Server(app, lambda: (on_ready or _announce)(url)).run([listener])
