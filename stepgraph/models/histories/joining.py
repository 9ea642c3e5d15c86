"""A whole stored history: joining the pieces of a reply, giving calls distinct ids, and pairing results with calls."""

from collections.abc import Sequence
from dataclasses import replace

from stepgraph.models.histories.entries import is_piece_of_reply, read_entry
from stepgraph.models.messages import AssistantMessage, Message, ToolCall, ToolMessage


def read_history(entries: Sequence[object]) -> tuple[Message, ...]:
    """Read the entries in order. Our own messages among them are kept as they are. Raises ValueError."""
    history = _History()
    for number, entry in enumerate(entries, 1):
        try:
            history.add(entry)
        except (ValueError, TypeError, AttributeError) as error:
            place = f"Message {number} of {len(entries)}: " if len(entries) > 1 else ""
            raise ValueError(f"{place}{error}") from None
    return tuple(history.messages)


class _History:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._used_ids: set[str] = set()
        self._unanswered: list[ToolCall] = []
        self._open_reply: AssistantMessage | None = None

    def add(self, entry: object) -> None:
        message = read_entry(entry)
        is_ours = message is entry
        if isinstance(message, AssistantMessage):
            self._add_reply(message if is_ours else self._with_distinct_ids(message), entry)
            self._open_reply = None if is_ours else self.messages[-1]  # type: ignore[assignment]
            return
        self._open_reply = None
        self.messages.append(self._paired(message, is_ours) if isinstance(message, ToolMessage) else message)

    def _add_reply(self, reply: AssistantMessage, entry: object) -> None:
        before = self._open_reply
        continues = before is not None and reply is not entry and _continues(before, reply, entry)
        if before is not None and continues:
            self.messages[-1] = _joined(before, reply)
        else:
            self.messages.append(reply)
            self._unanswered.clear()
        self._unanswered += reply.tool_calls
        self._used_ids.update(call.id for call in reply.tool_calls)

    def _with_distinct_ids(self, reply: AssistantMessage) -> AssistantMessage:
        calls = []
        for call in reply.tool_calls:
            calls.append(replace(call, id="") if call.id in self._used_ids else call)
            self._used_ids.add(call.id)
        return replace(reply, tool_calls=tuple(calls)) if calls else reply

    def _paired(self, result: ToolMessage, is_ours: bool) -> ToolMessage:
        """Give a result the id of its call: the first unanswered one with its id, or else with its tool's name."""
        call = next((call for call in self._unanswered if _answers(result, call)), None)
        if call is None and not result.call_id and not is_ours:
            raise ValueError("A tool message has no 'tool_call_id', and no unanswered call before it fits it.")
        if call is None:
            return result  # Its call may be in the thread already.
        self._unanswered.remove(call)
        return result if is_ours else replace(result, call_id=call.id)


def _answers(result: ToolMessage, call: ToolCall) -> bool:
    if result.call_id and (call.provider_id or result.call_id == call.id):
        return result.call_id in (call.id, call.provider_id)
    return result.name in ("", call.name)


def _continues(before: AssistantMessage, reply: AssistantMessage, entry: object) -> bool:
    if before.id and reply.id and not is_piece_of_reply(entry):
        return False
    is_only_reasoning = bool(before.reasoning) and not before.content
    return is_only_reasoning or bool(before.tool_calls) or is_piece_of_reply(entry)


def _joined(first: AssistantMessage, second: AssistantMessage) -> AssistantMessage:
    return replace(
        first,
        content="\n\n".join(filter(None, (first.content, second.content))),
        reasoning="\n\n".join(filter(None, (first.reasoning, second.reasoning))),
        tool_calls=first.tool_calls + second.tool_calls,
        extra={**(first.extra or {}), **(second.extra or {})},
        id=first.id or second.id,
    )
