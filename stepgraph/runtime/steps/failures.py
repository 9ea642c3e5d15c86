"""What a failure does to a run: it takes an error edge, asks for an undo, or stops the run."""

import time
import traceback
from collections.abc import Sequence

from stepgraph.errors import NodeError, ReadOnlyError, StepgraphError
from stepgraph.graphs.control import UNDO
from stepgraph.journal import records
from stepgraph.journal.outcomes import storable_text
from stepgraph.journal.tasks import FINISHED, IN_CHILD, STARTED
from stepgraph.redaction import describe_error, redact
from stepgraph.runtime.frames import Frame, Task
from stepgraph.runtime.steps.merging import own_error

TRACEBACK_FRAMES = 12


def task_failed(task: Task, error: BaseException, *, handled: bool) -> records.TaskFailed:
    """The record of a task's last error. Its traceback holds lines of code, and no values."""
    # The first two frames are the engine's own call.
    frames = traceback.extract_tb(error.__traceback__)[2:][-TRACEBACK_FRAMES:]
    trace = redact("".join(traceback.format_list(frames)))
    return records.TaskFailed(
        task.state.index,
        time.time(),
        storable_text(describe_error(error)),
        storable_text(trace),
        handled,
        scope=task.frame.state.scope,
    )


def enclosing_handler(frame: Frame) -> Task | None:
    """The nearest task around this frame whose node has an error edge, or catches the failure of its child."""
    outer = frame.parent
    while outer and not (outer.node.error_target or catches_child(outer)):
        outer = outer.frame.parent
    return outer


def catches_child(task: Task) -> bool:
    """Whether the failure of the graph that this task is in goes to its node's `on_failure`."""
    entered = task.child.state.entered if task.child else None
    return entered is not None and entered.graph in task.node.node.catches


def has_unsettled_effects(task: Task) -> bool:
    """Whether a task in this task's child graph may have had its effect, and has no result yet."""
    frames = task.child.walk() if task.child else ()
    inner = [each for frame in frames for each in frame.tasks if each.result is None]
    return any(each.state.status is STARTED or each.state.waits_in_doubt for each in inner)


def wants_undo(task: Task) -> bool:
    return task.node.error_target == UNDO


def discard_result(task: Task) -> None:
    """Forget a task's result. The task runs again if that is safe, and is otherwise in doubt."""
    state, frame = task.state, task.frame
    task.result = None
    if state.was_started:
        if state.status is FINISHED:
            frame.session.record(records.TaskDoubted(state.index, scope=frame.state.scope))
        return
    child = frame.state.current_step().children.get(state.index)
    if child and child.may_have_had_effects():
        # It keeps what it has, so the step fails again until the graph can take that.
        task.result = state.finished.result if state.finished else None
    elif state.status in (FINISHED, IN_CHILD):
        frame.session.record(records.TaskReset(state.index, scope=frame.state.scope))
        task.child = None


def discard_unfit_results(frame: Frame, error: StepgraphError) -> StepgraphError | None:
    """Discard the results that are wrong by themselves, and return the error of the first. None means a conflict."""
    if isinstance(error, NodeError) and isinstance(error.__cause__, ReadOnlyError):
        # The tasks of a step share their copy, so any that read the field may have changed it or been misled.
        for task in frame.tasks:
            if frame.copies.was_read(error.__cause__.field, task.views):
                discard_result(task)
        return error
    errors = [(task, own) for task in frame.tasks if task.result and (own := own_error(task))]
    for task, _ in errors:
        discard_result(task)
    return errors[0][1] if errors else None


def in_conflict(frame: Frame, error: StepgraphError) -> Sequence[Task]:
    """The tasks whose results could not be merged with each other, and that are safe to run again."""
    field, step = getattr(error, "field", None), frame.state.current_step()
    writers = [task for task in frame.tasks if task.result and task.result.update.value]
    return [
        task
        for task in writers
        if not step.had_effects(task.state) and task.result and (field is None or field in task.result.update.value)
    ]
