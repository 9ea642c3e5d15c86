"""A model provider on loopback that speaks chat completions, DashScope's protocol, Anthropic's and OpenAI's Responses.

    with Provider([ToolCall("weather", {"city": "Oslo"}), "It is cold."]) as provider:
        model = provider.model("openai")        # or another of PROTOCOLS; keywords go to the constructor
        ...
        assert provider.requests[1].messages[-1]["role"] == "tool"

The script is a list of steps, one for each request, or a function from the `Received` request to a step. More steps
can be added with `provider.add(...)`. The dialect follows the path, and the reply is streamed if the request asks.

| Step | The server sends |
|---|---|
| a string, a `ToolCall`, a `Call`, a list of them, an `AssistantMessage` | that reply |
| `Reply(...)` | a reply with reasoning, a finish reason, usage, a delay, or a stream that stalls or breaks |
| `Fail(status, code, ...)` | an error, as the body or as a frame under HTTP 200 |
| `Raw(body, ...)` | these bytes, whole or in pieces |

Like a real provider, it answers 400 to a request with a call that lacks its one result, a result that lacks its call,
arguments that are no JSON object, a bad tool name, or an empty list of tools. Such a request uses up no step, and its
reason is kept in `provider.refused`. With `strict=True`, it also refuses what the provider that the model's name
belongs to would. For a model in another process, pass on `provider.url(dialect)` and `KEY`. With `tls`, an
`SSLContext`, it speaks HTTPS.
"""

import itertools
import json
import re
import socket
import ssl
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from stepgraph.models.messages import AssistantMessage, ToolCall
from stepgraph.models.named import model_named
from tests.support.block_protocols import anthropic_frames, events, responses_frames
from tests.support.refusals import refusal

KEY = "sk-loopback-0123456789"
DIALECTS = ("openai", "dashscope")
PROTOCOLS = (*DIALECTS, "anthropic", "responses")


@dataclass
class Call:
    """A call as it is on the wire. `arguments` may be any text, and an `id` of None gets a unique one."""

    name: str
    arguments: str | dict = "{}"
    id: str | None = None


@dataclass
class Reply:
    """`delay` comes before the response. After `after` frames, a stream `ends` in one of these ways:

    "close" (cleanly, but too early), "drop" (the connection is cut), "stall" (until the client hangs up), or a `Fail`.
    `blocks` are Anthropic's blocks or OpenAI's items, which come between the reasoning and the text.
    """

    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""
    finish_reason: str | None = None
    usage: tuple[int, int] = (10, 5)
    delay: float = 0
    after: int = 1
    ends: "str | Fail | None" = None
    blocks: list = field(default_factory=list)


@dataclass
class Fail:
    status: int
    code: str = ""
    message: str = "It went wrong."
    retry_after: object = None
    in_stream: bool = False


@dataclass
class Raw:
    """With `pieces`, the body goes out in HTTP chunks of these sizes, over and over."""

    body: bytes
    status: int = 200
    content_type: str = "text/event-stream"
    pieces: tuple[int, ...] = ()
    headers: dict = field(default_factory=dict)


@dataclass
class Received:
    """A request. `connection` tells connections apart, and `hung_up` is set when the client leaves a stalled stream."""

    path: str
    headers: dict
    body: dict
    connection: object
    hung_up: threading.Event = field(default_factory=threading.Event)

    @property
    def protocol(self):
        by_path = {"messages": "anthropic", "responses": "responses", "generation": "dashscope"}
        return by_path.get(self.path.partition("?")[0].rpartition("/")[2], "openai")

    @property
    def native(self):
        return "/services/aigc/" in self.path

    @property
    def multimodal(self):
        return "multimodal-generation" in self.path

    @property
    def stream(self):
        return self.headers.get("x-dashscope-sse") == "enable" if self.native else bool(self.body.get("stream"))

    @property
    def messages(self):
        if self.protocol == "responses":
            return self.body["input"]
        return (self.body["input"] if self.native else self.body)["messages"]

    @property
    def parameters(self):
        return self.body["parameters"] if self.native else self.body

    @property
    def tool_names(self):
        return [tool.get("function", tool).get("name") for tool in self.parameters.get("tools", ())]


class Provider:
    def __init__(self, script=(), *, strict=False, tls=None):
        self.strict = strict
        self.requests = []
        self.refused = []
        self._scheme = "https" if tls else "http"
        self._function = script if callable(script) else None
        self._steps = deque(() if callable(script) else script)
        self._serial = itertools.count(1)
        self._sockets = set()
        self._closing = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.002,), daemon=True).start()

    def add(self, *steps):
        self._steps.extend(steps)

    def url(self, dialect="openai"):
        path = {"dashscope": "/api/v1", "anthropic": ""}.get(dialect, "/v1")
        return f"{self._scheme}://127.0.0.1:{self._server.server_port}{path}"

    def model(self, dialect="openai", name="qwen-plus", **settings):
        prefix = "openai-responses" if dialect == "responses" else dialect
        return model_named(f"{prefix}:{name}", self.url(dialect), **{"api_key": KEY, **settings})

    def close(self):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        self.close_connections()

    def close_connections(self):
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _step(self, request):
        self.requests.append(request)
        if reason := refusal(request, strict=self.strict):
            self.refused.append(reason)
            return Fail(400, "InvalidParameter", reason)
        if self._function:
            return self._function(request)
        return self._steps.popleft() if self._steps else Fail(400, "ScriptExhausted", "The script has run out.")


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.provider = self.server.provider
        self.provider._sockets.add(self.connection)
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()
        self.provider._sockets.discard(self.connection)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(self.path, headers, body, self.connection)
        step = self.provider._step(request)
        if isinstance(step, Fail):
            step = _failure(request, step)
        if isinstance(step, Raw):
            self.start(step.status, step.content_type, step.headers)
            self.wfile.write(b"".join(map(_chunk, _split(step.body, step.pieces))) + _chunk(b""))
        else:
            self.send_reply(request, _as_reply(step))

    def start(self, status, content_type, headers):
        self.send_response(status)
        for name, value in {"Content-Type": content_type, "Transfer-Encoding": "chunked", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_reply(self, request, reply):
        self.provider._closing.wait(reply.delay)
        calls = [_wire_call(call, f"wire_{next(self.provider._serial)}") for call in reply.calls]
        if request.protocol == "anthropic":
            frames = anthropic_frames(request, reply, calls, _finish_reason(reply))
        elif request.protocol == "responses":
            frames = responses_frames(request, reply, calls, _finish_reason(reply), next(self.provider._serial))
        else:
            frames = _frames(request, reply, calls) if request.stream else [_document(request, reply, calls)]
        if reply.ends:
            frames = frames[: reply.after] if request.stream else [frames[0][:20]]
        if isinstance(reply.ends, Fail):
            frames.append(_error_frame(request, reply.ends))
        self.start(200, "text/event-stream" if request.stream else "application/json", {})
        self.wfile.write(b"".join(map(_chunk, frames)))
        if reply.ends == "stall":
            with suppress(ConnectionError):
                self.connection.recv(1)
            request.hung_up.set()
        self.close_connection = reply.ends in ("stall", "drop")
        if not self.close_connection:
            self.wfile.write(_chunk(b""))


def _as_reply(step):
    if isinstance(step, Reply):
        return step
    if isinstance(step, AssistantMessage):
        usage = (step.usage.input_tokens, step.usage.output_tokens) if step.usage else Reply.usage
        return Reply(step.content, step.tool_calls, step.reasoning, step.finish_reason, usage)
    parts = step if isinstance(step, list | tuple) else [step]
    return Reply("".join(p for p in parts if isinstance(p, str)), [p for p in parts if not isinstance(p, str)])


def _wire_call(call, unique_id):
    call_id = (call.provider_id or None) if isinstance(call, ToolCall) else call.id
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments, ensure_ascii=False)
    function = {"name": call.name, "arguments": arguments}
    return {"id": unique_id if call_id is None else call_id, "type": "function", "function": function}


def _body(request, part, finish_reason, usage):
    if not request.native:
        choice = {"index": 0, "delta" if request.stream else "message": part, "finish_reason": finish_reason}
        counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
        envelope = {"id": "chat-1", "created": 1, "model": request.body["model"], "usage": counts}
        kind = "chat.completion.chunk" if request.stream else "chat.completion"
        return {**envelope, "object": kind, "choices": [] if part is None else [choice]}
    text = part.get("content", "")
    part = {"role": "assistant", **part, "content": [{"text": text}] * bool(text) if request.multimodal else text}
    return {
        "output": {"choices": [{"message": part, "finish_reason": finish_reason or "null"}]},
        "usage": {"input_tokens": usage[0], "output_tokens": usage[1]},
        "request_id": "req-1",
    }


def _finish_reason(reply):
    return reply.finish_reason or ("tool_calls" if reply.calls else "stop")


def _document(request, reply, calls):
    message = {"role": "assistant", "content": reply.text}
    message |= {key: value for key, value in (("reasoning_content", reply.reasoning), ("tool_calls", calls)) if value}
    return _json(_body(request, message, _finish_reason(reply), reply.usage))


def _frames(request, reply, calls):
    """One frame for each word, then for each call one with its name and two with halves of its arguments."""
    parts = [{"reasoning_content": word} for word in re.findall(r"\s*\S+\s*", reply.reasoning)]
    parts += [{"content": word} for word in re.findall(r"\s*\S+\s*", reply.text)]
    for index, call in enumerate(calls):
        name, text = call["function"]["name"], call["function"]["arguments"]
        parts.append({"tool_calls": [{**call, "index": index, "function": {"name": name, "arguments": ""}}]})
        for half in (text[: len(text) // 2], text[len(text) // 2 :]):
            parts.append({"tool_calls": [{"index": index, "id": "", "function": {"arguments": half}}]})
    early = (reply.usage[0], 1) if request.native else None
    bodies = [_body(request, part, None, early) for part in parts]
    bodies.append(_body(request, {}, _finish_reason(reply), early and reply.usage))
    if request.native:
        return [b"id:%d\nevent:result\n:HTTP_STATUS/200\ndata:%b\n\n" % (n, _json(b)) for n, b in enumerate(bodies, 1)]
    if (request.body.get("stream_options") or {}).get("include_usage"):
        bodies.append(_body(request, None, None, reply.usage))
    return [b"data: %b\n\n" % data for data in (*map(_json, bodies), b"[DONE]")]


def _error(request, fail):
    if request.protocol == "anthropic":
        return _json({"type": "error", "error": {"type": fail.code, "message": fail.message}, "request_id": "req-1"})
    error = {"code": fail.code or None, "message": fail.message}
    return _json({**error, "request_id": "req-1"} if request.native else {"error": error})


def _error_frame(request, fail):
    if request.protocol == "responses":
        failed = {"status": "failed", "error": {"code": fail.code, "message": fail.message}, "output": []}
        return events({"type": "response.failed", "response": failed})[0]
    status = b":HTTP_STATUS/%d\n" % fail.status if request.native else b""
    return b"event:error\n%bdata:%b\n\n" % (status, _error(request, fail))


def _failure(request, fail):
    headers = {"X-Request-Id": "req-1"} | ({} if fail.retry_after is None else {"Retry-After": fail.retry_after})
    if fail.in_stream:
        return Raw(_error_frame(request, fail), headers=headers)
    return Raw(_error(request, fail), fail.status, "application/json", headers=headers)


def _json(value):
    return json.dumps(value, ensure_ascii=False).encode()


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def _split(body, sizes):
    start, sizes = 0, itertools.cycle(sizes or [len(body)])
    while start < len(body):
        size = next(sizes)
        yield body[start : start + size]
        start += size
