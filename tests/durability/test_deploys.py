"""A stored thread meets a changed graph: it goes on if that is safe, and otherwise the error says what changed."""

import enum
import operator
from collections import deque
from dataclasses import make_dataclass
from typing import Annotated, TypedDict

import pytest
from pydantic import create_model

from stepgraph import (
    END,
    START,
    Approve,
    Ask,
    GraphChangedError,
    GraphError,
    Guard,
    Migration,
    Respond,
    Runtime,
    Send,
    StateGraph,
    ThreadError,
)
from tests.durability.support import Bank, Log, answer_all, line, results
from tests.durability.test_doubt import crashed

LOG = Annotated[list[str], operator.add]
CENTS = Migration("cents", state=lambda old: old | {"amount": old.get("amount", 0) * 100})


def state(**fields):
    return TypedDict("State", {"log": LOG, "value": int, **fields}, total=False)


def asking(name="ask", into="value"):
    return name, lambda _: Ask("How many?", into=into)


def desk(*after, ask="ask", **fields):
    return line("a", asking(ask), *(after or ["z"]), state=state(**fields))


def refusal(stored, graph, *migrations):
    """Why the thread "t" cannot go on. `stranded` must say the same, and nothing may be written."""
    runtime = stored.runtime(graph, migrations=migrations)
    before = runtime.store.load("t")
    with pytest.raises(GraphChangedError, match="Thread 't' cannot go on") as caught:
        answer_all(runtime, runtime.get("t"), 1)
    assert (runtime.stranded(), runtime.store.load("t")) == ({"t": str(caught.value)}, before)
    return str(caught.value)


def finished(stored, graph, *migrations, answer=1):
    """The last state of the thread "t", which must be the same when it is read back."""
    runtime = stored.runtime(graph, migrations=migrations)
    assert runtime.stranded() == {}
    run = answer_all(runtime, runtime.get("t"), answer)
    assert (run.status, run.state) == ("completed", stored.runtime(graph, migrations=migrations).get("t").state)
    return run.state


def test_new_nodes_edges_and_fields_need_no_migration(way):
    way.runtime(desk()).run(thread="t")
    graph = line(asking(), "new", "z", state=state(notes=LOG, other=int))
    assert finished(way, graph) == {"log": ["a", "new", "z"], "value": 1, "notes": []}


def test_a_renamed_node_is_named_or_migrated(way):
    way.runtime(desk()).run(thread="t")
    message = refusal(way, desk(ask="asks"))
    assert "It waits at the node 'ask', which is gone. Did you mean 'asks'?" in message
    assert "\n  - node 'ask'" in message
    assert finished(way, desk(ask="asks"), Migration("v2", nodes={"ask": "asks"}))["log"] == ["a", "z"]
    assert way.runtime(desk(ask="asks")).get("t").path == ["a", "asks", "z"]


def test_a_renamed_field_is_named_or_migrated(stored):
    stored.runtime(desk(amount=int)).run({"amount": 5}, thread="t")
    assert "It holds the field 'amount', which is gone. Did you mean 'amounts'?" in refusal(stored, desk(amounts=int))
    after = finished(stored, desk(amounts=int), Migration("v2", fields={"amount": "amounts"}))
    assert after == {"log": ["a", "z"], "amounts": 5, "value": 1}
    assert next(stored.runtime(desk(amounts=int)).history("t")).state == {"log": [], "amount": 5}


def test_an_open_question_follows_its_field(stored):
    stored.runtime(line(asking(into="count"), state=state(count=int))).run(thread="t")
    graph = line(asking(into="total"), state=state(total=int))
    assert "An open question is for the field 'count', which is gone." in refusal(stored, graph)
    assert finished(stored, graph, Migration("v2", fields={"count": "total"})) == {"log": [], "total": 1}


def test_a_changed_type_is_named_or_migrated(stored):
    stored.runtime(desk(amount=str)).run({"amount": "5"}, thread="t")
    message = refusal(stored, desk(amount=int))
    assert "The field 'amount' has changed its type." in message
    assert "+ field amount: int" in message
    parse = Migration("v2", state=lambda old: old | {"amount": int(old["amount"])})
    assert finished(stored, desk(amount=int), parse)["amount"] == 5


@pytest.mark.parametrize("make", [lambda it: make_dataclass("Item", it.items()), lambda it: create_model("Item", **it)])
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"title": str}, "Item no longer has the field 'name'"),
        ({"name": str, "size": int}, "Item has a new field 'size' with no default"),
        ({"name": int}, "Item whose field 'name' has changed its type"),
    ],
)
def test_a_changed_class_is_named_or_migrated(stored, make, fields, message):
    if stored.kind == "memory":
        message = "The field 'items' has changed its type"
    old, new = make({"name": str}), make(fields)
    stored.runtime(desk(items=list[old])).run({"items": [old(name="7")]}, thread="t")
    assert message in refusal(stored, desk(items=list[new]))
    item = new(**{name: kind(7) for name, kind in fields.items()})
    assert finished(stored, desk(items=list[new]), Migration("v2", state=lambda it: it | {"items": [item]}))[
        "items"
    ] == [item]


def test_a_changed_class_is_named_inside_a_deque_too(db):
    old, new = make_dataclass("Item", [("name", str)]), make_dataclass("Item", [("name", int)])
    Runtime(desk(items=deque[old]), db).run({"items": deque([old("7")])}, thread="t")
    with pytest.raises(GraphChangedError, match="Item whose field 'name' has changed its type"):
        Runtime(desk(items=deque[new]), db).resume("t")


def test_a_class_may_gain_a_default_and_an_enum_a_member_but_not_lose_one(db):
    def shop(members, **more):
        size = enum.Enum("Size", {name: name for name in members})
        item = create_model("Item", size=size, **more)
        return size, item, Runtime(desk(item=item), db)

    size, item, runtime = shop("SM")
    run = runtime.run({"item": item(size=size.S)}, thread="t")
    assert "Size has no member with the value 'S'" in shop("ML")[2].stranded()["t"]
    size, item, runtime = shop("SML", count=(int, 1))
    assert answer_all(runtime, run, 1).state["item"] == item(size=size.S)


def test_a_new_field_with_no_default_is_named(stored):
    def graph(*more):
        return line(asking(), state=make_dataclass("State", [*more, ("value", int, 0)]))

    stored.runtime(graph()).run(thread="t")
    assert "It lacks the new field 'shop', which has no default." in refusal(stored, graph(("shop", str)))
    assert finished(stored, graph(("shop", str, "main"))).shop == "main"


@pytest.mark.parametrize("is_required", [True, False])
def test_a_call_that_waits_beyond_a_new_guard_does_not_run_unguarded(stored, is_required):
    stored.runtime(Bank().loop(900, approve=["pay"])).run("Pay", thread="t")
    graph = (bank := Bank()).loop(900, approve=["pay"]).insert_before("approval", "limit", Guard(lambda _: "Too much."))
    if is_required:
        graph.require("limit", before="tools")
        assert "It waits beyond 'limit', which is now required before 'tools'" in refusal(stored, graph)
        run = stored.runtime(graph, migrations=[Migration("v2", restart_at="limit")]).resume("t")
        assert (results(run), run.status, bank.paid) == (["Too much."], "completed", [])
    else:
        result = finished(stored, graph, answer=Approve())["messages"][2]
        assert ("'limit' has not allowed it" in result.content, bank.paid) == (True, [])


def test_a_new_required_node_that_is_still_ahead_or_has_been_passed_strands_nothing(stored):
    stored.runtime(desk()).run(thread="t")
    graph = desk("check", "z").require("check", before="z").require("a", before="z")
    assert finished(stored, graph)["log"] == ["a", "check", "z"]


def test_a_call_in_doubt_stays_so_through_a_migration_and_cannot_be_restarted(stored):
    graph = (bank := crashed(stored)).loop(80)
    assert "may already have had an effect" in refusal(stored, graph, Migration("v2", restart_at="model"))
    runtime = stored.runtime(graph, migrations=[Migration("v2", state=dict)])
    assert (results(answer_all(runtime, runtime.resume("t"), Respond("Paid."))), bank.paid) == (["Paid."], [80])


def test_each_thread_goes_through_each_migration_once_and_in_order(stored):
    migrations = [Migration("rename", nodes={"ask": "b"}, fields={"yuan": "amount"}), CENTS]
    migrations.append(Migration("again", nodes={"b": "c"}))
    stored.runtime(desk(yuan=int)).run({"yuan": 1}, thread="t")
    answer_all(first := stored.runtime(desk(yuan=int)), first.run({"yuan": 2}, thread="done"), 1)
    second = stored.runtime(desk(ask="b", amount=int), migrations=migrations[:2])
    second.run({"amount": 300}, thread="new")
    assert second.update("t", {"value": 0}).state["amount"] == 100
    third = stored.runtime(desk(ask="c", amount=int), migrations=migrations)
    assert [third.get(thread).state["amount"] for thread in ("t", "done", "new")] == [100, 200, 300]
    third.run(thread="done")
    third.resume(third.fork("t", 0, to="fork").thread)
    runs = [answer_all(third, third.get(thread), 1) for thread in ("t", "done", "new", "fork")]
    assert [(run.state["amount"], run.path) for run in runs] == [(n, ["a", "c", "z"]) for n in (100, 200, 300, 100)]


def test_older_code_does_not_run_a_migrated_thread_until_it_is_migrated_back(stored):
    stored.runtime(desk(amount=int)).run({"amount": 5}, thread="t")
    stored.runtime(desk(amount=int), migrations=[CENTS]).resume("t")
    assert "after the migration 'cents', which this Runtime lacks" in refusal(stored, desk(amount=int))
    back = Migration("yuan", state=lambda old: old | {"amount": old["amount"] // 100})
    assert finished(stored, desk(amount=int), CENTS, back)["amount"] == 5


@pytest.mark.parametrize(
    ("migration", "message"),
    [
        (Migration("v2", state=lambda old: old["nope"]), "The migration 'v2' raised KeyError"),
        (Migration("v2", state=lambda old: None), "The migration 'v2' returned a NoneType"),
        (Migration("v2", state=lambda old: old | {"amount": "5"}), "The field 'amount' has changed its type"),
        (Migration("v2", fields={"amount": "value"}), "gives two of its fields the name 'value'"),
        (Migration("v2", restart_at="aa"), "the node 'aa', which is gone. Did you mean 'a'?"),
    ],
)
def test_a_faulty_migration_changes_nothing(stored, migration, message):
    stored.runtime(desk(amount=int)).run({"amount": 5, "value": 0}, thread="t")
    assert message in refusal(stored, desk(amount=int), migration)
    assert finished(stored, desk(amount=int))["amount"] == 5


@pytest.mark.parametrize(
    ("migrations", "message"),
    [
        (lambda: [CENTS, CENTS], "same name"),
        (lambda: [{"ask": "b"}], "list of Migration"),
        (lambda: [Migration({"ask": "b"})], "its name"),
        (lambda: [Migration("v2", nodes=["ask", "b"])], "old names to new ones"),
        (lambda: [Migration("v2", state={"value": 1})], "is a function"),
        (lambda: [Migration("v2", inside="chld")], "Did you mean 'child'"),
    ],
)
def test_a_malformed_migration_is_refused_at_once(migrations, message):
    with pytest.raises(GraphError, match=message):
        Runtime(line(("child", line("a"))), migrations=migrations())


def side_by_side(name="price", field="amount"):
    graph = StateGraph(state(**{field: int})).add_node(name, lambda _: {field: 5}).add_node(*asking())
    return graph.add_edge(START, name).add_edge(START, "ask").add_edge(name, END).add_edge("ask", END)


def test_a_finished_task_of_the_open_step_is_renamed_but_never_merged_unconverted(stored):
    stored.runtime(side_by_side()).run(thread="t")
    assert "a value for 'amount' that is not merged yet" in refusal(stored, side_by_side(), CENTS)
    graph = side_by_side("cost", "total").replace_node("cost", lambda _: 1 / 0)
    migration = Migration(
        "v2", nodes={"price": "cost"}, fields={"amount": "total"}, state=lambda it: it | {"log": ["m"]}
    )
    assert finished(stored, graph, migration) == {"log": ["m"], "total": 5, "value": 1}


def test_sends_follow_a_renamed_node_and_a_node_under_way_keeps_its_each(stored):
    def fan(name, **options):
        graph = StateGraph(Log).add_node(name, lambda it: Ask("?", into="value") if it == 1 else None, **options)
        return graph.add_conditional_edges(START, lambda _: [Send(name, 1), Send(name, 2)], [name]).add_edge(name, END)

    stored.runtime(fan("old")).run(thread="t")
    assert finished(stored, fan("new"), Migration("v2", nodes={"old": "new"}))["value"] == 1
    (runtime := stored.runtime(line(asking()))).delete("t")
    runtime.run(thread="t")
    assert "gained or lost its `each`" in refusal(stored, line(asking(), ask={"each": lambda _: [1, 2]}))


def test_a_child_graph_is_checked_and_migrated_by_its_path(stored):
    def graph(outer, ask):
        return line("first", (outer, line(("inner", desk(ask=ask)))))

    stored.runtime(graph("outer", "ask")).run({"value": 0}, thread="t")
    assert "In outer/inner: It waits at the node 'ask', which is gone." in refusal(stored, graph("outer", "b"))
    assert "It is inside the graph 'outer', which is gone." in refusal(stored, line("first", "outer"))
    migrations = Migration("v2", nodes={"outer": "o"}), Migration("v3", nodes={"ask": "b"}, inside=["o", "inner"])
    assert finished(stored, graph("o", "b"), *migrations) == {"log": ["first", "a", "z"], "value": 1}


def test_a_child_does_not_go_on_with_an_unconverted_copy_of_a_field(stored):
    child = desk(("z", lambda it: {"log": [str(it["amount"])]}), amount=int)
    graph = line(("child", child), state=state(amount=int))
    stored.runtime(graph).run({"amount": 5}, thread="t")
    assert "its own copy of 'amount', which needs inside=['child']" in refusal(stored, graph, CENTS)
    upper = Migration("upper", state=lambda it: it | {"log": [*map(str.upper, it["log"])]}, inside="child")
    assert "a value for 'log' that is not merged yet" in refusal(stored, graph, upper)
    after = finished(stored, graph, CENTS, Migration("inner cents", state=CENTS.state, inside="child"))
    assert after == {"log": ["a", "500"], "amount": 500, "value": 1}


def test_only_unfinished_threads_are_stranded_and_each_can_be_cancelled(stored):
    old, new = stored.runtime(desk()), stored.runtime(desk(ask="b"))
    answer_all(old, old.run(thread="done"), 1)
    old.accept(thread="early")
    old.run(thread="t")
    assert list(new.stranded()) == ["t"]
    with pytest.raises(ThreadError, match="is paused"):
        new.run(thread="t")
    assert (new.cancel("t").state, new.stranded(), new.pauses()) == ({"log": ["a"]}, {}, [])
    assert [new.run(thread=thread).pauses[0].node for thread in ("t", "done")] == ["b", "b"]


def test_a_finished_thread_that_no_longer_fits_takes_no_turn_and_can_be_rolled_back_to(stored):
    stored.runtime(line("a", state=state(amount=int))).run({"amount": 5}, thread="t")
    with pytest.raises(GraphChangedError, match="'amount', which is gone"):
        stored.runtime(line("a", state=state())).run(thread="t")
    assert stored.runtime(line("a", state=state(amount=int))).run(thread="t").state == {"log": ["a", "a"], "amount": 5}
