"""A thread's records as turns, visits and steps: the form in which a replay follows them and is compared with them."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from stepgraph.journal import records
from stepgraph.journal.fold import apply
from stepgraph.journal.outcomes import Pause
from stepgraph.journal.records import AnswerRecord, Record, StepFinished, TaskResult, node_of
from stepgraph.journal.state import GraphState, ThreadState, copy_of, pause_of
from stepgraph.journal.tasks import TaskState
from stepgraph.models.messages import Message, ToolMessage
from stepgraph.state.changes import Changes
from stepgraph.state.schema import Values


class TaskPlaces:
    """Finds the place of a task among the tasks of its node, in the open step of one graph."""

    def __init__(self) -> None:
        self._counted: tuple[list[TaskState], list[int]] = ([], [])

    def of(self, graph: GraphState, index: int) -> int:
        """The place of the task with this index. A step's tasks are counted only once."""
        tasks = graph.current_step().tasks
        if self._counted[0] is not tasks:
            counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
            self._counted = tasks, [next(counters[task.node]) for task in tasks]
        return self._counted[1][index]


class Question:
    """An approval, a question, or a wait for a signal or a time."""

    def __init__(self, pause: Pause, node: str, place: int) -> None:
        self.pause, self.node = pause, node
        self.place = place
        """Its task's place among those of its node."""
        self.answers: list[AnswerRecord] = []
        """What it was answered, in order. A quorum has several answers, and an open pause may have none."""
        self.repeated = False
        """Whether the replay has come to it."""

    @property
    def is_open(self) -> bool:
        """Whether no answer has closed it."""
        return not any(isinstance(each, records.PauseAnswered) for each in self.answers)

    @property
    def timed_out(self) -> bool:
        """Whether its deadline closed it."""
        deadline = self.pause.deadline
        return deadline is not None and any(each.by == "deadline" and each.at >= deadline for each in self.answers)


class Step:
    """One step, which has a `record` if it finished. `id` is its checkpoint, or else the last one before it."""

    def __init__(self, due: list[str], checkpoint: int, values: Values) -> None:
        self.nodes = list(dict.fromkeys(due))
        self.id = checkpoint
        self.before = self.after = values
        self.record: StepFinished | None = None
        self.failed_nodes: list[str] = []
        """The nodes that left by their error edge."""
        self.routes: dict[str, list[str]] = {}
        self.questions: dict[str, Question] = {}
        self.failures: list[tuple[str, str]] = []
        self.children: dict[tuple[str, int], Visit] = {}
        """By node, and by the task's place among those of its node."""
        self.results: dict[tuple[str, int], TaskResult] = {}
        """Likewise, the results of the tasks that ended while others still ran. The rest are only in `record`."""
        self.requester: str | None = None
        """Who last steered the turn or changed its state during this step, if they gave a name."""
        self.played = False
        """Whether the replay took it from the recording."""

    @cached_property
    def has_failed_child(self) -> bool:
        """Whether it finished although a child graph did not, because an error edge took the child's failure."""
        return self.record is not None and not all(child.has_ended for child in self.children.values())

    @cached_property
    def messages_by_call(self) -> dict[str, list[Message]]:
        """For a step that ran tools: each call's result, and the messages that its tool added after that."""
        by_call: dict[str, list[Message]] = {}
        own: list[Message] = []
        for message in self.after["messages"][len(self.before["messages"]) :]:
            if type(message) is ToolMessage:
                own = by_call.setdefault(message.call_id, [])
            own.append(message)
        return by_call


Opening = records.TurnStarted | records.ChildEntered


class Visit:
    """The steps of the root graph in one turn, or of a child graph in one visit. The last step never finished."""

    def __init__(self, where: tuple[str, ...], opening: Opening, first: Step, item: object = None) -> None:
        self.where = where
        self.opening, self.first_values = opening, first.before
        self.item = item
        """The item of the task that entered it. For a sub-agent that is the id of the call."""
        self.steps = [first]
        self.finished: dict[str, list[Step]] = {}

    @property
    def graph(self) -> str:
        """The name under which its parent's node declares the graph."""
        return self.opening.graph if isinstance(self.opening, records.ChildEntered) else ""

    @property
    def has_ended(self) -> bool:
        """Whether it came to the graph's end."""
        return not self.steps[-1].nodes

    def step_of(self, node: str, count: int) -> Step | None:
        """The step in which `node` ran after it had run `count` times."""
        finished, last = self.finished.get(node, []), self.steps[-1]
        if count < len(finished):
            return finished[count]
        return last if count == len(finished) and node in last.nodes else None

    def nearest_first(self, step: Step | None) -> Iterator[Step]:
        """Its steps, beginning with this one if there is one."""
        if step:
            yield step
        yield from (other for other in self.steps if other is not step)

    def walk(self) -> Iterator[Step]:
        """Its steps, and those of its child graphs."""
        for step in self.steps:
            yield step
            for child in step.children.values():
                yield from child.walk()


class Intervention(NamedTuple):
    """A caller's update or fork. `due` gives the nodes that were due, each with how often it had run."""

    is_fork: bool
    changes: Changes
    values: Values
    due: Mapping[str, int]
    is_midstep: bool
    by: str | None


class Turn:
    """One turn. `grants` are the keys that were granted when it began, and `last` the values that it left."""

    def __init__(self, root: Visit, started_by: str | None, grants: Iterable[str]) -> None:
        self.root, self.started_by, self.grants = root, started_by, frozenset(grants)
        self.last = root.first_values
        self.interventions: list[Intervention] = []
        self.cancelled = False
        self.undone = False

    def failures(self) -> Counter[str]:
        """How often each node failed the run."""
        return Counter(node for step in self.root.walk() for node, _ in step.failures)


class Recording:
    """`renamed` maps the names of nodes in the records to the names to use."""

    def __init__(self, history: Iterable[Record], renamed: Mapping[str, str]) -> None:
        self.turns: list[Turn] = []
        self._renamed = renamed
        self._thread = ThreadState()
        self._visits: dict[str, Visit] = {}
        self._places: defaultdict[str, TaskPlaces] = defaultdict(TaskPlaces)
        for record in history:
            self._take(record, self._thread.graphs[record.scope])

    def _name(self, node: str) -> str:
        return self._renamed.get(node, node)

    def _next_step(self, graph: GraphState) -> Step:
        due = [self._name(node_of(entry)) for entry in graph.next.ready]
        return Step(due, self._thread.checkpoint, graph.values.get())

    def _take(self, record: Record, graph: GraphState) -> None:
        tasks = graph.current_step().tasks if isinstance(record, StepFinished) else []
        apply(self._thread, record)
        if isinstance(record, records.TurnStarted):
            self._visits = {"": Visit((), record, self._next_step(graph))}
            self.turns.append(Turn(self._visits[""], record.by, self._thread.grants))
            return
        if not self.turns:
            return
        turn = self.turns[-1]
        turn.last = self._thread.root.values.get()
        # The steps of an undo are no part of the graph, so only the values that they leave are kept.
        turn.undone |= isinstance(record, records.UndoStarted)
        turn.cancelled |= turn.undone or isinstance(record, records.TurnCancelled)
        if turn.cancelled:
            return
        visit = self._visits[record.scope]
        if isinstance(record, StepFinished):
            self._finish_step(record, graph, visit, [tasks[index].node for index in record.failed])
        elif isinstance(record, records.ChildEntered):
            self._enter(record, graph, visit)
        elif isinstance(record, records.CheckpointRecord):
            self._intervene(record, graph, visit, turn)
        else:
            self._note(record, graph, visit)

    def _note(self, record: Record, graph: GraphState, visit: Visit) -> None:
        step = visit.steps[-1]
        if isinstance(record, records.PauseOpened) and record.kind != "in_doubt":
            pause = pause_of("", graph.where, graph.current_step().tasks[record.task])
            step.questions[record.id] = Question(pause, *self._task_key(graph, record.task))
        elif isinstance(record, AnswerRecord) and record.id in step.questions:
            step.questions[record.id].answers.append(record)
        elif isinstance(record, records.TaskFinished):
            step.results[self._task_key(graph, record.task)] = record.result
        elif isinstance(record, records.RequesterAdded):
            step.requester = record.by
        elif isinstance(record, records.RunFailed):
            step.failures.append((self._name(record.node), record.error))

    def _finish_step(self, record: StepFinished, graph: GraphState, visit: Visit, failed: list[str]) -> None:
        step = visit.steps[-1]
        step.id, step.after, step.record = record.id, graph.values.get(), record
        step.failed_nodes = list(map(self._name, failed))
        step.routes = {self._name(node): labels for node, labels in record.next.routes.items()}
        for node in step.nodes:
            visit.finished.setdefault(node, []).append(step)
        visit.steps.append(self._next_step(graph))

    def _intervene(self, record: records.CheckpointRecord, graph: GraphState, visit: Visit, turn: Turn) -> None:
        step, values = visit.steps[-1], graph.values.get()
        # A fork withdraws approvals in a record of its own, and the replay's fork does the same by itself.
        if visit is turn.root and not isinstance(record, records.Rewound):
            due = {node: len(visit.finished.get(node, ())) for node in step.nodes}
            is_fork, is_midstep = isinstance(record, records.Forked), bool(step.questions or step.children)
            turn.interventions.append(
                Intervention(is_fork, record.changes.value, values, due, is_midstep, step.requester)
            )
        step.before = step.after = values
        is_restart = isinstance(record, records.Migrated) and record.restart
        if is_restart or isinstance(record, records.Forked | records.Rewound):
            visit.steps[-1] = self._next_step(graph)

    def _task_key(self, graph: GraphState, index: int) -> tuple[str, int]:
        return self._name(graph.current_step().tasks[index].node), self._places[graph.scope].of(graph, index)

    def _enter(self, record: records.ChildEntered, graph: GraphState, visit: Visit) -> None:
        open_step = graph.current_step()
        state, item = open_step.children[record.task], copy_of(open_step.tasks[record.task].item)
        node, place = self._task_key(graph, record.task)
        child = Visit((*visit.where, record.graph or node), record, self._next_step(state), item)
        self._visits[state.scope] = visit.steps[-1].children[node, place] = child
