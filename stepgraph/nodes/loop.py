"""`tool_loop`, which only wires the public nodes."""

from collections.abc import Callable, Iterable
from types import UnionType
from typing import Any, cast

from typing_extensions import TypeForm, TypeVar

from stepgraph.graphs.control import END, START
from stepgraph.graphs.graph import Out, StateGraph
from stepgraph.keywords import suggests_keywords
from stepgraph.nodes.agents import TeamState, handoff_targets
from stepgraph.nodes.approval import Approval
from stepgraph.nodes.eligibility import Eligibility
from stepgraph.nodes.gates import Names
from stepgraph.nodes.model import MAX_RESULT_CHARS, CallModel
from stepgraph.nodes.options import Model, Offer, Options, System, Tools
from stepgraph.nodes.outcomes import ErrorPolicy, HandleError, ReturnDirect
from stepgraph.nodes.state import AgentState
from stepgraph.nodes.tools import RunTools
from stepgraph.tools.toolset import ToolList

A = TypeVar("A", bound=AgentState, default=AgentState)
_UNTYPED: Any = None
"""The default of `output_type`. From a plain None, pyright would conclude that the output is None."""


@suggests_keywords
def tool_loop(
    model: Model,
    tools: Tools = (),
    *,
    system: System = None,
    approve: Names | Approval = (),
    max_rounds: int | None = 25,
    on_tool_error: ErrorPolicy = "report",
    state: type[A] | None = None,
    options: Options = None,
    execute_tools: bool = True,
    parallel: bool = True,
    should_run: Callable[..., bool] | None = None,
    wrap_tool: Callable[..., object] | None = None,
    offer: Offer | None = None,
    ungated: Iterable[object] = (),
    max_tool_calls: int | None = None,
    max_total_tokens: int | None = None,
    max_cost: float | None = None,
    max_repeats: int | None = None,
    max_result_chars: int | None = MAX_RESULT_CHARS,
    window: int | None = None,
    output_type: TypeForm[Out] | UnionType | None = _UNTYPED,
    output_retries: int = 2,
) -> StateGraph[A, Out]:
    """Make the graph of a tool-calling agent: model, eligibility, tools, handle_error and return_direct.

    Each function among the options may take the state and `ctx` after its own arguments.

    Args:
        model: The model, or a function that picks one for each call.
        tools: A list of functions, `Tool`s, and objects with `@tool` methods.
        system: The system prompt, or a function that writes it.
        approve: The tools that wait for a person: functions, names, or an `MCPTools` or its list. For a role, a quorum
            or a deadline, give an `Approval`. It becomes a required node, "approval".
        max_rounds: The most replies with calls in a turn.
        on_tool_error: What becomes of an exception from a tool: "report", "raise", a function of the call and its
            `Failure`, or a dict of those by exception type.
        state: A subclass of `AgentState` with fields of your own.
        options: Model options, or a function that gives them.
        execute_tools: If false, every call waits at a required node, "manual", for the caller to `Respond` or
            `Approve`.
        parallel: If false, a round's calls run one at a time, and each sees the state changes of those before it.
        should_run: A function of the reply. If it is false, no call runs and the turn ends as "not_run".
        wrap_tool: `wrap_tool(call, run)` is called in place of each tool, and `run()` calls the tool.
        offer: A function that gives the tools to offer now, or their names.
        ungated: The tools that are meant to run here unchecked, although a graph around this one gates them.
        max_tool_calls: The most calls in a turn.
        max_total_tokens: The tokens after which a turn runs no more tools.
        max_cost: The cost after which a turn runs no more tools, in the currency of the models' prices.
        max_repeats: The most rounds in a row that may repeat the calls of the round before.
        max_result_chars: How many characters of each tool result the model is sent.
        window: How many of the latest messages the model is sent. By default it gets all.
        output_type: The type of the final answer, which becomes `run.output`.
        output_retries: How often an answer that does not fit `output_type` is sent back to the model.

    Returns:
        An ordinary graph, which can be rewired before it is given to a `Runtime`.

    Raises:
        GraphError: If an option has a wrong value, or a function has a wrong signature.
        ToolError: If a tool is declared wrongly, or two have the same name.
    """
    caller = CallModel(
        model,
        tools,
        system=system,
        options=options,
        offer=offer,
        window=window,
        max_result_chars=max_result_chars,
        output_type=output_type,
    )
    eligibility = Eligibility(
        caller.tools,
        max_rounds=max_rounds,
        max_tool_calls=max_tool_calls,
        max_total_tokens=max_total_tokens,
        max_cost=max_cost,
        max_repeats=max_repeats,
        should_run=should_run,
        offer=offer,
        output_type=output_type,
        output_retries=output_retries,
    )
    runner = RunTools(caller.tools, wrap_tool=wrap_tool, parallel=parallel, ungated=ungated)
    after_reply = {"tool_calls": "tools", "answer": END, "limit": "model"}
    if output_type is not None:
        after_reply["retry"] = "model"
    after_tools = {"ok": "model", "error": "handle_error", "direct": "return_direct"}

    usual_state = TeamState if handoff_targets(caller.tools) else AgentState
    graph: StateGraph[A, Out] = StateGraph(state or cast("type[A]", usual_state), input="messages", output="output")
    graph.add_node("model", caller).add_edge(START, "model").add_edge("model", "eligibility")
    graph.add_node("eligibility", eligibility).add_conditional_edges("eligibility", eligibility.route, after_reply)
    graph.add_node("tools", runner).add_conditional_edges("tools", runner.route, after_tools)
    graph.add_node("handle_error", HandleError(on_tool_error)).add_edge("handle_error", "model")
    graph.add_node("return_direct", ReturnDirect()).add_edge("return_direct", END)
    if approval := _approval_for(approve):
        graph.insert_before("tools", "approval", approval).require("approval", before="tools")
    if not execute_tools:
        graph.insert_before("tools", "manual", Approval(remember=False)).require("manual", before="tools")
    return graph


def _approval_for(approve: Names | Approval) -> Approval | None:
    """The gate that `approve` stands for. An MCP server's list needs one even while it is empty."""
    if isinstance(approve, Approval):
        return approve
    return Approval(approve) if approve or isinstance(approve, ToolList) else None
