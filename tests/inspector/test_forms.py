"""Forms that are built from types: of answers, of the graph's input, of a call's arguments, and of a fork."""

from datetime import date
from enum import Enum
from typing import Literal, TypedDict

from playwright.sync_api import expect
from pydantic import BaseModel, Field

from stepgraph import END, START, AgentState, Ask, StateGraph, tool_loop
from stepgraph.testing import ScriptedModel
from tests.inspector.kit import also_with_the_token, press, status
from tests.views.browser import row
from tests.views.samples import desk


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


class Delivery(BaseModel):
    street: str = Field(description="With the number.")
    floor: int = 0
    day: date
    speed: Speed
    extras: list[Literal["gift", "insured"]]
    remark: str | None = None


class Order(TypedDict, total=False):
    quantity: int
    urgent: bool
    allowed: bool
    size: Literal["S", "M", "L"]
    delivery: Delivery
    checks: dict[str, bool]


def asking(**questions):
    graph, last = StateGraph(Order), START
    for name, question in questions.items():
        graph.add_node(name, lambda state, question=question: question).add_edge(last, name)
        last = name
    return graph.add_edge(last, END)


@also_with_the_token
def test_the_input_and_each_answer_have_the_form_of_their_type(page, site):
    graph = asking(
        allow=Ask("Allow it?", into="allowed", kind="approval"),
        size=Ask("Which size?", into="size"),
        check=Ask("Is it in stock?", into="checks", key="stock"),
        child=Ask("Where to?", into="delivery"),
    )
    graph.replace_node("child", asking(deliver=Ask("Where to?", into="delivery")))
    runtime = site.serve(graph, fields=["quantity", "urgent"])
    chat = site.visit()
    chat.get_by_label("quantity").fill("3")
    chat.get_by_role("group", name="urgent").get_by_label("No").check()
    for name in "Run", "Approve", "M", "Yes", "Answer":
        press(chat, name)

    card = chat.locator(".pause")
    expect(card).to_contain_text("With the number.")
    card.get_by_label("street").fill("5 Mill Lane")
    press(card, "Send answer")
    expect(card).to_contain_text("day: Field required")
    card.get_by_label("day").fill("2030-01-02")
    card.get_by_label("fast").check()
    card.get_by_label("insured").check()
    press(card, "Send answer")
    expect(status(page)).to_have_text("completed")
    assert runtime.get(runtime.threads()[0].thread).state == {
        "quantity": 3,
        "urgent": False,
        "allowed": True,
        "size": "M",
        "checks": {"stock": True},
        "delivery": Delivery(street="5 Mill Lane", day=date(2030, 1, 2), speed=Speed.FAST, extras=["insured"]),
    }
    expect(chat.locator(".answer .pill")).to_have_text(["approve", "answered", "answered", "answered"])
    expect(chat.locator(".answer").nth(1)).to_contain_text("Which size?answerM")


def test_a_call_is_edited_in_the_fields_of_its_tool(page, site, paid):
    site.serve(desk(paid)).run("请退款", thread="t")
    chat = site.visit("#thread=t")
    press(chat, "Edit")
    chat.get_by_role("spinbutton", name="amount").fill("45")
    press(chat, "Approve edited")
    expect(status(page)).to_have_text("completed")
    assert paid == [45]


class Styled(AgentState, total=False):
    tone: Literal["plain", "warm"]
    secret: str


@also_with_the_token
def test_a_fork_takes_another_message_and_state_and_names_its_source(page, site):
    model = ScriptedModel(lambda messages: " / ".join(message.content for message in messages))
    runtime = site.serve(tool_loop(model, state=Styled, system=lambda state: state["tone"]), fields=["tone"])
    runtime.run({"messages": "Hello", "tone": "plain"}, thread="source")
    chat = site.visit("#thread=source")
    row(page, "model").click()
    press(page, "Edit and fork")
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_label("plain")).to_be_checked()
    dialog.get_by_label("warm").check()
    dialog.get_by_role("textbox", name="The user's message").fill("Goodbye")
    press(dialog, "Fork")
    press(chat, "Resume")
    expect(chat.locator(".tone-assistant > .text")).to_have_text("warm / Goodbye")
    expect(page.locator(".heading")).to_contain_text("forked from source")

    row(page, "Forked").click()
    page.get_by_role("region", name="Step").get_by_role("link", name="source").click()
    expect(chat.locator(".tone-assistant > .text")).to_have_text("plain / Hello")
