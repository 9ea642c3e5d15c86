"""`stepgraph import-langgraph`: the threads of a LangGraph checkpointer, brought into a store."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from stepgraph.cli import options as opt
from stepgraph.cli.exits import Code, CommandError, needs_extra
from stepgraph.cli.targets import Target, load_langgraph
from stepgraph.cli.terminal.screen import Screen, print_json, progress


def import_langgraph(
    old_app: Annotated[
        str, Argument(metavar="OLD_APP", help="file.py:name or module:name of the compiled LangGraph graph.")
    ],
    app: opt.App,
    thread: Annotated[
        list[str] | None, Option("--thread", metavar="THREAD", help="Only this thread. Repeatable.")
    ] = None,
    store: opt.Store = None,
    deps: opt.Deps = None,
    json: opt.Json = False,
    debug: opt.Debug = False,
) -> Code:
    """Bring a LangGraph checkpointer's threads over."""
    with needs_extra("langchain"):
        from stepgraph import interop
    target = Target(app)
    make_deps = target.deps(deps)
    with (
        load_langgraph(old_app) as compiled,
        target.runtime(store, create=True) as runtime,
        progress("Importing") as advance,
        redirect_stdout(sys.stderr),
    ):
        if not runtime.store.encoded:
            raise CommandError(
                f"The Runtime of {app} keeps its threads in memory, so they would be lost. Give --store."
            )
        given = make_deps() if make_deps else None
        report = interop.import_langgraph(compiled, runtime, threads=thread or None, deps=given, progress=advance)
    if json:
        print_json(asdict(report))
    else:
        Screen(sys.stdout).line(str(report))
    return Code.FAILED if report.skipped or report.skipped_memories else Code.OK
