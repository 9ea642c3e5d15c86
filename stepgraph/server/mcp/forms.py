"""A pause as an elicitation form, and the filled form as an answer. No I/O.

No choice has a default, so a client that accepts a form without showing it has decided nothing.
"""

from collections.abc import Mapping

from mcp import types

from stepgraph.errors import PauseError
from stepgraph.graphs.answers import Edit, GiveUp, RunAgain
from stepgraph.graphs.readings import Readings, to_approve, to_question, to_reject, to_result, typed_json
from stepgraph.journal.outcomes import Pause
from stepgraph.models.messages import ToolCall
from stepgraph.views.json_text import as_text, json_text

ASKED_KINDS = ("approval", "in_doubt", "question")
"""The kinds of pause that a person answers."""

_TITLES = {
    "answer": "Your answer",
    "reason": "The reason, if you reject",
    "arguments": "The new arguments as a JSON object, if you edit",
    "result": "The call's result, if you respond",
}


def _decisions(pause: Pause) -> list[str]:
    if pause.kind == "in_doubt":
        return ["give_up", "run_again", "respond"]
    if isinstance(pause.value, ToolCall):
        return ["approve", "reject", "edit", "respond"]
    return ["approve", "reject"]


def describe(pause: Pause) -> str:
    """The whole of what a pause asks."""
    subject = as_text(pause.value, 2)
    if isinstance(pause.value, ToolCall):
        subject = f"{json_text(pause.value.name)} with the arguments {json_text(pause.value.arguments, 2)}"
    if pause.kind == "approval":
        return f"Approval needed: {subject}"
    if pause.kind == "in_doubt":
        return f"This was interrupted, and may or may not have had its effect: {subject}"
    return subject


def form_of(pause: Pause) -> types.ElicitRequestFormParams:
    """The form that asks a person about a pause."""
    properties: dict[str, object] = {}
    if pause.kind == "question":
        required, texts = "answer", ["answer"]
    else:
        decisions = _decisions(pause)
        properties["decision"] = {"type": "string", "title": "Decision", "enum": decisions}
        details = {"reject": "reason", "edit": "arguments", "respond": "result"}
        required, texts = "decision", [details[decision] for decision in decisions if decision in details]
    properties |= {name: {"type": "string", "title": _TITLES[name]} for name in texts}
    schema = {"type": "object", "properties": properties, "required": [required]}
    return types.ElicitRequestFormParams(message=describe(pause), requested_schema=schema)


def answer_of(pause: Pause, reply: types.ElicitResult) -> Readings | None:
    """The answer in a client's reply, or None if the pause is to stay open. Declining an approval rejects it.

    Raises:
        PauseError: The form was accepted, but not filled in as it asks.
    """
    if reply.action == "decline" and pause.kind == "approval":
        return to_reject("")
    if reply.action != "accept":
        return None
    filled = {name: as_text(value) for name, value in (reply.content or {}).items() if value is not None}
    if pause.kind == "question":
        return to_question(_required(filled, "answer"))
    decision = _required(filled, "decision")
    if decision not in _decisions(pause):
        raise PauseError(f"The decision must be one of {', '.join(_decisions(pause))}; got {decision!r:.40}.")
    return _decided(decision, filled)


def _decided(decision: str, filled: Mapping[str, str]) -> Readings:
    if decision == "edit":
        return [Edit(_arguments(_required(filled, "arguments")))]
    if filled.get("arguments", "").lstrip().startswith("{") and decision == "approve":
        raise PauseError("The form approves the call and also gives new arguments. To use those, choose edit.")
    if decision == "approve":
        return to_approve()
    if decision == "reject":
        return to_reject(filled.get("reason", ""))
    if decision == "respond":
        return to_result(_required(filled, "result"))
    return [RunAgain() if decision == "run_again" else GiveUp()]


def _required(filled: Mapping[str, str], name: str) -> str:
    if name not in filled:
        raise PauseError(f"The form came back without its {name!r}.")
    return filled[name]


def _arguments(text: str) -> dict[str, object]:
    try:
        arguments = typed_json(text)
    except ValueError as error:
        raise PauseError(f"The new arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise PauseError('The new arguments must be a JSON object, such as {"amount": 50}.')
    return arguments
