"""What the model gets of a result, and of a listing with faults in it."""

import base64

import pytest

from stepgraph import File, Image, MCPTools, Runtime, ToolCall, tool_loop
from stepgraph.background import wait_for
from stepgraph.errors import ToolError
from stepgraph.testing import ScriptedModel
from tests.tools.plain_server import Plain, listed, serving, text

PNG, PDF = b"\x89PNG\r\n\x1a\n" + bytes(8), b"%PDF-1.7"


def encoded(data):
    return base64.b64encode(data).decode()


def blob(data, kind):
    return {"type": "resource", "resource": {"uri": "file:///a", "blob": encoded(data), "mimeType": kind}}


PICTURE = {"type": "image", "data": encoded(PNG), "mimeType": "image/jpeg"}


@pytest.fixture(scope="module")
def plain():
    server = Plain({**listed("find"), "outputSchema": {"type": "object", "required": ["never"]}})
    with serving(server) as url, MCPTools(f"{url}/mcp") as server.given:
        yield server


@pytest.mark.parametrize(
    ("content", "structured", "value"),
    [
        ([text("Tea"), text("Rice")], None, "Tea\nRice"),
        ([text("绿茶")], {"count": 1}, '绿茶\n{"count": 1}'),
        ([text('{\n  "count": 1\n}')], {"count": 1}, {"count": 1}),
        ([text("a"), text('{"b": 1}')], {"result": ["a", {"b": 1}]}, ["a", {"b": 1}]),
        ([text("a\nb")], {"content": "a\nb"}, "a\nb"),
        (None, {"count": 1}, {"count": 1}),
        ([PICTURE], {"content": [PICTURE]}, [Image(PNG)]),
        ([text("A cat"), PICTURE], {"width": 2}, ['A cat\n{"width": 2}', Image(PNG)]),
        ([blob(PDF, "application/pdf"), blob(b"a,b", "text/csv")], None, ["a,b", File(PDF)]),
        ([blob(b"PK", "application/zip")], None, "[application/zip resource file:///a, not shown]"),
        ([{**PICTURE, "data": ""}], None, "[image/jpeg image, not shown]"),
        ([{"type": "resource_link", "name": "a", "uri": "file:///a"}], None, "[resource a: file:///a]"),
        ([{"type": "table", "rows": [1]}], None, '{"type": "table", "rows": [1]}'),
    ],
)
def test_nothing_of_a_result_is_lost_or_said_twice(plain, content, structured, value):
    plain.on_call = lambda params: {"result": {"content": content, "structuredContent": structured}}
    assert wait_for(plain.given[0]()) == value


@pytest.mark.parametrize(
    ("reply", "details"),
    [
        ({"result": {"content": [text("Sold out.")], "structuredContent": {"left": 0}, "isError": True}}, '"left": 0'),
        ({"error": {"code": -32602, "message": "Sold out.", "data": {"left": 0}}}, '-32602)\n{"left": 0}'),
        ({"result": {"content": [text("Sold out." + "Row. " * 900 + "Last.")], "isError": True}}, "Last."),
    ],
)
def test_the_model_reads_the_details_of_an_error(plain, reply, details):
    plain.on_call = lambda params: reply
    run = Runtime(tool_loop(ScriptedModel([ToolCall("find"), "Sorry."]), plain.given)).run("Find")
    result = run.state["messages"][2]
    assert result.is_error and "Sold out." in result.content and details in result.content


def test_the_model_is_given_an_image_as_an_image(plain):
    plain.on_call = lambda params: {"result": {"content": [text("A cat"), PICTURE]}}
    run = Runtime(tool_loop(ScriptedModel([ToolCall("find"), "A cat."]), plain.given)).run("Find")
    assert (run.state["messages"][2].content, list(run.state["messages"][2].files)) == ("A cat", [Image(PNG)])


def test_a_bad_schema_costs_only_its_tool(caplog):
    server = Plain(
        listed("good"),
        listed("bad_type", a={"type": "text"}),
        listed("bad_reference", a={"$ref": "#/gone"}),
        {"name": "not_an_object", "inputSchema": "none"},
        {"name": "no_schema", "outputSchema": 7},
        {"name": "no_type", "inputSchema": {"properties": {"ctx": {"type": "string"}}}},
        {"description": "No name."},
    )
    with serving(server) as url:
        with MCPTools(f"{url}/mcp") as tools:
            assert [each.name for each in tools] == ["good", "no_schema", "no_type"]
            wait_for(tools[2].invoke(tools[2].check({"ctx": "a"})))
        assert server.calls[0]["arguments"] == {"ctx": "a"}
        assert "'bad_type' of the MCP server is left out" in caplog.text
        with pytest.raises(ToolError, match="'bad_type' is invalid"), MCPTools(f"{url}/mcp", names=["bad_type"]):
            pass
