"""The union that lets a type checker tell events apart by `type`.

It names the events of `nodes`, so the layers below that import this module only for type checkers.
"""

from typing import TypeAlias

from stepgraph.archive.results import Out, S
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
