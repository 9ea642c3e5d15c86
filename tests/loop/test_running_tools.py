"""How calls are run, and what becomes of their results and errors."""

import asyncio
import contextvars
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from pydantic import AfterValidator

from stepgraph import (
    AgentState,
    Approve,
    Ask,
    Context,
    GiveUp,
    GraphError,
    Guard,
    NodeError,
    OutcomeUnknownError,
    Retry,
    Runtime,
    ToolCall,
    ToolResult,
    tool,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.loop.kit import add, boom, recording, results


def once(*calls):
    return ScriptedModel([list(calls), "Done."])


@tool(return_direct=True)
def square(n: int) -> int:
    return n * n


def test_a_return_direct_tool_with_bad_arguments_may_be_tried_again(way):
    model = ScriptedModel([ToolCall("square", {"n": "many"}), ToolCall("square", {"n": 3})])
    run = way.runtime(tool_loop(model, [square], on_tool_error="raise")).run("Go")
    assert (run.output, run.state["finish_reason"]) == (9, "return_direct")
    assert "n: " in results(run)[0][0]


def test_two_return_direct_calls_give_both_values_in_call_order(way):
    second_is_done = threading.Event()

    @tool(return_direct=True)
    def echo(n: int) -> int:
        assert second_is_done.wait(20) if n == 1 else second_is_done.set() is None
        return n

    assert way.runtime(tool_loop(once(ToolCall("echo", {"n": 1}), ToolCall("echo", {"n": 2})), [echo])).run(
        "Go"
    ).output == [1, 2]


def test_a_round_that_is_only_partly_return_direct_goes_back_to_the_model(way):
    model = ScriptedModel([[ToolCall("square", {"n": 2}), ToolCall("add", {"a": 1})], ToolCall("square", {"n": 5})])
    assert way.runtime(tool_loop(model, [square, add])).run("Go").output == 25


def test_each_outcome_of_a_round_is_kept_when_one_call_asks(way):
    finished = []

    async def nap() -> str:
        await asyncio.sleep(0.005)
        finished.append("nap")
        return "rested"

    def colour() -> str:
        finished.append("colour")
        return Ask("Which colour?")

    graph = tool_loop(
        once(ToolCall("add", {"a": 1}), *map(ToolCall, ["boom", "nap", "colour"])), [add, boom, nap, colour]
    )
    run = way.runtime(graph).run("Go", thread="t")
    assert ([pause.value for pause in run.pauses], sorted(finished)) == (["Which colour?"], ["colour", "nap"])
    run = way.runtime(graph).answer(run, "red")
    assert results(run) == [("2", False), ("ValueError: no disk", True), ("rested", False), ("red", False)]
    assert len(finished) == 2


@pytest.mark.parametrize("where", ["script", "loop", "thread", "awaited"])
def test_run_works_anywhere_twice_and_context_variables_reach_the_tools(where):
    user = contextvars.ContextVar("user")

    def plain() -> str:
        return user.get()

    async def awaited() -> str:
        return user.get()

    script = [[ToolCall("plain"), ToolCall("awaited")], ToolCall("plain"), ToolCall("awaited"), "Done."]
    runtime = Runtime(tool_loop(ScriptedModel(script * 2), [plain, awaited]))

    def ask(name):
        user.set(name)
        return runtime.run("Go")

    async def in_loop(name):
        if where == "loop":
            return ask(name)
        user.set(name)
        return await runtime.arun("Go")

    for name in ("first", "second"):
        with ThreadPoolExecutor(1) as pool:
            run = (
                ask(name)
                if where == "script"
                else pool.submit(ask, name).result()
                if where == "thread"
                else asyncio.run(in_loop(name))
            )
        assert results(run) == [(name, False)] * 4


def test_a_lone_plain_tool_runs_on_the_callers_thread_with_no_loop():
    def where() -> bool:
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()
        return threading.get_ident() == caller

    caller = threading.get_ident()
    assert results(Runtime(tool_loop(once(ToolCall("where")), [where])).run("Go")) == [("true", False)]


def test_without_parallel_the_calls_run_in_order(way):
    log = []

    async def step(n: int) -> None:
        log.append(n)
        await asyncio.sleep(0.003 / n)
        log.append(-n)

    way.runtime(tool_loop(once(*(ToolCall("step", {"n": n}) for n in (1, 2, 3))), [step], parallel=False)).run("Go")
    assert log == [1, -1, 2, -2, 3, -3]


class Cart(AgentState, total=False):
    items: Annotated[list[str], lambda old, new: old + new]


def test_a_tool_reads_the_context_and_updates_the_state(way):
    def put(item: str, ctx: Context) -> ToolResult[str]:
        return ToolResult(f"{ctx.deps} had {len(ctx.state['items'])}", update={"items": [item], "messages": ["Thanks"]})

    model = once(ToolCall("put", {"item": "tea"}), ToolCall("put", {"item": "jam"}))
    run = way.runtime(tool_loop(model, [put], state=Cart)).run({"messages": "Go", "items": ["egg"]}, deps="cart")
    assert (run.state["items"], results(run)) == (["egg", "tea", "jam"], [("cart had 1", False)] * 2)
    assert [message.role for message in model.requests[1].messages[2:]] == ["tool", "tool", "user", "user"]


def test_a_long_result_is_cut_for_the_model_and_kept_whole(way):
    model = once(ToolCall("dump"))
    graph = tool_loop(model, [tool(lambda: "x" * 150_000, name="dump")])
    way.runtime(graph).run("Go", thread="t")
    assert model.requests[1].messages[-1].content == "x" * 50_000 + "\n[Cut: 50,000 characters.]\n" + "x" * 50_000
    assert results(way.runtime(graph).get("t")) == [("x" * 150_000, False)]


def test_the_model_gets_no_secret_and_no_traceback_and_the_log_gets_the_traceback(caplog):
    def fetch() -> str:
        raise OSError("cannot reach https://user:hunter2@example.test/a?token=abc")

    with caplog.at_level(logging.WARNING, "stepgraph.tools"):
        run = Runtime(tool_loop(once(ToolCall("fetch")), [fetch])).run("Go")
    assert results(run) == [("OSError: cannot reach https://example.test/a", True)]
    assert "Traceback" in caplog.text


def failing(kind: str) -> str:
    raise {"key": KeyError, "index": IndexError, "permission": PermissionError, "os": OSError}[kind]("no")


def test_the_error_policy_goes_by_the_nearest_type(way):
    policy = {
        LookupError: lambda call, failure: f"{call.name}: {failure}",
        KeyError: "report",
        PermissionError: "raise",
    }
    calls = [ToolCall("failing", {"kind": kind}) for kind in ("key", "index", "os", "permission")]
    graph = tool_loop(once(*calls), [failing], on_tool_error=policy)
    with pytest.raises(NodeError, match="PermissionError: no"):
        way.runtime(graph).run("Go", thread="t")
    assert [text for text, _ in results(way.runtime(graph).resume("t"))] == [
        *("KeyError: 'no'", "failing: IndexError: no", "OSError: no", "PermissionError: no")
    ]


def test_raise_names_the_error_after_a_restart_too(way):
    graph = tool_loop(once(ToolCall("boom")), [boom], on_tool_error="raise")
    way.runtime(graph, pause_before=["handle_error"]).run("Go", thread="t")
    with pytest.raises(NodeError, match="ValueError: no disk"):
        way.runtime(graph).resume("t")


def test_a_misspelt_error_policy_is_refused():
    with pytest.raises(GraphError, match="'report', 'raise'"):
        tool_loop(once(), on_tool_error="rase")


def test_a_tool_is_retried_with_the_same_key(way):
    keys = []

    @tool(retry=Retry(3, delay=0))
    def flaky(ctx: Context) -> str:
        keys.append(ctx.key)
        if len(keys) < 3:
            raise OSError("again")
        return "ok"

    assert results(way.runtime(tool_loop(once(ToolCall("flaky")), [flaky])).run("Go")) == [("ok", False)]
    assert (len(keys), len(set(keys))) == (3, 1)


def test_a_result_that_cannot_be_converted_is_no_cause_for_a_retry():
    log = []
    note = tool(recording(log), retry=2, convert=lambda value: 1 / 0)
    run = Runtime(tool_loop(once(ToolCall("note", {"text": "a"})), [note])).run("Go")
    assert log == ["a"]
    assert results(run)[0][0].startswith("The tool ran, but")


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_timeout_is_an_error_only_if_the_tool_is_idempotent(way, idempotent):
    @tool(timeout=0.005, idempotent=idempotent)
    async def hang() -> str:
        await asyncio.Event().wait()

    runtime = way.runtime(tool_loop(once(ToolCall("hang")), [hang]))
    run = runtime.run("Go")
    assert [(pause.kind, pause.value.name) for pause in run.pauses] == ([] if idempotent else [("in_doubt", "hang")])
    [(text, is_error)] = results(run if idempotent else runtime.answer(run, GiveUp()))
    assert is_error
    assert ("TimeoutError" if idempotent else "unknown") in text


def test_a_tool_that_cannot_tell_its_outcome_is_in_doubt_and_not_retried(way):
    tries = []

    @tool(retry=3)
    def pay() -> str:
        tries.append(1)
        raise OutcomeUnknownError("The line went dead.")

    run = way.runtime(tool_loop(once(ToolCall("pay")), [pay])).run("Go")
    assert ([pause.kind for pause in run.pauses], tries) == (["in_doubt"], [1])


async def later(a: int) -> int:
    return a * 10


def plain_wrapper(call, run):
    return "blocked" if call.arguments["a"] == 0 else f"{call.name}={run()}"


async def async_wrapper(call, run, ctx):
    return "blocked" if call.arguments["a"] == 0 else f"{call.name}={await run()}"


@pytest.mark.parametrize("wrapper", [plain_wrapper, async_wrapper])
def test_a_wrapper_of_either_kind_goes_round_tools_of_either_kind(way, wrapper):
    model = once(ToolCall("add", {"a": 1}), ToolCall("later", {"a": 1}), ToolCall("add", {"a": 0}))
    run = way.runtime(tool_loop(model, [add, later], wrap_tool=wrapper)).run("Go")
    assert [text for text, _ in results(run)] == ["add=2", "later=10", "blocked"]


def test_the_tool_gets_what_the_gates_saw_also_after_a_restart(way):
    seen = []

    def pay(cents: Annotated[int, AfterValidator(lambda euros: euros * 100)], note: str = "none") -> None:
        seen.append({"cents": cents, "note": note})

    graph = tool_loop(once(ToolCall("pay", {"cents": "3"})), [pay], approve=["pay"])
    graph.insert_before("approval", "look", Guard(lambda call: seen.append(call.arguments)))
    run = way.runtime(graph).run("Go", thread="t")
    way.runtime(graph).answer(run, Approve())
    assert seen == [run.pauses[0].value.arguments] * 2 == [{"cents": 300, "note": "none"}] * 2
