"""The values with which nodes and routers steer a run."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Final, Generic, Literal

from typing_extensions import TypeVar

from stepgraph.frozen import Storable

START: Final = "__start__"
END: Final = "__end__"

Target = TypeVar("Target", bound=str, default=str, covariant=True)
PauseKind = Literal["approval", "question", "in_doubt", "breakpoint"]


@dataclass(frozen=True)
class Command(Generic[Target]):
    """A node's changes together with where to go next. `goto` replaces the node's edges.

    The targets are declared by annotating the node `-> Command[Literal["a", "b"]]`, or with `add_node(goto=[...])`.
    """

    update: Mapping[str, Any] | None = None
    goto: "Target | Send | Sequence[Target | Send] | None" = None


@dataclass(frozen=True)
class Send(Storable):
    """Run `node` once with `payload` in place of the state."""

    node: str
    payload: Any


@dataclass(frozen=True)
class Ask(Storable):
    """Pause until someone answers `question`. The node does not run again.

    The answer is validated as the type of the field `into` and written to it, as `{key: answer}` if there is a `key`.
    After `timeout` seconds, `default` is taken as the answer.
    """

    question: Any
    into: str | None = None
    key: Any = None
    kind: PauseKind = "question"
    _: KW_ONLY
    timeout: float | None = None
    default: Any = None


@dataclass(frozen=True)
class Enter:
    """Run the graph that the node declares under this name, on `input`. The node's `on_leave` gets its last state.

    With `share`, the child also starts from the fields that it has in common with its parent.
    """

    graph: str
    input: Any = None
    share: bool = False
