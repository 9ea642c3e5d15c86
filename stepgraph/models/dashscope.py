"""`DashScopeChat`: DashScope's native protocol.

The official SDK finds the key and chooses the host, so its settings and files apply. Its client is not used to send:
it retries unpaid bills, drops an error frame that lacks its blank line, and takes a cut-off stream for a success.
"""

import os
from collections.abc import Mapping
from typing import Literal, Unpack

from stepgraph.errors import ModelError
from stepgraph.models.chat import Request
from stepgraph.models.http import hosts
from stepgraph.models.http.model import HTTPModel
from stepgraph.models.http.server import ApiKey, Key, Server, missing_key
from stepgraph.models.messages import File, Json
from stepgraph.models.options import bad_option, provider_fields, with_extra
from stepgraph.models.settings import ModelSettings
from stepgraph.models.wire import qwen
from stepgraph.models.wire.completion_messages import (
    CompletionEncoder,
    Dialect,
    SentReasoning,
    sent_reasoning,
    tool_choice,
)
from stepgraph.models.wire.completion_replies import CompletionParser
from stepgraph.models.wire.conversation import Rules
from stepgraph.models.wire.encoding import dumps, json_object
from stepgraph.models.wire.format import Post, WireFormat
from stepgraph.models.wire.think_tags import ThinkTags

Endpoint = Literal["text", "multimodal"]

DEFAULT_MODEL = "qwen3.7-plus"

_KEY_HINT = "Check DASHSCOPE_API_KEY or api_key. A key works only in its own region."
_STREAM_HEADERS = {"Accept": "text/event-stream", "X-DashScope-SSE": "enable"}
_FILE_ADVICE = {
    "text": "The text endpoint takes no images. Leave out endpoint=, or use 'multimodal'. It takes text files.",
    "multimodal": "DashScope takes images, audio, video and text files. Send the text of other documents.",
}


class DashScopeChat(HTTPModel):
    """A model at DashScope (Alibaba Cloud Model Studio), such as Qwen.

    Args:
        model: The model's name. The default is a general Qwen model that takes tools and images.
        api_key: The key, or a function that gives it. By default the SDK finds it, as in `DASHSCOPE_API_KEY`.
        base_url: The server, ending in `/api/v1`. By default the SDK chooses it from the region and the workspace.
        region: The region that the key belongs to, such as "ap-southeast-1".
        workspace: The workspace's id.
        endpoint: "text" or "multimodal". By default it is guessed from the name, and corrected if DashScope objects.
        max_retries: How often a transient failure is tried again.
        send_reasoning: Whether the model's earlier reasoning is sent back. By default only where the model uses it.
        **settings: `headers`, `timeout` and `log_bodies` as for `HTTPModel`, the other arguments of `ChatModel`, and
            default options.

    Raises:
        ModelError: A setting or an option is wrong, or there is no key.
    """

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        *,
        api_key: ApiKey | None = None,
        base_url: str | None = None,
        region: str | None = None,
        workspace: str | None = None,
        endpoint: Endpoint | None = None,
        max_retries: int = 2,
        send_reasoning: bool | None = None,
        **settings: Unpack[ModelSettings],
    ) -> None:
        if endpoint not in (None, "text", "multimodal"):
            raise bad_option(f"endpoint is 'text' or 'multimodal'; got {endpoint!r}.")
        server = _find_server(api_key, base_url, region, workspace)
        wire = DashScopeFormat(hosts.host_of(server.base_url), endpoint, send_reasoning)
        super().__init__(model, wire, server, max_retries=max_retries, **settings)


class DashScopeFormat(WireFormat):
    """DashScope's native protocol, which has one endpoint for text models and another for multimodal ones."""

    provider = "dashscope"
    supported_options = qwen.SUPPORTED_OPTIONS

    def __init__(self, host: str, endpoint: Endpoint | None, send_reasoning: bool | None) -> None:
        self._host = host
        self._fixed_endpoint = endpoint
        self._send_reasoning = send_reasoning
        self._learned_endpoints: dict[str, Endpoint] = {}
        self._slow_models: set[str] = set()
        self._encoders: dict[tuple[str, Endpoint, SentReasoning], CompletionEncoder] = {}
        self._think_tags = ThinkTags()

    def check_options(self, options: Mapping[str, Json]) -> None:
        qwen.check_values(options)

    def post(self, request: Request) -> Post:
        endpoint = self._endpoint(request)
        encoder = self._encoder(request, endpoint)
        is_cached = bool(request.options.get("cache"))
        conversation = encoder.conversation(request, mark_end=is_cached)
        stream = request.stream or qwen.must_stream(request) or request.model in self._slow_models

        fields = provider_fields(request.options) | qwen.thinking_fields(request)
        fields["tool_choice"] = tool_choice(conversation)
        fields = with_extra(fields, request.options, {"result_format": "message", "incremental_output": stream or None})
        parameters = json_object(fields, tools=conversation.tools)
        messages = b",".join(encoder.with_system(conversation, is_marked=is_cached))
        body = b'{"model":%b,"parameters":%b,"input":{"messages":[%b]}}' % (dumps(request.model), parameters, messages)

        parser = self._think_tags.around(CompletionParser(request, encoder), request.model, encoder.rules.origin)
        return Post(f"/services/aigc/{endpoint}-generation/generation", body, parser, _STREAM_HEADERS if stream else {})

    def learn_from(self, request: Request, post: Post, error: ModelError) -> bool:
        if error.code in ("incomplete_reply", "RequestTimeOut"):
            self._slow_models.add(request.model)  # The server's time limit does not apply to a stream.
        if "url error" not in str(error) or self._fixed_endpoint or _has_media(request):
            return False
        self._learned_endpoints[request.model] = "text" if "multimodal" in post.path else "multimodal"
        return True

    def _endpoint(self, request: Request) -> Endpoint:
        if self._fixed_endpoint:
            return self._fixed_endpoint
        usual = self._learned_endpoints.get(request.model)
        if usual is None and qwen.is_multimodal(request.model):
            usual = "multimodal"
        return "multimodal" if usual == "multimodal" or _has_media(request) else "text"

    def _encoder(self, request: Request, endpoint: Endpoint) -> CompletionEncoder:
        reasoning = sent_reasoning(self._send_reasoning, qwen.reasoning_wanted(request))
        key = request.model, endpoint, reasoning
        if key not in self._encoders:
            rules = Rules(
                f"dashscope {self._host} {request.model}",
                takes_file=_is_media if endpoint == "multimodal" else lambda file: False,
                file_advice=_FILE_ADVICE[endpoint if self._fixed_endpoint else "multimodal"],
                reserved_names=qwen.RESERVED_NAMES,
                cache_marks=True,
            )
            parts: Literal["multimodal", "openai"] = "multimodal" if endpoint == "multimodal" else "openai"
            self._encoders[key] = CompletionEncoder(rules, Dialect(parts, reasoning, ("encrypted_content",)))
        return self._encoders[key]


def _is_media(file: File) -> bool:
    return file.is_image or file.media_type.startswith(("audio/", "video/"))


def _has_media(request: Request) -> bool:
    for message in request.messages:
        fields = message.__dict__  # Only what is set is there, which makes this quick for a long history.
        if "images" in fields or ("files" in fields and any(map(_is_media, fields["files"]))):
            return True
    return False


def _find_server(api_key: ApiKey | None, base_url: str | None, region: str | None, workspace: str | None) -> Server:
    found = _sdk_settings(api_key if isinstance(api_key, str) else None, base_url, region, workspace)
    host = hosts.host_of(found.base_url)
    if "/compatible-mode" in found.base_url:
        raise bad_option("This base URL is DashScope's compatible mode. Use OpenAIChat, or end the URL in /api/v1.")
    if base_url and not api_key:
        _check_key_may_go_to(host)
    key = Key(api_key or found.api_key or "", _KEY_HINT)
    if not key.source:
        raise missing_key("DashScopeChat", "DASHSCOPE_API_KEY")
    return Server(found.base_url, key, {"X-DashScope-WorkSpace": found.workspace} if found.workspace else {})


def _sdk_settings(api_key: str | None, base_url: str | None, region: str | None, workspace: str | None) -> Json:
    """Return the settings that a client of the SDK would have, given these."""
    import dashscope
    import httpx

    # The SDK knows DASHSCOPE_WORKSPACE, and only its older API knows this second variable.
    workspace = workspace or dashscope.settings.workspace or os.environ.get("DASHSCOPE_WORKSPACE_ID") or None
    try:
        return dashscope.Client(
            api_key=api_key,
            base_url=base_url,
            workspace=workspace,
            region=region,
            protocol="native",
            http_client=httpx.Client(transport=httpx.BaseTransport()),  # It never sends, and its own takes 18 ms.
        ).config
    except ValueError as error:
        raise bad_option(f"DashScopeChat is set up wrongly: {error}.") from error


def _check_key_may_go_to(host: str) -> None:
    if not hosts.is_dashscope(host) and not hosts.is_trusted(host, "DASHSCOPE_BASE_URL", "DASHSCOPE_HTTP_BASE_URL"):
        raise ModelError(
            f"DASHSCOPE_API_KEY is not sent to {host}. Pass api_key=, or name this server in DASHSCOPE_BASE_URL.",
            code="missing_api_key",
        )
