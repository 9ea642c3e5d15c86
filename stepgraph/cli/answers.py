"""The answers that the options of `resume` give, and who gives them."""

import getpass
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from stepgraph.cli.exits import CommandError
from stepgraph.cli.parsing import json_object, pair
from stepgraph.graphs.answers import Approve, Edit, GiveUp, Reject, RunAgain
from stepgraph.graphs.readings import Readings, to_approve, to_question, to_reject, to_result

Answer = tuple[str, Readings]
"""A pause's id, and the answer to it."""


def _rejection(text: str) -> Answer:
    pause, _, reason = text.partition("=")
    return pause, to_reject(reason)


def _edit(text: str) -> Answer:
    pause, arguments = pair(text, "--edit", "ID=JSON")
    return pause, [Edit(json_object(arguments, "--edit", '{"amount": 50}'))]


def _response(text: str) -> Answer:
    pause, result = pair(text, "--respond", "ID=RESULT")
    return pause, to_result(result)


def _reply(text: str) -> Answer:
    pause, value = pair(text, "--answer", "ID=VALUE")
    return pause, to_question(value)


READERS: dict[str, Callable[[str], Answer]] = {
    "approve": lambda pause: (pause, to_approve()),
    "always": lambda pause: (pause, [Approve(remember=True)]),
    "run_again": lambda pause: (pause, [RunAgain()]),
    "give_up": lambda pause: (pause, [GiveUp()]),
    "reject": _rejection,
    "edit": _edit,
    "respond": _response,
    "answer": _reply,
}
"""For each option that gives one answer, what reads its text."""


def from_options(options: Mapping[str, Iterable[str] | None], as_json: str | None) -> dict[str, Readings]:
    """The answers by pause id, from the options in `READERS` and from `--answers`."""
    given: list[Answer] = []
    for option, read in READERS.items():
        given += map(read, options[option] or ())
    if as_json is not None:
        listed = json_object(as_json, "--answers", '{"ID": {"decision": "approve"}}')
        given += [(pause, [answer]) for pause, answer in listed.items()]
    answers: dict[str, Readings] = {}
    for pause, readings in given:
        if pause in answers:
            raise CommandError(f"The pause {pause!r} is answered twice. Give it one answer.")
        answers[pause] = readings
    return answers


def with_note(answers: dict[str, Readings], note: str | None) -> dict[str, Readings]:
    """The answers, with this note on each rejection."""
    if note is None:
        return answers
    rejections = {pause: first for pause, (first, *_) in answers.items() if isinstance(first, Reject)}
    if not rejections:
        raise CommandError("--note goes with a rejection. Give --reject ID too.")
    return answers | {pause: [replace(rejection, note=note)] for pause, rejection in rejections.items()}


def signer(by: str | None, answers: Mapping[str, object]) -> str | None:
    """Who the record names. The login name stands in only if nobody else is named."""
    if by or any(isinstance(answer, dict) and "by" in answer for answer in answers.values()):
        return by
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return None
