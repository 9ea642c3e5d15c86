"""The unions that let a type checker tell events apart by `type`, and pauses by `kind`.

They name classes of every layer, so the layers below import this module only for type checkers.
"""

from typing import TYPE_CHECKING, Literal, TypeAlias

from stepgraph.archive.results import Out, S
from stepgraph.journal.outcomes import Pause
from stepgraph.models.messages import ToolCall
from stepgraph.nodes.events import ReplyDiscarded, Steered, Token, ToolFinished, ToolStarted
from stepgraph.runtime.events import Custom, Finished, NodeFinished, NodeStarted, Paused

AnyEvent: TypeAlias = (
    NodeStarted
    | NodeFinished
    | Token
    | ReplyDiscarded
    | Steered
    | ToolStarted
    | ToolFinished
    | Custom
    | Paused
    | Finished[S, Out]
)
"""What a stream yields. After `if event.type == "token"`, a type checker knows that the event is a `Token`.

Use `isinstance` to recognise a subclass of `Event` that you emit yourself.
"""

if TYPE_CHECKING:

    class ApprovalPause(Pause):
        kind: Literal["approval"]
        value: ToolCall

    class TimerPause(Pause):
        kind: Literal["timer"]
        deadline: float

    class OtherPause(Pause):
        kind: Literal["question", "in_doubt", "signal", "breakpoint"]

    AnyPause: TypeAlias = ApprovalPause | TimerPause | OtherPause
    """A `Pause` whose `kind` tells a type checker what it holds. At run time it is `Pause` itself.

    The `value` of an "approval" is a `ToolCall`, and a "timer" always has a `deadline`. If a node of yours asks for
    the approval of something other than a call, `cast` the value.
    """
else:
    AnyPause = Pause
