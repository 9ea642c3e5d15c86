"""Lost replies, expired sessions, restarts and changing tools."""

import asyncio
import json
import os
import signal
import sys
import threading

import pytest
from mcp.client.oauth import BearerAuth, ClientCredentialsAuth

from stepgraph import (
    Approval,
    Approve,
    Edit,
    GraphError,
    MCPTools,
    Respond,
    Runtime,
    ToolCall,
    agent_tool,
    tool,
    tool_loop,
)
from stepgraph.background import wait_for
from stepgraph.errors import ArgumentError, OutcomeUnknownError, ToolError
from stepgraph.testing import ScriptedModel
from stepgraph.tools.tool import collect_tools
from tests.tools.plain_server import COMMAND, LIST_CHANGED, Handler, Plain, listed, serving, text

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """These waits end as soon as the server answers, and must not run out first on a slow machine."""
    monkeypatch.setattr("stepgraph.tools.mcp.connection.RELIST_SECONDS_AFTER_CALL", 120)
    monkeypatch.setattr("stepgraph.tools.mcp.session.PING_SECONDS", 120)


@pytest.fixture
def plain():
    server = Plain()
    with serving(server) as server.url:
        yield server


def call(made, **arguments):
    return wait_for(made.invoke(made.check(arguments)))


def dies_in_a_resumable_stream(handler, reply):
    handler.server.stop()
    handler.send(200, b"id: 1\nretry: 1\ndata: \n\n", "text/event-stream")


def error_reply(status, code, message):
    def trouble(handler, reply):
        body = {"jsonrpc": "2.0", "id": reply["id"], "error": {"code": code, "message": message}}
        handler.send(status, json.dumps(body).encode(), "application/json")

    return trouble


LOST_REPLIES = {
    "dies in a resumable stream": dies_in_a_resumable_stream,
    "hangs up": lambda handler, reply: None,
    "ends the stream early": lambda handler, reply: handler.send(200, b": wait\n\n", "text/event-stream"),
    "half a reply": lambda handler, reply: handler.send(200, json.dumps(reply).encode()[:30], "application/json"),
    "a broken event": lambda handler, reply: handler.send(200, b"data: {\n\n", "text/event-stream"),
    "a web page": lambda handler, reply: handler.send(200, b"<p>Wait</p>", "text/html"),
    **{str(status): lambda handler, reply, status=status: handler.send(status) for status in (202, 408, 500, 503, 504)},
    "a gateway's JSON": error_reply(502, -32603, "Bad gateway"),
    "a proxy's timeout": error_reply(200, -32001, "Request timed out"),
    "a proxy's lost server": error_reply(200, -32000, "MCP error -32000: Connection closed"),
}


@pytest.mark.parametrize("trouble", LOST_REPLIES)
def test_a_call_whose_reply_is_lost_is_in_doubt_and_is_not_sent_again(plain, trouble):
    plain.trouble = LOST_REPLIES[trouble]
    with MCPTools(f"{plain.url}/mcp") as tools:
        run = Runtime(tool_loop(ScriptedModel([ToolCall("pay")]), tools)).run("Pay")
    assert [pause.kind for pause in run.pauses] == ["in_doubt"]
    assert len(plain.calls) == 1


@pytest.mark.parametrize(
    "trouble",
    [
        LOST_REPLIES["hangs up"],
        LOST_REPLIES["504"],
        lambda handler, _: (handler.send(202), handler.server.plain.restart()),
    ],
)
def test_a_reply_that_is_lost_over_sse(plain, trouble):
    with MCPTools(f"{plain.url}/sse") as (pay,):
        plain.trouble = trouble
        with pytest.raises(OutcomeUnknownError, match="may have had its effect"):
            call(pay)
        plain.trouble = None
        assert (call(pay), len(plain.calls)) == ("paid", 2)


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        (lambda handler, reply: handler.send(429, b"Slow down."), r"pay was not called.*HTTP 429.*Slow down"),
        (lambda handler, reply: handler.send(400, b"Too long."), r"pay was not called.*HTTP 400.*Too long"),
        (error_reply(200, -32000, "No funds"), r"No funds \(MCP error -32000\)"),
    ],
)
def test_a_refusal_is_a_plain_failure(plain, trouble, message):
    plain.trouble = trouble
    with MCPTools(f"{plain.url}/mcp") as (pay,), pytest.raises(ToolError, match=message):
        call(pay)
    assert len(plain.calls) == 1


def test_closing_leaves_a_running_call_in_doubt(plain):
    arrived, release = threading.Event(), threading.Event()
    plain.trouble = lambda handler, reply: (arrived.set(), release.wait())

    async def main():
        async with MCPTools(f"{plain.url}/mcp") as (pay,):
            paying = asyncio.ensure_future(pay())
            await asyncio.to_thread(arrived.wait)
        release.set()
        with pytest.raises(OutcomeUnknownError):
            await paying

    asyncio.run(main())


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
def test_a_large_result_arrives(plain, path):
    plain.on_call = lambda params: {"result": {"content": [text("x" * 2_000_000)]}}
    with MCPTools(plain.url + path) as (pay,):
        assert len(call(pay)) == 2_000_000


@pytest.mark.parametrize(
    ("path", "refusal"),
    [("/mcp", (404, b"")), ("/mcp", (400, b"Bad Request: No valid session ID provided")), ("/sse", (404, b""))],
)
def test_calls_after_an_expiry_share_one_new_session_and_each_runs_once(plain, path, refusal):
    plain.unknown_session = refusal

    async def main():
        async with MCPTools(plain.url + path) as (pay,):
            plain.sessions.clear()
            return await asyncio.gather(*(pay() for _ in range(5)))

    assert asyncio.run(main()) == ["paid"] * 5
    assert (len(plain.calls), plain.handshakes) == (5, 2)


@posix_only
def test_a_stdio_server_that_was_killed_is_started_again():
    with MCPTools(COMMAND) as (about,):
        first = call(about)["pid"]
        os.kill(first, signal.SIGKILL)
        second = call(about)["pid"]
    assert second != first
    with pytest.raises(ProcessLookupError):
        os.kill(second, 0)


@posix_only
def test_a_forked_process_gets_a_session_of_its_own():
    with MCPTools(COMMAND) as (about,):
        first = call(about)["pid"]
        if not (child := os.fork()):
            signal.alarm(120)
            try:
                os._exit(0 if call(about)["pid"] != first else 1)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert call(about)["pid"] == first


def change_tools_on_the_next_call(plain, *tools):
    usual = plain.on_call

    def on_call(params):
        plain.tools, plain.notifications, plain.on_call = list(tools), [LIST_CHANGED], usual
        return usual(params)

    plain.on_call = on_call


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
def test_the_list_follows_the_server(plain, path):
    plain.tools = [listed("pay"), listed("stay"), listed("go")]
    with MCPTools(plain.url + path) as tools:
        pay, stay, go = tools
        whole, picked = collect_tools([tools]), collect_tools([tool(pay, name="settle", timeout=3), go])
        change_tools_on_the_next_call(plain, listed("pay", cents={"type": "integer"}), listed("stay"), listed("new"))
        call(stay)
        assert [each.name for each in tools] == list(whole) == ["pay", "stay", "new"]
        assert tools[1] is stay and whole.all is whole.all
        assert list(picked) == ["settle"] and picked["settle"].timeout == 3
        assert call(picked["settle"], cents=5) == "paid"
        with pytest.raises(ToolError, match="no longer offers it"):
            call(go)
    assert [each["name"] for each in plain.calls] == ["stay", "pay"]


@pytest.mark.parametrize("given", ["the list", "the object", "among names"])
def test_a_gate_on_a_servers_tools_covers_one_that_is_added_later(plain, given):
    def local() -> str:
        return "read"

    change_tools_on_the_next_call(plain, listed("refund"))
    model = ScriptedModel([ToolCall("local"), ToolCall("pay"), ToolCall("refund")])
    server = MCPTools(f"{plain.url}/mcp")
    with server as tools:
        approve = {"the list": tools, "the object": server, "among names": ["pay", tools]}[given]
        runtime = Runtime(tool_loop(model, [local, tools], approve=approve))
        run = runtime.resume("t", {runtime.run("Go", thread="t").pauses[0].id: Approve()})
    assert ([each["name"] for each in plain.calls], run.pauses[0].value.name) == (["pay"], "refund")
    with pytest.raises(ToolError, match="inside its `with` block"):
        Approval(server)


def test_a_gate_on_a_servers_tools_covers_a_renamed_one_and_must_be_repeated_in_a_sub_agent(plain):
    with MCPTools(f"{plain.url}/mcp") as tools:
        renamed = tool_loop(ScriptedModel([ToolCall("settle")]), [tool(tools[0], name="settle")], approve=tools)
        assert Runtime(renamed).run("Go").status == "paused"

        def with_helper(outer=tools, **options):
            helper = agent_tool(tool_loop(ScriptedModel([]), tools, **options), "helper", "Helps.")
            return Runtime(tool_loop(ScriptedModel([]), [tools, helper], approve=outer))

        for outer in (tools, Approval()):
            with pytest.raises(GraphError, match="'helper/tools' would run one that the server adds"):
                with_helper(outer, approve=["pay"])
            with_helper(outer, approve=tools)
            with_helper(outer, ungated=tools)


@pytest.mark.parametrize(("gated_inside", "status"), [(False, "completed"), (True, "paused")])
def test_a_server_cannot_later_give_a_sub_agent_a_tool_that_its_caller_gates_by_name(plain, gated_inside, status):
    def refund() -> str:
        return "refunded"

    change_tools_on_the_next_call(plain, listed("pay"), listed("refund"))
    inner = ScriptedModel([ToolCall("pay"), ToolCall("refund"), "Done."])
    outer = ScriptedModel([ToolCall("helper", {"request": "Go"}), "Done."])
    with MCPTools(f"{plain.url}/mcp") as tools:
        gate = Approval(tools, when=lambda call: call.name == "refund") if gated_inside else ()
        helper = agent_tool(tool_loop(inner, tools, approve=gate), "helper", "Helps.")
        run = Runtime(tool_loop(outer, [refund, helper], approve=["refund"])).run("Go")
    assert ([each["name"] for each in plain.calls], run.status) == (["pay"], status)


@pytest.mark.parametrize(("answer", "result"), [(Edit({}), "There is no tool 'pay'."), (Respond({"ok": 1}), '{"ok":')])
def test_an_approval_can_be_answered_after_its_tool_has_gone(plain, answer, result):
    plain.tools = [listed("pay"), listed("stay")]
    with MCPTools(f"{plain.url}/mcp") as tools:
        runtime = Runtime(tool_loop(ScriptedModel([ToolCall("pay"), "Done."]), tools, approve=tools))
        run = runtime.run("Go")
        change_tools_on_the_next_call(plain, listed("stay"))
        call(tools[1])
        assert result in runtime.resume(run.thread, {run.pauses[0].id: answer}).state["messages"][-2].content


def test_a_running_loop_offers_a_new_tool_and_gates_it(plain):
    change_tools_on_the_next_call(plain, listed("refund"))
    model = ScriptedModel([ToolCall("pay"), ToolCall("refund"), "Done."])
    with MCPTools(f"{plain.url}/mcp") as tools:
        runtime = Runtime(tool_loop(model, tools).insert_before("tools", "approval", Approval()))
        run = runtime.run("Go", thread="t")
        for name in ("pay", "refund"):
            assert run.pauses[0].value.name == name
            run = runtime.resume("t", {run.pauses[0].id: Approve()})
    assert [[each.name for each in request.tools] for request in model.requests] == [["pay"], ["refund"], ["refund"]]
    assert [each["name"] for each in plain.calls] == ["pay", "refund"]


@pytest.mark.parametrize("noticed", ["before the answer", "at the call"])
def test_an_approved_call_to_a_tool_that_has_gone_is_reported_to_the_model(plain, noticed):
    plain.tools.append(listed("stay"))
    with MCPTools(f"{plain.url}/mcp") as tools:
        runtime = Runtime(tool_loop(ScriptedModel([ToolCall("pay"), "Sorry."]), tools, approve=["pay"]))
        (pause,) = runtime.run("Go", thread="t").pauses
        plain.tools = [listed("stay")]
        plain.restart()
        if noticed == "before the answer":
            call(tools[1])
        run = runtime.resume("t", {pause.id: Approve()})
    assert run.status == "completed" and run.state["messages"][2].is_error
    assert "pay" not in [each["name"] for each in plain.calls]


def test_a_call_that_no_longer_fits_after_a_restart_is_not_sent(plain):
    plain.tools = [listed("pay", yuan={"type": "integer"})]
    with MCPTools(f"{plain.url}/mcp") as (pay,):
        plain.tools = [listed("pay", cents={"type": "integer"})]
        plain.restart()
        with pytest.raises(ArgumentError, match="yuan: Unknown argument"):
            call(pay, yuan=5)
    assert plain.calls == []


def test_a_new_tool_cannot_take_the_name_of_another(plain):
    def refund(): ...

    with MCPTools(f"{plain.url}/mcp") as tools:
        named = collect_tools([tools, refund])
        change_tools_on_the_next_call(plain, listed("pay"), listed("refund"))
        call(tools[0])
        assert named["refund"].fn is refund


@pytest.mark.parametrize(("path", "problem"), [("/mcp", "HTTP 401.*credentials"), ("/elsewhere", "HTTP 401")])
def test_a_failed_connection_is_one_sentence(plain, path, problem):
    plain.token = "hush"
    with pytest.raises(ToolError, match=problem) as caught, MCPTools(plain.url + path):
        pass
    assert "\n" not in str(caught.value) and "Group" not in str(caught.value)
    assert caught.value.__cause__ is None and caught.value.__context__ is None


def test_an_address_that_is_no_mcp_server(plain):
    with pytest.raises(ToolError, match=r"server: it answered HTTP 405 Method Not Allowed\.$"), MCPTools(plain.url):
        pass


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
def test_a_bearer_token(plain, path):
    plain.token = "hush"
    with MCPTools(plain.url + path, auth=BearerAuth("hush")) as (pay,):
        assert call(pay) == "paid"
    with pytest.raises(ToolError, match=r"auth must be an httpx2\.Auth") as caught:
        MCPTools(plain.url, auth="hush")
    assert "hush" not in str(caught.value)


class WithAuthorizationServer(Handler):
    def do_GET(self):
        origin = f"http://127.0.0.1:{self.server.server_port}"
        if self.path.startswith("/.well-known/oauth-authorization-server"):
            document = {"issuer": origin, "token_endpoint": f"{origin}/token", "response_types_supported": ["code"]}
        elif self.path.startswith("/.well-known/oauth-protected-resource"):
            document = {"resource": f"{origin}/mcp", "authorization_servers": [origin]}
        else:
            return super().do_GET()
        self.send(200, json.dumps(document).encode(), "application/json")


def test_oauth_gets_a_token_and_renews_it():
    plain = Plain()
    plain.token = "first"
    with serving(plain, WithAuthorizationServer) as url:
        auth = ClientCredentialsAuth(f"{url}/mcp", issuer=url, client_id="shop", client_secret="hush", scopes=[])
        with MCPTools(f"{url}/mcp", auth=auth) as (pay,):
            plain.token = "second"
            assert (call(pay), len(plain.calls)) == ("paid", 1)
