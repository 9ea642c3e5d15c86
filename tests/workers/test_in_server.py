"""The worker that a server runs by default, and the watcher that its followers share."""

import asyncio
import re
from contextlib import contextmanager

import httpx
from fastapi import FastAPI

from stepgraph import END, START, AgentState, Runtime, Sleep, StateGraph, ToolCall, WaitFor, tool_loop
from stepgraph.server import Caller, create_app
from stepgraph.stores.base import Claim, Commit
from stepgraph.testing import ScriptedModel
from stepgraph.workers import Client
from tests.server.hosting import events_of, following, hosted, ok, served, start
from tests.support.servers import ROOT, Command, until
from tests.workers.fleet import PATIENCE


@contextmanager
def shop(folder):
    """Gives the server of the example, and a function that posts to it."""
    command = Command(
        "-m", "stepgraph", "serve", ROOT / "examples/orders.py", "--port=0", f"--store={folder}/runs.db", ready="Ctrl-C"
    )
    with command as server:
        url, token = re.search(r"(http://\S+)/\?token=(\S+)", server.log).groups()
        headers = {"authorization": f"Bearer {token}"}
        with httpx.Client(base_url=url, headers=headers, timeout=PATIENCE, trust_env=False) as http:
            yield server, lambda path, **body: http.post(path, json=body).raise_for_status().json()


def test_the_order_example_takes_an_early_webhook_a_restart_and_a_failed_shipment(tmp_path):
    def log_of(server, thread):
        lines = (server.folder / "orders.log").read_text().splitlines()
        return [line.removeprefix(f"{thread}: ") for line in lines if line.startswith(thread)]

    with shop(tmp_path) as (server, post):
        post("/runs", thread="early", input={"item": "kettle", "address": "home"}, wait=False)
        post("/threads/early/signal", name="packed", value="P-1", request_id="hook", wait=False)
        waiting = post("/runs", thread="lost", input={"item": "lamp", "address": "nowhere"})
        assert [pause["kind"] for pause in waiting["pauses"]] == ["signal"]
        again = post("/threads/early/signal", name="packed", value="P-1", request_id="hook", wait=True)
        assert (again["output"], again["inbox"]) == ("Parcel P-1 is on its way.", [])
        assert log_of(server, "early") == ["reserved kettle", "charged", "shipped P-1"]
        assert log_of(server, "lost") == ["reserved lamp", "charged"]
    with shop(tmp_path) as (server, post):
        assert post("/threads/lost/signal", name="packed", value="P-2", wait=True)["status"] == "cancelled"
        assert log_of(server, "lost") == ["refunded", "released lamp"]


def test_a_mounted_application_keeps_timers_with_the_deps_of_whoever_began_the_turn():
    graph = StateGraph(AgentState, input="messages").add_node("nap", lambda state: Sleep(0.05))
    graph.add_node("note", lambda state, ctx: seen.append(ctx.deps))
    runtime, seen = Runtime(graph.add_edge(START, "nap").add_edge("nap", "note").add_edge("note", END)), []
    ann, site = Caller("ann", scope={"user": "ann"}), FastAPI()
    site.mount("/", create_app(runtime, auth=lambda: ann, deps=lambda caller: caller))
    with hosted(site) as client:
        thread = start(client)["thread"]
        until(lambda: runtime.info(thread).status == "completed")
    assert seen == [ann]


def test_followers_get_the_tokens_of_a_turn_that_the_worker_runs(tmp_path):
    def hook() -> str:
        return WaitFor("hook")

    def gate(state):
        until(lambda: len(state["messages"]) == 1 or is_followed)

    is_followed = False
    graph = tool_loop(ScriptedModel([ToolCall("hook", {}), "It has come."]), [hook])
    graph.insert_before("model", "gate", gate)
    with Runtime(graph, tmp_path / "runs.db") as runtime, served(runtime) as client:
        start(client, thread="t")
        Client(runtime).signal("t", "hook")
        with following(client, "t") as events:
            for event in events:
                if event.event == "node_started" and event.json()["node"] == "gate":
                    break
            is_followed = True
            rest = list(events)
        assert "".join(event.json()["text"] for event in rest if event.event == "token") == "It has come."
        assert rest[-1].json()["run"]["status"] == "completed"


def test_the_server_leaves_a_thread_of_another_queue_to_that_queue(tmp_path):
    with Runtime(tool_loop(ScriptedModel(["Hi."])), tmp_path / "runs.db") as runtime, served(runtime) as client:
        Client(runtime, queue="fleet").submit("Hello", thread="t")
        assert events_of(client, "t")[-1].json()["run"]["status"] == "stalled"
        assert ok(client.post("/threads/t/resume", json={}))["status"] == "completed"
        assert runtime.info("t").queue == "fleet"


def test_idle_followers_read_nothing_and_hear_when_the_writer_has_gone(tmp_path, monkeypatch):
    with Runtime(tool_loop(ScriptedModel(["Hi."])), tmp_path / "runs.db") as runtime:
        runtime.accept("Hello", thread="t")
        store, head, reads = runtime.store, runtime.store.head, []
        (lease,) = store.claim([Claim("t")])
        monkeypatch.setattr(store, "head", lambda thread: reads.append(thread) or head(thread))
        runs = create_app(runtime, workers=False).state.service.runs

        async def follow():
            waits = [asyncio.create_task(runs.wait_for_rest("t")) for _ in range(10)]
            client_wait = asyncio.create_task(Client(runtime).await_("t"))
            await asyncio.sleep(0.7)
            # One read to begin with, and one for each of the watcher's first announcements.
            assert len(reads) <= 11 * 3
            store.commit([Commit(lease, release=True)])
            assert {run.status for run in await asyncio.gather(*waits)} == {"stalled"}
            await runtime.aresume("t")
            return await client_wait

        assert asyncio.run(follow()).output == "Hi."
