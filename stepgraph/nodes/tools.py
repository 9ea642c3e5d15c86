"""The `tools` node. It runs each open call as a task of its own and writes every result, so they stay in call order."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from inspect import isawaitable
from typing import Literal

from stepgraph.background import in_thread
from stepgraph.errors import ArgumentError, GraphError, PauseError, StateError, ToolError, did_you_mean
from stepgraph.graphs.answers import Decision, Respond
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.callbacks import Callback
from stepgraph.graphs.control import NO_RESULT_YET, Ask, Continue
from stepgraph.graphs.node import Action, Node, NodeKind, Undoer
from stepgraph.keywords import suggests_keywords
from stepgraph.models.messages import ToolCall, ToolMessage
from stepgraph.nodes.agents import handoff_targets, sub_agent_of
from stepgraph.nodes.client_tools import ASK_CLIENT, client_tools
from stepgraph.nodes.events import ToolStarted
from stepgraph.nodes.gates import Gate, gates_before
from stepgraph.nodes.options import Tools, tool_names
from stepgraph.nodes.state import (
    AgentState,
    Changes,
    LoopNode,
    OpenCall,
    Outcome,
    digest,
    error_result,
    joined_updates,
    last_reply,
)
from stepgraph.nodes.tool_results import ended, failed, in_sequence, returned, side_by_side
from stepgraph.runtime.context import Context
from stepgraph.state.reading import only_reads
from stepgraph.state.updates import Overwrite
from stepgraph.tools.follow_ups import Asker, follow_up_call, store_follow_up
from stepgraph.tools.results import ToolResult, as_text
from stepgraph.tools.tool import Tool, collect_tools

UNKNOWN = "The outcome of this call is unknown: it was interrupted, and may or may not have had its effect."
NOT_RUN = "This call was not run: the turn was cancelled."
TIMED_OUT = "Nothing came before the timeout."
OUTDATED = "This call was not run: the tool would get other arguments than those that were allowed. Call it again."


class RunTools(LoopNode):
    """Runs the open calls of a round, and adds their results to the messages.

    A call runs only if each gate that judged it, and each that stands on every path here, allowed it with exactly the
    arguments that its tool would get.

    Args:
        tools: The tools.
        wrap_tool: `wrap_tool(call, run)` is called in place of each tool, and `run()` calls the tool. An async wrapper
            awaits it. It may take the state and `ctx` too.
        parallel: If false, a round's calls run one at a time, and each sees the state changes of those before it.
        ungated: The tools that are meant to run here unchecked, although a graph around this one gates them.

    Attributes:
        tools: The tools by name.
        ungated: The names given as `ungated`.

    Raises:
        GraphError: If `wrap_tool` has a wrong signature, or `ungated` names an unknown tool.
    """

    kind: NodeKind = "tools"
    takes_every_answer = True

    @suggests_keywords
    def __init__(
        self,
        tools: Tools = (),
        *,
        wrap_tool: Callable[..., object] | None = None,
        parallel: bool = True,
        ungated: Iterable[object] = (),
    ) -> None:
        self.tools = collect_tools(tools)
        self.ungated = frozenset(tool_names(ungated))
        if unknown := self.ungated - self.tools.keys():
            name = min(unknown)
            raise GraphError(f"ungated names the unknown tool {name!r}.{did_you_mean(name, self.tools)}")
        self.graphs = _agent_graphs(self.tools.values())
        agents = filter(None, map(sub_agent_of, self.tools.values()))
        self.catches = frozenset(agent.name for agent in agents if agent.catch_errors)
        self.concurrency = None if parallel else 1
        self.sees_earlier_results = not parallel
        self.each = _unanswered
        self._wrap = None if wrap_tool is None else Callback(wrap_tool, "wrap_tool", ["call", "run"])
        self._handoffs = handoff_targets(self.tools)
        self._reduced: frozenset[str] = frozenset()
        self._gates: dict[str, Gate] = {}
        self._actions: dict[str, tuple[Tool, Action]] = {}

    def types(self) -> Iterable[object]:
        return [tool.returns for tool in self.tools.values()]

    def bind(self, name: str, graph: GraphBuilder) -> Node:
        super().bind(name, graph)
        bound = copy.copy(self)
        bound._gates, bound._actions = gates_before(name, graph), {}
        bound._reduced = graph.schema.reduced
        return bound

    @only_reads
    def route(self, state: AgentState) -> Literal["ok", "error", "direct"]:
        """The label of the edge to take. "direct" needs every call of the round to be return-direct."""
        outcomes = {each.outcome for each in state["calls"].values()}
        if "failed" in outcomes:
            return "error"
        return "direct" if "direct" in outcomes and outcomes <= {"direct", "superseded"} else "ok"

    def action(self) -> Action:
        """How the task of a call that must not run gives its result."""
        return Action(call=self._hold_back, pure=True)

    def choose(self, item: str, usual: Action, ctx: Context) -> Action:
        each = ctx.values["calls"].get(item)
        if each is None or not self._is_cleared(each) or (self._handoffs and self._earlier_handoff(each, ctx)):
            return usual
        tool = self.tools.get(each.call.name)
        if tool is None and each.call.name in client_tools(ctx.values, self.tools):
            tool = ASK_CLIENT
        return usual if tool is None else self._action_of(tool)

    def _action_of(self, tool: Tool) -> Action:
        """How a tool's calls run. It is made when first needed, since the tools of an MCP server can change."""
        known = self._actions.get(tool.name)
        if known and known[0] is tool:
            return known[1]
        if self._wrap.is_async if self._wrap else tool.is_async:
            usual = self.with_options(acall=partial(self._arun, tool))
        else:
            usual = self.with_options(call=partial(self._run, tool))
        retry, timeout = tool.retry or usual.retry, tool.timeout or usual.timeout
        action = replace(usual, repeatable=tool.idempotent, retry=retry, timeout=timeout)
        self._actions[tool.name] = tool, action
        return action

    def _is_cleared(self, each: OpenCall) -> bool:
        if not (each.verdicts or self._gates):
            return True
        return not (each.closing or self._gates_not_passed(each))

    def _gates_not_passed(self, each: OpenCall) -> list[str]:
        gates = [verdict.gate for verdict in each.verdicts]
        gates += (name for name, gate in self._gates.items() if gate.covers(each.call.name))
        return [gate for gate in gates if not each.is_allowed_by(gate)]

    def _earlier_handoff(self, each: OpenCall, ctx: Context) -> str | None:
        """If this call is a handoff that comes too late, the member to whom the conversation goes instead."""
        target = self._handoffs.get(each.call.name)
        if target is None:
            return None
        for name in ctx.values["tally"].ran:
            if self._handoffs.get(name, target) != target:
                return self._handoffs[name]
        handoffs = (other for other in ctx.values["calls"].values() if other.call.name in self._handoffs)
        first = next(other for other in handoffs if self._is_cleared(other))
        return None if first.call.id == each.call.id else self._handoffs[first.call.name]

    def _hold_back(self, key: str, ctx: Context) -> Changes | None:
        each = ctx.values["calls"].get(key)
        if each is None:
            return None
        if closing := each.closing:
            responded: Outcome = "direct" if key in ctx.values["direct"] else "ok"
            return ended(each, closing.text, "refused" if closing.decision == "refuse" else responded, ctx)
        if gates := self._gates_not_passed(each):
            reason = f"This call was not run: {gates[0]!r} has not allowed it with these arguments."
            return ended(each, reason, "refused", ctx)
        if member := self._earlier_handoff(each, ctx):
            reason = f"This handoff did not take place: the conversation has already been handed to {member}."
            return ended(each, reason, "superseded", ctx)
        return ended(each, "This call was not run: there is no such tool here.", "refused", ctx)

    def _begin(self, tool: Tool, each: OpenCall, ctx: Context) -> tuple[Callable[[], object], bool]:
        """The function that calls the tool, or goes on with it after an answer, and whether that is async.

        Raises ArgumentError if the tool has changed since a gate saw the call.
        """
        if continued := ctx.continued:
            return follow_up_call(continued["then"], _asker(tool, each), continued["answer"], ctx)
        if each.verdicts and each.completed({tool.name: tool}) is not each:
            raise ArgumentError(OUTDATED)
        if ctx.streaming:
            ctx.emit(ToolStarted(each.call))
        return partial(tool.invoke, each.call.arguments, ctx, each.given), tool.is_async

    def _run(self, tool: Tool, key: str, ctx: Context) -> object:
        each = ctx.values["calls"][key]
        try:
            invoke, _ = self._begin(tool, each, ctx)
            value = self._wrap(each.call, lambda: ctx.wait(invoke()), ctx=ctx) if self._wrap else invoke()
        except ArgumentError as error:
            return ended(each, str(error), "refused", ctx)
        return self._result(each, tool, ctx.wait(value), ctx)

    async def _arun(self, tool: Tool, key: str, ctx: Context) -> object:
        each = ctx.values["calls"][key]
        try:
            invoke, is_async = self._begin(tool, each, ctx)
            run = invoke if is_async else partial(in_thread, invoke)
            value = self._wrap(each.call, run, ctx=ctx) if self._wrap else run()
            # A function may return a coroutine that it forgot to await.
            while isawaitable(value):
                value = await value
        except ArgumentError as error:
            return ended(each, str(error), "refused", ctx)
        return self._result(each, tool, value, ctx)

    def _result(self, each: OpenCall, tool: Tool, value: object, ctx: Context) -> object:
        """What the task returns when its tool has returned this value."""
        if not isinstance(value, NO_RESULT_YET):
            changes = returned(each, tool, value, ctx)
            return _with_answers(changes, _answers_so_far(ctx)) if ctx.continued else changes
        if not isinstance(value, Ask):
            return value
        if value.then is None:
            return replace(value, memo=None)
        try:
            return replace(value, then=None, memo=store_follow_up(value.then, _asker(tool, each)))
        except (ToolError, GraphError) as error:
            return failed(each, error, ctx)

    def _given(self, key: str, result: ToolResult[object], ctx: Context) -> Changes:
        """The result of a call whose value comes from a person or an agent."""
        each = ctx.values["calls"][key]
        tool = self.tools.get(each.call.name)
        if tool is None:
            return ended(each, as_text(result.value), "ok", ctx)
        return returned(each, tool, result, ctx)

    def on_failure(self, item: str, error: Exception, ctx: Context) -> Changes:
        changes = failed(ctx.values["calls"][item], error, ctx) | _spent_by(ctx.child_state)
        return _with_answers(changes, _answers_so_far(ctx))

    def on_answer(self, item: str, question: object, answer: object, ctx: Context) -> object:
        """Make the answer the call's result, or go on with the `then` of its `Ask`."""
        answering, each = ctx.answering, ctx.values["calls"][item]
        assert answering
        written = [*_answers_so_far(ctx), dict(answering.update or {})]
        if isinstance(answer, Respond):
            answer = answer.result
        if answering.memo is not None:
            # If the tool has changed too much, this refuses the answer and the pause stays open.
            follow_up_call(answering.memo, _asker(self.tools[each.call.name], each), answer, ctx)
            return Continue({"then": answering.memo, "answer": answer, "written": written})
        if answer is None and answering.is_timeout and answering.pause.kind != "timer":
            return _with_answers(ended(each, TIMED_OUT, "ok", ctx), written)
        answer = _for_the_model(answer, answering.pause.kind)
        return _with_answers(self._given(item, ToolResult(answer), ctx), written)

    def combine(self, updates: Sequence[Mapping[str, object]]) -> Sequence[Mapping[str, object]]:
        if self.sees_earlier_results:
            return in_sequence(updates, self._reduced)
        return side_by_side(updates, self._reduced)

    def can_undo(self) -> bool:
        return super().can_undo() or any(tool.undo for tool in self.tools.values())

    def undoer(self, item: str, state: AgentState) -> Undoer | None:
        """A tool's `undo`, for a call that ran and succeeded. A reviewer's `Respond` ran nothing."""
        each = state["calls"].get(item)
        tool = self.tools.get(each.call.name) if each else None
        if not (each and tool and tool.undo):
            return super().undoer(item, state)
        if each.outcome not in ("ok", "direct") or each.closing:
            return None
        result = self.result_in(item, state)

        def undo(_: object, ctx: Context) -> None:
            ctx.wait(tool.take_back(each.call.arguments, result, ctx, each.given))

        return undo

    def on_leave(self, item: str, state: object, ctx: Context) -> Changes:
        agent = sub_agent_of(self.tools[ctx.values["calls"][item].call.name])
        assert agent
        graph = agent.graph
        fields = state if isinstance(state, dict) else {name: getattr(state, name) for name in graph.schema.fields}
        output = fields.get(graph.output) if graph.output else state
        return self._given(item, ToolResult(output, update=_spent_by(state)), ctx)

    def doubt(self, item: str, ctx: Context) -> ToolCall:
        each: OpenCall = ctx.values["calls"][item]
        return each.call

    def settle(self, item: str, answer: Decision, ctx: Context) -> Changes:
        each = ctx.values["calls"][item]
        if not isinstance(answer, Respond):
            return ended(each, UNKNOWN, "unknown", ctx)
        tool = self.tools.get(each.call.name)
        if isinstance(answer.result, str) and not (tool and tool.return_direct):
            return ended(each, answer.result, "ok", ctx)
        result = answer.result if isinstance(answer.result, ToolResult) else ToolResult(answer.result)
        return self._given(item, result, ctx)

    def identify(self, item: str, state: AgentState) -> object:
        """A fork's model makes up new ids, so a call is known by its tool and its arguments."""
        return digest(state["calls"][item].call)

    def result_in(self, item: str, state: AgentState) -> object:
        if item in state["direct"]:
            return state["direct"][item]
        results = (each for each in reversed(state["messages"]) if isinstance(each, ToolMessage))
        return next(each.content for each in results if each.call_id == item)

    def check_update(self, before: AgentState, after: AgentState) -> None:
        if _unanswered(after) and [*last_reply(before["messages"])[1]] != [*last_reply(after["messages"])[1]]:
            raise StateError(
                "The calls of the last reply are open, and would run as they were. Answer with Edit or Reject, "
                "cancel the turn, or fork at the model's checkpoint.",
                field="messages",
            )

    def on_cancel(self, state: AgentState, unfinished: Sequence[str]) -> Changes:
        """Give each call of the last reply a result, in call order."""
        messages = state["messages"]
        reply, calls = last_reply(messages)
        changes: Changes = {"finish_reason": "cancelled"}
        if not (reply and calls):
            return changes
        order = {call.id: position for position, call in enumerate(reply.tool_calls)}
        start = next(at for at in reversed(range(len(messages))) if messages[at] is reply) + 1
        missing = [error_result(call, UNKNOWN if call.id in unfinished else NOT_RUN) for call in calls]
        rest = sorted(
            [*messages[start:], *missing], key=lambda each: order.get(getattr(each, "call_id", ""), len(order))
        )
        return changes | {"messages": Overwrite([*messages[:start], *rest]), "calls": Overwrite({})}


def _for_the_model(answer: object, kind: str) -> object:
    """The answer to a tool's own question, as its result. A reviewer's name and note stay out of the conversation."""
    if isinstance(answer, Decision):
        answer = {"decision": answer.decision} | {key: value for key, value in vars(answer).items() if value}
    elif not (kind == "approval" and isinstance(answer, dict) and "decision" in answer):
        return answer
    if answer.get("remember"):
        raise PauseError("Only an Approval can remember an answer, and this is a tool's own question. Send Approve().")
    return {key: value for key, value in answer.items() if key not in ("by", "note")}


@only_reads
def _unanswered(state: AgentState) -> list[str]:
    return [key for key, each in state["calls"].items() if each.outcome is None]


def _spent_by(state: object) -> Changes:
    """The update that adds a sub-agent's usage and cost to its caller's, if it has the state of a tool loop."""
    if not (isinstance(state, dict) and "tally" in state):
        return {}
    return {"usage": state["usage"], "usage_cost": state.get("usage_cost", 0.0)}


def _asker(tool: Tool, each: OpenCall) -> Asker:
    return Asker(tool.fn, partial(tool.keywords, each.call.arguments, each.given))


def _answers_so_far(ctx: Context) -> list[Changes]:
    """What the answers to this call's earlier questions write to the state. It is merged with the call's result."""
    continued = ctx.continued
    return continued["written"] if continued else []


def _with_answers(changes: Changes, written: list[Changes]) -> Changes:
    return joined_updates([changes, *written]) if written else changes


def _agent_graphs(tools: Iterable[Tool]) -> dict[str, GraphBuilder]:
    graphs: dict[str, GraphBuilder] = {}
    for agent in filter(None, map(sub_agent_of, tools)):
        if graphs.setdefault(agent.name, agent.graph) is not agent.graph:
            raise GraphError(f"Two different agents were made with the name {agent.name!r}. Give one another name.")
    return graphs
