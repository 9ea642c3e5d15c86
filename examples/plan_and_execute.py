"""One model writes a plan, and a tool loop, as a child graph, carries out one step of it on each visit."""

from typing import Literal

from stepgraph import END, START, AgentState, Runtime, StateGraph, ToolCall, UserMessage, tool_loop
from stepgraph.testing import ScriptedModel


class State(AgentState):
    plan: list[str]


def fare(to: str) -> int:
    """The price of a train ticket, in CNY."""
    return {"Suzhou": 40, "Nanjing": 140}[to]


planner = ScriptedModel(["Find the fare to Suzhou\nFind the fare to Nanjing\nSay which is cheaper"])
worker = ScriptedModel(
    [
        *(ToolCall("fare", {"to": "Suzhou"}), "40 CNY."),
        *(ToolCall("fare", {"to": "Nanjing"}), "140 CNY."),
        "Suzhou is cheaper by 100 CNY.",
    ]
)


def plan(state: State) -> dict[str, object]:
    reply = planner.call(f"List the steps, one a line, to answer: {state['messages'][-1].content}")
    return {"plan": reply.content.splitlines()}


def assign(state: State) -> dict[str, object]:
    return {"messages": [UserMessage(state["plan"][0])], "plan": state["plan"][1:]}


def progress(state: State) -> Literal["more", "done"]:
    return "more" if state["plan"] else "done"


graph = StateGraph(State, input="messages", output="output")
graph.add_node("plan", plan).add_node("assign", assign).add_node("execute", tool_loop(worker, [fare]))
graph.add_edge(START, "plan").add_edge("plan", "assign").add_edge("assign", "execute")
graph.add_conditional_edges("execute", progress, {"more": "assign", "done": END})

run = Runtime(graph).run("Which is the cheaper trip, Suzhou or Nanjing?")
print(" ".join(run.path))
print([message.content for message in run.state["messages"] if message.role == "tool"])
print(run.output)
