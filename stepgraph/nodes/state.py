"""The state of a tool loop, and the record that it keeps of each open call.

A gate's verdict names the gate and a digest of the call's final arguments. A call that changes after a verdict no
longer matches it, and so cannot run on it.
"""

import hashlib
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal, TypedDict

import orjson

from stepgraph.archive.results import Failure
from stepgraph.errors import GraphError, StateError
from stepgraph.frozen import FrozenDict, Immutable, freeze
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.node import Node
from stepgraph.journal.codec import Codec
from stepgraph.models.convert import KINDS, as_messages
from stepgraph.models.messages import AssistantMessage, Message, ToolCall, ToolMessage, Usage
from stepgraph.state.fields import Append, Merge, PerTurn, Private

Outcome = Literal["ok", "direct", "refused", "failed", "unknown"]
_codec = cache(Codec)


def digest(call: ToolCall) -> str:
    """The same for the same tool and arguments, in any process."""
    text = orjson.dumps(
        orjson.loads(_codec().dumps([call.name, call.arguments], "arguments")), option=orjson.OPT_SORT_KEYS
    )
    return hashlib.sha256(text).hexdigest()[:32]


@dataclass(frozen=True)
class Verdict(Immutable):
    """What a gate decided. `text` is the reason of a refusal or the result of a response; `arguments` are an edit's."""

    gate: str
    decision: Literal["allow", "refuse", "respond", "edit"]
    digest: str
    text: str = ""
    by: str | None = None
    arguments: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "arguments", freeze(self.arguments))


@dataclass(frozen=True, init=False)
class OpenCall(Immutable):
    """A call of the current round. `call` has the final arguments, and `given` what was sent, if that differs."""

    call: ToolCall
    given: Mapping[str, Any] | None = None
    verdicts: tuple[Verdict, ...] = ()
    edited: bool = False
    outcome: Outcome | None = None
    failure: Failure | None = None

    def __init__(self, call: ToolCall, **more: Any) -> None:
        fields = self.__dict__
        fields["call"] = call
        if more:
            fields.update({name: freeze(value) for name, value in more.items() if value or name == "given"})

    @property
    def closing(self) -> Verdict | None:
        """The verdict that keeps it from running, if any. A refusal outranks a response."""
        closing = [verdict for verdict in self.verdicts if verdict.decision in ("refuse", "respond")]
        return min(closing, key=lambda verdict: verdict.decision != "refuse", default=None)

    @property
    def is_open(self) -> bool:
        """Whether it may still run."""
        return self.outcome is None and self.closing is None

    def is_allowed_by(self, gate: str) -> bool:
        """Whether that gate allowed it as it is now."""
        allowed = {verdict.digest for verdict in self.verdicts if verdict.gate == gate and verdict.decision == "allow"}
        return bool(allowed) and digest(self.call) in allowed

    def judged(self, verdict: Verdict) -> "OpenCall":
        return replace(self, verdicts=(*self.verdicts, verdict))

    def allow(self, gate: str) -> "OpenCall":
        """A copy that `gate` has allowed, with exactly these arguments."""
        return self.judged(Verdict(gate, "allow", digest(self.call)))

    def refuse(self, gate: str, reason: str) -> "OpenCall":
        """A copy that will not run. The model gets `reason` as an error result."""
        return self.judged(Verdict(gate, "refuse", "", reason))

    def with_arguments(self, arguments: Mapping[str, Any]) -> "OpenCall":
        """A copy with other arguments. A gate that has judged it must judge it again before it runs."""
        return replace(self, call=replace(self.call, arguments=arguments), given=None)

    def ended(self, outcome: Outcome) -> "OpenCall":
        twin = object.__new__(OpenCall)
        twin.__dict__.update(self.__dict__, outcome=outcome)
        return twin


def _keep_verdicts(old: OpenCall, new: OpenCall) -> OpenCall:
    """Gates that run side by side start from the same record, and neither's verdict may be lost."""
    lost = old.verdicts and [verdict for verdict in old.verdicts if verdict not in new.verdicts]
    return replace(new, verdicts=(*lost, *new.verdicts)) if lost else new


@dataclass(frozen=True, init=False)
class Tally(Immutable):
    """What a turn has used. `ran` counts each tool's calls in earlier rounds; `stopping` names a limit once hit."""

    rounds: int = 0
    calls: int = 0
    ran: Mapping[str, int] = None  # type: ignore[assignment]
    last: str = ""
    repeats: int = 0
    retries: int = 0
    stopping: str | None = None

    def __init__(self, rounds: int = 0, calls: int = 0, ran: Mapping[str, int] | None = None, **more: Any) -> None:
        fields = self.__dict__
        fields["rounds"], fields["calls"], fields["ran"] = rounds, calls, FrozenDict(ran or ())
        if more:
            fields.update({name: value for name, value in more.items() if value})


@dataclass(frozen=True)
class Summary(Immutable):
    """What the model is told in place of the first `count` messages. `check` shows whether those are still the same."""

    text: str
    count: int
    check: int


def _new_messages(update: Any) -> list[Message]:
    try:
        return list(as_messages(update))
    except ValueError as error:
        raise StateError(str(error)) from error


add_messages = Append(_new_messages, KINDS)
"""The reducer of a list of messages. It appends messages, strings, (role, text) pairs and OpenAI-style dicts."""


class AgentState(TypedDict, total=False):
    """The state of a tool loop. Subclass it to add fields."""

    messages: Annotated[list[Message], add_messages]
    output: Annotated[Any, PerTurn()]
    usage: Annotated[Usage, operator.add, PerTurn(Usage())]
    finish_reason: Annotated[str | None, PerTurn()]
    calls: Annotated[dict[str, OpenCall], Merge(_keep_verdicts), PerTurn({}), Private()]
    """The current round's calls by id, in call order."""
    direct: Annotated[dict[str, Any], operator.or_, PerTurn({}), Private()]
    """The values of this round's return-direct calls, by id."""
    tally: Annotated[Tally, PerTurn(Tally()), Private()]
    summary: Summary


def last_reply(messages: Sequence[Message]) -> tuple[AssistantMessage | None, Sequence[ToolCall]]:
    """The model's latest reply, and those of its calls that have no result yet."""
    answered: set[str] = set()
    for message in reversed(messages):
        if type(message) is AssistantMessage:
            calls = message.tool_calls
            return message, [call for call in calls if call.id not in answered] if answered else calls
        if type(message) is ToolMessage:
            answered.add(message.call_id)
    return None, ()


def error_result(call: ToolCall, text: str) -> ToolMessage:
    return ToolMessage(text, call_id=call.id, name=call.name, is_error=True)


class LoopNode(Node):
    """A node that works on an AgentState."""

    def bind(self, name: str, graph: GraphBuilder) -> Node:
        if not (graph.schema.is_dict and AgentState.__annotations__.keys() <= graph.schema.fields.keys()):
            raise GraphError(f"Node {name!r} needs AgentState or a subclass of it, not {graph.schema.kind.__name__}.")
        return self
