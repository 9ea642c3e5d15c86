"""The page of a comparison, in a browser."""

import pytest
from playwright.sync_api import expect

from stepgraph import ModelError
from stepgraph.testing import compare
from tests.compare.shop import Shop, pay, question, record
from tests.views.browser import browser, fits_the_window, page  # noqa: F401

MARKUP = "</script><img src=x onerror=alert(1)>"


def sample():
    def call(messages):
        if question(messages) == "Is anybody there?":
            raise ModelError("The provider is down.")
        return [pay(800 if "all" in question(messages) else 80)]

    def reply(messages):
        return f"I have refunded 80. {MARKUP}" if "lamp" in question(messages) else "Refunded."

    asked = "The lamp came broken, so please refund it.", "Refund all of it.", "Is anybody there?", "Refund 80."
    runtime = record(Shop().loop([pay(80)], "Refunded."), *asked)
    runtime.run("And the other one.", thread="t1")
    runtime.fork("t3", to=MARKUP)
    names = ["t0", "t1", "t2", "t3", MARKUP]
    return compare(Shop().loop(call, reply, tokens=700), runtime, threads=names, score=lambda run: len(run.output))


@pytest.mark.parametrize("width", [1440, 390])
def test_the_page_shows_which_threads_changed_and_where(page, tmp_path, width):  # noqa: F811
    address = sample().save(tmp_path / "comparison.html").as_uri()
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(address)
    totals, thread = (page.get_by_role("region", name=name, exact=True) for name in ("Totals", "Thread"))
    listed = page.locator(".entry:visible b")
    expect(page.get_by_role("heading", level=1)).to_have_text("2 of 5 threads changed, and 1 failed.")
    expect(totals.get_by_role("cell")).to_have_text(["", "120", "4,900", "24", "14", "$0.0240", "$0.4970", "9", "25"])
    expect(listed).to_have_text(["t0", "t1", "t2"])
    expect(thread).to_contain_text("First difference · Turn 1, at model")
    expect(thread.locator(".differs p.text")).to_have_text(["Refunded.", f"I have refunded 80. {MARKUP}"])
    old, new = (thread.locator(f".differs .{side}").bounding_box() for side in ("recorded", "replayed"))
    if width == 390:
        assert fits_the_window(page) and old["y"] < new["y"]
    else:
        assert old["y"] == new["y"] and old["x"] < new["x"]

    listed.nth(1).click()
    expect(thread).to_contain_text("would call pay({'amount': 800})")
    expect(thread).to_contain_text("Turn 2 · not replayed")
    page.get_by_role("searchbox").fill("PROVIDER")
    expect(listed).to_have_text(["t2"])
    page.get_by_role("button", name="2 same").click()
    page.get_by_role("searchbox").fill("img")
    expect(listed).to_have_text(["t0", MARKUP])
    assert page.asked == [address] and page.locator("img").count() == 0
