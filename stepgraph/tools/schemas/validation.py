"""Checking values against a schema in 2020-12, with JavaScript's patterns and with decimal arithmetic."""

import re
from collections.abc import Iterator
from contextvars import ContextVar
from fractions import Fraction
from functools import cache
from math import isfinite
from typing import TYPE_CHECKING

from stepgraph.errors import ToolError
from stepgraph.tools.json_types import Json, JsonObject
from stepgraph.tools.schemas.patterns import is_pattern, matches

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

_open_references: ContextVar[frozenset[tuple[str, int]]] = ContextVar("open_references", default=frozenset())
"""The references that are being checked, each with the id of its value."""


def validator_for(schema: JsonObject, **keywords: Json) -> "Validator":
    """A validator for the schema. `keywords` replace the checks of those names."""
    from referencing import Registry

    kind = _extended(_validator_class(), keywords) if keywords else _validator_class()
    # Without a registry of its own, jsonschema fetches remote references.
    validator: Validator = kind(schema, registry=Registry())
    return validator


def check_schema(schema: JsonObject) -> None:
    """Raise ToolError, whose message is a clause that starts with the place, unless this is a valid schema."""
    from jsonschema import FormatChecker, SchemaError

    formats = FormatChecker(())
    formats.checks("regex")(is_pattern)
    try:
        _validator_class().check_schema(schema, format_checker=formats)
    except SchemaError as error:
        raise ToolError(f"{error.json_path}: {error.message}") from None


@cache
def _validator_class() -> Json:
    from jsonschema import Draft202012Validator

    checks = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "multipleOf": _multiple_of,
        "$ref": _reference,
        "unevaluatedProperties": _unevaluated_properties,
    }
    return _extended(Draft202012Validator, checks)


def _extended(kind: Json, checks: JsonObject) -> Json:
    from jsonschema.validators import extend

    return extend(kind, checks)  # type: ignore[no-untyped-call]


def fault(message: str) -> "ValidationError":
    """The error that the check of a keyword yields."""
    from jsonschema import ValidationError

    return ValidationError(message)


def _reference(validator: Json, reference: str, value: Json, schema: JsonObject) -> "list[ValidationError]":
    """In OpenAPI a parent often lists the children that extend it. Checking it twice for one value would never end."""
    from jsonschema import Draft202012Validator

    opened = _open_references.get()
    if (reference, id(value)) in opened:
        return []
    token = _open_references.set(opened | {(reference, id(value))})
    try:
        return list(Draft202012Validator.VALIDATORS["$ref"](validator, reference, value, schema))
    finally:
        _open_references.reset(token)


def _pattern(validator: Json, pattern: str, value: Json, schema: JsonObject) -> "Iterator[ValidationError]":
    if isinstance(value, str) and not matches(pattern, value):
        yield fault(f"{value!r} does not match {pattern!r}")


def _pattern_properties(
    validator: Json, patterns: JsonObject, value: Json, schema: JsonObject
) -> "Iterator[ValidationError]":
    if not isinstance(value, dict):
        return
    for pattern, subschema in patterns.items():
        for name, item in value.items():
            if matches(pattern, str(name)):
                yield from validator.descend(item, subschema, path=name, schema_path=pattern)


def _additional_properties(
    validator: Json, allowed: Json, value: Json, schema: JsonObject
) -> "Iterator[ValidationError]":
    if not isinstance(value, dict):
        return
    extras = [name for name in value if not declared_schemas(schema, name)]
    if allowed is False and extras:
        verb = "was" if len(extras) == 1 else "were"
        yield fault(f"Additional properties are not allowed ({', '.join(map(repr, extras))} {verb} unexpected)")
    elif isinstance(allowed, dict):
        for name in extras:
            yield from validator.descend(value[name], allowed, path=name)


def _unevaluated_properties(
    validator: Json, allowed: Json, value: Json, schema: JsonObject
) -> "Iterator[ValidationError]":
    """The library's check reads the patterns of names with Python's engine, so it gets the names that they match."""
    from jsonschema import Draft202012Validator

    if not isinstance(value, dict):
        return
    names = {name: True for name in value if declared_schemas(schema, name)}
    spelled_out = {**schema, "properties": names, "patternProperties": {}}
    try:
        yield from Draft202012Validator.VALIDATORS["unevaluatedProperties"](validator, allowed, value, spelled_out)
    except re.error as error:
        yield fault(f"The names cannot be checked, since the schema's pattern {error.pattern!r} is not supported here")


def declared_schemas(schema: JsonObject, name: str) -> list[Json]:
    """The schemas that `properties` and `patternProperties` give for a name."""
    found = [each for pattern, each in schema.get("patternProperties", {}).items() if matches(pattern, str(name))]
    if name in schema.get("properties", ()):
        found.append(schema["properties"][name])
    return found


def _multiple_of(validator: Json, step: float, value: Json, schema: JsonObject) -> "Iterator[ValidationError]":
    """Compares the numbers as they were written, since in binary 19.99 is no multiple of 0.01."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return
    is_finite = all(isinstance(number, int) or isfinite(number) for number in (value, step))
    if not is_finite or Fraction(str(value)) % Fraction(str(step)):
        yield fault(f"{value!r} is not a multiple of {step}")
