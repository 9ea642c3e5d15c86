"""`tool_loop`, which only wires the public nodes."""

from collections.abc import Callable, Iterable
from typing import Any

from typing_extensions import TypeVar

from stepgraph.graphs.control import END, START
from stepgraph.graphs.graph import StateGraph
from stepgraph.models.chat import ChatModel
from stepgraph.nodes.agents import TeamState, handoff_targets
from stepgraph.nodes.approval import Approval
from stepgraph.nodes.eligibility import Eligibility
from stepgraph.nodes.model import MAX_RESULT_CHARS, CallModel, Offer, Options, System, check_model
from stepgraph.nodes.outcomes import ErrorPolicy, HandleError, ReturnDirect
from stepgraph.nodes.state import AgentState
from stepgraph.nodes.tools import RunTools
from stepgraph.tools.tool import collect_tools

A = TypeVar("A", bound=AgentState, default=AgentState)


def tool_loop(
    model: ChatModel,
    tools: object = (),
    *,
    system: System = None,
    approve: Iterable[Any] = (),
    max_rounds: int | None = 25,
    on_tool_error: ErrorPolicy = "report",
    state: type[A] | None = None,
    options: Options = None,
    execute_tools: bool = True,
    parallel: bool = True,
    should_run: Callable[..., bool] | None = None,
    wrap_tool: Callable[..., Any] | None = None,
    offer: Offer | None = None,
    max_tool_calls: int | None = None,
    max_total_tokens: int | None = None,
    max_repeats: int | None = None,
    max_result_chars: int | None = MAX_RESULT_CHARS,
    window: int | None = None,
    output_type: Any = None,
    output_retries: int = 2,
) -> StateGraph[A]:
    """The graph of a tool-calling agent: model, eligibility, tools, handle_error and return_direct.

    `approve` names the tools that wait for a person, at a required node "approval". Without `execute_tools`, every
    call waits at a required node "manual", for the caller to `Respond` or `Approve`. The other options go to the nodes.
    """
    check_model(model)
    named = collect_tools(tools)
    tools = list(named.values())
    shared = {"offer": offer, "output_type": output_type}
    caller = CallModel(
        model, tools, system=system, options=options, window=window, max_result_chars=max_result_chars, **shared
    )
    eligibility = Eligibility(
        tools,
        max_rounds=max_rounds,
        max_tool_calls=max_tool_calls,
        max_total_tokens=max_total_tokens,
        max_repeats=max_repeats,
        should_run=should_run,
        output_retries=output_retries,
        **shared,
    )
    runner = RunTools(tools, wrap_tool=wrap_tool, parallel=parallel)
    onward = {"tool_calls": "tools", "answer": END, "limit": "model"} | (
        {} if output_type is None else {"retry": "model"}
    )

    kind: Any = state or (TeamState if handoff_targets(named) else AgentState)
    graph: StateGraph[A] = StateGraph(kind, input="messages", output="output")
    graph.add_node("model", caller).add_edge(START, "model").add_edge("model", "eligibility")
    graph.add_node("eligibility", eligibility).add_conditional_edges("eligibility", eligibility.route, onward)
    graph.add_node("tools", runner)
    graph.add_conditional_edges(
        "tools", runner.route, {"ok": "model", "error": "handle_error", "direct": "return_direct"}
    )
    graph.add_node("handle_error", HandleError(on_tool_error)).add_edge("handle_error", "model")
    graph.add_node("return_direct", ReturnDirect()).add_edge("return_direct", END)
    if approve:
        graph.insert_before("tools", "approval", Approval(approve)).require("approval", before="tools")
    if not execute_tools:
        graph.insert_before("tools", "manual", Approval()).require("manual", before="tools")
    return graph
