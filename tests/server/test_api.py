"""What callers can do over HTTP."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from typing import TypedDict
from urllib.parse import quote

import pytest

from stepgraph import END, START, GraphError, Runtime, StateGraph, StoreError, ToolCall, tool_loop
from stepgraph.server import create_app, schemas
from stepgraph.testing import ScriptedModel
from tests.server.hosting import Hold, answer, events_of, following, hosted, ok, refusal, served, start
from tests.server.shop import signed_in
from tests.support.servers import until
from tests.views.samples import chain, desk


def test_a_run_is_started_edited_forked_and_cancelled(store, paid):
    with Runtime(desk(paid), store) as runtime, served(runtime) as client:
        run = start(client, thread="t")
        (pause,) = run["pauses"]
        assert (run["status"], pause["kind"], pause["value"]["arguments"]["amount"]) == ("paused", "approval", 80)
        assert ok(client.get("/pauses")) == [pause]
        assert ok(client.get("/threads/t")) == run
        assert "waits for approval" in refusal(client.post("/runs", json={"message": "Hi", "thread": "t"}), 409)

        edit = {"decision": "edit", "arguments": pause["value"]["arguments"] | {"amount": 60}}
        done = ok(answer(client, run, edit, by="desk"))
        assert (done["status"], done["output"]) == ("completed", "已为订单 A-17 退款 60 元。")
        assert "already answered" in refusal(answer(client, run), 409)
        history = ok(client.get("/threads/t/history"))
        assert [each["by"] for checkpoint in history for each in checkpoint["answers"]] == ["desk"]
        assert ok(client.get("/threads/t/history?after=1&limit=2")) == history[2:4]
        assert ok(client.get("/threads/t/state"))["messages"][0]["content"] == "请退款"

        fork = ok(client.post("/threads/t/fork", json={"at": run["checkpoint"]}), 201)["thread"]
        again = ok(client.post(f"/threads/{fork}/resume", json={}))
        assert again["pauses"][0]["id"] != pause["id"]
        assert ok(client.post(f"/threads/{fork}/cancel"))["status"] == "cancelled"
        assert "no open pause" in refusal(answer(client, again), 409)
        assert [each["thread"] for each in ok(client.get("/threads"))] == [fork, "t"]
        assert [each["thread"] for each in ok(client.get("/threads?status=completed"))] == ["t"]
        assert (paid, ok(client.get("/pauses"))) == ([60], [])


def test_of_simultaneous_approvals_one_is_used(store, paid):
    with Runtime(desk(paid), store) as runtime, served(runtime) as client, ThreadPoolExecutor(8) as pool:
        run = start(client)
        statuses = sorted(pool.map(lambda _: answer(client, run).status_code, range(8)))
    assert (statuses, paid) == ([200] + [409] * 7, [80])


def test_a_busy_thread_refuses_work_and_can_be_cancelled(store):
    hold = Hold()
    with Runtime(chain("hold", "last", hold=hold.node), store) as runtime, served(runtime) as client:
        assert start(client, message=None, thread="t", wait=False) == {"thread": "t"}
        assert hold.reached.wait(60)
        assert ok(client.get("/threads/t"))["status"] == "running"
        for path, body in ("/runs", {"thread": "t"}), ("/threads/t/resume", {"wait": False}):
            assert ok(client.post(path, json=body), 409)["error"]["type"] == "ThreadBusyError"
        assert ok(client.post("/threads/t/cancel"))["status"] == "cancelled"
        hold.go.set()
        run = events_of(client, "t")[-1].json()["run"]
        assert (run["status"], run["path"]) == ("cancelled", [])


def test_a_caller_who_hangs_up_does_not_stop_the_run():
    hold = Hold()
    with served(Runtime(chain("hold", "last", hold=hold.node))) as client:
        with closing(HTTPConnection(client.base_url.host, client.base_url.port)) as impatient:
            headers = {"authorization": f"Bearer {client.token}", "content-type": "application/json"}
            impatient.request("POST", "/runs", '{"thread": "t"}', headers)
            assert hold.reached.wait(60)
        assert ok(client.get("/threads/t"))["status"] == "running"
        hold.go.set()
        assert events_of(client, "t")[-1].json()["run"]["path"] == ["hold", "last"]


def test_a_failed_run_is_a_reply_and_can_be_resumed():
    with served(Runtime(tool_loop(ScriptedModel([RuntimeError("The line is down."), "Back."])))) as client:
        run = start(client, thread="t")
        assert run["status"] == "failed"
        assert "The line is down." in run["error"]
        assert ok(client.post("/threads/t/resume", json={}))["output"] == "Back."


def test_a_repeated_request_adds_nothing(client):
    first = start(client, request_id="r-1")
    assert start(client, request_id="r-1") == first
    assert start(client, request_id="r-1", wait=False) == {"thread": first["thread"]}
    assert len(ok(client.get("/threads"))) == 1


def test_each_run_gets_new_deps():
    graph = chain("note", note=lambda state, ctx: {"notes": [ctx.deps]})
    with served(Runtime(graph), deps=iter("ab").__next__) as client:
        for _ in range(2):
            start(client, message=None, thread="t")
        assert ok(client.get("/threads/t/state")) == {"notes": ["a", "b"]}


def test_a_thread_of_any_name_is_reached(client):
    names = ["a", "a/state", "a/events", "a/resume", "a/", "工单 7?#%2F", "<b>"]
    for name in names:
        start(client, thread=name, message=name)
    for name in names:
        path = f"/threads/{quote(name, safe='')}"
        assert ok(client.get(path))["thread"] == name
        assert ok(client.get(f"{path}/state"))["messages"][0]["content"] == name
        assert ok(client.get(f"/inspector/view/{quote(name, safe='')}"))["run"]["thread"] == name


def test_pictures_and_the_report_are_served(client):
    start(client, thread="t")
    for form, opening in {"svg": b"<svg", "png": b"\x89PNG", "dot": b"digraph", "mermaid": b"flowchart"}.items():
        assert client.get(f"/graph?format={form}").content.startswith(opening)
    assert "awaits approval" in client.get("/threads/t/picture").text
    assert "壶盖有裂痕" in client.get("/threads/t/report").text


def test_the_description_fits_the_replies(client):
    described = ok(client.get("/openapi.json"))
    assert {"/runs", "/pauses", "/threads/{thread}/events", "/threads/{thread}/fork"} <= described["paths"].keys()
    assert described["paths"]["/runs"]["post"]["security"] == [{"HTTPBearer": []}]
    run = start(client, thread="t")
    replies = {
        schemas.Run: run,
        schemas.Pause: run["pauses"][0],
        schemas.Thread: ok(client.get("/threads"))[0],
        schemas.Checkpoint: ok(client.get("/threads/t/history"))[1],
    }
    for model, reply in replies.items():
        assert model.model_validate(reply).model_dump() == reply


def test_a_stores_error_is_logged_and_not_shown(runtime, client, monkeypatch, caplog):
    def broken(query):
        raise StoreError("Cannot read private.db.")

    monkeypatch.setattr(runtime.store, "heads", broken)
    assert "private.db" not in refusal(client.get("/threads"), 503)
    assert "private.db" in caplog.text


def test_reject_and_respond_reach_the_model():
    model = ScriptedModel(lambda messages: messages[-1].content if messages[1:] else ToolCall("ping"))

    def ping() -> str:
        """Ping."""
        raise AssertionError

    with served(Runtime(tool_loop(model, [ping], approve=[ping]))) as client:
        assert "Not now" in ok(answer(client, start(client), {"decision": "reject", "reason": "Not now"}))["output"]
        assert ok(answer(client, start(client), {"decision": "respond", "result": "pong"}))["output"] == "pong"


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"token": "short"}, ValueError, "at least 16 characters"),
        ({"token": ""}, ValueError, "at least 16 characters"),
        ({"origins": "*"}, ValueError, "each site in full"),
        ({"fields": ["mesages"]}, GraphError, "Did you mean 'messages'"),
        ({"deps": lambda caller, other: 1}, TypeError, r"deps must take \(\) or \(caller\)"),
        ({"if_busy": "reject"}, ValueError, "if_busy must be 'steer', 'queue' or 'cancel'; got 'reject'"),
        ({"deps": {}}, TypeError, "deps is a function"),
    ],
)
def test_a_wrong_option_is_refused_at_once(runtime, options, error, words):
    with pytest.raises(error, match=words):
        create_app(runtime, **options)


class Queue:
    """Workers that store what they are given, and run nothing."""

    def __init__(self, runtime):
        self.runtime, self.aanswer, self.acancel, self.woken = runtime, runtime.aanswer, runtime.acancel, []

    async def asubmit(self, input, **options):
        return (await self.runtime.aaccept(input, **options)).thread

    async def awake(self, thread):
        self.woken.append(thread)


def test_workers_get_background_runs_and_hear_of_the_others(runtime, paid):
    workers = Queue(runtime)
    with served(runtime, workers=workers) as client:
        start(client, thread="t", wait=False)
        assert (runtime.get("t").status, runtime.get("t").path) == ("stalled", [])
        with following(client, "t") as events:
            assert next(events).event == "checkpoint"
            runtime.resume("t")
            run = list(events)[-1].json()["run"]
        assert (answer(client, run, wait=False).status_code, paid, workers.woken) == (202, [], [])
        assert ok(client.post("/threads/t/resume", json={}))["status"] == "completed"
        assert until(lambda: workers.woken) == ["t"]


def test_a_thread_is_deleted_unless_it_is_running():
    hold = Hold()
    with served(Runtime(chain("hold", hold=hold.node))) as client:
        start(client, message=None, thread="a/b", wait=False)
        assert hold.reached.wait(60)
        assert client.delete("/threads/a%2Fb").status_code == 409
        hold.go.set()
        events_of(client, "a%2Fb")
        assert [client.delete("/threads/a%2Fb").status_code for _ in range(2)] == [204, 404]
        assert ok(client.get("/threads")) == []


@pytest.mark.parametrize("is_async", [False, True])
def test_deps_are_made_for_the_caller(is_async):
    async def later(caller):
        return caller.name

    graph = chain("note", note=lambda state, ctx: {"notes": [ctx.deps]})
    runtime = Runtime(graph)
    with hosted(create_app(runtime, auth=signed_in, deps=later if is_async else lambda who: who.name), "ann") as client:
        assert runtime.get(start(client, message=None)["thread"]).state == {"notes": ["ann"]}


class Sums(TypedDict, total=False):
    numbers: list[int]
    bonus: int
    total: int


def test_the_input_is_any_that_the_graph_takes():
    graph = StateGraph(Sums, input="numbers", output="total")
    graph.add_node("add", lambda state: {"total": sum(state["numbers"]) + state.get("bonus", 0)})
    runtime = Runtime(graph.add_edge(START, "add").add_edge("add", END))
    with_bonus = {"input": {"numbers": [1], "bonus": 5}}
    with served(runtime) as holder, hosted(create_app(runtime, auth=signed_in), "staff") as user:
        assert ok(user.post("/runs", json={"input": [1, 2]}))["output"] == 3
        assert "numbers" in refusal(user.post("/runs", json={"input": ["many"]}), 422)
        assert "may not set 'bonus'" in refusal(user.post("/runs", json=with_bonus), 422)
        assert ok(holder.post("/runs", json=with_bonus))["output"] == 6


def test_an_input_of_messages_holds_only_the_users_own():
    def looking_at(url):
        return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]

    runtime = Runtime(tool_loop(ScriptedModel(lambda messages: f"{len(messages)} read.")))
    history = [{"role": "assistant", "content": "Hello."}, "Hi"]
    with served(runtime) as holder, hosted(create_app(runtime, auth=signed_in), "ann") as user:
        assert (
            ok(user.post("/runs", json={"input": ["Look", *looking_at("data:image/png;base64,AAAA")]}))["output"]
            == "2 read."
        )
        assert "URL" in refusal(user.post("/runs", json={"input": looking_at("file:///etc/hostname")}), 422)
        assert "only user messages" in refusal(user.post("/runs", json={"input": history}), 422)
        assert ok(holder.post("/runs", json={"input": history}))["output"] == "2 read."
        assert "may not set 'calls'" in refusal(holder.post("/runs", json={"input": {"calls": {}}}), 422)
