"""`require` is proved over every kind of edge."""

import re

import pytest

from stepgraph import END, START, Command, GraphError, Runtime, Send, tool_loop
from stepgraph.testing import ScriptedModel
from tests.graphs.kit import say, wired


def assert_bypassed(graph, path, before="pay"):
    with pytest.raises(GraphError, match=re.escape(f"but this path goes round it: {path}.")):
        Runtime(graph.require("gate", before=before))


def test_a_gate_on_every_path_is_accepted():
    graph = wired("START a gate pay, START b gate").require("gate", before="pay")
    graph.add_conditional_edges("pay", lambda _: END, ["a", END])
    assert Runtime(graph).run().path == ["a", "b", "gate", "pay"]


def test_a_plain_edge_round_the_gate_is_shown():
    assert_bypassed(wired("START a gate pay END, a b pay"), "START -> a -> b -> pay")


def test_an_error_edge_round_the_gate_is_shown():
    assert_bypassed(wired("START a gate pay END", a=(say("a"), {"on_error": "pay"})), "START -> a -> pay")


def test_a_goto_round_the_gate_is_shown():
    graph = wired("START a gate pay END", a=(lambda _: Command(goto="pay"), {"goto": ["pay"]}))
    assert_bypassed(graph, "START -> a -> pay")


def test_a_send_round_the_gate_is_shown_and_an_undeclared_one_cannot_run():
    def sending(targets):
        return wired("gate pay END").add_conditional_edges(START, lambda _: Send("pay", 5), targets)

    assert_bypassed(sending(["gate", "pay"]), "START -> pay")
    with pytest.raises(GraphError, match="returned 'pay', which is none of its labels"):
        Runtime(sending(["gate"]).require("gate", before="pay")).run()


@pytest.mark.parametrize(("back", "path"), [("pay", "pay -> pay"), ("wait", "pay -> wait -> pay")])
def test_a_second_visit_must_pass_the_gate_again(back, path):
    assert_bypassed(wired("START gate wait pay").add_conditional_edges("pay", lambda _: END, [back, END]), path)


def test_a_node_can_be_required_before_the_end():
    assert_bypassed(wired("START a gate END, a END"), "START -> a -> END", before=END)


def test_a_requirement_in_a_child_is_proved_too():
    child = wired("START gate pay END, START pay").require("gate", before="pay")
    with pytest.raises(GraphError, match="In 'child': Node 'gate' is required before 'pay'"):
        Runtime(wired("START child END", child=child))


def test_a_misspelt_requirement_is_refused():
    with pytest.raises(GraphError, match=r"require\('gaet', before='pay'\).*Did you mean 'gate'"):
        Runtime(wired("START gate pay END").require("gaet", before="pay"))


@pytest.mark.parametrize(
    ("rewire", "words"),
    [
        (lambda g: g.redirect("handle_error", "model", "tools"), "tools -> handle_error -> tools"),
        (lambda g: g.redirect("eligibility", "limit", "tools"), "START -> model -> eligibility -> tools"),
        (lambda g: g.remove_node("approval"), r"require\('approval', before='tools'\)"),
    ],
)
def test_the_loops_approval_cannot_be_rewired_away(rewire, words):
    def pay() -> str:
        return "paid"

    with pytest.raises(GraphError, match=words):
        Runtime(rewire(tool_loop(ScriptedModel([]), [pay], approve=["pay"]).copy()))
