"""The rewiring methods and `diff`."""

import pytest

from stepgraph import END, START, Approval, Command, GraphError, Runtime, Send, tool_loop
from stepgraph.testing import ScriptedModel
from tests.graphs.kit import edges, fail, say, wired


def reviewing():
    """Goes round once, then ends."""
    graph = wired("START draft review")
    return graph.add_conditional_edges(
        "review", lambda state: "again" if state["log"].count("review") < 2 else "done", {"again": "draft", "done": END}
    )


def sending():
    graph = wired("work END", work=lambda item: {"log": [f"work {item}"]})
    return graph.add_conditional_edges(START, lambda _: [Send("work", 1), Send("work", 2)], ["work"])


def log(graph):
    return Runtime(graph).run().state["log"]


def test_insert_before_takes_every_edge_into_the_target():
    graph = reviewing().insert_before("draft", "plan", say("plan"))
    assert edges(graph) == [
        "START -> plan",
        "draft -> review",
        "plan -> draft",
        "review -> END (done)",
        "review -> plan (again)",
    ]
    assert log(graph) == ["plan", "draft", "review"] * 2


def test_insert_before_the_end_and_after_the_start():
    graph = reviewing().insert_before(END, "last", say("last")).insert_after(START, "first", say("first"))
    assert log(graph) == ["first", *["draft", "review"] * 2, "last"]


def test_insert_before_catches_a_goto():
    graph = wired("START a, b END", a=(lambda _: Command(goto="b"), {"goto": ["b"]}))
    assert log(graph.insert_before("b", "gate", say("gate"))) == ["gate", "b"]


def test_a_handler_still_gets_its_error_through_an_inserted_node(way):
    graph = wired(
        "START a END, repair END", a=(fail, {"on_error": "repair"}), repair=lambda _, ctx: say(str(ctx.error))(_)
    )
    graph.insert_before("repair", "gate", say("gate"))
    assert way.runtime(graph).run().state["log"] == ["gate", "ValueError: no disk"]


def test_a_node_inserted_in_the_way_of_a_send_gets_the_payload_and_hands_it_on(way):
    def gate(item):
        return Command(goto=END) if item == 1 else {"log": [f"gate {item}"]}

    graph = sending().insert_before("work", "gate", gate, goto=[END]).insert_before("work", "next", say("next"))
    assert way.runtime(graph).run().state["log"] == ["gate 2", "next", "work 2"]


def test_a_payload_also_passes_a_node_inserted_after_an_inserted_one():
    graph = sending().insert_before("work", "gate", lambda _: None).insert_after("gate", "audit", lambda _: None)
    assert log(graph) == ["work 1", "work 2"]


def test_insert_after_hands_over_the_router():
    graph = reviewing().insert_after("review", "audit", say("audit"))
    assert edges(graph) == [
        "START -> draft",
        "audit -> END (done)",
        "audit -> draft (again)",
        "draft -> review",
        "review -> audit",
    ]
    assert log(graph) == ["draft", "review", "audit"] * 2


def test_insert_after_hands_over_plain_edges_and_leaves_the_error_edge():
    graph = wired("START a b END, a c END", a=(say("a"), {"on_error": "c"})).insert_after("a", "new", say("new"))
    assert edges(graph) == ["START -> a", "a -> c (error)", "a -> new", "b -> END", "c -> END", "new -> b", "new -> c"]


def test_insert_between_touches_one_edge():
    graph = reviewing().insert_between("review", "draft", "think", say("think"))
    assert log(graph) == ["draft", "review", "think", "draft", "review"]


@pytest.mark.parametrize("old", ["draft", "again"])
def test_redirect_moves_an_edge_by_its_target_or_its_label(old):
    graph = reviewing().add_node("give_up", say("give_up")).add_edge("give_up", END).redirect("review", old, "give_up")
    assert [edge for edge in edges(graph) if "again" in edge] == ["review -> give_up (again)"]
    assert log(graph) == ["draft", "review", "give_up"]


def test_a_send_follows_a_redirect():
    graph = sending().add_node("other", lambda item: {"log": [f"other {item}"]}).add_edge("other", END)
    assert log(graph.redirect(START, "work", "other").remove_node("work")) == ["other 1", "other 2"]


def test_replace_node_keeps_the_edges_and_the_router():
    graph = reviewing().replace_node("review", lambda _: {"log": ["review", "review"]})
    assert (edges(graph), log(graph)) == (edges(reviewing()), ["draft", "review", "review"])


def test_replace_node_swaps_options_and_goto_targets_and_keeps_a_gate_on_a_shared_one():
    graph = wired("START a b c END", a=(say("a"), {"goto": ["b", "c"], "each": lambda _: [1, 2]}))
    graph.insert_between("a", "c", "gate", say("gate"))
    graph.replace_node("a", lambda _: Command({"log": ["new"]}, "c"), goto=["c", END])
    assert [edge for edge in edges(graph) if edge.startswith("a")] == ["a -> END (goto)", "a -> b", "a -> gate (goto)"]
    assert log(graph) == ["new", "gate", "c"]


def test_replace_node_keeps_the_error_edge_unless_told_otherwise():
    graph = wired("START a b END", a=(fail, {"on_error": "b"}))
    assert "a -> b (error)" in edges(graph.replace_node("a", fail))
    assert edges(graph.replace_node("a", fail, on_error=None)) == ["START -> a", "a -> b", "b -> END"]


def test_remove_node_closes_the_gap_and_undoes_an_insertion():
    assert not reviewing().insert_before("draft", "plan", say("plan")).remove_node("plan").diff(reviewing())
    assert log(reviewing().remove_node("draft")) == ["review", "review"]
    assert log(sending().insert_before("work", "gate", say("gate")).remove_node("gate")) == ["work 1", "work 2"]


def test_removing_an_approval_takes_its_edited_edge_along():
    graph = tool_loop(ScriptedModel([]))
    gated = graph.copy().insert_before("tools", "approval", Approval())
    assert "approval -> eligibility (edited)" in edges(gated)
    assert edges(gated.remove_node("approval")) == edges(graph)


def test_remove_edge_leaves_no_route_behind():
    assert log(wired("START a b END, a END").remove_edge("a", "b").remove_node("b")) == ["a"]
    with pytest.raises(GraphError, match="returned 'again', which is none of its labels"):
        log(reviewing().remove_edge("review", "draft"))


def test_removing_the_last_route_frees_the_node_for_plain_edges():
    graph = reviewing().remove_edge("review", "draft").remove_edge("review", END).add_edge("review", END)
    assert log(graph) == ["draft", "review"]


def test_a_copy_is_rewired_by_itself():
    graph = reviewing()
    graph.copy().insert_after("review", "x", say("x")).replace_node("draft", fail).require("x", before="draft")
    assert (graph.topology(), log(graph)) == (reviewing().topology(), ["draft", "review"] * 2)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda g: g.insert_before("darft", "x", say("x")), "no node 'darft'. Did you mean 'draft'"),
        (lambda g: g.insert_before(START, "x", say("x")), "START"),
        (lambda g: g.insert_before("draft", "review", say("x")), "already a node 'review'"),
        (lambda g: g.insert_before("draft", "x", say("x"), timeout=-1), "timeout"),
        (lambda g: g.insert_after(END, "x", say("x")), "END"),
        (lambda g: g.insert_after("draft", "x", None), "must be a function"),
        (lambda g: g.insert_after("jump", "x", say("x")), "goto edges, which would skip 'x'. Use insert_between"),
        (lambda g: g.insert_after("review", "x", Approval()), "has a router.*Use insert_between"),
        (lambda g: g.insert_between("draft", END, "x", say("x")), "no edge 'draft' -> END"),
        (lambda g: g.insert_between("review", "draft", "jump", say("x")), "already a node 'jump'"),
        (lambda g: g.redirect("review", "darft", END), "no edge 'review' -> 'darft'. Did you mean 'draft'"),
        (lambda g: g.redirect("review", "agian", END), "Did you mean 'again'"),
        (lambda g: g.redirect("review", "draft", "nowhere"), "no node 'nowhere'"),
        (lambda g: g.replace_node("darft", say("x")), "Did you mean 'draft'"),
        (lambda g: g.replace_node("draft", lambda: None), "must take"),
        (lambda g: g.remove_node("review"), "leads to 'draft', END.*Redirect or remove them first"),
        (lambda g: g.remove_node(END), "END"),
        (lambda g: g.remove_edge("draft", "draft"), "no edge 'draft' -> 'draft'"),
    ],
)
def test_a_mistake_raises_and_leaves_the_graph_unchanged(mistake, words):
    graph = reviewing().insert_before(END, "jump", say("jump"), goto=["draft"]).redirect("review", "jump", END)
    graph.insert_between(START, "draft", "first", say("first"), on_error="jump").require("draft", before="review")
    before = graph.topology()
    with pytest.raises(GraphError, match=words):
        mistake(graph)
    assert (graph.topology(), log(graph)) == (before, ["first", *["draft", "review"] * 2])


def test_diff_lists_what_was_added_and_removed():
    graph = reviewing()
    diff = graph.diff(graph.copy().insert_before(END, "publish", say("publish")).require("review", before="publish"))
    assert (diff.added_nodes, diff.removed_nodes) == (["publish"], [])
    assert str(diff).splitlines() == [
        "- edge 'review' -> END (done)",
        "+ node 'publish'",
        "+ edge 'review' -> 'publish' (done)",
        "+ edge 'publish' -> END",
        "+ require 'review' before 'publish'",
    ]
    assert (bool(graph.diff(graph.copy())), str(graph.diff(graph.copy()))) == (False, "No changes.")


def test_diff_looks_inside_child_graphs():
    old, new = (wired("START child END", child=wired(path)) for path in ("START a END", "START a END, a b END"))
    assert old.diff(new).changed_nodes == ["child"]
    assert "+ node 'b' in 'child'" in str(old.diff(new)).splitlines()


def test_diff_reports_a_replaced_node():
    graph = reviewing()
    assert str(graph.diff(graph.copy().replace_node("draft", fail))) == "~ node 'draft'"
