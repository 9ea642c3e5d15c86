"""Finding a thread, and what its chat shows."""

from playwright.sync_api import expect

from stepgraph import END, START, AgentState, AssistantMessage, Overwrite, StateGraph, UserMessage, tool_loop
from stepgraph.testing import ScriptedModel
from tests.inspector.kit import send, status
from tests.views.browser import fits_the_window
from tests.views.samples import desk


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


def test_the_page_is_usable_on_a_phone(page, site, paid):
    site.serve(desk(paid)).run("请退款", thread="a-thread-with-a-very-long-name-" * 4)
    page.set_viewport_size({"width": 390, "height": 800})
    inbox = site.visit("#inbox")
    expect(inbox.locator(".pause")).to_be_in_viewport()
    assert fits_the_window(page)
    inbox.get_by_role("link").click()
    page.get_by_role("region", name="Chat").get_by_role("button", name="Approve", exact=True).click()
    expect(status(page)).to_have_text("completed")
    assert fits_the_window(page)
