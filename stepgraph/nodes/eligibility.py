"""The `eligibility` node: whether tools must run, with which final arguments, and within which budgets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from stepgraph.errors import ArgumentError, GraphError, OutputError, StateError, did_you_mean
from stepgraph.frozen import same
from stepgraph.graphs.callbacks import Callback
from stepgraph.models.messages import AssistantMessage, ToolCall, UserMessage
from stepgraph.nodes.model import Offer, offered
from stepgraph.nodes.output import OutputReader
from stepgraph.nodes.state import AgentState, LoopNode, OpenCall, Tally, Verdict, digest, error_result, last_reply
from stepgraph.runtime.context import Context
from stepgraph.state.updates import Overwrite
from stepgraph.tools.tool import Tool, collect_tools

Changes = dict[str, Any]


class Eligibility(LoopNode):
    """Opens a round for the calls in the model's reply, or ends the turn with that reply as its answer.

    A call to an unknown tool, or with bad arguments, is refused here and reaches no gate. `should_run(reply)` is the
    user's own rule: if it is false, no call runs and the turn ends. A round that comes back with edits is validated
    again, and not counted again.
    """

    pure = True

    def __init__(
        self,
        tools: object = (),
        *,
        max_rounds: int | None = 25,
        max_tool_calls: int | None = None,
        max_total_tokens: int | None = None,
        max_repeats: int | None = None,
        should_run: Callable[..., bool] | None = None,
        offer: Offer | None = None,
        output_type: Any = None,
        output_retries: int = 2,
    ) -> None:
        limits = max_rounds, max_tool_calls, max_total_tokens, max_repeats, output_retries
        if any(limit is not None and (not isinstance(limit, int) or limit < 0) for limit in limits):
            raise GraphError("A limit of the tool loop is a whole number of 0 or more, or None.")
        self.tools = collect_tools(tools)
        self._max_rounds, self._max_calls, self._max_tokens, self._max_repeats, self._output_retries = limits
        self._should_run = should_run and Callback(should_run, "should_run", ["reply"], plain=True)
        self._offer = offer
        self._output = None if output_type is None else OutputReader(output_type)

    def types(self) -> Iterable[Any]:
        return [self._output.kind] if self._output else []

    def route(self, state: AgentState) -> Literal["tool_calls", "answer", "limit", "retry"]:
        """The label "retry" comes only with an `output_type`."""
        if state["calls"]:
            return "tool_calls"
        if state["finish_reason"]:
            return "answer"
        return "limit" if state["tally"].stopping else "retry"

    def call(self, state: AgentState, ctx: Context) -> Changes:
        reply, calls = last_reply(state["messages"])
        if reply is None:
            raise StateError("There is no reply of the model to look at. The model node comes before this one.")
        tools = offered(self.tools, self._offer, state) if self._offer and calls else self.tools
        earlier = state["calls"]
        if calls and calls[0].id in earlier:
            return {"calls": Overwrite({key: _after_edit(each, tools, ctx) for key, each in earlier.items()})}
        tally = self._counted(state["tally"], earlier.values(), calls)
        if not calls:
            changes = self._answer(reply, tally, ctx)
        elif tally.stopping:
            changes = self._answer(reply, tally, ctx, _not_run(calls, f"the limit {tally.stopping} has been reached"))
        elif self._should_run and not self._should_run(reply, ctx=ctx):
            results = _not_run(calls, "the application chose not to run it")
            changes = {"messages": results, "output": reply.content, "finish_reason": "not_run", "tally": tally}
        elif limit := self._limit(tally, state):
            results = _not_run(calls, f"the limit {limit} has been reached. Answer with what you have")
            changes = {"messages": results, "tally": replace(tally, stopping=limit)}
        else:
            opened = {}
            for call in calls:
                opened[call.id] = _validated(call, tools, ctx)
            changes = {"calls": Overwrite(opened), "tally": tally}
        # What an earlier round, or an earlier answer in this turn, left behind.
        if earlier and "calls" not in changes:
            changes["calls"] = Overwrite({})
        if state["direct"]:
            changes["direct"] = Overwrite({})
        if state["finish_reason"]:
            changes.setdefault("finish_reason", None)
        return changes

    def _counted(self, tally: Tally, earlier: Iterable[OpenCall], calls: Sequence[ToolCall]) -> Tally:
        ran = dict(tally.ran)
        for each in earlier:
            if each.outcome and each.outcome != "refused":
                ran[each.call.name] = ran.get(each.call.name, 0) + 1
        rounds, total = tally.rounds + bool(calls), tally.calls + len(calls)
        if self._max_repeats is None and not (tally.retries or tally.stopping):
            return Tally(rounds, total, ran)
        last = "".join(sorted(map(digest, calls)))
        repeats = tally.repeats + 1 if last == tally.last else 0
        return replace(tally, rounds=rounds, calls=total, ran=ran, last=last, repeats=repeats)

    def _limit(self, tally: Tally, state: AgentState) -> str | None:
        if self._max_rounds is not None and tally.rounds > self._max_rounds:
            return "max_rounds"
        if self._max_calls is not None and tally.calls > self._max_calls:
            return "max_tool_calls"
        if self._max_tokens is not None and state["usage"].total_tokens >= self._max_tokens:
            return "max_total_tokens"
        if self._max_repeats is not None and tally.repeats > self._max_repeats:
            return "max_repeats"
        return None

    def _answer(self, reply: AssistantMessage, tally: Tally, ctx: Context, results: Sequence[Any] = ()) -> Changes:
        changes: Changes = {"tally": tally, "messages": list(results)} if results else {"tally": tally}
        output: Any = reply.content or (
            f"I stopped before finishing: {tally.stopping} was reached." if tally.stopping else ""
        )
        if self._output:
            try:
                output = self._output.read(reply.content)
            except OutputError as error:
                # Resuming the failed run grants one more try.
                if tally.retries >= self._output_retries and not ctx.failures:
                    raise OutputError(f"{error} The model has had {tally.retries + 1} tries.") from None
                complaint = UserMessage(f"{error} Reply again, with only the corrected JSON.")
                return {"messages": [*results, complaint], "tally": replace(tally, retries=tally.retries + 1)}
        return changes | {"output": output, "finish_reason": tally.stopping or reply.finish_reason or "stop"}


def _not_run(calls: Sequence[ToolCall], reason: str) -> list[Any]:
    return [error_result(call, f"This call was not run: {reason}.") for call in calls]


def _validated(call: ToolCall, tools: Mapping[str, Tool], ctx: Context) -> OpenCall:
    if call.name not in tools:
        return OpenCall(call).refuse(
            ctx.node, f"There is no tool {call.name!r:.100}.{did_you_mean(call.name[:100], tools)}"
        )
    if call.error:
        return OpenCall(call).refuse(ctx.node, call.error)
    try:
        final = tools[call.name].check(call.arguments)
    except ArgumentError as error:
        return OpenCall(call).refuse(ctx.node, str(error))
    if final is call.arguments or same(final, call.arguments):
        return OpenCall(call)
    return OpenCall(replace(call, arguments=final), given=call.arguments)


def _after_edit(before: OpenCall, tools: Mapping[str, Tool], ctx: Context) -> OpenCall:
    """An edited call starts again with no verdict but its editor's, which now covers the final arguments."""
    edit = next((verdict for verdict in before.verdicts if verdict.decision == "edit"), None)
    if edit is None or before.closing:
        return before
    after = replace(_validated(replace(before.call, arguments=edit.arguments or {}), tools, ctx), edited=True)
    return after if after.closing else after.judged(Verdict(edit.gate, "allow", digest(after.call), by=edit.by))
