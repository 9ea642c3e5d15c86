"""The events of a tool loop."""

from dataclasses import dataclass

from stepgraph.models.messages import ToolCall, ToolMessage
from stepgraph.runtime.events import Event


@dataclass
class Token(Event):
    """A piece of the model's reply: of its text, or of its reasoning."""

    type = "token"
    text: str
    reasoning: str = ""


@dataclass
class ToolStarted(Event):
    type = "tool_started"
    call: ToolCall


@dataclass
class ToolFinished(Event):
    """A call has its result. A refused call has this event and no `ToolStarted`."""

    type = "tool_finished"
    call: ToolCall
    result: ToolMessage
