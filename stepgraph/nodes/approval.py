"""The gate that pauses the run until people have decided about a tool call."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from inspect import isawaitable
from typing import Literal, TypeAlias, TypeVar

from stepgraph.data.kinds import Value
from stepgraph.durations import Duration, to_timeout
from stepgraph.errors import AlreadyAnsweredError, ArgumentError, PauseError
from stepgraph.graphs.answers import TO_APPROVAL, Approve, Decision, Edit, Reject, Respond, as_decision
from stepgraph.graphs.callbacks import Callback
from stepgraph.graphs.control import Ask, Command, StillOpen
from stepgraph.graphs.node import Action, NodeKind
from stepgraph.keywords import suggests_keywords
from stepgraph.models.messages import ToolCall
from stepgraph.nodes.approvers import (
    Approver,
    Requirement,
    approvers_at_other_gates,
    remember,
    remembered_approvers,
)
from stepgraph.nodes.gates import Gate, Names
from stepgraph.nodes.state import AgentState, Changes, OpenCall, Verdict, digest
from stepgraph.runtime.context import Context
from stepgraph.state.updates import Overwrite
from stepgraph.tools.results import as_text

log = logging.getLogger("stepgraph.tools")
T = TypeVar("T")
OfCall: TypeAlias = Callable[..., T | Awaitable[T]]
"""A function of the call, plain or async, which may take the state and `ctx` too."""

TOO_LATE = Reject("Nobody approved it in time.")


class Approval(Gate):
    """A gate that pauses for each call until people have decided about it.

    The answer is `Approve`, `Reject`, `Edit` or `Respond`. Where a role or a quorum is asked, an approval needs a name,
    and it does not count if it comes from whoever started the turn, steered it, changed its state, or approved the call
    at another gate. One rejection decides. An edit voids the approvals before it, and counts as its author's.

    `when`, `role` and `quorum` may be functions of the call, plain or async, which may take the state and `ctx` too.

    Args:
        names: The tools whose calls it asks about, their names, or an `MCPTools` or its list. By default, all.
        when: Whether to ask about this call. If it raises or gives None, the call is asked about.
        role: The role that whoever answers must have.
        quorum: How many different people must approve.
        timeout: How long to wait before the call is rejected, in seconds or as a `timedelta`.
        remember: If false, `Approve(remember=True)` is refused here, and one that was given elsewhere does not count.
        recheck: The `Eligibility` node that an edited call goes back to.

    Raises:
        GraphError: If an option has a wrong value, or a function has a wrong signature.
    """

    kind: NodeKind = "approval"

    @suggests_keywords
    def __init__(
        self,
        names: Names = None,
        when: OfCall[bool] | None = None,
        *,
        role: str | OfCall[str | None] | None = None,
        quorum: int | OfCall[int] = 1,
        timeout: Duration | None = None,
        remember: bool = True,
        recheck: str = "eligibility",
    ) -> None:
        super().__init__(names)
        self._timeout = None if timeout is None else to_timeout(timeout, "The timeout of an Approval")
        self.routes = {"approved": None, "edited": recheck}
        self._role, self._quorum, self._remember = role, quorum, remember
        self._when = None if when is None else Callback(when, "An Approval's when", ["call"])
        self._pick_role = Callback(role, "An Approval's role", ["call"]) if callable(role) else None
        self._pick_quorum = Callback(quorum, "An Approval's quorum", ["call"]) if callable(quorum) else None
        # Fixed values are checked now, and those of a function when it gives them.
        Requirement(None if callable(role) else role, 1 if callable(quorum) else quorum)
        self.pure = not self._callbacks()

    @property
    def _restricts_who(self) -> bool:
        return self._role is not None or self._quorum != 1

    def _callbacks(self) -> list[Callback[Value]]:
        return [each for each in (self._when, self._pick_role, self._pick_quorum) if each]

    def is_met_by(self, other: Gate) -> bool:
        """Whether the other gate is an approval that asks for this one's role, and for at least its quorum."""
        if not isinstance(other, Approval):
            return False
        if self._restricts_who and other._when and not (self._when and self._when.function == other._when.function):
            return False  # Its own `when` could let through a call that this gate would ask about.
        if callable(self._quorum) or callable(other._quorum):
            has_quorum = self._quorum in (1, other._quorum)
        else:
            has_quorum = other._quorum >= self._quorum
        return has_quorum and self._role in (None, other._role)

    def advice(self, tools: str) -> str:
        """The option of `tool_loop` that gives a child graph such a gate."""
        if not self._restricts_who:
            return f"approve={tools}"
        return f"approve=Approval({tools}, ...) with the same role and quorum, and no other `when`"

    def route(self, state: AgentState) -> Literal["approved", "edited"]:
        """The label of the edge to take: "edited" if a call must be validated and judged again."""
        verdicts = (verdict for each in state["calls"].values() if each.is_open for verdict in each.verdicts)
        return "edited" if any(verdict.decision in ("edit", "outdated") for verdict in verdicts) else "approved"

    def action(self) -> Action:
        if any(each.is_async for each in self._callbacks()):
            return self.with_options(acall=self._ajudge)
        return self.with_options(call=self._judge)

    def _judge(self, key: str, ctx: Context) -> Changes | Ask:
        each = self.open_call(key, ctx)

        def value_of(callback: Callback[Value] | None, fixed: object) -> Value:
            return ctx.wait(callback(each.call, ctx=ctx)) if callback else fixed

        try:
            needed = value_of(self._when, True)
        except Exception:
            needed = self._when_failed(each)
        if _is_waived(needed):
            return {"calls": {key: each.allow(self._name)}}
        role, quorum = value_of(self._pick_role, self._role), value_of(self._pick_quorum, self._quorum)
        return self._allow_or_ask(each, Requirement(role, quorum), ctx)

    async def _ajudge(self, key: str, ctx: Context) -> Changes | Ask:
        each = self.open_call(key, ctx)

        async def value_of(callback: Callback[Value] | None, fixed: object) -> Value:
            value = callback(each.call, ctx=ctx) if callback else fixed
            return await value if isawaitable(value) else value

        try:
            needed = await value_of(self._when, True)
        except Exception:
            needed = self._when_failed(each)
        if _is_waived(needed):
            return {"calls": {key: each.allow(self._name)}}
        role, quorum = await value_of(self._pick_role, self._role), await value_of(self._pick_quorum, self._quorum)
        return self._allow_or_ask(each, Requirement(role, quorum), ctx)

    def _when_failed(self, each: OpenCall) -> bool:
        log.exception("`when` of %r failed on a call to %r, so approval is asked.", self._name, each.call.name)
        return True

    def _allow_or_ask(self, each: OpenCall, needs: Requirement, ctx: Context) -> Changes | Ask:
        """Count the approvals that the call has already, its editor's or a remembered one, and ask for the rest."""
        elsewhere = approvers_at_other_gates(each, self._name)
        editors = [person for person in self._editors(each) if needs.accepts(person, ctx.requesters, elsewhere)]
        if needs.quorum == 1 and editors:
            return {"calls": {each.call.id: each.judged(self._allowed(each.call, needs, editors[0], []))}}
        if needs.quorum == 1 and self._remember:
            for person in remembered_approvers(each, ctx):
                if needs.accepts(person, ctx.requesters, elsewhere):
                    verdict = replace(self._allowed(each.call, needs, person, []), remembered=True)
                    return {"calls": {each.call.id: each.judged(verdict)}}
        details = needs.details([person.name for person in editors if person.name])
        late = None if self._timeout is None else TOO_LATE
        return Ask(each.call, kind="approval", timeout=self._timeout, default=late, details=details)

    def _editors(self, each: OpenCall) -> list[Approver]:
        """Whoever gave the call its present arguments at this gate. That is one person at most."""
        own = [verdict for verdict in each.verdicts if verdict.gate == self._name and verdict.decision == "approve"]
        return [Approver(verdict.by, verdict.roles or ()) for verdict in own if verdict.digest == digest(each.call)]

    def _allowed(self, call: ToolCall, needs: Requirement, last: Approver, earlier: list[str]) -> Verdict:
        approvers = (*earlier, last.name) if needs.is_strict and last.name else ()
        return Verdict(self._name, "allow", digest(call), by=last.name, approvers=approvers)

    def on_answer(self, item: str, question: ToolCall, answer: object, ctx: Context) -> Changes | StillOpen:
        """Take one person's answer. The verdict covers the call that was shown, whatever the state holds by now.

        Raises:
            PauseError: If the answer is no decision, or does not fit this gate.
            ApproverError: If this person's answer does not count.
            AlreadyAnsweredError: If this person has approved the call already.
        """
        answering = ctx.answering
        assert answering
        decision = as_decision(answer, TO_APPROVAL)
        person = Approver(answering.by, answering.roles)
        needs = Requirement.shown_in(answering.pause.details)
        if isinstance(decision, Reject):
            if not answering.is_timeout:
                needs.check_role(person)
            text = f"A reviewer rejected this call. {decision.reason}".strip()
            verdict = Verdict(self._name, "refuse", digest(question), text, person.name)
            return self.record_verdict(item, question, verdict, ctx)
        needs.check(person, ctx.requesters, approvers_at_other_gates(ctx.state["calls"].get(item), self._name))
        self._check_fits(decision, needs)
        if isinstance(decision, Edit):
            return self.record_verdict(item, question, self._edited(question, decision, person), ctx)
        if isinstance(decision, Respond):
            return self._responded(item, question, decision, ctx)
        earlier = answering.pause.details.get("approved_by", [])
        if person.name in earlier:
            raise AlreadyAnsweredError(f"{person.name!r} has approved this call already. It waits for somebody else.")
        if person.name and len(earlier) + 1 < needs.quorum:
            return StillOpen(needs.details([*earlier, person.name]))
        if isinstance(decision, Approve) and decision.remember:
            remember(question.name, person, ctx)
        return self.record_verdict(item, question, self._allowed(question, needs, person, earlier), ctx)

    def _check_fits(self, decision: Decision, needs: Requirement) -> None:
        """Refuse an answer by which one person would decide what takes several."""
        remembers = isinstance(decision, Approve) and decision.remember
        if remembers and not self._remember:
            raise PauseError("This gate asks about every call, so an approval cannot be remembered. Send Approve().")
        if remembers and needs.quorum > 1:
            raise PauseError(f"An approval that takes {needs.quorum} people cannot be remembered. Send Approve().")
        if isinstance(decision, Respond) and needs.quorum > 1:
            raise PauseError(
                f"This call takes {needs.quorum} people, so one cannot give its result. Approve, edit or reject it."
            )

    def _edited(self, call: ToolCall, edit: Edit, person: Approver) -> Verdict:
        # A slip of the reviewer's leaves the pause open. A tool that has gone is reported to the model by `recheck`.
        if tool := self._tools.get(call.name):
            try:
                tool.check(edit.arguments)
            except ArgumentError as error:
                if call.arguments.keys() <= edit.arguments.keys():
                    raise
                advice = "An edit replaces all of the call's arguments, so also give those that stay the same."
                raise ArgumentError(f"{error} {advice}") from error
        # Other arguments may take another role or quorum, so such a gate counts the editor's approval afresh.
        roles = tuple(person.roles) if self._restricts_who else None
        return Verdict(self._name, "edit", digest(call), by=person.name, arguments=edit.arguments, roles=roles)

    def _responded(self, item: str, call: ToolCall, response: Respond, ctx: Context) -> Changes:
        tool, result = self._tools.get(call.name), response.result
        render = tool.render if tool else as_text
        text = result if isinstance(result, str) else render(result)
        changes = self.record_verdict(item, call, Verdict(self._name, "respond", digest(call), text, response.by), ctx)
        if tool and tool.return_direct:
            changes["direct"] = {item: result}
        return changes

    def on_fork(self, state: AgentState) -> Command | None:
        """Take back the approvals of calls that have not run, so that the fork asks again."""

        def granted(verdict: Verdict) -> bool:
            return verdict.gate == self._name and verdict.decision in ("allow", "approve", "edit")

        calls = dict(state["calls"])
        approved = {key: each for key, each in calls.items() if each.is_open and any(map(granted, each.verdicts))}
        for key, each in approved.items():
            calls[key] = replace(each, verdicts=tuple(verdict for verdict in each.verdicts if not granted(verdict)))
        return Command({"calls": Overwrite(calls)}, goto="edited") if approved else None


def _is_waived(needed: object) -> bool:
    """A `when` that forgot to return must not let every call through."""
    return needed is not None and not needed
