"""Names for the loosely typed values that tools handle."""

from collections.abc import Callable
from typing import Any, TypeAlias

Json: TypeAlias = Any
"""A value as JSON has them: a dict, a list, text, a number, a boolean or None."""

Value: TypeAlias = Any
"""Any object of the user's: an argument, a default, a result or an annotation."""

AnyFunction: TypeAlias = Callable[..., Value]
"""A function of the user's, whose signature is known only when the program runs."""

JsonObject: TypeAlias = dict[str, Json]
"""A JSON object, such as a schema or the arguments of a call."""
