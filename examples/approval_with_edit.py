"""Pause for an approval, and answer it from a new Runtime with a smaller amount."""

from pathlib import Path
from tempfile import TemporaryDirectory

from stepgraph import Edit, Runtime, ToolCall, tool_loop
from stepgraph.testing import ScriptedModel


def refund(order: str, amount: float) -> str:
    """Refund an order."""
    print(f"Paying {amount:g} on {order}.")
    return "Refunded."


model = ScriptedModel([ToolCall("refund", {"order": "A-17", "amount": 80}), "I could refund 60 of the 80."])
graph = tool_loop(model, [refund], approve=["refund"])

with TemporaryDirectory() as folder:
    store = Path(folder, "runs.db")
    with Runtime(graph, store) as runtime:
        run = runtime.run("Refund 80 on A-17.", thread="ticket-7")
        print(run.status)

    with Runtime(graph, store) as runtime:
        (pause,) = runtime.get("ticket-7").pauses
        print(f"Asked about {pause.value.name} {pause.value.arguments}")
        run = runtime.resume("ticket-7", {pause.id: Edit({**pause.value.arguments, "amount": 60}, by="returns-desk")})
        print(run.output)
        print("Answered by", *(answer.by for checkpoint in run.history() for answer in checkpoint.answers))
