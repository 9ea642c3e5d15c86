"""The change between two values, and applying it."""

import copy
import random
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import pairwise
from typing import Any

import pytest
from pydantic import BaseModel

from stepgraph import ToolCall
from stepgraph.data.comparing import same
from stepgraph.journal.upgrade_changes import upgraded_effect
from stepgraph.state.changes import Change, apply_changes, shown_change
from stepgraph.state.diffing import diff


class Page(BaseModel):
    left: Any = None
    right: Any = None


@dataclass(frozen=True)
class Pair:
    left: Any
    right: Any


@dataclass(slots=True)
class Slotted:
    left: Any
    right: Any


class Colour(Enum):
    RED = 1


LEAVES = [0, 0.0, -0.0, False, 1, 1.0, True, None, "a", "t" * 300, b"b", float("nan"), Colour.RED, ToolCall("t")]
KEYS = [1, 1.0, True, "a", "b", "$", (1, "a"), None, Colour.RED, *range(2, 12)]


def random_value(rng, depth=3):
    if not depth or rng.random() < 0.2:
        return rng.choice(LEAVES)
    kind = rng.choice([list, list, tuple, deque, dict, dict, OrderedDict, Counter, set, Page, Pair, Slotted])
    if kind in (Page, Pair, Slotted):
        return kind(left=random_value(rng, depth - 1), right=random_value(rng, depth - 1))
    size = rng.choice([0, 1, 3, 12] if depth < 3 else [3, 12])
    if kind is set:
        return set(rng.sample(KEYS, size))
    parts = [random_value(rng, rng.randrange(depth)) for _ in range(size)]
    if kind in (list, tuple, deque):
        return kind(parts)
    return kind(dict(zip(rng.sample(KEYS, size), parts, strict=True)))


def altered(value, rng):
    kind = type(value)
    if rng.random() < 0.03:
        return random_value(rng, 1)
    if kind is str:
        return value + "z"
    if kind in (Page, Pair, Slotted):
        return kind(left=altered(value.left, rng), right=value.right)
    if kind is set:
        return (value - {rng.choice(KEYS)}) | {rng.choice(KEYS)}
    if isinstance(value, dict):
        entries = {key: item for key, item in value.items() if rng.random() < 0.95}
        key = rng.choice([*value, rng.choice(KEYS)])
        if rng.random() < 0.2:
            entries.pop(key, None)
        return kind(entries | {key: altered(value.get(key), rng)})
    if kind in (list, tuple, deque) and value:
        items, at = list(value), rng.randrange(len(value))
        items[at : at + rng.choice([0, 1, 1, 1, 2])] = [altered(items[at], rng)]
        return kind(rng.choice([items, items, [*items[1:], "new"], ["new", *items[:-1]]]))
    return random_value(rng, 2)


@pytest.mark.parametrize("seed", range(150))
def test_applying_a_diff_gives_exactly_the_new_value_and_alters_nothing(seed):
    rng = random.Random(seed)
    values = [random_value(rng)]
    for _ in range(12):
        values.append(altered(rng.choice([values[-1], copy.deepcopy(values[-1])]), rng))
    originals = copy.deepcopy(values)
    batches = [{"x": diff(old, new)} for old, new in pairwise(values)]
    stored = repr(batches)
    for at, batch in enumerate(batches):
        assert same(apply_changes({"x": values[at]}, [batch]), {"x": values[at + 1]})
        assert same(apply_changes({"x": values[0]}, batches[: at + 1]), {"x": values[at + 1]})
    assert same(values, originals)
    assert repr(batches) == stored


MANY = {f"key {number}": {"n": number} for number in range(5000)}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"a": MANY}, {"a": MANY | {"key 7": {"n": -1}}}),
        (MANY, {key: item for key, item in MANY.items() if key != "key 7"} | {"key 7": {"n": 7}}),
        (Page(left=MANY), Page(left=MANY | {"new": 1})),
        (Counter(list(MANY)), Counter([*MANY, "key 7"])),
        (set(MANY), set(MANY) - {"key 7"} | {"new"}),
        (deque(MANY, maxlen=5000), deque([*MANY, "new"], maxlen=5000)),
        ([*MANY], ["new", *MANY][:-1]),
        ([*MANY.values()], [{"n": -1} if item["n"] in (7, 4000) else item for item in MANY.values()]),
        (Pair(1, "t" * 5000), Pair(1, "t" * 5001)),
    ],
)
def test_a_small_change_to_a_large_value_is_small(old, new):
    changes = diff(old, new)
    assert len(repr(changes)) < 250
    assert same(apply_changes({"x": old}, [{"x": changes}])["x"], new)


def test_equal_values_have_no_changes():
    assert diff({"a": [Page(left={1}), (1.5, "t")]}, {"a": [Page(left={1}), (1.5, "t")]}) == []


def test_an_attribute_that_is_no_field_is_a_change():
    @dataclass
    class Doc:
        id: int

    marked = Doc(1)
    marked.seen = True
    assert apply_changes({"x": [Doc(1)]}, [{"x": diff([Doc(1)], [marked])}])["x"][0].seen


def test_a_cached_property_is_computed_again_after_a_change():
    @dataclass
    class Basket:
        owner: str
        prices: list

        @cached_property
        def total(self):
            return sum(self.prices)

    old = Basket("a", [1])
    assert old.total == 1
    assert apply_changes({"x": old}, [{"x": diff(old, Basket("a", [1, 2]))}])["x"].total == 3


def test_changes_apply_to_objects_that_were_loaded_as_dicts():
    changes = diff(Pair([1, 2], Page(left="a", right=0)), Pair([1, 2, 3], Page(left="b", right=0)))
    loaded = {"left": [1, 2], "right": {"left": "a", "right": 0}}
    assert apply_changes({"x": loaded}, [{"x": changes}]) == {
        "x": {"left": [1, 2, 3], "right": {"left": "b", "right": 0}}
    }


def test_a_field_is_set_and_dropped():
    changes = {"a": [Change("delete", (), None)], "b": [Change("set", (), 2)]}
    assert apply_changes({"a": 1}, [changes]) == {"b": 2}


def test_users_see_what_a_reducer_added_or_else_the_new_value():
    whole = {"a": [1, 2], "b": 2, "c": 3}
    grown = Change("splice", ("a",), (1, 1, [2]))
    assert shown_change([Change("append", (), [2])], None) == [2]
    assert shown_change([Change("merge", (), {"c": 3}), grown], lambda: whole) == {"a": [1, 2], "c": 3}
    assert shown_change([grown], lambda: whole) == shown_change([], lambda: whole) == whole
    assert shown_change([grown], lambda: whole)["a"] is not whole["a"]


def stored_tuple(*items):
    return {"$": "tuple", "v": list(items)}


@pytest.mark.parametrize(
    ("effect", "changes"),
    [
        (["set", 1], [["set", [], 1]]),
        (["drop", None], [["delete", [], None]]),
        (["append", "t"], [["append", [], "t"]]),
        (["merge", {"a": 1}], [["merge", [], {"a": 1}]]),
        (["splice", stored_tuple(0, 1, [])], [["splice", [], stored_tuple(0, 1, [])]]),
        (["patch", stored_tuple({"a": 1}, ["b"])], [["delete", ["b"], None], ["set", ["a"], 1]]),
        (["patch", stored_tuple({"$": "dict", "v": [1, 2]}, [])], [["set", [1], 2]]),
        (["patch", stored_tuple({"$": "set", "v": [1]}, [2])], [["delete", [2], None], ["set", [1], None]]),
        (["edit", [[["a"], 1], [["b"], 2, 2, "t"]]], [["set", ["a"], 1], ["splice", ["b"], stored_tuple(2, 2, "t")]]),
        (["amend", {"call": {"outcome": "ok"}}], [["set", ["call", "outcome"], "ok"]]),
    ],
)
def test_each_effect_of_format_1_becomes_changes(effect, changes):
    assert upgraded_effect(effect) == changes
