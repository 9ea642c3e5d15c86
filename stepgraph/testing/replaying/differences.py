"""Comparing a replay with its recording, step by step.

A node that only one of them has is no difference in itself: what it does to the state, or asks, is. Private fields and
fields that only one of them has are left out.
"""

from collections.abc import Iterator
from typing import NamedTuple

from stepgraph.data.copying import thaw
from stepgraph.data.kinds import Value
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.journal.outcomes import Pause
from stepgraph.state.fields import MISSING
from stepgraph.state.schema import Values
from stepgraph.testing.replaying.recording import Step, Visit
from stepgraph.testing.replaying.steps import is_parked
from stepgraph.testing.replaying.values import StateComparer, compared_fields


class Difference(NamedTuple):
    """Where a replay left its recording. `str` gives it as one line.

    Attributes:
        turn: The turn, counted from 1.
        checkpoint: The id of the checkpoint in the recorded thread.
        where: The child graphs around the step, outermost first.
        nodes: The nodes of the recorded step. There are none at the end of a turn.
        text: What differs, as a sentence.
        path: If a value differs, the way to it, such as "messages[2].content".
        recorded: That value in the recording, or None if it has none.
        replayed: That value in the replay, or None if it has none.
    """

    turn: int
    checkpoint: int
    where: tuple[str, ...]
    nodes: list[str]
    text: str
    path: str = ""
    recorded: Value = None
    replayed: Value = None

    @property
    def place(self) -> str:
        """The nodes with the child graphs around them, such as "clerk/model"."""
        return ", ".join("/".join((*self.where, node)) for node in self.nodes or ["END"])

    def __str__(self) -> str:
        return f"Turn {self.turn}, checkpoint {self.checkpoint}, at {self.place}: {self.text}"


def _shown(value: object) -> str:
    return "nothing" if value is MISSING else f"{value!r:.200}"


def _subject(pause: Pause) -> str:
    if pause.kind == "signal":
        return f"the signal {pause.value!r}"
    return "a timer" if pause.kind == "timer" else _shown(pause.value)


def why_stuck(step: Step) -> Iterator[str]:
    """The reasons why a step of a replay did not finish."""
    for child in step.children.values():
        yield from why_stuck(child.steps[-1])
    for question in step.questions.values():
        pause = question.pause
        if is_parked(pause):
            yield pause.value
        elif question.is_open and pause.kind in ("signal", "timer"):
            yield f"The replay waits at {question.node!r} for {_subject(pause)}, which did not come in the recording."
        elif question.is_open:
            missing = "it needs more answers than were" if question.answers else "no answer to that was"
            yield f"The replay asks at {question.node!r} about {_subject(pause)}, and {missing} recorded."
    for _, error in step.failures[-1:]:
        yield f"The replay failed: {error}"


class VisitComparison:
    """Compares one visit to a graph. `refusal` says why the replay ended early, if its records do not."""

    def __init__(
        self, turn: int, graph: GraphBuilder, old: Visit, new: Visit, refusal: str | None, states: StateComparer
    ) -> None:
        self._turn, self._graph, self._old, self._new, self._refusal = turn, graph, old, new, refusal
        self._shared = {node for step in old.steps for node in step.nodes} & graph.nodes.keys()
        self._fields = compared_fields(graph.schema, {name for step in old.steps for name in step.after})
        self._states = states

    def _at(self, step: Step, text: str) -> Difference:
        return Difference(self._turn, step.id, self._old.where, step.nodes, text)

    def _nodes(self, step: Step) -> list[str]:
        return [node for node in step.nodes if node in self._shared]

    def differences(self) -> Iterator[Difference]:
        """Only the first is of use: the rest may follow from it."""
        rest = filter(self._nodes, self._new.steps)
        for old in self._old.steps:
            new = next(rest, None) if self._nodes(old) else None
            if new:
                yield from self._of_step(old, new)
            elif self._nodes(old) and old.record:
                yield self._stuck(old, self._new.steps[-1])
            else:
                yield from self._unasked(old)
        if self._old.has_ended:
            yield from self._of_ending(next(rest, None))

    def _of_ending(self, further: Step | None) -> Iterator[Difference]:
        old, new = self._old.steps[-1], self._new.steps[-1]
        if further:
            yield self._at(old, f"The recording ends here, but the replay went on to {_names(further.nodes)}.")
        elif new.nodes:
            yield self._stuck(old, new)
        else:
            yield from self._of_values(old, old.before, new.before, "")

    def _stuck(self, old: Step, new: Step) -> Difference:
        return self._at(old, next(why_stuck(new), self._refusal or "The replay ended before it came here."))

    def _of_step(self, old: Step, new: Step) -> Iterator[Difference]:
        if self._nodes(old) != self._nodes(new):
            yield self._at(old, f"The replay went to {_names(new.nodes)} instead.")
        yield from self._of_values(old, old.before, new.before, " before this step")
        yield from self._of_children(old, new)
        if old.record and not new.record:
            yield self._stuck(old, new)
        yield from self._unasked(old)
        if old.record:
            yield from self._of_values(old, old.after, new.after, "")
        elif old.failures and new.record:
            yield self._at(old, f"The replay got past this step, where the recording failed: {old.failures[-1][1]}")

    def _of_children(self, old: Step, new: Step) -> Iterator[Difference]:
        for (node, place), recorded in old.children.items():
            if replayed := new.children.get((node, place)):
                graph = self._graph.nodes[node].graphs[replayed.graph]
                child = VisitComparison(self._turn, graph, recorded, replayed, self._refusal, self._states)
                yield from child.differences()

    def _unasked(self, old: Step) -> Iterator[Difference]:
        for question in old.questions.values():
            if not (old.played or question.repeated):
                verb = "waited for" if question.pause.kind in ("signal", "timer") else "asked about"
                yield self._at(old, f"The recording {verb} {_subject(question.pause)}, and the replay did not.")

    def _of_values(self, step: Step, old: Values, new: Values, when: str) -> Iterator[Difference]:
        for path, recorded, replayed in self._states.mismatches(self._old.where, self._fields, old, new):
            text = f"{path} was {_shown(recorded)}{when} in the recording, and is {_shown(replayed)} in the replay."
            yield self._at(step, text)._replace(path=path, recorded=_copy(recorded), replayed=_copy(replayed))


def _copy(value: object) -> object:
    return None if value is MISSING else thaw(value)


def _names(nodes: list[str]) -> str:
    return " and ".join(map(repr, nodes))
