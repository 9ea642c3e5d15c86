"""`stepgraph show`: one thread, or one of its checkpoints, from the store alone."""

import sys
from collections.abc import Iterator, Sequence
from typing import Annotated, TypedDict

from typer import Option

from stepgraph.archive.history import Checkpoint
from stepgraph.archive.results import Run
from stepgraph.cli import options as opt
from stepgraph.cli.commands.listing import row_limit, say_there_is_more, waiting_as_json
from stepgraph.cli.exits import CommandError
from stepgraph.cli.targets import open_archive
from stepgraph.cli.terminal.escapes import one_line
from stepgraph.cli.terminal.formatting import (
    cost_text,
    duration,
    inbox_text,
    message_text,
    messages_of,
    moment,
    place,
    show_messages,
    show_pause,
    show_value,
    speaker,
    status_part,
    usage_text,
)
from stepgraph.cli.terminal.screen import Part, Screen, print_json
from stepgraph.graphs.answers import Decision
from stepgraph.graphs.control import END
from stepgraph.journal.outcomes import Answered
from stepgraph.models.messages import Message
from stepgraph.views.json_text import json_text
from stepgraph.views.plain import plain

Fact = tuple[str, Part]
"""A line of the heading: its title and its text."""

LOOP_BOOKKEEPING = ("calls", "tally", "direct")
"""A tool loop's own fields. They mean little at a glance, so only `--at` shows them."""


class Parts(TypedDict, total=False):
    """What is shown below the heading."""

    history: Sequence[Checkpoint]
    messages: list[Message]
    state: object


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
        parts = Parts()
        if messages:
            parts["messages"] = messages_of(subject.state)
        elif at is None:
            most = row_limit(limit, all or json)
            parts["history"] = list(run.history(after=-1 if most is None else run.checkpoint - most, children=True))
        if state:
            parts["state"] = subject.state
        if json:
            print_json(_as_json(subject) | parts)
        else:
            _print(Screen(sys.stdout), subject, parts)


def _as_json(subject: Run | Checkpoint) -> dict[str, object]:
    shown: dict[str, object] = plain(subject) | {"usage": subject.usage, "cost": subject.cost}
    return shown | waiting_as_json(subject) if isinstance(subject, Run) else shown


def _checkpoint(run: Run, at: int) -> Checkpoint:
    for checkpoint in run.history(after=at - 1, children=True):
        if checkpoint.id == at:
            return checkpoint
    raise CommandError(f"Thread {run.thread!r} has no checkpoint {at}. Its ids run from 0 to {run.checkpoint}.")


def _print(screen: Screen, subject: Run | Checkpoint, parts: Parts) -> None:
    facts = _facts_of_run(subject) if isinstance(subject, Run) else _facts_of_checkpoint(subject)
    for title, text in facts:
        screen.line((f"{title:10}", "bold"), text)
    history = parts.get("history")
    if history:
        screen.line()
        screen.table(("ID", "STEP", "TOOK", "WHAT HAPPENED"), map(_row, history))
    if "messages" in parts:
        screen.line()
        show_messages(screen, parts["messages"])
    if isinstance(subject, Run):
        _print_section(screen, "Output", subject.output)
        _print_section(screen, "State", parts.get("state"))
        for pause in subject.pauses:
            screen.line()
            show_pause(screen, pause)
    else:
        _print_section(screen, "Changes", subject.changes)
        _print_section(screen, "State", parts.get("state"))
    if history and history[0].id > 0:
        say_there_is_more("earlier checkpoints")


def _print_section(screen: Screen, title: str, value: object) -> None:
    if value is not None:
        screen.line("\n", (title, "bold"))
        show_value(screen, value)


def _facts_of_run(run: Run) -> Iterator[Fact]:
    yield "Thread", one_line(run.thread)
    yield "Status", status_part(run.status)
    yield "Started", moment(run.created)
    yield "Changed", moment(run.updated)
    if run.forked_from:
        source, checkpoint = run.forked_from
        yield "Fork of", f"{one_line(source)} at checkpoint {checkpoint}"
    if run.metadata:
        yield "Metadata", json_text(run.metadata)
    yield from _spending(run)
    if run.next:
        yield "Next", one_line(", ".join(run.next))
    if run.due is not None:
        yield "Due", moment(run.due)
    if run.queue:
        yield "Queue", one_line(run.queue)
    for item in run.inbox:
        yield "Waiting", inbox_text(item)
    if run.error:
        yield "Error", (one_line(run.error), "red")


def _spending(subject: Run | Checkpoint) -> Iterator[Fact]:
    if subject.usage.total_tokens:
        yield "Tokens", usage_text(subject.usage)
        yield "Cost", cost_text(subject.cost)


def _facts_of_checkpoint(checkpoint: Checkpoint) -> Iterator[Fact]:
    yield "ID", str(checkpoint.id)
    yield "Step", _step(checkpoint)
    yield "At", moment(checkpoint.at)
    if checkpoint.kind == "step":
        yield "Took", duration(checkpoint.seconds)
    yield from _spending(checkpoint)
    if checkpoint.next:
        yield "Next", one_line(", ".join(checkpoint.next))
    for answered in checkpoint.answers:
        author = f" by {answered.by}" if answered.by else ""
        yield "Answer", json_text(answered.answer) + one_line(author)
    for error in checkpoint.errors:
        yield "Error", (one_line(error), "red")


def _step(checkpoint: Checkpoint) -> str:
    name = place(checkpoint.where, ", ".join(checkpoint.nodes) or f"({checkpoint.kind})")
    labels = ["END" if label == END else label for labels in checkpoint.routes.values() for label in labels]
    return one_line(f"{name} -> {', '.join(dict.fromkeys(labels))}") if labels else name


def _answer(answered: Answered) -> str:
    answer, pause = answered.answer, answered.pause
    if pause.kind == "timer":
        return "woke"
    if answered.by == "signal" and pause.kind == "signal":
        return f"got the signal {json_text(pause.value)}: {json_text(answer)}"
    if pause.kind == "breakpoint":
        what = "continued"
    elif isinstance(answer, Decision):
        what = answer.decision.replace("_", " ")
    else:
        what = f"answered {json_text(answer)}"
    return f"{what} by {answered.by}" if answered.by else what


def _what_happened(checkpoint: Checkpoint) -> str:
    """Its errors, answers and messages, or if it has none of those, its changes."""
    changes = checkpoint.changes
    notes = [*checkpoint.errors, *map(_answer, checkpoint.answers)]
    for message in messages_of(changes)[-10:]:
        notes.append(f"{speaker(message)}: {message_text(message)}".replace("\n", " "))
    if notes:
        return "; ".join(notes)
    is_tool_loop = "calls" in changes or "tally" in changes
    hidden = LOOP_BOOKKEEPING if is_tool_loop else ()
    return "; ".join(f"{name}={json_text(value)}" for name, value in changes.items() if name not in hidden)


def _row(checkpoint: Checkpoint) -> tuple[Part, ...]:
    took = duration(checkpoint.seconds) if checkpoint.kind == "step" else ""
    style = "red" if checkpoint.errors else ""
    return str(checkpoint.id), _step(checkpoint), (took, "dim"), (_what_happened(checkpoint), style)
