"""The union that lets a type checker tell pauses apart by `kind`.

It names a class of `models`, so the layers below that import this module only for type checkers.
"""

from typing import TYPE_CHECKING, Literal, TypeAlias

from stepgraph.journal.outcomes import Pause
from stepgraph.models.messages import ToolCall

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
