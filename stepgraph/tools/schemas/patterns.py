"""The regular expressions of a JSON Schema.

The standard says that they are JavaScript's, where `\\d` is an ASCII digit and `$` does not match before a final
newline. Schemas that were generated from Python or Java also hold syntax that JavaScript lacks.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

# Without its Unicode flag, JavaScript reads these as plain letters, which no author means.
_MISREAD_ESCAPE = re.compile(r"(?<!\\)(?:\\\\)*\\(?:[AZz]|[pP]\{)")


@lru_cache(maxsize=1024)
def _finder(pattern: str) -> Callable[[str], object] | None:
    """A function that finds the pattern in a text, or None if it is no regular expression."""
    import regress

    # The Unicode flag gives \p{L}, but forbids lax syntax such as [\w-.] and \_.
    for flags in ["u"] if _MISREAD_ESCAPE.search(pattern) else ["u", ""]:
        with suppress(regress.RegressError):
            return regress.Regex(pattern, flags).find
    import regex

    try:
        return regex.compile(pattern).search
    except regex.error:
        return None


def is_pattern(pattern: object) -> bool:
    """Whether `matches` can use this pattern. What is not text is left to the check of its type."""
    return not isinstance(pattern, str) or _finder(pattern) is not None


def matches(pattern: str, text: str) -> bool:
    """Whether the pattern is found anywhere in the text."""
    find = _finder(pattern)
    # Half of a surrogate pair cannot be handed to the engine.
    return find is not None and find(text.encode(errors="replace").decode()) is not None


def is_portable(pattern: str) -> bool:
    """Whether Python's own engine reads the pattern, which is the test that some providers put it to."""
    try:
        re.compile(pattern)
    except re.error:
        return False
    return True
