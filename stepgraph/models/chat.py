"""`ChatModel`: blocking, async and streamed calls, options, retries and prices, all on top of one method."""

import inspect
import math
import time
from collections.abc import AsyncIterator, Awaitable, Collection, Iterator, Mapping, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from stepgraph.data.copying import freeze
from stepgraph.durations import Duration, to_seconds
from stepgraph.errors import ModelError, did_you_mean
from stepgraph.models.attempts import Attempts, not_a_reply
from stepgraph.models.convert import Prompt, as_messages
from stepgraph.models.limiter import Limiter
from stepgraph.models.messages import AssistantMessage, Json, Message
from stepgraph.models.options import TOOL_MODES, bad_option, check, forces_a_call, merged
from stepgraph.models.prices import Prices, find_listing, listed_cost
from stepgraph.models.streams import AsyncDeltas, AsyncStream, Delta, Deltas, Stream, blocking, threaded

__all__ = ["AsyncStream", "ChatModel", "Delta", "Request", "Stream", "ToolSpec"]


class ToolSpec(Protocol):
    """What a model is told about a tool."""

    @property
    def name(self) -> str:
        """The name by which the model calls it."""

    @property
    def description(self) -> str:
        """What it does, and when to use it."""

    @property
    def parameters(self) -> Mapping[str, Json]:
        """The JSON Schema of its arguments."""


@dataclass(slots=True)
class Request:
    """One call as a provider sees it.

    Attributes:
        model: The name of the model to ask.
        messages: The conversation.
        tools: The tools that the model may call.
        options: The call's options, checked and laid over the model's defaults.
        stream: Whether anyone listens to the reply as it is written.
    """

    model: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    options: Mapping[str, Json]
    stream: bool = False


class ChatModel:
    """A chat model. A provider implements `reply`, and lists the options that it honours in `supported_options`.

    Args:
        model: The model's name at its provider.
        max_retries: How often a transient failure is tried again. With 0, nothing is, not even a throttle.
        throttle_timeout: For how long a throttle is waited out, in seconds or as a `timedelta`. A call may override it.
        requests_per_second: The most requests to start in a second, over all runs that share this object. Without
            it, requests are slowed only once the provider throttles them.
        prices: Its prices, if they are not listed or if yours differ.
        context_window: The most tokens that it can read, if that is not listed.
        **defaults: Default options, which a call's own override. Every model takes `model`, `tool_choice`,
            `parallel_tool_calls` and `output_schema`.

    Attributes:
        name: The model's name.
        provider: The provider's name in traces and price tables.
        base_url: The address of its server, if it has one.
        supported_options: The options that `reply` honours.
        defaults: The default options.
        has_structured_output: Whether `reply` is given the option `output_schema`. Other models accept that option
            and never see it.
        cancellable: Whether its async form never blocks, and ends the request at once when it is cancelled.

    Raises:
        ModelError: A setting or an option is wrong.
    """

    name: str = ""
    provider: str = "custom"
    base_url: str | None = None
    supported_options: Collection[str] = ()
    defaults: Mapping[str, Json] = freeze({})
    has_structured_output = False
    cancellable = False
    max_retries: int = 2
    throttle_timeout: float = 90.0
    prices: Prices | None = None

    def __init__(
        self,
        model: str | None = None,
        *,
        max_retries: int = 2,
        throttle_timeout: Duration = 90.0,
        requests_per_second: float | None = None,
        prices: Prices | None = None,
        context_window: int | None = None,
        **defaults: Json,
    ) -> None:
        if not isinstance(max_retries, int) or max_retries < 0:
            raise bad_option(f"max_retries is an integer of 0 or more; got {max_retries!r}.")
        self.check_options({"model": model, **defaults})
        self.name = model or self.name or type(self).__name__
        self.max_retries = max_retries
        self.throttle_timeout = to_seconds(throttle_timeout, "throttle_timeout", bad_option)
        self.defaults = freeze(defaults)
        self._limiter = Limiter(_positive(requests_per_second, "requests_per_second") or math.inf)
        if _positive(context_window, "context_window"):
            self.context_window = context_window
        if prices is not None:
            if not isinstance(prices, Prices):
                raise bad_option(f"prices is a Prices(input=, output=), for a million tokens; got {prices!r}.")
            self.prices = prices

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def reply(
        self, request: Request
    ) -> AssistantMessage | Awaitable[AssistantMessage] | Iterator[Delta] | AsyncIterator[Delta]:
        """Answer one request. Write it with `def` or `async def`, and return a message or yield deltas.

        A reply in deltas that has tool calls, usage or a finish reason ends with `Delta(message=...)`.

        Args:
            request: The messages, tools and options of the call.

        Raises:
            ModelError: The call failed. With `retryable=True`, another attempt may succeed.
        """
        raise NotImplementedError(f"{type(self).__name__} must define reply(self, request).")

    def areply(self, request: Request) -> Awaitable[AssistantMessage] | AsyncIterator[Delta]:
        """Answer one request for an async caller. Override it only to spare a blocking `reply` its worker thread.

        Args:
            request: The messages, tools and options of the call.
        """
        if self._reply_is_async():
            return self.reply(request)  # type: ignore[return-value]
        return threaded(self._blocking_reply(request))

    def call(self, messages: Prompt, tools: Sequence[ToolSpec] = (), **options: Json) -> AssistantMessage:
        """Ask the model, and wait for its whole reply.

        Args:
            messages: A string, a message, or a sequence of messages and of the dicts that `as_messages` reads.
            tools: The tools that the model may call.
            **options: Options for this call, such as `temperature`. `None` takes a default away.

        Raises:
            ModelError: An option is wrong, or the call failed and its retries are used up.
            ValueError: A message cannot be read.
        """
        stream = Stream(self._deltas(self.build_request(messages, tools, options, stream=False), options))
        for _ in stream:
            pass
        return stream.message

    async def acall(self, messages: Prompt, tools: Sequence[ToolSpec] = (), **options: Json) -> AssistantMessage:
        """Ask the model from async code.

        Args:
            messages: A string, a message, or a sequence of messages and of the dicts that `as_messages` reads.
            tools: The tools that the model may call.
            **options: Options for this call, such as `temperature`. `None` takes a default away.

        Raises:
            ModelError: An option is wrong, or the call failed and its retries are used up.
            ValueError: A message cannot be read.
        """
        stream = AsyncStream(self._adeltas(self.build_request(messages, tools, options, stream=False), options))
        async for _ in stream:
            pass
        return stream.message

    def stream(self, messages: Prompt, tools: Sequence[ToolSpec] = (), **options: Json) -> Stream:
        """Ask the model, and read its reply as it is written.

        Args:
            messages: A string, a message, or a sequence of messages and of the dicts that `as_messages` reads.
            tools: The tools that the model may call.
            **options: Options for this call, such as `temperature`. `None` takes a default away.

        Returns:
            An iterator of deltas. At its end, its `.message` is what `call` would have returned.

        Raises:
            ModelError: An option is wrong, or the call failed and its retries are used up.
            ValueError: A message cannot be read.
        """
        return Stream(self._deltas(self.build_request(messages, tools, options, stream=True), options))

    def astream(self, messages: Prompt, tools: Sequence[ToolSpec] = (), **options: Json) -> AsyncStream:
        """Do as `stream` does, for `async for`. It is not awaited.

        Args:
            messages: A string, a message, or a sequence of messages and of the dicts that `as_messages` reads.
            tools: The tools that the model may call.
            **options: Options for this call, such as `temperature`. `None` takes a default away.

        Returns:
            An async iterator of deltas. At its end, its `.message` is what `call` would have returned.

        Raises:
            ModelError: An option is wrong, or the call failed and its retries are used up.
            ValueError: A message cannot be read.
        """
        return AsyncStream(self._adeltas(self.build_request(messages, tools, options, stream=True), options))

    @cached_property
    def context_window(self) -> int | None:
        """The most tokens that the model can read, or `None` if that is unknown."""
        listing = find_listing(self.name, self.provider, self.base_url)
        return listing.context_window if listing else None

    def cost(self, reply: AssistantMessage) -> float | None:
        """Return what a reply of this model cost, or `None` if its usage or its price is unknown.

        Args:
            reply: A message that this model returned.
        """
        if reply.usage is None:
            return None
        if self.prices:
            return self.prices.cost(reply.usage)
        listing = find_listing(reply.model or self.name, self.provider, self.base_url)
        return listed_cost(listing, reply.usage) if listing else None

    def answered_by(self, reply: AssistantMessage) -> "ChatModel":
        """Return the model that gave `reply`: this one, or for a `Fallback` the member that answered.

        Args:
            reply: A message that this model returned.
        """
        return self

    def forces_a_call(self) -> bool:
        """Whether a default `tool_choice` leaves it no way to answer."""
        return forces_a_call(self.defaults)

    def check_options(self, options: Mapping[str, Json]) -> None:
        """Check that this provider takes these options.

        Args:
            options: The options by name.

        Raises:
            ModelError: It lacks one of them, or cannot take its value.
        """
        check(options, self.supported_options, type(self).__name__)

    def build_request(
        self, prompt: Prompt, tools: Sequence[ToolSpec], options: Mapping[str, Json], *, stream: bool
    ) -> Request:
        """Turn the arguments of a call into the `Request` that `reply` is given.

        Args:
            prompt: The messages, in any form that `call` takes.
            tools: The tools to offer.
            options: The call's own options, which outrank the model's defaults.
            stream: Whether the caller reads the reply as it is written.

        Raises:
            ModelError: An option is wrong.
        """
        if options:
            self.check_options(options)
        options = merged(self.defaults, options, has_tools=bool(tools))
        options.pop("throttle_timeout", None)
        if not self.has_structured_output:
            options.pop("output_schema", None)
        choice = options.get("tool_choice", "auto")
        if choice not in TOOL_MODES and choice not in (names := [tool.name for tool in tools]):
            raise bad_option(f"tool_choice names {choice!r}, which is not offered.{did_you_mean(choice, names)}")
        return Request(options.pop("model", self.name), as_messages(prompt), tools, options, stream)

    def label_reply(self, message: AssistantMessage, request: Request) -> AssistantMessage:
        """Return a finished reply with the model's name on it, if the provider did not give one.

        Args:
            message: The reply.
            request: The request that it answers.
        """
        return message if message.model else message.labelled(model=request.model)

    @cached_property
    def _limiter(self) -> Limiter:
        """A subclass that does not call the constructor gets its limiter here."""
        return Limiter()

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

    def _attempts(self, request: Request, options: Mapping[str, Json]) -> Attempts:
        timeout = self.throttle_timeout
        if options.get("throttle_timeout") is not None:
            timeout = to_seconds(options["throttle_timeout"], "throttle_timeout", bad_option)
        retries = self.max_retries
        return Attempts(
            request.model, self._limiter, retries=retries, throttle_timeout=timeout, streamed=request.stream
        )

    def _deltas(self, request: Request, options: Mapping[str, Json]) -> Deltas:
        attempts = self._attempts(request, options)
        while True:
            for seconds in attempts.waits():
                time.sleep(seconds)
            try:
                with closing(self._blocking_reply(request)) as source:
                    yield from filter(None, map(attempts.take, source))
                break
            except ModelError as error:
                attempts.failed(error)
        yield Delta(message=self.label_reply(attempts.finish(), request))

    async def _adeltas(self, request: Request, options: Mapping[str, Json]) -> AsyncDeltas:
        import asyncio

        attempts = self._attempts(request, options)
        while True:
            for seconds in attempts.waits():
                await asyncio.sleep(seconds)
            try:
                async with aclosing(self._async_reply(request)) as source:
                    async for delta in source:
                        if shown := attempts.take(delta):
                            yield shown
                break
            except ModelError as error:
                attempts.failed(error)
        yield Delta(message=self.label_reply(attempts.finish(), request))


def _positive(value: float | None, setting: str) -> float | None:
    if value is not None and not (type(value) in (int, float) and value > 0):
        raise bad_option(f"{setting} is a number above 0, or None; got {value!r}.")
    return value


def _whole(reply: object) -> Delta:
    if not isinstance(reply, AssistantMessage):
        raise not_a_reply(reply)
    return Delta(message=reply)
