"""A thread's records as turns, visits and steps: the form in which a replay follows them and is compared with them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from stepgraph.archive.results import Pause
from stepgraph.journal.codec import Record
from stepgraph.state.edits import after_effects
from stepgraph.state.fields import MISSING
from stepgraph.state.schema import Changes, Values


class Question:
    """An approval or a question. `answer` is MISSING if it stayed open, and `repeated` says that the replay asked."""

    def __init__(self, pause: Pause, node: str, where: tuple[str, ...]) -> None:
        self.pause, self.node, self.where = pause, node, where
        self.answer: Any = MISSING
        self.by: str | None = None
        self.repeated = False


class Step:
    """One step, which has a `record` if it finished. `id` is its checkpoint, or else the last one before it."""

    def __init__(self, due: list[str], checkpoint: int, values: Values) -> None:
        self.due = due
        self.nodes = list(dict.fromkeys(due))
        self.tasks = due
        """The node of each task."""
        self.id = checkpoint
        self.before = self.after = values
        self.record: Record | None = None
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


def _changed(values: Values, changes: Changes) -> Values:
    values = values.copy()
    for name, (op, argument) in changes.items():
        if op == "drop":
            del values[name]
        else:
            values[name] = argument if op == "set" else after_effects(values[name], [(op, argument)])
    return values


class Recording:
    """Reads records whose values are decoded. `renamed` maps the names of nodes in them to the names to use."""

    def __init__(self, records: Iterable[Record], renamed: Mapping[str, str]) -> None:
        self.turns: list[Turn] = []
        self._renamed = renamed
        self._visits: dict[str, Visit] = {}
        for record in records:
            if record["type"] == "turn":
                values = _changed(self.turns[-1].last if self.turns else {}, record["changes"])
                self._visits = {"": Visit((), "", self._step_after(record, values))}
                self.turns.append(Turn(record["changes"], self._visits[""]))
            elif "changes" in record:
                self._checkpoint(record, self._visits[record.get("in", "")], self.turns[-1])
            else:
                self._note(record, self._visits[record.get("in", "")])

    def _name(self, node: str) -> str:
        return self._renamed.get(node, node)

    def _step_after(self, record: Record, values: Values) -> Step:
        due = [self._name(getattr(entry, "node", entry)) for entry in record["next"]]
        return Step(due, record["id"], values)

    def _note(self, record: Record, visit: Visit) -> None:
        kind, step = record["type"], visit.steps[-1]
        if kind == "tasks":
            step.tasks = [node for node, items in zip(step.due, record["items"], strict=True) for _ in items or [None]]
        elif kind == "pause" and record["pause"].kind in ("approval", "question"):
            step.questions[record["id"]] = Question(record["pause"], self._name(record["pause"].node), visit.where)
        elif kind == "answer" and (question := step.questions.get(record["id"])):
            question.answer, question.by = record.get("answer", MISSING), record["by"]
        elif kind == "fail":
            step.failures.append((self._name(record["node"]), record["error"]))

    def _checkpoint(self, record: Record, visit: Visit, turn: Turn) -> None:
        kind, step = record["type"], visit.steps[-1]
        if kind == "enter":
            return self._enter(record, visit)
        is_root = visit is turn.root
        values = _changed(turn.last if is_root else step.before, record["changes"])
        turn.last = values if is_root else turn.last
        turn.cancelled = turn.cancelled or kind == "cancel"
        if kind == "step":
            step.id, step.after = record["id"], values
            step.record = record | {"failed": [self._name(node) for node in record.get("failed", ())]}
            step.record["routes"] = {self._name(node): labels for node, labels in record.get("routes", {}).items()}
            for node in step.nodes:
                visit.finished.setdefault(node, []).append(step)
            visit.steps.append(self._step_after(record, values))
        elif not turn.cancelled:
            # A fork withdraws approvals in a record of its own, and the replay's fork does the same by itself.
            if is_root and (kind != "fork" or "uid" in record):
                due = {node: len(visit.finished.get(node, ())) for node in step.nodes}
                is_midstep = bool(step.questions or step.children)
                turn.interventions.append(Intervention(kind == "fork", record["changes"], values, due, is_midstep))
            step.before = step.after = values
            if kind == "fork" or record.get("restart"):
                visit.steps[-1] = self._step_after(record, values)
        return None

    def _enter(self, record: Record, visit: Visit) -> None:
        step, node = visit.steps[-1], self._name(record["node"])
        values = _changed({name: step.before[name] for name in record["inherit"]}, record["changes"])
        child = Visit((*visit.where, record["graph"] or node), record["graph"], self._step_after(record, values))
        self._visits[record["scope"]] = step.children[node, step.tasks[: record["task"]].count(node)] = child
