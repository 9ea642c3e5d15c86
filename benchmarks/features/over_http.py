"""Requests to a server that is up before the clock starts: its API, its inspector and its two chat protocols."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from benchmarks import chat_protocols
from benchmarks.features.command_line import APP, start_command
from benchmarks.features.interface import (
    APPROVE,
    DEADLINE_SECONDS,
    IDLE_SECONDS,
    OWNER,
    PROMPT,
    THREAD,
    Answering,
    Approving,
    Interface,
    Outcome,
    wait_until,
)
from benchmarks.features.processes import Child
from stepgraph import UNDO, Archive
from stepgraph.server import Caller, create_app
from stepgraph.server.serving import Server, listen

CLIENTS = 8
PAGE = 1000
PATH = f"threads/{THREAD}"


class Connection:
    """The standard library's client, which takes a small part of the time that the server does."""

    def __init__(self, url):
        address = urlsplit(url)
        self._http = HTTPConnection(address.netloc, timeout=DEADLINE_SECONDS)
        token = address.query.removeprefix("token=")
        self._headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}

    def close(self):
        self._http.close()

    def open(self, method, path, body=None):
        content = None if body is None else json.dumps(body).encode()
        self._http.request(method, f"/{path}", content, self._headers)
        response = self._http.getresponse()
        if response.status >= 400:
            raise RuntimeError(f"{method} /{path} gave {response.status}: {response.read()[:300]}")
        return response

    def text(self, path, **query):
        return self.open("GET", f"{path}?{urlencode(query)}").read().decode()

    def get(self, path, **query):
        return json.loads(self.text(path, **query))

    def post(self, path, **body):
        return json.loads(self.open("POST", path, body).read() or "null")


class Served(Interface):
    def __init__(self, setup):
        super().__init__(setup)
        self._server = self.serve()
        self.url = self._server.stdout.readline().split()[-1]
        self.http = Connection(self.url)
        self.http.get("threads", limit=1)

    def serve(self):
        return start_command(self.setup, "serve", APP, "--port", 0)

    def close(self):
        self.http.close()
        self._server.close()

    def cpu_seconds(self):
        return super().cpu_seconds() + self._server.cpu_seconds()


class Reading(Served):
    """Lists are read page by page."""

    def _count(self, path, limit):
        count = 0
        while count != limit and (page := self.http.get(path, offset=count, limit=limit or PAGE)):
            count += len(page)
        return count

    def threads(self, limit=None):
        return self._count("threads", limit)

    def pauses(self, limit=None):
        return self._count("pauses", limit)

    def history(self):
        found = []
        while page := self.http.get(f"{PATH}/history", after=len(found) - 1, limit=PAGE):
            found += page
        return sum("tools" in checkpoint["nodes"] for checkpoint in found)

    def newest(self):
        return len(self.http.get(f"{PATH}/history", after=self.http.get(PATH)["turn"]))

    def events(self):
        return self.http.text(f"{PATH}/events").count("event: checkpoint")

    def transcript(self):
        return len(self.http.get(f"{PATH}/state")["messages"])

    def draw_run(self):
        return self.http.text(f"{PATH}/picture")

    def report(self):
        return self.http.text(f"{PATH}/report")


def _serve_one_user(setup):
    app = create_app(setup.runtime(), auth=lambda: Caller("ann", OWNER))
    with listen(0) as listener:
        Server(app, lambda: print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)).run([listener])


class Scoped(Reading):
    """A caller with a scope, whose replies are filtered."""

    def serve(self):
        return Child(_serve_one_user, self.setup)


def _outcome(run):
    return Outcome(run["output"], [pause["id"] for pause in run["pauses"]])


class Http(Reading, Approving):
    _followers = ()

    def close(self):
        for follower in self._followers:
            follower.close()
        super().close()

    def start(self, prompt):
        return _outcome(self.http.post("runs", input=prompt, thread=THREAD))

    def resume(self, answers, by=None):
        return _outcome(self.http.post(f"{PATH}/resume", answers=answers, by=by, roles=["manager"]))

    def many(self, count, status):
        def share(first):
            with closing(Connection(self.url)) as http:
                return sum(http.post("runs", message=PROMPT)["status"] == status for _ in range(first, count, CLIENTS))

        with ThreadPoolExecutor(CLIENTS) as pool:
            return sum(pool.map(share, range(CLIENTS)))

    def background(self, count):
        for _ in range(count):
            self.http.post("runs", message=PROMPT, wait=False)
        return self.wait_for_workers()

    def signals(self, count, prompt=PROMPT):
        self.run(prompt)
        for _ in range(count):
            run = self.http.post(f"{PATH}/signal", name="next", value=1)
        return run["output"]

    def signal(self):
        return self.signals(1, "wait")

    def write_while_paused(self, count, if_busy):
        answers = dict.fromkeys(self.start("refund").pauses, APPROVE)
        for number in range(count):
            self.http.post("runs", message=str(number), thread=THREAD, if_busy=if_busy, wait=False)
        self.resume(answers)
        with Archive(self.setup.database) as archive:
            wait_until(lambda: archive.info(THREAD).due is None)
        return self.user_messages() - 1

    def idle(self, count):
        """That many clients follow a thread that another process has begun, and takes no further."""
        if not self._followers:
            held = self.setup.runtime().stream(PROMPT, thread=THREAD)
            next(held)
            clients = [Connection(self.url) for _ in range(count)]
            self._followers = [held, *clients]
            self._streams = [client.open("GET", f"{PATH}/events") for client in clients]
            time.sleep(1)
        time.sleep(IDLE_SECONDS)
        return sum(stream.status == 200 for stream in self._streams)

    def undo(self, prompt=None):
        if prompt:
            self.run(prompt)
        return self.http.post(f"{PATH}/undo")["path"].count(UNDO)

    def fork(self):
        return self.http.post(f"{PATH}/fork")["output"]

    def delete(self):
        self.run()
        response = self.http.open("DELETE", PATH)
        return response.status == 204 and not response.read()

    def draw_graph(self):
        return self.http.text("graph")


class Inspector(Served):
    """The requests of the inspector's page."""

    def threads(self, limit=None):
        return len(self.http.get("inspector/threads", limit=limit or 100_000)["threads"])

    def pauses(self, limit=None):
        self.threads(1)
        return len(self.http.get("inspector/inbox", limit=limit or 100_000)["pauses"])

    def search(self):
        """It looks for a word that no thread has, and so at every thread."""
        return len(self.http.get("inspector/threads", search="nowhere")["threads"])

    def events(self):
        return self.http.text(f"inspector/events/{THREAD}").count("event: checkpoint")

    def newest(self):
        self.http.get(f"inspector/view/{THREAD}")
        after = self.http.get(PATH)["turn"]
        return self.http.text(f"inspector/events/{THREAD}", after=after).count("event: checkpoint")

    def look_up_answer(self):
        """What a page asks when a card's pause has been answered."""
        (pause,) = _outcome(self.http.post("runs", message="refund", thread=THREAD)).pauses
        self.http.post(f"{PATH}/resume", answers={pause: APPROVE})
        return len(self.http.get(f"inspector/answers/{THREAD}", pause=pause))


class FrontEnd(Served, Answering):
    """A chat front end that sends only what is new. Its output is the text of the reply."""

    _sent = 0

    def _events(self, body):
        response = self.http.open("POST", self.protocol, body)
        return (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))

    def _message(self, prompt):
        self._sent += 1
        return chat_protocols.body_for(self.protocol, THREAD, f"message-{self._sent}", prompt)

    def _outcome(self, body):
        events = list(self._events(body))
        text = "".join(event["delta"] for event in events if event["type"] in chat_protocols.DELTAS)
        return Outcome(text, self.pauses_in(events))

    def start(self, prompt):
        return self._outcome(self._message(prompt))

    def stop(self, count):
        tokens = 0
        for event in self._events(self._message(PROMPT)):
            is_token = event["type"] in chat_protocols.DELTAS
            tokens += is_token
            if is_token and tokens == count:
                with closing(Connection(self.url)) as stopping:
                    stopping.post(f"{self.protocol}/{THREAD}/stop")
        return self.stored(lambda run: len(run.state["messages"][-1].content.split()))


class AiSdk(FrontEnd):
    protocol = "ai-sdk"

    def pauses_in(self, events):
        approvals = [(each["toolCallId"], each["approvalId"]) for each in events if "approvalId" in each]
        questions = [(each["toolCallId"], None) for each in events if "toolMetadata" in each]
        return approvals + questions

    def resume(self, answers):
        parts = []
        for (call, approval), answer in answers.items():
            given = {"state": "output-available", "output": answer}
            if approval:
                given = {"state": "approval-responded", "approval": {"id": approval, "approved": True}}
            parts.append({"type": "tool-fetch", "toolCallId": call, **given})
        return self._outcome({"id": THREAD, "messages": [{"id": "reply", "role": "assistant", "parts": parts}]})

    def transcript(self):
        return len(self.http.get(f"ai-sdk/{THREAD}"))


class AgUi(FrontEnd):
    protocol = "ag-ui"

    def pauses_in(self, events):
        return [each["id"] for each in events[-1].get("outcome", {}).get("interrupts", ())]

    def resume(self, answers):
        entries = [
            {"interruptId": pause, "payload": {"approved": True} if answer == APPROVE else answer}
            for pause, answer in answers.items()
        ]
        return self._outcome({"threadId": THREAD, "runId": "resumed", "resume": entries})

    def transcript(self):
        events = list(self._events({"threadId": THREAD, "runId": "reconnected"}))
        return len(events[1]["messages"])
