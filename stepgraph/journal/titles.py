"""A thread's title: the start of its first input's text, by which people find it in a list."""

from collections.abc import Iterable

MAX_TITLE = 200


def title_of(values: Iterable[object]) -> str:
    """The first text among these values. In a list of messages it is the content of the first from a user."""
    for value in values:
        for candidate in value if isinstance(value, list) else [value]:
            if getattr(candidate, "role", "user") != "user":
                continue
            text = getattr(candidate, "content", candidate)
            if isinstance(text, str) and text:
                return text[:MAX_TITLE]
            break
    return ""
