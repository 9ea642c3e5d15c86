"""The report, opened from disk in a browser."""

import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any, TypedDict

import pytest
from playwright.sync_api import expect

from stepgraph import END, START, Edit, NodeError, Runtime, StateGraph, ToolCall, report, tool_loop
from stepgraph.testing import ScriptedModel
from stepgraph.views.plain import plain
from tests.views.browser import lit, row
from tests.views.samples import HOSTILE, SHOWN, Notes, chain, desk, orders


def test_a_step_lights_its_node_and_shows_what_happened(page, show):
    runtime = Runtime(desk())
    run = runtime.run("请退款", thread="工单-7")
    edit = Edit(run.pauses[0].value.arguments | {"amount": 60}, by="returns-desk")
    step = show(runtime.resume(run.thread, {run.pauses[0].id: edit}))
    expect(page.locator(".heading")).to_contain_text("1,152 tokens")
    expect(step).to_contain_text("已为订单 A-17 退款 60 元。")

    row(page, "model").first.click()
    expect(lit(page)).to_have_text(["model"])
    for words in "find_order", "120 in · 24 out", "144 tokens":
        expect(step).to_contain_text(words)
    page.keyboard.press("ArrowDown")
    expect(lit(page)).to_have_text(["eligibility"])
    expect(step.locator(".routes .pill")).to_have_text("tool_calls")
    expect(page.locator(".edge.lit")).to_have_text("tool_calls")

    row(page, "approval").nth(1).click()
    expect(step.locator(".answer")).to_contain_text("by returns-desk")
    expect(step.locator(".answer .atom")).to_have_text(["80", "60"])
    page.locator(".node").filter(has_text="tools").click()
    expect(step.locator(".tone-tool .atom")).to_have_text("60")
    page.keyboard.press("Home")
    expect(step).to_contain_text("请退款")

    page.keyboard.press("/")
    page.keyboard.type("水壶")
    expect(page.get_by_role("option")).to_have_count(1)


def test_a_failure_is_shown_where_it_happened(page, show):
    runtime = Runtime(chain("first", "divide", divide=lambda state: 1 / 0))
    with pytest.raises(NodeError):
        runtime.run({}, thread="t")
    expect(show(runtime.get("t"))).to_contain_text("ZeroDivisionError")
    expect(lit(page, "failed")).to_have_text(["divide"])


def test_it_follows_the_systems_theme_until_told_otherwise(page, show):
    page.emulate_media(color_scheme="dark")
    show(Runtime(chain("a")).run({}))
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 17, 22)")
    page.get_by_role("button", name="Light or dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")


def test_a_step_in_a_child_graph_lights_it_open_or_folded(page, show):
    show(Runtime(orders()).run({}))
    row(page, "支付 › 扣款").click()
    expect(lit(page)).to_have_text(["扣款"])
    expect(lit(page)).to_be_in_viewport()
    page.get_by_role("button", name="Fold").click()
    expect(lit(page)).to_have_text(["支付"])


def test_markup_and_escapes_stay_text(page, show):
    def fetch(url: str) -> str:
        """Fetch."""
        return HOSTILE

    name = "</title></text><img src=x>"
    graph = tool_loop(ScriptedModel([ToolCall("fetch", {"url": HOSTILE}), HOSTILE]), [fetch])
    graph.insert_before("model", name, lambda state: None)
    step = show(Runtime(graph).run(HOSTILE, thread=name))
    expect(page).to_have_title(f"{name} · stepgraph")
    row(page, "tools").click()
    expect(step.locator(".tone-tool .text")).to_have_text([SHOWN, SHOWN])
    row(page, name).first.click()
    expect(lit(page)).to_have_text([name])
    expect(page.locator("img")).to_have_count(0)


class Anything(TypedDict, total=False):
    value: Any


def test_state_that_only_looks_like_a_call_or_a_message_is_shown(page, show):
    call = {"id": "1", "name": "<b>", "arguments": {}, "error": {"not an attribute": 1}}
    values = [
        {"1": {"call": call, "verdicts": [None]}},
        {"1": {"call": call, "verdicts": [], "failure": {"text": {"not an attribute": 1}}}},
        [{"role": "user", "content": "Hi", "reasoning": {"not an attribute": 1}, "tool_calls": [None]}, None],
        2**62 + 1,
    ]
    graph = StateGraph(Anything).add_node("pass", lambda state: None).add_edge(START, "pass").add_edge("pass", END)
    runtime = Runtime(graph)
    step = show([runtime.run({"value": value}, thread="t") for value in values][-1])
    for number, words in enumerate(["[null]", "<b>", "Hi", str(2**62 + 1)]):
        row(page, "Input").nth(number).click()
        expect(step).to_contain_text(words)


def test_a_long_thread_has_elements_only_for_the_rows_in_sight(page, show):
    graph = StateGraph(Notes).add_node("again", lambda state: {"notes": [len(state["notes"])]}).add_edge(START, "again")
    graph.add_conditional_edges("again", lambda state: len(state["notes"]) < 1000, {True: "again", False: END})
    step = show(Runtime(graph).run({"notes": []}))
    page.keyboard.press("ArrowUp")
    expect(step).to_contain_text("[999]")
    assert page.get_by_role("option").count() < 100


def test_a_long_value_is_cut_unless_asked():
    run = Runtime(chain("a")).run({"notes": ["x" * 30_000]})
    assert "x… (10,000 more characters)" in report(run).html
    assert "x" * 30_000 in report(run, max_chars=None).html


def test_it_shows_itself_in_a_notebook(page):
    page.set_content(report(Runtime(chain("查询")).run({}))._repr_html_())
    expect(page.frame_locator("iframe").get_by_role("option").nth(1)).to_contain_text("查询")


def test_any_state_becomes_json():
    @dataclass
    class Price:
        amount: Decimal

    value = {1: (Price(Decimal("1.10")), date(2025, 1, 2)), "odd": [float("nan"), b"\xff", 2**70, "\ud800", {3}]}
    assert json.loads(json.dumps(plain(value), allow_nan=False)) == {
        "1": [{"amount": "1.10"}, "2025-01-02"],
        "odd": ["nan", "/w==", str(2**70), "?", [3]],
    }
