"""The features: what each does, at which size, on which stored threads, and what must come of it."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from benchmarks.features.interfaces import Async, Blocking
from benchmarks.job import long_answer

THREAD = "thread"


def long_thread(size, database):
    with closing(Blocking("rounds", size, database)) as interface:
        interface.run(THREAD)


def many_threads(size, database):
    with closing(Async("rounds", 1, database)) as interface:
        interface.many(size, "completed")


def exported_threads(size, database):
    many_threads(size, source := database.with_name("source.db"))
    with closing(Blocking("rounds", 1, source)) as interface:
        interface.runtime.export_threads(interface.file("export.jsonl"))
    source.unlink()


class Feature(NamedTuple):
    """Calls an interface's `method` with `arguments(size)`, at `size` and ten times that. `check(result, size)` judges.

    The graph is `app` at that size, or at `app_size`. `stored(size, database)` fills the store first. `growth` is by
    how much the job itself grows.
    """

    unit: str
    size: int
    method: str
    check: Callable
    arguments: Callable = lambda size: (THREAD,)
    app: str = "rounds"
    app_size: int | None = None
    stored: Callable | None = None
    growth: int = 10


def _counted(result, size):
    return int(result) == size


def _run(app, unit, size, check=_counted):
    return Feature(unit, size, "run", check, app=app)


def _on_long_thread(method, check, **options):
    return Feature("rounds", 200, method, check, stored=long_thread, **options)


def _on_many_threads(method, size, check=_counted, arguments=lambda size: (), stored=many_threads, **options):
    return Feature("threads", size, method, check, arguments, app_size=1, stored=stored, **options)


FEATURES = {
    "rounds": _run("rounds", "rounds", 200),
    "gates": _run("gates", "rounds", 200),
    "calls": _run("calls", "calls in one round", 100),
    "children": _run("children", "child graphs", 100),
    "tools": _run("tools", "tools", 20),
    "results": _run("results", "bytes", 1_000_000, lambda result, size: int(result) == size + 10_000),
    "tokens": _run("tokens", "tokens", 10_000, lambda result, size: result == long_answer(size)),
    "models": _run("models", "pydantic models", 2000, lambda result, size: int(result) == size + 100),
    "pauses": Feature("open pauses", 100, "approve_all", _counted, app="pauses"),
    "history": _on_long_thread("history", _counted),
    "history-states": _on_long_thread("states", lambda result, size: result == 2 * size + 2),
    "fork": _on_long_thread("fork", _counted),
    "new-turn": _on_long_thread("run", _counted),
    "report": _on_long_thread("report", lambda page, size: f"page {size - 1} " in page),
    "draw-run": _on_long_thread("draw", lambda svg, size: "eligibility" in svg),
    "draw": Feature("nodes", 100, "draw", lambda svg, size: f"node_{size - 1}" in svg, lambda size: (), "chain"),
    "threads": _on_many_threads("threads", 10_000),
    "threads-page": _on_many_threads("threads", 10_000, lambda count, size: count == 2, lambda size: (2,), growth=1),
    "prune": _on_many_threads("prune", 10_000),
    "export": _on_many_threads("export", 1000),
    "import": _on_many_threads("restore", 1000, stored=exported_threads),
    "many-runs": Feature("runs", 10_000, "many", _counted, lambda size: (size, "completed"), app_size=1),
    "many-paused": Feature("paused threads", 2000, "many", _counted, lambda size: (size, "paused"), "pauses", 1),
    "help": Feature("", 0, "help", lambda text, size: "Usage: stepgraph" in text, lambda size: (), growth=1),
}
