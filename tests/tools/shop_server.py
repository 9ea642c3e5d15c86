"""An MCP server for the tests. Run as a script, it serves over stdio."""

import base64
import json
import os

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)
PLAIN = {"type": "object", "properties": {}}
ORDER = {
    "type": "object",
    "title": "orderArguments",
    "properties": {"item": {"$ref": "#/$defs/Item"}},
    "required": ["item"],
    "$defs": {"Item": {"type": "object", "properties": {"count": {"type": "integer"}}}},
}
TOOLS = [
    types.Tool(name="order", description="Order an item.", input_schema=ORDER),
    types.Tool(name="whoami", input_schema=PLAIN, annotations=types.ToolAnnotations(read_only_hint=True)),
    types.Tool(name="count", input_schema=PLAIN, annotations=types.ToolAnnotations(idempotent_hint=True)),
    *(types.Tool(name=name, input_schema=PLAIN) for name in ("photo", "nothing", "fail", "hang")),
]


def text(words):
    return types.TextContent(type="text", text=words)


async def list_tools(ctx, params):
    start = int(params.cursor) if params and params.cursor else 0
    return types.ListToolsResult(
        tools=TOOLS[start : start + 3], next_cursor=str(start + 3) if TOOLS[start + 3 :] else None
    )


async def call_tool(ctx, params):
    match params.name:
        case "order":
            return types.CallToolResult(
                content=[text(json.dumps(params.arguments))], structured_content=params.arguments
            )
        case "whoami":
            who = ctx.request.headers.get("x-user") if ctx.request else f"{os.environ.get('SHOP_USER')} {os.getpid()}"
            return types.CallToolResult(content=[text(who or "nobody")])
        case "count":
            return types.CallToolResult(content=[text("3")], structured_content={"result": 3})
        case "photo":
            image = types.ImageContent(type="image", data=base64.b64encode(PNG).decode(), mime_type="image/png")
            return types.CallToolResult(content=[text("A cat."), image])
        case "fail":
            return types.CallToolResult(content=[text("Out of stock.")], is_error=True)
        case "hang":
            await anyio.sleep_forever()
    return types.CallToolResult(content=[])


server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)


async def main():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
