"""The `tools` node. It runs each open call as a task of its own and writes every result, so they stay in call order."""

import copy
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from inspect import isawaitable
from typing import Any, Literal

from stepgraph.archive.results import Failure
from stepgraph.background import in_thread
from stepgraph.errors import ArgumentError, StateError
from stepgraph.graphs.answers import Decision, Respond
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.callbacks import Callback, is_async
from stepgraph.graphs.control import Ask, Command, Enter
from stepgraph.graphs.node import Action, Node, NodeKind
from stepgraph.graphs.paths import Paths
from stepgraph.models.convert import arguments_text
from stepgraph.models.messages import ToolCall, ToolMessage
from stepgraph.nodes.events import ToolFinished, ToolStarted
from stepgraph.nodes.gates import Gate
from stepgraph.nodes.state import AgentState, LoopNode, OpenCall, Outcome, error_result, last_reply
from stepgraph.redaction import describe_error
from stepgraph.runtime.context import Context
from stepgraph.state.updates import Overwrite, Writes
from stepgraph.tools.results import as_text
from stepgraph.tools.tool import Tool, ToolResult, collect_tools

log = logging.getLogger("stepgraph.tools")
Changes = dict[str, Any]

UNKNOWN = "The outcome of this call is unknown: it was interrupted, and may or may not have had its effect."
NOT_RUN = "This call was not run: the turn was cancelled."


class RunTools(LoopNode):
    """A call runs only if each gate that judged it, and each that stands on every path here, allowed it as it is now.

    `wrap_tool(call, run)` is called in place of each tool, and `run()` calls the tool. An async wrapper awaits it.
    Without `parallel`, a round's calls run one at a time, in order.
    """

    kind: NodeKind = "tools"

    def __init__(
        self, tools: object = (), *, wrap_tool: Callable[..., Any] | None = None, parallel: bool = True
    ) -> None:
        self.tools = collect_tools(tools)
        self.graphs = dict(tool.fn.agent for tool in self.tools.values() if hasattr(tool.fn, "agent"))
        self.concurrency = None if parallel else 1
        self.each = _unanswered
        self._wrap = wrap_tool and Callback(wrap_tool, "wrap_tool", ["call", "run"])
        self._wrap_is_async = bool(wrap_tool) and is_async(wrap_tool)
        self._gates: dict[str, Gate] = {}
        self._actions: dict[str, Action] = {}

    def types(self) -> Iterable[Any]:
        return [tool.returns for tool in self.tools.values()]

    def bind(self, name: str, graph: GraphBuilder) -> Node:
        super().bind(name, graph)
        bound = copy.copy(self)
        gates = {key: node for key, node in graph.nodes.items() if isinstance(node, Gate)}
        paths = Paths(graph) if gates else None
        bound._gates = {key: gate for key, gate in gates.items() if paths and not paths.bypass(key, name)}
        bound._actions = {key: bound._action_of(tool) for key, tool in self.tools.items()}
        return bound

    def action(self) -> Action:
        """What a call that is not to run gets."""
        return Action(call=self._hold_back, pure=True)

    def _action_of(self, tool: Tool) -> Action:
        is_awaited = self._wrap_is_async if self._wrap else tool.is_async
        usual = self.with_options(**{"acall": self._arun} if is_awaited else {"call": self._run})
        return replace(
            usual, repeatable=tool.idempotent, retry=tool.retry or usual.retry, timeout=tool.timeout or usual.timeout
        )

    def choose(self, item: str, usual: Action, ctx: Context) -> Action:
        each = ctx.state["calls"].get(item)
        if not each or ((each.verdicts or self._gates) and (each.closing or self._unconvinced(each))):
            return usual
        return self._actions.get(each.call.name, usual)

    def _unconvinced(self, each: OpenCall) -> list[str]:
        gates = [verdict.gate for verdict in each.verdicts]
        gates += (name for name, gate in self._gates.items() if gate.covers(each.call.name))
        return [gate for gate in gates if not each.is_allowed_by(gate)]

    def route(self, state: AgentState) -> Literal["ok", "error", "direct"]:
        outcomes = {each.outcome for each in state["calls"].values()}
        return "error" if "failed" in outcomes else "direct" if outcomes == {"direct"} else "ok"

    def _hold_back(self, key: str, ctx: Context) -> Changes | None:
        if not (each := ctx.state["calls"].get(key)):
            return None
        if closing := each.closing:
            outcome: Outcome = (
                "refused" if closing.decision == "refuse" else "direct" if key in ctx.state["direct"] else "ok"
            )
            return _result(each, closing.text, outcome, ctx)
        gates = self._unconvinced(each)
        reason = f"{gates[0]!r} has not allowed it with these arguments" if gates else "there is no such tool here"
        return _result(each, f"This call was not run: {reason}.", "refused", ctx)

    def _begin(self, key: str, ctx: Context) -> tuple[OpenCall, Tool, Callable[[], Any]]:
        each = ctx.state["calls"][key]
        tool = self.tools[each.call.name]
        if ctx.streaming:
            ctx.emit(ToolStarted(each.call))
        return each, tool, partial(tool.invoke, each.call.arguments, ctx, each.given)

    def _run(self, key: str, ctx: Context) -> Any:
        each, tool, invoke = self._begin(key, ctx)
        try:
            value = self._wrap(each.call, lambda: ctx.wait(invoke()), ctx=ctx) if self._wrap else invoke()
        except ArgumentError as error:
            return _result(each, str(error), "refused", ctx)
        return _returned(each, tool, ctx.wait(value), ctx)

    async def _arun(self, key: str, ctx: Context) -> Any:
        each, tool, invoke = self._begin(key, ctx)
        run = invoke if tool.is_async else partial(in_thread, invoke)
        try:
            value = self._wrap(each.call, run, ctx=ctx) if self._wrap else run()
            # A function may return a coroutine that it forgot to await.
            while isawaitable(value):
                value = await value
        except ArgumentError as error:
            return _result(each, str(error), "refused", ctx)
        return _returned(each, tool, value, ctx)

    def _given(self, key: str, value: Any, ctx: Context) -> Any:
        """The result of a call whose value comes from a person or an agent."""
        each = ctx.state["calls"][key]
        return _returned(each, self.tools[each.call.name], value, ctx)

    def on_failure(self, item: str, error: Exception, ctx: Context) -> Changes:
        return _failed(ctx.state["calls"][item], error, ctx)

    def on_answer(self, item: str, question: Any, answer: Any, ctx: Context) -> Any:
        if isinstance(answer, Respond):
            answer = answer.result
        elif isinstance(answer, Decision):
            answer = {"decision": answer.decision} | {key: value for key, value in vars(answer).items() if value}
        return self._given(item, ToolResult(answer), ctx)

    def on_leave(self, item: str, state: Any, ctx: Context) -> Any:
        _, graph = self.tools[ctx.state["calls"][item].call.name].fn.agent  # type: ignore[attr-defined]
        fields = state if isinstance(state, dict) else {name: getattr(state, name) for name in graph.schema.fields}
        usage = {"usage": fields["usage"]} if "tally" in fields else None
        return self._given(item, ToolResult(fields.get(graph.output) if graph.output else state, update=usage), ctx)

    def doubt(self, item: str, ctx: Context) -> ToolCall:
        return ctx.state["calls"][item].call  # type: ignore[no-any-return]

    def settle(self, item: str, answer: Decision, ctx: Context) -> Any:
        each = ctx.state["calls"][item]
        if not isinstance(answer, Respond):
            return _result(each, UNKNOWN, "unknown", ctx)
        tool = self.tools.get(each.call.name)
        if not tool or (isinstance(answer.result, str) and not tool.return_direct):
            return _result(each, as_text(answer.result), "ok", ctx)
        return self._given(item, answer.result, ctx)

    def check_update(self, before: AgentState, after: AgentState) -> None:
        if _unanswered(after) and [*last_reply(before["messages"])[1]] != [*last_reply(after["messages"])[1]]:
            raise StateError(
                "The calls of the last reply are open, and would run as they were. Answer with Edit or Reject, "
                "cancel the turn, or fork at the model's checkpoint.",
                field="messages",
            )

    def on_cancel(self, state: AgentState, unfinished: Sequence[str]) -> Changes:
        messages = state["messages"]
        reply, calls = last_reply(messages)
        changes: Changes = {"finish_reason": "cancelled"}
        if reply and calls:
            order = {call.id: at for at, call in enumerate(reply.tool_calls)}
            start = next(at for at in reversed(range(len(messages))) if messages[at] is reply) + 1
            rest = [*messages[start:], *(error_result(c, UNKNOWN if c.id in unfinished else NOT_RUN) for c in calls)]
            rest.sort(key=lambda message: order.get(getattr(message, "call_id", ""), len(order)))
            changes |= {"messages": Overwrite([*messages[:start], *rest]), "calls": Overwrite({})}
        return changes


def _unanswered(state: AgentState) -> list[str]:
    return [key for key, each in state["calls"].items() if each.outcome is None]


def _result(
    each: OpenCall, text: str, outcome: Outcome, ctx: Context, given: ToolResult[object] | None = None
) -> Changes:
    call = each.call
    if each.edited:
        text = f"[A reviewer changed the arguments to {arguments_text(call.arguments)}]\n{text}"
    message = ToolMessage(text, call_id=call.id, name=call.name, is_error=outcome != "ok" and outcome != "direct")
    if given:
        message = replace(message, artifact=given.artifact, is_error=given.is_error)
    if ctx.streaming:
        ctx.emit(ToolFinished(call, message))
    return {"messages": [message], "calls": {call.id: each.ended(outcome)}}


def _failed(each: OpenCall, error: Exception, ctx: Context, preface: str = "") -> Changes:
    log.warning("The tool %r failed in thread %r.", each.call.name, ctx.thread, exc_info=error)
    ctx.scratch[Failure, each.call.id] = error
    return _result(replace(each, failure=Failure.of(ctx.node, error)), preface + describe_error(error), "failed", ctx)


def _returned(each: OpenCall, tool: Tool, value: Any, ctx: Context) -> Any:
    update = given = None
    if type(value) is not str:
        if isinstance(value, Ask | Enter):
            return replace(value, into=None, key=None) if isinstance(value, Ask) else value
        if isinstance(value, ToolResult):
            given, value, update = value, value.value, value.update
    try:
        if type(value) is Command:
            raise TypeError(
                "A tool cannot return a Command. To change the state, return ToolResult(value, update=...)."
            )
        text = tool.render(value)
    except Exception as error:
        # The tool has had its effect, so this is no cause for a retry.
        return _failed(each, error, ctx, "The tool ran, but its result could not be converted. ")
    is_direct = tool.return_direct and not (given and given.is_error)
    changes = _result(each, text, "direct" if is_direct else "ok", ctx, given)
    if is_direct:
        changes["direct"] = {each.call.id: value}
    for name, change in update.items() if update else ():
        changes[name] = Writes([changes[name], change]) if name in changes else change
    return changes
