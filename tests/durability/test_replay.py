"""Replaying a stored thread of a tool loop."""

import operator
from typing import Annotated

import pytest
from pydantic import BaseModel

from stepgraph import (
    AgentState,
    Approval,
    Approve,
    Archive,
    Ask,
    AssistantMessage,
    Edit,
    GiveUp,
    GraphError,
    Guard,
    NodeError,
    OutcomeUnknownError,
    Overwrite,
    Reject,
    Runtime,
    Summarize,
    ThreadError,
    ToolCall,
    ToolResult,
    UnknownThreadError,
    Usage,
    UserMessage,
    agent_tool,
    handoff,
    team,
    tool,
    tool_loop,
)
from stepgraph.testing import ScriptedModel, replay
from tests.durability.support import Bank, answer_all, pay_call, results, rounds


def offline(bank, **options):
    """The loop with a model that fails if it is called."""
    return tool_loop(ScriptedModel([]), [bank.pay], **options)


def limit(most):
    return Guard(lambda call: "Too much." if call.arguments["amount"] > most else None)


@pytest.fixture
def recorded(stored):
    """Two turns. The first approves 80 and rejects 70, and the second edits both to 5."""
    runtime = stored.runtime(Bank().loop(80, 70, approve=["pay"]))
    first, second = runtime.run("Pay", thread="t", metadata={"shop": 1}).pauses
    runtime.resume("t", {first.id: Approve(by="desk"), second.id: Reject("No.")})
    answer_all(runtime, runtime.run("Again", thread="t"), Edit({"amount": 5}))
    return runtime.runtime


def test_an_unchanged_graph_replays_every_turn_and_answer_with_no_effect(recorded, stored, tmp_path):
    recorded.export_threads(before := tmp_path / "before.jsonl")
    for source in (recorded, stored.store, Archive(stored.store), before):
        result = replay(offline(bank := Bank(), approve=["pay"]), source)
        result.assert_same()
        assert (bank.paid, result.played) == ([], ["model", "tools"])
        assert (result.run.state, result.run.metadata) == (recorded.get("t").state, {"shop": 1})
    recorded.export_threads(after := tmp_path / "after.jsonl")
    assert after.read_bytes() == before.read_bytes()


def test_a_new_guard_differs_only_if_it_refuses(recorded):
    def guarded(most):
        return offline(Bank(), approve=["pay"]).insert_before("tools", "limit", limit(most))

    assert replay(guarded(100), recorded).difference is None
    result = replay(guarded(50), recorded)
    assert result.difference[:4] == (1, 4, (), ["tools"])
    assert result.difference[5:] == ("messages[2].content", "paid 80", "Too much.")
    with pytest.raises(AssertionError, match=r"Turn 1, checkpoint 4, at tools: messages\[2\].content was 'paid 80'"):
        result.assert_same()


def test_a_removed_approval_is_a_difference(recorded):
    difference = replay(offline(bank := Bank()), recorded).difference
    assert (difference.nodes, bank.paid) == (["approval"], [])
    assert "The recording asked about ToolCall(name='pay'" in difference.text


def test_a_new_approval_is_a_difference(recorded):
    graph = offline(Bank(), approve=["pay"]).insert_before("tools", "boss", Approval())
    assert "The replay asks at 'boss'" in replay(graph, recorded).difference.text


def test_a_call_that_was_refused_and_would_now_run_is_reported_and_not_run(stored):
    (runtime := stored.runtime(Bank().loop(900).insert_before("tools", "limit", limit(500)))).run("Pay", thread="t")
    graph = offline(bank := Bank()).insert_before("tools", "limit", limit(1000))
    difference = replay(graph, runtime.runtime).difference
    assert difference.text == "The replay would call pay({'amount': 900}), which did not run in the recording."
    assert bank.paid == []
    held_back = replay(graph, runtime.runtime, recorded=["limit"])
    assert (held_back.difference, held_back.played) == (None, ["model", "limit"])


def test_a_changed_default_or_flag_of_a_tool_is_a_difference(stored):
    def pay(amount: int, currency: str = "CNY") -> str:
        raise AssertionError

    (runtime := stored.runtime(Bank().loop(8))).run("Pay", thread="t")
    difference = replay(tool_loop(ScriptedModel([]), [pay]), runtime.runtime).difference
    assert "'currency': 'CNY'}), but the recording called pay({'amount': 8})" in difference.text
    difference = replay(Bank().loop(8, return_direct=True), runtime.runtime).difference
    assert (difference.nodes, difference.text) == (["model"], "The replay ended before it came here.")


def test_a_lower_limit_is_a_difference(recorded):
    difference = replay(offline(Bank(), approve=["pay"], max_rounds=0), recorded).difference
    assert (difference.nodes, difference.path, difference.recorded) == (["eligibility"], "messages[2]", None)


class Receipt(BaseModel):
    total: float


class Notes(AgentState, total=False):
    notes: Annotated[list[str], operator.add]


def test_errors_doubts_questions_updates_and_direct_values_of_tools_are_replayed(stored, tmp_path):
    ran = []

    def act(how: str):
        ran.append(how)
        if how in ("fail", "unsure"):
            raise {"fail": KeyError, "unsure": OutcomeUnknownError}[how](how)
        update = {"notes": [how], "messages": [UserMessage("See this.")]}
        return Ask("Which?") if how == "ask" else ToolResult(how, update=update)

    @tool(return_direct=True)
    def receipt() -> Receipt:
        ran.append("receipt")
        return Receipt(total=1.5)

    calls = [ToolCall("act", {"how": how}) for how in ("note", "fail", "unsure", "ask", "more")]
    graph = tool_loop(ScriptedModel([calls, ToolCall("receipt")]), [act, receipt], state=Notes, on_tool_error="raise")
    runtime = stored.runtime(graph)
    pauses = runtime.run("Go", thread="t").pauses
    answers = {pause.id: GiveUp() if pause.kind == "in_doubt" else "This." for pause in pauses}
    with pytest.raises(NodeError):
        runtime.resume("t", answers)
    run, count = runtime.resume("t"), len(ran)
    runtime.export_threads(tmp_path / "t.jsonl")
    result = replay(graph, tmp_path / "t.jsonl")
    assert (result.difference, result.run.state, len(ran)) == (None, run.state, count)
    assert (result.run.output, result.run.state["notes"]) == (Receipt(total=1.5), ["note", "more"])


def test_agent_tools_are_entered_and_differ_inside(stored):
    def office(bank, most):
        paying = AssistantMessage(tool_calls=[pay_call(80)], usage=Usage(5, 1))
        clerk = tool_loop(rounds(paying, "Paid."), [bank.pay], approve=["pay"])
        clerk.insert_before("approval", "limit", limit(most))
        asks = [ToolCall("clerk", {"request": text}) for text in ("One", "Two")]
        return tool_loop(rounds(asks, "Done."), [agent_tool(clerk, "clerk", "Pays.")])

    runtime = stored.runtime(office(Bank(), 100))
    first, second = runtime.run("Go", thread="t").pauses
    run = runtime.resume("t", {first.id: Reject(), second.id: Approve()})
    result = replay(office(bank := Bank(), 100), runtime.runtime)
    assert (result.difference, result.run.state, bank.paid) == (None, run.state, [])
    assert result.played == ["model", "clerk/model", "clerk/tools"]
    difference = replay(office(bank, 50), runtime.runtime).difference
    assert (difference.where, difference.nodes) == (("clerk",), ["approval"])


def test_a_team_and_a_summary_are_replayed(stored):
    def graph(front, back, brief):
        desk = tool_loop(ScriptedModel(back)).insert_before(
            "model", "brief", Summarize(ScriptedModel(brief), above=2, keep=1)
        )
        return team({"front": tool_loop(ScriptedModel(front), [handoff("desk")]), "desk": desk})

    front = [AssistantMessage(tool_calls=[ToolCall("transfer_to_desk")], usage=Usage(3, 1))]
    back = [AssistantMessage(text, usage=Usage(7, 2)) for text in ("Hello.", "Bye.")]
    runtime = stored.runtime(graph(front, back, ["So far.", "Further."]))
    first, run = runtime.run("Hi", thread="t"), runtime.run("Thanks", thread="t")
    result = replay(graph([], [], []), runtime.runtime)
    assert (result.difference, result.run.state, first.state["usage"]) == (None, run.state, Usage(10, 3))


def test_an_unfinished_thread_is_replayed_as_far_as_it_went(stored):
    (runtime := stored.runtime(Bank().loop(1, 2, approve=["pay"]))).run("Pay", thread="t")
    assert replay(offline(Bank(), approve=["pay"]), runtime.runtime).difference is None
    assert "and the replay did not" in replay(offline(Bank()), runtime.runtime).difference.text


def test_cancels_updates_and_forks_are_replayed_where_they_came(stored):
    runtime = stored.runtime(Bank().loop(80, approve=["pay"]))
    runtime.cancel(runtime.run("Pay", thread="t").thread)
    run = runtime.run("Pay now", thread="t")
    runtime.update("t", {"messages": Overwrite(run.state["messages"][3:])})
    answer_all(runtime, run, Approve())
    approved = [each.id for each in runtime.history("t") if each.nodes == ["approval"]][-1]
    runtime.fork("t", approved, {"output": "Forked."}, to="f")
    fork = answer_all(runtime, runtime.resume("f"), Reject("Not twice."))
    assert results(fork) == ["A reviewer rejected this call. Not twice."]
    for thread in ("t", "f"):
        result = replay(offline(Bank(), approve=["pay"]), runtime.runtime, thread)
        assert (result.difference, result.run.state) == (None, runtime.get(thread).state)


def test_a_wrong_thread_or_node_is_named(recorded):
    graph = offline(Bank(), approve=["pay"])
    with pytest.raises(UnknownThreadError, match="'nope'"):
        replay(graph, recorded, "nope")
    with pytest.raises(GraphError, match="Did you mean 'tools'"):
        replay(graph, recorded, live=["tool"])
    with pytest.raises(ThreadError, match="no thread"):
        replay(graph, Runtime(graph))
    recorded.fork("t")
    with pytest.raises(ThreadError, match="several threads"):
        replay(graph, recorded)
