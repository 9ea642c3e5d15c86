import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from stepgraph import AssistantMessage, Fallback, ModelError, NodeError, Runtime, Summarize, ToolCall, Usage, tool_loop
from stepgraph.otel import Tracing
from stepgraph.testing import ScriptedModel


@pytest.fixture(autouse=True)
def sdk_on(monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)


def traced(**options):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return Tracing(provider, **options), exporter.get_finished_spans


def graph_with(tracing):
    def look(what: str) -> str:
        tracing.tracer.start_span("inner").end()
        return "private result"

    def fail() -> str:
        raise ValueError("private error")

    calls = [ToolCall("look", {"what": "private argument"}), ToolCall("fail")]
    return tool_loop(ScriptedModel([calls, AssistantMessage("private answer", usage=Usage(7, 2))]), [look, fail])


def test_spans_follow_the_conventions_and_hold_no_contents(way):
    tracing, spans = traced(name="desk")
    way.runtime(graph_with(tracing), observer=tracing).run("private question", thread="t")
    named = {span.name: span for span in spans()}
    root, chat, look = named["invoke_agent desk"], named["chat scripted"], named["execute_tool look"]
    assert (root.attributes["gen_ai.conversation.id"], root.attributes["stepgraph.status"]) == ("t", "completed")
    assert (chat.attributes["gen_ai.usage.input_tokens"], chat.attributes["gen_ai.operation.name"]) == (7, "chat")
    assert (chat.parent, look.parent, named["inner"].parent) == (root.context, root.context, look.context)
    assert named["execute_tool fail"].attributes["error.type"] == "ValueError"
    assert not any("private" in span.to_json() for span in spans())


def test_contents_are_recorded_on_request():
    tracing, spans = traced(contents=True)
    Runtime(graph_with(tracing), observer=tracing).run("private question")
    text = "".join(span.to_json() for span in spans())
    assert all(f"private {what}" in text for what in ("question", "argument", "result", "error", "answer"))


def test_a_failed_run_marks_its_span():
    tracing, spans = traced()
    with pytest.raises(NodeError):
        Runtime(tool_loop(ScriptedModel([ModelError("Down.")])), observer=tracing).run("Go")
    assert [(span.attributes["error.type"], span.status.is_ok) for span in spans()] == [
        ("ModelError", False),
        ("NodeError", False),
    ]


def test_a_span_names_the_model_that_answered_and_what_it_was_sent():
    tracing, spans = traced(contents=True)
    down = ScriptedModel([ModelError("Down.", retryable=True)], model="first")
    model = Fallback(down, ScriptedModel(["Fine."], model="second"))
    graph = tool_loop(model, system="Rules.", window=1).insert_before("model", "summarize", Summarize(down))
    Runtime(graph, observer=tracing).run(["Old", AssistantMessage("Hidden"), "New"])
    (chat,) = [span for span in spans() if span.name.startswith("chat")]
    sent = [message["parts"][0]["content"] for message in json.loads(chat.attributes["gen_ai.input.messages"])]
    assert (chat.name, chat.attributes["gen_ai.response.model"], sent) == ("chat second", "second", ["Rules.", "New"])
