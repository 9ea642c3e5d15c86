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


def _first_turn(app, method="run"):
    def store(size, database):
        with closing(Blocking(app, size, database)) as interface:
            getattr(interface, method)(THREAD)

    store.__name__ = app
    return store


def long_chat(size, database):
    with closing(Blocking("chat", size, database)) as interface:
        interface.turns(THREAD, size)


def paused_threads(size, database):
    with closing(Async("pauses", 1, database)) as interface:
        interface.many(size, "paused")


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
    how much the job itself grows. If it is `warm`, the method is called once before it is timed.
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
    warm: bool = False


def _counted(result, size):
    return int(result) == size


def _run(app, unit, size, check=_counted):
    return Feature(unit, size, "run", check, app=app)


def _on_long_thread(method, check, **options):
    return Feature("rounds", 200, method, check, stored=long_thread, **options)


def _on_many_threads(method, size, check=_counted, arguments=lambda size: (), stored=many_threads, **options):
    return Feature("threads", size, method, check, arguments, app_size=1, stored=stored, **options)


def _repeated(app, unit, size, method, *more):
    return Feature(unit, size, method, _counted, lambda size: (THREAD, size, *more), app)


def _gives(expected):
    return lambda result, size: int(result) == expected


def _whatever_is_stored(unit, size, method, arguments, expected, app, stored):
    """The job is the same at both sizes, so in a process that has done it once, the time should be too."""
    return Feature(unit, size, method, _gives(expected), lambda size: arguments, app, None, stored, 1, warm=True)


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
    "records": _run("records", "records, of which each step changes one", 500, _gives(20)),
    "into-dict": _run("into_dict", "tasks", 2000),
    "into-set": _run("into_set", "tasks", 2000),
    "into-messages": _run("into_messages", "tasks", 2000),
    "images": _run("images", "images", 30),
    "turns": _repeated("chat", "turns", 100, "turns"),
    "ai-sdk": Feature("turns", 100, "chat", _counted, lambda size: ("ai-sdk", size), "chat"),
    "ag-ui": Feature("turns", 100, "chat", _counted, lambda size: ("ag-ui", size), "chat"),
    "signals": _repeated("signals", "signals", 100, "signals"),
    "queue": _repeated("chat", "queued inputs", 100, "drain", "queue"),
    "steer": _repeated("chat", "steering inputs", 100, "drain", "steer"),
    "undo": Feature("tasks", 100, "undo", _counted, app="undoable", stored=_first_turn("undoable")),
    "audit": Feature("calls", 100, "audit", _counted, lambda size: (), stored=_first_turn("pauses", "approve_all")),
    "schedules": Feature("schedules", 100, "schedules", _counted, lambda size: (size,), app_size=1),
    "later-turns": _whatever_is_stored(
        "bytes", 5_000_000, "turns", (THREAD, 20), 20, "download", _first_turn("download")
    ),
    "history-end": _whatever_is_stored("turns", 200, "newest", (THREAD,), 2, "chat", long_chat),
    "pauses-page": _whatever_is_stored("open pauses", 2000, "pauses", (1,), 1, "chat", paused_threads),
    "report-keys": Feature(
        "keys", 200, "report", lambda page, size: f'"{size - 1}"' in page, app="keys", stored=_first_turn("keys")
    ),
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
    "compare": _on_many_threads("compare", 100),
    "erase": _on_many_threads("erase", 1000),
    "backup": _on_many_threads("backup", 1000),
    "rekey": _on_many_threads("rekey", 1000),
    "export": _on_many_threads("export", 1000),
    "import": _on_many_threads("restore", 1000, stored=exported_threads),
    "many-runs": Feature("runs", 10_000, "many", _counted, lambda size: (size, "completed"), app_size=1),
    "many-paused": Feature("paused threads", 2000, "many", _counted, lambda size: (size, "paused"), "pauses", 1),
    "help": Feature("", 0, "help", lambda text, size: "Usage: stepgraph" in text, lambda size: (), growth=1),
}
