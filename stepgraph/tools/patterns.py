"""The `pattern` of a JSON Schema, which may use what Python's `re` lacks, such as `\\p{L}` and `(?<name>...)`."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Callable[[str], object]:
    """Raises pydantic's SchemaError for a pattern that neither engine takes."""
    try:
        return re.compile(pattern).search
    except re.error:
        from pydantic_core import SchemaValidator, core_schema

        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[Any]:
    from jsonschema import ValidationError

    if isinstance(value, str) and not _matcher(pattern)(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


@cache
def with_patterns(kind: Any) -> tuple[Any, Any]:
    """That validator class with such patterns, and the checker of formats that its schemas must pass."""
    from jsonschema import FormatChecker
    from jsonschema.validators import extend
    from pydantic_core import SchemaError

    formats = FormatChecker(())
    formats.checks("regex", SchemaError)(lambda value: not isinstance(value, str) or bool(_matcher(value)))
    return extend(kind, {"pattern": _pattern}), formats  # type: ignore[no-untyped-call]
