"""Updates, forks and deploys that meet a step which is partly done."""

import asyncio

import pytest

from stepgraph import END, Approve, Ask, Command, Migration, NodeError, Overwrite, StateError, ToolCall, tool_loop
from stepgraph.testing import ScriptedModel
from tests.graphs.kit import fail, say, wired


def pay() -> str:
    return "paid"


def agent(function=pay, **options):
    model = ScriptedModel(lambda seen: seen[-1].content if seen[-1].role == "tool" else ToolCall(function.__name__))
    return tool_loop(model, [function], **options)


def ask(_):
    return Ask("?", into="answer")


def test_an_open_call_cannot_be_edited_out_of_the_messages(stored):
    runtime = stored.runtime(agent(approve=["pay"]))
    run = runtime.run("Pay", thread="t")
    for change in (runtime.update, lambda thread, changes: runtime.fork(thread, update=changes)):
        with pytest.raises(StateError, match="Answer with Edit or Reject"):
            change("t", {"messages": Overwrite(["Never mind"])})
    runtime.update("t", {"messages": Overwrite(["Pay now", *run.state["messages"][1:]])})
    assert runtime.answer(run, Approve()).output == "paid"


def test_an_update_cannot_silently_miss_the_items_of_a_failed_step(stored):
    runtime = stored.runtime(wired("START a END", a=(lambda item: {"n": int(item)}, {"each": lambda it: it["log"]})))
    with pytest.raises(NodeError):
        runtime.run({"log": ["x"]}, thread="t")
    with pytest.raises(StateError, match="Use fork"):
        runtime.update("t", {"log": Overwrite(["1"])})
    assert runtime.resume(runtime.fork("t", update={"log": Overwrite(["1"])}).thread).state["n"] == 1


def test_a_fork_asks_again_when_a_node_follows_the_approval(stored):
    runtime = stored.runtime(agent(approve=["pay"]).insert_after("approval", "audit", lambda _: None))
    runtime.answer(runtime.run("Pay", thread="t"), Approve())
    at = next(each.id for each in runtime.history("t") if each.nodes == ["approval"])
    assert [pause.kind for pause in runtime.resume(runtime.fork("t", at=at).thread).pauses] == ["approval"]


def test_a_failure_whose_error_edge_is_gone_is_run_again(stored):
    old = wired("START q END, START a z END, h END", q=ask, a=(fail, {"on_error": "h"}))
    run = stored.runtime(old).run(thread="t")
    new = wired("START q END, START a z END", q=ask, a=say("fixed"))
    assert stored.runtime(new).answer(run, "yes").state["log"] == ["fixed", "z"]


def test_a_goto_whose_target_was_renamed_finds_its_way(stored):
    def graph(to):
        return wired(f"START q END, START a, {to} END", q=ask, a=(lambda _: Command(goto=to), {"goto": [to, END]}))

    run = stored.runtime(graph("b")).run(thread="t")
    runtime = stored.runtime(graph("c"), migrations=[Migration("rename", nodes={"b": "c"})])
    assert runtime.answer(run, "yes").state["log"] == ["c"]


def test_a_cancelled_job_inside_a_tool_is_that_tools_error(way):
    async def fetch() -> str:
        job = asyncio.ensure_future(asyncio.sleep(9))
        job.cancel()
        return await job

    assert way.runtime(agent(fetch)).run("Go").output == "RuntimeError: Something that it awaited was cancelled."
