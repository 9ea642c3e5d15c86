"""How a thread stands, as a tool result. It holds only what the caller's `View` lets through."""

from mcp import types

from stepgraph.archive.results import FINISHED, Run
from stepgraph.server.visibility import View
from stepgraph.views.json_text import as_text, json_text
from stepgraph.views.plain import JsonObject, plain

_WAITS_FOR = {
    "approval": "an approval",
    "in_doubt": "a decision about an interrupted call",
    "question": "the answer to a question",
    "signal": "a signal",
    "timer": "a set time",
    "breakpoint": "someone to continue it",
}
_UNFINISHED = {
    "running": "The agent is still working.",
    "stalled": "The turn was interrupted.",
    "cancelled": "The turn was cancelled.",
}


def _text(text: str) -> types.TextContent:
    return types.TextContent(type="text", text=plain(text))


def _how_to_go_on(thread: str, *, is_finished: bool) -> types.TextContent:
    if is_finished:
        return _text(f"To go on with this conversation, pass thread={json_text(thread)}.")
    return _text(f"To go on with this turn, call again with thread={json_text(thread)} and an empty message.")


def run_result(run: Run, view: View) -> types.CallToolResult:
    """The answer or the reason that there is none, and then how to go on."""
    shown = view.thread(run)
    summary: JsonObject = {"thread": run.thread, "status": run.status}
    if run.status == "completed":
        summary["output"] = shown["output"] if run.topology.output else view.state(run.state)
        text = as_text(summary["output"])
    elif run.status == "paused":
        summary["pauses"] = [{"kind": pause["kind"], "value": pause["value"]} for pause in shown["pauses"]]
        text = " ".join(["The agent has not finished.", *map(_wait, summary["pauses"])])
    else:
        text = _UNFINISHED.get(run.status) or shown["error"]
    if run.status not in FINISHED and any(item.kind != "signal" for item in run.inbox):
        text += " A later message is stored, and will be answered after this turn."
    return types.CallToolResult(
        content=[_text(text), _how_to_go_on(run.thread, is_finished=run.status in FINISHED)],
        structured_content=summary,
        is_error=run.status in ("failed", "stalled", "cancelled"),
    )


def _wait(pause: JsonObject) -> str:
    subject = pause["value"]
    if isinstance(subject, dict) and {"name", "arguments"} <= subject.keys():
        subject = {"name": subject["name"], "arguments": subject["arguments"]}
    about = "" if subject is None else f": {json_text(subject)}"
    return f"It waits for {_WAITS_FOR[pause['kind']]}{about}."


def error_result(message: str, thread: str) -> types.CallToolResult:
    """A refusal. `thread` is empty unless the caller reaches it."""
    content: list[types.ContentBlock] = [_text(message)]
    if thread:
        content.append(_how_to_go_on(thread, is_finished=False))
    return types.CallToolResult(content=content, is_error=True)
