"""An application on a real loopback port, for as long as a test needs it."""

import asyncio
import threading
from contextlib import contextmanager

import httpx
import uvicorn
from httpx_sse import connect_sse

from stepgraph.server import create_app
from stepgraph.server.serving import listen

APPROVE = {"decision": "approve"}


class QuickServer(uvicorn.Server):
    """Uvicorn's server without the fixed waits with which it stops, which would take longer than most tests."""

    def __init__(self, app):
        super().__init__(uvicorn.Config(app, log_config=None, access_log=False))
        self.is_ready, self.is_done = threading.Event(), threading.Event()

    async def main_loop(self):
        self.is_ready.set()
        await asyncio.to_thread(self.is_done.wait)

    async def shutdown(self, sockets=None):
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        if self.server_state.tasks:
            await asyncio.wait(self.server_state.tasks, timeout=0.1)
        for task in self.server_state.tasks:
            task.cancel()
        await self.lifespan.shutdown()
        await asyncio.sleep(0)


@contextmanager
def hosted(app, token=None, port=0):
    """Gives a client of `app`, which sends `token`."""
    server = QuickServer(app)
    with listen(port) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            assert server.is_ready.wait(90)
            with client_of(url, token) as client:
                yield client
        finally:
            server.is_done.set()
            thread.join()


def client_of(url, token=None, **options):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    client = httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False, **options)
    client.token = token
    return client


def served(runtime, **options):
    app = create_app(runtime, **options)
    return hosted(app, app.state.token)


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def refusal(response, status):
    return ok(response, status)["error"]["message"]


def start(client, **body):
    return ok(client.post("/runs", json={"message": "请退款"} | body), 200 if body.get("wait", True) else 202)


def answer(client, run, decision=APPROVE, **body):
    return client.post(f"/threads/{run['thread']}/resume", json={"answers": {run["pauses"][0]["id"]: decision}, **body})


@contextmanager
def following(client, thread, **options):
    with connect_sse(client, "GET", f"/threads/{thread}/events", **options) as source:
        yield (event for event in source.iter_sse() if event.data)


def events_of(client, thread, **options):
    with following(client, thread, **options) as events:
        return list(events)


def everything(runtime):
    """All that a request could change."""
    return {each.thread: (each.status, each.updated, runtime.get(each.thread).checkpoint) for each in runtime.threads()}


class Hold:
    """A node that says a word, and then waits until it is let go."""

    def __init__(self):
        self.reached, self.go = threading.Event(), threading.Event()

    def node(self, state, ctx):
        ctx.emit("holding")
        self.reached.set()
        assert self.go.wait(60)
        return {"notes": ["held"]}
