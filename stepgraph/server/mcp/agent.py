"""The agent as an MCP tool: one call runs one turn, and asks the client's user about each pause on the way.

A call's arguments are written by the client's model, so they carry only a user message. Answers come only from
elicitation forms, which a person fills in. Under protocol 2026-07-28 the call returns the forms and is made again with
their answers; its `request_state` is just the thread's name, which grants nothing and outlives a restart. Older clients
are asked while the call waits.
"""

import asyncio
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from stepgraph.archive.results import FINISHED, Run
from stepgraph.errors import GraphError, PauseError, StateError, StepgraphError
from stepgraph.graphs.readings import TypedAnswers
from stepgraph.hints import describe_invalid
from stepgraph.journal.outcomes import Pause
from stepgraph.nodes.events import Token, ToolStarted
from stepgraph.runtime.calls.call import thread_name
from stepgraph.runtime.events import Event
from stepgraph.server import schemas
from stepgraph.server.callers import answer_counts
from stepgraph.server.mcp.forms import ASKED_KINDS, answer_of, form_of
from stepgraph.server.mcp.results import error_result, run_result
from stepgraph.server.problems import message_for
from stepgraph.server.runs import Turn
from stepgraph.server.runs.live import Listener
from stepgraph.server.service import Service
from stepgraph.server.visibility import View
from stepgraph.views.plain import JsonObject, plain

RequestContext: TypeAlias = ServerRequestContext[Any, Any]

DEFAULT_NAME = "agent"
DEFAULT_DESCRIPTION = "Send a message to the agent, and get its answer."
THREAD_HELP = "To go on with a conversation, the thread that an earlier result named. Leave it out to start a new one."


class Arguments(schemas.Body):
    """What a call may give. Anything else, such as an answer or a tool's result, is refused."""

    message: str = ""
    fields: JsonObject = {}  # noqa: RUF012 - pydantic copies it
    thread: str | None = None


class AgentTool:
    """One agent as one tool.

    Raises:
        GraphError: The name is not one that MCP allows.
    """

    def __init__(self, service: Service, name: str, description: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name):
            raise GraphError(f"name must be 1 to 64 letters, digits, '_', '-' or '.'; got {name!r}.")
        self._service = service
        self.definition = types.Tool(name=name, description=description, input_schema=self._input_schema())

    def _input_schema(self) -> JsonObject:
        properties: JsonObject = {}
        takes_message = self._service.rules.field not in (None, *self._service.rules.fields)
        if takes_message:
            meaning = "What to tell the agent. An empty message with a thread goes on with its unfinished turn."
            properties["message"] = {"type": "string", "description": meaning}
        if self._service.rules.fields:
            types_of = self._service.runtime.topology.fields
            fields = {name: {"description": str(types_of[name])} for name in self._service.rules.fields}
            properties["fields"] = {"type": "object", "properties": fields, "additionalProperties": False}
        properties["thread"] = {"type": "string", "description": THREAD_HELP}
        required = ["message"] if takes_message else []
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}

    async def call(
        self, ctx: RequestContext, params: types.CallToolRequestParams, view: View
    ) -> types.CallToolResult | types.InputRequiredResult:
        """Carry out one `tools/call` for the caller whose view this is."""
        if params.name != self.definition.name:
            raise MCPError(types.INVALID_PARAMS, f"The only tool here is {self.definition.name!r}.")
        call = _Call(self._service, view, ctx)
        try:
            if params.request_state is None:
                await call.begin(_arguments(params.arguments))
            else:
                await call.take_up(params.request_state, params.input_responses or {})
            return await call.finish()
        except StepgraphError as error:
            return error_result(message_for(error, view), call.thread)


def _arguments(given: Mapping[str, object] | None) -> Arguments:
    try:
        return Arguments.model_validate(given or {})
    except ValidationError as error:
        raise StateError(f"The arguments are wrong: {describe_invalid(error)}.") from None


@dataclass
class _Call:
    """One request.

    Attributes:
        thread: It is set once the thread is known to exist within the caller's reach.
        turn: The input that this request gave, if any.
        asked: The pauses whose forms have come back. If one is still open, the person has put it off or it needs
            other people too, so the call ends.
        progress: How many progress notifications have been sent.
    """

    service: Service
    view: View
    ctx: RequestContext
    thread: str = ""
    turn: Turn | None = None
    asked: set[str] = field(default_factory=set)
    progress: int = 0

    async def begin(self, arguments: Arguments) -> None:
        """Start a turn, which waits in line if the thread is busy. Without input, go on with the unfinished turn."""
        caller, runs = self.view.caller, self.service.runs
        has_input = bool(arguments.message or arguments.fields)
        if arguments.thread:
            await self._reach(arguments.thread)
            status = (await self._run()).status
            if not has_input:
                if status not in (*FINISHED, "running"):
                    await self._follow(await runs.resume(caller, self.thread, {}))
                return
        body = schemas.NewRun.model_validate({"message": arguments.message or None, "fields": arguments.fields})
        given = self.service.rules.of_run(body)
        turn = Turn(self.thread or thread_name(None), given, request_id=secrets.token_hex(8), if_busy="queue")
        listener = await runs.start(caller, turn)
        self.thread, self.turn = turn.thread, turn
        await self._follow(listener)

    async def take_up(self, thread: str, replies: Mapping[str, object]) -> None:
        """Store the answers that a call comes back with. Those to pauses that are closed or unknown change nothing."""
        await self._reach(thread)
        await self._answer(await self._run(), replies)

    async def finish(self) -> types.CallToolResult | types.InputRequiredResult:
        """Ask about pauses until none is left for this caller, and give the result."""
        while True:
            run = await self._outcome()
            pauses = self._to_ask(run)
            if not pauses:
                return run_result(run, self.view)
            if self.ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
                forms: types.InputRequests = {pause.id: types.ElicitRequest(params=form_of(pause)) for pause in pauses}
                return types.InputRequiredResult(input_requests=forms, request_state=self.thread)
            await self._answer(run, {pauses[0].id: await self._elicit(pauses[0])})

    async def _reach(self, thread: str) -> None:
        await self.service.reach(self.view.caller, thread)
        self.thread = thread

    async def _run(self) -> Run:
        return await self.service.runtime.aget(self.thread)

    async def _outcome(self) -> Run:
        """The request's own turn, although others may have been queued before or after it."""
        runs = self.service.runs
        latest = await runs.wait_for_rest(self.thread)
        if self.turn is None:
            return latest
        # The thread has seen this request's id, so this stores nothing and only looks the turn up.
        return await runs.accept(self.view.caller, self.turn)

    def _to_ask(self, run: Run) -> list[Pause]:
        if run.status != "paused" or not self._client_shows_forms():
            return []
        if any(pause.id in self.asked for pause in run.pauses):
            return []
        caller = self.view.caller
        return [pause for pause in run.pauses if pause.kind in ASKED_KINDS and answer_counts(caller, pause, run)]

    def _client_shows_forms(self) -> bool:
        capabilities = self.ctx.session.client_capabilities
        elicitation = capabilities.elicitation if capabilities else None
        # A client that names no mode shows forms.
        return elicitation is not None and (elicitation.form is not None or elicitation.url is None)

    async def _elicit(self, pause: Pause) -> types.ElicitResult:
        form = form_of(pause)
        with suppress(MCPError):
            return await self.ctx.session.elicit_form(form.message, form.requested_schema, self.ctx.request_id)
        return types.ElicitResult(action="cancel")

    async def _answer(self, run: Run, replies: Mapping[str, object]) -> None:
        readings = {}
        for pause in run.pauses:
            reply = replies.get(pause.id)
            if isinstance(reply, types.ElicitResult) and pause.kind in ASKED_KINDS:
                self.asked.add(pause.id)
                if answer := answer_of(pause, reply):
                    readings[pause.id] = answer
        if readings:
            await self._follow(await self._resume(run, TypedAnswers(readings)))

    async def _resume(self, run: Run, answers: TypedAnswers) -> Listener | None:
        while True:
            try:
                self.service.check_answers(self.view.caller, run, answers.current)
                return await self.service.runs.resume(self.view.caller, self.thread, answers.current)
            except PauseError as refusal:
                answers.try_next(refusal)

    async def _follow(self, listener: Listener | None) -> None:
        """Report a run's progress until it stops. If the client gives up, it stops after its current step."""
        if listener is None:
            return
        try:
            while listener.events or not listener.live.is_over:
                if listener.events:
                    await self._report(listener.events.popleft())
                else:
                    await listener.wait()
        except asyncio.CancelledError:
            self.service.runs.halt(self.thread)
            raise

    async def _report(self, event: Event) -> None:
        message = ""
        if isinstance(event, Token):
            message = event.text
        elif isinstance(event, ToolStarted):
            message = f"Calling {event.call.name}."
        if message and self.view.event(event) is not None:
            self.progress += 1
            await self.ctx.session.report_progress(self.progress, message=plain(message))
