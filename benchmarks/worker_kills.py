"""Kill workers and submitters with SIGKILL while signals, timers, a schedule and undo are under way, and audit.

    python -m benchmarks.worker_kills [--kills 500] [--temporal] [--postgres] [--seed 1] [--careless] [--forgetful]

Two workers run orders, and two submitters send them. Every effect, and every request that a submitter was told is
stored, goes into a ledger that the store knows nothing of. A submitter that is killed does not come back to its order,
so whatever it had stored must run with no further help. The exit status is 1 if anything was repeated or lost, as it
must be under --careless or --forgetful, which plant faults.
"""

import argparse
import math
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count, pairwise
from pathlib import Path
from types import SimpleNamespace

from benchmarks.crashes import PATIENCE, Ledger
from stepgraph import END, START, UNDO, PauseError, Respond, RunAgain, Runtime, Sleep, StateGraph, WaitFor
from stepgraph.workers import Client, run_worker
from tests.support.servers import Postgres, Temporal, until

FAULTS = ("repeated effects", "lost effects", "lost submissions", "lost signals", "lost ticks", "threads left undone")
KINDS = ("ships", "fails", "regrets")
UNDOES = {"reserve": "release", "charge": "refund"}
WORK_SECONDS = 0.004
AIM_SECONDS = 0.02
"""A kill comes up to this long after its victim is seen at work."""
PACE_SECONDS = 0.03
QUIET_SECONDS = 20
"""After the last kill, work that stays undone for this long while nothing else moves counts as left undone."""


@dataclass
class Order:
    kind: str = "tick"
    turn: str = ""
    paid: str = ""


def shop(folder, on_work=lambda: None):
    """Reserve, charge, wait for a signal, sleep, and ship or fail. No effect may be repeated."""

    def effect(name):
        def node(state, ctx):
            on_work()
            if name == "ship" and state.kind == "fails":
                raise RuntimeError("The parcel was refused.")
            time.sleep(random.uniform(0, WORK_SECONDS))
            Ledger(folder, ctx.thread).write("effect", name, state.turn or "-", state.paid or "-")
            time.sleep(random.uniform(0, WORK_SECONDS))

        return node

    graph = StateGraph(Order)
    for name, undo in UNDOES.items():
        graph.add_node(name, effect(name), undo=effect(undo), repeatable=False)
    graph.add_node("payment", lambda state: WaitFor("paid", into="paid"))
    graph.add_node("cool_off", lambda state: Sleep(0.05))
    graph.add_node("ship", effect("ship"), repeatable=False, on_error=UNDO)
    graph.add_node("report", effect("report"), repeatable=False)
    graph.add_conditional_edges(START, lambda state: state.kind == "tick", {True: "report", False: "reserve"})
    for source, target in pairwise(["reserve", "charge", "payment", "cool_off", "ship", END]):
        graph.add_edge(source, target)
    return graph.add_edge("report", END)


def requests_of(client, thread):
    """What a submitter sends for an order, by name. Each is safe to send again."""
    kind = thread.partition("-")[0]

    def submit(turn, **options):
        return lambda: client.submit({"kind": kind, "turn": turn}, thread=thread, request_id=turn, **options)

    def signal(turn):
        return lambda: client.signal(thread, "paid", turn, request_id=turn)

    if kind == "regrets":
        return {"submit:a": submit("a"), "undo": lambda: client.undo(thread)}
    first = {"submit:a": submit("a"), "signal:a": signal("a")}
    return first if kind == "fails" else {**first, "submit:b": submit("b", delay=0.02), "signal:b": signal("b")}


@dataclass
class Setting:
    store: str
    folder: str
    temporal: str | None
    careless: bool = False
    forgetful: bool = False
    first_tick: float = 0

    @property
    def queue(self):
        return Path(self.folder).name


def time_of_tick(thread):
    return datetime.fromisoformat(thread.removeprefix("tick-")).timestamp()


def work(setting, busy, _):
    runtime = Runtime(shop(setting.folder, lambda: setattr(busy, "value", 1)), setting.store)
    if setting.forgetful:
        # A worker calls `accept` only for ticks. This one drops the first.
        accept, nothing = runtime.accept, SimpleNamespace(created=0)

        def accept_unless_first(given, thread, **options):
            return nothing if time_of_tick(thread) == setting.first_tick else accept(given, thread=thread, **options)

        runtime.accept = accept_unless_first
    run_worker(runtime, setting.temporal, queue=setting.queue)


def send(setting, busy, life):
    client = Client(Runtime(shop(setting.folder), setting.store), setting.temporal, queue=setting.queue)
    for number in count(life):
        thread = f"{KINDS[number % len(KINDS)]}-{life}-{number}"
        ledger = Ledger(setting.folder, thread)
        ledger.write("begun")
        for name, request in requests_of(client, thread).items():
            is_forgotten = setting.forgetful and name.endswith(":b") and number % 2 == name.startswith("signal")
            if not is_forgotten:
                request()
            ledger.write("stored", name)
            busy.value = 1
            time.sleep(random.uniform(0, PACE_SECONDS))


class Victim:
    """A worker or a submitter, which is started again after each kill."""

    lives = count()

    def __init__(self, role, setting):
        self.role, self._setting = role, setting
        self._context = multiprocessing.get_context("fork")
        self._busy = self._context.RawValue("b")
        self.start()

    def start(self):
        self._process = self._context.Process(target=self.role, args=(self._setting, self._busy, next(self.lives)))
        self._process.start()

    def wait_until_busy(self):
        """Whether it was seen at work. One of two workers may find nothing to do for a while."""
        self._busy.value, deadline = 0, time.monotonic() + 2
        while not self._busy.value and time.monotonic() < deadline:
            assert self._process.is_alive(), "A process ended by itself."
            time.sleep(0.001)
        return bool(self._busy.value)

    def kill(self):
        self._process.kill()
        self._process.join()


def settle_doubts(client, setting, tally):
    """Look each task in doubt up in the ledger before answering, as an operator would."""
    for pause in (pause for pause in client.runtime.pauses() if pause.kind == "in_doubt"):
        name = UNDOES[pause.value["undo"]] if pause.node == UNDO else pause.node
        turn = client.runtime.get(pause.thread).state.turn or "-"
        is_done = [name, turn] in [words[:2] for words in Ledger(setting.folder, pause.thread).read("effect")]
        with suppress(PauseError):
            client.answer(pause.thread, {pause.id: Respond(None) if is_done and not setting.careless else RunAgain()})
            tally["tasks in doubt, settled from the ledger"] += 1


def drain(client, setting, tally):
    """Wait until only signals are awaited. Returns the threads that have work which nobody does."""

    def has_work(info):
        awaited = [pause.kind == "signal" and not any(item.name for item in info.inbox) for pause in info.pauses]
        if info.status == "paused":
            return not all(awaited)
        return info.status not in ("completed", "cancelled") or any(item.kind == "queue" for item in info.inbox)

    seen, moved_at = None, time.monotonic()
    while busy := {(info.thread, info.updated) for info in client.runtime.threads() if has_work(info)}:
        if busy != seen:
            seen, moved_at = busy, time.monotonic()
        elif time.monotonic() - moved_at > QUIET_SECONDS:
            break
        settle_doubts(client, setting, tally)
        time.sleep(0.1)
    return busy


def audit_order(runtime, ledger, thread, tally):
    kind = thread.partition("-")[0]
    effects = Counter((name, turn) for name, turn, _ in ledger.read("effect"))
    if kind == "ships":
        wanted = [(name, turn) for turn in "ab" for name in (*UNDOES, "ship")]
    else:
        done = [name for name in UNDOES if kind == "fails" or effects[name, "a"]]
        wanted = [(name, "a") for name in (*done, *map(UNDOES.get, done))]
    tally["repeated effects"] += (effects - Counter(wanted)).total()
    tally["lost effects"] += len(set(wanted) - effects.keys())
    tally["effects"] += effects.total()

    run = runtime.get(thread)
    turns = sum(checkpoint.kind == "turn" for checkpoint in run.history())
    tally["lost submissions"] += abs(turns - (2 if kind == "ships" else 1))
    wrong_values = [paid for name, turn, paid in ledger.read("effect") if name == "ship" and paid != turn]
    tally["lost signals"] += len(wrong_values) + any(pause.kind == "signal" for pause in run.pauses)
    tally[f"orders that {kind.removesuffix('s')}"] += 1


def audit_ticks(runtime, setting, first, last, tally):
    """A thread stands for every tick up to its start, so the next one must be for the second after that."""
    threads = sorted(runtime.threads(metadata={"schedule": "tick"}), key=lambda info: info.thread)
    expected = first
    for info in threads:
        tick = time_of_tick(info.thread)
        reports = len(Ledger(setting.folder, info.thread).read("effect"))
        tally["lost ticks"] += tick > expected or not reports
        tally["repeated effects"] += tick < expected or reports > 1
        expected = math.floor(max(tick, info.created)) + 1
    tally["lost ticks"] += expected < last
    tally["ticks"] = len(threads)


def has_whole_order(folder):
    """Whether a submitter has lived to send the last request of an order that ships."""
    return any(["signal:b"] in Ledger(folder, path.name).read("stored") for path in Path(folder).glob("ships-*"))


def trial(kills, setting, seed=1):
    """Returns the counts."""
    chance, tally = random.Random(seed), Counter(dict.fromkeys(FAULTS, 0))
    if setting.temporal:
        import stepgraph.workers.temporal_worker  # noqa: F401 - so that no new process has to
    with ExitStack() as stack:
        # This process forks, so it must not reach Temporal. The workers' sweep finds what it stores.
        client = Client(stack.enter_context(Runtime(shop(setting.folder), setting.store)), queue=setting.queue)
        first_tick = setting.first_tick = client.schedule("tick", "* * * * * *").due
        victims = [Victim(role, setting) for role in (work, work, send, send)]
        for victim in victims:
            stack.callback(victim.kill)
        while tally["workers killed"] + tally["submitters killed"] < kills:
            victim = chance.choice(victims)
            if victim.wait_until_busy():
                time.sleep(chance.uniform(0, AIM_SECONDS))
                victim.kill()
                victim.start()
                tally["workers killed" if victim.role is work else "submitters killed"] += 1
            settle_doubts(client, setting, tally)
        until(lambda: has_whole_order(setting.folder), PATIENCE)
        for submitter in victims[2:]:
            submitter.kill()
        until(lambda: client.schedules()[0].due > first_tick + 1, PATIENCE)
        last_tick = client.schedules()[0].due
        client.unschedule("tick")
        tally["threads left undone"] += len(drain(client, setting, tally))

        orders = [path.name for path in Path(setting.folder).iterdir() if path.name.startswith(KINDS)]
        for thread in orders:
            stored = [name for (name,) in Ledger(setting.folder, thread).read("stored")]
            for name, request in requests_of(client, thread).items():
                if name not in stored:
                    request()
        tally["threads left undone"] += len(drain(client, setting, tally))
        for thread in orders:
            audit_order(client.runtime, Ledger(setting.folder, thread), thread, tally)
        audit_ticks(client.runtime, setting, first_tick, last_tick, tally)
    return tally


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.worker_kills", description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--temporal", action="store_true", help="workers on Temporal, in place of embedded ones")
    parser.add_argument("--postgres", action="store_true", help="a PostgreSQL store, in place of SQLite")
    parser.add_argument("--careless", action="store_true", help="run each task in doubt again, without looking")
    parser.add_argument("--forgetful", action="store_true", help="drop some submissions, signals and ticks")
    options = parser.parse_args(arguments)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        store = os.path.join(folder, "runs.db")
        if options.postgres:
            store = stack.enter_context(Postgres(fsync=True)).new_store(lease_seconds=2)
        temporal = stack.enter_context(Temporal()).address if options.temporal else None
        setting = Setting(store, folder, temporal, options.careless, options.forgetful)
        tally = trial(options.kills, setting, options.seed)
    for name in [*sorted(tally.keys() - FAULTS), *FAULTS]:
        print(f"{tally[name]:6}  {name}")
    return int(any(tally[name] for name in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
