"""The demo's application: three tools, and a script that stands in for a model."""

import json
from collections.abc import Sequence
from datetime import date, datetime, timedelta

from stepgraph.graphs.graph import StateGraph
from stepgraph.models.chat import ChatModel
from stepgraph.models.messages import Message, ToolCall, ToolMessage
from stepgraph.nodes.loop import tool_loop
from stepgraph.nodes.state import AgentState
from stepgraph.testing.scripted import Reply, ScriptedModel
from stepgraph.tools.tool import tool

CITY = "Hangzhou"
QUESTION = f"Wake me at 7 tomorrow, or at 6:30 if it will rain in {CITY}."
SYSTEM = "You are a brief personal assistant. Use your tools for the time, the weather and alarms."


@tool(idempotent=True)
def clock() -> str:
    """Read the local date and time."""
    return datetime.now().isoformat(" ", "minutes")


@tool(idempotent=True)
def weather(city: str, day: date) -> dict[str, object]:
    """Look up a city's weather on one day. The data is made up.

    Args:
        city: The city's name.
        day: The date, such as 2030-05-17.
    """
    seed = day.toordinal() + sum(map(ord, city))
    return {"sky": ("rain", "sun", "cloud")[seed % 3], "celsius": 8 + seed % 17, "source": "made up"}


@tool
def set_alarm(at: datetime, label: str = "Alarm") -> str:
    """Set an alarm.

    Args:
        at: The local date and time, such as 2030-05-17T07:00.
        label: What it is for.
    """
    return f"The alarm {label!r} is set for {at:%A %d %B at %H:%M}."


def script(messages: Sequence[Message]) -> Reply:
    """Like a model, it knows only what the messages tell it."""
    begin = max(at for at, message in enumerate(messages) if message.role == "user")
    results = {message.name: message for message in messages[begin:] if isinstance(message, ToolMessage)}
    if "clock" not in results:
        return ToolCall("clock")
    tomorrow = datetime.fromisoformat(results["clock"].content).date() + timedelta(days=1)
    if "weather" not in results:
        return ToolCall("weather", {"city": CITY, "day": str(tomorrow)})
    forecast = json.loads(results["weather"].content)
    if "set_alarm" not in results:
        hour = "06:30" if forecast["sky"] == "rain" else "07:00"
        return ToolCall("set_alarm", {"at": f"{tomorrow}T{hour}", "label": "Wake up"})
    return f"Tomorrow {CITY} gets {forecast['sky']} and {forecast['celsius']} C. {_outcome(results['set_alarm'])}"


def _outcome(alarm: ToolMessage) -> str:
    last_line = alarm.content.rpartition("\n")[2]
    return f"I set no alarm. {last_line}" if alarm.is_error else last_line


def graph(model: ChatModel | None = None) -> StateGraph[AgentState]:
    return tool_loop(model or ScriptedModel(script), [clock, weather, set_alarm], system=SYSTEM, approve=[set_alarm])
