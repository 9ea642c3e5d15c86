"""The report and the picture of a run say what the thread's records say, also outside a plain tool loop."""

import operator
import re
import threading
import time
from typing import Annotated, TypedDict

import pytest
from playwright.sync_api import expect

from stepgraph import (
    END,
    START,
    AgentState,
    Approve,
    AssistantMessage,
    CallModel,
    Edit,
    Migration,
    NodeError,
    Overwrite,
    Runtime,
    StateGraph,
    Summarize,
    ToolCall,
    Usage,
    draw,
    report,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.support.servers import until
from tests.views.browser import fits_the_window, lit, row
from tests.views.samples import Notes, chain, desk, noting
from tests.views.test_pictures import in_dot, notes


def seen(page):
    return sorted(text.strip() for text in lit(page, "seen").all_text_contents())


def broken(state):
    raise ValueError('No "card" here')


def failed(runtime, given):
    with pytest.raises(NodeError):
        runtime.run(given, thread="t")
    return runtime.get("t")


def test_a_node_that_finished_beside_one_that_raised_is_shown_as_done(page, show):
    graph = StateGraph(Notes).add_node("fine", noting("kept")).add_node("broken", broken)
    for name in "fine", "broken":
        graph.add_edge(START, name).add_edge(name, END)
    run = failed(Runtime(graph), {})
    assert notes(draw(run))["fine"][0].startswith("1×")
    step = show(run)
    assert seen(page) == ["START", "fine"]
    step.get_by_text("Traceback").click()
    expect(step.locator("pre")).to_contain_text("in broken")
    page.keyboard.press("k")
    expect(step.locator(".task > summary .pill")).to_have_text(["failed", "finished"])
    expect(step.locator(".task").last).to_contain_text("kept")
    expect(lit(page, "failed")).to_have_text(["broken"])


def test_a_paused_step_shows_the_refund_that_ran_and_the_approval_that_was_given(page, show):
    graph = StateGraph(AgentState, input="messages")
    for name in "north", "south":
        graph.add_node(name, desk()).add_edge(START, name).add_edge(name, END)

    def pay(amount: int) -> str:
        """Pay."""

    twice = tool_loop(ScriptedModel([[ToolCall("pay", {"amount": n}) for n in (1, 2)]]), [pay], approve=[pay])
    runtime = Runtime(graph.replace_node("south", twice))
    pauses = runtime.run("请退款", thread="t").pauses
    run = runtime.resume("t", {pause.id: Approve() for pause in pauses[:2]}, by="manager")
    step = show(run)
    expect(row(page, "north › tools").last).to_contain_text("退款 80 元")
    row(page, "south › approval").click()
    expect(row(page, "south › approval")).to_contain_text("1 finished, 1 paused · approve by manager")
    expect(step.locator(".answer .atom")).to_have_text("1")


def test_a_childs_failing_node_is_shown_when_on_error_took_over(page, show):
    graph = chain("pay", pay=chain("choose", "charge", charge=broken))
    graph.add_node("apologise", noting("sorry")).add_edge("apologise", END)
    run = Runtime(graph.replace_node("pay", graph.nodes["pay"], on_error="apologise")).run({})
    assert notes(draw(run))["charge"] == ["raised"]
    step = show(run)
    row(page, "pay › charge").click()
    expect(lit(page, "failed")).to_have_text(["charge"])
    expect(step).to_contain_text('No "card" here')
    page.get_by_label("Filter the steps").fill('no "card"')
    expect(page.get_by_role("option").locator("b")).to_have_text(["pay › charge", "pay"])


def using(tokens):
    return ScriptedModel(lambda messages: AssistantMessage("Yes.", usage=Usage(tokens, 0)))


def test_the_token_total_is_the_stored_one(page, show):
    summarizing = tool_loop(using(10)).insert_before("model", "summarize", Summarize(using(5000), keep=1, above=2))
    beside = StateGraph(AgentState, input="messages")
    beside.add_node("own", CallModel(using(100))).add_node("child", tool_loop(using(1000)))
    for name in "own", "child":
        beside.add_edge(START, name).add_edge(name, END)
    runtime = Runtime(summarizing)
    runs = {"5,020": [runtime.run("Hi", thread="t") for _ in range(2)][-1], "1,100": Runtime(beside).run("Hi")}
    for total, run in runs.items():
        show(run)
        expect(page.locator(".heading")).to_contain_text(f"{total} tokens")


def test_old_steps_are_shown_on_the_graph_that_ran_them(page, show, tmp_path):
    def build(first, *rest):
        graph = StateGraph(AgentState, input="messages").add_node(first, CallModel(using(70))).add_edge(START, first)
        for source, name in zip([first, *rest], rest, strict=False):
            graph.add_node(name, lambda state: None).add_edge(source, name)
        return graph.add_edge(rest[-1], END)

    store = tmp_path / "runs.db"
    with Runtime(build("think", "check", "send"), store, pause_before=["send"]) as old:
        old.run("Hi", thread="t")
    rename = Migration("call it plan", nodes={"think": "plan"})
    with Runtime(build("plan", "audit", "check", "send"), store, migrations=[rename]) as new:
        run = new.resume("t")
        picture, step = draw(run), show(run)
    expect(page.locator(".heading")).to_contain_text("70 tokens")
    assert seen(page) == ["END", "send"]
    expect(row(page, "Migrated")).to_contain_text("call it plan")
    row(page, "think").click()
    expect(lit(page)).to_have_text(["think"])
    expect(page.locator(".edge.lit")).to_have_count(1)
    assert seen(page) == ["START", "check", "think"]
    expect(step).to_contain_text("Nextcheck")

    assert (notes(picture)["think"][1], notes(picture)["audit"]) == ("(earlier version)", [])
    assert ("think", "check", "(earlier version)") in in_dot(picture)[1]
    assert "migrated by call it plan" in picture.svg


def test_an_overwrite_does_not_look_like_an_append(page, show):
    show(Runtime(chain("add", "reset", reset=lambda state: {"notes": Overwrite(["fresh"])})).run({}))
    expect(row(page, "add")).to_contain_text('notes appended ["add"]')
    expect(row(page, "reset")).to_contain_text('notes set to ["fresh"]')


def test_a_row_tells_of_its_own_failure_verdict_and_approvers(page, show):
    def find_order(order: str) -> str:
        """Look up."""
        if order == "lost":
            raise LookupError("No such order")
        return "Found."

    def refunds(*amounts):
        return [ToolCall("refund", {"order": "A", "amount": amount, "reason": ""}) for amount in amounts]

    finds = [ToolCall("find_order", {"order": order}) for order in ("lost", "A")]
    runtime = Runtime(desk(model=ScriptedModel([finds, refunds(900), refunds(1, 2), "Done."]), find_order=find_order))
    first, second = runtime.run("Hi", thread="t").pauses
    runtime.resume("t", {first.id: Approve()}, by="first-desk")
    show(runtime.resume("t", {second.id: Edit(second.value.arguments | {"amount": 3})}, by="second-desk"))
    page.set_viewport_size({"width": 1440, "height": 1400})
    expect(row(page, "tools").first).to_contain_text("find_order failed")
    expect(row(page, "limit").nth(1)).to_contain_text("refuse refund")
    expect(row(page, "approval").nth(1)).to_contain_text("no call to judge")
    expect(row(page, "approval").nth(2)).to_contain_text("approve by first-desk (refund), edit by second-desk (refund)")


class Batch(TypedDict, total=False):
    items: list[str]
    results: Annotated[list[str], operator.add]


class Item(TypedDict, total=False):
    name: str
    results: Annotated[list[str], operator.add]


def test_one_item_of_a_fan_out_can_be_followed_and_no_result_is_cut(page, show):
    def check(state):
        if state["name"] == "item-17":
            raise ValueError("Out of stock")
        return {"results": [f"{state['name']} " + "x" * 2000 + f" end of {state['name']}"]}

    child = StateGraph(Item, input="name").add_node("check", check).add_edge(START, "check").add_edge("check", END)
    graph = StateGraph(Batch).add_node("work", child, each=lambda state: state["items"], on_error="note")
    graph.add_node("note", lambda state: None).add_edge(START, "work").add_edge("work", END).add_edge("note", END)
    run = Runtime(graph).run({"items": [f"item-{number}" for number in range(50)]})
    assert report(run).html.count("end of item-49") >= 2
    step = show(run)
    expect(row(page, "work")).to_contain_text("item-17 failed: ValueError: Out of stock")
    row(page, "work").click()
    expect(step.locator(".task")).to_have_count(50)
    step.locator(".task").nth(1).locator("summary").click()
    step.get_by_role("button", name="Follow item-1", exact=True).click()
    expect(page.get_by_role("option").locator("b")).to_have_text(["work › Enter", "work › check", "work"])
    expect(page.get_by_role("option").locator(".label")).to_have_text(["item-1"] * 2)
    expect(step.locator(".task")).to_have_count(1)


class Table(TypedDict, total=False):
    table: dict[str, str]


def test_a_step_shows_only_what_it_changed_in_a_large_dict(page, show):
    def add(state):
        size = len(state["table"])
        return {"table": state["table"] | {f"key {size}": f"value {size}"}}

    graph = StateGraph(Table).add_node("add", add).add_edge(START, "add")
    graph.add_conditional_edges("add", lambda state: len(state["table"]) < 500, {True: "add", False: END})
    run = Runtime(graph).run({"table": {}})
    assert len(report(run).html) < 100_000 + 500 * 700
    step = show(run)
    page.keyboard.press("ArrowUp")
    expect(step.locator(".change")).to_have_text('table["key 499"]set tovalue 499')
    for words, count in ("value 321", 1), ("path", 0), ("seconds", 0):
        page.get_by_label("Filter the steps").fill(words)
        expect(page.get_by_role("option")).to_have_count(count)


def test_the_waterfall_shows_parallel_work_and_the_slow_call(page, show):
    both = threading.Barrier(2)

    def look(what: str) -> str:
        """Look."""
        both.wait(60)
        if what == "slow":
            until(lambda: any(task.status == "finished" for task in runtime.get("t").open_steps[0].tasks))
            time.sleep(0.2)
        return what

    calls = [ToolCall("look", {"what": what}) for what in ("slow", "quick")]
    runtime = Runtime(tool_loop(ScriptedModel([calls, "Done."]), [look]))
    show(runtime.run("Hi", thread="t"))
    page.get_by_role("button", name="Waterfall").click()
    slow, quick = (
        page.get_by_role("option").filter(has_text=f"look({what})").locator(".span").bounding_box()
        for what in ("slow", "quick")
    )
    expect(page.locator(".totals")).to_have_text(re.compile(r"5 steps · (([2-9]|10)\d\d ms|[\d.]+ s)"))
    assert slow["x"] <= quick["x"] + quick["width"] < slow["x"] + slow["width"]


def test_the_report_is_read_on_a_phone_and_a_long_step_scrolls_by_keyboard(page, show):
    page.set_viewport_size({"width": 390, "height": 800})
    step = show(Runtime(chain("talk", talk=lambda state: {"notes": ["line\n" * 400, "The end."]})).run({}))
    assert fits_the_window(page)
    page.set_viewport_size({"width": 1440, "height": 900})
    row(page, "talk").click()
    step.get_by_role("button", name="Next step").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("End")
    expect(step.get_by_text("The end.")).to_be_in_viewport()
    expect(step.locator(".title")).to_have_text("talk")
