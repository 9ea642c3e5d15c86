"""Servers of the official SDK that ask questions and change their tools, in the newest protocol and an older one."""

import asyncio
import time
from typing import Annotated

import pytest
from mcp.server import MCPServer
from mcp.server.elicitation import ElicitationResult
from mcp.server.mcpserver import Context, Elicit, Resolve
from pydantic import BaseModel

from stepgraph import MCPTools, Runtime, ToolCall, tool_loop
from stepgraph.background import wait_for
from stepgraph.errors import ToolError
from stepgraph.testing import ScriptedModel
from tests.tools.test_mcp import serving


class Seat(BaseModel):
    row: int


def ask_for_seat() -> Elicit[Seat]:
    return Elicit("Which row?", Seat)


def theatre():
    server = MCPServer("theatre", log_level="CRITICAL")

    @server.tool()
    def book(seat: Annotated[ElicitationResult[Seat], Resolve(ask_for_seat)]) -> str:
        return f"row {seat.data.row}" if seat.action == "accept" else seat.action

    @server.tool()
    async def open_bar(ctx: Context) -> None:
        server.add_tool(lambda: "tea", name="drink")
        await ctx.notify_tools_changed()

    return server


@pytest.fixture(scope="module", params=["newest", "sse"])
def url(request):
    is_sse = request.param == "sse"
    with serving(theatre().sse_app(sse_path="/mcp") if is_sse else theatre().streamable_http_app()) as address:
        yield address


def test_the_application_answers_and_knows_whose_call_asks(url):
    asked = []

    def answer(question):
        asked.append((question.message, list(question.schema["properties"]), question.tool, question.ctx.thread))
        return {"row": 7}

    with MCPTools(url, elicit=answer) as tools:
        run = Runtime(tool_loop(ScriptedModel([ToolCall("book"), "Done."]), tools)).run("Book", thread="ada")
    assert run.state["messages"][2].content == "row 7"
    assert asked == [("Which row?", ["row"], "book", "ada")]


def test_an_async_function_runs_on_the_callers_loop_and_may_decline(url):
    async def main():
        loop, answers = asyncio.get_running_loop(), [False, None]

        async def answer(question):
            assert asyncio.get_running_loop() is loop
            return answers.pop(0)

        async with MCPTools(url, elicit=answer, names=["book"]) as (book,):
            return [await book(), await book()]

    assert asyncio.run(main()) == ["decline", "cancel"]


@pytest.mark.parametrize("elicit", [None, lambda question: 1 / 0, lambda question: "yes"])
def test_a_question_that_gets_no_answer_fails_the_call(url, elicit):
    with MCPTools(url, elicit=elicit, names=["book"]) as (book,), pytest.raises(ToolError):
        wait_for(book())


def test_the_newest_protocol_tells_of_new_tools():
    with serving(theatre().streamable_http_app()) as address, MCPTools(address) as tools:
        wait_for(tools[1]())
        while len(tools) < 3:
            time.sleep(0.01)
        assert wait_for(tools[2]()) == "tea"
