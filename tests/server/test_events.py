"""Following a thread over server-sent events."""

import threading
from itertools import takewhile

import pytest

from stepgraph import Runtime, tool_loop
from stepgraph.stores.base import Claim, Commit
from stepgraph.testing import ScriptedModel
from tests.server.hosting import Hold, answer, events_of, following, served, start
from tests.views.samples import chain


def ids(events):
    return [int(event.id) for event in events if event.event == "checkpoint"]


def stored(runtime, thread):
    return [checkpoint.id for checkpoint in runtime.history(thread, children=True)]


def test_a_late_listener_gets_the_open_step_and_then_all_in_order():
    hold, graph = Hold(), tool_loop(ScriptedModel(["Word by word."]))
    graph.insert_before("model", "hold", lambda state, ctx: hold.node(state, ctx) and None)
    with served(Runtime(graph)) as client:
        start(client, thread="t", wait=False)
        assert hold.reached.wait(60)
        with following(client, "t") as stream:
            assert [next(stream).event for _ in range(3)] == ["checkpoint", "node_started", "custom"]
            hold.go.set()
            events = list(stream)
    step = ["checkpoint", "node_finished"]
    kinds = [*step, "node_started", *["token"] * 3, *step, "node_started", *step, "finished"]
    assert [event.event for event in events] == [event.json()["type"] for event in events] == kinds
    assert "".join(event.json()["text"] for event in events if event.event == "token") == "Word by word."
    assert events[-1].json()["run"]["output"] == "Word by word."


def test_a_client_that_keeps_losing_its_connection_misses_no_checkpoint(store):
    hold = Hold()
    graph = chain("a", "b", "hold", "child", *"cdefgh", hold=hold.node, child=chain("x", "y"))
    with Runtime(graph, store) as runtime, served(runtime) as client:
        start(client, message=None, thread="t", wait=False)
        seen, last = [], None
        while not last or last.event != "finished":
            with following(client, "t", headers={"last-event-id": str(seen[-1])} if seen else {}) as stream:
                last = next(event for event in stream if event.event in ("checkpoint", "finished"))
            seen += ids([last])
            if len(seen) == 3:
                hold.go.set()
        assert seen == stored(runtime, "t")
        assert len(seen) == 14


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
def test_a_run_is_followed_from_another_server(store):
    hold = Hold()
    graph = chain("first", "hold", "last", hold=hold.node)
    with Runtime(graph, store) as one, Runtime(graph, store) as other, served(one) as running, served(other) as client:
        start(running, message=None, thread="t", wait=False)
        with following(client, "t") as stream:
            events = [next(stream), next(stream)]
            hold.go.set()
            events += stream
        assert ids(events) == stored(one, "t") == [0, 1, 2, 3]
        assert events[-1].json()["run"]["status"] == "completed"


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_a_follower_gets_nothing_of_a_new_thread_that_takes_the_name(store, monkeypatch):
    graph, looking = tool_loop(ScriptedModel(["A secret."])), threading.Lock()
    with Runtime(graph, store) as one, Runtime(graph, store) as other, served(other) as client:
        one.accept("First.", thread="t")
        (lease,) = one.store.claim([Claim("t")])
        one.store.commit([Commit(lease, head=lease.head._replace(status="running"))])
        read_head = other.store.head

        def head(thread):
            with looking:
                return read_head(thread)

        monkeypatch.setattr(other.store, "head", head)
        with following(client, "t") as stream:
            assert next(stream).event == "checkpoint"
            with looking:
                one.store.delete([lease])
                one.run("Second.", thread="t")
            assert list(stream) == []


def test_a_stream_ends_at_a_pause_and_goes_on_from_there(runtime, client):
    start(client, thread="t", wait=False)
    first = events_of(client, "t")
    run = first[-1].json()["run"]
    assert run["pauses"][0]["value"]["name"] == "refund"
    assert answer(client, run, wait=False).status_code == 202
    rest = events_of(client, "t", params={"after": run["checkpoint"]})
    assert ids(first + rest) == stored(runtime, "t")
    assert rest[-1].json()["run"]["status"] == "completed"
    assert ids(events_of(client, "t", params={"after": 0}, headers={"last-event-id": "10"})) == [11, 12]


def test_text_cannot_forge_an_event(client):
    text = "a\r\n\r\nevent: finished\ndata: {}\n\n\u2028\x85"
    start(client, thread="t", message=text)
    first, *rest = takewhile(lambda event: event.event != "finished", events_of(client, "t"))
    assert (first.json()["changes"]["messages"][0]["content"], len(rest)) == (text, 8)
