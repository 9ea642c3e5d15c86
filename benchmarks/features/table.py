"""The features: what each does, at which size, on which stored threads, and what must come of it."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.features import outside, stores
from benchmarks.features.command_line import CommandLine, Mcp
from benchmarks.features.in_process import Async, AsyncStreamed, Blocking, Streamed
from benchmarks.features.interface import PROMPT
from benchmarks.features.over_http import AgUi, AiSdk, Http, Inspector, Scoped
from benchmarks.job import long_answer

INTERFACES = {
    "blocking": Blocking,
    "async": Async,
    "streamed": Streamed,
    "async streamed": AsyncStreamed,
    "command line": CommandLine,
    "HTTP": Http,
    "HTTP, scoped": Scoped,
    "inspector": Inspector,
    "AI SDK": AiSdk,
    "AG-UI": AgUi,
    "MCP": Mcp,
}
NEW_PROCESS = ("command line",)
"""Each command has to read the state of the thread that it works on."""


def _counted(result, size):
    return int(result) == size


def _gives(expected):
    return lambda result, size: int(result) == expected


def _is_long_answer(result, size):
    return result == long_answer(size)


def _with(*arguments):
    return lambda size: arguments


def _with_size(*more):
    return lambda size: (size, *more)


class Feature(NamedTuple):
    """One call of an interface's method, at a size and at ten times that size.

    Attributes:
        unit: What the size counts.
        size: The smaller size.
        app: The graph, as `Setup` names it.
        method: The interface's method.
        arguments: Gives its arguments for a size.
        check: Says whether a result is right for a size.
        app_size: The graph's size, if it is not the feature's.
        stored: Fills the store first, as in `stores`.
        growth: How many times larger the job itself is at the larger size.
        reads_all: The interfaces that have to go through all that is stored, so that their job grows with it.
        is_repeated: Whether the call is made once to warm up, and then measured several times.
        figure: What is measured: "time", "CPU time" or "bytes written".
        is_encrypted: Whether the store has a key.
        holds_memory: Whether peak memory must be about the same at both sizes.
        is_long: Whether it takes minutes, and so runs only on request.
    """

    unit: str
    size: int
    app: str = "rounds"
    method: str = "run"
    arguments: Callable = _with()
    check: Callable = _counted
    app_size: int | None = None
    stored: Callable | None = None
    growth: int = 10
    reads_all: tuple[str, ...] = ()
    is_repeated: bool = False
    figure: str = "time"
    is_encrypted: bool = False
    holds_memory: bool = False
    is_long: bool = False


def _through_provider(app):
    return Feature("tokens", 800, app, "run", lambda size: [f"Fetch 1 pages in {size} words."], _is_long_answer)


def _on_long_run(method, check=_counted, **options):
    return Feature("rounds", 100, method=method, check=check, stored=stores.first_turn("rounds"), **options)


def _on_threads(method, size=300, **options):
    return Feature("threads", size, method=method, app_size=1, **{"stored": stores.many_threads} | options)


def _new_threads(size, app, status, **options):
    return Feature(f"{status} threads", size, app, "many", _with_size(status), app_size=1, **options)


def _whatever_is_stored(unit, size, app, method, arguments, check, stored, **options):
    """The job is the same at both sizes, so in a process that has done it once, the time should be too."""
    return Feature(unit, size, app, method, arguments, check, stored=stored, growth=1, is_repeated=True, **options)


def _late_in_a_chat(method, *arguments, check=None, reads_all=NEW_PROCESS):
    return _whatever_is_stored(
        "earlier turns",
        200,
        "chat",
        method,
        _with(*arguments),
        check or _gives(1),
        stores.long_chat,
        reads_all=reads_all,
    )


def _among_others(method, unit, size, app, stored, *arguments):
    return _whatever_is_stored(unit, size, app, method, _with(*arguments), _gives(1), stored, app_size=1)


RUNS = {
    "rounds": Feature("rounds", 40),
    "encrypted": Feature("rounds", 20, is_encrypted=True),
    "gates": Feature("rounds", 20, "gates"),
    "summaries": Feature("rounds", 20, "summaries"),
    "calls": Feature("calls in one round", 50, "calls"),
    "calls-in-turn": Feature("calls, one after another", 50, "calls_in_turn"),
    "children": Feature("child graphs", 20, "children"),
    "tools": Feature("tools", 20, "tools"),
    "results": Feature("bytes", 1_000_000, "results", check=lambda result, size: int(result) == size + 10_000),
    "tokens": Feature("tokens", 800, "tokens", check=_is_long_answer),
    "images": Feature("images", 20, "images"),
    "models": Feature("pydantic models", 200, "models", check=lambda result, size: int(result) == size + 100),
    "records": Feature(
        "items, of which a turn changes one", 500, "records", stored=stores.first_turn("records"), is_repeated=True
    ),
    "records-bytes": _whatever_is_stored(
        "items", 500, "records", "run", _with(), _counted, stores.first_turn("records"), figure="bytes written"
    ),
    "into-dict": Feature("tasks", 500, "into_dict"),
    "into-set": Feature("tasks", 500, "into_set"),
    "into-messages": Feature("tasks", 500, "into_messages"),
}

OTHER_PEOPLES_PARTS = {
    "openai": _through_provider("openai"),
    "responses": _through_provider("responses"),
    "anthropic": _through_provider("anthropic"),
    "foreign-history": Feature(
        "rounds of OpenAI's, sent to Anthropic",
        50,
        "anthropic",
        "run_history",
        lambda size: [outside.openai_history(size)],
        lambda result, size: result == long_answer(1),
    ),
    "mcp-tools": Feature("calls", 5, "mcp_tools"),
    "langchain-tools": Feature("calls", 10, "langchain_tools"),
    "langchain-model": Feature("tokens", 100, "langchain_model", check=_is_long_answer),
    "import-langgraph": _on_threads("import_langgraph", 30, stored=stores.langgraph_threads),
    "memory-put": Feature("notes", 200, "recall", "remember", _with_size()),
    "memory-search": Feature(
        "notes", 1000, "recall", "run", _with("note 1"), _gives(1), stored=stores.notes, is_repeated=True
    ),
}

WAITING = {
    "pauses": Feature("open pauses", 50, "pauses", "answer_all"),
    "approvals": Feature("approvals, one after another", 10, "approved_rounds", "answer_all"),
    "quorum": Feature("calls that two people approve", 30, "quorum", "approve_twice"),
    "always": Feature("calls after one approval", 30, "approved_rounds", "approve_always"),
    "questions": Feature("questions from tools", 10, "questions", "answer_all", _with(PROMPT, "yes")),
    "signals": Feature("signals", 20, "signals", "signals", _with_size()),
    "background": Feature("submitted runs", 20, "rounds", "background", _with_size(), app_size=1),
    "timers": Feature("threads that sleep", 20, "timers", "background", _with_size(), app_size=1),
    "followers": _whatever_is_stored(
        "idle followers", 20, "rounds", "idle", _with_size(), _counted, None, app_size=1, figure="CPU time"
    ),
    "schedule": Feature("new schedules", 100, "rounds", "schedule", _with_size(), app_size=1),
    "schedules": Feature("schedules", 100, "rounds", "schedules", app_size=1, stored=stores.schedules),
    "undo": Feature(
        "tasks",
        50,
        "undoable",
        "undo",
        stored=stores.first_turn("undoable"),
    ),
}

CHATS = {
    "turns": Feature("turns", 15, "chat", "turns", _with_size()),
    "queue": Feature("queued inputs", 20, "chat", "write_while_paused", _with_size("queue")),
    "steer": Feature("steering inputs", 20, "chat", "write_while_paused", _with_size("steer")),
    "stop": Feature("tokens", 500, "unending", "stop", _with_size()),
    "later-turns": _whatever_is_stored(
        "bytes of an earlier result",
        5_000_000,
        "download",
        "run",
        _with("1"),
        _gives(1),
        stores.first_turn("download"),
        reads_all=NEW_PROCESS,
    ),
    "late-turn": _late_in_a_chat("run", "1"),
    # AG-UI's reply to an answer opens with the whole conversation.
    "late-approval": _late_in_a_chat("answer_all", "refund", reads_all=(*NEW_PROCESS, "AG-UI")),
    "late-signal": _late_in_a_chat("signal"),
    "late-undo": _late_in_a_chat("undo", "book"),
    "late-picture": _late_in_a_chat("draw_run", check=lambda svg, size: "eligibility" in svg),
    "late-history": _late_in_a_chat("newest", check=lambda count, size: count in (1, 2)),
    "late-notice": _late_in_a_chat("look_up_answer"),
    "transcript": Feature(
        "turns", 200, "chat", "transcript", check=lambda count, size: count == 2 * size, stored=stores.long_chat
    ),
}

VIEWS = {
    "history": _on_long_run("history"),
    # Ten times the checkpoints each give a copy of ten times the messages.
    "history-states": _on_long_run("states", lambda result, size: result == 2 * size + 2, growth=100),
    "events": _on_long_run("events", lambda count, size: count == 3 * size + 3),
    "fork": _on_long_run("fork"),
    "report": _on_long_run("report", lambda page, size: f"page {size - 1} " in page),
    "report-keys": Feature(
        "keys",
        200,
        "keys",
        "report",
        check=lambda page, size: f"{size}" in page and len(page) < 500_000 + 2000 * size,
        stored=stores.first_turn("keys"),
    ),
    "draw-run": _on_long_run("draw_run", lambda svg, size: "eligibility" in svg),
    "draw": Feature("nodes", 50, "chain", "draw_graph", check=lambda svg, size: f"node_{size - 1}" in svg),
    "audit": Feature("calls", 100, "pauses", "audit", stored=stores.first_turn("pauses", "answer_all")),
    "compare": _on_threads("compare", 30),
}

STORES = {
    "threads": _on_threads("threads", 1000),
    "threads-page": _among_others("threads", "threads", 1000, "rounds", stores.many_threads, 1),
    "all-pauses": _on_threads("pauses", app="pauses", stored=stores.paused_threads),
    "pauses-page": _among_others("pauses", "open pauses", 2000, "pauses", stores.paused_threads, 1),
    "search": _on_threads("search", 1000, check=_gives(0)),
    "costs": _on_threads("costs"),
    # To leave no trace of the thread, it has to look through the whole file.
    "delete": _among_others("delete", "other threads", 1000, "rounds", stores.many_threads)._replace(growth=10),
    "prune": _on_threads("prune", 1000),
    "erase": _on_threads("erase"),
    "backup": _on_threads("backup"),
    "rekey": _on_threads("rekey"),
    "export": _on_threads("export"),
    "import": _on_threads("restore", stored=stores.exported_threads),
    "new-threads": _new_threads(50, "rounds", "completed"),
    "help": Feature("", 0, method="help", check=lambda text, size: "Usage: stepgraph" in text, growth=1),
    "many-runs": _new_threads(10_000, "rounds", "completed", holds_memory=True, is_long=True),
    "many-paused": _new_threads(2000, "pauses", "paused", holds_memory=True, is_long=True),
}

FEATURES = RUNS | OTHER_PEOPLES_PARTS | WAITING | CHATS | VIEWS | STORES
