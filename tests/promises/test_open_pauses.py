"""What must hold while a step stays open because one of its tasks waits."""

from typing import TypedDict

import pytest

from stepgraph import END, START, Ask, Node, NodeError, PauseError, Runtime, StateGraph, StillOpen, WaitFor


class State(TypedDict, total=False):
    items: list[int]
    answer: str
    count: int


def side_by_side(**nodes):
    graph = StateGraph(State)
    for name, node in nodes.items():
        graph.add_node(name, node).add_edge(START, name).add_edge(name, END)
    return graph


def test_a_change_in_place_is_reported_although_a_sibling_waits():
    def change(state):
        state["items"].append(2)

    runtime = Runtime(side_by_side(ask=lambda _: Ask("Well?", into="answer"), change=change))
    with pytest.raises(NodeError, match=r"'change'.*'items' was changed and not returned"):
        runtime.run({"items": [1]}, thread="t")
    assert runtime.get("t").state["items"] == [1]


def test_a_returned_change_is_kept_although_a_sibling_waits():
    def change(state):
        state["items"].append(2)
        return {"items": state["items"]}

    runtime = Runtime(side_by_side(ask=lambda _: Ask("Well?", into="answer"), change=change))
    (pause,) = runtime.run({"items": [1]}, thread="t").pauses
    assert runtime.resume("t", {pause.id: "yes"}).state == {"items": [1, 2], "answer": "yes"}


class TwoVotes(Node):
    def call(self, state, ctx):
        return WaitFor("vote")

    def on_answer(self, item, question, answer, ctx):
        return {"count": 2} if ctx.answering.earlier else StillOpen({})


def test_a_signal_that_left_its_pause_open_does_not_count_again(tmp_path):
    with Runtime(side_by_side(votes=TwoVotes()), tmp_path / "runs.db") as runtime:
        runtime.run(thread="t")
        for _ in range(2):
            runtime.signal("t", "vote", request_id="first")
            assert runtime.resume("t").status == "paused"
        runtime.signal("t", "vote", request_id="second")
        assert runtime.resume("t").state == {"count": 2}


class Picky(Node):
    def call(self, state, ctx):
        return Ask("Well?", timeout=0)

    def on_answer(self, item, question, answer, ctx):
        raise PauseError("Say something.")


def test_a_default_that_its_node_refuses_names_the_way_out():
    runtime = Runtime(side_by_side(ask=Picky()))
    runtime.run(thread="t")
    with pytest.raises(PauseError, match=r"Say something\. That answer is the pause's default.*cancel the turn"):
        runtime.resume("t")
    assert runtime.cancel("t").status == "cancelled"
