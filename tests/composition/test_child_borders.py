"""What a child graph hands back, and what it must not take with it when it is cancelled or fails."""

import threading
from typing import Annotated, TypedDict

import pytest

from stepgraph import Ask, Message, Respond, Runtime, StateError, ToolCall, add_messages, tool_loop
from stepgraph import OutcomeUnknownError as Unknown
from stepgraph.testing import ScriptedModel
from tests.graphs.kit import fail, wired


class Chat(TypedDict):
    messages: Annotated[list[Message], add_messages]


class Plain(TypedDict, total=False):
    log: list[str]
    answer: str


def pay() -> str:
    return "paid"


def agent(function=pay, **options):
    model = ScriptedModel(lambda seen: "done" if seen[-1].role == "tool" else ToolCall(function.__name__))
    return tool_loop(model, [function], **options)


def said(run):
    return [message.content for message in run.state["messages"] if message.content]


def test_cancelling_one_agent_keeps_its_siblings_results_and_the_callers_update(way):
    graph = wired("START a END, START b END", Chat, a=agent(), b=agent(approve=["pay"]))
    way.runtime(graph).run({"messages": ["hi"]}, thread="t")
    way.runtime(graph).update("t", {"messages": ["note"]})
    not_run = "This call was not run: the turn was cancelled."
    assert said(way.runtime(graph).cancel("t")) == ["hi", "note", "paid", "done", not_run]


def test_agents_side_by_side_may_each_reword_their_own_errors():
    def broken() -> str:
        raise ValueError

    agents = {name: agent(broken, on_tool_error=lambda call, failure: "sorry") for name in "ab"}
    run = Runtime(wired("START a END, START b END", Chat, **agents)).run({"messages": ["hi"]})
    assert said(run) == ["hi", "sorry", "done", "sorry", "done"]


@pytest.mark.parametrize("write", [lambda old: [*old, "c"], lambda old: ["c"], sorted])
def test_a_child_without_the_reducer_cannot_write_the_field(way, write):
    graph = wired("START child END", child=wired("START a END", Plain, a=lambda state: {"log": write(state["log"])}))
    with pytest.raises(StateError, match="Give the child's field the parent's reducer"):
        way.runtime(graph).run({"log": ["b", "a"]}, thread="t")
    assert way.runtime(graph).get("t").state["log"] == ["b", "a"]


def test_passing_a_list_along_adds_nothing_and_an_equal_new_one_is_refused(way):
    def run(node):
        return way.runtime(wired("START child END", child=wired("START a END", Plain, a=node))).run({"log": ["a"]})

    assert run(lambda state: {**state, "answer": "x"}).state["log"] == ["a"]
    with pytest.raises(StateError, match="Give the child's field the parent's reducer"):
        run(lambda _: {"log": ["a"]})


@pytest.mark.parametrize("in_doubt", [True, False])
def test_an_error_edge_waits_until_the_childs_effects_are_known(way, in_doubt):
    def charge(_):
        charged.append(1)
        failed.wait(10)
        if in_doubt:
            raise Unknown

    def look_up(state):
        failed.set()
        fail(state)

    charged, failed = [], threading.Event()
    child = wired("START charge END, START look END", charge=(charge, {"repeatable": False}), look=look_up)
    graph = wired("START child END, repair END", child=(child, {"on_error": "repair"}))
    run = way.runtime(graph).run()
    assert [pause.kind for pause in run.pauses] == ["in_doubt"] * in_doubt
    run = way.runtime(graph).answer(run, Respond(None)) if in_doubt else run
    assert (run.status, run.state["log"], charged) == ("completed", ["repair"], [1])


def test_a_list_that_is_passed_along_beside_a_pause_adds_nothing(way):
    nodes = {"a": lambda state: {"log": state["log"]}, "ask": lambda _: Ask("?", into="answer")}
    graph = wired("START child END", child=wired("START a END, START ask END", Plain, **nodes))
    assert way.runtime(graph).answer(way.runtime(graph).run({"log": ["a"]}), "yes").state["log"] == ["a"]
