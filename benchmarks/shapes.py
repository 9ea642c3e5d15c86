"""Graphs that stepgraph and LangGraph both run. They share a vocabulary, so the same code builds them for both.

`library` has `StateGraph`, `START`, `END` and `Send`.
"""

import operator
from dataclasses import make_dataclass
from itertools import pairwise
from typing import Annotated, TypedDict

GROUPS = 10
REVISIONS = 5


class Count(TypedDict):
    count: int


def add_one(state):
    return {"count": state["count"] + 1}


def counter(library, steps):
    graph = library.StateGraph(Count)
    graph.add_node("add", add_one).add_edge(library.START, "add")
    routes = {True: "add", False: library.END}
    return graph.add_conditional_edges("add", lambda state: routes[state["count"] < steps], list(routes.values()))


def chain(library, nodes):
    graph = library.StateGraph(Count)
    names = [f"node_{index}" for index in range(nodes)]
    for name in names:
        graph.add_node(name, add_one)
    for source, target in pairwise([library.START, *names, library.END]):
        graph.add_edge(source, target)
    return graph


WIDE_FIELDS = {"lap": int} | {
    f"{name}_{group}": hint
    for group in range(GROUPS)
    for name, hint in {
        "title": str,
        "log": Annotated[list[str], operator.add],
        "scores": Annotated[dict[str, int], operator.or_],
        "records": list[dict[str, str]],
    }.items()
}


def wide_schema(kind):
    if kind == "dataclass":
        return make_dataclass("Wide", WIDE_FIELDS.items())
    if kind == "pydantic":
        from pydantic import create_model

        return create_model("Wide", **{name: (hint, ...) for name, hint in WIDE_FIELDS.items()})
    return TypedDict("Wide", WIDE_FIELDS)


def wide_input():
    values = {"lap": 0}
    for group in range(GROUPS):
        records = [{"name": f"record {index}", "body": "x" * 100} for index in range(20)]
        values |= {f"title_{group}": "", f"log_{group}": [], f"scores_{group}": {}, f"records_{group}": records}
    return values


def wide_nodes(read):
    """The nodes of one lap, in order. Each reads a few fields and writes a few."""

    def name(state):
        lap = read(state, "lap")
        return {f"title_{lap % GROUPS}": read(state, f"records_{lap % GROUPS}")[lap % 20]["name"]}

    def note(state):
        group = read(state, "lap") % GROUPS
        return {f"log_{group}": [read(state, f"title_{group}")]}

    def score(state):
        lap = read(state, "lap")
        return {f"scores_{lap % GROUPS}": {f"lap {lap}": len(read(state, f"log_{lap % GROUPS}"))}}

    def advance(state):
        return {"lap": read(state, "lap") + 1}

    return [name, note, score, advance]


def wide(library, kind, steps):
    read = operator.getitem if kind == "dict" else getattr
    graph, nodes = library.StateGraph(wide_schema(kind)), wide_nodes(read)
    for node in nodes:
        graph.add_node(node.__name__, node)
    for source, target in pairwise([library.START, *(node.__name__ for node in nodes)]):
        graph.add_edge(source, target)
    laps, onward = steps // len(nodes), ["name", library.END]
    return graph.add_conditional_edges("advance", lambda state: onward[read(state, "lap") >= laps], onward)


def wide_result(steps):
    """The last state, worked out with no library."""
    state, nodes = wide_input(), wide_nodes(operator.getitem)
    for node in nodes * (steps // len(nodes)):
        for name, value in node(state).items():
            reducers = getattr(WIDE_FIELDS[name], "__metadata__", ())
            state[name] = reducers[0](state[name], value) if reducers else value
    return state


class Accounts(TypedDict):
    accounts: dict[str, dict]
    step: int
    total: int


NESTED_STEPS = 30


def nested_input(size):
    def account(index):
        return {"owner": {"name": f"owner {index}", "tags": ["a", "b"]}, "balance": index, "notes": ["x" * 40]}

    return {"accounts": {f"id {index}": account(index) for index in range(size)}, "step": 0, "total": 0}


def nested_node(kind):
    """Each step reads one record. If `kind` is "change", it also returns all the records with that one changed."""

    def visit(state):
        accounts = state["accounts"]
        key = f"id {state['step'] * 37 % len(accounts)}"
        update = {"step": state["step"] + 1, "total": state["total"] + accounts[key]["balance"]}
        if kind == "change":
            update["accounts"] = {**accounts, key: {**accounts[key], "balance": -state["step"]}}
        return update

    return visit


def nested(library, kind):
    graph = library.StateGraph(Accounts)
    graph.add_node("visit", nested_node(kind)).add_edge(library.START, "visit")
    onward = ["visit", library.END]
    return graph.add_conditional_edges("visit", lambda state: onward[state["step"] >= NESTED_STEPS], onward)


def nested_result(size, kind):
    """The last state, worked out with no library."""
    state = nested_input(size)
    for _ in range(NESTED_STEPS):
        state |= nested_node(kind)(state)
    return state


class Batch(TypedDict):
    items: list[int]
    results: Annotated[list[int], operator.add]


class Draft(TypedDict):
    item: int
    revisions: int
    results: Annotated[list[int], operator.add]


async def double(item):
    return {"results": [item * 2]}


def fan_out(library, worker, payload=lambda item: item, routing=lambda router: router):
    """Sends each item to `worker`. `routing` adapts a router to what the library runs fastest under asyncio."""
    graph = library.StateGraph(Batch)
    graph.add_node("work", worker).add_edge("work", library.END)
    send = routing(lambda state: [library.Send("work", payload(item)) for item in state["items"]])
    return graph.add_conditional_edges(library.START, send, ["work"])


def child(library, routing=lambda router: router):
    async def begin(state):
        return {"revisions": 0}

    async def revise(state):
        return {"revisions": state["revisions"] + 1}

    async def finish(state):
        return {"results": [state["item"] * state["revisions"]]}

    graph = library.StateGraph(Draft)
    graph.add_node("begin", begin).add_node("revise", revise).add_node("finish", finish)
    graph.add_edge(library.START, "begin").add_edge("begin", "revise").add_edge("finish", library.END)
    again = routing(lambda state: "revise" if state["revisions"] < REVISIONS else "finish")
    return graph.add_conditional_edges("revise", again, ["revise", "finish"])


def child_input(item):
    return {"item": item, "revisions": -1}


def batch_input(size):
    return {"items": list(range(size)), "results": []}
