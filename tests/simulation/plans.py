"""Random graphs. A plan is a list of blocks, which can be built into a graph again after each deploy.

Each block's `add` puts its nodes into a graph, and returns its first node and its last ones. Its `missing` is the
reference model: it names whatever a completed turn should have left in the state, and has not.
"""

import itertools
import operator
import time
from dataclasses import dataclass, field, replace
from typing import Annotated

from stepgraph import END, START, UNDO, AgentState, Ask, Context, Retry, Send, Sleep, StateGraph, WaitFor
from tests.simulation.ledger import Ledger, label_of

HOUR = 3600
SIGNAL = "ping"


class State(AgentState, total=False):
    order: str
    log: Annotated[list[str], operator.add]
    answers: Annotated[dict[str, str], operator.or_]
    notes: Annotated[list[str], operator.add]


@dataclass(frozen=True)
class Release:
    """One version of the application's code."""

    ledger: Ledger
    names: dict = field(default_factory=dict)
    """Today's name of each node that a deploy has renamed."""
    has_currency: bool = False
    """Whether the tool `pay` has gained a parameter with a default."""
    unhandled: frozenset = frozenset()
    """The nodes that have lost their error edge."""
    may_be_dropped: bool = False
    """While a child graph is built: whether an error edge around it may drop its results."""

    def name(self, node):
        return self.names.get(node, node)


def nothing(state):
    return None


def begin(state):
    return {"order": state["messages"][-1].content}


def in_form(function, is_async):
    async def awaited(subject, ctx: Context):
        return function(subject, ctx)

    return awaited if is_async else function


def add_line(blocks, graph, release):
    ends = [block.add(graph, release) for block in blocks]
    for (_, lasts), (first, _) in itertools.pairwise(ends):
        for last in lasts:
            graph.add_edge(last, first)
    return ends[0][0], ends[-1][1]


def graph_of(blocks, release):
    graph = StateGraph(State, input="messages")
    first, lasts = add_line(blocks, graph, release)
    graph.add_edge(START, first)
    for last in lasts:
        graph.add_edge(last, END)
    return graph


def missing_in(blocks, state, ledger):
    return [problem for block in blocks for problem in block.missing(state, ledger)]


def walk(blocks, inside=()):
    """Each block, with the child graphs around it."""
    for block in blocks:
        yield block, inside
        yield from walk(block.parts(), (*inside, block.name) if isinstance(block, Child) else inside)


def outline(blocks, indent="  "):
    """A line for each block, for the report of a failure."""
    for block in blocks:
        options = {
            name: value for name, value in vars(block).items() if name not in ("name", "work", "lines", "blocks")
        }
        yield f"{indent}{block.name} { ({name: value for name, value in options.items() if value is not None}) }"
        for number, line in enumerate(block.lines if isinstance(block, Branches) else [block.parts()]):
            yield from outline(line, f"{indent}{number}   " if isinstance(block, Branches) else f"{indent}    ")


@dataclass
class Block:
    name: str

    def parts(self):
        return []

    def missing(self, state, ledger):
        return []


class Begin(Block):
    def add(self, graph, release):
        graph.add_node(self.name, begin, pure=True)
        return self.name, [self.name]


@dataclass
class Fallible(Block):
    on_error: str | None = None
    """None, "edge" or "undo"."""

    def add_handler(self, graph, release):
        """Returns the node's `on_error`, and the handlers that were added."""
        if self.on_error != "edge" or self.name in release.unhandled:
            return UNDO if self.on_error == "undo" else None, []
        name = f"{self.name}failed"
        graph.add_node(name, lambda state: {"answers": {label_of(state["order"], name): "handled"}}, pure=True)
        return name, [name]

    def has_failed(self, state):
        return label_of(state["order"], f"{self.name}failed") in state["answers"]


@dataclass
class Work(Fallible):
    repeatable: bool = True
    is_async: bool = False
    fan_out: str | None = None
    """None, "each" or "send"."""
    width: int = 0
    concurrency: int | None = None
    retries: bool = False
    has_undo: bool = False
    gate: str | None = None

    def add(self, graph, release):
        ledger, name = release.ledger, release.name(self.name)
        mishaps = (
            "raise",
            "raise",
            "wrong value",
            *(() if self.repeatable else ("lose the reply", "lose the request")),
        )

        def work(subject, ctx: Context):
            order = ctx.state["order"]
            label, needs = label_of(order, name, ctx.item), self.gate and label_of(order, self.gate)
            options = {"repeatable": self.repeatable, "may_be_dropped": release.may_be_dropped}
            is_right = ledger.work(ctx, label, needs=needs, mishaps=mishaps, **options)
            return {"log": [label if is_right else 0]}

        def undo(subject, ctx: Context):
            ledger.undo(ctx, label_of(ctx.state["order"], name, subject if self.fan_out else None), self.name)

        on_error, handlers = self.add_handler(graph, release)
        graph.add_node(
            name,
            in_form(work, self.is_async),
            repeatable=self.repeatable,
            on_error=on_error,
            each=(lambda state: range(self.width)) if self.fan_out == "each" else None,
            concurrency=self.concurrency,
            retry=Retry(2, delay=0) if self.retries else None,
            undo=in_form(undo, self.is_async) if self.has_undo else None,
        )
        if self.fan_out != "send":
            return name, [name, *handlers]
        sender = f"{self.name}sender"
        graph.add_node(sender, nothing, pure=True)
        graph.add_conditional_edges(sender, lambda state: [Send(name, item) for item in range(self.width)], [name])
        return sender, [name, *handlers]

    def labels(self, order):
        return [label_of(order, self.name, item) for item in (range(self.width) if self.fan_out else [None])]

    def missing(self, state, ledger):
        return (
            [] if self.has_failed(state) else [each for each in self.labels(state["order"]) if each not in state["log"]]
        )


@dataclass
class Wait(Block):
    """A question, an approval or a signal, whose answer goes to the field `answers`."""

    kind: str = "question"
    timeout: float | None = None

    def add(self, graph, release):
        def wait(state, ctx: Context):
            label = label_of(state["order"], self.name)
            release.ledger.work(ctx, label, repeatable=True, may_be_dropped=release.may_be_dropped, mishaps=())
            options = {"into": "answers", "key": label, "timeout": self.timeout, "default": "late"}
            return WaitFor(SIGNAL, **options) if self.kind == "signal" else Ask(label, kind=self.kind, **options)

        name = release.name(self.name)
        graph.add_node(name, wait)
        return name, [name]

    def missing(self, state, ledger):
        label = label_of(state["order"], self.name)
        return [] if label in state["answers"] else [label]


@dataclass
class Gated(Wait):
    """An approval that is required before a piece of work."""

    work: Work = None

    def parts(self):
        return [self.work]

    def is_approved(self, state):
        return state["answers"].get(label_of(state["order"], self.name)) == "yes"

    def add(self, graph, release):
        gate, _ = super().add(graph, release)
        first, lasts = self.work.add(graph, release)
        refused = f"{self.name}refused"
        graph.add_node(refused, nothing, pure=True)
        graph.add_conditional_edges(gate, self.is_approved, {True: first, False: refused})
        graph.require(gate, before=release.name(self.work.name))
        return gate, [*lasts, refused]

    def missing(self, state, ledger):
        return super().missing(state, ledger) + (self.work.missing(state, ledger) if self.is_approved(state) else [])


class Nap(Block):
    def add(self, graph, release):
        ledger, name, woken = release.ledger, release.name(self.name), f"{self.name}woken"

        def sleep(state):
            ledger.slept_at.setdefault(label_of(state["order"], name), time.time())
            return Sleep(HOUR)

        def wake(state):
            label = label_of(state["order"], name)
            ledger.expect(time.time() >= ledger.slept_at[label] + HOUR, f"{label} woke early")

        graph.add_node(name, sleep).add_node(woken, wake).add_edge(name, woken)
        return name, [woken]


@dataclass
class Branches(Block):
    """Lines of blocks, of which all run side by side, or a router picks one."""

    lines: list = None
    is_routed: bool = False

    def parts(self):
        return [block for line in self.lines for block in line]

    def picked(self, state, ledger):
        return int(ledger.chance(state["order"], self.name) * len(self.lines))

    def add(self, graph, release):
        name = release.name(self.name)
        graph.add_node(name, nothing, pure=True)
        ends = [add_line(line, graph, release) for line in self.lines]
        firsts = [first for first, _ in ends]
        if self.is_routed:
            graph.add_conditional_edges(name, lambda state: self.picked(state, release.ledger), dict(enumerate(firsts)))
        else:
            for first in firsts:
                graph.add_edge(name, first)
        return name, [last for _, lasts in ends for last in lasts]

    def missing(self, state, ledger):
        return missing_in(self.lines[self.picked(state, ledger)] if self.is_routed else self.parts(), state, ledger)


@dataclass
class Child(Fallible):
    blocks: list = None

    def parts(self):
        return self.blocks

    def add(self, graph, release):
        name = release.name(self.name)
        inside = replace(release, may_be_dropped=release.may_be_dropped or self.on_error == "edge")
        on_error, handlers = self.add_handler(graph, release)
        graph.add_node(name, graph_of(self.blocks, inside), on_error=on_error)
        return name, [name, *handlers]

    def missing(self, state, ledger):
        return [] if self.has_failed(state) else missing_in(self.blocks, state, ledger)
