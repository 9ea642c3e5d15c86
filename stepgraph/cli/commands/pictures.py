"""The commands that make something to look at: draw and report."""

import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from stepgraph.cli import options as opt
from stepgraph.cli.exits import CommandError
from stepgraph.cli.targets import Target, open_archive
from stepgraph.cli.terminal.screen import Screen, progress
from stepgraph.views import picture, reports


def draw(
    app: opt.OptionalApp = None,
    thread: Annotated[str | None, Option("--thread", metavar="THREAD", help="Draw this stored run.")] = None,
    against: Annotated[
        str | None, Option("--against", metavar="APP", help="Draw what has changed since this older graph.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write a .svg, .png, .dot or .mmd file.")
    ] = None,
    format: Annotated[
        Literal["mermaid", "dot", "svg"] | None, Option("--format", help="What to print. By default mermaid.")
    ] = None,
    fold: Annotated[
        bool | None, Option("--fold/--unfold", help="Child graphs as single boxes, or open. By default by size.")
    ] = None,
    store: opt.Store = None,
    debug: opt.Debug = False,
) -> None:
    """Draw a graph, a run, or the change between graphs."""
    if (app is None) == (thread is None) or (against and thread):
        raise CommandError("Draw one of: APP, APP --against OLD_APP, or --thread THREAD.")
    if output and format:
        raise CommandError("The ending of --output gives the format, so leave out --format.")
    with ExitStack() as stack:
        subject: Any
        if app is None:
            subject = stack.enter_context(open_archive(store)).get(str(thread))
        else:
            subject = Target(app).graph if against is None else Target(against).graph.diff(Target(app).graph)
        drawn = picture.draw(subject, fold=fold)
        if output is None:
            return Screen(sys.stdout).line(getattr(drawn, format or "mermaid").rstrip("\n"))
        drawn.save(output)
    Screen(sys.stdout).line(f"Wrote {output}.")


def report(
    thread: opt.Thread,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="The file to write. By default THREAD.html.")
    ] = None,
    store: opt.Store = None,
) -> None:
    """Write a thread as one HTML page that works offline."""
    # A thread's name may come from anyone, so it cannot choose the folder.
    output = output or Path(re.sub(r"[^\w-]+", "_", thread)[:60] + ".html")
    with open_archive(store) as archive, progress("Writing the report"):
        reports.report(archive.get(thread)).save(output)
    Screen(sys.stdout).line(f"Wrote {output}.")
