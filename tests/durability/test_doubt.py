"""Calls that started and left no result."""

import asyncio

import pytest

from stepgraph import (
    Approve,
    Context,
    Edit,
    GiveUp,
    NodeError,
    OutcomeUnknownError,
    PauseError,
    Reject,
    Respond,
    Retry,
    RunAgain,
    Runtime,
    StateError,
    StoreError,
    ToolCall,
    tool,
    tool_loop,
)
from tests.durability.support import Bank, Mortal, answer_all, line, output_of, results, rounds


def crashed(way, **options):
    """A bank whose payment of 80 was made by a process that died at once, on the thread "t"."""
    life = Mortal(way)
    bank = Bank(then=life.die)
    runtime = Runtime(bank.loop(80, **options), life.store)
    with pytest.raises(StoreError):
        answer_all(runtime, runtime.run("Pay", thread="t"), Approve())
    bank.then = lambda amount: None
    return bank


@pytest.mark.parametrize(
    ("answer", "paid", "result"),
    [
        (RunAgain(), [80, 80], "paid 80"),
        (Respond("It went through."), [80], "It went through."),
        ({"decision": "respond", "result": {"id": 7}}, [80], '{"id":7}'),
        (GiveUp(), [80], "The outcome of this call is unknown"),
    ],
)
def test_a_crash_in_a_call_asks_and_each_answer_settles_it(way, answer, paid, result):
    bank = crashed(way)
    (pause,) = way.runtime(bank.loop(80)).resume("t").pauses
    assert (pause.kind, pause.node, pause.value.arguments, bank.paid) == ("in_doubt", "tools", {"amount": 80}, [80])
    assert way.runtime(bank.loop(80)).resume("t").pauses == [pause]
    run = way.runtime(bank.loop(80)).resume("t", {pause.id: answer})
    assert (run.output, bank.paid, len(set(bank.keys))) == ("Done.", paid, 1)
    assert results(run)[0].startswith(result)


@pytest.mark.parametrize("answer", [Approve(), Reject(), Edit({}), {"decision": "approve"}, True, None])
def test_a_call_in_doubt_refuses_the_answers_to_an_approval(stored, answer):
    bank = crashed(stored, approve=["pay"])
    runtime = stored.runtime(bank.loop(80, approve=["pay"]))
    run = runtime.resume("t")
    with pytest.raises(PauseError, match=r"RunAgain\(\) or Respond\(\) or GiveUp\(\)"):
        answer_all(runtime, run, answer)
    assert (runtime.get("t").pauses, bank.paid) == (run.pauses, [80])


def test_an_idempotent_call_runs_again_unasked_with_the_same_key(way):
    bank = crashed(way, idempotent=True)
    assert way.runtime(bank.loop(80, idempotent=True)).resume("t").output == "Done."
    assert (bank.paid, len(set(bank.keys))) == ([80, 80], 1)


def test_a_crash_in_the_second_try_asks_again(stored):
    bank, life = crashed(stored), Mortal(stored)
    runtime, bank.then = Runtime(bank.loop(80), life.store), life.die
    first = runtime.resume("t")
    with pytest.raises(StoreError):
        answer_all(runtime, first, RunAgain())
    (again,) = stored.runtime(bank.loop(80)).resume("t").pauses
    assert (again.kind, again.id == first.pauses[0].id, bank.paid) == ("in_doubt", False, [80, 80])


def test_a_call_in_doubt_still_asks_after_its_tool_is_removed(stored):
    crashed(stored)
    runtime = stored.runtime(tool_loop(rounds(None, "Done.")))
    run = runtime.resume("t")
    assert [pause.kind for pause in run.pauses] == ["in_doubt"]
    assert results(answer_all(runtime, run, Respond({"id": 7}))) == ['{"id":7}']


def test_a_killed_writers_thread_is_stalled_and_resumable_at_once(db, spawn):
    code = "Runtime(Bank(lambda _: (print('paid'), input())).loop(80), sys.argv[1]).run('Pay', thread='t')"
    process, runtime = spawn(code, db), Runtime((bank := Bank()).loop(80), db)
    assert process.stdout.readline() == "paid\n"
    assert ([info.thread for info in runtime.threads("running")], runtime.threads("stalled")) == (["t"], [])
    process.kill()
    output_of(process, -9)
    assert ([info.thread for info in runtime.threads("stalled")], runtime.threads("running")) == (["t"], [])
    assert ([pause.kind for pause in runtime.resume("t").pauses], bank.paid) == (["in_doubt"], [])


@pytest.mark.parametrize("is_async", [False, True])
def test_a_timeout_is_in_doubt_and_never_retried(way, hold, is_async):
    def plain() -> str:
        hold()

    async def awaited() -> str:
        await asyncio.Event().wait()

    slow = tool(awaited if is_async else plain, name="slow", timeout=0.01, retry=3)
    model = rounds([ToolCall("slow"), ToolCall("pay", {"amount": 1})], "Done.")
    runtime = way.runtime(tool_loop(model, [slow, (bank := Bank()).pay]))
    run = runtime.run("Go", thread="t")
    hold.release()
    assert [(pause.kind, pause.value.name) for pause in run.pauses] == [("in_doubt", "slow")]
    assert (results(answer_all(runtime, run, Respond("Late."))), bank.paid) == (["Late.", "paid 1"], [1])


def test_an_idempotent_call_that_times_out_is_an_error_for_the_model(way, hold):
    run = way.runtime(Bank(hold).loop(1, idempotent=True, timeout=0.01)).run("Go")
    assert (run.output, results(run)) == ("Done.", ["TimeoutError: It took longer than 0.01 seconds."])


def test_a_node_may_say_that_its_outcome_is_unknown(stored):
    def send(_):
        raise OutcomeUnknownError

    runtime = stored.runtime(line(("send", send), "z", send={"repeatable": False}))
    run = runtime.run(thread="t")
    with pytest.raises(PauseError, match="'lgo'"):
        answer_all(runtime, run, Respond({"lgo": []}))
    assert answer_all(runtime, run, Respond({"log": ["mine"]})).state["log"] == ["mine", "z"]


def test_a_wrong_result_of_an_unrepeatable_node_leaves_it_in_doubt(stored):
    sent = []
    graph = line(("send", lambda _: sent.append(1) or {"log": 5}), send={"repeatable": False})
    with pytest.raises(StateError, match="'log'"):
        stored.runtime(graph).run(thread="t")
    assert ([pause.kind for pause in stored.runtime(graph).resume("t").pauses], sent) == (["in_doubt"], [1])


def test_an_unrepeatable_result_outlives_a_broken_router(stored):
    def graph(router):
        chain = line(("send", lambda _: sent.append(1) or {"log": ["sent"]}), "z", send={"repeatable": False})
        return chain.remove_edge("send", "z").add_conditional_edges("send", router, ["z"])

    sent = []
    with pytest.raises(NodeError, match="router"):
        stored.runtime(graph(lambda state: state["value"])).run(thread="t")
    assert (stored.runtime(graph(lambda _: "z")).resume("t").state["log"], sent) == (["sent", "z"], [1])


def test_a_key_is_the_same_across_retries_and_failures(way):
    keys = []

    def flaky(_, ctx: Context):
        keys.append(ctx.key)
        return {"value": 1 / (len(keys) > 2)}

    graph = line("a", ("child", line(("flaky", flaky), flaky={"retry": Retry(2, delay=0)})))
    with pytest.raises(NodeError):
        way.runtime(graph).run(thread="t")
    way.runtime(graph).resume("t")
    assert (len(keys), len(set(keys))) == (3, 1)


def test_keys_differ_between_calls_turns_threads_forks_and_reuses_of_a_name(stored):
    runtime = stored.runtime((bank := Bank()).loop(1, 1))
    for thread in ("t", "t", "u"):
        runtime.run("Pay", thread=thread)
    answer_all(runtime, runtime.resume(runtime.fork("t", at=2).thread), RunAgain())
    runtime.delete("u")
    runtime.run("Pay", thread="u")
    assert len(set(bank.keys)) == 10
