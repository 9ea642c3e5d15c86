"""Mistakes in a graph are refused before anything runs."""

import pytest

from stepgraph import END, START, GraphError, Retry, Runtime, StateGraph
from tests.graphs.kit import Log, edges, say, wired


def problems(graph):
    with pytest.raises(GraphError) as raised:
        Runtime(graph)
    return raised.value.problems


def test_every_problem_is_reported_at_once():
    graph = wired("START plan search END, plan stuck, island END, plan ping pong ping").add_edge("plan", "serach")
    assert sorted(problems(graph)) == [
        "Edge 'plan' -> 'serach' names the unknown node 'serach'. Did you mean 'search'?",
        "Node 'island' is unreachable: no path leads to it from START.",
        "Node 'stuck' is a dead end. Add an edge from it, to END if the run stops there.",
        "There is no way to END from node 'ping'.",
        "There is no way to END from node 'pong'.",
    ]
    with pytest.raises(GraphError, match="The graph has 5 problems:\n- "):
        graph.check()


def test_a_graph_without_an_entry_gets_one_complaint():
    assert problems(wired("a b END")) == ["Nothing leaves START. Add an edge from START to the first node."]


def test_the_word_end_is_not_the_constant():
    assert problems(wired("START a").add_edge("a", "END")) == [
        "Edge 'a' -> 'END' names the unknown node 'END'. Import START and END."
    ]


@pytest.mark.parametrize("options", [{"on_error": "repiar"}, {"goto": ["repiar"]}])
def test_error_edges_and_goto_targets_must_exist(options):
    (problem,) = problems(wired("START a repair END", a=(say("a"), options)))
    assert "unknown node 'repiar'. Did you mean 'repair'?" in problem


def test_an_error_edge_alone_is_a_dead_end():
    (problem,) = problems(wired("START a, repair END", a=(say("a"), {"on_error": "repair"})))
    assert "'a' is a dead end" in problem


def test_the_problems_of_a_child_are_reported_with_its_name():
    (problem,) = problems(wired("START outer END", outer=wired("START inner END", inner=wired("START a"))))
    assert problem.startswith("In 'outer': In 'inner': Node 'a' is a dead end")


def test_a_graph_cannot_contain_itself():
    graph = StateGraph(Log)
    graph.add_node("me", graph).add_edge(START, "me").add_edge("me", END)
    assert problems(graph) == ["In 'me': The graph contains itself."]


async def async_router(state):
    return END


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda g: g.add_node("a", say("a")), "already a node 'a'.*replace_node"),
        (lambda g: g.add_node(END, say("x")), "other than START and END"),
        (lambda g: g.add_node("x", "text"), "must be a function, a node object or a graph"),
        (lambda g: g.add_node("x", lambda: None), r"must take \(state\) or \(state, ctx\)"),
        (lambda g: g.add_node("x", lambda a, b, c: None), r"must take \(state\) or \(state, ctx\)"),
        (lambda g: g.add_node("x", lambda state, *, config: None), r"must take \(state\) or \(state, ctx\)"),
        (lambda g: g.add_node("x", say("x"), retries=2), "'retries' is no option. Did you mean 'retry'"),
        (lambda g: g.add_node("x", say("x"), retry="twice"), "retry"),
        (lambda g: g.add_node("x", say("x"), retry=Retry(0)), "attempts of 1 or more"),
        (lambda g: g.add_node("x", say("x"), timeout=0), "timeout is a number of seconds"),
        (lambda g: g.add_node("x", say("x"), on_error=say("x")), "on_error"),
        (lambda g: g.add_node("x", say("x"), concurrency=0), "concurrency is 1 or more"),
        (lambda g: g.add_node("x", say("x"), concurrency="2"), "concurrency is 1 or more; got '2'"),
        (lambda g: g.add_node("x", say("x"), each="log"), "each is a plain function"),
        (lambda g: g.add_node("x", say("x"), cache=True), "cache is a Cache"),
        (lambda g: g.add_node("x", say("x"), goto="a"), r"goto is a list of names, such as \['a'\]"),
        (lambda g: g.add_node("x", say("x"), goto=[START]), "enter START"),
        (lambda g: g.add_node("x", say("x"), pure=True, repeatable=False), "pure node"),
        (lambda g: g.add_node("x", wired("START a END"), retry=1), "a graph takes no retry"),
        (lambda g: g.add_edge(["a", "b"], END), "Add one edge at a time"),
        (lambda g: g.add_edge(END, "a"), "No edge can leave END"),
        (lambda g: g.add_edge("b", "a"), "'b' has a router, so it cannot have plain edges"),
        (lambda g: g.add_conditional_edges("a", lambda _: END, [END]), "already has plain edges or a router"),
        (lambda g: g.add_conditional_edges("b", lambda _: END, [END]), "already has plain edges or a router"),
        (lambda g: g.add_conditional_edges("x", lambda _: END), r"List the targets.*Literal"),
        (lambda g: g.add_conditional_edges("x", async_router, [END]), "must be a plain function"),
        (lambda g: g.add_conditional_edges("x", lambda state, ctx: END, [END]), r"router.*\(state\)"),
        (lambda g: g.require("a", before="a"), "before itself"),
    ],
)
def test_a_mistake_in_building_raises_at_once_and_changes_nothing(mistake, words):
    graph = wired("START a b").add_conditional_edges("b", lambda _: END, [END])
    before = graph.topology()
    with pytest.raises(GraphError, match=words):
        mistake(graph)
    assert graph.topology() == before


def test_edges_may_come_before_their_nodes():
    graph = StateGraph(Log).add_edge(START, "a").add_edge("a", END).add_edge("a", END).add_node("a", say("a"))
    assert (edges(graph), Runtime(graph).run().path) == (["START -> a", "a -> END"], ["a"])


def test_a_runtime_runs_the_graph_as_it_was_when_built():
    child = wired("START a END")
    graph = wired("START child END", child=child)
    runtime = Runtime(graph)
    graph.insert_before(END, "late", say("late"))
    child.replace_node("a", say("changed"))
    assert runtime.run().state["log"] == ["a"]
    assert Runtime(graph).run().state["log"] == ["changed", "late"]


def test_networkx_gets_every_kind_of_edge():
    graph = wired("START a b", a=(say("a"), {"on_error": "b", "goto": [END]}))
    graph.add_conditional_edges("b", lambda _: "done", {"done": END, "again": "a"})
    assert {(a, b, data["kind"], data["label"]) for a, b, data in graph.to_networkx().edges(data=True)} == {
        (START, "a", "plain", None),
        ("a", "b", "plain", None),
        ("a", "b", "error", None),
        ("a", END, "goto", END),
        ("b", END, "route", "done"),
        ("b", "a", "route", "again"),
    }
