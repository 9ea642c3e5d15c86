"""The workloads: who enters each, what the result must be, and the project's goal for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks import shapes
from benchmarks.job import ANSWER, fetch, long_answer


class Contestant(NamedTuple):
    library: str
    module: str
    variant: str = ""

    def __str__(self):
        return f"{self.library} ({self.variant})" if self.variant else self.library


OURS = Contestant("stepgraph", "ours")
OTHER_CLIENTS = [OURS._replace(variant=name) for name in ("DashScope", "Anthropic", "Responses")]
FLOOR = Contestant("floor", "floor")
LANGGRAPH = Contestant("LangGraph", "langgraph")
DELTA = LANGGRAPH._replace(variant="delta")
CHECKPOINTS = LANGGRAPH._replace(variant="checkpoints")
BURR = Contestant("Burr", "burr")
PYDANTIC_AI = Contestant("pydantic-ai", "pydantic_ai")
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


EXPECTED = {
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


def _shape(name, title, function, others=(LANGGRAPH, CHECKPOINTS), **settings):
    return Workload(name, title, function, others, (Ahead(10, "LangGraph"),), settings)


def _remote(name, title, count, **settings):
    function = "remote_concurrent" if "conversations" in settings else "remote"
    small = {key: min(value, 5) for key, value in settings.items() if key != "streamed"}
    # The delta channel matters only to a long history.
    others = (*OTHER_CLIENTS, LANGGRAPH, *([DELTA] if settings["size"] > 1 else []), PYDANTIC_AI)
    return Workload(name, title, function, others, (Ahead(2),), settings, small, count)


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload(
            "counter",
            "Counter, 1,000 steps in memory, per step",
            "counter",
            (BURR, PYDANTIC_GRAPH, AGENT_FRAMEWORK, LANGGRAPH, LLAMA_INDEX, FLOOR),
            (Ahead(4, "Burr"),),
            {"size": 1000},
        ),
        Workload(
            "counter-sqlite",
            "Counter, 1,000 steps on SQLite, per step",
            "counter",
            (BURR, LANGGRAPH, FLOOR),
            (Within(1.25),),
            {"size": 1000},
            sqlite=True,
        ),
        Workload(
            "rounds",
            "100 rounds in memory, per round",
            "rounds",
            (BURR, LANGGRAPH, DELTA, PYDANTIC_AI),
            (Ahead(10, "Burr"), Ahead(30, "LangGraph")),
            {"size": 100},
        ),
        Workload(
            "rounds-sqlite",
            "100 rounds on SQLite, per round",
            "rounds",
            (BURR, LANGGRAPH, DELTA, FLOOR),
            (Ahead(4), Under(0.3e6)),
            {"size": 100},
            sqlite=True,
        ),
        Workload(
            "rounds-sqlite-long",
            "1,000 rounds on SQLite, per round",
            "rounds",
            (LANGGRAPH, DELTA, FLOOR),
            (Within(1.5, "rounds-sqlite"), Under(3e6)),
            {"size": 1000},
            {"size": 40},
            sqlite=True,
        ),
        Workload(
            "fan-out",
            "Fan-out to 1,000 async tasks, per task",
            "fan_out",
            (PYDANTIC_GRAPH, LANGGRAPH, FLOOR),
            (Ahead(20, "pydantic-graph"),),
            {"size": 1000},
        ),
        Workload(
            "concurrent",
            "200 conversations of 5 rounds at once on SQLite",
            "concurrent",
            (LANGGRAPH, DELTA),
            (Ahead(20, "LangGraph"),),
            {"size": 5, "conversations": 200},
            {"conversations": 5},
            _once,
            sqlite=True,
        ),
        Workload(
            "reopen",
            "Reopen a stored thread of 200 rounds",
            "reopen",
            (LANGGRAPH, DELTA),
            (Ahead(2, "LangGraph"),),
            {"size": 200},
            count=_once,
            sqlite=True,
        ),
        Workload(
            "new-process",
            "New process: import, build, one round",
            "new_process",
            (BURR, PYDANTIC_AI, LANGGRAPH, FLOOR),
            (Ahead(3, "LangGraph"),),
            {"size": 1},
            {},
        ),
        _shape("chain", "Chain of 1,000 nodes, per node", "chain", size=1000),
        _shape("chain-build", "Building that chain, per node", "build_chain", (LANGGRAPH,), size=1000),
        *(
            _shape(f"wide-{schema}", f"41 fields as {words}, per step", "wide_state", size=400, schema=schema)
            for schema, words in {"dict": "a dict", "dataclass": "a dataclass", "pydantic": "a pydantic model"}.items()
        ),
        _shape("children", "Fan-out to 100 child graphs, per child", "children", size=100),
        _remote("http-long", "HTTP, 100 rounds, CPU per round", _requests, size=100),
        _remote("http-long-streamed", "HTTP, 100 rounds streamed, CPU per round", _requests, size=100, streamed=True),
        _remote("http-tokens", "HTTP, 2,000 tokens, CPU per token", _tokens, size=0, words=2000, streamed=True),
        _remote("http-many", "HTTP, 500 at once, CPU per round", _requests, size=1, conversations=500),
        _remote(
            "http-many-streamed",
            "HTTP, 500 at once streamed, CPU per round",
            _requests,
            size=1,
            conversations=500,
            streamed=True,
        ),
        _remote(
            "http-many-tokens",
            "HTTP, 500 at once with 50 tokens each, CPU per token",
            _tokens,
            size=0,
            words=50,
            conversations=500,
            streamed=True,
        ),
    )
}
