"""Nothing that a node or a caller does to a value it was handed can change the run."""

import copy
import json
import operator
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

import pytest
from pydantic import BaseModel

from stepgraph import Ask, AssistantMessage, Command, NodeError, Runtime, StateError, Usage, tool_loop
from stepgraph.testing import ScriptedModel
from tests.graphs.kit import wired


class Basket(BaseModel):
    items: list[str]


class Holder(TypedDict, total=False):
    rows: list[dict[str, Any]]
    tags: set[str]
    basket: Basket
    baskets: Annotated[list[Basket], operator.add]
    seen: Any


def test_appending_in_place_names_the_fix_and_leaves_history_alone(way):
    graph = wired("START a b END", b=lambda state: state["log"].append("b"))
    with pytest.raises(NodeError, match=r"Node 'b'.*cannot be changed in place.*\[\*old, item\]"):
        way.runtime(graph).run({}, thread="t")
    assert [checkpoint.state["log"] for checkpoint in way.runtime(graph).history("t")] == [[], ["a"]]


@pytest.mark.parametrize(
    "change",
    [
        lambda state: state["rows"].clear(),
        lambda state: operator.iadd(state["rows"], [{}]),
        lambda state: operator.setitem(state["rows"][0], "k", 1),
        lambda state: state["rows"][0]["inner"].pop(),
        lambda state: state["rows"][0].setdefault("k", 1),
        lambda state: state["tags"].add("b"),
    ],
)
def test_containers_are_read_only_at_any_depth(change):
    def node(state):
        change(state)

    with pytest.raises(NodeError, match="cannot be changed in place"):
        Runtime(wired("START a END", Holder, a=node)).run({"rows": [{"inner": [1]}], "tags": {"a"}})


def test_containers_are_plain_and_their_copies_can_change():
    def work(state):
        rows = state["rows"]
        deep, shallow = copy.deepcopy(rows), rows.copy()
        deep[0]["inner"].append(2)
        shallow.append({})
        return {"seen": [isinstance(rows, list), isinstance(rows[0], dict), json.dumps(rows), deep, shallow]}

    seen = Runtime(wired("START a END", Holder, a=work)).run({"rows": [{"inner": [1]}]}).state["seen"]
    assert seen == [True, True, '[{"inner": [1]}]', [{"inner": [1, 2]}], [{"inner": [1]}, {}]]


@pytest.mark.parametrize(
    "reach",
    [
        lambda state: state,
        dict,
        lambda state: {**state},
        lambda state: state.copy(),
        lambda state: state | {},
        lambda state: {} | state,
        lambda state: dict(state.items()),
        copy.copy,
    ],
)
def test_other_mutable_values_are_handed_out_as_copies(reach):
    def spoil(state):
        state = reach(state)
        state["basket"].items.append("spoilt")
        state["baskets"][0].items.append("spoilt")

    given = {"basket": Basket(items=["tea"]), "baskets": [Basket(items=["tea"])]}
    assert Runtime(wired("START a END", Holder, a=spoil)).run(copy.deepcopy(given)).state == given


@pytest.mark.parametrize(
    "node",
    [
        lambda state: {**state, "seen": 1},
        lambda state: state | {"seen": 1},
        lambda state: Command(dict(state, seen=1)),
        (lambda _, ctx: {**ctx.state, "seen": 1}, {"each": lambda _: [0]}),
    ],
)
def test_a_copy_of_the_state_does_not_add_a_list_to_itself(way, node):
    given = {"baskets": [Basket(items=["tea"])], "tags": {"a"}}
    assert way.runtime(wired("START a END", Holder, a=node)).run(given).state == given | {"seen": 1}


def test_a_copy_of_the_state_still_reduces_what_the_node_put_in_it():
    graph = wired("START a b c END", b=lambda state: {**state, "n": 1}, c=lambda state: {**state, "log": ["a"]})
    assert Runtime(graph).run({}).state == {"log": ["a", "a"], "n": 1}


def test_a_copy_of_a_loops_state_repeats_no_message_and_no_usage():
    graph = tool_loop(ScriptedModel([AssistantMessage("Hi", usage=Usage(2, 3))]))
    state = Runtime(graph.insert_after("model", "echo", lambda state: {**state})).run("Hello").state
    assert ([message.content for message in state["messages"]], state["usage"]) == (["Hello", "Hi"], Usage(2, 3))


def test_a_sum_in_a_copy_of_the_state_is_refused_and_an_equal_update_is_added():
    class Sums(TypedDict):
        log: Annotated[list[str], operator.add]
        total: Annotated[int, operator.add]

    with pytest.raises(StateError, match=r"Node 'a'.*would add 'total' to itself"):
        Runtime(wired("START a END", Sums, a=lambda state: {**state})).run({"total": 1})
    graph = wired("START a END", Sums, a=lambda _: {"log": [], "total": 1})
    assert Runtime(graph).run({"total": 1}).state == {"log": [], "total": 2}


def test_a_value_cannot_be_changed_by_whoever_gave_it_or_got_it(way):
    rows, basket = [{"k": [1]}], Basket(items=["tea"])

    def spoil(_):
        rows[0]["k"].append(2)
        basket.items.append("spoilt")

    runtime = way.runtime(wired("START a b END", Holder, a=lambda _: {"basket": basket}, b=spoil))
    run = runtime.run({"rows": rows}, thread="t")
    run.state["rows"][0]["k"].append(3)
    run.state["basket"].items.clear()
    assert runtime.get("t").state == {"rows": [{"k": [1]}], "basket": Basket(items=["tea"]), "baskets": []}


def test_tasks_that_return_one_reused_dict_keep_their_own_values():
    reused = {}

    def work(item):
        reused["log"] = [item]
        return reused

    graph = wired("START a END", a=(work, {"each": lambda _: ["x", "y"], "concurrency": 1}))
    assert Runtime(graph).run({}).state["log"] == ["x", "y"]


def test_the_value_of_a_pause_is_a_copy(way):
    runtime = way.runtime(wired("START a END", a=lambda _: Ask({"options": ["x"]}, into="answer")))
    runtime.run({}, thread="t").pauses[0].value["options"].append("y")
    assert runtime.get("t").pauses[0].value == {"options": ["x"]}


@pytest.mark.parametrize("wrap", [lambda state: state, Command])
def test_returning_the_state_sets_the_assigned_keys_without_their_reducers(way, wrap):
    def assign(state):
        state["n"] += 1
        state["log"] = [*state["log"], "b"]
        return wrap(state)

    run = way.runtime(wired("START a b END", b=assign)).run({"n": 1, "answer": "kept"})
    assert run.state == {"n": 2, "log": ["a", "b"], "answer": "kept"}
    assert set(list(run.history())[-1].changes) == {"n", "log"}


@dataclass
class InDataclass:
    basket: Basket
    log: Annotated[list[str], operator.add] = field(default_factory=list)
    n: int = 0


class InModel(BaseModel):
    basket: Basket
    log: Annotated[list[str], operator.add] = []
    n: int = 0


@pytest.mark.parametrize("kind", [InDataclass, InModel])
def test_returning_a_state_object_sets_only_what_changed(kind):
    def assign(state):
        state.n = 4
        state.basket.items.append("rice")
        return state

    run = Runtime(wired("START a b END, a c END", kind, b=assign)).run({"basket": Basket(items=["tea"])})
    assert run.state == kind(basket=Basket(items=["tea", "rice"]), log=["a", "c"], n=4)


def test_assigning_a_key_without_returning_the_state_changes_nothing():
    graph = wired("START a b END", a=lambda state: state.update(n=9), b=lambda state: {"log": [str(state["n"])]})
    assert Runtime(graph).run({"n": 1}).state == {"n": 1, "log": ["1"]}


def test_a_returned_state_may_not_lose_a_field_or_gain_an_unknown_one():
    def drop(state):
        del state["n"]
        return state

    def misspell(state):
        state.logs = ["x"]
        return state

    with pytest.raises(StateError, match="Node 'a' deleted the field 'n'"):
        Runtime(wired("START a END", a=drop)).run({"n": 1})
    with pytest.raises(StateError, match=r"Node 'a' wrote 'logs'.*Did you mean 'log'"):
        Runtime(wired("START a END", InDataclass, a=misspell)).run({"basket": Basket(items=[])})


class Secretive(BaseModel, extra="allow"):
    items: list[Basket] = []
    _notes: list[str] = []


@dataclass
class Link:
    seen: list[int]
    other: Any = None


@dataclass
class OwnCopy:
    copies: int = 0

    def __deepcopy__(self, _):
        return OwnCopy(self.copies + 1)


def test_a_copy_shares_nothing_that_can_change_and_honours_a_class_that_copies_itself():
    def spoil(state):
        model, ring, own = state["seen"]
        assert (ring.other is ring, model.model_fields_set, own.copies > 0) == (True, {"items", "more"}, True)
        for part in (model.items[0].items, model._notes, model.more, ring.seen):
            part.append("spoilt")

    ring = Link([])
    ring.other = ring
    given = [Secretive(items=[Basket(items=[])], more=[]), ring, OwnCopy()]
    model, ring, _ = Runtime(wired("START a END", Holder, a=spoil)).run({"seen": given}).state["seen"]
    assert (model, model._notes, ring.seen) == (given[0], [], [])
    assert (model.items[0].items, model.more) == ([], [])
