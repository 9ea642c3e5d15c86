"""The state that is read from the journal equals the live state, at every step."""

import copy
import operator
from typing import Annotated, Any, TypedDict

from hypothesis import given
from hypothesis import strategies as st

from stepgraph import END, START, Overwrite, StateGraph
from stepgraph.data.copying import thaw
from tests.durability.values import Access, Box, Colour, Order, Point, exactly, seeded, values


def last_twelve(old, new):
    old.extend(new)
    return old[-12:]


REDUCERS = {"log": operator.add, "table": operator.or_, "tags": operator.or_, "text": operator.add}
REDUCERS["window"] = last_twelve


class State(TypedDict, total=False):
    log: Annotated[list[Any], operator.add]
    table: Annotated[dict[Any, Any], operator.or_]
    tags: Annotated[set[Any], operator.or_]
    text: Annotated[str, operator.add]
    window: Annotated[list[Any], last_twelve]
    items: list[Any]
    value: Any
    declared: tuple[Colour, Access, Point, Box, Order]


# Each is long enough for a change to be stored as a difference.
FIRST = {
    "log": [*range(10)],
    "table": dict.fromkeys(range(10), 1),
    "tags": {*range(10)},
    "text": "x" * 300,
    "window": [1] * 10,
    "items": [*range(10)],
    "value": dict.fromkeys(range(10), 1),
}
# Values that are equal but not alike are what a difference could confuse.
keys = st.sampled_from([0, 1, 1.0, True, False, 2, 9, 10, "1", "$", (1,), (1.0,)])
parts = st.lists(st.tuples(keys, keys | values), max_size=2)
edits = st.tuples(
    st.sampled_from(sorted(FIRST)), st.sampled_from(["add", "splice", "reverse"]), st.integers(0, 12), parts
)


def shaped(like, pairs):
    if isinstance(like, str):
        return "".join(str(key) for key, _ in pairs)
    if isinstance(like, dict):
        return dict(pairs)
    return {key for key, _ in pairs} if isinstance(like, set) else [item for _, item in pairs]


def edited(state, edit):
    """An update, and the state that it must lead to, worked out on plain values."""
    name, how, at, pairs = edit
    old = state[name]
    part = shaped(old, pairs)
    if how == "add" and name in REDUCERS:
        return {name: part}, state | {name: REDUCERS[name](copy.copy(old), part)}
    if isinstance(old, set):
        new = (old - {at, at + 1}) | part
    elif isinstance(old, dict):
        kept = [pair for pair in old.items() if pair[0] != at]
        new = dict(reversed(kept) if how == "reverse" else kept) | part
    else:
        new = old[::-1] if how == "reverse" else old + part if how == "add" else old[:at] + part + old[at + 1 :]
    return {name: Overwrite(new)}, state | {name: new}


def test_the_journal_gives_the_live_state_at_every_step(stored):
    updates, live = [], []

    def step(state):
        live.append(thaw(dict(state)))
        return updates.pop(0)

    graph = StateGraph(State).add_node("step", step).add_edge(START, "step")
    graph.add_conditional_edges("step", lambda _: "step" if updates else END, ["step", END])
    writer, reader = stored.runtime(graph), stored.runtime(graph)

    @seeded(40)
    @given(st.lists(edits, min_size=4, max_size=12), st.integers(0, 12))
    def check(script, restart):
        wanted, updates[:], live[:] = [FIRST], [], []
        for edit in script:
            update, state = edited(wanted[-1], edit)
            updates.append(update)
            wanted.append(state)
        writer.run(FIRST, thread="t", steps=restart)
        live.append(reader.resume("t").state)
        read = [checkpoint.state for checkpoint in writer.history("t")]
        writer.delete("t")
        for states in (live, read):
            assert [{name: exactly(state[name]) for name in FIRST} for state in states] == [
                {name: exactly(value) for name, value in state.items()} for state in wanted
            ]

    check()


def test_a_snapshot_stands_for_the_journal_before_it(stored):
    graph = StateGraph(State).add_node("count", lambda state: {"value": state["value"] + 1}).add_edge(START, "count")
    graph.add_conditional_edges("count", lambda state: "count" if state["value"] % 300 else END, ["count", END])
    runtime = stored.runtime(graph)
    first = runtime.run({"value": 0, "log": [(1,)]}, thread="t", request_id="r")
    assert runtime.store.load("t").entries == []
    found = stored.runtime(graph).get("t")
    assert (found.state, found.path, found.checkpoint) == (first.state, first.path, 300)
    second = stored.runtime(graph).run({"value": 598, "log": [2]}, thread="t")
    assert (second.state["log"], second.state["value"], second.turn) == ([(1,), 2], 600, 301)
    assert runtime.run(thread="t", request_id="r").state == first.state
    assert [each.state["value"] for each in runtime.history("t")] == [*range(301), 598, 599, 600]
