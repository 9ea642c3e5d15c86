"""The run loop: start what the stepper has queued, commit, wait, and hand the outcomes back.

Its rules:
- Everything so far is committed before any task starts that is not pure. The commit also proves that the thread is
  still ours, and carries the start record of each task that must not be repeated.
- A result is committed before the engine waits again.
- After a failure nothing new starts, and what is running is waited for and kept.
"""

import heapq
import itertools
import time
from typing import Any

from stepgraph.errors import OutcomeUnknownError
from stepgraph.runtime.drivers import POLL_SECONDS, Steps, Wait
from stepgraph.runtime.frame import LateError, Task
from stepgraph.runtime.session import Session
from stepgraph.runtime.stepper import Stepper

MAX_THREADS = 64
"""How many plain functions one run keeps going at once, unless it has a `max_concurrency`."""
HELD_SECONDS = 0.001
PROOF_SECONDS = 1.0
"""How long a commit proves that the thread is ours. A process that was frozen for longer commits again."""
GRACE_SECONDS = 1.0
"""How long an interrupted run waits for the results of tasks that it cannot stop."""


class Engine:
    def __init__(self, session: Session, stepper: Stepper) -> None:
        self._session, self._stepper, self._driver = session, stepper, session.driver
        self._running: set[Task] = set()
        self._threads = 0
        self._admitted: list[Task] = []
        self._timers: list[tuple[float, int, Task, int]] = []
        """When a running task times out or a resting one is tried again, and the attempt that this is for."""
        self._resting = 0
        self._order = itertools.count()
        self._next_look = time.monotonic() + POLL_SECONDS

    def run(self) -> Steps[None]:
        """Run until nothing can. The stepper then tells whether that is a failure, and the frames whether a pause."""
        session, stepper, running = self._session, self._stepper, self._running
        quick, queue, awaits = stepper.quick, stepper.queue, self._driver.awaits
        stepper.reopen(session.root)
        while True:
            while quick and not stepper.failure:
                if not (task := quick.popleft()).frame.dropped:
                    self._arrived(task, task.attempt())
            if stepper.unsaved:
                stepper.save()
            if stepper.leaving and self._leave_failed():
                continue
            if not (running or ((queue or self._resting) and not stepper.failure)):
                return
            batch = self._admitted = self._admit() if queue and not stepper.failure else []
            if (batch or session.pending) and (request := session.commit()):
                yield request
            if session.events:
                yield from self._tell()
            if len(batch) == 1 and not (running or self._resting or session.streaming):
                # A lone task runs in place, if it has the form that suits the caller.
                task = batch[0]
                action = task.action
                if action.timeout is None and (action.acall if awaits else action.call):
                    task.running = not awaits
                    self._arrived(task, (yield task) if awaits else task.attempt())
                    continue
            if batch:
                yield batch
                self._started(batch)
            if running or self._resting:
                yield from self._wait()

    def _admit(self) -> list[Task]:
        """Take as many queued tasks as may run, and record the start of those that must not be repeated."""
        queue = self._stepper.queue
        if len(queue) == 1 and not (self._running or queue[0].frame.dropped):
            batch = [queue.popleft()]
        else:
            batch, threads, limit = [], self._threads, self._session.setup.max_concurrency
            while queue and (limit is None or len(self._running) + len(batch) < limit):
                threads += self._driver.needs_thread(queue[0])
                if limit is None and threads > MAX_THREADS:
                    break
                if not (task := queue.popleft()).frame.dropped:
                    batch.append(task)
        for task in batch:
            if not task.action.repeatable:
                # The allowance grows, so that a task begins even where every commit is slow.
                task.started, task.begin_by = True, time.monotonic() + PROOF_SECONDS * 2**task.delays
                self._session.add(task.frame.record("start", tasks=[task.index]))
        return batch

    def _started(self, batch: list[Task]) -> None:
        self._running.update(batch)
        self._threads += sum(map(self._driver.needs_thread, batch))
        for task in batch:
            if task.action.timeout is not None:
                self._set_timer(task, task.action.timeout)

    def _set_timer(self, task: Task, seconds: float) -> None:
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), task, task.attempts))

    def _tell(self) -> Steps[None]:
        events, self._session.events = self._session.events, []
        since = time.monotonic()
        for event in events:  # noqa: UP028 - `yield from` would pass the driver's replies to the list
            yield event
        if not self._admitted:
            return
        # The caller may have held on to an event, so the last commit no longer proves that the thread is ours.
        self._session.check_lease()
        if time.monotonic() - since > HELD_SECONDS and (request := self._session.commit()):
            yield request

    def _wait(self) -> Steps[None]:
        timers = self._timers
        until = min(self._next_look, timers[0][0]) if timers else self._next_look
        self._admitted = []
        self._take((yield Wait(max(0.0, until - time.monotonic()))))
        now = time.monotonic()
        while timers and timers[0][0] <= now:
            _, _, task, attempt = heapq.heappop(timers)
            if task.attempts == attempt:
                self._time_is_up(task)
        if now >= self._next_look:
            self._next_look = now + POLL_SECONDS
            self._session.check_lease()

    def _take(self, arrivals: list[Any]) -> None:
        stop = None
        for arrival in arrivals:
            if type(arrival) is not tuple:
                self._session.events.append(arrival)
                continue
            task, attempt, value, error = arrival
            if task.attempts == attempt:
                self._stopped(task)
                if error is None or isinstance(error, Exception):
                    self._arrived(task, (value, error))
                else:
                    stop = stop or error
        # An exit or an interrupt within a task is one of the whole call.
        if stop and not self._session.ended:
            raise stop

    def _stopped(self, task: Task) -> None:
        self._running.discard(task)
        self._threads -= self._driver.needs_thread(task)

    def _time_is_up(self, task: Task) -> None:
        if task not in self._running:
            self._resting -= 1
            self._stepper.queue.append(task)
            return
        self._driver.cancel(task)
        self._stopped(task)
        error = TimeoutError if task.action.repeatable else OutcomeUnknownError
        self._arrived(task, (None, error(f"It took longer than {task.action.timeout:g} seconds.")))

    def _arrived(self, task: Task, outcome: tuple[Any, Any]) -> None:
        value, error = outcome
        task.running = False
        task.attempts += 1
        if task.frame.dropped and not task.started:
            return
        if error is None:
            self._stepper.returned(task, value)
        elif type(error) is LateError:
            task.delays += 1
            self._stepper.abort([task])
            self._stepper.queue.append(task)
        elif isinstance(error, OutcomeUnknownError) and not task.action.repeatable:
            self._stepper.in_doubt(task)
        else:
            self._retry_or_fail(task, error)

    def _retry_or_fail(self, task: Task, error: Exception) -> None:
        try:
            delay = task.action.retry.wait(error, task.attempts - task.delays) if task.action.retry else None
        except Exception as mistake:
            mistake.__context__, error, delay = error, mistake, None
        if delay is None:
            self._stepper.raised(task, error)
        else:
            self._stepper.abort([task])
            self._resting += 1
            self._set_timer(task, delay)

    def _leave_failed(self) -> bool:
        """Stop a failed child's tasks, but for threads and those with effects. Returns whether a child was left."""
        for _, _, task, attempt in self._timers:
            if task.frame.dropped and task.attempts == attempt and task not in self._running:
                self._resting -= 1
                task.attempts += 1
        for task in [task for task in self._running if task.frame.dropped]:
            if task.action.repeatable and not self._driver.needs_thread(task):
                self._driver.cancel(task)
                self._stopped(task)
                self._arrived(task, (None, None))
        before = set(self._stepper.leaving)
        self._stepper.leave_failed()
        return before != self._stepper.leaving.keys()

    def abandon(self) -> None:
        """Stop the tasks that can be stopped."""
        self._session.ended = self._session.stopping = True
        for task in self._running:
            self._driver.cancel(task)

    def wind_down(self) -> Steps[None]:
        """After an interruption: keep what arrives in a short while. What does not stays in doubt, or is run again."""
        self._stepper.abort([task for task in self._admitted if not task.running and not task.attempts])
        until = time.monotonic() + GRACE_SECONDS
        while self._running and (left := until - time.monotonic()) > 0:
            self._take((yield Wait(left)))
        self._stepper.save()
