"""Count the words of each page in a task of its own, then add the counts up."""

import operator
from collections import Counter
from typing import Annotated, TypedDict

from stepgraph import END, START, Runtime, StateGraph


class State(TypedDict):
    pages: list[str]
    counts: Annotated[list[dict[str, int]], operator.add]
    top: list[tuple[str, int]]


def count(page: str) -> dict[str, object]:
    return {"counts": [dict(Counter(page.lower().split()))]}


def total(state: State) -> dict[str, object]:
    words: Counter[str] = Counter()
    for counts in state["counts"]:
        words.update(counts)
    return {"top": words.most_common(2)}


graph = StateGraph(State, input="pages", output="top")
graph.add_node("count", count, each=lambda state: state["pages"], concurrency=2)
graph.add_node("total", total)
graph.add_edge(START, "count").add_edge("count", "total").add_edge("total", END)

run = Runtime(graph).run(["Green tea", "Black tea or green tea", "Coffee"])
print(run.path)
print(run.output)
