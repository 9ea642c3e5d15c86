"""A thread's records as turns, visits and steps: the form in which a replay follows them and is compared with them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from stepgraph.journal import records
from stepgraph.journal.fold import apply
from stepgraph.journal.outcomes import Pause
from stepgraph.journal.records import Record, StepFinished, node_of
from stepgraph.journal.state import GraphState, ThreadState, pause_of
from stepgraph.state.changes import Changes
from stepgraph.state.fields import MISSING
from stepgraph.state.schema import Values


class Question:
    """An approval or a question. `answer` is MISSING if it stayed open, and `repeated` says that the replay asked."""

    def __init__(self, pause: Pause, node: str, where: tuple[str, ...]) -> None:
        self.pause, self.node, self.where = pause, node, where
        self.answer: object = MISSING
        self.by: str | None = None
        self.repeated = False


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
        self.played = False
        """Whether the replay took it from the recording."""


class Visit:
    """The steps of the root graph in one turn, or of a child graph in one visit. The last step never finished."""

    def __init__(self, where: tuple[str, ...], graph: str, first: Step) -> None:
        self.where, self.graph = where, graph
        self.steps = [first]
        self.finished: dict[str, list[Step]] = {}

    def step_of(self, node: str, count: int) -> Step | None:
        """The step in which `node` ran after it had run `count` times."""
        finished, last = self.finished.get(node, []), self.steps[-1]
        if count < len(finished):
            return finished[count]
        return last if count == len(finished) and node in last.nodes else None

    def walk(self) -> Iterator[Step]:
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


class Turn:
    """`changes` and `first` say how it began, and `last` holds the values that the next turn found."""

    def __init__(self, changes: Changes, root: Visit) -> None:
        self.changes, self.root = changes, root
        self.first = self.last = root.steps[0].before
        self.interventions: list[Intervention] = []
        self.cancelled = False

    def failures(self) -> Counter[str]:
        return Counter(node for step in self.root.walk() for node, _ in step.failures)


class Recording:
    """`renamed` maps the names of nodes in the records to the names to use."""

    def __init__(self, history: Iterable[Record], renamed: Mapping[str, str]) -> None:
        self.turns: list[Turn] = []
        self._renamed = renamed
        self._thread = ThreadState()
        self._visits: dict[str, Visit] = {}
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
            self._visits = {"": Visit((), "", self._next_step(graph))}
            self.turns.append(Turn(record.changes.value, self._visits[""]))
            return
        if not self.turns:
            return
        turn = self.turns[-1]
        turn.last = self._thread.root.values.get()
        # An undo is no part of the graph, so a replay treats it as the cancel that it ends in.
        turn.cancelled = turn.cancelled or isinstance(record, records.TurnCancelled | records.UndoStarted)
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
        if isinstance(record, records.PauseOpened) and record.kind in ("approval", "question"):
            pause = pause_of("", graph.where, graph.current_step().tasks[record.task])
            step.questions[record.id] = Question(pause, self._name(pause.node), visit.where)
        elif isinstance(record, records.PauseAnswered) and (question := step.questions.get(record.id)):
            question.answer, question.by = record.answer.value if record.answer else MISSING, record.by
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
            turn.interventions.append(Intervention(is_fork, record.changes.value, values, due, is_midstep))
        step.before = step.after = values
        is_restart = isinstance(record, records.Migrated) and record.restart
        if is_restart or isinstance(record, records.Forked | records.Rewound):
            visit.steps[-1] = self._next_step(graph)

    def _enter(self, record: records.ChildEntered, graph: GraphState, visit: Visit) -> None:
        open_step = graph.current_step()
        task, state = open_step.tasks[record.task], open_step.children[record.task]
        place = sum(other.node == task.node for other in open_step.tasks[: record.task])
        node = self._name(task.node)
        child = Visit((*visit.where, record.graph or node), record.graph, self._next_step(state))
        self._visits[state.scope] = visit.steps[-1].children[node, place] = child
