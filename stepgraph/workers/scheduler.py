"""Storing schedules, and starting a thread for each tick.

A tick's thread is named after its schedule and its time, and its input has a request id. So however many workers start
it, and however often one dies half way, there is one thread with one turn. The schedule moves on only after that.
"""

import math
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from msgspec.structs import replace

from stepgraph.archive.memory import check_name
from stepgraph.archive.schedules import SCHEDULES, Schedule, StoredSchedule, stored_schedules
from stepgraph.errors import StepgraphError, StoreError, WorkerError, did_you_mean
from stepgraph.redaction import describe_error
from stepgraph.runtime.calls.call import checked_metadata
from stepgraph.runtime.runtime import Runtime
from stepgraph.runtime.steps.input_and_output import input_update, opening_changes
from stepgraph.stores.base import Store
from stepgraph.workers.cron import next_tick
from stepgraph.workers.runner import logger

MAX_NAME = 200
REFRESH_SECONDS = 0.5
"""A worker reads the schedules again at most this often, and only if the store has changed."""


def remove_schedule(store: Store, name: str) -> None:
    """Raises WorkerError if there is no such schedule."""
    if store.get(SCHEDULES, check_name(name, "schedule")) is None:
        names = [name for name, _ in store.scan(SCHEDULES, "", None)]
        raise WorkerError(f"There is no schedule {name!r}.{did_you_mean(name, names)}")
    store.put(SCHEDULES, name, None)


class Scheduler:
    """The schedules of one queue."""

    def __init__(self, runtime: Runtime, queue: str) -> None:
        self._runtime, self._store, self._queue = runtime, runtime.store, queue
        self._format = runtime.reader.json_format
        self._ticks: dict[str, float] = {}
        self._first_tick = math.inf
        self._read_at = -math.inf
        self._version: object = None

    def schedules(self) -> list[Schedule]:
        stored = stored_schedules(self._store).items()
        return [each.public(name, self._format) for name, each in stored if each.queue == self._queue]

    def set(
        self, name: str, cron: str, input: object, timezone: str, metadata: Mapping[str, object] | None
    ) -> Schedule:
        """Add or change a schedule. If its times stay the same, so does a tick that is overdue."""
        if len(check_name(name, "schedule")) > MAX_NAME:
            raise WorkerError(f"A schedule's name has at most {MAX_NAME} characters; got {len(name)}.")
        due = next_tick(cron, timezone, time.time())
        wanted = StoredSchedule(cron, timezone, self._encoded(input), checked_metadata(metadata), self._queue, due)
        while True:
            found, new = self._store.get(SCHEDULES, name), wanted
            if found is not None:
                new = self._changed(name, StoredSchedule.read(found), wanted)
            if self._store.swap(SCHEDULES, name, found, new.packed()):
                return new.public(name, self._format)

    def _encoded(self, input: object) -> object:
        """The input as a dict of changes, tried on a new state, so that a wrong one fails now and not at each tick."""
        version = self._runtime.reader.version
        assert version
        update = dict(input_update(version.graph, input, first=True))
        opening_changes(version.graph.schema, {}, update, first=True)
        self._format.dumps(update, "input")
        return self._format.codec.encode(update)

    def _changed(self, name: str, old: StoredSchedule, wanted: StoredSchedule) -> StoredSchedule:
        if old.queue != self._queue:
            raise WorkerError(
                f"The schedule {name!r} belongs to the queue {old.queue!r}. Choose another name, or remove it first."
            )
        has_same_times = (old.cron, old.timezone) == (wanted.cron, wanted.timezone)
        return replace(wanted, due=old.due if has_same_times else wanted.due, last_thread=old.last_thread)

    def start_due(self) -> float:
        """Start a thread for each schedule whose tick has come, and return the time of the next tick."""
        self._refresh()
        now = time.time()
        if self._first_tick <= now:
            for name in [name for name, due in self._ticks.items() if due <= now]:
                self._ticks[name] = self._tick(name)
            self._first_tick = min(self._ticks.values())
        return self._first_tick

    def _refresh(self) -> None:
        if time.monotonic() - self._read_at < REFRESH_SECONDS:
            return
        version = self._store.version()
        if version != self._version:
            stored = self._store.scan(SCHEDULES, "", None)
            self._ticks = {name: each.due for name, packed in stored if (each := self._ours(name, packed))}
            self._first_tick = min(self._ticks.values(), default=math.inf)
        self._version, self._read_at = version, time.monotonic()

    def _ours(self, name: str, packed: bytes | None) -> StoredSchedule | None:
        try:
            schedule = None if packed is None else StoredSchedule.read(packed)
        except StoreError as error:
            logger.error("The schedule %r is passed over. %s", name, error)
            return None
        return schedule if schedule and schedule.queue == self._queue else None

    def _tick(self, name: str) -> float:
        """Start a schedule's thread, unless another worker or a change came first. Returns its next tick."""
        while True:
            found = self._store.get(SCHEDULES, name)
            schedule = self._ours(name, found)
            if schedule is None:
                return math.inf
            if schedule.due > time.time():
                return schedule.due
            try:
                moved_on = self._after_tick(name, schedule)
            except WorkerError as error:
                logger.error("The schedule %r is passed over. %s", name, error)
                return math.inf
            self._store.swap(SCHEDULES, name, found, moved_on.packed())

    def _after_tick(self, name: str, schedule: StoredSchedule) -> StoredSchedule:
        thread = f"{name}-{datetime.fromtimestamp(schedule.due, UTC):%Y%m%dT%H%M%SZ}"
        try:
            run = self._runtime.accept(
                self._format.codec.decode(schedule.input),
                thread=thread,
                metadata={**schedule.metadata, "schedule": name},
                request_id="tick",
                if_busy="queue",
                queue=self._queue,
            )
        except StoreError:
            raise
        except StepgraphError as error:
            logger.error("The schedule %r started no thread. %s", name, describe_error(error))
            schedule, started = replace(schedule, error=describe_error(error)), time.time()
        else:
            # The thread stands for all ticks up to its start, which a worker that died then may have made long ago.
            schedule, started = replace(schedule, last_thread=thread, error=None), run.created
        return replace(schedule, due=next_tick(schedule.cron, schedule.timezone, max(schedule.due, started)))
