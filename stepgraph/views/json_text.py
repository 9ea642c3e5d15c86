"""Values as text for a person who must judge them. No character in it is invisible."""

import json
import re

from stepgraph.views.plain import plain

# Letters and marks that count as printable and yet leave no trace.
_BLANK = re.compile("[\u034f\u115f\u1160\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_NOT_ASCII = re.compile("[^\n -~]")


def _spelled_out(match: re.Match[str]) -> str:
    character = match[0]
    return character if character.isprintable() and not _BLANK.match(character) else json.dumps(character)[1:-1]


def json_text(value: object, indent: int | None = None) -> str:
    """Any value as JSON in which nothing is invisible. It parses back to exactly the value's plain form."""
    return visible_text(json.dumps(plain(value), ensure_ascii=False, indent=indent))


def visible_text(text: str) -> str:
    """The text with each invisible character, other than a line break, spelled out as in JSON."""
    return _NOT_ASCII.sub(_spelled_out, text)


def as_text(value: object, indent: int | None = None) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json_text(value, indent)
