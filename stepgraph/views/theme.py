"""Colours and wording that every format of a picture shares."""

import textwrap
from typing import NamedTuple

from stepgraph.views.scene import Arrow, Box, Tone


class Paint(NamedTuple):
    fill: str
    line: str
    ink: str = "#1b2330"
    width: float = 1.2


MUTED = "#5d6879"
_ERROR_LINE = "#d3554f"
_KINDS = {
    "node": Paint("#f4f6f9", "#8793a5"),
    "model": Paint("#ece9fe", "#7565dd"),
    "tools": Paint("#dcf5ef", "#1f9a85"),
    "gate": Paint("#fdf2d9", "#c8922a"),
    "approval": Paint("#fdf2d9", "#c8922a"),
    "graph": Paint("#e7f0fc", "#5b8ad0"),
    "start": Paint("#3a4556", "#3a4556", "#ffffff"),
    "end": Paint("#3a4556", "#3a4556", "#ffffff"),
}
_TONES: dict[Tone, Paint] = {
    # Its lines are translucent, so that they hide nothing of the path that they cross.
    "unused": Paint("#ffffff", "#5d687950", "#8a94a3", 1),
    "paused": Paint("#ffe3b3", "#d97706", width=2.4),
    "failed": Paint("#fde3e1", "#d3302a", width=2.4),
    "next": Paint("#dfeaff", "#2563eb", width=2.4),
    "added": Paint("#dcf7e3", "#1a9146", width=2),
    "removed": Paint("#fde9e7", "#d3302a", width=1.6),
    "changed": Paint("#fff1cc", "#d97706", width=2),
}


def box_paint(box: Box) -> Paint:
    return _TONES.get(box.mark.tone) or _KINDS[box.kind]


def arrow_paint(arrow: Arrow) -> Paint:
    tone = arrow.mark.tone
    if tone == "plain":
        return Paint("", _ERROR_LINE if arrow.kind == "error" else "#7b8798", MUTED, 1.1)
    if tone == "taken":
        line = _ERROR_LINE if arrow.kind == "error" else "#2563eb"
        return Paint("", line, line, 1.8)
    paint = _TONES[tone]
    return paint if tone == "unused" else paint._replace(ink=paint.line, width=1.8)


def box_notes(box: Box) -> list[str]:
    """The small lines under its name."""
    notes = [] if box.kind in ("start", "end") else box.mark.note.splitlines()
    return ["for each", *notes] if box.each else notes


def arrow_text(arrow: Arrow) -> str:
    parts = (arrow.text, arrow.mark.note) if arrow.mark.tone == "taken" else (arrow.mark.note, arrow.text)
    return " ".join(filter(None, parts)).replace("\n", " ")


def lines_of(text: str, width: int = 32) -> list[str]:
    """Text as a few short lines, with what cannot be printed spelled out."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[: width * 8])
    lines = textwrap.wrap(shown, width, drop_whitespace=False)
    return lines if len(lines) <= 6 else [*lines[:5], lines[5] + "…"]
