"""`ChatModel`: blocking, async and streamed calls, options and retries, all on top of one method."""

import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Collection, Iterator, Mapping, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from stepgraph.errors import ModelError, did_you_mean
from stepgraph.frozen import freeze
from stepgraph.models.attempts import Attempts
from stepgraph.models.convert import Prompt, as_messages
from stepgraph.models.messages import AssistantMessage, Message
from stepgraph.models.options import TOOL_MODES, bad_option, check, merged
from stepgraph.models.prices import Prices, find_listing, listed_cost
from stepgraph.models.streams import AsyncDeltas, AsyncStream, Delta, Deltas, Stream, blocking, threaded

__all__ = ["AsyncStream", "ChatModel", "Delta", "Request", "Stream", "ToolSpec"]


class ToolSpec(Protocol):
    """What a model is told about a tool. `parameters` is a JSON Schema."""

    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def parameters(self) -> Mapping[str, Any]: ...


@dataclass(slots=True)
class Request:
    """One call as a provider sees it: the options are checked and merged, and `stream` says if anyone listens."""

    model: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    options: Mapping[str, Any]
    stream: bool = False


class ChatModel:
    """A chat model. A provider implements `reply`, and lists the options that it honours in `supported_options`.

    Keywords are default options, which a call's own override. Every model takes `model`, `tool_choice` and
    `parallel_tool_calls`.
    """

    name: str = ""
    provider: str = "custom"
    supported_options: Collection[str] = ()
    defaults: Mapping[str, Any] = freeze({})
    max_retries: int = 2
    cancellable = False
    """Whether its async form never blocks, and ends the request at once when it is cancelled."""

    has_structured_output = False
    """Whether it honours the option `output_schema`. Any other model accepts that option and never sees it."""
    base_url: str | None = None
    prices: Prices | None = None

    def __init__(
        self,
        model: str | None = None,
        *,
        max_retries: int = 2,
        prices: Prices | None = None,
        context_window: int | None = None,
        **defaults: Any,
    ) -> None:
        if prices is not None:
            self.prices = prices
        if context_window is not None:
            self.context_window = context_window
        if not isinstance(max_retries, int) or max_retries < 0:
            raise bad_option(f"max_retries is an integer of 0 or more, not {max_retries!r}.")
        self.check_options({"model": model, **defaults})
        self.name = model or self.name or type(self).__name__
        self.max_retries = max_retries
        self.defaults = freeze(defaults)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def reply(
        self, request: Request
    ) -> AssistantMessage | Awaitable[AssistantMessage] | Iterator[Delta] | AsyncIterator[Delta]:
        """Answer one request: with `def` or `async def`, return a message or yield deltas.

        A reply in deltas that has tool calls, usage or a finish reason ends with `Delta(message=...)`.
        Raise `ModelError` for a failure, with `retryable=True` if another attempt may succeed.
        """
        raise NotImplementedError(f"{type(self).__name__} must define reply(self, request).")

    def areply(self, request: Request) -> Awaitable[AssistantMessage] | AsyncIterator[Delta]:
        """What async calls use. Override it only to spare a blocking `reply` its worker thread."""
        if self._reply_is_async():
            return self.reply(request)  # type: ignore[return-value]
        return threaded(self._blocking_reply(request))

    @cached_property
    def context_window(self) -> int | None:
        """The most tokens that the model can read, or `None` if that is unknown."""
        listing = find_listing(self.name, self.provider, self.base_url)
        return listing.context_window if listing else None

    def answered_by(self, reply: AssistantMessage) -> "ChatModel":
        """Return the model that gave `reply`: this one, or for a `Fallback` the member that answered."""
        return self

    def cost(self, reply: AssistantMessage) -> float | None:
        """Return what a reply of this model cost, or `None` if its usage or its price is unknown."""
        if reply.usage is None:
            return None
        if self.prices:
            return self.prices.cost(reply.usage)
        name = reply.model or self.name
        listing = None if name == "scripted" else find_listing(name, self.provider, self.base_url)
        return listed_cost(listing, reply.usage) if listing else None

    def forces_a_call(self) -> bool:
        """Whether a default `tool_choice` leaves it no way to answer."""
        return self.defaults.get("tool_choice") not in (None, "auto", "none")

    def check_options(self, options: Mapping[str, Any]) -> None:
        """Raise ModelError for an option that this provider lacks, or a value that it cannot take."""
        check(options, self.supported_options, type(self).__name__)

    def call(self, messages: Prompt, tools: Sequence[ToolSpec] = (), **options: Any) -> AssistantMessage:
        """The model's reply to a string, or to a sequence of messages or OpenAI-style dicts. Raises ModelError."""
        stream = Stream(self._deltas(self._request(messages, tools, options, stream=False)))
        for _ in stream:
            pass
        return stream.message

    async def acall(self, messages: Prompt, tools: Sequence[ToolSpec] = (), **options: Any) -> AssistantMessage:
        """`call` for async code."""
        stream = AsyncStream(self._adeltas(self._request(messages, tools, options, stream=False)))
        async for _ in stream:
            pass
        return stream.message

    def stream(self, messages: Prompt, tools: Sequence[ToolSpec] = (), **options: Any) -> Stream:
        """The reply as it is written. At the end, the stream's `.message` is what `call` would have given."""
        return Stream(self._deltas(self._request(messages, tools, options, stream=True)))

    def astream(self, messages: Prompt, tools: Sequence[ToolSpec] = (), **options: Any) -> AsyncStream:
        """`stream` for `async for`. It is not awaited."""
        return AsyncStream(self._adeltas(self._request(messages, tools, options, stream=True)))

    def _request(self, prompt: Prompt, tools: Sequence[ToolSpec], options: dict[str, Any], *, stream: bool) -> Request:
        if options:
            self.check_options(options)
        options = merged(self.defaults, options, has_tools=bool(tools))
        if not self.has_structured_output:
            options.pop("output_schema", None)
        choice = options.get("tool_choice", "auto")
        if choice not in TOOL_MODES and choice not in (names := [tool.name for tool in tools]):
            raise bad_option(f"tool_choice names {choice!r}, which is not offered.{did_you_mean(choice, names)}")
        return Request(options.pop("model", self.name), as_messages(prompt), tools, options, stream)

    def _labelled(self, message: AssistantMessage, request: Request) -> AssistantMessage:
        return message if message.model else message.labelled(model=request.model)

    def _reply_is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.reply) or inspect.isasyncgenfunction(self.reply)

    def _blocking_reply(self, request: Request) -> Deltas:
        reply = blocking(self._async_reply(request)) if self._reply_is_async() else self.reply(request)
        if isinstance(reply, Iterator):
            yield from reply
        else:
            yield _whole(reply)

    async def _async_reply(self, request: Request) -> AsyncDeltas:
        reply = self.areply(request)
        if isinstance(reply, Awaitable):
            yield _whole(await reply)
            return
        async with aclosing(reply):  # type: ignore[type-var]
            async for delta in reply:
                yield delta

    def _deltas(self, request: Request) -> Deltas:
        attempts = Attempts(request.model, retries=self.max_retries, streamed=request.stream)
        while True:
            try:
                with closing(self._blocking_reply(request)) as source:
                    yield from filter(None, map(attempts.take, source))
                break
            except ModelError as error:
                time.sleep(attempts.wait_after(error))
        yield Delta(message=self._labelled(attempts.finish(), request))

    async def _adeltas(self, request: Request) -> AsyncDeltas:
        attempts = Attempts(request.model, retries=self.max_retries, streamed=request.stream)
        while True:
            try:
                async with aclosing(self._async_reply(request)) as source:
                    async for delta in source:
                        if shown := attempts.take(delta):
                            yield shown
                break
            except ModelError as error:
                import asyncio

                await asyncio.sleep(attempts.wait_after(error))
        yield Delta(message=self._labelled(attempts.finish(), request))


def _whole(reply: object) -> Delta:
    if not isinstance(reply, AssistantMessage):
        raise TypeError(f"reply() returns an AssistantMessage or yields Deltas, not {type(reply).__name__}.")
    return Delta(message=reply)
