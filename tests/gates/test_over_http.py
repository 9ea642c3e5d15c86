"""Roles, quorums, notes and remembered approvals through the server, and the manual's webhook."""

import re
from pathlib import Path
from typing import Annotated

import pytest
from fastapi import FastAPI, Header, Response
from fastapi.testclient import TestClient

from stepgraph import Approval, Runtime
from stepgraph.server import Caller, create_app
from tests.gates.desk import Desk, pay
from tests.server.hosting import APPROVE, hosted, ok, refusal

SHOP = {"shop": "tea"}
CALLERS = {
    "customer": Caller("customer", SHOP | {"user": "customer"}, ["manager"]),
    "approver": Caller("approver", SHOP, ["approver"]),
    "nameless": Caller(None, SHOP, ["manager"]),
    "day": Caller("day-manager", SHOP, ["manager"]),
    "night": Caller("night-manager", SHOP, ["manager"]),
    "staff": Caller("staff", {}),
    "boss": Caller("boss", {}, ["manager"]),
}


def known(who: Annotated[str, Header()]):
    return CALLERS[who]


class Served:
    """The customer's thread, which waits at a gate."""

    def __init__(self, gate, *replies, **options):
        self.desk = Desk(*replies)
        self.runtime = Runtime(self.desk.loop(approve=gate))
        self.client = TestClient(create_app(self.runtime, auth=known, **options))
        self.thread = ok(self.client.post("/runs", json={"message": "Go"}, headers={"who": "customer"}))["thread"]

    def ask(self, who, path, body=None):
        method = "GET" if body is None else "POST"
        return self.client.request(method, f"/threads/{self.thread}{path}", json=body, headers={"who": who})

    def answer(self, who, answer=APPROVE):
        return self.ask(who, "/resume", {"answers": {self.runtime.get(self.thread).pauses[0].id: answer}})


def test_a_quorum():
    served = Served(Approval(role="manager", quorum=2), pay(900))
    for who in ("approver", "staff"):
        assert "role 'manager'" in refusal(served.answer(who), 403)
    assert "started this turn" in refusal(served.answer("customer"), 403)
    assert "takes a name" in refusal(served.answer("nameless", APPROVE | {"by": "somebody"}), 403)
    details = ok(served.answer("day"))["pauses"][0]["details"]
    assert (details["approved_by"], details["missing"]) == (["day-manager"], 1)
    assert "already" in refusal(served.answer("day", APPROVE | {"by": "night-manager"}), 409)
    assert (ok(served.answer("night"))["status"], served.desk.done) == ("completed", [900])


def test_whoever_forks_with_a_change_cannot_approve_the_forks_calls():
    served = Served(Approval(role="manager"), pay(5), pay(900), fields=["output"])
    assert served.runtime.get(served.thread).requesters == ("customer",)
    served.thread = ok(served.ask("boss", "/fork", {"at": 0, "fields": {"output": "900"}}), 201)["thread"]
    ok(served.ask("boss", "/resume", {}))
    assert "gave it input" in refusal(served.answer("boss"), 403)
    assert (ok(served.answer("night"))["status"], served.desk.done) == ("completed", [900])


@pytest.mark.parametrize("path", ["", "/state", "/history?children=true", "/events", "/report"])
def test_a_rejections_note_is_hidden_from_a_caller_with_a_scope(path):
    served = Served(["pay"], pay(900))
    ok(served.answer("approver", {"decision": "reject", "note": "suspected fraud"}))
    seen = served.ask("customer", path)
    assert (seen.status_code, "fraud" in seen.text) == (200, False)
    assert "suspected fraud" in served.ask("staff", "/history").text


def test_a_remembered_approval_is_listed_and_taken_back():
    served = Served(["pay"], pay(1), pay(2))
    assert ok(served.answer("approver", APPROVE | {"remember": True}))["status"] == "completed"
    assert ok(served.ask("customer", "/grants")) == {"pay": []}
    assert ok(served.ask("staff", "/grants"))["pay"][0]["by"] == "approver"
    assert served.ask("approver", "/revoke", {"key": "pay"}).status_code == 204
    assert served.runtime.get(served.thread).grants == {}


def test_the_manuals_webhook_is_posted_again_until_it_is_received(monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "approvals.md").read_text("utf-8")
    example = {}
    exec(re.search(r"^import os\n.*?raise_for_status\(\)", page, re.DOTALL | re.MULTILINE)[0], example)
    receiver, received = FastAPI(), []

    @receiver.post("/hook")
    def hook(body: dict):
        received.append(body)
        return Response(status_code=503 if len(received) == 1 else 204)

    runtime = Runtime(Desk(pay(900)).loop(approve=Approval(role="manager")), on_pause=example["notify"])
    with hosted(receiver) as client:
        monkeypatch.setenv("REVIEW_WEBHOOK", str(client.base_url.join("/hook")))
        monkeypatch.setenv("no_proxy", "*")
        (pause,) = runtime.run("Go", thread="t").pauses
        runtime.resume("t")
        runtime.resume("t")
    assert received == [{"thread": "t", "pause": pause.id, "role": "manager"}] * 2
