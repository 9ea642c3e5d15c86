"""Reading one response, without I/O, into deltas or into a `ModelError` that has no key in it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

from stepgraph.errors import ModelError
from stepgraph.models.attempts import log
from stepgraph.models.http import hosts
from stepgraph.models.http.errors import is_retryable, provider_error, retry_after
from stepgraph.models.http.frames import Frames
from stepgraph.models.messages import Json
from stepgraph.models.streams import Delta
from stepgraph.models.wire.format import Post, cut_short

_WRONG_SHAPE = (TypeError, ValueError, AttributeError, LookupError)


@dataclass(frozen=True)
class ServerDetails:
    """What reading a response needs to know about the server that sent it."""

    host: str
    key_hint: str
    log_bodies: bool
    secrets: tuple[str, ...] = field(repr=False)


class ResponseReader:
    """Passes a response to its post's parser. As a context, it turns whatever goes wrong into a `ModelError`.

    It reads on after the finish reason, where usage and errors still come, and to the very end of the body, since
    only then can the connection be used again.

    Attributes:
        has_output: Whether it has given any delta.
    """

    def __init__(self, server: ServerDetails, key: str, model: str, post: Post) -> None:
        self.has_output = False
        self._server = server
        self._key = key
        self._model = model
        self._post = post
        self._headers: Mapping[str, str] = {}
        self._status = 0
        self._frames = Frames()
        self._request_id: str | None = None
        self._received: list[bytes] = []

    def __enter__(self) -> Self:
        self._log("Request to", self._post.body)
        return self

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        """Take in the status and the headers."""
        self._status = status
        self._headers = headers

    def feed(self, chunk: bytes) -> Iterator[Delta]:
        """Take in a piece of the body, and give the deltas that it completes."""
        if self._server.log_bodies:
            self._received.append(chunk)
        return self._deltas(self._frames.feed(chunk))

    def end(self) -> Iterator[Delta]:
        """Give the deltas that are left at the end of the body."""
        return self._deltas(self._frames.end())

    def finish(self) -> Delta | Post:
        """Return what the parser ends with. Raises ModelError if the reply did not come to a proper end."""
        try:
            if self._headers.get("x-dashscope-partialresponse", "").lower() == "true":
                raise cut_short("incomplete_reply")
            return self._post.parser.finish()
        except ModelError as error:
            self._complete(error)
            raise
        except _WRONG_SHAPE as error:
            raise self._complete(_misshapen(error)) from None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        self._log("Response from", b"".join(self._received))
        if not isinstance(error, ModelError):
            return False
        is_cut_off = error.status is None and error.code in ("timeout", "connection_error")
        if is_cut_off and (self._frames.done or self._post.parser.has_ended()):
            return True  # A connection that breaks after the stream's end marker has lost nothing.
        self._complete(error)
        return False

    def _deltas(self, frames: Iterable[Json]) -> Iterator[Delta]:
        parser = self._post.parser
        for frame in frames:
            self._raise_if_error(frame)
            try:
                if not self._frames.streamed:
                    parser.add_document(frame)
                elif delta := parser.add_event(frame):
                    self.has_output = True
                    yield delta
            except _WRONG_SHAPE as error:
                raise _misshapen(error) from None

    def _raise_if_error(self, frame: Json) -> None:
        status = self._frames.status or self._status
        if type(frame) is dict:
            self._request_id = frame.get("request_id") or self._request_id
            if status < 300 and not _describes_error(frame) and self._frames.event != b"error":
                return
        raise provider_error(_as_error_body(frame), status, at_dashscope=hosts.is_dashscope(self._server.host))

    def _complete(self, error: ModelError) -> ModelError:
        """Add to `error` what the response says beside its body, and say where it happened."""
        if self._status:
            self._add_headers(error)
        facts = [
            error.code,
            error.status and f"HTTP {error.status}",
            error.request_id and f"request {error.request_id}",
        ]
        hints = {401: f" {self._server.key_hint}", 404: " Check the model's name and the base URL."}
        said = self._redacted(str(error))[:1000]  # The cut comes second, or it could leave most of a key.
        text = f"{self._model} at {self._server.host} failed ({', '.join(map(str, filter(None, facts)))}): {said}"
        error.args = (self._redacted(text + hints.get(error.status or 0, "")),)
        return error

    def _add_headers(self, error: ModelError) -> None:
        headers = self._headers
        if error.status is None and self._status >= 300:
            error.retryable = is_retryable("", self._status)
        if headers.get("x-should-retry") in ("true", "false") and self._status >= 300:
            error.retryable = headers["x-should-retry"] == "true"
        error.status = error.status or self._status
        error.request_id = self._request_id or headers.get("x-request-id") or headers.get("request-id")
        error.retry_after = retry_after(headers)

    def _redacted(self, text: str) -> str:
        for secret in (self._key, *self._server.secrets):
            # Servers that need no key are given words such as "none", which are no secret and occur in messages.
            if len(secret) >= 8:
                text = text.replace(secret, "[key]")
        return text

    def _log(self, what: str, body: bytes) -> None:
        if self._server.log_bodies:
            log.debug("%s %s: %s", what, self._server.host, self._redacted(body.decode(errors="replace")))


def _describes_error(frame: dict[str, Json]) -> bool:
    if "code" in frame and frame["code"] and "choices" not in frame and not frame.get("output"):
        return True
    return "error" in frame and bool(frame["error"])


def _as_error_body(frame: Json) -> dict[str, Json]:
    if type(frame) is list and frame:
        frame = frame[0]  # Gemini wraps its error in a list.
    return frame if type(frame) is dict else {"error": repr(frame)}


def _misshapen(error: Exception) -> ModelError:
    return ModelError(f"The response is not shaped like a chat reply ({error!r}).", code="bad_response")
