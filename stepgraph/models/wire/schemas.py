"""A JSON Schema in the subset that providers can enforce while a model writes.

The subset has closed objects and few constraints. A constraint that it lacks moves into the description, and the
caller's own validation still checks it.
"""

import re
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from stepgraph.models.messages import Json

_NESTING = ("properties", "$defs", "anyOf", "oneOf", "items")
_KEPT = ("type", "enum", "const", "title", "description", "required")
_LEFT_OUT = ("default", "discriminator", "additionalProperties", "$schema", "examples")
_INEXPRESSIBLE = ("patternProperties", "prefixItems", "allOf", "not", "if")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


class _TooLooseError(Exception):
    """The schema allows values that the subset cannot describe, such as a dict with any keys."""


def strict_schema(schema: Mapping[str, Json], *, require_all: bool) -> dict[str, Json] | None:
    """Return a schema in the enforceable subset, or `None` if that would forbid answers that the user wants.

    Args:
        schema: Any JSON Schema.
        require_all: Whether optional properties must be listed as required, as OpenAI demands.
    """
    try:
        return _strict(schema, require_all)
    except _TooLooseError:
        return None


def openai_format(schema: Mapping[str, Json]) -> dict[str, Json] | None:
    """Return the name, schema and strictness for either of OpenAI's protocols, which take only objects."""
    if schema.get("type") != "object":
        return None
    strict = strict_schema(schema, require_all=True)
    name = re.sub(r"[^A-Za-z0-9_-]", "_", str(schema.get("title") or "answer"))[:64]
    return {"name": name, "schema": strict or schema, "strict": strict is not None}


def is_recursive(schema: Mapping[str, Json]) -> bool:
    """Whether any definition in a schema refers back to itself."""
    refers_to = {
        name: set(re.findall(r"#/\$defs/([^'\"]+)", repr(part))) for name, part in schema.get("$defs", {}).items()
    }
    try:
        TopologicalSorter(refers_to).prepare()
    except CycleError:
        return True
    return "'$ref': '#'" in repr(schema)


def _strict(schema: Json, require_all: bool) -> dict[str, Json]:
    if not isinstance(schema, Mapping) or _is_too_loose(schema):
        raise _TooLooseError
    strict: dict[str, Json] = {}
    remarks = []
    for keyword, value in schema.items():
        if keyword in _NESTING:
            strict[keyword.replace("oneOf", "anyOf")] = _nested(keyword, value, require_all)
        elif keyword in _KEPT or (keyword == "format" and value in _FORMATS):
            strict[keyword] = value
        elif keyword not in _LEFT_OUT:
            remarks.append(f"{keyword}: {value}")
    return _closed(schema, strict, remarks, require_all)


def _nested(keyword: str, value: Json, require_all: bool) -> Json:
    if keyword == "items":
        return _strict(value, require_all)
    if keyword in ("anyOf", "oneOf"):
        return [_strict(part, require_all) for part in value]
    return {name: _strict(part, require_all) for name, part in value.items()}


def _closed(
    schema: Mapping[str, Json], strict: dict[str, Json], remarks: list[str], require_all: bool
) -> dict[str, Json]:
    if "$ref" in schema:  # A reference may have nothing beside it but definitions.
        return {"$ref": schema["$ref"]} | {key: strict[key] for key in strict.keys() & {"$defs"}}
    if remarks:
        strict["description"] = f"{strict.get('description', '')} ({', '.join(remarks)})".lstrip()
    if "properties" in strict:
        strict["additionalProperties"] = False
        if require_all:
            strict["required"] = list(strict["properties"])
    return strict


def _is_too_loose(schema: Mapping[str, Json]) -> bool:
    if schema.keys().isdisjoint(("type", "enum", "const", "anyOf", "oneOf", "$ref")):
        return True
    if schema.get("type") == "object" and (schema.get("additionalProperties") or "properties" not in schema):
        return True
    return not schema.keys().isdisjoint(_INEXPRESSIBLE) or (schema.get("type") == "array" and "items" not in schema)
