"""Deciding how a LangGraph thread is imported: with which state, and where it goes on from. No I/O.

Nothing that may have run is left due to run again, and a call that waited for a person still waits for one.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from langchain_core.messages import BaseMessage

from stepgraph.errors import did_you_mean
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.control import END, START
from stepgraph.hints import declared_classes, field_types
from stepgraph.interop.checkpoints import CannotImport, SourceThread
from stepgraph.models.langchain import from_langchain
from stepgraph.models.messages import AssistantMessage, Message, ToolCall, UserMessage
from stepgraph.nodes.eligibility import Eligibility
from stepgraph.nodes.state import error_result, last_reply
from stepgraph.nodes.tools import UNKNOWN

if TYPE_CHECKING:
    from langgraph.types import PregelTask

FINISH_FIRST = "Finish its turn in LangGraph, and import again."
AGENT_BOOKKEEPING = ("jump_to", "hitl_edited_tool_calls")
"""Fields in which `create_agent` steers its own nodes. They are no data of the application's."""


@dataclass
class ThreadPlan:
    """How one thread is to be written.

    Attributes:
        state: The values of its fields.
        notes: What the report says about it.
        form: "finished"; "paused", at a breakpoint before `nodes`; "approval", run from `nodes` to its gate; or
            "cancelled".
        nodes: The nodes that are due.
        to_approve: How many calls to each tool must end up waiting for an approval.
    """

    state: dict[str, object]
    notes: list[str] = field(default_factory=list)
    form: Literal["finished", "paused", "approval", "cancelled"] = "finished"
    nodes: tuple[str, ...] = (END,)
    to_approve: Counter[str] = field(default_factory=Counter)


class ImportPlanner:
    """Plans the import of threads into one graph."""

    def __init__(self, graph: GraphBuilder) -> None:
        self._graph = graph
        hints = field_types(graph.schema.kind)
        self._fields = list(hints)
        self._message_fields = {name for name, hint in hints.items() if UserMessage in declared_classes([hint])}
        self._eligibility = [name for name, node in graph.nodes.items() if isinstance(node, Eligibility)]

    def plan(self, source: SourceThread) -> ThreadPlan:
        """Raises CannotImport if the thread cannot go on here as it would have there."""
        values = dict(source.values)
        if len(self._eligibility) != 1:
            plan = self._with_state(source, values)
            if source.tasks:
                self._continue_at_same_nodes(source, plan)
            return plan
        structured_response = values.pop("structured_response", None)
        plan = self._with_state(source, values)
        messages: list[Message] = plan.state.get("messages", [])  # type: ignore[assignment]
        if source.tasks:
            self._continue_agent(source, plan, messages)
        else:
            plan.state |= _answer_of(messages, structured_response)
        return plan

    def _with_state(self, source: SourceThread, values: Mapping[str, object]) -> ThreadPlan:
        plan = ThreadPlan({})
        for name, value in values.items():
            if name in self._message_fields:
                plan.state[name] = _converted(value)
            elif name in self._fields:
                plan.state[name] = value
            elif value not in (None, [], {}) and name not in AGENT_BOOKKEEPING:
                plan.notes.append(f"The field {name!r} did not come, because the new state has no such field.")
        for name in source.unread_fields:
            plan.notes.append(f"The field {name!r} did not come, because the LangGraph graph does not declare it.")
        return plan

    def _continue_agent(self, source: SourceThread, plan: ThreadPlan, messages: list[Message]) -> None:
        calls = _open_calls(messages)
        if calls and source.waits_for_a_person:
            plan.form, plan.nodes = "approval", tuple(self._eligibility)
            plan.to_approve = Counter(source.calls_to_approve(calls))
        elif calls:
            plan.form, plan.nodes = "cancelled", tuple(self._eligibility)
            messages += [error_result(call, UNKNOWN) for call in calls]
            names = ", ".join(repr(call.name) for call in calls)
            plan.notes.append(f"Its turn is cancelled, because it stopped at {names}, which may or may not have run.")
        elif any(task.interrupts or task.state for task in source.tasks):
            self._continue_at_same_nodes(source, plan)
        else:
            plan.form, plan.nodes = "paused", self._after(messages)
            plan.notes.append("Its turn is unfinished. Resume it to go on.")

    def _after(self, messages: Sequence[Message]) -> tuple[str, ...]:
        """Where a tool loop goes on from when no call is open."""
        if messages and isinstance(messages[-1], AssistantMessage):
            return tuple(self._eligibility)
        first = self._graph.edges_from(START)
        if any(edge.kind != "plain" for edge in first):
            raise CannotImport(
                "Its turn is unfinished, and the new graph starts with a router. Finish it in LangGraph."
            )
        return tuple(edge.target for edge in first)

    def _continue_at_same_nodes(self, source: SourceThread, plan: ThreadPlan) -> None:
        if source.step_has_results or source.has_sent_tasks:
            raise CannotImport(f"It stopped in the middle of a parallel step. {FINISH_FIRST}")
        for task in source.tasks:
            self._check_can_start(source, task)
            dropped = "Its question did not come. " if task.interrupts else ""
            plan.notes.append(f"{dropped}It is paused before {task.name!r}. Resuming runs that node from its start.")
        plan.form, plan.nodes = "paused", tuple(task.name for task in source.tasks)

    def _check_can_start(self, source: SourceThread, task: "PregelTask") -> None:
        may_have_begun = bool(task.interrupts) or not source.waits_for_a_person
        if task.state and may_have_begun:
            raise CannotImport(f"It stopped inside the subgraph {task.name!r}. {FINISH_FIRST}")
        node = self._graph.nodes.get(task.name)
        if node is None:
            hint = did_you_mean(task.name, self._graph.nodes)
            raise CannotImport(f"It waits at the node {task.name!r}, which the new graph lacks.{hint} {FINISH_FIRST}")
        if may_have_begun and node.repeatable is not True:
            raise CannotImport(f"The node {task.name!r} may have begun, and is not repeatable. {FINISH_FIRST}")


def _converted(value: object) -> object:
    """Convert the LangChain messages in a field. Those of a list go together, so that each result finds its call."""
    if isinstance(value, BaseMessage):
        return from_langchain(value)[0]
    if not isinstance(value, list):
        return value
    converted = iter(from_langchain(item for item in value if isinstance(item, BaseMessage)))
    return [next(converted) if isinstance(item, BaseMessage) else _converted(item) for item in value]


def _answer_of(messages: Sequence[Message], structured_response: object) -> dict[str, object]:
    """The fields that a tool loop sets when its turn ends."""
    if not messages or isinstance(messages[-1], UserMessage):
        return {}
    if structured_response is None:
        return {"output": messages[-1].content, "finish_reason": "stop"}
    return {"output": structured_response, "finish_reason": "stop"}


def _open_calls(messages: Sequence[Message]) -> Sequence[ToolCall]:
    """The calls of the latest reply that have no result, unless the user has spoken since."""
    for message in reversed(messages):
        if isinstance(message, UserMessage):
            return ()
        if isinstance(message, AssistantMessage):
            break
    return last_reply(messages)[1]
