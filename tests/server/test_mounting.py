"""The server inside an application that has its own users."""

import threading
from typing import Annotated

import pytest
from fastapi import FastAPI, Header, HTTPException

from stepgraph import Runtime
from stepgraph.server import Caller, create_app
from tests.server.hosting import APPROVE, Hold, answer, client_of, everything, hosted, ok, refusal, start
from tests.server.test_refusals import ROUTES
from tests.support.servers import until
from tests.views.samples import chain, desk


def signed_in(authorization: Annotated[str, Header()] = ""):
    if not (name := authorization.removeprefix("Bearer ")):
        raise HTTPException(401, "Sign in first.")
    return Caller(name, scope={} if name == "manager" else {"user": name})


def shop(runtime, auth=signed_in):
    agent = create_app(runtime, auth=auth)
    app = FastAPI(lifespan=agent.router.lifespan_context)
    app.mount("/agent", agent)
    return app


def user(site, name):
    return client_of(site.base_url.join("/agent"), name)


def test_callers_reach_only_their_threads_and_sign_their_answers(store, paid):
    with (
        Runtime(desk(paid), store) as runtime,
        hosted(shop(runtime)) as site,
        user(site, "owner") as owner,
        user(site, "other") as other,
        user(site, "manager") as manager,
    ):
        run = start(owner, request_id="r-1")
        thread, before = run["thread"], everything(runtime)
        assert run["metadata"] == {"user": "owner"}
        assert ok(other.get("/threads")) == ok(other.get("/pauses")) == []
        for method, path in (route for route in ROUTES if "ticket-7" in route[1]):
            theirs, absent = (other.request(method, path.replace("ticket-7", name), json={}) for name in (thread, "x"))
            assert refusal(theirs, 404) == refusal(absent, 404).replace("'x'", repr(thread))
        for name in thread, "unused":
            assert other.post("/runs", json={"message": "Hi", "thread": name}).status_code == 404
        assert (answer(other, run).status_code, everything(runtime)) == (404, before)
        assert start(other, request_id="r-1")["thread"] != thread

        fork = ok(owner.post(f"/threads/{thread}/fork", json={}), 201)["thread"]
        assert [each.get(f"/threads/{fork}").status_code for each in (owner, other)] == [200, 404]
        assert len(ok(manager.get("/threads"))) == 3
        assert ok(answer(manager, run, APPROVE | {"by": "owner"}, by="other"))["metadata"] == {"user": "owner"}
        answers = [each for checkpoint in runtime.history(thread) for each in checkpoint.answers]
        assert [(each.by, each.answer["by"]) for each in answers] == [("manager", "manager")]
        assert (start(owner, thread=thread)["status"], paid) == ("paused", [80])


def test_every_route_needs_the_applications_sign_in_and_its_origin(runtime):
    runtime.run("Hi", thread="ticket-7")
    before = everything(runtime)
    with hosted(shop(runtime)) as site, user(site, None) as nobody, user(site, "manager") as manager:
        for method, path in ROUTES:
            assert refusal(nobody.request(method, path, json={}), 401) == "Sign in first."
            assert manager.request(method, path, json={}, headers={"origin": "https://a.example"}).status_code == 403
        assert ok(manager.get("/openapi.json", headers={"host": "shop.example"}))["servers"] == [{"url": "/agent"}]
    assert everything(runtime) == before


@pytest.mark.parametrize("given", [None, False, "owner"])
def test_an_auth_that_gives_no_caller_lets_nobody_in(runtime, given, caplog):
    with hosted(shop(runtime, lambda: given)) as site:
        assert site.post("/agent/runs", json={"message": "Hi"}).status_code == 500
    assert "auth must return a Caller" in caplog.text
    assert runtime.threads() == []


def test_an_application_that_stops_lets_the_step_finish():
    hold = Hold()
    runtime = Runtime(chain("hold", "last", hold=hold.node))
    app = shop(runtime)
    runs = app.routes[-1].app.state.service.runs
    with hosted(app) as site, user(site, "manager") as manager:
        start(manager, message=None, thread="t", wait=False)
        assert hold.reached.wait(60)
        threading.Thread(target=lambda: until(lambda: runs.closing) and hold.go.set()).start()
    run = runtime.get("t")
    assert (run.status, run.path, run.next) == ("stalled", ["hold"], ["last"])
