"""`HTTPModel`: the one model that speaks HTTP. It is given a wire format, which is all that differs by provider."""

import re
from collections.abc import Mapping
from contextlib import aclosing, closing

from stepgraph.durations import Duration
from stepgraph.errors import ModelError
from stepgraph.models.chat import ChatModel, Request
from stepgraph.models.http import hosts
from stepgraph.models.http.corrections import Corrections
from stepgraph.models.http.reader import ResponseReader, ServerDetails
from stepgraph.models.http.server import Server, checked_headers
from stepgraph.models.messages import Json
from stepgraph.models.streams import AsyncDeltas, Delta, Deltas
from stepgraph.models.wire.format import Post, WireFormat

_SECRET_HEADER = re.compile(r"key|auth|token|secret", re.IGNORECASE)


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
        from stepgraph.models.http.endpoints import Endpoints

        self._wire = wire
        self.provider, self.supported_options = wire.provider, wire.supported_options
        self.has_structured_output = wire.has_structured_output
        self.base_url = server.base_url.partition("?")[0]
        super().__init__(model, **settings)

        headers = checked_headers({**server.headers, **(headers or {})})
        host = hosts.host_of(server.base_url)
        self._key = server.key
        self._endpoints = Endpoints(server, headers, timeout)
        self._details = ServerDetails(host, server.key.hint, log_bodies, _secrets_in(headers))
        self._refused_schemas: set[tuple[str, bytes]] = set()

    def check_options(self, options: Mapping[str, Json]) -> None:
        """Raise ModelError for an option that this provider lacks, or a value that it cannot take."""
        super().check_options(options)
        self._wire.check_options(options)

    def reply(self, request: Request) -> Deltas:
        """Post the request, and yield the reply as it arrives."""
        from stepgraph.models.http import connections

        corrections = Corrections(self._wire, request, self._refused_schemas)
        outcome: Post | Delta = corrections.first_post()
        while isinstance(outcome, Post):
            post, key = outcome, self._key.current()
            reader = ResponseReader(self._details, key, request.model, post)
            chunks = connections.post(self._endpoints.of(post, key), post.body, reader.start)
            try:
                with reader, closing(chunks):
                    for chunk in chunks:
                        yield from reader.feed(chunk)
                    yield from reader.end()
                outcome = reader.finish()
            except ModelError as error:
                outcome = corrections.post_after(post, error, has_output=reader.has_output)
        yield outcome

    async def areply(self, request: Request) -> AsyncDeltas:
        """Do as `reply` does, without blocking."""
        from stepgraph.models.http import async_connections

        corrections = Corrections(self._wire, request, self._refused_schemas)
        outcome: Post | Delta = corrections.first_post()
        while isinstance(outcome, Post):
            post, key = outcome, await self._key.acurrent()
            reader = ResponseReader(self._details, key, request.model, post)
            chunks = async_connections.post(self._endpoints.of(post, key), post.body, reader.start)
            try:
                with reader:
                    async with aclosing(chunks):
                        async for chunk in chunks:
                            for delta in reader.feed(chunk):
                                yield delta
                    for delta in reader.end():
                        yield delta
                outcome = reader.finish()
            except ModelError as error:
                outcome = corrections.post_after(post, error, has_output=reader.has_output)
        yield outcome


def _secrets_in(headers: Mapping[str, str]) -> tuple[str, ...]:
    """Return the values that no error or log may show, each without a word such as "Bearer" before it."""
    return tuple(value.split()[-1] for name, value in headers.items() if value and _SECRET_HEADER.search(name))
