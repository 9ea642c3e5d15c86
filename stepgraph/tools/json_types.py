"""Names for the loosely typed values that tools handle."""

from typing import Any, TypeAlias

Json: TypeAlias = Any
"""A value as JSON has them: a dict, a list, text, a number, a boolean or None."""

JsonObject: TypeAlias = dict[str, Json]
"""A JSON object, such as a schema or the arguments of a call."""
