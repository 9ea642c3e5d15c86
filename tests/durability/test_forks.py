"""A fork is a thread of its own, on which nothing that was approved elsewhere runs unasked."""

import pytest

from stepgraph import (
    END,
    START,
    Approval,
    Approve,
    Ask,
    Edit,
    NodeError,
    PauseClosedError,
    Reject,
    Send,
    StateError,
    StateGraph,
    ThreadError,
    ToolCall,
    agent_tool,
    tool_loop,
)
from tests.durability.support import Bank, Log, answer_all, line, results, rounds


def test_a_fork_goes_on_from_its_checkpoint_and_leaves_its_source_alone(way):
    graph = line("a", "b", "c")
    source = way.runtime(graph).run(thread="t", metadata={"shop": 1}, request_id="r")
    fork = way.runtime(graph).fork("t", 1, {"log": ["mine"]}, to="f")
    assert (fork.status, fork.pauses, fork.next, fork.metadata) == ("paused", [], ["b"], {"shop": 1})
    runtime = way.runtime(graph)
    assert runtime.resume("f").state["log"] == ["a", "mine", "b", "c"]
    assert [each.kind for each in runtime.history("f")] == ["turn", "step", "fork", "update", "step", "step"]
    assert (runtime.get("t").state, runtime.get("t").checkpoint) == (source.state, source.checkpoint)
    assert runtime.run(thread="f", request_id="r").turn == 6


def test_a_fork_at_an_answered_pause_asks_afresh_and_can_reject(way):
    runtime = way.runtime((bank := Bank()).loop(80, approve=["pay"]))
    paused = runtime.run("Pay", thread="t")
    answer_all(runtime, paused, Approve())
    fork = runtime.resume(runtime.fork("t", paused.checkpoint).thread)
    with pytest.raises(PauseClosedError):
        runtime.resume(fork.thread, {paused.pauses[0].id: Approve()})
    assert (results(answer_all(runtime, fork, Reject())), bank.paid) == (["A reviewer rejected this call."], [80])


def one_gate(bank):
    return bank.loop(80, approve=["pay"])


def two_gates(bank):
    return one_gate(bank).insert_before("tools", "boss", Approval())


def clerk(bank):
    return tool_loop(rounds(ToolCall("clerk", {"request": "Pay"}), "Done."), [agent_tool(one_gate(bank), "clerk", "")])


def child(bank):
    graph = StateGraph((loop := one_gate(bank)).schema.kind, input="messages").add_node("loop", loop)
    return graph.add_edge(START, "loop").add_edge("loop", END)


@pytest.mark.parametrize("answer", [Approve(), Edit({"amount": 70})], ids=["approved", "edited"])
@pytest.mark.parametrize("build", [one_gate, two_gates, clerk, child])
def test_no_fork_at_any_checkpoint_pays_unasked(stored, build, answer):
    runtime = stored.runtime(build(bank := Bank()))
    run = answer_all(runtime, runtime.run("Pay", thread="t"), answer)
    while run.pauses:
        run = answer_all(runtime, run, Approve())
    asked = []
    for checkpoint in runtime.history("t"):
        for fork in (first := runtime.fork("t", checkpoint.id), runtime.fork(first.thread)):
            asked.append([pause.node for pause in runtime.resume(fork.thread).pauses])
            assert len(bank.paid) == 1, checkpoint
    assert asked == sorted(asked, reverse=True)
    assert set(map(tuple, asked)) == {("approval",), ()}


def test_a_fork_is_whole_after_its_source_has_gone_on_and_been_removed(stored):
    runtime = stored.runtime(line("a", "b"))
    for thread, remove in (("t", lambda: runtime.delete("t")), ("u", lambda: runtime.prune(keep=0))):
        runtime.run({"value": thread}, thread=thread)
        runtime.resume(runtime.fork(thread, 1, to="f").thread)
        runtime.run({"log": ["source"]}, thread=thread)
        runtime.run({"log": ["fork"]}, thread="f", steps=1)
        remove()
        reopened = stored.runtime(line("a", "b"))
        assert [info.thread for info in reopened.threads()] == ["f"]
        assert reopened.resume("f").state == {"log": ["a", "b", "fork", "a", "b"], "value": thread}
        assert [len(each.state["log"]) for each in reopened.history("f")] == [0, 1, 1, 2, 3, 4, 5]
        reopened.delete("f")


def test_a_fork_keeps_sends_a_waiting_join_and_a_handled_error(stored):
    graph = StateGraph(Log).add_node("bad", lambda _: 1 / 0, on_error="sorry").add_edge("bad", END)
    graph.add_node("sorry", lambda _, ctx: {"log": [str(ctx.error)]}).add_edge("sorry", "meet")
    graph.add_node("sent", lambda item: {"log": [repr(item)]}).add_edge("sent", "meet")
    graph.add_node("meet", lambda _: {"log": ["meet"]}).add_edge("meet", END)
    graph.add_conditional_edges(START, lambda _: ["bad", Send("sent", (1,)), Send("sent", 2)], ["bad", "sent"])
    runtime = stored.runtime(graph)
    run = runtime.run(thread="t")
    forks = [runtime.resume(runtime.fork("t", at).thread) for at in range(run.checkpoint + 1)]
    assert [(fork.state, fork.path) for fork in forks] == [(run.state, run.path)] * 4


def test_a_fork_of_a_failed_or_cancelled_thread_can_go_on(stored):
    runtime = stored.runtime(line("a", ("divide", lambda state: {"value": 1 / state["value"]})))
    with pytest.raises(NodeError):
        runtime.run({"value": 0}, thread="t")
    fork = runtime.fork("t", update={"value": 2})
    assert (fork.error, runtime.resume(fork.thread).state["value"]) == (None, 0.5)
    runtime.cancel("t")
    assert runtime.run({"value": 4}, thread=runtime.fork("t").thread).state["value"] == 0.25


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"at": 99}, ThreadError, "no checkpoint 99"),
        ({"at": -1}, ThreadError, "no checkpoint -1"),
        ({"at": 3}, ThreadError, "inside a child graph. Fork at 1"),
        ({"to": "t"}, ThreadError, "already a thread 't'"),
        ({"update": {"lgo": []}}, StateError, "Did you mean 'log'"),
    ],
)
def test_a_refused_fork_leaves_nothing(stored, options, error, message):
    runtime = stored.runtime(line("a", ("child", line("b", ("ask", lambda _: Ask("?", into="value"))))))
    run = runtime.run(thread="t")
    with pytest.raises(error, match=message):
        runtime.fork("t", **options)
    assert [(info.thread, info.pauses) for info in runtime.threads()] == [("t", run.pauses)]
