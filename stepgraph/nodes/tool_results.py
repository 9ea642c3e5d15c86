"""From what a tool returned or raised to the update of its task: a result for the model, and changes to the state.

The updates of one round are then reconciled, so that no call's change is lost without the model being told.
"""

import logging
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from stepgraph.data.comparing import same
from stepgraph.data.kinds import Value
from stepgraph.graphs.control import Command
from stepgraph.journal.outcomes import Failure
from stepgraph.models.convert import arguments_text
from stepgraph.models.files import File
from stepgraph.models.messages import ToolMessage
from stepgraph.nodes.events import ToolFinished
from stepgraph.nodes.state import Changes, OpenCall, Outcome, joined_updates, writes_in
from stepgraph.redaction import describe_error
from stepgraph.runtime.context import Context
from stepgraph.state.updates import Entries, Overwrite, Writes
from stepgraph.tools.results import ToolResult, as_text
from stepgraph.tools.tool import Tool

log = logging.getLogger("stepgraph.tools")

_NOTHING_ELSE: ToolResult[object] = ToolResult()
"""What a tool that returns a plain value has to say besides."""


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
    result = _NOTHING_ELSE
    if isinstance(value, ToolResult):
        result, value = value, value.value
    try:
        text, files = _rendered(tool, value)
    except Exception as error:
        # The tool has had its effect, so this is no cause for a retry.
        return failed(each, error, ctx, "The tool ran, but its result could not be converted. ")
    call = each.call
    message = ToolMessage(
        text, call_id=call.id, name=call.name, is_error=result.is_error, files=files, artifact=result.artifact
    )
    is_direct = tool.return_direct and not result.is_error
    outcome: Outcome = "direct" if is_direct else "ok"
    changes = _ended(each, message, "error" if result.is_error else outcome, ctx)
    if is_direct:
        changes["direct"] = {call.id: value}
    return joined_updates([changes, result.update]) if result.update else changes


def _rendered(tool: Tool, value: object) -> tuple[str, list[File]]:
    """The text and the files that the model gets for a value."""
    if type(value) is Command:
        raise TypeError("A tool cannot return a Command. To change the state, return ToolResult(value, update=...).")
    if not isinstance(value, (list, tuple, File)):
        return tool.render(value), []
    parts = [value] if isinstance(value, File) else value
    files = [part for part in parts if isinstance(part, File)]
    if not files or tool.convert is not None:
        return tool.render(value), files
    return "\n".join(as_text(part) for part in parts if not isinstance(part, File)), files


def result_message(update: Mapping[str, object]) -> ToolMessage:
    """The result in the update of a call's task. The tool's own messages, if it added any, come after it."""
    message: ToolMessage = writes_in(update["messages"])[0][0]
    return message


def _replaces(name: str, change: object, reduced: Container[str]) -> bool:
    """Whether a write sets its field, rather than adding to it."""
    return type(change) is Overwrite or (name not in reduced and type(change) is not Entries)


def in_sequence(updates: Sequence[Mapping[str, Value]], reduced: Container[str]) -> list[Changes]:
    """Updates that can be merged in one step, and that have the effect of these made one after another."""
    combined = [dict(update) for update in updates]
    writers: dict[str, list[Changes]] = {}
    for update in combined:
        for name, change in list(update.items()):
            earlier = writers.setdefault(name, [])
            if _replaces(name, change, reduced):
                while earlier:
                    del earlier.pop()[name]
            elif name not in reduced and earlier and type(earlier[-1][name]) is not Entries:
                start, *entries = writes_in(earlier.pop().pop(name))
                update[name] = Writes([start if type(start) is Overwrite else Overwrite(start), *entries, change])
            earlier.append(update)
    return combined


def side_by_side(updates: Sequence[Mapping[str, Value]], reduced: Container[str]) -> list[Mapping[str, Value]]:
    """These updates, but that a call loses its changes if it sets a field that an earlier call has set."""
    kept: list[Mapping[str, Value]] = []
    setters: dict[str, Mapping[str, Value]] = {}
    for update in updates:
        exclusive = [name for name, change in update.items() if name not in reduced or type(change) is Overwrite]
        shared = [name for name in exclusive if name in setters and _conflict(setters[name][name], update[name])]
        if lost := [name for name in shared if not same(setters[name][name], update[name])]:
            kept.append(_without_changes(update, lost[0], result_message(setters[lost[0]]).name))
            continue
        # Two calls that set the same value agree, and one write is enough.
        kept.append({name: change for name, change in update.items() if name not in shared})
        setters = dict.fromkeys(exclusive, update) | setters
    return kept


def _conflict(one: object, other: object) -> bool:
    return not (type(one) is Entries and type(other) is Entries)


def _without_changes(update: Mapping[str, Value], field: str, rival: str) -> Changes:
    message = result_message(update)
    remark = (
        f"[This call ran, but its changes to the state were not kept: a call to {rival!r} in the same reply also set "
        f"{field!r}. Make such calls one at a time.]"
    )
    told = replace(message, content=f"{message.content}\n{remark}", is_error=True)
    each: OpenCall = writes_in(update["calls"])[0][message.call_id]
    return {"messages": [told], "calls": {message.call_id: each.ended("ok")}}
