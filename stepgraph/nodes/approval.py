"""The gate that pauses the run until a person has decided about a tool call."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from stepgraph.errors import GraphError
from stepgraph.graphs.answers import TO_APPROVAL, Edit, Reject, Respond, as_decision
from stepgraph.graphs.callbacks import Callback
from stepgraph.graphs.control import Ask, Command
from stepgraph.graphs.node import NodeKind
from stepgraph.models.messages import ToolCall
from stepgraph.nodes.gates import Gate, Names
from stepgraph.nodes.state import AgentState, Changes, Verdict, digest
from stepgraph.runtime.context import Context
from stepgraph.state.updates import Overwrite

log = logging.getLogger("stepgraph.tools")


class Approval(Gate):
    """Pauses for each call to the named tools, or to any, for which `when(call)` holds.

    The answer is `Approve`, `Reject`, `Edit` or `Respond`. A call that is not answered within `timeout` seconds is
    rejected. An edit goes back to the node `recheck`. If `when` raises or gives None, the call is asked about.
    """

    kind: NodeKind = "approval"
    pure = True

    def __init__(
        self,
        names: Names = None,
        when: Callable[..., bool] | None = None,
        *,
        timeout: float | None = None,
        recheck: str = "eligibility",
    ) -> None:
        super().__init__(names)
        if timeout is not None and not timeout > 0:
            raise GraphError("The timeout of an Approval is a number of seconds above 0.")
        self.routes = {"approved": None, "edited": recheck}
        self._when = when and Callback(when, "An Approval's when", ["call"], plain=True)
        self._patience = timeout

    def route(self, state: AgentState) -> Literal["approved", "edited"]:
        waiting = (each for each in state["calls"].values() if each.is_open)
        return (
            "edited"
            if any(verdict.decision in ("edit", "outdated") for each in waiting for verdict in each.verdicts)
            else "approved"
        )

    def call(self, key: str, ctx: Context) -> Changes | Ask:
        each = self.open_call(key, ctx)
        try:
            # A `when` that forgot to return must not let every call through.
            if self._when and not (needed := self._when(each.call, ctx=ctx)) and needed is not None:
                return {"calls": {key: each.allow(self._name)}}
        except Exception:
            log.exception("`when` of %r failed on a call to %r, so approval is asked.", self._name, each.call.name)
        late = None if self._patience is None else Reject("Nobody approved it in time.")
        return Ask(each.call, kind="approval", timeout=self._patience, default=late)

    def on_answer(self, item: str, question: ToolCall, answer: Any, ctx: Context) -> Changes:
        answer = as_decision(answer, TO_APPROVAL)
        # The verdict covers the call that was shown, whatever the state has come to hold since.
        verdict = Verdict(self._name, "allow", digest(question), by=answer.by)
        changes: Changes = {}
        if isinstance(answer, Reject):
            verdict = replace(
                verdict, decision="refuse", text=f"A reviewer rejected this call. {answer.reason}".strip()
            )
        elif isinstance(answer, Edit):
            # A slip of the reviewer's leaves the pause open.
            self._tools[question.name].check(answer.arguments)
            verdict = replace(verdict, decision="edit", arguments=answer.arguments)
        elif isinstance(answer, Respond):
            tool = self._tools[question.name]
            text = answer.result if isinstance(answer.result, str) else tool.render(answer.result)
            verdict = replace(verdict, decision="respond", text=text)
            changes = {"direct": {item: answer.result}} if tool.return_direct else {}
        return changes | self.record_verdict(item, question, verdict, ctx)

    def on_fork(self, state: AgentState) -> Command | None:
        def granted(verdict: Verdict) -> bool:
            return verdict.gate == self._name and verdict.decision in ("allow", "edit")

        calls = dict(state["calls"])
        approved = {key: each for key, each in calls.items() if each.is_open and any(map(granted, each.verdicts))}
        for key, each in approved.items():
            calls[key] = replace(each, verdicts=tuple(verdict for verdict in each.verdicts if not granted(verdict)))
        return Command({"calls": Overwrite(calls)}, goto="edited") if approved else None
