"""Input that comes during a turn, and Stop."""

import random
import threading
import time

import pytest

from stepgraph import (
    AssistantMessage,
    ChatModel,
    Delta,
    ModelError,
    NodeError,
    Runtime,
    Steered,
    Token,
    ToolCall,
    UserMessage,
    agent_tool,
    handoff,
    team,
    tool,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.loop.kit import add


def contents(messages):
    return [message.content for message in messages]


def steering(*inputs):
    """A tool during whose call the user writes."""

    def work(ctx):
        for each in inputs:
            ctx.deps.accept(each, thread=ctx.thread, if_busy="steer")
        return "worked"

    return tool(work)


def test_steering_joins_before_the_next_model_call(way):
    model = ScriptedModel([ToolCall("work"), "In red."])
    again = UserMessage("Paint it", id="first")
    graph = tool_loop(model, [steering("Make it red", [again, "Quickly"])], system=lambda s: str(len(s["messages"])))
    runtime = way.runtime(graph)
    run = runtime.run([again], thread="t", deps=runtime.runtime)
    conversation = ["Paint it", "", "worked", "Make it red", "Quickly"]
    assert contents(model.requests[1].messages) == ["5", *conversation]
    assert (contents(run.state["messages"]), way.runtime(graph).get("t").status) == (
        [*conversation, "In red."],
        "completed",
    )
    if "stream" in way.mode:
        first, *tokens = [event for event in runtime.events if isinstance(event, Steered | Token)]
        assert (contents(first.messages), len(tokens)) == (["Make it red", "Quickly"], 2)


def test_steering_outlasts_a_failed_model_call():
    model = ScriptedModel([ToolCall("work"), ModelError("Down."), "In red."])
    runtime = Runtime(tool_loop(model, [steering("Red")]))
    with pytest.raises(NodeError):
        runtime.run("Paint", thread="t", deps=runtime)
    assert contents(runtime.resume("t").state["messages"]) == ["Paint", "", "worked", "Red", "In red."]


def test_steering_reaches_a_team_member_and_not_a_sub_agents_private_conversation():
    inner = ScriptedModel([ToolCall("work"), "Inner."])
    helper = agent_tool(tool_loop(inner, [steering("Red")]), "helper", "Helps.")
    member = ScriptedModel([ToolCall("helper", {"request": "Help"}), "In red."])
    host = tool_loop(ScriptedModel([ToolCall("transfer_to_b")]), [handoff("b")])
    runtime = Runtime(team({"a": host, "b": tool_loop(member, [helper])}))
    runtime.run("Paint", thread="t", deps=runtime)
    assert contents(inner.requests[1].messages) == ["Help", "", "worked"]
    assert contents(member.requests[1].messages[-2:]) == ["Inner.", "Red"]
    assert contents(runtime.get("t").state["messages"]).count("Red") == 1


@pytest.mark.parametrize("store", ["memory", "sqlite"])
def test_steering_that_races_the_end_of_a_turn_is_answered_exactly_once(store, tmp_path):
    def reply(messages):
        if contents(messages) == ["First"]:
            began.set()
            time.sleep(chance.random() / 1000)
            return ToolCall("add", {"a": 1})
        return "Fine."

    chance = random.Random(0)
    graph = tool_loop(ScriptedModel(reply), [add])
    with Runtime(graph, tmp_path / "runs.db" if store == "sqlite" else None, durability="process") as runtime:
        for thread in map(str, range(200)):
            began = threading.Event()
            turn = threading.Thread(target=runtime.run, args=["First"], kwargs={"thread": thread})
            turn.start()
            began.wait()
            time.sleep(chance.random() / 400)
            runtime.accept("Second", thread=thread, if_busy="steer")
            turn.join()
            run = runtime.resume(thread)
            said = contents(run.state["messages"])
            assert (said.count("Second"), said[-2:], run.status, run.inbox) == (1, ["Second", "Fine."], "completed", [])


class Slow(ChatModel):
    """Writes a call as text, and then begins a reply that it finishes only when it is told to."""

    def __init__(self):
        super().__init__()
        self.go_on, self.sent = threading.Event(), []

    def reply(self, request):
        self.sent.append(contents(request.messages))
        if len(self.sent) == 1:
            yield Delta('<tool_call>{"name": "add"}</tool_call>')
        elif len(self.sent) == 2:
            yield from map(Delta, ["One ", "two "])
            self.go_on.wait(120)
            yield Delta("three")
            yield Delta(message=AssistantMessage("One two three", tool_calls=[ToolCall("add", {"a": 1})]))
        else:
            yield Delta("Yes.")


@pytest.mark.parametrize("closed_first", [True, False])
def test_stop_keeps_the_text_that_was_seen_and_no_call(tmp_path, closed_first):
    model = Slow()
    with Runtime(tool_loop(model, [add]), tmp_path / "runs.db", durability="process") as runtime:
        stream = runtime.stream("Count", thread="t")
        next(event for event in stream if isinstance(event, Token) and event.text == "two ")
        if closed_first:
            stream.close()
        run = runtime.cancel("t")
        model.go_on.set()
        stream.close()
        assert run.state["messages"][1:] == [AssistantMessage("One two ", finish_reason="cancelled")]
        runtime.run("Still there?", thread="t")
    assert model.sent[-1] == ["Count", "One two ", "Still there?"]
