"""Bringing a LangGraph checkpointer's threads over."""

import asyncio
import operator
from contextlib import suppress
from typing import Annotated, TypedDict

import langchain.agents
import langgraph.graph
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from stepgraph import (
    END,
    START,
    AgentState,
    Approve,
    Ask,
    GraphError,
    Guard,
    Migration,
    Reject,
    Runtime,
    StateGraph,
    generate_key,
)
from stepgraph.interop import aimport_langgraph, import_langgraph
from tests.interop.shop import Shop, config, say
from tests.support.servers import Postgres

APPROVALS = {"batched": {"decisions": [{"type": "approve"}]}, "per_call": {"type": "approve"}}


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(params=["sqlite", "postgres"])
def saver(request, tmp_path):
    if request.param == "sqlite":
        with SqliteSaver.from_conn_string(str(tmp_path / "old.db")) as saver:
            yield saver
        return
    with Postgres() as server, PostgresSaver.from_conn_string(server.url()) as saver:
        saver.setup()
        yield saver


def approve(runtime, thread):
    return runtime.resume(thread, {pause.id: Approve() for pause in runtime.get(thread).pauses})


def test_finished_and_pending_threads_come_once_and_go_on(shop, saver, tmp_path):
    old = shop.old(saver)
    say(old, "done", "refund 5")
    old.invoke(Command(resume=APPROVALS["batched"]), config("done"))
    say(old, "waiting", "hello")
    say(old, "waiting", "refund 80")
    shop.ledger.clear()
    shop.model.calls = 0
    with shop.new(tmp_path / "new.db") as runtime:
        report = import_langgraph(old, runtime)
        assert str(report) == "Threads: 2 imported, 0 unchanged, 0 skipped."
        assert (shop.ledger, shop.model.calls, runtime.stranded()) == ([], 0, {})
        done, [pause] = runtime.get("done"), runtime.pauses()
        assert (done.status, done.output, done.metadata["user"]) == ("completed", "Said: Paid 5.", "u-1")
        assert (pause.thread, pause.kind, pause.value.arguments) == ("waiting", "approval", {"amount": 80})
        assert import_langgraph(old, runtime).unchanged == ["done", "waiting"]
        assert runtime.pauses() == [pause]
    with shop.new(tmp_path / "new.db") as runtime:
        assert approve(runtime, "waiting").output == "Said: Paid 80."
        assert import_langgraph(old, runtime).unchanged == ["done", "waiting"]
        assert sorted(shop.ledger, key=str) == [80, "looked"] and runtime.pauses() == []
        roles = [message.role for message in runtime.run("thanks", thread="done").state["messages"]]
        assert roles == ["user", "assistant", "tool", "tool", "assistant", "user", "assistant"]


def test_a_call_that_finished_beside_the_pending_one_does_not_run_again(shop):
    old, runtime = shop.old(InMemorySaver(), "per_call"), shop.new()
    say(old, "t", "refund 80")
    import_langgraph(old, runtime)
    approve(runtime, "t")
    assert shop.ledger == ["looked", 80]


def test_a_breakpoint_before_the_tools_becomes_an_approval(shop):
    old, runtime = shop.old(InMemorySaver(), None, interrupt_before=["tools"]), shop.new(approve=["look_up", "refund"])
    say(old, "t", "refund 80")
    assert import_langgraph(old, runtime).imported == ["t"]
    runtime.resume("t", {pause.id: Reject() for pause in runtime.pauses()})
    assert shop.ledger == [] and runtime.get("t").status == "completed"


@pytest.mark.parametrize("mode", APPROVALS)
def test_a_call_that_was_approved_and_may_have_run_is_not_offered_again(shop, mode):
    old, runtime = shop.old(InMemorySaver(), mode), shop.new()
    say(old, "t", "refund 80")
    shop.crashes = True
    with suppress(SystemExit):
        old.invoke(Command(resume=APPROVALS[mode]), config("t"))
    report = import_langgraph(old, runtime)
    assert "'refund', which may or may not have run" in report.notes["t"][0]
    run = runtime.get("t")
    assert run.status == "cancelled" and "unknown" in run.state["messages"][-1].content
    assert runtime.run("hello", thread="t").output == "Said: hello" and shop.ledger.count(80) == 1


def test_an_approval_that_the_new_graph_would_not_ask_for_stays_behind(shop):
    old = shop.old(InMemorySaver())
    say(old, "t", "refund 80")
    careless = shop.new(approve=())
    assert "approve=['refund']" in import_langgraph(old, careless).skipped["t"]
    guard = Guard(lambda call, ctx: None if call.arguments["amount"] <= ctx.deps else "Too much.", ["refund"])
    guarded = Runtime(shop.graph().insert_before("approval", "limit", guard))
    assert "Too much." in import_langgraph(old, guarded, deps=50).skipped["t"]
    assert careless.threads() == guarded.threads() == shop.ledger == []
    assert import_langgraph(old, guarded, deps=100).imported == ["t"]


def test_a_later_import_follows_langgraph_only_where_the_thread_is_untouched(shop):
    old, runtime = shop.old(InMemorySaver()), shop.new()
    for thread in ("untouched", "both"):
        say(old, thread, "refund 80")
    say(old, "taken", "hello")
    runtime.run("mine", thread="taken")
    import_langgraph(old, runtime)
    runtime.cancel("both")
    for thread in ("untouched", "both"):
        old.invoke(Command(resume=APPROVALS["batched"]), config(thread))
    report = import_langgraph(old, runtime)
    assert report.imported == ["untouched"] and runtime.pauses() == []
    assert "both in LangGraph and here" in report.skipped["both"] and "another thread" in report.skipped["taken"]
    assert (runtime.get("both").status, runtime.get("taken").output) == ("cancelled", "Said: mine")


def test_an_import_that_was_interrupted_is_finished_by_the_next(shop):
    old, stops = shop.old(InMemorySaver()), [KeyboardInterrupt]

    def check(call):
        if stops:
            raise stops.pop()

    runtime = Runtime(shop.graph().insert_before("approval", "check", Guard(check, ["refund"])))
    say(old, "t", "refund 80")
    with pytest.raises(KeyboardInterrupt):
        import_langgraph(old, runtime)
    assert import_langgraph(old, runtime).imported == ["t"] and len(runtime.pauses()) == 1


def test_the_wrong_old_graph_does_not_make_a_pending_thread_look_finished(shop):
    saver = InMemorySaver()
    say(shop.old(saver), "t", "refund 80")
    assert "middleware included" in import_langgraph(shop.old(saver, None), shop.new()).skipped["t"]


def test_a_turn_that_failed_at_the_model_can_be_resumed(shop):
    old, runtime = shop.old(InMemorySaver()), shop.new()
    shop.model.is_down = True
    with pytest.raises(ConnectionError):
        say(old, "t", "hello")
    shop.model.is_down = False
    assert "Resume it" in import_langgraph(old, runtime).notes["t"][0]
    assert runtime.get("t").status == "paused" and runtime.resume("t").output == "Said: hello"


def test_fields_and_memories_come_or_are_listed(shop):
    class Old(langchain.agents.AgentState):
        tier: str
        mood: str

    class New(AgentState, total=False):
        tier: str

    store = InMemoryStore()
    store.put(("users", "u-1"), "drink", {"text": "tea"})
    old, runtime = shop.old(InMemorySaver(), state_schema=Old, store=store), shop.new(state=New)
    say(old, "good", "hello", tier="gold", mood="calm")
    say(old, "misfit", "hello", tier=["gold"])
    report = import_langgraph(old, runtime)
    assert runtime.get("good").state["tier"] == "gold" and "'mood'" in report.notes["good"][0]
    assert "tier" in report.skipped["misfit"] and "Skipped 'misfit'" in str(report)
    assert runtime.memory.get(("users", "u-1"), "drink") == {"text": "tea"}
    assert (report.memories, import_langgraph(old, runtime).memories) == (1, 0)
    assert list(import_langgraph(old, runtime, threads=["nobody"]).skipped) == ["nobody"]


def test_a_graph_of_ones_own_with_a_delta_channel_and_a_question(saver):
    def extend(notes, writes):
        return [*notes, *(note for write in writes for note in write)]

    class Old(TypedDict):
        notes: Annotated[list, DeltaChannel(extend)]
        city: str

    class New(TypedDict, total=False):
        notes: Annotated[list[str], operator.add]
        city: str

    builder = langgraph.graph.StateGraph(Old).add_node("greet", lambda state: {"notes": ["greeted"]})
    builder.add_node("ask", lambda state: {"city": interrupt("Which city?")})
    old = builder.add_edge(START, "greet").add_edge("greet", "ask").compile(checkpointer=saver)
    for thread in ("asked", "answered"):
        old.invoke({"notes": ["begun"]}, config(thread))
    old.invoke(Command(resume="Oslo"), config("answered"))

    def new(asking):
        graph = StateGraph(New).add_node("greet", lambda state: {"notes": ["greeted again"]})
        graph.add_node(asking, lambda state: Ask("Which city?", into="city"))
        return Runtime(graph.add_edge(START, "greet").add_edge("greet", asking).add_edge(asking, END))

    assert "'ask', which the new graph lacks" in import_langgraph(old, new("asks")).skipped["asked"]
    report = import_langgraph(old, runtime := new("ask"))
    assert runtime.get("answered").state == {"notes": ["begun", "greeted"], "city": "Oslo"}
    assert "paused before 'ask'" in report.notes["asked"][0]
    [question] = runtime.resume("asked").pauses
    assert runtime.resume("asked", {question.id: "Lima"}).state == {"notes": ["begun", "greeted"], "city": "Lima"}


def test_the_runtimes_own_options_hold_for_imported_threads(shop):
    told, migrated = [], []
    migration = Migration("for older threads", state=lambda values: migrated.append(1) or values)
    old, runtime = shop.old(InMemorySaver()), Runtime(shop.graph(), migrations=[migration], on_pause=told.append)
    say(old, "t", "refund 80")
    import_langgraph(old, runtime)
    assert [pause.id for pause in told] == [pause.id for pause in runtime.pauses()] != []
    assert approve(runtime, "t").status == "completed" and migrated == []


def test_threads_are_sealed_as_they_come_into_a_store_with_a_key(shop, tmp_path):
    old = shop.old(InMemorySaver())
    say(old, "t", "refund 80 marker-4711")
    with Runtime(shop.graph(), tmp_path / "new.db", key=generate_key()) as runtime:
        import_langgraph(old, runtime)
        assert approve(runtime, "t").output == "Said: Paid 80."
    assert not any(b"marker-4711" in file.read_bytes() for file in tmp_path.iterdir())


def test_a_pause_inside_a_subgraph_or_a_sub_agent_is_listed(shop):
    inner = shop.old(None)

    @tool
    def refund(amount: int) -> str:
        """Ask the billing agent."""
        return inner.invoke({"messages": [f"refund {amount}"]})["messages"][-1].text

    delegating = langchain.agents.create_agent(shop.model, [shop.tools[0], refund], checkpointer=InMemorySaver())
    builder = langgraph.graph.StateGraph(langgraph.graph.MessagesState).add_node("billing", inner)
    nesting = builder.add_edge(START, "billing").compile(checkpointer=InMemorySaver())
    for old, reason in [(delegating, "inside a sub-agent"), (nesting, "inside the subgraph 'billing'")]:
        say(old, "t", "refund 80")
        assert reason in import_langgraph(old, shop.new()).skipped["t"]


def test_an_async_checkpointer(shop, tmp_path):
    async def move():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "old.db")) as saver:
            old = shop.old(saver)
            await old.ainvoke({"messages": ["refund 80"]}, config("t"))
            return await aimport_langgraph(old, shop.new())

    assert asyncio.run(move()).imported == ["t"]


def test_wrong_arguments_are_refused(shop):
    with pytest.raises(GraphError, match="checkpointer="):
        import_langgraph(shop.old(None), shop.new())
    with pytest.raises(GraphError, match="got InMemorySaver"):
        import_langgraph(InMemorySaver(), shop.new())
    with pytest.raises(GraphError, match="writes to a Runtime"):
        import_langgraph(shop.old(InMemorySaver()), shop.graph())


@pytest.mark.parametrize("ids", [("call_0", "call_1"), ("same", "same"), ("", "")])
def test_calls_keep_their_results_though_the_providers_ids_repeat_or_are_empty(shop, ids):
    old, runtime = shop.old(InMemorySaver(), None), shop.new()
    calls = [{"name": "refund", "args": {"amount": amount}, "id": id} for amount, id in enumerate(ids)]
    messages = []
    for _ in range(2):
        messages += [HumanMessage("Pay."), AIMessage("", tool_calls=calls)]
        messages += [ToolMessage(f"Paid {amount}.", tool_call_id=id) for amount, id in enumerate(ids)]
    old.update_state(config("t"), {"messages": messages}, as_node="tools")
    assert import_langgraph(old, runtime).notes == {"t": ["Its turn is unfinished. Resume it to go on."]}
    imported = runtime.get("t").state["messages"]
    call_ids = [call.id for message in imported if message.role == "assistant" for call in message.tool_calls]
    assert [message.call_id for message in imported if message.role == "tool"] == call_ids
    assert len(set(call_ids)) == 4
    assert (runtime.resume("t").output, shop.ledger) == ("Said: Paid 1.", [])
