"""`AnthropicChat`: Anthropic's Messages protocol.

Recent models bind their thinking to everything that came before it, and refuse it once the system prompt, the tools or
the history has changed. So a reply keeps a checksum of what it answered, and a request in which one no longer matches
asks the server to drop the stale blocks.
"""

import os
import re
import zlib
from collections.abc import Mapping
from typing import Unpack

from stepgraph.models.chat import Request
from stepgraph.models.http import hosts
from stepgraph.models.http.model import HTTPModel
from stepgraph.models.http.server import ApiKey, Key, Server, key_from_environment
from stepgraph.models.messages import AssistantMessage, File, Json, Message, UserMessage
from stepgraph.models.options import bad_option, forces_a_call, provider_fields, with_extra
from stepgraph.models.settings import ModelSettings
from stepgraph.models.wire.anthropic_blocks import CONTAINER, PATH, PREFIX, BlockEncoder, BlockParser
from stepgraph.models.wire.attachments import PDF, is_web_image
from stepgraph.models.wire.conversation import ORIGIN, Rules
from stepgraph.models.wire.encoding import Conversation, json_object
from stepgraph.models.wire.format import Post, WireFormat
from stepgraph.models.wire.schemas import is_recursive, strict_schema
from stepgraph.models.wire.think_tags import ThinkTags

HOST = "api.anthropic.com"
DEFAULT_MAX_TOKENS = 16_384
LEAST_BUDGET = 1024

_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d{1,2})(?:[-.](\d{1,2})(?!\d))?")
_BUDGETS = {"low": LEAST_BUDGET, "medium": 4096, "high": 10_000}
_BINDING_BETA = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
_FILE_ADVICE = "Anthropic takes PNG, JPEG, GIF and WebP images, PDF files and text files."


class AnthropicChat(HTTPModel):
    """A Claude model at Anthropic, or a model at any other server that speaks the Messages protocol.

    Args:
        model: The model's name, such as "claude-sonnet-5-6".
        api_key: The key, or a function that gives it. By default `ANTHROPIC_API_KEY`, or else `ANTHROPIC_AUTH_TOKEN`,
            goes to Anthropic, to the host in `ANTHROPIC_BASE_URL` and to this machine. Other hosts get no key.
        base_url: The server, without `/v1`, as Anthropic's SDK takes it. By default `ANTHROPIC_BASE_URL`, or else
            Anthropic.
        max_retries: How often a transient failure is tried again.
        **settings: `headers`, `timeout` and `log_bodies` as for `HTTPModel`, the other arguments of `ChatModel`, and
            default options.

    Raises:
        ModelError: A setting or an option is wrong, or the server is Anthropic's and there is no key.
    """

    def __init__(
        self,
        model: str,
        *,
        api_key: ApiKey | None = None,
        base_url: str | None = None,
        max_retries: int = 2,
        **settings: Unpack[ModelSettings],
    ) -> None:
        base_url = base_url or os.environ.get("ANTHROPIC_BASE_URL") or f"https://{HOST}"
        host = hosts.host_of(base_url)
        key = _key_for(host) if api_key is None else Key(api_key, header="x-api-key")
        base_url = base_url.rstrip("/").removesuffix(PATH).removesuffix("/v1")
        server = Server(base_url, key, {"anthropic-version": "2023-06-01"})
        super().__init__(model, MessagesFormat(host), server, max_retries=max_retries, **settings)


def _key_for(host: str) -> Key:
    variables = {}
    if host == HOST or hosts.is_trusted(host, "ANTHROPIC_BASE_URL"):
        variables = {"ANTHROPIC_API_KEY": "x-api-key", "ANTHROPIC_AUTH_TOKEN": "Authorization"}
    advice = "Pass api_key=, or set ANTHROPIC_API_KEY and name this server in ANTHROPIC_BASE_URL."
    return key_from_environment("AnthropicChat", variables, is_required=host == HOST, advice=advice)


class MessagesFormat(WireFormat):
    """Anthropic's Messages protocol."""

    provider = "anthropic"
    supported_options = ("temperature", "top_p", "top_k", "max_tokens", "stop", "thinking", "cache", "extra")
    has_structured_output = True

    def __init__(self, host: str) -> None:
        self._host = host
        self._think_tags = ThinkTags()
        self._encoders: dict[tuple[str, bool, bool], BlockEncoder] = {}

    def check_options(self, options: Mapping[str, Json]) -> None:
        thinking = options.get("thinking")
        if type(thinking) is int and not LEAST_BUDGET <= thinking < (options.get("max_tokens") or thinking + 1):
            raise bad_option(f"A thinking budget is {LEAST_BUDGET} or more, and below max_tokens; got {thinking}.")
        if thinking not in (None, False, "none") and forces_a_call(options):
            raise bad_option("At Anthropic, a thinking model cannot be forced to call a tool. Pass thinking=False.")
        if options.get("cache") not in (None, True, False, "5m", "1h"):
            raise bad_option(f"cache is True, False, '5m' or '1h'; got {options['cache']!r}.")

    def post(self, request: Request) -> Post:
        self.check_options(request.options)
        encoder = self._encoder(request, sends_thinking=True)
        origin = encoder.rules.origin
        conversation = encoder.conversation(request)
        prefix, is_stale = _checksum(conversation, origin)

        thinking, sends_thinking = _thinking(request), True
        if _kind(thinking) == "enabled" and _began_without_thinking(conversation, origin):
            thinking, sends_thinking = None, False  # A budget cannot be switched on in the middle of a turn.
        elif _kind(thinking) == "disabled":
            sends_thinking = False
        elif is_stale and self._is_claude(request.model):
            thinking = _dropping_stale_blocks(thinking, request.model)
            sends_thinking = thinking is not None
        if not sends_thinking:
            conversation = self._encoder(request, sends_thinking=False).conversation(request)
            prefix, _ = _checksum(conversation, origin)

        headers = _BINDING_BETA if thinking and "block_binding" in thinking else {}
        fields = self._fields(request, conversation, encoder) | {"thinking": thinking}
        body = json_object(fields, tools=conversation.tools, messages=conversation.messages)
        parser = BlockParser(request, encoder, prefix, body, headers)
        return Post(PATH, body, self._think_tags.around(parser, request.model, origin), headers)

    def _fields(self, request: Request, conversation: Conversation, encoder: BlockEncoder) -> dict[str, Json]:
        options = request.options
        fields = provider_fields(options)
        stop = fields.pop("stop", None)
        fields["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        fields["tool_choice"] = _tool_choice(conversation.tool_choice, fields.pop("parallel_tool_calls", True))
        fields.setdefault("max_tokens", _default_max_tokens(request))
        fields["output_config"] = _output_config(request) or None
        fields["system"] = encoder.write_system(conversation.system)
        fields[CONTAINER] = _container_in_use(conversation, encoder.rules.origin)
        if cache := options.get("cache", self._is_claude(request.model)):
            fields["cache_control"] = {"type": "ephemeral", "ttl": "5m" if cache is True else cache}
        return with_extra(fields, options, {"model": request.model, "stream": request.stream})

    def _is_claude(self, model: str) -> bool:
        """Whether the server may be Anthropic or a gateway to it. Others neither bind thinking nor cache like it."""
        return "claude" in model or self._host == HOST or hosts.is_loopback(self._host)

    def _encoder(self, request: Request, *, sends_thinking: bool) -> BlockEncoder:
        # A mark for five minutes must not come before the request's own mark for an hour.
        key = request.model, sends_thinking, request.options.get("cache") != "1h"
        if key not in self._encoders:
            origin = f"anthropic {self._host} {request.model}"
            rules = Rules(origin, _takes_file, _FILE_ADVICE, files_in_results=True, cache_marks=key[2])
            self._encoders[key] = BlockEncoder(rules, sends_thinking=sends_thinking)
        return self._encoders[key]


def _takes_file(file: File) -> bool:
    return is_web_image(file) or file.media_type == PDF


def _version(model: str) -> tuple[int, int]:
    """Read the version in a model's name. A name without one is taken for a recent model."""
    found = _VERSION.search(model)
    return (int(found[1]), int(found[2] or 0)) if found else (99, 0)


def _default_max_tokens(request: Request) -> int:
    usual = DEFAULT_MAX_TOKENS if _version(request.model) >= (3, 7) else 4096
    budget = request.options.get("thinking")
    return max(usual, budget + 4096) if type(budget) is int else usual


def _thinking(request: Request) -> dict[str, Json] | None:
    if "thinking" in request.options.get("extra", {}):
        return request.options["extra"]["thinking"]  # type: ignore[no-any-return]
    thinking = request.options.get("thinking")
    if thinking is None:
        return None
    if thinking in (False, "none"):
        return {"type": "disabled"}
    if type(thinking) is int:
        return {"type": "enabled", "budget_tokens": thinking}
    if _version(request.model) >= (4, 6):
        return {"type": "adaptive", "display": "summarized"}
    # Older models know only budgets.
    budget = _BUDGETS.get("medium" if thinking is True else thinking, _BUDGETS["high"])
    room = request.options.get("max_tokens", 2 * budget) // 2
    return {"type": "enabled", "budget_tokens": max(LEAST_BUDGET, min(budget, room))}


def _kind(thinking: Mapping[str, Json] | None) -> str | None:
    return thinking.get("type") if thinking else None


def _dropping_stale_blocks(thinking: Mapping[str, Json] | None, model: str) -> dict[str, Json] | None:
    """Add the option that has the server drop stale thinking. Returns `None` if there is no setting to add it to."""
    if thinking is None and _version(model) < (4, 6):
        return None
    # A recent model that has thought without being asked to does so adaptively.
    return {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}, **(thinking or {})}


def _output_config(request: Request) -> dict[str, Json]:
    config: dict[str, Json] = {}
    version = _version(request.model)
    effort, schema = request.options.get("thinking"), request.options.get("output_schema")
    if isinstance(effort, str) and effort != "none" and version >= (4, 6):
        config["effort"] = effort
    can_enforce = schema and version >= (4, 5) and not is_recursive(schema)
    if schema and can_enforce and (strict := strict_schema(schema, require_all=False)):
        config["format"] = {"type": "json_schema", "schema": strict}
    return config


def _tool_choice(choice: str | None, allows_parallel: bool) -> Json:
    if choice == "none":
        return {"type": "none"}
    if choice is None and allows_parallel:
        return None
    modes: dict[str | None, Json] = {None: {"type": "auto"}, "auto": {"type": "auto"}, "required": {"type": "any"}}
    written = modes.get(choice, {"type": "tool", "name": choice})
    return written if allows_parallel else {**written, "disable_parallel_tool_use": True}


def _own_extra(exchange: list[Message], origin: str) -> Mapping[str, Json]:
    """Return the opaque fields of an exchange's reply, if this model made it."""
    extra = exchange[0].extra if exchange and isinstance(exchange[0], AssistantMessage) else None
    return extra if extra and extra.get(ORIGIN) == origin else {}


def _checksum(conversation: Conversation, origin: str) -> tuple[int, bool]:
    """Return the checksum of a request, and whether any thinking in it was made after a different beginning."""
    system = conversation.system.content if conversation.system else ""
    checksum = zlib.crc32(b",".join([system.encode(errors="replace"), *conversation.tools]))
    is_stale = False
    for stored, encoded in zip(conversation.stored, conversation.exchanges, strict=True):
        is_stale = is_stale or _own_extra(stored, origin).get(PREFIX, checksum) != checksum
        checksum = (checksum * 65_599 + encoded.checksum) % 2**32
    return checksum, is_stale


def _began_without_thinking(conversation: Conversation, origin: str) -> bool:
    """Whether the request continues tool rounds that lack thinking, as those of another model do."""
    rounds: list[Mapping[str, Json]] = []
    for exchange, encoded in zip(reversed(conversation.stored), reversed(conversation.exchanges), strict=True):
        if not encoded.ids or (rounds and any(isinstance(message, UserMessage) for message in exchange)):
            break
        rounds.append(_own_extra(exchange, origin))
    # Without interleaved thinking, only the first reply of a turn has any.
    return bool(rounds) and not (rounds[0] and any(PREFIX in extra for extra in rounds))


def _container_in_use(conversation: Conversation, origin: str) -> Json:
    """Return the container whose code is waiting for the results in this request, if there is one."""
    return _own_extra(conversation.stored[-1], origin).get(CONTAINER) if conversation.exchanges[-1].ids else None
