"""The events of a tool loop."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from stepgraph.models.messages import Message, ToolCall, ToolMessage
from stepgraph.runtime.events import Event


@dataclass
class Token(Event):
    """A piece of the model's reply.

    Attributes:
        text: A piece of its text, or "".
        reasoning: A piece of its reasoning, or "".
    """

    type: ClassVar[Literal["token"]] = "token"
    text: str
    reasoning: str = ""


@dataclass
class ReplyDiscarded(Event):
    """The reply whose tokens came last was no answer. It is not stored, and the model is asked again.

    Attributes:
        reason: "empty_reply", "reasoning_only", "missing_tool_calls" or "tool_call_in_text".
    """

    type: ClassVar[Literal["reply_discarded"]] = "reply_discarded"
    reason: str


@dataclass
class Steered(Event):
    """Input that came during the turn has joined it. The tokens that follow answer it.

    Attributes:
        messages: The messages that joined.
    """

    type: ClassVar[Literal["steered"]] = "steered"
    messages: list[Message]


@dataclass
class ToolStarted(Event):
    """A tool is about to run.

    Attributes:
        call: The call, with its final arguments.
    """

    type: ClassVar[Literal["tool_started"]] = "tool_started"
    call: ToolCall


@dataclass
class ToolFinished(Event):
    """A call has its result. A refused call has this event and no `ToolStarted`.

    Attributes:
        call: The call, with its final arguments.
        result: What the model is given.
    """

    type: ClassVar[Literal["tool_finished"]] = "tool_finished"
    call: ToolCall
    result: ToolMessage
