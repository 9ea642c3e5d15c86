"""The messages that a model is sent, which are not quite those that are stored.

Whatever the thread holds, each call is followed by exactly one result, and each result follows its call. Long results
are cut, non-answers and refused input are left out, and a window or a summary may stand for older messages. The stored
thread stays whole. Messages that a window or a summary hides are not looked at, so they cost nothing.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, islice, repeat, takewhile
from operator import is_
from typing import cast, get_args

from stepgraph.data.frozen import FrozenList
from stepgraph.models.messages import AssistantMessage, Message, SystemMessage, ToolCall, ToolMessage, UserMessage
from stepgraph.models.replies import NonAnswer
from stepgraph.nodes.shortening import cut
from stepgraph.nodes.state import Summary, error_result

NO_RESULT = "No result was recorded for this call. It may or may not have run."
WITHHELD = "This result is left out, because the model's provider refused it."
INPUT_REFUSED = "input_refused"
"""The finish reason of the empty reply that stands in a thread where the provider refused a request."""
NON_ANSWERS = frozenset(get_args(NonAnswer))
_NOT_SENT = NON_ANSWERS | {INPUT_REFUSED}


def fingerprint(message: Message) -> int:
    """A number that changes when the message does."""
    return zlib.crc32(ascii(message).encode())


def valid_summary(summary: Summary | None, messages: Sequence[Message]) -> Summary | None:
    """The summary, unless the messages that it covers have since been removed or moved."""
    if summary and summary.count <= len(messages) and fingerprint(messages[summary.count - 1]) == summary.check:
        return summary
    return None


def cut_point(messages: Sequence[Message], keep: int) -> int:
    """Where the last `keep` messages start, or fewer, so that no result is parted from its call.

    If the last reply and its results are more than `keep`, they are all kept.
    """
    start = max(0, len(messages) - keep)
    for position in chain(range(start, len(messages)), range(start - 1, -1, -1)):
        if type(messages[position]) is not ToolMessage:
            return position
    return 0


def _backwards(kind: type, messages: Sequence[Message], before: int) -> Iterator[int]:
    """The positions of the messages of that class before the given one, last first.

    Each round searches its whole turn, so the search is left to built-in iterators.
    """
    kinds = map(type, islice(reversed(messages), len(messages) - before, None))
    return compress(range(before - 1, -1, -1), map(is_, kinds, repeat(kind)))


def _last(kind: type, messages: Sequence[Message], before: int) -> int:
    """The position of the last message of that class before the given one, or -1."""
    return next(_backwards(kind, messages, before), -1)


def _is_refusal(message: Message) -> bool:
    return type(message) is AssistantMessage and message.finish_reason == INPUT_REFUSED


def refusal_mark(messages: Sequence[Message]) -> AssistantMessage:
    """The message that keeps what the provider has just refused from being sent again.

    The cause is taken to be what came after the last reply. If a request without that has been refused too, the cause
    is in a history that came as input, so everything that no model has answered here is withheld.
    """
    last_reply = _last(AssistantMessage, messages, len(messages))
    if last_reply >= 0 and _is_refusal(messages[last_reply]):
        while last_reply >= 0 and not _was_generated(messages[last_reply]):
            last_reply = _last(AssistantMessage, messages, last_reply)
    return AssistantMessage(finish_reason=INPUT_REFUSED, extra={"withheld": len(messages) - last_reply - 1})


def _was_generated(message: Message) -> bool:
    if type(message) is not AssistantMessage:
        return False
    return not _is_refusal(message) and bool(message.finish_reason or message.prompt)


def _is_withheld(messages: Sequence[Message], position: int) -> bool:
    """Whether a provider has refused that message. No refusal reaches back past a reply that a model generated."""
    end = position + 1
    while end < len(messages) and not _was_generated(messages[end]):
        end += 1
    return not any(each is messages[position] for each in sendable(messages[position:end]))


def sendable(messages: Sequence[Message]) -> list[Message]:
    """These messages without non-answers, and without the input that a provider has refused."""
    kept: list[Message] = []
    to_withhold = 0
    for message in reversed(messages):
        if to_withhold:
            to_withhold -= 1
            if type(message) is ToolMessage:
                kept.append(ToolMessage(WITHHELD, call_id=message.call_id, name=message.name, is_error=True))
            elif type(message) is SystemMessage:
                kept.append(message)
        elif type(message) is not AssistantMessage or message.finish_reason not in _NOT_SENT:
            kept.append(message)
        elif message.extra and message.finish_reason == INPUT_REFUSED:
            to_withhold = message.extra["withheld"]
    kept.reverse()
    return kept


def turn_question(messages: Sequence[Message], replies: int) -> int:
    """The position of the user's message that began this turn, in which the model has given that many replies."""
    first_reply = len(messages)
    if replies:
        first_reply = next(islice(_backwards(AssistantMessage, messages, len(messages)), replies - 1, None), 0)
    return _last(UserMessage, messages, first_reply)


class Transcript:
    """A thread's messages from some position on, ready to send. It does the work for each message once.

    Attributes:
        start: The position in the thread of the first message that it covers.
        messages: What is sent for the thread's messages from there on.
        call_ids: The ids of the calls among them.
    """

    def __init__(self, thread: list[Message], start: int, max_result: int | None) -> None:
        self.start = start
        self.messages: list[Message] = []
        self.call_ids: set[str] = set()
        self._max_result = max_result
        self._seen = thread[start:]
        self._add(sendable(self._seen))

    def follow(self, thread: list[Message]) -> bool:
        """Take in the messages that are new. False if they may change earlier ones, which takes a new Transcript."""
        new = thread[self.start + len(self._seen) :]
        self._seen += new
        return self._seen == (thread[self.start :] if self.start else thread) and self._add(new)

    def _add(self, new: list[Message]) -> bool:
        """Returns whether all could be added: none is a result without its call, a non-answer or a refusal."""
        calls: Sequence[ToolCall] = ()
        since: list[Message] = []
        is_whole = True
        for message in new:
            if type(message) is not AssistantMessage:
                since.append(message)
                continue
            if message.finish_reason in _NOT_SENT:
                return False
            if calls or since:
                is_whole &= self._add_after_reply(calls, since)
            self.messages.append(message)
            calls, since = message.tool_calls, []
        return self._add_after_reply(calls, since) and is_whole

    def _add_after_reply(self, calls: Sequence[ToolCall], since: list[Message]) -> bool:
        """Add the results of a reply's calls, in call order, and then whatever else came after that reply.

        Returns False if a result was left out because it answers none of these calls.
        """
        for call in calls:
            self.call_ids.add(call.id)
            self.messages.append(self._take_result(call, since))
        is_whole = True
        for message in since:
            if type(message) is ToolMessage:
                is_whole = False
            else:
                self.messages.append(message)
        return is_whole

    def _take_result(self, call: ToolCall, since: list[Message]) -> ToolMessage:
        for position, result in enumerate(since):
            if type(result) is ToolMessage and result.call_id == call.id:
                del since[position]
                if self._max_result is not None and len(result.content) > self._max_result:
                    return replace(result, content=cut(result.content, self._max_result))
                return result
        return error_result(call, NO_RESULT)


@dataclass(frozen=True)
class HistoryLimits:
    """How much of a thread a model is sent.

    Attributes:
        window: The number of latest messages, or None for all.
        max_result_chars: The characters of each result, or None for all.
    """

    window: int | None
    max_result_chars: int | None

    def transcript(self, thread: list[Message], summary: Summary | None, earlier: Transcript | None) -> Transcript:
        """The transcript of the messages that may be sent. `earlier` is carried on if it still holds."""
        start = summary.count if summary else 0
        if self.window is not None:
            # It starts at a reply, so that each result in it finds its call.
            start = max(start, _last(AssistantMessage, thread, len(thread) - self.window + 1))
        if earlier and earlier.start == start and earlier.follow(thread):
            return earlier
        return Transcript(thread, start, self.max_result_chars)

    def request(
        self,
        system: SystemMessage | None,
        thread: list[Message],
        transcript: Transcript,
        summary: Summary | None,
        replies: int,
    ) -> list[Message]:
        """All the messages of a request, in a turn in which the model has given that many `replies`.

        Where older messages are hidden, the opening system messages and the user's current instruction are still sent.
        """
        head: list[Message] = [system] if system else []
        recent = transcript.messages
        first = 0 if self.window is None else cut_point(recent, self.window)
        if transcript.start or first:
            opening = list(takewhile(lambda message: type(message) is SystemMessage, thread))
            recent = recent[max(first, len(opening) - transcript.start) :]
            head += opening
            head += _with_summary(summary, _hidden_questions(thread, transcript.start, recent, replies))
        # The list is read-only, so a model can keep it without making a copy.
        request = FrozenList(head)
        list.extend(request, recent)
        return request


def _hidden_questions(
    thread: Sequence[Message], start: int, recent: Sequence[Message], replies: int
) -> list[UserMessage]:
    """The turn's instruction, and the message that the first of the `recent` ones answers, unless those hold them."""
    positions = {turn_question(thread, replies)}
    if recent and type(recent[0]) is AssistantMessage:
        first = next(at for at in range(start, len(thread)) if thread[at] is recent[0])
        positions.add(_last(UserMessage, thread, first))
    shown = set(map(id, recent))
    hidden = [at for at in sorted(positions) if at >= 0 and id(thread[at]) not in shown]
    return [cast(UserMessage, thread[at]) for at in hidden if not _is_withheld(thread, at)]


def _with_summary(summary: Summary | None, questions: list[UserMessage]) -> list[UserMessage]:
    """The summary shares a message with the first question, so that roles still alternate."""
    if not summary:
        return questions
    text = f"A summary of our conversation so far:\n{summary.text}"
    if not questions:
        return [UserMessage(text)]
    first, *rest = questions
    return [replace(first, content=f"{text}\n\nMy request, word for word:\n{first.content}"), *rest]


def current_instructions(request: Sequence[Message], thread: Sequence[Message], replies: int) -> list[Message]:
    """The messages of a request that hold what the user wants now: the turn's first, and the latest."""
    questions = [message for message in request if type(message) is UserMessage]
    position = turn_question(thread, replies)
    if position < 0:
        return list(questions[-1:])
    opening = [message for message in questions if message is thread[position]]
    # Where a summary hides the turn's first message, it stands in the request's first.
    return [*(opening or questions[:1]), *questions[-1:]]
