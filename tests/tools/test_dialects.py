"""Schemas as other people write them, and the form in which a model is shown them."""

import json
from datetime import date

import pytest
from jsonschema import Draft202012Validator

from stepgraph import Tool
from stepgraph.errors import ArgumentError, ToolError
from stepgraph.tools.tool import collect_tools
from tests.tools.test_arguments import taking

COMPONENTS = {
    "schemas": {
        "Price": {"type": "number", "minimum": 0, "exclusiveMinimum": True},
        "Id": {"type": "integer", "readOnly": True},
        "Named": {
            "type": "object",
            "required": ["id", "name"],
            "properties": {"id": {"$ref": "#/components/schemas/Id"}, "name": {"type": "string", "xml": {"name": "n"}}},
        },
        "a/b c": {"type": "string"},
        "Unrelated": {"type": "nonsense", "$ref": "other.yaml"},
    }
}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def made(schema):
    return collect_tools(Tool.from_schema("t", "", schema, lambda **given: given))["t"]


def field(schema):
    return made({"type": "object", "properties": {"x": schema}, "required": ["x"], "components": COMPONENTS})


def assert_fit_for_providers(parameters):
    Draft202012Validator.check_schema(parameters)
    assert parameters["type"] == "object" and "properties" in parameters
    assert parameters.keys().isdisjoint({"anyOf", "oneOf", "allOf", "enum", "not"})

    def check(schema):
        assert schema.keys().isdisjoint({"$ref", "$defs", "components", "nullable", "example", "xml", "x-order"})
        if "array" in schema.get("type", ()):
            assert isinstance(schema["items"], dict)
        return schema

    json.loads(json.dumps(parameters), object_hook=check)


NUMBER, TEXT = {"type": "number"}, {"type": "string"}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (ref("Price"), [0.1], [0, None]),
        ({"maximum": 5, "exclusiveMaximum": False}, [5], [6]),
        ({**TEXT, "nullable": True, "enum": ["a"]}, [None, "a"], ["b"]),
        ({**ref("Price"), "x-nullable": True}, [None, 1], [0]),
        ({"allOf": [ref("Price")], "nullable": True}, [None, 1], [0]),
        (ref("Named"), [{"name": "a"}], [{"id": 1}]),
        (ref("a~1b%20c"), ["a"], [[]]),
        ({"properties": {"a": {**TEXT, "required": True}, "b": {"required": False}}}, [{"a": "a"}], [{}]),
        ({"type": "array", "items": [NUMBER, TEXT], "additionalItems": False}, [[1, "a"]], [["a"], [1, "a", 2]]),
        ({"type": "array"}, [[1, "a"]], [1]),
        ({"dependencies": {"a": ["b"], "c": {"required": ["d"]}}}, [{"a": 1, "b": 1}], [{"a": 1}, {"c": 1}]),
        ({"type": "STRING", "description": None, "default": None, "example": date.min, "x-order": 1}, ["a"], [1]),
        ({"type": "any", "divisibleBy": 2, "examples": {"two": {"value": 2}}}, [4, "a"], [3]),
        ({"type": ["string", {"type": "number", "minimum": 1}], "properties": []}, ["a", 1], [0]),
        ({"patternProperties": {r"^[\w-.]+$": {}}, "unevaluatedProperties": False}, [{"a.b": 1}], [{"a b": 1}]),
        ({"type": "file", "id": "upload"}, ["a"], [1]),
        ({"multipleOf": 0.01}, [19.99, 0.07, 1e22, -4.35, 10**400], [19.995, 0.001]),
        ({"pattern": r"^[\w-.]+$"}, ["my-app.v2"], ["a b", "a\n"]),
        ({"pattern": r"^\d+$"}, ["12"], ["١٢", "1\n"]),
        ({"pattern": r"^(?<year>\d{4})-\k<year>\_[^]$"}, ["2030-2030_\n"], ["2030-2031_a"]),
        ({"pattern": r"^(?!-)\p{L}\u{1F375}$"}, ["茶🍵"], ["1🍵"]),
        ({"pattern": r"^[\p{L}\w-.]+$"}, ["茶-1"], ["{}"]),
        ({"pattern": r"(?i)\A(?P<word>tea)\Z"}, ["TEA"], ["Atea"]),
        ({"patternProperties": {r"^[\w-.]+$": NUMBER}, "additionalProperties": False}, [{"a.b": 1}], [{"a b": 1}]),
    ],
)
def test_each_dialect_is_checked_as_its_author_meant(schema, valid, invalid):
    tool = field(schema)
    assert_fit_for_providers(tool.parameters)
    for value in valid:
        assert tool.check({"x": value}) == {"x": value}
        assert "multipleOf" in schema or Draft202012Validator(tool.parameters).is_valid({"x": value})
    for value in invalid:
        with pytest.raises(ArgumentError):
            tool.check({"x": value})


def test_the_schema_that_was_given_is_not_changed():
    before = json.dumps(COMPONENTS)
    field({"allOf": [ref("Named")], "nullable": True})
    assert json.dumps(COMPONENTS) == before


def test_a_declared_old_draft_with_anchors_and_pointers_into_a_tuple():
    tool = made(
        {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "definitions": {"pair": {"items": [{"$id": "#first", **NUMBER}, TEXT]}},
            "properties": {"a": {"$ref": "#first"}, "b": {"$ref": "#/definitions/pair/items/1"}},
        }
    )
    assert tool.parameters == {"type": "object", "properties": {"a": NUMBER, "b": TEXT}}


def test_inheritance_at_the_root_is_shown_as_one_object():
    tool = made({"allOf": [ref("Named"), {"properties": {"price": ref("Price")}}], "components": COMPONENTS})
    assert tool.parameters == {
        "type": "object",
        "required": ["name"],
        "properties": {
            "id": {"type": "integer", "readOnly": True},
            "name": TEXT,
            "price": {"type": "number", "exclusiveMinimum": 0},
        },
    }
    assert tool.check({"name": "a", "price": ""}) == {"name": "a"}


def test_a_parent_that_lists_the_children_that_extend_it():
    def child(name, schema):
        return {"allOf": [ref("Pet"), {"properties": {name: schema}, "required": [name]}]}

    pet = {"properties": {"kind": TEXT}, "required": ["kind"], "discriminator": {"propertyName": "kind"}}
    schemas = {
        "Pet": {**pet, "oneOf": [ref("Cat"), ref("Dog")]},
        "Cat": child("age", NUMBER),
        "Dog": child("toy", TEXT),
    }
    tool = made({"properties": {"x": ref("Pet")}, "components": {"schemas": schemas}})
    assert_fit_for_providers(tool.parameters)
    assert tool.check({"x": {"kind": "Dog", "toy": "ball", "age": 2}})
    with pytest.raises(ArgumentError):
        tool.check({"x": {"kind": "Cat", "age": "old"}})


def test_alternatives_at_the_root_are_described_and_still_checked():
    tool = made({"oneOf": [{"properties": {name: TEXT}, "required": [name]} for name in ("mail", "phone")]})
    assert_fit_for_providers(tool.parameters)
    assert list(tool.parameters["properties"]) == ["mail", "phone"]
    assert "mail | phone" in tool.parameters["description"]
    with pytest.raises(ArgumentError):
        tool.check({"mail": "a", "phone": "b"})


@pytest.mark.parametrize("hint", [tuple[float, float], list[tuple[int, str]] | None, tuple[()], list])
def test_typed_arrays_have_items(hint):
    assert_fit_for_providers(taking(hint).parameters)


PARAMETERS = {"type": "object", "properties": {"amount": NUMBER}}


@pytest.mark.parametrize(
    ("schema", "fix"),
    [
        ({"name": "pay", "description": "Pay.", "parameters": PARAMETERS}, "inside 'parameters'"),
        ({"type": "function", "function": {"name": "pay", "parameters": PARAMETERS}}, "inside 'function'"),
        ({"name": "pay", "input_schema": PARAMETERS}, "inside 'input_schema'"),
        ({"required": True, "content": {"application/json": {"schema": PARAMETERS}}}, "inside 'content'"),
        ({"amount": NUMBER}, "a schema for each name"),
        ({"type": "object", "amount": "number"}, "a schema for each name"),
        ({"components": COMPONENTS}, "only definitions"),
        ({"id": NUMBER}, "a schema for each name"),
        ({"amount": "number"}, "a schema for each name"),
        ({"type": "object", "propertis": {"amount": NUMBER}}, "Write 'properties'"),
        ({"properties": {"amount": {"in": "query", "required": True, "schema": NUMBER}}}, "inside 'schema'"),
        ({"properties": {"amount": {"typ": "number"}}}, "Write 'type'"),
        ({"properties": {"amount": "number"}}, r"invalid at \$\.properties\.amount"),
        ({"properties": {"amount": {"pattern": "("}}}, "is not a 'regex'"),
    ],
)
def test_what_is_no_schema_is_refused(schema, fix):
    with pytest.raises(ToolError, match=fix):
        made(schema)


@pytest.mark.parametrize(
    "schema", [{}, {"type": "object", "title": "None", "strict": True}, {"$schema": "", "x-a": {}}]
)
def test_a_schema_with_no_parameters_is_one(schema):
    assert made(schema).parameters == {"type": "object", "properties": {}}
