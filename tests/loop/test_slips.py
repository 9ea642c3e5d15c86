"""A newcomer's slips do what was meant, or say how to mend them."""

import gc
from typing import Annotated, TypedDict

import pytest

import stepgraph
from stepgraph import (
    Approval,
    Approve,
    Ask,
    AssistantMessage,
    Guard,
    OpenAIChat,
    Reject,
    Respond,
    Runtime,
    StepgraphError,
    ToolCall,
    UnknownThreadError,
    UserMessage,
    add_messages,
    tool,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.graphs.kit import wired

ECHO = ScriptedModel(lambda seen: seen[-1].content if seen[-1].role == "tool" else ToolCall("pay"))


def pay():
    return "Paid."


def loop(function=pay, **options):
    return tool_loop(ECHO, [tool(function, name="pay")], **options)


def test_an_unnamed_thread_in_memory_takes_another_turn_while_its_run_is_held():
    runtime = Runtime(loop())
    first, forgotten = runtime.run("One"), runtime.run("Other").thread
    assert runtime.threads() == []
    runtime.run("Two", thread=first.thread)
    asked = [
        each.content for each in runtime.run("Three", thread=first.thread).state["messages"] if each.role == "user"
    ]
    assert asked == ["One", "Two", "Three"]
    assert runtime.run("New", thread=f"{forgotten}-review").status == "completed"
    gc.collect()
    with pytest.raises(UnknownThreadError, match="Pass thread= to the first run"):
        runtime.run("Again", thread=forgotten)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (["x"], [UserMessage("x")]),
        (("user", "x"), [UserMessage("x")]),
        ([("human", "x"), ("ai", "y")], [UserMessage("x"), AssistantMessage("y")]),
    ],
)
def test_add_messages_converts_under_a_bare_list_too(given, kept):
    class Chat(TypedDict):
        messages: Annotated[list, add_messages]

    assert Runtime(wired("START a END", Chat, a=lambda _: None)).run({"messages": given}).state["messages"] == kept


def test_a_coroutine_that_was_not_awaited_is_run(way):
    async def inner():
        return "Paid."

    async def forgetful():
        return inner()

    async def wrap(call, run):
        return run()

    graphs = loop(forgetful), loop(forgetful, wrap_tool=wrap), loop(forgetful, wrap_tool=lambda call, run: run())
    assert [way.runtime(graph).run("Go").output for graph in graphs] == ["Paid."] * 3


def test_a_wrapper_that_returns_run_uncalled_is_no_success():
    result = Runtime(loop(wrap_tool=lambda call, run: run)).run("Go").state["messages"][2]
    assert (result.is_error, "never awaited or called" in result.content) == (True, True)


def test_a_bare_ctx_is_the_context_and_hidden_from_the_model():
    def who(ctx):
        return ctx.deps

    assert (tool(who).parameters["properties"], Runtime(loop(who)).run("Go", deps="us").output) == ({}, "us")


def test_a_when_that_returns_nothing_asks():
    graph = loop().insert_before("tools", "approval", Approval(when=lambda call: None))
    assert Runtime(graph).run("Go").status == "paused"


def test_a_guard_that_returns_a_bool_says_so():
    graph = loop().insert_before("tools", "guard", Guard(lambda call: True))
    assert "gave a bool, not None or a reason" in Runtime(graph).run("Go").output


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (Approve(), '{"decision":"approve"}'),
        (Reject("No."), '{"decision":"reject","reason":"No."}'),
        (Respond("Hi"), "Hi"),
    ],
)
def test_a_decision_answers_a_tools_question_in_words(answer, told):
    runtime = Runtime(loop(lambda: Ask("Sure?")))
    run = runtime.run("Go")
    assert runtime.resume(run.thread, {run.pauses[0].id: answer}).output == told


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda *_: loop(approve=True), "List the tools"),
        (lambda *_: loop(output_type={"type": "object"}), "not a JSON Schema"),
        (lambda *_: tool(pay, retries=2), "Did you mean 'retry'"),
        (lambda *_: tool_loop([pay], ECHO), "not a list. It comes first"),
        (lambda *_: tool_loop(OpenAIChat), "not the class OpenAIChat"),
        (lambda *_: Guard(lambda: None), "must take one argument"),
        (lambda *_: stepgraph.ScriptedModel, "stepgraph.testing.ScriptedModel"),
        (lambda *_: Runtime(loop(), "no/such/folder/runs.db"), "a folder that exists"),
        (lambda _, run: Runtime(loop()).resume(run.thread), "It is in memory"),
        (lambda _, run: run["messages"], r"run.state\['messages'\]"),
        (lambda runtime, run: runtime.resume(run), r"Pass its \.thread"),
        (lambda runtime, run: runtime.resume(run.thread, {run.pauses[0]: Approve()}), "pause.id"),
        (lambda runtime, run: runtime.resume(run.thread, {run.pauses[0].id: Approve}), r"without \(\)"),
    ],
)
def test_the_error_names_the_fix(slip, words):
    runtime = Runtime(loop(approve=["pay"]))
    run = runtime.run("Go")
    with pytest.raises((StepgraphError, ImportError, TypeError), match=words):
        slip(runtime, run)
