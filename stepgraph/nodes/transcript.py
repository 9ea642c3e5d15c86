"""The messages that a model is sent, which are not quite those that are stored.

Whatever the thread holds, each call is followed by exactly one result, and each result follows its call. Long results
are cut, and a window or a summary may stand for older messages. The stored thread stays whole.
"""

import zlib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, takewhile

from stepgraph.frozen import FrozenList
from stepgraph.models.messages import AssistantMessage, Message, SystemMessage, ToolCall, ToolMessage, UserMessage
from stepgraph.nodes.state import Summary, error_result

NO_RESULT = "No result was recorded for this call. It may or may not have run."


def fingerprint(message: Message) -> int:
    return zlib.crc32(ascii(message).encode())


def valid_summary(summary: Summary | None, messages: Sequence[Message]) -> Summary | None:
    """The summary, unless the messages that it covers have since been removed or moved."""
    holds = summary and summary.count <= len(messages) and fingerprint(messages[summary.count - 1]) == summary.check
    return summary if holds else None


def cut_point(messages: Sequence[Message], keep: int) -> int:
    """Where the last `keep` messages start, or fewer, so that no result is parted from its call.

    If the last reply and its results are more than `keep`, they are all kept.
    """
    start = max(0, len(messages) - keep)
    for at in chain(range(start, len(messages)), range(start - 1, -1, -1)):
        if type(messages[at]) is not ToolMessage:
            return at
    return 0


class Transcript:
    """Follows a growing thread, and does the work for each message once."""

    def __init__(self, max_result: int | None, summary: Summary | None = None) -> None:
        self.summary = summary
        self.call_ids: set[str] = set()
        self._max_result = max_result
        self._seen: list[Message] = []
        self._sent: list[Message] = []
        self._questions: list[int] = []
        self._preamble = 0

    def follow(self, messages: list[Message]) -> bool:
        """Take in the messages that are new. False if earlier ones have changed, which takes a new Transcript."""
        new = messages[len(self._seen) :]
        is_first = not self._seen
        self._seen += new
        if self._seen != messages:
            return False
        if is_first:
            self._sent += takewhile(lambda message: type(message) is SystemMessage, new)
            self._preamble = len(self._sent)
            if self.summary:
                self._sent.append(UserMessage(f"A summary of our conversation so far:\n{self.summary.text}"))
            new = new[max(self._preamble, self.summary.count if self.summary else 0) :]
            self._preamble = len(self._sent)
        self._add(new)
        return True

    def _add(self, messages: list[Message]) -> None:
        calls: Sequence[ToolCall] = ()
        since: list[Message] = []
        for message in messages:
            if type(message) is AssistantMessage:
                if calls or since:
                    self._close(calls, since)
                self._sent.append(message)
                calls, since = message.tool_calls, []
            else:
                since.append(message)
        self._close(calls, since)

    def _close(self, calls: Sequence[ToolCall], since: list[Message]) -> None:
        """Add the results of a reply's calls, in call order, and then whatever else came after that reply."""
        sent, limit = self._sent, self._max_result
        for call in calls:
            self.call_ids.add(call.id)
            for at, result in enumerate(since):
                if type(result) is ToolMessage and result.call_id == call.id:
                    del since[at]
                    break
            else:
                result = error_result(call, NO_RESULT)
            if limit is not None and len(text := result.content) > limit:
                result = replace(result, content=f"{text[:limit]}\n[Cut: {len(text) - limit:,} more characters.]")
            sent.append(result)
        for message in since:
            if type(message) is UserMessage:
                self._questions.append(len(sent))
            if type(message) is not ToolMessage:
                sent.append(message)

    def request(self, system: SystemMessage | None, window: int | None) -> list[Message]:
        """A window keeps, besides, the opening system messages and the user's message that its first one answers."""
        sent = self._sent
        if window is not None and (start := cut_point(sent, window)) > self._preamble:
            asked = self._questions[: bisect_right(self._questions, start)][-1:]
            sent = [*sent[: self._preamble], *(sent[at] for at in asked if at < start), *sent[start:]]
        if not system:
            return FrozenList(sent)
        request = FrozenList((system,))
        list.extend(request, sent)
        return request
