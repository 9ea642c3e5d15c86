"""The tools of MCP servers, through the official SDK.

The SDK is optional and slow to import. Only `connection` and the modules below it import it, and they are loaded when
a connection is first opened.
"""

from stepgraph.tools.mcp.elicitation import Elicitation
from stepgraph.tools.mcp.tools import MCPTools

__all__ = ["Elicitation", "MCPTools"]
