"""The report shows images, cost, prompts, signals, timers, undo and waiting input."""

from playwright.sync_api import expect

from stepgraph import (
    UNDO,
    Archive,
    AssistantMessage,
    Image,
    Runtime,
    Sleep,
    ToolCall,
    Usage,
    UserMessage,
    WaitFor,
    draw,
    tool_loop,
)
from stepgraph.models.prices import Prices
from stepgraph.testing import ScriptedModel
from tests.views.browser import lit, row
from tests.views.samples import PIXEL, chain, noting
from tests.views.test_pictures import notes, parts


def test_images_cost_and_the_prompt_are_shown_without_the_graph(page, show, tmp_path):
    def photograph() -> Image:
        """Take a photo of the parcel."""
        return Image(PIXEL + bytes(30_000), name="parcel.gif")

    replies = [ToolCall("photograph"), AssistantMessage("Dented.", usage=Usage(1000, 100))]
    graph = tool_loop(ScriptedModel(replies, prices=Prices(2, 10)), [photograph], system="You judge damage.")
    with Runtime(graph, tmp_path / "runs.db") as runtime:
        runtime.run(UserMessage("Look", files=[Image("https://images.example/a.png")]), thread="t")
    with Archive(tmp_path / "runs.db") as archive:
        step = show(archive.get("t"))
    expect(page.locator(".heading")).to_contain_text("1,100 tokens · $0.0030")
    row(page, "Input").click()
    expect(step.locator("figure")).to_contain_text("https://images.example/a.png")
    expect(step.locator("img")).to_have_count(0)
    row(page, "tools").click()
    expect(step.locator("img")).to_have_js_property("naturalWidth", 1)
    row(page, "model").last.click()
    step.get_by_text("System prompt · 1 tool").click()
    for words in "You judge damage.", "Take a photo of the parcel.", "$0.0030":
        expect(step).to_contain_text(words)


def test_signals_timers_waiting_input_and_undo_are_shown(page, show):
    graph = chain("reserve", "wait", "nap", "ship", wait=lambda state: WaitFor("paid"), nap=lambda state: Sleep(0))
    graph.replace_node("reserve", noting("reserved"), undo=noting("released"))
    runtime = Runtime(graph.replace_node("ship", lambda state: 1 / 0, on_error=UNDO))
    assert notes(draw(runtime.run({}, thread="t")))["wait"] == ["awaits the signal paid"]
    runtime.signal("t", "early", {"receipt": 7})
    runtime.accept({"notes": ["next order"]}, thread="t", if_busy="queue")
    step = show(runtime.get("t"))
    expect(step.locator(".pause")).to_contain_text("Waits for a signal")
    expect(step.locator(".arrival")).to_have_text(["signalearlyreceipt7", 'queuednotes["next order"]'])

    runtime.signal("t", "paid")
    run = runtime.resume("t")
    run = runtime.resume("t") if run.status == "paused" else run
    picture, step = draw(run), show(run)
    assert (notes(picture)["reserve"][1], notes(picture)["ship"]) == ("undone", ["raised"])
    assert "UNDO" in notes(picture) and len(parts(picture, "edge")) == 6
    expect(row(page, "wait")).to_contain_text("signal paid")
    expect(row(page, "nap")).to_contain_text("woke")
    row(page, "Undo").click()
    expect(step).to_contain_text("ZeroDivisionError")
    expect(page.locator(".edge.lit")).to_have_text("on error")
    row(page, "UNDO").click()
    expect(lit(page, "undone")).to_have_text(["reserve"])
    expect(step).to_contain_text("released")
