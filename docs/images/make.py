"""Makes the pictures and screenshots of the manual: python -m docs.images.make"""

import tempfile
import time
from pathlib import Path

from stepgraph import Approve, Edit, Runtime, ToolCall, draw, report, tool_loop
from stepgraph.testing import ScriptedModel
from tests.inspector.kit import card_of, press
from tests.server.hosting import served
from tests.views.browser import chromium, row
from tests.views.samples import desk

HERE = Path(__file__).parent
QUESTIONS = {
    4: "Where is my order?",
    5: "The teapot came chipped.",
    6: "A-17 的水壶盖裂了，请退 80 元。",
    7: "The lid of my kettle is cracked.",
    8: "Please refund order A-17.",
}
DELAYS = {"north": 0.12, "south": 0.2, "east": 0.9, "west": 0.16, "central": 0.08}


def check_stock(warehouse: str) -> str:
    """Ask a warehouse for its stock."""
    time.sleep(DELAYS[warehouse])
    return "In stock."


loop, runtime = tool_loop(ScriptedModel([])), Runtime(desk())
runs = {number: runtime.run(question, thread=f"ticket-{number}") for number, question in QUESTIONS.items()}
draw(loop).save(HERE / "loop.svg")
draw(loop.diff(desk())).save(HERE / "diff.svg")
draw(runs[7]).save(HERE / "run.svg")

runtime.cancel("ticket-4")
(pause,) = runs[6].pauses
edited = runtime.resume("ticket-6", {pause.id: Edit(pause.value.arguments | {"amount": 60})}, by="returns-desk")
calls = [ToolCall("check_stock", {"warehouse": name}) for name in DELAYS]
stock = Runtime(tool_loop(ScriptedModel([calls[:4], calls[4], "Yes."]), [check_stock])).run("In stock?", thread="stock")

with tempfile.TemporaryDirectory() as folder, served(runtime) as client, chromium() as browser:
    page = browser.new_page(viewport={"width": 1360, "height": 780}, color_scheme="dark")
    page.goto(report(edited).save(Path(folder, "run.html")).as_uri())
    row(page, "approval").nth(1).click()
    page.screenshot(path=HERE / "report.png")

    page.emulate_media(color_scheme="light")
    page.goto(f"{client.base_url}/?token={client.token}#thread=ticket-7")
    row(page, "Paused").wait_for()
    page.get_by_role("link", name="ticket-4").wait_for()
    page.screenshot(path=HERE / "inspector.png")

    page.get_by_role("link", name="Inbox").click()
    late = card_of(page.get_by_role("region", name="Inbox"), "ticket-5")
    press(late, "Reject")
    runtime.resume("ticket-5", {runs[5].pauses[0].id: Approve()}, by="returns-desk")
    late.get_by_role("button", name="Dismiss").wait_for()
    page.screenshot(path=HERE / "inbox.png")

    page.set_viewport_size({"width": 1360, "height": 520})
    page.goto(report(stock).save(Path(folder, "stock.html")).as_uri())
    row(page, "tools").first.click()
    press(page, "Waterfall")
    page.screenshot(path=HERE / "waterfall.png")
