"""`stepgraph check`: what would go wrong if this graph were deployed."""

import sys
from collections.abc import Iterator
from typing import Annotated

from typer import Option

from stepgraph.cli import options as opt
from stepgraph.cli.commands.listing import ROWS
from stepgraph.cli.exits import Code
from stepgraph.cli.targets import Target
from stepgraph.cli.terminal.formatting import counted
from stepgraph.cli.terminal.screen import Screen, print_json, progress
from stepgraph.errors import GraphError
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.tools.tool import Tool


def _tools(graph: GraphBuilder) -> Iterator[Tool]:
    for node in graph.nodes.values():
        yield from getattr(node, "tools", {}).values()
        for child in node.graphs.values():
            yield from _tools(child)


def check(
    app: opt.App,
    store: Annotated[
        str | None,
        Option(
            "--store",
            envvar=opt.STORE_VARIABLE,
            metavar="STORE",
            help="Also list the unfinished threads there that this graph could not resume.",
        ),
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
    json: opt.Json = False,
    debug: opt.Debug = False,
) -> Code:
    """Check a graph, its tools, and a store's open threads."""
    problems, warnings, stranded, sound = [], [], None, ""
    try:
        target = Target(app)
        looks_at_store = store is not None or target.has_store
        with target.runtime(store if looks_at_store else ":memory:") as runtime, progress("Checking"):
            stranded = runtime.stranded() if runtime.store.encoded else None
        tools = list(_tools(target.graph))
        bare = dict.fromkeys(tool.name for tool in tools if not tool.description.strip())
        warnings = [f"The tool {name!r} has no description. Give it a docstring." for name in bare]
        sizes = counted(len(runtime.topology.nodes), "node"), counted(len({tool.name for tool in tools}), "tool")
        sound = f"The graph is sound: {', '.join(sizes)}."
    except GraphError as error:
        problems = error.problems
    passed = not (problems or stranded or (strict and warnings))
    if json:
        print_json({"ok": passed, "problems": problems, "warnings": warnings, "stranded": stranded})
    else:
        _print(Screen(sys.stdout), sound, problems, warnings, stranded)
    return Code.OK if passed else Code.FAILED


def _print(
    screen: Screen, sound: str, problems: list[str], warnings: list[str], stranded: dict[str, str] | None
) -> None:
    if sound:
        screen.line(sound)
    for title, style, lines in (("Problem: ", "bold red", problems), ("Warning: ", "bold yellow", warnings)):
        for line in lines:
            screen.line((title, style), line)
    if stranded is None:
        return
    for reason in list(stranded.values())[:ROWS]:
        screen.line(("Stranded: ", "bold red"), reason)
    rest = " --json lists them all." if len(stranded) > ROWS else ""
    found = f"It would strand {counted(len(stranded), 'thread')}.{rest}"
    screen.line(found if stranded else "It can resume every unfinished thread in the store.")
