"""What the turns of a thread and of its replay did, lined up in rows so that they can be shown side by side."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from stepgraph.journal.records import ChildEntered
from stepgraph.nodes.state import AgentState
from stepgraph.state.changes import Changes
from stepgraph.state.schema import Values
from stepgraph.testing.replaying.recording import Step, Turn, Visit
from stepgraph.testing.replaying.values import alike
from stepgraph.views.page_values import are_messages

_BOOKKEEPING = AgentState.__annotations__.keys() - {"messages", "output"}
"""The fields of a tool loop that say nothing which its messages do not."""


class Written(NamedTuple):
    """A message that a step added, or another change that it made. `path` is None for a message."""

    place: str
    path: tuple[object, ...] | None
    value: object


class Row(NamedTuple):
    """What each side wrote at the same point of a turn. A side that wrote less has None."""

    recorded: Written | None
    replayed: Written | None

    @property
    def differs(self) -> bool:
        if self.recorded is None or self.replayed is None:
            return True
        return self.recorded.path != self.replayed.path or not alike(self.recorded.value, self.replayed.value)


class TurnPair(NamedTuple):
    """The rows of one turn, and whether the replay came to it."""

    rows: list[Row]
    was_replayed: bool


def side_by_side(recorded: Sequence[Turn], replayed: Sequence[Turn]) -> list[TurnPair]:
    """A pair for each recorded turn."""
    pairs = []
    for old, new in zip_longest(recorded, replayed):
        sides = zip_longest(_of_visit(old.root), _of_visit(new.root) if new else ())
        pairs.append(TurnPair([Row(*each) for each in sides], new is not None))
    return pairs


def _shares_state(visit: Visit) -> bool:
    return isinstance(visit.opening, ChildEntered) and visit.opening.share


def _of_visit(visit: Visit) -> Iterator[Written]:
    if not _shares_state(visit):
        yield from _written("/".join((*visit.where, "input")), visit.opening.changes.value, visit.first_values)
    for step in visit.steps:
        for child in step.children.values():
            yield from _of_visit(child)
        if step.record and not _only_hands_back(step):
            place = ", ".join("/".join((*visit.where, node)) for node in step.nodes)
            yield from _written(place, step.record.changes.value, step.after)


def _only_hands_back(step: Step) -> bool:
    """Whether all that the step wrote comes from child graphs, whose own steps have shown it."""
    return {node for (node, _), child in step.children.items() if _shares_state(child)} == set(step.nodes)


def _written(place: str, changes: Changes, after: Values) -> Iterator[Written]:
    is_loop = "tally" in after
    for name, own in changes.items():
        if is_loop and (name in _BOOKKEEPING or (name == "output" and _repeats_reply(after))):
            continue
        for change in own:
            if not change.path and are_messages(change.value):
                yield from (Written(place, None, message) for message in change.value)
            elif change.op == "splice":
                yield Written(place, (name, *change.path), change.value[2])
            else:
                yield Written(place, (name, *change.path), change.value)


def _repeats_reply(values: Values) -> bool:
    """Whether a tool loop's output is empty, or is just the text of its last message."""
    return values["output"] is None or any(values["output"] == last.content for last in values["messages"][-1:])
