"""The run loop: decide, commit, start tasks, wait for their outcomes, and decide again.

Its rules:
- Everything so far is committed before any task starts that is not pure. The commit also proves that the thread is
  still ours, and carries the start record of each task that must not be repeated.
- A result is committed before the engine waits again.
- After a failure nothing new starts, and what is running is waited for and kept.
"""

import heapq
import itertools
import time
from collections.abc import Sequence
from typing import NamedTuple

from stepgraph.errors import OutcomeUnknownError
from stepgraph.journal.records import TaskStarted
from stepgraph.runtime.attempts import LateError, Outcome, run_blocking
from stepgraph.runtime.drivers import Driver
from stepgraph.runtime.frames import Frame, Task
from stepgraph.runtime.instructions import POLL_SECONDS, Steps, Wait
from stepgraph.runtime.session import Session
from stepgraph.runtime.steps.stepper import Stepper
from stepgraph.runtime.stream import Emitted, Stream

MAX_OS_THREADS = 64
"""How many plain functions one run keeps going at once, unless it has a `max_concurrency`."""
HELD_SECONDS = 0.001
"""A caller that holds an event for longer than this may have lost the thread meanwhile."""
PROOF_SECONDS = 1.0
"""How long a commit proves that the thread is ours. A process that was frozen for longer commits again."""
GRACE_SECONDS = 1.0
"""How long an interrupted run waits for the results of tasks that it cannot stop."""


class Timer(NamedTuple):
    """When a running task times out, or one that waits for a retry is tried again."""

    at: float
    order: int
    task: Task
    attempt: int


class Engine:
    def __init__(self, session: Session, driver: Driver, stepper: Stepper) -> None:
        self._session, self._driver, self._stepper = session, driver, stepper
        self._is_async = driver.is_async
        self._running: set[Task] = set()
        self._resting: set[Task] = set()
        """The tasks that wait for a retry."""
        self._batch: list[Task] = []
        """The tasks that start after the next commit."""
        self._os_threads = 0
        self._timers: list[Timer] = []
        self._timer_order = itertools.count()
        self._next_lease_check = time.monotonic() + POLL_SECONDS
        self.is_deciding = False
        """Whether it is in the middle of its own bookkeeping. If Ctrl-C lands there, that is treated as a crash."""

    def run(self, root: Frame) -> Steps[None]:
        """Run until nothing can. The stepper then tells whether that is a failure, and the records whether a pause."""
        session = self._session
        self.is_deciding = True
        self._stepper.open(root)
        while True:
            batch = self._decide()
            self.is_deciding = False
            if not (batch or self._running or (self._resting and not self._stepper.is_halted)):
                return
            if (batch or session.has_pending) and (write := session.commit()):
                yield write
            if session.stream:
                yield from self._send_events(session.stream)
            if not self._can_run_in_place(batch):
                reports = yield from self._start_and_wait(batch)
                self.is_deciding = True
                self._take(reports)
                continue
            task = batch[0]
            if self._is_async:
                outcome = yield task
            else:
                task.is_running = True
                outcome = run_blocking(task, task.attempts)
            self.is_deciding = True
            self._ended(outcome)

    def _can_run_in_place(self, batch: list[Task]) -> bool:
        """Whether there is just one task, which the caller's own OS thread or asyncio task can simply call."""
        if len(batch) != 1 or self._running or self._resting or self._session.stream:
            return False
        action = batch[0].action
        form = action.acall if self._is_async else action.call
        return form is not None and action.timeout is None

    # Deciding

    def _decide(self) -> list[Task]:
        """Go on as far as pure tasks lead, and return the tasks to start."""
        stepper = self._stepper
        if self._timers:
            self._fire_timers()
        while True:
            while stepper.pure_tasks and not stepper.is_halted:
                task = stepper.pure_tasks.popleft()
                if not task.frame.is_dropped:
                    self._ended(run_blocking(task, task.attempts))
            if stepper.unsaved:
                stepper.save_results()
            if not (stepper.failed_children and self._leave_failed_children()):
                break
        self._batch = self._admit() if stepper.queue and not stepper.is_halted else []
        return self._batch

    def _take(self, reports: Sequence[object]) -> None:
        interrupt = None
        for report in reports:
            if isinstance(report, Emitted):
                assert self._session.stream
                self._session.stream.waiting.append(report)
            elif isinstance(report, Outcome) and report.attempt == report.task.attempts:
                self._no_longer_running(report.task)
                if report.error is None or isinstance(report.error, Exception):
                    self._ended(report)
                else:
                    interrupt = interrupt or report.error
        # An exit or an interrupt within a task is one of the whole call.
        if interrupt and not self._session.has_ended:
            self._batch, self.is_deciding = [], False
            raise interrupt

    def _no_longer_running(self, task: Task) -> None:
        if task in self._running:
            self._running.remove(task)
            self._os_threads -= self._driver.needs_thread(task)

    def _ended(self, outcome: Outcome) -> None:
        task, error = outcome.task, outcome.error
        task.is_running = False
        task.attempts += 1
        if task.remarks:
            task.write_remarks()
        if task.frame.is_dropped and not task.state.was_started:
            return
        if error is None:
            self._stepper.returned(task, outcome.value)
        elif isinstance(error, LateError):
            task.late_starts += 1
            self._stepper.will_try_again(task)
            self._stepper.queue.append(task)
        elif isinstance(error, OutcomeUnknownError) and not task.action.repeatable:
            self._stepper.in_doubt(task)
        else:
            assert isinstance(error, Exception)
            self._retry_or_fail(task, error)

    def _retry_or_fail(self, task: Task, error: Exception) -> None:
        delay = None
        try:
            if task.action.retry:
                delay = task.action.retry.wait(error, task.attempts - task.late_starts)
        except Exception as mistake:
            mistake.__context__, error = error, mistake
        if delay is None:
            self._stepper.raised(task, error)
        else:
            self._stepper.will_try_again(task)
            self._resting.add(task)
            self._set_timer(task, delay)

    def _set_timer(self, task: Task, seconds: float) -> None:
        heapq.heappush(self._timers, Timer(time.monotonic() + seconds, next(self._timer_order), task, task.attempts))

    def _fire_timers(self) -> None:
        now = time.monotonic()
        while self._timers and self._timers[0].at <= now:
            _, _, task, attempt = heapq.heappop(self._timers)
            if attempt != task.attempts:
                continue
            if task in self._resting:
                self._resting.remove(task)
                self._stepper.queue.append(task)
            elif task in self._running:
                error = TimeoutError if task.action.repeatable else OutcomeUnknownError
                self._stop(task, error(f"It took longer than {task.action.timeout:g} seconds."))

    def _stop(self, task: Task, error: Exception | None) -> None:
        self._driver.cancel(task)
        self._no_longer_running(task)
        self._ended(Outcome(task, task.attempts, None, error))

    def _leave_failed_children(self) -> bool:
        """Stop those tasks of failed child graphs that can safely be stopped. Returns whether a child was left."""
        self._resting = {task for task in self._resting if not task.frame.is_dropped}
        for task in list(self._running):
            if task.frame.is_dropped and task.action.repeatable and not self._driver.needs_thread(task):
                self._stop(task, None)
        return self._stepper.leave_failed_children()

    def _admit(self) -> list[Task]:
        """Take as many queued tasks as may run, and record the start of those that must not be repeated."""
        queue = self._stepper.queue
        is_alone = len(queue) == 1 and not (self._running or queue[0].frame.is_dropped)
        batch = [queue.popleft()] if is_alone else self._take_from_queue()
        now = time.time()
        for task in batch:
            task.began = task.began or now
            if not task.action.repeatable:
                # The allowance grows, so that a task begins even where every commit is slow.
                task.begin_by = time.monotonic() + PROOF_SECONDS * 2**task.late_starts
                self._session.record(TaskStarted(task.state.index, scope=task.frame.state.scope))
        return batch

    def _take_from_queue(self) -> list[Task]:
        queue, limit, os_threads = self._stepper.queue, self._session.config.max_concurrency, self._os_threads
        batch: list[Task] = []
        while queue and (limit is None or len(self._running) + len(batch) < limit):
            os_threads += self._driver.needs_thread(queue[0])
            if limit is None and os_threads > MAX_OS_THREADS:
                break
            task = queue.popleft()
            if not task.frame.is_dropped:
                batch.append(task)
        return batch

    # Acting

    def _send_events(self, stream: Stream) -> Steps[None]:
        since, has_events = time.monotonic(), bool(stream.waiting)
        for event in stream.drain():  # noqa: UP028 - `yield from` would pass the driver's replies on
            yield event
        if not (has_events and self._batch):
            return
        # The caller may have held on to an event, so the last commit no longer proves that the thread is ours.
        self._session.check_lease()
        if time.monotonic() - since > HELD_SECONDS and (write := self._session.commit()):
            yield write

    def _start_and_wait(self, batch: list[Task]) -> Steps[Sequence[object]]:
        if batch:
            yield batch
            # The commit before this batch has just shown that the thread is ours.
            self._next_lease_check = time.monotonic() + POLL_SECONDS
            self._running.update(batch)
            for task in batch:
                self._os_threads += self._driver.needs_thread(task)
                if task.action.timeout is not None:
                    self._set_timer(task, task.action.timeout)
        if time.monotonic() >= self._next_lease_check:
            self._next_lease_check = time.monotonic() + POLL_SECONDS
            self._session.check_lease()
        until = min(self._next_lease_check, self._timers[0].at) if self._timers else self._next_lease_check
        reports: Sequence[object] = yield Wait(max(0.0, until - time.monotonic()))
        return reports

    # After an interruption

    def abandon(self) -> None:
        """Stop the tasks that can be stopped."""
        self._session.has_ended = self._session.stopping = True
        for task in self._running:
            self._driver.cancel(task)

    def wind_down(self) -> Steps[None]:
        """Keep the results that arrive in a short while. Any other task stays in doubt, or is run again."""
        for task in self._batch:
            if not task.is_running:
                self._stepper.will_try_again(task)
        until = time.monotonic() + GRACE_SECONDS
        while self._running and time.monotonic() < until:
            self._take((yield Wait(max(0.0, until - time.monotonic()))))
        self._stepper.save_results()
