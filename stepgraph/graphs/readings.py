"""Turning what people type into answers.

Typed text has no type: 42 may be meant for a number or for a postcode. So an answer has one or more *readings*, which
are offered to the runtime in order. It validates each against the question's field, and a refused one stores nothing.
"""

import json
from collections.abc import Mapping

from stepgraph.errors import PauseError
from stepgraph.graphs.answers import Approve, Reject, Respond

Readings = list[object]
YES_AND_NO = {"y": True, "yes": True, "n": False, "no": False}


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is there twice")
        found[key] = value
    return found


def typed_json(text: str | bytes) -> object:
    """Parse JSON that a person typed. Raises ValueError, also for a key given twice, since neither may win silently."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def to_question(text: str) -> Readings:
    """The answer as JSON, as text, or as a yes or no."""
    try:
        return [typed_json(text), text]
    except ValueError:
        word = text.strip().lower()
        return [text, YES_AND_NO[word]] if word in YES_AND_NO else [text]


def to_approve() -> Readings:
    """A node's own approval goes into a field, which may hold a decision or a bool."""
    return [Approve(), True]


def to_reject(reason: str) -> Readings:
    """The opposite of `to_approve`."""
    return [Reject(reason), False]


def to_result(text: str) -> Readings:
    """A tool's result is text, unless it is a JSON object or list."""
    try:
        value = typed_json(text)
    except ValueError:
        return [Respond(text)]
    return [Respond(value), Respond(text)] if isinstance(value, dict | list) else [Respond(text)]


class TypedAnswers:
    """The answers to some pauses. Offer `current`, and after each refusal call `try_next` and offer it again."""

    def __init__(self, readings: Mapping[str, Readings]) -> None:
        self._left = dict(readings)
        self._first_refusals: dict[str | None, PauseError] = {}

    @property
    def current(self) -> dict[str, object]:
        """For each pause, the first reading that has not been refused."""
        return {pause: readings[0] for pause, readings in self._left.items()}

    def try_next(self, refusal: PauseError) -> None:
        """Drop the reading that was refused. If it was the last, raise the refusal of the likeliest one."""
        first = self._first_refusals.setdefault(refusal.pause, refusal)
        if refusal.pause is None or len(self._left.get(refusal.pause, ())) < 2:
            raise first from first.__cause__
        self._left[refusal.pause] = self._left[refusal.pause][1:]
