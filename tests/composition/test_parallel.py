"""`Send`, `each`, and caps on concurrency."""

import asyncio
import operator
import threading
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest

from stepgraph import END, START, Ask, Command, NodeError, Runtime, Send, StateError
from tests.graphs.kit import fail, steps, wired


def echo(item):
    return {"log": [str(item)]}


def over(*items, **options):
    return {"each": lambda _: items, **options}


def test_sends_run_at_once_and_merge_in_the_order_sent(way):
    finished = {item: threading.Event() for item in "zyx"}

    def work(item):
        assert item == "x" or finished[{"z": "y", "y": "x"}[item]].wait(30)
        finished[item].set()
        return echo(item)

    graph = wired("work total END", work=work)
    graph.add_conditional_edges(START, lambda _: [Send("work", item) for item in "zyx"], ["work"])
    run = way.runtime(graph).run()
    assert (run.state["log"], run.path) == (["z", "y", "x", "total"], ["work", "total"])


@pytest.mark.parametrize("items", [[], [None], [3, 3, 1]])
def test_each_runs_a_task_an_item_and_routes_once(way, items):
    routed = []

    async def work(item, ctx):
        return echo((item, ctx.state["n"]))

    graph = wired("START work", work=(work, over(*items)))
    graph.add_conditional_edges("work", lambda state: routed.append(list(state["log"])) or END, [END])
    assert way.runtime(graph).run({"n": 7}).path == ["work"]
    assert routed == [[str((item, 7)) for item in items]]


@dataclass
class Job:
    name: str
    parts: list[int]


def test_a_payload_of_the_nodes_declared_type_survives_a_restart_and_is_a_copy(way):
    job = Job("a", [1])

    def work(job: Job):
        job.parts.append(2)
        return echo(job)

    graph = wired("work END", work=work).add_conditional_edges(START, lambda _: [Send("work", job)] * 2, ["work"])
    way.runtime(graph, pause_before=["work"]).run({}, thread="t")
    assert (way.runtime(graph).resume("t").state["log"], job.parts) == ([str(Job("a", [1, 2]))] * 2, [1])


def test_each_task_has_its_own_goto_and_key():
    keys = []

    def work(item, ctx):
        keys.append(ctx.key)
        return Command(goto=Send("big", item)) if item > 1 else None

    graph = wired("START work small END, big END", work=(work, over(3, 1, 2, goto=["big"])), big=echo)
    assert (Runtime(graph).run().state["log"], len(set(keys))) == (["small", "3", "2"], 3)


def test_a_failed_task_runs_again_on_resume_and_its_finished_siblings_do_not(way):
    all_began, visits = threading.Barrier(3), []

    def work(item):
        visits.append(item)
        if len(visits) <= 3:
            all_began.wait(30)
        return fail(item) if item == "b" and len(visits) == 3 else echo(item)

    graph = wired("START work END", work=(work, over(*"abc")))
    with pytest.raises(NodeError, match="Node 'work' raised ValueError"):
        way.runtime(graph).run({}, thread="t")
    assert (way.runtime(graph).resume("t").state["log"], sorted(visits)) == ([*"abc"], [*"abbc"])


def test_the_items_of_an_open_step_do_not_change(way):
    def ask(item):
        return Ask(item, "log")

    graph = wired("START ask END", ask=(ask, {"each": lambda state: range(state["n"])}))
    run = way.runtime(graph).run({"n": 2}, thread="t")
    way.runtime(graph).update("t", {"n": 5})
    run = way.runtime(graph).resume("t", {pause.id: [str(pause.value)] for pause in run.pauses})
    assert (run.status, run.state["log"]) == ("completed", ["0", "1"])


def test_two_tasks_cannot_write_a_field_without_a_reducer():
    with pytest.raises(StateError, match="Two tasks of node 'work' both wrote the field 'n'"):
        Runtime(wired("START work END", work=(lambda item: {"n": item}, over(1, 2)))).run()


@pytest.mark.parametrize(
    ("each", "words"), [(fail, "no disk"), (lambda _: "abc", "not a collection"), (lambda _: None, "None")]
)
def test_an_each_that_gives_no_items_is_blamed(each, words):
    with pytest.raises(NodeError, match=f"The each of 'work' raised.*{words}"):
        Runtime(wired("START work END", work=(echo, {"each": each}))).run()


class Crowd:
    """Tasks that can only finish in pairs, and the most of them that were under way at once."""

    def __init__(self):
        self.inside, self.most, self.pair = [], 0, asyncio.Barrier(2)

    async def work(self, item):
        self.inside.append(item)
        self.most = max(self.most, len(self.inside))
        await self.pair.wait()
        self.inside.remove(item)
        return echo(item)


def test_concurrency_caps_one_node(way):
    crowd = Crowd()
    run = way.runtime(wired("START work END", work=(crowd.work, over(*"abcdef", concurrency=2)))).run()
    assert (run.state["log"], crowd.most) == ([*"abcdef"], 2)


def test_max_concurrency_caps_a_whole_run_with_its_children(way):
    crowd = Crowd()
    child = wired("START work END", work=(crowd.work, over(*"def")))
    graph = wired("START a END, START child END", a=(crowd.work, over(*"abc")), child=child)
    assert (way.runtime(graph, max_concurrency=2).run().state["log"], crowd.most) == ([*"abcdef"], 2)


def test_a_capped_node_goes_on_after_handled_failures_and_pauses(way):
    def work(item):
        return {"a": fail, "b": lambda _: Ask("?", "log")}.get(item, echo)(item)

    graph = wired("START work END, repair END", work=(work, over(*"abc", concurrency=1, on_error="repair")))
    run = way.runtime(graph).answer(way.runtime(graph).run(), ["b"])
    assert (run.state["log"], steps(run)) == (["b", "c", "repair"], [["work"], ["repair"]])


@pytest.mark.parametrize("options", [{}, {"pure": True}, {"concurrency": 1}])
def test_a_wide_fan_out(options):
    class Sum(TypedDict):
        total: Annotated[int, operator.add]

    graph = wired("START add END", Sum, add=(lambda item: {"total": item}, over(*range(1500), **options)))
    assert Runtime(graph).run().state == {"total": sum(range(1500))}
