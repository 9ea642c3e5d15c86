"""LangChain tools in a list of tools."""

import itertools
import operator
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import pytest
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import (
    BaseTool,
    BaseToolkit,
    InjectedToolArg,
    InjectedToolCallId,
    StructuredTool,
    ToolException,
    tool,
)
from langchain_core.tools import Tool as SingleInputTool
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.store.base import BaseStore
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field, SecretStr, field_validator, v1

import stepgraph
from stepgraph import AgentState, Approve, Edit, Image, Runtime, ToolCall, tool_loop
from stepgraph.testing import ScriptedModel
from stepgraph.tools.langgraph_store import MemoryAsStore
from stepgraph.tools.tool import collect_tools


class Shop(AgentState, total=False):
    customer: str
    notes: Annotated[list[str], operator.add]


def called(langchain_tool, arguments=None, store=None, **options):
    """The run in which the model calls the tool once."""
    model = ScriptedModel([ToolCall(langchain_tool.name, arguments, id="call_7"), "Done."])
    with Runtime(tool_loop(model, [langchain_tool], state=Shop), store) as runtime:
        run = runtime.run({"messages": ["Go"], "customer": "c-1"}, thread="t", **options)
        return runtime.get(run.thread).state


def result(*arguments, **options):
    return called(*arguments, **options)["messages"][2]


@tool(parse_docstring=True)
def refund(order: str, amount: float, notify: bool = True) -> dict:
    """Pay money back.

    Args:
        order: The order's number.
        amount: How much.
        notify: Whether to write to the customer.
    """
    return {"order": order, "amount": amount, "notify": notify}


def test_the_model_is_shown_its_name_description_and_parameters():
    ours = collect_tools([refund])["refund"]
    assert ours.description == "Pay money back."
    assert ours.parameters["required"] == ["order", "amount"]
    assert ours.parameters["properties"]["order"]["description"] == "The order's number."


def test_a_gate_sees_the_defaults_and_an_edit_is_what_runs(way):
    model = ScriptedModel([ToolCall("refund", {"order": "A", "amount": 80}), "Done."])
    runtime = way.runtime(tool_loop(model, [refund], approve=refund))
    run = runtime.run("Go", thread="t")
    shown = run.pauses[0].value.arguments
    assert shown == {"order": "A", "amount": 80, "notify": True}
    run = runtime.answer(run, Edit({**shown, "amount": 5}))
    assert run.state["messages"][2].content.endswith('{"order": "A", "amount": 5.0, "notify": true}')


def test_a_default_that_its_own_schema_refuses_does_not_block_the_call():
    @tool
    def search(limit: int = None) -> str:  # noqa: RUF013
        """Search."""
        return repr(limit)

    runtime = Runtime(tool_loop(ScriptedModel([ToolCall("search"), "Done."]), [search], approve=["search"]))
    run = runtime.run("Go", thread="t")
    assert runtime.resume("t", {run.pauses[0].id: Approve()}).state["messages"][2].content == "None"


def shown_and_result(langchain_tool, arguments, answer=lambda shown: Approve()):
    """What the reviewer is shown, and the call's result once they have answered."""
    model = ScriptedModel([ToolCall(langchain_tool.name, arguments), "Done."])
    runtime = Runtime(tool_loop(model, [langchain_tool], approve=langchain_tool))
    (pause,) = runtime.run("Go", thread="t").pauses
    run = runtime.resume("t", {pause.id: answer(pause.value.arguments)})
    return pause.value.arguments, run.state["messages"][2].content.splitlines()[-1]


@dataclass
class Wrapping:
    colour: str = "red"


class Line(BaseModel):
    sku: str
    count: int = Field(100, alias="howMany")
    due: date = date(2030, 1, 2)
    wrapping: Wrapping = Wrapping()
    key: SecretStr = SecretStr("hidden")


FULL_LINE = {"sku": "tea", "howMany": 100, "due": "2030-01-02", "wrapping": {"colour": "red"}}


@pytest.mark.parametrize(
    ("kind", "sent", "shown"),
    [
        (Line, {"sku": "tea"}, FULL_LINE),
        (Line | None, {"sku": "tea", "wrapping": {}}, FULL_LINE),
        (list[Line], [{"sku": "tea"}, {"sku": "tea", "howMany": 2}], [FULL_LINE, FULL_LINE | {"howMany": 2}]),
        (dict[int, Line], {"1": {"sku": "tea"}}, {"1": FULL_LINE}),
    ],
)
def test_a_gate_sees_the_defaults_at_any_depth(kind, sent, shown):
    @tool
    def order(what: kind) -> str:
        """Order."""
        return repr(what)

    seen, text = shown_and_result(order, {"what": sent})
    assert (seen, text) == ({"what": shown}, order.invoke({"what": sent}))


def test_a_gate_sees_the_defaults_of_a_pydantic_1_schema():
    class Inner(v1.BaseModel):
        count: int = 100

    class Outer(v1.BaseModel):
        inner: Inner

    order = StructuredTool.from_function(lambda inner: inner.count, name="order", description="-", args_schema=Outer)
    assert shown_and_result(order, {"inner": {}}) == ({"inner": {"count": 100}}, "100")


def test_a_default_factory_gives_the_tool_the_value_that_was_shown_and_other_fields_stay_unset():
    numbers = itertools.count()

    class Change(BaseModel):
        serial: int = Field(default_factory=numbers.__next__)
        name: str | None = None
        phone: str | None = None

    @tool
    def edit(change: Change, batch: int = Field(default_factory=numbers.__next__)) -> str:
        """Edit."""
        return f"{change.model_dump(exclude_unset=True)} {batch}"

    shown, text = shown_and_result(edit, {"change": {"phone": None}})
    assert shown["change"].keys() == {"serial", "name", "phone"}
    assert text == f"{ {'serial': shown['change']['serial'], 'phone': None} } {shown['batch']}"


def test_a_reviewer_may_send_back_nested_defaults_that_their_own_schema_refuses():
    class Page(BaseModel):
        size: int = Field(0, ge=1)
        limit: float = float("inf")

    @tool
    def search(words: str, page: Page | None = None) -> str:
        """Search."""
        return f"{words} {page}"

    shown, text = shown_and_result(search, {"words": "a", "page": {}}, lambda shown: Edit({**shown, "words": "b"}))
    assert (shown["page"], text) == ({"size": 0, "limit": float("inf")}, "b size=0 limit=inf")


def test_bad_arguments_go_back_to_the_model():
    class Order(BaseModel):
        order: str = Field(min_length=2)

        @field_validator("order")
        @classmethod
        def known(cls, order):
            if order != "A-17":
                raise ValueError("no such order")
            return order

    find = StructuredTool.from_function(lambda order: "found", name="find", description="Find.", args_schema=Order)
    for arguments, words in [({}, "order"), ({"order": "B-1"}, "no such order"), ({"order": "A-17", "x": 1}, "x")]:
        message = result(find, arguments)
        assert message.is_error and words in message.content


def test_an_async_only_tool_runs_in_every_way(way):
    @tool
    async def ping(host: str) -> str:
        """Ping."""
        return f"{host} is up"

    class Pong(BaseTool):
        name: str = "pong"
        description: str = "Pong."

        def _run(self, host: str):
            raise NotImplementedError

        async def _arun(self, host: str):
            return f"{host} answers"

    model = ScriptedModel([[ToolCall("ping", {"host": "a"}), ToolCall("pong", {"host": "b"})], "Done."])
    run = way.runtime(tool_loop(model, [ping, Pong()])).run("Go")
    assert [message.content for message in run.state["messages"][2:4]] == ["a is up", "b answers"]


def test_a_dict_schema_is_checked_although_langchain_does_not():
    schema = {"type": "object", "properties": {"from": {"type": "integer"}}, "required": ["from"]}
    page = StructuredTool(name="page", description="Page.", args_schema=schema, func=lambda **given: str(given))
    assert result(page, {"from": 3}).content == "{'from': 3}"
    assert result(page, {"from": "three"}).is_error


def test_single_input_tools_toolkits_and_changed_options():
    shout = SingleInputTool(name="shout", description="Shout.", func=str.upper)

    class Kit(BaseToolkit):
        def get_tools(self):
            return [shout, refund]

    assert result(shout, {"tool_input": "hi"}).content == "HI"
    assert list(collect_tools([Kit()])) == ["shout", "refund"]
    assert stepgraph.tool(refund, idempotent=True).idempotent


def test_return_direct_ends_the_turn_unless_the_tool_reports_an_error():
    @tool(return_direct=True)
    def lookup(order: str) -> str:
        """Look up."""
        if order != "A":
            raise ToolException("No such order.")
        return "One kettle."

    lookup.handle_tool_error = True
    assert called(lookup, {"order": "A"})["output"] == "One kettle."
    state = called(lookup, {"order": "B"})
    assert (state["messages"][2].content, state["messages"][2].is_error) == ("No such order.", True)
    assert state["output"] == "Done."


def test_an_artifact_is_stored_and_kept_from_the_model(tmp_path):
    @tool(response_format="content_and_artifact")
    def retrieve():
        """Retrieve."""
        return "One page.", [Document("The whole text", metadata={"page": 3})]

    message = result(retrieve, store=tmp_path / "runs.db")
    assert message.content == "One page."
    assert (message.artifact[0]["page_content"], message.artifact[0]["metadata"]) == ("The whole text", {"page": 3})


def test_injected_arguments_come_from_the_run_and_never_from_the_model():
    @tool
    def whoami(
        state: Annotated[dict, InjectedState],
        customer: Annotated[str, InjectedState("customer")],
        api_key: Annotated[str, InjectedToolArg],
        runtime: ToolRuntime[dict],
        config: RunnableConfig,
    ) -> list:
        """Say who calls."""
        thread = config["configurable"]["thread_id"]
        return [state["messages"][0].type, customer, api_key, runtime.context["api_key"], thread, 1]

    assert collect_tools([whoami])["whoami"].parameters["properties"] == {}
    assert result(whoami, deps={"api_key": "k"}).content == '["human", "c-1", "k", "k", "t", 1]'
    forged = result(whoami, {"customer": "c-2"}, deps={"api_key": "k"})
    assert forged.is_error and "c-1" not in forged.content
    assert "deps={'api_key': ...}" in result(whoami).content


def test_the_injected_store_is_the_memory():
    @tool
    def remember(fact: str, store: Annotated[BaseStore, InjectedStore()]) -> str:
        """Remember."""
        store.put(("users", "c-1"), "fact", {"text": fact})
        store.put(("users", "c-1"), "old", {"text": "gone"})
        store.delete(("users", "c-1"), "old")
        found = store.search(("users", "c-1"), filter={"text": fact})
        return f"{store.get(('users', 'c-1'), 'fact').value} {[item.key for item in found]}"

    runtime = Runtime(tool_loop(ScriptedModel([ToolCall("remember", {"fact": "tea"}), "Done."]), [remember]))
    assert runtime.run("Go").state["messages"][2].content == "{'text': 'tea'} ['fact']"
    assert runtime.memory.list(("users", "c-1")) == {"fact": {"text": "tea"}}


def test_the_stores_search_covers_the_namespaces_below_and_ranks_by_meaning():
    def embed(texts):
        return [[text.count("tea"), text.count("dog"), 0.1] for text in texts]

    memory = Runtime(tool_loop(ScriptedModel([])), embed=embed).memory
    for namespace, text in [(("u1",), "a dog"), (("u1", "food"), "green tea"), (("u10",), "tea")]:
        memory.put(namespace, "fact", {"text": text, "kind": "note"})
    store = MemoryAsStore(memory)
    assert [item.namespace for item in store.search(("u1",))] == [("u1",), ("u1", "food")]
    for options in ({}, {"filter": {"kind": "note"}}):
        [best] = store.search(("u1",), query="tea", limit=1, **options)
        assert best.value["text"] == "green tea" and best.score > 0.9
    assert memory.namespaces() == [("u1",), ("u1", "food"), ("u10",)]


def test_a_command_updates_the_state_and_a_jump_is_refused():
    @tool
    def note(jump: bool, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Take a note."""
        update = {"notes": [call_id], "messages": [ToolMessage("Noted.", tool_call_id=call_id)]}
        return Command(update=update, goto="billing" if jump else ())

    state = called(note, {"jump": False})
    assert (state["notes"], state["messages"][2].content) == (["call_7"], "Noted.")
    assert "handoff()" in result(note, {"jump": True}).content


def test_an_interrupt_inside_a_tool_names_the_way_over():
    @tool
    def confirm() -> str:
        """Ask first."""
        return interrupt("Sure?")

    assert "approve=" in result(confirm).content


def test_an_image_in_a_result_reaches_the_model_as_a_file():
    picture = Image(b"\x89PNG\r\n\x1a\n picture")

    @tool
    def chart():
        """Draw."""
        image = {"type": "image", "base64": picture.as_base64(), "mime_type": "image/png"}
        return [{"type": "text", "text": "Sales."}, image]

    message = result(chart)
    assert (message.content, message.files) == ("Sales.", (picture,))
