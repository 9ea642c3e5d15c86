"""`Caller`: who made a request, which threads they reach, and which pauses they may answer."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from stepgraph.archive.results import Run
from stepgraph.errors import ApproverError, MissingRoleError
from stepgraph.journal.outcomes import Pause
from stepgraph.keywords import suggests_keywords

APPROVER = "approver"
"""The role that a scoped caller needs to answer an approval that names no role of its own, or a call in doubt."""
OPERATOR = "operator"
"""The role that a scoped caller needs to send a signal or to undo a turn."""


@suggests_keywords
@dataclass(frozen=True)
class Caller:
    """Who made a request. The application's `auth` dependency returns one.

    Attributes:
        name: Who they are. It is recorded as the `by` of their turns and answers.
        scope: They reach only the threads whose metadata has all of these pairs, and the threads that they start get
            these pairs. An empty scope reaches every thread and sees all of it, so give that only to staff.
        roles: What they may approve. An `Approval` that names a role takes that one. A caller with a scope needs
            "approver" for any other approval and for a call in doubt, and "operator" to send a signal or to undo.
    """

    name: str | None
    scope: Mapping[str, object]
    roles: Collection[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.scope, Mapping):
            raise TypeError(f"scope must be a dict, such as {{'user': name}}, or {{}} for staff; got {self.scope!r}.")
        if isinstance(self.roles, str):
            raise TypeError(f"roles must be a list of names, such as [{self.roles!r}]; got {self.roles!r}.")
        object.__setattr__(self, "roles", tuple(self.roles))

    def reaches(self, metadata: Mapping[str, object]) -> bool:
        """Say whether a thread with this metadata is within the caller's scope.

        Args:
            metadata: The thread's metadata.

        Returns:
            True if it has every pair of the scope.
        """
        return self.scope.items() <= metadata.items()

    def may_answer(self, pause: Pause) -> bool:
        """Say whether the server lets the caller answer a pause of a thread that they reach.

        Args:
            pause: An open pause.

        Returns:
            True if the pause takes no role, or the caller has it. A caller with no scope needs only a role that the
            `Approval` names.
        """
        role = role_needed(pause)
        is_default = pause.details.get("role") is None
        return role is None or role in self.roles or (is_default and not self.scope)

    def check_may_answer(self, pause: Pause) -> None:
        """Refuse an answer that the caller may not give.

        Args:
            pause: An open pause.

        Raises:
            MissingRoleError: If `may_answer` is false. The message names the role.
            ApproverError: If the approval takes a role or a quorum, and the caller has a scope but no name.
        """
        if not self.may_answer(pause):
            what = "a call in doubt" if pause.kind == "in_doubt" else "this approval"
            message = f"It takes the role {role_needed(pause)!r} to answer {what}, and the caller does not have it."
            raise MissingRoleError(message, pause=pause.id)
        if self.scope and not self.name and "quorum" in pause.details:
            # The `by` inside an answer would otherwise stand in for the name, and one caller could be several people.
            raise ApproverError("This approval takes a name, and the caller has none.", pause=pause.id)


def role_needed(pause: Pause) -> str | None:
    """The role that a scoped caller needs to answer `pause`, or None if they need none."""
    if pause.kind not in ("approval", "in_doubt"):
        return None
    return str(pause.details.get("role") or APPROVER)


def answer_counts(caller: Caller, pause: Pause, run: Run) -> bool:
    """Whether to ask this caller. A gate with a role or a quorum counts each person once, and no requester."""
    approved_by = pause.details.get("approved_by") if pause.kind == "approval" else None
    is_excluded = approved_by is not None and caller.name in (*approved_by, *run.requesters)
    return caller.may_answer(pause) and not is_excluded
