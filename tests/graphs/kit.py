"""Small graphs whose nodes write their own names to a log."""

import operator
import time
from itertools import pairwise
from typing import Annotated, TypedDict

from stepgraph import END, START, StateGraph


class Log(TypedDict, total=False):
    log: Annotated[list[str], operator.add]
    n: int
    answer: str


def say(word):
    return lambda _: {"log": [word]}


def fail(_):
    raise ValueError("no disk")


def wired(paths, state=Log, **nodes):
    """A graph from paths such as "START a b END, a c END".

    A keyword gives a node's function, or its function and options. Any other node logs its name.
    """
    graph = StateGraph(state)
    for path in paths.split(","):
        names = [{"START": START, "END": END}.get(name, name) for name in path.split()]
        for name in names:
            if name not in (START, END, *graph.nodes):
                node = nodes.pop(name, say(name))
                fn, options = node if isinstance(node, tuple) else (node, {})
                graph.add_node(name, fn, **options)
        for source, target in pairwise(names):
            graph.add_edge(source, target)
    assert not nodes, f"No path names {list(nodes)}."
    return graph


def edges(graph):
    return sorted(str(edge).replace("'", "") for edge in graph.topology().edges)


def steps(run):
    return [checkpoint.nodes for checkpoint in run.history() if checkpoint.kind == "step"]


def wait_until(condition):
    """For what is sure to happen soon, however busy the machine."""
    limit = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < limit
        time.sleep(0.001)
