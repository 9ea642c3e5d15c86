"""`compare`: the model is live, and the tools are answered from the recording."""

import asyncio
import functools
import sys
import threading

import pytest

from stepgraph import (
    END,
    START,
    AgentState,
    Approval,
    Approve,
    Ask,
    CallModel,
    Edit,
    GraphError,
    ModelError,
    Reject,
    Runtime,
    StateGraph,
    StoreError,
    Summarize,
    ToolMessage,
    ToolResult,
    UnknownThreadError,
    Usage,
    agent_tool,
    handoff,
    team,
    tool,
    tool_loop,
)
from stepgraph.stores.encryption.keys import generate_key
from stepgraph.testing import acompare, compare, replay
from stepgraph.testing.replaying import values
from stepgraph.tools.mcp import MCPTools
from tests.compare.shop import Shop, echo, model, pay, question, record
from tests.tools import shop_server


def only(graph, source, **options):
    (thread,) = compare(graph, source, **options).threads
    return thread


def test_of_200_threads_exactly_the_20_with_another_reply_are_found(tmp_path):
    shop, path, seen = Shop(), tmp_path / "runs.db", []

    def call(messages):
        return [pay(int(question(messages)))]

    def new_reply(messages):
        return "Sorry." if int(question(messages)) % 10 == 3 else echo(messages)

    with record(shop.loop(call, echo), *map(str, range(200)), store=path, durability="process") as runtime:
        runtime.export_threads(tmp_path / "before.jsonl")
        version = runtime.store.version()
        result = compare(shop.loop(call, new_reply, tokens=30, system="New."), path, progress=lambda *a: seen.append(a))
        runtime.export_threads(tmp_path / "after.jsonl")
        assert runtime.store.version() == version
    assert (tmp_path / "before.jsonl").read_bytes() == (tmp_path / "after.jsonl").read_bytes()
    assert {each.thread for each in result.changed} == {f"t{number}" for number in range(3, 200, 10)}
    assert {(each.difference.path, each.replayed.output) for each in result.changed} == {
        ("messages[3].content", "Sorry.")
    }
    assert (str(result), len(shop.ran)) == ("20 of 200 threads changed.", 200)
    assert result.recorded == (Usage(4000, 800), pytest.approx(0.8), None)
    assert result.replayed == (Usage(12000, 800), pytest.approx(1.6), None)
    assert seen == [(done, 200) for done in range(201)]


def test_a_replay_with_a_live_model_ignores_ids_labels_and_usage():
    shop = Shop()
    runtime = record(shop.loop([pay(1), pay(1)], echo), "Pay")
    result = replay(shop.loop([pay(1), pay(1)], echo, tokens=99, system="New."), runtime, live=["model"])
    assert (result.difference, result.run.output) == (None, runtime.get("t0").output)


def test_a_call_with_no_recording_is_a_difference_and_stops_its_thread():
    shop = Shop()
    runtime = record(shop.loop([pay(1)], echo), "Pay")
    thread = only(shop.loop([pay(2)], echo), runtime, score=lambda run: 1)
    assert (thread.status, thread.difference.path) == ("changed", "messages[1].tool_calls[0].arguments['amount']")
    assert thread.stopped == "The replay would call pay({'amount': 2}), but the recording called pay({'amount': 1})."
    assert (thread.recorded_score, thread.replayed_score) == (1, None)
    assert "did not run in the recording" in only(shop.loop([pay(1)], [pay(1)], echo), runtime).stopped
    assert shop.ran == [1]


def test_calls_in_another_order_or_round_get_their_own_results_and_answers():
    shop = Shop()
    runtime = record(shop.loop([pay(1), pay(2), pay(3)], echo, approve=["pay"], parallel=False), "Pay")
    pauses = runtime.get("t0").pauses
    runtime.resume(
        "t0", dict(zip([each.id for each in pauses], [Approve(), Reject(), Edit({"amount": 4})], strict=True))
    )
    thread = only(shop.loop([pay(3), pay(2)], [pay(1)], echo, approve=["pay"]), runtime)
    assert (thread.status, thread.stopped, shop.ran) == ("changed", None, [1, 4])
    assert thread.replayed.output.endswith("paid 4 as payment 2 A reviewer rejected this call. paid 1 as payment 1")


def test_later_turns_go_on_from_the_new_replies():
    shop = Shop()
    runtime = record(shop.loop([pay(1)], "Old."), "One")
    runtime.run("Two", thread="t0")
    thread = only(shop.loop([pay(1)], "New."), runtime)
    texts = [message.content for message in thread.replayed.state["messages"] if message.content]
    assert texts == ["One", "paid 1 as payment 1", "New.", "Two", "paid 1 as payment 2", "New."]


RAN = []


def confirmed(answer, ctx):
    RAN.append("then")
    return f"confirmed {answer}"


def test_a_long_turn_compares_each_message_once_and_still_finds_its_last_reply(monkeypatch):
    compared, first_mismatch = [], values.first_mismatch

    def counting(recorded, replayed, path=""):
        compared.append(recorded)
        return first_mismatch(recorded, replayed, path)

    monkeypatch.setattr(values, "first_mismatch", counting)
    rounds = [[pay(amount)] for amount in range(20)]
    runtime = record(Shop().loop(*rounds, "Paid."), "Pay")
    (changed,) = compare(Shop().loop(*rounds, "All paid."), runtime).changed
    assert changed.difference.path == "messages[41].content"
    # The second time is to find the path of the difference.
    assert sum(isinstance(value, ToolMessage) for value in compared) == 2 * 20


def test_no_tool_wrapper_follow_up_or_undo_runs_at_any_depth():
    @tool(undo=lambda result: RAN.append("undo"))
    def book() -> str:
        RAN.append("book")
        return Ask("Sure?", then=confirmed)

    def wrap(call, run):
        RAN.append("wrap")
        return run()

    def graph(last):
        clerk = tool_loop(model([("book", {})], last), [book], wrap_tool=wrap)
        plain = agent_tool(clerk, "clerk", "Books.")

        @functools.wraps(plain.fn)
        def logged(request):
            RAN.append("decorator")
            return plain.fn(request)

        asking = tool(logged, name="clerk", description="Books.")
        desk = tool_loop(model([("clerk", {"request": "Book"})], echo), [asking], wrap_tool=wrap)
        return (
            StateGraph(AgentState, input="messages")
            .add_node("desk", desk)
            .add_edge(START, "desk")
            .add_edge("desk", END)
        )

    runtime = record(graph(echo), "Go", "Go")
    for name in ("t0", "t1"):
        runtime.resume(name, {runtime.get(name).pauses[0].id: "yes"})
    runtime.undo("t1")
    assert set(RAN) == {"wrap", "decorator", "book", "then", "undo"}
    RAN.clear()
    same = compare(graph(echo), runtime, threads=["t0", "t1"])
    assert [(each.status, each.replayed.status) for each in same.threads] == [
        ("same", "completed"),
        ("same", "cancelled"),
    ]
    assert same.replayed.usage == same.recorded.usage == Usage(80, 16)
    thread = only(graph("No."), runtime, threads="t0")
    assert (thread.difference.place, thread.replayed.state["messages"][-1].content) == ("desk/clerk/model", "No.")
    assert RAN == []


def test_an_mcp_server_is_not_called():
    with MCPTools([sys.executable, shop_server.__file__], names=["photo"]) as tools:
        graph = tool_loop(model([("photo", {})], echo), tools)
        runtime = record(graph, "Show me")
    thread = only(graph, runtime)  # The server has ended, so a call to it would be an error result.
    assert (thread.status, thread.replayed.output) == ("same", "A cat.")
    assert thread.replayed.state["messages"][2].files[0].data == shop_server.PNG


def test_a_tools_node_that_claims_to_be_pure_does_not_run():
    shop = Shop()
    graph = shop.loop([pay(1)], echo)
    runtime = record(graph, "Pay")
    graph.replace_node("tools", graph.nodes["tools"], pure=True)
    assert (only(graph, runtime).status, shop.ran) == ("same", [1])


def after_model(reply, node, **options):
    graph = StateGraph(AgentState, input="messages", output="output").add_node("model", CallModel(model(reply)))
    return graph.add_node("send", node, **options).add_edge(START, "model").add_edge("send", END)


def test_another_node_keeps_its_recorded_result_only_while_it_would_get_the_same_state():
    sent = []

    def graph(reply, **options):
        def send(state):
            sent.append(reply)
            return {"output": state["messages"][-1].content.upper()}

        return after_model(reply, send, **options).add_edge("model", "send")

    runtime = record(graph("old"), "Hi")
    assert only(graph("old"), runtime).status == "same"
    assert "pass recorded=['send']" in only(graph("new"), runtime).stopped
    assert only(graph("new"), runtime, recorded=["send"]).replayed.output == "OLD"
    for options in ({"repeatable": False}, {"undo": lambda state: None}):
        with pytest.raises(GraphError, match="compare never runs such a node"):
            compare(graph("new", **options), runtime, live=["send"])
    assert sent == ["old"]
    assert only(graph("new"), runtime, live=["send"]).replayed.output == "NEW"


def test_a_model_beside_another_node_is_still_live():
    def graph(reply):
        return after_model(reply, lambda _: Ask("Which?", into="output")).add_edge(START, "send").add_edge("model", END)

    runtime = record(graph("old"), "Hi")
    runtime.resume("t0", {runtime.get("t0").pauses[0].id: "This."})
    assert only(graph("old"), runtime).status == "same"
    assert only(graph("new"), runtime).difference.replayed == "new"


def test_what_a_round_wrote_to_the_state_is_not_given_to_a_part_of_it():
    class Notes(AgentState, total=False):
        note: str

    def pay_and_note(amount: int):
        return ToolResult("Paid.", update={"note": "two"} if amount == 2 else None)

    def graph(*calls):
        return tool_loop(model(calls, "Done."), [tool(pay_and_note, name="pay")], state=Notes)

    runtime = record(graph(pay(1), pay(2)), "Pay")
    assert only(graph(pay(2), pay(1)), runtime).replayed.state["note"] == "two"
    assert "cannot be told apart" in only(graph(pay(1)), runtime).stopped


def test_a_team_a_summary_an_error_policy_and_a_conditional_approval_are_no_difference():
    def fail() -> str:
        raise KeyError("lost")

    def graph(tokens):
        approval = Approval(["fail"], when=lambda call: True)
        replies = model([("fail", {})], [("fail", {})], "Done.", tokens=tokens)
        desk = tool_loop(replies, [fail], approve=approval, on_tool_error=lambda call, failure: "It broke.")
        desk.insert_before("model", "brief", Summarize(model("So far.", tokens=tokens), above=4, keep=3))
        return team({"front": tool_loop(model([("transfer_to_desk", {})]), [handoff("desk")]), "desk": desk})

    runtime = record(graph(10), "Hi")
    while pauses := runtime.get("t0").pauses:
        runtime.resume("t0", {pauses[0].id: Approve()})
    thread = only(graph(20), runtime)
    assert (thread.difference, thread.replayed.output) == (None, "Done.")
    assert thread.replayed.state["summary"].text == "So far."


def test_a_prompt_reads_the_memory_of_the_source_and_writes_to_a_copy(tmp_path):
    def system(ctx):
        ctx.memory.put(("users", "a"), "seen", ctx.memory.get(("users", "a"), "seen", 0) + 1)
        return f"{ctx.memory.namespaces()} {ctx.memory.list(('users', 'a'))}"

    graph = tool_loop(model(lambda messages: messages[0].content), system=system)
    with record(graph, "Hi", store=tmp_path / "runs.db") as runtime:
        assert only(graph, runtime).replayed.output == "[('users', 'a')] {'seen': 2}"
        assert runtime.memory.list(("users", "a")) == {"seen": 1}


def test_a_prompt_searches_the_memory():
    def embed(texts):
        return [[text.count("tea"), text.count("rum"), 1] for text in texts]

    def system(ctx):
        return ctx.memory.search(("likes",), "tea", limit=1)[0].value

    graph = tool_loop(model(lambda messages: messages[0].content), system=system)
    runtime = Runtime(graph, embed=embed)
    for drink in ("rum", "tea"):
        runtime.memory.put(("likes", "a"), drink, f"Likes {drink}.")
    runtime.run("Hi", thread="t")
    thread = only(graph, runtime, embed=embed)
    assert (thread.status, thread.replayed.output) == ("same", "Likes tea.")


def test_a_failure_of_one_thread_does_not_lose_the_rest(monkeypatch):
    def reply(messages):
        if question(messages) == "down":
            raise ModelError("The provider is down.")
        return "Longer."

    runtime = record(Shop().loop("Old."), "fine", "down", "unscored", "damaged")
    read = runtime.store.read
    monkeypatch.setattr(runtime.store, "read", lambda name, *rest: 1 / 0 if name == "t3" else read(name, *rest))

    def score(run):
        return "high" if run.thread == "t2" else len(run.output)

    result = compare(Shop().loop(reply), runtime, threads=["t0", "t1", "t2", "t3"], score=score)
    assert (str(result), result.recorded.score, result.replayed.score) == (
        "1 of 4 threads changed, and 3 failed.",
        4,
        7,
    )
    for thread, words in zip(result.failed, ("provider is down", "got 'high'", "ZeroDivisionError"), strict=True):
        assert words in thread.error
    assert "provider is down" in result.html


def test_the_async_form_keeps_to_its_concurrency_and_awaits_a_score():
    together, lock, running, peaks = threading.Barrier(3, timeout=30), threading.Lock(), [], []

    def reply(messages):
        with lock:
            running.append(1)
            peaks.append(len(running))
        together.wait()
        running.pop()
        return "New."

    async def score(run):
        return run.output == "New."

    runtime = record(Shop().loop("Old."), *"abcdefghi")
    result = asyncio.run(acompare(Shop().loop(reply), runtime, concurrency=3, score=score))
    assert (max(peaks), len(result.changed), result.recorded.score, result.replayed.score) == (3, 9, 0, 1)


def test_an_encrypted_store_and_its_export_are_read(tmp_path, monkeypatch):
    key, path, export = generate_key(), tmp_path / "runs.db", tmp_path / "runs.jsonl"
    graph = Shop().loop([pay(1)], echo)
    with record(graph, "Pay", store=path, key=key) as runtime:
        runtime.export_threads(export)
        assert only(graph, runtime).status == "same"
    for source in (path, export):
        assert only(graph, source, key=key).status == "same"
        with pytest.raises(StoreError, match="key"):
            compare(graph, source)
    monkeypatch.setenv("STEPGRAPH_KEY", key)
    assert [only(graph, source).status for source in (path, export)] == ["same", "same"]


def test_a_mistake_is_refused_before_any_model_is_called():
    runtime, graph = record(Shop().loop("Old."), "Hi"), Shop().loop("New.")
    for options, error, words in [
        ({"concurrency": 0}, GraphError, "concurrency must be 1 or more; got 0"),
        ({"concurency": 2}, TypeError, "Did you mean 'concurrency'"),
        ({"score": 3}, GraphError, "score must be a function"),
        ({"score": lambda old, new: 1}, GraphError, r"function of \(run\)"),
        ({"live": ["tools"]}, GraphError, "runs tools"),
        ({"recorded": ["model"]}, GraphError, "no model to call"),
        ({"threads": ["t0", "nope"]}, UnknownThreadError, "'nope'"),
    ]:
        with pytest.raises(error, match=words):
            compare(graph, runtime, **options)
    assert graph.nodes["model"].model.requests == []
    assert str(compare(graph, Runtime(graph))) == "0 of 0 threads changed."
