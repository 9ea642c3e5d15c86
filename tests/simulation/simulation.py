"""A seeded simulation: a random graph, random operations and accidents, and an audit after each operation.

The seed fixes the graph, the operations and the accidents. Only the order in which parallel tasks end is left to the
operating system, so a failure that depends on it may take a few tries to show again.
"""

import itertools
import logging
import time
from contextlib import contextmanager
from random import Random
from unittest.mock import patch

from stepgraph import UNDO
from stepgraph.errors import (
    GraphChangedError,
    NodeError,
    OutcomeUnknownError,
    PauseClosedError,
    PauseError,
    StateError,
    StepgraphError,
    StoreError,
    ThreadError,
    ThreadLostError,
    UnfinishedTurnError,
)
from tests.simulation.answers import ANSWERABLE, reply_to
from tests.simulation.application import Application
from tests.simulation.checks import FINISHED, Audit, check_same, summary
from tests.simulation.ledger import Account, Call, Ledger, PlannedError
from tests.simulation.planner import Plan
from tests.simulation.plans import HOUR, SIGNAL, Begin, outline, walk
from tests.simulation.processes import MODES

STORES = {("memory", False): 78, ("memory", True): 10, ("sqlite", False): 7, ("sqlite", True): 2}
STORES |= {("postgres", False): 2, ("postgres", True): 1}
"""How many seeds in 100 run on each kind of store, without and with encryption."""

ANY_TIME = {"fork": 3, "update": 2, "deploy": 2, "send": 2, "signal": 1, "restart": 1, "move": 0.4, "mistake": 1}
BETWEEN_TURNS = ANY_TIME | {"run": 8, "undo": 3, "run_due": 1, "cancel": 0.5}
WITHIN_A_TURN = ANY_TIME | {"resume": 12, "run_due": 2, "wait": 1, "cancel": 1.5, "undo": 1.5, "run": 1}

RUNS_NODES = ("run", "resume", "run_due", "undo")
MAX_THREADS = 3


class SimulationError(AssertionError):
    """A promise was broken. The message has the seed, the graph and the operations."""


@contextmanager
def simulated(seed, machine, store=None, before_calm=None):
    """Play a seed to its end, and give the `Simulation`. Its `runtime` reads the finished store until the block ends.

    `store` is a key of `STORES`. By default the seed chooses. `before_calm(simulation)` is called after the last random
    operation, while threads may still be paused, failed or stalled.
    """
    with patch.object(logging.getLogger("stepgraph"), "handlers", [logging.NullHandler()]):
        simulation = Simulation(seed, machine, store)
        try:
            with patch("time.time", simulation.now):
                simulation.play(before_calm)
            yield simulation
        finally:
            simulation.app.close()


class Simulation:
    def __init__(self, seed, machine, store=None):
        self.seed, self.machine = seed, machine
        self.random = random = Random(seed)
        drawn = random.choices(list(STORES), list(STORES.values()))[0]
        self.store = kind, is_encrypted = store or drawn
        self.plan, self.ledger = Plan(random), Ledger(seed)
        self.ledger.trouble = random.choice([0.0, 0.15, 0.3])
        limit = random.choice([None, None, 1, 2])
        self.app = Application(self.plan, self.ledger, machine, kind, is_encrypted=is_encrypted, max_concurrency=limit)
        self.operations = []
        self.runs = {}
        """Each thread as the last audit found it."""
        self.is_calm = False
        self._numbers, self._orders = itertools.count(1), set()
        self._clock, self._ahead = time.time, 0.0

    @property
    def runtime(self):
        return self.app.other

    def now(self):
        return self._clock() + self._ahead

    def play(self, before_calm=None):
        try:
            self.run("t0")
            for _ in range(self.random.randint(3, 12)):
                self._take_a_step()
            if before_calm:
                before_calm(self)
            self.is_calm, self.ledger.trouble = True, 0.0
            for thread in list(self.runs):
                self._finish(thread)
        except Exception as error:
            lines = [f"Seed {self.seed} on {self.store}: {error!r}", *outline(self.plan.blocks), *self.operations]
            raise SimulationError("\n".join(lines)) from error

    def _take_a_step(self):
        if not self.runs:
            self.run("t0")
            return
        thread = self.random.choice([*self.runs, list(self.runs)[-1]])
        run = self.runs[thread]
        weights = BETWEEN_TURNS if run.status in FINISHED else WITHIN_A_TURN
        if run.status == "cancelled" or UNDO in run.next:
            weights = weights | {"undo": 8, "cancel": 6}
        getattr(self, self.random.choices(list(weights), list(weights.values()))[0])(thread)

    def _finish(self, thread):
        """No thread wedges: once nothing goes wrong any more, its turns end, and it takes another."""
        wants_another = self.random.random() < 0.3
        for _ in range(80):
            run = self.runs[thread]
            kinds = {pause.kind for pause in run.pauses}
            if run.status in FINISHED and not any(item.kind != "signal" for item in run.inbox):
                if not wants_another:
                    return
                wants_another = False
                assert self.run(thread) is None, "The thread takes no new turn"
            elif run.status == "paused" and kinds == {"signal"} and run.due is None:
                self.signal(thread)
            elif run.status != "failed" and run.due is not None and kinds <= {"signal", "timer"}:
                self._ahead += max(0.0, run.due - self.now())
                self._cancel_if_stranded(thread, self.run_due(thread))
            else:
                self._ahead += HOUR * ("timer" in kinds)
                self._cancel_if_stranded(thread, self.resume(thread))
        raise AssertionError(f"{thread} is wedged")

    def _cancel_if_stranded(self, thread, error):
        if isinstance(error, GraphChangedError):
            self.cancel(thread)

    # Operations. Each returns the error that its call raised, if any.

    def run(self, thread):
        method = self.random.choice(["run", "run", "run", "accept"])
        options = self._steps()
        if thread in self.runs and self.runs[thread].status not in FINISHED and self.random.random() < 0.6:
            options["if_busy"] = "cancel"
        return self._give_input(method, thread, "in", options)

    def send(self, thread):
        if_busy = self.random.choice(["queue", "steer"])
        options = {"if_busy": if_busy}
        if if_busy == "queue" and self.random.random() < 0.2:
            options["delay"] = HOUR
        return self._give_input("accept", thread, "queued" if if_busy == "queue" else "steered", options)

    def _give_input(self, method, thread, prefix, options):
        text = self._new_order(prefix)
        account = self.ledger.accounts.setdefault(thread, Account())
        return self._deliver(account.inputs, text, thread, method, text, thread=thread, **options)

    def _new_order(self, prefix):
        text = f"{prefix}{next(self._numbers)}"
        self._orders.add(text)
        return text

    def signal(self, thread):
        value = f"signal{next(self._numbers)}"
        return self._deliver(self.ledger.accounts[thread].signals, value, thread, "signal", thread, SIGNAL, value)

    def _deliver(self, fates, text, name, method, /, *arguments, **options):
        """Send something. With a request id it may be sent twice, as a client does that got no reply."""
        has_id = self.random.random() < 0.5
        for _ in range(self.random.choice([1, 1, 2]) if has_id else 1):
            _, error = self._call(name, method, *arguments, **options, request_id=text if has_id else None)
            if fates.get(text) != "stored":
                fates[text] = _fate(error)
            self._audit(name)
        return error

    def update(self, thread):
        note = f"note{next(self._numbers)}"
        _, error = self._call(thread, "update", thread, {"notes": [note]})
        self.ledger.accounts[thread].updates[note] = _fate(error)
        before = self.runs[thread]
        self._audit(thread)
        if not self.ledger.restarted and before.status not in FINISHED:
            assert _pause_ids(self.runs[thread]) >= _pause_ids(before), "An update closed a pause"

    def resume(self, thread):
        run, account, random = self.runs[thread], self.ledger.accounts[thread], self.random
        pauses = [pause for pause in run.pauses if pause.kind in ANSWERABLE and (self.is_calm or random.random() < 0.8)]
        pauses = [pause for pause in pauses if pause.deadline is None or pause.deadline > self.now() + 60]
        if self.is_calm and any(pause.deadline for pause in run.pauses if pause not in pauses):
            self._ahead += 60
        replies = {pause.id: reply_to(pause, run, account, random, is_helpful=self.is_calm) for pause in pauses}
        method = "resume" if self.is_calm or random.random() < 0.85 else "answer"
        answers = {name: reply.answer for name, reply in replies.items()}
        _, error = self._call(thread, method, thread, answers, **self._steps())
        self._audit(thread)
        for name in _pause_ids(self.runs[thread]) & replies.keys():
            assert error, f"The pause {name} is still open after its answer"
            replies[name].withdraw()
        if self.is_calm and any(pause.kind == "signal" for pause in self.runs[thread].pauses):
            self.signal(thread)
        return error

    def run_due(self, thread):
        return self._call_and_audit(thread, "run_due")

    def undo(self, thread):
        return self._call_and_audit(thread, self.random.choice(["undo", "undo", "request_undo"]))

    def cancel(self, thread):
        drop_queued = self.random.random() < 0.2
        if drop_queued:
            waiting = [item.value["messages"] for item in self.runs[thread].inbox if item.kind != "signal"]
            self.ledger.accounts[thread].inputs.update(dict.fromkeys(waiting, "unknown"))
        return self._call_and_audit(thread, "cancel", drop_queued=drop_queued)

    def wait(self, thread):
        self.operations.append("an hour passes")
        self._ahead += HOUR

    def restart(self, thread):
        self.operations.append("restart")
        self.app.restart()

    def fork(self, thread):
        if len(self.runs) >= MAX_THREADS:
            return
        name = f"t{next(self._numbers)}"
        checkpoints = [each.id for each in self.runs[thread].history()]
        at = self.random.choice([None, self.random.choice(checkpoints), self.random.choice(checkpoints[-4:])])
        self.ledger.accounts[name] = self.ledger.accounts[thread].fork()
        self._call(name, "fork", thread, at, to=name)
        self._audit(name)
        check_same(summary(self.runs[thread]), summary(self.app.runtime.get(thread)), "A fork changed its source")

    def deploy(self, thread):
        random, release = self.random, self.app.release
        nodes = [(block.name, inside) for block, inside in walk(self.plan.blocks) if not isinstance(block, Begin)]
        node, inside = random.choice(nodes)
        old = release.name(node)
        kind = "currency" if self.plan.is_tool_loop else random.choice(["rename", "rename", "restart", "currency"])
        self.operations.append(f"deploy: {kind} {old} inside {inside}")
        if kind == "currency":
            self.app.deploy(has_currency=True)
        elif kind == "rename":
            new = f"{old}_new"
            self.app.deploy({"nodes": {old: new}, "inside": inside}, names=release.names | {node: new})
        else:
            self.ledger.restarted |= self._orders
            self.app.deploy({"restart_at": old, "inside": inside})

    def move(self, thread):
        """Export every thread, and go on in a new store."""
        self.operations.append("export and import")
        file = self.machine.new_file(".jsonl")
        self.app.runtime.export_threads(file)
        before = {name: _portrait(self.app.runtime.get(name)) for name in self.runs}
        self.app.move_to_new_store()
        self.app.runtime.import_threads(file)
        for name in before:
            self._audit(name)
            check_same(before[name], _portrait(self.runs[name]), "An import differs from its export")

    def mistake(self, thread):
        """A mistake raises a named error, and commits nothing."""
        runtime, before = self.app.runtime, self.runs[thread]
        wrong = {pause.id: 5 for pause in before.pauses[-1:] if pause.kind in ANSWERABLE} or {"unknown": "yes"}
        name, call = self.random.choice(
            [
                ("answer", lambda: runtime.resume(thread, wrong, deps=Call())),
                ("update", lambda: runtime.update(thread, {"notes": [5]})),
                ("input", lambda: runtime.accept({"log": [5]}, thread=thread, if_busy="queue")),
            ]
        )
        self.operations.append(f"{thread}: a wrong {name}")
        portrait = _portrait(before)
        try:
            call()
        except (PauseError, StateError, GraphChangedError):
            check_same(portrait, _portrait(runtime.get(thread)), f"A wrong {name} left a trace")
        else:
            raise AssertionError(f"A wrong {name} was taken")

    # Making a call

    def _steps(self):
        return {"steps": self.random.randint(1, 3)} if not self.is_calm and self.random.random() < 0.15 else {}

    def _call_and_audit(self, thread, method, **options):
        _, error = self._call(thread, method, thread, **options)
        self._audit(thread)
        return error

    def _call(self, name, method, /, *arguments, **options):
        """Call the Runtime about the thread `name`, perhaps with an accident. Returns its run and its error."""
        call, mortal, effects = Call(), self.app.mortal, len(self.ledger.effects)
        mode = self.random.choices(MODES, [5, 2, 1, 1])[0]
        accident = self._plan_accident(call, name, method, mode, options)
        self.operations.append(f"{name}: {mode} {method}{arguments} {options} {accident or ''}")
        if method in RUNS_NODES:
            options["deps"] = call
        run = error = None
        try:
            run = self.machine.call(self.app.runtime, method, mode, *arguments, **options)
        except (StepgraphError, KeyboardInterrupt) as raised:
            error = raised
        with self.ledger.lock:
            call.is_over = True
            mortal.plan(None)
            mortal.forget_claims()
        self.operations.append(f"    did {self.ledger.effects[effects:]}, and gave {error or run!r:.200}")
        assert not self.ledger.broken, self.ledger.broken
        if error and not self._may_raise(error, name, accident):
            raise error
        if mortal.is_dead:
            self.app.restart()
        elif not accident:
            self.ledger.accounts[name].stored.update(call.returned)
            self._compare_with_store(run)
        return run, error

    def _plan_accident(self, call, thread, method, mode, options):
        """Returns a description of what will go wrong, if anything."""
        random, mortal = self.random, self.app.mortal
        if self.is_calm or random.random() < 0.6:
            return None

        def die(*_):
            call.is_over = True
            mortal.die()

        def fail():
            raise KeyboardInterrupt if kind == "Ctrl-C" else StoreError("The connection broke.")

        kinds = ["crash", "crash", "store error"]
        if mode == "blocking":
            kinds.append("Ctrl-C")
        if method in RUNS_NODES:
            kinds += ["crash in a task", "meanwhile", "meanwhile"]
        if method in ("run", "resume") and mode.endswith("stream"):
            kinds += ["close"] * 3
        kind, moment = random.choice(kinds), random.randrange(12 if method in RUNS_NODES else 5)
        if kind == "close":
            options["close_after"] = moment + 1
        elif kind == "meanwhile":
            kind = random.choice(["cancel", "queue", "steer", "signal"])
            self.app.other  # noqa: B018 - it is built here, so that no task waits for that
            call.meanwhile = lambda label: self._meddle(kind, thread, call, label)
        elif kind == "crash in a task":
            call.meanwhile = die
        else:
            mortal.plan(die if kind == "crash" else fail, moment)
        return f"with {kind} at {moment}"

    def _meddle(self, kind, thread, call, label):
        """What another process does while a task is running."""
        account, other = self.ledger.accounts[thread], self.app.other
        try:
            if kind == "cancel":
                other.cancel(thread)
                call.lost_by = None if label in self.runs.get(thread, other.get(thread)).state["log"] else label
            elif kind == "signal":
                value = f"signal{next(self._numbers)}"
                other.signal(thread, SIGNAL, value)
                account.signals[value] = "stored"
            else:
                text = self._new_order(f"{kind}-meanwhile")
                other.accept(text, thread=thread, if_busy=kind)
                account.inputs[text] = "stored"
        except Exception as error:
            self.ledger.broken.append(f"A {kind} during {label} raised {error!r}")

    def _may_raise(self, error, thread, accident):
        status = self.runs[thread].status if thread in self.runs else None
        if isinstance(error, StoreError | KeyboardInterrupt | ThreadLostError):
            return accident is not None and "damaged" not in str(error)
        if isinstance(error, NodeError):
            return isinstance(error.__cause__, PlannedError | OutcomeUnknownError)
        if isinstance(error, StateError):
            return error.field == "log"
        if isinstance(error, GraphChangedError | PauseClosedError):
            return bool(self.ledger.restarted)
        if isinstance(error, UnfinishedTurnError):
            return status is not None and (status not in FINISHED or bool(self.runs[thread].inbox))
        return isinstance(error, ThreadError) and status == "cancelled"

    def _compare_with_store(self, run):
        if run is not None:
            stored = self.app.new_reader().get(run.thread)
            if stored.turn == run.turn:
                check_same(summary(run), summary(stored), "The run that was returned differs from the stored one")

    def _audit(self, thread):
        reader = self.app.new_reader()
        if reader.info(thread) is None:
            assert thread not in self.runs, f"{thread} is gone"
            account = self.ledger.accounts[thread]
            assert not account.own and "stored" not in account.inputs.values(), f"{thread} ran, and was not stored"
            account.inputs.clear()
            return
        audit = Audit(reader, thread, self.plan, self.ledger)
        run = self.runs[thread] = audit.run
        self.operations.append(f"    now {run.status} at {run.next} {[(each.kind, each.node) for each in run.pauses]}")
        audit.check()
        check_same(summary(self.app.runtime.get(thread)), summary(run), "A warm process and a new one differ")


def _fate(error):
    """What a call's error says about the input that it was given."""
    if isinstance(error, StoreError | KeyboardInterrupt):
        return "unknown"
    return "refused" if isinstance(error, UnfinishedTurnError | GraphChangedError) else "stored"


def _pause_ids(run):
    return {pause.id for pause in run.pauses}


def _portrait(run):
    return summary(run) | {"inbox": run.inbox, "due": run.due}
