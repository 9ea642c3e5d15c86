"""Routers, `Command` and the step limit."""

from enum import Enum
from typing import Literal

import pytest

from stepgraph import END, START, Command, GraphError, NodeError, Runtime, Send, StepLimitError
from tests.graphs.kit import fail, say, steps, wired


def counting(limit):
    graph = wired("START a", a=lambda state: {"n": state["n"] + 1})
    return graph.add_conditional_edges("a", lambda state: state["n"] < limit, {True: "a", False: END})


def test_a_router_sees_its_nodes_update_and_loops(way):
    run = way.runtime(counting(3)).run({"n": 0})
    assert (run.state["n"], run.path) == (3, ["a", "a", "a"])
    assert [checkpoint.routes for checkpoint in run.history()][-2:] == [{"a": ["True"]}, {"a": ["False"]}]


def test_targets_come_from_the_literal_return_type():
    def pick(state) -> "Literal['a', 'b', '__end__']":
        return state["answer"]

    runtime = Runtime(wired("a END, b END").add_conditional_edges(START, pick))
    assert [runtime.run({"answer": label}).path for label in ("a", "b", END)] == [["a"], ["b"], []]


def test_labels_may_be_enums_and_none():
    class Size(Enum):
        BIG = "big"

    graph = wired("a END, b END")
    graph.add_conditional_edges(START, lambda state: Size.BIG if state["n"] else None, {Size.BIG: "a", None: "b"})
    assert [Runtime(graph).run({"n": n}).path for n in (1, 0)] == [["a"], ["b"]]


@pytest.mark.parametrize("several", [list, tuple, set])
def test_several_labels_run_in_one_step(several):
    graph = wired("a END, b END, c END").add_conditional_edges(START, lambda _: several("ca"), ["a", "b", "c"])
    assert steps(Runtime(graph).run()) == [["a", "c"]]


def test_a_router_sees_the_whole_steps_updates():
    graph = wired("START a, START b END, saw END", b=lambda _: {"n": 1})
    graph.add_conditional_edges("a", lambda state: "saw" if state["n"] else END, ["saw", END])
    assert Runtime(graph).run({"n": 0}).path == ["a", "b", "saw"]


@pytest.mark.parametrize(
    ("router", "error", "words"),
    [
        (lambda _: "serach", GraphError, r"router of 'a' returned 'serach'.*Did you mean 'search'"),
        (lambda _: Send("serach", 1), GraphError, r"router of 'a' returned 'serach'.*Did you mean 'search'"),
        (lambda _: [], GraphError, "stuck: 'a' chose no way on"),
        (fail, NodeError, "router of 'a' raised ValueError: no disk"),
    ],
)
def test_a_bad_route_fails_and_a_fixed_router_resumes_without_the_node_running_again(way, router, error, words):
    visits = []

    def routed(router):
        graph = wired("START a, search END", a=lambda _: visits.append(1) or {"n": 1})
        return way.runtime(graph.add_conditional_edges("a", router, ["search"]))

    with pytest.raises(error, match=words):
        routed(router).run({}, thread="t")
    assert routed(router).get("t").status == "failed"
    assert (routed(lambda _: "search").resume("t").state, visits) == ({"n": 1, "log": ["search"]}, [1])


def test_a_router_that_forgets_to_return_fails():
    with pytest.raises(GraphError, match="router of 'a' returned None"):
        Runtime(wired("START a").add_conditional_edges("a", lambda _: None, [END])).run()


def test_goto_replaces_the_nodes_edges(way):
    def blocker(state) -> Command[Literal["__end__"]] | None:
        return Command({"answer": "blocked"}, goto=END) if state["n"] else None

    runtime = way.runtime(wired("START blocker tools END", blocker=blocker))
    assert runtime.run({"n": 1}).state == {"n": 1, "answer": "blocked", "log": []}
    assert runtime.run({"n": 0}).path == ["blocker", "tools"]


def test_goto_replaces_the_router_and_a_command_without_one_keeps_it():
    graph = wired("START a, b END, c END", a=(lambda state: Command(goto=state.get("answer")), {"goto": ["c"]}))
    runtime = Runtime(graph.add_conditional_edges("a", lambda _: "b", ["b"]))
    assert (runtime.run({"answer": "c"}).path, runtime.run().path) == (["a", "c"], ["a", "b"])


def test_goto_takes_several_targets_and_sends(way):
    graph = wired(
        "START a, b END, work END",
        a=(lambda _: Command(goto=[Send("work", "y"), "b", Send("work", "x")]), {"goto": ["b", "work"]}),
        work=lambda item: {"log": [item]},
    )
    assert way.runtime(graph).run().state["log"] == ["b", "y", "x"]


def test_an_undeclared_goto_fails_and_fixed_code_resumes(way):
    def jumping(target):
        return way.runtime(wired("START a, b END", a=(lambda _: Command({"n": 1}, target), {"goto": ["b"]})))

    with pytest.raises(GraphError, match=r"Node 'a' returned goto='c', which it does not declare.*Command\[Literal"):
        jumping("c").run({}, thread="t")
    assert jumping("b").get("t").state == {"log": []}
    assert jumping("b").resume("t").path == ["a", "b"]


def test_a_node_with_only_goto_edges_must_choose_one_and_fixed_code_resumes(way):
    def jumping(result):
        return way.runtime(wired("START a, b END", a=(lambda _: result, {"goto": ["b"]})))

    with pytest.raises(GraphError, match=r"stuck.*'a'"):
        jumping({"n": 1}).run({}, thread="t")
    assert jumping(Command(goto="b")).resume("t").path == ["a", "b"]


def test_a_send_names_a_node_even_if_another_edge_has_that_label():
    graph = wired("a END, b END", a=say("a"), b=say("b"))
    graph.add_conditional_edges(START, lambda _: Send("a", 1), {"first": "a", "a": "b"})
    assert Runtime(graph).run().path == ["a"]


def test_the_step_limit_holds_for_a_turn_across_resumes(way):
    assert way.runtime(counting(3), max_steps=3).run({"n": 0}, thread="t").status == "completed"
    endless = way.runtime(counting(9), max_steps=4)
    with pytest.raises(StepLimitError, match=r"4 steps, the last in 'a'.*higher max_steps"):
        endless.run({}, thread="t")
    with pytest.raises(StepLimitError):
        endless.resume("t")
    assert (endless.get("t").status, endless.get("t").state["n"]) == ("failed", 7)
    assert way.runtime(counting(9), max_steps=6).resume("t").state["n"] == 9
