"""A state class's own declarations hold: its validators, its settings, and reducers however they are spelt."""

import html
import operator
from dataclasses import InitVar, dataclass, field
from functools import partial
from heapq import heappop, heappush
from pathlib import PurePosixPath
from typing import Annotated, TypedDict

import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Field, field_validator, model_validator
from typing_extensions import ReadOnly, TypeAliasType

from stepgraph import Cache, Runtime, StateError
from tests.graphs.kit import wired

Words = Annotated[list[str], operator.add]


def after(state, update, given=None):
    return Runtime(wired("START a END", state, a=lambda _: update)).run(given).state


@pytest.mark.parametrize("hint", [Words | None, None | Words, TypeAliasType("Words", Words), ReadOnly[Words]])
def test_a_reducer_is_found_behind_any_wrapper(hint):
    assert after(TypedDict("State", {"log": hint}), {"log": ["b"]}, {"log": ["a"]}) == {"log": ["a", "b"]}


class Escaped(BaseModel):
    text: str = ""

    @field_validator("text")
    @classmethod
    def escape(cls, text):
        return html.escape(text)


class Cents(TypedDict):
    cents: Annotated[int, AfterValidator(lambda amount: amount * 100)]


class Short(BaseModel, str_max_length=3):
    text: str = ""


class Keyed(BaseModel):
    table: dict = {"key": 1}

    @field_validator("table")
    @classmethod
    def has_key(cls, table):
        return table["key"] and table


@pydantic.dataclasses.dataclass
class Counted:
    n: int = Field(0, ge=0)


@dataclass
class Checked:
    n: int = 0

    def __post_init__(self):
        if self.n < 0:
            raise ValueError("negative")


class Derived(BaseModel):
    a: int = 1
    b: int = Field(default_factory=lambda earlier: earlier["a"] + 1)


@pytest.mark.parametrize(
    ("state", "update", "words"),
    [
        (Escaped, {"text": "<"}, "changes its own result again"),
        (Cents, {"cents": 5}, "changes its own result again"),
        (Short, {"text": "long"}, "at most 3"),
        (Keyed, {"table": {}}, "KeyError"),
        (Counted, {"n": -1}, "greater than or equal to 0"),
        (Checked, {"n": -1}, "ValueError: negative"),
        (Derived, {}, "lacks 'b'"),
    ],
)
def test_what_the_class_refuses_is_a_state_error(state, update, words):
    with pytest.raises(StateError, match=words):
        after(state, update)


def test_validators_may_amend_and_derive():
    class Summed(BaseModel):
        parts: Annotated[list[int], operator.add] = []
        total: int = 0
        name: Annotated[str, AfterValidator(str.lower)] = ""
        path: Annotated[PurePosixPath, AfterValidator(lambda path: path.with_suffix(".txt"))] = PurePosixPath("a")

        @model_validator(mode="after")
        def add_up(self):
            self.total = sum(self.parts)
            return self

    state = after(Summed, {"parts": [2], "name": "ADA", "path": PurePosixPath("b")}, {"parts": [1]})
    assert (state.total, state.name, state.path.name, after(Counted, None)) == (3, "ada", "b.txt", Counted(0))


def test_a_dataclass_as_a_later_input_sets_a_field_back_to_its_default():
    @dataclass
    class Order:
        confirmed: bool = False
        visits: Annotated[int, operator.add] = 5

    runtime = Runtime(wired("START a END", Order, a=lambda _: {"visits": 1}))
    runtime.run(Order(confirmed=True), thread="t")
    assert runtime.run(Order(confirmed=False), thread="t").state == Order(False, 7)


def test_returning_the_contexts_state_sets_only_what_was_assigned():
    def node(_, ctx):
        ctx.state["n"] = 1
        return ctx.state

    assert Runtime(wired("START a END", a=node)).run({"log": ["x"]}).state == {"log": ["x"], "n": 1}


def test_an_assignment_that_changed_nothing_is_not_cached_as_no_change():
    def zero(state):
        state["n"] = 0
        return state

    runtime = Runtime(wired("START a END", a=(zero, {"cache": Cache(lambda _: "key")})))
    assert [runtime.run({"n": n}).state["n"] for n in (0, 7)] == [0, 0]


@dataclass
class Search:
    queue: list[int] = field(default_factory=list)


@pytest.mark.parametrize("wrap", [lambda function: function, partial])
def test_heapq_changes_only_the_nodes_own_list(way, wrap):
    def expand(state):
        heappush(state.queue, heappop(state.queue) + 100)
        return {"queue": state.queue}

    graph = wired("START a END", Search, a=wrap(expand))
    live = way.runtime(graph).run({"queue": [*range(20)]}, thread="t").state
    first, last = (each.state for each in way.runtime(graph).history("t"))
    assert (first.queue, last, sorted(last.queue)) == ([*range(20)], live, [*range(1, 20), 100])


def test_the_members_of_a_set_are_copies_too():
    @dataclass(eq=False)
    class Member:
        n: int

    def touch(state):
        for member in state["members"]:
            member.n = 9

    graph = wired("START a END", TypedDict("Club", {"members": set[Member]}), a=touch)
    assert [member.n for member in Runtime(graph).run({"members": {Member(1)}}).state["members"]] == [1]


def test_a_rule_rewrites_no_field_that_nobody_wrote_over_and_over():
    @dataclass
    class Labelled:
        n: int = 0
        label: str = ""
        folder: PurePosixPath = PurePosixPath("a")  # noqa: RUF009

        def __post_init__(self):
            self.label = f"Q: {self.label}"

    run = Runtime(wired("START a END", Labelled, a=lambda _: {"n": 1})).run({"n": 0})
    assert (run.state.label, list(run.history())[-1].changes) == ("", {"n": 1})


def test_a_post_init_that_takes_init_vars_is_not_run_again():
    @dataclass
    class Started:
        start: InitVar[int] = 0
        n: int = 0

        def __post_init__(self, start):
            self.n = start

    assert after(Started, {"n": 6}, Started(5)).n == 6


def test_children_do_not_conflict_over_a_field_that_their_state_derives():
    @dataclass
    class Summed:
        parts: Annotated[list[int], operator.add] = field(default_factory=list)
        total: int = 0

        def __post_init__(self):
            self.total = sum(self.parts)

    children = {name: wired("START a END", Summed, a=lambda _: {"parts": [2]}) for name in "xy"}
    assert Runtime(wired("START x END, START y END", Summed, **children)).run().state.total == 4
