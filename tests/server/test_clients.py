"""The real clients of both chat protocols against a real server. `make test` installs them if Node 22 is there."""

import base64
import itertools
import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from stepgraph import Ask, Runtime, ToolCall, agent_tool, tool_loop
from stepgraph.server import create_app
from stepgraph.testing import ScriptedModel
from tests.server.hosting import hosted
from tests.server.shop import PNG, STORY, Shop, signed_in
from tests.support.servers import program, until

FOLDER = Path(__file__).parent / "clients"
ASKED = ["user: refund", "reasoning: A tool will do.", "assistant: One moment.", 'call: refund {"amount":80}']
PAID = [*ASKED, "result: Paid 80.", "assistant: Noted: Paid 80."]
_names = itertools.count()


@pytest.fixture(scope="module")
def node():
    if not (FOLDER / "node_modules").exists() and not os.environ.get("CI"):
        pytest.skip("The chat clients are not installed. With Node 22 on the PATH, `make test` installs them.")
    command = [program("node"), FOLDER / "driver.mjs"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        yield process
        process.kill()


class Page:
    """A chat page in Node. Its methods are those of the clients in driver.mjs."""

    def __init__(self, node):
        self._node, self._name = node, next(_names)

    def __getattr__(self, method):
        def call(*args):
            print(json.dumps({"name": self._name, "method": method, "args": args}), file=self._node.stdin, flush=True)
            reply = json.loads(self._node.stdout.readline())
            assert "failure" not in reply, reply["failure"]
            return reply["value"]

        return call

    def shows(self, asks=()):
        """The lines on the page, once the client is at rest without a complaint."""
        view = self.settled()
        assert (view["errors"], view["warnings"], view["asks"]) == ([], [], list(asks))
        return view["lines"]


class Site:
    """The shop on a server that can be restarted at the same address."""

    def __init__(self, node, protocol, store):
        self.node, self.protocol, self.store = node, protocol, store
        self.shop, self.stack, self.port = Shop(), ExitStack(), 0
        self.graph = self.shop.graph()
        self.restart()

    def restart(self):
        self.stack.close()
        self.runtime = self.stack.enter_context(Runtime(self.graph, self.store))
        client = self.stack.enter_context(hosted(create_app(self.runtime, auth=signed_in), port=self.port))
        self.port = client.base_url.port

    def open(self, user="ann+approver"):
        page, url = Page(self.node), f"http://127.0.0.1:{self.port}/{self.protocol}"
        page.open(self.protocol, {"url": url, "id": "chat-1", "headers": {"authorization": f"Bearer {user}"}})
        return page

    @property
    def run(self):
        (thread,) = self.runtime.threads()
        return self.runtime.get(thread.thread)

    @property
    def stored(self):
        return [message.content for message in self.run.state["messages"]]


@pytest.fixture(params=["ai-sdk", "ag-ui"])
def site(request, node, tmp_path):
    site = Site(node, request.param, tmp_path / "runs.db")
    yield site
    site.shop.go.set()
    site.stack.close()


@pytest.fixture
def page(site):
    return site.open()


def test_a_reply_streams_and_the_chat_goes_on(site, page):
    page.send("story")
    assert page.showing("time")["lines"] == ["user: story", "assistant: Once upon a time "]
    site.shop.go.set()
    assert page.shows() == ["user: story", f"assistant: {STORY}"]
    page.send("Thanks")
    assert page.shows()[2:] == ["user: Thanks", "assistant: Reply 2 to Thanks"]
    assert site.stored == ["story", STORY, "Thanks", "Reply 2 to Thanks"]


def test_an_approval_outlasts_a_restart_of_the_server(site, page):
    page.send("refund")
    assert (page.shows(["approval"]), site.shop.paid) == (ASKED, [])
    site.restart()
    page.approve(True)
    assert (page.shows(), site.shop.paid, page.view()["posts"]) == (PAID, [80], 2)


def test_a_rejected_call_does_not_run(site, page):
    page.send("refund")
    page.shows(["approval"])
    page.approve(False)
    result = {"ai-sdk": "denied", "ag-ui": "result: This call did not succeed."}[site.protocol]
    assert (page.shows(), site.shop.paid) == ([*ASKED, result, "assistant: Noted: it failed"], [])


def test_a_customer_who_approves_is_told_the_role(site):
    page = site.open("ann")
    page.send("refund")
    page.shows(["approval"])
    page.approve(True)
    (error,) = page.settled()["errors"]
    assert ("the role 'approver'" in error, site.shop.paid, site.run.status) == (True, [], "paused")


def test_requests_that_are_sent_twice_add_nothing(site, page):
    page.sendTwice()
    page.send("refund")
    assert page.shows(["approval"]) == ASKED
    page.approve(True)
    assert (page.shows(), site.shop.paid, len(site.shop.model.requests)) == (PAID, [80], 2)


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_client_that_is_cut_off_gets_the_whole_reply_once(site, page, ends_meanwhile):
    page.send("story")
    page.showing("time")
    page.cut()
    assert page.settled()["errors"] == ["network error"]
    if ends_meanwhile:
        site.shop.go.set()
        until(lambda: site.run.status == "completed")
    page.reconnect()
    page.showing("time")
    site.shop.go.set()
    assert page.settled()["lines"] == ["user: story", f"assistant: {STORY}"]
    assert len(site.shop.model.requests) == 1


def test_stop_keeps_the_text_and_the_chat_goes_on(site, page):
    page.send("story")
    page.showing("time")
    page.stop()
    assert (page.shows(), site.run.status) == (["user: story", "assistant: Once upon a time "], "cancelled")
    page.send("Thanks")
    assert page.shows()[1:] == ["assistant: Once upon a time ", "user: Thanks", "assistant: Reply 2 to Thanks"]


def test_regenerate_and_edit_replace_what_followed(site, page):
    for text in "One", "Two":
        page.send(text)
        page.shows()
    page.regenerate()
    assert page.shows()[1:] == ["assistant: Reply 1 to One", "user: Two", "assistant: Reply 3 to Two"]
    assert site.stored == ["One", "Reply 1 to One", "Two", "Reply 3 to Two"]
    for number, text in enumerate(["Uno", "One", "Uno"], 4):
        page.edit(0, text)
        assert page.shows() == [f"user: {text}", f"assistant: Reply {number} to {text}"]
        assert site.stored == [text, f"Reply {number} to {text}"]


def test_the_question_of_a_tool_is_answered_in_the_page(site, page):
    page.send("size")
    page.shows(["question"])
    page.answer("L")
    assert (page.shows()[3:], page.view()["posts"]) == (["call: size {}", "result: L", "assistant: Noted: L"], 2)


def test_the_question_of_a_node_is_answered_in_the_page(site):
    site.graph.insert_before("model", "ask", lambda state: Ask("Which order?", into="messages"))
    site.restart()
    page = site.open()
    page.send("Hi")
    page.shows(["question"])
    page.answer("A-17")
    assert (page.shows()[-1], page.view()["posts"]) == ("assistant: Reply 1 to A-17", 2)


def test_a_page_that_loads_gets_the_chat_and_its_open_approval(site, page):
    for text in "Hi", "refund":
        page.send(text)
        page.settled()
    again = site.open()
    again.reload()
    assert again.shows(["approval"]) == ["user: Hi", "assistant: Reply 1 to Hi", *ASKED]
    again.approve(True)
    assert again.shows()[2:] == PAID


def test_a_failed_turn_is_tried_again_without_its_finished_calls(site, page):
    page.send("refund")
    page.shows(["approval"])
    site.shop.is_down = True
    page.approve(True)
    assert page.settled()["errors"] == ["The run failed."]
    site.shop.is_down = False
    page.tryAgain()
    assert (page.settled()["lines"], site.shop.paid) == (PAID, [80])


def test_files_go_both_ways(site, page):
    url = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    page.send("photo", {"files": [{"type": "file", "mediaType": "image/png", "url": url}]})
    lines = page.shows()
    assert (lines[:2], lines[5:7]) == (["file: image/png", "user: photo"], ["result: A photo.", "file: image/png"])
    assert site.shop.model.requests[0].messages[0].files[0].data == PNG


@pytest.mark.parametrize("site", ["ag-ui"], indirect=True)
def test_a_tool_that_the_client_declares_runs_in_the_client(site, page):
    schema = {"type": "object", "properties": {"exact": {"type": "boolean"}}}
    for name in "locate", "refund":
        page.offer({"name": name, "description": "Runs in the page.", "parameters": schema})
    page.send("locate")
    page.shows(["question"])
    offered = {tool.name: tool for tool in site.shop.model.requests[0].tools}
    assert (offered["locate"].parameters, offered["refund"].description) == (schema, "Refund an amount.")
    site.restart()
    page.answer("Hangzhou")
    assert page.shows()[3:] == ["call: locate {}", "result: Hangzhou", "assistant: Noted: Hangzhou"]
    page.send("refund")
    page.shows(["approval"])


@pytest.mark.parametrize("if_busy", ["steer", "queue", "cancel"])
def test_a_message_in_mid_reply_is_answered_once(site, page, if_busy):
    page.send("story")
    page.showing("time")
    other = site.open()
    other.send("Shorter", {"ifBusy": if_busy})
    until(lambda: site.run.inbox or "Shorter" in site.stored)
    site.shop.go.set()
    story = "Once upon a time " if if_busy == "cancel" else STORY
    assert other.shows().count("assistant: Reply 2 to Shorter") == 1
    assert page.shows() == ["user: story", f"assistant: {story}"]
    assert site.stored == ["story", story, "Shorter", "Reply 2 to Shorter"]


def test_a_customer_writes_while_their_refund_waits_for_staff(site):
    page = site.open("ann")
    page.send("refund")
    page.shows(["approval"])
    page.send("Any news?")
    assert page.shows(["approval"]) == [*ASKED, "user: Any news?"]
    site.restart()
    site.runtime.resume(site.run.thread, {site.run.pauses[0].id: {"decision": "approve"}})
    again = site.open("ann")
    again.reload()
    assert again.shows() == [*ASKED, "result: Paid 80.", "user: Any news?", "assistant: Reply 2 to Any news?"]


@pytest.mark.parametrize("site", ["ai-sdk"], indirect=True)
def test_the_approval_brings_the_reply_to_a_message_that_waited(site, page):
    for text in "refund", "Any news?":
        page.send(text)
        page.shows(["approval"])
    page.approve(True)
    assert sorted(page.shows()) == sorted([*PAID[:-1], "user: Any news?", "assistant: Reply 2 to Any news?"])


def test_calls_beside_an_approval_wait_for_it_and_may_then_ask(site, page):
    page.send("both")
    page.shows(["approval"])
    page.approve(True)
    page.shows(["question"])
    page.answer("L")
    results = [line for line in page.shows() if line.startswith("result")]
    assert (results, page.view()["posts"]) == (["result: A photo.", "result: Paid 80.", "result: L"], 3)


def test_a_sub_agents_approval_is_given_in_the_page(site):
    model = ScriptedModel([ToolCall("desk", {"request": "refund"}), "All done."])
    site.graph = tool_loop(model, [agent_tool(site.graph, "desk", "Ask the desk.")])
    site.restart()
    page = site.open()
    page.send("Hi")
    page.shows(["approval"])
    page.approve(True)
    assert (page.shows()[-1], site.shop.paid, page.view()["posts"]) == ("assistant: All done.", [80], 2)


def test_a_repeated_answer_does_not_answer_a_tools_next_question(site):
    def size() -> Ask:
        """Ask twice."""
        return Ask("Size?", then=lambda size, ctx: Ask("Colour?", then=lambda colour, ctx: f"{size} {colour}"))

    site.graph = tool_loop(site.shop.model, [size])
    site.restart()
    page = site.open()
    page.sendTwice()
    page.send("size")
    for answer in "L", "red":
        page.shows(["question"])
        page.answer(answer)
    assert page.shows()[-1] == "assistant: Noted: L red"


def test_a_reply_that_a_restart_cut_short_is_finished(site, page, monkeypatch):
    monkeypatch.setattr("stepgraph.server.app.PATIENCE", 0)
    page.send("story")
    page.showing("time")
    site.stack.close()
    page.settled()
    site.shop.go.set()
    site.restart()
    page.regenerate()
    assert (page.settled()["lines"], site.stored) == (["user: story", f"assistant: {STORY}"], ["story", STORY])
