import asyncio
import os
import socket
import sys
import threading
import time
from contextlib import contextmanager

import pytest
import uvicorn

from stepgraph import Image
from stepgraph.background import wait_for
from stepgraph.errors import ArgumentError, OutcomeUnknownError, ToolError
from stepgraph.tools.mcp import MCPTools
from stepgraph.tools.tool import collect_tools
from tests.tools import plain_server, shop_server

COMMAND = [sys.executable, shop_server.__file__]


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=0))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while not server.started and thread.is_alive():
            time.sleep(0.01)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def url():
    with serving(shop_server.server.streamable_http_app()) as address:
        yield address


@pytest.fixture(scope="module")
def shop(url):
    with MCPTools(url, headers={"x-user": "ada"}) as tools:
        yield collect_tools(tools)


def call(tool, **arguments):
    return wait_for(tool.invoke(tool.check(arguments)))


def test_every_page_of_tools_is_listed(shop):
    assert list(shop) == [each.name for each in shop_server.TOOLS]
    assert shop["order"].description == "Order an item."
    assert shop["order"].parameters == {
        "type": "object",
        "properties": {"item": {"type": "object", "properties": {"count": {"type": "integer"}}}},
        "required": ["item"],
    }


def test_results(shop):
    assert call(shop["order"], item='{"count": 2}') == {"item": {"count": 2}}
    assert call(shop["count"]) == 3
    assert call(shop["whoami"]) == "ada"
    assert call(shop["photo"]) == ["A cat.", Image(shop_server.PNG)]
    assert call(shop["nothing"]) is None


def test_errors(shop):
    with pytest.raises(ToolError, match="Out of stock"):
        call(shop["fail"])
    with pytest.raises(ArgumentError, match=r"item\.count"):
        shop["order"].check({"item": {"count": "many"}})


def test_hints_count_only_when_trusted(url, shop):
    assert not any(each.idempotent for each in shop.values())
    with MCPTools(url, trust_hints=True) as tools:
        assert [each.name for each in tools if each.idempotent] == ["whoami", "count"]


def test_names_prefix_and_timeout(url):
    with MCPTools(url, names=["count"], prefix="shop_", timeout=5) as (count,):
        assert (count.name, count.timeout, call(count)) == ("shop_count", 5, 3)
    with pytest.raises(ToolError, match="inside the `with` block"):
        call(count)
    with pytest.raises(ToolError, match="Did you mean 'count'"), MCPTools(url, names=["cuont"]):
        pass


def test_async_program_with_parallel_and_cancelled_calls(url):
    async def main():
        async with MCPTools(url, names=["order", "hang"]) as (order, hang):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(hang(), 0.05)
            return await asyncio.gather(*(order(item={"count": n}) for n in range(5)))

    assert asyncio.run(main()) == [{"item": {"count": n}} for n in range(5)]


def test_blocking_form_inside_a_running_loop_and_tools_on_other_loops(url, shop):
    async def main():
        with MCPTools(url, names=["count"]) as (count,):
            return await count(), call(count), await shop["count"]()

    assert asyncio.run(main()) == (3, 3, 3)


def test_an_error_in_the_block_comes_out_as_it_is(url):
    with pytest.raises(KeyError), MCPTools(url):
        raise KeyError


@pytest.mark.skipif(sys.platform == "win32", reason="probes the process with a signal")
def test_stdio_server_gets_its_environment_and_ends_with_the_block():
    with MCPTools(COMMAND, env={"SHOP_USER": "ada"}, names=["whoami"]) as (whoami,):
        user, pid = call(whoami).split()
    assert user == "ada"
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


def test_a_server_that_dies_in_a_call_leaves_the_outcome_unknown_and_is_started_again():
    async def main():
        async with MCPTools(plain_server.COMMAND, env={"TOOLS": "about die"}) as (about, die):
            first = await about()
            with pytest.raises(OutcomeUnknownError, match="may have had its effect"):
                await die()
            assert (await about())["pid"] != first["pid"]

    asyncio.run(main())


def test_a_server_that_has_gone_was_not_called():
    from mcp.server import MCPServer

    server = MCPServer("sums")

    @server.tool()
    def add(a: int, b: int = 1) -> int:
        return a + b

    with serving(server.streamable_http_app()) as address:
        connection = MCPTools(address)
        (adding,) = connection.__enter__()
        assert call(adding, a="2", b=None) == 3
    with pytest.raises(ToolError, match="add was not called"):
        call(adding, a=1)
    connection.__exit__()
    with pytest.raises(ToolError, match="Cannot get the tools") as caught, MCPTools(f"{address}?key=hush"):
        pass
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["no-such-program-for-stepgraph"], "FileNotFoundError"),
        ([sys.executable, "-c", "pass"], "Connection closed"),
    ],
)
def test_a_server_that_does_not_start(command, reason):
    with pytest.raises(ToolError, match=reason), MCPTools(command):
        pass


SILENT = [sys.executable, "-c", "import sys; sys.stdin.read()"]


def test_a_silent_server_times_out():
    with pytest.raises(ToolError, match="no answer within"), MCPTools(SILENT, connect_timeout=0.1):
        pass


def test_connecting_can_be_cancelled():
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(MCPTools(SILENT, connect_timeout=600).__aenter__(), 0.1))


def test_wrong_targets_and_no_secrets_in_the_repr():
    with pytest.raises(ToolError, match="command as a list"):
        MCPTools("python server.py")
    with pytest.raises(ToolError, match="headers go with a URL"):
        MCPTools(COMMAND, headers={"a": "b"})
    assert "hush" not in repr(MCPTools("http://127.0.0.1:9/?key=hush", headers={"a": "hush"}))
