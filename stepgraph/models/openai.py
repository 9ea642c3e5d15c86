"""`OpenAIChat`: the chat completions protocol, as OpenAI and the many compatible servers speak it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Unpack

from stepgraph.models.chat import Request
from stepgraph.models.convert import SOUND_TYPES
from stepgraph.models.http import hosts
from stepgraph.models.http.model import HTTPModel
from stepgraph.models.http.server import ApiKey, openai_server
from stepgraph.models.messages import File, Json
from stepgraph.models.options import OPTIONS, bad_option, effort_of, provider_fields, with_extra
from stepgraph.models.settings import ModelSettings
from stepgraph.models.wire import qwen
from stepgraph.models.wire.attachments import PDF, is_web_image
from stepgraph.models.wire.completion_messages import (
    CompletionEncoder,
    Dialect,
    SentReasoning,
    sent_reasoning,
    tool_choice,
)
from stepgraph.models.wire.completion_replies import CompletionParser
from stepgraph.models.wire.conversation import Rules
from stepgraph.models.wire.encoding import json_object
from stepgraph.models.wire.format import Post, WireFormat
from stepgraph.models.wire.schemas import openai_format
from stepgraph.models.wire.think_tags import ThinkTags

PATH = "/chat/completions"

_GPT = re.compile(r"gpt-(\d+)(?:\.(\d+))?")
_O_SERIES = re.compile(r"o\d")
_MISTRAL = re.compile(r"(mis|mix|minis|magis|devs|codes|pix|vox)tral")
_UNSIGNED_CALL = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class OpenAIChat(HTTPModel):
    """A model at any server that speaks chat completions, such as Ollama, vLLM, DeepSeek or OpenAI itself.

    OpenAI's newest models cannot both think and call tools in this protocol. Use `OpenAIResponses` for them.

    Args:
        model: The model's name at that server.
        api_key: The key, or a function that gives it. By default `OPENAI_API_KEY` goes to OpenAI, to the host in
            `OPENAI_BASE_URL` and to this machine, `DASHSCOPE_API_KEY` goes to DashScope, and other hosts get no key.
        base_url: The server, such as `http://localhost:11434/v1`. By default `OPENAI_BASE_URL`, or else OpenAI.
        max_retries: How often a transient failure is tried again.
        send_reasoning: Whether the model's earlier reasoning is sent back. By default that depends on the provider.
        **settings: `headers`, `timeout` and `log_bodies` as for `HTTPModel`, the other arguments of `ChatModel`, and
            default options.

    Raises:
        ModelError: A setting or an option is wrong, or the provider needs a key and there is none.
    """

    def __init__(
        self,
        model: str,
        *,
        api_key: ApiKey | None = None,
        base_url: str | None = None,
        max_retries: int = 2,
        send_reasoning: bool | None = None,
        **settings: Unpack[ModelSettings],
    ) -> None:
        server = openai_server("OpenAIChat", base_url, api_key, PATH)
        wire = ChatCompletionsFormat(hosts.host_of(server.base_url), send_reasoning)
        super().__init__(model, wire, server, max_retries=max_retries, **settings)


class ChatCompletionsFormat(WireFormat):
    """The chat completions protocol. What servers disagree on is chosen by the host and the model's name."""

    def __init__(self, host: str, send_reasoning: bool | None) -> None:
        self._host = host
        self._send_reasoning = send_reasoning
        self._at_openai = hosts.is_openai(host) or host.endswith(".openai.azure.com")
        self._at_dashscope = hosts.is_dashscope(host)
        self._encoders: dict[tuple[str, SentReasoning], CompletionEncoder] = {}
        self._think_tags = ThinkTags()
        self.has_structured_output = not self._at_dashscope
        self.provider = "dashscope" if self._at_dashscope else "openai"
        self.supported_options = qwen.SUPPORTED_OPTIONS
        if not self._at_dashscope:
            self.supported_options = OPTIONS.keys() - {"top_k", "repetition_penalty"}

    def check_options(self, options: Mapping[str, Json]) -> None:
        if self._at_dashscope:
            qwen.check_values(options)
        else:
            effort_of(options.get("thinking"), "OpenAIChat")

    def post(self, request: Request) -> Post:
        encoder = self._encoder(request)
        is_cached = encoder.rules.cache_marks and bool(request.options.get("cache"))
        conversation = encoder.conversation(request, mark_end=is_cached)
        stream = request.stream or (self._at_dashscope and qwen.must_stream(request))

        fields = provider_fields(request.options)
        fields["tool_choice"] = tool_choice(conversation)
        if self._at_dashscope:
            fields |= qwen.thinking_fields(request)
        else:
            fields["reasoning_effort"] = self._effort(request, has_tools=bool(conversation.tools))
        if "max_tokens" in fields and (self._at_openai or _is_reasoning_model(request.model)):
            fields.setdefault("max_completion_tokens", fields.pop("max_tokens"))
        if stream:
            fields["stream_options"] = {"include_usage": True}
        fields.setdefault("response_format", self._response_format(request))
        fields = with_extra(fields, request.options, {"model": request.model, "stream": stream or None})

        messages = encoder.with_system(conversation, is_marked=is_cached)
        body = json_object(fields, tools=conversation.tools, messages=messages)
        parser = self._think_tags.around(CompletionParser(request, encoder), request.model, encoder.rules.origin)
        return Post(PATH, body, parser)

    def _effort(self, request: Request, *, has_tools: bool) -> str | None:
        """Return the reasoning effort. From gpt-5.4 on, OpenAI refuses tools here unless it is "none"."""
        effort = effort_of(request.options.get("thinking"), "OpenAIChat")
        version = _gpt_version(request.model)
        # A gateway on another host may pass the request on to the Responses API, where there is no such rule.
        is_direct = self._at_openai or hosts.is_loopback(self._host)
        is_overridden = "reasoning_effort" in request.options.get("extra", {})
        if version < (5, 4) or not has_tools or not is_direct or is_overridden:
            return effort
        advice = f"Use OpenAIResponses({request.model!r})"
        if re.search(r"-(astra|pro|codex)", request.model):
            raise bad_option(f"{request.model} takes tools only through the Responses API. {advice}.")
        if effort not in (None, "none"):
            raise bad_option(
                f"{request.model} thinks with tools only in the Responses API. {advice}, or thinking=False."
            )
        return "none" if version >= (5, 6) else effort

    def _response_format(self, request: Request) -> Json:
        schema = request.options.get("output_schema")
        if schema is None or "deepseek.com" in self._host or re.match(r"gpt-(3|4$|4-)", request.model):
            return None
        is_openai_model = self._at_openai or _GPT.match(request.model) or _O_SERIES.match(request.model)
        if request.tools and not is_openai_model:
            return None  # Other servers hold every reply to the schema, which leaves the model no way to call a tool.
        described = openai_format(schema)
        return described and {"type": "json_schema", "json_schema": described}

    def _encoder(self, request: Request) -> CompletionEncoder:
        usual: SentReasoning = "none" if self._at_openai else "in_fields"
        if "minimax" in request.model.lower():
            usual = "all"  # It is trained to see its earlier reasoning, tags included.
        elif self._at_dashscope:
            usual = qwen.reasoning_wanted(request)
        key = request.model, sent_reasoning(self._send_reasoning, usual)
        if key not in self._encoders:
            self._encoders[key] = CompletionEncoder(self._rules(request.model), self._dialect(*key))
        return self._encoders[key]

    def _rules(self, model: str) -> Rules:
        advice = "It takes PNG, JPEG, GIF and WebP images, text files, and the bytes of a PDF, WAV or MP3 file."
        rules = Rules(f"chat {self._host} {model}", _takes_file, advice, speaker_names=True)
        name = f"{self._host} {model}".lower()
        if self._at_dashscope:
            advice = "DashScope takes images and text files here. Send the text of other documents."
            rules = replace(rules, takes_file=_is_image, file_advice=advice, reserved_names=qwen.RESERVED_NAMES)
        if self._at_dashscope or "qwen" in name or "claude" in name:
            rules = replace(rules, cache_marks=True)
        if _MISTRAL.search(name):
            rules = replace(rules, call_id=r"[A-Za-z0-9]{9}", speaker_names=False, user_after_result=False)
        return rules

    def _dialect(self, model: str, reasoning: SentReasoning) -> Dialect:
        name = model.lower()
        if self._at_openai:
            return Dialect(reasoning=reasoning, opaque_fields=())
        if re.search(r"gemini-[3-9]", name):
            return Dialect(reasoning=reasoning, unsigned_call=_UNSIGNED_CALL)
        if "deepseek" in name or "kimi" in name or "deepseek.com" in self._host:
            # They refuse a call without its reasoning, and DeepSeek V4 Pro is reported to refuse an empty one too.
            return Dialect(reasoning=reasoning, least_reasoning=" " if re.search("v4-pro|kimi", name) else "")
        return Dialect(reasoning=reasoning)


def _gpt_version(model: str) -> tuple[int, int]:
    found = _GPT.match(model)
    # Azure spells gpt-3.5 as gpt-35.
    return (int(found[1]), int(found[2] or 0)) if found and found[1] != "35" else (0, 0)


def _is_reasoning_model(model: str) -> bool:
    return _gpt_version(model) >= (5, 0) or bool(_O_SERIES.match(model))


def _takes_file(file: File) -> bool:
    return is_web_image(file) or (file.data is not None and file.media_type in (PDF, *SOUND_TYPES))


def _is_image(file: File) -> bool:
    return file.is_image
