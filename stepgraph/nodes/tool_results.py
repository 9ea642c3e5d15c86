"""From what a tool returned or raised to the update of its task: a result for the model, and changes to the state."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from stepgraph.graphs.control import Command
from stepgraph.journal.outcomes import Failure
from stepgraph.models.convert import arguments_text
from stepgraph.models.files import File
from stepgraph.models.messages import ToolMessage
from stepgraph.nodes.events import ToolFinished
from stepgraph.nodes.state import Changes, OpenCall, Outcome
from stepgraph.redaction import describe_error
from stepgraph.runtime.context import Context
from stepgraph.state.updates import Writes
from stepgraph.tools.results import ToolResult, as_text
from stepgraph.tools.tool import Tool

log = logging.getLogger("stepgraph.tools")


def ended(each: OpenCall, text: str, outcome: Outcome, ctx: Context) -> Changes:
    """The update that ends a call with this text as its result."""
    is_error = outcome not in ("ok", "direct")
    return _ended(each, ToolMessage(text, call_id=each.call.id, name=each.call.name, is_error=is_error), outcome, ctx)


def _ended(each: OpenCall, message: ToolMessage, outcome: Outcome, ctx: Context) -> Changes:
    if each.edited:
        remark = f"[A reviewer changed the arguments to {arguments_text(each.call.arguments)}]"
        message = replace(message, content=f"{remark}\n{message.content}")
    if ctx.streaming:
        ctx.emit(ToolFinished(each.call, message))
    return {"messages": [message], "calls": {each.call.id: each.ended(outcome)}}


def failed(each: OpenCall, error: Exception, ctx: Context, preface: str = "") -> Changes:
    """The update that ends a call whose tool has raised."""
    log.warning("The tool %r failed in thread %r.", each.call.name, ctx.thread, exc_info=error)
    ctx.scratch[Failure, each.call.id] = error
    return ended(replace(each, failure=Failure.of(ctx.node, error)), preface + describe_error(error), "failed", ctx)


def returned(each: OpenCall, tool: Tool, value: object, ctx: Context) -> Changes:
    """The update that ends a call whose tool has given this value."""
    result = value if isinstance(value, ToolResult) else ToolResult(value)
    try:
        text, files = _rendered(tool, result.value)
    except Exception as error:
        # The tool has had its effect, so this is no cause for a retry.
        return failed(each, error, ctx, "The tool ran, but its result could not be converted. ")
    call = each.call
    message = ToolMessage(
        text, call_id=call.id, name=call.name, is_error=result.is_error, files=files, artifact=result.artifact
    )
    is_direct = tool.return_direct and not result.is_error
    changes = _ended(each, message, "direct" if is_direct else "ok", ctx)
    if is_direct:
        changes["direct"] = {call.id: result.value}
    for name, change in (result.update or {}).items():
        changes[name] = Writes([changes[name], change]) if name in changes else change
    return changes


def _rendered(tool: Tool, value: object) -> tuple[str, list[File]]:
    """The text and the files that the model gets for a value."""
    if type(value) is Command:
        raise TypeError("A tool cannot return a Command. To change the state, return ToolResult(value, update=...).")
    parts = value if isinstance(value, list | tuple) else [value]
    files = [part for part in parts if isinstance(part, File)]
    if not files or tool.convert is not None:
        return tool.render(value), files
    return "\n".join(as_text(part) for part in parts if not isinstance(part, File)), files


def result_message(update: Mapping[str, object]) -> ToolMessage:
    """The result in the update of a call's task. The tool's own messages, if it added any, come after it."""
    written = update["messages"]
    own = written.values[0] if isinstance(written, Writes) else written
    assert isinstance(own, list)
    message: ToolMessage = own[0]
    return message
