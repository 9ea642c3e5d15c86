"""Keeping text text. Each character is judged by itself, so it makes no difference how a stream splits them."""

import json
import re
from typing import Any

from stepgraph.views.plain import plain

# Controls other than tab and newline, line separators, the marks that reorder text, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Letters and marks that count as printable and yet leave no trace.
_BLANK = re.compile("[\u034f\u115f\u1160\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_NOT_ASCII = re.compile("[^\n -~]")


def inert(text: str) -> str:
    """With every character that a terminal would act on spelled out, as in `\\x1b`."""
    return _ACTIVE.sub(lambda match: repr(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """For a name or a cell, in which a line break could pass for a line of ours."""
    return inert(text.replace("\n", "\\n").replace("\t", "\\t"))


def _spelled_out(match: re.Match[str]) -> str:
    character = match[0]
    return character if character.isprintable() and not _BLANK.match(character) else json.dumps(character)[1:-1]


def json_text(value: Any, indent: int | None = None) -> str:
    """Any value as JSON in which nothing is invisible. It parses back to exactly the value's plain form."""
    return _NOT_ASCII.sub(_spelled_out, json.dumps(plain(value), ensure_ascii=False, indent=indent))


def as_text(value: Any, indent: int | None = None) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json_text(value, indent)
