"""Replaying graphs of the user's own nodes."""

from typing import TypedDict

import pytest

from stepgraph import END, START, Ask, Command, Migration, NodeError, Runtime, Send, StateGraph
from stepgraph.testing import replay
from tests.durability.support import Log, line


def recording(graph, given=None):
    runtime = Runtime(graph)
    runtime.run(given, thread="t")
    return runtime


def test_a_node_with_effects_runs_only_if_it_is_named_live():
    sent = []

    def mail(text):
        return "mail", lambda _, ctx: sent.append(ctx.deps) or {"log": [text]}

    runtime = recording(line("a", mail("old"), "z"))
    result = replay(line("a", mail("new"), "z"), runtime)
    assert (result.difference, result.played, sent) == (None, ["a", "mail", "z"], [None])
    difference = replay(line("a", mail("new"), "z"), runtime, live=["mail"], deps="sandbox").difference
    assert (difference.nodes, *difference[5:], sent) == (["mail"], "log[1]", "old", "new", [None, "sandbox"])


def test_a_pure_node_runs():
    runtime = recording(line("a"))
    assert replay(line(("a", lambda _: {"log": ["b"]}), a={"pure": True}), runtime).difference.replayed == "b"


def test_a_new_node_is_not_run_unasked_and_counts_by_what_it_changes():
    ran, runtime = [], recording(line("a", "z"))
    quiet = line("a", ("new", ran.append), "z")
    assert "pass live=['new']" in replay(quiet, runtime).difference.text
    assert ran == []
    assert replay(quiet, runtime, live=["new"]).difference is None
    for graph, nodes in ((line("a", "new", "z"), ["z"]), (line("a", "z", "new"), [])):
        difference = replay(graph, runtime, live=["new"]).difference
        assert (difference.nodes, difference.replayed) == (nodes, "new")


def test_a_removed_node_counts_by_what_it_changed():
    assert replay(line("a", "z"), recording(line("a", ("quiet", lambda _: None), "z"))).difference is None
    assert replay(line("a", "z"), recording(line("a", "loud", "z"))).difference.recorded == "loud"


def test_a_changed_route_is_a_difference():
    def graph(turns):
        graph = line("a", "b").remove_edge("b", END)
        return graph.add_conditional_edges("b", lambda state: END if len(state["log"]) >= turns else "a", ["a", END])

    runtime = recording(graph(4))
    assert replay(graph(2), runtime).difference.text == "The replay ended before it came here."
    assert replay(graph(6), runtime).difference.text == "The recording ends here, but the replay went on to 'a'."
    assert replay(line("b", "a"), runtime).difference.text == "The replay went to 'b' instead."


def test_branches_sends_gotos_error_edges_questions_and_children_are_replayed(stored):
    ran = []

    def work(item):
        ran.append(item)
        return {"log": [f"{1 / item}"]}

    graph = StateGraph(Log).add_edge(START, "split").add_edge(START, "side").add_edge("side", "child")
    graph.add_node("split", lambda _: Command({"value": 1}, [Send("work", 1), Send("work", 0)]), goto=["work"])
    graph.add_node("side", lambda _: {"log": ["side"]}).add_node("work", work, on_error="sorry")
    graph.add_node("sorry", lambda _, ctx: {"log": [ctx.error.types[0]]}, pure=True).add_edge("sorry", "last")
    graph.add_node("child", line("x")).add_edge("child", "last").add_edge("work", "last").add_edge("last", END)
    graph.add_node(
        "last",
        line("y", ("ask", lambda _: Ask("Sure?", into="value")), ("each", work), each={"each": lambda _: [2, 4]}),
    )
    runtime = stored.runtime(graph)
    run = runtime.answer(runtime.run(thread="t"), False)
    assert run.state == {"log": ["side", "x", "1.0", "ZeroDivisionError", "y", "0.5", "0.25"], "value": False}
    ran.clear()
    result = replay(graph, runtime.runtime)
    assert (result.difference, result.run.state, result.run.path, ran) == (None, run.state, run.path, [])
    assert replay(graph, runtime.runtime, live=["last/ask", "last/each"]).difference is None
    assert sorted(ran) == [2, 4]


def test_a_failed_run_becomes_a_test_of_its_fix():
    broken, fixed = line("a", ("b", lambda state: state["value"])), line("a", "b")
    with pytest.raises(NodeError):
        (runtime := Runtime(broken)).run(thread="t")
    assert replay(broken, runtime, live=["b"]).difference is None
    assert "where the recording failed" in replay(fixed, runtime, live=["b"]).difference.text
    assert "The replay failed: Node 'b' raised KeyError" in replay(broken, recording(fixed), live=["b"]).difference.text


def test_renamed_nodes_are_followed_across_a_migration(stored):
    stored.runtime(line("a", "b", "c"), pause_before=["c"]).run(thread="t")
    new = line(("first", print), "b", "c")
    migration = Migration("m", nodes={"a": "first"}, state=lambda values: values | {"value": 1})
    run = (runtime := stored.runtime(new, migrations=[migration])).resume("t")
    assert "'first', for which nothing was recorded" in replay(new, runtime.runtime).difference.text
    result = replay(new, runtime.runtime, renamed={"a": "first"})
    assert (result.difference, result.run.state) == (None, run.state)


def test_an_input_that_the_graph_now_refuses_is_a_difference():
    class Strict(TypedDict):
        value: int

    result = replay(line(("a", print), state=Strict), recording(line("a"), {"value": "five"}))
    assert result.run is None
    assert "The graph refused what the recording was given" in result.difference.text
