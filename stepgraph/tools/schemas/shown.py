"""The form of a schema that a model is shown. Calls are still checked against the schema itself.

Providers take less than JSON Schema allows. So there is no `$ref`, every array has `items`, `allOf` is merged where
it can be, and the root is a plain object with `properties`.
"""

import math
from functools import partial

from stepgraph.tools.json_types import Json, JsonObject
from stepgraph.tools.schemas.dialects import referenced
from stepgraph.tools.schemas.keywords import ANNOTATIONS, as_list, map_subschemas
from stepgraph.tools.schemas.patterns import is_portable

MAX_EXPANSIONS = 1000
"""Types that refer to each other can expand exponentially. References past this many are left as outlines."""

_DROPPED = {"title", "$defs", "definitions", "$schema", "$id", "$anchor", "$comment", "$ref", "discriminator"}
_ALTERNATIVES = ("anyOf", "oneOf")


def inlined(schema: JsonObject) -> JsonObject:
    """`schema` with each reference replaced by its target. Where a type contains itself, it gets an outline."""
    return dict(_Inliner(schema).inline(schema, ("#",)))


def for_models(schema: Json) -> Json:
    """A schema from `inlined`, without what providers refuse at any depth."""
    if not isinstance(schema, dict):
        return schema
    schema = map_subschemas(_merge_all_of(schema), for_models)
    if isinstance(schema.get("properties"), dict):
        allowed = {name: each for name, each in schema["properties"].items() if each is not False}
        schema["properties"] = {name: {} if each is True else each for name, each in allowed.items()}
        for name in schema.get("required", ()):
            schema["properties"].setdefault(name, {})
    if "array" in as_list(schema.get("type")):
        _give_items(schema)
    _describe_patterns(schema)
    return schema


def parameters_for_models(schema: JsonObject) -> JsonObject:
    """As `for_models`, for the root, where providers also refuse `anyOf`, `oneOf`, `allOf`, `enum` and `not`."""
    flat = _flattened(schema)
    return dict(for_models({"properties": {}} | flat | {"type": "object"}))


class _Inliner:
    def __init__(self, root: JsonObject) -> None:
        self.root = root
        self.expansions = 0

    def inline(self, schema: Json, inside: tuple[str, ...]) -> Json:
        if not isinstance(schema, dict):
            return schema
        target = self.expand(schema["$ref"], inside) if "$ref" in schema else {}
        kept = {keyword: value for keyword, value in schema.items() if keyword not in _DROPPED}
        own = map_subschemas(kept, partial(self.inline, inside=inside))
        own = {keyword: value for keyword, value in own.items() if _is_finite(value)}
        return _merged(target, own) if target else own

    def expand(self, reference: str, inside: tuple[str, ...]) -> JsonObject:
        target = referenced(self.root, reference)
        if not isinstance(target, dict):
            return {} if target else {"not": {}}
        self.expansions += 1
        if reference not in inside and self.expansions <= MAX_EXPANSIONS:
            return dict(self.inline(target, (*inside, reference)))
        outline = {"type": target["type"]} if "type" in target else {}
        if reference in inside:
            fields = ", ".join(target.get("properties", ()))
            outline["description"] = "Same shape as the enclosing " + (f"object with {fields}." if fields else "value.")
        return outline


def _is_finite(value: Json) -> bool:
    """JSON cannot say infinity, which a default or a limit may be."""
    if isinstance(value, dict):
        return all(map(_is_finite, value.values()))
    if isinstance(value, list):
        return all(map(_is_finite, value))
    return not isinstance(value, float) or math.isfinite(value)


def _merged(first: Json, second: Json) -> Json:
    """One schema with the keywords of both. Where they differ, the second wins."""
    if not isinstance(first, dict) or not isinstance(second, dict):
        return first if second is True else second
    result = first | second
    if "properties" in first and "properties" in second:
        result["properties"] = dict(first["properties"])
        for name, each in second["properties"].items():
            result["properties"][name] = _merged(first["properties"].get(name, {}), each)
    if "required" in first and "required" in second:
        result["required"] = list(dict.fromkeys([*first["required"], *second["required"]]))
    return result


def _clash(first: JsonObject, second: JsonObject) -> bool:
    shared = (first.keys() & second.keys()) - ANNOTATIONS - {"properties", "required"}
    return any(first[keyword] != second[keyword] for keyword in shared)


def _merge_all_of(schema: JsonObject) -> JsonObject:
    """The schema with its `allOf` merged into it, unless that would lose a constraint."""
    if "allOf" not in schema:
        return schema
    own = {keyword: value for keyword, value in schema.items() if keyword != "allOf"}
    result: JsonObject = {}
    for part in [*schema["allOf"], own]:
        if not isinstance(part, dict):
            return schema
        part = _merge_all_of(part)
        if _clash(result, part):
            return schema
        result = _merged(result, part)
    return result


def _flattened(schema: Json) -> JsonObject:
    """An object's schema with no combinators at its top, which takes at least what the schema itself takes."""
    if not isinstance(schema, dict):
        return {}
    result: JsonObject = {}
    for part in schema.get("allOf", ()):
        result = _merged(result, _flattened(part))
    refused = ("allOf", *_ALTERNATIVES, "not", "enum", "const")
    result = _merged(result, {keyword: value for keyword, value in schema.items() if keyword not in refused})
    for keyword in _ALTERNATIVES:
        branches = [_flattened(each) for each in schema.get(keyword, ()) if each != {"type": "null"}]
        if branches:
            result = _merged(_any_of(branches), result)
            _describe_branches(result, branches)
    return dict(result)


def _any_of(branches: list[JsonObject]) -> JsonObject:
    """An object with the properties of all the branches, and that requires what they all require."""
    options: dict[str, list[Json]] = {}
    for branch in branches:
        for name, each in branch.get("properties", {}).items():
            options.setdefault(name, []).append(each)
    result: JsonObject = {"properties": {name: _one_of_these(each) for name, each in options.items()}}
    required = branches[0].get("required", ())
    if always := [name for name in required if all(name in each.get("required", ()) for each in branches)]:
        result["required"] = always
    return result


def _one_of_these(schemas: list[Json]) -> Json:
    distinct = [each for position, each in enumerate(schemas) if each not in schemas[:position]]
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _describe_branches(schema: JsonObject, branches: list[JsonObject]) -> None:
    groups = [", ".join(branch.get("required") or branch.get("properties", ())) for branch in branches]
    if len(set(groups)) > 1 and all(groups):
        _add_to_description(schema, f"Give one of these sets of arguments: {' | '.join(dict.fromkeys(groups))}.")


def _add_to_description(schema: JsonObject, sentence: str) -> None:
    schema["description"] = f"{schema.get('description', '')} {sentence}".lstrip()


def _give_items(schema: JsonObject) -> None:
    items, members = schema.get("items"), schema.get("prefixItems", [])
    if items is False:
        schema["maxItems"] = min(len(members), schema.get("maxItems", len(members)))
    if not isinstance(items, dict):
        schema["items"] = _one_of_these(members) if members else {}


def _describe_patterns(schema: JsonObject) -> None:
    """A pattern that a provider may refuse is told to the model in words."""
    if "pattern" in schema and not is_portable(schema["pattern"]):
        _add_to_description(schema, f"It must match the regular expression {schema.pop('pattern')}")
    for pattern in list(schema.get("patternProperties", ())):
        if not is_portable(pattern):
            del schema["patternProperties"][pattern]
            schema.pop("additionalProperties", None)
            schema.pop("unevaluatedProperties", None)
            _add_to_description(schema, f"Its keys may match the regular expression {pattern}")
