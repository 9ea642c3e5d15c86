"""A model that says what a test tells it to."""

import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from stepgraph.data.frozen import FrozenList
from stepgraph.errors import ModelError
from stepgraph.models.chat import ChatModel, Delta, Request, ToolSpec
from stepgraph.models.convert import KINDS, Prompt, as_messages
from stepgraph.models.messages import AssistantMessage, Json, Message, ToolCall
from stepgraph.models.options import OPTIONS
from stepgraph.models.streams import AsyncDeltas

Reply = str | ToolCall | Sequence[str | ToolCall] | AssistantMessage | BaseException

KEPT_REQUESTS = 100
_serial = itertools.count()


class ScriptedModel(ChatModel):
    """Gives the next of a list of replies, or the reply that a function makes from the messages.

    A reply is a string, a `ToolCall`, a list of those, an `AssistantMessage`, or an exception to raise. A call past
    the end of the list raises ModelError. Nothing is retried, and streams come word by word.

    Args:
        replies: The list of replies, or a function from the messages to a reply.
        model: The name that its replies carry.
        **defaults: Default options, and `prices` or `context_window` as for `ChatModel`.

    Raises:
        TypeError: `replies`, or a reply in it, is of another kind.
    """

    provider = "scripted"
    supported_options = OPTIONS

    def __init__(
        self,
        replies: Sequence[Reply] | Callable[[Sequence[Message]], Reply],
        *,
        model: str = "scripted",
        **defaults: Json,
    ) -> None:
        super().__init__(model, max_retries=0, **defaults)
        if not callable(replies) and not isinstance(replies, list | tuple):
            raise TypeError(f"ScriptedModel takes a list of replies or a function, not {type(replies).__name__}.")
        self._mark = f"_scripted_{next(_serial)}"
        self._function = replies if callable(replies) else None
        self._replies = deque(() if callable(replies) else map(self._prepared, replies))
        self._length = len(self._replies)
        self._requests: deque[Request] = deque(maxlen=KEPT_REQUESTS if self._function else None)

    @property
    def requests(self) -> list[Request]:
        """What the model was sent, oldest first. Under a function, only the last 100 requests are kept."""
        return list(self._requests)

    def assert_finished(self) -> None:
        """Raise AssertionError if replies are left over."""
        if left := len(self._replies):
            raise AssertionError(f"{left} of {self._length} scripted replies were not used. Next: {self._replies[0]!r}")

    def call(self, messages: Prompt, tools: Sequence[ToolSpec] = (), **options: Json) -> AssistantMessage:
        """Return the next reply. It takes and raises what `ChatModel.call` does, or raises a scripted exception."""
        if options or self.defaults:
            return self._next(self.build_request(messages, tools, options, stream=False))
        # A run's history is read-only and holds our messages, so it needs no look inside.
        known = type(messages) is FrozenList and messages and type(messages[0]) in KINDS and type(messages[-1]) in KINDS
        return self._next(Request(self.name, messages if known else as_messages(messages), tools, options))  # type: ignore[arg-type]

    async def acall(self, messages: Prompt, tools: Sequence[ToolSpec] = (), **options: Json) -> AssistantMessage:
        """Do as `call` does, from async code."""
        return self.call(messages, tools, **options)

    def reply(self, request: Request) -> Iterator[Delta]:
        """Yield the next reply, word by word."""
        message = self._next(request)
        yield from (Delta(reasoning=word) for word in _words(message.reasoning))
        yield from map(Delta, _words(message.content))
        yield Delta(message=message)

    async def areply(self, request: Request) -> AsyncDeltas:
        """Do as `reply` does, with no worker thread."""
        for delta in self.reply(request):
            yield delta

    def label_reply(self, message: AssistantMessage, request: Request) -> AssistantMessage:
        """Leave the reply as it is, so that a message in the script is given exactly as it was written."""
        return message

    def cost(self, reply: AssistantMessage) -> float | None:
        """Price a reply as any model does. The price tables are loaded only if the reply names a real model."""
        is_unlisted = not self.prices and (reply.model or self.name) == "scripted"
        return None if is_unlisted else super().cost(reply)

    def _next(self, request: Request) -> AssistantMessage:
        if type(request.messages) is list:
            request.messages = request.messages.copy()
        self._requests.append(request)
        if self._function:
            reply = self._prepared(self._function(request.messages))
        else:
            try:
                reply = self._replies.popleft()
            except IndexError:
                raise ModelError(
                    f"The script has run out: it had {self._length} replies, and this is call {len(self._requests)}. "
                    "Add a reply, or pass a function of the messages.",
                    code="script_exhausted",
                ) from None
        if isinstance(reply, BaseException):
            raise reply
        return reply

    def _prepared(self, reply: Reply) -> AssistantMessage | BaseException:
        if isinstance(reply, ToolCall):
            return AssistantMessage(tool_calls=(self._unused(reply),), finish_reason="tool_calls", model=self.name)
        if isinstance(reply, BaseException):
            return reply
        if isinstance(reply, AssistantMessage):
            calls = tuple(map(self._unused, reply.tool_calls))
            return reply if calls == reply.tool_calls else replace(reply, tool_calls=calls)
        text, found = "", []
        for part in reply if isinstance(reply, (list, tuple)) else (reply,):
            if isinstance(part, str):
                text += part
            elif isinstance(part, ToolCall):
                found.append(self._unused(part))
            else:
                raise TypeError(
                    "A scripted reply is a string, a ToolCall, a list of those, an AssistantMessage or an exception, "
                    f"not {type(part).__name__}."
                )
        return AssistantMessage(
            text, tool_calls=found, finish_reason="tool_calls" if found else "stop", model=self.name
        )

    def _unused(self, call: ToolCall) -> ToolCall:
        """`call` the first time, and then a copy with a new id. The mark is on the call, so it goes when that does."""
        use = object()
        return call if call.__dict__.setdefault(self._mark, use) is use else replace(call, id="")


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S+\s*|\s+", text)
