"""The life of a step: its tasks are made, their results come in, and when the last is in, the next step opens.

The stepper decides, and records what it decides. It runs no task and waits for nothing: it queues the tasks that may
start, and the engine takes them from there.
"""

import time
from collections import deque
from collections.abc import Sequence

from stepgraph.errors import GraphError, NodeError, OutcomeUnknownError, StateError, StepgraphError
from stepgraph.graphs.control import NO_RESULT_YET, Enter
from stepgraph.journal import records
from stepgraph.journal.outcomes import Failure, storable_text
from stepgraph.journal.payload import Payload
from stepgraph.journal.records import TaskResult
from stepgraph.journal.tasks import FINISHED, GIVEN_UP, IN_CHILD, PENDING, STARTED
from stepgraph.runtime.context import Context
from stepgraph.runtime.frames import Frame, Task
from stepgraph.runtime.observer import Watch
from stepgraph.runtime.routing import node_error
from stepgraph.runtime.session import Session
from stepgraph.runtime.steps import failures, pauses
from stepgraph.runtime.steps.actions import chosen_action, earlier_run_of, wrapped_action
from stepgraph.runtime.steps.child_visits import enter_child, result_of_child
from stepgraph.runtime.steps.merging import (
    MergeError,
    check_copies,
    check_tasks_copies,
    finished_events,
    step_record,
    values_after_earlier_tasks,
)
from stepgraph.runtime.steps.opening import StepOpener, started_events


class Stepper:
    def __init__(self, session: Session, opener: StepOpener, watch: Watch | None) -> None:
        self._session, self._opener, self._watch = session, opener, watch
        self._stream = session.stream
        self.pure_tasks: deque[Task] = deque()
        """Tasks without effects. They need no commit before them, and no OS thread."""
        self.queue: deque[Task] = deque()
        self.unsaved: list[Task] = []
        """Tasks that have ended while their step stayed open, and whose results have no record yet."""
        self.failed_children: dict[Task, BaseException] = {}
        """The tasks whose child graphs have failed, and that are to take their error edges."""
        self.failure: StepgraphError | None = None
        self.is_halted = False
        """Whether nothing more starts, because of a failure or because an undo is to begin."""
        self.was_stopped = False
        """Whether a step could have begun, and did not."""

    # Opening a step

    def open(self, frame: Frame) -> None:
        """Go on from wherever the records have left this frame."""
        state = frame.state
        if not state.next.ready:
            if frame.parent and not self._opener.stops_at_breakpoint(frame):
                self._leave_child(frame.parent, frame)
        elif state.open_step and state.open_step.has_begun:
            self._dispatch(frame, frame.load_tasks())
        elif self.is_halted or self._session.stopping:
            self.was_stopped = True
        elif not frame.is_dropped:
            try:
                may_begin = self._opener.begin(frame)
            except StepgraphError as error:
                self.fail(frame, error)
                return
            if may_begin:
                self._start_all(frame, frame.make_tasks())

    def _dispatch(self, frame: Frame, tasks: Sequence[Task]) -> None:
        unfinished = [task for task in tasks if task.result is None or self._discard_if_unroutable(task)]
        if unfinished:
            self._start_all(frame, unfinished)
        else:
            frame.unfinished = 0
            self._close_from_stored_results(frame)

    def _start_all(self, frame: Frame, tasks: Sequence[Task]) -> None:
        frame.unfinished = len(tasks)
        if self._stream:
            for event in started_events(frame, tasks):
                self._stream.add(event)
        for task in _within_limits(frame, tasks) if frame.graph.has_concurrency_limits else tasks:
            if task.node.runs_as_declared and task.state.status is PENDING and not self._watch:
                (self.pure_tasks if task.action.runs_inline else self.queue).append(task)
            else:
                self._start(task)

    def _discard_if_unroutable(self, task: Task) -> bool:
        """Discard a stored result if a deploy has removed the edge that it leaves by. Returns whether it did."""
        assert task.result
        try:
            if task.result.failure:
                has_way = task.node.error_target is not None and not failures.wants_undo(task)
            else:
                if task.result.goto or task.node.needs_goto:
                    task.check_goto(task.result.goto.value if task.result.goto else None)
                has_way = True
        except GraphError:
            has_way = False
        if not has_way:
            failures.discard_result(task)
        return task.result is None

    def _start(self, task: Task) -> None:
        """Do what a task's status calls for. A paused task needs nothing: it waits."""
        status = task.state.status
        if task.node.node.sees_earlier_results and not self._show_earlier_results(task):
            return
        try:
            if status is PENDING or status is STARTED:
                self._queue_unless_in_doubt(task)
            elif status is IN_CHILD and task.child:
                self.open(task.child)
            elif status is GIVEN_UP:
                self._fail_given_up(task)
        except StepgraphError as error:
            self.fail(task.frame, error)

    def _show_earlier_results(self, task: Task) -> bool:
        """Returns False, and fails the run, if one of those results does not fit the state."""
        try:
            task.values = values_after_earlier_tasks(task)
        except StateError as error:
            self._fail_merge(task.frame, error)
            return False
        return True

    def _queue_unless_in_doubt(self, task: Task) -> None:
        action = chosen_action(task)
        # A pure action may be a refusal to run the task, which says nothing about its earlier start.
        if task.state.status is STARTED and (action.pure or not action.repeatable):
            pauses.ask_what_happened(task)
            return
        earlier_runs = self._session.state.earlier_runs
        if earlier_runs and not action.repeatable and (place := earlier_run_of(task)) is not None:
            earlier = earlier_runs[place]
            assert earlier
            pauses.ask_before_repeating(task, place, earlier)
            return
        task.action = action = wrapped_action(task, action, self._watch)
        (self.pure_tasks if action.runs_inline else self.queue).append(task)

    # Taking outcomes

    def returned(self, task: Task, value: object) -> None:
        """Take what a task returned."""
        try:
            if type(value) is dict or not isinstance(value, NO_RESULT_YET):
                self._ended(task, task.result_of(value))
            elif isinstance(value, Enter):
                self._enter_child(task, value)
            else:
                self._pause(task, value)
        except StepgraphError as error:
            self._forget_try(task)
            self.fail(task.frame, error, task.node.name)

    def _pause(self, task: Task, waiting: pauses.Waiting) -> None:
        if len(task.frame.tasks) == 1:
            check_copies(task.frame, (), task.node.name)
        pauses.open_pause(task, waiting)

    def raised(self, task: Task, error: Exception) -> None:
        """Take the error of a task's last try."""
        self._forget_try(task)
        try:
            value = task.node.node.on_failure(task.subject(), error, Context(task))
        except Exception as final:
            task.write_remarks()
            self._session.record(failures.task_failed(task, final, handled=False))
            self._take_error_edge_or_fail(task, final)
        else:
            self._session.record(failures.task_failed(task, error, handled=True))
            task.write_remarks()
            self.returned(task, value)

    def will_try_again(self, task: Task) -> None:
        """Record that a try is over and had no effect: it raised, or it never began."""
        self._forget_try(task)
        if task.state.status is STARTED:
            self._session.record(records.TaskReset(task.state.index, scope=task.frame.state.scope))

    def in_doubt(self, task: Task) -> None:
        self._forget_try(task)
        try:
            pauses.ask_what_happened(task)
        except StepgraphError as error:
            self.fail(task.frame, error)

    def _forget_try(self, task: Task) -> None:
        task.frame.copies.reset()
        self._session.inbox.give_back(task.took)
        task.took = ()
        if self._stream:
            self._stream.shown.pop(task.address, None)

    def _ended(self, task: Task, result: TaskResult) -> None:
        frame = task.frame
        task.result = result
        frame.unfinished -= 1
        if self._stream and (shown := self._stream.shown.get(task.address)):
            shown.is_finished = True
        # A fork offers the result of a task that must not be repeated, so that result needs a record of its own.
        if task.state.was_started and task.node.records_results and not self._save(task):
            return
        if not frame.unfinished:
            self._close(frame)
            return
        task.ended = time.time()
        self.unsaved.append(task)
        if frame.backlog and (backlog := frame.backlog.get(task.node.name)):
            self._start(backlog.popleft())

    def save_results(self) -> None:
        """Record the results whose step is still open. The others are in their step's record."""
        unsaved, self.unsaved = self.unsaved, []
        for task in unsaved:
            is_wanted = task.state.was_started or not task.frame.is_dropped
            if task.step == task.frame.state.step and is_wanted:
                self._save(task)

    def _save(self, task: Task) -> bool:
        if task.result is None or task.state.status is FINISHED:
            return True
        began, ended = task.began or None, task.ended or time.time()
        try:
            self._session.record(
                records.TaskFinished(task.state.index, task.result, began, ended, scope=task.frame.state.scope)
            )
        except StateError as error:
            failures.discard_result(task)
            task.frame.unfinished += 1
            self.fail(task.frame, StateError(f"Node {task.node.name!r}: {error}", node=task.node.name))
            return False
        return True

    def check_open_steps(self, root: Frame) -> None:
        """Fail the run if a task of a step that stays open has changed the state in place. No task may be running."""
        for frame in list(root.walk()):
            try:
                check_tasks_copies(frame)
            except NodeError as error:
                self._fail_merge(frame, error)
        self.save_results()

    # Closing a step

    def _close(self, frame: Frame) -> None:
        """Record the step, and open the next."""
        try:
            record = step_record(frame)
            self._session.record(record)
        except MergeError as refused:
            self._fail_merge(frame, refused.error)
        except StateError as error:
            # The store cannot take the record.
            self._fail_merge(frame, error)
        except StepgraphError as error:
            self._fail_step(frame, error)
        else:
            if record.took and not frame.state.hands_back:
                self._session.inbox.take(record.took)
            if self._stream:
                for event in finished_events(frame, frame.tasks, record):
                    self._stream.add(event)
            frame.tasks = ()
            self.open(frame)

    def _close_from_stored_results(self, frame: Frame) -> None:
        """Close a step whose results are all stored. If they were in conflict and still are, get them anew."""
        if frame.state.current_step().merge_failed:
            try:
                step_record(frame)
            except MergeError as refused:
                if again := failures.in_conflict(frame, refused.error):
                    for task in again:
                        failures.discard_result(task)
                    self._dispatch(frame, frame.tasks)
                    return
            except StepgraphError:
                pass
        self._close(frame)

    def _fail_merge(self, frame: Frame, error: StepgraphError) -> None:
        """Only the results that are wrong by themselves are dropped. A conflict may be mended without any new run."""
        own = failures.discard_unfit_results(frame, error)
        self._fail_step(frame, own or error, in_merge=own is None)

    def _fail_step(self, frame: Frame, error: StepgraphError, *, in_merge: bool = False) -> None:
        self.unsaved += frame.tasks
        self.fail(frame, error, in_merge=in_merge)

    # Failures

    def fail(self, frame: Frame, error: StepgraphError, node: str = "", *, in_merge: bool = False) -> None:
        """Start nothing more, unless a node around this frame has an error edge for it."""
        handler = failures.enclosing_handler(frame) if isinstance(error, NodeError) else None
        if handler and failures.wants_undo(handler) and not failures.catches_child(handler):
            self._ask_for_undo()
            return
        if handler:
            self.failed_children.setdefault(handler, error.__cause__ or error)
            for inner in handler.child.walk() if handler.child else ():
                inner.is_dropped = True
            return
        error.where = error.where or frame.state.where
        error.thread = self._session.thread
        node = getattr(error, "node", None) or node
        text = storable_text(str(error))
        self._session.record(records.RunFailed(time.time(), node, text, in_merge, scope=frame.state.scope))
        self.failure = self.failure or error
        self.is_halted = True

    def _ask_for_undo(self) -> None:
        if not self._session.state.wants_undo:
            self._session.record(records.UndoRequested())
        self.is_halted = True

    def _take_error_edge_or_fail(self, task: Task, error: BaseException) -> None:
        if failures.wants_undo(task):
            self._ask_for_undo()
        elif task.node.error_target:
            self._ended(task, TaskResult(Payload({}), failure=Failure.of(task.node.name, error)))
        else:
            self.fail(task.frame, node_error(task.node.name, error))

    def _fail_given_up(self, task: Task) -> None:
        if not task.node.error_target and not task.frame.is_dropped and not failures.enclosing_handler(task.frame):
            # The run fails. Resuming it asks again, since it is still unknown whether the task had its effect.
            self._session.record(records.TaskDoubted(task.state.index, scope=task.frame.state.scope))
        self._take_error_edge_or_fail(task, OutcomeUnknownError("It was given up, so its outcome is unknown."))

    def leave_failed_children(self) -> bool:
        """Take the error edges of the failed children in which nothing is in doubt. Returns whether there were any."""
        settled = [task for task in self.failed_children if not failures.has_unsettled_effects(task)]
        for task in settled:
            # The child's pauses lapse with it, and the steering input that it took is free again.
            self._session.mark_running()
            for inner in task.child.walk() if task.child else ():
                self._session.inbox.give_back(inner.state.took)
            error = self.failed_children.pop(task)
            if not task.frame.is_dropped:
                self._leave_failed_child(task, error)
        return bool(settled)

    def _leave_failed_child(self, task: Task, error: BaseException) -> None:
        if not (failures.catches_child(task) and isinstance(error, Exception)):
            self._take_error_edge_or_fail(task, error)
            return
        try:
            value = task.node.node.on_failure(task.subject(), error, Context(task))
        except Exception as final:
            task.child = None
            self._take_error_edge_or_fail(task, final)
        else:
            task.write_remarks()
            self.returned(task, value)

    # Child graphs

    def _enter_child(self, task: Task, enter: Enter) -> None:
        try:
            child = enter_child(task, enter)
        except NodeError as error:
            if not task.node.error_target:
                raise
            self._take_error_edge_or_fail(task, error.__cause__ or error)
        else:
            self.open(child)

    def _leave_child(self, task: Task, child: Frame) -> None:
        try:
            value = result_of_child(task, child)
        except StepgraphError as error:
            self.fail(task.frame, error)
        else:
            task.took += child.state.took
            task.write_remarks()
            self.returned(task, value)


def _within_limits(frame: Frame, tasks: Sequence[Task]) -> list[Task]:
    """The first tasks of each node, up to its `concurrency`. The rest wait in the frame's backlog."""
    counts: dict[str, int] = {}
    first, frame.backlog = [], {}
    for task in tasks:
        name, limit = task.node.name, task.node.node.concurrency
        counts[name] = counts.get(name, 0) + 1
        if limit and counts[name] > limit:
            frame.backlog.setdefault(name, deque()).append(task)
        else:
            first.append(task)
    return first
