"""What the store keeps for the workers beside a thread: the inputs that wait their turn, and how its attempts went.

An input becomes a turn under its request id and only then leaves the inbox, so a crash between the two adds no turn.
"""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from stepgraph.archive.memory import Memory, check_name
from stepgraph.archive.results import FINISHED, Run, ThreadInfo
from stepgraph.errors import StateError, StepgraphError, ThreadError, UnknownThreadError
from stepgraph.runtime.calls.call import checked_metadata
from stepgraph.runtime.runtime import Runtime
from stepgraph.runtime.steps.children import input_update, opening_changes
from stepgraph.state.schema import CALLER

NOTICE_SECONDS = 30 * 86_400


class Submission(NamedTuple):
    """`key` gives its place in line, and `due` is in Unix seconds."""

    key: str
    due: float
    request_id: str
    metadata: dict[str, Any]
    update: dict[str, Any]


def deadline_of(info: ThreadInfo) -> float | None:
    """When a paused thread goes on by itself."""
    deadlines = [pause.deadline for pause in info.pauses if pause.deadline is not None]
    return min(deadlines) if deadlines and info.status == "paused" else None


class Inbox:
    def __init__(self, runtime: Runtime[Any], thread: str) -> None:
        self._runtime, self.thread = runtime, check_name(thread, "thread")
        self._inputs = Memory(runtime.store, runtime.reader.format, "inbox")
        self._notices = Memory(runtime.store, runtime.reader.format, "workers")

    def info(self) -> ThreadInfo | None:
        return self._runtime.info(self.thread)

    def waiting(self, limit: int | None = None) -> list[Submission]:
        return [Submission(key, *fields) for key, fields in self._inputs.list(self.thread, limit=limit).items()]

    def submit(self, given: Any, metadata: Mapping[str, Any] | None, request_id: str | None, delay: float) -> None:
        """Make the input the thread's next turn at once if nothing is ahead of it, or else put it in line."""
        ahead = self.waiting()
        if not (ahead or delay):
            with suppress(ThreadError):
                self._runtime.accept(given, thread=self.thread, metadata=metadata, request_id=request_id)
                return
        request_id = os.urandom(12).hex() if request_id is None else check_name(request_id, "request_id")
        if all(each.request_id != request_id for each in ahead):
            # Its place is behind the last, whatever the clocks of the two submitters say.
            place = max(time.time_ns(), int(ahead[-1].key[:20]) + 1 if ahead else 0)
            fields = time.time() + delay, request_id, checked_metadata(metadata), self._checked(given, bool(ahead))
            self._inputs.put(self.thread, f"{place:020}-{os.urandom(4).hex()}", fields)

    def _checked(self, given: Any, has_others: bool) -> dict[str, Any]:
        """The input as a dict of changes, tried on the state as it is now, so that a wrong one fails its submitter."""
        assert self._runtime.reader.version
        plan = self._runtime.reader.version.graph
        update = dict(input_update(plan, given, first=False))
        try:
            plan.schema.changes(self._runtime.get(self.thread)._values, [(CALLER, update)])
        except UnknownThreadError:
            if has_others:
                plan.schema.changes(plan.schema.defaults(), [(CALLER, update)])
            else:
                opening_changes(plan.schema, {}, update, first=True)
        return update

    def begin(self, submission: Submission) -> None:
        """Make it a turn. Raises ThreadError if the thread has an unfinished one."""
        _, _, request_id, metadata, update = submission
        self._runtime.accept(update, thread=self.thread, metadata=metadata, request_id=request_id, if_busy="wait")
        self._inputs.delete(self.thread, submission.key)

    def cancel(self) -> Run[Any]:
        """Drop what waits, and end the unfinished turn."""
        waiting = self.waiting()
        for submission in reversed(waiting):
            self._inputs.delete(self.thread, submission.key)
        info = self.info()
        # A worker may have read the first already. As a cancelled turn, its request id can start nothing.
        if waiting and (info is None or info.status in FINISHED):
            with suppress(ThreadError, StateError):
                self.begin(waiting[0])
        self.clear_notice()
        return self._runtime.cancel(self.thread)

    def tries(self, job: str, attempt: int) -> int:
        """Which try at the thread's current step this attempt at `job` is. A thread that gets on is not given up."""
        checkpoint = None
        with suppress(StepgraphError):
            checkpoint = self._runtime.get(self.thread).checkpoint
        place, since = self._notices.get("tries", self.thread, (None, 0))
        if place != (job, checkpoint):
            since = attempt - 1
            self._notices.put("tries", self.thread, ((job, checkpoint), since), ttl=NOTICE_SECONDS)
        return int(attempt - since + 1)

    def give_up(self, reason: str) -> None:
        info = self.info()
        self._notices.put("gave up", self.thread, (info and info.updated, reason), ttl=NOTICE_SECONDS)

    def notice(self, info: ThreadInfo | None) -> str | None:
        """Why the workers gave up, unless the thread has moved on since."""
        updated, reason = self._notices.get("gave up", self.thread, (None, None))
        return reason if updated == (info and info.updated) else None

    def clear_notice(self) -> None:
        self._notices.delete("gave up", self.thread)
