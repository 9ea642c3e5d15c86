"""The question that an MCP server may ask in the middle of a call."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from stepgraph.runtime.context import Context
from stepgraph.tools.json_types import Json, JsonObject


@dataclass(frozen=True, kw_only=True)
class Elicitation:
    """A server's request for input from the user. The `elicit` function of `MCPTools` gets it.

    Attributes:
        message: What the server asks. It is the server's own text, so treat it as untrusted.
        schema: The JSON Schema of the form to fill in, or None if the server wants a page to be visited.
        url: The page that the user should visit, or None for a form.
        server: The server's name in its `mcpServers` file, or "".
        tool: The server's name for the tool that is asking. None if the transport cannot tell, which happens when
            several calls to an older stdio or SSE server run at once.
        ctx: The `Context` of that call, which says whose thread it is. None where `tool` is None, and outside a run.
    """

    message: str
    schema: JsonObject | None = None
    url: str | None = None
    server: str = ""
    tool: str | None = None
    ctx: Context | None = field(default=None, repr=False)


ElicitAnswer: TypeAlias = Mapping[str, Json] | bool | None
"""The form's fields; True to agree with no fields; False to decline; None if the user did not choose."""

Elicit: TypeAlias = Callable[[Elicitation], ElicitAnswer | Awaitable[ElicitAnswer]]
