"""The state of a tool loop, and the record that it keeps of each open call.

A gate's verdict names the gate and a digest of the call's final arguments. A call that changes after a verdict no
longer matches it, and so cannot run on it.
"""

import hashlib
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Literal, NotRequired, TypeAlias, TypedDict

import orjson

from stepgraph.data.copying import freeze
from stepgraph.data.frozen import FrozenDict
from stepgraph.data.kinds import BUILT_IN, Immutable, Value
from stepgraph.errors import ArgumentError, GraphError, StateError
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.node import Node
from stepgraph.journal.codec import Codec
from stepgraph.journal.outcomes import Failure
from stepgraph.models.convert import KINDS, as_messages
from stepgraph.models.messages import AssistantMessage, Message, ToolCall, ToolMessage, Usage
from stepgraph.state.annotations import Append, Merge, PerTurn, Private
from stepgraph.state.updates import Writes
from stepgraph.tools.tool import Tool

Outcome = Literal["ok", "direct", "refused", "superseded", "error", "failed", "unknown"]
Changes: TypeAlias = dict[str, object]
"""What a node of the loop returns: updates by the name of their field."""
_codec = cache(Codec)


def digest(call: ToolCall) -> str:
    """The same for the same tool and arguments, in any process."""
    text = orjson.dumps(
        orjson.loads(_codec().dumps([call.name, call.arguments], "arguments")), option=orjson.OPT_SORT_KEYS
    )
    return hashlib.sha256(text).hexdigest()[:32]


@dataclass(frozen=True)
class Verdict(Immutable):
    """What a gate decided about a call.

    Attributes:
        gate: The gate's name.
        decision: "allow", "refuse", "respond" or "edit". It is "outdated" for an answer about arguments that the tool
            would no longer get, because the tool has changed. It is "approve" for an editor's approval of their own
            arguments, which a gate with a role or a quorum has yet to count.
        digest: Identifies the tool and the arguments that were judged.
        text: The reason for a refusal, or the result of a response.
        by: Who decided, if a person did.
        arguments: The new arguments of an edit.
        roles: The roles of an editor, if the gate has a role or a quorum. Otherwise None.
        approvers: Everybody whose approval counted, if the call took a role or a quorum.
        remembered: Whether the call passed on an approval that was given for an earlier one.
    """

    gate: str
    decision: Literal["allow", "refuse", "respond", "edit", "approve", "outdated"]
    digest: str
    text: str = ""
    by: str | None = None
    arguments: Mapping[str, object] | None = None
    roles: tuple[str, ...] | None = None
    approvers: tuple[str, ...] = ()
    remembered: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "arguments", freeze(self.arguments))


@dataclass(frozen=True, init=False)
class OpenCall(Immutable):
    """A call of the current round. Its methods return changed copies.

    Args:
        **more: Any of the other attributes.

    Attributes:
        call: The call, with its final arguments.
        given: The arguments as the model sent them, if those differ.
        verdicts: What the gates have decided.
        edited: Whether a reviewer changed its arguments.
        outcome: How it ended, or None while it has no result. "superseded" is a handoff that came after another,
            "error" a result that the tool marked as one, and "failed" an exception.
        failure: What its tool raised.
    """

    call: ToolCall
    given: Mapping[str, object] | None = None
    verdicts: tuple[Verdict, ...] = ()
    edited: bool = False
    outcome: Outcome | None = None
    failure: Failure | None = None

    def __init__(self, call: ToolCall, **more: object) -> None:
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

    @property
    def has_run(self) -> bool:
        """Whether it has ended otherwise than by being held back."""
        return self.outcome not in (None, "refused", "superseded")

    def completed(self, tools: Mapping[str, Tool]) -> "OpenCall":
        """This call, or a copy with more arguments if its tool would be given more than it shows.

        That happens when a deploy adds a parameter, or a node sets arguments and leaves out those with a default.

        Args:
            tools: The loop's tools by name.
        """
        try:
            arguments = tools[self.call.name].complete(self.call.arguments, self.given)
        except (KeyError, ArgumentError):
            return self  # It cannot run at all, which the model is told when it is tried.
        if arguments is self.call.arguments or arguments == self.call.arguments:
            return self
        return replace(self, call=replace(self.call, arguments=arguments))

    def is_allowed_by(self, gate: str) -> bool:
        """Whether that gate allowed it as it is now.

        Args:
            gate: The name of the gate's node.
        """
        own = [verdict for verdict in self.verdicts if verdict.gate == gate and verdict.decision == "allow"]
        # Gates that ask side by side cannot see each other's approvers, and one person must not pass both.
        elsewhere = {name for verdict in self.verdicts if verdict.gate != gate for name in verdict.approvers}
        allowed = {verdict.digest for verdict in own if elsewhere.isdisjoint(verdict.approvers)}
        return bool(allowed) and digest(self.call) in allowed

    def judged(self, verdict: Verdict) -> "OpenCall":
        """A copy with one more verdict.

        Args:
            verdict: What a gate decided.
        """
        return replace(self, verdicts=(*self.verdicts, verdict))

    def allow(self, gate: str) -> "OpenCall":
        """A copy that `gate` has allowed, with exactly these arguments.

        Args:
            gate: The name of the gate's node.
        """
        return self.judged(Verdict(gate, "allow", digest(self.call)))

    def refuse(self, gate: str, reason: str) -> "OpenCall":
        """A copy that will not run. The model gets `reason` as an error result.

        Args:
            gate: The name of the gate's node.
            reason: Why the call is refused.
        """
        return self.judged(Verdict(gate, "refuse", "", reason))

    def with_arguments(self, arguments: Mapping[str, object]) -> "OpenCall":
        """A copy with other arguments. A gate that has judged it must judge it again before it runs.

        Args:
            arguments: All the arguments, not only those that change.
        """
        return replace(self, call=replace(self.call, arguments=arguments), given=None)

    def ended(self, outcome: Outcome) -> "OpenCall":
        """A copy that has this outcome.

        Args:
            outcome: How the call ended.
        """
        twin = object.__new__(OpenCall)
        twin.__dict__.update(self.__dict__, outcome=outcome)
        return twin


def _keep_verdicts(old: OpenCall, new: OpenCall) -> OpenCall:
    """Gates that run side by side start from the same record, and neither's verdict may be lost."""
    lost = old.verdicts and [verdict for verdict in old.verdicts if verdict not in new.verdicts]
    return replace(new, verdicts=(*lost, *new.verdicts)) if lost else new


@dataclass(frozen=True, init=False)
class TurnCounters(Immutable):
    """What a turn has used so far.

    Args:
        **more: Any of the other attributes.

    Attributes:
        rounds: The replies with calls.
        calls: The calls in those replies.
        ran: How often each tool has run in earlier rounds.
        last: Identifies the calls of the latest round, if repeats are counted.
        repeats: How many rounds in a row have repeated the one before.
        retries: The answers that were sent back because they did not fit `output_type`.
        stopping: The name of the budget that is used up, if any.
    """

    rounds: int = 0
    calls: int = 0
    ran: Mapping[str, int] = None  # type: ignore[assignment]
    last: str = ""
    repeats: int = 0
    retries: int = 0
    stopping: str | None = None

    def __init__(self, rounds: int = 0, calls: int = 0, ran: Mapping[str, int] | None = None, **more: object) -> None:
        fields = self.__dict__
        fields["rounds"], fields["calls"], fields["ran"] = rounds, calls, FrozenDict(ran or ())
        if more:
            fields.update({name: value for name, value in more.items() if value})

    @property
    def replies(self) -> int:
        """How many replies the model has given in this turn."""
        return self.rounds + self.retries


# Threads store it under this name.
BUILT_IN[".Tally"] = BUILT_IN.pop(".TurnCounters")


@dataclass(frozen=True)
class Summary(Immutable):
    """What the model is told in place of a thread's first messages.

    Attributes:
        text: The summary.
        count: How many messages it stands for.
        check: A fingerprint of the last of them, which shows whether they are still the same.
    """

    text: str
    count: int
    check: int


def _new_messages(update: Value) -> list[Message]:
    try:
        return list(as_messages(update))
    except ValueError as error:
        raise StateError(str(error)) from error


add_messages = Append(_new_messages, KINDS, key=operator.attrgetter("id"))
"""The reducer of a list of messages. It appends messages, strings, (role, text) pairs and OpenAI-style dicts.

A message whose id the list already holds is not added again.
"""


def add_costs(one: float | None, other: float | None) -> float | None:
    """The sum of two costs, which is unknown if either is."""
    if one is None or other is None:
        return None
    return one + other


class AgentState(TypedDict):
    """The state of a tool loop. Subclass it to add fields. All but `messages` and `summary` start afresh each turn.

    Attributes:
        messages: The whole conversation.
        output: The turn's answer.
        usage: The turn's tokens, those of sub-agents and summaries included.
        usage_cost: What those tokens cost, or None if a price is unknown.
        finish_reason: Why the turn ended.
        calls: The current round's calls by id, in call order.
        direct: The values of this round's return-direct calls, by id.
        tally: What the turn has used of its budgets.
        client_tools: The tools that a chat client runs itself, each with its name, description and parameters.
        summary: The latest summary that a `Summarize` node made.
    """

    messages: Annotated[list[Message], add_messages]
    output: Annotated[Value, PerTurn()]
    usage: Annotated[Usage, operator.add, PerTurn(Usage())]
    usage_cost: Annotated[float | None, add_costs, PerTurn(0.0)]
    finish_reason: Annotated[str | None, PerTurn()]
    calls: Annotated[dict[str, OpenCall], Merge(_keep_verdicts), PerTurn({}), Private()]
    direct: Annotated[dict[str, Value], operator.or_, PerTurn({}), Private()]
    tally: Annotated[TurnCounters, PerTurn(TurnCounters()), Private()]
    client_tools: Annotated[list[dict[str, object]] | None, PerTurn(), Private()]
    summary: NotRequired[Summary]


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
    """A result that tells the model why a call did not succeed."""
    return ToolMessage(text, call_id=call.id, name=call.name, is_error=True)


def joined_updates(updates: Sequence[Mapping[str, object]]) -> Changes:
    """One update that makes these, in order."""
    joined = dict(updates[0])
    for update in updates[1:]:
        for name, change in update.items():
            joined[name] = Writes([*writes_in(joined[name]), *writes_in(change)]) if name in joined else change
    return joined


def writes_in(change: object) -> Sequence[Value]:
    """The single writes that an update's value for one field stands for."""
    return change.values if isinstance(change, Writes) else [change]


class LoopNode(Node):
    """A node that works on an AgentState."""

    def bind(self, name: str, graph: GraphBuilder) -> Node:
        if not (graph.schema.is_dict and AgentState.__annotations__.keys() <= graph.schema.fields.keys()):
            raise GraphError(f"Node {name!r} needs AgentState or a subclass of it, not {graph.schema.kind.__name__}.")
        return self
