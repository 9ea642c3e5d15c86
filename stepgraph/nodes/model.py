"""The `model` node."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from stepgraph.errors import GraphError, StateError, did_you_mean, way_over
from stepgraph.graphs.node import Action, NodeKind
from stepgraph.models.chat import ChatModel, Delta
from stepgraph.models.messages import AssistantMessage, Message, SystemMessage
from stepgraph.nodes.events import Token
from stepgraph.nodes.output import output_instruction
from stepgraph.nodes.state import AgentState, LoopNode
from stepgraph.nodes.transcript import Transcript, valid_summary
from stepgraph.runtime.context import Context
from stepgraph.tools.tool import Tool, collect_tools

Offer = Callable[[Any], Iterable[Any]]
"""From the state, the tools to offer now, or their names."""
System = str | Callable[[Any], str | None] | None
Options = Mapping[str, Any] | Callable[[Any], Mapping[str, Any]] | None

MAX_RESULT_CHARS = 100_000


def tool_names(tools: Iterable[Any] | str) -> list[str]:
    """The names of tools that are given by name, as Tools, or as functions."""
    tools = [tools] if isinstance(tools, str) or callable(tools) else tools
    if not isinstance(tools, Iterable):
        raise GraphError(f"List the tools, or their names, in place of {tools!r}. Approval() with none asks for all.")
    return [each if isinstance(each, str) else _name_of(each) for each in tools]


def _name_of(tool: object) -> str:
    return str(getattr(tool, "__name__", None) or getattr(tool, "name", None) or repr(tool))


def offered(tools: Mapping[str, Tool], offer: Offer, state: AgentState) -> dict[str, Tool]:
    names = set(tool_names(offer(state)))
    for name in names - tools.keys():
        raise GraphError(f"offer gave {name!r}, which is none of the loop's tools.{did_you_mean(name, tools)}")
    return {name: tool for name, tool in tools.items() if name in names}


def check_model(model: object) -> None:
    if not isinstance(model, ChatModel):
        given = f"the class {model.__name__}" if isinstance(model, type) else f"a {type(model).__name__}"
        raise GraphError(
            f"The model is a ChatModel, such as DashScopeChat(), not {given}. It comes first.{way_over(model)}"
        )


class CallModel(LoopNode):
    """Calls the model, streaming if someone listens, and adds its reply to the messages.

    `system` and `options` may be functions of the state. A `tool_choice` that forces a call holds for a turn's first
    reply only. Once a limit is hit, the model is offered no tools.
    """

    kind: NodeKind = "model"

    def __init__(
        self,
        model: ChatModel,
        tools: object = (),
        *,
        system: System = None,
        options: Options = None,
        offer: Offer | None = None,
        window: int | None = None,
        max_result_chars: int | None = MAX_RESULT_CHARS,
        output_type: Any = None,
    ) -> None:
        check_model(model)
        if not (system is None or isinstance(system, str) or callable(system)):
            raise GraphError(f"system is text or a function of the state, not a {type(system).__name__}.")
        if any(size is not None and size < 1 for size in (window, max_result_chars)):
            raise GraphError("window and max_result_chars are 1 or more, or None.")
        if isinstance(options, Mapping):
            model.check_options(options)
        self.model = model
        self.tools = collect_tools(tools)
        self._all = tuple(self.tools.values())
        self._options, self._offer, self._window, self._max_result = options or {}, offer, window, max_result_chars
        self._instruction = "" if output_type is None else output_instruction(output_type)
        own = options.get("tool_choice") if isinstance(options, Mapping) else None
        self._forces_a_call = own not in ("auto", "none") if own else model.forces_a_call()
        self._system = system
        self._fixed_system = None if callable(system) else self._system_message(system)

    def action(self) -> Action:
        return replace(super().action(), streams_async=self.model.cancellable)

    def _system_message(self, text: str | None) -> SystemMessage | None:
        return SystemMessage(whole) if (whole := "\n\n".join(filter(None, (text, self._instruction)))) else None

    def _request(self, state: AgentState, ctx: Context) -> tuple[Transcript, list[Message], Sequence[Tool], Any]:
        messages, tally = state["messages"], state["tally"]
        if not messages:
            raise StateError("There is no message to send to the model. Give the run a question as its input.")
        summary = valid_summary(state["summary"], messages) if "summary" in state else None
        transcript: Transcript | None = ctx.scratch.get(self)
        if not (transcript and transcript.summary is summary and transcript.follow(messages)):
            transcript = ctx.scratch[self] = Transcript(self._max_result, summary)
            transcript.follow(messages)
        system = self._system_message(self._system(state)) if callable(self._system) else self._fixed_system
        tools = () if tally.stopping else self._all
        if tools and self._offer:
            tools = tuple(offered(self.tools, self._offer, state).values())
        options = self._options(state) if callable(self._options) else self._options
        if self._forces_a_call and tally.rounds:
            options = (
                {"tool_choice": "auto", **options} if callable(self._options) else {**options, "tool_choice": "auto"}
            )
        return transcript, transcript.request(system, self._window), tools, options

    def call(self, state: AgentState, ctx: Context) -> AgentState:
        transcript, messages, tools, options = self._request(state, ctx)
        if not ctx.streaming:
            return _changes(self.model.call(messages, tools, **options), transcript)
        with self.model.stream(messages, tools, **options) as stream:
            for delta in stream:
                _emit(delta, ctx)
        return _changes(stream.message, transcript)

    async def acall(self, state: AgentState, ctx: Context) -> AgentState:
        transcript, messages, tools, options = self._request(state, ctx)
        if not ctx.streaming:
            return _changes(await self.model.acall(messages, tools, **options), transcript)
        async with self.model.astream(messages, tools, **options) as stream:
            async for delta in stream:
                _emit(delta, ctx)
        return _changes(stream.message, transcript)


def _emit(delta: Delta, ctx: Context) -> None:
    if delta.text or delta.reasoning:
        ctx.emit(Token(delta.text, delta.reasoning))


def _changes(reply: AssistantMessage, transcript: Transcript) -> AgentState:
    # Ids key results and approvals, so one that a model repeats is replaced.
    known, calls = transcript.call_ids, reply.tool_calls
    for at, call in enumerate(calls):
        if call.id in known:
            calls = (*calls[:at], replace(call, id=""), *calls[at + 1 :])
        known.add(call.id)
    if calls is not reply.tool_calls:
        reply = replace(reply, tool_calls=calls)
    return {"messages": [reply], "usage": reply.usage} if reply.usage else {"messages": [reply]}
