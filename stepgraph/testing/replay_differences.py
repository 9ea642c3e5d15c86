"""Comparing a replay with its recording, step by step.

A node that only one of them has is no difference in itself: what it does to the state, or asks, is. Private fields and
fields that only one of them has are left out.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from stepgraph.frozen import attributes, is_structure, same, thaw
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.state.fields import MISSING
from stepgraph.state.schema import Values
from stepgraph.testing.replay_nodes import PARKED
from stepgraph.testing.replay_recording import Step, Visit


class Difference(NamedTuple):
    """Where a replay left its recording.

    Attributes:
        turn: The turn, counted from 1.
        checkpoint: The id of the checkpoint in the recorded thread.
        where: The child graphs around it, outermost first.
        nodes: The nodes of its step.
        text: What differs, as a sentence.
        path: The way to the value that differs, or "" if no value does.
        recorded: That value in the recording.
        replayed: That value in the replay.
    """

    turn: int
    checkpoint: int
    where: tuple[str, ...]
    nodes: list[str]
    text: str
    path: str = ""
    recorded: Any = None
    replayed: Any = None

    def __str__(self) -> str:
        at = ", ".join("/".join((*self.where, node)) for node in self.nodes) or "/".join((*self.where, "END"))
        return f"Turn {self.turn}, checkpoint {self.checkpoint}, at {at}: {self.text}"


def _parts(value: Any) -> dict[str, Any] | None:
    if isinstance(value, dict):
        return {f"[{key!r}]": item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return {f"[{at}]": item for at, item in enumerate(value)}
    if is_structure(type(value)):
        return {f".{name}": item for name, item in attributes(value).items()}
    return None


def _innermost(path: str, old: Any, new: Any) -> tuple[str, Any, Any]:
    """The first part in which two unlike values differ."""
    ours, theirs = _parts(old), _parts(new)
    if ours is not None and theirs is not None and type(old) is type(new):
        for step in ours | theirs:
            if not same(a := ours.get(step, MISSING), b := theirs.get(step, MISSING)):
                return _innermost(path + step, a, b)
    return path, old, new


def _shown(value: Any) -> str:
    return "nothing" if value is MISSING else f"{value!r:.200}"


def _why_stuck(step: Step) -> Iterator[str]:
    for child in step.children.values():
        yield from _why_stuck(child.steps[-1])
    for question in step.questions.values():
        value = question.pause.value
        if type(value) is tuple and value[:1] == (PARKED,):
            yield value[1]
        elif question.answer is MISSING:
            yield f"The replay asks at {question.node!r} about {_shown(value)}, and no answer to that was recorded."
    for _, error in step.failures[-1:]:
        yield f"The replay failed: {error}"


class Comparison:
    """Of one visit to `table`. `refusal` says why the replay ended early, if its records do not."""

    def __init__(self, turn: int, table: GraphBuilder, old: Visit, new: Visit, refusal: str | None) -> None:
        self._turn, self._table, self._old, self._new, self._refusal = turn, table, old, new, refusal
        self._shared = {node for step in old.steps for node in step.nodes} & table.nodes.keys()
        held = {name for step in old.steps for name in step.after}
        self._fields = [name for name, field in table.schema.fields.items() if name in held and not field.private]
        self._alike: dict[str, tuple[Any, Any]] = {}

    def _at(self, step: Step, text: str, *values: Any) -> Difference:
        return Difference(self._turn, step.id, self._old.where, step.nodes, text, *values)

    def _nodes(self, step: Step) -> list[str]:
        return [node for node in step.nodes if node in self._shared]

    def differences(self) -> Iterator[Difference]:
        """Only the first is of use: the rest may follow from it."""
        rest = iter([step for step in self._new.steps if self._nodes(step)])
        last = self._new.steps[-1]
        for old in self._old.steps:
            if not self._nodes(old):
                yield from self._unasked(old)
            elif new := next(rest, None):
                yield from self._of_step(old, new)
            else:
                yield from self._stuck(old, last) if old.record else self._unasked(old)
        if not old.nodes:
            for new in rest:
                yield self._at(old, f"The recording ends here, but the replay went on to {_names(new.nodes)}.")
            yield from self._stuck(old, last) if last.nodes else self._of_values(old, old.before, last.before, "")

    def _stuck(self, old: Step, new: Step) -> Iterator[Difference]:
        yield self._at(old, next(_why_stuck(new), self._refusal or "The replay ended before it came here."))

    def _of_step(self, old: Step, new: Step) -> Iterator[Difference]:
        if self._nodes(old) != self._nodes(new):
            yield self._at(old, f"The replay went to {_names(new.nodes)} instead.")
        yield from self._of_values(old, old.before, new.before, " before this step")
        for key, child in old.children.items():
            if key in new.children:
                table = self._table.nodes[key[0]].graphs[new.children[key].graph]
                yield from Comparison(self._turn, table, child, new.children[key], self._refusal).differences()
        if old.record and not new.record:
            yield from self._stuck(old, new)
        yield from self._unasked(old)
        if old.record:
            yield from self._of_values(old, old.after, new.after, "")
        elif old.failures and new.record:
            yield self._at(old, f"The replay got past this step, where the recording failed: {old.failures[-1][1]}")

    def _unasked(self, old: Step) -> Iterator[Difference]:
        for question in () if old.played else old.questions.values():
            if not question.repeated:
                yield self._at(
                    old, f"The recording asked about {_shown(question.pause.value)}, and the replay did not."
                )

    def _of_values(self, step: Step, old: Values, new: Values, when: str) -> Iterator[Difference]:
        for name in self._fields:
            a, b = old.get(name, MISSING), new.get(name, MISSING)
            known = self._alike.get(name)
            if (known and known[0] is a and known[1] is b) or same(a, b):
                self._alike[name] = a, b
                continue
            path, a, b = _innermost(name, a, b)
            values = (None if value is MISSING else thaw(value) for value in (a, b))
            text = f"{path} was {_shown(a)}{when} in the recording, and is {_shown(b)} in the replay."
            yield self._at(step, text, path, *values)


def _names(nodes: list[str]) -> str:
    return " and ".join(map(repr, nodes))
