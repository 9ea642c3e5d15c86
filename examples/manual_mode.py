"""Take each round's calls from the loop, and run them yourself or let them run."""

from stepgraph import Approve, Respond, Runtime, ToolCall, tool_loop
from stepgraph.testing import ScriptedModel


def location() -> str:
    """Find out where the user is."""
    raise NotImplementedError("Only the caller's device knows.")


def weather(city: str) -> str:
    """Look up the weather in a city."""
    return f"Rain in {city}."


model = ScriptedModel([ToolCall("location"), ToolCall("weather", {"city": "Hangzhou"}), "Take an umbrella."])
runtime = Runtime(tool_loop(model, [location, weather], execute_tools=False))

run = runtime.run("Do I need an umbrella?")
while run.status == "paused":
    answers: dict[str, Approve | Respond] = {}
    for pause in run.pauses:
        print(f"The model calls {pause.value.name} {pause.value.arguments}")
        answers[pause.id] = Respond("Hangzhou") if pause.value.name == "location" else Approve()
    run = runtime.resume(run.thread, answers)

print([message.content for message in run.state["messages"] if message.role == "tool"])
print(run.output)
