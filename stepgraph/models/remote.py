"""What the two HTTP providers share: posting a request, and reading its response into deltas or a `ModelError`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import aclosing, closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from stepgraph.errors import ModelError
from stepgraph.models.attempts import log
from stepgraph.models.chat import ChatModel, Request
from stepgraph.models.encoding import Encoder
from stepgraph.models.failures import failure, retry_after
from stepgraph.models.frames import Frames
from stepgraph.models.merge import Merger
from stepgraph.models.options import bad_option
from stepgraph.models.streams import AsyncDeltas, Delta, Deltas

if TYPE_CHECKING:
    import httpx

CONNECT_SECONDS = 10.0


@dataclass(frozen=True)
class Server:
    """What reading a response needs to know of its sender. `key_hint` is added to an error about the key."""

    host: str
    dashscope: bool
    key_hint: str
    log_bodies: bool
    secrets: tuple[str, ...]

    def __repr__(self) -> str:
        return f"Server({self.host!r})"

    def redacted(self, text: str) -> str:
        for secret in self.secrets:
            # Servers that need no key are given words such as "none", which are no secret and occur in messages.
            text = text.replace(secret, "[key]") if len(secret) >= 8 else text
        return text


@dataclass(slots=True)
class Post:
    """One encoded request. It is a `guess` if the provider has another endpoint to try."""

    body: bytes
    encoder: Encoder
    stream: bool
    path: str = ""
    guess: bool = False


class RemoteModel(ChatModel, ABC):
    """A model behind HTTP. A subclass encodes the posts and sends them."""

    cancellable = True

    _server: Server
    _send_reasoning: bool | None

    @abstractmethod
    def _posts(self, request: Request) -> Iterable[Post]:
        """The post for `request`, followed by another if the first is a guess."""

    @abstractmethod
    def _send(self, post: Post) -> "httpx.Response": ...

    @abstractmethod
    async def _asend(self, post: Post) -> "httpx.Response": ...

    def _reasoning(self, usual: str) -> str:
        """Which messages are sent with their reasoning."""
        return {None: usual, True: "all", False: "none"}[self._send_reasoning]

    def reply(self, request: Request) -> Deltas:
        for post in self._posts(request):
            with Reader(self._server, request, post) as reader, closing(self._send(post)) as response:
                reader.response = response
                for chunk in response.iter_bytes():
                    yield from reader.feed(chunk)
                yield from reader.end()
            if not reader.misrouted:
                yield reader.last()
                return

    async def areply(self, request: Request) -> AsyncDeltas:
        for post in self._posts(request):
            with Reader(self._server, request, post) as reader:
                async with aclosing(await self._asend(post)) as response:
                    reader.response = response
                    async for chunk in response.aiter_bytes():
                        for delta in reader.feed(chunk):
                            yield delta
                    for delta in reader.end():
                        yield delta
            if not reader.misrouted:
                yield reader.last()
                return


def timeouts(seconds: float) -> "httpx.Timeout":
    import httpx

    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds > 0:
        raise bad_option(f"timeout is a number of seconds above 0, not {seconds!r}.")
    return httpx.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS))


class Reader:
    """Reads one response, without I/O. As a context it turns whatever goes wrong into a `ModelError` with no key in it.

    It reads on after the finish reason, where usage and errors still come, and to the very end of the body, since
    only then can the connection be used again.
    """

    def __init__(self, server: Server, request: Request, post: Post) -> None:
        self.server = server
        self.request = request
        self.post = post
        self.response: httpx.Response | None = None
        self.misrouted = False
        self._frames = Frames()
        self._merger = Merger()
        self._request_id: str | None = None
        self._received: list[bytes] = []

    def __enter__(self) -> "Reader":
        self._log("Request to", self.post.body)
        return self

    def feed(self, chunk: bytes) -> Iterator[Delta]:
        if self.server.log_bodies:
            self._received.append(chunk)
        return filter(None, map(self._take, self._frames.feed(chunk)))

    def end(self) -> Iterator[Delta]:
        return filter(None, map(self._take, self._frames.end()))

    def last(self) -> Delta:
        """The delta with the merged message. Raises ModelError if the reply did not come to a proper end."""
        try:
            if self._frames.streamed and not self._merger.finish_reason:
                raise ModelError("The stream ended before the reply did.", code="incomplete_stream", retryable=True)
            return Delta(message=self._merger.message(partial(self.post.encoder.own_name, self.request)))
        except ModelError as error:
            self._complete(error)
            raise
        except (TypeError, ValueError, AttributeError) as error:
            raise self._complete(_misshapen(error)) from None

    def _take(self, frame: Any) -> Delta | None:
        frames = self._frames
        status = frames.status or self.response.status_code  # type: ignore[union-attr]
        if type(frame) is not dict:
            # Gemini wraps its error in a list.
            frame = frame[0] if type(frame) is list and frame and type(frame[0]) is dict else {"error": repr(frame)}
        self._request_id = frame.get("request_id") or self._request_id
        coded = frame.get("code") and "choices" not in frame and not frame.get("output")
        if status >= 300 or coded or frame.get("error") or frames.event == b"error":
            raise failure(frame, status, dashscope=self.server.dashscope)
        try:
            delta = self._merger.add(frame, whole=not frames.streamed)
        except (TypeError, AttributeError) as error:
            raise _misshapen(error) from None
        if not frames.streamed and not self._merger.has_reply:
            raise ModelError(f"The response holds no reply: {frame}", code="bad_response", retryable=True)
        return delta

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        self._log("Response from", b"".join(self._received))
        if not isinstance(error, Exception):
            return False
        import httpx

        if isinstance(error, ModelError):
            self.misrouted = self.post.guess and str(error).startswith("url error") and not self._merger.has_reply
            self._complete(error)
            return self.misrouted
        if isinstance(error, httpx.RequestError) and not self._frames.done:
            raise self._complete(_lost(error, timed_out=isinstance(error, httpx.TimeoutException))) from error
        # A connection that breaks after the stream's end marker has lost nothing.
        return isinstance(error, httpx.RequestError)

    def _complete(self, error: ModelError) -> ModelError:
        """Add to `error` what the response says beside its body."""
        if (response := self.response) is not None:
            if error.status is None and response.status_code >= 300:
                error.retryable = failure({}, response.status_code, dashscope=False).retryable
            error.status = error.status or response.status_code
            error.request_id = self._request_id or response.headers.get("x-request-id")
            error.retry_after = retry_after(response.headers)
        facts = [
            error.code,
            error.status and f"HTTP {error.status}",
            error.request_id and f"request {error.request_id}",
        ]
        hint = {401: self.server.key_hint, 404: " Check the model's name and the base URL."}.get(error.status or 0, "")
        # The cut comes second, or it could leave most of a key.
        said = self.server.redacted(str(error))[:1000]
        text = f"{self.request.model} at {self.server.host} failed ({', '.join(map(str, filter(None, facts)))}): {said}"
        error.args = (self.server.redacted(text + hint),)
        return error

    def _log(self, what: str, body: bytes) -> None:
        if self.server.log_bodies:
            log.debug("%s %s: %s", what, self.server.host, self.server.redacted(body.decode(errors="replace")))


def _misshapen(error: Exception) -> ModelError:
    return ModelError(f"The response is not shaped like a chat reply ({error}).", code="bad_response")


def _lost(error: Exception, *, timed_out: bool) -> ModelError:
    if timed_out:
        message = f"The server was silent for too long ({type(error).__name__}). Raise timeout= if it is only slow."
        return ModelError(message, code="timeout", retryable=True)
    message = f"The connection failed ({str(error) or type(error).__name__}). Check the base URL and the network."
    return ModelError(message, code="connection_error", retryable=True)
