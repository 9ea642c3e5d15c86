"""The `handle_error` and `return_direct` nodes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

from stepgraph.archive.results import Failure
from stepgraph.errors import GraphError, ToolError
from stepgraph.graphs.callbacks import Callback
from stepgraph.models.messages import ToolMessage
from stepgraph.nodes.state import AgentState, LoopNode, OpenCall
from stepgraph.runtime.context import Context
from stepgraph.state.updates import Overwrite

Rule = Literal["report", "raise"] | Callable[..., str | None]
ErrorPolicy = Rule | Mapping[type[Exception], Rule]


class HandleError(LoopNode):
    """Decides what becomes of the round's failed calls, whose results already give the error's type and message.

    "report" leaves those for the model. "raise" fails the run once; resuming it reports them. A function of the call
    and its `Failure` returns the text to send instead, or None, or raises. A dict picks one of these by the nearest
    exception type, and reports the types that it lacks.
    """

    def __init__(self, policy: ErrorPolicy = "report") -> None:
        rules = dict(policy) if isinstance(policy, Mapping) else {Exception: policy}
        for kind, rule in rules.items():
            if not (
                isinstance(kind, type)
                and issubclass(kind, Exception)
                and (callable(rule) or rule in ("report", "raise"))
            ):
                raise GraphError(
                    f"on_tool_error is 'report', 'raise', a function, or a dict of them by exception type: {policy!r}."
                )
        self.pure = not any(map(callable, rules.values()))
        self._rules = {
            Failure.name_of(kind): Callback(rule, "on_tool_error", ["call", "failure"], plain=True)
            if callable(rule)
            else rule
            for kind, rule in rules.items()
        }

    def call(self, state: AgentState, ctx: Context) -> dict[str, Any] | None:
        texts = {}
        for key, each in state["calls"].items():
            try:
                if each.failure and (text := self._text(each, each.failure, ctx)) is not None:
                    texts[key] = text
            except Exception:
                if not ctx.failures:
                    raise
        if not texts:
            return None
        messages = list(state["messages"])
        for at in reversed(range(len(messages))):
            if type(message := messages[at]) is ToolMessage and message.call_id in texts:
                messages[at] = replace(message, content=texts.pop(message.call_id))
                if not texts:
                    break
        return {"messages": Overwrite(messages)}

    def _text(self, each: OpenCall, failure: Failure, ctx: Context) -> str | None:
        rule = next((self._rules[name] for name in failure.types if name in self._rules), "report")
        if callable(rule):
            return rule(each.call, failure, ctx=ctx)  # type: ignore[no-any-return]
        if rule == "report":
            return None
        # After a restart only the record of the exception is left.
        error = ctx.scratch.pop((Failure, each.call.id), None) or ToolError(failure.text)
        error.add_note(f"It was raised by the tool {each.call.name!r}. Resume the thread to report it to the model.")
        raise error


class ReturnDirect(LoopNode):
    """Makes the tool's own value the output, or a list of the values if the round had several calls."""

    pure = True

    def call(self, state: AgentState, ctx: Context) -> dict[str, Any]:
        values = [state["direct"][key] for key in state["calls"] if key in state["direct"]]
        return {"output": values[0] if len(values) == 1 else values, "finish_reason": "return_direct"}
