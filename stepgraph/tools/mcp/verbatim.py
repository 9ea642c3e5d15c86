"""Listing and calling tools, with the server's JSON handed over as it came.

The SDK refuses a whole listing for one odd schema, and a whole result for one odd block, although the call has had
its effect. So a middleware wraps what the server sent in a reply that the SDK accepts, and it is unwrapped here.
"""

import logging
import math
from collections.abc import Awaitable, Callable

from mcp import Client, types
from mcp.shared.exceptions import MCPError

from stepgraph.errors import ToolError
from stepgraph.tools.json_types import Json, JsonObject

log = logging.getLogger("stepgraph.tools")
_ORIGINAL = "stepgraph/original"


async def middleware(message: Json, call_next: Callable[[Json], Awaitable[JsonObject]]) -> JsonObject:
    """Wrap the server's listings and final results."""
    result = await call_next(message)
    if message.method == "tools/list":
        return {**result, "tools": [_wrapped_tool(tool) for tool in result.get("tools") or () if _has_name(tool)]}
    if message.method == "tools/call" and result.get("resultType") != "input_required":
        return {"resultType": "complete", "content": [], "_meta": {_ORIGINAL: result}}
    return result


def _has_name(tool: Json) -> bool:
    if isinstance(tool, dict) and isinstance(tool.get("name"), str):
        return True
    log.warning("An MCP server lists a tool with no name, which is left out.")
    return False


def _wrapped_tool(tool: JsonObject) -> JsonObject:
    properties = {}
    # The SDK needs the properties, since it copies some arguments into headers.
    match tool.get("inputSchema"):
        case {"properties": dict(declared)}:
            properties = {name: schema for name, schema in declared.items() if isinstance(schema, dict)}
    schema = {"type": "object", "properties": properties}
    return {"name": tool["name"], "inputSchema": schema, "_meta": {_ORIGINAL: tool}}


async def list_tools(client: Client) -> list[JsonObject]:
    """The tools on every page of the server's listing. A server that offers only prompts or resources has none."""
    try:
        return await _list_pages(client)
    except MCPError as error:
        if error.code == types.METHOD_NOT_FOUND and client.server_capabilities.tools is None:
            return []
        raise


async def _list_pages(client: Client) -> list[JsonObject]:
    tools: list[JsonObject] = []
    cursors: set[str] = set()
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        tools += [tool.meta[_ORIGINAL] for tool in page.tools if tool.meta]
        cursor = page.next_cursor
        if not cursor:
            return tools
        if cursor in cursors:
            raise ToolError("its list of tools goes round in a circle")
        cursors.add(cursor)


async def call_tool(client: Client, name: str, arguments: JsonObject) -> JsonObject:
    """Call a tool, and wait without a limit: the tool's own `timeout` is kept by the runtime."""
    result = await client.call_tool(name, arguments, read_timeout_seconds=math.inf)
    assert result.meta
    return dict(result.meta[_ORIGINAL])
