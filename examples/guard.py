"""Add a guard to the standard loop, and prove that no path goes round it."""

from stepgraph import GraphError, Guard, Runtime, ToolCall, tool_loop
from stepgraph.testing import ScriptedModel


def refund(order: str, amount: float) -> str:
    """Refund an order."""
    return f"Refunded {amount:g} on {order}."


def limit(call: ToolCall) -> str | None:
    return "Refunds over 500 need a manager." if call.arguments["amount"] > 500 else None


calls = [ToolCall("refund", {"order": "A-17", "amount": 80}), ToolCall("refund", {"order": "B-4", "amount": 900})]
graph = tool_loop(ScriptedModel([calls, "A-17 is refunded. B-4 needs a manager."]), [refund])
graph.insert_before("tools", "limit", Guard(limit, names=["refund"]))
graph.require("limit", before="tools")

run = Runtime(graph).run("Refund A-17 and B-4.")
for message in run.state["messages"][2:]:
    print(f"{message.role}: {message.content}")

try:
    Runtime(graph.redirect("handle_error", "model", "tools"))
except GraphError as error:
    print(error)
