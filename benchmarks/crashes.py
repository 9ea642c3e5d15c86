"""Kill runs with SIGKILL, race two processes for one thread, and count what was repeated or lost.

    python benchmarks/crashes.py [--kills 500] [--races 200] [--seed 1] [--store URL] [--careless] [--forgetful]

Everything that a model or a tool does is first written to a ledger, a plain file that the store knows nothing of, and
the store is then audited against it. The seed fixes which round each kill aims at and how long it waits; the exact
instruction that it hits is up to the scheduler. The exit status is 1 if anything was repeated or lost, as it
must be under --careless or --forgetful, which plant a fault.
"""

import argparse
import asyncio
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from stepgraph import (
    Approve,
    Context,
    PauseError,
    Respond,
    RunAgain,
    Runtime,
    ThreadBusyError,
    ToolCall,
    UnknownThreadError,
    tool,
    tool_loop,
)
from stepgraph.testing import ScriptedModel

ROUNDS = 10
TOOLS = ("pay", "send", "reserve")
WORK_SECONDS = 0.001
AIM_SECONDS = 0.008
"""A kill comes up to this long after a model call begins, which is longer than a round takes."""
PATIENCE = 120
FAULTS = ("repeated effects", "lost steps", "lost messages")


class Ledger:
    """The outside world. A line is written with one system call, so a kill cannot tear it."""

    def __init__(self, folder, thread):
        self.path = Path(folder, thread)

    def write(self, *words):
        with self.path.open("ab", buffering=0) as file:
            file.write(" ".join(map(str, words)).encode() + b"\n")

    def read(self, kind):
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [words[1:] for words in map(str.split, lines) if words[0] == kind]


def shop(folder, on_round=lambda number: None):
    """Ten rounds of three parallel calls. The first message names the thread."""

    def work(name, number, ctx, key):
        ledger = Ledger(folder, ctx.thread)
        ledger.write("saw", len(ctx.state["messages"]))
        time.sleep(random.uniform(0, WORK_SECONDS))
        ledger.write("effect", f"{name}-{number}", key)
        time.sleep(random.uniform(0, WORK_SECONDS))
        return f"{name}-{number}"

    def pay(number: int, ctx: Context) -> str:
        return work("pay", number, ctx, os.urandom(8).hex())

    def send(number: int, ctx: Context) -> str:
        return work("send", number, ctx, os.urandom(8).hex())

    @tool(idempotent=True)
    def reserve(number: int, ctx: Context) -> str:
        # Like a service that honours idempotency keys: only a second key is a second effect.
        return work("reserve", number, ctx, ctx.key)

    def reply(messages):
        number = len(messages) // (1 + len(TOOLS))
        Ledger(folder, messages[0].content).write("saw", len(messages))
        on_round(number)
        return [ToolCall(name, {"number": number}) for name in TOOLS] if number < ROUNDS else "Done."

    return tool_loop(ScriptedModel(reply), [pay, send, reserve])


def call(runtime, mode, action, *arguments, **options):
    """`run` or `resume`, in one of the three ways."""
    if mode == "async":
        return asyncio.run(getattr(runtime, "a" + action)(*arguments, **options))
    if mode == "stream":
        return list((runtime.stream if action == "run" else runtime.stream_resume)(*arguments, **options))[-1].run
    return getattr(runtime, action)(*arguments, **options)


def finish(runtime, mode, ledger, thread, careless):
    """Resume to the end, as an operator would: look each call in doubt up in the ledger before answering."""
    run = call(runtime, mode, "resume", thread)
    while run.pauses:
        done, answers = {name for name, _ in ledger.read("effect")}, {}
        for pause in run.pauses:
            name = f"{pause.value.name}-{pause.value.arguments['number']}"
            ledger.write("doubt", pause.id, name in done)
            answers[pause.id] = Respond(name) if name in done and not careless else RunAgain()
        run = call(runtime, mode, "resume", thread, answers)
    return run


def victim(options, thread, mode, is_new, aim, pipe):
    def on_round(number):
        if number >= aim:
            pipe.send(number)

    runtime = Runtime(shop(options.folder, on_round), options.store)
    if is_new:
        call(runtime, mode, "run", thread, thread=thread)
    else:
        finish(runtime, mode, Ledger(options.folder, thread), thread, options.careless)
    pipe.send("finished")
    time.sleep(PATIENCE)


def kill(processes, chance, options, thread, *, is_new):
    ours, theirs = processes.Pipe(duplex=False)
    mode, aim = chance.choice(["blocking", "async", "stream"]), chance.randrange(ROUNDS)
    process = processes.Process(target=victim, args=(options, thread, mode, is_new, aim, theirs))
    process.start()
    theirs.close()
    with ours:
        try:
            if not ours.poll(PATIENCE):
                raise TimeoutError(f"The run of {thread} made no progress.")
            ours.recv()
            time.sleep(chance.uniform(0, AIM_SECONDS))
        finally:
            process.kill()
            process.join()
    if process.exitcode != -signal.SIGKILL:
        raise RuntimeError(f"The run of {thread} ended by itself, with status {process.exitcode}.")


def once_free(runtime, thread):
    """The thread, once the store has noticed that its writer is dead."""
    deadline = time.monotonic() + PATIENCE
    while (run := runtime.get(thread)).status == "running":
        if time.monotonic() > deadline:
            raise TimeoutError(f"{thread} still counts as running.")
        time.sleep(0.05)
    return run


def forget(runtime, thread):
    """Leave a thread with its first checkpoint only, like a store that had acknowledged commits it never made."""
    fork = runtime.fork(thread, at=0).thread
    runtime.delete(thread)
    return runtime.fork(fork, to=thread)


def audit_kill(run, ledger, tally):
    """Whatever a model or a tool was shown had been committed, so it must have survived."""
    tally["kills inside a run" if run.status != "completed" else "kills that came too late"] += 1
    tally["lost steps"] += max(int(count) for (count,) in ledger.read("saw")) > len(run.state["messages"])


def audit_end(run, earlier, ledger, tally):
    wanted = [f"{name}-{number}" for number in range(ROUNDS) for name in TOOLS]
    effects = Counter(name for name, _ in set(map(tuple, ledger.read("effect"))))
    messages = run.state["messages"]
    tally["repeated effects"] += sum(count - 1 for count in effects.values())
    tally["lost steps"] += sum(name not in effects for name in wanted)
    tally["lost steps"] += run.path != ["model", "eligibility", "tools"] * ROUNDS + ["model", "eligibility"]
    tally["lost messages"] += [message.content for message in messages if message.role == "tool"] != wanted
    tally["lost messages"] += sum(messages[: len(before)] != before for before in earlier)
    tally["idempotent calls run again with their key"] += len(ledger.read("effect")) - effects.total()
    for had_effect in dict(ledger.read("doubt")).values():
        tally[f"calls in doubt that had {'had' if had_effect == 'True' else 'not had'} their effect"] += 1


def kills(processes, chance, options, tally):
    """In batches, so that a store which frees a thread only after some seconds is waited for once a batch."""
    with Runtime(shop(options.folder), options.store) as runtime:
        while (left := options.kills - tally["kills inside a run"]) > 0:
            threads = [f"kill-{os.urandom(6).hex()}" for _ in range(min(options.batch, (left * 3 + 3) // 4))]
            seen = {thread: [] for thread in threads}
            # A third are killed a second time, while they recover.
            for is_new, chosen in ((True, threads), (False, threads[: min(len(threads) // 3, left - len(threads))])):
                for thread in chosen:
                    kill(processes, chance, options, thread, is_new=is_new)
                for thread in chosen:
                    run = once_free(runtime, thread)
                    seen[thread].append(run.state["messages"])
                    run = forget(runtime, thread) if options.forgetful else run
                    audit_kill(run, Ledger(options.folder, thread), tally)
            for thread, earlier in seen.items():
                ledger = Ledger(options.folder, thread)
                finish(runtime, "blocking", ledger, thread, options.careless)
                audit_end(runtime.get(thread), earlier, ledger, tally)


def desk(folder):
    def pay(ctx: Context) -> str:
        Ledger(folder, ctx.thread).write("effect", "pay")
        return "paid"

    def reply(messages):
        time.sleep(WORK_SECONDS)
        return ToolCall("pay") if messages[-1].content == "Pay" else "Noted."

    return tool_loop(ScriptedModel(reply), [pay], approve=["pay"])


def private_copy(runtime, folder, thread):
    """Like a store that shows no writer what another has written."""
    copy, file = runtime.replace(store=None), Path(folder, f"copy-{os.getpid()}")
    with suppress(UnknownThreadError):
        runtime.export_threads(file, thread)
        copy.import_threads(file)
    return copy


def racer(options, barrier, pipe):
    shared = Runtime(desk(options.folder), options.store)
    for action, arguments, keywords, delay in iter(pipe.recv, None):
        thread = keywords.get("thread", arguments[0])
        runtime = private_copy(shared, options.folder, thread) if options.forgetful else shared
        barrier.wait(PATIENCE)
        time.sleep(delay)
        try:
            pipe.send(getattr(runtime, action)(*arguments, **keywords).status)
        except (ThreadBusyError, PauseError) as error:
            pipe.send(type(error).__name__)


def race(runtime, pipes, chance, options, kind, tally):
    """Both send the same approval, or each sends a message, with `if_busy` set to `kind`."""
    thread, texts = f"race-{os.urandom(6).hex()}", ["first", "second"]
    if kind == "approve":
        (pause,) = runtime.run("Pay", thread=thread).pauses
        orders = [("resume", (thread, {pause.id: Approve()}), {})] * 2
    else:
        if chance.random() < 0.5 or options.forgetful:
            runtime.run("Hello", thread=thread)
        orders = [("run", (text,), {"thread": thread, "if_busy": kind}) for text in texts]
    for pipe, order in zip(pipes, orders, strict=True):
        pipe.send((*order, chance.uniform(0, WORK_SECONDS)))
    outcomes = [pipe.recv() for pipe in pipes]
    won, run = outcomes.count("completed"), runtime.get(thread)
    tally.update({"races": 1, "racers refused as busy": outcomes.count("ThreadBusyError")})
    tally["lost steps"] += run.status != "completed" or won < (2 if kind == "wait" else 1)
    if kind == "approve":
        payments = len(Ledger(options.folder, thread).read("effect"))
        tally["repeated effects"] += max(payments, won, 1) - 1
        tally["lost steps"] += not payments
    else:
        stored = Counter(message.content for message in run.state["messages"] if message.content in texts)
        accepted = Counter(text for text, outcome in zip(texts, outcomes, strict=True) if outcome == "completed")
        tally["lost messages"] += (accepted - stored).total()
        tally["repeated effects"] += (stored - accepted).total()


def races(processes, chance, options, tally):
    barrier, ends = processes.Barrier(2), [processes.Pipe() for _ in range(2)]
    racers = [processes.Process(target=racer, args=(options, barrier, theirs), daemon=True) for _, theirs in ends]
    for process, (_, theirs) in zip(racers, ends, strict=True):
        process.start()
        theirs.close()
    with Runtime(desk(options.folder), options.store) as runtime:
        for number in range(options.races):
            kind = ("approve", "reject", "approve", "wait")[number % 4]
            race(runtime, [ours for ours, _ in ends], chance, options, kind, tally)
    for process, (ours, _) in zip(racers, ends, strict=True):
        ours.send(None)
        process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=500, help="how many kills must land inside a run")
    parser.add_argument("--races", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--store", help="a SQLite path or a postgresql:// URL; by default a temporary SQLite file")
    parser.add_argument("--batch", type=int, default=100, help="how many killed threads are recovered together")
    parser.add_argument("--careless", action="store_true", help="run every call in doubt again, to see the audit fail")
    parser.add_argument("--forgetful", action="store_true", help="make the store lose commits, to see the audit fail")
    options = parser.parse_args()
    processes = multiprocessing.get_context("forkserver")
    tally, began = Counter(), time.monotonic()
    with tempfile.TemporaryDirectory() as options.folder:
        options.store = options.store or str(Path(options.folder, "runs.db"))
        # The victims and the racers start with all the modules that a runtime on this store has needed here.
        Runtime(shop(options.folder), options.store).close()
        processes.set_forkserver_preload([name for name in sys.modules if not name.startswith("__")])
        for part in (kills, races):
            part(processes, random.Random(options.seed), options, tally)
    for name in [*sorted(tally.keys() - FAULTS), *FAULTS]:
        print(f"{tally[name]:6}  {name}")
    print(f"{time.monotonic() - began:6.0f}  seconds")
    return int(any(tally[name] for name in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
