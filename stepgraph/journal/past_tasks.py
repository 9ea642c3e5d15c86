"""The tasks that a thread has run, read back from its records. Forks, restarts and undo need to know them."""

from collections.abc import Iterable
from dataclasses import dataclass

from stepgraph.journal import records
from stepgraph.journal.fold import apply
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import Record, TaskResult
from stepgraph.journal.state import GraphState, ThreadState
from stepgraph.journal.values import StateValues


@dataclass
class PastTask:
    """`where` and `node` use today's names. Positions count the records that were followed."""

    address: str
    where: tuple[str, ...]
    node: str
    item: Payload[object] | None
    before: StateValues
    """The state that its step found."""
    is_idle: bool
    """Whether it stands for a node whose `each` gave no items, and so ran nothing."""
    started_at: int | None = None
    """The position of its start record, if it must not be repeated and did not raise."""
    doubted_at: int | None = None
    """The position of the last answer to the question whether it had run before. That answer is for this one run."""
    returned_at: int | None = None
    """The position of the record that shows that its code ran to the end."""
    result: TaskResult | None = None
    after: StateValues | None = None
    """The state that its step left, if that finished."""
    has_failed: bool = False
    """Whether it ended by an error, which its node or an error edge then took care of."""


class PastTasks:
    """Follows a thread's records, and collects its tasks. If they are not its first, `after` is the state before."""

    def __init__(self, history: Iterable[Record], after: ThreadState | None = None) -> None:
        self.thread = after or ThreadState()
        self.tasks: dict[str, PastTask] = {}
        self.turn_began = 0
        """The position of the record at which the latest turn began."""
        self._forked_at = 0
        self._position = -1
        for record in history:
            self.add(record)

    def add(self, record: Record) -> None:
        """Follow one more record."""
        self._position += 1
        graph = self.thread.graphs[record.scope]
        if isinstance(record, records.StepFinished):
            self._finish_step(record, graph)
            return
        if isinstance(record, records.PauseAnswered):
            pause = graph.current_step().tasks[record.task].pause
            if pause and pause.kind == "in_doubt":
                self._task(graph, record.task).doubted_at = self._position
        elif isinstance(record, records.TaskRecord | records.ChildEntered):
            self._note(record, self._task(graph, record.task))
        elif isinstance(record, records.TurnStarted):
            self.turn_began = self._position
        elif isinstance(record, records.Forked):
            self._forked_at = self._position
        elif isinstance(record, records.NodesRenamed):
            for task in self.tasks.values():
                task.where, task.node = record.path_of(task.where, task.node)
        apply(self.thread, record)

    def _task(self, graph: GraphState, index: int) -> PastTask:
        address = graph.address(index)
        if address not in self.tasks:
            task = graph.current_step().tasks[index]
            self.tasks[address] = PastTask(address, graph.where, task.node, task.item, graph.values, task.is_idle)
        return self.tasks[address]

    def _note(self, record: Record, task: PastTask) -> None:
        match record:
            case records.TaskStarted():
                task.started_at = self._position
            case records.TaskReset():
                task.started_at = task.returned_at = task.result = None
                task.has_failed = False
            case records.TaskFailed():
                task.started_at, task.has_failed = None, record.handled
            case records.TaskDoubted() | records.TaskGivenUp():
                task.returned_at = task.result = None
            case records.PauseOpened() if record.kind != "in_doubt":
                task.returned_at = self._position
            case records.TaskFinished():
                task.result = record.result
                self._end(task, has_failed=record.result.failure is not None)

    def _end(self, task: PastTask, *, has_failed: bool) -> None:
        task.has_failed = task.has_failed or has_failed
        if task.returned_at is None:
            task.returned_at = self._position

    def _finish_step(self, record: records.StepFinished, graph: GraphState) -> None:
        states = [state for state in graph.current_step().tasks if not state.is_idle]
        tasks = [self._task(graph, state.index) for state in states]
        apply(self.thread, record)
        for state, task in zip(states, tasks, strict=True):
            self._end(task, has_failed=state.index in record.failed)
            task.after = graph.values

    def started_since(self, position: int) -> list[PastTask]:
        """The unrepeatable tasks that began or were in doubt after this position, and so may have had an effect."""
        return [task for task in self.tasks.values() if max(task.started_at or -1, task.doubted_at or -1) > position]

    def done_in_this_turn(self) -> list[PastTask]:
        """The tasks of the latest turn whose code ran to its end, newest first. A fork leaves out its source's."""
        since = max(self.turn_began, self._forked_at)
        ran = [task for task in self.tasks.values() if not (task.has_failed or task.is_idle)]
        done = [task for task in ran if (task.returned_at or 0) > since]
        done.sort(key=lambda task: task.returned_at or 0)
        return done[::-1]
