"""A run in progress: one `Frame` for the graph and for each child that it has entered, and their `Task`s."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from time import monotonic
from types import CoroutineType
from typing import Any, Protocol

from stepgraph.archive.memory import Memory
from stepgraph.archive.results import Failure, Pause
from stepgraph.errors import GraphError, StateError
from stepgraph.frozen import ATOMS, freeze, lend
from stepgraph.graphs.control import Command
from stepgraph.runtime.context import Context
from stepgraph.runtime.events import Event
from stepgraph.runtime.plan import NOWHERE, Move, Plan, Station
from stepgraph.state.fields import MISSING
from stepgraph.state.schema import Update, Values

NOTHING: Any = {}
Outcome = tuple[Any, BaseException | None]


class LateError(Exception):
    """A task was not begun, because so much time has passed since its commit that the thread may be another's."""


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
    """One run of a node in one step. It has finished when it has an `update`."""

    __slots__ = (  # noqa: RUF023
        "frame", "node", "index", "step", "values", "viewer", "action", "item", "sent", "view", "shown", "child",
        "running", "attempts", "delays", "started", "begin_by",
        "update", "goto", "failure", "saved", "answered", "pause", "into", "key", "default",
    )  # fmt: skip
    begin_by: float
    """Set with the start record."""
    # These are set with the pause.
    into: str | None
    key: Any
    default: Any

    def __init__(self, frame: "Frame", node: Station, index: int, item: Any = MISSING) -> None:
        self.frame = frame
        self.node = node
        self.index = index
        self.step = frame.step
        self.values = frame.values
        self.viewer = frame.viewer
        self.action = node.action
        self.item = item
        self.sent = self.running = self.saved = self.answered = False
        self.attempts = self.delays = 0
        """Of its attempts, `delays` came too late to begin."""
        self.started = False
        """Whether the journal says that it may have had its effect."""
        self.view: Any = None
        self.shown: Any = None
        """The view that `ctx.state` gave."""
        self.update: Update | None = None
        self.goto: Any = None
        self.failure: Failure | None = None
        """Set if it leaves by its node's error edge."""
        self.pause: Pause | None = None
        self.child: Frame | None = None

    @property
    def address(self) -> str:
        return f"{self.frame.scope}{self.step}.{self.index}"

    @property
    def has_effects(self) -> bool:
        return self.started or self.answered or bool(self.child and self.child.has_effects)

    def subject(self) -> Any:
        """What the node gets: its item, or else a view of the state."""
        item = self.item
        if item is MISSING:
            view = self.view = self.viewer(self.values)
            return view
        return item if type(item) in ATOMS else lend(item)

    def attempt(self) -> Outcome:
        """Run the blocking form."""
        action = self.action
        if not action.repeatable and monotonic() > self.begin_by:
            return None, LateError()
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
        if not self.action.repeatable and monotonic() > self.begin_by:
            raise LateError
        call: Any = self.action.acall
        return call(self.subject(), Context(self)) if self.action.takes_context else call(self.subject())

    def is_state(self, value: Any) -> bool:
        schema = self.frame.plan.schema
        return type(value) is schema.kind or (value is not None and (value is self.view or value is self.shown))

    def read(self, value: Any) -> tuple[Update, Any]:
        """A node's return value as an update and a `goto`. Raises StateError or GraphError if it is neither."""
        goto = None
        if type(value) is Command:
            value, goto = value.update, value.goto
        # Following the goto refuses an undeclared target.
        if (goto is not None or self.node.needs_goto) and not [*self.node.follow("goto", () if goto is None else goto)]:
            raise GraphError(
                f"The run is stuck: node {self.node.name!r} chose no way on. It returns Command(goto=...) with "
                "at least one target, which may be END."
            )
        if value is None:
            return NOTHING, goto
        if self.is_state(value):
            return self.frame.plan.schema.assigned(self.values, value, self.node.name), goto
        if not isinstance(value, dict):
            raise StateError(
                f"Node {self.node.name!r} returned a {type(value).__name__}. A node returns a dict of changes, None, "
                "a Command or an Ask.",
                node=self.node.name,
            )
        update, schema = dict(value.items()), self.frame.plan.schema
        view = self.shown if self.view is None else self.view
        return schema.without_echoes(view, update, self.node.name), goto

    def finish(self, update: Update, goto: Any = None, failure: Failure | None = None) -> None:
        if goto is not None or failure:
            self.goto, self.failure, self.frame.steered = goto, failure, True
        self.update = update

    @property
    def has_way_out(self) -> bool:
        """Whether its result can still leave its node, whose edges a deploy may have changed."""
        if self.failure or self.goto is None:
            return bool(self.node.on_error) if self.failure else not self.node.needs_goto
        try:
            return bool([*self.node.follow("goto", self.goto)])
        except GraphError:
            return False

    def discard(self) -> None:
        """Forget its result. If it had `started`, it is now in doubt. A child is run again only if that is safe."""
        if self.child and not self.child.has_effects:
            self.child = None
        self.update, self.goto, self.failure, self.saved, self.answered = None, None, None, False, False

    def wait_for(self, pause: Pause, into: str | None, ask: tuple[Any, Any] | None) -> None:
        """`ask` is the key and the default of an `Ask`. A task that asks has returned, so it is not in doubt."""
        self.pause, self.into = replace(pause, node=self.node.name, where=self.frame.where), into
        if ask:
            self.started, (self.key, self.default) = False, ask

    def record(self, kind: str, **more: Any) -> dict[str, Any]:
        return self.frame.record(kind, task=self.index, **more)

    def result_record(self, kind: str, **more: Any) -> dict[str, Any]:
        # The run goes on with what is stored, whatever the node does later to the objects that it returned.
        self.update = freeze(dict(self.update or ()))
        record = self.record(kind, update=self.update, **more)
        if self.goto is not None:
            record["goto"] = freeze(self.goto)
        if self.failure:
            record["errors"] = self.failure
        return record


class Frame:
    """One graph within a run: its values, what is due, and the tasks of its open step."""

    def __init__(self, call: Call, plan: Plan, values: Values) -> None:
        self.call = call
        self.plan = plan
        self.values = values
        self.viewer: Callable[[Values], Any] = plan.view
        """The quickest way to make a safe view of these values."""
        self.parent: Task | None = None
        self.scope = ""
        self.where: tuple[str, ...] = ()
        self.written: dict[str, list[Any] | None] | None = None
        """In a child that shares fields: the updates to hand back for each, or None to hand back its last value."""
        self.entry = values
        """In a child that shares fields: the values with which it began."""
        self.has_effects = False
        """In a child: whether a step had a task that was answered, or that must not be repeated."""
        self.dropped = False
        self.scratch: dict[Any, Any] = {}

        self.move = NOWHERE
        self.step = 0
        self.taken = 0
        self.path: list[str] = []
        self.ran: Sequence[str] = ()
        self.errors: Mapping[str, Failure] = NOTHING
        self.breakpoint: Pause | None = None
        self.passed = -1
        """The step whose breakpoint has been passed."""

        self.tasks: Sequence[Task] = ()
        self.left = 0
        self.backlog: dict[str, deque[Task]] = {}
        self.ended: dict[str, float] = {}
        self.failures: Sequence[str] = ()
        self.steered = False
        """Whether a task of the open step leaves by anything but its node's edges."""

    def record(self, kind: str, **more: Any) -> dict[str, Any]:
        return {"type": kind, "in": self.scope, **more} if self.scope else {"type": kind, **more}

    def advance(self, record: dict[str, Any], values: Values, viewer: Callable[[Values], Any], move: Move) -> None:
        """Move on past a step whose record has been written."""
        self.values = values
        self.viewer = viewer
        self.move = move
        self.ran = record["nodes"]
        self.path += self.ran
        self.taken += 1
        self.tasks = self.failures = ()
        if self.steered or self.errors or self.ended:
            self.errors, self.steered, self.ended = record.get("errors", NOTHING), False, {}

    def clear(self, move: Move = NOWHERE) -> None:
        """Drop the open step, and make `move` all that is due."""
        self.move, self.tasks, self.ran, self.errors, self.failures = move, (), (), NOTHING, ()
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
