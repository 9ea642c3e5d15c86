"""Nodes of one's own, with the hooks that the built-in ones use."""

from typing import ClassVar

import pytest

from stepgraph import END, START, Ask, Enter, GraphError, Node, PauseError, Runtime, Send, StateGraph
from tests.graphs.kit import Log, edges, wired


def test_the_form_that_suits_the_caller_runs(way):
    class Both(Node):
        def call(self, state, ctx):
            return {"answer": "call"}

        async def acall(self, state, ctx):
            return {"answer": "acall"}

    answer = way.runtime(wired("START a END", a=Both())).run().state["answer"]
    assert answer == ("acall" if way.mode.startswith("a") else "call")


def test_a_node_needs_a_form():
    with pytest.raises(GraphError, match="defines call or acall"):
        StateGraph(Log).add_node("a", Node())


class Confirm(Node):
    routes: ClassVar = {"yes": None, "no": END}

    def call(self, state, ctx):
        return Ask("Sure?")

    def on_answer(self, item, question, answer, ctx):
        if answer not in ("yes", "no"):
            raise PauseError(f"{question} Say yes or no.")
        return {"answer": answer}

    def route(self, state):
        return state["answer"]


def test_a_node_brings_its_own_router_and_takes_its_own_answers(way):
    graph = wired("START pay END").insert_before("pay", "confirm", Confirm()).require("confirm", before="pay")
    assert edges(graph) == ["START -> confirm", "confirm -> END (no)", "confirm -> pay (yes)", "pay -> END"]
    runtime = way.runtime(graph)
    run = runtime.run()
    with pytest.raises(PauseError, match=r"Sure\? Say yes or no"):
        runtime.answer(run, "maybe")
    assert (runtime.answer(run, "yes").path, runtime.answer(runtime.run(), "no").path) == (
        ["confirm", "pay"],
        ["confirm"],
    )


def test_a_node_with_a_router_hands_a_sends_payload_on():
    graph = wired("pay END", pay=lambda item: {"log": [f"pay {item}"]})
    graph.add_conditional_edges(START, lambda _: Send("pay", 5), ["pay"]).insert_before("pay", "confirm", Confirm())
    runtime = Runtime(graph)
    (pause,) = runtime.run({}, thread="t").pauses
    assert runtime.resume("t", {pause.id: "yes"}).state["log"] == ["pay 5"]


def test_a_label_without_an_edge_and_a_nodes_own_check_are_reported_together():
    class Picky(Confirm):
        def bind(self, name, graph):
            raise GraphError(f"Node {name!r} needs a budget.")

    with pytest.raises(GraphError) as raised:
        Runtime(wired("START a", a=Picky()))
    assert raised.value.problems == [
        "Node 'a' has no edge for its label 'yes'. Add an edge from it.",
        "Node 'a' needs a budget.",
    ]


def test_declared_options_hold_unless_add_node_gives_others():
    class Split(Node):
        def each(self, state):
            return ["x", ""]

        def call(self, item, ctx):
            return {"log": [item[0]]}

        def on_failure(self, item, error, ctx):
            return {"log": [type(error).__name__]}

    node = Split()
    graph = wired("START a b END", a=(node, {"each": lambda _: ["y"]}), b=node)
    assert Runtime(graph).run().state["log"] == ["y", "x", "IndexError"]


def test_a_node_enters_a_graph_with_its_own_input_and_reads_its_last_state(way):
    class Double(Node):
        graphs: ClassVar = {"inner": wired("START a ask END", ask=lambda state: Ask(state["n"], "answer"))}

        def call(self, state, ctx):
            return Enter("inner", {"n": state["n"] * 2})

        def on_leave(self, item, state, ctx):
            return {"answer": f"{state['log']} {state['answer']}"}

    graph = wired("START double END", double=Double())
    run = way.runtime(graph).run({"n": 2, "log": ["outer"]})
    assert [(pause.where, pause.value) for pause in run.pauses] == [(("inner",), 4)]
    assert way.runtime(graph).answer(run, "ok").state == {"n": 2, "log": ["outer"], "answer": "['a'] ok"}
