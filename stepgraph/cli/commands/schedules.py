"""The commands for schedules: schedule, schedules and unschedule."""

import sys
from typing import Annotated

from typer import Argument, Option

from stepgraph.archive.schedules import stored_schedules
from stepgraph.cli import options as opt
from stepgraph.cli.parsing import input_of, metadata_pairs
from stepgraph.cli.targets import Target, open_archive
from stepgraph.cli.terminal.escapes import one_line
from stepgraph.cli.terminal.formatting import moment
from stepgraph.cli.terminal.screen import Screen, print_json

Name = Annotated[str, Argument(metavar="NAME", help="The schedule's name.")]


def schedule(
    app: opt.App,
    name: Name,
    cron: Annotated[str, Argument(metavar="CRON", help="Minute, hour, day, month and weekday, in quotes.")],
    text: opt.Text = None,
    input: opt.Input = None,
    timezone: Annotated[str, Option("--timezone", metavar="ZONE", help="Such as Europe/Paris.")] = "UTC",
    metadata: opt.Metadata = None,
    queue: opt.Queue = "stepgraph",
    store: opt.Store = None,
    json: opt.Json = False,
    debug: opt.Debug = False,
) -> None:
    """Have the workers start threads on a timetable."""
    from stepgraph.workers import Client

    given, pairs = input_of(text, input), metadata_pairs(metadata)
    with Target(app).runtime(store, create=True) as runtime:
        stored = Client(runtime, queue=queue).schedule(name, cron, given, timezone=timezone, metadata=pairs)
    if json:
        return print_json(stored)
    Screen(sys.stdout).line(
        f"A worker of the queue {queue!r} starts the next thread of {one_line(name)} at {moment(stored.due)}."
    )


def list_schedules(store: opt.Store = None, json: opt.Json = False) -> None:
    """List the schedules of all queues."""
    with open_archive(store) as archive:
        json_format = archive.reader.json_format
        found = [each.public(name, json_format) for name, each in stored_schedules(archive.store).items()]
    if json:
        return print_json(found)
    if not found:
        return Screen(sys.stderr).line("No schedules.")
    rows = [
        [each.name, each.cron, each.timezone, each.queue, moment(each.due), each.error or each.last_thread or ""]
        for each in found
    ]
    Screen(sys.stdout).table(["NAME", "CRON", "TIMEZONE", "QUEUE", "NEXT", "LAST"], rows)


def unschedule(name: Name, store: opt.Store = None) -> None:
    """Remove a schedule. The threads that it has started go on."""
    from stepgraph.workers.scheduler import remove_schedule

    with open_archive(store) as archive:
        remove_schedule(archive.store, name)
    Screen(sys.stdout).line(f"Removed the schedule {one_line(name)}.")
