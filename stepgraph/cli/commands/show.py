"""`stepgraph show`: one thread, or one of its checkpoints, from the store alone."""

import sys
from collections import deque
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Option

from stepgraph.archive.history import Checkpoint
from stepgraph.archive.results import Run
from stepgraph.cli import options as opt
from stepgraph.cli.commands.listing import row_limit, say_there_is_more
from stepgraph.cli.exits import CommandError
from stepgraph.cli.targets import open_archive
from stepgraph.cli.terminal.escapes import json_text, one_line
from stepgraph.cli.terminal.formatting import (
    duration,
    message_text,
    messages_of,
    moment,
    place,
    show_messages,
    show_pause,
    show_value,
    speaker,
    status_part,
)
from stepgraph.cli.terminal.screen import Part, Screen, print_json
from stepgraph.graphs.answers import Decision
from stepgraph.journal.outcomes import Answered
from stepgraph.views.plain import plain


def show(
    thread: opt.Thread,
    at: Annotated[int | None, Option("--at", metavar="ID", help="Show this checkpoint in full.")] = None,
    messages: Annotated[bool, Option("--messages", help="Print the conversation in place of the steps.")] = False,
    state: opt.State = False,
    limit: opt.Limit = None,
    all: opt.All = False,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """Show how a thread stands, and its latest steps."""
    with open_archive(store) as archive:
        run = archive.get(thread)
        subject = run if at is None else _checkpoint(run, at)
        parts: dict[str, Any] = {}
        if messages:
            parts["messages"] = messages_of(subject.state)
        elif at is None:
            parts["history"] = deque(run.history(children=True), row_limit(limit, all or json))
        if state:
            parts["state"] = subject.state
        if json:
            return print_json(plain(subject) | parts)
        _print(Screen(sys.stdout), subject, parts)
        if parts.get("history") and parts["history"][0].id:
            say_there_is_more("earlier checkpoints")


def _checkpoint(run: Run, at: int) -> Checkpoint:
    for checkpoint in run.history(children=True):
        if checkpoint.id == at:
            return checkpoint
    raise CommandError(f"Thread {run.thread!r} has no checkpoint {at}. Its ids run from 0 to {run.checkpoint}.")


def _print(screen: Screen, subject: Run | Checkpoint, parts: dict[str, Any]) -> None:
    for title, *text in _facts_of_run(subject) if isinstance(subject, Run) else _facts_of_checkpoint(subject):
        screen.line((f"{title:10}", "bold"), *text)
    if parts.get("history"):
        screen.line()
        screen.table(("ID", "STEP", "TOOK", "WHAT HAPPENED"), map(_row, parts["history"]))
    if "messages" in parts:
        screen.line()
        show_messages(screen, parts["messages"])
    value = {"Output": subject.output} if isinstance(subject, Run) else {"Changes": subject.changes}
    for title, content in (value | {"State": parts.get("state")}).items():
        if content is not None:
            screen.line("\n", (title, "bold"))
            show_value(screen, content)
    for pause in subject.pauses if isinstance(subject, Run) else ():
        screen.line()
        show_pause(screen, pause)


def _facts_of_run(run: Run) -> Iterator[tuple[Part, ...]]:
    yield "Thread", one_line(run.thread)
    yield "Status", status_part(run.status)
    yield "Started", moment(run.created)
    yield "Changed", moment(run.updated)
    if run.metadata:
        yield "Metadata", json_text(run.metadata)
    if run.next:
        yield "Next", one_line(", ".join(run.next))
    if run.error:
        yield "Error", (one_line(run.error), "red")


def _facts_of_checkpoint(checkpoint: Checkpoint) -> Iterator[tuple[Part, ...]]:
    yield "ID", str(checkpoint.id)
    yield "Step", _step(checkpoint)
    yield "At", moment(checkpoint.at)
    if checkpoint.kind == "step":
        yield "Took", duration(checkpoint.seconds)
    if checkpoint.next:
        yield "Next", one_line(", ".join(checkpoint.next))
    for answered in checkpoint.answers:
        yield "Answer", json_text(answered.answer), one_line(f" by {answered.by}") if answered.by else ""
    for error in checkpoint.errors:
        yield "Error", (one_line(error), "red")


def _step(checkpoint: Checkpoint) -> str:
    name = place(checkpoint.where, ", ".join(checkpoint.nodes) or f"({checkpoint.kind})")
    labels = [label for labels in checkpoint.routes.values() for label in labels]
    return one_line(f"{name} -> {', '.join(dict.fromkeys(labels))}") if labels else name


def _answer(answered: Answered) -> str:
    answer = answered.answer
    if answered.pause.kind == "breakpoint":
        what = "continued"
    else:
        what = answer.decision.replace("_", " ") if isinstance(answer, Decision) else f"answered {json_text(answer)}"
    return f"{what} by {answered.by}" if answered.by else what


def _row(checkpoint: Checkpoint) -> tuple[Part, ...]:
    changes = checkpoint.changes
    notes = [*checkpoint.errors, *map(_answer, checkpoint.answers)]
    if said := messages_of(changes):
        notes += (f"{speaker(message)}: {message_text(message)}".replace("\n", " ") for message in said[-10:])
    elif not notes:
        # A tool loop's own records mean little at a glance. `--at` shows them.
        hidden = ("calls", "tally", "direct") if "calls" in changes or "tally" in changes else ()
        notes += (f"{name}={json_text(value)}" for name, value in changes.items() if name not in hidden)
    took = duration(checkpoint.seconds) if checkpoint.kind == "step" else ""
    return str(checkpoint.id), _step(checkpoint), (took, "dim"), ("; ".join(notes), "red" if checkpoint.errors else "")
