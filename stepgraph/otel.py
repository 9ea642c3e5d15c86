"""OpenTelemetry spans, named by the GenAI conventions: one for each call, and within it one for each task's attempt."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import orjson

from stepgraph.graphs.node import Node
from stepgraph.models.messages import AssistantMessage, Message, ToolMessage
from stepgraph.nodes.model import CallModel
from stepgraph.nodes.summarize import Summarize
from stepgraph.nodes.tools import RunTools
from stepgraph.redaction import describe_error
from stepgraph.runtime.context import Context
from stepgraph.views.plain import plain

try:
    from opentelemetry import trace
except ImportError as error:
    raise ImportError("Tracing needs the 'otel' extra: pip install 'stepgraph[otel]'.") from error


class Tracing:
    """Pass it as `Runtime(observer=...)`. Messages, arguments, results and error texts need `contents`."""

    def __init__(self, provider: trace.TracerProvider | None = None, *, name: str = "", contents: bool = False) -> None:
        self.tracer = trace.get_tracer("stepgraph", tracer_provider=provider)
        self.name = name
        self.contents = contents

    def begin(self, thread: str) -> "_TracedCall":
        return _TracedCall(self, thread)


class _TracedCall:
    def __init__(self, tracing: Tracing, thread: str) -> None:
        self._tracer, self._contents = tracing.tracer, tracing.contents
        self._common = {"gen_ai.conversation.id": thread}
        named = {"gen_ai.agent.name": tracing.name} if tracing.name else {}
        attributes = {"gen_ai.operation.name": "invoke_agent", **named, **self._common}
        self._span = self._tracer.start_span(f"invoke_agent {tracing.name}".strip(), attributes=attributes)

    def end(self, status: str | None, error: BaseException | None) -> None:
        if status:
            self._span.set_attribute("stepgraph.status", status)
        if isinstance(error, Exception):
            self._fail(self._span, error)
        self._span.end()

    def _fail(self, span: trace.Span, error: Exception) -> None:
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(trace.StatusCode.ERROR, describe_error(error) if self._contents else None)

    @contextmanager
    def task(self, node: Node, subject: Any, ctx: Context) -> Iterator[Callable[[Any], None]]:
        name, attributes = self._describe(node, subject, ctx)
        with self._tracer.start_as_current_span(
            name,
            trace.set_span_in_context(self._span),
            trace.SpanKind.CLIENT if node.kind == "model" else trace.SpanKind.INTERNAL,
            {"stepgraph.node": "/".join((*ctx.where, ctx.node)), **self._common, **attributes},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield lambda result: span.set_attributes(self._outcome(node, result))
            except Exception as error:
                self._fail(span, error)
                raise

    def _describe(self, node: Node, subject: Any, ctx: Context) -> tuple[str, dict[str, Any]]:
        said: dict[str, Any]
        if isinstance(node, CallModel | Summarize):
            model = node.model
            said = {"operation.name": "chat", "provider.name": model.provider, "request.model": model.name}
            if self._contents and isinstance(node, CallModel):
                said["input.messages"] = _json(list(map(_in_parts, subject["messages"])))
            return f"chat {model.name}", _prefixed(said)
        if isinstance(node, RunTools) and (each := ctx.state["calls"].get(subject)) and each.call.name in node.tools:
            call = each.call
            said = {"operation.name": "execute_tool", "tool.name": call.name, "tool.call.id": call.id}
            if self._contents:
                said["tool.call.arguments"] = _json(call.arguments)
            return f"execute_tool {call.name}", _prefixed(said)
        return ctx.node, {}

    def _outcome(self, node: Node, result: Any) -> dict[str, Any]:
        if not (isinstance(node, CallModel | Summarize | RunTools) and isinstance(result, dict)):
            return {}
        said: dict[str, Any] = {}
        if node.kind == "model" and (usage := result.get("usage")):
            said = {"usage.input_tokens": usage.input_tokens, "usage.output_tokens": usage.output_tokens}
        message = added[0] if isinstance(added := result.get("messages"), list) else None
        if isinstance(message, AssistantMessage):
            reason = message.finish_reason or "stop"
            said["response.finish_reasons"] = [reason]
            if self._contents:
                said["output.messages"] = _json([_in_parts(message) | {"finish_reason": reason}])
        elif isinstance(message, ToolMessage):
            if self._contents:
                said["tool.call.result"] = plain(message.content)
            if message.is_error:
                return _prefixed(said) | {"error.type": "refused"}
        return _prefixed(said)


def _prefixed(said: Mapping[str, Any]) -> dict[str, Any]:
    return {f"gen_ai.{key}": value for key, value in said.items()}


def _json(value: Any) -> str:
    return orjson.dumps(plain(value)).decode()


def _in_parts(message: Message) -> dict[str, Any]:
    parts: list[dict[str, Any]] = [{"type": "text", "content": message.content}] if message.content else []
    if isinstance(message, ToolMessage):
        parts = [{"type": "tool_call_response", "id": message.call_id, "response": message.content}]
    elif isinstance(message, AssistantMessage):
        parts += (
            {"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments} for c in message.tool_calls
        )
    return {"role": message.role, "parts": parts}
