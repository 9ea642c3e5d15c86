"""Answering the tool calls of a replay from the recording. Nothing here calls a tool, or its wrapper.

A live model makes up new ids, and may order or group its calls differently. So a call is known by its tool and its
arguments, and takes the result of such a call from anywhere in the same visit to its graph. Each result is used once.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from stepgraph.graphs.control import Enter
from stepgraph.graphs.node import Action
from stepgraph.models.messages import Message, ToolCall, ToolMessage
from stepgraph.nodes.agents import sub_agent_of
from stepgraph.nodes.state import OpenCall
from stepgraph.runtime.frames import Task
from stepgraph.state.schema import Changes, Values
from stepgraph.testing.replaying.recording import Step, Visit
from stepgraph.testing.replaying.steps import as_update, giving, parked, update_of
from stepgraph.testing.replaying.values import SPENDING_FIELDS, alike
from stepgraph.tools.tool import Tool


class RecordedCall(NamedTuple):
    """A call that the gates let through, as its step left it."""

    step: Step
    open_call: OpenCall

    @property
    def id(self) -> str:
        return self.open_call.call.id

    @property
    def child(self) -> Visit | None:
        """The visit to its sub-agent. One whose failure became the call's result is not entered again."""
        visits = (visit for visit in self.step.children.values() if visit.item == self.id)
        return next((visit for visit in visits if visit.has_ended or not self.step.record), None)


def _calls_in(step: Step, node: str, first: str = "") -> Iterator[RecordedCall]:
    """The calls that the node ran in this step, beginning with the one that has the id `first`."""
    calls: Mapping[str, OpenCall] = step.after.get("calls", {}) if node in step.nodes else {}
    likeliest = [calls[first]] if first in calls else []
    others = (each for key, each in calls.items() if key != first)
    return (RecordedCall(step, each) for each in chain(likeliest, others) if not each.closing)


def _shown(call: ToolCall) -> str:
    return f"{call.name}({dict(call.arguments)!r:.200})"


class RecordedCalls:
    """Hands out the recorded results. With `whole_rounds`, a round that changed the state is only used as a whole."""

    def __init__(self, *, whole_rounds: bool) -> None:
        self._whole_rounds = whole_rounds
        self._takers: dict[tuple[Step, str | None], str] = {}
        """The id of the replay's call that has taken a recorded call, or under None the step's other changes."""

    def _take(self, step: Step, what: str | None, call: ToolCall) -> bool:
        return self._takers.setdefault((step, what), call.id) == call.id

    def find(self, task: Task, visit: Visit | None, step: Step | None) -> RecordedCall | None:
        """Take the recorded call that is like this task's, from `step` if it has one."""
        this_round: Mapping[str, OpenCall] = task.values["calls"]
        call = this_round[task.item()].call
        for candidate in visit.nearest_first(step) if visit else ():
            for recorded in _calls_in(candidate, task.node.name, first=call.id):
                is_free = self._takers.get((candidate, recorded.id), call.id) == call.id
                if not (is_free and alike(recorded.open_call.call, call)):
                    continue
                other = this_round.get(recorded.id)
                belongs_to_another = other and recorded.id != call.id and alike(other.call, call)
                if not belongs_to_another and self._take(candidate, recorded.id, call):
                    return recorded
        return None

    def action(self, task: Task, tool: Tool | None, recorded: RecordedCall) -> Action:
        """Give the recorded call's result as this task's, or enter its sub-agent."""
        each: OpenCall = task.values["calls"][task.item()]
        step, child = recorded.step, recorded.child
        for question in step.questions.values():
            question.repeated |= question.pause.item == recorded.id
        agent = sub_agent_of(tool) if tool else None
        if agent and child:
            request = as_update(agent.graph.schema, child.opening.changes.value, child.first_values)
            return giving(Enter(agent.name, request))
        if not step.record:
            return parked(f"The replay would call {_shown(each.call)}, which did not finish in the recording.")
        return self._with_other_changes(task, each.call, step, _result(each, tool, recorded))

    def _with_other_changes(self, task: Task, call: ToolCall, step: Step, result: Values) -> Action:
        """The first of a round's calls also gives what all of them wrote to the state, which is stored as one."""
        changes = _other_changes(step)
        if changes and self._whole_rounds and not _repeats_round(task, step):
            return parked(
                f"The replay would call {_shown(call)} without the other calls of its recorded round. What that round "
                f"wrote to {', '.join(map(repr, changes))} cannot be told apart by call."
            )
        if self._take(step, None, call):
            return giving(result | update_of(task, step, changes))
        return giving(result)


def unrecorded(task: Task, step: Step | None) -> Action:
    """Park a call for which the recording has no result."""
    call: ToolCall = task.values["calls"][task.item()].call
    made = [each.open_call.call for each in _calls_in(step, task.node.name)] if step else []
    wanted = [each.call for each in task.values["calls"].values()]
    for other in made:
        if other.name == call.name and not any(alike(other, each) for each in wanted):
            return parked(f"The replay would call {_shown(call)}, but the recording called {_shown(other)}.")
    return parked(f"The replay would call {_shown(call)}, which did not run in the recording.")


def _repeats_round(task: Task, step: Step) -> bool:
    """Whether the task's round has every call of the recorded one."""
    wanted = [each.call for each in task.values["calls"].values() if not each.closing]
    made = [each.open_call.call for each in _calls_in(step, task.node.name)]
    return all(any(alike(call, each) for each in wanted) for call in made)


def _result(each: OpenCall, tool: Tool | None, recorded: RecordedCall) -> Values:
    key, outcome = each.call.id, recorded.open_call.outcome
    if outcome in ("ok", "direct"):
        outcome = "direct" if tool and tool.return_direct else "ok"
    messages = list(_messages_of(recorded, key))
    update: Values = {
        "messages": messages,
        "calls": {key: replace(each, outcome=outcome, failure=recorded.open_call.failure)},
    }
    if outcome == "direct":
        update["direct"] = {key: recorded.step.after["direct"].get(recorded.id, messages[0].content)}
    return update


def _messages_of(recorded: RecordedCall, new_id: str) -> Iterator[Message]:
    """A call's result under its new id, and the messages that its tool added after that."""
    for message in recorded.step.messages_by_call.get(recorded.id, ()):
        yield replace(message, call_id=new_id) if type(message) is ToolMessage else message


def _other_changes(step: Step) -> Changes:
    """What a round's tools wrote through `ToolResult`. A sub-agent that is entered adds its usage by itself."""
    assert step.record
    apart = {"messages", "calls", "direct", *(SPENDING_FIELDS if step.children else ())}
    return {name: changes for name, changes in step.record.changes.value.items() if name not in apart}
