"""A seeded simulation: a random graph, random operations and accidents, and an audit after each operation.

The seed fixes the graph, the operations and the accidents. Only the order in which parallel tasks end is left to the
operating system, so a failure that depends on it may take a few tries to show again.
"""

import logging
from contextlib import contextmanager, suppress
from unittest.mock import patch

from stepgraph import UNDO
from stepgraph.errors import (
    GraphChangedError,
    PauseError,
    StateError,
    StoreError,
    UnfinishedTurnError,
)
from stepgraph.workers.scheduler import Scheduler, remove_schedule
from tests.simulation.answers import ANSWERABLE, reply_to
from tests.simulation.checks import FINISHED, check_same, summary
from tests.simulation.harness import Harness
from tests.simulation.ledger import Account, Call
from tests.simulation.plans import HOUR, SIGNAL, Begin, outline, walk

ANY_TIME = {"fork": 3, "update": 2, "deploy": 2, "send": 2, "signal": 1, "restart": 1, "move": 0.4, "mistake": 1}
ANY_TIME |= {"tick": 0.3}
BETWEEN_TURNS = ANY_TIME | {"run": 8, "undo": 3, "run_due": 1, "cancel": 0.5}
WITHIN_A_TURN = ANY_TIME | {"resume": 12, "run_due": 2, "wait": 1, "cancel": 1.5, "undo": 1.5, "run": 1}

MAX_THREADS = 3


class SimulationError(AssertionError):
    """A promise was broken. The message has the seed, the graph and the operations."""


@contextmanager
def simulated(seed, machine, store=None, before_calm=None):
    """Play a seed to its end, and give the `Simulation`. Its `runtime` reads the finished store until the block ends.

    `store` is a key of `harness.STORES`. By default the seed chooses. `before_calm(simulation)` is called after the
    last random operation, while threads may still be paused, failed or stalled.
    """
    with patch.object(logging.getLogger("stepgraph"), "handlers", [logging.NullHandler()]):
        simulation = Simulation(seed, machine, store)
        try:
            with patch("time.time", simulation.now):
                simulation.play(before_calm)
            yield simulation
        finally:
            simulation.app.close()


class Simulation(Harness):
    """The operations, and the order in which they come."""

    def play(self, before_calm=None):
        try:
            # Each seed has favourite operations, so that rare ones also meet each other.
            favourites = self.random.sample(sorted(WITHIN_A_TURN), 2)
            for _ in range(self.random.randint(4, 13)):
                self._take_a_step(favourites)
            if before_calm:
                before_calm(self)
            self.is_calm, self.ledger.trouble = True, 0.0
            for thread in list(self.runs):
                self._finish(thread)
        except Exception as error:
            lines = [f"Seed {self.seed} on {self.store}: {error!r}", *outline(self.plan.blocks), *self.operations]
            raise SimulationError("\n".join(lines)) from error

    def _take_a_step(self, favourites):
        if not self.runs:
            self.run("t0")
            return
        thread = self.random.choice([*self.runs, list(self.runs)[-1]])
        run = self.runs[thread]
        weights = BETWEEN_TURNS if run.status in FINISHED else WITHIN_A_TURN
        if run.status == "cancelled" or UNDO in run.next:
            weights = weights | {"undo": 8, "cancel": 6}
        weights = {name: weight + 4 * (name in favourites) for name, weight in weights.items()}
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
        history = list(self.runs[thread].history())
        after_answers = [each for each in history if each.answers] or history
        candidates = [self.random.choice(some).id for some in (history, history[-4:], after_answers)]
        at = self.random.choice([None, *candidates])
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
        handled = [block.name for block, _ in walk(self.plan.blocks) if getattr(block, "on_error", None) == "edge"]
        if handled and random.random() < 0.3:
            kind, old, inside = "drop the error edge of", random.choice(handled), "any graph"
        self.operations.append(f"deploy: {kind} {old} inside {inside}")
        if kind == "currency":
            self.app.deploy(has_currency=True)
        elif kind == "rename":
            new = f"{old}_new"
            self.app.deploy({"nodes": {old: new}, "inside": inside}, names=release.names | {node: new})
        elif kind == "restart":
            self.ledger.restarted |= self._orders
            self.may_be_stranded = True
            self.app.deploy({"restart_at": old, "inside": inside})
        else:
            self.may_be_stranded = True
            self.app.deploy(unhandled=release.unhandled | {old})

    def tick(self, thread):
        """A schedule's time comes. One worker may die over it, and another comes after it."""
        if len(self.runs) >= MAX_THREADS:
            return
        order, mortal, moment = self._new_order("scheduled"), self.app.mortal, self.random.randrange(12)
        self.operations.append(f"the schedule {order} ticks, with a crash at {moment}")
        Scheduler(self.app.runtime, "default").set(order, "0 * * * *", order, "UTC", None)
        self._ahead += HOUR - self.now() % HOUR + 1
        mortal.plan(mortal.die, moment)
        with suppress(StoreError):
            Scheduler(self.app.runtime, "default").start_due()
        self.app.restart()
        Scheduler(self.app.runtime, "default").start_due()
        remove_schedule(self.app.store, order)
        (started,) = [info.thread for info in self.app.runtime.threads() if info.thread not in self.runs]
        self.ledger.accounts[started] = Account(inputs={order: "stored"})
        self._audit(started)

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
        except (PauseError, StateError, GraphChangedError) as error:
            if "a migration has moved the thread back" in str(error):
                self._audit(thread)
                return
            check_same(portrait, _portrait(runtime.get(thread)), f"A wrong {name} left a trace")
        else:
            raise AssertionError(f"A wrong {name} was taken")


def _fate(error):
    """What a call's error says about the input that it was given."""
    if isinstance(error, StoreError | KeyboardInterrupt):
        return "unknown"
    return "refused" if isinstance(error, UnfinishedTurnError | GraphChangedError) else "stored"


def _pause_ids(run):
    return {pause.id for pause in run.pauses}


def _portrait(run):
    return summary(run) | {"inbox": run.inbox, "due": run.due}
