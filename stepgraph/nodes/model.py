"""The `model` node."""

import copy
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NoReturn, cast

from stepgraph.errors import GraphError, ModelError, StateError
from stepgraph.graphs.builder import GraphBuilder
from stepgraph.graphs.callbacks import Callback
from stepgraph.graphs.node import Action, Node, NodeKind
from stepgraph.keywords import suggests_keywords
from stepgraph.models.chat import ChatModel
from stepgraph.models.failures import is_overflow, is_refused_input
from stepgraph.models.messages import AssistantMessage, Message, SystemMessage
from stepgraph.nodes.client_tools import client_tools
from stepgraph.nodes.events import ReplyDiscarded, Steered, Token
from stepgraph.nodes.exchange import Exchange, Question
from stepgraph.nodes.options import (
    Model,
    ModelChoice,
    Offer,
    Options,
    OutputType,
    System,
    ToolOffer,
    Tools,
    check_count,
)
from stepgraph.nodes.shortening import shortened
from stepgraph.nodes.state import AgentState, Changes, LoopNode, TurnCounters, add_messages, joined_updates
from stepgraph.nodes.transcript import HistoryLimits, Transcript, current_instructions, refusal_mark, valid_summary
from stepgraph.runtime.context import Context
from stepgraph.state.reading import only_reads
from stepgraph.state.updates import Overwrite, Writes
from stepgraph.tools.tool import Tool, collect_tools

MAX_RESULT_CHARS = 100_000


class _Progress:
    """What one call of the model leaves for the next in its thread, so that this costs only what is new.

    Attributes:
        transcript: The messages that were sent.
        prompt: All else that the model was told, in a form that is quick to compare.
        prompt_key: The key under which that is stored.
    """

    transcript: Transcript | None = None
    prompt: object = None
    prompt_key = ""


class CallModel(LoopNode):
    """Calls the model, streaming if someone listens, and adds its reply to the messages.

    A request that overflows the model's context is shortened and sent again. A reply that is no answer is asked for
    once more. Once a budget is used up, the model is offered no tools. Steering input joins before each call.

    Args:
        model: The model, or a function of the state and `ctx` that picks one.
        tools: The tools to offer.
        system: The system prompt, or a function of the state and `ctx` that writes it.
        options: Model options, or a function of the state and `ctx` that gives them. A fixed `tool_choice` that
            forces a call holds for a turn's first reply only.
        offer: A function of the state and `ctx` that gives the tools to offer now, or their names.
        window: How many of the latest messages are sent. By default all are.
        max_result_chars: How many characters of each tool result are sent.
        output_type: The type of the final answer, which the model is asked to write as JSON.

    Attributes:
        model: The model, or None if a function picks it.
        tools: The tools by name.

    Raises:
        GraphError: If an option has a wrong value, or a function has a wrong signature.
        ModelError: If the model lacks one of the `options`.
    """

    kind: NodeKind = "model"

    @suggests_keywords
    def __init__(
        self,
        model: Model,
        tools: Tools = (),
        *,
        system: System = None,
        options: Options = None,
        offer: Offer | None = None,
        window: int | None = None,
        max_result_chars: int | None = MAX_RESULT_CHARS,
        output_type: object = None,
    ) -> None:
        self._choice = ModelChoice(model)
        self.model = self._choice.fixed
        _check_prompt(self.model, system, options)
        check_count("window", window, 1)
        check_count("max_result_chars", max_result_chars, 1)
        self.tools = collect_tools(tools)
        self._limits = HistoryLimits(window, max_result_chars)
        self._output_type = None if output_type is None else OutputType(output_type)
        self._offer = None if offer is None else ToolOffer(offer)
        self._system = Callback(system, "system", plain=True) if callable(system) else self._system_message(system)
        self._pick_options = Callback(options, "options", plain=True) if callable(options) else None
        self._options: Mapping[str, object] = {} if callable(options) else dict(options or {})
        self._has_fixed_prompt = not (self.model is None or offer or callable(system) or callable(options))
        self._fields: Container[str] = ()

    def bind(self, name: str, graph: GraphBuilder) -> Node:
        super().bind(name, graph)
        bound = copy.copy(self)
        bound._fields = frozenset(graph.schema.fields)
        return bound

    def action(self) -> Action:
        return replace(super().action(), streams_async=self.model is not None and self.model.cancellable)

    @only_reads
    def call(self, state: AgentState, ctx: Context) -> Changes:
        state, steering = self._take_steering(state, ctx)
        question, progress = self._question(state, ctx)
        exchange = Exchange(question, ctx)
        changes = self._changes(exchange.run(), exchange, progress, state, ctx)
        return joined_updates([*steering, changes]) if steering else changes

    @only_reads
    async def acall(self, state: AgentState, ctx: Context) -> Changes:
        state, steering = self._take_steering(state, ctx)
        question, progress = self._question(state, ctx)
        exchange = Exchange(question, ctx)
        changes = self._changes(await exchange.arun(), exchange, progress, state, ctx)
        return joined_updates([*steering, changes]) if steering else changes

    def on_failure(self, item: object, error: Exception, ctx: Context) -> NoReturn:
        """Input that the provider cannot take would fail every later turn too, so a cancel marks it as refused."""
        if isinstance(error, ModelError) and (is_refused_input(error) or is_overflow(error)):
            ctx.keep_if_cancelled({"messages": [refusal_mark(ctx.state["messages"])]})
        raise error

    def on_interrupt(self, item: object, events: Sequence[object]) -> Changes | None:
        """Keep the text that the caller has seen. A call is stored only with a whole reply."""
        tokens: list[Token] = []
        for event in events:
            if isinstance(event, ReplyDiscarded):
                tokens.clear()
            elif isinstance(event, Token):
                tokens.append(event)
        text = "".join(token.text for token in tokens)
        if not text.strip():
            return None
        reasoning = "".join(token.reasoning for token in tokens)
        return {"messages": [AssistantMessage(text, reasoning=reasoning, finish_reason="cancelled")]}

    def _take_steering(self, state: AgentState, ctx: Context) -> tuple[AgentState, list[Changes]]:
        """Take the input that has come during the turn. Returns the state with its messages, and its updates."""
        inputs = ctx.take_input(self._can_take) if ctx.shares_root_state else []
        if not inputs:
            return state, []
        stored = thread = state["messages"]
        for update in inputs:
            thread = add_messages(thread, update.pop("messages", []))
        # The user's functions for the prompt, the model and the tools see the new messages too.
        ctx.state["messages"] = list(thread)
        joined = thread[len(stored) :]
        ctx.emit(Steered(joined))
        # With `{**state}`, the update of a subclass, which is shown a copy, could be taken for a copy of the state.
        steered = dict(dict.items(cast("Changes", state)), messages=thread)
        return cast("AgentState", steered), [{"messages": joined}, *inputs]

    def _can_take(self, update: Mapping[str, object]) -> bool:
        """Input that replaces the messages, or writes to a field that only an outer graph has, is a turn of its own."""
        replaces_messages = isinstance(update.get("messages"), Overwrite | Writes)
        return not replaces_messages and all(name in self._fields for name in update)

    def _question(self, state: AgentState, ctx: Context) -> tuple[Question, _Progress]:
        thread, counters = state["messages"], state["tally"]
        if not thread:
            raise StateError("There is no message to send to the model. Give the run a question as its input.")
        summary = valid_summary(state["summary"], thread) if "summary" in state else None
        # It is taken out until the reply has come, so no two tries ever share it.
        progress = ctx.lasting_scratch.pop(self, None) or _Progress()
        progress.transcript = self._limits.transcript(thread, summary, progress.transcript)
        system = self._written_system(self._system, ctx) if isinstance(self._system, Callback) else self._system
        replies = counters.replies
        messages = self._limits.request(system, thread, progress.transcript, summary, replies)
        shorten = partial(_shortened, messages, thread, replies)
        model = self.model or self._choice.pick(ctx)
        tools, options = self._tools(state, ctx), self._options_now(model, counters, ctx)
        return Question(model, system, messages, shorten, tools, options, self.tools, ctx.streaming), progress

    def _written_system(self, write: Callback[str | None], ctx: Context) -> SystemMessage | None:
        text = write(ctx=ctx)
        if not isinstance(text, str | None):
            raise GraphError(f"The function given as system must return text or None; got a {type(text).__name__}.")
        return self._system_message(text)

    def _system_message(self, text: str | None) -> SystemMessage | None:
        parts = [text] if text else []
        if self._output_type:
            parts.append(self._output_type.instruction)
        return SystemMessage("\n\n".join(parts)) if parts else None

    def _tools(self, state: AgentState, ctx: Context) -> Sequence[Tool]:
        if state["tally"].stopping:
            return ()
        own = self.tools.all if self._offer is None else tuple(self._offer.among(self.tools, ctx).values())
        return (*own, *client_tools(state, self.tools).values()) if state.get("client_tools") else own

    def _options_now(self, model: ChatModel, counters: TurnCounters, ctx: Context) -> Mapping[str, object]:
        options = self._options
        if counters.rounds and _forces_a_call(model, options):
            options = {**options, "tool_choice": "auto"}
        if self._pick_options:
            options = {**options, **(self._pick_options(ctx=ctx) or {})}
        if self._output_type and model.has_structured_output and "response_format" not in {**model.defaults, **options}:
            options = {"output_schema": self._output_type.schema, **options}
        return options

    def _changes(
        self, reply: AssistantMessage, exchange: Exchange, progress: _Progress, state: AgentState, ctx: Context
    ) -> Changes:
        assert progress.transcript
        if reply.tool_calls:
            reply = _with_distinct_call_ids(reply, progress.transcript.call_ids)
        # A message with an id that the thread holds would not be added.
        if reply.id and not add_messages.unseen(state["messages"], [reply]):
            reply = replace(reply, id=None)
        question = exchange.question
        prompt = question.system, question.tools, question.model.defaults, repr(question.options)
        if prompt != progress.prompt or progress.prompt_key not in ctx.attached:
            is_fixed = self._has_fixed_prompt and not state.get("client_tools")
            progress.prompt, progress.prompt_key = prompt, _store_prompt(question, ctx, shared=is_fixed)
        ctx.lasting_scratch[self] = progress
        return {"messages": [reply.labelled(prompt=progress.prompt_key)], **exchange.spent()}


def _store_prompt(question: Question, ctx: Context, *, shared: bool) -> str:
    """Store the question's prompt, unless the thread has it, and return its key."""
    prompt = question.prompt()
    try:
        return ctx.attach(prompt, shared=shared)
    except StateError:
        # A custom model may take any object as an option.
        return ctx.attach(prompt | {"options": repr(prompt["options"])}, shared=False)


def _shortened(request: list[Message], thread: list[Message], replies: int, size: int) -> list[Message]:
    return shortened(request, size, current_instructions(request, thread, replies))


def _check_prompt(model: ChatModel | None, system: object, options: object) -> None:
    if not (isinstance(system, str | None) or callable(system)):
        raise GraphError(f"system is text or a function of the state, not a {type(system).__name__}.")
    if not (isinstance(options, Mapping | None) or callable(options)):
        raise GraphError(f"options is a dict or a function of the state, not a {type(options).__name__}.")
    if model is not None and isinstance(options, Mapping):
        model.check_options(options)


def _forces_a_call(model: ChatModel, options: Mapping[str, object]) -> bool:
    if choice := options.get("tool_choice"):
        return choice not in ("auto", "none")
    return model.forces_a_call()


def _with_distinct_call_ids(reply: AssistantMessage, used: set[str]) -> AssistantMessage:
    """Ids key results and approvals, so one that a model repeats is replaced."""
    calls = []
    has_repeats = False
    for call in reply.tool_calls:
        has_repeats |= call.id in used
        calls.append(replace(call, id="") if call.id in used else call)
        used.add(call.id)
    return replace(reply, tool_calls=tuple(calls)) if has_repeats else reply
