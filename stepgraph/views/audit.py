"""The audit: each gated call of a thread, read from its history alone, so it needs no graph.

A call is gated if a gate judged it, or if an approval was asked for it. A fork lists only the calls that were
unfinished when it was made, and later ones, since the others belong to its source.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Literal

from stepgraph.archive.archive import Archive
from stepgraph.archive.history import Checkpoint
from stepgraph.archive.steps import StepInfo, TaskInfo
from stepgraph.data.copying import thaw
from stepgraph.data.kinds import Value
from stepgraph.errors import StepgraphError, UnknownThreadError
from stepgraph.graphs.control import PauseKind
from stepgraph.journal.outcomes import Answered, Pause
from stepgraph.journal.records import TurnStarted
from stepgraph.keywords import suggests_keywords
from stepgraph.models.messages import Json, ToolCall, ToolMessage
from stepgraph.nodes.state import OpenCall, Verdict, writes_in
from stepgraph.nodes.tools import UNKNOWN
from stepgraph.views.plain import plain

Ending = Literal["ok", "error", "refused", "responded", "unknown", "cancelled", "unfinished"]
_RULINGS = ("allow", "refuse", "respond")
_ENDINGS: dict[str | None, Ending] = {
    "ok": "ok",
    "direct": "ok",
    "error": "error",
    "failed": "error",
    "refused": "refused",
    "superseded": "refused",
    "unknown": "unknown",
}


@dataclass(frozen=True)
class GivenAnswer:
    """An answer to a `Review`.

    Attributes:
        by: Who gave it, or None. It is "deadline" if nobody answered in time.
        roles: The roles that they had.
        at: When they gave it, in Unix seconds.
        answer: The answer in its JSON form, such as `{"decision": "reject", "reason": ..., "note": ...}`.
    """

    by: str | None
    roles: tuple[str, ...]
    at: float
    answer: Json


@dataclass
class Review:
    """One pause at which people were asked about a call.

    Attributes:
        pause: The pause's id.
        node: The node that asked.
        kind: "approval", "in_doubt", or "question" for one that the tool asked.
        at: When it opened, in Unix seconds.
        shown: What they were shown: the call's arguments, or a tool's own question.
        role: The role that it took, or None.
        quorum: How many people it took.
        answers: The answers that counted, in order.
    """

    pause: str
    node: str
    kind: PauseKind
    at: float
    shown: Value
    role: str | None
    quorum: int
    answers: list[GivenAnswer] = field(default_factory=list)


@dataclass(frozen=True)
class Ruling:
    """What one gate decided about a call.

    Attributes:
        gate: The gate's name.
        decision: "allow", "refuse" or "respond".
        by: The people whose answers decided it. There are none for a guard, or if `when` was false.
        remembered: Whether the call passed on an approval that was given for an earlier one.
        text: The reason for a refusal, or the result of a response.
    """

    gate: str
    decision: str
    by: tuple[str, ...]
    remembered: bool
    text: str


@dataclass
class GatedCall:
    """A tool call that met a gate, from the model's request to its end.

    Attributes:
        thread: The thread's name.
        turn: The id of the checkpoint at which its turn began.
        started_by: Who started that turn, or None.
        where: The child graphs around it, outermost first.
        call_id: The call's id.
        tool: The tool's name.
        at: When the model asked for it, in Unix seconds.
        requested: The arguments that the model asked for, coerced and with defaults filled in.
        reviews: Each pause at which people were asked about it.
        rulings: What the gates decided about its final arguments.
        ran_with: The arguments that its tool was started with, or None if it was not.
        outcome: "ok" or "error" if it ran to its end, "refused", "responded" if a person gave the result in its place,
            "unknown" if it was interrupted, "cancelled" if its turn ended before it ran, or "unfinished".
        result: The text that the model got as its result, or None.
        ended_at: When it ended, in Unix seconds, or None.
        undone_at: When `undo` took it back, in Unix seconds, or None.
    """

    thread: str
    turn: int
    started_by: str | None
    where: tuple[str, ...]
    call_id: str
    tool: str
    at: float
    requested: Mapping[str, Value]
    reviews: list[Review] = field(default_factory=list)
    rulings: list[Ruling] = field(default_factory=list)
    ran_with: Mapping[str, Value] | None = None
    outcome: Ending = "unfinished"
    result: str | None = None
    ended_at: float | None = None
    undone_at: float | None = None


@suggests_keywords
def audit(
    archive: Archive[Value], thread: str | None = None, *, metadata: Mapping[str, object] | None = None
) -> Iterator[GatedCall]:
    """List each gated call: what was shown, who answered what and when, what ran, and how it ended.

    Args:
        archive: An `Archive` or a `Runtime`.
        thread: Only this thread's calls. By default it reads every thread, the oldest first.
        metadata: Only the calls of threads whose metadata has all these pairs.

    Returns:
        The calls, those of child graphs included. A thread's calls are in the order in which they were asked for.

    Raises:
        UnknownThreadError: If there is no such `thread`.
        StepgraphError: If `archive` is a path or a URL.
    """
    if isinstance(archive, str | PathLike):
        raise StepgraphError("audit takes an Archive or a Runtime, not a path or a URL. Use audit(Archive(store)).")
    if thread is not None:
        is_wanted = dict(metadata or {}).items() <= archive.get(thread).metadata.items()
        return iter(_ThreadAudit(thread).read(archive) if is_wanted else ())
    threads = sorted(archive.threads(metadata=metadata), key=lambda info: info.created)
    return _calls_of(archive, [info.thread for info in threads])


def _calls_of(archive: Archive[Value], threads: Iterable[str]) -> Iterator[GatedCall]:
    for thread in threads:
        try:
            yield from _ThreadAudit(thread).read(archive)
        except UnknownThreadError:
            continue  # It has been deleted since it was listed.


@dataclass
class _Trace:
    """What has been read of one call so far."""

    entry: GatedCall
    latest: OpenCall
    is_gated: bool = False

    def asked(self, pause: Pause) -> Review:
        """The review for this pause, which is added if it is new."""
        reviews = self.entry.reviews
        if not (reviews and reviews[-1].pause == pause.id):
            shown = thaw(pause.value.arguments) if isinstance(pause.value, ToolCall) else pause.value
            role, quorum = pause.details.get("role"), pause.details.get("quorum", 1)
            reviews.append(Review(pause.id, pause.node, pause.kind, pause.created, shown, role, quorum))
        self.is_gated = self.is_gated or pause.kind == "approval"
        return reviews[-1]

    def take_task(self, task: TaskInfo) -> None:
        """Take the pauses of one of the call's tasks, and note whether that task has started the tool."""
        pauses = [answered.pause for answered in task.answers]
        for answered in filter(lambda each: _is_for_people(each.pause), task.answers):
            self.asked(answered.pause).answers.append(_given(answered))
        if task.pause:
            pauses.append(task.pause)
            if _is_for_people(task.pause):
                self.asked(task.pause)
        if task.status == "started" or task.child or any(map(_follows_a_start, pauses)):
            self.entry.ran_with = thaw(self.latest.call.arguments)
        last = task.answers[-1] if task.answers else None
        if last and _is_about_a_repeat(last.pause) and plain(last.answer)["decision"] != "run_again":
            self.entry.outcome = "responded"

    def take_call(self, each: OpenCall, at: float) -> None:
        """Take the call as a gate, or the node that runs it, has left it."""
        entry = self.entry
        self.is_gated = self.is_gated or each.verdicts != self.latest.verdicts
        self.latest = each
        entry.rulings = [_ruling(verdict) for verdict in each.verdicts if verdict.decision in _RULINGS]
        if each.outcome is None or entry.ended_at is not None:
            return
        entry.ended_at = at
        if each.closing and each.closing.decision == "respond":
            entry.outcome = "responded"
        elif entry.outcome != "responded":
            entry.outcome = _ENDINGS[each.outcome]
        if entry.outcome in ("ok", "error", "unknown"):
            entry.ran_with = thaw(each.call.arguments)

    def cut_short(self, at: float) -> None:
        """End a call whose turn or round went on without it."""
        entry = self.entry
        if entry.result == UNKNOWN:
            entry.ran_with = thaw(self.latest.call.arguments)
        entry.outcome, entry.ended_at = "cancelled" if entry.ran_with is None else "unknown", at


def _ruling(verdict: Verdict) -> Ruling:
    by = verdict.approvers or tuple(filter(None, [verdict.by]))
    return Ruling(verdict.gate, verdict.decision, by, verdict.remembered, verdict.text)


def _given(answered: Answered) -> GivenAnswer:
    answer = plain(answered.answer)
    if isinstance(answer, dict) and "decision" in answer:
        # An answer reads the same whether it came as an object or as JSON.
        defaults = {"reason": "", "note": "", "remember": False}
        answer = {key: value for key, value in answer.items() if key != "by" and (key, value) not in defaults.items()}
    return GivenAnswer(answered.by, answered.roles, answered.at, answer)


def _is_for_people(pause: Pause) -> bool:
    return pause.kind in ("approval", "in_doubt", "question")


def _is_about_a_repeat(pause: Pause) -> bool:
    """Whether it asks if a call that ran before, such as in a fork's source, should run once more."""
    return pause.kind == "in_doubt" and "source" in pause.details


def _follows_a_start(pause: Pause) -> bool:
    """Whether the tool had begun when this pause opened. A gate asks before that, and so does a fork."""
    is_a_gates = pause.kind == "approval" and isinstance(pause.value, ToolCall)
    return not (is_a_gates or _is_about_a_repeat(pause))


class _ThreadAudit:
    """Follows the calls of one thread through its history."""

    def __init__(self, thread: str) -> None:
        self._thread = thread
        self._turn = 0
        self._started_by: str | None = None
        self._traces: list[_Trace] = []
        self._current: dict[str, dict[str, _Trace]] = {}
        """The calls of the latest round, by the scope of their graph and then by their id."""
        self._by_task: dict[str, _Trace] = {}

    def read(self, archive: Archive[Value]) -> list[GatedCall]:
        tail = archive.tail(self._thread, children=True)
        for checkpoint in tail:
            self._take_checkpoint(checkpoint)
        for step in tail.open_steps():
            self._take_tasks(step)
        return [trace.entry for trace in self._traces if trace.is_gated]

    def _take_checkpoint(self, checkpoint: Checkpoint) -> None:
        if isinstance(checkpoint.record, TurnStarted):
            self._turn, self._started_by = checkpoint.id, checkpoint.record.by
        if checkpoint.step:
            self._take_tasks(checkpoint.step, with_children=True)
        written = checkpoint.record.changes.value
        if "calls" in written:
            self._take_calls(checkpoint)
        if checkpoint.kind == "fork":
            self._traces = [trace for trace in self._traces if trace.entry.ended_at is None]
        elif checkpoint.kind in ("cancel", "undo", "turn"):
            self._end_calls(checkpoint.at, within=checkpoint.scope)
        for task in checkpoint.tasks:
            if task.child:
                self._end_calls(checkpoint.at, within=task.child)

    def _take_tasks(self, step: StepInfo, *, with_children: bool = False) -> None:
        """Take what a step's tasks say. Those of an unfinished step also hold the results that are not merged yet."""
        traces = self._current.get(step.scope, {})
        for task in step.tasks:
            if with_children and task.open_child:
                self._take_tasks(task.open_child, with_children=True)
            if isinstance(task.item, str) and task.item in traces:
                trace = self._by_task[task.address] = traces[task.item]
                trace.take_task(task)
                self._take_update(trace, task)
            elif isinstance(task.item, dict) and "undo" in task.item and task.status == "finished":
                self._take_undo(task)

    def _take_update(self, trace: _Trace, task: TaskInfo) -> None:
        update = task.update or {}
        for calls in writes_in(update.get("calls")):
            each = calls.get(task.item) if isinstance(calls, dict) else None
            if isinstance(each, OpenCall):
                trace.take_call(each, task.ended or trace.entry.at)
        for messages in writes_in(update.get("messages")):
            _take_results({task.item: trace}, messages)

    def _take_undo(self, task: TaskInfo) -> None:
        trace = self._by_task.get(str(task.item.get("task")))
        if trace and trace.entry.ran_with is not None:
            trace.entry.undone_at = task.ended

    def _take_calls(self, checkpoint: Checkpoint) -> None:
        calls = checkpoint.changes["calls"]
        traces = self._current.setdefault(checkpoint.scope, {})
        if checkpoint.kind in ("step", "cancel"):
            _take_results(traces, checkpoint.changes.get("messages"))
        for key, each in calls.items() if isinstance(calls, dict) else ():
            if isinstance(each, OpenCall):
                self._trace_of(key, each, checkpoint).take_call(each, checkpoint.at)

    def _trace_of(self, key: str, each: OpenCall, checkpoint: Checkpoint) -> _Trace:
        traces = self._current[checkpoint.scope]
        known = traces.get(key)
        # A model may use an id again in a later round.
        if known and (known.entry.ended_at is None or each.outcome is not None):
            return known
        call, turn, by = each.call, self._turn, self._started_by
        entry = GatedCall(self._thread, turn, by, checkpoint.where, key, call.name, checkpoint.at, thaw(call.arguments))
        traces[key] = _Trace(entry, each)
        self._traces.append(traces[key])
        return traces[key]

    def _end_calls(self, at: float, within: str) -> None:
        """End the unfinished calls of a graph that has stopped, and of the graphs inside it."""
        for scope in [scope for scope in self._current if scope.startswith(within)]:
            for trace in self._current.pop(scope).values():
                if trace.entry.ended_at is None:
                    trace.cut_short(at)


def _take_results(traces: Mapping[str, _Trace], messages: object) -> None:
    """Give each call its result, if it has none yet. The list may be a whole conversation, so the newest counts."""
    for message in reversed(messages) if isinstance(messages, list) else ():
        if not isinstance(message, ToolMessage):
            continue
        trace = traces.get(message.call_id)
        if trace and trace.entry.result is None:
            trace.entry.result = message.content
