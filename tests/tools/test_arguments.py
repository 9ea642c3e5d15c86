import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, HttpUrl, RootModel, SecretStr

from stepgraph.data.comparing import same
from stepgraph.errors import ArgumentError, ReadOnlyError
from stepgraph.tools.tool import tool


class Size(Enum):
    SMALL = "s"


class Item(BaseModel):
    name: str
    price: float = 1.0


@dataclass(frozen=True)
class Box:
    size: Size
    area: int = field(init=False, default=4)


class Label(TypedDict):
    day: date


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date
    size: Size


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    toys: list[str]


Cents = Annotated[int, Field(le=10), AfterValidator(lambda yuan: yuan * 100)]
DAY = date(2030, 1, 2)
ID = UUID(int=7)
EAST = datetime(2030, 1, 2, 3, tzinfo=timezone(timedelta(hours=8)))


def taking(hint, *default):
    def echo(x):
        return x

    echo.__annotations__, echo.__defaults__ = {"x": hint}, default
    return tool(echo)


def call(made, **arguments):
    final = made.check(arguments)
    return made.invoke(final, None, None if final == arguments else arguments)


@pytest.mark.parametrize(
    ("hint", "sent", "final", "value"),
    [
        (int, "3", 3, 3),
        (float, 3, 3.0, 3.0),
        (bool, "false", False, False),
        (int | None, None, None, None),
        (Any, {"a": [1]}, {"a": [1]}, {"a": [1]}),
        (Size, "s", "s", Size.SMALL),
        (date, "2030-01-02", DAY, DAY),
        (datetime, "2030-01-02T03:00:00+08:00", EAST, EAST),
        (timedelta, "PT1H", timedelta(hours=1), timedelta(hours=1)),
        (Decimal, "1.10", Decimal("1.10"), Decimal("1.10")),
        (UUID, str(ID), ID, ID),
        (bytes, "hi", b"hi", b"hi"),
        (Path, "a", "a", Path("a")),
        (HttpUrl, "http://a.example", "http://a.example/", HttpUrl("http://a.example")),
        (tuple[int, Size], [1, "s"], (1, "s"), (1, Size.SMALL)),
        (frozenset[int], [1, 1], {1}, frozenset({1})),
        (set[Box], [{"size": "s"}], [{"size": "s"}], {Box(Size.SMALL)}),
        (Iterable[int], ["1"], [1], [1]),
        (dict[Size, int], {"s": 1}, {"s": 1}, {Size.SMALL: 1}),
        (dict[int, int], {"1": 1}, {1: 1}, {1: 1}),
        (Item, {"name": "a"}, {"name": "a", "price": 1.0}, Item(name="a")),
        (Label, {"day": "2030-01-02"}, {"day": DAY}, {"day": DAY}),
        (RootModel[list[int]], [1], [1], RootModel[list[int]]([1])),
        (Strict, {"day": "2030-01-02", "size": "s"}, {"day": DAY, "size": "s"}, Strict(day=DAY, size=Size.SMALL)),
        (list[Item], ['{"name": "a"}'], [{"name": "a", "price": 1.0}], [Item(name="a")]),
        (str | list[int], "[1]", "[1]", "[1]"),
        (
            Annotated[Cat | Dog, Field(discriminator="kind")],
            '{"kind": "dog", "toys": "[]"}',
            {"kind": "dog", "toys": []},
            Dog(kind="dog", toys=[]),
        ),
    ],
)
def test_what_gates_see_and_what_the_function_gets(hint, sent, final, value):
    made = taking(hint)
    checked = made.check({"x": sent})
    assert same(checked, {"x": final})
    assert same(made.check(checked), checked)
    for given in ({"x": sent}, None):
        got = made.invoke(checked, None, given)
        assert (got, type(got)) == (value, type(value))
    assert "$ref" not in str(made.parameters) and "$defs" not in str(made.parameters)


def test_json_strings_are_decoded_except_for_text():
    @tool
    def order(item: Item, note: str, tags: list[str] | None = None):
        return item, note, tags

    assert "$ref" not in str(order.parameters)
    assert call(order, item='{"name": "a"}', note='{"a": 1}', tags='["x"]') == (Item(name="a"), '{"a": 1}', ["x"])
    assert call(order, item={"name": "[1]"}, note="null", tags="null") == (Item(name="[1]"), "null", None)
    with pytest.raises(ArgumentError, match="item: Input should be an object"):
        order.check({"item": '{"name": "a', "note": ""})


def test_all_faults_are_named_at_once():
    @tool
    def pay(order: str, amount: float, items: list[Item]): ...

    with pytest.raises(ArgumentError) as caught:
        pay.check({"ordr": "a", "amount": "lots", "items": [{"price": 1}]})
    assert str(caught.value) == (
        "Invalid arguments for pay: ordr: Unknown argument. Did you mean 'order'?; order: This argument is required; "
        "amount: Input should be a valid number, unable to parse string as a number; items.0.name: Field required."
    )


def test_unknown_fields_of_nested_types():
    class Open(BaseModel, extra="allow"):
        sender: str = Field(alias="from")

    with pytest.raises(ArgumentError, match=r"x\.0\.prize: Extra inputs"):
        taking(list[Item]).check({"x": [{"name": "a", "prize": 2}]})
    sent = {"from": "eve", "sender": "ada", "more": 1}
    assert taking(Open).check({"x": sent}) == {"x": {"sender": "eve", "more": 1}}


def test_hostile_input_gives_a_short_error():
    deep = []
    for _ in range(85):
        deep = [deep]
    for arguments in ({f"k{n}" * 500: 1 for n in range(500)}, {"x": deep}, {"x": "[" * 100_000}, {"x": ["\ud800"]}):
        with pytest.raises(ArgumentError) as caught:
            taking(list[Any]).check(arguments)
        assert len(str(caught.value)) < 4000


def test_a_validator_that_raises_is_an_argument_error():
    with pytest.raises(ArgumentError, match="x: KeyError: 'eve'"):
        taking(Annotated[str, AfterValidator({}.__getitem__)]).check({"x": "eve"})


@pytest.mark.parametrize("hint", [int | None, Any, Size | None, list[int] | None, Annotated[int | None, Field(gt=0)]])
def test_null_is_none_where_the_type_admits_it(hint):
    made = taking(hint, 5)
    assert made.check({"x": None}) == {"x": None}
    assert call(made, x=None) is made.invoke({"x": None}, None, {"x": 5}) is None


def test_null_means_the_default_elsewhere():
    assert taking(int, 5).check({"x": None}) == {"x": 5}
    assert call(taking(int, None)) is None
    assert call(taking(Annotated[int, Field(default=5)]), x=None) == 5
    assert call(taking(Size, Size.SMALL), x=None) is Size.SMALL
    with pytest.raises(ArgumentError, match="x: Input should be a valid integer"):
        taking(int).check({"x": None})


@pytest.mark.parametrize(
    ("hint", "sent"),
    [
        *((float, each) for each in (math.nan, math.inf, "nan", "-inf", "1e999", 10**400)),
        (Decimal, "NaN"),
        (Any, math.nan),
        (dict, {"a": [math.nan]}),
        (list[float], "[NaN]"),
        (Item, {"name": "a", "price": "nan"}),
    ],
)
def test_numbers_must_be_finite(hint, sent):
    with pytest.raises(ArgumentError, match="finite"):
        taking(hint).check({"x": sent})
    with pytest.raises(ArgumentError, match="finite"):
        taking(hint).invoke({"x": sent})


def test_infinity_as_a_default_or_on_request():
    class Range(BaseModel):
        top: float = math.inf

    made = taking(float, math.inf)
    assert made.check(made.check({})) == {"x": math.inf} and call(made) == math.inf
    assert made.parameters["properties"]["x"] == {"type": "number"}
    assert call(taking(Range), x={}) == Range()
    assert taking(Range).parameters["properties"]["x"]["properties"] == {"top": {"type": "number"}}
    assert call(taking(Annotated[float, Field(allow_inf_nan=True)]), x="inf") == math.inf
    assert math.isnan(call(taking(Annotated[float, Field(allow_inf_nan=True)]), x="nan"))


@pytest.mark.parametrize(("hint", "default"), [(Any, object()), (str, object()), (SecretStr, SecretStr("hush"))])
def test_a_default_that_cannot_be_stored_is_left_out(hint, default):
    made = taking(hint, default)
    assert made.check({}) == {} and "default" not in made.parameters["properties"]["x"]
    assert call(made) is default


def test_final_arguments_are_read_only_and_the_function_gets_its_own():
    made = taking(dict[str, Any])
    final = made.check({"x": {"a": [1]}})
    with pytest.raises(ReadOnlyError):
        final["x"]["a"].append(2)
    made.invoke(final)["a"].append(2)
    assert final == {"x": {"a": [1]}}


def test_a_validator_applies_once():
    made = taking(Cents)
    assert made.check({"x": 5}) == {"x": 500}
    assert call(made, x=5) == 500


def test_a_default_factory_runs_once_as_far_as_the_function_can_tell():
    made = taking(UUID, Field(default_factory=uuid4))
    final = made.check({})
    assert made.invoke(final, None, {}) == final["x"]


class Payment(BaseModel):
    amount: Cents
    pin: SecretStr
    sender: str = Field(alias="from")
    id: UUID = Field(default_factory=uuid4)
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    note: str = ""


def test_validators_secrets_aliases_and_factories_together():
    made, given = taking(list[Payment]), {"x": [{"amount": 5, "pin": "1234", "from": "ada"}]}
    (seen,) = made.check(given)["x"]
    assert (seen["amount"], seen["pin"], seen["sender"]) == (500, "**********", "ada")
    (got,) = made.invoke({"x": [{**seen, "note": "edited"}]}, None, given)
    assert (got.amount, got.pin.get_secret_value(), got.sender) == (500, "1234", "ada")
    assert (got.id, got.at, got.note) == (seen["id"], seen["at"], "edited")


def test_the_mask_is_never_taken_for_the_secret():
    made = taking(SecretStr)
    with pytest.raises(ArgumentError, match="mask of a secret"):
        made.check(made.check({"x": "hush"}))


def test_an_alias_is_the_models_name_for_a_parameter():
    made = taking(Annotated[str, Field(alias="from")])
    assert made.parameters["required"] == ["from"]
    assert made.check({"from": "a"}) == made.check({"x": "a"}) == {"x": "a"}
    assert call(made, **{"from": "a"}) == "a"


def test_an_object_with_no_storable_form_is_shown_as_it_was_sent():
    user = object()
    made = taking(list[Annotated[str, AfterValidator(lambda name: user)]])
    assert made.check({"x": ["ada"]}) == {"x": ["ada"]}
    assert call(made, x=["ada"]) == [user]


@pytest.mark.parametrize(
    ("hint", "sent", "changed", "value"),
    [
        (float, "900", 500, 500.0),
        (Decimal, "900", 12.5, Decimal("12.5")),
        (date, "2031-01-01", "2030-01-02", DAY),
        (list[Size], [], [Size.SMALL], [Size.SMALL]),
        (set[int], [1], [3, 2], {2, 3}),
        (Item, {"name": "a", "price": "900"}, {"name": "a"}, Item(name="a")),
        (Item, {"name": "a"}, Item(name="b"), Item(name="b")),
    ],
)
def test_a_change_after_the_check_wins_over_what_the_model_sent(hint, sent, changed, value):
    assert taking(hint).invoke({"x": changed}, None, {"x": sent}) == value


@pytest.mark.parametrize(
    ("hint", "final", "message"),
    [
        (int, {"x": "many"}, "valid integer"),
        (int, {}, "x: This argument is required"),
        (int, {"x": 1, "y": 2}, "y: Unknown argument"),
        (Any, {"x": object()}, "valid JSON data"),
        (Cents, {"x": 3}, "would change the value"),
    ],
)
def test_an_invalid_change_after_the_check_is_refused(hint, final, message):
    with pytest.raises(ArgumentError, match=message):
        taking(hint).invoke(final, None, {"x": 5})
