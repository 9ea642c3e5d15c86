"""Whose approval counts: the role that it takes, how many people must give it, and the approvals that are remembered.

Where a role or a quorum is asked, an approval needs a name. It does not count if it comes from whoever started the
turn or gave it input, or from somebody who has approved the same call at another gate.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from stepgraph.data.kinds import Value
from stepgraph.errors import ApproverError, GraphError, MissingRoleError
from stepgraph.nodes.state import OpenCall
from stepgraph.runtime.context import Context


class Approver(NamedTuple):
    """A person who answers, as the caller described them."""

    name: str | None
    roles: Sequence[str]


@dataclass(frozen=True)
class Requirement:
    """What one gate asks for one call.

    Attributes:
        role: The role that an approver must have, or None.
        quorum: How many different people must approve.

    Raises:
        GraphError: If either has a wrong value.
    """

    role: str | None = None
    quorum: int = 1

    def __post_init__(self) -> None:
        if self.role is not None and not (isinstance(self.role, str) and self.role.strip()):
            raise GraphError(f"The role of an Approval must be one name, or None; got {self.role!r}.")
        if type(self.quorum) is not int or self.quorum < 1:
            raise GraphError(f"The quorum of an Approval must be a whole number of 1 or more; got {self.quorum!r}.")

    @classmethod
    def shown_in(cls, details: Mapping[str, Value]) -> Self:
        """The requirement that a pause was opened with."""
        return cls(details.get("role"), details.get("quorum", 1))

    @property
    def is_strict(self) -> bool:
        """Whether it matters who approves."""
        return self.role is not None or self.quorum > 1

    def details(self, approved_by: Sequence[str]) -> dict[str, object]:
        """What the pause shows once these people have approved."""
        if not self.is_strict:
            return {}
        missing = self.quorum - len(approved_by)
        return {"role": self.role, "quorum": self.quorum, "approved_by": list(approved_by), "missing": missing}

    def check_role(self, person: Approver) -> None:
        """Raise MissingRoleError if the person lacks the role."""
        if self.role is not None and self.role not in person.roles:
            raise MissingRoleError(
                f"It takes the role {self.role!r} to answer this approval, and the answer came without it. "
                'If this person has it, say so: roles= in Python, --role on the command line, or "roles" over HTTP.'
            )

    def check(self, person: Approver, requesters: Sequence[str], at_other_gates: Mapping[str, str]) -> None:
        """Raise ApproverError if this person's approval does not count.

        Args:
            person: Who approves.
            requesters: Whoever started the turn or has given it input since.
            at_other_gates: The other gate at which each person has approved this call, by their name.
        """
        if not self.is_strict:
            return
        self.check_role(person)
        if not person.name:
            raise ApproverError("An approval that takes a role or a quorum cannot be anonymous. Give a name with by.")
        if person.name in requesters:
            raise ApproverError(
                f"{person.name!r} started this turn or gave it input, so somebody else must approve its calls."
            )
        if person.name in at_other_gates:
            raise ApproverError(
                f"{person.name!r} has approved this call at {at_other_gates[person.name]!r}, "
                "so somebody else must approve it here."
            )

    def accepts(self, person: Approver, requesters: Sequence[str], at_other_gates: Mapping[str, str]) -> bool:
        """Whether `check` finds nothing."""
        try:
            self.check(person, requesters, at_other_gates)
        except ApproverError:
            return False
        return True


def approvers_at_other_gates(each: OpenCall | None, gate: str) -> dict[str, str]:
    """The gate at which each person has approved this call, by their name. Those of `gate` are left out."""
    verdicts = each.verdicts if each else ()
    approvals = [verdict for verdict in verdicts if verdict.gate != gate and verdict.decision in ("allow", "approve")]
    return {name: verdict.gate for verdict in approvals for name in (verdict.by, *verdict.approvers) if name}


def remember(tool: str, person: Approver, ctx: Context) -> None:
    """Keep this person's approval for the tool's later calls, beside those that others have given."""
    place = {"by": person.name, "gate": ctx.node, "where": list(ctx.where)}
    kept = approvals_in(ctx.grants.get(tool))
    others = [grant for grant in kept if any(grant[key] != value for key, value in place.items())]
    ctx.grant(tool, [*others, {**place, "roles": list(person.roles), "at": time.time()}])


def remembered_approvers(each: OpenCall, ctx: Context) -> Iterator[Approver]:
    """The people whose remembered approval may stand for this call at this gate.

    In the graph where it was given, it stands at its own gate only. In any other graph of the thread, it stands at one
    gate for each call.
    """
    has_passed_a_gate = {verdict.by for verdict in each.verdicts if verdict.remembered}
    for grant in approvals_in(ctx.grants.get(each.call.name)):
        if tuple(grant["where"]) == ctx.where:
            stands = grant["gate"] == ctx.node
        else:
            stands = grant["by"] not in has_passed_a_gate
        if stands:
            yield Approver(grant["by"], grant["roles"])


def approvals_in(grant: object) -> list[Mapping[str, Value]]:
    """The remembered approvals in one value of a thread's grants. There are none in what an application keeps there."""
    entries = grant if isinstance(grant, list) else []
    keys = {"by", "roles", "gate", "where", "at"}
    return [each for each in entries if isinstance(each, dict) and each.keys() >= keys]
