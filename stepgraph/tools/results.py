"""What a tool returns, and the text that the model gets for it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cache, partial
from inspect import isawaitable, isroutine
from typing import Generic, TypeVar

from stepgraph.data.kinds import Value
from stepgraph.keywords import suggests_keywords

T = TypeVar("T", covariant=True)
_NO_JSON_FORM = re.compile("Circular reference|serialization depth|UnicodeEncodeError|not valid as object key")


@suggests_keywords
@dataclass(frozen=True)
class ToolResult(Generic[T]):
    """A tool's value, together with what else the tool has to say.

    Attributes:
        value: What the model is given, as if the tool had returned it.
        update: Changes to the state, which merge like a node's.
        artifact: Data for the application alone, such as a search's sources. It becomes the `artifact` of the
            `ToolMessage`, and is never sent to a model.
        is_error: Whether the value describes a failure. The model is told so, and `on_tool_error` does not apply.
    """

    value: T = None  # type: ignore[assignment]
    _: KW_ONLY
    update: Mapping[str, Value] | None = None
    artifact: object = None
    is_error: bool = False


@cache
def _encoder() -> Callable[[object], bytes]:
    from pydantic_core import to_json

    return partial(to_json, bytes_mode="base64", fallback=str)


def as_text(value: object) -> str:
    """Text as it is, None as "done", and anything else as JSON."""
    if value is None:
        return "done"
    if type(value) is int:
        return str(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isawaitable(value) or isroutine(value) or type(value) is partial:
        raise TypeError(f"It is a {type(value).__name__}, which was never awaited or called.")
    try:
        return _encoder()(value).decode()
    except ValueError as error:
        # The tool has done its work, so a value with no JSON form is no failure. An iterator that raised is one.
        if not _NO_JSON_FORM.search(str(error)):
            raise
        return repr(value)
