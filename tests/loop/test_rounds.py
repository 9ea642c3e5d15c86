"""Several calls in one reply, tools that wait and go on, undo, and failures of sub-agents."""

import operator
from datetime import timedelta
from functools import partial
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel

from stepgraph import (
    AgentState,
    Ask,
    AssistantMessage,
    Context,
    NodeError,
    Overwrite,
    PauseError,
    Reject,
    Respond,
    Runtime,
    Sleep,
    Token,
    ToolCall,
    ToolError,
    ToolResult,
    Usage,
    WaitFor,
    agent_tool,
    tool,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.loop.kit import boom, results


class Shop(AgentState, total=False):
    cart: list[str]
    log: Annotated[list[str], operator.add]
    size: Literal["S", "L"]
    sizes: dict[str, str]


def calling(*calls):
    return ScriptedModel(lambda messages: list(calls) if messages[-1].role == "user" else "Done.")


def loop(tools, *calls, **options):
    return tool_loop(calling(*calls), tools, state=Shop, **options)


def put(item: str, ctx: Context) -> ToolResult[str]:
    return ToolResult("Added.", update={"cart": [*ctx.state.get("cart", []), item], "log": [item]})


def clear() -> ToolResult[str]:
    return ToolResult("Cleared.", update={"log": Overwrite([])})


def choose_size() -> Ask:
    return Ask("Which size?", into="size")


def look(ctx: Context) -> object:
    return [ctx.state["cart"], ctx.state["log"], ctx.state["size"]]


def putting(item):
    return ToolCall("put", {"item": item})


def test_calls_in_order_see_the_changes_before_them_also_after_a_restart(way):
    calls = putting("tea"), ToolCall("clear"), ToolCall("choose_size"), putting("jam"), ToolCall("look")
    graph = loop([put, clear, choose_size, look], *calls, parallel=False)
    run = way.runtime(graph).answer(way.runtime(graph).run("Go"), "L")
    assert results(run)[-1] == ('[["tea","jam"],["jam"],"L"]', False)
    assert (run.state["cart"], run.state["log"], run.path.count("tools")) == (["tea", "jam"], ["jam"], 1)


def test_a_call_in_order_does_not_run_after_an_update_that_does_not_fit():
    seen = []
    spoil = tool(lambda: ToolResult("Done.", update={"cart": 5}), name="spoil", idempotent=True)
    after = tool(lambda: seen.append("ran"), name="after")
    runtime = Runtime(loop([spoil, after], ToolCall("spoil"), ToolCall("after"), parallel=False))
    with pytest.raises(Exception, match="cart"):
        runtime.run("Go", thread="t")
    assert (seen, runtime.cancel("t").status) == ([], "cancelled")


def test_of_two_parallel_calls_that_set_one_field_the_second_is_told(way):
    run = way.runtime(loop([put], putting("tea"), putting("jam"), putting("tea"))).run("Go")
    first, (text, is_error), same_value = results(run)
    assert (run.output, run.state["cart"], run.state["log"]) == ("Done.", ["tea"], ["tea", "tea"])
    assert (first, same_value, is_error) == (("Added.", False), ("Added.", False), True)
    assert "its changes to the state were not kept: a call to 'put' in the same reply also set 'cart'" in text


def test_a_cancel_settles_such_a_conflict_in_the_same_way():
    runtime = Runtime(loop([put, choose_size], putting("tea"), putting("jam"), ToolCall("choose_size")))
    run = runtime.cancel(runtime.run("Go").thread)
    assert (run.state["cart"], [is_error for _, is_error in results(run)]) == (["tea"], [False, True, True])


def test_an_answer_is_validated_written_and_given_to_the_model(way):
    def size_for(who: str) -> Ask:
        return Ask("Which?", into="sizes", key=who)

    calls = ToolCall("choose_size"), ToolCall("size_for", {"who": "a"}), ToolCall("size_for", {"who": "b"})
    graph = loop([choose_size, size_for], *calls)
    run = way.runtime(graph).run("Go")
    with pytest.raises(PauseError, match="size"):
        way.runtime(graph).answer(run, "XL")
    run = way.runtime(graph).answer(run, "S")
    assert (run.state["size"], run.state["sizes"], results(run)) == ("S", {"a": "S", "b": "S"}, [("S", False)] * 3)


class Order(BaseModel):
    amount: int


def finish(answer, ctx, amount=0):
    return f"{answer} {amount} {ctx.deps}"


async def finish_later(answer, ctx):
    return f"{answer} 5 {ctx.deps}"


def ask_for_me(amount):
    return Ask("Sure?", then=lambda answer, context: f"{answer} {amount} {context.deps}")


class Till:
    currency = "live"

    def pay(self, order: Order):
        return Ask("Sure?", then=partial(self.finish, order.amount))

    def pay_by_lambda(self, order: Order):
        return Ask("Sure?", then=lambda answer: f"{answer} {order.amount} {self.currency}")

    def finish(self, amount, answer):
        return f"{answer} {amount} {self.currency}"


def by_partial(order: Order):
    return Ask("Sure?", then=partial(finish, amount=order.amount))


def by_async_function(order: Order):
    return Ask("Sure?", then=finish_later)


def by_helper(order: Order):
    return ask_for_me(order.amount)


async def by_nested_function(order: Order, ctx: Context):
    doubled = order.amount * 2

    def go_on(answer, _, divisor=2):
        return f"{answer} {doubled // divisor} {ctx.deps}"

    return Ask("Sure?", then=go_on)


def by_second_lambda(order: Order):
    if order.amount > 100:
        return Ask("That much?", then=lambda answer, c: f"not {answer} {order.amount} {c.deps}")
    return Ask("Sure?", then=lambda answer, c: f"{answer} {order.amount} {c.deps}")


@pytest.mark.parametrize(
    "make",
    [
        *[lambda f=f: f for f in (by_partial, by_async_function, by_helper, by_nested_function, by_second_lambda)],
        lambda: Till().pay,
        lambda: Till().pay_by_lambda,
    ],
)
def test_a_tool_goes_on_after_its_question_in_a_new_runtime(tmp_path, make):
    def runtime():
        graph = loop([tool(make(), name="pay")], ToolCall("pay", {"order": {"amount": 5}}))
        return Runtime(graph, tmp_path / "runs.db", durability="process")

    with runtime() as first:
        (pause,) = first.run("Go", thread="t", deps="stale").pauses
    with runtime() as second:
        assert results(second.resume("t", {pause.id: "yes"}, deps="live")) == [("yes 5 live", False)]


def test_no_part_of_a_tool_that_asks_twice_runs_twice(way):
    log = []

    def order(item: str):
        log.append("start")

        def with_size(size, ctx):
            log.append("size")
            return Ask("Sure?", then=lambda sure, ctx: log.append(f"{sure} {size} {item}"))

        return Ask("Which size?", into="size", then=with_size)

    graph = loop([order], ToolCall("order", {"item": "tea"}))
    run = way.runtime(graph).answer(way.runtime(graph).run("Go"), "L")
    run = way.runtime(graph).answer(run, "yes")
    assert (log, run.state["size"], run.output) == (["start", "size", "yes L tea"], "L", "Done.")


def test_a_follow_up_that_could_not_be_made_again_is_refused_with_the_fix():
    def export():
        connection = object()
        return Ask("Sure?", then=lambda answer, ctx: connection)

    ((text, is_error),) = results(Runtime(loop([export], ToolCall("export"))).run("Go"))
    assert is_error
    assert "uses 'connection', a object, which cannot be stored" in text


def test_an_answer_is_refused_if_a_deploy_has_removed_the_follow_up():
    def graph(function):
        return loop([tool(function, name="pay")], ToolCall("pay", {"order": {"amount": 5}}))

    runtime = Runtime(graph(by_partial))
    (pause,) = runtime.run("Go", thread="t").pauses
    with pytest.raises(PauseError, match="has changed since it asked"):
        Runtime(graph(by_helper), runtime.store).resume("t", {pause.id: "yes"})
    assert runtime.resume("t", {pause.id: "yes"}).output == "Done."


def test_a_tool_waits_for_a_signal_or_a_time(way):
    tools = [
        tool(lambda: WaitFor("picked", into="size"), name="wait"),
        tool(lambda: WaitFor("never", timeout=0), name="give_up"),
        tool(lambda: Sleep(timedelta(0)), name="nap"),
    ]
    graph = loop(tools, *(ToolCall(each.name) for each in tools))
    run = way.runtime(graph).run("Go", thread="t")
    assert [(pause.kind, pause.value) for pause in run.pauses] == [("signal", "picked")]
    way.runtime(graph).signal("t", "picked", "L")
    run = way.runtime(graph).resume("t")
    assert (run.state["size"], [text for text, _ in results(run)]) == (
        "L",
        ["L", "Nothing came before the timeout.", "done"],
    )


def test_undo_takes_back_only_the_calls_that_ran_and_succeeded_newest_first(way):
    undone = []

    async def release(seat, result, ctx):
        undone.append((seat, result, ctx.thread))

    @tool(undo=release)
    def reserve(seat: str, window: bool = True):
        if seat == "raises":
            raise ValueError(seat)
        return ToolResult(f"held {seat}", is_error=seat == "taken")

    seats = ["1A", "raises", "taken", "rejected", "responded", "2B"]
    graph = loop([reserve], *(ToolCall("reserve", {"seat": seat}) for seat in seats), approve=[reserve], parallel=False)
    run = way.runtime(graph).run("Go", thread="t")
    special = {"rejected": Reject(), "responded": Respond("by hand")}
    approve = {"decision": "approve"}
    way.runtime(graph).resume("t", {each.id: special.get(each.value.arguments["seat"], approve) for each in run.pauses})
    assert way.runtime(graph).undo("t").status == "cancelled"
    assert undone == [("2B", "held 2B", "t"), ("1A", "held 1A", "t")]


def test_the_undo_of_a_method_gets_its_instance_and_a_wrong_one_is_refused():
    class Bank:
        def __init__(self):
            self.balance = 0

        def refund(self, amount):
            self.balance -= amount

        @tool(undo=refund)
        def charge(self, amount: int):
            self.balance += amount

    runtime = Runtime(loop([bank := Bank()], ToolCall("charge", {"amount": 5})))
    runtime.run("Go", thread="t")
    assert (bank.balance, runtime.undo("t").status, bank.balance) == (5, "cancelled", 0)
    with pytest.raises(ToolError, match="Did you mean 'item'"):
        loop([tool(put, undo=lambda itme: None)])


@pytest.mark.parametrize("policy", ["report", lambda call, failure: f"Sorry: {failure.is_a(ValueError)}"])
def test_a_sub_agents_failure_follows_on_tool_error_where_that_is_asked_for(way, policy):
    def graph(**options):
        inner = tool_loop(calling(ToolCall("boom")), [boom], on_tool_error="raise")
        helper = agent_tool(inner, "helper", "Helps.", **options)
        return loop([helper, put], ToolCall("helper", {"request": "Go"}), putting("tea"), on_tool_error=policy)

    way.runtime(graph(catch_errors=True)).run("Go", thread="t")
    run = way.runtime(graph(catch_errors=True)).get("t")
    told = "ValueError: no disk" if policy == "report" else "Sorry: True"
    assert (run.output, results(run)) == ("Done.", [(told, True), ("Added.", False)])
    with pytest.raises(NodeError, match="no disk"):
        way.runtime(graph()).run("Go")


def test_events_of_two_calls_to_one_sub_agent_can_be_told_apart():
    helper = agent_tool(tool_loop(ScriptedModel(lambda messages: messages[-1].content)), "echo", "Echoes.")
    graph = loop([helper], ToolCall("echo", {"request": "a b"}), ToolCall("echo", {"request": "c d"}))
    texts = {}
    for event in Runtime(graph).stream("Go"):
        if isinstance(event, Token) and event.where:
            texts[event.scope] = texts.get(event.scope, "") + event.text
    assert sorted(texts.values()) == ["a b", "c d"]


def test_a_caught_sub_agent_may_pause_first_and_its_tokens_are_counted(way):
    asks = AssistantMessage(tool_calls=[ToolCall("boom")], usage=Usage(7, 1))
    inner = tool_loop(ScriptedModel(lambda _: asks), [boom], approve=[boom], on_tool_error="raise")
    helper = agent_tool(inner, "helper", "Helps.", catch_errors=True)
    graph = loop([helper, choose_size], ToolCall("helper", {"request": "Go"}), ToolCall("choose_size"))
    run = way.runtime(graph).run("Go", thread="t")
    pauses = {pause.kind: pause.id for pause in run.pauses}
    way.runtime(graph).resume("t", {pauses["approval"]: {"decision": "approve"}})
    run = way.runtime(graph).resume("t", {pauses["question"]: "S"})
    assert (results(run), run.usage) == ([("ValueError: no disk", True), ("S", False)], Usage(7, 1))
    assert run.state["usage"] == Usage(7, 1)
