"""Gates: nodes before `tools` that judge each open call by itself. They fail closed.

This is their base class, with the checks that a gate stands where it has an effect and that no child graph avoids it.
"""

import copy
import inspect
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

from stepgraph.errors import GraphError, did_you_mean
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.node import Node, NodeKind
from stepgraph.graphs.paths import Paths
from stepgraph.models.messages import ToolCall
from stepgraph.nodes.eligibility import Eligibility
from stepgraph.nodes.options import tool_names
from stepgraph.nodes.state import AgentState, Changes, LoopNode, OpenCall, Verdict
from stepgraph.runtime.context import Context
from stepgraph.tools.tool import Tool
from stepgraph.tools.toolset import ToolList, ToolSet, ToolSource
from stepgraph.tools.values import means

Names: TypeAlias = Iterable[object] | ToolSource | None
"""Tools or their names, an `MCPTools` or its list, or None for every tool."""


def _names_and_lists(given: object) -> tuple[frozenset[str], list[ToolList[Tool]]]:
    """The tools that are named one by one, and the lists that are followed as they change."""
    if isinstance(given, ToolSource):
        given = given.tools
    if isinstance(given, ToolList):
        return frozenset(), [given]
    if isinstance(given, ToolSet):
        given = given.sources
    if not isinstance(given, Iterable) or isinstance(given, str) or hasattr(given, "name"):
        return frozenset(tool_names(given)), []
    parts = [_names_and_lists(each) for each in given]
    return frozenset(name for names, _ in parts for name in names), [each for _, lists in parts for each in lists]


class Gate(LoopNode):
    """Runs one task for each open call to the named tools, or to any, that it has not yet allowed.

    Attributes:
        names: The names of the tools whose calls it judges, or None for all. It also judges those that are now in
            the list of an MCP server that it was given.
    """

    kind: NodeKind = "gate"
    _name = ""
    _tools: Mapping[str, Tool] = {}

    def __init__(self, names: Names) -> None:
        self._mentioned, self._lists = _names_and_lists(() if names is None else names)
        self.names = None if names is None else self._mentioned
        self.each = self._to_judge

    def covers(self, tool: str) -> bool:
        """Whether it judges calls to this tool.

        Args:
            tool: The tool's name.
        """
        if self.names is None or tool in self.names:
            return True
        return any(each.name == tool for followed in self._lists for each in list(followed))

    def follows(self, tools: ToolList[Tool]) -> bool:
        """Whether it will judge the tools that are added to this list later.

        Args:
            tools: A list of tools that can change, such as an MCP server's.
        """
        return self.names is None or any(followed is tools for followed in self._lists)

    def is_met_by(self, other: "Gate") -> bool:
        """Whether the other gate, in a child graph, is as strong as this one.

        Args:
            other: The gate in the child graph.
        """
        return other.kind in (self.kind, "approval")

    def advice(self, tools: str) -> str:
        """What a child graph needs, to run these tools behind such a gate.

        Args:
            tools: The tools, as the advice is to name them.
        """
        return "the same guard"

    def restricts(self, tool: str) -> bool:
        """Whether it may keep a call to this tool from running.

        Args:
            tool: The tool's name.
        """
        return self.covers(tool)

    def open_call(self, key: str, ctx: Context) -> OpenCall:
        """The call to judge, with everything that its tool would now be given.

        Args:
            key: The call's id.
            ctx: The task's `Context`.
        """
        each: OpenCall = ctx.state["calls"][key]
        return each.completed(self._tools)

    def record_verdict(self, key: str, shown: ToolCall, verdict: Verdict, ctx: Context) -> Changes:
        """The update that stores a person's verdict on the call that they were shown.

        If the tool has since come to take more than was shown, a verdict that would let it run is stored as outdated,
        so that the gate asks again.

        Args:
            key: The call's id.
            shown: The call as the person saw it.
            verdict: What they decided.
            ctx: The task's `Context`.
        """
        each = ctx.state["calls"].get(key)
        if each is None:
            return {}
        as_shown = replace(each, call=shown)
        if verdict.decision in ("allow", "edit") and as_shown.completed(self._tools) is not as_shown:
            verdict = replace(verdict, decision="outdated")
        elif each.call.name == shown.name and each.completed(self._tools) is not each:
            each = as_shown if means(each.call.arguments, shown.arguments) else each
        return {"calls": {key: each.judged(verdict)}}

    def _to_judge(self, state: AgentState) -> list[str]:
        covered = [each for each in state["calls"].values() if each.is_open and self.covers(each.call.name)]
        return [each.call.id for each in covered if not self._has_allowed(each)]

    def _has_allowed(self, each: OpenCall) -> bool:
        return each.is_allowed_by(self._name) and each.completed(self._tools) is each

    def bind(self, name: str, graph: GraphBuilder) -> Node:
        super().bind(name, graph)
        # The tools are looked up when they are needed, since those of an MCP server can change.
        tools = ChainMap(*[node.tools for node in reversed(graph.nodes.values()) if hasattr(node, "tools")])
        own_lists = {id(each): each for node in graph.nodes.values() for each in _lists_of(node)}
        unknown = sorted(self._mentioned - tools.keys())
        problems = [
            f"Node {name!r} names the unknown tool {each!r}.{_advice_on_unknown(self, each, tools, graph)}"
            for each in unknown
        ]
        problems += _misplacement(name, graph)
        problems += _ways_around(self, name, tools, graph)
        problems += _later_ways_around(
            self, name, list(own_lists.values()) if self.names is None else self._lists, graph
        )
        if problems:
            raise GraphError(*problems)
        bound = copy.copy(self)
        bound._name, bound._tools, bound.each = name, tools, bound._to_judge
        if self.names is not None:
            # One of a server's tools may stand in the graph under another name.
            listed = [each for followed in self._lists for each in followed]
            bound.names = self.names | {own.name for own in tools.values() for each in listed if _same_tool(own, each)}
        _reserve_names(bound, tools, graph)
        return bound


def gates_before(runner: str, graph: GraphBuilder) -> dict[str, Gate]:
    """The gates that stand on every path to a node, by name."""
    gates = {name: node for name, node in graph.nodes.items() if isinstance(node, Gate)}
    if not gates:
        return {}
    paths = Paths(graph)
    return {name: gate for name, gate in gates.items() if not paths.bypass(name, runner)}


def _misplacement(name: str, graph: GraphBuilder) -> Iterator[str]:
    runners = {key for key, node in graph.nodes.items() if node.kind == "tools"}
    openers = [key for key, node in graph.nodes.items() if isinstance(node, Eligibility)]
    if runners and runners.isdisjoint(Paths(graph).after(name, without=openers)):
        yield (
            f"Node {name!r} would judge no call before it runs: a gate stands between eligibility and tools. "
            f"Use insert_before({min(runners)!r}, ...)."
        )


def _descendants(graph: GraphBuilder, path: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, GraphBuilder]]:
    """Every graph inside this one, at any depth, with the path to it."""
    for name, node in graph.nodes.items():
        for key, child in node.graphs.items():
            if id(child) not in seen:
                seen.add(id(child))
                inner = (*path, key or name)
                yield "/".join(inner), child
                yield from _descendants(child, inner, seen)


def _same_tool(one: Tool, other: Tool) -> bool:
    """A tool is the same under another name, and behind a decorator."""
    return one.name == other.name or inspect.unwrap(one.fn) == inspect.unwrap(other.fn)


def _child_runners(gate: Gate, graph: GraphBuilder) -> Iterator[tuple[str, Node, list[Gate]]]:
    """Each node that runs tools in a child graph: its path, itself, and its gates that are as strong as this one."""
    for path, child in _descendants(graph, (), {id(graph)}):
        for name, node in child.nodes.items():
            if node.kind == "tools":
                yield f"{path}/{name}", node, list(filter(gate.is_met_by, gates_before(name, child).values()))


def _advice_on_unknown(gate: Gate, tool: str, tools: Mapping[str, Tool], graph: GraphBuilder) -> str:
    for path, runner, _ in _child_runners(gate, graph):
        if tool in getattr(runner, "tools", {}):
            return f" It runs in '{path}', and a gate judges only the calls of its own loop. Put the gate in that loop."
    return did_you_mean(tool, tools)


def _ways_around(gate: Gate, name: str, tools: Mapping[str, Tool], graph: GraphBuilder) -> Iterator[str]:
    """Describe each place where a child graph would run, unjudged, a tool that this gate restricts."""
    restricted = [tool for tool in tools.values() if gate.restricts(tool.name)]
    for path, runner, gates in _child_runners(gate, graph):
        for tool in getattr(runner, "tools", {}).values():
            if tool.name in getattr(runner, "ungated", ()) or any(each.restricts(tool.name) for each in gates):
                continue
            if any(_same_tool(own, tool) for own in restricted):
                yield (
                    f"Node {name!r} gates the tool {tool.name!r}, but '{path}' runs it with no such gate. Give that "
                    f"loop {gate.advice(f'[{tool.name!r}]')}, or ungated=[{tool.name!r}] if it is meant to run there "
                    "unchecked."
                )


def _lists_of(node: Node) -> list[ToolList[Tool]]:
    tools = getattr(node, "tools", None)
    return tools.lists if isinstance(tools, ToolSet) else []


def _reserve_names(gate: Gate, tools: Mapping[str, Tool], graph: GraphBuilder) -> None:
    """Keep an MCP server from giving a child graph, later and unjudged, a tool with a name that this gate restricts."""
    for _, runner, gates in _child_runners(gate, graph):
        inner = getattr(runner, "tools", None)
        for name in filter(gate.restricts, tools):
            if isinstance(inner, ToolSet) and not any(_will_restrict(each, name, inner) for each in gates):
                inner.reserve(name)


def _will_restrict(gate: Gate, name: str, tools: ToolSet[Tool]) -> bool:
    """Whether the gate would restrict a tool of this name, whichever of these lists it were added to."""
    return gate.restricts(name) or (gate.names is not None and all(map(gate.follows, tools.lists)))


def _later_ways_around(gate: Gate, name: str, lists: list[ToolList[Tool]], graph: GraphBuilder) -> Iterator[str]:
    """Describe each place where a child graph gates an MCP server's tools by name, and so would miss a new one."""
    for path, runner, gates in _child_runners(gate, graph):
        for tools in lists:
            is_exempt = bool(tools) and all(tool.name in getattr(runner, "ungated", ()) for tool in tools)
            is_followed = any(each.follows(tools) for each in gates)
            if any(source is tools for source in _lists_of(runner)) and not (is_exempt or is_followed):
                yield (
                    f"Node {name!r} gates all tools of an MCP server, but '{path}' would run one that the server adds "
                    f"with no such gate. Give that loop {gate.advice('tools')}, where `tools` is the server's own list."
                )
