"""`HTTPModel`: the one model that speaks HTTP. It is given a wire format, which is all that differs by provider."""

import re
from collections.abc import Mapping
from contextlib import aclosing, closing
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from stepgraph.durations import Duration
from stepgraph.errors import ModelError
from stepgraph.models.chat import ChatModel, Request
from stepgraph.models.http import hosts
from stepgraph.models.http.corrections import Corrections
from stepgraph.models.http.reader import ResponseReader, Sender
from stepgraph.models.http.server import Server, header_value
from stepgraph.models.messages import Json
from stepgraph.models.options import bad_option
from stepgraph.models.streams import AsyncDeltas, Delta, Deltas
from stepgraph.models.wire.format import Post, WireFormat

if TYPE_CHECKING:
    import httpx

CONNECT_SECONDS = 10.0

_SECRET_HEADER = re.compile(r"key|auth|token|secret", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class _Head:
    """The URL and the headers of a request, and what they were made from. It holds the key, so it has no repr."""

    inputs: object
    url: "httpx.URL"
    headers: list[tuple[bytes, bytes]]


class HTTPModel(ChatModel):
    """A model behind HTTP.

    Args:
        model: The model's name at its provider.
        wire: The provider's protocol.
        server: Its address and key.
        headers: More headers for each request. They replace those of the same name.
        timeout: The longest silence of the server, in seconds or as a `timedelta`.
        log_bodies: Whether to log requests and responses at `DEBUG`, to the logger `stepgraph.models`.
        **settings: The arguments of `ChatModel`, and default options.

    Raises:
        ModelError: A setting or an option is wrong.
    """

    cancellable = True

    def __init__(
        self,
        model: str,
        wire: WireFormat,
        server: Server,
        *,
        headers: Mapping[str, str] | None = None,
        timeout: Duration = 300.0,
        log_bodies: bool = False,
        **settings: Json,
    ) -> None:
        import httpx

        from stepgraph.models.http.connections import connections

        self._wire = wire
        self.provider, self.supported_options = wire.provider, wire.supported_options
        self.has_structured_output = wire.has_structured_output
        self.base_url = server.base_url.partition("?")[0]
        super().__init__(model, **settings)

        given = {**server.headers, **(headers or {})}
        given = {name: header_value(value, f"The header {name}") for name, value in given.items()}
        secrets = tuple(value.split()[-1] for name, value in given.items() if value and _SECRET_HEADER.search(name))
        self._sender = Sender(hosts.host_of(server.base_url), server.key.hint, log_bodies, secrets)
        self._key = server.key
        self._base = httpx.URL(server.base_url)
        usual = {"Host": self._base.netloc.decode(), "Content-Type": "application/json", "User-Agent": "stepgraph"}
        self._headers = httpx.Headers(usual)
        self._headers.update(given)
        self._last_head: _Head | None = None
        self._extensions = {"timeout": _timeouts(timeout).as_dict()}
        self._refused_schemas: set[tuple[str, bytes]] = set()
        self._connections = connections

    def check_options(self, options: Mapping[str, Json]) -> None:
        """Raise ModelError for an option that this provider lacks, or a value that it cannot take."""
        super().check_options(options)
        self._wire.check_options(options)

    def reply(self, request: Request) -> Deltas:
        """Post the request, and yield the reply as it arrives."""
        corrections = Corrections(self._wire, request, self._refused_schemas)
        step: Post | Delta = corrections.first_post()
        while isinstance(step, Post):
            key = self._key.current()
            reader = ResponseReader(self._sender, key, request.model, step)
            try:
                with reader, closing(self._connections.handle_request(self._http_request(step, key))) as response:
                    reader.start(response)
                    for chunk in response.iter_bytes():
                        yield from reader.feed(chunk)
                    yield from reader.end()
                step = reader.finish()
            except ModelError as error:
                step = corrections.post_after(reader.post, error, has_output=reader.has_output)
        yield step

    async def areply(self, request: Request) -> AsyncDeltas:
        """Do as `reply` does, without blocking."""
        corrections = Corrections(self._wire, request, self._refused_schemas)
        step: Post | Delta = corrections.first_post()
        while isinstance(step, Post):
            key = await self._key.acurrent()
            reader = ResponseReader(self._sender, key, request.model, step)
            try:
                with reader:
                    response = await self._connections.handle_async_request(self._http_request(step, key))
                    async with aclosing(response):
                        reader.start(response)
                        async for chunk in response.aiter_bytes():
                            for delta in reader.feed(chunk):
                                yield delta
                        for delta in reader.end():
                            yield delta
                step = reader.finish()
            except ModelError as error:
                step = corrections.post_after(reader.post, error, has_output=reader.has_output)
        yield step

    def _http_request(self, post: Post, key: str) -> "httpx.Request":
        import httpx

        # Working out the URL and the headers would be a fifth of a call's CPU time, so the last ones are kept.
        inputs, head = (post.path, key, post.headers), self._last_head
        if head is None or head.inputs != inputs:
            url = self._base.copy_with(path=self._base.path.rstrip("/") + post.path)
            head = self._last_head = _Head(inputs, url, self._headers_for(post, key).raw)
        headers = [*head.headers, (b"Content-Length", b"%d" % len(post.body))]
        body = httpx.ByteStream(post.body)
        return httpx.Request("POST", head.url, headers=headers, stream=body, extensions=self._extensions)

    def _headers_for(self, post: Post, key: str) -> "httpx.Headers":
        headers = self._headers.copy()
        if key:
            is_bearer = self._key.header == "Authorization"
            headers.setdefault(self._key.header, f"Bearer {key}" if is_bearer else key)
        for name, value in post.headers.items():
            # A header that is already there, such as a list of beta features, gains a member.
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        return headers


def _timeouts(timeout: Duration) -> "httpx.Timeout":
    import httpx

    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if type(seconds) not in (int, float) or not seconds > 0:
        raise bad_option(f"timeout is a number of seconds or a timedelta, above 0; got {timeout!r}.")
    return httpx.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS))
