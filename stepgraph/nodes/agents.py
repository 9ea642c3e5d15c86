"""Agents that work with other agents: one as another's tool, or a team whose members hand a conversation over."""

import inspect
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, cast

from typing_extensions import TypeVar

from stepgraph.errors import GraphError, did_you_mean, way_over
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.control import END, START, Enter
from stepgraph.graphs.graph import StateGraph
from stepgraph.keywords import suggests_keywords
from stepgraph.nodes.options import check_count
from stepgraph.nodes.state import AgentState
from stepgraph.state.annotations import PerTurn
from stepgraph.tools.tool import Tool, ToolResult

T = TypeVar("T", bound="TeamState", default="TeamState")


@dataclass(frozen=True)
class SubAgent:
    """The graph behind an `agent_tool`.

    Attributes:
        name: What `where` calls it.
        graph: The graph.
        catch_errors: Whether its failure counts as a failure of the tool.
    """

    name: str
    graph: GraphBuilder
    catch_errors: bool


def sub_agent_of(tool: Tool) -> SubAgent | None:
    """The agent that a tool runs, also if the tool has been renamed or decorated since."""
    return getattr(inspect.unwrap(tool.fn), "agent", None)


def handoff_target(tool: Tool) -> str | None:
    """The member of a team to whom a tool hands the conversation, if it is a `handoff`."""
    return getattr(inspect.unwrap(tool.fn), "hands_to", None)


def handoff_targets(tools: Mapping[str, Tool]) -> dict[str, str]:
    """The targets of the handoffs among these tools, by the tool's name."""
    targets = {name: handoff_target(tool) for name, tool in tools.items()}
    return {name: target for name, target in targets.items() if target is not None}


@suggests_keywords
def agent_tool(
    graph: GraphBuilder, name: str, description: str, *, return_direct: bool = False, catch_errors: bool = False
) -> Tool:
    """Make a tool that runs a graph on the model's request, and whose result is that graph's output.

    The graph starts from an empty state. Its steps are checkpointed in the caller's thread, its pauses and events
    reach the caller, and its usage is added to the caller's.

    Args:
        graph: A graph that takes a bare input, such as a `tool_loop`.
        name: The tool's name.
        description: What the calling model is told about it.
        return_direct: Whether its output ends the caller's turn.
        catch_errors: Whether a failure inside it counts as a failure of this tool, to which the caller's
            `on_tool_error` applies. By default the run fails, and `resume` goes on inside the agent.

    Raises:
        GraphError: If the graph takes no bare input.
    """
    if not isinstance(graph, GraphBuilder) or graph.input is None:
        raise GraphError(
            f"The agent {name!r} must be a graph that takes a bare input: StateGraph(State, "
            f"input='...').{way_over(graph)}"
        )

    def ask_agent(request: str) -> object:
        """Args:
        request: What to do, with all that is needed to do it.
        """
        return Enter(name, request)

    vars(ask_agent)["agent"] = SubAgent(name, graph, catch_errors)
    return Tool(ask_agent, name=name, description=description, return_direct=return_direct, idempotent=True)


def _latest(_: str, new: str) -> str:
    return new


class TeamState(AgentState):
    """The state of a `team` and of its members. Subclass it to add fields.

    Attributes:
        agent: The member who has the conversation, and who also gets its next turn.
        handoffs: How often the conversation has been handed over in this turn.
    """

    agent: Annotated[str, _latest]
    handoffs: Annotated[int, operator.add, PerTurn(0)]


@suggests_keywords
def handoff(to: str, description: str | None = None) -> Tool:
    """Make a tool, `transfer_to_<to>`, with which a member of a `team` hands the conversation to another.

    If a member makes several handoffs, the first succeeds and the model is told that the others did not.

    Args:
        to: The name of the member who takes over.
        description: What the model is told about the tool.
    """

    def transfer() -> ToolResult[str]:
        return ToolResult(f"The conversation is now with {to}.", update={"agent": to, "handoffs": 1})

    vars(transfer)["hands_to"] = to
    description = description or f"Hand the conversation over to {to}."
    return Tool(transfer, name=f"transfer_to_{to}", description=description, return_direct=True, idempotent=True)


@suggests_keywords
def team(agents: Mapping[str, GraphBuilder], *, max_handoffs: int = 10, state: type[T] | None = None) -> StateGraph[T]:
    """Make a graph with a node for each agent, and an edge for each `handoff` tool. The agents share the messages.

    Args:
        agents: The members by name. The first one begins.
        max_handoffs: A turn with more handoffs than this ends, with "max_handoffs" as its finish reason.
        state: A subclass of `TeamState` that the members use too.

    Raises:
        GraphError: If a member hands over to someone who is not in the team, or does not have the team's state.
    """
    check_count("max_handoffs", max_handoffs, 0, optional=False)
    graph = StateGraph(state or cast("type[T]", TeamState), input="messages", output="output")
    first = next(iter(agents), "")
    graph.add_conditional_edges(
        START, lambda state: state["agent"] if state["agent"] in agents else first, list(agents)
    )
    for name, agent in agents.items():
        others = _colleagues(name, agents)
        targets = [*others, END, "handoff_limit"] if others else [END]
        graph.add_node(name, agent).add_conditional_edges(name, _member_router(name, agents, max_handoffs), targets)
    if any(edge.target == "handoff_limit" for edge in graph.edges):
        stopped = {"output": "I stopped before finishing: max_handoffs was reached.", "finish_reason": "max_handoffs"}
        graph.add_node("handoff_limit", lambda _: stopped, pure=True).add_edge("handoff_limit", END)
    return graph


def _colleagues(name: str, agents: Mapping[str, GraphBuilder]) -> list[str]:
    """The members to whom this one can hand over."""
    others = []
    for node in agents[name].nodes.values():
        others += [to for to in handoff_targets(getattr(node, "tools", {})).values() if to != name]
    for to in others:
        if to not in agents:
            raise GraphError(
                f"The agent {name!r} hands over to {to!r}, who is not in the team.{did_you_mean(to, agents)}"
            )
    if others and "agent" not in agents[name].schema.fields:
        raise GraphError(f"The agent {name!r} hands over, so its state must be TeamState or a subclass of it.")
    return others


def _member_router(name: str, agents: Mapping[str, GraphBuilder], max_handoffs: int) -> Callable[[TeamState], str]:
    def route(state: TeamState) -> str:
        if state["agent"] == name or state["agent"] not in agents:
            return END
        return "handoff_limit" if state["handoffs"] > max_handoffs else state["agent"]

    return route
