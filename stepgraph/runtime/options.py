"""The keyword options of a Runtime's calls."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypedDict

from stepgraph.durations import Duration

IfBusy = Literal["reject", "wait", "cancel"]
Answers = Mapping[str, object] | None


class InputOptions(TypedDict, total=False):
    """The options of every call that gives a thread input.

    Attributes:
        thread: The thread's name. Without it, a new thread gets a random one.
        metadata: Labels for the thread, as a dict of JSON values. They are added to those that it has.
        request_id: Makes the call safe to repeat. If the thread has seen this id, the call adds nothing and returns
            that turn. Without a `thread`, the id also decides the thread's name.
        by: Who starts the turn. That person cannot approve its calls at a gate with a role or a quorum.
        deps: What nodes and tools find as `ctx.deps`. It is never stored.
        steps: Pause at a breakpoint after this many steps.
        queue: Hand the thread to the workers of this queue. They then do whatever this call leaves due.
    """

    thread: str | None
    metadata: Mapping[str, object] | None
    request_id: str | None
    by: str | None
    deps: object
    steps: int | None
    queue: str | None


class RunOptions(InputOptions, total=False):
    """The options of `run` and `stream`: those of `InputOptions`, and one more.

    Attributes:
        if_busy: What to do while another caller runs the thread. "reject" raises ThreadBusyError, "wait" waits, and
            "cancel" ends any unfinished turn first, also a paused, failed or stalled one.
    """

    if_busy: IfBusy


class AcceptOptions(InputOptions, total=False):
    """The options of `accept`: those of `InputOptions`, and these.

    Attributes:
        if_busy: As for `run`, or one of two more for a thread whose turn is unfinished. With "steer" the input joins
            that turn before its next model call, or becomes the next turn if it comes too late. With "queue" it waits
            until the turns before it have ended.
        delay: Keep the input in the inbox for this long first, in seconds or as a `timedelta`.
    """

    if_busy: IfBusy | Literal["steer", "queue"]
    delay: Duration


class ResumeOptions(TypedDict, total=False):
    """The options of `resume`, `answer` and `undo`.

    Attributes:
        deps: What nodes and tools find as `ctx.deps`. It is never stored, so each call needs it again.
        by: Who gives the answers.
        roles: The roles that this person has, for gates that need one.
        if_busy: While another caller runs the thread, "reject" raises ThreadBusyError and "wait" waits.
        steps: Pause at a breakpoint after this many steps.
        queue: Hand the thread to the workers of this queue. They then do whatever this call leaves due.
    """

    deps: object
    by: str | None
    roles: Iterable[str]
    if_busy: Literal["reject", "wait"]
    steps: int | None
    queue: str | None


def as_list(names: Iterable[str]) -> list[str]:
    """The names in an option that takes one name or several."""
    return [names] if isinstance(names, str) else list(names)
