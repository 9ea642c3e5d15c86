"""The tasks of a step, as history shows them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from stepgraph.data.copying import thaw
from stepgraph.journal import records
from stepgraph.journal.outcomes import Answered, Pause
from stepgraph.journal.records import Record, StepFinished, node_names
from stepgraph.journal.state import GraphState, answer_of, breakpoint_of, copy_of, pause_of
from stepgraph.journal.tasks import TaskState
from stepgraph.usage import Usage

TaskOutcome = Literal["finished", "failed", "pending", "started", "paused", "in_child", "given_up"]
MAX_LABEL = 80
NO_USAGE = Usage()


class Note(NamedTuple):
    """A remark that a task made with `ctx.note`.

    Attributes:
        name: What kind of remark it is.
        value: What it says.
    """

    name: str
    value: Any


@dataclass
class StepLog:
    """What happened in one step of one graph, gathered while its records are read."""

    graph: GraphState
    began: float
    labels: tuple[str, ...] = ()
    """The labels of the tasks that entered the child graphs around it."""
    records: list[Record] = field(default_factory=list)
    answers: list[tuple[int | None, Answered]] = field(default_factory=list)
    """Each with the task that was answered, or None for a breakpoint."""
    children: dict[int, "VisitLog"] = field(default_factory=dict)

    def add(self, record: Record, thread: str) -> None:
        """Take a record of this step, before the fold does."""
        self.records.append(record)
        if isinstance(record, records.AnswerRecord):
            pause = pause_of(thread, self.graph.where, self.graph.current_step().tasks[record.task])
            self.answers.append((record.task, answer_of(pause, record)))
        elif isinstance(record, records.BreakpointPassed) and (reached := self.graph.current_step().breakpoint):
            pause = breakpoint_of(thread, self.graph.where, reached)
            self.answers.append((None, Answered(pause, None, record.by, record.at)))


@dataclass
class VisitLog:
    """The root graph, or one visit to a child graph, with the log of its open step."""

    step: StepLog


def total_usage(step_records: Iterable[Record]) -> tuple[Usage, float | None]:
    """The usage and the cost that these records hold. The cost is None if any price is unknown."""
    recorded = [record for record in step_records if isinstance(record, records.UsageRecorded)]
    if not recorded:
        return NO_USAGE, 0.0
    usage = sum((Usage(*record.tokens) for record in recorded), NO_USAGE)
    costs = [record.cost for record in recorded if record.cost is not None]
    return usage, sum(costs, 0.0) if len(costs) == len(recorded) else None


class TaskInfo:
    """One run of a node in one step.

    Attributes:
        node: The node's name.
        address: What tells it from every other task of the thread.
        item: Its item or `Send` payload, or None.
        label: Its item as a short text, or "" if it has none.
        status: "finished" or "failed" once it has ended. Otherwise "pending", "paused", "in_child", "given_up", or
            "started", which for a thread that nobody runs means that the task is in doubt.
        took_error_edge: Whether it failed and left by its node's `on_error` edge.
        began: When it began, in Unix seconds, or None if that is not on record.
        ended: When it ended, or None.
        update: What it returned. That is None if only its step's merged changes are on record.
        error: What its last try raised, or None.
        traceback: Where that was raised, or "".
        notes: Its remarks, in order.
        usage: The tokens of its own model calls.
        cost: Their cost, or None if a price is unknown.
        pause: The pause at which it waits, or None.
        answers: The answers that it was given.
        child: The `scope` of the child graph that it entered, or None.
        open_child: That child's unfinished step, if it has not ended.
    """

    def __init__(self, step: "StepInfo", task: TaskState, own_records: Sequence[Record]) -> None:
        log, finished = step.log, step.finished
        self.node = task.node
        self.address = f"{step.scope}{step.number}.{task.index}"
        self.item: Any = copy_of(task.item)
        self.label = label_of(task)
        self.update: dict[str, Any] | None = thaw(task.finished.result.update.value) if task.finished else None
        failure = _last_failure(own_records)
        self.error = failure.error if failure else None
        self.traceback = failure.traceback if failure else ""
        self.took_error_edge = _took_error_edge(task, finished)
        self.status = _status(task, failure, finished)
        self.began, self.ended = _times(task, log, finished, len(step.states))
        self.notes = _notes(own_records)
        self.usage, self.cost = total_usage(own_records)
        self.pause: Pause | None = pause_of(step.thread, step.where, task) if task.pause else None
        self.answers = [answer for index, answer in log.answers if index == task.index]
        self.child: str | None = None
        self.open_child: StepInfo | None = None
        if task.index in log.children:
            self._note_child(step.thread, log.children[task.index].step)
        if failure:
            self._note_failure(failure, step)

    def _note_child(self, thread: str, child: StepLog) -> None:
        self.child = child.graph.scope
        if self.began is None and child.graph.entered:
            self.began = child.graph.entered.at
        if child.graph.next.ready:
            self.open_child = StepInfo(thread, child)

    def _note_failure(self, failure: records.TaskFailed, step: "StepInfo") -> None:
        """A task that raised left no times. If it was alone in its step, it began with the step."""
        if self.ended is None and self.status == "failed":
            self.ended = failure.at
            if len(step.states) == 1:
                self.began = step.began

    def __repr__(self) -> str:
        return f"TaskInfo(node={self.node!r}, label={self.label!r}, status={self.status!r})"


def label_of(task: TaskState) -> str:
    """A task's item as a short text, or "" if it has none."""
    if task.item is None:
        return ""
    item = copy_of(task.item)
    text = item if isinstance(item, str) else repr(item)
    return text if len(text) <= MAX_LABEL else text[: MAX_LABEL - 1] + "…"


def _last_failure(own_records: Sequence[Record]) -> records.TaskFailed | None:
    return next((each for each in reversed(own_records) if isinstance(each, records.TaskFailed)), None)


def _notes(own_records: Sequence[Record]) -> list[Note]:
    return [Note(each.name, copy_of(each.value)) for each in own_records if isinstance(each, records.NoteAdded)]


def _took_error_edge(task: TaskState, step: StepFinished | None) -> bool:
    return bool((step and task.index in step.failed) or (task.finished and task.finished.result.failure))


def _status(task: TaskState, failure: records.TaskFailed | None, step: StepFinished | None) -> TaskOutcome:
    if _took_error_edge(task, step) or (failure and failure.handled):
        return "failed"
    if step:
        return "finished"
    status: TaskOutcome = task.status.value
    return "failed" if failure and status == "pending" else status


def _times(task: TaskState, log: StepLog, step: StepFinished | None, count: int) -> tuple[float | None, float | None]:
    if task.finished and task.finished.ended is not None:
        return task.finished.began, task.finished.ended
    if step is None:
        return None, None
    if len(step.times) != 2 * count:
        return log.began, step.at
    began, ended = step.times[2 * task.index : 2 * task.index + 2]
    # A negative number says that the start is not on record.
    return log.began if began < 0 else step.at - began / 1e6, step.at - ended / 1e6


class StepInfo:
    """A step of one graph, finished or not.

    Attributes:
        where: The child graphs around it, outermost first.
        scope: What tells one visit to a child graph from another. It is "" in the outermost graph.
        labels: The labels of the tasks that entered those child graphs. A task without an item has none.
        nodes: The nodes that were due in it.
        began: When it began, or was last resumed, in Unix seconds.
        thread: The thread's name.
        number: How many steps its graph had taken before it, in this turn or visit.
        log: Its records. This and the next two are not part of the stable interface.
        finished: The record that ended it, or None.
        states: What the journal holds about each task.
    """

    def __init__(self, thread: str, log: StepLog, finished: StepFinished | None = None) -> None:
        graph = log.graph
        self.thread, self.log, self.finished = thread, log, finished
        self.where, self.scope, self.number = graph.where, graph.scope, graph.step
        self.nodes = node_names(graph.next.ready)
        self.began, self.labels = log.began, log.labels
        self.states = graph.current_step().tasks

    @cached_property
    def tasks(self) -> list[TaskInfo]:
        """Its tasks, in order. A node whose `each` gave no items has none."""
        by_task: dict[int, list[Record]] = {}
        for record in self.log.records:
            if isinstance(record, records.TaskRecord):
                by_task.setdefault(record.task, []).append(record)
        return [TaskInfo(self, task, by_task.get(task.index, ())) for task in self.states if not task.is_idle]

    @property
    def passed_without_items(self) -> list[str]:
        """The nodes that are done because their `each` gave no items."""
        return [task.node for task in self.states if task.is_idle and task.finished]

    @property
    def usage(self) -> Usage:
        """The tokens that its own tasks have used."""
        return total_usage(self.log.records)[0]

    @property
    def cost(self) -> float | None:
        """The cost of `usage`, or None if a price is unknown."""
        return total_usage(self.log.records)[1]

    @property
    def errors(self) -> list[str]:
        """The errors with which the run has failed in this step."""
        return [record.error for record in self.log.records if isinstance(record, records.RunFailed)]

    @property
    def answers(self) -> list[Answered]:
        """The answers that were given in this step, in order."""
        return [answer for _, answer in self.log.answers]

    def __repr__(self) -> str:
        return f"StepInfo(where={self.where}, nodes={self.nodes})"
