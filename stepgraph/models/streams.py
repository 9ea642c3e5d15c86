"""A reply in pieces, and the bridges that let a blocking source feed an async reader, or the reverse."""

import sys
import threading
from collections.abc import AsyncGenerator, Generator
from dataclasses import dataclass
from typing import Self

from stepgraph.background import in_background, in_thread, wait_for
from stepgraph.errors import ModelError
from stepgraph.keywords import suggests_keywords
from stepgraph.models.messages import AssistantMessage


@suggests_keywords
@dataclass(slots=True)
class Delta:
    """The next piece of a reply.

    Attributes:
        text: More of the answer.
        reasoning: More of what the model thinks before it answers.
        message: The whole reply. Only the last delta of a stream has it, and that delta has no text.
    """

    text: str = ""
    reasoning: str = ""
    message: AssistantMessage | None = None


Deltas = Generator[Delta, None, None]
AsyncDeltas = AsyncGenerator[Delta, None]


class _Reply:
    _message: AssistantMessage | None = None

    @property
    def message(self) -> AssistantMessage:
        """The merged reply. Raises ModelError until the stream has been read to its end."""
        if self._message is None:
            raise ModelError("This stream has no message, because it was not read to its end.", code="unfinished")
        return self._message


class Stream(_Reply):
    """An iterator of deltas. The request starts at the first read, and closing the stream closes it."""

    def __init__(self, deltas: Deltas) -> None:
        self._deltas = deltas

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Delta:
        delta = next(self._deltas)
        self._message = delta.message
        return delta

    def close(self) -> None:
        """End the request. A `with` block does this when it is left."""
        self._deltas.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncStream(_Reply):
    """`Stream` for `async for` and `async with`."""

    def __init__(self, deltas: AsyncDeltas) -> None:
        self._deltas = deltas

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Delta:
        delta = await self._deltas.__anext__()
        self._message = delta.message
        return delta

    async def aclose(self) -> None:
        """End the request. An `async with` block does this when it is left."""
        await self._deltas.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def blocking(source: AsyncDeltas) -> Deltas:
    """Read an async source from blocking code, on the background loop."""

    async def pull() -> Delta | None:
        return await anext(source, None)

    async def close() -> None:
        await source.aclose()

    try:
        while delta := wait_for(pull()):
            yield delta
    except GeneratorExit:
        # At exit the background loop has stopped, and would never answer.
        if not sys.is_finalizing():
            wait_for(close())
        raise


async def threaded(source: Deltas) -> AsyncDeltas:
    """Read a blocking source from async code, on worker threads."""
    turn = threading.Lock()

    def pull() -> Delta | None:
        with turn:
            return next(source, None)

    def close() -> None:
        with turn:
            source.close()

    try:
        while delta := await in_thread(pull):
            yield delta
    except GeneratorExit:
        await in_thread(close)
        raise
    except BaseException:
        # A cancelled read may still be blocked, and the caller must not wait for it.
        in_background(close)
        raise
