"""The promises where features meet: a fork after an update, an undo after a deploy, a crash during an undo."""

import pytest

from stepgraph import (
    END,
    AgentState,
    Approve,
    Ask,
    Edit,
    GraphChangedError,
    Migration,
    OutcomeUnknownError,
    PauseClosedError,
    Respond,
    RunAgain,
    Runtime,
    Send,
    StoreError,
    tool,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.durability.support import Mortal, answer_all, pay_call, rounds
from tests.graphs.kit import fail, wired


def ask(_):
    return Ask("Go on?", into="answer")


def paying(paid, **options):
    return lambda _: paid.append(1), {"repeatable": False, **options}


def kinds(run):
    return [(pause.kind, pause.node) for pause in run.pauses]


def test_a_fork_at_an_update_asks_about_what_the_open_step_had_done(stored):
    paid = []
    runtime = stored.runtime(wired("START pay END, START ask END", pay=paying(paid), ask=ask))
    runtime.run(thread="t")
    runtime.update("t", {"n": 1})
    fork = runtime.resume(runtime.fork("t").thread)
    assert (("in_doubt", "pay") in kinds(fork), paid) == (True, [1])


def test_a_fork_that_a_restart_moves_back_asks_about_its_sources_work(stored):
    paid = []
    graph = wired("START pay ask END", pay=paying(paid), ask=ask)
    stored.runtime(graph).run(thread="t")
    runtime = stored.runtime(graph, migrations=[Migration("again", restart_at="pay")])
    assert (kinds(runtime.resume(runtime.fork("t").thread)), paid) == ([("in_doubt", "pay")], [1])


def test_work_that_was_answered_for_asks_again_after_a_restart(stored):
    paid = []
    graph = wired("START pay ask END", pay=paying(paid), ask=ask)
    runtime = stored.runtime(graph)
    runtime.run(thread="t")
    runtime.fork("t", 0, to="fork")
    answer_all(runtime, runtime.resume("fork"), Respond({}))
    runtime = stored.runtime(graph, migrations=[Migration("again", restart_at="pay")])
    assert (kinds(runtime.resume("fork")), paid) == ([("in_doubt", "pay")], [1])


def test_a_rename_in_a_child_that_is_not_under_way_reaches_forks_and_undo(stored):
    def shop(name):
        child = wired(f"START {name} END", **{name: paying(paid, undo=lambda _: refunded.append(1))})
        return wired("START child END", child=child)

    paid, refunded = [], []
    stored.runtime(shop("pay")).run(thread="t")
    stored.runtime(shop("pay")).fork("t", 0, to="fork")
    runtime = stored.runtime(shop("charge"), migrations=[Migration("new", nodes={"pay": "charge"}, inside="child")])
    assert kinds(runtime.resume("fork")) == [("in_doubt", "charge")]
    assert (runtime.undo("t").status, paid, refunded) == ("cancelled", [1], [1])


def test_a_restart_never_leads_into_work_that_an_error_edge_went_round(stored):
    graph = wired("START charge ship ask END", charge=(fail, {"on_error": "ask"}), ask=ask)
    pauses = stored.runtime(graph).run(thread="t").pauses
    run = stored.runtime(graph, migrations=[Migration("again", restart_at="ship")]).resume("t")
    assert (run.pauses, run.state["log"]) == (pauses, [])


@pytest.mark.parametrize("is_taken", [True, False])
def test_a_restart_leads_into_a_branch_only_if_the_router_chose_it(stored, is_taken):
    graph = wired("START check, refund ask END", ask=ask)
    graph.add_conditional_edges("check", lambda _: "refund" if is_taken else "ask", ["refund", "ask"])
    stored.runtime(graph).run(thread="t")
    run = stored.runtime(graph, migrations=[Migration("again", restart_at="refund")]).resume("t")
    assert run.state["log"].count("refund") == (2 if is_taken else 0)


def test_a_restart_keeps_the_payloads_that_are_due_and_is_refused_if_they_are_gone(stored):
    graph = wired("START plan, mail ask END", mail=lambda name: {"log": [name]}, ask=ask)
    graph.add_conditional_edges("plan", lambda _: [Send("mail", "x"), Send("mail", "y")], ["mail"])
    stored.runtime(graph).run(thread="before", steps=1)
    stored.runtime(graph).run(thread="after")
    runtime = stored.runtime(graph, migrations=[Migration("again", restart_at="mail")])
    assert runtime.resume("before").state["log"] == ["plan", "x", "y"]
    with pytest.raises(GraphChangedError, match="Restart at the node that sends"):
        runtime.resume("after")


@pytest.fixture
def restarted(stored):
    """A runtime whose migration moves the paused thread "t" back."""
    graph = wired("START a ask END", ask=ask)
    stored.runtime(graph).run(thread="t")
    return stored.runtime(graph, migrations=[Migration("again", restart_at="a")])


def test_an_answer_to_a_pause_that_a_restart_lets_lapse_takes_it_off_the_list(restarted):
    with pytest.raises(PauseClosedError, match="a migration has moved the thread back"):
        answer_all(restarted, restarted.get("t"), "yes")
    assert (restarted.pauses(), restarted.get("t").status) == ([], "stalled")


def test_a_thread_that_is_restarted_during_an_update_is_due(restarted):
    run = restarted.update("t", {"n": 1})
    assert (run.status, run.pauses, run.due is not None) == ("stalled", [], True)


def test_a_worker_goes_on_with_a_thread_that_it_has_restarted(restarted):
    run = restarted.run_due("t")
    assert (run.state["log"], kinds(run)) == (["a", "a"], [("question", "ask")])


@pytest.mark.parametrize("call", ["resume", "undo"])
def test_a_call_with_nothing_to_do_returns_what_is_stored(stored, call):
    old = stored.runtime(wired("START a END"))
    old.run(thread="t")
    if call == "undo":
        old.undo("t")
    runtime = stored.runtime(wired("START b END"), migrations=[Migration("new", nodes={"a": "b"})])
    assert getattr(runtime, call)("t").checkpoint == runtime.get("t").checkpoint


def test_a_crash_during_an_undo_leaves_no_lapsed_pause_on_the_list(stored):
    mortal = Mortal(stored)
    graph = wired("START pay ask END", pay=paying([], undo=lambda _: mortal.die()), ask=ask)
    stored.runtime(graph).run(thread="t")
    with pytest.raises(StoreError):
        Runtime(graph, mortal.store).undo("t")
    assert stored.runtime(graph).pauses() == []


def test_an_undo_in_doubt_that_was_cancelled_asks_before_it_runs_again(stored):
    def refund(_):
        refunded.append(1)
        if len(refunded) == 1:
            raise OutcomeUnknownError("The reply was lost.")

    refunded = []
    runtime = stored.runtime(wired("START pay END", pay=paying([], undo=refund)))
    runtime.run(thread="t")
    runtime.undo("t")
    runtime.cancel("t")
    run = runtime.undo("t")
    assert (kinds(run), refunded) == ([("in_doubt", "__undo__")], [1])
    assert (answer_all(runtime, run, RunAgain()).status, refunded) == ("cancelled", [1, 1])


def test_a_node_without_items_has_nothing_to_undo(stored):
    undone = []
    graph = wired("START none END, START ask END", none=paying([], each=lambda _: [], undo=undone.append), ask=ask)
    runtime = stored.runtime(graph)
    runtime.run(thread="t")
    assert (runtime.undo("t").status, undone) == ("cancelled", [])


def test_a_release_that_fails_is_tried_again(stored):
    def break_the_release(number):
        if number == first + 1:
            raise StoreError("The connection broke.")

    mortal = Mortal(stored)
    runtime = Runtime(wired("START a END"), mortal.store)
    runtime.run(thread="t")
    first, mortal.before = mortal.writes, break_the_release
    runtime.resume("t")
    assert runtime.run(thread="t").status == "completed"


def test_an_edit_is_shown_again_if_a_deploy_adds_a_default_before_it_runs(stored):
    def loop(function):
        return tool_loop(rounds(pay_call(5), "Done."), [tool(function, name="pay")], approve=["pay"])

    def old(amount: int):
        paid.append(amount)

    def new(amount: int, currency: str = "EUR"):
        paid.append((amount, currency))

    paid, runtime = [], stored.runtime(loop(old))
    (pause,) = runtime.run("Pay.", thread="t").pauses
    runtime.runtime.answer("t", {pause.id: Edit({"amount": 3})})
    runtime = stored.runtime(loop(new))
    run = runtime.resume("t")
    assert ([pause.value.arguments for pause in run.pauses], paid) == ([{"amount": 3, "currency": "EUR"}], [])
    answer_all(runtime, run, Approve())
    assert paid == [(3, "EUR")]


def steered(stored, after, **options):
    """A runtime whose thread "t" has steering input, for an agent that is followed by `after` in a child graph."""
    agent = tool_loop(ScriptedModel(lambda messages: "Done."))
    child = wired("START agent after again END", AgentState, agent=agent, after=after, again=agent)
    graph = wired("START child sorry END", AgentState, child=(child, options), sorry=lambda _: None)
    runtime = stored.runtime(graph)
    runtime.accept({"messages": "Hello."}, thread="t")
    runtime.accept({"messages": "In French."}, thread="t", if_busy="steer")
    return runtime


def test_steering_input_that_a_failed_child_took_is_not_lost(stored):
    runtime = steered(stored, fail, on_error="sorry")
    runtime.resume("t")
    assert [message.content for message in runtime.get("t").state["messages"]] == ["Hello.", "In French."]


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_steering_input_that_a_paused_child_took_arrives_once(stored, is_cancelled):
    runtime = steered(stored, lambda _: Ask("Go on?", into="output"))
    paused = runtime.resume("t")
    run = runtime.cancel("t") if is_cancelled else answer_all(runtime, paused, "yes")
    assert [message.content for message in run.state["messages"]].count("In French.") == 1
    assert (runtime.get("t").status, runtime.get("t").inbox) == (run.status, [])


@pytest.mark.parametrize("paths", ["START pay fail END", "START pay END, START fail END"])
def test_a_failed_child_that_has_lost_its_error_edge_neither_succeeds_nor_runs_again(stored, paths):
    def shop(**options):
        child = wired(paths, pay=paying(paid), fail=fail)
        return wired("START child ship END, START ask END", child=(child, options), ask=ask)

    paid = []
    paused = stored.runtime(shop(on_error=END)).run(thread="t")
    with pytest.raises(GraphChangedError, match="its on_error edge is gone"):
        answer_all(stored.runtime(shop()), paused, "yes")
    run = stored.runtime(shop(on_error=END)).resume("t")
    assert (run.status, run.state["log"], paid) == ("completed", [], [1])


def test_work_whose_result_does_not_fit_is_undone_all_the_same(stored):
    undone = []
    wrong = lambda _: {"log": [0]}, {"repeatable": False, "undo": lambda state: undone.append(state["log"])}
    runtime = stored.runtime(wired("START pay END, START ask END", pay=wrong, ask=ask))
    runtime.run(thread="t")
    assert (runtime.undo("t").status, undone) == ("cancelled", [[]])
