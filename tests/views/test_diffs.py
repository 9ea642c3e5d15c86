"""A diff marks the nodes whose code or options differ, and no others."""

import runpy

import pytest

from stepgraph import (
    END,
    START,
    Approval,
    Guard,
    Retry,
    Runtime,
    StateGraph,
    ToolCall,
    agent_tool,
    draw,
    tool,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.views.samples import Notes, chain, desk, noting, orders
from tests.views.test_pictures import notes


def refund(amount: int) -> str:
    """Refund."""
    return "Refunded."


def delete(order: str) -> str:
    """Delete."""
    return "Deleted."


def agent(approve=(refund, delete), most=500, reply="Done.", **options):
    graph = tool_loop(
        ScriptedModel([ToolCall("refund", {"amount": 5}), reply]), [refund, delete], approve=approve, **options
    )
    return graph.insert_before(
        "approval", "limit", Guard(lambda call: "No." if call.arguments["amount"] > most else None)
    )


def team(helper):
    return tool_loop(ScriptedModel([]), [agent_tool(helper, "helper", "Helps.")])


@pytest.mark.parametrize("build", [agent, desk, orders, lambda: team(agent())])
def test_two_builds_of_one_graph_do_not_differ(build):
    used = build()
    Runtime(used)
    assert str(used.diff(build())) == "No changes."


@pytest.mark.parametrize(
    ("new", "line"),
    [
        (lambda: agent().replace_node("limit", Guard(lambda call: None)), "~ node 'limit' (check)"),
        (lambda: agent(most=9000), "~ node 'limit' (check)"),
        (lambda: agent(approve=[delete]), "~ node 'approval' (names)"),
        (lambda: agent(system="Be brief."), "~ node 'model' (system)"),
        (lambda: agent(reply="Other."), "~ node 'model' (model)"),
        (lambda: agent(max_rounds=3), "~ node 'eligibility' (max_rounds)"),
    ],
)
def test_a_changed_node_is_named_with_its_option_also_in_child_graphs(new, line):
    assert str(agent().diff(new())) == line
    assert str(chain("desk", desk=agent()).diff(chain("desk", desk=new()))) == f"{line} in 'desk'"
    assert str(team(agent()).diff(team(new()))) == f"{line} in 'helper'"


OTHER_OPTIONS = {
    "max_rounds": 3,
    "on_tool_error": "raise",
    "options": {"temperature": 0.5},
    "parallel": False,
    "should_run": lambda reply: True,
    "wrap_tool": lambda call, run: run(),
    "offer": lambda state: ["refund"],
    "max_tool_calls": 1,
    "max_total_tokens": 1,
    "max_repeats": 1,
    "max_result_chars": 9,
    "window": 4,
    "output_type": int,
    "output_retries": 9,
}


@pytest.mark.parametrize("option", OTHER_OPTIONS)
def test_no_option_of_the_tool_loop_goes_unnoticed(option):
    assert agent().diff(agent(**{option: OTHER_OPTIONS[option]})).changed_nodes


def test_a_changed_tool_or_timeout_is_noticed():
    def build(timeout=5, **options):
        graph = tool_loop(ScriptedModel([]), [tool(refund, **options)])
        return graph.insert_before("tools", "approval", Approval(timeout=timeout))

    assert build().diff(build(timeout=6)).changed_nodes == ["approval"]
    for options in {"description": "Pays back."}, {"idempotent": True}:
        assert "tools" in build().diff(build(**options)).changed_nodes


def test_the_picture_marks_the_node_and_the_child_graph_around_it():
    diff = chain("desk", desk=agent()).diff(chain("desk", desk=agent(approve=[delete])))
    marked = {name: said for name, said in notes(draw(diff)).items() if said}
    assert marked == {"approval": ["changed", "names"]}
    assert notes(draw(diff, fold=True))["desk"] == ["changed"]


def test_options_of_add_node_and_routers_count():
    def build(retry=2, first="a", then=END):
        graph = StateGraph(Notes).add_node("a", noting("a"), retry=Retry(retry))
        graph.add_conditional_edges(START, lambda state: first, ["a", END])
        return graph.add_conditional_edges("a", lambda state: then, ["a", END])

    assert str(build().diff(build(retry=5, then="a"))) == "~ node 'a' (retry, router)"
    assert str(build().diff(build(first=END))) == "~ router of START"


def test_files_differ_by_what_their_code_does_and_keep_their_stored_shape(tmp_path):
    def load(name, limit, padding=""):
        source = f"{padding}LIMIT = {limit}\ndef check(state):\n    return {{'notes': [LIMIT]}}\n"
        (tmp_path / name).write_text(source)
        return chain("check", check=runpy.run_path(str(tmp_path / name))["check"])

    old, moved, raised = load("old.py", 5), load("moved.py", 5, "# A remark.\n\n"), load("raised.py", 6)
    assert (old.diff(moved).changed_nodes, old.diff(raised).changed_nodes) == ([], ["check"])
    assert old.topology().json == raised.topology().json
