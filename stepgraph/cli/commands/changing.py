"""The commands that change one thread without running a node: fork, cancel and signal."""

import sys
from typing import Annotated

from typer import Argument, Option

from stepgraph.archive.results import Run
from stepgraph.cli import options as opt
from stepgraph.cli.answers import signer
from stepgraph.cli.commands.running import print_run, say_if_input_waits, say_next_command
from stepgraph.cli.parsing import json_object
from stepgraph.cli.targets import Target
from stepgraph.cli.terminal.escapes import one_line
from stepgraph.cli.terminal.formatting import command_line, status_part
from stepgraph.cli.terminal.screen import Screen
from stepgraph.errors import PauseError, ThreadError, did_you_mean
from stepgraph.graphs.readings import Readings, to_question
from stepgraph.runtime.runtime import Runtime
from stepgraph.views.json_text import json_text


def fork(
    app: opt.App,
    thread: opt.Thread,
    at: Annotated[int | None, Option("--at", metavar="ID", help="The checkpoint. By default the last.")] = None,
    update: Annotated[
        str | None, Option("--update", metavar="JSON", help="Changes to the copy's state, @file or @-.")
    ] = None,
    to: Annotated[str | None, Option("--to", metavar="THREAD", help="The copy's name. By default a new one.")] = None,
    by: opt.By = None,
    store: opt.Store = None,
    json: opt.Json = False,
    debug: opt.Debug = False,
) -> None:
    """Copy a thread up to a checkpoint, and print its name."""
    changes = None if update is None else json_object(update, "--update", '{"count": 3}')
    with Target(app).runtime(store) as runtime:
        try:
            copy = runtime.fork(thread, at, changes, to=to, by=signer(by, {}))
        except ThreadError as error:
            error.args = (str(error).replace("history()", "`stepgraph show`"),)
            raise
        if json:
            return print_run(copy)
        Screen(sys.stdout).line(one_line(copy.thread))
        if copy.status != "completed":
            say_next_command(Screen(sys.stderr), copy, command_line("resume", app, copy.thread, store=store))


def cancel(
    app: opt.App,
    thread: opt.Thread,
    drop_queued: Annotated[bool, Option("--drop-queued", help="Also drop the input that waits for it.")] = False,
    store: opt.Store = None,
    json: opt.Json = False,
    debug: opt.Debug = False,
) -> None:
    """End a thread's unfinished turn, even while it runs."""
    with Target(app).runtime(store) as runtime:
        result = runtime.cancel(thread, drop_queued=drop_queued)
        if json:
            return print_run(result)
        rest = ", so there was nothing to cancel." if result.status == "completed" else "."
        Screen(sys.stdout).line(f"Thread {one_line(thread)} is ", status_part(result.status), rest)
        say_if_input_waits(runtime, thread, app, store)


def signal(
    app: opt.App,
    thread: opt.Thread,
    name: Annotated[str, Argument(metavar="NAME", help="The signal's name.")],
    value: Annotated[str | None, Argument(metavar="[VALUE]", help="Its value, as text or JSON.")] = None,
    request_id: opt.RequestId = None,
    store: opt.Store = None,
    json: opt.Json = False,
    debug: opt.Debug = False,
) -> None:
    """Store a signal for a thread, and run nothing."""
    with Target(app).runtime(store) as runtime:
        result = _send(runtime, thread, name, [None] if value is None else to_question(value), request_id)
        if json:
            return print_run(result)
        Screen(sys.stdout).line(f"Stored the signal {json_text(name)} for thread {one_line(thread)}.")
        awaited = [pause.value for pause in result.pauses if pause.kind == "signal"]
        if name in awaited:
            say_next_command(Screen(sys.stderr), result, command_line("resume", app, thread, store=store))
        else:
            Screen(sys.stderr).line(f"The thread does not wait for it now, so it is kept.{did_you_mean(name, awaited)}")


def _send(runtime: Runtime, thread: str, name: str, readings: Readings, request_id: str | None) -> Run:
    """Send the first reading of the value that the waiting field takes."""
    refusals = []
    for reading in readings:
        try:
            return runtime.signal(thread, name, reading, request_id=request_id)
        except PauseError as refusal:
            refusals.append(refusal)
    raise refusals[0]
