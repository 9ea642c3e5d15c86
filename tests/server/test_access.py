"""Every route as the owner of a thread, another user, an approver and nobody, and what each of them gets to see."""

import threading
from typing import Annotated, Any, NamedTuple

import pytest
from fastapi import Header
from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient

from stepgraph import (
    END,
    START,
    AgentState,
    Approval,
    Ask,
    GraphError,
    OutcomeUnknownError,
    Runtime,
    StateGraph,
    SystemMessage,
    ToolCall,
    agent_tool,
    tool_loop,
)
from stepgraph.server import Caller, Show, create_app
from stepgraph.testing import ScriptedModel
from tests.server.hosting import APPROVE, client_of, everything, following, hosted, ok, refusal
from tests.server.shop import Shop, signed_in

CALLERS = {
    "owner": Caller("ann", {"shop": "tea", "user": "ann"}),
    "other": Caller("bob", {"shop": "tea", "user": "bob"}, ["approver", "operator"]),
    "approver": Caller("cy", {"shop": "tea"}, ["approver"]),
    "staff": Caller("dee", {}),
}
SECRETS = {
    "state": "risk-93",
    "system message": "margin-40",
    "metadata": "watchlist-5",
    "reviewer": "reviewer-12",
    "reason": "suspected fraud",
    "note": "note-31",
    "tool error": "ledger at vendor-7",
    "run error": "line to vendor-7",
    "event": "score-77",
}


class Case(AgentState, total=False):
    risk: str


def known(authorization: Annotated[str, Header()] = ""):
    return CALLERS.get(authorization.removeprefix("Bearer ")) or signed_in("")


def assess(state, ctx):
    ctx.emit(SECRETS["event"])
    return {
        "risk": SECRETS["state"],
        "messages": [] if state.get("risk") else [SystemMessage(SECRETS["system message"])],
    }


class World:
    """The owner's chat has every secret in its past, and now waits for the approval of a refund."""

    def __init__(self, **options):
        self.shop = Shop()
        self.runtime = Runtime(self.shop.graph(state=Case).insert_after("eligibility", "assess", assess))
        self.app = create_app(self.runtime, auth=known, **options)
        self.client = TestClient(self.app)
        runtime = self.runtime
        self.thread = thread = self.ask("owner", "GET", "/ai-sdk/chat-1").headers["x-stepgraph-thread"]
        runtime.run("Hi", thread=thread, metadata={**CALLERS["owner"].scope, "flag": SECRETS["metadata"]})
        runtime.run("broken", thread=thread)
        (pause,) = runtime.run("refund", thread=thread).pauses
        runtime.resume(
            thread,
            {pause.id: {"decision": "reject", "reason": SECRETS["reason"], "note": SECRETS["note"]}},
            by=SECRETS["reviewer"],
        )
        self.shop.is_down = True
        with pytest.raises(Exception, match="vendor-7"):
            runtime.run("refund", thread=thread)
        self.shop.is_down = False
        (self.pause,) = runtime.resume(thread).pauses

    def ask(self, who, method, path, body=None):
        return self.client.request(method, path, json=body, headers={"authorization": f"Bearer {who}"})


class Row(NamedTuple):
    """The status that each caller gets. Nobody, who is not signed in, always gets 401."""

    owner: int
    other: int
    approver: int
    body: Any = None
    query: str = ""


def ai_sdk_approval(world):
    part = {"type": "tool-refund", "state": "approval-responded", "approval": {"id": world.pause.id, "approved": True}}
    return {"id": "chat-1", "messages": [{"id": "a", "role": "assistant", "parts": [part]}]}


def ag_ui_approval(world):
    resume = [{"interruptId": world.pause.id, "status": "resolved", "payload": {"approved": True}}]
    return {"threadId": "chat-1", "runId": "r", "resume": resume}


READ, INSPECT = Row(200, 404, 200), Row(403, 404, 403)
TABLE = {
    "POST /runs": Row(409, 404, 409, lambda world: {"message": "Hi", "thread": world.thread}),
    "POST /threads/{thread}/resume": Row(403, 404, 200, lambda world: {"answers": {world.pause.id: APPROVE}}),
    "POST /threads/{thread}/cancel": Row(200, 404, 200),
    "POST /threads/{thread}/fork": Row(201, 404, 201, lambda world: {}),
    "POST /threads/{thread}/signal": Row(403, 404, 403, lambda world: {"name": "paid"}),
    "POST /threads/{thread}/undo": Row(403, 404, 403),
    "POST /threads/{thread}/revoke": Row(422, 404, 422, lambda world: {"key": "refund"}),
    "GET /threads/{thread}/grants": READ,
    "DELETE /threads/{thread}": Row(204, 404, 204),
    "GET /threads": Row(200, 200, 200),
    "GET /pauses": Row(200, 200, 200),
    "GET /graph": Row(200, 200, 200, query="?format=mermaid"),
    "GET /openapi.json": Row(200, 200, 200),
    "GET /threads/{thread}": READ,
    "GET /threads/{thread}/state": READ,
    "GET /threads/{thread}/history": READ._replace(query="?children=true"),
    "GET /threads/{thread}/events": READ,
    "GET /threads/{thread}/picture": READ._replace(query="?format=dot"),
    "GET /threads/{thread}/report": READ,
    # The same chat id in another scope is another chat, which has not begun.
    "POST /ai-sdk": Row(403, 422, 422, ai_sdk_approval),
    "GET /ai-sdk/{chat}": Row(200, 200, 200),
    "GET /ai-sdk/{chat}/stream": Row(200, 204, 204),
    "POST /ai-sdk/{chat}/stop": Row(204, 204, 204),
    "POST /ag-ui": Row(403, 422, 422, ag_ui_approval),
    "POST /ag-ui/{chat}/stop": Row(204, 204, 204),
    "GET /": Row(403, 403, 403),
    "GET /inspector/view/{thread}": INSPECT,
    "GET /inspector/events/{thread}": INSPECT,
    "GET /inspector/answers/{thread}": INSPECT._replace(query="?pause=x"),
    "GET /inspector/fork/{thread}": INSPECT._replace(query="?at=0"),
    "POST /inspector/fork/{thread}": INSPECT._replace(body=lambda world: {"at": 0}),
    "GET /inspector/settings": Row(403, 403, 403),
    "GET /inspector/threads": Row(403, 403, 403),
    "GET /inspector/inbox": Row(403, 403, 403),
    "POST /inspector/doubts": Row(403, 403, 403),
}


def leaked(text):
    return sorted(name for name, secret in SECRETS.items() if secret in text)


@pytest.fixture(scope="module")
def unchanged():
    return World()


def test_the_table_has_every_route(unchanged):
    routes = iter_route_contexts(unchanged.app.routes)
    assert {f"{method} {route.path_format}" for route in routes for method in route.methods} == TABLE.keys()


@pytest.mark.parametrize("route", TABLE)
def test_a_route_as_each_caller(route, unchanged):
    (method, template), row = route.split(), TABLE[route]
    world = unchanged
    for who, status in {"nobody": 401, "other": row.other, "owner": row.owner, "approver": row.approver}.items():
        may_change = method != "GET" and status < 300 and who != "other"
        world = World() if may_change else unchanged
        before = everything(world.runtime)
        path = template.format(thread=world.thread, chat="chat-1") + row.query
        reply = world.ask(who, method, path, row.body and row.body(world))
        assert (who, reply.status_code, leaked(reply.text)) == (who, status, []), reply.text
        assert world.shop.paid == ([80] if (who, route) == ("approver", "POST /threads/{thread}/resume") else [])
        if not may_change:
            assert everything(world.runtime) == before
        if who in ("nobody", "other") and "openapi" not in path:
            assert "One moment" not in reply.text
            assert world.pause.id not in reply.text


def test_the_secrets_are_there_for_staff(unchanged):
    paths = [f"/threads/{unchanged.thread}{rest}" for rest in ("", "/history")]
    text = "".join(unchanged.ask("staff", "GET", path).text for path in paths)
    assert leaked(text) == sorted(SECRETS.keys() - {"event"})


def test_the_owner_sees_the_conversation_and_is_told_which_role_approves(unchanged):
    state = ok(unchanged.ask("owner", "GET", f"/threads/{unchanged.thread}/state"))
    assert state.keys() == {"messages", "output"}
    assert [each["content"] for each in state["messages"][:2]] == ["Hi", "Reply 1 to Hi"]
    assert "Reply 1 to Hi" in unchanged.ask("owner", "GET", f"/threads/{unchanged.thread}/report").text
    (pause,) = ok(unchanged.ask("owner", "GET", "/pauses"))
    assert pause["value"]["arguments"] == {"amount": 80}
    edit = {"answers": {pause["id"]: {"decision": "edit", "arguments": {"amount": 9000}}}}
    assert "the role 'approver'" in refusal(
        unchanged.ask("owner", "POST", f"/threads/{unchanged.thread}/resume", edit), 403
    )


def test_a_chat_snapshot_keeps_the_secrets(unchanged):
    reply = unchanged.ask("owner", "POST", "/ag-ui", {"threadId": "chat-1", "runId": "r"})
    assert ("Reply 1 to Hi" in reply.text, leaked(reply.text)) == (True, [])


def test_no_route_tells_the_owner_why_the_run_failed():
    world = World()
    world.shop.is_down = True
    path = f"/threads/{world.thread}"
    failed = world.ask("approver", "POST", f"{path}/resume", {"answers": {world.pause.id: APPROVE}})
    assert (ok(failed)["status"], ok(failed)["error"]) == ("failed", "The run failed.")
    for route, row in TABLE.items():
        method, template = route.split()
        if method == "GET" or row.body:
            address = template.format(thread=world.thread, chat="chat-1") + row.query
            assert (route, leaked(world.ask("owner", method, address, row.body and row.body(world)).text)) == (
                route,
                [],
            )
    assert "run error" in leaked(world.ask("staff", "GET", f"{path}/picture?format=dot").text)


@pytest.mark.parametrize(
    ("show", "seen"),
    [
        (Show(fields=["risk"]), ["state"]),
        (Show(errors=True), ["reason", "run error", "tool error"]),
        (Show(answers=True), ["note", "reason", "reviewer"]),
        (Show(everything=True), sorted(SECRETS.keys() - {"event"})),
    ],
)
def test_the_application_says_what_more_to_show(show, seen):
    world = World(show=lambda caller: show if "approver" in caller.roles else Show())
    for who, expected in ("approver", seen), ("owner", []):
        replies = [world.ask(who, "GET", f"/threads/{world.thread}{rest}") for rest in ("", "/state", "/history")]
        assert leaked("".join(reply.text for reply in replies)) == expected
    assert world.ask("approver", "GET", "/").status_code == (200 if show.everything else 403)


def test_show_is_checked_when_the_application_is_made():
    with pytest.raises(GraphError, match="Did you mean 'risk'"):
        World(show=Show(fields="rsk"))


@pytest.mark.parametrize(("show", "seen"), [(Show(), []), (Show(events=True), ["event"])])
def test_live_events_keep_the_secrets_and_a_sub_agents_words(show, seen):
    go = threading.Event()

    def broken() -> str:
        """Fail."""
        raise RuntimeError(SECRETS["tool error"])

    expert = agent_tool(
        tool_loop(ScriptedModel([["Privately", ToolCall("broken")], "Fine."]), [broken]), "expert", "Ask."
    )
    model = ScriptedModel([[ToolCall("expert", {"request": "Check"}), ToolCall("broken")], "Done."])
    graph = tool_loop(model, [expert, broken], state=Case).insert_after("eligibility", "assess", assess)
    graph.insert_before("model", "hold", lambda state: go.wait(60) and None)
    with hosted(create_app(Runtime(graph), auth=known, show=show), "owner") as owner:
        thread = ok(owner.post("/runs", json={"message": "Hi", "wait": False}), 202)["thread"]
        with following(owner, thread) as stream:
            next(stream)
            go.set()
            events = list(stream)
    text = "".join(event.data for event in events)
    assert {"token", "tool_started", "tool_finished", "node_finished"} <= {event.event for event in events}
    assert (leaked(text), "Privately" in text, "Done." in text) == (seen, False, True)


def test_a_scoped_caller_answers_a_question_but_not_a_call_in_doubt_or_a_review():
    def charge(state):
        raise OutcomeUnknownError("The bank did not reply.")

    graph = StateGraph(Case).add_node("charge", charge, repeatable=False)
    graph.add_node("ask", lambda state: Ask("Which size?", into="output"))
    graph.add_node("review", lambda state: Ask(SECRETS["reason"], into="risk", kind="approval"))
    for node in "charge", "ask", "review":
        graph.add_edge(START, node).add_edge(node, END)
    with (
        hosted(create_app(Runtime(graph), auth=known), "owner") as owner,
        client_of(owner.base_url, "approver") as approver,
    ):
        reply = owner.post("/runs", json={})
        run = ok(reply)
        path, ids = f"/threads/{run['thread']}/resume", {pause["kind"]: pause["id"] for pause in run["pauses"]}
        staffs = {ids["in_doubt"]: {"decision": "respond", "result": {}}, ids["approval"]: "low"}
        assert (leaked(reply.text), leaked(approver.get("/pauses").text)) == ([], ["reason"])
        for id, answer in staffs.items():
            assert "'approver'" in refusal(owner.post(path, json={"answers": {ids["question"]: "L", id: answer}}), 403)
        assert len(ok(owner.post(path, json={"answers": {ids["question"]: "L"}}))["pauses"]) == 2
        assert ok(approver.post(path, json={"answers": staffs}))["status"] == "completed"


@pytest.mark.parametrize(
    ("arguments", "words"), [(("ann", None), "scope must be a dict"), (("ann", {}, "boss"), "a list")]
)
def test_a_caller_is_checked(arguments, words):
    with pytest.raises(TypeError, match=words):
        Caller(*arguments)


def test_a_quorum_takes_its_role_and_keeps_its_reviewers_from_the_owner():
    callers = CALLERS | {name: Caller(name, {"shop": "tea"}, ["manager"]) for name in (SECRETS["reviewer"], "eve")}
    shop = Shop()
    graph = shop.graph().insert_before("approval", "managers", Approval(["refund"], role="manager", quorum=2))
    app = create_app(Runtime(graph), auth=lambda who="owner": callers[who])
    with TestClient(app) as client:
        run = ok(client.post("/runs", json={"message": "refund"}))
        path, body = f"/threads/{run['thread']}", {"answers": {run["pauses"][0]["id"]: APPROVE}}

        def approve(who, **claims):
            return client.post(f"{path}/resume", params={"who": who}, json=body | claims)

        for who in "owner", "approver", "staff":
            assert "the role 'manager'" in refusal(approve(who, by="eve", roles=["manager"]), 403)
        (pause,) = ok(approve(SECRETS["reviewer"]))["pauses"]
        assert (pause["details"]["approved_by"], pause["details"]["missing"]) == ([SECRETS["reviewer"]], 1)
        assert approve(SECRETS["reviewer"], by="eve").status_code == 409
        for address in "/pauses", "/threads", path, f"{path}/events", f"{path}/history", f"{path}/report":
            assert leaked(client.get(address).text) == []
        assert ok(approve("eve"))["pauses"][0]["node"] == "approval"
