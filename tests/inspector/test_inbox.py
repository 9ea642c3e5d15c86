"""The inbox under a real queue, and clicks that must answer only the card that was aimed at."""

import pytest
from playwright.sync_api import expect

from stepgraph import Approval, Approve, ToolCall, tool_loop
from stepgraph.server.inspector import listings
from stepgraph.testing import ScriptedModel
from tests.inspector.kit import also_with_the_token, button, card_of, middle, press, refresh, status, stop_the_clock
from tests.support.servers import until
from tests.views.browser import row
from tests.views.samples import desk


def waiting(runtime):
    return sorted(pause.thread for pause in runtime.pauses())


def test_a_click_in_the_inbox_answers_only_the_card_that_was_aimed_at(page, site, paid):
    runtime = site.serve(desk(paid))
    pauses = {thread: runtime.run("请退款", thread=thread).pauses[0] for thread in "abc"}
    inbox = site.visit("#inbox")

    point = middle(button(card_of(inbox, "a"), "Approve"))
    page.mouse.click(*point)
    expect(card_of(inbox, "a")).to_contain_text("by inspector")
    page.mouse.click(*point, click_count=2)

    point = middle(button(card_of(inbox, "b"), "Approve"))
    page.mouse.move(*point)
    runtime.resume("b", {pauses["b"].id: Approve()}, by="other-tab")
    refresh(page)
    expect(card_of(inbox, "b")).to_contain_text("by other-tab")
    page.mouse.click(*point)

    # This answer follows those clicks, so they have had their effect once it has.
    press(card_of(inbox, "c"), "Reject")
    press(card_of(inbox, "c"), "Send rejection")
    assert "rejected" in until(lambda: runtime.get("c").output)
    until(lambda: runtime.get("a").output)
    assert paid == [80, 80]


def test_a_card_that_comes_under_the_pointer_waits_for_a_moment(page, site, paid):
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return "Paid."

    replies = [ToolCall("pay", {"amount": 1}), ToolCall("pay", {"amount": 2}), "Done."]
    runtime = site.serve(tool_loop(ScriptedModel(replies), [pay], approve=[pay]))
    first = runtime.run("Pay twice. " * 400, thread="t").pauses[0]
    stop_the_clock(page)
    chat = site.visit("#thread=t")
    point = middle(button(chat, "Approve"))
    page.mouse.move(*point)

    runtime.resume("t", {first.id: Approve()}, by="other-tab")
    refresh(page)
    expect(chat.locator(".pause .atom")).to_have_text("2")
    expect(chat.locator(".closed")).to_have_count(0)
    assert middle(button(chat, "Approve")) == pytest.approx(point, abs=2)
    expect(button(chat, "Approve")).to_be_disabled()
    page.mouse.click(*point)
    page.clock.resume()
    press(chat, "Reject")
    press(chat, "Send rejection")
    expect(status(page)).to_have_text("completed")
    assert paid == [1]


@pytest.mark.parametrize(("place", "afterwards"), [("#inbox", "Nothing waits"), ("#thread=t", "已为订单")])
def test_an_answer_that_came_too_late_leaves_a_notice_of_who_decided_what(page, site, paid, place, afterwards):
    runtime = site.serve(desk(paid))
    pause = runtime.run("请退款", thread="t").pauses[0]
    # The page must not learn of the other answer before it sends its own. So its stream of events has to end first,
    # and a refresh that fails takes the place of any that is on its way.
    stop_the_clock(page)
    pane = site.visit(place)
    press(pane, "Reject")
    page.route("**/inspector/threads?*", lambda route: route.abort())
    refresh(page)
    page.clock.resume()
    runtime.resume("t", {pause.id: Approve()}, by="other-tab")

    press(pane, "Send rejection")
    notice = pane.locator(".closed")
    expect(notice).to_contain_text("Your answer was not recorded.")
    page.unroute_all()
    refresh(page)
    expect(pane).to_contain_text(afterwards)
    expect(notice.locator(".pill")).to_have_text("approve")
    expect(notice).to_contain_text("by other-tab")
    press(notice, "Dismiss")
    expect(notice).to_have_count(0)


def test_all_of_a_long_queue_can_be_reached_searched_and_scrolled(page, site, monkeypatch):
    def pay(order: str) -> str:
        """Pay."""

    model = ScriptedModel(
        lambda messages: [ToolCall("pay", {"order": f"{messages[0].content}-{n}"}) for n in range(70)]
    )
    runtime = site.serve(tool_loop(model, [pay], approve=[pay]))
    for user, word in enumerate(["kettle", "teapot", "toaster"]):
        runtime.run(word, thread=f"t{user}", metadata={"user": 10**user})
    inbox = site.visit("#inbox")
    cards = inbox.locator(".pause")
    expect(cards).to_have_count(200)
    expect(inbox).to_contain_text("210 waiting")
    expect(page.locator(".inbox-link .pill")).to_have_text("210")
    page.keyboard.press("End")
    more = button(inbox, "Show more (10 not shown)")
    expect(more).to_be_in_viewport()
    more.click()
    expect(cards).to_have_count(210)

    for words, count in ("TEAPOT", 70), ("teapot-69", 1), ("user=1", 70), ("order", 0):
        inbox.get_by_role("searchbox").fill(words)
        expect(inbox.locator("header")).to_contain_text(f"Inbox{count} waiting")
        expect(cards).to_have_count(count)
    monkeypatch.setattr(listings, "MAX_COUNTED", 2)
    inbox.get_by_role("searchbox").fill("")
    inbox.get_by_role("combobox").select_option("Questions")
    expect(page.locator(".inbox-link .pill")).to_have_text("140+")
    expect(inbox).to_contain_text("Nothing matches.")


def test_an_overdue_approval_is_cleared(site, paid):
    graph = desk(paid).replace_node("approval", Approval(["refund"], timeout=0.01))
    runtime = site.serve(graph)
    runtime.run("请退款", thread="t")
    inbox = site.visit("#inbox")
    expect(inbox).to_contain_text("The deadline has passed")
    expect(button(inbox, "Approve")).to_have_count(0)
    press(inbox, "Go on")
    expect(card_of(inbox, "t")).to_contain_text("by deadline")
    assert (waiting(runtime), paid) == ([], [])


@also_with_the_token
def test_a_quorum_shows_who_has_approved_and_counts_each_person_once(page, site, paid):
    runtime = site.serve(desk(paid).replace_node("approval", Approval(["refund"], quorum=2)))
    pause = runtime.run("请退款", thread="t").pauses[0]
    inbox = site.visit("#inbox")
    expect(inbox.locator(".quorum")).to_have_text("2 of 2 approvals missing")
    if not site.signs_in:
        inbox.get_by_label("Your name").fill("inspector")
    press(inbox, "Approve")
    expect(inbox.locator(".quorum")).to_have_text("Approved by inspector · 1 of 2 approvals missing")
    press(inbox, "Approve")
    expect(inbox.get_by_role("alert")).to_contain_text("already")
    assert paid == []
    runtime.resume("t", {pause.id: Approve()}, by="second-desk")
    refresh(page)
    expect(inbox.locator(".closed .line > b:not(.notice)")).to_have_text(["by inspector", "by second-desk"])
    inbox.get_by_role("link").click()
    expect(row(page, "approval").nth(1)).to_contain_text("approve by inspector (refund), approve by second-desk")


def test_a_fork_is_offered_its_sources_result_and_a_tool_is_always_allowed(page, site, paid):
    runtime = site.serve(desk(paid))
    source = runtime.run("请退款", thread="source")
    runtime.resume("source", {source.pauses[0].id: Approve()})
    runtime.resume(runtime.fork("source", source.checkpoint, to="fork").thread)
    chat = site.visit("#thread=fork")
    press(chat, "Always allow")
    expect(chat.locator(".pause")).to_contain_text("already run in source")
    press(chat, "Use that result")
    expect(status(page)).to_have_text("completed")
    expect(page.get_by_role("region", name="Step")).to_contain_text("Always allowedrefund")
    assert (paid, runtime.get("fork").output) == ([80], "已为订单 A-17 退款 80 元。")
