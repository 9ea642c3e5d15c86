"""What a thread's records add up to. Only `fold.apply` changes these objects."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple

from msgspec import Struct

from stepgraph.data.copying import thaw
from stepgraph.journal.outcomes import Answered, Pause
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import (
    NOTHING_NEXT,
    AnswerRecord,
    BreakpointReached,
    ChildEntered,
    EarlierRun,
    GraphChosen,
    PauseAnswered,
    PauseOpened,
    Snapshot,
    UndoWork,
)
from stepgraph.journal.tasks import IN_CHILD, TaskState
from stepgraph.journal.values import StateValues
from stepgraph.state.changes import Change, Changes
from stepgraph.usage import Usage


def address_of(scope: str, step: int, task: int) -> str:
    """What tells a task from every other of the thread. With a slash added, it is the scope of the task's child."""
    return f"{scope}{step}.{task}"


class GraphState:
    """The root graph of a thread, or one visit to a child graph."""

    def __init__(self, scope: str = "", where: tuple[str, ...] = ()) -> None:
        self.scope = scope
        self.where = where
        """The names of the child graphs around it, outermost first."""
        self.values = StateValues({})
        self.next = NOTHING_NEXT
        self.step = 0
        """The number of the open step. It is never used twice, so it is part of each task's address."""
        self.steps_taken = 0
        self.path: list[str] = []
        self.last_nodes: Sequence[str] = ()
        self.entered: ChildEntered | None = None
        """In a child: the record that began it."""
        self.first_values: StateValues | None = None
        """In a child: the state with which it began."""
        self.has_effects = False
        """In a child: whether a finished step had a task that was answered, or that must not be repeated."""
        self.wrote: list[Payload[dict[str, list[object]]]] = []
        """In a child that shares fields: what each of its steps wrote to them."""
        self.took: tuple[str, ...] = ()
        """In such a child: the keys of the steering input in its state. It stays in the inbox until handed back."""
        self.open_step: OpenStep | None = None

    def current_step(self) -> "OpenStep":
        """The open step. Until a record says otherwise, it has one pending task for each node that is due."""
        if self.open_step is None:
            self.open_step = OpenStep(_tasks_due(self))
        return self.open_step

    def may_have_had_effects(self) -> bool:
        """In a child: whether running it again could repeat an effect, counting the step in which it has failed."""
        step = self.open_step
        return self.has_effects or (step is not None and any(map(step.had_effects, step.tasks)))

    @property
    def hands_back(self) -> bool:
        """Whether it is a child whose changes last only if they reach its parent's state."""
        return self.entered is not None and self.entered.share

    def address(self, task: int) -> str:
        """The address of a task of the open step."""
        return address_of(self.scope, self.step, task)

    def walk(self) -> Iterator["GraphState"]:
        """This graph, and the child graphs below it that have not been left."""
        yield self
        if self.open_step:
            for index, child in sorted(self.open_step.children.items()):
                if self.open_step.tasks[index].status is IN_CHILD:
                    yield from child.walk()

    def open_tasks(self) -> Iterator[tuple["GraphState", TaskState]]:
        """The tasks of the open steps of this graph and of its children."""
        for graph in self.walk():
            if graph.open_step:
                for task in graph.open_step.tasks:
                    yield graph, task


class OpenStep(Struct, eq=False):
    """The step that a graph is in. It lapses at the graph's next checkpoint, unless that is a caller's update."""

    tasks: list[TaskState]
    has_begun: bool = False
    """Whether a record has fixed its tasks."""
    children: dict[int, GraphState] = {}
    breakpoint: BreakpointReached | None = None
    passed_breakpoint: bool = False
    failures: tuple[str, ...] = ()
    """The node to blame for each time that the run has failed in this step."""
    merge_failed: bool = False

    def had_effects(self, task: TaskState) -> bool:
        """Whether running the task again could repeat an effect, or ask a person again."""
        if task.was_started or task.was_answered:
            return True
        child = self.children.get(task.index)
        return child is not None and child.may_have_had_effects()


def _tasks_due(graph: GraphState) -> list[TaskState]:
    tasks: list[TaskState] = []
    for due in graph.next.ready:
        if isinstance(due, str):
            tasks.append(TaskState(len(tasks), due))
        else:
            tasks.append(TaskState(len(tasks), due.node, due.payload, is_sent=True))
    return tasks


def tasks_with_items(graph: GraphState, items: Sequence[Sequence[object] | None]) -> list[TaskState]:
    """The tasks of a graph's open step. `items` holds, for each node that is due, what its `each` gave."""
    tasks: list[TaskState] = []
    for task in _tasks_due(graph):
        own = items[task.index]
        if own:
            for item in own:
                tasks.append(TaskState(len(tasks), task.node, Payload(item)))
        else:
            # A node with no `each` has None here. One whose `each` gave no items is idle.
            task.is_idle = own is not None
            task.index = len(tasks)
            tasks.append(task)
    return tasks


class ThreadState:
    """A whole thread."""

    def __init__(self) -> None:
        self.root = GraphState()
        self.graphs = {"": self.root}
        """The root and this turn's child graphs, by scope."""
        self.graph = GraphChosen("")
        self.uid = ""
        """It is random, and new for a fork. Idempotency keys start with it."""
        self.checkpoint = -1
        self.turn = -1
        self.started_by: str | None = None
        self.requesters: tuple[str, ...] = ()
        """Whoever started this turn, steered it or changed its state."""
        self.cancelled = False
        self.worker_tries = 0
        """How often workers have gone on with it since it last got anywhere."""
        self.is_streamed = False
        self.failed_at: list[tuple[str, ...]] = []
        self.requests: dict[str, int] = {}
        """The inbox keys that have been used, each with the turn that used it."""
        self.tokens: tuple[int, ...] = NO_TOKENS
        self.cost: float | None = 0.0
        self.forked_from: tuple[str, int] | None = None
        self.earlier_runs: list[EarlierRun | None] = []
        """Work that must not run again unasked. An entry becomes None once somebody has answered for it."""
        self.wants_undo = False
        self.undo_work: tuple[UndoWork, ...] | None = None
        self.grants: dict[str, Payload[object]] = {}
        self.attachments: dict[str, Payload[object] | None] = {}

    @property
    def is_finished(self) -> bool:
        """Whether its latest turn has ended."""
        return not self.root.next.ready and not self.wants_undo

    def pauses(self, thread: str) -> list[Pause]:
        """The open pauses."""
        found = []
        for graph in self.root.walk():
            if step := graph.open_step:
                if step.breakpoint:
                    found.append(breakpoint_of(thread, graph.where, step.breakpoint))
                found += [pause_of(thread, graph.where, task) for task in step.tasks if task.pause]
        return found

    def copy_for_history(self) -> "ThreadState":
        """A copy that later records can move on. The outermost graph must be between steps.

        It lacks what grows with the thread and no checkpoint shows: the path and the request ids. The attachments are
        shared, since a key always stands for the same value.
        """
        twin, root = object.__new__(ThreadState), GraphState()
        root.values, root.next, root.step = self.root.values, self.root.next, self.root.step
        twin.__dict__.update(self.__dict__, root=root, graphs={"": root}, requests={})
        twin.earlier_runs = self.earlier_runs.copy()
        return twin

    def snapshot(self) -> Snapshot:
        """One record that stands for all records so far. The thread must be between turns."""
        changes: Changes = {name: [Change("set", (), value)] for name, value in self.root.values.get().items()}
        return Snapshot(
            changes=Payload(changes),
            checkpoint=self.checkpoint,
            turn=self.turn,
            step=self.root.step,
            path=tuple(self.root.path),
            graph=GraphChosen(self.graph.digest, self.graph.migrations, self.uid),
            cancelled=self.cancelled,
            requests=dict(self.requests),
            tokens=self.tokens,
            cost=self.cost,
            started_by=self.started_by,
            requesters=self.requesters,
            forked_from=self.forked_from,
            earlier_runs=tuple(self.earlier_runs),
            grants=dict(self.grants),
            attachments=dict(self.attachments),
        )


NO_TOKENS: tuple[int, ...] = astuple(Usage())


def copy_of(payload: Payload[object] | None) -> object:
    """A payload's value as user code may have it, or None if there is no payload."""
    return None if payload is None else thaw(payload.value)


def pause_of(thread: str, where: tuple[str, ...], task: TaskState) -> Pause:
    """The open pause of a task."""
    opened = task.pause
    assert isinstance(opened, PauseOpened)
    details = task.answers[-1].details if task.answers else opened.details
    return Pause(
        id=opened.id,
        node=task.node,
        value=thaw(opened.value.value),
        kind=opened.kind,
        thread=thread,
        where=where,
        created=opened.at,
        deadline=opened.deadline,
        into=opened.into,
        keyed=opened.key is not None,
        details=thaw(details.value) if details else {},
        item=copy_of(task.item),
    )


def breakpoint_of(thread: str, where: tuple[str, ...], reached: BreakpointReached) -> Pause:
    return Pause(reached.id, reached.node, reached.when, "breakpoint", thread, where, reached.at)


def answer_of(pause: Pause, record: AnswerRecord) -> Answered:
    closed = isinstance(record, PauseAnswered)
    return Answered(pause, copy_of(record.answer), record.by, record.at, record.roles, closed)
