"""Times the reports of a long tool loop and of a growing dict: making each, and opening it in headless Chromium.

python -m benchmarks.report [STEPS]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import TypedDict

from stepgraph import END, START, Runtime, StateGraph, ToolCall, report, tool_loop
from stepgraph.testing import ScriptedModel
from tests.views.browser import chromium

OPENINGS = 5
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now() / 1000))))"


def search(query: str) -> str:
    """Search."""
    return f"{query}: " + "A line of a result. " * 10


class Table(TypedDict):
    table: dict[str, str]


def long_loop(steps):
    calls = [ToolCall("search", {"query": f"第 {number} 问"}) for number in range(steps // 3)]
    return tool_loop(ScriptedModel([*calls, "Done."]), [search], max_rounds=None), "Go"


def growing_dict(steps):
    def add(state):
        return {"table": state["table"] | {f"key {len(state['table'])}": "A value of about forty characters in all"}}

    graph = StateGraph(Table).add_node("add", add).add_edge(START, "add")
    graph.add_conditional_edges("add", lambda state: len(state["table"]) < steps, {True: "add", False: END})
    return graph, {"table": {}}


def measure(browser, shape, steps):
    graph, given = shape(steps)
    with tempfile.TemporaryDirectory() as folder, Runtime(graph, Path(folder, "runs.db"), steps + 2) as runtime:
        run = runtime.run(given, thread="long")
        began = time.process_time()
        path = report(runtime.get("long")).save(Path(folder, "long.html"))
        made_in = time.process_time() - began
        times = []
        for _ in range(OPENINGS):
            with browser.new_page() as page:
                page.goto(path.as_uri())
                times.append(page.evaluate(PAINTED))
                assert "Completed" in page.get_by_role("option").last.inner_text()
        print(
            f"{shape.__name__}: {len(run.path):,} steps, {path.stat().st_size / 1e6:.1f} MB, made in {made_in:.2f} s "
            f"of CPU, opened and painted in {statistics.median(times):.2f} s (median of {OPENINGS})"
        )


def main(steps=5000):
    with chromium() as browser:
        measure(browser, long_loop, steps)
        measure(browser, growing_dict, steps * 2 // 5)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
