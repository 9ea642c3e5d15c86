"""Rewriting a schema from OpenAPI 3.0, Swagger or an older draft as JSON Schema 2020-12.

Real schemas mix dialects and seldom say which they use. No old spelling has another meaning in 2020-12, so each is
rewritten wherever it stands. The result holds only known keywords, and only the definitions that it refers to.
"""

from collections.abc import Mapping
from difflib import get_close_matches
from functools import partial
from urllib.parse import quote, unquote

from stepgraph.errors import ToolError
from stepgraph.tools.json_types import Json, JsonObject
from stepgraph.tools.schemas.keywords import ANNOTATIONS, CHECKS, SCHEMA_TABLES, as_list, map_subschemas

_RENAMED = {"divisibleBy": "multipleOf", "$recursiveRef": "$ref", "$dynamicRef": "$ref", "x-nullable": "nullable"}
_WITHOUT_EFFECT = {"title", "id", "definitions", "components", "discriminator", "xml", "externalDocs", "nullable"}
_WITHOUT_EFFECT |= {"example", "additionalItems", "dependencies", "extends"}
_TYPES = ("string", "number", "integer", "boolean", "array", "object")
_DATA = ("default", "examples", "enum", "const")
_GIVE_PARAMETERS = {"properties", "patternProperties", "additionalProperties", "$ref", "allOf", "anyOf", "oneOf"}
_WRAPPERS = ("parameters", "input_schema", "inputSchema", "schema", "function", "requestBody", "content")


def modernize(schema: Mapping[str, Json]) -> JsonObject:
    """The schema in 2020-12, with all its references leading into its own `$defs`.

    Raises:
        ToolError: It has a reference that leads nowhere, or it is no schema. The message is a clause.
    """
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012, specification_with

    root = dict(schema)
    _refuse_if_no_parameters(root)
    specification = specification_with(str(root.get("$schema")), default=DRAFT202012)
    # An empty registry retrieves nothing, so a reference can lead only into the schema itself.
    resolver = Registry().resolver_with_root(specification.create_resource(root))
    rewriter = _Rewriter(root, specification)
    result = rewriter.rewrite_keywords(root, resolver)
    while rewriter.waiting:
        name, target = rewriter.waiting.pop()
        rewriter.definitions[name] = rewriter.rewrite_target(target)
    if rewriter.definitions:
        result["$defs"] = rewriter.definitions
    _excuse_read_only(result, result)
    for definition in rewriter.definitions.values():
        _excuse_read_only(definition, result)
    return dict(result)


def referenced(root: JsonObject, reference: str) -> Json:
    """What a reference leads to, in a schema from `modernize` or from pydantic."""
    if reference == "#":
        return root
    name = unquote(reference.removeprefix("#/$defs/")).replace("~1", "/").replace("~0", "~")
    if name not in root.get("$defs", ()):
        raise _leads_nowhere(reference)
    return root["$defs"][name]


def _leads_nowhere(reference: object) -> ToolError:
    return ToolError(
        f"the $ref {reference!r} leads to nothing in the schema, and nothing is fetched. "
        "Put its definition under $defs, or add the document's components to the schema"
    )


class _Rewriter:
    """Rewrites a schema, and gathers the targets of its references in `waiting`."""

    def __init__(self, root: JsonObject, specification: Json) -> None:
        self.definitions: JsonObject = {}
        self.waiting: list[tuple[str, Json]] = []
        self._specification = specification
        self._references = {id(root): "#"}

    def rewrite(self, schema: Json, resolver: Json) -> Json:
        if not isinstance(schema, Mapping):
            return schema
        if isinstance(schema.get("$id"), str):
            resolver = resolver.in_subresource(self._specification.create_resource(schema))
        return self.rewrite_keywords(schema, resolver)

    def rewrite_target(self, target: Json) -> Json:
        if not isinstance(target.contents, Mapping):
            return target.contents
        return self.rewrite_keywords(target.contents, target.resolver)

    def rewrite_keywords(self, original: Mapping[str, Json], resolver: Json) -> JsonObject:
        schema = _with_plain_values(original)
        _refuse_if_no_schema(schema)
        for step in (
            _combinators,
            _type_names,
            _limits,
            _tuples,
            _required_flags,
            _dependencies,
            _discriminator,
            _examples,
        ):
            step(schema)
        nullable = schema.get("nullable") is True
        schema = {key: value for key, value in schema.items() if key in CHECKS or key in ANNOTATIONS}
        schema = map_subschemas(schema, partial(self.rewrite, resolver=resolver))
        if "$ref" in schema:
            schema["$ref"] = self._reference(schema["$ref"], resolver)
        return _or_null(schema) if nullable else schema

    def _reference(self, reference: Json, resolver: Json) -> str:
        from referencing.exceptions import Unresolvable

        try:
            target = resolver.lookup(reference)
        except (Unresolvable, AttributeError, TypeError, ValueError):
            raise _leads_nowhere(reference) from None
        if id(target.contents) not in self._references:
            name = reference.rpartition("/")[2].replace("~", "")
            while name in self.definitions:
                name += "_"
            self.definitions[name] = None
            self._references[id(target.contents)] = f"#/$defs/{quote(name, safe='')}"
            self.waiting.append((name, target))
        return self._references[id(target.contents)]


def _with_plain_values(original: Mapping[str, Json]) -> JsonObject:
    """A copy in plain dicts and lists, without the nulls that generators write for keywords that are not set."""
    from pydantic_core import to_jsonable_python

    schema = {}
    for key, value in original.items():
        if value is None and key not in ("default", "const"):
            continue
        if key in _DATA or key == "example":
            value = to_jsonable_python(value, fallback=str)  # YAML reads 2030-01-02 as a date.
        elif key in SCHEMA_TABLES and (isinstance(value, Mapping) or value == []):
            value = dict(value)  # PHP writes an empty object as [].
        elif isinstance(value, list | tuple):
            value = list(value)
        schema[_RENAMED.get(key, key)] = value
    return schema


def _strange_keys(schema: Mapping[str, Json]) -> list[str]:
    known = CHECKS | ANNOTATIONS | _WITHOUT_EFFECT
    return [str(key) for key in schema if key not in known and not str(key).startswith(("x-", "$"))]


def _refuse_if_no_parameters(root: JsonObject) -> None:
    """A root that declares no parameters and has strange keys was meant to declare some."""
    if not _GIVE_PARAMETERS.isdisjoint(root):
        return
    # Parameters may be named like keywords that have no effect.
    strange = _strange_keys(root) + [key for key in ("id", "title") if isinstance(root.get(key), Mapping)]
    if root.get("type") == "object":
        strange = [key for key in strange if isinstance(root[key], Mapping | list) or root[key] in _TYPES]
    elif not strange and not root.keys().isdisjoint({"components", "definitions", "$defs"}):
        raise ToolError("it has only definitions, so nothing would be checked. Add a $ref to the one that is meant")
    if strange:
        raise _no_schema(strange)


def _refuse_if_no_schema(schema: JsonObject) -> None:
    if not CHECKS.isdisjoint(schema.keys() - {"required"}):
        return
    strange = [key for key in _strange_keys(schema) if isinstance(schema[key], Mapping) or _meant(key)]
    if strange:
        raise _no_schema(strange)


def _meant(key: str) -> str | None:
    return next(iter(get_close_matches(key, CHECKS, n=1, cutoff=0.85)), None)


def _no_schema(strange: list[str]) -> ToolError:
    key = next((each for each in _WRAPPERS if each in strange), strange[0])
    if key in _WRAPPERS:
        fix = f"Pass only the schema of the parameters, which is inside {key!r}"
    elif meant := _meant(key):
        fix = f"Write {meant!r}"
    else:
        fix = "Write {'type': 'object', 'properties': {...}}, with a schema for each name"
    return ToolError(f"{key!r} is not a keyword of JSON Schema, so nothing would be checked. {fix}")


def _combinators(schema: JsonObject) -> None:
    """Draft 3 writes `allOf` as `extends`, and `anyOf` as a list of schemas in `type`."""
    if "extends" in schema:
        schema["allOf"] = [*schema.get("allOf", ()), *as_list(schema["extends"])]
    if isinstance(schema.get("type"), list) and any(isinstance(each, Mapping) for each in schema["type"]):
        schema["anyOf"] = [each if isinstance(each, Mapping) else {"type": each} for each in schema.pop("type")]


def _type_names(schema: JsonObject) -> None:
    """Draft 3 has the type "any", Swagger has "file", and Google writes types in capitals."""
    declared = as_list(schema.get("type", []))
    if not declared or not all(isinstance(each, str) for each in declared):
        return
    names = ["string" if each.lower() == "file" else each.lower() for each in declared]
    if "any" in names:
        del schema["type"]
    else:
        schema["type"] = names[0] if isinstance(schema["type"], str) else list(dict.fromkeys(names))


def _limits(schema: JsonObject) -> None:
    """Up to draft 4, `exclusiveMinimum` is a flag on `minimum`."""
    for limit, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and limit in schema:
            schema[exclusive] = schema.pop(limit)


def _tuples(schema: JsonObject) -> None:
    """Before 2020-12, a list in `items` describes a tuple."""
    if not isinstance(schema.get("items"), list):
        return
    if members := schema.pop("items"):
        schema["prefixItems"] = members
    if "additionalItems" in schema:
        schema["items"] = schema["additionalItems"]


def _required_flags(schema: JsonObject) -> None:
    """In draft 3 and in Swagger's parameters, a property says `required: true` itself."""
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    required, properties = schema.get("required", []), schema.get("properties", {})
    if not isinstance(required, list) or not isinstance(properties, dict):
        return
    flagged = [name for name, each in properties.items() if isinstance(each, Mapping) and each.get("required") is True]
    names = required + flagged
    if names and all(isinstance(name, str) for name in names):
        schema["required"] = list(dict.fromkeys(names))


def _dependencies(schema: JsonObject) -> None:
    """Before 2019-09, one keyword holds both the names and the schemas that a property brings with it."""
    if not isinstance(schema.get("dependencies"), Mapping):
        return
    for name, needs in schema["dependencies"].items():
        if isinstance(needs, str | list | tuple):
            schema["dependentRequired"] = {**schema.get("dependentRequired", {}), name: as_list(needs)}
        else:
            schema["dependentSchemas"] = {**schema.get("dependentSchemas", {}), name: needs}


def _discriminator(schema: JsonObject) -> None:
    """With a discriminator, OpenAPI's `oneOf` may have alternatives that overlap, since a property tells them apart."""
    if "discriminator" in schema and "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")


def _examples(schema: JsonObject) -> None:
    """OpenAPI has a single `example`, and a table of named `examples` that are not values themselves."""
    if not isinstance(schema.get("examples", []), list):
        del schema["examples"]
    if "example" in schema:
        schema.setdefault("examples", [schema["example"]])


def _or_null(schema: JsonObject) -> JsonObject:
    """What OpenAPI 3.0 means by `nullable: true`."""
    if not schema.keys().isdisjoint({"$ref", "allOf", "anyOf", "oneOf", "not", "const"}):
        checks = {key: value for key, value in schema.items() if key not in ANNOTATIONS}
        notes = {key: value for key, value in schema.items() if key in ANNOTATIONS}
        return {"anyOf": [checks, {"type": "null"}], **notes}
    if "type" in schema and "null" not in as_list(schema["type"]):
        schema["type"] = [*as_list(schema["type"]), "null"]
    if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    return schema


def _excuse_read_only(schema: Json, root: JsonObject) -> Json:
    """In OpenAPI, a `readOnly` property is required only in responses. This changes `schema` in place."""
    if not isinstance(schema, dict):
        return schema
    map_subschemas(schema, partial(_excuse_read_only, root=root))
    properties, required = schema.get("properties"), schema.get("required")
    if isinstance(properties, dict) and isinstance(required, list):
        read_only = [name for name, each in properties.items() if _is_read_only(each, root)]
        schema["required"] = [name for name in required if name not in read_only]
    return schema


def _is_read_only(schema: Json, root: JsonObject) -> bool:
    if isinstance(schema, dict) and "$ref" in schema and "readOnly" not in schema:
        schema = referenced(root, schema["$ref"])
    return isinstance(schema, dict) and schema.get("readOnly") is True
