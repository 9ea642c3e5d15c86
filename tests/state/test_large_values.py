"""A large value's copies are reused from step to step, and the run still gives what plain Python would."""

import copy
import operator
import random
from typing import Annotated, Any, TypedDict

import pytest
from pydantic import BaseModel

from stepgraph import END, START, NodeError, Runtime, StateError, StateGraph


class Account(BaseModel):
    tags: list[str]


class State(TypedDict, total=False):
    step: int
    data: dict[str, Any]
    accounts: list[Account]
    scores: dict[str, list[int]]
    merged: Annotated[dict[str, dict], operator.or_]


def run_steps(first, *nodes):
    graph, names = StateGraph(State), [f"node_{index}" for index in range(len(nodes))]
    for before, name, node in zip([START, *names], names, nodes, strict=False):
        graph.add_node(name, node).add_edge(before, name)
    return Runtime(graph.add_edge(names[-1], END)).run(first)


def edited(value, chance):
    """A value with one change somewhere inside it. It shares all else with the one that was given."""
    if not isinstance(value, dict | list) or not value or chance.random() < 0.05:
        return chance.choice([1, True, 1.0, [], {"new": [1]}])
    parts = value.copy()
    places = list(parts) if isinstance(parts, dict) else range(len(parts))
    place, other, roll = chance.choice(places), chance.choice(places), chance.random()
    if roll < 0.1:
        del parts[place]
    elif roll < 0.3:
        parts[place] = parts[other]
    elif roll < 0.4 and isinstance(parts, dict):
        parts[place] = parts.pop(place)
    elif roll < 0.4:
        parts.reverse()
    else:
        parts[place] = edited(parts[place], chance)
    return parts


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for part in value.values() if isinstance(value, dict) else value:
            yield from containers(part)


@pytest.mark.parametrize("seed", range(10))
def test_each_step_sees_what_the_last_returned_and_no_part_twice(seed):
    chance = random.Random(seed)
    expected = [{name: [{"n": n, "more": {"tags": [n]}} for n in range(12)] for name in "abc"}]

    def edit(state):
        data = state["data"]
        assert repr(data) == repr(expected[-1])
        assert len({*map(id, containers(data))}) == len([*containers(data)])
        key = chance.choice("abc")
        data = data | {key: edited(data[key], chance)}
        expected.append(copy.deepcopy(data))
        return {"data": data}

    run = run_steps({"data": expected[0]}, *[edit] * 30)
    assert [repr(each.state["data"]) for each in run.history()] == [*map(repr, expected)]


@pytest.mark.parametrize("key", ["k0", "k1", "new"])
def test_a_change_in_place_is_caught_in_a_reused_part_and_in_a_new_one(key):
    with pytest.raises(NodeError, match="'merged' was changed and not returned"):
        run_steps(
            {"merged": {f"k{n}": {"tags": []} for n in range(20)}},
            lambda state: {"merged": {"k1": {"tags": [len(state["merged"])]}, "new": {"tags": []}}},
            lambda state: state["merged"][key]["tags"].append("x"),
        )


def test_a_change_inside_a_reused_model_counts_only_if_it_is_returned():
    def add(state):
        return {"accounts": [*state["accounts"], {"tags": ["added"]}]}

    def forget(state):
        state["accounts"][1].tags.append("forgotten")

    def keep(state):
        state["accounts"][2].tags.append("kept")
        return {"accounts": state["accounts"][:]}

    run = run_steps({"accounts": [Account(tags=[]) for _ in range(10)]}, add, forget, add, keep)
    assert [tag for account in run.state["accounts"] for tag in account.tags] == ["kept", "added", "added"]


def test_a_wrong_record_among_many_is_refused_with_its_place():
    scores = {f"k{n}": [n] for n in range(20)}
    with pytest.raises(StateError, match="k7"):
        run_steps({"scores": scores}, lambda state: {"scores": state["scores"] | {"k7": ["seven"]}})
