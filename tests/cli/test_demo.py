import json
from datetime import date, timedelta

import pytest

from stepgraph import ToolCall
from tests.support.provider import DIALECTS, KEY, Provider


def test_it_runs_twice_and_answers_from_the_tools(cli, folder):
    for _ in range(2):
        result = cli("demo")
        assert result.code == 0
    for words in ("scripted model", "made up", "the demo approves it", "A new one resumes"):
        assert words in result.out
    assert "approval" in (folder / "stepgraph-demo.svg").read_text()
    latest, _ = cli("threads", "--store", "stepgraph-demo.db", "--json").json
    run = cli("show", latest["thread"], "--store", "stepgraph-demo.db", "--messages", "--json").json
    now, weather, alarm = (message["content"] for message in run["messages"] if message["role"] == "tool")
    forecast, tomorrow = json.loads(weather), date.fromisoformat(now[:10]) + timedelta(days=1)
    assert f"{tomorrow:%d %B} at {'06:30' if forecast['sky'] == 'rain' else '07:00'}" in alarm
    assert f"{forecast['sky']} and {forecast['celsius']} C. {alarm}" in run["output"] and run["output"] in result.out


@pytest.mark.parametrize("dialect", DIALECTS)
def test_with_a_model(cli, monkeypatch, dialect):
    monkeypatch.setenv(f"{dialect.upper()}_API_KEY", KEY)
    with Provider([ToolCall("set_alarm", {"at": "2030-05-17T05:00"}), "Done."]) as provider:
        result = cli("demo", "Wake me at five", "--model", f"{dialect}:qwen-plus", "--base-url", provider.url(dialect))
    assert result.code == 0 and "\nDone.\n" in result.out and "scripted" not in result.out
    assert provider.requests[0].messages[-1]["content"] == "Wake me at five"
    assert "17 May at 05:00" in provider.requests[1].messages[-1]["content"]


def test_mistakes(cli):
    cli("demo", "Is it raining?").refuses("--model")
    cli("demo", "--model", "qwen-plus").refuses("dashscope:qwen")
