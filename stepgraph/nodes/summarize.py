"""A node that has a model summarise the older part of a long conversation."""

from stepgraph.errors import GraphError, ModelError
from stepgraph.graphs.node import NodeKind
from stepgraph.models.chat import ChatModel
from stepgraph.models.convert import as_dict
from stepgraph.models.messages import AssistantMessage, Message, SystemMessage, UserMessage
from stepgraph.models.wire.encoding import dumps
from stepgraph.nodes.model import check_model
from stepgraph.nodes.state import AgentState, LoopNode, Summary
from stepgraph.nodes.transcript import cut_point, fingerprint, valid_summary
from stepgraph.runtime.context import Context

INSTRUCTION = (
    "Summarise this conversation for the assistant who will carry it on. Keep what the user wants, the facts, names "
    "and numbers, what the tools did and returned, and what is still to do."
)
MAX_MESSAGE_CHARS = 8000


class Summarize(LoopNode):
    """Put it before `model`. Once more than `above` messages are unsummarised, all but the last `keep` are summarised.

    The model is then sent the summary in their place. They stay in the thread.
    """

    kind: NodeKind = "model"

    def __init__(self, model: ChatModel, *, above: int = 40, keep: int = 10, instruction: str = INSTRUCTION) -> None:
        check_model(model)
        if not 0 < keep < above:
            raise GraphError("Summarize needs a keep of 1 or more, and an above that is greater.")
        self.model, self._above, self._keep, self._instruction = model, above, keep, instruction

    def _request(self, state: AgentState) -> tuple[int, list[Message]] | None:
        messages = state["messages"]
        summary = valid_summary(state.get("summary"), messages)
        start = summary.count if summary else 0
        if len(messages) - start <= self._above or (end := cut_point(messages, self._keep)) <= start:
            return None
        lines = [f"Summary so far: {summary.text}"] if summary else []
        for message in messages[start:end]:
            shown = {**as_dict(message), "content": message.content[:MAX_MESSAGE_CHARS], "reasoning_content": None}
            lines.append(dumps({key: value for key, value in shown.items() if value}).decode())
        return end, [SystemMessage(self._instruction), UserMessage("\n".join(lines))]

    def call(self, state: AgentState, ctx: Context) -> AgentState | None:
        return (asked := self._request(state)) and _changes(state, asked[0], self.model.call(asked[1]))

    async def acall(self, state: AgentState, ctx: Context) -> AgentState | None:
        return (asked := self._request(state)) and _changes(state, asked[0], await self.model.acall(asked[1]))


def _changes(state: AgentState, count: int, reply: AssistantMessage) -> AgentState:
    if not reply.content.strip():
        raise ModelError("The model gave an empty summary, which would hide the conversation.", code="empty_summary")
    summary = Summary(reply.content, count, fingerprint(state["messages"][count - 1]))
    return {"summary": summary, "usage": reply.usage} if reply.usage else {"summary": summary}
