"""`stepgraph check`: what would go wrong if this graph were deployed."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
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


@dataclass
class Findings:
    """What a check found. `stranded` is None if no store was looked at."""

    summary: str = ""
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    stranded: dict[str, str] | None = None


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
    try:
        findings = _examine(Target(app), store)
    except GraphError as error:
        findings = Findings(problems=error.problems)
    passed = not (findings.problems or findings.stranded or (strict and findings.warnings))
    if json:
        print_json(
            {"ok": passed, "problems": findings.problems, "warnings": findings.warnings, "stranded": findings.stranded}
        )
    else:
        _print(Screen(sys.stdout), findings)
    return Code.OK if passed else Code.FAILED


def _examine(target: Target, store: str | None) -> Findings:
    findings = Findings()
    if store is None and not target.has_store:
        store = ":memory:"
    with target.runtime(store) as runtime, progress("Checking"):
        if runtime.store.encoded:
            findings.stranded = runtime.stranded()
    tools = list(_tools(target.graph))
    for name in dict.fromkeys(tool.name for tool in tools if not tool.description.strip()):
        findings.warnings.append(f"The tool {name!r} has no description. Give it a docstring.")
    tool_count = len({tool.name for tool in tools})
    findings.summary = (
        f"The graph is sound: {counted(len(runtime.topology.nodes), 'node')}, {counted(tool_count, 'tool')}."
    )
    return findings


def _print(screen: Screen, findings: Findings) -> None:
    if findings.summary:
        screen.line(findings.summary)
    for problem in findings.problems:
        screen.line(("Problem: ", "bold red"), problem)
    for warning in findings.warnings:
        screen.line(("Warning: ", "bold yellow"), warning)
    stranded = findings.stranded
    if stranded:
        for reason in list(stranded.values())[:ROWS]:
            screen.line(("Stranded: ", "bold red"), reason)
        rest = " --json lists them all." if len(stranded) > ROWS else ""
        screen.line(f"It would strand {counted(len(stranded), 'thread')}.{rest}")
    elif stranded is not None:
        screen.line("It can resume every unfinished thread in the store.")
