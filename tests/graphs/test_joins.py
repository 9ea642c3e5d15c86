"""Steps, and nodes where branches meet."""

import random
import threading
from collections import Counter

import pytest

from stepgraph import END, START, Ask, Runtime, Send
from tests.graphs.kit import fail, steps, wired


def test_tasks_of_a_step_see_one_state_and_merge_by_name_whatever_arrives_first(way):
    b_is_done = threading.Event()

    def a(state):
        assert b_is_done.wait(30)
        return {"log": [f"a saw {state['log']}"]}

    def b(state):
        b_is_done.set()
        return {"log": [f"b saw {state['log']}"]}

    assert way.runtime(wired("START b END, START a END", a=a, b=b)).run().state["log"] == ["a saw []", "b saw []"]


def test_branches_of_unequal_length_meet_once_and_a_skipped_one_is_not_awaited(way):
    graph = wired("short meet END, one two three meet, skipped meet")
    graph.add_conditional_edges(START, lambda _: ["short", "one"], ["short", "one", "skipped"])
    assert steps(way.runtime(graph).run()) == [["one", "short"], ["two"], ["three"], ["meet"]]


def test_branches_meet_once_a_pass_with_a_pause_and_a_restart_in_each(way):
    met = []

    def meet(state):
        met.append((state["log"].count("short"), state["answer"]))
        return {"n": state["n"] + 1}

    graph = wired(
        "START split, short meet, one ask three meet, skipped meet", meet=meet, ask=lambda _: Ask("?", "answer")
    )
    graph.add_conditional_edges("split", lambda _: ["short", "one"], ["short", "one", "skipped"])
    graph.add_conditional_edges("meet", lambda state: "split" if state["n"] < 3 else END, ["split", END])
    run = way.runtime(graph).run({"n": 0}, thread="t")
    for answer in "xyz":
        run = way.runtime(graph).answer(run, answer)
    assert (run.status, met) == ("completed", [(1, "x"), (2, "y"), (3, "z")])


def test_a_branch_may_loop_before_it_arrives(way):
    graph = wired("START quick meet END, START draft review")
    graph.add_conditional_edges("review", lambda s: s["log"].count("draft") < 3, {True: "draft", False: "meet"})
    assert way.runtime(graph).run().path == ["draft", "quick", "review", *["draft", "review"] * 2, "meet"]


def test_a_waiting_node_runs_once_the_other_branch_turns_away():
    graph = wired("START a meet END, START b c").add_conditional_edges("c", lambda _: END, ["meet", END])
    assert steps(Runtime(graph).run()) == [["a", "b"], ["c"], ["meet"]]


def test_a_node_waits_for_a_branch_that_may_come_by_an_error_edge():
    graph = wired("START a meet END, START b c END", c=(fail, {"on_error": "meet"}))
    assert steps(Runtime(graph).run()) == [["a", "b"], ["c"], ["meet"]]


def test_sends_to_a_waiting_node_keep_their_payloads_across_a_restart(way):
    graph = wired("START a, START b ask, work END", ask=lambda _: Ask("?", "answer"), work=lambda item: {"log": [item]})
    graph.add_conditional_edges("a", lambda _: Send("work", "early"), ["work"])
    graph.add_conditional_edges("ask", lambda state: Send("work", state["answer"]), ["work"])
    run = way.runtime(graph).answer(way.runtime(graph).run(), "late")
    assert (run.state["log"], run.path) == (["a", "b", "early", "late"], ["a", "b", "ask", "work"])


def test_nodes_that_wait_for_each_other_all_run_and_the_node_after_them_still_waits():
    graph = wired("START a, START b, START last END")
    graph.add_conditional_edges("a", lambda _: "last", ["b", "last"])
    graph.add_conditional_edges("b", lambda _: "last", ["a", "last"])
    assert steps(Runtime(graph).run()) == [["a", "b"], ["last"]]


def test_a_branch_that_reaches_the_end_does_not_stop_the_others():
    assert Runtime(wired("START a END, START b c d END")).run().path == ["a", "b", "c", "d"]


@pytest.mark.parametrize("seed", range(40))
def test_without_loops_each_chosen_node_runs_once_and_after_all_that_chose_it(seed):
    rng = random.Random(seed)
    names = rng.sample("abcdefghij", 10)
    targets = {name: {rng.choice([*names[at + 1 :], END])} for at, name in enumerate(names)} | {START: set()}
    for at, name in enumerate(names):
        for source in rng.choices([START, *names[:at]], k=2):
            targets[source].add(name)
    chosen = {name: rng.sample(sorted(all_), rng.randint(1, len(all_))) for name, all_ in targets.items()}
    graph = wired(",".join(names))
    for name in targets:
        graph.add_conditional_edges(name, lambda _, name=name: chosen[name], sorted(targets[name]))
    taken = steps(Runtime(graph).run())
    when = {START: -1} | {name: at for at, step in enumerate(taken) for name in step}
    assert Counter(name for step in taken for name in step) == Counter({b for a in when for b in chosen[a]} - {END})
    assert all(when[a] < when[b] for a in when for b in chosen[a] if b != END)


@pytest.mark.parametrize(
    ("paths", "first_pass"),
    [
        ("START draft review, START research review", [["draft", "research"], ["review"]]),
        ("START plan draft review, START research review", [["plan", "research"], ["draft"], ["review"]]),
        ("START draft review, START search read review", [["draft", "search"], ["read"], ["review"]]),
    ],
)
def test_branches_meet_once_when_a_loop_goes_back_into_only_one_of_them(paths, first_pass):
    graph = wired(paths)
    graph.add_conditional_edges("review", lambda state: state["log"].count("review") < 2, {True: "draft", False: END})
    assert steps(Runtime(graph).run()) == [*first_pass, ["draft"], ["review"]]
