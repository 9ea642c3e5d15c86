"""The answers that the options of `resume` give, and who gives them."""

import getpass
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from stepgraph.cli.exits import CommandError
from stepgraph.cli.parsing import json_object, pair
from stepgraph.graphs.answers import Edit, GiveUp, RunAgain
from stepgraph.graphs.readings import Readings, to_approve, to_question, to_reject, to_result


def from_options(options: Mapping[str, Any]) -> dict[str, Readings]:
    """The answers that the options of `resume` give."""
    given: list[tuple[str, Readings]] = []

    def pairs(option: str, form: str) -> Iterable[tuple[str, str]]:
        return (pair(each, f"--{option}", form) for each in options[option] or ())

    given += ((pause, to_approve()) for pause in options["approve"] or ())
    given += ((pause, [RunAgain()]) for pause in options["run_again"] or ())
    given += ((pause, [GiveUp()]) for pause in options["give_up"] or ())
    for each in options["reject"] or ():
        pause, _, reason = each.partition("=")
        given.append((pause, to_reject(reason)))
    for pause, text in pairs("edit", "ID=JSON"):
        given.append((pause, [Edit(json_object(text, "--edit", '{"amount": 50}'))]))
    given += ((pause, to_result(text)) for pause, text in pairs("respond", "ID=RESULT"))
    given += ((pause, to_question(text)) for pause, text in pairs("answer", "ID=VALUE"))
    if options["answers"] is not None:
        listed = json_object(options["answers"], "--answers", '{"ID": {"decision": "approve"}}')
        given += ((pause, [answer]) for pause, answer in listed.items())
    answers: dict[str, Readings] = {}
    for pause, readings in given:
        if answers.setdefault(pause, readings) is not readings:
            raise CommandError(f"The pause {pause!r} is answered twice. Give it one answer.")
    return answers


def signer(by: str | None, answers: Mapping[str, Any]) -> str | None:
    """Who the record names. The login name stands in only if nobody else is named."""
    if by or any(isinstance(answer, dict) and "by" in answer for answer in answers.values()):
        return by
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return None
