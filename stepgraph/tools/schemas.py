"""Turning a JSON Schema into the form that every provider takes: self-contained, with no `$ref` and no titles."""

import math
from collections.abc import Mapping
from typing import Any

from stepgraph.errors import ToolError

MAX_EXPANSIONS = 1000
"""Types that refer to each other can expand exponentially. References past this many are left as outlines."""

_DROPPED = {"title", "$defs", "definitions", "$schema", "$id", "$anchor", "$comment", "$ref", "discriminator"}
_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_SCHEMAS = {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "contentSchema"}
_SCHEMAS |= {"additionalProperties", "unevaluatedProperties", "propertyNames"}
_SCHEMAS |= {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}


def _is_finite(value: Any) -> bool:
    """JSON cannot say infinity, which a default or a limit may be."""
    if isinstance(value, dict | list):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


class _Inliner:
    def __init__(self, root: Mapping[str, Any]) -> None:
        self.root = root
        self.expansions = 0

    def inline(self, schema: Any, inside: tuple[str, ...]) -> Any:
        if isinstance(schema, list):
            return [self.inline(each, inside) for each in schema]
        if not isinstance(schema, Mapping):
            return schema
        result = self.expand(schema["$ref"], inside) if "$ref" in schema else {}
        for keyword, value in schema.items():
            if keyword in _NAMED_SCHEMAS:
                named = {name: self.inline(each, inside) for name, each in value.items()}
                result[keyword] = result.get(keyword, {}) | named
            elif keyword in _SCHEMAS:
                result[keyword] = self.inline(value, inside)
            elif keyword not in _DROPPED and _is_finite(value):
                result[keyword] = value
        return result

    def expand(self, reference: str, inside: tuple[str, ...]) -> dict[str, Any]:
        target = self.find(reference)
        if not isinstance(target, Mapping):
            return {} if target else {"not": {}}
        self.expansions += 1
        if reference not in inside and self.expansions <= MAX_EXPANSIONS:
            return dict(self.inline(target, (*inside, reference)))
        outline = {"type": target["type"]} if "type" in target else {}
        if reference in inside:
            fields = ", ".join(target.get("properties", ()))
            outline["description"] = "Same shape as the enclosing " + (f"object with {fields}." if fields else "value.")
        return outline

    def find(self, reference: str) -> Any:
        from referencing import Registry
        from referencing.exceptions import Unresolvable
        from referencing.jsonschema import DRAFT202012

        # An empty registry retrieves nothing, so a reference can lead only into the schema itself.
        resolver = Registry().resolver_with_root(DRAFT202012.create_resource(self.root))
        try:
            return resolver.lookup(reference).contents
        except Unresolvable:
            raise ToolError(
                f"the $ref {reference!r} leads to nothing in the schema, and nothing is fetched. "
                "Put its definition under $defs"
            ) from None


def inlined(schema: Mapping[str, Any]) -> dict[str, Any]:
    """`schema` with each reference replaced by its target. Where a type contains itself, it gets an outline."""
    return dict(_Inliner(schema).inline(schema, ("#",)))
