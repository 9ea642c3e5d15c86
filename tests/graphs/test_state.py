"""The three kinds of state, their reducers, and the checks on what is written."""

import operator
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, Field, field_validator, model_validator

from stepgraph import END, START, GraphError, Overwrite, PerTurn, Runtime, StateError, StateGraph
from tests.graphs.kit import Log, say, wired


class AsDict(TypedDict):
    topic: str
    notes: Annotated[list[str], operator.add]


@dataclass
class AsDataclass:
    topic: str
    notes: Annotated[list[str], operator.add] = field(default_factory=list)


class AsModel(BaseModel):
    topic: str
    notes: Annotated[list[str], operator.add] = []


KINDS = [AsDict, AsDataclass, AsModel]


def topic_of(state):
    return state["topic"] if isinstance(state, dict) else state.topic


def noting(kind):
    graph = StateGraph(kind, input="topic", output="notes")
    graph.add_node("note", lambda state: {"notes": [topic_of(state).upper()]})
    return graph.add_edge(START, "note").add_edge("note", END)


def written(state, update, given=None):
    return Runtime(wired("START a END", state, a=lambda _: update)).run(given).state


def one_field(hint):
    return TypedDict("One", {"x": hint}, total=False)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_state_runs_and_comes_back_as_itself(way, kind):
    assert way.runtime(noting(kind)).run("tea", thread="t").output == ["TEA"]
    run = way.runtime(noting(kind)).run({"topic": "rice"}, thread="t")
    assert run.state == way.runtime(noting(kind)).get("t").state == kind(topic="rice", notes=["TEA", "RICE"])


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_object_is_an_input_and_its_defaults_leave_a_later_turn_alone(kind):
    runtime = Runtime(noting(kind))
    assert runtime.run(kind(topic="tea", notes=["old"]), thread="t").output == ["old", "TEA"]
    assert runtime.run(kind(topic="rice"), thread="t").output == ["old", "TEA", "RICE"]


@pytest.mark.parametrize("kind", [AsDataclass, AsModel])
def test_an_input_without_a_required_field_starts_no_thread(kind):
    runtime = Runtime(noting(kind))
    with pytest.raises(StateError, match=f"lacks 'topic', which {kind.__name__} requires"):
        runtime.run({}, thread="t")
    assert runtime.threads() == []


def test_a_bare_input_needs_an_input_field():
    with pytest.raises(StateError, match=r"input is a str.*StateGraph\(State, input="):
        Runtime(wired("START a END")).run("tea")


def test_the_state_class_and_its_named_fields_are_checked():
    with pytest.raises(GraphError, match="TypedDict, a dataclass or a pydantic model"):
        StateGraph(dict)
    with pytest.raises(GraphError, match=r"output='note' is no field.*Did you mean 'notes'"):
        StateGraph(AsDict, output="note")


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"answr": "x"}, r"Node 'b' wrote 'answr', which is no field of Log\. Did you mean 'answer'\?"),
        ({"n": "5"}, r"Node 'b' wrote a wrong value to the field 'n'\. It takes int"),
        ({"log": [5]}, r"Node 'b' wrote a wrong value to the field 'log'\. It takes list\[str\]"),
    ],
)
def test_a_wrong_update_commits_nothing_and_fixed_code_resumes(way, wrong, words):
    with pytest.raises(StateError, match=words) as raised:
        way.runtime(wired("START a b END", b=lambda _: {"answer": "half", **wrong})).run({}, thread="t")
    assert (raised.value.node, raised.value.field, raised.value.thread) == ("b", *wrong, "t")
    fixed = way.runtime(wired("START a b END"))
    assert (fixed.get("t").status, fixed.get("t").state) == ("failed", {"log": ["a"]})
    assert fixed.resume("t").state == {"log": ["a", "b"]}


class Address(BaseModel):
    city: str


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (int, True),
        (int, 1.5),
        (int, None),
        (str, 5),
        (bool, "true"),
        (list[int], (1,)),
        (dict[str, int], {"a": "1"}),
        (Literal["a", "b"], "c"),
        (Address, {"town": "Oslo"}),
        (Annotated[int, Field(ge=0)], -1),
        (Annotated[list[str], operator.add], "text"),
    ],
)
def test_a_value_of_another_type_is_refused(hint, value):
    with pytest.raises(StateError, match="Node 'a' wrote a wrong value to the field 'x'"):
        written(one_field(hint), {"x": value})


@pytest.mark.parametrize(
    ("hint", "value", "stored"),
    [
        (float, 2, 2.0),
        (date, "2027-01-02", date(2027, 1, 2)),
        (Address, {"city": "Oslo"}, Address(city="Oslo")),
        (tuple[int, int], [1, 2], (1, 2)),
        (NotRequired[Annotated[list[Address], operator.add]], [{"city": "Oslo"}], [Address(city="Oslo")]),
    ],
)
def test_the_json_form_of_a_type_is_taken(hint, value, stored):
    got = written(one_field(hint), {"x": value})["x"]
    assert (got, type(got)) == (stored, type(stored))


def test_a_limit_on_a_reduced_field_holds_for_the_whole_value():
    state = one_field(Annotated[list[int], Field(max_length=2), operator.add])
    assert written(state, {"x": [2]}, {"x": [1]}) == {"x": [1, 2]}
    with pytest.raises(StateError, match="at most 2"):
        written(state, {"x": [2, 3]}, {"x": [1]})


@pytest.mark.parametrize("value", ["done", ["a"], 5])
def test_a_node_that_returns_something_else_is_told_what_to_return(value):
    with pytest.raises(StateError, match=f"Node 'a' returned a {type(value).__name__}. A node returns a dict"):
        written(Log, value)


def test_the_validators_of_a_model_refuse_and_amend():
    class Trip(BaseModel):
        city: str = ""
        start: int = 0
        end: int = 0

        @field_validator("city")
        @classmethod
        def titled(cls, city):
            return city.title()

        @model_validator(mode="after")
        def in_order(self):
            if self.end < self.start:
                raise ValueError("ends before it starts")
            return self

    assert written(Trip, {"city": "oslo", "start": 1, "end": 2}) == Trip(city="Oslo", start=1, end=2)
    with pytest.raises(StateError, match=r"Node 'a' wrote a wrong value. Trip refuses.*ends before it starts"):
        written(Trip, {"start": 1})


@dataclass
class SumsInDataclass:
    plain: Annotated[int, operator.add] = 5
    optional: Annotated[int | None, operator.add] = 5
    outside: Annotated[int, operator.add] | None = 5


class SumsInModel(BaseModel):
    plain: Annotated[int, operator.add] = 5
    optional: Annotated[int | None, operator.add] = 5
    outside: Annotated[int, operator.add] | None = 5


@pytest.mark.parametrize("kind", [SumsInDataclass, SumsInModel])
def test_a_summed_field_starts_from_its_default(way, kind):
    graph = wired("START a END", kind, a=lambda _: {"plain": 2, "optional": 2, "outside": 2})
    assert way.runtime(graph).run({}).state == kind(plain=7, optional=7, outside=7)


def extend_in_place(old, new):
    old.extend(new)
    return old


class Reduced(TypedDict, total=False):
    low: Annotated[int, min]
    high: Annotated[int, max]
    product: Annotated[int, operator.mul]
    text: Annotated[str, operator.add]
    tags: Annotated[set[str], operator.or_]
    scores: Annotated[dict[str, int], operator.or_]
    in_place: Annotated[list[int], extend_in_place]
    last_two: Annotated[list[int], lambda old, new: [*old, new][-2:]]


def test_reducers_merge_in_sequence_and_side_by_side(way):
    def write(n):
        values = n, -n, n, str(n), {str(n)}, {"last": n, str(n): n}, [n], n
        return lambda _: dict(zip(Reduced.__annotations__, values, strict=True))

    graph = wired("START a b END, a c END", Reduced, a=write(2), b=write(3), c=write(4))
    run = way.runtime(graph).run({}, thread="t")
    assert run.state == {
        "low": 2,
        "high": -2,
        "product": 24,
        "text": "234",
        "tags": {"2", "3", "4"},
        "scores": {"last": 4, "2": 2, "3": 3, "4": 4},
        "in_place": [2, 3, 4],
        "last_two": [3, 4],
    }
    states = [checkpoint.state for checkpoint in way.runtime(graph).history("t")]
    assert (states[-1], [state["in_place"] for state in states]) == (run.state, [[], [2], [2, 3, 4]])


def test_a_reducer_that_raises_names_the_node_whose_update_it_refused():
    state = one_field(Annotated[int, lambda old, new: old // new])
    graph = wired("START a END, START b END", state, a=lambda _: {"x": 0}, b=lambda _: {"x": 1})
    with pytest.raises(StateError, match=r"Node 'a'.*'x'.*reducer raised ZeroDivisionError"):
        Runtime(graph).run({})


def test_overwrite_skips_the_reducer_and_keeps_the_steps_other_updates(way):
    graph = wired("START a b END, a c END", c=lambda _: {"log": Overwrite(["fresh"])})
    assert way.runtime(graph).run({}, thread="t").state["log"] == ["fresh", "b"]
    assert way.runtime(graph).update("t", {"log": Overwrite([])}).state["log"] == []


def test_an_overwrite_is_validated_and_a_step_takes_only_one():
    with pytest.raises(StateError, match="wrong value to the field 'log'"):
        written(Log, {"log": Overwrite([1])})
    both = wired("START a END, START b END", a=lambda _: {"log": Overwrite([])}, b=lambda _: {"log": Overwrite([])})
    with pytest.raises(StateError, match=r"Nodes 'a' and 'b' both wrote the field 'log'.*Only one may overwrite"):
        Runtime(both).run({})


def test_two_writes_without_a_reducer_name_both_nodes_and_fixed_code_resumes(way):
    paths = "START a END, START b END"
    with pytest.raises(StateError, match=r"Nodes 'a' and 'b' both wrote the field 'n'.*Give it a reducer"):
        way.runtime(wired(paths, a=lambda _: {"n": 1}, b=lambda _: {"n": 1})).run({}, thread="t")
    assert way.runtime(wired(paths, a=lambda _: {"n": 1}, b=say("b"))).resume("t").state == {"n": 1, "log": ["b"]}


def test_a_per_turn_field_starts_afresh_with_each_turn(way):
    class Counts(TypedDict):
        ever: Annotated[int, operator.add]
        now: Annotated[int, operator.add, PerTurn(0)]

    graph = wired("START a END", Counts, a=lambda _: {"ever": 1, "now": 1})
    way.runtime(graph).run({}, thread="t")
    assert way.runtime(graph).run({}, thread="t").state == {"ever": 2, "now": 1}
    assert way.runtime(graph).run({"now": 10}, thread="t").state == {"ever": 3, "now": 11}
