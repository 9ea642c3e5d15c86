"""Headless Chromium for the tests of pages. It can reach no host but loopback."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import program

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 60_000
"""This only keeps a failing test from hanging."""
expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium():
    """Chromium's headless shell, in which a new page costs half as much as in the whole browser."""
    path = program("chromium-headless-shell")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=OFFLINE) as browser:
        yield browser


# While Playwright is open its event loop holds the thread, so it must not outlive the module.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """`page.asked` lists its requests. A script error, a dialog or a breach of the page's policy fails the test."""
    faults = []
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.asked = []
        page.on("request", lambda request: page.asked.append(request.url))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []


def lit(page, mark="lit"):
    """The nodes of the picture that have the mark."""
    return page.locator(f".canvas .node.{mark}")


def row(page, title):
    """The timeline's rows with that title."""
    return page.get_by_role("option").filter(has=page.locator("b").get_by_text(title, exact=True))


def fits_the_window(page):
    """Whether each pane that is shown has nearly all of the window's width, and nothing sticks out beside it."""
    widths = [pane.bounding_box()["width"] for pane in page.get_by_role("region").all()]
    window = page.viewport_size["width"]
    return min(widths) > 0.9 * window and page.evaluate("document.documentElement.scrollWidth") <= window
