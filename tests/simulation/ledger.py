"""The world outside the store: what really happened, and what people really allowed.

A piece of work is known by its *label*, such as "in3/work2/0": the input that began the turn, the node and the item.
Nodes and tools report here as they run. A broken promise goes to `Ledger.broken`, since the run would catch an error.
"""

import threading
import zlib
from collections import Counter
from dataclasses import dataclass, field

from stepgraph import OutcomeUnknownError

UNCERTAIN = ("raise", "lose the reply", "lose the request")
"""What can go wrong in work that must not be repeated. Only with a lost reply has it had its effect."""

ALWAYS = "every later payment"
"""What an approval with `remember` allows."""


class PlannedError(Exception):
    """A failure that the simulation has put in."""


def label_of(order, node, item=None):
    """A deploy renames a node by adding to its name after an underscore, which leaves its labels as they are."""
    name = node.partition("_")[0]
    return f"{order}/{name}" if item is None else f"{order}/{name}/{item}"


def order_of(label):
    return label.partition("/")[0]


@dataclass
class Account:
    """All that is known of one thread."""

    done: dict = field(default_factory=dict)
    """The arguments with which each piece of work has had its effect, in this thread or its source before the fork."""
    own: set = field(default_factory=set)
    """The work that this thread did itself, or was told is done."""
    stored: set = field(default_factory=set)
    """The work whose result must be in the store by now, so that even repeatable work may not run again."""
    before: dict = field(default_factory=dict)
    """For each piece of work, the work whose results it saw."""
    may_repeat: Counter = field(default_factory=Counter)
    was_asked_about: set = field(default_factory=set)
    approved: list = field(default_factory=list)
    undone: list = field(default_factory=list)
    undone_by_source: set = field(default_factory=set)
    undos_answered: Counter = field(default_factory=Counter)
    """How often somebody has answered for an undo in doubt without running it again, by node."""
    inputs: dict = field(default_factory=dict)
    """Each input, and whether it is "stored", "refused" or, after a crash, "unknown"."""
    signals: dict = field(default_factory=dict)
    updates: dict = field(default_factory=dict)

    def fork(self):
        done = {label: arguments.copy() for label, arguments in self.done.items()}
        return Account(done=done, undone_by_source={*self.undone, *self.undone_by_source})


@dataclass
class Call:
    """One call of a Runtime. Its tasks get this as `deps`."""

    meanwhile: object = None
    """A function that the first task calls in the middle of its work."""
    is_over: bool = False
    returned: list = field(default_factory=list)
    lost_by: str | None = None
    """The work during which another process took the thread."""


class Ledger:
    def __init__(self, seed):
        self.seed = seed
        self.lock = threading.RLock()
        self.accounts = {}
        self.broken = []
        self.effects = []
        self.announced = set()
        self.slept_at = {}
        self.restarted = set()
        """The orders that were given before a deploy with `restart_at`, whose work may be done twice."""
        self.trouble = 0.0
        """The share of tries that go wrong."""
        self._tries = Counter()

    def expect(self, holds, problem):
        if not holds:
            self.broken.append(problem)

    def chance(self, *subject):
        """A number from 0 to 1 that does not depend on the order in which parallel tasks ask."""
        return zlib.crc32(repr((subject, self.seed)).encode()) * 2654435761 % 2**32 / 2**32

    def mishap(self, ctx, label, kinds):
        """Which of these goes wrong in this try, if any."""
        self._tries[ctx.thread, label] += 1
        # A scheduled thread's name holds the time, which differs from run to run.
        roll = self.chance(ctx.thread.partition("-")[0], label, self._tries[ctx.thread, label])
        return kinds[int(roll / self.trouble * len(kinds))] if roll < self.trouble else None

    def work(self, ctx, label, *, repeatable, arguments=None, needs=None, may_be_dropped=False, mishaps=("raise",)):
        """Do a piece of work. `needs` is the approval that it takes. Returns whether its result is to be right."""
        with self.lock:
            call, account = ctx.deps, self.accounts[ctx.thread]
            mishap = self._begin(ctx, label, mishaps)
            seen = set(ctx.state.get("log", ()))
            self.expect(call.lost_by not in seen, f"{label} began after its run had lost the thread")
            is_always_allowed = arguments is not None and ALWAYS in account.approved
            is_approved = needs is None or needs in account.approved or is_always_allowed
            self.expect(is_approved, f"{label} ran without the approval {needs}")
            if order_of(label) not in self.restarted and label not in account.was_asked_about:
                self.expect(label not in account.stored, f"{label} ran again, although its result was stored")
            if not repeatable and arguments in account.done.get(label, ()):
                self.expect(account.may_repeat[label] > 0, f"{label} was repeated unasked")
            account.may_repeat[label] = 0
            account.done.setdefault(label, set()).add(arguments)
            account.own.add(label)
            account.before[label] = seen
            self._end(ctx, label, mishap)
            if mishap is None and not may_be_dropped:
                call.returned.append(label)
            return mishap is None

    def undo(self, ctx, label, node):
        with self.lock:
            account, key = self.accounts[ctx.thread], ("undo", node)
            mishap = self._begin(ctx, f"undo {label}", UNCERTAIN)
            self.expect(label in account.done, f"{label} was undone, and never done")
            if order_of(label) not in self.restarted:
                if label in account.undone or (label in account.undone_by_source and label not in account.own):
                    self.expect(account.may_repeat[key] > 0, f"{label} was undone twice unasked")
                seen = account.before.get(label, set())
                older = [each for each in account.undone if each in seen and order_of(each) == order_of(label)]
                is_in_order = not older or label in account.undone or account.undos_answered[node]
                self.expect(is_in_order, f"{label} was undone after the older {older}")
            account.may_repeat[key] = 0
            account.undone.append(label)
            self._end(ctx, f"undo {label}", mishap)

    def _begin(self, ctx, label, mishaps):
        if ctx.deps.is_over:
            raise PlannedError("The process is gone.")
        mishap = self.mishap(ctx, label, mishaps) if mishaps else None
        if mishap:
            self.effects.append(f"{label} ({mishap})")
        if mishap == "raise":
            raise PlannedError(label)
        if mishap == "lose the request":
            raise OutcomeUnknownError(label)
        return mishap

    def _end(self, ctx, label, mishap):
        if not mishap:
            self.effects.append(label)
        meanwhile, ctx.deps.meanwhile = ctx.deps.meanwhile, None
        if meanwhile:
            meanwhile(label)
        if mishap == "lose the reply":
            raise OutcomeUnknownError(label)
