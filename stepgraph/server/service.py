"""What the server does for a caller, apart from HTTP. Every way to a thread goes through `reach`."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Callable, Collection
from typing import Any

import orjson

from stepgraph.archive.memory import check_name
from stepgraph.archive.results import Run
from stepgraph.background import in_thread
from stepgraph.errors import GraphError, PauseError, StateError, ThreadError, did_you_mean
from stepgraph.runtime.calls import thread_name
from stepgraph.runtime.events import Event
from stepgraph.runtime.runtime import Runtime
from stepgraph.server import schemas
from stepgraph.server.callers import Caller
from stepgraph.server.following import Follower, Forms
from stepgraph.server.runs import Runs, Workers
from stepgraph.stores.base import unknown

_OTHERS = ("system", "developer", "assistant", "tool")


class Service:
    def __init__(
        self, runtime: Runtime, deps: Callable[[], Any] | None, workers: Workers | None, fields: Collection[str]
    ) -> None:
        known = runtime.topology.fields
        if wrong := [name for name in fields if name not in known]:
            raise GraphError(*(f"fields names {n!r}, which the state lacks.{did_you_mean(n, known)}" for n in wrong))
        if deps is not None and not callable(deps):
            raise TypeError(f"deps is a function that makes a run's deps, not a {type(deps).__name__}.")
        self.runtime, self.runs, self.fields = runtime, Runs(runtime, workers), list(fields)
        self.input = runtime._version.plan.table.input
        self._deps, self._workers = deps, workers

    async def reach(self, caller: Caller, thread: str) -> None:
        """Raises UnknownThreadError, in the same words whether the thread is missing or someone else's."""
        head = await in_thread(self.runtime.store.head, check_name(thread, "thread"))
        if not (head and caller.reaches(head.metadata)):
            raise unknown(thread)

    async def start(self, caller: Caller, body: schemas.NewRun) -> Run | str:
        """The run as it stopped, or only its thread if the caller does not wait."""
        given, request_id = self._input(body), _own_request(caller, body.request_id)
        # Callers with a scope cannot name a new thread, or they could take or probe each other's names.
        if body.thread is not None and caller.scope:
            await self.reach(caller, body.thread)
        thread = thread_name(body.thread, request_id)
        if self._workers and not body.wait:
            return await self._workers.asubmit(given, thread=thread, metadata=caller.scope, request_id=request_id)
        deps = await self._new_deps()
        events = self.runtime.astream(given, thread=thread, metadata=caller.scope, request_id=request_id, deps=deps)
        return await self._carry(thread, events, body.wait)

    async def resume(self, caller: Caller, thread: str, body: schemas.Resume) -> Run | str:
        by = caller.name or body.by
        if any(map(_speaks_for_others, body.answers.values())):
            raise PauseError("An answer may hold only user messages.")
        for pause in (await self.runtime.aget(thread)).pauses:
            if pause.id in body.answers:
                caller.check_may_answer(pause)
        if self._workers and not body.wait:
            await self._workers.aanswer(thread, body.answers, by=by)
            return thread
        events = self.runtime.astream_resume(thread, body.answers, by=by, deps=await self._new_deps())
        return await self._carry(thread, events, body.wait)

    async def cancel(self, thread: str) -> Run:
        return await (self._workers or self.runtime).acancel(thread)

    async def fork(self, thread: str, body: schemas.Fork) -> Run:
        try:
            return await self.runtime.afork(thread, body.at, self._allowed(body.fields) or None)
        except ThreadError as error:
            # A checkpoint that the thread lacks is bad input, not a conflict that may pass.
            if type(error) is ThreadError:
                raise StateError(str(error)) from error
            raise

    async def follow(self, thread: str, after: int, forms: Forms) -> Follower:
        tail = await in_thread(self.runtime.tail, thread, after=after, children=True)
        # A thread that waits for a worker is stalled.
        going = ("running", "stalled") if self._workers else ("running",)
        return Follower(self.runtime, self.runs, thread, tail, forms, going)

    async def _carry(self, thread: str, events: AsyncGenerator[Event, None], wait: bool) -> Run | str:
        live = await self.runs.launch(thread, events)
        if not wait:
            return thread
        await asyncio.wait([live.task])
        return live.result or await self.runtime.aget(thread)

    async def _new_deps(self) -> Any:
        return await in_thread(self._deps) if self._deps else None

    def _allowed(self, fields: dict[str, Any]) -> dict[str, Any]:
        for name, value in fields.items():
            if name not in self.fields:
                raise StateError(f"Callers may not set {name!r:.60}. The server's fields= lists those that they may.")
            if _speaks_for_others(value):
                raise StateError(f"The field {name!r} may be given only user messages.")
        return fields

    def _input(self, body: schemas.NewRun) -> dict[str, Any]:
        field = self.input
        if field is None and body.message is not None:
            raise StateError("This graph takes no message, as it has no input field. Send fields, or nothing.")
        if field is not None and body.message is None and not body.fields:
            raise StateError('The request has no input. Send {"message": "..."}.')
        if field in body.fields and body.message is not None:
            raise StateError(f"The message goes to the field {field!r}. Send one or the other, not both.")
        return self._allowed(body.fields) | ({field: body.message} if field and body.message is not None else {})


def _own_request(caller: Caller, request_id: str | None) -> str | None:
    """A request id names a new thread, so the same id from two scopes must not be the same request."""
    if request_id is None or not caller.scope:
        return request_id
    both = [dict(caller.scope), check_name(request_id, "request_id")]
    return hashlib.sha256(orjson.dumps(both, option=orjson.OPT_SORT_KEYS)).hexdigest()


def _speaks_for_others(value: Any) -> bool:
    """Whether any part of `value` could be read as words of the system, the model or a tool."""
    parts = [value]
    for part in parts:
        if isinstance(part, dict):
            if part.get("role") in _OTHERS and not part.keys().isdisjoint(("content", "tool_calls")):
                return True
            parts += part.values()
        elif isinstance(part, list):
            parts += part
    return False
