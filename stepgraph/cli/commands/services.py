"""The commands that keep running: serve and worker."""

import sys
from typing import Annotated

from typer import Option

from stepgraph.cli import options as opt
from stepgraph.cli.exits import CommandError, needs_extra
from stepgraph.cli.targets import Target
from stepgraph.cli.terminal.screen import Screen


def _check_temporal(temporal: str | None, namespace: str | None) -> None:
    if temporal is not None:
        with needs_extra("temporal"):
            import temporalio  # noqa: F401
    elif namespace is not None:
        raise CommandError("--namespace is a setting of Temporal, so give --temporal too.")


def serve(
    app: opt.App,
    port: Annotated[int, Option("--port", min=0, max=65535, metavar="PORT", help="0 takes a free one.")] = 8642,
    reload: Annotated[bool, Option("--reload", help="Restart when a Python file changes.")] = False,
    origin: Annotated[
        list[str] | None, Option("--origin", metavar="URL", help="Another site whose pages may call. Repeatable.")
    ] = None,
    temporal: Annotated[
        str | None, Option("--temporal", metavar="HOST:PORT", help="Hand background runs to workers through it.")
    ] = None,
    queue: opt.Queue = "stepgraph",
    namespace: opt.Namespace = None,
    store: opt.Store = None,
    deps: opt.Deps = None,
    debug: opt.Debug = False,
) -> None:
    """Serve the inspector and the HTTP API on loopback."""
    with needs_extra("server"):
        from stepgraph.server import serve as run_server
    if reload:
        from stepgraph.cli.reloading import serve_with_reload

        return serve_with_reload(app, port)
    from stepgraph.workers import Client

    _check_temporal(temporal, namespace)
    target, screen = Target(app), Screen(sys.stdout)
    make_deps = target.deps(deps)

    def announce(url: str) -> None:
        screen.line("Open ", (url, "bold"))
        screen.line(("The address holds the token: whoever has it can approve calls. Ctrl-C stops the server.", "dim"))

    with target.runtime(store, create=True) as runtime:
        workers = Client(runtime, temporal, queue=queue, namespace=namespace) if temporal else None
        run_server(
            runtime, port=port, deps=make_deps, workers=workers, queue=queue, on_ready=announce, origins=origin or ()
        )


def worker(
    app: opt.App,
    temporal: Annotated[
        str | None, Option("--temporal", metavar="HOST:PORT", help="Be woken through it, as one of a fleet.")
    ] = None,
    queue: opt.Queue = "stepgraph",
    namespace: opt.Namespace = None,
    store: opt.Store = None,
    deps: opt.Deps = None,
    debug: opt.Debug = False,
) -> None:
    """Run submitted threads, and keep timers and schedules."""
    from stepgraph.workers import run_worker

    _check_temporal(temporal, namespace)
    target, screen = Target(app), Screen(sys.stdout)
    make_deps = target.deps(deps)

    def announce() -> None:
        screen.line(f"Working on the queue {queue!r}. Ctrl-C or SIGTERM stops at the end of a step.")

    with target.runtime(store, create=True) as runtime:
        run_worker(runtime, temporal, queue=queue, namespace=namespace, deps=make_deps, on_ready=announce)
