"""Finding a thread, and what its chat shows."""

import asyncio

import pytest
from playwright.sync_api import expect

from stepgraph import (
    END,
    START,
    AgentState,
    AssistantMessage,
    Delta,
    Image,
    NodeError,
    Overwrite,
    StateGraph,
    ToolCall,
    UserMessage,
    WaitFor,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.inspector.kit import middle, press, refresh, send, status
from tests.views.browser import fits_the_window, row
from tests.views.samples import PIXEL, chain, desk


def echo():
    return tool_loop(ScriptedModel(lambda messages: f"You said {messages[-1].content}"))


def test_threads_are_found_by_first_message_status_and_metadata(page, site):
    runtime = site.serve(desk())
    for number, words in enumerate(["My kettle leaks", "Where is my TEAPOT?", "Kettle again"]):
        runtime.run(words, thread=f"t{number}", metadata={"user": f"u{number % 2}"})
    runtime.cancel("t2")
    site.visit()
    sidebar = page.get_by_role("region", name="Threads")
    titles = sidebar.locator("nav .entry > :first-child")
    expect(titles).to_have_text(["Kettle again", "Where is my TEAPOT?", "My kettle leaks"])
    for words, found in ("user=u1", ["Where is my TEAPOT?"]), ("kettle", ["Kettle again", "My kettle leaks"]):
        sidebar.get_by_role("searchbox").fill(words)
        expect(titles).to_have_text(found)
    sidebar.get_by_role("combobox").select_option("paused")
    expect(titles).to_have_text(["My kettle leaks"])


def test_a_message_on_a_missing_threads_page_is_seen_and_unsent_text_stays_with_its_thread(page, site):
    site.serve(echo()).run("Hi", thread="other")
    chat = site.visit("#thread=missing")
    expect(chat).to_contain_text("There is no thread 'missing'")
    send(page, "Anyone?")
    expect(chat.locator(".card > .text")).to_have_text(["Anyone?", "You said Anyone?"])
    expect(chat).not_to_contain_text("There is no thread")

    box = page.get_by_label("Message")
    box.fill("Half a thought")
    # The link moves down when the new thread is listed.
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_count(2)
    page.get_by_role("link", name="other").click()
    expect(chat).to_contain_text("You said Hi")
    expect(box).to_have_value("")
    page.go_back()
    expect(box).to_have_value("Half a thought")


def test_two_messages_of_one_step_are_shown_and_a_rewritten_list_repeats_none(page, site):
    graph = StateGraph(AgentState, input="messages")
    graph.add_node("both", lambda state: {"messages": [AssistantMessage("One"), UserMessage("Two")]})
    graph.add_node("tidy", lambda state: {"messages": Overwrite([state["messages"][-1], AssistantMessage("Three")])})
    site.serve(graph.add_edge(START, "both").add_edge("both", "tidy").add_edge("tidy", END)).run("Zero", thread="t")
    expect(site.visit("#thread=t").locator(".card > .text")).to_have_text(["Zero", "One", "Two", "Three"])


def test_a_deleted_thread_is_said_to_be_gone_and_its_successor_starts_afresh(page, site):
    runtime = site.serve(echo())
    runtime.run("First", thread="t")
    chat = site.visit("#thread=t")
    expect(status(page)).to_have_text("completed")
    expect(chat).to_contain_text("You said First")
    runtime.delete("t")
    refresh(page)
    expect(chat).to_contain_text("This thread no longer exists.")
    send(page, "Second")
    expect(chat.locator(".card > .text")).to_have_text(["Second", "You said Second"])


def test_a_busy_thread_is_steered_and_queued_for(page, site):
    def reply(messages):
        if len(messages) == 1:
            return ToolCall("refund", {"order": "A-17", "amount": 80, "reason": ""})
        return f"You said {messages[-1].content}"

    site.serve(desk(model=ScriptedModel(reply))).run(UserMessage("Refund", files=[Image(PIXEL)]), thread="t")
    chat = site.visit("#thread=t")
    expect(chat.locator("img")).to_have_js_property("naturalWidth", 1)
    for count, (text, way) in enumerate([("Later", "Queue"), ("Be quick", "Steer")], 1):
        page.get_by_label("Message").fill(text)
        press(chat, way)
        expect(chat.locator(".arrival")).to_have_count(count)
        expect(page.get_by_label("Message")).to_have_value("")
    expect(chat.locator(".arrival .pill")).to_have_text(["queued", "steering"])
    press(chat, "Approve")
    expect(chat.locator(".tone-assistant > .text")).to_have_text(["You said Be quick", "You said Later"])
    expect(chat.locator(".arrival")).to_have_count(0)
    expect(row(page, "model").nth(1)).to_contain_text("steered")


def test_the_text_of_a_cancelled_reply_stays(page, site):
    class Endless(ScriptedModel):
        cancellable = True

        async def areply(self, request):
            yield Delta("Once upon")
            await asyncio.Event().wait()

    site.serve(tool_loop(Endless([])))
    chat = site.visit()
    send(page, "Tell a story")
    expect(chat.locator(".draft .text")).to_have_text("Once upon")
    press(chat, "Cancel turn")
    expect(status(page)).to_have_text("cancelled")
    expect(chat.locator(".tone-assistant")).to_have_text(["assistantcancelledOnce upon"])


def test_a_signal_is_sent_and_a_failure_shows_its_traceback(page, site):
    graph = chain(
        "wait",
        "ship",
        wait=lambda state: WaitFor("paid", into="notes", timeout=9000, default=[]),
        ship=lambda state: 1 / 0,
    )
    site.serve(graph).run({}, thread="t")
    inbox = site.visit("#inbox")
    expect(inbox).to_contain_text("Nothing waits for an answer.")
    expect(page.get_by_role("navigation")).to_contain_text("due 2")
    inbox.get_by_role("combobox").select_option("Signals")
    expect(inbox.locator(".pause")).to_contain_text("Until 2")
    press(inbox, "Signal")
    inbox.get_by_label("The signal's value").fill('["receipt 7"]')
    press(inbox, "Send signal")
    expect(inbox.locator(".closed")).to_contain_text("receipt 7")
    inbox.get_by_role("link").click()
    chat = page.get_by_role("region", name="Chat")
    chat.get_by_text("Traceback").click()
    expect(chat.locator("pre")).to_contain_text("1 / 0")


def test_a_redraw_loses_neither_a_click_that_is_half_done_nor_an_open_traceback(page, site):
    runtime = site.serve(chain("first", "ship", ship=lambda state: 1 / 0))
    for thread in "other", "t":
        with pytest.raises(NodeError):
            runtime.run({}, thread=thread)
    chat = site.visit("#thread=t")
    chat.get_by_text("Traceback").click()

    def click_across_a_redraw(element, update):
        page.mouse.move(*middle(element))
        page.mouse.down()
        runtime.update("t", {"notes": [update]})
        refresh(page)
        expect(page.get_by_role("listbox")).to_contain_text(update)
        page.mouse.up()

    click_across_a_redraw(row(page, "first"), "once")
    expect(row(page, "first")).to_have_attribute("aria-selected", "true")
    expect(chat.locator("pre")).to_contain_text("1 / 0")
    click_across_a_redraw(page.get_by_role("link", name="other"), "twice")
    expect(page.get_by_role("heading", level=1)).to_have_text("other")


def test_the_page_is_usable_on_a_phone(page, site, paid):
    site.serve(desk(paid)).run("请退款", thread="a-thread-with-a-very-long-name-" * 4)
    page.set_viewport_size({"width": 390, "height": 800})
    inbox = site.visit("#inbox")
    expect(inbox.locator(".pause")).to_be_in_viewport()
    assert fits_the_window(page)
    inbox.get_by_role("link").click()
    press(page.get_by_role("region", name="Chat"), "Approve")
    expect(status(page)).to_have_text("completed")
    assert fits_the_window(page)
