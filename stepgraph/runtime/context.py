"""What a task knows about the run around it."""

from collections.abc import Mapping
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from stepgraph.background import wait_for
from stepgraph.frozen import freeze
from stepgraph.graphs.callbacks import ContextBase
from stepgraph.runtime.events import Custom, Event
from stepgraph.state.fields import MISSING

if TYPE_CHECKING:
    from stepgraph.archive.memory import Memory
    from stepgraph.archive.results import Failure
    from stepgraph.runtime.frame import Task


class Abandoned(BaseException):
    """Raised by `emit` in a repeatable task that nobody waits for any more, so that it stops working."""


class Context(ContextBase):
    """Handed to a node or a tool that asks for it."""

    __slots__ = ("_attempt", "_state", "_task")

    def __init__(self, task: "Task") -> None:
        self._task = task
        self._attempt = task.attempts
        self._state: Any = None

    @property
    def thread(self) -> str:
        return self._task.frame.call.thread

    @property
    def deps(self) -> Any:
        """What the caller passed as `deps`. It is never stored, so `resume` needs it again."""
        return self._task.frame.call.deps

    @property
    def metadata(self) -> Mapping[str, Any]:
        return freeze(self._task.frame.call.metadata)  # type: ignore[no-any-return]

    @property
    def node(self) -> str:
        return self._task.node.name

    @property
    def where(self) -> tuple[str, ...]:
        """The child graphs around this node, outermost first."""
        return self._task.frame.where

    @property
    def state(self) -> Any:
        """The state as this step found it."""
        if self._state is None:
            task = self._task
            self._state = task.shown = task.viewer(task.values)
        return self._state

    @property
    def has_item(self) -> bool:
        """Whether the task got an item or a `Send`'s payload in place of the state."""
        return self._task.item is not MISSING

    @property
    def key(self) -> str:
        """An idempotency key: the same across retries and crashes, and different for every other task anywhere."""
        return f"{self._task.frame.call.uid}:{self._task.address}"

    @property
    def memory(self) -> "Memory":
        return self._task.frame.call.memory

    @property
    def error(self) -> "Failure | None":
        """The failure that led here by an `on_error` edge."""
        return self._task.frame.errors.get(self._task.node.name)

    @property
    def failures(self) -> int:
        """How often this node has failed the run in this step, and been resumed."""
        return self._task.frame.failures.count(self._task.node.name)

    @property
    def scratch(self) -> dict[Any, Any]:
        """A dict for work that can be done again. This graph's tasks share it until the call returns."""
        return self._task.frame.scratch

    @property
    def streaming(self) -> bool:
        """Whether anybody listens to `emit`."""
        return self._task.frame.call.streaming

    def wait(self, value: Any) -> Any:
        """In a plain function: the result of a coroutine, run on this call's event loop. Any other value is its own."""
        while type(value) is CoroutineType:
            value = wait_for(value, self._task.frame.call.loop)
        return value

    def emit(self, value: Any) -> None:
        """Pass a value to the caller's stream, if there is one. It is not stored."""
        task = self._task
        call = task.frame.call
        if not call.streaming:
            return
        if task.attempts != self._attempt or (call.ended and task.running):
            if task.action.repeatable:
                raise Abandoned
            return
        event = value if isinstance(value, Event) else Custom(value)
        event.node, event.where = task.node.name, task.frame.where
        call.tell(event, task)
