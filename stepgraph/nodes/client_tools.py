"""Tools that a chat client declares for one turn and runs itself. A call pauses, and the answer is its result."""

from collections.abc import Mapping
from functools import lru_cache

import orjson

from stepgraph.graphs.control import Ask
from stepgraph.nodes.state import AgentState
from stepgraph.tools.tool import Tool


def _ask_client(**arguments: object) -> Ask:
    return Ask("The client runs this tool.")


def _any_arguments(name: str, description: str) -> Tool:
    # A user wrote the real schema, and its patterns could take any time to match. So only the client applies it.
    return Tool.from_schema(
        name, description, {"type": "object", "additionalProperties": True}, _ask_client, idempotent=True
    )


ASK_CLIENT = _any_arguments("the client's tool", "")
"""What runs in place of any of them."""


@lru_cache(maxsize=64)
def _declared(specs: bytes) -> tuple[Tool, ...]:
    """The same declarations give the same objects, since a model keeps their encoding by identity."""
    tools = []
    for spec in orjson.loads(specs):
        tool = _any_arguments(spec["name"], spec.get("description") or "")
        tool.parameters = spec.get("parameters") or {"type": "object", "properties": {}}
        tools.append(tool)
    return tuple(tools)


def client_tools(state: AgentState, own: Mapping[str, Tool]) -> dict[str, Tool]:
    """The tools that the client declared for this turn, by name. One with the name of an `own` tool is left out."""
    specs = state.get("client_tools")
    if not specs:
        return {}
    return {tool.name: tool for tool in _declared(orjson.dumps(specs)) if tool.name not in own}
