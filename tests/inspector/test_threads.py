"""The inspector, driven in a browser."""

import json
import threading

from fastapi import FastAPI
from playwright.sync_api import expect

from stepgraph import Ask, ChatModel, Runtime, ToolCall, tool_loop
from stepgraph.server import create_app
from stepgraph.testing import ScriptedModel
from tests.inspector.kit import also_with_the_token, press, send, signed_in, status
from tests.server.hosting import everything, hosted
from tests.support.servers import until
from tests.views.browser import lit, row
from tests.views.samples import HOSTILE, SHOWN, chain, desk


@also_with_the_token
def test_a_run_is_started_edited_approved_and_forked(page, site, paid):
    runtime = site.serve(desk(paid))
    chat = site.visit()
    send(page, "请退 80 元")
    expect(status(page)).to_have_text("paused")
    expect(lit(page, "paused")).to_have_text(["approval"])
    (first,) = runtime.threads()

    press(chat, "Edit")
    box = chat.get_by_label("The arguments, as JSON")
    arguments = json.loads(box.input_value())
    box.fill("{")
    press(chat, "Approve edited")
    expect(chat).to_contain_text("The arguments are not valid JSON")
    box.fill(json.dumps(arguments | {"amount": 60}))
    press(chat, "Approve edited")
    expect(status(page)).to_have_text("completed")
    expect(chat.locator(".tone-assistant > .text").last).to_have_text("已为订单 A-17 退款 60 元。")
    expect(row(page, "approval").nth(1)).to_contain_text("edit by inspector")
    assert paid == [60]

    row(page, "model").nth(1).click()
    press(page, "Fork from here")
    expect(page.get_by_role("heading", level=1)).not_to_have_text(first.thread)
    press(chat, "Resume")
    press(chat, "Approve")
    expect(chat.locator(".tone-assistant > .text").last).to_have_text("已为订单 A-17 退款 80 元。")
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_count(2)
    assert (paid, runtime.get(first.thread).output) == ([60, 80], "已为订单 A-17 退款 60 元。")
    assert all(url.startswith(f"{site.client.base_url}/") for url in page.asked)


@also_with_the_token
def test_the_inbox_rejects_and_responds(page, site, paid):
    runtime = site.serve(desk(paid))
    for thread in "one", "two/state":
        runtime.run("请退款", thread=thread)
    site.visit("#inbox")
    inbox = page.get_by_role("region", name="Inbox")
    for thread, choice, button in ("one", "Reject", "Send rejection"), ("two/state", "Respond", "Send result"):
        card = inbox.locator(".pause").filter(has=page.get_by_role("link", name=thread))
        press(card, choice)
        card.get_by_role("textbox").fill(f"{choice} 的理由")
        press(card, button)
        assert f"{choice} 的理由" in until(lambda thread=thread: runtime.get(thread).output)
    expect(inbox.get_by_text("Nothing waits for an answer.")).to_be_visible()
    assert paid == []


@also_with_the_token
def test_the_running_node_is_lit_and_its_words_appear(page, site):
    go = threading.Event()

    class Slow(ScriptedModel):
        areply = ChatModel.areply

        def reply(self, request):
            first, *rest = super().reply(request)
            yield first
            assert go.wait(60)
            yield from rest

    site.serve(tool_loop(Slow(["Word by word."])))
    chat = site.visit()
    send(page, "Hi")
    expect(chat.locator(".draft .text")).to_have_text("Word")
    expect(lit(page, "active")).to_have_text(["model"])
    expect(status(page)).to_have_text("running")
    go.set()
    expect(status(page)).to_have_text("completed")
    expect(chat.locator(".tone-assistant .text")).to_have_text(["Word by word."])
    expect(lit(page, "active")).to_have_count(0)


def test_a_question_is_answered_and_a_turn_cancelled(page, site):
    graph = chain("first", "second", **dict.fromkeys(["first", "second"], lambda state: Ask("Which?", into="notes")))
    runtime = site.serve(graph)
    chat = site.visit()
    press(chat, "Run")
    press(chat, "Answer in JSON")
    for text, shows in ("3", "was refused"), ('["blue"]', "second"):
        chat.locator(".pause textarea").fill(text)
        press(chat, "Send answer")
        expect(chat.locator(".pause")).to_contain_text(shows)
    press(chat, "Cancel turn")
    expect(status(page)).to_have_text("cancelled")
    assert runtime.get(runtime.threads()[0].thread).state == {"notes": ["blue"]}


def test_markup_stays_text(page, site):
    def echo(text: str) -> str:
        """Echo."""
        return text

    name = "<img src=x onerror=alert(3)>"
    runtime = site.serve(
        tool_loop(ScriptedModel([ToolCall("echo", {"text": HOSTILE}), HOSTILE]), [echo], approve=[echo])
    )
    runtime.run(HOSTILE, thread=name)
    chat = site.visit()
    page.get_by_role("link", name=name).click()
    expect(chat.locator(".pause .value")).to_have_text(SHOWN)
    press(chat, "Approve")
    expect(status(page)).to_have_text("completed")
    expect(chat.locator(".card > .text")).to_have_text([SHOWN] * 3)
    expect(page.locator("img")).to_have_count(0)


def test_it_works_where_it_is_mounted_and_another_origins_page_changes_nothing(page):
    runtime = Runtime(desk())
    app = FastAPI()
    app.mount("/agent", create_app(runtime, auth=signed_in))
    runtime.run("请退款", thread="t")
    before = everything(runtime)
    with hosted(app) as site, hosted(FastAPI(openapi_url=None)) as elsewhere:
        # Cookies ignore ports, so the other page's requests carry this one.
        page.context.add_cookies([{"name": "user", "value": "manager", "url": str(site.base_url)}])
        page.goto(str(elsewhere.base_url))
        cancel = f"{site.base_url}/agent/threads/t/cancel"
        page.evaluate("url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'})", cancel)
        assert everything(runtime) == before

        page.goto(f"{site.base_url}/agent#thread=t")
        press(page, "Approve")
        expect(row(page, "approval").nth(1)).to_contain_text("approve by manager")
        with page.expect_download() as saved:
            page.get_by_role("link", name="Save report").click()
        assert "请退款" in saved.value.path().read_text("utf-8")
