"""The agent that the MCP tests serve. It refunds when asked to, and notes each payment in the file `ledger`."""

from pathlib import Path

from stepgraph import Ask, ToolCall, tool_loop
from stepgraph.testing import ScriptedModel


def refund(amount: int) -> str:
    """Pay money back."""
    print("This must not reach the protocol's stream.")
    with Path("ledger").open("a") as ledger:
        print(amount, file=ledger)
    return f"Paid {amount}."


def ask_city() -> Ask:
    """Ask the user."""
    return Ask("Which city?")


def script(messages):
    last = messages[-1]
    if last.role == "tool":
        return f"The tool said: {last.content}"
    if last.content == "fail":
        raise RuntimeError("the secret cause")
    calls = {"refund": ToolCall("refund", {"amount": 80}), "ask": ToolCall("ask_city")}
    return calls.get(last.content) or f"Turn {sum(message.role == 'user' for message in messages)}"


graph = tool_loop(ScriptedModel(script), [refund, ask_city], approve=[refund])
