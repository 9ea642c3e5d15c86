"""OpenTelemetry spans, named by the GenAI conventions: one for each call, and within it one for each task's attempt."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import orjson

from stepgraph.graphs.node import Node
from stepgraph.keywords import suggests_keywords
from stepgraph.models.messages import AssistantMessage, Message, ToolMessage
from stepgraph.nodes.exchange import Exchange
from stepgraph.nodes.tool_results import result_message
from stepgraph.nodes.tools import RunTools
from stepgraph.redaction import describe_error
from stepgraph.runtime.context import Context
from stepgraph.usage import Usage
from stepgraph.views.plain import plain

__all__ = ["Tracing"]

try:
    from opentelemetry import trace
except ImportError as error:
    raise ImportError("Tracing needs the 'otel' extra: pip install 'stepgraph[otel]'.") from error


Attributes: TypeAlias = dict[str, str | int | list[str]]


class Tracing:
    """An observer that records runs as OpenTelemetry spans. Pass it as `Runtime(observer=...)`.

    Args:
        provider: The tracer provider. By default it is the global one.
        name: The agent's name in the spans.
        contents: Whether spans hold messages, arguments, results and the texts of errors.

    Attributes:
        tracer: The tracer that makes the spans.
        name: As given.
        contents: As given.
    """

    @suggests_keywords
    def __init__(self, provider: trace.TracerProvider | None = None, *, name: str = "", contents: bool = False) -> None:
        self.tracer = trace.get_tracer("stepgraph", tracer_provider=provider)
        self.name = name
        self.contents = contents

    def begin(self, thread: str) -> "_TracedCall":
        """Start the span of one call of the runtime on this thread.

        Args:
            thread: The thread's name.
        """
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
    def task(self, node: Node, subject: object, ctx: Context) -> Iterator[Callable[[object], None]]:
        name, attributes = self._describe(node, subject, ctx)
        earlier = Exchange.latest(ctx)
        with self._tracer.start_as_current_span(
            name,
            trace.set_span_in_context(self._span),
            trace.SpanKind.CLIENT if node.kind == "model" else trace.SpanKind.INTERNAL,
            {"stepgraph.node": "/".join((*ctx.where, ctx.node)), **self._common, **attributes},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield lambda result: span.set_attributes(self._tool_outcome(node, result))
            except Exception as error:
                self._fail(span, error)
                raise
            finally:
                # Which model was called, and with what, is known only now. A node may also have called none.
                exchange = Exchange.latest(ctx)
                if exchange and exchange is not earlier:
                    self._describe_exchange(span, exchange)

    def _describe(self, node: Node, subject: object, ctx: Context) -> tuple[str, Attributes]:
        each = ctx.state["calls"].get(subject) if isinstance(node, RunTools) else None
        if not (each and isinstance(node, RunTools) and each.call.name in node.tools):
            return ctx.node, {}
        call = each.call
        said: Attributes = {"operation.name": "execute_tool", "tool.name": call.name, "tool.call.id": call.id}
        if self._contents:
            said["tool.call.arguments"] = _json(call.arguments)
        return f"execute_tool {call.name}", _prefixed(said)

    def _describe_exchange(self, span: trace.Span, exchange: Exchange) -> None:
        model, reply = exchange.question.model, exchange.reply
        if reply:
            model = model.answered_by(reply)
        name = str(exchange.question.options.get("model") or model.name)
        said: Attributes = {"operation.name": "chat", "provider.name": model.provider, "request.model": name}
        if self._contents:
            said["input.messages"] = _json([_in_parts(message) for message in exchange.sent])
        if reply:
            reason = reply.finish_reason or "stop"
            said |= {"response.model": reply.model or name, "response.finish_reasons": [reason]}
            if self._contents:
                said["output.messages"] = _json([_in_parts(reply) | {"finish_reason": reason}])
        if exchange.usage:
            said |= _usage_attributes(exchange.usage)
        span.update_name(f"chat {name}")
        span.set_attributes(_prefixed(said))

    def _tool_outcome(self, node: Node, result: object) -> Attributes:
        if not (isinstance(node, RunTools) and isinstance(result, dict)):
            return {}
        message = result_message(result)
        said: Attributes = {"gen_ai.tool.call.result": plain(message.content)} if self._contents else {}
        if message.is_error:
            said["error.type"] = "refused"
        return said


def _usage_attributes(usage: Usage) -> Attributes:
    parts = {
        "usage.cache_read.input_tokens": usage.cached_tokens,
        "usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "usage.reasoning.output_tokens": usage.reasoning_tokens,
    }
    counts = {"usage.input_tokens": usage.input_tokens, "usage.output_tokens": usage.output_tokens}
    return {**counts, **{name: count for name, count in parts.items() if count}}


def _prefixed(said: Attributes) -> Attributes:
    return {f"gen_ai.{key}": value for key, value in said.items()}


def _json(value: object) -> str:
    return orjson.dumps(plain(value)).decode()


def _in_parts(message: Message) -> dict[str, object]:
    parts: list[dict[str, object]] = [{"type": "text", "content": message.content}] if message.content else []
    if isinstance(message, ToolMessage):
        parts = [{"type": "tool_call_response", "id": message.call_id, "response": message.content}]
    elif isinstance(message, AssistantMessage):
        parts += (
            {"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments} for c in message.tool_calls
        )
    return {"role": message.role, "parts": parts}
