"""Mending the slips in a model's arguments that can have only one meaning, at any depth.

- Text where no text is allowed is read as the JSON, or the Python literal, that it spells.
- A value that spells exactly one of the allowed choices, apart from its case or its quotes, is that choice.
- `null` or "" for an optional field that does not allow it means that the field was left out.

A value that is valid is never changed, and nor is one that two alternatives would mend in different ways.
"""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress

from stepgraph.tools.json_types import Json, JsonObject
from stepgraph.tools.schemas.dialects import referenced
from stepgraph.tools.schemas.keywords import as_list
from stepgraph.tools.schemas.validation import declared_schemas, fault, validator_for

MAX_LITERAL_LENGTH = 10_000
_TYPE_NAMES: dict[type, str] = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
}
_TYPE_NAMES[type(None)] = "null"
_ALL_TYPES = frozenset(_TYPE_NAMES.values())
_FORMATS_THAT_MAY_BE_EMPTY = ("path", "password", "binary", "base64", "base64url", "regex")


def mended(value: Json, schema: JsonObject, *, formats: bool = False) -> Json:
    """`value` with its slips mended. It may still be invalid.

    Args:
        value: What the model sent. It is not changed.
        schema: A schema in 2020-12.
        formats: Whether the caller checks `format`, so that "" is no date.
    """
    try:
        return _Mender(schema, formats).mend(value, schema)
    except RecursionError:
        return value


def is_blank(value: Json) -> bool:
    """Whether a model may have sent this in place of leaving a field out."""
    return value is None or (isinstance(value, str) and value.strip() in ("", "null", "None"))


def _decoded(text: str) -> Json:
    """The value that the text spells, or else the text."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if text.strip().lower() in ("true", "false"):
        return text.strip().lower() == "true"
    # Only lists, dicts and None: Python reads "1,000" and "0x10" in ways that were hardly meant.
    if text.startswith(("[", "{", "None")) and len(text) <= MAX_LITERAL_LENGTH and "\\" not in text:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            literal = ast.literal_eval(text)
            if json.loads(json.dumps(literal)) == literal:
                return literal
    return text


def _spelling(value: Json) -> str:
    return (value if isinstance(value, str) else json.dumps(value, default=str)).strip().casefold()


class _Mender:
    """Results are remembered, since alternatives that contain themselves would otherwise take exponential time."""

    def __init__(self, root: JsonObject, formats: bool) -> None:
        self._root = root
        checks = {"anyOf": self._check_any_of, "oneOf": self._check_one_of}
        self._validator = validator_for(root, **checks, **({"format": _check_format} if formats else {}))
        # By the ids of a value and a schema. Each entry holds the value, so that its id is not used again.
        self._verdicts: dict[tuple[int, int], tuple[Json, bool]] = {}
        self._results: dict[tuple[int, int], tuple[Json, Json]] = {}

    def accepts(self, value: Json, schema: Json) -> bool:
        key = id(value), id(schema)
        if key not in self._verdicts:
            self._verdicts[key] = value, self._validator.evolve(schema=schema).is_valid(value)
        return self._verdicts[key][1]

    def _check_any_of(self, validator: Json, branches: list[Json], value: Json, schema: Json) -> Iterator[Exception]:
        if not any(self.accepts(value, branch) for branch in branches):
            yield fault("No alternative fits.")

    def _check_one_of(self, validator: Json, branches: list[Json], value: Json, schema: Json) -> Iterator[Exception]:
        if sum(self.accepts(value, branch) for branch in branches) != 1:
            yield fault("Not exactly one alternative fits.")

    def mend(self, value: Json, schema: Json) -> Json:
        if not isinstance(schema, dict) or self.accepts(value, schema):
            return value
        key = id(value), id(schema)
        if key not in self._results:
            self._results[key] = value, self._mend_invalid(value, schema)
        return self._results[key][1]

    def _mend_invalid(self, value: Json, schema: JsonObject) -> Json:
        if not isinstance(value, dict | list):
            value = self._mend_scalar(value, schema)
        if isinstance(value, dict):
            value = self._mend_object(value, schema)
        elif isinstance(value, list):
            value = self._mend_array(value, schema)
        else:
            return value
        for part in self._parts(schema):
            value = self.mend(value, part)
        for branches in _alternatives(schema):
            value = self._mend_by_one_of(value, branches)
        return value

    def _mend_scalar(self, value: Json, schema: JsonObject) -> Json:
        if value is None:
            return None
        if isinstance(value, str) and self._takes_any_text(schema):
            return None if value == "null" and "null" in self._types(schema) else value
        spelling = _spelling(value)
        readings = [choice for choice in self._choices(schema) if _spelling(choice) == spelling]
        if isinstance(value, str):
            readings += self._as_allowed_type(_decoded(value), schema)
        return _only_one(readings, value)

    def _as_allowed_type(self, decoded: Json, schema: JsonObject) -> list[Json]:
        types = self._types(schema)
        if isinstance(decoded, float) and decoded.is_integer() and abs(decoded) < 2**53 and "number" not in types:
            decoded = int(decoded)
        return [decoded] if _TYPE_NAMES[type(decoded)] in types - {"string"} else []

    def _mend_object(self, value: JsonObject, schema: JsonObject) -> JsonObject:
        result = {}
        for name, item in value.items():
            subschemas = declared_schemas(schema, name) or [schema.get("additionalProperties", True)]
            for subschema in subschemas:
                item = self.mend(item, subschema)
            is_optional = name in schema.get("properties", ()) and name not in schema.get("required", ())
            if not (is_optional and is_blank(item)) or all(self.accepts(item, each) for each in subschemas):
                result[name] = item
        return result

    def _mend_array(self, value: list[Json], schema: JsonObject) -> list[Json]:
        members = schema.get("prefixItems", [])
        subschemas = members + [schema.get("items", True)] * (len(value) - len(members))
        return [self.mend(item, subschema) for item, subschema in zip(value, subschemas, strict=False)]

    def _mend_by_one_of(self, value: Json, branches: list[Json]) -> Json:
        if any(self.accepts(value, branch) for branch in branches):
            return value
        kind = "object" if isinstance(value, dict) else "array"
        possible = [branch for branch in branches if kind in self._types(branch)]
        if len(possible) == 1:
            return self.mend(value, possible[0])
        attempts = [(self.mend(value, branch), branch) for branch in possible]
        return _only_one([each for each, branch in attempts if self.accepts(each, branch)], value)

    def _parts(self, schema: JsonObject) -> list[Json]:
        """The other schemas that a value must also fit."""
        target = [referenced(self._root, schema["$ref"])] if "$ref" in schema else []
        return [*target, *schema.get("allOf", ())]

    def _types(self, schema: Json) -> frozenset[str]:
        """The JSON types that the schema allows."""
        if not isinstance(schema, dict):
            return _ALL_TYPES if schema else frozenset()
        types = frozenset(as_list(schema["type"])) if "type" in schema else _ALL_TYPES
        if "number" in types:
            types |= {"integer"}
        if choices := _own_choices(schema):
            types &= {_TYPE_NAMES.get(type(choice)) for choice in choices}
        for part in self._parts(schema):
            types &= self._types(part)
        for branches in _alternatives(schema):
            types &= frozenset().union(*map(self._types, branches))
        return types

    def _takes_any_text(self, schema: Json) -> bool:
        """Whether the schema takes text other than a few choices. Text that is too long for it is still text."""
        if not isinstance(schema, dict):
            return bool(schema)
        if "string" not in as_list(schema.get("type", "string")) or _own_choices(schema):
            return False
        in_each_part = all(map(self._takes_any_text, self._parts(schema)))
        return in_each_part and all(any(map(self._takes_any_text, branches)) for branches in _alternatives(schema))

    def _choices(self, schema: Json) -> list[Json]:
        if not isinstance(schema, dict):
            return []
        inner = [*self._parts(schema), *(branch for branches in _alternatives(schema) for branch in branches)]
        return _own_choices(schema) + [choice for each in inner for choice in self._choices(each)]


def _own_choices(schema: JsonObject) -> list[Json]:
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))


def _alternatives(schema: JsonObject) -> list[list[Json]]:
    return [schema[keyword] for keyword in ("anyOf", "oneOf") if keyword in schema]


def _only_one(readings: list[Json], otherwise: Json) -> Json:
    """The reading, if there is just one. To Python, True equals 1, so they are compared as JSON."""
    distinct = {json.dumps(each, default=str) for each in readings}
    return readings[0] if len(distinct) == 1 else otherwise


def _check_format(validator: Json, name: str, value: Json, schema: Json) -> Iterator[Exception]:
    if isinstance(value, str) and is_blank(value) and name not in _FORMATS_THAT_MAY_BE_EMPTY:
        yield fault(f"It is no {name}.")
