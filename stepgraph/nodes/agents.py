"""Agents that work with other agents: one as another's tool, or a team whose members hand a conversation over."""

import operator
from collections.abc import Mapping
from typing import Annotated, Any

from stepgraph.errors import GraphError, did_you_mean
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.control import END, START, Enter
from stepgraph.graphs.graph import StateGraph
from stepgraph.nodes.state import AgentState
from stepgraph.state.fields import PerTurn
from stepgraph.tools.tool import Tool, ToolResult


def agent_tool(graph: GraphBuilder, name: str, description: str, *, return_direct: bool = False) -> Tool:
    """A tool that runs `graph` on the model's request, and whose result is that graph's output.

    It starts from an empty state. Its steps are checkpointed in the caller's thread, its pauses and events reach the
    caller, and its usage is added to the caller's.
    """
    if not isinstance(graph, GraphBuilder) or graph.input is None:
        raise GraphError(f"The agent {name!r} must be a graph that takes a bare input: StateGraph(State, input='...').")

    def ask_agent(request: str) -> Any:
        """Args:
        request: What to do, with all that is needed to do it.
        """
        return Enter(name, request)

    ask_agent.agent = name, graph  # type: ignore[attr-defined]
    return Tool(ask_agent, name=name, description=description, return_direct=return_direct, idempotent=True)


def _latest(_: str, new: str) -> str:
    return new


class TeamState(AgentState, total=False):
    """`agent` names the member who has the conversation, and who also gets its next turn."""

    agent: Annotated[str, _latest]
    handoffs: Annotated[int, operator.add, PerTurn(0)]


def handoff(to: str, description: str | None = None) -> Tool:
    """A tool, `transfer_to_<to>`, with which a member of a `team` hands the conversation to another."""

    def transfer() -> ToolResult[str]:
        return ToolResult(f"The conversation is now with {to}.", update={"agent": to, "handoffs": 1})

    transfer.hands_to = to  # type: ignore[attr-defined]
    description = description or f"Hand the conversation over to {to}."
    return Tool(transfer, name=f"transfer_to_{to}", description=description, return_direct=True, idempotent=True)


def handoff_targets(tools: Mapping[str, Tool]) -> list[str]:
    return [tool.fn.hands_to for tool in tools.values() if hasattr(tool.fn, "hands_to")]


def team(
    agents: Mapping[str, GraphBuilder], *, max_handoffs: int = 10, state: type[TeamState] = TeamState
) -> StateGraph[TeamState]:
    """A graph with a node for each agent, and an edge for each `handoff` tool. The first agent begins.

    The agents share the messages. A turn with more than `max_handoffs` ends, with that as its finish reason.
    """
    graph = StateGraph(state, input="messages", output="output")
    first = next(iter(agents), "")
    graph.add_conditional_edges(
        START, lambda state: state["agent"] if state["agent"] in agents else first, list(agents)
    )
    for name, agent in agents.items():
        others = [
            to for node in agent.nodes.values() for to in handoff_targets(getattr(node, "tools", {})) if to != name
        ]
        for to in (to for to in others if to not in agents):
            raise GraphError(
                f"The agent {name!r} hands over to {to!r}, who is not in the team.{did_you_mean(to, agents)}"
            )
        if others and "agent" not in agent.schema.fields:
            raise GraphError(f"The agent {name!r} hands over, so its state must be TeamState or a subclass of it.")

        def route(state: TeamState, name: str = name) -> str:
            if state["agent"] in (name, "") or state["agent"] not in agents:
                return END
            return "handoff_limit" if state["handoffs"] > max_handoffs else state["agent"]

        graph.add_node(name, agent).add_conditional_edges(
            name, route, [*others, END, *(["handoff_limit"] if others else [])]
        )
    if any(edge.target == "handoff_limit" for edge in graph.edges):
        stopped = {"output": "I stopped before finishing: max_handoffs was reached.", "finish_reason": "max_handoffs"}
        graph.add_node("handoff_limit", lambda _: stopped, pure=True).add_edge("handoff_limit", END)
    return graph
