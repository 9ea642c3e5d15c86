"""Times the report of a long tool loop: making it, and opening it from disk in headless Chromium.

python -m benchmarks.report [STEPS]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from stepgraph import Runtime, ToolCall, report, tool_loop
from stepgraph.testing import ScriptedModel
from tests.views.browser import chromium

OPENINGS = 5
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now() / 1000))))"


def search(query: str) -> str:
    """Search."""
    return f"{query}: " + "A line of a result. " * 10


def main(steps=5000):
    calls = [ToolCall("search", {"query": f"第 {number} 问"}) for number in range(steps // 3)]
    graph = tool_loop(ScriptedModel([*calls, "Done."]), [search], max_rounds=None)
    with tempfile.TemporaryDirectory() as folder, Runtime(graph, Path(folder, "runs.db"), steps + 2) as runtime:
        run = runtime.run("Go", thread="long")
        began = time.perf_counter()
        path = report(runtime.get("long")).save(Path(folder, "long.html"))
        print(
            f"{len(run.path):,} steps, {path.stat().st_size / 1e6:.1f} MB, made in {time.perf_counter() - began:.2f} s"
        )
        times = []
        with chromium() as browser:
            for _ in range(OPENINGS):
                with browser.new_page() as page:
                    page.goto(path.as_uri())
                    times.append(page.evaluate(PAINTED))
                    assert "Done." in page.get_by_role("option").last.inner_text()
        print(
            f"Opened and painted in {statistics.median(times):.2f} s (median of {OPENINGS}; slowest {max(times):.2f} s)"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
