"""Writes a run's figures into docs/speed.md."""

import os
import platform
import re
import sqlite3
from datetime import date
from importlib.metadata import version
from pathlib import Path

from benchmarks import ROOT
from benchmarks.figures import duration, megabytes, peers, rounded
from benchmarks.results import chart
from benchmarks.workloads import FLOOR, LANGGRAPH, OURS, WORKLOADS, Under

PAGE = ROOT / "docs" / "speed.md"
PACKAGES = (
    *("stepgraph", "langgraph", "langgraph-checkpoint-sqlite", "langchain", "langchain-openai", "apache-burr"),
    *("langgraph-checkpoint-postgres", "dbos", "anthropic"),
    *("pydantic-ai-slim", "pydantic-graph", "agent-framework-core", "llama-index-workflows", "openai", "pydantic"),
)


def table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def replace_block(page, name, text):
    """Put `text` between the page's `<!-- name -->` and `<!-- /name -->`."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, rest = page.read_text(encoding="utf-8").split(opening)
    _, after = rest.split(closing)
    page.write_text(f"{before}{opening}\n{text}\n{closing}{after}", encoding="utf-8")


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = model[1] if model else platform.processor() or platform.machine()
    return (
        f"Measured on {date.today()} on {os.cpu_count()} cores of {processor}, with {platform.system()}, "
        f"Python {platform.python_version()} and SQLite {sqlite3.sqlite_version}."
    )


def _main_rows(results):
    """Each workload that has a peer, beside the fastest set-up of any, and beside LangGraph's."""
    for name, figures in results.items():
        if rivals := peers(figures):
            own, langgraph = figures[OURS].seconds, peers(figures, LANGGRAPH.library)
            fastest = figures[rivals[0]].seconds
            beside_langgraph = f"{rounded(figures[langgraph[0]].seconds / own)}x" if langgraph else ""
            peer = f"{rivals[0].library} {duration(fastest)}"
            yield WORKLOADS[name].title, duration(own), peer, f"{rounded(fastest / own)}x", beside_langgraph


def _figure_row(label, figures, show):
    others = ", ".join(f"{peer} {show(figures[peer])}" for peer in peers(figures))
    own = ", ".join(f"{each.variant} {show(figures[each])}".strip() for each in figures if each.library == OURS.library)
    return label, own, others, show(figures[FLOOR]) if FLOOR in figures else ""


def _figure_rows(results):
    for name, figures in results.items():
        yield _figure_row(f"`{name}`", figures, str)
        if any(isinstance(goal, Under) for goal in WORKLOADS[name].goals):
            yield _figure_row(f"`{name}`, on disk", figures, lambda figure: megabytes(figure.size))


def write(results, page=PAGE):
    chart.draw(results, page.parent / "images" / "speed.svg")
    parts = (
        "![How many times as long each peer takes as stepgraph](images/speed.svg)",
        table(("Workload", "stepgraph", "Fastest peer", "Ratio", "Ratio to LangGraph"), _main_rows(results)),
        "### Every contestant",
        table(("Workload", "stepgraph", "Peers, fastest first", "Floor"), _figure_rows(results)),
        machine(),
        "Versions: " + ", ".join(f"{package} {version(package)}" for package in PACKAGES) + ".",
    )
    replace_block(page, "results", "\n\n".join(parts))
