"""An agent as one MCP tool, over standard input and output or over HTTP. It needs the extra `mcp`."""

try:
    import mcp  # noqa: F401
except ImportError as error:
    raise ImportError("The MCP server needs its extra: pip install 'stepgraph[mcp]'.") from error

from stepgraph.server.mcp.transports import add_mcp, serve_mcp_http, serve_mcp_stdio

__all__ = ["add_mcp", "serve_mcp_http", "serve_mcp_stdio"]
