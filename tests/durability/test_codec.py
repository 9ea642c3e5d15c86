"""A value comes back with the same type and meaning, or is refused when it is written."""

import sys
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from http import HTTPStatus
from typing import Any, TypedDict
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given

from stepgraph import Archive, Runtime, StateError, ToolCall, tool_loop
from stepgraph.data.copying import thaw
from stepgraph.journal.codec import Codec
from tests.durability.support import line, results, rounds
from tests.durability.values import CLASSES, Access, Box, Colour, Order, Point, Rush, Span, exactly, seeded, values


class Shop(TypedDict, total=False):
    value: Any
    order: Order
    others: tuple[Colour, Access, Point, Box]


def writing(update):
    return line(("write", lambda _: update), state=Shop)


def nested(levels, wrap):
    value = None
    for _ in range(levels):
        value = wrap(value)
    return value


@seeded(400)
@given(values)
def test_a_decoded_value_is_the_encoded_one_in_type_and_value(value):
    stored = Codec(CLASSES).dumps(value, "value")
    assert exactly(thaw(Codec(CLASSES).loads(stored))) == exactly(value)


def test_any_value_is_the_same_live_and_after_a_restart(stored):
    graph = line(("copy", lambda state: {"value": [state["value"]]}), state=Shop)
    writer, reader = stored.runtime(graph), stored.runtime(graph)

    @seeded(60)
    @given(values)
    def check(value):
        run = writer.run({"value": value}, thread="t")
        assert exactly(run.state) == exactly(reader.get("t").state) == exactly({"value": [value]})
        writer.delete("t")

    check()


@pytest.mark.parametrize(
    "value",
    [
        (1, [2, (3,)]),
        {(1, 2), (3, "4")},
        datetime(2026, 11, 1, 1, 30, tzinfo=ZoneInfo("America/New_York"), fold=1),
        datetime(2026, 1, 1, tzinfo=UTC),
        2**70,
        "lone \ud83d",
        "nul \0 inside",
        {"$": "tuple", "v": [1]},
        {"$": ".UserMessage", "content": "Hi"},
        [float("nan"), float("-inf"), -0.0, 1.0, 1, True],
        b"\0\xff",
        Decimal("1.10"),
        {1: "int", "1": "text", None: "none"},
    ],
)
def test_an_awkward_value_is_the_same_after_a_restart(stored, value):
    stored.runtime(writing({"value": value})).run(thread="t")
    runtime = stored.runtime(writing({}))
    found = [runtime.get("t").state, list(runtime.history("t"))[-1].changes, runtime.fork("t").state]
    assert exactly(found) == exactly([{"value": value}] * 3)


def test_an_integer_too_long_to_print_is_stored(db):
    Runtime(writing({"value": {10**5000}}), db).run(thread="t")
    assert Archive(db).get("t").state["value"] == {10**5000}


class Elsewhere(tzinfo):
    def utcoffset(self, _):
        return None


@pytest.mark.parametrize(
    ("update", "message"),
    [
        ({"value": {"a": [1, object()]}}, r"value\['a'\]\[1\]: it is a object"),
        ({"value": Point(0, Box(print))}, r"value\.y\.item: it is a builtin_function"),
        ({"order": Rush(item=1)}, "order: it is a Rush"),
        ({"value": Span(1, 2)}, "value: it is a Span"),
        ({"value": [HTTPStatus.OK]}, r"value\[0\]: it is a HTTPStatus"),
        ({"value": defaultdict(list)}, "value: it is a defaultdict"),
        ({"value": type("Data", (bytes,), {})(b"a")}, "value: it is a Data"),
        ({"value": datetime(2026, 1, 1, tzinfo=Elsewhere())}, "value: it is a time in a zone of type Elsewhere"),
    ],
)
def test_anything_else_is_refused_with_its_path_and_the_thread_goes_on_once_fixed(db, update, message):
    with pytest.raises(StateError, match=f"Node 'write': Cannot store {message}"):
        Runtime(writing(update), db).run(thread="t")
    assert Archive(db).get("t").state == {}
    assert Runtime(writing({"value": 1}), db).resume("t").state == {"value": 1}


def test_a_refused_input_or_update_stores_nothing(db):
    runtime = Runtime(writing({}), db)
    with pytest.raises(StateError, match="Cannot store value"):
        runtime.run({"value": object()}, thread="t")
    assert runtime.threads() == []
    run = runtime.run({"value": 1}, thread="t")
    with pytest.raises(StateError, match="Cannot store value"):
        runtime.update("t", {"value": object()})
    assert (runtime.get("t").checkpoint, runtime.get("t").state) == (run.checkpoint, {"value": 1})


def test_loading_imports_nothing_and_runs_no_constructor():
    @dataclass
    class Counted:
        count: int

        def __post_init__(self):
            self.count += 1

    codec = Codec([Counted])
    assert codec.loads(codec.dumps(Counted(0), "value")).count == 1
    assert codec.loads(b'{"$":"tabnanny.NannyNag","v":1}') == {"v": 1}
    assert "tabnanny" not in sys.modules


def test_two_classes_of_one_name_stay_apart():
    twin = dataclass(type("Point", (), {"__annotations__": {"x": int}}))
    value = [Point(1), twin(1)]
    assert exactly(thaw(Codec([twin, Point]).loads(Codec([Point, twin]).dumps(value, "value")))) == exactly(value)


def test_without_the_graph_an_object_reads_as_a_dict(db):
    Runtime(writing({"value": Point(1, (2,))}), db).run(thread="t")
    assert Archive(db).get("t").state == {"value": {"x": 1, "y": (2,)}}


def test_a_tool_result_of_ten_megabytes_is_stored_forked_and_exported(db):
    def read() -> str:
        return "退款 0123" * 1_000_000

    runtime = Runtime(tool_loop(rounds(ToolCall("read"), "Done."), [read]), db, durability="process")
    runtime.run("Read", thread="t")
    runtime.export_threads(file := db.with_name("t.jsonl"), runtime.fork("t", to="f").thread)
    other = Archive(db.with_name("other.db"), create=True)
    other.import_threads(file)
    assert results(other.get("f")) == [read()]


def test_a_step_over_the_size_limit_is_refused(db, monkeypatch):
    monkeypatch.setattr("stepgraph.journal.codec.MAX_BYTES", 2**20)
    with pytest.raises(StateError, match="2 MB in one step, over the limit of 1 MB"):
        Runtime(writing({"value": "x" * 2**21}), db).run(thread="t")
    assert Runtime(writing({"value": "x" * 2**19}), db).resume("t").status == "completed"


@pytest.mark.parametrize("wrap", [lambda it: [it], lambda it: (it,), lambda it: {1: it}, Point])
def test_ninety_levels_are_stored_and_more_are_refused(stored, tmp_path, wrap):
    (runtime := stored.runtime(writing({"value": (deep := nested(90, wrap))}))).run(thread="t")
    runtime.export_threads(tmp_path / "t.jsonl", runtime.fork("t", to="f").thread)
    runtime.delete("f")
    runtime.import_threads(tmp_path / "t.jsonl")
    assert runtime.get("f").state["value"] == deep
    for levels in (91, 5000):
        with pytest.raises(StateError, match="more than 90 levels"):
            runtime.run({"value": nested(levels, wrap)})


def test_a_value_that_contains_itself_is_refused(db):
    ring, box = [], Box(None)
    ring.append(ring)
    box.item = box
    for value in (ring, box):
        with pytest.raises(StateError, match="contains itself"):
            Runtime(writing({}), db).run({"value": value})
