"""A returns desk to try the command line on.

    stepgraph chat examples/assistant.py:graph

It needs no key: a few rules stand in for the model. To use a real one, set ASSISTANT_MODEL=dashscope:NAME.
"""

import os
import re
from collections.abc import Sequence

from stepgraph import Context, Guard, Message, ToolCall, ToolMessage, model_named, tool, tool_loop
from stepgraph.testing import ScriptedModel


def make_deps() -> dict[str, dict[str, object]]:
    """The command line calls this, and tools get the result as ctx.deps. The orders are made up."""
    return {"A-17": {"item": "kettle", "paid": 129.0}, "B-42": {"item": "desk lamp", "paid": 640.0}}


@tool(idempotent=True)
def find_order(order: str, ctx: Context) -> str:
    """Look up what an order holds and what was paid.

    Args:
        order: The order number, such as A-17.
    """
    if order not in ctx.deps:
        raise LookupError(f"There is no order {order}.")
    return "Order {}: one {item}, {paid:.2f} CNY.".format(order, **ctx.deps[order])


@tool
def refund(order: str, amount: float) -> str:
    """Refund all or part of an order.

    Args:
        order: The order number, such as A-17.
        amount: The amount in CNY.
    """
    return f"Refunded {amount:.2f} CNY on {order}."


def rules(messages: Sequence[Message]) -> str | ToolCall:
    """Looks up the order that was named, refunds the amount that was named, and repeats the last result."""
    request = next(message.content for message in reversed(messages) if message.role == "user")
    order, amount = re.search(r"[A-Z]-\d+", request), re.search(r"refund\s+(\d+(?:\.\d+)?)", request, re.IGNORECASE)
    last = messages[-1]
    if not order:
        return "Try 'What is in B-42?' or 'Refund 80 on A-17'."
    if last.role == "user":
        return ToolCall("find_order", {"order": order[0]})
    if isinstance(last, ToolMessage) and last.name == "find_order" and amount and not last.is_error:
        return ToolCall("refund", {"order": order[0], "amount": float(amount[1])})
    return last.content.rpartition("\n")[2]


def within_limit(call: ToolCall) -> str | None:
    return "Refunds over 500 CNY go to a manager." if call.arguments["amount"] > 500 else None


name = os.environ.get("ASSISTANT_MODEL")
model = model_named(name) if name else ScriptedModel(rules)
graph = tool_loop(model, [find_order, refund], system="You work at the returns desk.", approve=[refund])
graph.insert_before("approval", "limit", Guard(within_limit, names=["refund"]))
