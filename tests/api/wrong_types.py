"""Code with one mistake on each line that is marked "wrong". Both type checkers must flag exactly those lines."""

from dataclasses import dataclass
from typing import TypedDict

from stepgraph import Context, Guard, MCPTools, OpenAIChat, Run, Runtime, StateGraph, ToolCall, tool, tool_loop
from stepgraph.testing import ScriptedModel

model = ScriptedModel([])


class Counter(TypedDict):
    count: int


@dataclass
class Total:
    amount: int


def returns_an_int(state: Counter) -> int:
    return 1


async def gives_an_int(state: Counter) -> int:
    return 1


def returns_a_bool(call: ToolCall) -> bool:
    return True


def wrong_arguments() -> None:
    tool_loop(model, 42)  # wrong
    StateGraph(Counter).add_node("a", returns_an_int)  # wrong
    StateGraph(Counter).add_node("a", gives_an_int)  # wrong
    StateGraph(Counter).add_node("a", lambda state: 1)  # wrong
    StateGraph(Counter).add_node("a", lambda state: Total(1))  # wrong
    tool_loop(model).insert_before("tools", "a", returns_an_int)  # wrong
    Guard(returns_a_bool)  # wrong
    Guard(lambda call: True)  # wrong


async def misspelt_options(runtime: Runtime) -> None:
    tool_loop(model, max_round=3)  # wrong
    tool(idempotant=True)  # wrong
    StateGraph(Counter).add_node("a", lambda state: None, retries=2)  # wrong
    OpenAIChat("gpt", temprature=0)  # wrong
    MCPTools("http://127.0.0.1", prefx="a")  # wrong
    Runtime(tool_loop(model), max_step=3)  # wrong
    runtime.run("Hi", thread_id="t")  # wrong
    runtime.run("Hi", if_busy="queue")  # wrong
    await runtime.athreads(limt=3)  # wrong


def wrong_attributes(runtime: Runtime, run: Run, ctx: Context[Total]) -> None:
    print(ctx.deps.amont)  # wrong
    print(Runtime(tool_loop(model, output_type=Total)).run().output.amont)  # wrong
    print(Runtime(tool_loop(model)).run().state["mesages"])  # wrong
    for event in runtime.stream():
        if event.type == "token":
            print(event.call)  # wrong
    for pause in run.pauses:
        if pause.kind == "approval":
            print(pause.value.args)  # wrong
