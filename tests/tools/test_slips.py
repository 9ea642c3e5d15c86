"""Slips with one possible meaning are mended at any depth, for typed functions and for schemas alike."""

from datetime import date
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, create_model

from stepgraph import Edit, Runtime, Tool, ToolCall, tool, tool_loop
from stepgraph.data.comparing import same
from stepgraph.errors import ArgumentError
from stepgraph.testing import ScriptedModel
from tests.tools.test_arguments import call, taking


class Order(BaseModel):
    count: int = 1
    code: Annotated[str, Field(pattern="^[a-z]+$")] = "plain"
    note: str = "none"
    limit: int | None = 100
    stars: Literal[1, 2, 3] = 1
    unit: Literal["kg", "g"] = "g"
    size: Literal["1", "2"] = "1"
    most: Literal["all"] | int = "all"
    gift: bool = False
    tags: list[str] = []


class Letter(BaseModel):
    kind: Literal["letter"]
    to: str = "nobody"
    stars: Literal[1, 2] = 1


class Parcel(BaseModel):
    kind: Literal["parcel"]
    to: int = 0


def both_kinds(hint):
    """A typed tool and a schema tool that take `hint`, each as a function from input to the validated object."""
    schema = create_model("Arguments", x=(hint, ...)).model_json_schema()
    by_schema = Tool.from_schema("t", "", schema, lambda x: TypeAdapter(hint).validate_python(x, strict=False))
    return [lambda sent, made=made: call(made, x=sent) for made in (taking(hint), by_schema)]


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"count": None, "code": None, "note": None}, {}),
        ({"count": "", "code": "", "limit": "", "tags": "", "unit": "", "note": ""}, {"note": ""}),
        ({"limit": None, "count": None}, {"limit": None}),
        ({"limit": "null", "count": "null", "note": "null"}, {"limit": None, "note": "null"}),
        ({"stars": "2", "size": 2, "most": "7", "count": "3"}, {"stars": 2, "size": "2", "most": 7, "count": 3}),
        ({"unit": "KG", "gift": "True"}, {"unit": "kg", "gift": True}),
        ({"tags": "['a', 'b']"}, {"tags": ["a", "b"]}),
        ('{"stars": "3", "tags": "[\\"a\\"]"}', {"stars": 3, "tags": ["a"]}),
    ],
)
def test_slips_deep_inside_an_argument(sent, meant):
    for attempt in both_kinds(dict[str, list[Order | None]]):
        assert attempt({"a": [None, sent]}) == {"a": [None, Order(**meant)]}


@pytest.mark.parametrize(
    "sent",
    [{"count": "1,000"}, {"count": 1.5}, {"stars": "4"}, {"tags": "a"}, {"tags": "a,b"}, {"note": 1.10}, {"code": "A"}],
)
def test_anything_else_goes_back_to_the_model(sent):
    for attempt in both_kinds(list[Order]):
        with pytest.raises(ArgumentError, match=rf"x\.0\.{next(iter(sent))}"):
            attempt([sent])


def test_a_required_field_is_never_dropped_and_two_meanings_are_not_guessed():
    for hint, sent in [
        (int, ""),
        (int, None),
        (list[int], [1, ""]),
        (Literal["mb", "MB"], "Mb"),
        (Letter, {"kind": ""}),
    ]:
        for attempt in both_kinds(hint):
            with pytest.raises(ArgumentError):
                attempt(sent)


def test_a_value_that_its_own_alternative_takes_is_left_alone():
    for attempt in both_kinds(Letter | Parcel):
        assert attempt({"kind": "letter", "to": "", "stars": "2"}) == Letter(kind="letter", to="", stars=2)
        assert attempt({"kind": "parcel", "to": ""}) == Parcel(kind="parcel")


def test_a_value_that_a_validator_takes_is_left_alone():
    class Form(BaseModel):
        count: Annotated[int, BeforeValidator(lambda sent: sent or 7)] = 1
        day: date | None = None

    assert call(taking(Form), x={"count": "", "day": ""}) == Form(count=7)


def test_blank_text_for_an_optional_parameter():
    assert call(taking(date, date.min), x="") == date.min
    assert call(taking(int | None, 5), x="") == 5
    assert call(taking(date | None, date.min), x="null") is None
    assert call(taking(str, "a"), x="") == ""


class Sum(BaseModel):
    inner: "Term"
    kind: Literal["sum"]


class Product(BaseModel):
    inner: "Term"
    kind: Literal["product"]


Term = Annotated[Sum | Product | Letter, Field(discriminator="kind")]


def test_alternatives_that_contain_themselves_are_mended_in_full():
    sent = {"kind": "letter", "stars": "2"}
    for _ in range(40):
        sent = {"inner": sent, "kind": "product"}
    assert "'stars': 2" in str(taking(Term).check({"x": sent}))


TEXT = st.sampled_from(["", "null", "1", "[]", "true", "KG"])
ANY_ORDER = Tool.from_schema("t", "", Order.model_json_schema(), dict)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.fixed_dictionaries({"note": TEXT, "limit": st.none() | st.integers(0, 9), "tags": st.lists(TEXT)}))
def test_valid_arguments_are_never_changed_even_next_to_a_slip(valid):
    assert same(ANY_ORDER.check(valid), valid)
    assert same(ANY_ORDER.check({**valid, "stars": "2"}), {**valid, "stars": 2})
    assert call(taking(Order), x={**valid, "stars": "2"}) == Order(**valid, stars=2)


def test_a_reviewer_can_set_null():
    @tool
    def export(limit: int | None = 100):
        return f"limit={limit}"

    runtime = Runtime(
        tool_loop(ScriptedModel([ToolCall("export", {"limit": 5}), "Done."]), [export], approve=["export"])
    )
    (pause,) = runtime.run("Go", thread="t").pauses
    assert runtime.resume("t", {pause.id: Edit({"limit": None})}).state["messages"][2].content.endswith("limit=None")
