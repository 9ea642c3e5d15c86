"""Getting one usable reply from a model, which may take several calls.

A request that overflows the model's context is shortened and sent again. A reply that is no answer is asked for once
more. Every call's tokens are counted, also those of a reply that is thrown away.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from msgspec import Struct

from stepgraph.errors import ModelError
from stepgraph.models.chat import ChatModel, Delta
from stepgraph.models.failures import is_overflow
from stepgraph.models.messages import AssistantMessage, Message, SystemMessage, UserMessage
from stepgraph.models.replies import NonAnswer, non_answer
from stepgraph.nodes.events import ReplyDiscarded, Token
from stepgraph.nodes.shortening import CHARS_PER_TOKEN, total_size
from stepgraph.nodes.state import Changes, add_costs
from stepgraph.runtime.context import Context
from stepgraph.tools.tool import Tool
from stepgraph.usage import Usage

MAX_SHORTENINGS = 12
_SHRINK = 0.6
_CALL_DID_NOT_RUN = "No tool was called by that reply. Make the call as a tool call, not as text, or give your answer."


class Question(Struct):
    """What a model is to be asked.

    Attributes:
        model: The model.
        system: The system prompt, if there is one.
        messages: The request's messages, that one included, before any shortening.
        shorten: Gives those messages at about a number of characters.
        tools: The tools that are offered.
        options: The model options.
        tool_names: The names by which a call that was written as text is recognised.
        is_shown: Whether the reply's tokens go to the caller's stream.
    """

    model: ChatModel
    system: SystemMessage | None
    messages: Sequence[Message]
    shorten: Callable[[int], Sequence[Message]]
    tools: Sequence[Tool]
    options: Mapping[str, object]
    tool_names: Collection[str] = ()
    is_shown: bool = False

    def prompt(self) -> dict[str, object]:
        """What the model is told apart from the conversation, in the form in which it is stored."""
        tools = [
            {"name": each.name, "description": each.description, "parameters": each.parameters} for each in self.tools
        ]
        system = self.system.content if self.system else None
        return {"system": system, "tools": tools, "options": {**self.model.defaults, **self.options}}


class Exchange:
    """The calls that one task makes to a model. `run` and `arun` differ only in how they make a call.

    Attributes:
        question: What is asked.
        sent: The messages of the latest call.
        reply: The reply that counts, once there is one.
        usage: The tokens of all calls, or None if the model counts none.
        cost: What they cost, or None if the price is unknown.
    """

    reply: AssistantMessage | None = None
    usage: Usage | None = None
    cost: float | None = 0.0
    _reminder: Sequence[Message] = ()
    _asked_again = False
    _shortenings = 0
    _room: int | None = None

    def __init__(self, question: Question, ctx: Context) -> None:
        self.question = question
        self.sent = question.messages
        self._ctx = ctx
        scratch, key = ctx.scratch, (Exchange, ctx.node)
        earlier: Exchange | None = scratch.get(key)
        # The size that fitted in the last round is tried first, or every round would begin with a refused request.
        if earlier and earlier._room and earlier.question.model is question.model:
            self._shorten_to(earlier._room)
        scratch[key] = self

    @staticmethod
    def latest(ctx: Context) -> "Exchange | None":
        """The exchange that this node began last, during this call of the runtime."""
        exchange: Exchange | None = ctx.scratch.get((Exchange, ctx.node))
        return exchange

    def run(self) -> AssistantMessage:
        """The reply that counts. If it is no answer, its finish reason says why. Raises ModelError."""
        while self.reply is None:
            try:
                self._take(self._call())
            except ModelError as error:
                self._recover(error)
        return self.reply

    async def arun(self) -> AssistantMessage:
        """`run` for async code."""
        while self.reply is None:
            try:
                self._take(await self._acall())
            except ModelError as error:
                self._recover(error)
        return self.reply

    def spent(self) -> Changes:
        """The update that adds these calls to the turn's usage and cost."""
        if self.usage is None:
            return {}
        return {"usage": self.usage, "usage_cost": self.cost}

    def _call(self) -> AssistantMessage:
        question = self.question
        if not question.is_shown:
            return question.model.call(self.sent, question.tools, **question.options)
        with question.model.stream(self.sent, question.tools, **question.options) as stream:
            for delta in stream:
                self._show(delta)
        return stream.message

    async def _acall(self) -> AssistantMessage:
        question = self.question
        if not question.is_shown:
            return await question.model.acall(self.sent, question.tools, **question.options)
        async with question.model.astream(self.sent, question.tools, **question.options) as stream:
            async for delta in stream:
                self._show(delta)
        return stream.message

    def _show(self, delta: Delta) -> None:
        if delta.text or delta.reasoning:
            self._ctx.emit(Token(delta.text, delta.reasoning))

    def _take(self, reply: AssistantMessage) -> None:
        if reply.usage is not None:
            self._count(reply, reply.usage)
        fault = non_answer(reply, self.question.tool_names)
        if fault is None:
            self.reply = reply
        elif self._asked_again:
            self.reply = replace(reply, finish_reason=fault)
        else:
            self._ask_again(reply, fault)

    def _count(self, reply: AssistantMessage, usage: Usage) -> None:
        cost = self.question.model.cost(reply)
        self._ctx.record_usage(usage, cost)
        self.usage = usage if self.usage is None else self.usage + usage
        self.cost = add_costs(self.cost, cost)

    def _ask_again(self, discarded: AssistantMessage, fault: NonAnswer) -> None:
        self._asked_again = True
        self._ctx.note("discarded_reply", {"reason": fault, "text": discarded.content})
        if self.question.is_shown:
            self._ctx.emit(ReplyDiscarded(fault))
        if discarded.content.strip():
            self._reminder = (AssistantMessage(discarded.content), UserMessage(_CALL_DID_NOT_RUN))
            self.sent = [*self.sent, *self._reminder]

    def _recover(self, error: ModelError) -> None:
        """Shorten the request if it was too long. Raises the error if it is another, or if no more can be cut."""
        if not is_overflow(error) or self._shortenings == MAX_SHORTENINGS:
            raise error
        self._shortenings += 1
        refused_size = total_size(self.sent)
        room = int(min(refused_size, self._room or refused_size) * _SHRINK)
        if window := self.question.model.context_window:
            room = min(room, window * (CHARS_PER_TOKEN - 1))
        self._shorten_to(room)
        if total_size(self.sent) >= refused_size:
            error.add_note("The request cannot be made shorter: the system prompt and the user's message stay whole.")
            raise error

    def _shorten_to(self, room: int) -> None:
        self._room = room
        whole, short = self.question.messages, self.question.shorten(room)
        self.sent = [*short, *self._reminder]
        before, after = total_size(whole), total_size(short)
        if after < before:
            self._ctx.note("shortened", {"from": before, "to": after, "messages_left_out": len(whole) - len(short)})
