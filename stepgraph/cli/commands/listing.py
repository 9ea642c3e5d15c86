"""The commands that list what a store holds. They load none of the user's code."""

import sys
from collections.abc import Sequence
from typing import Annotated, cast

from typer import Option

from stepgraph.archive.results import Run, ThreadInfo
from stepgraph.cli import options as opt
from stepgraph.cli.parsing import age, metadata_pairs
from stepgraph.cli.targets import open_archive
from stepgraph.cli.terminal.formatting import cost_text, inbox_text, moment, pause_summary, show_pause, status_part
from stepgraph.cli.terminal.screen import Part, Screen, print_json
from stepgraph.stores.base import Status
from stepgraph.views.json_text import json_text
from stepgraph.views.plain import plain

ROWS = 50


def row_limit(limit: int | None, everything: bool) -> int | None:
    """How many rows to list, or None for all."""
    if limit is None and not everything:
        return ROWS
    return limit


def say_there_is_more(what: str) -> None:
    """Say that a listing was cut, and how to get the rest."""
    Screen(sys.stderr).line((f"There are {what}. Give --limit N or --all.", "dim"))


def _statuses(given: list[str] | None) -> list[Status] | None:
    """The words of each `--status`. The archive refuses one that is no status."""
    if not given:
        return None
    return [cast(Status, word.strip()) for word in ",".join(given).split(",")]


def waiting_as_json(info: ThreadInfo) -> dict[str, object]:
    """What a thread has yet to do by itself."""
    return {"due": info.due, "queue": info.queue, "inbox": info.inbox}


def _as_json(info: ThreadInfo) -> dict[str, object]:
    shown: dict[str, object] = plain(info)
    if isinstance(info, Run):
        shown |= {"usage": info.usage, "cost": info.cost}
    return shown | waiting_as_json(info)


def _note(info: ThreadInfo) -> str:
    waits = [f"{pause.kind}: {pause_summary(pause)}" for pause in info.pauses]
    waits += map(inbox_text, info.inbox)
    metadata = json_text(info.metadata) if info.metadata else ""
    return "  ".join(filter(None, (info.error, "; ".join(waits), metadata)))


def _columns(info: ThreadInfo, *, with_due: bool) -> dict[str, Part]:
    columns: dict[str, Part] = {"THREAD": info.thread, "STATUS": status_part(info.status)}
    columns["CHANGED"] = moment(info.updated)
    if with_due:
        columns["DUE"] = "" if info.due is None else moment(info.due)
    if isinstance(info, Run):
        columns["TOKENS"] = f"{info.usage.total_tokens:,}"
        columns["COST"] = cost_text(info.cost)
    return columns | {"NOTE": _note(info)}


def _print_threads(found: Sequence[ThreadInfo]) -> None:
    if not found:
        Screen(sys.stderr).line("No threads.")
        return
    with_due = any(info.due is not None for info in found)
    rows = [_columns(info, with_due=with_due) for info in found]
    Screen(sys.stdout).table(list(rows[0]), [list(row.values()) for row in rows])


def threads(
    status: Annotated[
        list[str] | None,
        Option("--status", metavar="STATUS", help="running, paused, completed, failed, cancelled or stalled."),
    ] = None,
    metadata: opt.Metadata = None,
    older_than: opt.OlderThan = None,
    newer_than: Annotated[
        str | None, Option("--newer-than", metavar="AGE", help="Only threads changed within this time, such as 2h.")
    ] = None,
    limit: opt.Limit = None,
    offset: Annotated[int, Option("--offset", min=0, metavar="N", help="Skip this many.")] = 0,
    all: opt.All = False,
    usage: Annotated[bool, Option("--usage", help="Add tokens and cost, which reads each thread.")] = False,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """List threads, most recently changed first."""
    most = row_limit(limit, all or json)
    with open_archive(store) as archive:
        found = archive.threads(
            _statuses(status),
            metadata=metadata_pairs(metadata),
            older_than=age(older_than, "--older-than"),
            newer_than=age(newer_than, "--newer-than"),
            limit=None if most is None else most + 1,
            offset=offset,
        )
        shown = found[:most]
        if usage:
            shown = [archive.get(info.thread) for info in shown]
        if json:
            return print_json([_as_json(info) for info in shown])
        _print_threads(shown)
    if most is not None and len(found) > most:
        say_there_is_more("more threads")


def pauses(
    thread: Annotated[str | None, Option("--thread", metavar="THREAD", help="Only this thread's.")] = None,
    metadata: opt.Metadata = None,
    limit: opt.Limit = None,
    all: opt.All = False,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """List what waits for an answer, oldest first."""
    most, wanted = row_limit(limit, all or json), metadata_pairs(metadata)
    with open_archive(store) as archive:
        if thread is None:
            found = archive.pauses(metadata=wanted, limit=None if most is None else most + 1)
        else:
            run = archive.get(thread)
            found = run.pauses if wanted.items() <= run.metadata.items() else []
    if json:
        return print_json(found[:most])
    if not found:
        return Screen(sys.stderr).line("No open pauses.")
    # People approve from this list, so it is no table: that would cut the arguments.
    screen = Screen(sys.stdout)
    with screen.console:
        for pause in found[:most]:
            screen.line(
                ("Thread ", "dim"), (json_text(pause.thread), "bold"), (f", since {moment(pause.created)}", "dim")
            )
            show_pause(screen, pause)
            screen.line()
    if most is not None and len(found) > most:
        say_there_is_more("more pauses")
