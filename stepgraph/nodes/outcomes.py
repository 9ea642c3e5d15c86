"""The `handle_error` and `return_direct` nodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from stepgraph.errors import GraphError, ToolError
from stepgraph.graphs.callbacks import Callback
from stepgraph.journal.outcomes import Failure
from stepgraph.keywords import suggests_keywords
from stepgraph.models.messages import Message, ToolMessage
from stepgraph.nodes.state import AgentState, Changes, LoopNode, OpenCall
from stepgraph.runtime.context import Context
from stepgraph.state.updates import Overwrite

Rule: TypeAlias = Literal["report", "raise"] | Callable[..., str | None]
ErrorPolicy: TypeAlias = Rule | Mapping[type[Exception], Rule]


class HandleError(LoopNode):
    """Decides what becomes of the round's failed calls, whose results already give the error's type and message.

    Args:
        policy: "report" leaves those results for the model. "raise" fails the run once, and resuming it reports them.
            A function of the call and its `Failure` returns the text to send instead, or None, or raises. A dict
            picks one of these by the nearest exception type, and reports the types that it lacks.

    Raises:
        GraphError: If the policy is none of those, or a function has a wrong signature.
    """

    @suggests_keywords
    def __init__(self, policy: ErrorPolicy = "report") -> None:
        rules = dict(policy) if isinstance(policy, Mapping) else {Exception: policy}
        self._rules: dict[str, str | Callback[str | None]] = {}
        for kind, rule in rules.items():
            is_exception = isinstance(kind, type) and issubclass(kind, Exception)
            if not is_exception or not (callable(rule) or rule in ("report", "raise")):
                raise GraphError(
                    f"on_tool_error is 'report', 'raise', a function, or a dict of them by exception type: {policy!r}."
                )
            if callable(rule):
                self._rules[Failure.name_of(kind)] = Callback(rule, "on_tool_error", ["call", "failure"], plain=True)
            else:
                self._rules[Failure.name_of(kind)] = rule
        self.pure = not any(map(callable, rules.values()))

    def call(self, state: AgentState, ctx: Context) -> Changes | None:
        texts = {}
        for key, each in state["calls"].items():
            try:
                text = self._text(each, each.failure, ctx) if each.failure else None
            except Exception:
                # Once the run has failed here and been resumed, the error is reported to the model.
                if not ctx.failures:
                    raise
                continue
            if text is not None:
                texts[key] = text
        if not texts:
            return None
        return {"messages": Overwrite(_with_results(state["messages"], texts))}

    def _text(self, each: OpenCall, failure: Failure, ctx: Context) -> str | None:
        rule = next((self._rules[name] for name in failure.types if name in self._rules), "report")
        if isinstance(rule, Callback):
            return rule(each.call, failure, ctx=ctx)
        if rule == "report":
            return None
        # After a restart only the record of the exception is left.
        error = ctx.scratch.pop((Failure, each.call.id), None) or ToolError(failure.text)
        error.add_note(f"It was raised by the tool {each.call.name!r}. Resume the thread to report it to the model.")
        raise error


def _with_results(thread: Sequence[Message], texts: dict[str, str]) -> list[Message]:
    """The messages, with these texts as the latest results of the calls by whose ids they are keyed."""
    messages = list(thread)
    for position in reversed(range(len(messages))):
        message = messages[position]
        if type(message) is ToolMessage and message.call_id in texts:
            messages[position] = replace(message, content=texts.pop(message.call_id))
        if not texts:
            break
    return messages


class ReturnDirect(LoopNode):
    """Makes the tool's own value the output, or a list of the values if the round had several calls."""

    pure = True

    def call(self, state: AgentState, ctx: Context) -> Changes:
        values = [state["direct"][key] for key in state["calls"] if key in state["direct"]]
        return {"output": values[0] if len(values) == 1 else values, "finish_reason": "return_direct"}
