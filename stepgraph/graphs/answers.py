"""The answers to an approval and to a task in doubt, as objects and in their JSON form."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import UnionType
from typing import ClassVar

from stepgraph.data.kinds import Storable, Value
from stepgraph.errors import PauseError
from stepgraph.keywords import suggests_keywords


@dataclass(frozen=True)
class Decision(Storable):
    """The base class of the answers.

    Attributes:
        decision: Its name in JSON.
        by: Who gave it. The `by` of `resume` outranks this.
    """

    decision: ClassVar[str]
    by: str | None = field(default=None, kw_only=True)


@suggests_keywords
@dataclass(frozen=True)
class Approve(Decision):
    """Let the call run with exactly the arguments shown.

    Attributes:
        remember: Also approve this tool's later calls in this thread and its child graphs. `Run.grants` lists such
            approvals, and `Runtime.revoke` takes them back. It is refused for a call that takes a quorum.
    """

    decision = "approve"
    remember: bool = field(default=False, kw_only=True)


@suggests_keywords
@dataclass(frozen=True)
class Reject(Decision):
    """Refuse the call.

    Attributes:
        reason: What the model is told.
        note: A remark for the record. The model never gets it, and by default a caller with a scope does not see it.
    """

    decision = "reject"
    reason: str = ""
    note: str = field(default="", kw_only=True)


@suggests_keywords
@dataclass(frozen=True)
class Edit(Decision):
    """Approve the call with these arguments in place of the model's. It is validated and guarded again.

    Attributes:
        arguments: All of the call's new arguments.
    """

    decision = "edit"
    arguments: Mapping[str, Value]


@suggests_keywords
@dataclass(frozen=True)
class Respond(Decision):
    """Give the result yourself. The call does not run.

    Attributes:
        result: What the model gets as the call's result.
    """

    decision = "respond"
    result: Value


@suggests_keywords
@dataclass(frozen=True)
class RunAgain(Decision):
    """The task in doubt had no effect, so run it again."""

    decision = "run_again"


@suggests_keywords
@dataclass(frozen=True)
class GiveUp(Decision):
    """Go on without knowing whether the task in doubt had its effect."""

    decision = "give_up"


TO_APPROVAL = (Approve, Reject, Edit, Respond)
TO_DOUBT = (RunAgain, Respond, GiveUp)
_FIELD_TYPES: dict[str, type | UnionType] = {
    "by": str | None,
    "reason": str,
    "note": str,
    "remember": bool,
    "arguments": dict,
}


def as_decision(answer: object, allowed: tuple[type[Decision], ...]) -> Decision:
    """`answer`, or the answer that its JSON form stands for. Raises PauseError unless it is one of `allowed`."""
    kinds = {kind.decision: kind for kind in allowed}
    if isinstance(answer, dict) and str(answer.get("decision")) in kinds:
        answer = _from_json(kinds[answer["decision"]], answer)
    if not isinstance(answer, allowed):
        raise PauseError(
            f"The answer must be {' or '.join(f'{kind.__name__}()' for kind in allowed)}, not {_described(answer)}. "
            f'In JSON, "decision" is one of {", ".join(kinds)}.'
        )
    for name, value in vars(answer).items():
        if not isinstance(value, _FIELD_TYPES.get(name, object)):
            raise PauseError(f"{type(answer).__name__}.{name} cannot be a {type(value).__name__}.")
    return answer


def _from_json(kind: type[Decision], answer: Mapping[str, Value]) -> Decision:
    try:
        return kind(**{name: value for name, value in answer.items() if name != "decision"})
    except TypeError:
        fields = dataclasses.fields(kind)
        names = [each.name + ("" if each.default is dataclasses.MISSING else " (optional)") for each in fields]
        raise PauseError(f"The decision {kind.decision!r} takes the keys {', '.join(names)}.") from None


def _described(answer: object) -> str:
    if isinstance(answer, dict):
        return repr(answer.get("decision"))
    if isinstance(answer, type):
        return f"the class {answer.__name__} without ()"
    return type(answer).__name__
