"""The list of tools that one `MCPTools` gives, made from its servers' listings and kept in step with them."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stepgraph.errors import ToolError, did_you_mean
from stepgraph.locks import Lock
from stepgraph.runtime.context import Context
from stepgraph.tools.json_types import Json, JsonObject
from stepgraph.tools.mcp.results import tool_value
from stepgraph.tools.tool import Tool
from stepgraph.tools.toolset import ToolList

if TYPE_CHECKING:
    from stepgraph.tools.mcp.connection import Connection

log = logging.getLogger("stepgraph.tools")
ToolKey = tuple["Connection", str]
"""A server, and its own name for a tool."""


@dataclass(frozen=True)
class CatalogOptions:
    """The options of `MCPTools` that say which tools are taken, and as what."""

    names: Collection[str] | None
    prefix: str
    trust_hints: bool
    timeout: float | None


@dataclass(frozen=True)
class _Listed:
    """A tool as its server described it, with the Tool that was made of it or the reason why none could be."""

    definition: JsonObject
    tool: Tool | ToolError


class Catalog:
    """Makes the tools of some connections.

    Attributes:
        connections: The connections, in the order in which their tools are listed.
        tools: The tools. The same list is changed whenever a server's listing is.
    """

    def __init__(self, options: CatalogOptions) -> None:
        self.connections: list[Connection] = []
        self.tools: ToolList[Tool] = ToolList()
        self._options = options
        self._listed: dict[ToolKey, _Listed] = {}
        self._names: dict[ToolKey, str] = {}
        self._started = False
        self._lock = Lock()

    def start(self) -> ToolList[Tool]:
        """Make the tools, now that every server has listed them.

        Raises:
            ToolError: A tool that was asked for by name is missing, or cannot be used.
        """
        self._started = True
        self.update()
        offered = {name: listed.tool for (_, name), listed in self._listed.items()}
        for name in self._options.names or ():
            if name not in offered:
                known = [each["name"] for connection in self.connections for each in connection.listing]
                raise ToolError(f"The MCP server has no tool named {name!r}.{did_you_mean(name, known)}")
            if isinstance(error := offered[name], ToolError):
                raise error
        return self.tools

    def update(self) -> None:
        """Follow the listings as they are now. A tool that has not changed stays the same object."""
        if not self._started:
            return
        with self._lock:
            definitions = dict(self._definitions())
            self._name_new_tools(definitions)
            listed = {}
            for key, definition in definitions.items():
                before = self._listed.get(key)
                listed[key] = before if before and before.definition == definition else self._make(key, definition)
            self._listed = listed
            self.tools.replace(each.tool for each in listed.values() if isinstance(each.tool, Tool))

    def _definitions(self) -> Iterator[tuple[ToolKey, JsonObject]]:
        names = self._options.names
        for connection in self.connections:
            for definition in connection.listing:
                name = definition["name"]
                if connection.server.allows(name) and (names is None or name in names):
                    yield (connection, name), definition

    def _name_new_tools(self, keys: Collection[ToolKey]) -> None:
        """A name that two servers use gets the server's name in front. Once given, a name never changes."""
        prefix = self._options.prefix
        wanted = {
            key: prefix.replace("{server}", key[0].server.name) + key[1] for key in keys if key not in self._names
        }
        uses = Counter([*wanted.values(), *self._names.values()])
        for key, name in wanted.items():
            while uses[name] > 1:
                name = f"{key[0].server.name}_{name}"
                uses[name] += 1
            self._names[key] = name

    def _make(self, key: ToolKey, definition: JsonObject) -> _Listed:
        description = definition.get("description") or definition.get("title") or ""
        try:
            tool = Tool.from_schema(
                self._names[key],
                str(description),
                definition.get("inputSchema") or {},
                _RemoteFunction(self, key, definition),
                idempotent=self._options.trust_hints and _is_called_harmless(definition),
                timeout=self._options.timeout,
            )
            tool.check_declaration()
        except ToolError as error:
            log.warning("The tool %r of the %s is left out. %s", key[1], key[0].server.label, error)
            return _Listed(definition, error)
        tool.follow(lambda: self._find(key))
        return _Listed(definition, tool)

    def _find(self, key: ToolKey) -> Tool | None:
        listed = self._listed.get(key)
        return listed.tool if listed and isinstance(listed.tool, Tool) else None

    def check_call(self, key: ToolKey, definition: JsonObject, arguments: JsonObject) -> None:
        """Raise ToolError unless a call that was made for `definition` still fits what the server offers."""
        connection, name = key
        tool = self._find(key)
        if tool is None:
            raise ToolError(f"The tool {name} was not called, since the {connection.server.label} no longer offers it.")
        if self._listed[key].definition is not definition and tool.check(arguments) != arguments:
            raise ToolError(f"The tool {name} was not called, since its parameters have changed. Call it again.")


def _is_called_harmless(definition: JsonObject) -> bool:
    match definition.get("annotations"):
        case {"readOnlyHint": True} | {"idempotentHint": True}:
            return True
    return False


@dataclass(frozen=True, repr=False, eq=False)
class _RemoteFunction:
    """The function of an MCP tool."""

    catalog: Catalog
    key: ToolKey
    definition: JsonObject

    # The Context has a name that no server's parameter will have.
    async def __call__(self, /, stepgraph_context_: Context | None = None, **arguments: Json) -> Json:
        import asyncio

        from stepgraph.tools.mcp.connection import Call

        def check() -> None:
            self.catalog.check_call(self.key, self.definition, arguments)

        connection, name = self.key
        call = Call(name, arguments, stepgraph_context_, asyncio.get_running_loop(), check)
        return tool_value(name, await asyncio.wrap_future(connection.call(call)))
