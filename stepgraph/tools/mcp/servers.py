"""Where an MCP server is, and how to reach it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

from stepgraph.errors import ToolError
from stepgraph.redaction import redact

if TYPE_CHECKING:
    from httpx2 import Auth


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Server:
    """What both kinds of server have. There is no repr, since commands, URLs and headers hold secrets.

    Attributes:
        name: The server's name in its `mcpServers` file, or "".
        included: The only tools that its entry allows, or None for all.
        excluded: The tools that its entry switches off.
    """

    name: str = ""
    included: frozenset[str] | None = None
    excluded: frozenset[str] = frozenset()

    @property
    def label(self) -> str:
        """What messages call the server, after the word "the"."""
        return f"MCP server {self.name!r}" if self.name else "MCP server"

    def allows(self, tool: str) -> bool:
        """Whether the server's entry lets this tool be used."""
        return tool not in self.excluded and (self.included is None or tool in self.included)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StdioServer(Server):
    """A server that runs as a child process."""

    command: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | os.PathLike[str] | None = None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HttpServer(Server):
    """A server at a URL. With the transport "auto", streamable HTTP is tried first and then SSE."""

    url: str
    transport: Literal["auto", "sse"] = "auto"
    headers: Mapping[str, str] = field(default_factory=dict)
    auth: "Auth | None" = None

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.netloc:
            raise ToolError(
                f"The url of the {self.label} must start with http:// or https://; got {redact(self.url)!r}."
            )
        for name, value in self.headers.items():
            # The HTTP client's own error would quote the value, which is often a key.
            if not isinstance(value, str) or not (value.isascii() and value.isprintable()) or value != value.strip():
                raise ToolError(
                    f"The header {name!r} of the {self.label} must be printable ASCII text with no space at its ends. "
                    "Look for a character that was pasted with it, such as a line break or a non-breaking space."
                )
