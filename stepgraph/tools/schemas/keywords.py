"""The keywords of JSON Schema 2020-12 that a tool's schema keeps, by what they hold."""

from collections.abc import Callable

from stepgraph.tools.json_types import Json, JsonObject

SCHEMA_TABLES = frozenset({"properties", "patternProperties", "dependentSchemas"})
SCHEMA_LISTS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
SINGLE_SCHEMAS = frozenset(
    {"items", "unevaluatedItems", "contains", "contentSchema", "not", "if", "then", "else"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)
CONSTRAINTS = frozenset(
    {"type", "enum", "const", "required", "dependentRequired", "minProperties", "maxProperties"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minLength", "maxLength", "pattern", "minItems", "maxItems", "uniqueItems", "minContains", "maxContains"}
)
ANNOTATIONS = frozenset(
    {"description", "default", "examples", "format", "deprecated", "readOnly", "writeOnly"}
    | {"contentEncoding", "contentMediaType"}
)
CHECKS = SCHEMA_TABLES | SCHEMA_LISTS | SINGLE_SCHEMAS | CONSTRAINTS | {"$ref"}
"""Every keyword that can make a value invalid."""


def map_subschemas(schema: JsonObject, convert: Callable[[Json], Json]) -> JsonObject:
    """A copy of `schema` with `convert` applied to each schema directly inside it. Malformed parts are kept."""
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in SINGLE_SCHEMAS:
            result[keyword] = convert(value)
        elif keyword in SCHEMA_LISTS and isinstance(value, list):
            result[keyword] = [convert(each) for each in value]
        elif keyword in SCHEMA_TABLES and isinstance(value, dict):
            result[keyword] = {name: convert(each) for name, each in value.items()}
    return result


def as_list(value: Json) -> list[Json]:
    """The value of a keyword, such as `type`, that takes one item or a list of them."""
    return list(value) if isinstance(value, list | tuple) else [value]
