"""`OpenAIResponses`: OpenAI's Responses protocol.

Nothing is stored at OpenAI. Each request carries the whole conversation, with the output items of earlier replies in
their order, and reasoning travels encrypted. So a thread can be resumed, forked or exported like any other.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Unpack

from stepgraph.errors import ModelError
from stepgraph.models.chat import Request
from stepgraph.models.convert import parse_call
from stepgraph.models.http import hosts
from stepgraph.models.http.errors import provider_error
from stepgraph.models.http.model import HTTPModel
from stepgraph.models.http.server import ApiKey, openai_server
from stepgraph.models.messages import AssistantMessage, File, Json, Message, ToolCall, ToolMessage
from stepgraph.models.options import TOOL_MODES, effort_of, provider_fields, with_extra
from stepgraph.models.settings import ModelSettings
from stepgraph.models.streams import Delta
from stepgraph.models.wire.attachments import PDF, is_web_image
from stepgraph.models.wire.conversation import ORIGIN, Rules
from stepgraph.models.wire.encoding import Encoder, json_object
from stepgraph.models.wire.format import Post, ReplyParser, WireFormat, cut_short, no_reply
from stepgraph.models.wire.results import (
    CALL_PLACE,
    LAYOUT,
    TEXT_SPAN,
    distinct_calls,
    finished_call,
    other_fields,
    read_finish_reason,
    read_usage,
    texts_in_layout,
)
from stepgraph.models.wire.schemas import openai_format
from stepgraph.models.wire.think_tags import ThinkTags

PATH = "/responses"
GAP = "\n\n"
"""What stands between two messages of one reply, or two parts of its reasoning."""

_WITHOUT_REASONING = re.compile(r"(ft:)?(gpt-[34]|chatgpt)|.*-chat")
_DOCUMENT = re.compile(rf"{PDF}|application/(msword|rtf|vnd\.(ms-|openxmlformats|oasis).*)")
_FILE_ADVICE = "OpenAI takes PNG, JPEG, GIF and WebP images, PDF and office documents, and text files."
_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_EVENTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode


class OpenAIResponses(HTTPModel):
    """A model at OpenAI, or at any other server that speaks the Responses protocol.

    Args:
        model: The model's name, such as "gpt-6-sol".
        api_key: The key, or a function that gives it. By default `OPENAI_API_KEY` goes to OpenAI, to the host in
            `OPENAI_BASE_URL` and to this machine. Other hosts get no key.
        base_url: The server, ending in `/v1`, as OpenAI's SDK takes it. By default `OPENAI_BASE_URL`, or else OpenAI.
        max_retries: How often a transient failure is tried again.
        **settings: `headers`, `timeout` and `log_bodies` as for `HTTPModel`, the other arguments of `ChatModel`, and
            default options.

    Raises:
        ModelError: A setting or an option is wrong, or the server is OpenAI's and there is no key.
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
        server = openai_server("OpenAIResponses", base_url, api_key, PATH)
        wire = ResponsesFormat(hosts.host_of(server.base_url))
        super().__init__(model, wire, server, max_retries=max_retries, **settings)


class ResponsesFormat(WireFormat):
    """OpenAI's Responses protocol."""

    provider = "openai"
    supported_options = (
        *("temperature", "top_p", "max_tokens", "max_completion_tokens"),
        *("thinking", "response_format", "cache", "extra"),
    )
    has_structured_output = True

    def __init__(self, host: str) -> None:
        self._host = host
        self._gives_summaries = True
        self._think_tags = ThinkTags()
        self._encoders: dict[str, ItemEncoder] = {}

    def check_options(self, options: Mapping[str, Json]) -> None:
        effort_of(options.get("thinking"), "OpenAIResponses")

    def post(self, request: Request) -> Post:
        if request.model not in self._encoders:
            rules = Rules(f"responses {self._host} {request.model}", _takes_file, _FILE_ADVICE, files_in_results=True)
            self._encoders[request.model] = ItemEncoder(rules)
        encoder = self._encoders[request.model]
        conversation = encoder.conversation(request)

        fields = provider_fields(request.options)
        fields["max_output_tokens"] = fields.pop("max_completion_tokens", fields.pop("max_tokens", None))
        fields["text"] = _text_format(fields.pop("response_format", None), request.options.get("output_schema"))
        fields["instructions"] = conversation.system and conversation.system.content
        fields["store"] = False
        if (choice := conversation.tool_choice) is not None:
            fields["tool_choice"] = choice if choice in TOOL_MODES else {"type": "function", "name": choice}
        if effort := effort_of(request.options.get("thinking"), "OpenAIResponses"):
            fields["reasoning"] = {"effort": effort}
            if effort != "none" and self._gives_summaries:
                fields["reasoning"]["summary"] = "auto"
        if not _WITHOUT_REASONING.match(request.model):
            fields["include"] = ["reasoning.encrypted_content"]
        fields = with_extra(fields, request.options, {"model": request.model, "stream": request.stream})
        body = json_object(fields, tools=conversation.tools, input=conversation.messages)
        parser = self._think_tags.around(ItemParser(request, encoder), request.model, encoder.rules.origin)
        return Post(PATH, body, parser)

    def learn_from(self, request: Request, post: Post, error: ModelError) -> bool:
        # OpenAI shows reasoning only to organizations that it has verified.
        if not self._gives_summaries or not re.search(r"reasoning[ .]summar", str(error)):
            return False
        self._gives_summaries = False
        return True


def _takes_file(file: File) -> bool:
    return is_web_image(file) or bool(_DOCUMENT.fullmatch(file.media_type))


def _text_format(response_format: Json, schema: Json) -> Json:
    if response_format:  # It is given as for chat completions, where the schema is nested.
        flat = {key: value for key, value in response_format.items() if key != "json_schema"}
        return {"format": flat | dict(response_format.get("json_schema", {}))}
    described = schema and openai_format(schema)
    return {"format": {"type": "json_schema", **described}} if described else None


class ItemEncoder(Encoder):
    """Writes messages as input items."""

    def write_tool(self, name: str, description: str, parameters: Mapping[str, Json]) -> Json:
        # Left to itself, this protocol is strict, which makes the model fill in every optional argument.
        return {"type": "function", "name": name, "description": description, "parameters": parameters, "strict": False}

    def write_messages(self, messages: list[Message], *, mark_end: bool) -> list[Json]:
        items = []
        for message in messages:
            if isinstance(message, AssistantMessage):
                items += _reply_items(message)
            elif isinstance(message, ToolMessage):
                items.append({"type": "function_call_output", "call_id": message.call_id, "output": _content(message)})
            else:
                items.append({"role": "user", "content": _content(message)})
        return items


def _content(message: Message) -> Json:
    files = getattr(message, "files", ())
    if not files:
        return message.content
    parts = list(map(_file_part, files))
    if message.content:
        parts.append({"type": "input_text", "text": message.content})
    return parts


def _file_part(file: File) -> dict[str, Json]:
    if file.is_image:
        return {"type": "input_image", "image_url": file.as_url(), "detail": "auto"}
    if file.url:
        return {"type": "input_file", "file_url": file.url}
    return {"type": "input_file", "filename": file.filename(), "file_data": file.as_url()}


def _reply_items(reply: AssistantMessage) -> list[Json]:
    layout = (reply.extra or {}).get(LAYOUT, ())
    spans = [part[TEXT_SPAN] for part in _text_parts(layout)]
    texts, calls = texts_in_layout(reply, spans), map(_call_item, reply.tool_calls)
    items: list[Json] = []
    if reply.content and not spans:
        items.append({"role": "assistant", "content": reply.content})
    for item in layout:
        if item["type"] == "message":
            items.append(_message_item(item, texts))
        else:
            items.append(next(calls, None) if item == CALL_PLACE else item)
    items = [*filter(None, items), *calls]
    while items[-1].get("type") == "reasoning":
        items.pop()  # OpenAI refuses reasoning that nothing follows.
    return items


def _message_item(item: Mapping[str, Json], texts: Iterator[str]) -> Json:
    parts = [_text_part(part, text) for part in item["content"] if (text := next(texts))]
    return {**item, "content": parts} if parts else None


def _text_parts(items: Sequence[Json]) -> list[Json]:
    return [part for item in items if item["type"] == "message" for part in item["content"]]


def _text_part(part: Mapping[str, Json], text: str) -> dict[str, Json]:
    kept = other_fields(part, TEXT_SPAN)
    return kept | {"refusal": text} if part["type"] == "refusal" else {"annotations": [], **kept, "text": text}


def _call_item(call: ToolCall) -> dict[str, Json]:
    kept = dict((call.extra or {}).get("item", {}))
    # The arguments go back as the model spelt them, unless they have since been edited.
    if "arguments" not in kept or parse_call("", kept["arguments"]).arguments != call.arguments:
        kept["arguments"] = _compact(call.arguments)
    return {"type": "function_call", "call_id": call.id, "name": call.name, **kept}


class ItemParser(ReplyParser):
    """Collects the output items of a reply. In a stream, an item counts only once it is done."""

    def __init__(self, request: Request, encoder: Encoder) -> None:
        self._request = request
        self._encoder = encoder
        self._done: dict[int, dict[str, Json]] = {}
        self._response: dict[str, Json] | None = None
        self._text_place: object = None
        self._reasoning_place: object = None

    def add_document(self, document: dict[str, Json]) -> None:
        if not isinstance(document.get("output"), list):
            raise no_reply(document)
        self._response = document

    def add_event(self, event: dict[str, Json]) -> Delta | None:
        kind = event.get("type")
        if kind in _TEXT_EVENTS and event["delta"]:
            place, earlier = event.get("output_index", 0), self._text_place
            self._text_place = place
            return Delta(event["delta"] if earlier in (place, None) else GAP + event["delta"])
        if kind in _REASONING_EVENTS and event["delta"]:
            place, earlier = (event.get("output_index"), event.get("summary_index")), self._reasoning_place
            self._reasoning_place = place
            return Delta(reasoning=event["delta"] if earlier in (place, None) else GAP + event["delta"])
        if kind == "response.output_item.done":
            self._add_done(event.get("output_index", 0), event["item"])
        elif kind in _LAST_EVENTS:
            self._response = {"status": kind.removeprefix("response."), **event["response"]}
        elif kind == "error":
            raise provider_error(event, 200)
        return None

    def has_ended(self) -> bool:
        return self._response is not None

    def _add_done(self, index: int, item: dict[str, Json]) -> None:
        if item not in self._done.values():
            # Some servers give every item the same index.
            self._done[max(self._done) + 1 if index in self._done else index] = item

    def finish(self) -> Delta:
        if (response := self._response) is None:
            raise cut_short()
        reason = _reason(response)
        items = self._items(response.get("output") or [])
        keeps_ids = all(map(_can_go_back, items))
        calls = distinct_calls(
            self._call(item, _cut_by(item, reason, is_last=item is items[-1]), keeps_ids)
            for item in items
            if item["type"] == "function_call"
        )
        text, layout = _layout(items)
        message = AssistantMessage(
            text,
            tool_calls=calls,
            reasoning=_reasoning(items),
            finish_reason=_stop_reason(items, calls) if reason == "stop" else reason,
            usage=read_usage(response.get("usage")),
            extra={ORIGIN: self._encoder.rules.origin, LAYOUT: layout} if keeps_ids else None,
            model=response.get("model"),
        )
        return Delta(message=message)

    def _items(self, listed: list[dict[str, Json]]) -> list[dict[str, Json]]:
        """Return the items as they were when they were done, and any others that the finished response lists."""
        items = [self._done[index] for index in sorted(self._done)]
        if len(items) >= len(listed):
            return items
        done = {item["id"]: item for item in items if item.get("id")}
        return [done.get(item.get("id"), item) for item in listed]

    def _call(self, item: dict[str, Json], cut_by: str | None, keeps_ids: bool) -> ToolCall:
        arguments = item.get("arguments")
        kept = other_fields(item, "type", "call_id", "name", "arguments")
        parsed = parse_call("", arguments).arguments
        if isinstance(arguments, str) and parsed and arguments != _compact(parsed):
            kept["arguments"] = arguments
        return finished_call(
            self._encoder.own_name(self._request, item.get("name") or ""),
            arguments,
            provider_id=item.get("call_id") or "",
            extra={"item": kept} if kept and keeps_ids else {},
            cut_by=cut_by,
        )


def _reason(response: dict[str, Json]) -> str:
    """Say why a response ended. Raises ModelError for one that failed or has not ended."""
    status = response.get("status") or "completed"
    if status == "completed":
        return "stop"
    if status == "failed":
        raise provider_error(response if response.get("error") else {"code": "server_error"}, 200)
    if status != "incomplete":
        raise cut_short("incomplete_reply")
    reason = (response.get("incomplete_details") or {}).get("reason") or "incomplete"
    return read_finish_reason(reason)


def _cut_by(call: dict[str, Json], reason: str, *, is_last: bool) -> str | None:
    if reason != "stop" and is_last:
        return reason
    return "incomplete" if call.get("status") in ("incomplete", "in_progress") else None


def _can_go_back(item: dict[str, Json]) -> bool:
    """Whether an item is whole without OpenAI's store. If reasoning is not, the ids of what follows it are refused."""
    return item["type"] != "reasoning" or bool(item.get("encrypted_content") or item.get("content"))


def _reasoning(items: list[dict[str, Json]]) -> str:
    texts = []
    for item in items:
        if item["type"] == "reasoning":
            texts += [part.get("text") for part in item.get("summary") or item.get("content") or ()]
    return GAP.join(filter(None, texts))


def _stop_reason(items: list[dict[str, Json]], calls: list[ToolCall]) -> str:
    if calls:
        return "tool_calls"
    return "refusal" if any(part["type"] == "refusal" for part in _text_parts(items)) else "stop"


def _layout(items: list[dict[str, Json]]) -> tuple[str, list[dict[str, Json]]]:
    """Return the text of a reply, and its items with only the place of each text and call."""
    text, layout = "", []
    for item in items:
        kept = other_fields(item)
        if item["type"] == "message":
            kept["content"], gap = [], GAP if text else ""
            for part in item["content"]:
                if piece := part.get("text") or part.get("refusal"):
                    text, gap = text + gap + piece, ""
                    span = [len(text) - len(piece), len(text)]
                    kept["content"].append(other_fields(part, "text", "refusal") | {TEXT_SPAN: span})
        layout.append(CALL_PLACE if item["type"] == "function_call" else kept)
    return text, layout
