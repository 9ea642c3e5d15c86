"""A supervisor that has two agents as its tools. The approval that one of them needs reaches the outer caller."""

from stepgraph import Approve, Runtime, ToolCall, agent_tool, tool_loop
from stepgraph.testing import ScriptedModel


def find_order(order: str) -> str:
    """Look up an order."""
    return f"{order}: a kettle, 80 CNY, arrived broken."


def refund(order: str, amount: float) -> str:
    """Refund an order."""
    return f"Refunded {amount:g} on {order}."


orders = tool_loop(ScriptedModel([ToolCall("find_order", {"order": "A-17"}), "It cost 80 CNY."]), [find_order])
billing = tool_loop(
    ScriptedModel([ToolCall("refund", {"order": "A-17", "amount": 80}), "The refund is made."]),
    [refund],
    approve=["refund"],
)
supervisor = tool_loop(
    ScriptedModel(
        [
            ToolCall("orders", {"request": "What did A-17 cost?"}),
            ToolCall("billing", {"request": "Refund 80 on A-17."}),
            "Your 80 CNY are on their way back.",
        ]
    ),
    [agent_tool(orders, "orders", "Knows about orders."), agent_tool(billing, "billing", "Makes refunds.")],
)

runtime = Runtime(supervisor)
run = runtime.run("My kettle, order A-17, arrived broken.")
(pause,) = run.pauses
print(f"{pause.where[0]} asks to run {pause.value.name} {pause.value.arguments}")

run = runtime.resume(run.thread, {pause.id: Approve()})
print([message.content for message in run.state["messages"] if message.role == "tool"])
print(run.output)
