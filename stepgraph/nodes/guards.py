"""Guards: the gates in which a function allows or refuses each call."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping

from stepgraph.graphs.callbacks import Callback
from stepgraph.graphs.node import Action
from stepgraph.keywords import suggests_keywords
from stepgraph.models.messages import ToolCall
from stepgraph.nodes.gates import Gate, Names
from stepgraph.nodes.options import check_count, tool_names
from stepgraph.nodes.state import AgentState, Changes, OpenCall
from stepgraph.runtime.context import Context

log = logging.getLogger("stepgraph.tools")


class Guard(Gate):
    """A gate that lets a function allow or refuse each call.

    If the function raises, or returns anything but None or text, the call is refused and the cause is logged.

    Args:
        check: `check(call)` returns None to allow the call, or the reason to refuse it, which the model is told. It
            may be async, and may take the state and `ctx` too.
        names: The tools whose calls it judges, or their names. By default it judges all.

    Raises:
        GraphError: If `check` is no function or has a wrong signature.
    """

    @suggests_keywords
    def __init__(self, check: Callable[..., str | Awaitable[str | None] | None], names: Names = None) -> None:
        super().__init__(names)
        self._check = Callback(check, "A Guard's check", ["call"])

    def action(self) -> Action:
        if self._check.is_async:
            return self.with_options(acall=self._ajudge)
        return self.with_options(call=self._judge)

    def _judge(self, key: str, ctx: Context) -> Changes:
        each = self.open_call(key, ctx)
        return self._verdict(each, ctx.wait(self._check(each.call, ctx=ctx)))

    async def _ajudge(self, key: str, ctx: Context) -> Changes:
        each = self.open_call(key, ctx)
        checking = self._check(each.call, ctx=ctx)
        assert isinstance(checking, Awaitable)
        return self._verdict(each, await checking)

    def _verdict(self, each: OpenCall, reason: object) -> Changes:
        if reason is None:
            return {"calls": {each.call.id: each.allow(self._name)}}
        if not isinstance(reason, str):
            reason = f"This call was not run: its check gave a {type(reason).__name__}, not None or a reason as text."
            log.error("The guard %r is faulty. %s", self._name, reason)
        return {"calls": {each.call.id: each.refuse(self._name, reason or "This call is not allowed.")}}

    def on_failure(self, item: str, error: Exception, ctx: Context) -> Changes:
        each = ctx.state["calls"][item]
        log.error("The guard %r failed on a call to %r, which was refused.", self._name, each.call.name, exc_info=error)
        return self._verdict(each, f"This call was not run: its check failed with {type(error).__name__}.")


class _AllowList(Guard):
    def __init__(self, names: Iterable[object]) -> None:
        super().__init__(self._refusal)
        self._mentioned = frozenset(tool_names(names))

    def restricts(self, tool: str) -> bool:
        return tool not in self._mentioned

    def _refusal(self, call: ToolCall) -> str | None:
        return f"The tool {call.name!r} is not allowed here." if self.restricts(call.name) else None


@suggests_keywords
def allow_only(names: Iterable[object]) -> Guard:
    """Make a guard that refuses every tool but these.

    Args:
        names: The tools that may run, or their names.
    """
    return _AllowList(names)


@suggests_keywords
def limit_calls(limit: int | Mapping[str, int]) -> Guard:
    """Make a guard that lets a tool run only so many times in a turn.

    Args:
        limit: The number for each tool, or a dict of numbers by the names of the tools to limit.

    Raises:
        GraphError: If a limit is no whole number of 0 or more.
    """
    for number in limit.values() if isinstance(limit, Mapping) else [limit]:
        check_count("The limit of limit_calls", number, 0, optional=False)

    def check(call: ToolCall, state: AgentState) -> str | None:
        most = limit[call.name] if isinstance(limit, Mapping) else limit
        this_round = [key for key, each in state["calls"].items() if each.call.name == call.name and each.is_open]
        if state["tally"].ran.get(call.name, 0) + this_round.index(call.id) < most:
            return None
        return f"The tool {call.name!r} has reached its limit of {most} for this turn."

    return Guard(check, limit.keys() if isinstance(limit, Mapping) else None)
