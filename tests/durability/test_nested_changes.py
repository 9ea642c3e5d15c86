"""A change deep in a value is stored as that change, and reads back exactly."""

import operator
import random
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, TypedDict

import pytest
from pydantic import BaseModel

from stepgraph import END, START, Archive, Runtime, StateError, StateGraph
from stepgraph.data.comparing import same
from stepgraph.data.copying import thaw
from stepgraph.testing import replay


class Document(BaseModel):
    lines: list[Any] = []
    title: Any = ""


@dataclass(frozen=True)
class Pair:
    left: Any
    right: Any


def looping(hint, change, steps):
    class State(TypedDict, total=False):
        value: hint
        step: int
        declared: tuple[Document, Pair]

    graph = StateGraph(State).add_node("a", lambda it: {"value": change(it["value"]), "step": it["step"] + 1})
    return graph.add_edge(START, "a").add_conditional_edges("a", lambda it: it["step"] < steps, {True: "a", False: END})


LINE = "x" * 1000


@pytest.mark.parametrize(
    ("hint", "first", "change"),
    [
        (Annotated[tuple[str, ...], operator.add], (), lambda _: (LINE,)),
        (dict[str, list[str]], {"a": []}, lambda old: {"a": [*old["a"], LINE]}),
        (Annotated[dict[str, list[str]], operator.or_], {"a": []}, lambda old: {"a": [*old["a"], LINE]}),
        (list[list[str]], [[]] * 12, lambda old: [*old[:-1], [*old[-1], LINE]]),
        (Document, Document(lines=[]), lambda old: Document(lines=[*old.lines, LINE])),
        (Any, Pair(1, ""), lambda old: Pair(1, old.right + LINE)),
    ],
)
def test_a_list_that_grows_inside_a_value_is_not_stored_again(db, hint, first, change):
    with Runtime(looping(hint, change, 200), db) as runtime:
        live = runtime.run({"value": first, "step": 0}, thread="t").state
        assert runtime.get("t").state == live
    assert db.stat().st_size < 500_000
    with Archive(db) as archive:
        assert repr(archive.get("t").state["value"]).count("x") == 200_000


def line(number):
    return f"{number}{LINE}"


def following(text):
    return line(int(text.rstrip("x")) + 1)


WINDOW = [*map(line, range(50))]


@pytest.mark.parametrize(
    ("hint", "first", "change"),
    [
        (list[str], WINDOW, lambda old: [*old[1:], following(old[-1])]),
        (list[str], WINDOW[::-1], lambda old: [following(old[0]), *old[:-1]]),
        (list[str], WINDOW, lambda old: [old[0], *old[2:], following(old[-1])]),
        (Annotated[list[str], lambda old, new: (old + new)[-50:]], WINDOW, lambda old: [following(old[-1])]),
        (tuple[str, ...], tuple(WINDOW), lambda old: (*old[1:], following(old[-1]))),
        (dict[str, list[str]], {"a": WINDOW}, lambda old: {"a": [*old["a"][1:], following(old["a"][-1])]}),
        (
            list[Document],
            [Document(title=each) for each in WINDOW],
            lambda old: [*old[1:], Document(title=following(old[-1].title))],
        ),
    ],
)
def test_a_window_that_moves_on_is_not_stored_again(db, hint, first, change):
    with Runtime(looping(hint, change, 200), db) as runtime:
        live = runtime.run({"value": first, "step": 0}, thread="t").state
        assert same(runtime.get("t").state, live)
    assert repr(live).count(LINE) == 50
    assert line(249) in repr(live)
    assert db.stat().st_size < 600_000


def test_a_list_whose_items_cannot_be_compared_is_replaced(stored):
    new = [Decimal("sNaN")] * 20
    graph = looping(list[Any], lambda _: new, 1)
    stored.runtime(graph).run({"value": [*map(Decimal, range(20))], "step": 0}, thread="t")
    assert same(stored.runtime(graph).get("t").state["value"], new)


def test_what_enters_a_window_is_checked():
    runtime = Runtime(looping(list[str], lambda old: [*old[1:], 5], 1))
    with pytest.raises(StateError, match="wrong value to the field 'value'"):
        runtime.run({"value": WINDOW, "step": 0})


@pytest.mark.parametrize("seed", range(10))
def test_windows_of_repeating_items_read_back_as_they_were_written(stored, seed):
    def change(old):
        fresh = rng.choices([0, 0.0, False, 1, "a", [0], Document()][: 2 + seed], k=rng.randrange(5))
        gone, head, tail = rng.randrange(4), rng.choice([0, 0, 2]), len(old) - rng.choice([0, 0, 2])
        middle = [*old[head + gone : tail], *fresh] if rng.random() < 0.5 else [*fresh, *old[head : tail - gone]]
        written.append([*old[:head], *middle, *old[tail:]])
        return written[-1]

    rng, written = random.Random(seed), [[*range(20)]]
    graph = looping(list[Any], change, 80)
    live = stored.runtime(graph).run({"value": written[0], "step": 0}, thread="t").state["value"]
    read = [checkpoint.state["value"] for checkpoint in stored.runtime(graph).history("t")]
    assert same([*read, live, stored.runtime(graph).get("t").state["value"]], [*written, written[-1], written[-1]])


def changed(value, rng):
    """A copy with one change, at any depth."""
    leaf = rng.choice([1, 1.0, True, None, "y" * 300, [1], {"$": 1}, (1,), {1}])
    if isinstance(value, str):
        return value + "z"
    if isinstance(value, Document):
        return value.model_copy(
            update={(key := rng.choice(["lines", "lines", "title"])): changed(getattr(value, key), rng)}
        )
    if isinstance(value, Pair):
        return Pair(changed(value.left, rng), value.right)
    if isinstance(value, dict) and value:
        key = rng.choice([*value, *value, *value, rng.choice([1.0, "new"])])
        kept = {old: item for old, item in value.items() if rng.random() < 0.98}
        return kept | {key: changed(value.get(key), rng)}
    if isinstance(value, list | tuple) and value:
        at, items = rng.randrange(len(value)), list(value)
        items[at : at + rng.choice([0, 1, 1, 2])] = [changed(value[at], rng)]
        return items if isinstance(value, list) else tuple(items)
    return leaf


@pytest.mark.parametrize("seed", range(20))
def test_every_state_reads_back_as_it_was_written(stored, seed):
    def change(old):
        written.append(changed(thaw(old), rng))
        return written[-1]

    rng, long = random.Random(seed), [*range(10)]
    inner = [long, Document(lines=long), Pair((*long, long), 0), {1: long, "text": "t" * 300}]
    written = [rng.choice([dict(enumerate(inner * 3)), inner * 3, tuple(inner * 3), *inner[1:]])]
    graph = looping(Any, change, 40)
    stored.runtime(graph).run({"value": written[0], "step": 0}, thread="t")
    read = [checkpoint.state["value"] for checkpoint in stored.runtime(graph).history("t")]
    assert same([*read, stored.runtime(graph).get("t").state["value"]], [*written, written[-1]])
    replay(graph, stored.runtime(graph).store, "t").assert_same()


def test_an_edit_leaves_another_name_for_the_same_list_alone():
    @dataclass(slots=True)
    class Job:
        todo: list[int]
        first: list[int]

    runtime, items = Runtime(looping(Job, lambda job: Job([*job.todo, 99], job.first), 1)), [*range(9)]
    runtime.run({"value": Job(items, items), "step": 0}, thread="t")
    assert runtime.get("t").state["value"] == Job([*items, 99], items)
