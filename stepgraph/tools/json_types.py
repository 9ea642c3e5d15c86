"""Names for the loosely typed values that tools handle."""

from collections.abc import Callable
from typing import Any, TypeAlias

Json: TypeAlias = Any
"""A value as JSON has them: a dict, a list, text, a number, a boolean or None."""

AnyFunction: TypeAlias = Callable[..., Any]
"""A function of the user's, whose signature is known only when the program runs."""

JsonObject: TypeAlias = dict[str, Json]
"""A JSON object, such as a schema or the arguments of a call."""
