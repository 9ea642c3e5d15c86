"""The values with which nodes and routers steer a run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any, Final, Generic, Literal

from typing_extensions import TypeVar

from stepgraph.data.kinds import Storable
from stepgraph.durations import Duration
from stepgraph.keywords import suggests_keywords

START: Final = "__start__"
"""Where a turn begins. It can only be the source of an edge."""
END: Final = "__end__"
"""Where a turn ends. It can only be the target of an edge."""
UNDO: Final = "__undo__"
"""As a node's `on_error`: undo the turn's finished work, newest first, and end the turn as cancelled."""

Target = TypeVar("Target", bound=str, default=str, covariant=True)
PauseKind = Literal["approval", "question", "in_doubt", "breakpoint", "signal", "timer"]


@suggests_keywords
@dataclass(frozen=True)
class Command(Generic[Target]):
    """A node's changes together with where to go next.

    The targets are declared by annotating the node `-> Command[Literal["a", "b"]]`, or with `add_node(goto=[...])`.

    Attributes:
        update: The changes. Each key meets its field's reducer, even if the dict names every field.
        goto: A declared target, a `Send`, or a list of those. It replaces the node's edges.
    """

    update: Mapping[str, Any] | None = None
    goto: "Target | Send | Sequence[Target | Send] | None" = None


@suggests_keywords
@dataclass(frozen=True)
class Send(Storable):
    """Run a node once, with a payload in place of the state.

    Attributes:
        node: The node, which must be one of the targets that the router or the `goto` declares.
        payload: What the node gets. It must be storable.
    """

    node: str
    payload: object


@suggests_keywords
@dataclass(frozen=True)
class Ask(Storable):
    """Pause until someone answers a question. The node or tool that returned it does not run again.

    Attributes:
        question: What the pause shows as its `value`. It must be storable.
        into: The field that takes the answer, which is validated as that field's type.
        key: If given, the answer is written to `into` as `{key: answer}`.
        kind: "question", or "approval" for a decision that only an approver may give and that a fork asks again.
        timeout: How long to wait, in seconds or as a `timedelta`.
        default: The answer that is taken when the timeout has passed.
        then: In a tool: a function `then(answer, ctx)` that gives the tool's result after the answer.
        details: More for whoever answers. The pause shows it as its `details`.
        memo: A value that is stored with the pause and not shown. A node's `on_answer` finds it in `ctx.answering`.
    """

    question: object
    into: str | None = None
    key: object = None
    kind: Literal["question", "approval"] = "question"
    _: KW_ONLY
    timeout: Duration | None = None
    default: object = None
    then: Callable[..., object] | None = None
    details: Mapping[str, object] | None = None
    memo: object = None


@suggests_keywords
@dataclass(frozen=True)
class WaitFor:
    """Pause until the thread gets a signal. One that was sent earlier is taken at once.

    Attributes:
        signal: The name that `Runtime.signal` is given.
        into: The field that takes the signal's value, which is validated as that field's type. Without it, a tool's
            result is the value, and a node writes nothing.
        key: If given, the value is written to `into` as `{key: value}`.
        timeout: How long to wait, in seconds or as a `timedelta`.
        default: The value that is taken when the timeout has passed.
    """

    signal: str
    into: str | None = None
    key: object = None
    _: KW_ONLY
    timeout: Duration | None = None
    default: object = None


@suggests_keywords
@dataclass(frozen=True)
class Sleep:
    """Pause until a time has come. No process is held meanwhile.

    Attributes:
        until: A duration in seconds or as a `timedelta`, or a `datetime` with a time zone.
    """

    until: Duration | datetime


@suggests_keywords
@dataclass(frozen=True)
class StillOpen:
    """From `Node.on_answer`: the answer counts and is stored, but the pause waits for more.

    Attributes:
        details: What the pause shows as its `details` from now on.
    """

    details: Mapping[str, object]


@suggests_keywords
@dataclass(frozen=True)
class Continue:
    """From `Node.on_answer`: the pause is closed, and the task runs once more to finish its work.

    Attributes:
        value: What the task then finds as `ctx.continued`. It must be storable, and not None.
    """

    value: object


@suggests_keywords
@dataclass(frozen=True)
class Enter:
    """Run one of the graphs that a `Node` declares. The node's `on_leave` then gets that graph's last state.

    Attributes:
        graph: The graph's name in the node's `graphs`.
        input: The graph's input.
        share: Whether it also starts from the fields that it has in common with its parent, and hands back what it
            writes to them.
    """

    graph: str
    input: object = None
    share: bool = False


NO_RESULT_YET = (Ask, WaitFor, Sleep, Enter)
"""What a task returns when its result is to come later: from a person, a signal, the clock or a child graph."""
