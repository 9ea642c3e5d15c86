"""`DashScopeChat`: DashScope's native protocol, through the official SDK.

The SDK chooses the host, finds the key and sends the request. Its retries and its parser are not used: they retry
unpaid bills, drop an error frame that lacks its blank line, and take a stream that was cut short for a success.
"""

import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

from stepgraph.errors import ModelError
from stepgraph.models import hosts, qwen
from stepgraph.models.chat import Request
from stepgraph.models.encoding import dumps, encoder
from stepgraph.models.options import bad_option, with_extra
from stepgraph.models.remote import Post, RemoteModel, Server, timeouts

if TYPE_CHECKING:
    import httpx

Endpoint = Literal["text", "multimodal"]

_KEY_HINT = " Check DASHSCOPE_API_KEY or api_key. A key works only in its own region."


class DashScopeChat(RemoteModel):
    """A model at DashScope (Alibaba Cloud Model Studio).

    `api_key`, `base_url`, `region` and `workspace` default to the SDK's settings, such as `DASHSCOPE_API_KEY`.
    Without `endpoint`, it is guessed from the model's name, and corrected if the service objects. `timeout` is the
    longest silence, in seconds. Other keywords are default options.
    """

    provider = "dashscope"
    supported_options = qwen.SUPPORTED_OPTIONS

    def __init__(
        self,
        model: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        region: str | None = None,
        workspace: str | None = None,
        endpoint: Endpoint | None = None,
        timeout: float = 300.0,
        max_retries: int = 2,
        send_reasoning: bool | None = None,
        log_bodies: bool = False,
        **defaults: Any,
    ) -> None:
        super().__init__(model, max_retries=max_retries, **defaults)
        if endpoint not in (None, "text", "multimodal"):
            raise bad_option(f"endpoint is 'text' or 'multimodal', not {endpoint!r}.")
        self._endpoint = endpoint
        self._corrected: dict[str, Endpoint] = {}
        self._send_reasoning = send_reasoning
        self._timeout = timeouts(timeout)
        workspace = workspace or os.environ.get("DASHSCOPE_WORKSPACE") or os.environ.get("DASHSCOPE_WORKSPACE_ID")
        self._client, self._async_client = _clients(api_key, base_url, region, workspace or None)
        config = self._client.config
        self.base_url: str = config.base_url
        self._server = Server(hosts.host_of(self.base_url), True, _KEY_HINT, log_bodies, (config.api_key,))

    def check_options(self, options: Mapping[str, Any]) -> None:
        super().check_options(options)
        qwen.check_values(options)

    def _posts(self, request: Request) -> Iterator[Post]:
        if any(getattr(message, "images", None) for message in request.messages):
            if self._endpoint == "text":
                raise bad_option("The text endpoint takes no images. Leave out endpoint=, or use 'multimodal'.")
            yield self._post(request, "multimodal", guess=False)
            return
        guess: Endpoint = "multimodal" if qwen.is_multimodal(request.model) else "text"
        first = self._endpoint or self._corrected.get(request.model, guess)
        yield self._post(request, first, guess=not self._endpoint)
        self._corrected[request.model] = "text" if first == "multimodal" else "multimodal"
        yield self._post(request, self._corrected[request.model], guess=False)

    def _post(self, request: Request, endpoint: Endpoint, *, guess: bool) -> Post:
        stream = request.stream or qwen.must_stream(request)
        fields = dict(request.options)
        qwen.check_values(fields)
        if "thinking" in fields:
            fields |= qwen.thinking_fields(fields.pop("thinking"))
        fields = with_extra(fields, {"result_format": "message", "incremental_output": stream or None})
        writer = encoder(endpoint, self._reasoning(qwen.reasoning_wanted(request)), qwen.RESERVED_NAMES)
        parts = dumps(request.model), writer.parameters(request, fields), writer.messages(request.messages)
        body = b'{"model":%b,"parameters":%b,"input":{"messages":[%b]}}' % parts
        return Post(body, writer, stream, f"/services/aigc/{endpoint}-generation/generation", guess)

    def _arguments(self, post: Post) -> dict[str, Any]:
        headers = {"Content-Type": "application/json"}
        if post.stream:
            headers |= {"Accept": "text/event-stream", "X-DashScope-SSE": "enable"}
        return {"method": "POST", "path": post.path, "content": post.body, "headers": headers, "timeout": self._timeout}

    def _send(self, post: Post) -> "httpx.Response":
        try:
            return self._client.transport.open_stream(**self._arguments(post))  # type: ignore[no-any-return]
        except Exception as error:
            return _unwrapped(error)

    async def _asend(self, post: Post) -> "httpx.Response":
        try:
            return await self._async_client.transport.open_stream(**self._arguments(post))  # type: ignore[no-any-return]
        except Exception as error:
            return _unwrapped(error)


def _unwrapped(error: Exception) -> "httpx.Response":
    """The response or the network error behind `error`, so that both providers' failures are read by the same code."""
    import httpx
    from dashscope.errors import APIConnectionError

    if isinstance(error, httpx.HTTPStatusError):
        return error.response
    raise (error.__cause__ or error) if isinstance(error, APIConnectionError) else error


def _keep_refusal(response: "httpx.Response") -> None:
    """Carry an error response past the SDK, whose own exception would not keep it."""
    if response.is_error:
        response.read()
        response.raise_for_status()


async def _akeep_refusal(response: "httpx.Response") -> None:
    if response.is_error:
        await response.aread()
        response.raise_for_status()


def _clients(api_key: str | None, base_url: str | None, region: str | None, workspace: str | None) -> tuple[Any, Any]:
    import dashscope
    import httpx

    from stepgraph.models.connections import connections

    http = httpx.Client(transport=connections, event_hooks={"response": [_keep_refusal]})
    async_http = httpx.AsyncClient(transport=connections, event_hooks={"response": [_akeep_refusal]})
    settings: dict[str, Any] = {"workspace": workspace, "region": region, "protocol": "native", "max_retries": 0}
    try:
        found = dashscope.Client(api_key=api_key, base_url=base_url, http_client=http, **settings).config
    except ValueError as error:
        raise bad_option(f"DashScopeChat is set up wrongly: {error}.") from error
    host = hosts.host_of(found.base_url)
    if "/compatible-mode" in found.base_url:
        raise bad_option("This base URL is DashScope's compatible mode. Use OpenAIChat, or end the URL in /api/v1.")
    configured = map(os.environ.get, ("DASHSCOPE_BASE_URL", "DASHSCOPE_HTTP_BASE_URL"))
    if base_url and not api_key and not (hosts.is_dashscope(host) or hosts.is_trusted(host, *configured)):
        raise ModelError(
            f"DASHSCOPE_API_KEY is not sent to {host}. Pass api_key=, or name this server in DASHSCOPE_BASE_URL.",
            code="missing_api_key",
        )
    if not (key := hosts.header_value(found.api_key or "", "The API key")):
        raise hosts.missing_key("DashScopeChat", "DASHSCOPE_API_KEY")
    settings |= {"api_key": key, "base_url": found.base_url}
    return dashscope.Client(http_client=http, **settings), dashscope.AsyncClient(http_client=async_http, **settings)
