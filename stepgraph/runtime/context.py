"""What a task knows about the run around it."""

import hashlib
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from types import CoroutineType
from typing import Any, Generic

from typing_extensions import TypeVar

from stepgraph.archive.memory import Memory, check_name
from stepgraph.background import wait_for
from stepgraph.data.copying import detach, freeze, thaw
from stepgraph.data.kinds import Value
from stepgraph.graphs.callbacks import ContextBase
from stepgraph.journal.outcomes import Answered, Failure, Pause
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import (
    GrantChanged,
    NoteAdded,
    Record,
    RequesterAdded,
    TaskInterrupted,
    UsageRecorded,
    ValueAttached,
)
from stepgraph.journal.state import copy_of
from stepgraph.keywords import suggests_keywords
from stepgraph.runtime.events import Custom, Event
from stepgraph.runtime.frames import Task
from stepgraph.runtime.stream import Emitted, ShownEvents
from stepgraph.usage import Usage

Deps = TypeVar("Deps", default=Any, covariant=True)

_tokens_of = attrgetter(*Usage.__dataclass_fields__)


class Abandoned(BaseException):
    """Raised by `emit` in a repeatable task that nobody waits for any more, so that it stops working."""


@dataclass(frozen=True)
class Answering:
    """The answer that a node's `on_answer` or `settle` is looking at.

    Attributes:
        pause: The pause that it answers.
        by: Who gave it, or None. It is "deadline" if nobody answered in time, and "signal" for a signal.
        roles: The roles that the caller gave for that person.
        earlier: The answers that this pause has had before, which left it open.
        memo: What the `Ask` gave as its `memo`.
        update: For a pause with `into`: the update that writes the answer there, which is known to fit.
    """

    pause: Pause
    by: str | None
    roles: tuple[str, ...]
    earlier: Sequence[Answered]
    memo: Value
    update: Mapping[str, Value] | None = None

    @property
    def is_timeout(self) -> bool:
        """Whether nobody answered in time. A person may be named "deadline" too, but cannot answer that late."""
        deadline = self.pause.deadline
        return self.by == "deadline" and deadline is not None and deadline <= time.time()


class Context(ContextBase, Generic[Deps]):
    """Handed to a node, a tool or a callback that asks for it. `Context[Deps]` gives `deps` a type.

    Attributes:
        answering: In a node's `on_answer` or `settle`: who answers, and what was answered before. Otherwise None.
        task: The engine's own object for this task. It is not part of the stable interface.
    """

    __slots__ = ("_attempt", "_state", "answering", "task")

    def __init__(self, task: Task, answering: Answering | None = None, state: object = None) -> None:
        self.task = task
        self.answering = answering
        self._attempt = task.attempts
        self._state = state

    @property
    def thread(self) -> str:
        """The thread's name."""
        return self.task.frame.session.thread

    @property
    def deps(self) -> Deps:
        """What the caller passed as `deps`. It is never stored, so `resume` needs it again."""
        return self.task.frame.session.deps  # type: ignore[return-value]

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The thread's metadata, read-only."""
        metadata: Mapping[str, Any] = freeze(self.task.frame.session.metadata)
        return metadata

    @property
    def started_by(self) -> str | None:
        """Who started this turn, if its caller gave `by`."""
        return self.task.frame.session.state.started_by

    @property
    def requesters(self) -> tuple[str, ...]:
        """Whoever started this turn, steered it or changed its state, as far as callers gave `by`."""
        return self.task.frame.session.state.requesters

    @property
    def node(self) -> str:
        """The name of the node."""
        return self.task.node.name

    @property
    def where(self) -> tuple[str, ...]:
        """The child graphs around this node, outermost first."""
        return self.task.frame.state.where

    @property
    def scope(self) -> str:
        """What tells one visit to a child graph from another. It is "" in the outermost graph."""
        return self.task.frame.state.scope

    @property
    def shares_root_state(self) -> bool:
        """Whether this is the outermost graph, or a child that shares fields with it through every graph between."""
        frame = self.task.frame
        while frame.parent and frame.state.entered and frame.state.entered.share:
            frame = frame.parent.frame
        return frame.parent is None

    @property
    def state(self) -> Value:
        """The state as this step found it."""
        if self._state is None:
            self._state = self.task.view()
        return self._state

    @property
    def values(self) -> Value:
        """The run's own fields, as a dict that is not copied. It is for built-in nodes, and nothing may change it."""
        return self.task.values

    @property
    def child_state(self) -> Value:
        """The latest state of the graph that this task has entered, or None. `on_failure` can read it."""
        return self.task.child.view() if self.task.child else None

    @property
    def has_item(self) -> bool:
        """Whether the task got an item or a `Send`'s payload in place of the state."""
        return self.task.state.item is not None

    @property
    def item(self) -> Value:
        """The task's item or `Send` payload, or None. In a tool it is the id of the call."""
        return self.task.item()

    @property
    def key(self) -> str:
        """An idempotency key: the same across retries and crashes, and different for every other task anywhere."""
        return f"{self.task.frame.session.state.uid}:{self.task.address}"

    @property
    def memory(self) -> Memory:
        """Values that outlive a thread, in the same store."""
        return self.task.frame.session.config.memory

    @property
    def error(self) -> Failure | None:
        """The failure that led here by an `on_error` edge."""
        return self.task.frame.state.next.errors.get(self.task.node.name)

    @property
    def failures(self) -> int:
        """How often this node has failed the run in this step, and been resumed."""
        step = self.task.frame.state.open_step
        return step.failures.count(self.task.node.name) if step else 0

    @property
    def continued(self) -> Value:
        """The value of the `Continue` that made this task run once more, or None."""
        return copy_of(self.task.state.continuation)

    @property
    def scratch(self) -> dict[object, Value]:
        """A dict for work that can be done again. This graph's tasks share it until the call returns."""
        return self.task.frame.scratch

    @property
    def lasting_scratch(self) -> dict[object, Value]:
        """Like `scratch`, but the outermost graph's is kept for later turns while this process remembers the thread."""
        frame = self.task.frame
        return frame.scratch if frame.parent else frame.session.loaded.scratch

    @property
    def streaming(self) -> bool:
        """Whether anybody listens to `emit`."""
        return self.task.frame.session.stream is not None

    def wait(self, value: Value) -> Value:
        """In a plain function: run a coroutine on this call's event loop, and wait for it.

        Args:
            value: A coroutine. Any other value is returned as it is.
        """
        while type(value) is CoroutineType:
            value = wait_for(value, self.task.frame.session.host.loop)
        return value

    def emit(self, value: object) -> None:
        """Pass a value to the caller's stream, if there is one. It is not stored.

        Args:
            value: An `Event`, which is passed on as it is, or anything else, which arrives in a `Custom`.
        """
        task = self.task
        session = task.frame.session
        if session.stream is None:
            return
        if task.attempts != self._attempt or (session.has_ended and task.is_running):
            if task.action.repeatable:
                raise Abandoned
            return
        event = value if isinstance(value, Event) else Custom(value)
        state = task.frame.state
        event.node, event.where, event.scope = task.node.name, state.where, state.scope
        shown = None
        if task.node.keeps_partial_results:
            shown = session.stream.shown.get(task.address)
            if shown is None:
                shown = session.stream.shown[task.address] = ShownEvents(task.node.node, task.item())
        if task.is_running:
            session.host.post(Emitted(event, shown))
        else:
            session.stream.waiting.append(Emitted(event, shown))

    def take_input(self, fits: Callable[[Mapping[str, Value]], bool] | None = None) -> list[dict[str, Value]]:
        """Take the input that callers have sent with `accept(if_busy="steer")` since the turn began.

        The task must return it as part of its update. It leaves the inbox when that reaches the thread's state, so if
        the task or a child graph around it fails, the input waits for the next taker.

        Args:
            fits: Says whether this task can use an input. The first that it cannot use waits, and so do later ones.

        Returns:
            Each input as a dict of changes, oldest first.
        """
        session = self.task.frame.session
        if session.has_mail:
            session.refresh_inbox()
        if not session.inbox or self.task.attempts != self._attempt:
            return []
        finished = (task.finished for _, task in session.state.root.open_tasks() if task.finished)
        held = {key for each in finished for key in each.result.took}
        held.update(key for graph in session.state.root.walk() for key in graph.took)
        taken = session.inbox.lend_steering(but=held, fits=fits)
        self.task.took += tuple(taken)
        for entry in taken.values():
            if entry.by:
                self._remark(RequesterAdded(entry.by, scope=self.scope))
        return [thaw(entry.update.value) for entry in taken.values()]

    def keep_if_cancelled(self, update: Mapping[str, Value]) -> None:
        """Store an update that is applied only if this task fails, and its turn is then cancelled.

        Args:
            update: A dict of changes.

        Raises:
            StateError: If the update cannot be stored.
        """
        record = TaskInterrupted(self.task.state.index, Payload(detach(dict(update))), scope=self.scope)
        self._remark_if_storable(record)

    def record_usage(self, usage: Usage, cost: float | None = None) -> None:
        """Count a model call towards `Run.usage` and `Run.cost`, even if this task then fails.

        Args:
            usage: The call's tokens.
            cost: What it cost, or None if that is unknown.
        """
        task = self.task
        self._remark(UsageRecorded(task.state.index, _tokens_of(usage), cost, scope=task.frame.state.scope))

    @suggests_keywords
    def note(self, name: str, value: object = None) -> None:
        """Leave a remark on this task in the thread's history.

        Args:
            name: What kind of remark it is.
            value: What it says.

        Raises:
            StateError: If the value cannot be stored.
        """
        record = NoteAdded(self.task.state.index, check_name(name, "note"), Payload(detach(value)), scope=self.scope)
        self._remark_if_storable(record)

    @property
    def attached(self) -> Collection[str]:
        """The keys of the values that `attach` has stored for this thread."""
        return self.task.frame.session.state.attachments.keys()

    @suggests_keywords
    def attach(self, value: object, *, shared: bool = False) -> str:
        """Store a value once for this thread, however often it is attached. `Run.attachment` reads it.

        Args:
            value: The value.
            shared: Store it once for all threads. It then outlives this one, so it must hold nothing of a user's.

        Returns:
            Its key, which is the same for equal values.

        Raises:
            StateError: If the value cannot be stored.
        """
        config = self.task.frame.session.config
        stored = config.reader.json_format.dumps(value, "attachment")
        key = hashlib.sha256(stored).hexdigest()[:16]
        if key in self.attached:
            return key
        if shared:
            config.share_attachment(key, stored)
        self._remark(ValueAttached(key, None if shared else Payload(detach(value))))
        return key

    @property
    def grants(self) -> Mapping[str, Value]:
        """What has been granted for the whole thread, by key. Child graphs see it too, and a fork does not."""
        return {key: copy_of(payload) for key, payload in self.task.frame.session.state.grants.items()}

    @suggests_keywords
    def grant(self, key: str, value: object = True) -> None:
        """Add to `grants`. `Runtime.revoke` takes a grant back.

        Args:
            key: The grant's name.
            value: What to keep with it, such as who gave it.

        Raises:
            StateError: If the value cannot be stored.
        """
        record = GrantChanged(check_name(key, "grant"), time.time(), Payload(detach(value)))
        self._remark_if_storable(record)

    def _remark_if_storable(self, record: Record) -> None:
        """The task itself gets the StateError, which would otherwise come only when its try has ended."""
        self.task.frame.session.check_storable(record)
        self._remark(record)

    def _remark(self, record: Record) -> None:
        if self.task.attempts == self._attempt:
            self.task.remarks = (*self.task.remarks, record)
