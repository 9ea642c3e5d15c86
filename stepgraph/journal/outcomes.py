"""Pauses, answers and failures, as users see them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stepgraph.data.kinds import Immutable, Storable
from stepgraph.graphs.control import PauseKind
from stepgraph.redaction import describe_error


@dataclass(frozen=True)
class Pause(Storable):
    """Something that a thread waits for.

    Attributes:
        id: The key under which `resume` takes its answer.
        node: The node that waits.
        value: The question, or the call that waits for approval or is in doubt. For a signal it is the signal's name,
            and for a breakpoint "before" or "after".
        kind: "approval", "question", "in_doubt", "breakpoint", "signal" or "timer".
        thread: The thread that waits.
        where: The child graphs around `node`, outermost first.
        created: When it opened, in Unix seconds.
        deadline: When it ends by itself, in Unix seconds, or None.
        into: The field of the state that takes the answer, or None if the node takes it.
        keyed: Whether the answer becomes one entry of that field, which is then a dict.
        details: More for whoever answers. If a fork asks about work that its source has done, "source" names that
            thread and "result" holds its result. An approval with a quorum says here who has approved.
        item: The item or `Send` payload of the task that waits, or None. In a tool loop it is the id of the call.
    """

    id: str
    node: str
    value: Any
    kind: PauseKind
    thread: str
    where: tuple[str, ...]
    created: float
    deadline: float | None = None
    into: str | None = None
    keyed: bool = False
    details: Mapping[str, Any] = field(default_factory=dict)
    item: Any = None

    def __hash__(self) -> int:
        return hash(self.id)


@dataclass(frozen=True)
class Answered:
    """An answer that a pause was given.

    Attributes:
        pause: The pause.
        answer: The answer, or None if it was of a type that cannot be stored.
        by: Who gave it. It is "deadline" if nobody answered in time, and "signal" for a signal.
        at: When it was given, in Unix seconds.
        roles: The roles that its author had.
        closed: Whether it closed the pause. An approval that is one of several in a quorum may not.
    """

    pause: Pause
    answer: Any
    by: str | None
    at: float
    roles: tuple[str, ...] = ()
    closed: bool = True


@dataclass(frozen=True)
class Failure(Immutable):
    """An exception as it is stored.

    Attributes:
        node: The node that raised it.
        types: The names of its class and of that class's bases, nearest first.
        text: Its type and message, without keys and tokens.
    """

    node: str
    types: tuple[str, ...]
    text: str

    @classmethod
    def of(cls, node: str, error: BaseException) -> "Failure":
        """The stored form of an error that `node` raised.

        Args:
            node: The node's name.
            error: The exception.
        """
        return cls(node, tuple(map(cls.name_of, type(error).__mro__[:-1])), storable_text(describe_error(error)))

    def __str__(self) -> str:
        return self.text

    @staticmethod
    def name_of(kind: type) -> str:
        """The name under which an exception class is listed in `types`.

        Args:
            kind: An exception class.
        """
        if kind.__module__ in ("builtins", "__main__"):
            return kind.__qualname__
        return f"{kind.__module__}.{kind.__qualname__}"

    def is_a(self, kind: type[BaseException]) -> bool:
        """Whether the exception was an instance of `kind`.

        Args:
            kind: An exception class.
        """
        return self.name_of(kind) in self.types


def storable_text(text: str) -> str:
    """The text without the lone surrogates and zero bytes that databases refuse."""
    return text.encode(errors="replace").decode().replace("\0", "")
