"""Manual mode, breakpoints, and running a step at a time."""

import pytest

from stepgraph import END, Approve, Ask, GraphError, Reject, Respond, Runtime, ToolCall
from tests.gates.desk import Desk, asked, pay, read, results
from tests.graphs.kit import wired


def stops(run):
    return [(pause.kind, pause.value, "/".join([*pause.where, pause.node])) for pause in run.pauses]


def test_manual_mode_hands_each_valid_call_to_the_caller(way):
    desk = Desk([pay("5"), read(), ToolCall("unknown")], pay(6))
    graph = desk.loop(execute_tools=False)
    run = way.runtime(graph).run("Go", thread="t")
    assert (asked(run), desk.done) == ([("manual", 5), ("manual", "read")], [])
    run = way.runtime(graph).resume("t", {run.pauses[0].id: Respond("paid by hand"), run.pauses[1].id: Approve()})
    assert asked(run) == [("manual", 6)]
    run = way.runtime(graph).answer(run, Reject())
    assert (results(run)[:2], desk.done, run.output) == (["paid by hand", "balance 9"], ["read"], "Done.")


def test_manual_mode_gets_only_the_calls_that_were_approved():
    runtime = Runtime(Desk([pay(1), pay(2)]).loop(execute_tools=False, approve=["pay"]))
    one, two = runtime.run("Go", thread="t").pauses
    assert asked(runtime.resume("t", {one.id: Reject(), two.id: Approve()})) == [("manual", 2)]


def test_breakpoints_stop_before_and_after_and_the_state_can_be_changed_there(way):
    def restart():
        graph = wired("START a b c d END", b=lambda state: {"log": [f"b {state['n']}"]})
        return way.runtime(graph, pause_before=["a", "b"], pause_after=["c"])

    run = restart().run({"n": 1}, thread="t")
    assert (run.status, stops(run), run.path) == ("paused", [("breakpoint", "before", "a")], [])
    run = restart().answer(run, None)
    assert (stops(run), run.next) == ([("breakpoint", "before", "b")], ["b"])
    restart().update("t", {"n": 2})
    assert stops(restart().resume("t")) == [("breakpoint", "after", "c")]
    assert restart().resume("t").state["log"] == ["a", "b 2", "c", "d"]


def test_a_breakpoint_stops_each_pass_of_a_loop_but_not_again_for_a_question(way):
    graph = wired("START a", a=lambda _: Ask("?", "log"))
    graph.add_conditional_edges("a", lambda state: len(state["log"]) < 2, {True: "a", False: END})
    run, kinds = way.runtime(graph, pause_before="a").run(), []
    for _ in range(4):
        kinds += [pause.kind for pause in run.pauses]
        run = way.runtime(graph, pause_before="a").answer(run, ["x"])
    assert (kinds, run.status) == (["breakpoint", "question"] * 2, "completed")


def test_a_breakpoint_inside_a_child(way):
    graph = wired("START outer END", outer=wired("START inner END", inner=wired("START a b END")))
    run = way.runtime(graph, pause_before=["outer/inner/b"]).run({}, thread="t")
    assert stops(run) == [("breakpoint", "before", "outer/inner/b")]
    assert way.runtime(graph, pause_before=["outer/inner/b"]).resume("t").state["log"] == ["a", "b"]


def test_a_breakpoint_after_a_childs_last_node_stops_before_the_parent_goes_on(way):
    graph = wired("START child next END", child=wired("START a END"))
    run = way.runtime(graph, pause_after=["child/a"]).run({}, thread="t")
    assert stops(run) == [("breakpoint", "after", "child/a")]
    assert way.runtime(graph, pause_after=["child/a"]).resume("t").state["log"] == ["a", "next"]


def test_a_breakpoint_after_the_runs_last_node_has_nothing_to_hold_back():
    assert Runtime(wired("START a END"), pause_after=["a"]).run().status == "completed"


def test_a_misspelt_breakpoint_is_refused():
    with pytest.raises(GraphError, match=r"breakpoint 'tool' names no node\. Did you mean 'tools'"):
        Runtime(Desk().loop(), pause_before=["tool"])


def test_a_breakpoint_is_no_approval():
    desk = Desk(pay(5))
    runtime = Runtime(desk.loop(approve=["pay"]), pause_before=["approval"])
    (pause,) = runtime.run("Go", thread="t").pauses
    assert (asked(runtime.resume("t", {pause.id: Approve()})), desk.done) == ([("approval", 5)], [])


def test_stepping_runs_so_many_steps_a_call(way):
    graph = wired("START a b child e f END, a c child", child=wired("START x y END"))
    paths = [way.runtime(graph).run({}, thread="t", steps=0).path]
    paths += [way.runtime(graph).resume("t", steps=count).path for count in (1, 1, 2)]
    assert paths == [[], ["a"], ["a", "b", "c"], ["a", "b", "c", "child", "e"]]
    run = way.runtime(graph).resume("t", steps=1)
    assert (run.status, run.state["log"]) == ("completed", [*"abcxyef"])


def test_resuming_for_no_steps_runs_no_node():
    runtime = Runtime(wired("START a b END"))
    runtime.run({}, thread="t", steps=1)
    run = runtime.resume("t", steps=0)
    assert (run.status, run.path) == ("paused", ["a"])


def test_stepping_through_the_loop_stores_the_same_steps_as_running_it():
    def taken(**options):
        runtime = Runtime(Desk([pay(1), read()]).loop(approve=["pay"]))
        run, calls = runtime.run("Go", thread="t", **options), 1
        while run.status == "paused":
            run, calls = runtime.resume("t", {pause.id: Approve() for pause in run.pauses}, **options), calls + 1
        return calls, run.path, results(run)

    (stepped_calls, *stepped), (calls, *whole) = taken(steps=1), taken()
    assert (stepped, stepped_calls, calls) == (whole, 7, 2)
