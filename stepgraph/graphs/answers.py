"""The answers to an approval and to a task in doubt, as objects and in their JSON form."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from stepgraph.errors import PauseError
from stepgraph.frozen import Storable


@dataclass(frozen=True)
class Decision(Storable):
    """Base of the answers. `by` says who gave it."""

    decision: ClassVar[str]
    by: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Approve(Decision):
    """Let the call run with exactly the arguments shown."""

    decision = "approve"


@dataclass(frozen=True)
class Reject(Decision):
    """Refuse the call. The model is told the reason."""

    decision = "reject"
    reason: str = ""


@dataclass(frozen=True)
class Edit(Decision):
    """Approve the call with these arguments in place of the model's. It is validated and guarded again."""

    decision = "edit"
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Respond(Decision):
    """Give the result yourself. The call does not run."""

    decision = "respond"
    result: Any


@dataclass(frozen=True)
class RunAgain(Decision):
    """The task in doubt had no effect, so run it again."""

    decision = "run_again"


@dataclass(frozen=True)
class GiveUp(Decision):
    """Go on without knowing whether the task in doubt had its effect."""

    decision = "give_up"


TO_APPROVAL = (Approve, Reject, Edit, Respond)
TO_DOUBT = (RunAgain, Respond, GiveUp)
_FIELD_TYPES: dict[str, Any] = {"by": str | None, "reason": str, "arguments": dict, "result": object}


def as_decision(answer: object, allowed: tuple[type[Decision], ...]) -> Decision:
    """`answer`, or the answer that its JSON form stands for. Raises PauseError unless it is one of `allowed`."""
    kinds = {kind.decision: kind for kind in allowed}
    if isinstance(answer, dict) and (kind := kinds.get(str(answer.get("decision")))):
        try:
            answer = kind(**{name: value for name, value in answer.items() if name != "decision"})
        except TypeError:
            names = ", ".join(each.name for each in dataclasses.fields(kind))
            raise PauseError(f"The decision {kind.decision!r} takes the keys {names}; only by is optional.") from None
    if not isinstance(answer, allowed):
        got = repr(answer.get("decision")) if isinstance(answer, dict) else type(answer).__name__
        got = f"the class {answer.__name__} without ()" if isinstance(answer, type) else got
        raise PauseError(
            f"The answer must be {' or '.join(f'{kind.__name__}()' for kind in allowed)}, not {got}. "
            f'In JSON, "decision" is one of {", ".join(kinds)}.'
        )
    for name, value in vars(answer).items():
        if not isinstance(value, _FIELD_TYPES.get(name, object)):
            raise PauseError(f"{type(answer).__name__}.{name} cannot be a {type(value).__name__}.")
    return answer
