"""User code gets plain copies, and nothing that it does to them makes the live state differ from the stored one."""

import copy
import dataclasses
import heapq
import operator
import pickle
import random
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

import pytest
import yaml
from pydantic import BaseModel

from stepgraph import Runtime, StepgraphError, ToolCall
from stepgraph.errors import ReadOnlyError
from stepgraph.state.changes import apply_changes
from stepgraph.state.copies import Copies
from stepgraph.state.schema import Schema
from tests.graphs.kit import wired


@dataclass
class Doc:
    id: int

    def __post_init__(self):
        self.seen = False


class State(TypedDict, total=False):
    queues: dict[str, list[int]]
    facts: dict[str, Any]
    counts: dict[str, int]
    docs: list[Doc]
    rows: Annotated[list[dict[str, int]], operator.add]
    result: Any


def live_and_stored(way, node, given):
    graph = wired("START a END", State, a=node)
    live = way.runtime(graph).run(given, thread="t").state
    return live, way.runtime(graph).get("t").state


def test_a_heap_inside_a_field_is_stored_as_it_was_returned(way):
    def take(state):
        queue = state["queues"]["a"]
        return {"result": heapq.heappop(queue), "queues": {**state["queues"], "a": queue}}

    live, stored = live_and_stored(way, take, {"queues": {name: [1, 2, 3] for name in "abcdefghij"}})
    assert live == stored
    assert (live["result"], live["queues"]["a"]) == (1, [2, 3])


@pytest.mark.parametrize("size", [1, 8, 9, 100])
def test_a_returned_change_to_an_object_counts_in_a_list_of_any_size(way, size):
    def mark(state):
        state["docs"][0].seen = True
        return {"docs": state["docs"]}

    for state in live_and_stored(way, mark, {"docs": [*map(Doc, range(size))]}):
        assert [doc.seen for doc in state["docs"]] == [True] + [False] * (size - 1)


def move_to_end(entries):
    entries["x"] = entries.pop("x")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("facts", lambda facts: eval("x + 1", facts)),
        ("facts", lambda facts: facts.update(x=True)),
        ("facts", move_to_end),
        ("counts", move_to_end),
        ("queues", lambda queues: heapq.heappop(queues["a"])),
        ("rows", lambda rows: rows[0].update(x=1.0)),
        ("docs", lambda docs: docs.reverse()),
    ],
)
def test_a_change_in_place_that_is_not_returned_is_an_error(name, change):
    def node(state):
        change(state[name])
        return {"rows": [{"x": 2}]}

    entries = {"x": 1, "y": 2}
    given = {"facts": entries, "counts": entries, "queues": {"a": [1]}, "rows": [entries], "docs": [Doc(1), Doc(2)]}
    runtime = Runtime(wired("START a END", State, a=node))
    with pytest.raises(StepgraphError, match=f"Node 'a'.*field '{name}' was changed.*cannot be changed in place"):
        runtime.run(given, thread="t")
    assert repr(runtime.get("t").state[name]) == repr(given[name])


def test_only_the_nodes_that_read_a_spoiled_field_are_named_and_run_again(way):
    ran = []

    def node(name, work):
        return lambda state: ran.append(name) or work(state) or None

    def graph(spoil):
        nodes = {"a": lambda _: None, "b": spoil, "c": lambda state: {"result": len(state["counts"])}}
        return wired("START a END, START b END, START c END", State, **{n: node(n, w) for n, w in nodes.items()})

    with pytest.raises(StepgraphError, match=r"^Node 'b'.*any of the nodes that read it: 'b', 'c'"):
        way.runtime(graph(lambda state: state["counts"].clear())).run({"counts": {"x": 1}}, thread="t")
    assert way.runtime(graph(lambda _: None)).resume("t").state["result"] == 1
    assert sorted(ran) == ["a", "b", "b", "c", "c"]


def test_a_change_to_an_object_that_is_not_returned_reaches_no_other_task():
    def spoil(state):
        was_seen, state["docs"][0].seen = state["docs"][0].seen, True
        return {"rows": [{"seen": int(was_seen)}]}

    graph = wired("START a c END, START b c", State, a=spoil, b=spoil, c=spoil)
    assert Runtime(graph).run({"docs": [Doc(1)]}).state["rows"] == [{"seen": 0}] * 3


def test_a_retry_does_not_see_what_the_failed_try_changed():
    tries = []

    def flaky(state):
        tries.append(dict(state["counts"]))
        if len(tries) == 1:
            state["counts"].clear()
            raise ConnectionError

    Runtime(wired("START a END", State, a=(flaky, {"retry": 1}))).run({"counts": {"x": 1}})
    assert tries == [{"x": 1}, {"x": 1}]


@pytest.mark.parametrize("dump", [yaml.dump, yaml.safe_dump])
def test_yaml_writes_no_python_tags(dump):
    def describe(state):
        return {"result": [dump(state["facts"]), dump(state), dump(ToolCall("t", {"a": [1]}).arguments)]}

    texts = Runtime(wired("START a END", State, a=describe)).run({"facts": {"a": [1]}}).state["result"]
    assert list(map(yaml.safe_load, texts)) == [{"a": [1]}, {"facts": {"a": [1]}, "rows": []}, {"a": [1]}]


def test_a_copy_is_kept_from_step_to_step_and_an_append_copies_only_the_new_items():
    schema = Schema(State)
    copies, values = Copies(schema), {"rows": [{"x": 1}]}
    first = copies.view(values)["rows"]
    copies.check([], "a")
    assert copies.view(values)["rows"] is first
    copies.check([], "a")
    values = apply_changes(values, [schema.changes(values, [("a", {"rows": [{"x": 2}]})])])
    longer = copies.view(values)["rows"]
    assert (first, longer) == ([{"x": 1}], [{"x": 1}, {"x": 2}])
    assert longer[0] is first[0] is not values["rows"][0]
    longer[0].clear()
    with pytest.raises(StepgraphError, match="field 'rows' was changed"):
        copies.check([], "a")
    assert copies.view(values)["rows"] == [{"x": 1}, {"x": 2}]


class Model(BaseModel):
    items: list[int] = []
    n: int = 0

    def total(self):
        return sum(self.items)


@dataclass
class Plain:
    items: list[int] = field(default_factory=list)
    n: int = 0

    def __init_subclass__(cls):
        raise TypeError("final")

    def total(self):
        return sum(self.items)


@dataclass(slots=True)
class Slotted:
    items: list[int] = field(default_factory=list)
    n: int = 0

    def total(self):
        return sum(self.items)


@pytest.mark.parametrize("kind", [Model, Plain, Slotted])
def test_a_state_object_behaves_as_its_class_and_never_shows_the_runs_own_list(kind):
    values = {"items": [1, 2], "n": 0}
    real, view = kind(**values), lambda: Copies(Schema(kind)).view(values)
    assert (view(), repr(view()), view().total()) == (real, repr(real), 3)
    assert real == view()
    assert isinstance(view(), kind)
    for twin in (copy.copy(view()), copy.deepcopy(view()), pickle.loads(pickle.dumps(view()))):
        assert (type(twin), twin) == (kind, real)
        assert twin.items is not values["items"]
    assert (view().model_dump() if kind is Model else dataclasses.asdict(view())) == values
    assert vars(view())["items"] is not values["items"] is not view().items


@pytest.mark.parametrize("kind", [Model, Plain, Slotted])
def test_a_state_object_hands_back_what_was_assigned_and_what_was_changed_in_place(kind):
    def node(state):
        state.items.append(3)
        state.n = 1
        return state

    assert Runtime(wired("START a END", kind, a=node)).run({"items": [1]}).state == kind(items=[1, 3], n=1)


@pytest.mark.parametrize("seed", range(20))
def test_a_change_in_place_is_seen_in_any_part_of_a_large_copy_that_has_been_carried_over_many_steps(seed):
    class Ledger(TypedDict):
        rows: dict[str, dict]

    chance, schema = random.Random(seed), Schema(Ledger)
    copies, values = Copies(schema), {"rows": {f"r{at}": {"tags": [at]} for at in range(60)}}
    expected = copy.deepcopy(values)
    for step in range(chance.randrange(1, 30)):
        view, key = copies.view(values), f"r{chance.randrange(70)}"
        assert view["rows"] == expected["rows"]
        expected["rows"][key] = {"tags": [step]}
        update = copies.update_of({"rows": {**view["rows"], key: {"tags": [step]}}}, values, [view], "a")
        copies.check([("a", update)], "a")
        values = apply_changes(values, [schema.changes(values, [("a", update)])])

    rows = copies.view(values)["rows"]
    rows[key if seed % 2 else chance.choice(list(rows))]["tags"].append("more")
    with pytest.raises(ReadOnlyError, match="'rows' was changed and not returned"):
        copies.check([], "a")
    assert values == expected == copies.view(values).copy()


def test_a_large_copy_that_one_task_has_returned_is_still_checked_if_another_holds_it():
    class Ledger(TypedDict):
        rows: list[dict]

    copies, values = Copies(Schema(Ledger)), {"rows": [{"n": at} for at in range(20)]}
    first, second = copies.view(values), copies.view(values)
    held = second["rows"]
    copies.update_of({"rows": [*first["rows"], {"n": 20}]}, values, [first], "a")
    held[0]["n"] = -1
    with pytest.raises(ReadOnlyError):
        copies.check([], "b")
