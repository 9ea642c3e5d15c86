"""Which values a field takes, and the changes that it stores for them."""

import operator
import sys
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, Generic, NotRequired, TypedDict, TypeVar

import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field

from stepgraph import END, START, GraphError, Runtime, StateError, StateGraph, UserMessage, add_messages
from stepgraph.data.comparing import same
from stepgraph.hints import adapter, resolved, signature_of
from stepgraph.state.changes import Change
from stepgraph.state.schema import Schema
from tests.graphs.kit import wired


class Float64(float):
    pass


class Count(int):
    pass


class Name(str):
    __slots__ = ()


class Size(StrEnum):
    SMALL = "small"


@dataclass
class Hit:
    score: float


def one_field(hint):
    return TypedDict("One", {"x": hint}, total=False)


@pytest.mark.parametrize(
    ("hint", "value", "plain"),
    [
        (float, Float64(0.5), 0.5),
        (Annotated[float, operator.add], Float64(0.5), 0.5),
        (Any, {Name("a"): [(Count(1), Float64(0.5))]}, {"a": [(1, 0.5)]}),
        (Annotated[list[Hit], operator.add], [Hit(Float64(0.5))], [Hit(0.5)]),
        (set[str], {Name("a")}, {"a"}),
        (Size, Size.SMALL, Size.SMALL),
    ],
)
def test_a_subclass_of_a_number_or_of_text_is_stored_as_the_plain_value(way, hint, value, plain):
    graph = wired("START a END", one_field(hint), a=lambda _: {"x": value})
    assert same(way.runtime(graph).run(thread="t").state["x"], plain)
    assert same(way.runtime(graph).get("t").state["x"], plain)


def test_a_field_that_declares_such_a_subclass_keeps_it_in_memory():
    graph = wired("START a END", one_field(list[Name]), a=lambda state: {"x": [*state["x"], Name("b")]})
    assert list(map(type, Runtime(graph).run({"x": [Name("a")]}).state["x"])) == [Name, Name]


@dataclass
class Link:
    previous: Any


@pytest.mark.parametrize(
    "wrap", [lambda it: {"previous": it["x"]}, lambda it: [it["x"]], lambda it: Link(it["x"]), lambda it: it]
)
def test_a_value_that_deepens_by_a_level_a_step_is_refused(wrap):
    graph = StateGraph(one_field(Any)).add_node("a", lambda state: {"x": wrap(state)}).add_edge(START, "a")
    with pytest.raises(StateError, match=r"Node 'a'.*'x'.*more than 90 levels"):
        Runtime(graph.add_conditional_edges("a", lambda _: "a", ["a", END]), max_steps=200).run({"x": None})


class Aliased(BaseModel):
    user_name: str = Field(alias="userName")
    city: str = Field("", validation_alias=AliasChoices("town", AliasPath("address", "city")))


@pytest.mark.parametrize(
    "given",
    [
        {"userName": "u", "town": "Oslo"},
        {"userName": "u", "address": {"city": "Oslo"}},
        {"user_name": "u", "city": "Oslo"},
        Aliased(userName="u", town="Oslo"),
    ],
)
def test_input_may_use_a_fields_alias(given):
    state = Runtime(wired("START a END", Aliased, a=lambda _: None)).run(given).state
    assert (state.user_name, state.city) == ("u", "Oslo")


def test_input_may_not_give_a_field_under_two_names():
    with pytest.raises(StateError, match="gives the field 'user_name' twice"):
        Runtime(wired("START a END", Aliased, a=lambda _: None)).run({"userName": "u", "user_name": "v"})


def test_a_list_may_mix_objects_with_their_json_form():
    graph = wired("START a END", one_field(list[Hit]), a=lambda state: {"x": [*state["x"], {"score": 2.0}]})
    assert Runtime(graph).run({"x": [Hit(1.0)]}).state["x"] == [Hit(1.0), Hit(2.0)]


@pytest.mark.parametrize(
    ("hint", "old", "update", "change"),
    [
        (Annotated[dict[int, int], operator.or_], {}, lambda n: {n: n}, ("merge", {0: 0, 1: 1, 2: 2})),
        (Annotated[set[int], operator.or_], set(), lambda n: {n}, ("merge", {0, 1, 2})),
        (Annotated[str, operator.add], "", str, ("append", "012")),
        (Annotated[list, add_messages], [], str, ("append", [*map(UserMessage, "012")])),
    ],
)
def test_the_updates_of_a_fan_out_are_one_change(hint, old, update, change):
    changes = Schema(one_field(hint)).changes({"x": old}, [("a", {"x": update(n)}) for n in range(3)])
    assert changes == {"x": [Change(change[0], (), change[1])]}
    assert not old


def test_the_wrong_one_among_many_updates_is_named():
    updates = [(f"node {n}", {"x": ["wrong" if n == 137 else n]}) for n in range(200)]
    with pytest.raises(StateError, match="Node 'node 137' wrote a wrong value"):
        Schema(one_field(Annotated[list[int], operator.add])).changes({"x": []}, updates)


T = TypeVar("T")


class Tree(TypedDict):
    children: "list[Tree]"
    label: NotRequired[str]


class Box(TypedDict, Generic[T]):
    item: T


@dataclass(frozen=True, slots=True)
class Forest:
    trees: list[Tree]
    next: "Forest | None" = None


def test_typed_dicts_are_validated_without_altering_any_class():
    before = [dict(vars(kind)) for kind in (Tree, Box, Forest)]
    validator = adapter(dict[str, Box[Forest] | None])
    given = {"a": {"item": {"trees": [{"children": [{"children": []}]}], "next": {"trees": []}}}}
    assert validator.validate_python(given) == {"a": {"item": Forest([{"children": [{"children": []}]}], Forest([]))}}
    assert adapter(Forest).validate_python(Forest([]), strict=True) == Forest([])
    with pytest.raises(ValueError, match=r"children\.0\.children"):
        adapter(Tree).validate_python({"children": [{}]})
    assert [vars(kind).keys() - {"__annotations_cache__"} for kind in (Tree, Box, Forest)] == [
        names.keys() - {"__annotations_cache__"} for names in before
    ]


def test_an_annotation_that_names_nothing_is_reported_with_the_fix():
    with pytest.raises(GraphError, match=r"One cannot be resolved.*Missing.*top level of the module"):
        StateGraph(one_field("Missing"))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Earlier versions evaluate annotations at once.")
def test_a_signature_may_name_what_is_imported_only_for_type_checkers():
    def node(state: Missing, count: int) -> list[Missing]: ...  # noqa: F821

    hints = [resolved(each.annotation, node) for each in signature_of(node).parameters.values()]
    assert hints == ["Missing", int]


def test_postponed_annotations_find_the_classes_of_the_same_call():
    def declare():
        class Point(BaseModel):
            x: int

        class Drawing(TypedDict):
            points: "list[Point]"

        return wired("START a END", Drawing, a=lambda _: {"points": [{"x": 1}]}), Point

    for graph, point in [declare(), declare()]:
        assert Runtime(graph).run().state == {"points": [point(x=1)]}
