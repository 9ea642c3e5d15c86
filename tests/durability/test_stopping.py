"""Each way of stopping a run leaves an honest status and a thread that can go on."""

import asyncio
import itertools
import signal
from contextlib import aclosing, closing, suppress

import pytest

from stepgraph import (
    Approve,
    Ask,
    PauseClosedError,
    Respond,
    RunAgain,
    Runtime,
    ThreadError,
    ToolCall,
    UnknownThreadError,
    agent_tool,
    tool_loop,
)
from stepgraph.testing import ScriptedModel
from tests.durability.support import PATIENCE, Bank, Mortal, answer_all, line, output_of, pay_call, results, rounds

UNKNOWN = "The outcome of this call is unknown: it was interrupted, and may or may not have had its effect."
NOT_RUN = "This call was not run: the turn was cancelled."


def recover(runtime, bank, thread):
    """Finish a thread of `bank.loop(1, 2)`, check it, and return the calls that were in doubt."""
    run, doubts = runtime.run("Pay", thread=thread, request_id="r"), []
    assert run.status in ("stalled", "completed")
    while (run := runtime.resume(thread)).pauses:
        doubts += (amounts := [pause.value.arguments["amount"] for pause in run.pauses])
        answers = [Respond(f"paid {amount}") if amount in bank.paid else RunAgain() for amount in amounts]
        runtime.resume(thread, {pause.id: answer for pause, answer in zip(run.pauses, answers, strict=True)})
    assert (run.output, results(run), sorted(bank.paid)) == ("Done.", ["paid 1", "paid 2"], [1, 2])
    return doubts


def test_cancel_keeps_the_finished_call_and_is_honest_about_the_hanging_one(way, hold, aside):
    model = ScriptedModel([[pay_call(1), pay_call(2)], "Sorry."])
    graph = tool_loop(model, [Bank(lambda amount: amount == 2 and hold()).pay], parallel=False)
    first = aside(way.runtime(graph).run, "Pay", thread="t")
    hold.reached()
    cancelled = way.runtime(graph).cancel("t")
    assert (cancelled.status, results(cancelled)) == ("cancelled", ["paid 1", UNKNOWN])
    run = way.runtime(graph).run("What happened?", thread="t")
    hold.release()
    assert (first.result().status, first.result().state) == ("cancelled", cancelled.state)
    assert [message.role for message in model.requests[-1].messages] == ["user", "assistant", "tool", "tool", "user"]
    assert way.runtime(graph).get("t").state == run.state


def test_cancel_says_that_a_call_which_never_started_did_not_run(stored, hold, aside):
    graph = tool_loop(rounds([pay_call(1), pay_call(2)]), [Bank(hold).pay], parallel=False)
    aside(stored.runtime(graph).run, "Pay", thread="t")
    hold.reached()
    assert results(stored.runtime(graph).cancel("t")) == [UNKNOWN, NOT_RUN]


def test_cancel_from_another_process_stops_an_async_tool_that_hangs(db, spawn):
    code = """
        import asyncio
        async def pay(amount: int):
            print("started")
            try:
                await asyncio.Event().wait()
            finally:
                print("stopped")
        runtime = Runtime(tool_loop(rounds([pay_call(1)]), [pay]), sys.argv[1])
        print(asyncio.run(runtime.arun("Pay", thread="t")).status)
    """
    process = spawn(code, db)
    assert process.stdout.readline() == "started\n"
    assert results(Runtime(Bank().loop(1), db).cancel("t")) == [UNKNOWN]
    assert output_of(process) == ["stopped", "cancelled"]


def test_cancel_lets_open_pauses_lapse(stored):
    runtime = stored.runtime((bank := Bank()).loop(1, approve=["pay"]))
    paused = runtime.run("Pay", thread="t")
    run = runtime.cancel("t")
    assert (run.pauses, runtime.pauses(), results(run)) == ([], [], [NOT_RUN])
    with pytest.raises(PauseClosedError):
        answer_all(runtime, paused, Approve())
    with pytest.raises(ThreadError, match="was cancelled"):
        runtime.resume("t")
    assert (runtime.cancel("t").checkpoint, bank.paid) == (run.checkpoint, [])


def test_cancel_keeps_what_a_child_graph_wrote_and_closes_an_agents_call(stored):
    runtime = stored.runtime(line("a", ("child", line("b", ("ask", lambda _: Ask("?", into="value"))))))
    runtime.run(thread="t")
    assert runtime.cancel("t").state == runtime.get("t").state == {"log": ["a", "b"]}
    clerk = agent_tool(Bank().loop(1, approve=["pay"]), "clerk", "Pays.")
    runtime = stored.runtime(tool_loop(rounds([ToolCall("clerk", {"request": "Pay"})]), [clerk]))
    assert results(runtime.cancel(runtime.run("Go", thread="u").thread)) == [UNKNOWN]


def test_cancel_leaves_a_completed_thread_and_names_an_unknown_one(stored):
    runtime = stored.runtime(line("a"))
    assert runtime.cancel(runtime.run(thread="t").thread).status == "completed"
    with pytest.raises(UnknownThreadError):
        runtime.cancel("nope")


def test_stop_ends_the_run_after_its_step(way):
    runtime = way.runtime((bank := Bank(lambda _: runtime.stop("t"))).loop(1, 2))
    run = runtime.run("Pay", thread="t")
    assert (run.status, run.next, results(run)) == ("stalled", ["model"], ["paid 1", "paid 2"])
    assert (runtime.get("t").status, runtime.resume("t").output, sorted(bank.paid)) == ("stalled", "Done.", [1, 2])
    assert runtime.run("Pay", thread="other").status == "completed"


def test_stop_reaches_into_a_child_graph(way):
    runtime = way.runtime(line(("child", line(("stop", lambda _: runtime.stop()), "b")), "c"))
    assert (runtime.run(thread="t").status, runtime.resume("t").state["log"]) == ("stalled", ["b", "c"])


@pytest.mark.parametrize("call", ["runtime.run('Pay', thread='t')", "asyncio.run(runtime.arun('Pay', thread='t'))"])
def test_ctrl_c_frees_the_thread_and_leaves_the_hanging_call_in_doubt(db, spawn, call):
    code = f"""
        import asyncio, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        runtime = Runtime(Bank(lambda _: (print("paid"), Hold()())).loop(1), sys.argv[1])
        try:
            {call}
        except KeyboardInterrupt:
            print(runtime.get("t").status, runtime.resume("t").pauses[0].kind)
    """
    process = spawn(code, db)
    assert process.stdout.readline() == "paid\n"
    process.send_signal(signal.SIGINT)
    assert output_of(process) == ["stalled", "in_doubt"]


def test_ctrl_c_at_any_write_leaves_a_thread_that_can_go_on(stored):
    def interrupt(number):
        if number == at:
            raise KeyboardInterrupt

    for at in itertools.count():
        life, bank = Mortal(stored), Bank()
        life.before = interrupt
        runtime = Runtime(bank.loop(1, 2), life.store, max_concurrency=1)
        with suppress(KeyboardInterrupt):
            runtime.run("Pay", thread=f"t{at}", request_id="r")
            break
        recover(runtime, bank, f"t{at}")
    assert at > 5


def test_a_task_that_is_cancelled_at_any_await_leaves_a_thread_that_can_go_on(stored):
    class Cancelling:
        """Cancels the task that awaits it when the coroutine is suspended for the `at`-th time."""

        def __init__(self, coroutine):
            self.steps, self.count = coroutine.__await__(), itertools.count()
            self.send = lambda value: self.counted(self.steps.send(value))
            self.throw = lambda *error: self.counted(self.steps.throw(*error))

        def counted(self, future):
            if next(self.count) == at:
                asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
            return future

        def __await__(self):
            return self

        def __next__(self):
            return self.send(None)

    async def pay(amount: int) -> str:
        await asyncio.sleep(0)
        bank.paid.append(amount)
        await asyncio.sleep(0)
        return f"paid {amount}"

    async def run():
        await Cancelling(runtime.arun("Pay", thread=f"t{at}", request_id="r"))

    for replies in ([[pay_call(1), pay_call(2)]], [pay_call(1), pay_call(2)]):
        runtime = stored.runtime(tool_loop(rounds(*replies, "Done."), [pay]))
        for at in itertools.count():
            bank = Bank()
            with suppress(asyncio.CancelledError):
                asyncio.run(run())
                break
            recover(runtime, bank, f"t{at}")
        assert at > 0
        runtime.prune(keep=0)


def take(runtime, thread, count):
    with closing(runtime.stream("Pay", thread=thread, request_id="r")) as events:
        return list(itertools.islice(events, count))[-1]


async def atake(runtime, thread, count):
    async with aclosing(runtime.astream("Pay", thread=thread, request_id="r")) as events:
        return [await anext(events) for _ in range(count)][-1]


@pytest.mark.parametrize("reader", [take, lambda *arguments: asyncio.run(atake(*arguments))], ids=["sync", "async"])
def test_a_stream_dropped_at_any_event_leaves_no_call_in_doubt(stored, reader, monkeypatch):
    monkeypatch.setattr("stepgraph.runtime.engine.GRACE_SECONDS", PATIENCE)
    for count in itertools.count(1):
        runtime = stored.runtime((bank := Bank()).loop(1, 2))
        last = reader(runtime.runtime, f"t{count}", count)
        assert recover(runtime, bank, f"t{count}") == []
        if last.type == "finished":
            break
    assert count > 12


def test_a_stream_that_is_simply_forgotten_frees_its_thread(stored):
    runtime = stored.runtime(line("a", "b"))

    async def forget():
        async for _ in runtime.astream(thread="async"):
            break

    for _ in runtime.stream(thread="sync"):
        break
    asyncio.run(forget())
    assert [runtime.resume(info.thread).state["log"] for info in runtime.threads("stalled")] == [["a", "b"]] * 2
