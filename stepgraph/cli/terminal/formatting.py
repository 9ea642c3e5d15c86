"""How calls, pauses, messages and times read at the terminal."""

import os
import shlex
import time
from collections.abc import Iterable

from stepgraph.archive.results import Run
from stepgraph.cli.options import STORE_VARIABLE
from stepgraph.cli.terminal.escapes import as_text, json_text, one_line
from stepgraph.cli.terminal.screen import Screen
from stepgraph.journal.outcomes import Pause
from stepgraph.models.messages import AssistantMessage, Message, ToolCall, ToolMessage

STATUS_STYLES = {"completed": "green", "failed": "red", "paused": "yellow", "stalled": "magenta", "running": "cyan"}
PAUSE_TITLES = {
    "approval": "Approval needed",
    "in_doubt": "In doubt",
    "question": "Question",
    "breakpoint": "Breakpoint",
}


def status_part(status: str) -> tuple[str, str]:
    return status, STATUS_STYLES.get(status, "dim")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def place(where: Iterable[str], node: str) -> str:
    return one_line("/".join((*where, node)))


def name_text(name: object) -> str:
    """A tool's or an argument's name, in quotes unless nothing can hide in it."""
    quoted = json_text(str(name))
    return str(name) if str(name).isidentifier() and quoted[1:-1] == name else quoted


def call_text(call: ToolCall) -> str:
    arguments = ", ".join(f"{name_text(name)}={json_text(value)}" for name, value in call.arguments.items())
    return f"{name_text(call.name)}({arguments})"


def message_text(message: Message) -> str:
    calls = message.tool_calls if isinstance(message, AssistantMessage) else ()
    return "\n".join(filter(None, [message.content, *map(call_text, calls)]))


def speaker(message: Message) -> str:
    if isinstance(message, ToolMessage):
        return one_line(f"{message.name or 'tool'}{' (error)' if message.is_error else ''}")
    return message.role


def pause_summary(pause: Pause) -> str:
    if pause.kind == "breakpoint":
        return f"{pause.value} {place(pause.where, pause.node)}"
    return call_text(pause.value) if isinstance(pause.value, ToolCall) else as_text(pause.value)


def show_value(screen: Screen, value: object) -> None:
    """All of it, indented. A call has a line for each argument, as JSON, so that no character can hide."""
    if isinstance(value, ToolCall):
        screen.line("  ", (name_text(value.name), "bold"), "" if value.arguments else " (no arguments)")
        for name, argument in value.arguments.items():
            screen.line((f"    {name_text(name)}: ", "cyan"), json_text(argument, 2).replace("\n", "\n    "))
    else:
        screen.line("  ", as_text(value, 2).replace("\n", "\n  "))


def show_pause(screen: Screen, pause: Pause) -> None:
    """The whole of what is asked. Nothing is ever cut."""
    at = pause_summary(pause) if pause.kind == "breakpoint" else f"at {place(pause.where, pause.node)}"
    due = "" if pause.deadline is None else f", open until {moment(pause.deadline)}"
    screen.line((PAUSE_TITLES[pause.kind], "bold yellow"), (f"  pause {one_line(pause.id)}, {at}{due}", "dim"))
    if pause.kind != "breakpoint":
        show_value(screen, pause.value)
    if pause.kind == "in_doubt":
        screen.line(("  It started and left no result, so it may or may not have had its effect.", "yellow"))


def show_messages(screen: Screen, messages: Iterable[Message]) -> None:
    for message in messages:
        style = "bold green" if message.role == "user" else "cyan"
        screen.line((f"{speaker(message)}> ", style), message_text(message).replace("\n", "\n  "))


def messages_of(state: object) -> list[Message]:
    found = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", None)
    return [each for each in found if isinstance(each, Message)] if isinstance(found, list) else []


def output_of(run: Run) -> object:
    """A graph that has no output field gives its state."""
    return run.output if run.topology.output else run.state


def command_line(*words: str, store: str | None) -> str:
    """A command to copy. A URL is left out, since it may hold a password."""
    if store is not None and store != os.environ.get(STORE_VARIABLE):
        words += ("--store", "URL" if "://" in store else store)
    return one_line(shlex.join(("stepgraph", *words)))
