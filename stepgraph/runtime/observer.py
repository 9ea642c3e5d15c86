"""Watching calls and tasks from outside, as tracing does. A runtime with no observer pays nothing for this."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Protocol

from stepgraph.graphs.node import Action, Node
from stepgraph.runtime.context import Context


class Watch(Protocol):
    """Follows one `run` or `resume`."""

    def task(self, node: Node, subject: Any, ctx: Context) -> AbstractContextManager[Callable[[Any], object]]:
        """Give a context manager that is entered around one attempt of a task, in the place where the task runs.

        Args:
            node: The task's node.
            subject: The state, or the task's item.
            ctx: The task's `Context`.

        Returns:
            A context manager whose value is a function. That function is called with the task's result.
        """

    def end(self, status: str | None, error: BaseException | None) -> None:
        """Take note that the call has ended.

        Args:
            status: The thread's status, or None if the call raised.
            error: What the call raised, or None.
        """


class Observer(Protocol):
    """What `Runtime(observer=)` takes: an object that is told of each call, as `stepgraph.otel.Tracing` is."""

    def begin(self, thread: str) -> Watch:
        """Start watching one call of the runtime, such as a `run` or a `resume`.

        Args:
            thread: The thread's name.

        Returns:
            The object that is told of that call's tasks, and of its end.
        """


def observed(action: Action, node: Node, watch: Watch) -> Action:
    def call(subject: Any, ctx: Context) -> Any:
        with watch.task(node, subject, ctx) as report:
            report(result := ctx.wait(action.start(action.call, subject, ctx)))
            return result

    async def acall(subject: Any, ctx: Context) -> Any:
        with watch.task(node, subject, ctx) as report:
            report(result := await action.start(action.acall, subject, ctx))
            return result

    return replace(action, call=action.call and call, acall=action.acall and acall, takes_context=True)
