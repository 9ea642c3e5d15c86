"""A run in progress: one `Frame` for the graph and for each child that it has entered, and their `Task`s."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import CoroutineType
from typing import Any, Protocol

from stepgraph.errors import StateError
from stepgraph.frozen import ATOMS, freeze, lend
from stepgraph.graphs.control import Command
from stepgraph.graphs.fields import MISSING
from stepgraph.graphs.schema import Update, Values
from stepgraph.runtime.context import Context
from stepgraph.runtime.events import Event
from stepgraph.runtime.memory import Memory
from stepgraph.runtime.plan import Entry, Move, Plan, Station
from stepgraph.runtime.results import Failure, Pause

NOTHING: Any = {}
Outcome = tuple[Any, BaseException | None]


class Call(Protocol):
    """What tasks may know of the call that runs them."""

    thread: str
    uid: str
    deps: Any
    metadata: Mapping[str, Any]
    memory: Memory
    streaming: bool
    ended: bool

    @property
    def loop(self) -> Any: ...

    def tell(self, event: Event, task: "Task") -> None: ...


class Task:
    """One run of a node in one step. It has finished when it has an `update`.

    The attributes below have their usual values on the class, because most tasks change none of them.
    """

    item: Any = MISSING
    sent = False
    update: Update | None = None
    goto: Any = None
    failure: Failure | None = None
    """Set if it leaves by its node's error edge."""
    pause: Pause | None = None
    into: str | None = None
    key: Any = None
    default: Any = None
    child: "Frame | None" = None
    started = False
    """Whether the journal says that it may have had its effect."""
    answered = False
    saved = False
    running = False
    attempts = 0
    view: Any = None

    def __init__(self, frame: "Frame", node: Station, index: int) -> None:
        self.frame = frame
        self.node = node
        self.index = index
        self.action = node.action
        self.values = frame.values
        self.step = frame.step

    @property
    def address(self) -> str:
        return f"{self.frame.scope}{self.step}.{self.index}"

    def subject(self) -> Any:
        """What the node gets: its item, or else a view of the state."""
        item = self.item
        if item is MISSING:
            view = self.view = self.frame.plan.view(self.values)
            return view
        return item if type(item) in ATOMS else lend(item)

    def attempt(self) -> Outcome:
        """Run the blocking form."""
        action = self.action
        try:
            call: Any = action.call
            value = call(self.subject(), Context(self)) if action.takes_context else call(self.subject())
            # A lambda round an async function looks plain until it is called.
            if type(value) is CoroutineType and not action.pure:
                value = Context(self).wait(value)
        except Exception as error:
            return None, error
        return value, None

    def awaitable(self) -> Any:
        """Start the async form."""
        call: Any = self.action.acall
        return call(self.subject(), Context(self)) if self.action.takes_context else call(self.subject())

    def read(self, value: Any) -> tuple[Update, Any]:
        """A node's return value as an update and a `goto`. Raises StateError or GraphError if it is neither."""
        goto = None
        if type(value) is Command:
            value, goto = value.update, value.goto
            for _ in self.node.follow("goto", goto) if goto is not None else ():
                pass  # An undeclared target raises.
        schema = self.frame.plan.schema
        if value is None:
            return NOTHING, goto
        if value is self.view or (not schema.is_dict and type(value) is schema.kind):
            return schema.assigned(self.values, value, self.node.name), goto
        if not isinstance(value, dict):
            raise StateError(
                f"Node {self.node.name!r} returned a {type(value).__name__}. A node returns a dict of changes, None, "
                "a Command or an Ask.",
                node=self.node.name,
            )
        return dict(value.items()), goto

    def finish(self, update: Update, goto: Any = None, failure: Failure | None = None) -> None:
        if goto is not None or failure:
            self.goto, self.failure, self.frame.steered = goto, failure, True
        self.update = update

    def discard(self) -> None:
        """Forget its result. If it had `started`, it is now in doubt."""
        self.update, self.goto, self.failure, self.saved, self.answered = None, None, None, False, False

    def wait_for(self, pause: Pause, into: str | None, ask: tuple[Any, Any] | None) -> None:
        """`ask` is the key and the default of an `Ask`. A task that asks has returned, so it is not in doubt."""
        self.pause, self.into = replace(pause, node=self.node.name, where=self.frame.where), into
        if ask:
            self.started, (self.key, self.default) = False, ask

    def record(self, kind: str, **more: Any) -> dict[str, Any]:
        return self.frame.record(kind, task=self.index, **more)

    def result_record(self, kind: str, **more: Any) -> dict[str, Any]:
        record = self.record(kind, update=freeze(dict(self.update or ())), **more)
        if self.goto is not None:
            record["goto"] = freeze(self.goto)
        if self.failure:
            record["errors"] = self.failure
        return record


class Frame:
    """One graph within a run: its values, what is due, and the tasks of its open step."""

    parent: Task | None = None
    scope = ""
    where: tuple[str, ...] = ()
    written: dict[str, list[Any] | None] | None = None
    """In a child that shares fields: the updates to hand back for each, or None to hand back its last value."""
    errors: Mapping[str, Failure] = NOTHING
    failures: Sequence[str] = ()
    breakpoint: Pause | None = None
    passed = -1
    """The step whose breakpoint has been passed."""
    steered = False
    """Whether a task of the open step leaves by anything but its node's edges."""
    dropped = False
    ran: Sequence[str] = ()

    def __init__(self, call: Call, plan: Plan, values: Values) -> None:
        self.call = call
        self.plan = plan
        self.values = values
        self.next: list[Entry] = []
        self.wait: list[Entry] = []
        self.step = 0
        self.taken = 0
        self.path: list[str] = []
        self.tasks: list[Task] = []
        self.left = 0
        self.backlog: dict[str, deque[Task]] = {}
        self.ended: dict[str, float] = {}
        self.scratch: dict[Any, Any] = {}

    def record(self, kind: str, **more: Any) -> dict[str, Any]:
        return {"type": kind, "in": self.scope, **more} if self.scope else {"type": kind, **more}

    def advance(self, values: Values, nodes: list[str], move: Move, errors: Mapping[str, Failure]) -> None:
        """Move on past a step whose record has been written."""
        self.values, self.ran, self.next, self.wait, self.errors = values, nodes, move.next, move.wait, errors
        self.tasks, self.steered, self.failures = [], False, ()
        self.path += nodes
        self.taken += 1
        if self.ended:
            self.ended = {}

    def clear(self) -> None:
        """Drop the open step and all that is due."""
        self.next, self.wait, self.tasks, self.ran, self.errors, self.failures = [], [], [], (), NOTHING, ()
        self.breakpoint, self.steered = None, False
        self.step += 1

    def walk(self) -> Iterator["Frame"]:
        """This frame and the unfinished children below it."""
        yield self
        for task in self.tasks:
            if task.child and task.update is None:
                yield from task.child.walk()

    def pauses(self) -> Iterator[tuple[Pause, "Frame", Task | None]]:
        for frame in self.walk():
            if frame.breakpoint:
                yield frame.breakpoint, frame, None
            yield from ((task.pause, frame, task) for task in frame.tasks if task.pause)
