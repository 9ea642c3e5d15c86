"""The base class: one method in any of its forms gives all four ways of asking."""

import asyncio
import json
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from stepgraph.errors import ModelError
from stepgraph.models.chat import ChatModel, Delta
from stepgraph.models.fallback import Fallback
from stepgraph.models.messages import AssistantMessage
from stepgraph.testing import ChatModelSuite, ScriptedModel

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "custom_model.py")


class Returns(ChatModel):
    def __init__(self, replies):
        self.script = ScriptedModel([tidy(reply) for reply in replies])
        self.closed = threading.Event()

    def reply(self, request):
        return self.script.call(request.messages)


class Awaits(Returns):
    async def reply(self, request):
        return self.script.call(request.messages)


class Yields(Returns):
    def reply(self, request):
        try:
            yield from self.script.stream(request.messages)
        finally:
            self.closed.set()


class AsyncYields(Returns):
    async def reply(self, request):
        try:
            for delta in self.script.stream(request.messages):
                yield delta
        finally:
            self.closed.set()


def tidy(reply):
    return [reply.content, *reply.tool_calls] if isinstance(reply, AssistantMessage) else reply


def acme(replies):
    def api(*_, **__):
        reply = replies.pop(0)
        if isinstance(reply, ModelError):
            return {"status": reply.status}
        calls = [(call.name, json.dumps(call.arguments)) for call in reply.tool_calls]
        return {"status": 200, "say": reply.content, "invoke": calls, "tokens": (1, 1)}

    return runpy.run_path(EXAMPLE)["AcmeChat"]("acme-1", api=api)


def fallback(replies):
    return Fallback(ScriptedModel(lambda _: ModelError("Down.")), Yields(replies))


@pytest.mark.parametrize("kind", [Returns, Awaits, Yields, AsyncYields, acme, fallback])
class TestEveryForm(ChatModelSuite):
    @pytest.fixture(autouse=True)
    def settings(self, kind):
        self.model_that_gives = kind


def test_the_suite_catches_a_model_that_loses_calls():
    class Suite(ChatModelSuite):
        def model_that_gives(self, replies):
            return ScriptedModel([[reply.content, *reply.tool_calls[:1]] for reply in replies])

    with pytest.raises(AssertionError, match=r"Through call\(\), the calls should be"):
        Suite().test_text_and_parallel_calls_are_all_kept()


def test_the_example_runs(capsys):
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert capsys.readouterr().out == "I was told: -3 C in Oslo\n"


def test_deltas_without_a_message_are_joined(ask):
    class Model(ChatModel):
        def reply(self, request):
            return iter([Delta(reasoning="Hm."), Delta("a"), Delta("b")])

    assert ask(Model(), "Hi") == AssistantMessage("ab", reasoning="Hm.", finish_reason="stop")


@pytest.mark.parametrize("reply", ["text", iter("text" * 9)])
def test_a_reply_of_the_wrong_type_is_named(ask, reply):
    model = type("Model", (ChatModel,), {"reply": lambda self, request: reply})()
    with pytest.raises(TypeError, match="AssistantMessage or yields Deltas, not str"):
        ask(model, "Hi")


@pytest.mark.parametrize("kind", [Returns, Awaits, Yields, AsyncYields])
def test_any_model_is_retried(ask, kind):
    assert ask(kind([ModelError("Busy.", retryable=True), "Hello."]), "Hi").content == "Hello."


@pytest.mark.parametrize("kind", [Yields, AsyncYields])
def test_closing_a_stream_closes_the_providers_generator(kind):
    first, second = kind(["One two"]), kind(["One two"])
    with first.stream("Hi") as stream:
        next(stream)

    async def leave():
        async with second.astream("Hi") as stream:
            await anext(stream)
        return second.closed.is_set()

    assert first.closed.is_set()
    assert asyncio.run(leave())
    with pytest.raises(ModelError, match="not read to its end"):
        _ = stream.message


def test_cancelling_does_not_wait_for_a_blocked_provider():
    started, release, closed = threading.Event(), threading.Event(), threading.Event()

    class Model(ChatModel):
        def reply(self, request):
            try:
                started.set()
                release.wait()
                yield Delta("late")
            finally:
                closed.set()

    async def cancel():
        task = asyncio.create_task(Model().acall("Hi"))
        await asyncio.to_thread(started.wait)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(cancel())
    release.set()
    assert closed.wait(10)


def test_an_async_provider_can_be_called_from_inside_a_running_loop():
    async def notebook_cell():
        return Awaits(["Hello."]).call("Hi").content

    assert asyncio.run(notebook_cell()) == "Hello."


def test_importing_loads_no_slow_package():
    code = (
        "import sys, stepgraph.testing, stepgraph.models.named, stepgraph.models.fallback;"
        "stepgraph.testing.ScriptedModel(['a']).call('Hi');"
        "print(sys.modules.keys() & {'httpx', 'pydantic', 'dashscope', 'asyncio', 'pytest'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
