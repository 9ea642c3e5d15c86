"""Code that both type checkers must accept, with the types that they must infer. It is checked, never run."""

from dataclasses import dataclass
from typing import Any, Literal, TypedDict, assert_type

from stepgraph import (
    END,
    AgentState,
    AnyEvent,
    AnyPause,
    Ask,
    Command,
    Context,
    Guard,
    Message,
    Pause,
    Run,
    Runtime,
    Sleep,
    StateGraph,
    TeamState,
    ToolCall,
    ToolMessage,
    Usage,
    team,
    tool,
    tool_loop,
)
from stepgraph.testing import ScriptedModel

model = ScriptedModel([])


class Counter(TypedDict):
    count: int


class Shop(AgentState):
    cart: list[str]


class Desk(TeamState):
    ticket: str


@dataclass
class Total:
    amount: int = 0


@dataclass
class Deps:
    user: str


def the_state_keeps_its_type() -> None:
    assert_type(Runtime(StateGraph(Counter)).run().state, Counter)
    assert_type(Runtime(tool_loop(model)).run().state["messages"], list[Message])
    assert_type(Runtime(tool_loop(model)).run().state["usage"], Usage)
    shop = Runtime(tool_loop(model, state=Shop)).run().state
    assert_type(shop["messages"], list[Message])
    assert_type(shop["cart"], list[str])
    assert_type(Runtime(team({})).run().state["agent"], str)
    assert_type(Runtime(team({}, state=Desk)).run().state["ticket"], str)


async def the_output_follows_output_type() -> None:
    runtime = Runtime(tool_loop(model, output_type=Total).insert_before("tools", "guard", Guard(lambda call: None)))
    assert_type(runtime.run().output, Total)
    assert_type((await runtime.aresume("t")).output, Total)
    assert_type((await runtime.aget("t")).output, Total)
    assert_type((await runtime.afork("t")).output, Total)
    assert_type(runtime.replace(max_steps=5).get("t").output, Total)
    assert_type(Runtime(tool_loop(model, output_type=list[int])).run().output, list[int])
    assert_type(Runtime(tool_loop(model)).run().output, Any)
    tool_loop(model, output_type=Literal["yes", "no"])
    either: StateGraph[AgentState, int | str] = tool_loop(model, output_type=int | str)
    assert_type(Runtime(either).run().output, int | str)
    assert_type(Runtime(StateGraph[Counter, int](Counter, output="count")).run().output, int)


def bare_names_are_annotations(graph: StateGraph, runtime: Runtime, run: Run, ctx: Context) -> None:
    assert_type(run.state, Any)
    assert_type(ctx.deps, Any)
    counter: StateGraph[Counter] = StateGraph(Counter)
    typed = tool_loop(model, output_type=Total)
    bare_names_are_annotations(counter, Runtime(typed), Runtime(typed).run(), ctx)


@tool
def whoami(ctx: Context[Deps]) -> str:
    """Name the user."""
    assert_type(ctx.deps, Deps)
    return ctx.deps.user


def events_narrow_on_type() -> None:
    for event in Runtime(tool_loop(model, [whoami], output_type=Total)).stream("Hi"):
        if event.type == "token":
            assert_type(event.text, str)
        elif event.type == "tool_finished":
            assert_type(event.result, ToolMessage)
        elif event.type == "finished":
            assert_type(event.run.output, Total)
        show(event)


async def async_events_narrow_too(runtime: Runtime) -> None:
    async for event in runtime.astream_resume("t"):
        if event.type == "tool_started":
            assert_type(event.call, ToolCall)


def show(event: AnyEvent) -> None:
    if event.type == "node_finished":
        assert_type(event.checkpoint, int)


def pauses_narrow_on_kind(run: Run) -> None:
    for pause in run.pauses:
        if pause.kind == "approval":
            assert_type(pause.value, ToolCall)
        elif pause.kind == "question":
            assert_type(pause.value, Any)
        elif pause.kind == "timer":
            assert_type(pause.deadline, float)
        notify(pause)


def notify(pause: AnyPause) -> None:
    if pause.kind == "approval":
        assert_type(pause.value, ToolCall)


def log(pause: Pause) -> None:
    Runtime(tool_loop(model), on_pause=notify)
    Runtime(tool_loop(model), on_pause=log)


def messages_narrow_on_role(message: Message) -> None:
    if message.role == "tool":
        assert_type(message.call_id, str)


def jump(state: Counter) -> Command[Literal["next"]] | Ask:
    return Command(goto="next")


async def count(state: Counter, ctx: Context[Deps]) -> Counter:
    return {"count": len(ctx.deps.user)}


def a_node_returns_any_of_its_results() -> None:
    graph = StateGraph(Counter).add_node("jump", jump).add_node("count", count).add_edge("count", END)
    graph.add_node("update", lambda state: {"count": 1}).add_node("nothing", lambda state: None)
    graph.add_node("sleep", lambda state: Sleep(1)).add_node("child", tool_loop(model), concurrency=2)
    StateGraph(Total).add_node("object", lambda state: Total(1))
