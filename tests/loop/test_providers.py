"""The loop through the real clients, against a server that refuses invalid histories as real ones do."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from stepgraph import (
    END,
    Approve,
    AssistantMessage,
    Command,
    ModelError,
    NodeError,
    Reject,
    Runtime,
    Token,
    ToolCall,
    ToolMessage,
    Usage,
    tool,
    tool_loop,
)
from tests.loop.kit import add, recording, results
from tests.support.provider import KEY, Call, Fail, Raw, Reply
from tests.support.ways import Driven

RECORDINGS = os.environ.get("STEPGRAPH_RECORDINGS")


def test_three_rounds_add_up_their_usage(way, provider, model):
    provider.add(*(ToolCall("add", {"a": a}) for a in range(3)), "Done.")
    run = way.runtime(tool_loop(model, [add])).run("Go")
    assert (run.output, run.state["usage"]) == ("Done.", Usage(40, 20))
    assert results(run) == [("1", False), ("2", False), ("3", False)]
    assert all(request.tool_names == ["add"] for request in provider.requests)


@pytest.mark.skipif(not RECORDINGS, reason="STEPGRAPH_RECORDINGS names no folder of recorded responses")
@pytest.mark.parametrize("mode", ["stream", "astream"])
def test_recorded_parallel_calls_are_all_run_and_all_sent_back(provider, mode):
    calls = json.loads(Path(RECORDINGS, "dashscope-parallel-tools.expected.json").read_bytes())["tool_calls"]
    provider.add(Raw(Path(RECORDINGS, "dashscope-parallel-tools.sse").read_bytes()), "Both are sunny.")
    weather = tool(lambda location: f"Sunny in {location}", name=calls[0]["name"])
    runtime = Driven(Runtime(tool_loop(provider.model("dashscope"), [weather], approve=[weather])), mode)
    assert runtime.answer(runtime.run("Weather?"), Approve()).output == "Both are sunny."
    _, reply, *sent = provider.requests[1].messages
    assert len(calls) == 2
    assert [(c["id"], json.loads(c["function"]["arguments"])) for c in reply["tool_calls"]] == [
        (call["id"], call["arguments"]) for call in calls
    ]
    assert [(each["tool_call_id"], each["content"]) for each in sent] == [
        (call["id"], f"Sunny in {call['arguments']['location']}") for call in calls
    ]


def test_malformed_calls_get_error_results_and_the_good_one_runs(way, provider, model):
    log = []
    calls = [Call("note", '{"text": '), Call("note", "[1]"), Call("nte", "{}"), Call("note", {"text": "ok"})]
    provider.add(calls, "Done.")
    run = way.runtime(tool_loop(model, [recording(log)])).run("Go")
    assert (run.output, log) == ("Done.", ["ok"])
    assert [is_error for _, is_error in results(run)] == [True, True, True, False]
    assert "Did you mean 'note'?" in results(run)[2][0]


@pytest.mark.parametrize("finish_reason", ["length", "tool_calls"])
def test_a_call_that_is_cut_off_is_neither_run_nor_repaired(way, provider, model, finish_reason):
    log = []
    provider.add(Reply(calls=[Call("note", '{"text": "delete every')], finish_reason=finish_reason), "Sorry.")
    run = way.runtime(tool_loop(model, [recording(log)])).run("Go")
    assert (run.output, log, results(run)[0][1]) == ("Sorry.", [], True)


@pytest.mark.parametrize("ends", ["drop", "close"])
def test_a_stream_that_breaks_in_a_call_fails_the_run_and_can_be_resumed(provider, model, ends):
    log = []
    provider.add(Reply(calls=[Call("note", {"text": "a long argument"})], after=2, ends=ends), "Again.")
    runtime = Driven(Runtime(tool_loop(model, [recording(log)])), "stream")
    with pytest.raises(NodeError) as raised:
        runtime.run("Go", thread="t")
    assert isinstance(raised.value.__cause__, ModelError)
    assert (runtime.resume("t").output, log) == ("Again.", [])


@pytest.mark.parametrize("wire_id", ["same", ""])
def test_calls_with_one_id_or_none_are_each_approved_and_run_once(way, provider, model, wire_id):
    log = []
    provider.add(
        [Call("note", {"text": text}, wire_id) for text in "abc"], Call("note", {"text": "d"}, wire_id), "Done."
    )
    graph = tool_loop(model, [recording(log)], approve=["note"], parallel=False)
    run = way.runtime(graph).run("Go", thread="t")
    run = way.runtime(graph).resume(
        "t", dict(zip((p.id for p in run.pauses), [Approve(), Reject(), Approve()], strict=True))
    )
    assert way.runtime(graph).answer(run, Approve()).output == "Done."
    assert log == ["a", "c", "d"]


def test_text_and_reasoning_beside_a_call_are_kept_streamed_or_not(provider, model, tmp_path):
    histories = []
    for mode in ("blocking", "stream"):
        provider.add(Reply("Let me add.", [Call("add", {"a": 1}, "id-1")], reasoning="Sums first."), "It is 2.")
        Driven(Runtime(tool_loop(model, [add], approve=[add]), tmp_path / "runs.db"), mode).run("Go", thread=mode)
        runtime = Driven(Runtime(tool_loop(model, [add], approve=[add]), tmp_path / "runs.db"), mode)
        messages = runtime.answer(runtime.get(mode), Approve()).state["messages"]
        histories.append([(m.content, getattr(m, "reasoning", ""), getattr(m, "usage", 0)) for m in messages])
        assert provider.requests[-1].messages[1]["reasoning_content"] == "Sums first."
    assert histories[0] == histories[1]
    assert histories[0][1] == ("Let me add.", "Sums first.", Usage(10, 5))
    assert "".join(event.text for event in runtime.events if isinstance(event, Token)) == "It is 2."


@pytest.mark.parametrize("window", range(1, 14))
def test_a_window_of_any_size_keeps_calls_with_their_results(provider, window):
    rounds = [[ToolCall("add", {"a": a}) for a in range(count)] for count in (3, 1, 2)]
    provider.add(*rounds[:2], "First.", rounds[2], "Second.")
    runtime = Runtime(tool_loop(provider.model(), [add], system="Add.", window=window))
    runtime.run("One", thread="t")
    assert len(runtime.run("Two", thread="t").state["messages"]) == 13
    for request in provider.requests:
        assert [message["role"] for message in request.messages[:2]] == ["system", "user"]
        assert len(request.messages) <= 2 + max(window, 4)
    assert {"role": "user", "content": "Two"} in provider.requests[-1].messages


def test_a_history_with_missing_and_stray_results_is_sent_valid(provider, model):
    first, second = ToolCall("add", {"a": 1}), ToolCall("add", {"a": 2})
    history = [
        "Add",
        ToolMessage("stray", call_id="nobody"),
        AssistantMessage(tool_calls=[first, second]),
        "Hurry up",
        ToolMessage("3", call_id=second.id),
        ToolMessage("3 again", call_id=second.id),
    ]
    provider.add("Done.")
    run = Runtime(tool_loop(model, [add])).run({"messages": history})
    sent = [message["content"] for message in provider.requests[0].messages]
    assert sent[2:] == ["No result was recorded for this call. It may or may not have run.", "3", "Hurry up"]
    assert len(run.state["messages"]) == 7


def test_the_turn_after_a_blocker_sends_a_valid_history(provider, model):
    provider.add(ToolCall("add", {"a": 1}), "Fine.")
    graph = tool_loop(model, [add]).insert_before("tools", "block", lambda _: Command(goto=END), goto=[END])
    runtime = Runtime(graph)
    runtime.run("Go", thread="t")
    assert runtime.run("Again", thread="t").output == "Fine."


def test_a_forced_tool_choice_holds_for_the_first_reply_only(provider):
    provider.add(ToolCall("add", {"a": 1}), "2")
    run = Runtime(tool_loop(provider.model(tool_choice="add"), [add])).run("Go")
    assert (run.output, run.state["finish_reason"]) == ("2", "stop")
    choices = [request.parameters["tool_choice"] for request in provider.requests]
    assert choices == [{"type": "function", "function": {"name": "add"}}, "auto"]


def test_a_name_that_providers_refuse_is_the_users_own_everywhere(provider, model):
    provider.add(ToolCall("placeholder"))
    weather = tool(lambda: "晴", name="获取当前天气")
    runtime = Runtime(tool_loop(model, [weather], approve=["获取当前天气"], should_run=lambda reply: False))
    runtime.run("Go")
    provider.add(ToolCall(provider.requests[0].tool_names[0]), "晴天")
    runtime = Driven(Runtime(tool_loop(model, [weather], approve=["获取当前天气"])), "blocking")
    run = runtime.run("Go")
    assert run.pauses[0].value.name == "获取当前天气"
    assert results(runtime.answer(run, Approve())) == [("晴", False)]


@pytest.mark.parametrize("awaited", [False, True])
def test_closing_a_stream_closes_the_models_request(provider, model, awaited):
    provider.add(Reply("one two three four", after=2, ends="stall"))
    runtime = Runtime(tool_loop(model))

    async def read_one():
        events = runtime.astream("Go", thread="t")
        while not isinstance(await anext(events), Token):
            pass
        await events.aclose()

    if awaited:
        asyncio.run(read_one())
    else:
        events = runtime.stream("Go", thread="t")
        next(event for event in events if isinstance(event, Token))
        events.close()
    assert provider.requests[0].hung_up.wait(20)
    assert runtime.get("t").status == "stalled"


def test_a_key_that_the_server_echoes_is_not_stored(provider, model, tmp_path):
    provider.add(Fail(401, "InvalidApiKey", f"The key {KEY} is wrong."))
    with (
        Runtime(tool_loop(model), tmp_path / "runs.db") as runtime,
        pytest.raises(NodeError, match="is wrong") as raised,
    ):
        runtime.run("Go")
    assert KEY not in str(raised.value)
    stored = (tmp_path / "runs.db").read_bytes()
    assert b"is wrong" in stored
    assert KEY.encode() not in stored
