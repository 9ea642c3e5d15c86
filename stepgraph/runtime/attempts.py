"""One try of one task: the call into the user's code."""

from time import monotonic
from types import CoroutineType

from msgspec import Struct

from stepgraph.data.kinds import Value
from stepgraph.runtime.context import Context
from stepgraph.runtime.frames import Task


class LateError(Exception):
    """A task was not begun, because so much time has passed since its commit that the thread may be another's."""


class Outcome(Struct):
    """How the try with the number `attempt` ended."""

    task: Task
    attempt: int
    value: object
    error: BaseException | None


def start(task: Task, form: Value) -> Value:
    """Call the blocking or the async form of the task's action."""
    action = task.action
    if not action.repeatable and monotonic() > task.begin_by:
        raise LateError
    if task.state.item is not None:
        subject = task.item()
    elif action.only_reads:
        subject = task.values
    else:
        subject = task.view()
    if action.takes_context:
        return form(subject, Context(task))
    return form(subject)


def run_blocking(task: Task, attempt: int) -> Outcome:
    try:
        value = start(task, task.action.call)
        # A lambda round an async function looks plain until it is called.
        if type(value) is CoroutineType and not task.action.pure:
            value = Context(task).wait(value)
    except Exception as error:
        return Outcome(task, attempt, None, error)
    return Outcome(task, attempt, value, None)
