"""The `eligibility` node: whether tools must run, with which final arguments, and within which budgets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from stepgraph.data.comparing import same
from stepgraph.errors import ArgumentError, GraphError, OutputError, StateError, did_you_mean
from stepgraph.graphs.callbacks import Callback
from stepgraph.keywords import suggests_keywords
from stepgraph.models.messages import AssistantMessage, Message, ToolCall, UserMessage
from stepgraph.nodes.client_tools import client_tools
from stepgraph.nodes.options import Offer, OutputType, ToolOffer, Tools, check_count
from stepgraph.nodes.state import (
    AgentState,
    Changes,
    LoopNode,
    OpenCall,
    TurnCounters,
    Verdict,
    digest,
    error_result,
    last_reply,
)
from stepgraph.runtime.context import Context
from stepgraph.state.reading import only_reads
from stepgraph.state.updates import Overwrite
from stepgraph.tools.tool import Tool, collect_tools


@dataclass(frozen=True)
class _Budgets:
    """What a turn may use. None stands for no limit."""

    max_rounds: int | None
    max_tool_calls: int | None
    max_total_tokens: int | None
    max_cost: float | None
    max_repeats: int | None

    def __post_init__(self) -> None:
        for option in ("max_rounds", "max_tool_calls", "max_total_tokens", "max_repeats"):
            check_count(option, getattr(self, option), 0)
        cost = self.max_cost
        if cost is not None and not (type(cost) in (int, float) and cost >= 0):
            raise GraphError(f"max_cost must be a number of 0 or more, or None; got {cost!r}.")

    def used_up(self, counters: TurnCounters, state: AgentState) -> str | None:
        """The name of the first budget that does not allow the round which `counters` ends with."""
        if self.max_rounds is not None and counters.rounds > self.max_rounds:
            return "max_rounds"
        if self.max_tool_calls is not None and counters.calls > self.max_tool_calls:
            return "max_tool_calls"
        if self.max_total_tokens is not None and state["usage"].total_tokens >= self.max_total_tokens:
            return "max_total_tokens"
        if self.max_cost is not None and _known_cost(state) >= self.max_cost:
            return "max_cost"
        if self.max_repeats is not None and counters.repeats > self.max_repeats:
            return "max_repeats"
        return None


def _known_cost(state: AgentState) -> float:
    cost = state.get("usage_cost", 0.0)
    if cost is None:
        raise GraphError(
            "max_cost cannot be kept, because the price of a model in this turn is unknown. "
            "Give that model its prices: prices=Prices(input=..., output=...)."
        )
    return cost


class Eligibility(LoopNode):
    """Opens a round for the calls in the model's reply, or ends the turn with that reply as its answer.

    A call to an unknown tool, or with bad arguments, is refused here and reaches no gate. A round that comes back with
    edits is validated again, and not counted again. When a budget is used up, the calls get error results and the
    model is asked for its answer.

    Args:
        tools: The tools that may be called.
        max_rounds: The most replies with calls in a turn.
        max_tool_calls: The most calls in a turn.
        max_total_tokens: The tokens after which a turn runs no more tools.
        max_cost: The cost after which a turn runs no more tools, in the currency of the models' prices.
        max_repeats: The most rounds in a row that may repeat the calls of the round before.
        should_run: A function of the reply. If it is false, no call runs and the turn ends as "not_run".
        offer: A function of the state and `ctx` that gives the tools which may be called now, or their names.
        output_type: The type that the final answer is validated as.
        output_retries: How often an answer that does not fit is sent back to the model.

    Attributes:
        tools: The tools by name.

    Raises:
        GraphError: If an option has a wrong value, or a function has a wrong signature.
    """

    pure = True

    @suggests_keywords
    def __init__(
        self,
        tools: Tools = (),
        *,
        max_rounds: int | None = 25,
        max_tool_calls: int | None = None,
        max_total_tokens: int | None = None,
        max_cost: float | None = None,
        max_repeats: int | None = None,
        should_run: Callable[..., bool] | None = None,
        offer: Offer | None = None,
        output_type: object = None,
        output_retries: int = 2,
    ) -> None:
        self._budgets = _Budgets(max_rounds, max_tool_calls, max_total_tokens, max_cost, max_repeats)
        check_count("output_retries", output_retries, 0, optional=False)
        self.tools = collect_tools(tools)
        self._output_retries = output_retries
        self._should_run = None if should_run is None else Callback(should_run, "should_run", ["reply"], plain=True)
        self._offer = None if offer is None else ToolOffer(offer)
        self._output_type = None if output_type is None else OutputType(output_type)

    def types(self) -> Iterable[object]:
        return [self._output_type.kind] if self._output_type else []

    @only_reads
    def route(self, state: AgentState) -> Literal["tool_calls", "answer", "limit", "retry"]:
        """The label of the edge to take. "retry" comes only with an `output_type`."""
        if state["finish_reason"]:
            return "answer"
        if state["calls"]:
            return "tool_calls"
        return "limit" if state["tally"].stopping else "retry"

    @only_reads
    def call(self, state: AgentState, ctx: Context) -> Changes:
        reply, calls = last_reply(state["messages"])
        if reply is None:
            raise StateError("There is no reply of the model to look at. The model node comes before this one.")
        earlier = state["calls"]
        if calls and calls[0].id in earlier:
            tools = self._callable_tools(state, ctx)
            return {"calls": Overwrite({key: _after_review(each, tools, ctx) for key, each in earlier.items()})}
        counters = self._counted(state["tally"], earlier.values(), calls)
        changes = self._decide(reply, calls, counters, state, ctx)
        # What an earlier round, or an earlier answer in this turn, left behind is cleared.
        if earlier and "calls" not in changes:
            changes["calls"] = Overwrite({})
        if state["direct"]:
            changes["direct"] = Overwrite({})
        if state["finish_reason"]:
            changes.setdefault("finish_reason", None)
        return changes

    def _callable_tools(self, state: AgentState, ctx: Context) -> Mapping[str, Tool]:
        own = self._offer.among(self.tools, ctx) if self._offer else self.tools
        return {**own, **client_tools(state, self.tools)} if state.get("client_tools") else own

    def _decide(
        self,
        reply: AssistantMessage,
        calls: Sequence[ToolCall],
        counters: TurnCounters,
        state: AgentState,
        ctx: Context,
    ) -> Changes:
        if not calls or counters.stopping:
            return self._answer(
                reply, counters, _not_run(calls, f"the limit {counters.stopping} has been reached"), ctx
            )
        if self._should_run and not self._should_run(reply, ctx=ctx):
            results = _not_run(calls, "the application chose not to run it")
            return {"messages": results, "output": reply.content, "finish_reason": "not_run", "tally": counters}
        if limit := self._budgets.used_up(counters, state):
            results = _not_run(calls, f"the limit {limit} has been reached. Answer with what you have")
            return {"messages": results, "tally": replace(counters, stopping=limit)}
        tools = self._callable_tools(state, ctx)
        return {"calls": Overwrite({call.id: _validated(call, tools, ctx) for call in calls}), "tally": counters}

    def _counted(self, before: TurnCounters, earlier: Iterable[OpenCall], calls: Sequence[ToolCall]) -> TurnCounters:
        ran = dict(before.ran)
        for each in earlier:
            if each.has_run:
                ran[each.call.name] = ran.get(each.call.name, 0) + 1
        rounds, total = before.rounds + bool(calls), before.calls + len(calls)
        if self._budgets.max_repeats is None and not (before.retries or before.stopping):
            return TurnCounters(rounds, total, ran)
        last = "".join(sorted(map(digest, calls)))
        repeats = before.repeats + 1 if last == before.last else 0
        return replace(before, rounds=rounds, calls=total, ran=ran, last=last, repeats=repeats)

    def _answer(self, reply: AssistantMessage, counters: TurnCounters, results: list[Message], ctx: Context) -> Changes:
        changes: Changes = {"tally": counters}
        if results:
            changes["messages"] = results
        text = "" if reply.finish_reason == "tool_call_in_text" else reply.content
        output: object = text
        if self._output_type:
            try:
                output = self._output_type.read(text)
            except OutputError as error:
                return self._ask_for_correction(error, counters, results, ctx)
        elif counters.stopping and not text:
            output = f"I stopped before finishing: {counters.stopping} was reached."
        return changes | {"output": output, "finish_reason": counters.stopping or reply.finish_reason or "stop"}

    def _ask_for_correction(
        self, error: OutputError, counters: TurnCounters, results: list[Message], ctx: Context
    ) -> Changes:
        # Resuming the failed run grants one more try.
        if counters.retries >= self._output_retries and not ctx.failures:
            raise OutputError(f"{error} The model has had {counters.retries + 1} tries.") from None
        complaint = UserMessage(f"{error} Reply again, with only the corrected JSON.")
        return {"messages": [*results, complaint], "tally": replace(counters, retries=counters.retries + 1)}


def _not_run(calls: Sequence[ToolCall], reason: str) -> list[Message]:
    return [error_result(call, f"This call was not run: {reason}.") for call in calls]


def _validated(call: ToolCall, tools: Mapping[str, Tool], ctx: Context) -> OpenCall:
    tool = tools.get(call.name)
    if tool is None:
        hint = did_you_mean(call.name[:100], tools)
        return OpenCall(call).refuse(ctx.node, f"There is no tool {call.name!r:.100}.{hint}")
    if call.error:
        return OpenCall(call).refuse(ctx.node, call.error)
    try:
        final = tool.check(call.arguments)
    except ArgumentError as error:
        return OpenCall(call).refuse(ctx.node, str(error))
    if final is call.arguments or same(final, call.arguments):
        return OpenCall(call)
    return OpenCall(replace(call, arguments=final), given=call.arguments)


def _after_review(before: OpenCall, tools: Mapping[str, Tool], ctx: Context) -> OpenCall:
    """A call that an `Approval` has sent back, ready to meet the gates again.

    An edited call keeps no verdict but its editor's, which now covers the final arguments.
    """
    if before.closing:
        return before
    edit = next((verdict for verdict in before.verdicts if verdict.decision == "edit"), None)
    if edit is None:
        return replace(before, verdicts=tuple(each for each in before.verdicts if each.decision != "outdated"))
    after = replace(_validated(replace(before.call, arguments=edit.arguments or {}), tools, ctx), edited=True)
    # If a deploy has given the tool more parameters since the edit, the editor has not seen the final arguments.
    if after.closing or before.completed(tools) is not before:
        return after
    if edit.roles is None:
        return after.judged(Verdict(edit.gate, "allow", digest(after.call), by=edit.by))
    return after.judged(Verdict(edit.gate, "approve", digest(after.call), by=edit.by, roles=edit.roles))
