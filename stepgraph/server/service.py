"""What the server does for a caller, apart from HTTP. Every way to a thread goes through `reach`."""

import asyncio
import hashlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import orjson

from stepgraph.archive.history import Checkpoint
from stepgraph.archive.memory import check_name
from stepgraph.archive.results import Run
from stepgraph.background import in_thread
from stepgraph.errors import PauseClosedError, StateError, ThreadError
from stepgraph.journal.outcomes import Pause
from stepgraph.runtime.calls.call import thread_name
from stepgraph.runtime.runtime import Runtime
from stepgraph.server import schemas
from stepgraph.server.callers import Caller
from stepgraph.server.following import Follower
from stepgraph.server.inputs import InputRules
from stepgraph.server.runs import Runs, Turn
from stepgraph.server.runs.live import Listener, LiveRun
from stepgraph.server.visibility import Visibility
from stepgraph.stores.base import Query, busy, unknown

T = TypeVar("T")
MAX_COUNTED = 1000
"""Lists that pages ask for again and again count this many threads at most, so that they cost the same in any store."""


class Service:
    """The parts of one server.

    Attributes:
        runtime: The graph and its store.
        runs: Where runs are carried out.
        rules: What callers may put into a thread.
        visibility: What callers see of a thread.
    """

    def __init__(self, runtime: Runtime, runs: Runs, rules: InputRules, visibility: Visibility) -> None:
        self.runtime, self.runs, self.rules, self.visibility = runtime, runs, rules, visibility

    async def reach(self, caller: Caller, thread: str) -> None:
        """Raises UnknownThreadError, in the same words whether the thread is missing or someone else's."""
        head = await in_thread(self.runtime.store.head, check_name(thread, "thread"))
        if not (head and caller.reaches(head.metadata)):
            raise unknown(thread)

    async def start(self, caller: Caller, body: schemas.NewRun) -> Run | str:
        """The run as it stopped, or only its thread if the caller does not wait."""
        given = self.rules.of_run(body)
        request_id = body.request_id
        if request_id is not None:
            # A request id names a new thread, so the same id from two scopes must not be the same request.
            request_id = within_scope(caller, check_name(request_id, "request_id"))
        # Callers with a scope cannot name a new thread, or they could take or probe each other's names.
        if body.thread is not None and caller.scope:
            await self.reach(caller, body.thread)
        caller = _as_stated(caller, body.by)
        turn = Turn(thread_name(body.thread, request_id), given, request_id, body.if_busy)
        if body.if_busy in ("steer", "queue") and request_id is None:
            # The id finds this input's own turn again, among the others that were queued.
            turn = replace(turn, request_id=os.urandom(8).hex())
        live = _live_run(await self.runs.start(caller, turn, background=not body.wait))
        if live is None and body.wait:
            await self.runs.wait_for_rest(turn.thread)
            return await self.runs.accept(caller, turn)
        return await self._outcome(turn.thread, live, body.wait)

    async def resume(self, caller: Caller, thread: str, body: schemas.Resume) -> Run | str:
        """The run as it stopped, or only its thread if the caller does not wait."""
        caller = _as_stated(caller, body.by, body.roles if self.rules.trusts_callers else ())
        if body.answers:
            self.check_answers(caller, await self.runtime.aget(thread), body.answers)
        live = _live_run(await self.runs.resume(caller, thread, body.answers, background=not body.wait))
        return await self._outcome(thread, live, body.wait)

    def check_answers(self, caller: Caller, run: Run, answers: Mapping[str, object]) -> None:
        """Raise PauseError unless the caller may give all of these answers."""
        pauses = {pause.id: pause for pause in run.pauses}
        for id in answers:
            if id in pauses:
                caller.check_may_answer(pauses[id])
            elif caller.scope:
                # A running thread lists no pauses, and one of them may be open again by the time the answer is stored.
                raise busy(run.thread) if run.status == "running" else _not_open(run.thread, id)
        self.rules.check_answers(answers.values())

    async def signal(self, caller: Caller, thread: str, body: schemas.Signal) -> Run | str:
        """The run once it is at rest, or only its thread if the caller does not wait."""
        self.rules.check_answers([body.value])
        await self.runs.signal(caller, thread, body.name, body.value, body.request_id)
        return await self.runs.wait_for_rest(thread) if body.wait else thread

    async def undo(self, caller: Caller, thread: str, body: schemas.Undo) -> Run | str:
        """The run once it is at rest, or only its thread if the caller does not wait."""
        await self.runs.undo(caller, thread)
        return await self.runs.wait_for_rest(thread) if body.wait else thread

    def pauses(self, caller: Caller, limit: int, offset: int) -> tuple[Sequence[Pause], int]:
        """A page of the open pauses, and how many there are at least. A thread beyond the page counts as one."""
        # One more than the page shows whether there is a next.
        pauses = self.runtime.pauses(metadata=caller.scope, limit=offset + limit + 1)
        page = pauses[offset : offset + limit]
        if len(pauses) <= offset + limit:
            return page, len(pauses)
        seen = len({pause.thread for pause in pauses})
        unseen = Query(metadata=caller.scope, with_pauses=True, limit=MAX_COUNTED, offset=seen)
        return page, len(pauses) + self.runtime.store.count(unseen)

    async def fork(self, caller: Caller, thread: str, body: schemas.Fork) -> Run:
        """Copy a thread up to a checkpoint."""
        try:
            return await self.runtime.afork(thread, body.at, self.rules.of_fields(body.fields) or None, by=caller.name)
        except ThreadError as error:
            # A checkpoint that the thread lacks is bad input, not a conflict that may pass.
            if type(error) is ThreadError:
                raise StateError(str(error)) from error
            raise

    async def follow(self, thread: str, after: int, convert: Callable[[Checkpoint], T]) -> Follower[T]:
        """Follow a thread from the checkpoint after `after`."""
        tail = await in_thread(self.runtime.tail, thread, after=after, children=True)
        return Follower(self.runs, thread, tail, convert)

    async def _outcome(self, thread: str, live: LiveRun | None, wait: bool) -> Run | str:
        if live is None or not wait:
            return thread
        await asyncio.wait([live.task])
        return live.result or await self.runtime.aget(thread)


def _as_stated(caller: Caller, name: str | None, roles: Collection[str] = ()) -> Caller:
    """A request says who it is from only if the server does not know, and the caller has no scope."""
    if caller.name is None and not caller.scope:
        return Caller(name, {}, [*caller.roles, *roles])
    return caller


def _not_open(thread: str, pause: str) -> PauseClosedError:
    message = f"Thread {thread!r} has no open pause {pause!r:.60}: it is unknown or already answered."
    return PauseClosedError(message, pause=pause)


def _live_run(listener: Listener | None) -> LiveRun | None:
    """Let go of a listener, so that no events pile up for it."""
    return listener.live if listener else None


def within_scope(caller: Caller, name: str) -> str:
    """A name that a caller chose, as one that no caller with another scope can arrive at."""
    if not caller.scope:
        return name
    return hashlib.sha256(orjson.dumps([dict(caller.scope), name], option=orjson.OPT_SORT_KEYS)).hexdigest()
