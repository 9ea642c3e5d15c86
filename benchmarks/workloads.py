"""The workloads: who enters each, what the result must be, and the project's goal for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks import background, chat_protocols, shapes
from benchmarks.job import ANSWER, TIMED_TURNS, answer_to, fetch, long_answer, question


class Contestant(NamedTuple):
    library: str
    module: str
    variant: str = ""

    def __str__(self):
        return f"{self.library} ({self.variant})" if self.variant else self.library


OURS = Contestant("stepgraph", "ours")
OTHER_CLIENTS = [OURS._replace(variant=name) for name in ("DashScope", "Anthropic", "Responses")]
ENCRYPTED = OURS._replace(variant="encrypted")
FLOOR = Contestant("floor", "floor")
LANGGRAPH = Contestant("LangGraph", "langgraph")
DELTA = LANGGRAPH._replace(variant="delta")
CHECKPOINTS = LANGGRAPH._replace(variant="checkpoints")
BURR = Contestant("Burr", "burr")
PYDANTIC_AI = Contestant("pydantic-ai", "pydantic_ai")
OTHER_PYDANTIC_AI = [PYDANTIC_AI._replace(variant=name) for name in ("Anthropic", "Responses")]
DBOS = Contestant("DBOS", "dbos")
PYDANTIC_GRAPH = Contestant("pydantic-graph", "pydantic_graph")
AGENT_FRAMEWORK = Contestant("Agent Framework", "agent_framework")
LLAMA_INDEX = Contestant("LlamaIndex", "llama_index")


class Ahead(NamedTuple):
    """Ours is this many times as fast as the library's best set-up. With no library, as the best of all peers."""

    factor: float
    library: str | None = None


class Within(NamedTuple):
    """Ours takes at most this many times the floor's time, or our own on another workload."""

    factor: float
    workload: str | None = None


class Overhead(NamedTuple):
    """Each other set-up of ours takes at most this many times as long as the default one."""

    factor: float


class Below(NamedTuple):
    """Ours takes less than this many seconds."""

    seconds: float


class Under(NamedTuple):
    """The database takes fewer bytes than this."""

    size: float


@dataclass(frozen=True)
class Workload:
    """`function` is the name of each contestant's function, and `settings` are its `Job`'s.

    `small` replaces settings for the warm-up and for a quick run. Times are divided by `count(settings)`.
    """

    name: str
    title: str
    function: str
    others: tuple
    goals: tuple
    settings: dict
    small: dict = field(default_factory=lambda: {"size": 20})
    count: Callable = lambda settings: settings["size"]
    sqlite: bool = False
    postgres: bool = False

    @property
    def contestants(self):
        return (OURS, *self.others)

    @property
    def remote(self):
        return self.function.startswith("remote")

    def sized(self, small):
        return self.settings | (self.small if small else {})


def _transcript(job, answer=ANSWER):
    return [*map(fetch, range(job.size)), answer]


def _conversations(job):
    """Each conversation's tool results and answer, and the tokens that its listener hears."""
    answer = long_answer(job.words) if job.url else ANSWER
    return [(_transcript(job, answer), answer.split() if job.streamed else [])] * job.conversations


def _timed_turns(settings):
    return 1 if settings.get("kind") == "cold" else TIMED_TURNS


def _answers(job):
    """After each timed turn, the length of the chat and its last answer."""
    if job.kind == "cold":
        return [(2 * job.size + 2, answer_to(question(job.size + 1)))]
    return [(2 * turn + 2, answer_to(question(turn))) for turn in range(job.size + 1, job.size + 1 + TIMED_TURNS)]


EXPECTED = {
    **dict.fromkeys(["many_runs", "pick_up"], lambda job: [background.STEPS] * job.size),
    "idle": lambda job: [background.STEPS],
    "turns": _answers,
    "nested": lambda job: shapes.nested_result(job.size, job.kind),
    "front_end": lambda job: [[chat_protocols.WORD] * job.words] * job.conversations,
    **dict.fromkeys(["counter", "chain", "build_chain"], lambda job: job.size),
    **dict.fromkeys(["rounds", "reopen", "new_process"], _transcript),
    **dict.fromkeys(["concurrent", "remote", "remote_concurrent"], _conversations),
    "wide_state": lambda job: shapes.wide_result(job.size),
    "fan_out": lambda job: [item * 2 for item in range(job.size)],
    "children": lambda job: [item * shapes.REVISIONS for item in range(job.size)],
}


def is_right(workload, job, result):
    expected = EXPECTED[workload.function]
    if expected is _conversations:
        result = [(transcript, [token.strip() for token in tokens if token]) for transcript, tokens in result]
    return result == expected(job)


def _once(settings):
    return 1


def _requests(settings):
    return settings.get("conversations", 1) * (settings["size"] + 1)


def _tokens(settings):
    return settings.get("conversations", 1) * settings["words"]


def _all_rounds(settings):
    return settings["conversations"] * settings["size"]


def _shape(name, title, function, **settings):
    return Workload(name, title, function, (LANGGRAPH, CHECKPOINTS), (Ahead(10, "LangGraph"),), settings)


def _remote(name, title, count, **settings):
    function = "remote_concurrent" if "conversations" in settings else "remote"
    small = {key: min(value, 5) for key, value in settings.items() if key != "streamed"}
    others = (*OTHER_CLIENTS, LANGGRAPH, PYDANTIC_AI, *OTHER_PYDANTIC_AI)
    return Workload(name, title, function, others, (Ahead(4),), settings, small, count)


def _turns(name, title, others, goals, **settings):
    return Workload(name, title, "turns", others, goals, settings, {"size": 12}, _timed_turns, sqlite=True)


def _nested(kind, title):
    settings = {"size": 2000, "kind": kind}
    return Workload(
        f"nested-{kind}", title, "nested", (LANGGRAPH,), (), settings, count=lambda _: shapes.NESTED_STEPS, sqlite=True
    )


def _front_end(protocol):
    return Workload(
        protocol,
        f"/{protocol}, 200 clients, server CPU per token",
        "front_end",
        (PYDANTIC_AI,),
        (Ahead(4),),
        {"size": 0, "kind": protocol, "conversations": 200, "words": 300},
        {"conversations": 2, "words": 5},
        _tokens,
    )


def _background(name, title, function, goals, settings, *, postgres=False):
    small = {"size": 1}
    return Workload(name, title, function, (DBOS,), goals, settings, small, sqlite=not postgres, postgres=postgres)


def _pick_up(kind, *, postgres=False):
    title = f"From a stored {kind} to its task, {'PostgreSQL' if postgres else 'SQLite'}"
    name = f"{kind}-postgres" if postgres else kind
    return _background(name, title, "pick_up", (Ahead(10),), {"size": 6, "kind": kind}, postgres=postgres)


def _langgraph(*variants):
    return tuple(LANGGRAPH._replace(variant=variant) for variant in variants)


LONG_CHATS = (
    _turns("turn", "A new turn on a chat of 1,000, SQLite", (LANGGRAPH, DELTA), (Ahead(20),), size=1000),
    _turns("turn-cold", "That turn, with nothing cached", (LANGGRAPH,), (), size=1000, kind="cold"),
    _turns("window", "A new turn on a chat of 100, window=20", (), (), size=100, kind="window"),
    _turns(
        "window-long",
        "A new turn on a chat of 10,000, window=20",
        (),
        (Within(3, "window"),),
        size=10_000,
        kind="window",
    ),
    Workload(
        "reopen",
        "Read a stored thread of 200 rounds",
        "reopen",
        (LANGGRAPH, DELTA),
        (Ahead(2),),
        {"size": 200},
        count=_once,
        sqlite=True,
    ),
)

ON_SQLITE = (
    Workload(
        "counter-sqlite",
        "A step on SQLite",
        "counter",
        (BURR, LANGGRAPH, DBOS, FLOOR),
        (Ahead(5, "DBOS"), Within(1.25)),
        {"size": 1000},
        sqlite=True,
    ),
    Workload(
        "rounds-sqlite",
        "A round on SQLite, of 100",
        "rounds",
        (BURR, LANGGRAPH, DELTA, FLOOR),
        (Ahead(5), Under(0.3e6)),
        {"size": 100},
        sqlite=True,
    ),
    Workload(
        "rounds-sqlite-long",
        "A round on SQLite, of 1,000",
        "rounds",
        (DELTA, FLOOR),
        (Within(1.5, "rounds-sqlite"), Under(3e6)),
        {"size": 1000},
        {"size": 40},
        sqlite=True,
    ),
    Workload(
        "encrypted",
        "A round on SQLite, with and without a key",
        "rounds",
        (ENCRYPTED,),
        (Overhead(1.15),),
        {"size": 100},
        sqlite=True,
    ),
    Workload(
        "concurrent",
        "200 conversations of 5 rounds at once, SQLite",
        "concurrent",
        (LANGGRAPH, DELTA),
        (Ahead(25),),
        {"size": 5, "conversations": 200},
        {"conversations": 5},
        _once,
        sqlite=True,
    ),
    _nested("read", "A step that reads 1 of 2,000 records, SQLite"),
    _nested("change", "A step that changes 1 of 2,000 records, SQLite"),
)

ON_POSTGRES = (
    Workload("counter-postgres", "A step on PostgreSQL", "counter", (DBOS, FLOOR), (), {"size": 300}, postgres=True),
    Workload(
        "rounds-postgres",
        "A round on PostgreSQL, of 100",
        "rounds",
        (LANGGRAPH, *_langgraph("delta", "pipeline, delta"), FLOOR),
        (Ahead(5),),
        {"size": 100},
        postgres=True,
    ),
    Workload(
        "concurrent-postgres",
        "A round on PostgreSQL, 100 threads at once",
        "concurrent",
        _langgraph("pool", "pool, delta"),
        (Ahead(12),),
        {"size": 10, "conversations": 100},
        {"size": 2, "conversations": 5},
        _all_rounds,
        postgres=True,
    ),
)

IN_THE_BACKGROUND = (
    _background("background", "A background run, of 300, SQLite", "many_runs", (Ahead(5),), {"size": 300}),
    _background(
        "background-postgres", "A background run, of 300, PostgreSQL", "many_runs", (), {"size": 300}, postgres=True
    ),
    *map(_pick_up, ("submission", "signal", "answer")),
    _pick_up("submission", postgres=True),
    _pick_up("signal", postgres=True),
    _background("idle", "An idle worker, CPU per second, SQLite", "idle", (Below(0.01),), {"size": 4}),
)

OVER_HTTP = (
    _remote("http-long", "HTTP, 100 rounds, CPU per round", _requests, size=100),
    _remote("http-long-streamed", "HTTP, 100 rounds streamed, CPU per round", _requests, size=100, streamed=True),
    _remote("http-tokens", "HTTP, 2,000 tokens, CPU per token", _tokens, size=0, words=2000, streamed=True),
    _remote("http-many", "HTTP, 500 at once, CPU per round", _requests, size=1, conversations=500),
    _remote(
        "http-many-tokens",
        "HTTP, 200 streams at once, CPU per token",
        _tokens,
        size=0,
        words=50,
        conversations=200,
        streamed=True,
    ),
    *map(_front_end, ("ai-sdk", "ag-ui")),
)

IN_MEMORY = (
    Workload(
        "counter",
        "A step in memory",
        "counter",
        (BURR, PYDANTIC_GRAPH, AGENT_FRAMEWORK, LANGGRAPH, LLAMA_INDEX, FLOOR),
        (Ahead(3, "Burr"),),
        {"size": 1000},
    ),
    Workload(
        "rounds",
        "A round in memory",
        "rounds",
        (BURR, LANGGRAPH, DELTA, PYDANTIC_AI),
        (Ahead(6, "Burr"),),
        {"size": 100},
    ),
    Workload(
        "fan-out",
        "A task of a fan-out to 1,000",
        "fan_out",
        (PYDANTIC_GRAPH, LANGGRAPH, FLOOR),
        (Ahead(12, "pydantic-graph"),),
        {"size": 1000},
    ),
    _shape("children", "A child graph of a fan-out to 100", "children", size=100),
    *(
        _shape(f"wide-{kind}", f"A step over 41 fields, as {words}", "wide_state", size=400, kind=kind)
        for kind, words in {"dict": "a dict", "dataclass": "a dataclass", "pydantic": "a pydantic model"}.items()
    ),
    _shape("chain", "A node of a chain of 1,000", "chain", size=1000),
    Workload("chain-build", "Building that chain, per node", "build_chain", (LANGGRAPH,), (Ahead(2),), {"size": 1000}),
    Workload(
        "new-process",
        "New process: import, build, one round",
        "new_process",
        (BURR, PYDANTIC_AI, LANGGRAPH, FLOOR),
        (Ahead(1, "Burr"),),
        {"size": 1},
        {},
    ),
)

WORKLOADS = {
    workload.name: workload
    for workload in (*LONG_CHATS, *ON_SQLITE, *ON_POSTGRES, *IN_THE_BACKGROUND, *OVER_HTTP, *IN_MEMORY)
}
