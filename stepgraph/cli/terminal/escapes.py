"""Keeping text from acting on a terminal. Each character is judged by itself, however a stream splits them."""

import re

# Controls other than tab and newline, line separators, the marks that reorder text, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """With every character that a terminal would act on spelled out, as in `\\x1b`."""
    return _ACTIVE.sub(lambda match: repr(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """For a name or a cell, in which a line break could pass for a line of ours."""
    return inert(text.replace("\n", "\\n").replace("\t", "\\t"))
