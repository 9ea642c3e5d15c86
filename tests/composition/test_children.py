"""A graph as a node."""

import asyncio
import operator
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pytest

from stepgraph import (
    END,
    START,
    Ask,
    NodeError,
    Overwrite,
    Private,
    Runtime,
    Send,
    StateError,
    StateGraph,
    StepLimitError,
)
from tests.graphs.kit import Log, fail, say, wired


def nested(inner, state=Log):
    return wired("START outer END", state, outer=wired("START inner END", state, inner=inner))


def ask(_):
    return Ask("?", into="log")


def test_a_child_two_levels_down_hands_back_only_what_it_added(way):
    graph = nested(wired("START a END"))
    run = way.runtime(graph).run({"log": ["first"], "n": 1}, thread="t")
    assert run.state == way.runtime(graph).get("t").state == {"log": ["first", "a"], "n": 1}
    assert list(run.history())[-1].changes == {"log": ["a"]}


def test_each_update_of_a_child_meets_the_parents_reducer_once_across_a_restart(way):
    class Totals(TypedDict, total=False):
        total: Annotated[int, operator.add]
        low: Annotated[int, min]
        text: Annotated[str, operator.add]
        seen: Annotated[dict[str, int], operator.or_]
        recent: Annotated[list[int], lambda old, new: [*old, new][-3:]]

    def write(n):
        return lambda _: {"total": n, "low": n, "text": str(n), "seen": {str(n): n}, "recent": n}

    inner = wired(
        "START a ask b END, START c ask", Totals, a=write(2), c=write(3), ask=lambda _: Ask("?", "total"), b=write(4)
    )
    graph = nested(inner, Totals).add_node("side", write(5)).add_edge(START, "side").add_edge("side", END)
    run = way.runtime(graph).answer(way.runtime(graph).run(write(9)(None)), 100)
    assert run.state == {
        "total": 123,
        "low": 2,
        "text": "92345",
        "seen": {str(n): n for n in (9, 2, 3, 4, 5)},
        "recent": [3, 4, 5],
    }


def test_children_side_by_side_conflict_only_over_what_both_wrote():
    def both(update):
        children = {"x": wired("START a END", a=lambda _: {"n": 2}), "y": wired("START b END", b=lambda _: update)}
        return Runtime(wired("START x END, START y END", **children)).run({"n": 1, "answer": ""})

    assert both({"answer": "y"}).state == {"n": 2, "answer": "y", "log": []}
    with pytest.raises(StateError, match="Nodes 'x' and 'y' both wrote the field 'n'"):
        both({"n": 3})


def test_fixed_code_resumes_after_two_children_conflict(way):
    def both(update):
        children = {"x": wired("START a END", a=lambda _: {"n": 2}), "y": wired("START b END", b=lambda _: update)}
        return way.runtime(wired("START x END, START y END", **children))

    with pytest.raises(StateError, match="both wrote"):
        both({"n": 3}).run({}, thread="t")
    assert both({"answer": "y"}).resume("t").state == {"n": 2, "answer": "y", "log": []}


def test_a_childs_overwrite_reaches_the_parent(way):
    graph = nested(wired("START a wipe ask END", wipe=lambda _: {"log": Overwrite(["new"])}, ask=ask))
    assert way.runtime(graph).answer(way.runtime(graph).run({"log": ["old"]}), ["x"]).state["log"] == ["new", "x"]


def test_only_fields_of_the_same_name_that_are_not_private_cross_the_border():
    @dataclass
    class Inner:
        n: int
        answer: Annotated[str, Private()] = "own"
        scratch: int = 0
        log: Annotated[list[str], operator.add] = field(default_factory=list)

    def work(state):
        return {"log": [f"{state.n} {state.answer}"], "answer": "secret", "scratch": 1}

    graph = wired("START child END", child=wired("START work END", Inner, work=work))
    assert Runtime(graph).run({"n": 1, "answer": "kept", "log": ["old"]}).state == {
        "n": 1,
        "answer": "kept",
        "log": ["old", "1 own"],
    }
    with pytest.raises(StateError, match=r"Node 'child' cannot start its graph.*lacks 'n'"):
        Runtime(graph).run({})


def test_a_child_in_a_loop_starts_afresh_and_repeats_nothing_when_its_second_run_pauses(way):
    visits = []

    class Inner(Log):
        own: Annotated[int, operator.add]

    def work(state):
        visits.append((state["n"], state["own"]))
        return {"n": state["n"] + 1, "own": 1, "log": ["work"]}

    child = wired("START work maybe END", Inner, work=work, maybe=lambda state: ask(state) if state["n"] == 2 else None)
    graph = wired("START child", child=child)
    graph.add_conditional_edges("child", lambda state: state["n"] < 3, {True: "child", False: END})
    run = way.runtime(graph).run({"n": 0})
    assert run.state == {"n": 1, "log": ["work"]}
    run = way.runtime(graph).answer(run, ["yes"])
    assert (run.state["log"], visits) == (["work", "work", "yes", "work"], [(0, 0), (1, 0), (2, 0)])
    assert len({checkpoint.scope for checkpoint in run.history(children=True) if checkpoint.where}) == 3


@pytest.mark.parametrize("by", ["each", "send"])
def test_a_child_for_each_item_pauses_and_resumes_by_itself(way, by):
    visits = []
    child = StateGraph(Log, input="n").add_node("work", lambda state: visits.append(state["n"]))
    child.add_node("ask", lambda state: Ask(state["n"], "log")).add_edge(START, "work").add_edge("work", "ask")
    child.add_edge("ask", END)
    if by == "each":
        graph = wired("START child END", child=(child, {"each": lambda _: [1, {"n": 2}]}))
    else:
        graph = wired("child END", child=child)
        graph.add_conditional_edges(START, lambda _: [Send("child", 1), Send("child", {"n": 2})], ["child"])
    one, two = way.runtime(graph).run({"log": ["old"]}, thread="t").pauses
    assert [(pause.node, pause.where, pause.value) for pause in (one, two)] == [("ask", ("child",), n) for n in (1, 2)]
    assert way.runtime(graph).resume("t", {two.id: ["two"]}).pauses == [one]
    run = way.runtime(graph).resume("t", {one.id: ["one"]})
    assert (run.state, sorted(visits)) == ({"log": ["old", "one", "two"]}, [1, 2])


def test_children_under_a_cap_finish_across_a_restart(way):
    child = wired("START a END", a=lambda state: ask(state) if state["n"] == 2 else say(str(state["n"]))(state))
    graph = wired("START child END", child=(child, {"each": lambda _: [{"n": n} for n in range(5)], "concurrency": 1}))
    assert way.runtime(graph).answer(way.runtime(graph).run(), ["x"]).state["log"] == [*"01x34"]


def test_events_and_checkpoints_of_a_child_say_where_they_happened():
    runtime = Runtime(nested(wired("START a END", a=lambda _, ctx: ctx.emit((ctx.where, ctx.deps)))))
    *events, last = runtime.stream({}, deps="db")
    assert [(event.type, "/".join([*event.where, event.node])) for event in events] == [
        *(("node_started", path) for path in ("outer", "outer/inner", "outer/inner/a")),
        ("custom", "outer/inner/a"),
        *(("node_finished", path) for path in ("outer/inner/a", "outer/inner", "outer")),
    ]
    assert (events[3].value, last.run.path) == ((("outer", "inner"), "db"), ["outer"])
    assert [(each.kind, len(each.where), each.nodes) for each in last.run.history(children=True)] == [
        ("turn", 0, []),
        ("enter", 1, []),
        ("enter", 2, []),
        ("step", 2, ["a"]),
        ("step", 1, ["inner"]),
        ("step", 0, ["outer"]),
    ]


def test_a_child_that_had_an_effect_is_not_run_again_after_a_conflict(way):
    def both(update):
        paying = nested(wired("START a END", a=(lambda _: paid.append(1) or {"n": 2}, {"repeatable": False})))
        return way.runtime(wired("START x END, START y END", x=paying, y=wired("START b END", b=lambda _: update)))

    paid = []
    with pytest.raises(StateError, match="both wrote"):
        both({"n": 3}).run({}, thread="t")
    with pytest.raises(StateError, match="both wrote"):
        both({"n": 3}).resume("t")
    assert (both({"answer": "y"}).resume("t").state, paid) == ({"n": 2, "answer": "y", "log": []}, [1])


def test_a_failure_in_a_child_says_where_and_resumes_there(way):
    visits = []

    def restart(b):
        return way.runtime(nested(wired("START a b END", a=lambda _: visits.append(1) or {"log": ["a"]}, b=b)))

    with pytest.raises(NodeError, match="Node 'b' raised ValueError: no disk") as raised:
        restart(fail).run({}, thread="t")
    assert (restart(say("b")).resume("t").state["log"], visits) == (["a", "b"], [1])
    assert (raised.value.node, "outer/inner" in str(raised.value)) == ("b", True)


def report(_, ctx):
    return {"log": [str(ctx.error)]}


def test_an_error_edge_on_a_child_drops_its_changes_and_its_open_pauses(way):
    child = nested(wired("START a b END, a ask END", b=fail, ask=ask))
    graph = wired("START child END, repair last END", child=(child, {"on_error": "repair"}), repair=report, last=ask)
    run = way.runtime(graph).run()
    assert [pause.node for pause in run.pauses] == ["last"]
    assert way.runtime(graph).answer(run, ["x"]).state["log"] == ["ValueError: no disk", "x"]


def test_an_error_edge_on_a_child_stops_the_childs_other_tasks(way):
    async def slow(_):
        await asyncio.sleep(10)
        outlived.append(True)

    outlived = []
    child = wired("START a END, START b END", a=slow, b=fail)
    run = way.runtime(wired("START child END, repair END", child=(child, {"on_error": "repair"}))).run()
    assert (run.state["log"], outlived) == (["repair"], [])


def test_an_error_edge_on_a_child_also_takes_a_failure_of_its_first_router():
    child = wired("a END").add_conditional_edges(START, fail, ["a"])
    graph = wired("START child END, repair END", child=(child, {"on_error": "repair"}), repair=report)
    assert Runtime(graph).run().state["log"] == ["ValueError: no disk"]


def test_a_child_that_ends_at_once_changes_nothing(way):
    assert way.runtime(nested(wired("START END"))).run({"n": 1}).state == {"n": 1, "log": []}


def test_an_endless_child_meets_the_step_limit():
    child = wired("START a").add_conditional_edges("a", lambda _: "a", ["a", END])
    with pytest.raises(StepLimitError, match="5 steps, the last in 'a'"):
        Runtime(nested(child), max_steps=5).run()


def test_cancelling_keeps_what_a_paused_child_had_finished(way):
    graph = nested(wired("START a ask END", ask=ask))
    way.runtime(graph).run({}, thread="t")
    assert way.runtime(graph).cancel("t").state["log"] == ["a"]
    assert way.runtime(graph).answer(way.runtime(graph).run({}, thread="t"), ["x"]).state["log"] == ["a", "a", "x"]


def test_a_pause_thirty_levels_down():
    graph = wired("START ask END", ask=ask)
    for _ in range(30):
        graph = wired("START child END", child=graph)
    runtime = Runtime(graph)
    (pause,) = runtime.run({"log": ["top"]}, thread="t").pauses
    assert (len(pause.where), runtime.resume("t", {pause.id: ["deep"]}).state["log"]) == (30, ["top", "deep"])
