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
        """Entered round each attempt, where it runs. The function that it gives is called with the task's result."""

    def end(self, status: str | None, error: BaseException | None) -> None: ...


class Observer(Protocol):
    def begin(self, thread: str) -> Watch: ...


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
