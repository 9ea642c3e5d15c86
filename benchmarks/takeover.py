"""Two workers run threads with side effects. One is killed, or frozen and thawed, and the other must take over.

    python -m benchmarks.takeover [--threads 200] [--only killed|frozen]

It starts PostgreSQL, Temporal and two `stepgraph worker` processes, all with their defaults. Models and tools write
what they do to a ledger outside the store. The exit status is 1 if an effect was repeated or lost, or a take-over
was late.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.crashes import PATIENCE, Ledger
from stepgraph import Context, Respond, RunAgain, Runtime, ToolCall, tool, tool_loop
from stepgraph.testing import ScriptedModel
from stepgraph.workers import Client
from tests.support.servers import Postgres, Temporal, until, worker

ROUNDS = 12
WORK_SECONDS = 0.1
"""A tool takes up to this long before its effect, and again after it."""
GOAL_SECONDS = 15
FAULTS = ("repeated effects", "lost effects", "threads that neither completed nor waited on a call in doubt")


def _note(thread, kind, *words):
    Ledger(os.environ["LEDGER"], thread).write(kind, *words)


def _seen(thread, doing):
    _note(thread, "seen", doing, os.getpid(), time.time())


def _work(number, ctx, key):
    work_seconds = float(os.environ["WORK_SECONDS"])
    _seen(ctx.thread, number)
    # The first round and the last wait for a sign, so that every thread is under way when the trouble comes.
    while not Path(os.environ["LEDGER"], "struck" if number == ROUNDS - 1 else "go").exists():
        time.sleep(work_seconds)
    time.sleep(random.uniform(0, work_seconds))
    _note(ctx.thread, "effect", number, key)
    time.sleep(random.uniform(0, work_seconds))
    return "done"


def pay(number: int, ctx: Context) -> str:
    return _work(number, ctx, os.urandom(8).hex())


@tool(idempotent=True)
def reserve(number: int, ctx: Context) -> str:
    # Like a service that honours idempotency keys: only a second key is a second effect.
    return _work(number, ctx, ctx.key)


def _reply(messages):
    _seen(messages[0].content, "model")
    number = len(messages) // 2
    return ToolCall(("reserve", "pay")[number % 2], {"number": number}) if number < ROUNDS else "Done."


graph = tool_loop(ScriptedModel(_reply), [pay, reserve])


def _sightings(ledger, process):
    """What that process began on the thread, and when."""
    return [(doing, float(at)) for doing, pid, at in ledger.read("seen") if int(pid) == process.pid]


def _taken_over(runtime, ledgers, survivor):
    """For each thread, when the survivor first ran something of it or asked about a call in doubt."""
    times = {}

    def all_taken():
        for thread in ledgers.keys() - times.keys():
            asked = [pause.created for pause in runtime.get(thread).pauses]
            if signs := asked + [at for _, at in _sightings(ledgers[thread], survivor)]:
                times[thread] = min(signs)
        if len(times) < len(ledgers):
            # Reading many threads too often would slow the survivor down.
            time.sleep(len(ledgers) / 200)
        return len(times) == len(ledgers)

    until(all_taken)
    return times.values()


def _settle(client, run, ledger, victim, thawed, tally):
    """Look each call in doubt up in the ledger before answering, as an operator would."""
    done, answers = {number for number, _ in ledger.read("effect")}, {}
    for pause in run.pauses:
        number = str(pause.value.arguments["number"])
        answers[pause.id] = Respond("done") if number in done else RunAgain()
        late = any(doing == number and at > thawed for doing, at in _sightings(ledger, victim))
        tally.update(["calls in doubt that began only after the thaw"] * late)
    client.answer(run.thread, answers)


def _audit(run, ledger, tally):
    effects = Counter(number for number, _ in set(map(tuple, ledger.read("effect"))))
    tally["repeated effects"] += effects.total() - len(effects)
    tally["lost effects"] += ROUNDS - len(effects)
    tally["threads completed in the end"] += run.output == "Done."


def trial(fate, count, store, temporal, *, work_seconds=WORK_SECONDS, on_strike=lambda store, threads: None):
    """The counts, and the seconds that each take-over needed.

    `fate` is "killed" or "frozen". `on_strike` is called after that, with the store and the victim's threads.
    """
    queue, tally = f"takeover-{os.urandom(4).hex()}", Counter(dict.fromkeys(FAULTS, 0))
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        variables = {"LEDGER": folder, "WORK_SECONDS": str(work_seconds)}
        workers = [stack.enter_context(worker(__file__, store, temporal, queue, **variables)) for _ in range(2)]
        client = Client(stack.enter_context(Runtime(graph, store)), temporal.address, queue=queue)
        ledgers = {thread: Ledger(folder, thread) for thread in (f"{queue}-{number}" for number in range(count))}
        for thread in ledgers:
            client.submit(thread, thread=thread)
        until(lambda: all(len(ledger.read("seen")) > 1 for ledger in ledgers.values()))

        def held_by(process):
            return {thread: ledger for thread, ledger in ledgers.items() if _sightings(ledger, process)}

        survivor, victim = sorted((each.process for each in workers), key=lambda process: len(held_by(process)))
        held = held_by(victim)
        Path(folder, "go").touch()
        until(lambda: sum(len(ledger.read("effect")) for ledger in held.values()) >= len(held) * ROUNDS // 4)
        victim.send_signal(signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
        struck = time.time()
        on_strike(client.runtime.store, held)
        Path(folder, "struck").touch()
        seconds = [at - struck for at in _taken_over(client.runtime, held, survivor)]

        thawed = time.time()
        victim.send_signal(signal.SIGCONT)
        runs = [client.wait(thread, PATIENCE) for thread in ledgers]
        if fate == "frozen":
            # It gets the time to do what harm it can. Nobody can tell the outcome of its calls before it has ended.
            time.sleep(10 * work_seconds)
            victim.terminate()
            victim.wait(PATIENCE)
        for run in runs:
            if run.status == "completed":
                tally["threads that completed"] += 1
            elif {pause.kind for pause in run.pauses} == {"in_doubt"}:
                tally["threads that waited on a call in doubt"] += 1
                _settle(client, run, ledgers[run.thread], victim, thawed, tally)
            else:
                tally[FAULTS[-1]] += 1
        for thread, ledger in ledgers.items():
            _audit(client.wait(thread, PATIENCE), ledger, tally)
    return tally, seconds


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.takeover", description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=200)
    parser.add_argument("--only", choices=["killed", "frozen"])
    options, failed = parser.parse_args(), False
    with Postgres(fsync=True) as postgres, Temporal() as temporal:
        for fate in [options.only] if options.only else ["killed", "frozen"]:
            tally, seconds = trial(fate, options.threads, postgres.new_store(), temporal)
            print(f"One of two workers {fate}, with {options.threads} threads:")
            for name in [*sorted(tally.keys() - FAULTS), *FAULTS]:
                print(f"{tally[name]:6}  {name}")
            print(f"{len(seconds):6}  taken over, in a median {median(seconds):.1f} s and at most {max(seconds):.1f} s")
            failed |= any(tally[name] for name in FAULTS) or max(seconds) >= GOAL_SECONDS
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
