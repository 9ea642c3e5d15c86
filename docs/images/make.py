"""Makes the pictures and screenshots of the manual: python -m docs.images.make"""

import tempfile
from pathlib import Path

from stepgraph import Approve, Edit, Runtime, draw, report, tool_loop
from stepgraph.testing import ScriptedModel
from tests.server.hosting import served
from tests.views.browser import chromium, row
from tests.views.samples import desk

HERE = Path(__file__).parent
ASKED = "A-17 的水壶盖裂了，请退 80 元。"

loop, runtime = tool_loop(ScriptedModel([])), Runtime(desk())
runs = {number: runtime.run(ASKED, thread=f"ticket-{number}") for number in range(4, 8)}
draw(loop).save(HERE / "loop.svg")
draw(loop.diff(desk())).save(HERE / "diff.svg")
draw(runs[7]).save(HERE / "run.svg")

runtime.cancel("ticket-4")
runtime.resume("ticket-5", {runs[5].pauses[0].id: Approve()})
(pause,) = runs[6].pauses
edited = runtime.resume("ticket-6", {pause.id: Edit(pause.value.arguments | {"amount": 60})}, by="returns-desk")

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
