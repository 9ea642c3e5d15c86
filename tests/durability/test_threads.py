"""Reading a thread's past, changing its state, and listing and removing threads."""

import asyncio
import time
from dataclasses import replace
from datetime import timedelta

import pytest

from stepgraph import (
    Approve,
    Archive,
    Ask,
    NodeError,
    Overwrite,
    Runtime,
    StateError,
    StoreError,
    ThreadError,
    UnknownThreadError,
    tool_loop,
)
from stepgraph.stores.base import Claim, Commit
from stepgraph.testing import ScriptedModel
from tests.durability.support import Bank, answer_all, line, results
from tests.support.stored import head

DAY = 86_400


def names(infos):
    return [info.thread for info in infos]


def test_history_gives_each_checkpoint_with_its_changes_and_state(way):
    runtime = way.runtime(line("a", "b"))
    first = runtime.run({"value": 1}, thread="t")
    runtime.run({"log": ["again"]}, thread="t")
    history = list(way.runtime(line("a", "b")).history("t"))
    assert [(each.id, each.kind, each.nodes, each.changes, each.next) for each in history[1:4]] == [
        (1, "step", ["a"], {"log": ["a"]}, ["b"]),
        (2, "step", ["b"], {"log": ["b"]}, []),
        (3, "turn", [], {"log": ["again"]}, ["a"]),
    ]
    log = ["a", "b", "again", "a", "b"]
    assert [each.state for each in history[::-1]] == [{"log": log[:at], "value": 1} for at in range(5, -1, -1)]
    assert [each.id for each in first.history()] == [0, 1, 2]


def test_history_comes_in_pages_and_reads_no_more_than_it_gives(stored, monkeypatch):
    runtime = stored.runtime(line(*map(str, range(300))))
    runtime.run(thread="t")
    ids, after = [], -1
    while page := list(runtime.history("t", after=after, limit=128)):
        ids.append([each.id for each in page])
        after = page[-1].id
        assert page[-1].state["log"] == list(map(str, range(after)))
    assert ids == [[*range(128)], [*range(128, 256)], [*range(256, 301)]]
    reads, read = [], runtime.store.read
    monkeypatch.setattr(runtime.store, "read", lambda *arguments: reads.append(arguments) or read(*arguments))
    assert (len(list(runtime.history("t", limit=5))), len(reads)) == (5, 1)


def test_history_shows_children_on_request_and_who_answered(stored):
    runtime = stored.runtime(line(("child", line("in", ("ask", lambda _: Ask("Sure?", into="value")))), "z"))
    (pause,) = runtime.run(thread="t").pauses
    runtime.resume("t", {pause.id: (1, 2)}, by="desk")
    assert [each.nodes for each in runtime.history("t")] == [[], ["child"], ["z"]]
    inner = [each for each in runtime.history("t", children=True) if each.where == ("child",)]
    assert [(each.kind, each.state["log"]) for each in inner] == [("enter", []), ("step", ["in"]), ("step", ["in"])]
    assert [(each.pause, each.answer, each.by) for each in inner[-1].answers] == [(pause, (1, 2), "desk")]


def test_changing_what_was_read_changes_nothing(stored):
    runtime = stored.runtime(line("a"))
    runtime.run({"value": {"list": [1]}}, thread="t", metadata={"tags": ["a"]})
    first = next(runtime.history("t"))
    for state in (first.state, first.changes, runtime.get("t").state):
        state["value"]["list"].append(2)
    runtime.get("t").metadata["tags"].append("b")
    assert (runtime.get("t").state["value"], runtime.get("t").metadata) == ({"list": [1]}, {"tags": ["a"]})


def test_the_async_forms_and_a_tail_read_the_same(stored):
    runtime = stored.runtime(line("a", "b"))

    async def read():
        await runtime.aupdate("t", {"value": 1})
        await runtime.adelete((await runtime.afork("t")).thread)
        return [each.id async for each in runtime.ahistory("t", after=0)], names(await runtime.athreads())

    runtime.run(thread="t", steps=1)
    tail = runtime.tail("t")
    assert [each.id for each in tail.read()] == [0, 1]
    assert asyncio.run(read()) == ([1, 2], ["t"])
    assert ([each.kind for each in tail.read()], tail.read()) == (["update"], [])


def test_an_update_is_reduced_and_leaves_the_pause_open(way):
    graph = line("a", ("ask", lambda _: Ask("?", into="value")), ("z", lambda state: {"log": state["log"][-1:]}))
    paused = way.runtime(graph).run(thread="t")
    run = way.runtime(graph).update("t", {"log": ["mine"]})
    assert (run.status, run.pauses, run.state["log"]) == ("paused", paused.pauses, ["a", "mine"])
    assert answer_all(way.runtime(graph), paused, 1).state == {"log": ["a", "mine", "mine"], "value": 1}


@pytest.mark.parametrize(
    ("changes", "message"), [({"lgo": []}, "Did you mean 'log'"), ({"value": 1, "log": [5]}, "'log'"), ("a", "a dict")]
)
def test_a_wrong_update_changes_nothing(stored, changes, message):
    runtime = stored.runtime(line("a"))
    run = runtime.run(thread="t")
    with pytest.raises(StateError, match=message):
        runtime.update("t", changes)
    assert (runtime.get("t").checkpoint, runtime.get("t").state) == (run.checkpoint, run.state)


def test_an_update_edits_or_removes_a_message_and_history_keeps_the_old_one(stored):
    graph = tool_loop(model := ScriptedModel(["One.", "Two.", "Three."]))
    runtime = stored.runtime(graph)
    runtime.run("My card is 4111", thread="t")
    first, reply, _, _ = runtime.run("Forget this", thread="t").state["messages"]
    runtime.update("t", {"messages": Overwrite([replace(first, content="My card is ****"), reply])})
    stored.runtime(graph).run("Go on", thread="t")
    assert [message.content for message in model.requests[-1].messages] == ["My card is ****", "One.", "Go on"]
    assert next(runtime.history("t")).state["messages"] == [first]


def test_removing_half_of_a_call_and_its_result_still_gives_a_valid_request(stored):
    (runtime := stored.runtime(Bank().loop(1))).run("Pay", thread="t")
    ask, call, result, done = runtime.get("t").state["messages"]
    for kept, roles in (([ask, call, done], "uatau"), ([ask, result, done], "uau")):
        runtime.update("t", {"messages": Overwrite(kept)})
        stored.runtime(tool_loop(model := ScriptedModel(["Fine."]))).run("And?", thread="t")
        assert "".join(message.role[0] for message in model.requests[0].messages) == roles


def test_an_update_that_changes_a_call_under_review_does_not_run_it_on_that_approval(stored):
    runtime = stored.runtime((bank := Bank()).loop(5, approve=["pay"]))
    run = runtime.run("Pay", thread="t")
    runtime.update("t", {"calls": {k: each.with_arguments({"amount": 900}) for k, each in run.state["calls"].items()}})
    assert ("has not allowed it" in results(answer_all(runtime, run, Approve()))[0], bank.paid) == (True, [])


@pytest.fixture
def shop(stored, monkeypatch):
    """A thread of each resting status, a day apart, the newest being half a day old."""

    def act(state):
        return Ask("?", into="value") if state["value"] == "ask" else {"value": 1 / state["value"]}

    def start(thread, days, value, call="run", **metadata):
        monkeypatch.setattr(time, "time", lambda: now - days * DAY)
        return getattr(runtime, call)({"value": value}, thread=thread, metadata=metadata)

    runtime, now = stored.runtime(line(("act", act))), time.time()
    with monkeypatch.context() as monkeypatch:
        start("paused", 6.5, "ask", shop=1)
        with pytest.raises(NodeError):
            start("failed", 5.5, 0, shop=10)
        start("stalled", 4.5, 1, "accept", shop="1")
        runtime.cancel(start("cancelled", 3.5, "ask", shop=True).thread)
        start("old", 2.5, 1, shop=1, user={"name": 'a"\n', "id": 7})
        start("asking", 1.5, "ask", shop=2, user={"shop": 1})
        start("new", 0.5, 1)
    return runtime


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({}, ["new", "asking", "old", "cancelled", "stalled", "failed", "paused"]),
        ({"status": "completed"}, ["new", "old"]),
        ({"status": ["stalled", "failed", "running"]}, ["stalled", "failed"]),
        ({"status": []}, []),
        ({"older_than": timedelta(days=5)}, ["failed", "paused"]),
        ({"older_than": DAY, "newer_than": 3 * DAY}, ["asking", "old"]),
        ({"metadata": {"shop": 1}}, ["old", "paused"]),
        ({"metadata": {"user": {"id": 7, "name": 'a"\n'}, "shop": 1}}, ["old"]),
        ({"metadata": {"shop": None}}, []),
        ({"metadata": {"shop": 1}, "status": "paused"}, ["paused"]),
        ({"limit": 2, "offset": 1}, ["asking", "old"]),
        ({"limit": 0}, []),
    ],
    ids=str,
)
def test_threads_are_filtered_and_newest_first(shop, query, found):
    assert names(shop.threads(**query)) == found


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda it: it.threads("pased"), "Did you mean 'paused'"),
        (lambda it: it.threads(limit=-1), "limit is a whole number"),
        (lambda it: it.threads(older_than="3d"), "older_than must be a number of seconds or a timedelta"),
        (lambda it: it.threads(metadata={"at": {1}}), "JSON values"),
        (lambda it: it.pauses(metadata="shop"), "JSON values"),
        (lambda it: it.history("old", after="1"), "id of a checkpoint"),
        (lambda it: it.history("nope"), "no thread 'nope'"),
        (lambda it: it.update("nope", {}), "no thread 'nope'"),
        (lambda it: it.prune(), "Say what to prune"),
        (lambda it: it.prune(older_than=-DAY), "of 0 or more"),
        (lambda it: it.prune(keep=-1), "keep is a whole number"),
    ],
)
def test_a_wrong_query_is_named_and_removes_nothing(shop, call, message):
    with pytest.raises(ThreadError, match=message):
        call(shop)
    assert len(shop.threads()) == 7


def test_all_open_pauses_come_from_one_query(shop, stored, monkeypatch):
    archive = Archive(stored.store)
    for name in ("load", "read", "head"):
        monkeypatch.setattr(archive.store, name, None)
    assert [(pause.thread, pause.value) for pause in archive.pauses()] == [("paused", "?"), ("asking", "?")]
    (pause,) = archive.pauses(metadata={"shop": 2})
    monkeypatch.undo()
    shop.resume(pause.thread, {pause.id: 1})
    assert names(archive.pauses()) == ["paused"]


def test_the_newest_of_ten_thousand_threads_are_listed_with_no_state_decoded(db):
    store = Archive(db, create=True).store
    leases = store.claim([Claim(str(number), create=True) for number in range(10_000)])
    store.commit([Commit(it, [b"not JSON"], head(it.thread, updated=int(it.thread)), release=True) for it in leases])
    runtime = Runtime(line("a"), db)
    assert names(runtime.threads(limit=20)) == [str(number) for number in range(9999, 9979, -1)]
    with pytest.raises(StoreError, match="damaged"):
        _ = runtime.get("9999").state


def test_a_deleted_thread_is_gone_with_its_pauses_and_its_name_is_free(shop):
    shop.delete("paused")
    for call in (shop.get, shop.delete, shop.resume, shop.history, shop.fork):
        with pytest.raises(UnknownThreadError):
            call("paused")
    assert (names(shop.pauses()), len(shop.threads())) == (["asking"], 6)
    assert (shop.run({"value": 1}, thread="paused").checkpoint, shop.get("paused").metadata) == (1, {})


@pytest.mark.parametrize("is_reused", [False, True])
def test_what_was_kept_of_a_deleted_thread_never_reads_its_successor(shop, is_reused):
    shop.signal("paused", "news", "for the first")
    run, tail, history = shop.get("paused"), shop.tail("paused"), shop.history("paused")
    shop.delete("paused")
    if is_reused:
        shop.run({"value": 1}, thread="paused")
        shop.signal("paused", "news", "for the second")
    for read in (lambda: list(run.history()), tail.read, lambda: list(history)):
        with pytest.raises(UnknownThreadError, match="has been deleted"):
            read()
    assert run.inbox == []


@pytest.mark.parametrize(
    ("options", "gone"),
    [
        ({"older_than": timedelta(days=1)}, ["old", "cancelled"]),
        ({"keep": 2}, ["cancelled"]),
        ({"keep": 0}, ["new", "old", "cancelled"]),
        ({"keep": 1, "older_than": 3 * DAY}, ["cancelled"]),
        ({"older_than": 4 * DAY}, []),
        ({"older_than": 4 * DAY, "unfinished": True}, ["stalled", "failed", "paused"]),
    ],
    ids=str,
)
def test_prune_spares_unfinished_threads_unless_told(shop, options, gone):
    before = names(shop.threads())
    assert (shop.prune(**options, dry_run=True), names(shop.threads())) == (gone, before)
    assert (shop.prune(**options), names(shop.threads())) == (gone, [name for name in before if name not in gone])


def test_prune_spares_a_thread_that_takes_a_turn_meanwhile(shop, monkeypatch):
    monkeypatch.setattr("stepgraph.archive.removal.PRUNED_AT_ONCE", 1)
    gone = shop.prune(older_than=DAY, progress=lambda done, _: done == 1 and shop.run({"value": 1}, thread="cancelled"))
    assert (gone, shop.run({"value": 1}, thread="cancelled").status) == (["old"], "completed")
