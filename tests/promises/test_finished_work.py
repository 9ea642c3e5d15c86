"""Nothing finished runs again unasked: not after a failed merge, in a fork, or after a migration."""

import operator
from typing import Annotated, TypedDict

import pytest

from stepgraph import (
    END,
    Approve,
    Ask,
    GiveUp,
    Migration,
    NodeError,
    OutcomeUnknownError,
    Respond,
    RunAgain,
    StateError,
    ToolCall,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.durability.support import Bank, results
from tests.graphs.kit import say, wired


@pytest.mark.parametrize("wrong", [{"log": [None]}, {"lgo": []}, "text", {"n": object()}])
@pytest.mark.parametrize("place", [0, 19])
def test_one_wrong_result_of_a_fan_out_is_the_only_one_to_run_again(way, wrong, place):
    def email(number):
        sent.append(number)
        return wrong if sent.count(place) == 1 and number == place else {"log": [str(number)]}

    sent = []
    graph = wired("START email END", email=(email, {"each": lambda _: range(20)}))
    with pytest.raises(StateError, match="Node 'email'"):
        way.runtime(graph).run(thread="t")
    assert way.runtime(graph).resume("t").state["log"] == list(map(str, range(20)))
    assert sorted(sent) == sorted([*range(20), place])


def test_results_in_conflict_are_kept_for_a_graph_that_can_merge_them(stored):
    class Summed(TypedDict, total=False):
        log: Annotated[list[str], operator.add]
        n: Annotated[int, operator.add]

    def count(number):
        ran.append(number)
        return {"n": number}

    ran, node = [], (count, {"each": lambda _: [1, 2]})
    with pytest.raises(StateError, match="both wrote"):
        stored.runtime(wired("START count END", count=node)).run(thread="t")
    assert (stored.runtime(wired("START count END", Summed, count=node)).resume("t").state["n"], len(ran)) == (3, 2)


def test_a_conflict_does_not_make_bystanders_run_again(stored):
    def graph(other):
        nodes = {"a": lambda _: {"n": 1}, "b": lambda _: other, "c": lambda _: ran.append("c") or {"log": ["c"]}}
        return wired("START a END, START b END, START c END", **nodes)

    ran = []
    with pytest.raises(StateError, match="both wrote"):
        stored.runtime(graph({"n": 2})).run(thread="t")
    assert (stored.runtime(graph(None)).resume("t").state, ran) == ({"log": ["c"], "n": 1}, ["c"])


def charging(paid, paths="START quote charge z END", **nodes):
    return wired(paths, charge=(lambda _: paid.append(1) or {"n": len(paid)}, {"repeatable": False}), **nodes)


@pytest.mark.parametrize("nested", [False, True])
def test_a_fork_asks_before_a_node_that_its_source_ran_and_offers_the_result(way, nested):
    graph = charging(paid := [])
    runtime = way.runtime(wired("START child END", child=graph) if nested else graph)
    runtime.run(thread="t")
    for name in ("reuse", "again"):
        (pause,) = runtime.resume(runtime.fork("t", at=0, to=name).thread).pauses
        assert (pause.kind, pause.node, pause.details) == ("in_doubt", "charge", {"source": "t", "result": {"n": 1}})
    assert (runtime.answer(runtime.get("reuse"), Respond({"n": 1})).state["n"], paid) == (1, [1])
    assert (runtime.answer(runtime.get("again"), RunAgain()).state["n"], paid) == (2, [1, 1])
    assert runtime.run(thread="again").status == "completed"


def test_a_fork_of_a_fork_still_knows(stored):
    runtime = stored.runtime(charging(paid := []))
    runtime.run(thread="t")
    runtime.fork("t", at=1, to="f")
    runtime.delete("t")
    for at in (0, None):
        assert [pause.details["source"] for pause in runtime.resume(runtime.fork("f", at).thread).pauses] == ["t"]
    assert paid == [1]


def test_a_fork_knows_a_call_by_its_arguments_whatever_its_id_or_turn(stored):
    def reply(messages):
        last = messages[-1]
        return ToolCall("pay", {"amount": int(last.content)}) if last.role == "user" else "Done."

    runtime = stored.runtime(tool_loop(ScriptedModel(reply), [(bank := Bank()).pay]))
    end_of_first = runtime.run("1", thread="t").checkpoint
    runtime.run("80", thread="t")
    runtime.fork("t", end_of_first, to="f")
    assert runtime.run("60", thread="f").status == "completed"
    run = runtime.run("80", thread="f")
    assert [(pause.value.arguments, pause.details["result"]) for pause in run.pauses] == [({"amount": 80}, "paid 80")]
    assert (results(runtime.answer(run, Respond("paid 80")))[-1], bank.paid) == ("paid 80", [1, 80, 60])


def test_a_fork_asks_about_a_call_that_is_in_doubt_in_its_source_but_not_about_one_that_raised(stored):
    def then(amount):
        raise OutcomeUnknownError if amount == 1 else ValueError

    runtime = stored.runtime((bank := Bank(then)).loop(1, 2))
    runtime.run("Pay", thread="t")
    (pause,) = runtime.resume(runtime.fork("t", at=2).thread).pauses
    assert (pause.value.arguments, pause.details, sorted(bank.paid)) == ({"amount": 1}, {"source": "t"}, [1, 2, 2])


def test_a_fork_that_is_approved_again_still_asks_before_it_pays_again(stored):
    runtime = stored.runtime((bank := Bank()).loop(80, approve=["pay"]))
    runtime.answer(paused := runtime.run("Pay", thread="t"), Approve())
    run = runtime.answer(runtime.resume(runtime.fork("t", paused.checkpoint).thread), Approve())
    assert ([pause.kind for pause in run.pauses], bank.paid) == (["in_doubt"], [80])


def approving(_):
    return Ask("Pay?", into="answer", kind="approval")


@pytest.mark.parametrize("ask", [approving, wired("START inner END", inner=approving)], ids=["node", "child"])
def test_a_fork_asks_again_for_an_approval_that_has_not_been_used(stored, ask):
    runtime = stored.runtime(charging(paid := [], "START ask quote charge z END", ask=ask))
    runtime.resume("t", {runtime.run(thread="t").pauses[0].id: "yes"}, steps=2)
    fork = runtime.resume(runtime.fork("t").thread)
    assert ([pause.kind for pause in fork.pauses], "answer" in fork.state, paid) == (["approval"], False, [])
    runtime.resume("t", steps=1)
    assert (runtime.resume(runtime.fork("t").thread).status, paid) == ("completed", [1])


def test_an_approval_that_a_required_node_still_waits_for_is_asked_again_after_other_effects(stored):
    graph = charging([], "START ask charge ship END", ask=approving).require("ask", before="ship")
    runtime = stored.runtime(graph)
    runtime.resume("t", {runtime.run(thread="t").pauses[0].id: "yes"}, steps=2)
    fork = runtime.resume(runtime.fork("t").thread)
    assert [pause.kind for pause in fork.pauses] == ["approval"]
    assert [pause.node for pause in runtime.answer(fork, "yes").pauses] == ["charge"]


def test_a_restart_asks_before_unrepeatable_work_that_it_goes_back_over(stored):
    graph = charging(paid := [], "START quote charge ask END", ask=lambda _: Ask("?", into="answer"))
    stored.runtime(graph).run(thread="t")
    runtime = stored.runtime(graph, migrations=[Migration("v2", restart_at="quote")])
    run = runtime.resume("t")
    assert [(pause.node, pause.details["result"]) for pause in run.pauses] == [("charge", {"n": 1})]
    assert ([pause.node for pause in runtime.answer(run, Respond({"n": 1})).pauses], paid) == (["ask"], [1])


@pytest.mark.parametrize(
    ("steps", "log"), [(0, ["a", "check", "b", "c"]), (1, ["a", "check", "b", "c"]), (2, ["a", "b", "check", "b", "c"])]
)
def test_a_restart_never_moves_a_thread_forward(stored, steps, log):
    stored.runtime(wired("START a b c END")).run(thread="t", steps=steps)
    graph = wired("START a check b c END")
    assert stored.runtime(graph, migrations=[Migration("v2", restart_at="check")]).resume("t").state["log"] == log


def test_a_restart_leaves_a_thread_on_another_branch_or_earlier_in_a_loop(stored):
    def graph():
        branches = wired("a b END, other END")
        return branches.add_conditional_edges("__start__", lambda state: state["answer"], ["a", "other"])

    stored.runtime(graph()).accept({"answer": "other"}, thread="t")
    assert stored.runtime(graph(), migrations=[Migration("v2", restart_at="b")]).resume("t").state["log"] == ["other"]
    stored.runtime(Bank().loop(1, approve=["pay"])).accept("Pay", thread="chat")
    runtime = stored.runtime(Bank().loop(1, approve=["pay"]), migrations=[Migration("v2", restart_at="approval")])
    assert runtime.resume("chat").path == ["model", "eligibility"]


def test_a_restart_does_not_skip_a_node_that_is_gone_before_it_ran(stored):
    stored.runtime(wired("START charge ship END")).accept(thread="t")
    runtime = stored.runtime(wired("START pay ship END"), migrations=[Migration("v2", restart_at="ship")])
    assert "'charge', which is gone" in runtime.stranded()["t"]


def unknown(_):
    raise OutcomeUnknownError


def test_giving_up_takes_the_error_edge(way):
    charge = (unknown, {"repeatable": False, "on_error": "release"})
    graph = wired("START charge ship END, release END", charge=charge, release=lambda _, ctx: say(ctx.error.text)(_))
    run = way.runtime(graph).answer(way.runtime(graph).run(), GiveUp())
    assert run.state["log"] == ["OutcomeUnknownError: It was given up, so its outcome is unknown."]


def test_giving_up_in_a_child_takes_the_childs_error_edge(stored):
    child = wired("START charge ship END", charge=(unknown, {"repeatable": False}))
    runtime = stored.runtime(wired("START child END, release END", child=(child, {"on_error": "release"})))
    assert runtime.answer(runtime.run(), GiveUp()).state["log"] == ["release"]


def test_giving_up_with_no_error_edge_fails_the_run_and_a_resume_asks_again(way):
    runtime = way.runtime(wired("START charge ship END", charge=(unknown, {"repeatable": False})))
    with pytest.raises(NodeError, match="given up"):
        runtime.answer(runtime.run(thread="t"), GiveUp())
    assert ([pause.kind for pause in runtime.resume("t").pauses], runtime.get("t").path) == (["in_doubt"], [])


def test_on_doubt_may_let_a_run_go_on_after_giving_up(stored):
    options = {"repeatable": False, "on_doubt": lambda item, answer: {"log": [answer.decision]}}
    runtime = stored.runtime(wired("START charge ship END", charge=(unknown, options)).add_edge("ship", END))
    assert runtime.answer(runtime.run(), GiveUp()).state["log"] == ["give_up", "ship"]
