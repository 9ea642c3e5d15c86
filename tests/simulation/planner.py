"""Drawing a plan at random."""

import itertools

from tests.simulation.agents import TOOLS, Agent
from tests.simulation.plans import HOUR, Begin, Branches, Child, Gated, Nap, Wait, Work, graph_of

WEIGHTS = {"work": 9, "wait": 3, "gated": 2, "nap": 1, "branches": 4, "child": 3, "agent": 2}
MAX_DEPTH = 2


class Plan:
    def __init__(self, random):
        self._random, self._numbers = random, itertools.count(1)
        # Each plan has favourite blocks, so that rare ones also meet each other.
        self._weights = WEIGHTS | dict.fromkeys(random.sample(sorted(WEIGHTS), 2), 8)
        if random.random() < 0.1:
            self.blocks = [self._agent(0, True)]
        else:
            self.blocks = [Begin("begin"), *self._line(random.randint(1, 3), 0, True)]

    @property
    def is_tool_loop(self):
        return isinstance(self.blocks[0], Agent)

    def graph(self, release):
        return self.blocks[0].whole_graph(release) if self.is_tool_loop else graph_of(self.blocks, release)

    def _name(self, kind):
        return f"{kind}{next(self._numbers)}"

    def _line(self, length, depth, is_alone):
        """Two agents side by side would mix up their messages, so an agent is only put where it `is_alone`."""
        weights = dict(self._weights)
        if depth == MAX_DEPTH:
            del weights["branches"], weights["child"]
        if not is_alone:
            del weights["agent"]
        kinds = self._random.choices(list(weights), list(weights.values()), k=length)
        return [getattr(self, f"_{kind}")(depth, is_alone) for kind in kinds]

    def _work(self, depth, is_alone, gate=None):
        choice = self._random.choice
        fan_out = choice([None, None, None, "each", "each", "send"])
        return Work(
            self._name("work"),
            on_error=choice([None, None, None, None, "edge", "edge", "undo"]),
            repeatable=choice([False, False, True]),
            is_async=choice([False, True]),
            fan_out=fan_out,
            width=choice([1, 2, 3] if fan_out == "send" else [0, 2, 2, 3]) if fan_out else 0,
            concurrency=choice([None, None, 1]),
            retries=choice([False, False, False, True]),
            has_undo=choice([False, True]),
            gate=gate,
        )

    def _wait(self, depth, is_alone):
        choice = self._random.choice
        return Wait(self._name("wait"), choice(["question", "signal"]), choice([None, HOUR]))

    def _gated(self, depth, is_alone):
        name = self._name("gate")
        return Gated(name, "approval", self._random.choice([None, None, HOUR]), self._work(depth, is_alone, name))

    def _nap(self, depth, is_alone):
        return Nap(self._name("nap"))

    def _branches(self, depth, is_alone):
        name, is_routed = self._name("split"), self._random.random() < 0.3
        lines = [self._line(self._random.randint(1, 2), depth + 1, is_alone and is_routed) for _ in range(2)]
        return Branches(name, lines, is_routed)

    def _child(self, depth, is_alone):
        name, on_error = self._name("child"), self._random.choice([None, None, None, "edge", "edge", "undo"])
        return Child(name, on_error, self._line(self._random.randint(1, 2), depth + 1, is_alone))

    def _agent(self, depth, is_alone):
        random = self._random
        rounds = [random.choices(TOOLS, k=random.randint(1, 2)) for _ in range(random.randint(1, 2))]
        return Agent(self._name("agent"), rounds, parallel=random.random() < 0.7)
