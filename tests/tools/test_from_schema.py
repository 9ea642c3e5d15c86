import functools
import math

import pytest

from stepgraph.errors import ArgumentError, ToolError
from stepgraph.runtime.context import Context
from stepgraph.tools.tool import Tool, collect_tools

SCHEMA = {
    "type": "object",
    "properties": {
        "title": {"type": "string"},
        "item": {"$ref": "#/$defs/Item", "description": "What to order."},
        "tags": {"anyOf": [{"type": "array"}, {"type": "null"}], "default": []},
        "code": {"anyOf": [{"type": "string", "maxLength": 2}, {"type": "array"}]},
        "owner": {"type": ["string", "null"]},
    },
    "required": ["title"],
    "$defs": {"Item": {"title": "Item", "type": "object", "properties": {"price": {"type": "number"}}}},
}


def echo(**arguments):
    return arguments


def made(schema=SCHEMA, fn=echo):
    return Tool.from_schema("order", "Order it.", schema, fn, idempotent=True)


def test_the_schema_is_inlined():
    order = made()
    assert (order.name, order.description, order.idempotent) == ("order", "Order it.", True)
    assert "$defs" not in order.parameters
    assert order.parameters["properties"]["item"] == {
        "type": "object",
        "properties": {"price": {"type": "number"}},
        "description": "What to order.",
    }


def test_json_strings_are_decoded_except_for_text():
    final = made().check({"title": "[1]", "item": '{"price": "2.5"}', "tags": '["a"]'})
    assert final == {"title": "[1]", "item": {"price": 2.5}, "tags": ["a"]}
    got = made().invoke(final)
    assert got == final and type(got["tags"]) is list


def test_null_is_left_out_unless_the_schema_admits_it():
    final = made().check({"title": "a", "item": None, "tags": None, "owner": None})
    assert final == {"title": "a", "tags": None, "owner": None}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "'title' is a required property"),
        ({"title": None}, "title: None is not of type 'string'"),
        ({"title": "a", "itme": {}}, "itme: Unknown argument. Did you mean 'item'"),
        ({"title": "a", "item": {"price": "cheap"}}, r"item\.price: 'cheap' is not of type 'number'"),
        ({"title": "a", "item": {"price": math.nan}}, r"item\.price: Input should be a finite number"),
        ({"title": "a", "code": "[1, 2]"}, "code: .*too long"),
    ],
)
def test_invalid_arguments(arguments, message):
    for attempt in (made().check, made().invoke):
        with pytest.raises(ArgumentError, match=message):
            attempt(arguments)


def test_nan_cannot_hide_in_a_string():
    with pytest.raises(ArgumentError, match="finite"):
        made().check({"title": "a", "item": {"price": "NaN"}})


@pytest.mark.parametrize("schema", [{}, {"type": "object"}, {"properties": {}, "additionalProperties": True}])
def test_an_open_schema_takes_any_name_but_those_the_program_fills(schema):
    def send(user, ctx: Context, **rest):
        return user, ctx, rest

    order = made(schema, functools.partial(send, user="ada"))
    assert order.invoke(order.check({"self": 1}), "ctx") == ("ada", "ctx", {"self": 1})
    with pytest.raises(ArgumentError, match="user: Unknown argument"):
        order.check({"user": "eve"})


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"properties": {"a": {"$ref": "http://127.0.0.1:9/a.json"}}}, "nothing is fetched"),
        ({"properties": {"a": {"$ref": "#/$defs/Gone"}}}, "leads to nothing"),
        ({"properties": {"a": {"type": "text"}}}, r"invalid at \$\.properties\.a\.type"),
        ({"type": "array"}, "must have the type 'object'"),
    ],
)
def test_faulty_schemas(schema, message):
    with pytest.raises(ToolError, match=message):
        collect_tools(made(schema))


def test_types_that_refer_to_each_other_do_not_expand_without_end():
    pair = {f"T{n}": {"properties": dict.fromkeys("ab", {"$ref": f"#/$defs/T{n + 1}"})} for n in range(40)}  # noqa: RUF024
    order = made({"$ref": "#/$defs/T0", "$defs": {**pair, "T40": {"type": "string"}}})
    assert "$ref" not in str(order.parameters) and len(str(order.parameters)) < 100_000
