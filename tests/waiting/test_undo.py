"""Undo: a turn's finished work is undone newest first, each piece once."""

import pytest

from stepgraph import (
    UNDO,
    Ask,
    GiveUp,
    GraphError,
    NodeError,
    OutcomeUnknownError,
    Respond,
    RunAgain,
    Runtime,
    StoreError,
    WaitFor,
)
from tests.durability.support import Mortal
from tests.graphs.kit import fail, say, wired


class Shop:
    def __init__(self):
        self.undone = []

    def node(self, name, function=None, **options):
        return function or say(name), {"undo": lambda _: self.undone.append(name), **options}

    def order(self, ship=fail, **nodes):
        usual = {"reserve": self.node("reserve"), "charge": self.node("charge", repeatable=False)}
        return wired("START reserve note charge ship END", **usual | nodes, ship=self.node("ship", ship, on_error=UNDO))


def test_an_undo_edge_undoes_what_finished_and_not_what_failed(way):
    run = way.runtime((shop := Shop()).order()).run(thread="t")
    assert (run.status, shop.undone) == ("cancelled", ["charge", "reserve"])
    (started,) = [each for each in run.history() if each.kind == "undo"]
    assert [(task.node, task.error) for task in started.tasks] == [("ship", "ValueError: no disk")]
    assert way.runtime(shop.order(say("ship"))).run(thread="t").status == "completed"


def test_a_completed_turn_is_undone_once_and_earlier_turns_are_left(way):
    runtime = way.runtime((shop := Shop()).order(say("ship")))
    runtime.run(thread="t")
    runtime.run(thread="t")
    first, second = runtime.undo("t"), runtime.undo("t")
    assert (first.status, first.checkpoint, shop.undone) == (
        "cancelled",
        second.checkpoint,
        ["ship", "charge", "reserve"],
    )


def test_an_undo_gets_the_state_that_its_task_left_and_may_write(stored):
    async def release(state, ctx):
        return {"log": [f"released {state['n']} {ctx.state['n']} {ctx.deps}"]}

    graph = wired("START reserve", reserve=(lambda state: {"n": state["n"] + 1}, {"undo": release}))
    graph.add_conditional_edges("reserve", lambda state: state["n"] < 2, {True: "reserve", False: "__end__"})
    stored.runtime(graph).run({"n": 0}, thread="t")
    assert stored.runtime(graph).undo("t", deps="db").state["log"] == ["released 2 2 db", "released 1 1 db"]


def test_undo_reaches_through_fan_outs_and_child_graphs_and_into_open_steps(way):
    undone = []

    def book(item):
        return fail(item) if item == "c" else None

    books = (book, {"each": lambda _: [*"abcd"], "concurrency": 1, "undo": undone.append})
    inner = wired("START hold book END", hold=(say("hold"), {"undo": lambda it: undone.append(it["log"])}), book=books)
    run = way.runtime(wired("START trip END", trip=(inner, {"on_error": UNDO}))).run()
    assert (run.status, undone, run.state["log"]) == ("cancelled", ["b", "a", ["hold"]], ["hold"])


def test_a_paused_thread_is_undone_with_the_node_that_waits(stored):
    shop = Shop()
    runtime = stored.runtime(shop.order(charge=shop.node("charge", lambda _: WaitFor("paid"))))
    runtime.run(thread="t")
    run = runtime.undo("t")
    assert (run.status, run.pauses, shop.undone) == ("cancelled", [], ["charge", "reserve"])


def test_a_failed_undo_is_resumed_and_the_others_are_not_repeated(way):
    shop = Shop()
    with pytest.raises(NodeError, match="no disk"):
        way.runtime(shop.order(reserve=(say("reserve"), {"undo": fail}))).run(thread="t")
    assert (way.runtime(shop.order()).get("t").status, shop.undone) == ("failed", ["charge"])
    assert (way.runtime(shop.order()).resume("t").status, shop.undone) == ("cancelled", ["charge", "reserve"])


@pytest.mark.parametrize(
    ("answer", "undone"), [(Respond(None), ["reserve"]), (GiveUp(), ["reserve"]), (RunAgain(), ["charge", "reserve"])]
)
def test_an_undo_that_a_crash_cut_off_is_in_doubt(stored, answer, undone):
    shop, life = Shop(), Mortal(stored)
    with pytest.raises(StoreError):
        Runtime(shop.order(charge=(say("charge"), {"undo": life.die})), life.store).run(thread="t")
    run = stored.runtime(shop.order()).resume("t")
    assert [(pause.kind, pause.value["undo"]) for pause in run.pauses] == [("in_doubt", "charge")]
    assert (stored.runtime(shop.order()).answer(run, answer).status, shop.undone) == ("cancelled", undone)


@pytest.mark.parametrize(
    ("answer", "undone"), [(Respond(None), ["charge", "reserve"]), (GiveUp(), ["reserve"]), (RunAgain(), ["reserve"])]
)
def test_work_in_doubt_is_settled_first_and_nothing_more_starts(stored, answer, undone):
    def charge(_):
        tries.append(1)
        raise OutcomeUnknownError

    shop, tries = Shop(), []
    runtime = stored.runtime(shop.order(say("ship"), charge=shop.node("charge", charge, repeatable=False)))
    runtime.run(thread="t")
    run = runtime.undo("t")
    assert ([pause.kind for pause in run.pauses], shop.undone) == (["in_doubt"], [])
    assert (runtime.answer(run, answer).status, shop.undone, tries) == ("cancelled", undone, [1])


def test_a_cancelled_turn_can_be_undone_and_a_fork_leaves_its_sources_work(stored):
    runtime = stored.runtime((shop := Shop()).order(lambda _: Ask("?", into="answer")))
    runtime.run(thread="t")
    runtime.undo(runtime.fork("t").thread)
    assert shop.undone == []
    runtime.cancel("t")
    assert runtime.request_undo("t").status == "stalled"
    assert (runtime.run_due("t").status, shop.undone) == ("cancelled", ["ship", "charge", "reserve"])


def test_undo_is_only_an_error_edge():
    with pytest.raises(GraphError, match="can only be a node's on_error"):
        Runtime(wired("START a END").add_edge("a", UNDO))
    with pytest.raises(GraphError, match="undo must take"):
        wired("START a END", a=(say("a"), {"undo": lambda: None}))
