"""A lasting connection to one server, made of as many sessions as it takes.

Sessions live on the background loop, so the tools work from any thread and any event loop. A call is sent a second
time only when the first is proven not to have been delivered.
"""

import asyncio
import contextvars
import inspect
import logging
import os
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from mcp import types

from stepgraph.background import background_loop, in_thread
from stepgraph.errors import StepgraphError, ToolError
from stepgraph.runtime.context import Context
from stepgraph.tools.json_types import JsonObject
from stepgraph.tools.mcp.elicitation import Elicit, ElicitAnswer, Elicitation
from stepgraph.tools.mcp.failures import SessionExpiredError
from stepgraph.tools.mcp.servers import Server
from stepgraph.tools.mcp.session import Session, SessionOptions

log = logging.getLogger("stepgraph.tools")
T = TypeVar("T")
RELIST_SECONDS_AFTER_CALL = 2.0


@dataclass(frozen=True, eq=False)
class Call:
    """A call to make.

    Attributes:
        tool: The server's name for the tool.
        arguments: Its arguments.
        ctx: The Context of its task, if it is part of a run.
        loop: The event loop on which its caller waits.
        check: Raises if the call does not fit the tools that the server offers now.
    """

    tool: str
    arguments: JsonObject
    ctx: Context | None
    loop: asyncio.AbstractEventLoop
    check: Callable[[], object]


_current_call: contextvars.ContextVar[Call | None] = contextvars.ContextVar("current_call", default=None)


class Connection:
    """Keeps a session open, and `listing` up to date. `open`, `call` and `close` may be used from any thread.

    Attributes:
        server: The server.
        listing: The server's tools, as it last described them.
    """

    def __init__(
        self, server: Server, connect_timeout: float, elicit: Elicit | None, on_listing: Callable[[], object]
    ) -> None:
        self.server = server
        self.listing: list[JsonObject] = []
        self._elicit = elicit
        self._on_listing = on_listing
        self._options = SessionOptions(server, connect_timeout, self._answer if elicit else None, self._on_change)
        self._closed = False
        self._start_in_this_process()

    def _start_in_this_process(self) -> None:
        self._process = os.getpid()
        self._loop = background_loop()
        self._sessions: list[Session] = []
        self._calls: set[Call] = set()
        self._listing_is_stale = False
        self._relisting: asyncio.Task[None] | None = None

    def _submit(self, coroutine: Coroutine[object, object, T]) -> Future[T]:
        if self._process != os.getpid():  # After a fork, the loop and its sessions belong to the parent.
            self._start_in_this_process()
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def open(self) -> Future[Session]:
        """Connect and list the tools. The future raises ToolError if that fails."""
        return self._submit(self._session())

    def call(self, call: Call) -> Future[JsonObject]:
        """Call a tool. The future gives the server's result, or raises ToolError or OutcomeUnknownError."""
        return self._submit(self._call(call))

    def close(self) -> Future[None]:
        """End every session, and the server's process if it has one."""
        self._closed = True
        return self._submit(self._close())

    async def _close(self) -> None:
        for session in self._sessions:
            session.close()
        if self._relisting:
            self._relisting.cancel()
        if self._sessions:
            await asyncio.wait([session.task for session in self._sessions])

    async def _session(self) -> Session:
        """The open session, or a new one. Calls that arrive together share it."""
        if self._closed:
            raise ToolError(f"The {self.server.label} is closed. Use its tools inside the `with` block.")
        if not self._sessions or self._sessions[-1].expired:
            self._sessions = [each for each in self._sessions if not each.task.done()]
            self._sessions.append(Session(self._options))
            self._sessions[-1].opened.add_done_callback(self._on_opened)
        session = self._sessions[-1]
        await asyncio.shield(session.opened)
        return session

    def _on_opened(self, opened: asyncio.Future[list[JsonObject]]) -> None:
        if not opened.exception():
            self._set_listing(opened.result())

    def _set_listing(self, listing: list[JsonObject]) -> None:
        if listing != self.listing:
            self.listing = listing
            self._on_listing()

    def _on_change(self) -> None:
        self._listing_is_stale = True
        if not self._closed and (self._relisting is None or self._relisting.done()):
            self._relisting = asyncio.create_task(self._relist(), context=contextvars.Context())

    async def _relist(self) -> None:
        session = self._sessions[-1]
        try:
            await asyncio.shield(session.opened)
            while self._listing_is_stale:
                self._listing_is_stale = False
                self._set_listing(await session.list_tools())
        except Exception:
            self._listing_is_stale = True  # The next call tries again.
            log.debug("Cannot list the tools of the %s again.", self.server.label, exc_info=True)

    async def _catch_up(self, seconds: float) -> None:
        """Wait for the listing to follow the changes that the server has announced."""
        if self._listing_is_stale:
            self._on_change()
        if self._relisting and not self._relisting.done():
            await asyncio.wait([self._relisting], timeout=seconds)

    async def _call(self, call: Call) -> JsonObject:
        _current_call.set(call)
        self._calls.add(call)
        try:
            result = await self._send_in_a_live_session(call)
        except StepgraphError:
            # A server with no sessions may have restarted with other tools, and said nothing.
            self._listing_is_stale = True
            raise
        finally:
            self._calls.remove(call)
        # The call may have changed the tools, and the model's next request should have them.
        await self._catch_up(RELIST_SECONDS_AFTER_CALL)
        return result

    async def _send_in_a_live_session(self, call: Call) -> JsonObject:
        with suppress(SessionExpiredError):
            return await self._send(call)
        try:
            return await self._send(call)
        except SessionExpiredError as error:
            raise ToolError(str(error)) from None

    async def _send(self, call: Call) -> JsonObject:
        try:
            session = await self._session()
        except ToolError as error:
            raise ToolError(f"The tool {call.tool} was not called. {error}") from None
        await session.check_process()
        await self._catch_up(self._options.connect_timeout)
        call.check()
        return await session.call(call.tool, call.arguments)

    async def _answer(self, request: types.ElicitRequestParams) -> types.ElicitResult | types.ErrorData:
        """Put a server's question to the application."""
        call = _current_call.get()
        if call is None and len(self._calls) == 1:
            (call,) = self._calls
        question = Elicitation(
            message=request.message,
            schema=getattr(request, "requested_schema", None),
            url=getattr(request, "url", None),
            server=self.server.name,
            tool=call.tool if call else None,
            ctx=call.ctx if call else None,
        )
        # An async function runs on the caller's loop, to which the application's own clients are bound.
        asking = asyncio.run_coroutine_threadsafe(self._ask(question), call.loop if call else self._loop)
        try:
            return _elicit_result(await asyncio.wrap_future(asking))
        except Exception:
            log.warning("The elicit function failed on a question of the %s.", self.server.label, exc_info=True)
            return types.ErrorData(code=types.INTERNAL_ERROR, message="The application could not answer the question")

    async def _ask(self, question: Elicitation) -> ElicitAnswer:
        assert self._elicit
        answer = await in_thread(self._elicit, question)
        return await answer if inspect.isawaitable(answer) else answer


def _elicit_result(answer: object) -> types.ElicitResult:
    if answer is None:
        return types.ElicitResult(action="cancel")
    if answer is False:
        return types.ElicitResult(action="decline")
    if answer is True:
        return types.ElicitResult(action="accept", content={})
    if isinstance(answer, Mapping):
        return types.ElicitResult(action="accept", content=dict(answer))
    raise TypeError(f"elicit must return a dict of the form's fields, True, False or None; got {answer!r}.")
