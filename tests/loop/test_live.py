"""A conversation with a real model, approved from another process. STEPGRAPH_LIVE_URL switches it on."""

import os
import secrets
import subprocess
import sys

import pytest

from stepgraph import Approve, OpenAIChat, Runtime, tool_loop
from tests.support.ways import Driven

URL = os.environ.get("STEPGRAPH_LIVE_URL")


def runtime_on(store, mode, degrees):
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        return f"{degrees} degrees in {city}"

    model = OpenAIChat(os.environ["STEPGRAPH_LIVE_MODEL"], base_url=URL, temperature=0, max_tokens=150)
    return Driven(Runtime(tool_loop(model, [get_weather], approve=["get_weather"]), store), mode)


@pytest.mark.skipif(not URL, reason="STEPGRAPH_LIVE_URL names no server")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("mode", ["blocking", "stream"])
def test_two_turns_with_tools(tmp_path, mode):
    runtime = runtime_on(tmp_path / "runs.db", mode, None)
    for city in ("Paris", "Oslo"):
        run = runtime.run(f"What is the weather in {city}?", thread="t")
        assert [(pause.value.name, city in pause.value.arguments["city"]) for pause in run.pauses] == [
            ("get_weather", True)
        ]
        degrees = str(11 + secrets.randbelow(19))
        subprocess.run([sys.executable, "-m", "tests.loop.test_live", tmp_path / "runs.db", mode, degrees], check=True)
        run = runtime.get("t")
        assert run.status == "completed"
        assert degrees in run.output
    for message in run.state["messages"]:
        print(f"{message.role}:", message.content or [(call.name, call.arguments) for call in message.tool_calls])


if __name__ == "__main__":
    other = runtime_on(*sys.argv[1:])
    other.answer(other.get("t"), Approve())
    assert (sum(event.type == "token" for event in other.events) > 1) == (other.mode == "stream")
