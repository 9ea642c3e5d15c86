"""An audit as JSON Lines, or as CSV in which no text can become a formula."""

import csv
import dataclasses
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from os import PathLike
from typing import Literal, TextIO

from stepgraph.errors import StepgraphError
from stepgraph.keywords import suggests_keywords
from stepgraph.models.messages import Json
from stepgraph.views.audit import GatedCall
from stepgraph.views.json_text import json_text, visible_text
from stepgraph.views.plain import plain

AuditFormat = Literal["jsonl", "csv"]

_COLUMNS = [each.name for each in dataclasses.fields(GatedCall)]
_COLUMNS.insert(_COLUMNS.index("reviews"), "answered")
# Spreadsheets skip leading space, and in East Asian settings they take the full-width signs too.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


@suggests_keywords
def write_audit(calls: Iterable[GatedCall], file: TextIO, format: AuditFormat = "jsonl") -> None:
    """Write an audit, one call to a line or a row.

    In CSV, times are in UTC and nested values are JSON. A cell that a spreadsheet could take for a formula gets an
    apostrophe in front.

    Args:
        calls: What `audit` returned.
        file: A text file that is open for writing. For CSV, open it with `newline=""`.
        format: "jsonl" for JSON Lines, or "csv".

    Raises:
        StepgraphError: If `format` is neither, or `file` is a path.
    """
    if isinstance(file, str | PathLike):
        raise StepgraphError(
            "write_audit takes an open file, not a path. Use open(path, 'w', encoding='utf-8', newline='')."
        )
    if format == "jsonl":
        file.writelines(f"{json_text(call)}\n" for call in calls)
    elif format == "csv":
        writer = csv.DictWriter(file, _COLUMNS, quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(map(_row, calls))
    else:
        raise StepgraphError(f"The format of an audit must be 'jsonl' or 'csv'; got {format!r}.")


def _row(call: GatedCall) -> dict[str, str]:
    values = plain(call) | {"where": "/".join(call.where), "answered": _who_answered(call)}
    values |= {name: _time(getattr(call, name)) for name in ("at", "ended_at", "undone_at")}
    for review in values["reviews"]:
        for each in (review, *review["answers"]):
            each["at"] = _time(each["at"])
    return {name: _cell(value) for name, value in values.items()}


def _who_answered(call: GatedCall) -> str:
    """A line for each answer, so that a reader need not open the JSON of `reviews`."""
    lines = []
    for review in call.reviews:
        for given in review.answers:
            decision = given.answer.get("decision") if isinstance(given.answer, dict) else None
            what = decision if review.kind != "question" and isinstance(decision, str) else "answer"
            lines.append(f"{_time(given.at)} {json_text(what)[1:-1]} by {json_text(given.by)} at {review.node}")
    remembered = [ruling for ruling in call.rulings if ruling.remembered]
    lines += [f"remembered approval by {json_text(next(iter(each.by), None))} at {each.gate}" for each in remembered]
    return "\n".join(lines)


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _cell(value: Json) -> str:
    if value is None:
        return ""
    text = visible_text(value) if isinstance(value, str) else json_text(value)
    return f"'{text}" if _FORMULA.match(text) else text
