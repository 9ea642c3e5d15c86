"""A node that has a model summarise the older part of a long conversation."""

from collections.abc import Sequence

from stepgraph.errors import GraphError, ModelError
from stepgraph.graphs.node import NodeKind
from stepgraph.keywords import suggests_keywords
from stepgraph.models.chat import ChatModel
from stepgraph.models.failures import is_refused_input
from stepgraph.models.messages import AssistantMessage, Message, SystemMessage, UserMessage
from stepgraph.models.wire.encoding import dumps
from stepgraph.nodes.exchange import Exchange, Question
from stepgraph.nodes.options import Model, ModelChoice, check_count
from stepgraph.nodes.shortening import cut, estimated_tokens
from stepgraph.nodes.state import AgentState, Changes, LoopNode, Summary
from stepgraph.nodes.transcript import cut_point, fingerprint, sendable, turn_question, valid_summary
from stepgraph.runtime.context import Context

INSTRUCTION = (
    "Summarise this conversation for the assistant who will carry it on. Keep what the user wants, the facts, names "
    "and numbers, what the tools did and returned, and what is still to do."
)
MAX_MESSAGE_CHARS = 8000
DEFAULT_TOKENS = 60_000


class Summarize(LoopNode):
    """Has a model summarise the older messages once there are too many, or they are too long. Put it before `model`.

    The model is then sent the summary in their place, and the user's current instruction word for word. The messages
    stay in the thread.

    Args:
        model: The model that writes summaries, or a function of the state and `ctx` that picks one.
        above: The number of unsummarised messages above which a summary is made.
        above_tokens: The estimated number of their tokens above which a summary is made. By default it is half of
            the model's context window, and at most 60,000.
        keep: How many of the latest messages stay as they are. Fewer stay if they take over half of `above_tokens`.
        instruction: The system prompt for writing a summary.

    Attributes:
        model: The model, or None if a function picks it.

    Raises:
        GraphError: If an option has a wrong value.
    """

    kind: NodeKind = "model"

    @suggests_keywords
    def __init__(
        self,
        model: Model,
        *,
        above: int = 40,
        above_tokens: int | None = None,
        keep: int = 10,
        instruction: str = INSTRUCTION,
    ) -> None:
        self._choice = ModelChoice(model)
        self.model = self._choice.fixed
        if not 0 < keep < above:
            raise GraphError(
                f"Summarize needs a keep of 1 or more, and an above that is greater; got {keep=}, {above=}."
            )
        check_count("above_tokens", above_tokens, 1)
        self._above, self._above_tokens, self._keep = above, above_tokens, keep
        self._instruction = SystemMessage(instruction)

    def call(self, state: AgentState, ctx: Context) -> Changes | None:
        count, exchange = self._plan(state, ctx)
        if exchange is None:
            return None
        return _changes(state, count, exchange.run(), exchange)

    async def acall(self, state: AgentState, ctx: Context) -> Changes | None:
        count, exchange = self._plan(state, ctx)
        if exchange is None:
            return None
        return _changes(state, count, await exchange.arun(), exchange)

    def on_failure(self, item: object, error: Exception, ctx: Context) -> None:
        """If the provider refuses to read the old messages, the turn goes on without a new summary."""
        if not (isinstance(error, ModelError) and is_refused_input(error)):
            raise error
        ctx.note("summary_refused", str(error))

    def _plan(self, state: AgentState, ctx: Context) -> tuple[int, Exchange | None]:
        """How many messages the next summary covers, and the exchange that gets it, or None if none is due."""
        thread, model = state["messages"], self._choice.pick(ctx)
        summary = valid_summary(state.get("summary"), thread)
        start = summary.count if summary else 0
        recent = thread[start:]
        count = self._count_to_summarise(recent, model)
        # The user's instruction is sent word for word in any case, so a summary of that alone would save nothing.
        if not count or (count == 1 and turn_question(thread, state["tally"].replies) == start):
            return start, None
        lines = [f"Summary so far: {summary.text}"] if summary else []
        # A later message may say that one of these was refused by the provider.
        later = set(map(id, recent[count:]))
        lines += [_as_line(message) for message in sendable(recent) if id(message) not in later]
        text = "\n".join(lines)

        def shorten(size: int) -> list[Message]:
            return [self._instruction, UserMessage(cut(text, size))]

        return start + count, Exchange(Question(model, self._instruction, shorten(len(text)), shorten, (), {}), ctx)

    def _count_to_summarise(self, recent: Sequence[Message], model: ChatModel) -> int:
        most = self._above_tokens or min(DEFAULT_TOKENS, (model.context_window or 2 * DEFAULT_TOKENS) // 2)
        tokens = [estimated_tokens(message) for message in recent]
        if len(recent) <= self._above and sum(tokens) <= most:
            return 0
        keep = self._keep
        while keep > 1 and sum(tokens[-keep:]) > most // 2:
            keep -= 1
        return cut_point(recent, keep)


def _as_line(message: Message) -> str:
    """A message as the summarising model reads it. Files are named, and not sent."""
    shown: dict[str, object] = {"role": message.role, "content": cut(message.content, MAX_MESSAGE_CHARS)}
    shown["name"] = getattr(message, "name", "")
    shown["files"] = [file.name or file.media_type for file in getattr(message, "files", ())]
    if isinstance(message, AssistantMessage):
        shown["calls"] = [cut(f"{call.name}({dict(call.arguments)})", MAX_MESSAGE_CHARS) for call in message.tool_calls]
    return dumps({key: value for key, value in shown.items() if value}).decode()


def _changes(state: AgentState, count: int, reply: AssistantMessage, exchange: Exchange) -> Changes:
    if not reply.content.strip():
        raise ModelError("The model gave an empty summary, which would hide the conversation.", code="empty_summary")
    return {"summary": Summary(reply.content, count, fingerprint(state["messages"][count - 1])), **exchange.spent()}
