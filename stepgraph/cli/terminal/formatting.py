"""How calls, pauses, messages and times read at the terminal."""

import math
import os
import shlex
import time
from collections.abc import Iterable

from stepgraph.archive.results import InboxItem, Run
from stepgraph.cli.options import STORE_VARIABLE
from stepgraph.cli.terminal.escapes import one_line
from stepgraph.cli.terminal.screen import Screen
from stepgraph.graphs.control import UNDO
from stepgraph.journal.outcomes import Pause
from stepgraph.models.messages import AssistantMessage, Message, ToolCall, ToolMessage
from stepgraph.usage import Usage
from stepgraph.views.json_text import as_text, json_text

STATUS_STYLES = {"completed": "green", "failed": "red", "paused": "yellow", "stalled": "magenta", "running": "cyan"}
PAUSE_TITLES = {
    "approval": "Approval needed",
    "in_doubt": "In doubt",
    "question": "Question",
    "breakpoint": "Breakpoint",
    "signal": "Waiting for a signal",
    "timer": "Sleeping",
}
UNANSWERABLE = ("signal", "timer")
"""The kinds of pause that end by a signal or by the clock, and that nobody is asked about."""


def status_part(status: str) -> tuple[str, str]:
    """A status, with its colour."""
    return status, STATUS_STYLES.get(status, "dim")


def counted(count: int, noun: str) -> str:
    """A number and its noun: "1 thread", "2 threads"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def moment(at: float) -> str:
    """A time, in the local time zone."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def duration(seconds: float) -> str:
    """A length of time."""
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def place(where: Iterable[str], node: str) -> str:
    """A node with the child graphs around it: "outer/inner"."""
    return one_line("/".join((*where, "undo" if node == UNDO else node)))


def name_text(name: object) -> str:
    """A tool's or an argument's name, in quotes unless nothing can hide in it."""
    quoted = json_text(str(name))
    return str(name) if str(name).isidentifier() and quoted[1:-1] == name else quoted


def call_text(call: ToolCall) -> str:
    """A call on one line, as Python would write it."""
    arguments = ", ".join(f"{name_text(name)}={json_text(value)}" for name, value in call.arguments.items())
    return f"{name_text(call.name)}({arguments})"


def message_text(message: Message) -> str:
    """A message's text, its files and its calls."""
    calls = message.tool_calls if isinstance(message, AssistantMessage) else ()
    files = [f"[{file.name or file.media_type}]" for file in getattr(message, "files", ())]
    return "\n".join(filter(None, [message.content, *files, *map(call_text, calls)]))


def speaker(message: Message) -> str:
    """Who a message is from: its role, or a tool's name."""
    if isinstance(message, ToolMessage):
        return one_line(f"{message.name or 'tool'}{' (error)' if message.is_error else ''}")
    return message.role


def usage_text(usage: Usage) -> str:
    """Token counts, with the parts that are not zero: "1,200 in (1,000 cached), 80 out"."""
    read, written = f"{usage.input_tokens:,} in", f"{usage.output_tokens:,} out"
    if usage.cached_tokens:
        read += f" ({usage.cached_tokens:,} cached)"
    if usage.reasoning_tokens:
        written += f" ({usage.reasoning_tokens:,} reasoning)"
    other = f", {usage.other_tokens:,} other" if usage.other_tokens else ""
    return f"{read}, {written}{other}"


def cost_text(cost: float | None) -> str:
    """A cost, in the currency of the prices. A small one keeps three digits, so that it does not read as nothing."""
    if cost is None:
        return "unknown"
    if 0 < cost < 0.1:
        return f"{cost:.{2 - math.floor(math.log10(cost))}f}"
    return f"{cost:,.2f}"


def pause_summary(pause: Pause) -> str:
    """What a pause is about, in a few words."""
    if pause.kind == "breakpoint":
        return f"{pause.value} {place(pause.where, pause.node)}"
    if pause.kind == "timer":
        return f"at {place(pause.where, pause.node)}"
    return call_text(pause.value) if isinstance(pause.value, ToolCall) else as_text(pause.value)


def inbox_text(item: InboxItem) -> str:
    """Stored input or a signal that has not been used yet."""
    if item.kind == "signal":
        return f"signal {json_text(item.name)}: {json_text(item.value)}"
    title = "steering input" if item.kind == "steer" else "queued input"
    if item.not_before is not None:
        title += f", due {moment(item.not_before)}"
    said = " ".join(message_text(message) for message in messages_of(item.value))
    return f"{title}: {json_text(said or item.value)}"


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
    remarks = [f"pause {one_line(pause.id)}"]
    remarks.append(pause_summary(pause) if pause.kind == "breakpoint" else f"at {place(pause.where, pause.node)}")
    if pause.deadline is not None:
        word = "until" if pause.kind == "timer" else "open until"
        remarks.append(f"{word} {moment(pause.deadline)}")
    screen.line((PAUSE_TITLES[pause.kind], "bold yellow"), (f"  {', '.join(remarks)}", "dim"))
    if pause.kind not in ("breakpoint", "timer"):
        show_value(screen, pause.value)
    for name, detail in pause.details.items():
        screen.line((f"  {name_text(name)}: ", "yellow"), json_text(detail))
    if pause.kind == "in_doubt" and "source" not in pause.details:
        screen.line(("  It started and left no result, so it may or may not have had its effect.", "yellow"))


def show_messages(screen: Screen, messages: Iterable[Message]) -> None:
    """Print a conversation."""
    for message in messages:
        style = "bold green" if message.role == "user" else "cyan"
        screen.line((f"{speaker(message)}> ", style), message_text(message).replace("\n", "\n  "))


def messages_of(state: object) -> list[Message]:
    """The conversation in a state or an update, if it has one."""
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
