"""stepgraph's embedded worker, with its defaults."""

from contextlib import contextmanager
from typing import TypedDict

from benchmarks.background import STEPS, announce, step
from stepgraph import END, START, Ask, Runtime, StateGraph, WaitFor
from stepgraph.workers import Client, run_worker

PATIENCE = 60


class State(TypedDict, total=False):
    kind: str
    reply: str
    count: int


def _wait(state):
    announce("waiting")
    return WaitFor("go", into="reply") if state["kind"] == "signal" else Ask("Go?", into="reply")


def _runtime(job):
    graph = StateGraph(State, output="count")
    graph.add_node("wait", _wait).add_node("step", lambda state: {"count": step(state["count"])})
    graph.add_conditional_edges(
        START, lambda state: "step" if state["kind"] == "submission" else "wait", ["step", "wait"]
    )
    graph.add_edge("wait", "step")
    graph.add_conditional_edges("step", lambda state: "step" if state["count"] < STEPS else END, ["step", END])
    return Runtime(graph, job.database)


def work(job):
    run_worker(_runtime(job), on_ready=lambda: announce("ready"))


class Caller:
    def __init__(self, runtime):
        self._client = Client(runtime)

    def submit(self, name, kind):
        self._client.submit({"kind": kind, "count": 0}, thread=name)

    def reply(self, name, kind):
        if kind == "signal":
            self._client.signal(name, "go", "yes")
        else:
            (pause,) = self._client.runtime.info(name).pauses
            self._client.answer(name, {pause.id: "yes"})

    def result(self, name):
        return self._client.wait(name, PATIENCE).output


@contextmanager
def client(job):
    with _runtime(job) as runtime:
        yield Caller(runtime)
