"""Gates: nodes before `tools` that judge each open call by itself. They fail closed."""

import copy
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from stepgraph.errors import GraphError, did_you_mean
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.callbacks import Callback
from stepgraph.graphs.node import Action, Node, NodeKind
from stepgraph.graphs.paths import Paths
from stepgraph.models.messages import ToolCall
from stepgraph.nodes.eligibility import Eligibility
from stepgraph.nodes.model import tool_names
from stepgraph.nodes.state import AgentState, LoopNode, OpenCall
from stepgraph.runtime.context import Context
from stepgraph.tools.tool import Tool

log = logging.getLogger("stepgraph.tools")
Names = Iterable[Any] | None


class Gate(LoopNode):
    """Runs one task for each open call to the named tools, or to any, that it has not yet allowed."""

    kind: NodeKind = "gate"
    _name = ""
    _tools: Mapping[str, Tool] = {}

    def __init__(self, names: Names) -> None:
        self.names = None if names is None else frozenset(tool_names(names))
        self._mentioned = self.names or frozenset()
        self.each = self._to_judge

    def covers(self, tool: str) -> bool:
        return self.names is None or tool in self.names

    def _to_judge(self, state: AgentState) -> list[str]:
        return [
            key
            for key, each in state["calls"].items()
            if self.covers(each.call.name) and each.is_open and not each.is_allowed_by(self._name)
        ]

    def bind(self, name: str, graph: GraphBuilder) -> Node:
        super().bind(name, graph)
        tools = {key: tool for node in graph.nodes.values() for key, tool in getattr(node, "tools", {}).items()}
        if wrong := sorted(self._mentioned - tools.keys()):
            raise GraphError(
                *(f"Node {name!r} names the unknown tool {each!r}.{did_you_mean(each, tools)}" for each in wrong)
            )
        runners = {key for key, node in graph.nodes.items() if node.kind == "tools"}
        openers = [key for key, node in graph.nodes.items() if isinstance(node, Eligibility)]
        if runners and runners.isdisjoint(Paths(graph).after(name, without=openers)):
            raise GraphError(
                f"Node {name!r} would judge no call before it runs: a gate stands between eligibility and tools. "
                f"Use insert_before({min(runners)!r}, ...)."
            )
        bound = copy.copy(self)
        bound._name, bound._tools, bound.each = name, tools, bound._to_judge
        return bound


class Guard(Gate):
    """`check(call)` returns None to allow a call, or the reason to refuse it, which the model is told.

    It may be async, and may take the state or a Context as well. If it raises or returns anything else, the call is
    refused and the cause is logged.
    """

    def __init__(self, check: Callable[..., str | Awaitable[str | None] | None], names: Names = None) -> None:
        super().__init__(names)
        self._check = Callback(check, "A Guard's check", ["call"])
        self._is_async = self._check.is_async

    def action(self) -> Action:
        return self.with_options(acall=self._ajudge) if self._is_async else self.with_options(call=self._judge)

    def _judge(self, key: str, ctx: Context) -> AgentState:
        each = ctx.state["calls"][key]
        return self._verdict(each, ctx.wait(self._check(each.call, ctx=ctx)))

    async def _ajudge(self, key: str, ctx: Context) -> AgentState:
        each = ctx.state["calls"][key]
        return self._verdict(each, await self._check(each.call, ctx=ctx))

    def _verdict(self, each: OpenCall, reason: object) -> AgentState:
        if reason is None:
            return {"calls": {each.call.id: each.allow(self._name)}}
        if not isinstance(reason, str):
            reason = f"This call was not run: its check gave a {type(reason).__name__}, not None or a reason as text."
            log.error("The guard %r is faulty. %s", self._name, reason)
        return {"calls": {each.call.id: each.refuse(self._name, reason or "This call is not allowed.")}}

    def on_failure(self, item: str, error: Exception, ctx: Context) -> AgentState:
        each = ctx.state["calls"][item]
        log.error("The guard %r failed on a call to %r, which was refused.", self._name, each.call.name, exc_info=error)
        return self._verdict(each, f"This call was not run: its check failed with {type(error).__name__}.")


def allow_only(names: Iterable[Any]) -> Guard:
    """A guard that refuses every tool but these."""
    allowed = frozenset(tool_names(names))
    guard = Guard(lambda call: None if call.name in allowed else f"The tool {call.name!r} is not allowed here.")
    guard._mentioned = allowed
    return guard


def limit_calls(limit: int | Mapping[str, int]) -> Guard:
    """A guard that lets each tool, or each of those named, run this many times in a turn."""

    def check(call: ToolCall, state: AgentState) -> str | None:
        most = limit[call.name] if isinstance(limit, Mapping) else limit
        this_round = [key for key, each in state["calls"].items() if each.call.name == call.name and each.is_open]
        if state["tally"].ran.get(call.name, 0) + this_round.index(call.id) < most:
            return None
        return f"The tool {call.name!r} has reached its limit of {most} for this turn."

    return Guard(check, limit.keys() if isinstance(limit, Mapping) else None)
