"""Making one call of the application, perhaps with an accident, and auditing its thread afterwards."""

import itertools
import time
from random import Random

from stepgraph.errors import (
    GraphChangedError,
    NodeError,
    OutcomeUnknownError,
    PauseClosedError,
    StateError,
    StepgraphError,
    StoreError,
    ThreadError,
    ThreadLostError,
    UnfinishedTurnError,
)
from tests.simulation.application import Application
from tests.simulation.checks import FINISHED, Audit, check_same, summary
from tests.simulation.ledger import Call, Ledger, PlannedError
from tests.simulation.planner import Plan
from tests.simulation.plans import SIGNAL
from tests.simulation.processes import MODES

STORES = {("memory", False): 78, ("memory", True): 10, ("sqlite", False): 7, ("sqlite", True): 2}
STORES |= {("postgres", False): 2, ("postgres", True): 1}
"""How many seeds in 100 run on each kind of store, without and with encryption."""

RUNS_NODES = ("run", "resume", "run_due", "undo")


class Harness:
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
        self.may_be_stranded = False
        """Whether a deploy has made a change that some threads cannot follow."""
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

    def _new_order(self, prefix):
        text = f"{prefix}{next(self._numbers)}"
        self._orders.add(text)
        return text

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
            return self.may_be_stranded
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
