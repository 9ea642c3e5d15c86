"""Input for a thread whose turn is unfinished, signals and undo, over HTTP."""

import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest

from stepgraph import END, START, AgentState, AssistantMessage, Runtime, StateGraph, Usage, WaitFor, tool_loop
from stepgraph.server import Show, create_app
from stepgraph.testing import ScriptedModel
from tests.server.hosting import answer, client_of, events_of, hosted, ok, refusal, served, start
from tests.server.shop import STORY, Shop, signed_in
from tests.support.servers import until


@pytest.fixture
def shop():
    shop = Shop()
    yield shop
    shop.go.set()


def said(runtime, thread="t"):
    return [message.content for message in runtime.get(thread).state["messages"]]


def test_queued_messages_run_in_order_and_each_sender_gets_their_own_turn(shop, store):
    with Runtime(shop.graph(), store) as runtime, served(runtime) as client, ThreadPoolExecutor(2) as pool:
        start(client, thread="t", message="story", wait=False)
        replies = []
        for text in "One", "Two":
            replies.append(pool.submit(start, client, thread="t", message=text, if_busy="queue"))
            until(lambda: len(ok(client.get("/threads/t"))["inbox"]) == len(replies))
        shop.go.set()
        assert events_of(client, "t")[-1].json()["run"]["output"] == "Reply 3 to Two"
        assert [reply.result()["output"] for reply in replies] == ["Reply 2 to One", "Reply 3 to Two"]
        assert said(runtime) == ["story", STORY, "One", "Reply 2 to One", "Two", "Reply 3 to Two"]


def test_a_message_during_an_approval_waits_once_and_joins_the_turn(shop):
    runtime = Runtime(shop.graph())
    with served(runtime) as client:
        run = start(client, thread="t", message="refund")
        for _ in range(2):
            waiting = start(client, thread="t", message="Any news?", if_busy="steer", request_id="r")
            assert (waiting["status"], [item["kind"] for item in waiting["inbox"]]) == ("paused", ["steer"])
        done = ok(answer(client, run))
    assert (done["output"], done["turn"], done["inbox"]) == ("Reply 2 to Any news?", run["turn"], [])


def test_cancel_ends_a_paused_turn_for_a_new_message(shop):
    with served(Runtime(shop.graph())) as client:
        start(client, thread="t", message="refund")
        assert (start(client, thread="t", message="No", if_busy="cancel")["output"], shop.paid) == ("Reply 2 to No", [])


class Counted(AgentState, total=False):
    count: int


def test_a_queued_message_runs_after_a_cancel_with_the_deps_of_its_sender(shop):
    seen = []
    runtime = Runtime(shop.graph(system=lambda state, ctx: seen.append(ctx.deps), state=Counted))
    app = create_app(runtime, auth=signed_in, deps=lambda caller: caller.name, fields=["count"])
    with hosted(app, "ann") as ann, client_of(ann.base_url, "staff") as staff:
        thread = start(ann, message="refund")["thread"]
        start(ann, thread=thread, message="Next", if_busy="queue", wait=False)
        refused = {"thread": thread, "message": "No", "fields": {"count": "x"}, "if_busy": "queue", "wait": False}
        assert "count" in refusal(staff.post("/runs", json=refused), 422)
        assert ok(staff.post(f"/threads/{thread}/cancel"))["status"] == "cancelled"
        assert events_of(ann, thread)[-1].json()["run"]["output"] == "Reply 2 to Next"
    assert (seen, runtime.get(thread).started_by) == (["ann", "ann"], "ann")


class Order(TypedDict, total=False):
    paid: int
    log: Annotated[list[str], operator.add]


def test_an_operator_sends_a_signal_and_undoes_the_turn():
    graph = StateGraph(Order, output="paid")
    graph.add_node("reserve", lambda state: {"log": ["reserved"]}, undo=lambda state: {"log": ["released"]})
    graph.add_node("wait", lambda state: WaitFor("paid", into="paid"))
    runtime = Runtime(graph.add_edge(START, "reserve").add_edge("reserve", "wait").add_edge("wait", END))
    with hosted(create_app(runtime, auth=signed_in), "ann") as ann, client_of(ann.base_url, "ann+operator") as backend:
        thread = start(ann, message=None)["thread"]
        path = f"/threads/{thread}"
        assert "the role 'operator'" in refusal(ann.post(f"{path}/signal", json={"name": "paid", "value": 80}), 403)
        assert "paid" in refusal(backend.post(f"{path}/signal", json={"name": "paid", "value": "much"}), 422)
        done = ok(backend.post(f"{path}/signal", json={"name": "paid", "value": 80}))
        assert (done["status"], done["output"]) == ("completed", 80)
        assert ok(backend.post(f"{path}/undo"))["status"] == "cancelled"
    assert runtime.get(thread).state["log"] == ["reserved", "released"]


@pytest.mark.parametrize(("show", "tokens"), [(Show(), None), (Show(usage=True), 7)])
def test_usage_is_given_to_those_who_may_see_it(show, tokens):
    runtime = Runtime(tool_loop(ScriptedModel([AssistantMessage("Hi.", usage=Usage(7, 2))])))
    with hosted(create_app(runtime, auth=signed_in, show=show), "ann") as client:
        usage = start(client)["usage"]
    assert (usage and usage["input_tokens"]) == tokens


def test_pauses_come_in_pages_for_which_only_their_threads_are_read(shop, store, monkeypatch):
    with Runtime(shop.graph(), store) as runtime, served(runtime, workers=False) as client:
        ids = [runtime.run("refund").pauses[0].id for _ in range(7)]
        heads, read = runtime.store.heads, []
        monkeypatch.setattr(runtime.store, "heads", lambda query: read.append(heads(query)) or read[-1])
        for offset in 0, 6:
            page = client.get("/pauses", params={"limit": 2, "offset": offset})
            assert ([each["id"] for each in ok(page)], page.headers["x-total-count"]) == (ids[offset:][:2], "7")
        assert len(read[0]) == 3


def test_long_lists_of_pauses_are_counted_only_so_far(shop, monkeypatch):
    for module in "service", "inspector.listings":
        monkeypatch.setattr(f"stepgraph.server.{module}.MAX_COUNTED", 3)
    runtime = Runtime(shop.graph())
    ids = [runtime.run(message).pauses[0].id for message in ["refund"] * 7 + ["size"] * 2]
    with served(runtime) as client:

        def inbox(**query):
            found = ok(client.get("/inspector/inbox", params=query))
            return [pause["id"] for pause in found["pauses"]], found["total"], found["more_waiting"]

        assert client.get("/pauses?limit=1").headers["x-total-count"] == "5"
        assert inbox(limit=2) == (ids[:2], 3, True)
        assert inbox(limit=1, kind="question") == (ids[7:8], 2, False)
        assert inbox(limit=9) == (ids, 9, False)
