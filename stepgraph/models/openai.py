"""`OpenAIChat`: the chat completions protocol, as OpenAI and the many compatible servers speak it."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from stepgraph.models import hosts, qwen
from stepgraph.models.chat import Request
from stepgraph.models.encoding import Encoder, encoder
from stepgraph.models.options import OPTIONS, bad_option, with_extra
from stepgraph.models.remote import Post, RemoteModel, Server, timeouts

if TYPE_CHECKING:
    import httpx

_REASONING_MODEL = re.compile(r"o\d|gpt-[5-9]")
_SECRET = re.compile(r"key|auth|token|secret", re.IGNORECASE)


class OpenAIChat(RemoteModel):
    """A model at OpenAI, or at the compatible server that `base_url` or `OPENAI_BASE_URL` names.

    `OPENAI_API_KEY` goes only to OpenAI, to the host in `OPENAI_BASE_URL` and to this machine, and DashScope's
    compatible mode gets `DASHSCOPE_API_KEY`. Any other server gets `api_key`, or no key. `timeout` is the longest
    silence, in seconds. Other keywords are default options.
    """

    provider = "openai"
    supported_options = OPTIONS.keys() - {"top_k", "repetition_penalty"}

    def __init__(
        self,
        model: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 300.0,
        max_retries: int = 2,
        send_reasoning: bool | None = None,
        log_bodies: bool = False,
        **defaults: Any,
    ) -> None:
        import httpx

        from stepgraph.models.connections import connections

        base_url = base_url or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        host = hosts.host_of(base_url)
        url = httpx.URL(base_url)
        key, key_hint = _key_for(host) if api_key is None else (api_key, " Check api_key.")
        key = hosts.header_value(key, "The API key")
        own = {name: hosts.header_value(value, f"The header {name}") for name, value in (headers or {}).items()}
        secrets = (key, *(value.split()[-1] for name, value in own.items() if value and _SECRET.search(name)))
        if url.userinfo:
            raise bad_option("The base URL holds a user name or password. Pass them as an Authorization in headers=.")
        self._server = Server(host, hosts.is_dashscope(host), key_hint, log_bodies, secrets)
        if self._server.dashscope:
            self.provider, self.supported_options = "dashscope", qwen.SUPPORTED_OPTIONS
        super().__init__(model, max_retries=max_retries, **defaults)
        self._at_openai = hosts.is_openai(host)
        self._send_reasoning = send_reasoning
        self._url = url.copy_with(path=url.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")
        self._headers = httpx.Headers({"Content-Type": "application/json", "User-Agent": "stepgraph"})
        self._headers.update(({"Authorization": f"Bearer {key}"} if key else {}) | own)
        self._extensions = {"timeout": timeouts(timeout).as_dict()}
        self._connections = connections
        self._new_request = httpx.Request

    def check_options(self, options: Mapping[str, Any]) -> None:
        super().check_options(options)
        if self._server.dashscope:
            qwen.check_values(options)
        elif type(options.get("thinking")) is int:
            raise bad_option("For OpenAIChat, thinking is True, False or an effort such as 'low', not a budget.")

    def _posts(self, request: Request) -> Iterable[Post]:
        dashscope = self._server.dashscope
        stream = request.stream or (dashscope and qwen.must_stream(request))
        fields = dict(request.options)
        if dashscope:
            qwen.check_values(fields)
        if (thinking := fields.pop("thinking", None)) is not None:
            effort = {True: "medium", False: "none"}.get(thinking, thinking)
            fields |= qwen.thinking_fields(thinking) if dashscope else {"reasoning_effort": effort}
        if "max_tokens" in fields and (self._at_openai or _REASONING_MODEL.match(request.model)):
            fields.setdefault("max_completion_tokens", fields.pop("max_tokens"))
        if stream:
            fields["stream_options"] = {"include_usage": True}
        writer = self._encoder(request)
        fields = with_extra(fields, {"model": request.model, "stream": stream or None})
        body = writer.parameters(request, fields, b',"messages":[', writer.messages(request.messages), b"]")
        return (Post(body, writer, stream),)

    def _encoder(self, request: Request) -> Encoder:
        dashscope = self._server.dashscope
        usual = qwen.reasoning_wanted(request) if dashscope else "none" if self._at_openai else "all"
        return encoder("openai", self._reasoning(usual), qwen.RESERVED_NAMES if dashscope else ())

    def _http(self, post: Post) -> "httpx.Request":
        return self._new_request(
            "POST", self._url, headers=self._headers, content=post.body, extensions=self._extensions
        )

    def _send(self, post: Post) -> "httpx.Response":
        return self._connections.handle_request(self._http(post))

    async def _asend(self, post: Post) -> "httpx.Response":
        return await self._connections.handle_async_request(self._http(post))


def _key_for(host: str) -> tuple[str, str]:
    """The key in the environment that is meant for `host`, and what to say if the server wants another."""
    variables = []
    if hosts.is_openai(host) or hosts.is_trusted(host, os.environ.get("OPENAI_BASE_URL")):
        variables.append("OPENAI_API_KEY")
    if hosts.is_dashscope(host):
        variables.append("DASHSCOPE_API_KEY")
    for variable in variables:
        if key := os.environ.get(variable):
            return key, f" Check {variable}."
    if hosts.is_openai(host) or hosts.is_dashscope(host):
        raise hosts.missing_key("OpenAIChat", variables[-1])
    return "", " No key was sent. Pass api_key=, or set OPENAI_API_KEY and name this server in OPENAI_BASE_URL."
