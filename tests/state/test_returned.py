"""What a node's return value means: updates, copies of the state, and state objects."""

import copy
import dataclasses
import json
import operator
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel

from stepgraph import Command, Runtime, StateError
from tests.graphs.kit import wired

Words = Annotated[list[str], operator.add]
Sum = Annotated[int, operator.add]


class Notes(TypedDict, total=False):
    log: Words
    n: int
    user: str
    unused: str


class Costs(TypedDict, total=False):
    cost: Sum
    best: Annotated[int, max]
    n: int
    user: str


class AsModel(BaseModel):
    log: Words = []
    n: int = 0
    user: str = ""


@dataclass
class AsDataclass:
    log: Words = field(default_factory=list)
    n: int = 0
    user: str = ""


GIVEN = {"log": ["a"], "n": 5, "user": "u"}


def after(kind, node, given=GIVEN):
    state = Runtime(wired("START a END", kind, a=node)).run(given).state
    return state if isinstance(state, dict) else vars(state)


@pytest.mark.parametrize(
    ("kind", "node"),
    [
        (Notes, lambda state: {**state, "n": 0}),
        (Notes, lambda state: state.copy() | {"n": 0}),
        (Notes, lambda state: copy.deepcopy(state) | {"n": 0}),
        (Notes, lambda state: {key: value for key, value in state.items() if key != "user"} | {"n": 0}),
        (Notes, lambda state: {"log": state["log"], "n": 0}),
        (AsModel, lambda _: AsModel(n=0)),
        (AsModel, lambda state: type(state)(n=0)),
        (AsModel, lambda state: state.model_copy(update={"n": 0})),
        (AsModel, lambda state: state.model_copy(update={"n": 0}, deep=True)),
        (AsModel, lambda state: dict(state) | {"n": 0}),
        (AsDataclass, lambda state: dataclasses.replace(state, n=0)),
        (AsDataclass, lambda state: vars(state) | {"n": 0}),
    ],
)
def test_what_is_only_passed_along_stays_as_it_is(kind, node):
    assert after(kind, node) == GIVEN | {"n": 0}


@pytest.mark.parametrize(
    ("kind", "node"),
    [
        (Notes, lambda state: json.loads(json.dumps(state))),
        (Notes, lambda state: {**state, "log": [*state["log"], "b"]}),
        (AsModel, lambda state: state.model_dump() | {"n": 0}),
        (AsModel, lambda state: state.model_dump(exclude={"user"})),
        (AsDataclass, lambda state: dataclasses.asdict(state) | {"n": 0}),
        (AsDataclass, lambda _: dict(GIVEN)),
    ],
)
def test_a_dict_that_may_be_a_copy_and_repeats_a_reduced_value_is_refused(kind, node):
    with pytest.raises(StateError, match=r"Node 'a'.*would add 'log' to itself.*Command\(update="):
        after(kind, node)


@pytest.mark.parametrize("kind", [Notes, AsModel, AsDataclass])
def test_the_update_of_a_command_always_meets_the_reducer(kind):
    assert after(kind, lambda _: Command(update=dict(GIVEN)))["log"] == ["a", "a"]


def test_a_sum_in_a_copy_is_refused_unless_adding_it_changes_nothing():
    with pytest.raises(StateError, match="would add 'cost' to itself"):
        after(Costs, lambda state: {**state, "n": 1}, {"cost": 5})
    assert after(Costs, lambda state: {**state, "n": 1}, {"best": 3}) == {"cost": 0, "best": 3, "n": 1}


@pytest.mark.parametrize(
    "node",
    [
        lambda state: {"cost": 5, "n": state["cost"], "user": "u"},
        lambda state: {"cost": 5, "user": "{cost} so far".format(**state)},
    ],
)
def test_an_update_that_happens_to_equal_the_sum_is_added(node):
    assert after(Costs, node, {"cost": 5, "n": 0, "user": "u"})["cost"] == 10


def assign_then_copy(state):
    state["log"] = [*state["log"], "b"]
    return {**state}


def append_then_return(state):
    state["log"].append("b")
    return {"log": state["log"]}


def append_to_a_deep_copy(state):
    twin = copy.deepcopy(state)
    twin["log"].append("b")
    return twin


@pytest.mark.parametrize("node", [assign_then_copy, append_then_return, append_to_a_deep_copy])
def test_a_reduced_field_that_was_changed_and_handed_back_is_set(node):
    assert after(Notes, node) == GIVEN | {"log": ["a", "b"]}


def test_a_sum_that_was_assigned_and_then_returned_alone_is_refused():
    def spend(state):
        state["cost"] += 1
        return {"cost": state["cost"]}

    with pytest.raises(StateError, match="assigned 'cost' in its state and returned that in a dict"):
        after(Costs, spend, {"cost": 5})


@pytest.mark.parametrize("node", [lambda _: AsDataclass(n=1), lambda state: AsDataclass(log=state.log, n=1)])
def test_a_new_dataclass_wipes_no_field_with_a_default(node):
    with pytest.raises(StateError, match=r"returned a new AsDataclass in which '(log|user)' has its default"):
        after(AsDataclass, node)


def test_branches_that_each_return_a_copy_do_not_conflict():
    nodes = {"a": lambda state: {**state, "n": 1}, "b": lambda state: {**state, "user": "v"}}
    state = Runtime(wired("START a END, START b END", Notes, **nodes)).run(GIVEN).state
    assert state == {"log": ["a"], "n": 1, "user": "v"}
