"""Against a real server, when one is named. It must speak chat completions, Messages and Responses, as Ollama does."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from stepgraph import Approve, Runtime, Token, model_named, tool_loop

URL = os.environ.get("STEPGRAPH_LIVE_URL")


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"Sunny, 23 degrees in {city}"


def runtime_for(provider, store):
    model = model_named(f"{provider}:{os.environ['STEPGRAPH_LIVE_MODEL']}", URL, temperature=0, max_tokens=150)
    return Runtime(tool_loop(model, [get_weather], approve=[get_weather]), store)


def approve_and_stream(provider, store):
    with runtime_for(provider, store) as runtime:
        (pause,) = runtime.get("t").pauses
        for event in runtime.stream_resume("t", {pause.id: Approve()}):
            if isinstance(event, Token):
                print(event.text, end="")


@pytest.mark.skipif(not URL, reason="STEPGRAPH_LIVE_URL names no server")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("provider", ["openai-chat", "anthropic", "openai-responses"])
def test_a_streamed_call_is_approved_and_answered_in_another_process(provider, tmp_path):
    store = tmp_path / "runs.db"
    with runtime_for(provider, store) as runtime:
        *_, last = runtime.stream("What is the weather in Paris?", thread="t")
    (pause,) = last.run.pauses
    assert (pause.value.name, pause.value.arguments) == ("get_weather", {"city": "Paris"})

    command = [sys.executable, "-m", "tests.models.test_live", provider, store]
    streamed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    with runtime_for(provider, store) as runtime:
        run = runtime.get("t")
    assert (run.status, run.output, "23" in streamed) == ("completed", streamed, True)
    assert run.state["usage"].output_tokens > 0


if __name__ == "__main__":
    approve_and_stream(*sys.argv[1:])
