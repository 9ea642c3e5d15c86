"""A served graph, and what a reader does on its page."""

import time

import pytest
from fastapi import HTTPException, Request

from stepgraph import Runtime
from stepgraph.server import Caller
from tests.server.hosting import served

HOLD_MS = 1000
"""For how long the page ignores clicks on a card that has moved under the pointer."""

also_with_the_token = pytest.mark.parametrize("site", ["postgres-auth", "memory-token"], indirect=True)


def signed_in(request: Request):
    if "user" not in request.cookies:
        raise HTTPException(401)
    return Caller(request.cookies["user"], scope={})


class Site:
    """Under `auth=`, the reader signs in as "inspector", which is also the name that the token's holder gets."""

    def __init__(self, page, stack, store, signs_in):
        self.page, self._stack, self._store, self.signs_in = page, stack, store, signs_in
        page.clock.install()

    def serve(self, graph, **options):
        runtime = self._stack.enter_context(Runtime(graph, self._store))
        auth = signed_in if self.signs_in else None
        self.client = self._stack.enter_context(served(runtime, auth=auth, **options))
        self.page.context.add_cookies([{"name": "user", "value": "inspector", "url": str(self.client.base_url)}])
        return runtime

    def visit(self, place=""):
        """Open the page, and give its inbox or its chat."""
        query = "" if self.signs_in else f"?token={self.client.token}"
        self.page.goto(f"{self.client.base_url}/{query}{place}")
        return self.page.get_by_role("region", name="Inbox" if place == "#inbox" else "Chat")


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def press(within, name):
    """Click the button as a reader does: again, if its card had only just moved under the pointer.

    The page ignores such a click on purpose, and a card can move between Playwright's last check and its click. The
    page's clock is put forward, so that the test need not wait for the card.
    """
    target = button(within, name)
    target.page.evaluate("addEventListener('click', (event) => (window.lastClick = event), true)")
    for _ in range(3):
        if target.get_attribute("aria-disabled"):
            target.page.clock.fast_forward(HOLD_MS)
        target.click()
        if not target.page.evaluate("lastClick.defaultPrevented"):
            return
    raise AssertionError(f"The page ignored three clicks on {name!r}.")


def stop_the_clock(page):
    """Until `page.clock.resume()`, no hold ends, no list is read unasked, and a thread is drawn only at rest."""
    page.clock.pause_at(time.time() + 3600)


def skip_to_the_next_poll(page):
    """Put the page's clock, which must have been installed, forward by the longest time between two polls."""
    page.clock.fast_forward(10_000)


def status(page):
    return page.locator(".heading .pill")


def card_of(inbox, thread):
    return inbox.locator(".card").filter(has=inbox.page.get_by_role("link", name=thread, exact=True))


def middle(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def refresh(page):
    """Have the page read its lists now, as it does when its tab comes to the front."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
