"""Questions from nodes and from tools."""

import operator
import time
from typing import Annotated, Any, Literal, TypedDict

import pytest
from pydantic import BaseModel

from stepgraph import END, Approve, Ask, PauseError, Runtime, StateError, ToolCall, tool, tool_loop
from stepgraph.testing import ScriptedModel
from tests.gates.desk import answered, results
from tests.graphs.kit import wait_until, wired


class Seat(BaseModel):
    row: int


class Form(TypedDict, total=False):
    anything: Any
    size: Literal["S", "L"]
    seat: Seat
    said: Annotated[list[str], operator.add]
    marks: dict[str, int]


def test_a_node_that_asks_does_not_run_again_for_the_answer(way):
    visits = []
    graph = wired("START ask", Form, ask=lambda _: visits.append(1) or Ask(f"Visit {len(visits)}?", into="said"))
    graph.add_conditional_edges("ask", lambda state: len(state["said"]) < 3, {True: "ask", False: END})
    run, questions = way.runtime(graph).run(), []
    for answer in "abc":
        questions += [(pause.node, pause.kind, pause.value) for pause in run.pauses]
        run = way.runtime(graph).answer(run, [answer])
    assert (run.status, run.state["said"], len(visits)) == ("completed", ["a", "b", "c"], 3)
    assert questions == [("ask", "question", f"Visit {n}?") for n in (1, 2, 3)]


def test_an_empty_or_false_answer_arrives_as_given(way):
    graph = wired("START ask END", Form, ask=lambda _: Ask("?", into="anything"))
    first, second = way.runtime(graph), way.runtime(graph)
    for answer in (None, False, 0, "", [], {}):
        run = second.answer(first.run({"anything": "before"}), answer)
        for got in (run.state["anything"], first.get(run.thread).state["anything"]):
            assert (run.status, got, type(got)) == ("completed", answer, type(answer))


def test_an_answer_is_validated_as_the_fields_type(way):
    graph = wired(
        "START a END, START b END", Form, a=lambda _: Ask("?", into="size"), b=lambda _: Ask("?", into="seat")
    )
    size, seat = way.runtime(graph).run({}, thread="t").pauses
    with pytest.raises(PauseError, match=f"pause '{size.id}' of node 'a' was refused. It takes Literal"):
        way.runtime(graph).resume("t", {size.id: "XL", seat.id: {"row": 1}})
    run = way.runtime(graph).resume("t", {size.id: "L", seat.id: {"row": 2}})
    assert run.state == {"size": "L", "seat": Seat(row=2), "said": []}


def test_keyed_answers_join_a_dict_in_item_order(way):
    graph = wired(
        "START a END", Form, a=(lambda name: Ask(name, into="marks", key=name), {"each": lambda _: ["x", "y"]})
    )
    x, y = way.runtime(graph).run({"marks": {"old": 0}}, thread="t").pauses
    with pytest.raises(PauseError, match=r"dict\[str, int\]"):
        way.runtime(graph).resume("t", {y.id: "two"})
    way.runtime(graph).resume("t", {y.id: 2})
    assert list(way.runtime(graph).resume("t", {x.id: 1}).state["marks"].items()) == [("old", 0), ("x", 1), ("y", 2)]


def test_a_sibling_of_a_question_runs_once_and_merges_with_the_answer(way):
    visits = []
    graph = wired(
        "START a END, START b END", a=lambda _: Ask("?", "log"), b=lambda _: visits.append(1) or {"log": ["b"]}
    )
    run = way.runtime(graph).run()
    assert (run.state["log"], run.next, visits) == ([], ["a", "b"], [1])
    assert (way.runtime(graph).answer(run, ["a"]).state["log"], visits) == (["a", "b"], [1])


def test_an_unanswered_question_takes_its_default_at_the_deadline(way):
    graph = wired("START a END", Form, a=lambda _: Ask("?", into="size", timeout=0.001, default="S"))
    (pause,) = way.runtime(graph).run({}, thread="t").pauses
    wait_until(lambda: time.time() > pause.deadline)
    run = way.runtime(graph).resume("t")
    assert (run.state["size"], [each.by for each in answered(run)]) == ("S", ["deadline"])


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (Ask("?", into="sise"), "into='sise'.*Did you mean 'size'"),
        (Ask("?"), "into=None"),
        (Ask("?", into="size", kind="in_doubt"), "kind='in_doubt'"),
        (Ask("?", into="size", timeout=5, default="XL"), "field 'size'"),
        (Ask("?", into="size", key="k"), "size"),
    ],
)
def test_a_question_that_could_never_be_answered_fails_at_once(ask, words):
    with pytest.raises(StateError, match=words):
        Runtime(wired("START a END", Form, a=lambda _: ask)).run()


def test_the_answer_to_a_tools_question_is_its_result(way):
    done = []

    def confirm(what: str) -> Ask:
        done.append("asked")
        return Ask({"confirm": what})

    def note() -> str:
        done.append("noted")
        return "noted"

    model = ScriptedModel([[ToolCall("confirm", {"what": "tea"}), ToolCall("note")], "Done."])
    graph = tool_loop(model, [confirm, note], approve=[confirm])
    run = way.runtime(graph).answer(way.runtime(graph).run("Go"), Approve())
    assert [(pause.node, pause.kind, pause.value) for pause in run.pauses] == [
        ("tools", "question", {"confirm": "tea"})
    ]
    run = way.runtime(graph).answer(run, False)
    assert (results(run), sorted(done)) == (["false", "noted"], ["asked", "noted"])


def test_tools_that_run_one_at_a_time_ask_one_at_a_time(way):
    @tool(return_direct=True)
    async def choose(what: str) -> Ask:
        return Ask(what)

    model = ScriptedModel([[ToolCall("choose", {"what": what}) for what in ("size", "colour")]])
    graph = tool_loop(model, [choose], parallel=False)
    run = way.runtime(graph).run("Go")
    for question, answer in (("size", 9), ("colour", "red")):
        assert [pause.value for pause in run.pauses] == [question]
        run = way.runtime(graph).answer(run, answer)
    assert run.output == [9, "red"]
